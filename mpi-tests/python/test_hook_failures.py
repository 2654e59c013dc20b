"""Hooks that raise, crash or hang, and callers that are interrupted or killed."""

import ctypes
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from launch import descendants, is_alive, wait_until
from numpy.testing import assert_array_equal
from user_scripts import numbered, run, start, stored, write

RAISING = """
def inner(row):
    raise ValueError("no --mask here")

def hook(row):
    return inner(row) if row[0] >= FIRST and row[0] % 13 == 0 else 1.0

sw.map(hook, "scan.h5", "out.h5", workers=2, unit_size=5, select="1:")
"""


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(("first", "position"), [(1, "[2, 3]"), (0, "[1, 0]")])
def test_an_exception_shows_the_users_traceback_and_the_position_once(first, position, ranks):
    numbered(4, 5, 2)
    condition = "row[0] == 13" if first else "True"
    script = RAISING.replace("row[0] >= FIRST and row[0] % 13 == 0", condition)
    said = run(script, ranks=ranks, status=1).stderr
    assert f"shardwise.HookError: position {position}: Traceback" in said
    for line in ["in hook", "return inner(row)", "ValueError: no --mask here"]:
        assert said.count(line) == 1, said


def test_in_the_caller_the_exception_itself_is_the_cause():
    numbered(4, 2)
    with pytest.raises(sw.HookError, match=r"position \[2\]: KeyError") as raised:
        sw.map(lambda row: {0: 1, 1: 1, 3: 1}[row[0]], "scan.h5", "out.h5", workers=0)
    assert isinstance(raised.value.__cause__, KeyError)


@pytest.mark.parametrize("batch", [False, True])
def test_keep_going_fails_only_the_positions_that_raise(batch, workers):
    values = numbered(20, 2)

    def hook(rows):
        if np.isin(rows[..., 0], [0, 1, 9]).any():
            raise SystemExit("bad")
        return {"first": rows[..., 0], "total": sw.Sum(rows[..., 0].sum())}

    options = {"batch": batch, "keep_going": True, "unit_size": 4, "workers": workers}
    result = sw.map(hook, "scan.h5", "out.h5", **options)
    assert [it.position for it in result.failures] == [(0,), (1,), (9,)]
    assert result.failures[0].reason.startswith("SystemExit: bad (line ")
    values[[0, 1, 9]] = np.nan
    assert_array_equal(result["first"], values[:, 0])
    assert float(result["total"]) == 180


DEATHS = {
    "SIGSEGV": lambda: ctypes.string_at(0),
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: ctypes.CDLL(None).exit(0),
    "longer": lambda: time.sleep(1000),
    "unit-time-limit": lambda: ctypes.PyDLL(None).sleep(1000),
}


@pytest.mark.parametrize("reason", DEATHS)
def test_a_worker_that_dies_or_hangs_costs_only_its_position(reason):
    values, die = numbered(24, 2), DEATHS[reason]

    def hook(row):
        return die() if row[0] == 14 else {"first": row[0], "total": sw.Sum(row[0])}

    options = {"workers": 2, "unit_size": 4, "keep_going": True, "unit_time_limit": 2}
    result = sw.map(hook, "scan.h5", "out.h5", overwrite=True, **options)
    [failure] = result.failures
    assert failure.position == (14,) and reason in failure.reason
    values[14] = np.nan
    assert_array_equal(result["first"], values[:, 0])
    assert (result.computed, float(result["total"])) == (24, 276 - 14)


@pytest.mark.parametrize("reason", ["SIGSEGV", "longer"])
@pytest.mark.slow
def test_a_death_at_the_first_position_is_got_past_too(reason):
    numbered(6, 2)
    die, options = DEATHS[reason], {"workers": 2, "unit_time_limit": 2}

    def hook(row):
        return die() if row[0] == 0 else row[0]

    with pytest.raises(sw.HookError, match=rf"position \[0\]: .*{reason}.*keep_going=True"):
        sw.map(hook, "scan.h5", "out.h5", **options)
    result = sw.map(hook, "scan.h5", "out.h5", keep_going=True, **options)
    assert_array_equal(result["result"], [np.nan, 1, 2, 3, 4, 5])


def test_a_worker_that_is_killed_once_costs_nothing():
    values = numbered(24, 2)

    def hook(row):
        if row[0] == 14 and not os.path.exists("killed"):
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return row

    with pytest.raises(sw.HookError, match="a worker was killed"):
        sw.map(hook, "scan.h5", "first.h5", workers=2)
    os.remove("killed")
    assert sw.map(hook, "scan.h5", "out.h5", workers=2, keep_going=True).state == "complete"
    assert_array_equal(stored()["result"], values)


def test_a_crash_in_setup_is_not_tried_for_ever():
    class Crashing(sw.Process):
        def setup(self, plan):
            ctypes.string_at(0)

    with pytest.raises(sw.HookError, match="SIGSEGV.*no further"):
        Crashing().run(None, "out.h5", workers=1, keep_going=True)


SLOW = """
def hook(row):
    if row[0] > 20 and not os.path.exists("hurry"):
        open("slow", "w").close()
        time.sleep(PAUSE)
    return row

try:
    result = sw.map(hook, "scan.h5", "out.h5", workers=WORKERS, unit_size=1, checkpoint_interval=0)
    print(result.computed)
except KeyboardInterrupt:
    print("interrupted", open(f"/proc/self/task/{os.getpid()}/children").read())
"""


@pytest.mark.parametrize(
    ("workers", "pause", "stop", "status"),
    [
        (1, 1000, signal.SIGINT, 0),
        (3, 0.3, signal.SIGINT, 0),
        (0, 0.3, signal.SIGINT, 0),
        (2, 0.3, signal.SIGTERM, 75),
        (0, 0.3, signal.SIGUSR1, 75),
        (1, 1000, signal.SIGKILL, -9),
    ],
)
def test_a_stop_leaves_no_worker_and_the_same_call_resumes(workers, pause, stop, status):
    values = numbered(400, 2)
    script = write(SLOW.replace("WORKERS", str(workers)).replace("PAUSE", str(pause)))
    running = start(script)
    wait_until(lambda: os.path.exists("slow") and sw.open("out.h5").done > 0)
    children = list(descendants(running.process.pid))
    assert len(children) == workers
    running.process.send_signal(stop)
    assert running.wait(status, 30).stdout.strip() == ("interrupted" if status == 0 else "")
    wait_until(lambda: not any(map(is_alive, children)), 10)
    partial = sw.open("out.h5")
    assert partial.state == "partial"
    Path("hurry").touch()
    assert start(script).wait().stdout == f"{partial.pending}\n"
    assert_array_equal(stored()["result"], values)


def test_a_time_limit_returns_what_is_done():
    numbered(400, 2)
    result = sw.map(lambda row: time.sleep(0.05) or row, "scan.h5", "out.h5", time_limit=0.5)
    assert result.state == "partial" and result.pending > 0


@pytest.mark.measures_memory
@pytest.mark.slow
def test_the_memory_bound_counts_the_interpreters():
    np.lib.format.open_memmap("large.npy", "w+", "u2", (400, 1024, 1024)).flush()

    def hook(frame):
        peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        return {"total": sw.Sum(frame * 2.0), "peak": sw.Max(int(peak) << 10)}

    options = {"signal_axes": (1, 2), "workers": 2}
    result = sw.map(hook, "large.npy", "out.h5", max_memory="700M", **options)
    assert 2 * int(result["peak"]) <= 700 << 20
    with pytest.raises(sw.BudgetError):
        sw.map(np.max, "large.npy", "other.h5", max_memory="80M", **options)
