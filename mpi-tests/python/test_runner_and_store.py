"""Futures on local workers, and a store that independent programs fill."""

import concurrent.futures
import ctypes
import os
import threading
import time

import h5py
import numpy as np
import pytest
import shardwise as sw
from launch import descendants, run, wait_until
from numpy.testing import assert_array_equal
from user_scripts import start, write


def test_futures_come_in_order_from_several_processes():
    def wait_for_file():
        while not os.path.exists("passed"):
            time.sleep(0.02)
        return os.getpid()

    with sw.Runner(2) as runner:
        assert runner.gather(runner.map(pow, range(3000), exp=2)) == [n**2 for n in range(3000)]
        # A task that is submitted later need not wait for this one.
        slow = runner.submit(wait_for_file)
        quick = runner.submit(lambda: os.getpid())
        assert next(concurrent.futures.as_completed([slow, quick], 60)) is quick
        both = runner.submit(lambda first, second: {first, second}, slow, second=quick)
        open("passed", "w").close()
    assert len(both.result(0) - {os.getpid()}) == 2
    with pytest.raises(sw.UsageError, match="closed"):
        runner.submit(abs, 1)


def test_a_task_that_fails_crashes_or_hangs_costs_only_itself():
    def divide(by):
        return 1 / by

    with sw.Runner(2, retries=1, task_timeout=2) as runner:
        raising, crashing = runner.submit(divide, 0), runner.submit(lambda: ctypes.string_at(0))
        hanging = runner.submit(lambda: ctypes.PyDLL(None).sleep(1000))
        unsendable, dependent = runner.submit(threading.Lock), runner.submit(abs, raising)
        assert runner.gather(runner.map(divide, [1, 2, 4])) == [1, 0.5, 0.25]
        with pytest.raises(sw.UsageError, match="cannot be sent"):
            runner.submit(abs, threading.Lock())
    assert isinstance(raising.exception(), ZeroDivisionError)
    assert "return 1 / by" in raising.exception().__notes__[0]
    assert dependent.exception() is raising.exception()
    assert "try 2 of 2" in str(crashing.exception()) and "SIGSEGV" in str(crashing.exception())
    assert "task_timeout" in str(hanging.exception())
    assert "pickle" in str(unsendable.exception())


def test_closing_ends_the_workers_and_waiting_tasks_can_be_cancelled():
    runner = sw.Runner(1)
    futures = runner.map(time.sleep, [1000] * 5)
    wait_until(futures[0].running)
    assert futures[-1].cancel()
    runner.close()
    assert all(isinstance(it.exception(0), sw.ClusterError) for it in futures[:-1])
    assert list(descendants(os.getpid())) == []
    with pytest.raises(sw.UsageError, match='no setting "worker"'):
        sw.Runner(worker=2)


def test_independent_programs_fill_a_store():
    store = sw.Store.create("sketch_{}.h5", shape=(10, 3), rows_per_part=4, dtype="c8")
    script = write("""
    part = sw.Store("sketch_ALL.h5").part(int(sys.argv[1]))
    part.write(np.full(part.shape, int(sys.argv[1]) + 1j))
    """)
    for running in [start(script, number) for number in [0, 2]]:
        running.wait()
    assert store.status("done") == sw.StoreStatus({"done": 2, "initialized": 1}, [1], {}, "1")
    with pytest.raises(sw.Error, match="part 1"):
        sw.Store.merge(store, check_flag="done")
    with sw.Runner(1) as runner:
        runner.submit(lambda store: store.part(1).write(np.ones((4, 3)) + 1j), store).result()
    expected = np.repeat([0, 1, 2], [4, 4, 2])[:, None] + np.full(3, 1j)
    assert_array_equal(store[::-3, 1], expected[::-3, 1])
    assert run("store", "status", "sketch_ALL.h5", "--json").json["state"] == "complete"
    merged = sw.Store.merge("sketch_ALL.h5", check_flag="done", delete_parts=True)
    assert merged.is_merged and merged.flags() == ["done"] * 10
    with h5py.File("sketch_ALL.h5") as file:
        assert_array_equal(file["data"], expected)


def test_slices_of_a_stacked_store():
    store = sw.Store.create("s_{}.h5", parts=3, part_shape=(2, 4), dtype="i2")
    expected = np.zeros((2, 4, 3), "i2")
    for key, values in [(np.s_[1, 1:3], [7, 8, 9]), (np.s_[..., 0], 5)]:
        store[key] = expected[key] = values
    assert_array_equal(store, expected, strict=True)
    for bad in [0.5, 70000]:
        with pytest.raises(sw.InputError, match="stored as int16"):
            store[0] = bad
    with pytest.raises(sw.InputError, match=r"shape \(2, 4\)"):
        store.part(0).write(np.zeros(8))


def test_futures_may_lie_in_lists_and_dicts():
    with sw.Runner(workers=1) as runner:
        squares = runner.map(pow, range(4), exp=2)
        total = runner.submit(
            lambda both: sum(both["all"]) + both["one"], {"all": squares, "one": 1}
        )
        assert runner.gather({"total": total, "two": (squares[2], 5)}) == {
            "total": 15,
            "two": (4, 5),
        }


def wait_for(name):
    return lambda: [time.sleep(0.01) for _ in iter(lambda: os.path.exists(name), True)] and None


def test_a_task_that_waits_has_its_other_arguments_as_they_were_submitted():
    buffer, futures = np.zeros(1), []
    with sw.Runner(1) as runner:
        slow = runner.submit(wait_for("go"))
        for buffer[0] in range(3):
            futures.append(runner.submit(lambda _, values: values[0], slow, values=buffer))
        with pytest.raises(sw.UsageError, match="cannot be sent"):
            runner.submit(max, slow, threading.Lock())
        open("go", "w").close()
        assert runner.gather(futures) == [0, 1, 2]


@pytest.mark.parametrize("end", ["fail", "cancel", "close"])
def test_the_end_of_a_task_passes_down_a_long_chain(end):
    with sw.Runner(1) as runner:
        slow = runner.submit(wait_for("go"))
        first = last = runner.submit(lambda _: 1 / 0, slow)
        for _ in range(1100):
            last = runner.submit(abs, last)
        cancelled = [runner.submit(abs, first), runner.submit(abs, 1)]
        cancelled = [it for it in cancelled if it.cancel()]
        assert cancelled and not concurrent.futures.wait(cancelled, 0).not_done
        {"fail": lambda: None, "cancel": first.cancel, "close": runner.close}[end]()
        open("go", "w").close()
    kinds = {"fail": ZeroDivisionError, "cancel": concurrent.futures.CancelledError}
    assert isinstance(last.exception(0), kinds.get(end, sw.ClusterError))


def test_unfilled_parts_are_merged_only_on_request():
    sw.Store.create("s_{}.h5", shape=(4, 2), rows_per_part=2, dtype="float32")
    sw.Store("s_ALL.h5").part(0).write(np.ones((2, 2)), flag="done")
    with pytest.raises(sw.Error, match="nobody has filled"):
        sw.Store.merge("s_ALL.h5", delete_parts=True)
    merged = sw.Store.merge("s_ALL.h5", delete_parts=True, absent="fill")
    np.testing.assert_array_equal(merged[:, 0], [1, 1, 0, 0])
