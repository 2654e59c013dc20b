"""Bad requests get one message and leave nothing behind; two runs at once harm nothing."""

import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from expected import expect_rows
from job_files import FOLDER, OUT, check, save, save_input, snapshot
from launch import TIMEOUT, other_launchers_size_variable, program_path, wait_until
from trial import IN_ORDER, ROWS, calls, errors, run, start, tool

# The arguments, the output, the exit status, and words of the message.
BAD = {
    "no file": (["rows", "absent.h5::/data"], OUT, 1, "absent.h5"),
    "no dataset": (["rows", "in.h5::/dat"], OUT, 1, "/dat"),
    "not HDF5": (["rows", "notes.log::/data"], OUT, 1, "notes.log"),
    "strings": (["rows", "words.h5::/data"], OUT, 1, "string"),
    "complex to real": (["rows", "complex.h5::/data"], OUT, 1, "complex"),
    "no input": (["rows"], OUT, 2, "needs an input"),
    "needless input": (["squares", "in.h5::/data", "--shape", 3], OUT, 2, "takes no input"),
    "axis": ([*ROWS, "--signal-axes", 2], OUT, 1, "axis 2"),
    "index": ([*ROWS, "--select", 60], OUT, 1, "index 60"),
    "slice": ([*ROWS, "--select", "::0"], OUT, 2, "::0"),
    "mask": ([*ROWS, "--mask", "in.h5::/data"], OUT, 1, "mask"),
    "aligned": ([*ROWS, "--other", "dark.h5::/data"], OUT, 1, "dark.h5"),
    "halo": (["tiles", "in.h5::/data", "--halo", 1], OUT, 1, "halo"),
    "multiplier": ([*ROWS, "--memory-multiplier", 0.5], OUT, 2, "at least 1"),
    "budget": ([*ROWS, "--max-memory", "1M"], OUT, 1, "budget"),
    "nothing left": ([*ROWS, "--merge", "none", "--delete-shards"], OUT, 2, "--merge both"),
    "disk": (["squares", "--shape", 10**12, "--unit-size", 10**7], OUT, 1, "not enough disk space"),
    "no folder": (ROWS, "absent/out.h5", 1, "absent"),
    "a folder": (ROWS, "folder", 1, "not a regular file"),
    "long name": (ROWS, "x" * 252, 1, "too long"),
    "foreign file": (ROWS, "notes.log", 1, "--overwrite"),
    "foreign HDF5": (ROWS, "words.h5", 1, "--overwrite"),
    "the input": ([*ROWS, "--overwrite"], "in.h5", 1, "reads as an input"),
    "a link to it": ([*ROWS, "--overwrite"], "link.h5", 1, "reads as an input"),
    "a side input": (
        [*ROWS, "--dark", "dark.h5::/data", "--overwrite"],
        "dark.h5",
        1,
        "reads as an input",
    ),
}
UNDER_MPIRUN = ["no dataset", "multiplier", "budget", "the input"]


@pytest.mark.parametrize(
    ("case", "ranks"), [(case, None) for case in BAD] + [(case, 3) for case in UNDER_MPIRUN]
)
def test_bad_input_gets_one_message_and_leaves_nothing_behind(case, ranks):
    args, out, status, words = BAD[case]
    save_input()
    save("dark.h5", np.ones(5))
    save("complex.h5", np.ones((2, 2), "c8"))
    save("words.h5", np.array([["a", "b"]], h5py.string_dtype()))
    Path("notes.log").write_text("not HDF5")
    Path("link.h5").symlink_to("in.h5")
    Path("folder").mkdir()
    before = snapshot(), sorted(os.listdir())
    done = run(*args, out=out, status=status, ranks=ranks)
    (message,) = errors(done)
    assert words in message and done.stdout == "" and "HDF5-DIAG" not in done.stderr
    assert (snapshot(), sorted(os.listdir())) == before


def test_an_unknown_flag_is_reported_once():
    assert run(*ROWS, "--gian", 2, ranks=3, status=2).stderr.count("unexpected argument") == 1


def test_overwrite_replaces_a_foreign_file():
    data = save_input()
    OUT.write_text("old")
    run(*ROWS, "--overwrite")
    check(expect_rows(data))


