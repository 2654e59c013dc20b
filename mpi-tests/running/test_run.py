"""A job from start to end: its files, its reports, and its ranks."""

import json
import math
import os
import pty
import shutil
import socket
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from expected import expect_rows, expect_squares
from job_files import (
    FOLDER,
    OUT,
    assert_same,
    check,
    dumped,
    read,
    save,
    save_input,
    shards,
    snapshot,
)
from launch import TIMEOUT, Started, program_path, tight, wait_until
from trial import IN_ORDER, ROWS, calls, computed, run, start, tool

VIRTUAL = FOLDER / "virtual.h5"


def test_every_rank_count_gives_the_same_files(ranks):
    data = save("in.h5", np.arange(6 * 10 * 5, dtype="f4").reshape(6, 10, 5), chunks=(2, 5, 5))
    mask = save("mask.h5", np.arange(60).reshape(6, 10) % 7 > 0)
    before = snapshot()
    done = run(*ROWS, "--gain", 2, "--mask", "mask.h5::/data", ranks=ranks)
    expected = expect_rows(data, mask=mask, gain=2)
    check(expected)
    assert before.items() <= snapshot().items()
    assert computed() == np.flatnonzero(mask).tolist()
    assert len(shards()) >= len(done.json["ranks"]) == (ranks or 1)
    counts = dict(state="complete", positions=60, done=51, failed=0, masked=9)
    assert (counts | {"computed": 51}).items() <= done.json.items()
    assert counts.items() <= tool("status").json.items()
    assert done.stderr.count("rows complete: 51 of 60 positions done, 9 masked") == 1
    for path in [OUT, VIRTUAL]:
        for name in ["scaled", "total"]:
            np.testing.assert_array_equal(dumped(path, name, "<f8"), expected[name].ravel())


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_every_file_opens_in_h5dump(compression):
    save_input()
    run(*ROWS, "--compression", compression)
    names = {path.name for path in FOLDER.iterdir()} - {path.name for path in shards()}
    (merged,), (sums,) = FOLDER.glob("merged-*"), FOLDER.glob("*.sums")
    names -= {merged.name, sums.name}
    assert names == {"virtual.h5", "reduced.h5", "manifest.json", "samples.jsonl", "lock"}
    for path in [OUT, *FOLDER.glob("*.h5")]:
        shown = subprocess.run(["h5dump", path], capture_output=True, timeout=TIMEOUT)
        assert (shown.returncode, shown.stderr) == (0, b"")


def test_the_files_say_where_they_came_from():
    save_input()
    run(*ROWS, "--gain", "inf")
    for path in [OUT, VIRTUAL]:
        with h5py.File(path) as file:
            assert file["results/scaled"].is_virtual == (path == VIRTUAL)
            assert (file.attrs["process"], file.attrs["process_version"]) == ("rows", 1)
            assert json.loads(file.attrs["parameters"])["gain"] == "inf"
            assert file.attrs["input"] == f"{Path('in.h5').absolute()}::/data"
            assert file.attrs["machine"] == socket.gethostname()
            assert np.datetime64(file.attrs["time"][:-1]) > np.datetime64("2025")
    manifest = json.loads((FOLDER / "manifest.json").read_text())
    assert {"format_version", "fingerprint", "geometry"} <= manifest.keys()


def test_the_virtual_file_joins_neighbours_and_names_shards_relatively():
    save_input()
    run(*ROWS)
    with h5py.File(VIRTUAL) as file:
        sources = [source.file_name for source in file["results/scaled"].virtual_sources()]
    assert sources == [path.name for path in shards()]


@pytest.mark.parametrize("positions", [0, 1, 3])
def test_more_ranks_than_units(positions):
    data = save_input(positions)
    assert run("rows", "in.h5::/data", ranks=5).json["computed"] == positions
    check(expect_rows(data))


