"""`--each` with `--update` and `--follow`, in lockstep with writers in other processes."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from followed import ending
from job_files import read
from launch import Started, run, wait_until
from numpy.testing import assert_array_equal
from user_scripts import start, write
from writers import Writer, frames_of, full_size, growing

FRAMES = frames_of(12)
SUM = ["run", "sum", "raw/scan_*.h5", "--signal-axes=1,2", "--each", "-o", "out/{}.h5", "--json"]
# Otherwise mpirun lingers for seconds after ranks that have exited with a status other than 0.
PROMPT = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}


def land(name, frames=FRAMES):
    """A finished scan, which appears whole."""
    with h5py.File("landing.tmp", "w") as file:
        file["data"] = frames
    os.renames("landing.tmp", name)


def shift(*flags, idle="1h", **options):
    return ending(Started(*SUM, "--follow", f"--idle={idle}", *flags, env=PROMPT, **options))


def await_jobs(started, **wanted):
    """Waits until each of these scans has this state, with so many positions done."""

    def are_there():
        assert started.process.poll() is None, started.wait(None).stderr
        with suppress(sw.InputError):
            found = {Path(it.output).stem: (it.state, it.done) for it in sw.status("out/*.h5")}
            return wanted.items() <= found.items()

    try:
        wait_until(are_there)
    except AssertionError as error:
        raise AssertionError(sw.status("out/*.h5")) from error


def check_sums(stem, frames):
    results = sw.open(f"out/{stem}.h5")
    assert_array_equal(results["total"], frames.sum(0))
    assert_array_equal(results["map"][: len(frames)], frames.sum((1, 2)))


def computed(done):
    return [job["result"] and job["result"]["computed"] for job in done.json["jobs"]]


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_shift_with_an_aborted_a_broken_a_live_and_a_finished_scan(ranks):
    with Writer() as aborted, Writer() as live:
        with shift(ranks=ranks) as started:
            assert "taking the matches" in started.process.stderr.readline()
            assert run("status", "out/*.h5").stdout.endswith("0 job(s)\n")
            os.mkdir("raw")
            aborted.swmr("raw/scan_1.h5", data=full_size(FRAMES))
            aborted.write("data", FRAMES[:5])
            await_jobs(started, scan_1=("running", 5))
            aborted.kill()

            land("raw/scan_2.h5", FRAMES[:, 0])
            await_jobs(started, scan_2=("failed", None))
            live.swmr("raw/scan_3.h5", data=growing(FRAMES))
            await_jobs(started, scan_3=("waiting", None))
            live.write("data", FRAMES[:4])
            land("raw/scan_4.h5")
            await_jobs(started, scan_3=("running", 4), scan_4=("complete", 12))
            live.write("data", FRAMES[4:7], start=4)
            await_jobs(started, scan_3=("running", 7), scan_1=("running", 5))

            os.kill(started.children()[-1] if ranks else started.process.pid, signal.SIGUSR1)
            started.wait(75)
        assert computed(started) == [5, None, 7, 12] and started.json["stopped_by"] == "SIGUSR1"
        # The broken one was tried once, and is named again at the end.
        assert started.stderr.count("warning: raw/scan_2.h5") == 2
        states = [it.state for it in sw.status("out/*.h5")]
        assert states == ["interrupted", "failed", "interrupted", "complete"]

        live.write("data", FRAMES[7:], start=7)
        live.close()
    Path("raw/scan_5.h5").write_text("no HDF5")
    with shift(idle=0.5, ranks=ranks) as started:
        assert computed(started.wait(1)) == [0, None, 5, 0, None]
    jobs = sw.status("out/*.h5")
    assert [it.state for it in jobs] == [
        "stopped-early",
        "failed",
        "complete",
        "complete",
        "failed",
    ]
    assert "axis" in jobs[1].reason and "scan_5.h5" in jobs[4].reason
    for stem, frames in {"scan_1": FRAMES[:5], "scan_3": FRAMES, "scan_4": FRAMES}.items():
        check_sums(stem, frames)


def test_a_scan_that_changes_is_taken_again_and_overwritten_only_once():
    for number in range(6):
        land(f"raw/scan_{number}.h5")
    run(*SUM)
    land("raw/scan_6.h5", FRAMES[:, 0])
    with shift("--overwrite", "--unit-size=4") as started:
        await_jobs(started, scan_5=("complete", 12), scan_6=("failed", None))
        longer = np.concatenate([FRAMES, FRAMES[:4]])
        land("raw/scan_0.h5", longer)
        land("raw/scan_6.h5")
        await_jobs(started, scan_0=("complete", 16), scan_6=("complete", 12))
        started.process.terminate()
        # More scans may be to come.
        assert computed(started.wait(75)) == [16] + [12] * 6
    check_sums("scan_0", longer)
    assert not [name for name in os.listdir("out") if name.startswith(".")]


def test_a_master_waits_for_its_data_and_a_mended_data_file_is_taken_up():
    os.mkdir("raw")
    with h5py.File("raw/scan_1.h5", "w") as master:
        for number in range(1, 5):
            master[f"entry/data/data_{number:06}"] = h5py.ExternalLink(f"{number}.h5", "/data")
    with shift() as started:
        await_jobs(started, scan_1=("waiting", None))
        land("raw/1.h5", FRAMES[:3])
        await_jobs(started, scan_1=("running", 3))
        for number in range(1, 4):
            land(f"raw/{number + 1}.h5", FRAMES[3 * number :][:3])
        await_jobs(started, scan_1=("complete", 12))
        land("raw/2.h5", FRAMES[:3])
        mended = FRAMES[np.r_[0:3, 0:3, 6:12]].sum(0)
        wait_until(lambda: (read("out/scan_1.h5")["total"] == mended).all(), timeout=30)
        started.process.terminate()
        assert "warning: raw" not in started.wait(75).stderr


def test_what_a_shift_refuses_and_an_empty_one():
    follow = ["--each", "--follow", "--idle=0"]
    refused = run("run", "sum", "scan_*.h5", *follow, "-o", "{}_sum.h5", status=1)
    assert "would match the outputs" in refused.stderr and os.listdir() == []
    empty = run("run", "sum", "scan_*.h5", *follow, "-o", "out/{}.h5")
    assert "no file has matched" in empty.stderr and empty.stdout.startswith("input")
    assert run("plan", "sum", "scan_*.h5", *follow, "--json").json["jobs"] == []

    land("a/scan_1.h5")
    words = ["run", "sum", "*/scan_?.h5::/d*", "--signal-axes=1,2", "-o", "out/x{}.h5", "--json"]
    with ending(Started(*words, "--each", "--follow", "--idle=2min")) as started:
        await_jobs(started, xscan_1_data=("complete", 12))
        land("b/scan_1.h5", 2 * FRAMES)
        assert any("would share the output" in line for line in started.process.stderr)
        # The output is the first scan's, which has not failed.
        await_jobs(started, xscan_1_data=("complete", 12))
        started.process.terminate()
        assert "would share the output" in started.wait(75).json["jobs"][1]["error"]["message"]
    check_sums("xscan_1_data", FRAMES)


def test_each_output_is_brought_up_to_date():
    update = [*SUM, "--update", "--unit-size=4"]
    for number in range(6):
        land(f"raw/scan_{number}.h5")
    assert computed(run(*update)) == [12] * 6
    mended, longer = FRAMES.copy(), np.concatenate([FRAMES, FRAMES[:8]])
    mended[5] += 1
    for number, frames in {1: mended, 2: longer, 3: FRAMES, 6: FRAMES}.items():
        land(f"raw/scan_{number}.h5", frames)
    first, of_mended, *others = computed(run(*update, ranks=2))
    assert 4 <= of_mended < 12 and [first, *others] == [0, 8, 0, 0, 0, 12]
    for number, frames in enumerate([FRAMES, mended, longer, *[FRAMES] * 4]):
        check_sums(f"scan_{number}", frames)
    assert {(it.state, it.reason) for it in sw.status("out/*.h5")} == {("complete", None)}


def test_a_shift_in_python():
    script = """
        job = {"input": "raw/scan_*.h5", "output": "out/{}.h5", "signal_axes": (1, 2), "workers": 2}
        sums = lambda frame: {"map": frame.sum(), "total": sw.Sum(frame)}
        results = sw.map(sums, **job, each=True, follow=True, idle=sys.argv[1])
        print(*(f"{name} {it.computed}" for name, it in results.items()))
    """
    with Writer() as live, ending(start(write(script), "1h")) as started:
        land("raw/scan_1.h5")
        live.swmr("raw/scan_2.h5", data=growing(FRAMES))
        live.write("data", FRAMES[:4])
        await_jobs(started, scan_1=("complete", 12), scan_2=("running", 4))
        live.write("data", FRAMES[4:], start=4)
        live.close()
        await_jobs(started, scan_2=("complete", 12))
        started.process.terminate()
        started.wait(75)
    land("raw/scan_3.h5")
    again = start("script.py", "0").wait().stdout
    assert again == "raw/scan_1.h5 0 raw/scan_2.h5 0 raw/scan_3.h5 12\n"
    for number in (1, 2, 3):
        check_sums(f"scan_{number}", FRAMES)