@pytest.mark.parametrize("command", ["status", "verify", "merge"])
def test_a_tool_says_when_there_is_no_job(command):
    assert "there is no job at out.h5" in tool(command, status=1).stderr
    assert os.listdir() == []


@pytest.mark.parametrize("option", [["--gain", 2], ["--select", "::-1"], ["--signal-axes", 0]])
def test_ranks_that_were_given_different_jobs_are_refused(option):
    save_input()
    first = [program_path("trial"), "run", *ROWS, "-o", OUT, *option, ":", "-n", 1]
    (message,) = errors(run(*ROWS, ranks=1, prefix=first, status=1))
    assert "all ranks must be given the same" in message and not FOLDER.exists()


def test_ranks_may_read_copies_of_the_input_but_not_a_stale_one():
    Path("node").mkdir()
    save("node/in.h5", np.zeros((60, 5), int))
    os.utime("node/in.h5", (0, 0))
    data, out = save_input(), OUT.absolute()
    first = [program_path("trial"), "run", *ROWS, "-o", out, "--json"]
    launch = {"out": out, "ranks": 1, "prefix": [*first, ":", "-n", 1, "env", "--chdir=node"]}
    (message,) = errors(run(*ROWS, status=1, **launch))
    assert "rank 1: in.h5 has another size or modification time" in message
    assert not FOLDER.exists()
    shutil.copy2("in.h5", "node")
    assert len(run(*ROWS, **launch).json["ranks"]) == 2
    check(expect_rows(data))


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_copies_of_rank_0_from_the_wrong_launcher_are_refused(launcher):
    save_input()
    variable = "SLURM_STEP_NUM_TASKS" if launcher == "srun" else other_launchers_size_variable()
    (message,) = errors(run(*ROWS, ranks=1, env={variable: "4"}, status=1))
    assert "4 tasks" in message and "--mpi=pmix" in message and not FOLDER.exists()


def test_a_second_writer_is_refused_while_the_first_lives():
    data = save_input()
    first = start(*ROWS, *IN_ORDER, hold=[20])
    wait_until(Path("held-20").exists)
    others = [
        run(*ROWS, status=None),
        run(*ROWS, "--overwrite", status=None),
        tool("merge", status=1),
    ]
    assert calls() == []
    Path("gate").touch()
    first.wait()
    assert all(other.status == 1 and "another run is writing" in other.stderr for other in others)
    check(expect_rows(data))


@pytest.fixture(scope="module")
def no_locks(tmp_path_factory):
    """The environment of a file system without locks."""
    library = tmp_path_factory.mktemp("shim") / "no_locks.so"
    source = "#include <errno.h>\nint flock(int fd, int how) { errno = ENOSYS; return -1; }"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-o", library, "-"]
    subprocess.run(command, input=source, text=True, check=True, timeout=TIMEOUT)
    return {"LD_PRELOAD": str(library)}


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_without_locks_a_run_that_overtakes_another_counts_nothing_twice(no_locks, compression):
    data, args = save_input(), [*ROWS, *IN_ORDER, "--compression", compression]
    first = start(*args, hold=[20], env=no_locks)
    wait_until(Path("held-20").exists)
    assert run(*args, env=no_locks).json["computed"] == 40
    check(expect_rows(data))
    Path("gate").touch()
    first.wait()
    check(expect_rows(data))
    tool("verify")


def test_without_locks_runs_that_start_together_corrupt_nothing(no_locks):
    data = save_input()
    for attempt in range(4):
        out, args = f"{attempt}.h5", [*ROWS, *IN_ORDER, "--compression"]
        jobs = [start(*args, how, out=out, env=no_locks) for how in ["none", "lzf", "none"]]
        assert {job.wait(None).status for job in jobs} <= {0, 1}
        run(*ROWS, out=out)
        check(expect_rows(data), out)
        tool("verify", out=out)


def test_without_locks_an_overwritten_run_does_not_publish_over_its_successor(no_locks):
    data = save_input()
    first = start(*ROWS, hold=["finish"], env=no_locks)
    wait_until(Path("held-finish").exists)
    run(*ROWS, "--gain", 2, "--overwrite", env=no_locks)
    Path("gate").touch()
    assert "another run" in first.wait(1).stderr
    check(expect_rows(data, gain=2))
    tool("verify")
