"""`--each`: one job for every match of a pattern."""

import os
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import trial
from launch import run, wait_until
from numpy.testing import assert_array_equal

OUT = "out/{}.h5"
EACH = ["scan_*.h5", "--each"]
ROWS = ["rows", *EACH, "--unit-size=4", *trial.IN_ORDER]
# Otherwise mpirun lingers for seconds after ranks that have exited with a status other than 0.
PROMPT = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}


def values(number, positions=8):
    return np.arange(positions * 3, dtype="f8").reshape(positions, 3) + 100 * number


def write(numbers, positions=8):
    for number in numbers:
        with h5py.File(f"scan_{number}.h5", "w") as file:
            file["data"] = values(number, positions)


def stored(stem, name="data"):
    with h5py.File(OUT.format(stem)) as file:
        return file["results"][name][...]


def copy(*words, command="run", **options):
    return run(command, "copy", *words, env=PROMPT, **options)


def of_jobs(done, key):
    return [job["result"] and job["result"][key] for job in done.json["jobs"]]


def test_many_files_go_whole_to_the_ranks_and_a_bad_one_stops_no_other():
    write(range(12))
    Path("scan_5.h5").write_text("no HDF5")
    limits = ["--max-memory=600M", "--json"]
    done = copy(*EACH, "-o", OUT, *limits, ranks=3, status=1)

    jobs = done.json["jobs"]
    assert [job["input"] for job in jobs] == [f"scan_{number}.h5" for number in range(12)]
    assert [number for number, job in enumerate(jobs) if job["error"]] == [5]
    assert "scan_5.h5" in jobs[5]["error"]["message"] and done.json["exit_status"] == 1
    for number in {*range(12)} - {5}:
        assert_array_equal(stored(f"scan_{number}"), values(number))
        [rank] = jobs[number]["result"]["ranks"]
        assert rank["memory_budget_bytes"] < 200 << 20
        assert rank["threads"] <= max(1, os.cpu_count() // 3)

    write([5, 12])
    again = copy(*EACH, "-o", OUT, "--json", ranks=2)
    assert of_jobs(again, "computed") == [8 * (number in (5, 12)) for number in range(13)]
    # Two inputs are few, so both ranks work on each.
    assert len(of_jobs(again, "ranks")[5]) == 2
    assert_array_equal(stored("scan_12"), values(12))


def test_a_rank_that_is_held_up_leaves_the_rest_to_the_other():
    write([0], positions=9)
    write(range(1, 8))
    running = trial.start(*ROWS, out=OUT, ranks=2, hold=[8])
    try:
        wait_until(lambda: len(list(Path().glob("out/*.h5"))) == 7, timeout=60)
    finally:
        Path("gate").touch()
    running.wait()
    [held] = {rank for rank, positions in trial.calls() if 8 in positions}
    assert sum(len(positions) for rank, positions in trial.calls() if rank == held) == 9


def test_datasets_get_stems_and_the_table_names_each_error():
    with h5py.File("day.h5", "w") as file:
        for number in (2, 10):
            file[f"entry{number}/data"] = values(number)
    Path("dusk.h5").write_text("no HDF5")
    job = ["d*.h5::/entry*/data[2:]", "--each", "-o", OUT]

    planned = copy(*job, "--for-ranks=2", "--json", command="plan", status=1)
    assert of_jobs(planned, "pending") == [6, 6, None] and of_jobs(planned, "ranks")[0] == 2
    assert not Path("out").exists()

    _, first, second, bad = copy(*job, status=1).stdout.splitlines()
    assert first.split()[:4] == ["day.h5::/entry2/data[2:]", "out/day_entry2.h5", "complete", "6"]
    assert "day_entry10" in second and bad.split()[2:4] == ["error", "dusk.h5:"]
    assert_array_equal(stored("day_entry10"), values(10)[2:])


def test_a_chain_with_two_stages_runs_for_each_input():
    write([0], positions=80)
    write(range(1, 7))
    job = [*EACH, "--then", "sum", "--signal-axes=0", "-o", OUT, "--json"]
    assert [len(ranks) for ranks in of_jobs(copy(*job, ranks=2), "ranks")] == [2] + [1] * 6
    assert_array_equal(stored("scan_0", "map"), values(0, 80).sum(0))
    assert_array_equal(stored("scan_6", "map"), values(6).sum(0))
    assert of_jobs(copy(*job), "computed") == [0] * 7


def test_clashes_are_refused_before_any_work():
    def refusal(pattern, output, *flags, status=1):
        before = sorted(Path().rglob("*"))
        done = copy(pattern, "--each", "-o", output, *flags, status=status)
        assert sorted(Path().rglob("*")) == before
        return done.stderr

    write([1, 2])
    os.link("scan_1.h5", "scan_1.nxs")
    os.symlink(".", "here")
    assert "would share the output out/scan_1.h5" in refusal("scan_*", OUT)
    assert "where the results of scan_1.h5 go" in refusal("scan_*.h5", "here/{}.h5", "--overwrite")
    assert "where the results of scan_1.h5 go" in refusal("scan_*.h5", "{}.nxs", "--overwrite")
    assert "needs {}" in refusal("scan_*.h5", "out.h5", status=2)
    assert "no file matches" in refusal("none_*.h5", OUT)

    assert "a rerun will be refused" in copy(*EACH, "-o", "{}_copy.h5").stderr
    assert "matches scan_1_copy.h5" in refusal("scan_*.h5", "{}_copy.h5")
    for number in (1, 2):
        os.remove(f"scan_{number}.h5")
    assert "an output of an earlier run" in refusal("scan_*.h5", "{}_copy.h5")


def test_a_signal_to_one_rank_stops_all_and_a_rerun_does_the_rest():
    write(range(8))
    stopped = trial.run(*ROWS, out=OUT, ranks=2, sigusr1=[3], status=75)
    assert stopped.json["stopped_by"] == "SIGUSR1" and "To resume" in stopped.stderr
    assert of_jobs(stopped, "state").count(None) == 6
    committed = sum(filter(None, of_jobs(stopped, "done")))
    assert committed >= 4

    resumed = trial.run(*ROWS, out=OUT, ranks=3, fail=[7], status=3)
    assert sum(of_jobs(resumed, "computed")) == len(trial.computed()) == 64 - committed
    for number in range(8):
        assert_array_equal(stored(f"scan_{number}", "scaled")[:7], values(number)[:7])


def test_a_stopped_overwrite_is_carried_through_without_the_flag():
    write(range(2))
    trial.run(*ROWS, out=OUT)
    stopped = trial.run(*ROWS, "--overwrite", "--time-limit=0", out=OUT, status=75)
    assert stopped.json["stopped_by"] == "the time limit"
    assert of_jobs(trial.run(*ROWS, out=OUT), "computed") == [8, 8]
    assert not list(Path("out").glob("*.overwrite"))
    assert of_jobs(trial.run(*ROWS, out=OUT), "computed") == [0, 0]


def test_an_overwrite_that_an_error_has_prevented_stays_due():
    write(range(2))
    trial.run(*ROWS, out=OUT)
    trial.run(*ROWS, "--overwrite", "--dark=none.h5", out=OUT, status=1)
    assert of_jobs(trial.run(*ROWS, out=OUT), "computed") == [8, 8]


@pytest.mark.parametrize("others", [1, 7], ids=["together", "apart"])
def test_an_error_in_the_hook_stops_no_other_job(others):
    write([0], positions=9)
    write(range(1, 1 + others))
    done = trial.run(*ROWS, out=OUT, ranks=2, error=[8], status=1)
    assert "the hook gave up" in done.json["jobs"][0]["error"]["message"]
    assert of_jobs(done, "state") == [None] + ["complete"] * others


def test_a_hook_that_hangs_ends_the_launch():
    write([0], positions=9)
    write(range(1, 8))
    job = [*ROWS, "--unit-time-limit=0.5"]
    done = trial.run(*job, out=OUT, ranks=2, hang=[8], status=1)
    assert "time-limit" in done.json["jobs"][0]["error"]["message"]


@pytest.mark.parametrize("extension", ["h5", "zarr"])
def test_the_folder_of_the_outputs_is_listed_once_and_no_draft_stays(extension):
    write(range(6))
    os.mkdir("out")
    name = f"scan_4.{extension}".encode()
    Path(f"out/.shardwise-{zlib.crc32(name):08x}-left.tmp").touch()
    traced = ["strace", "-f", "-y", "-e", "getdents64", "-o", "listings"]
    for more in [], [], ["--overwrite"]:
        copy(*EACH, "-o", f"out/{{}}.{extension}", *more, prefix=traced)
        # A listing is one call that gives the names, and one that finds their end.
        assert Path("listings").read_text().count("/out>") == 2
        assert not [name for name in os.listdir("out") if name.startswith(".")]
