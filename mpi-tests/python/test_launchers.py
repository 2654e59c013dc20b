"""The same script, and the wheel's command, under mpirun."""

import os
import signal
import sys
from pathlib import Path

import launch
import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from user_scripts import assert_same_bits, numbered, run, start, stored, write

COMMAND = str(Path(sys.executable).with_name("shardwise"))
SCRIPT = """
def hook(rows, weights):
    return {"by": os.getpid() + 0 * rows[:, 0], "total": sw.Sum(rows.T @ (rows * weights))}

weights = sw.aligned(np.linspace(1, 2, 600)[:, None])
result = sw.map(hook, "scan.h5", sys.argv[1], batch=True, kwargs={"weights": weights}, workers=1)
assert result["total"].shape == (300, 300) and result.computed == 600
"""


def test_a_script_runs_once_on_all_ranks_with_the_same_bits():
    numbered(600, 300)
    run(SCRIPT, "alone.h5")
    run(SCRIPT, "ranks.h5", ranks=3)
    alone, ranks = stored("alone.h5"), stored("ranks.h5")
    assert len(set(alone.pop("by"))) == 1 < len(set(ranks.pop("by")))
    assert_same_bits(alone, ranks)


def test_a_communicator():
    values = numbered(8, 2)
    script = """
    from mpi4py import MPI
    half = MPI.COMM_WORLD.rank % 2
    comm = MPI.COMM_WORLD.Split(half)
    sw.map(lambda row: row + half, "scan.h5", f"{half}.h5", comm=comm)
    assert MPI.COMM_WORLD.allreduce(1) == 4
    """
    run(script, ranks=4)
    for half in range(2):
        assert_array_equal(stored(f"{half}.h5")["result"], values + half)


def test_ranks_share_a_masked_array_and_all_refuse_to_replace_a_source():
    values = numbered(8, 2)
    script = """
    import h5py
    with h5py.File("scan.h5") as file:
        try:
            sw.run("sum", file["data"].astype(float), "scan.h5", overwrite=True)
        except sw.RefusedError:
            sw.run("sum", np.ma.masked_equal(file["data"], 3).tolist(0), "out.h5")
            sw.run("sum", list(np.ma.masked_equal(file["data"], 3)), "out.h5", overwrite=True)
    """
    run(script, ranks=2)
    assert_array_equal(stored("out.h5")["map"], np.where(values == 3, 0, values).sum(1))


def test_the_command_alone_and_under_a_launcher():
    values = numbered(300, 4)
    assert "MPI through mpi4py" in launch.run("--version", program=COMMAND).stdout
    job = ["run", "sum", "scan.h5", "-o", "out.h5", "--json"]
    assert len(launch.run(*job, program=COMMAND, ranks=3).json["ranks"]) == 3
    np.testing.assert_allclose(stored()["total"], values.sum(0))
    assert launch.run("verify", "out.h5", program=COMMAND, ranks=2).stderr.count("match") == 1
    # The command that cargo builds takes it for the same job.
    assert launch.run(*job).json["computed"] == 0


@pytest.mark.parametrize("program", ["script", "command"])
def test_without_mpi4py_no_copies_run(program):
    numbered(4, 2)
    Path("hidden").mkdir()
    Path("hidden/mpi4py.py").write_text("raise ModuleNotFoundError(name='mpi4py')")
    options = {"ranks": 3, "env": {"PYTHONPATH": "hidden"}, "status": 1}
    if program == "script":
        ended = run("sw.map(np.sum, 'scan.h5', 'out.h5'); print('went on')", **options)
    else:
        ended = launch.run("run", "sum", "scan.h5", "-o", "out.h5", program=COMMAND, **options)
    assert ended.stderr.count("pip install mpi4py") == 1 and not ended.stdout
    assert not os.path.exists("out.h5.shards")


def test_the_wrong_launcher_is_refused():
    numbered(4, 2)
    env = {launch.other_launchers_size_variable(): "4"}
    said = run("sw.map(np.sum, 'scan.h5', 'out.h5')", ranks=1, env=env, status=1).stderr
    assert "each would do the whole job" in said


@pytest.mark.parametrize("pause", [0.2, 1000])
def test_a_signal_commits_and_ends_the_script_with_75(pause):
    numbered(400, 2)
    script = f"""
    def hook(row):
        if row[0] > 5:
            open("slow" if row[0] < 200 else "other", "w").close()
            time.sleep({pause})
        return row

    sw.map(hook, "scan.h5", "out.h5", unit_size=1)
    print("went on")
    """
    running = start(write(script), ranks=2)
    launch.wait_until(lambda: os.path.exists("slow"))
    os.kill(running.children()[1], signal.SIGUSR1)
    assert running.wait(75, 60).stdout == ""
    assert sw.open("out.h5").done >= 6


def test_a_hook_that_hangs_with_the_interpreter_ends_the_job():
    numbered(8, 2)
    script = """
    hook = lambda row: ctypes.PyDLL(None).sleep(1000) if row[0] == 6 else 0
    sw.map(hook, "scan.h5", "out.h5", unit_time_limit=1, keep_going=True)
    """
    run(script, ranks=2, status=75)
    assert sw.open("out.h5").state == "partial"


def test_a_runner_refuses_to_run_once_for_each_task():
    assert "every task" in run("sw.Runner(1)", ranks=2, status=1).stderr
