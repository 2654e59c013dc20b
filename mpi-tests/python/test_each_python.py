"""`each=True`."""

import os
import resource
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal


def write(count):
    """They differ in shape and type."""
    arrays = {
        f"scan_{number}.npy": (np.arange(6 * (2 + number)).reshape(6, -1) / 2 + number).astype(
            "f8" if number % 2 else "i4"
        )
        for number in range(count)
    }
    for name, array in arrays.items():
        np.save(name, array)
    return arrays


def test_each_input_gets_results_of_its_own_shape_and_type(workers):
    arrays = write(7)
    job = (lambda row, gain: row * gain, "scan_*.npy", "out/{}.h5")
    options = {"each": True, "workers": workers, "kwargs": {"gain": sw.side(np.int8([3]))}}
    assert [plan.pending for plan in sw.plan(*job, **options).values()] == [6] * 7

    Path("scan_bad.npy").write_text("no array")
    with pytest.raises(sw.InputError, match="1 of 8 inputs failed\nscan_bad.npy"):
        sw.map(*job, **options)
    os.remove("scan_bad.npy")

    results = sw.map(*job, **options)
    assert list(results) == list(arrays)
    for name, array in arrays.items():
        assert results[name].computed == 0
        assert_array_equal(results[name]["result"][...], 3 * array, strict=True)


def test_new_workers_get_past_a_crash_in_one_input():
    def hook(row):
        if len(row) == 5 and row[0] == 8:
            os.abort()
        return row.sum()

    arrays = write(6)
    results = sw.map(hook, "scan_*.npy", "out/{}.h5", each=True, workers=2, keep_going=True)
    assert [results[name].failed for name in arrays] == [0, 0, 0, 1, 0, 0]
    assert_array_equal(results["scan_5.npy"]["result"][...], arrays["scan_5.npy"].sum(1))


def test_a_hook_gets_arrays_from_each_scans_own_file(workers):
    for number in range(3):
        with h5py.File(f"scan_{number}.h5", "w") as file:
            file.update(data=np.ones((4, 2)), monitor=np.arange(4.0) + number, gain=[number, 1.0])
        np.save(f"scan_{number}_offset.npy", [10.0 * number])

    def correct(row, monitor, gain, offset):
        return row * monitor * gain + offset

    arrays = {
        "monitor": sw.aligned("::/monitor"),
        "gain": sw.side("::/gain"),
        "offset": sw.side("{}_offset.npy"),
    }
    job = (correct, "scan_*.h5::/data", "out/{}.h5")
    results = sw.map(*job, each=True, kwargs=arrays, workers=workers)
    assert len(results) == 3
    for number, result in enumerate(results.values()):
        expected = np.outer(np.arange(4) + number, [number, 1]) + 10 * number
        assert_array_equal(result["result"][...], expected)


def test_more_results_can_be_read_than_files_can_be_open():
    arrays = write(40)
    results = sw.run("copy", "scan_*.npy", "out/{}.h5", each=True, workers=0)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 30, limits[1]))
    try:
        for name in [*arrays] * 2:
            assert_array_equal(results[name]["data"][...], arrays[name])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_deaths_in_several_inputs_cost_only_their_positions_and_overwrite_once():
    def hook(row):
        if row[0] in (0, 8):
            os.abort()
        time.sleep(1000 * (row[0] == 4))
        return row.sum()

    arrays = write(4)
    job = {"input": "scan_*.npy", "output": "out/{}.h5", "each": True, "workers": 2}
    sw.map(np.max, **job)
    results = sw.map(hook, **job, keep_going=True, unit_time_limit=1, overwrite=True)
    for name, array in arrays.items():
        is_fatal = np.isin(array[:, 0], [0, 4, 8])
        assert [it.position[0] for it in results[name].failures] == list(is_fatal.nonzero()[0])
        assert_array_equal(results[name]["result"][...][~is_fatal], array.sum(1)[~is_fatal])


def test_the_state_of_many_jobs_is_a_list_that_prints_as_a_table():
    write(2)
    Path("scan_bad.npy").write_text("no array")
    sw.run("sum", "scan_*.npy", "out/{}.h5", each=True, keep_going=True)
    jobs = sw.status("out/*.h5")
    assert [(it.state, it.done) for it in jobs] == [("complete", 6)] * 2 + [("failed", None)]
    assert jobs.exit_status == 1 and jobs[2].reason in repr(jobs).splitlines()[3]
    assert sw.status(Path("out").glob("*.h5")) == jobs[:2]
    with pytest.raises(sw.InputError, match="no job matches"):
        sw.status("none/*.h5")