def test_reductions_have_the_same_bits_for_any_ranks_threads_memory_and_history():
    rng = np.random.default_rng(2)
    values = rng.normal(size=(600, 5)) * 10.0 ** rng.integers(-8, 8, (600, 5))
    data = save("in.h5", values, chunks=(100, 5))
    run(*ROWS, "--threads", 1, out="plain.h5")
    plain = read("plain.h5")
    np.testing.assert_allclose(plain["total"], [math.fsum(column) for column in data.T], 1e-13)
    assert (data.sum(0) != data[::-1].sum(0)).any(), "these sums must depend on their order"
    lean = tight(*ROWS, program="trial")
    run(*ROWS, "--threads", 3, lean, "--memory-multiplier", 9000, out="lean.h5")
    check(plain, "lean.h5")
    run(*ROWS, *IN_ORDER, sigkill=[50], status=-9)
    run(*ROWS, "--threads", 2, "--compression", "lzf", error=[333], ranks=3, status=1)
    run(*ROWS, "--threads", 3, "--keep-going", error=[333], ranks=2, status=3)
    run(*ROWS, "--retry-failed", ranks=5)
    check(plain)


def test_each_merge_setting_makes_its_files_and_the_merge_command_makes_the_rest():
    expected = expect_rows(save_input())
    run(*ROWS, "--merge", "none")
    assert not OUT.exists() and not VIRTUAL.exists()
    totals = ["total", "low", "high", "count", "turned", "mean"]
    assert_same(read(FOLDER / "reduced.h5"), {name: expected[name] for name in totals})
    Path("in.h5").unlink()
    tool("merge", "--merge", "virtual")
    assert not OUT.exists()
    assert_same(read(VIRTUAL), expected)
    for compression in ["lzf", "gzip"]:
        tool("merge", "--compression", compression)
        check(expected)
        with h5py.File(OUT) as file:
            assert file["results/scaled"].compression == compression
    tool("merge", "--delete-shards")
    assert not FOLDER.exists()
    assert_same(read(), expected)


def test_sealed_shards_are_compressed():
    data = save("in.h5", np.ones((64, 4096), "u1"))
    run(*ROWS, "--compression", "gzip:9", ranks=2)
    check(expect_rows(data))
    with h5py.File(OUT) as file:
        assert file["results/scaled"].compression_opts == 9
    for shard in shards():
        with h5py.File(shard) as file:
            assert file["sealed/results/scaled"].compression == "gzip" and "data" not in file
    # Alone, since ranks may take over units, and each further shard has its own bookkeeping.
    sizes = {}
    for compression in ["none", "gzip"]:
        run(*ROWS, "--compression", compression, "--merge", "none", "--overwrite")
        (sizes[compression],) = [shard.stat().st_size for shard in shards()]
    assert sizes["none"] - sizes["gzip"] > 0.9 * 8 * data.size


def test_the_monolithic_file_alone_serves_a_rerun_status_and_verify():
    data = save_input()
    run(*ROWS, "--delete-shards", ranks=2)
    assert sorted(os.listdir()) == ["calls", "in.h5", "out.h5"]
    assert_same(read(), expect_rows(data))
    before = snapshot()
    assert run(*ROWS).json["done"] == tool("status").json["done"] == 60
    assert tool("verify").json["files"] == 1
    assert "'gain'" in run(*ROWS, "--gain", 3, status=1).stderr
    assert calls() == [] and snapshot() == before and not FOLDER.exists()


def test_plan_shows_the_slices_and_writes_nothing():
    save_input()
    before = snapshot()
    args = ["plan", *ROWS, "-o", OUT, "--threads", 2, "--max-memory", "300M"]
    plan = Started(*args, "--json", program="trial", ranks=3).wait().json
    assert dict(positions=60, pending=60, ranks=3, threads=2).items() <= plan.items()
    assert [part["positions"] for part in plan["slices"]] == [20, 20, 20]
    assert 0 < plan["memory_budget_bytes"] <= 100 << 20 and plan["max_positions_per_batch"] >= 4
    assert snapshot() == before and not FOLDER.exists() and calls() == []
    run(*ROWS, *IN_ORDER, error=[8], status=1)
    before = snapshot()
    text = Started(*args, program="trial").wait().stdout
    assert all(word in text for word in ["60 (52 pending)", "disk", "budget", "ceiling", "slice"])
    assert snapshot() == before


def test_options_come_in_any_order():
    data = save_input()
    args = ["--json", "run", "--gain", -2, "-o", "rows", "rows", "--select", "-9:", "in.h5::data"]
    assert Started(*args, program="trial").wait().json["done"] == 9
    check(expect_rows(data[-9:], gain=-2), "rows")


