"""Workers between calls: when they stay, what they keep, and when they end."""

import ctypes
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from launch import descendants, is_alive, wait_until
from numpy.testing import assert_array_equal
from user_scripts import numbered, run, start, write

NUMBERS = count()


@pytest.fixture(autouse=True)
def scan(in_own_folder):
    return numbered(4, 2)


def mapped(hook, workers=1, **options):
    output = f"{next(NUMBERS)}.h5"
    return sw.map(hook, "scan.h5", output, workers=workers, unit_size=1, **options)["result"][...]


def pids(workers=1, **options):
    return set(mapped(lambda row: os.getpid(), workers, **options).tolist())


def children():
    return set(filter(is_alive, descendants(os.getpid())))


def private_mebibytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) >> 10


def test_workers_stay_through_other_counts_errors_and_interrupts_between_calls():
    [first] = pids()
    assert first in pids(2) and len(children()) == 2
    with pytest.raises(sw.HookError, match="ZeroDivisionError"):
        mapped(lambda row: 1 // 0, 2)
    os.kill(first, signal.SIGINT)
    assert pids() == children() == {first}
    sw.end_workers()
    assert list(descendants(os.getpid())) == []


def test_workers_are_replaced_after_a_crash_or_a_death_between_calls():
    before = pids()
    with pytest.raises(sw.HookError, match="SIGSEGV") as crash:
        mapped(lambda row: ctypes.string_at(0))
    frames = str(crash.value).splitlines()[1:]
    assert [it.rpartition(" ")[2] for it in frames] == ["string_at", "<lambda>"]
    [second] = pids()
    os.kill(second, signal.SIGTERM)
    assert pids().isdisjoint({*before, second})


def test_a_warm_worker_that_cannot_load_the_hook_is_replaced():
    [first] = pids()

    def load():
        if os.getpid() == first:
            raise sw._shipping.StaleWorker
        return 7

    class Argument:
        def __reduce__(self):
            return load, ()

    assert_array_equal(mapped(lambda row, it: it, kwargs={"it": Argument()}), [7] * 4)
    assert not is_alive(first)


def test_each_call_has_the_callers_folder_streams_and_environment(monkeypatch, capfd):
    with capfd.disabled():
        first = pids()
    Path("other").mkdir()
    monkeypatch.chdir("other")
    values = numbered(3, 5)
    assert_array_equal(mapped(lambda row: print("said") or row), values)
    mapped(lambda row: ctypes.CDLL(None).printf(b"from C"))
    said = capfd.readouterr().out
    assert "said" in said and "from C" in said
    monkeypatch.syspath_prepend(os.getcwd())
    assert pids() == first
    monkeypatch.setenv("GAIN", "3")
    assert_array_equal(mapped(lambda row: int(os.environ["GAIN"])), [3] * 3)


def test_an_idle_worker_holds_no_file_and_gives_its_memory_back(tmp_path):
    [worker] = pids()
    small, large = private_mebibytes(worker), np.ones(5 << 20)
    mapped(lambda row, it: len([np.ones(1 << 20) for _ in range(8)]), kwargs={"it": large})
    held = [os.readlink(it) for it in Path(f"/proc/{worker}/fd").iterdir()]
    assert not [it for it in held if it.startswith((str(tmp_path), "/memfd"))]
    assert os.readlink(f"/proc/{worker}/cwd") == "/"
    wait_until(lambda: private_mebibytes(worker) < small + 12, 20)
    assert pids() == {worker}


def test_a_modules_large_array_costs_no_new_worker():
    Path("own.py").write_text("import numpy\nFLAT = numpy.ones(1 << 18)")
    script = """
    import own
    def call(hook):
        return sw.map(hook, "scan.h5", "out.h5", workers=1, overwrite=True)["result"][0].tolist()
    [pid, _] = call(lambda _: [os.getpid(), own.FLAT[0]])
    own.FLAT[0] = 2
    assert call(lambda _: [os.getpid(), own.FLAT[0]]) == [pid, 2]
    assert call(lambda _: [os.getpid(), own.numpy.ones(1)[0]]) == [pid, 1]
    assert call(lambda _: [os.getpid(), own.FLAT[0]]) == [pid, 2]
    """
    run(script)


def test_too_many_workers_are_called_so():
    with pytest.raises(sw.BudgetError, match="use fewer workers"):
        pids(max_memory="20M")


def test_a_file_that_a_hook_leaves_open_is_closed_when_the_call_returns():
    def hook(row):
        vars(np).setdefault("kept", h5py.File("scan.h5"))
        return row

    mapped(hook)
    h5py.File("scan.h5", "r+").close()


@pytest.mark.measures_memory
def test_what_an_earlier_hook_has_left_does_not_count_against_the_bound():
    def hook(row):
        vars(np).setdefault("kept", bytearray(b"1") * (100 << 20))
        return os.getpid()

    [worker] = set(mapped(hook).tolist())
    assert pids() == {worker} != pids(max_memory="150M")


def test_calls_on_several_threads_share_no_worker_and_workers_outlive_their_thread():
    def hook(row, own, other):
        Path(own).touch()
        while not os.path.exists(other):
            threading.Event().wait(0.01)
        return os.getpid()

    def call(own, other):
        return mapped(hook, kwargs={"own": own, "other": other})[0]

    with ThreadPoolExecutor(2) as threads:
        both = set(threads.map(call, "ab", "ba"))
    assert len(both) == 2 and pids() < both == children()


def test_a_hook_may_call_map(scan):
    def hook(row):
        inner = f"inner-{os.urandom(8).hex()}.h5"
        return sw.map(lambda it: it * row[0], "scan.h5", inner, workers=1)["result"][...]

    assert_array_equal(mapped(hook), scan[:, 0, None, None] * scan)
    assert len(children()) == 1


PIDS = """
def pid(name):
    return sw.map(lambda row: os.getpid(), "scan.h5", name, workers=1)["result"][0]
"""


def test_a_forked_caller_has_workers_of_its_own():
    script = """
first = pid("first.h5")
if (child := os.fork()) == 0:
    sys.exit(int(pid("child.h5") == first))
assert os.waitpid(child, 0)[1] == 0 and pid("second.h5") == first
"""
    run(PIDS + script)


def test_workers_end_when_idle_and_when_the_caller_is_killed():
    script = """
from shardwise import _pool
_pool.IDLE_SECONDS = 0.1
first = pid("first.h5")
os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
_pool.IDLE_SECONDS = 1000
print(pid("second.h5"), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    worker = int(start(write(PIDS + script)).wait(-signal.SIGKILL).stdout)
    wait_until(lambda: not is_alive(worker), 10)


FORKING = """
import multiprocessing

def hook(row):
    forks = multiprocessing.get_context("fork")
    with forks.Pool(1) as pool:
        pool.map(abs, [1])
    child = forks.Process(target=time.sleep, args=(5,))
    child.start(), child.terminate(), child.join()
    if (exiting := os.fork()) == 0:
        ctypes.CDLL(None).exit(0)
    return [child.exitcode, os.waitpid(exiting, 0)[1]]

result = sw.map(hook, "scan.h5", "out.h5", workers=WORKERS)["result"][...]
assert result.tolist() == [[-signal.SIGTERM, 0]] * 4, result
"""


@pytest.mark.parametrize(("workers", "ranks"), [(0, None), (1, None), (None, 2)])
def test_a_child_that_a_hook_forks_ends_as_it_would_elsewhere(workers, ranks):
    run(FORKING.replace("WORKERS", str(workers)), ranks=ranks)


def test_an_exit_that_leaves_no_trace_is_not_blamed_on_memory():
    options = {"workers": 1, "keep_going": True}
    result = sw.map(lambda row: os._exit(0) if row[0] == 2 else 1.0, "scan.h5", "out.h5", **options)
    assert [(it.position, it.reason) for it in result.failures] == [
        ((2,), "the hook made the program exit")
    ]


def test_workers_that_were_started_for_a_refused_call_serve_the_next():
    with pytest.raises(sw.UsageError, match="no option"):
        pids(2, no_such_option=1)
    started = children()
    assert len(started) == 2 and pids(2) <= started == children()


def test_a_worker_does_not_import_what_only_the_caller_needs():
    unwanted = ["shardwise._fingerprint", "shardwise._inputs", "concurrent.futures"]
    assert not mapped(lambda row: [name in sys.modules for name in unwanted]).any()