def test_verbose_adds_a_line_per_rank_and_quiet_says_nothing():
    save_input()
    lines = [line for line in run(*ROWS, "-v", ranks=2).stderr.splitlines() if "budget" in line]
    assert [line.split()[2] for line in lines] == ["0", "1"]
    assert all(word in lines[1] for word in ["batch", "read", "compute", "write"])
    assert run(*ROWS, "-q", "--overwrite").stderr == ""


def test_a_terminal_gets_a_bar():
    save_input()
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    command = [program_path("trial"), "run", *map(str, [*ROWS, *IN_ORDER]), "-o", OUT]
    env, shown = os.environ | {"TRIAL_HOLD": "24", "TERM": "xterm"}, bytearray()

    def shows_progress():
        try:
            shown.extend(os.read(ours, 4096))
        except BlockingIOError:
            pass
        return b"40%" in shown

    with subprocess.Popen(command, stderr=theirs, env=env) as process:
        try:
            wait_until(shows_progress, 30)
        finally:
            Path("gate").touch()
        assert process.wait(TIMEOUT) == 0
    os.close(ours), os.close(theirs)
    assert b"\r" in shown


def test_a_log_gets_plain_lines_for_the_whole_job():
    save_input(24)
    job = start(*ROWS, *IN_ORDER, hold=[4, 20], ranks=2)
    line = next((line for line in job.process.stderr if "50% (12 of 24)" in line), "")
    Path("gate").touch()
    job.wait()
    assert "positions/s" in line and line.endswith("remaining\n") and "\x1b" not in line


def test_with_no_launcher_mpi_is_never_started():
    save_input()
    report = run(*ROWS, env={"OMPI_MCA_pml": "absent"}).json
    assert len(report["ranks"]) == 1


def test_waiting_ranks_do_not_spin():
    def seconds_used(pid):
        fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    save_input()
    job = start(*ROWS, hold=["finish"], ranks=2)
    wait_until(Path("held-finish").exists)
    before = [seconds_used(pid) for pid in job.children()]
    time.sleep(1)
    used = [seconds_used(pid) - was for pid, was in zip(job.children(), before, strict=True)]
    Path("gate").touch()
    job.wait()
    assert len(used) == 2 and max(used) < 0.3


@pytest.mark.parametrize(
    "name", ["a b", 'it\'s "so"', "100%b %d", "$HOME;*", "расчёт 計算", "a::b"]
)
def test_odd_names_and_a_moved_folder(name):
    Path(name).mkdir()
    data = save_input()
    source, out = Path("in.h5").rename(f"{name}/{name}.h5"), f"{name}/{name} out"
    run("rows", f"{source}::/data", *IN_ORDER, error=[20], out=out, status=1)
    run("squares", "--shape", 9, "--name", name, out=f"{name}/named")
    moved = Path(shutil.move(name, "moved"))
    assert run("rows", f"{name}.h5::/data", out=f"{name} out", cwd=moved).json["computed"] == 40
    check(expect_rows(data), moved / f"{name} out")
    check(expect_squares([9], name=name), moved / "named")
    tool("verify", out=moved / f"{name} out")


def test_a_program_runs_several_jobs_and_all_ranks_hear_the_same():
    lines = Started("several-jobs", program="trial", ranks=3).wait().stdout.splitlines()
    outcomes = dict(map(json.loads, set(lines)))
    assert (len(lines), len(set(lines))) == (9, 3)
    assert (outcomes["10"], outcomes["20"]) == ("10", "20") and "'shape'" in outcomes["11"]
    check(expect_squares([10]), "first.h5")
    check(expect_squares([20]), "second.h5")


def test_jobs_run_on_the_halves_of_a_split_communicator():
    lines = Started("split-communicator", program="trial", ranks=5).wait().stdout.splitlines()
    assert sorted(map(json.loads, lines)) == [["half 0", "30"]] * 3 + [["half 1", "31"]] * 2
    for half in [0, 1]:
        check(expect_squares([30 + half]), f"half-{half}.h5")
        assert len(shards(Path(f"half-{half}.h5.shards"))) >= 3 - half
