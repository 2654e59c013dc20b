"""Arrays in memory reach workers through shared memory, and the bound counts what it should."""

import glob
import os
import signal
import types
from pathlib import Path

import dask.array
import h5py
import numpy as np
import pandas
import pytest
import scipy.sparse
import shardwise as sw
import xarray
from launch import wait_until
from numpy.testing import assert_array_equal
from shardwise import _copy_folders, _flat_copy
from user_scripts import run, start, stored, write

VALUES = np.arange(24.0).reshape(6, 4)


def mapped(function, input, output="out.h5", **options):
    return sw.map(function, input, output, **{"quiet": True, "overwrite": True, **options})


def copies_on_disk(array, **options):
    def count(row, **_):
        return len(glob.glob("*.arrays-*"))

    return mapped(count, array, workers=0, **options)["result"][...].max()


def folders_of(process):
    return glob.glob(f"/dev/shm/shardwise-in-memory-{process}-*")


def held_memory(process="self"):
    names = [os.path.realpath(it) for it in glob.glob(f"/proc/{process}/fd/*")]
    names += Path(f"/proc/{process}/maps").read_text().splitlines()
    return [name for name in names if "memfd:shardwise-ar" in name]


def test_a_python_that_was_built_for_an_old_glibc_shares_memory_too(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    large = {"ones": np.ones(1 << 18)}
    result = mapped(lambda row, ones: row + ones[:4], VALUES, kwargs=large, workers=2)
    assert_array_equal(result["result"], VALUES + 1)


def test_only_what_workers_cannot_read_is_copied_to_disk():
    labelled = xarray.DataArray(VALUES, {"x": list("abcdef")}, ("x", "y"))
    masked = np.ma.masked_less(VALUES > 9, True)
    for array in [VALUES, VALUES.T, VALUES.tolist(), masked, labelled, pandas.DataFrame(VALUES)]:
        assert copies_on_disk(array) == 0
    kwargs = {"dark": sw.side(VALUES[0]), "gain": sw.aligned(VALUES[:, 0])}
    assert copies_on_disk(VALUES, mask=VALUES[:, 0] >= 0, kwargs=kwargs) == 0
    assert not held_memory() and not folders_of(os.getpid())
    np.save("a.npy", VALUES)
    labelled.to_netcdf("a.nc")
    with xarray.open_dataarray("a.nc") as opened:
        for array in [dask.array.from_array(VALUES) + 1, opened, np.load("a.npy", "r")[1:]]:
            assert copies_on_disk(array) == 0
    assert copies_on_disk(np.load("a.npy", "c")[1:]) == 1


def test_the_disk_takes_what_memory_has_no_room_for(monkeypatch):
    large = np.broadcast_to(np.uint8(1), (40, 1 << 20))
    assert copies_on_disk(large, max_memory="70M") == 1
    assert copies_on_disk(large, max_memory="200M") == 0
    monkeypatch.setattr(
        _copy_folders.os, "symlink", lambda *_: open("/dev/full", "wb", 0).write(b"0")
    )
    assert copies_on_disk(VALUES) == 1
    assert not held_memory()


def test_messages_and_the_provenance_name_the_array():
    mapped(np.sum, VALUES, workers=0)
    with h5py.File("out.h5") as file:
        assert file.attrs["input"].endswith(" (in memory)") and "/" not in file.attrs["input"]
    for other in [VALUES + 1, np.ma.masked_less(VALUES, 1)]:
        with pytest.raises(sw.RefusedError, match="the input is an array with other contents"):
            mapped(np.sum, other, workers=0, overwrite=False)
    with pytest.raises(sw.Error, match=r"the ndarray of shape \(5,\) \(in memory\)"):
        mapped(np.sum, VALUES, workers=0, mask=np.ones(5, bool))


def test_a_job_resumes_wherever_its_copy_lies():
    def hook(row):
        return row.sum()

    for wrap in [np.asarray, lambda it: np.ma.masked_less(it, 1)]:
        mapped(hook, dask.array.from_array(wrap(VALUES), asarray=False), workers=0)
        assert mapped(hook, wrap(VALUES), workers=0, overwrite=False).computed == 0


def test_a_kill_leaves_nothing():
    script = """
    def hook(row, table):
        open("begun", "w").close()
        time.sleep(60)

    masked = np.ma.masked_less(np.eye(4), 1)
    sw.map(hook, masked, "out.h5", kwargs={"table": np.ones(1 << 18)}, workers=1)
    """
    started = start(write(script))
    wait_until(Path("begun").exists)
    [folder] = folders_of(started.process.pid)
    assert all(
        it.is_symlink() or it.is_dir() or not it.stat().st_size for it in Path(folder).rglob("*")
    )
    os.killpg(started.process.pid, signal.SIGKILL)
    started.wait(-signal.SIGKILL)
    wait_until(lambda: not os.path.exists(folder))
    assert not glob.glob("*.arrays-*")


def is_shared(array):
    address = np.ma.getdata(array).ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        first, last = (int(it, 16) for it in line.split()[0].split("-"))
        if first <= address < last:
            return "memfd:shardwise" in line


def test_arguments_arrive_as_they_are():
    plain = np.arange(150000.0).reshape(500, 300)
    frozen = plain.astype(">i4")
    frozen.flags.writeable = False
    masked = np.ma.MaskedArray(plain + 1, plain % 7 == 0, fill_value=-5, hard_mask=True)
    records = np.zeros(9000, [("a", "u1"), ("b", "f8")])
    records["b"] = np.arange(9000)
    arrays = [plain, plain.T, plain[::-2, 1:], frozen, masked, records, frozen.astype("M8[s]")]

    def facts(array):
        missing = (array.fill_value, array.hardmask) if np.ma.isMA(array) else ()
        flags = array.flags.writeable, array.flags.fnc
        return flags, missing, array.dtype, array.shape, np.ma.filled(array).tobytes()

    expected = [facts(it) for it in arrays]
    table = types.SimpleNamespace(values=plain * 2)

    def hook(row, given):
        held = [*given, plain, table.values]
        return [all(map(is_shared, held)), [facts(it) for it in given] == expected]

    assert mapped(hook, VALUES[:1], kwargs={"given": arrays}, workers=1)["result"][...].all()
    assert not held_memory()


@pytest.mark.parametrize("length", [4, 1 << 18])
@pytest.mark.parametrize("first_written", [0, 13])
def test_each_call_gets_the_arguments_as_the_caller_has_them(workers, length, first_written):
    def hook(row, scratch, more):
        if row[0] >= first_written:
            for array in (scratch, more["masked"]):
                array[-1] += row[0]
        return [scratch[-1], more["masked"][-1]]

    scratch, masked = np.ones(length), np.ma.masked_equal(np.arange(length, 0, -1), 2)
    numbers, kwargs = np.arange(20), {"scratch": scratch, "more": {"masked": masked}}
    result = mapped(hook, numbers[:, None], kwargs=kwargs, workers=workers, unit_size=5)
    expected = 1 + np.where(numbers >= first_written, numbers, 0)
    assert result["result"][...].tolist() == [[it, it] for it in expected]
    assert scratch[-1] == masked[-1] == 1


def test_the_bound_counts_an_argument_once():
    class Weighted(sw.Process):
        table: np.ndarray

        def setup(self, plan):
            self.rows, self.total = plan.positions(), self.table.sum()
            self.result = plan.output("result")

        def unit_computation(self, unit):
            unit.put(self.result, unit.get(self.rows).sum(1) * self.total)

    process, options = Weighted(table=np.ones(200 << 20, "u1")), {"workers": 2, "quiet": True}
    result = process.run(VALUES, "out.h5", max_memory="480M", **options)
    assert_array_equal(result["result"], VALUES.sum(1) * (200 << 20))
    with pytest.raises(sw.BudgetError):
        process.run(VALUES, "other.h5", max_memory="260M", **options)


@pytest.mark.measures_memory
def test_a_copy_in_memory_gives_way_to_workers_that_need_its_room():
    frames = np.broadcast_to(1.0, (4000, 64, 64))
    options = {"signal_axes": (1, 2), "workers": 2, "max_memory": "280M", "quiet": True}
    assert_array_equal(sw.map(np.sum, frames, "out.h5", **options)["result"], [64 * 64] * 4000)


def test_the_bound_leaves_the_caller_out():
    held = np.ones(120 << 20, "u1")
    result = sw.run("sum", VALUES, "out.h5", max_memory="100M", quiet=True)
    assert_array_equal(result["map"], VALUES.sum(1) * held[0])


@pytest.mark.parametrize("use", ["import heavy", "lazy.heavy"])
def test_the_bound_counts_what_an_untried_hook_imports(use):
    os.mkdir("site-packages")
    Path("site-packages/heavy.py").write_text("TABLE = b'1' * (150 << 20)")
    Path("site-packages/lazy.py").write_text(
        "def __getattr__(name):\n    if name != 'heavy':\n        raise AttributeError(name)\n"
        "    return __import__(name)"
    )
    script = f"""
    sys.path.append("site-packages")
    import lazy

    def helper():
        {use}

    options = dict(shape=(), dtype=int, workers=1, max_memory="150M")
    try:
        sw.map(lambda row: helper() or 0, np.eye(2), "out.h5", **options)
    except sw.BudgetError:
        sys.exit(9)
    """
    run(script, status=9)


def test_each_node_has_one_copy_for_its_ranks():
    script = """
    import glob
    from mpi4py import MPI

    def hook(row):
        links = [os.readlink(it) for it in glob.glob("/dev/shm/shardwise-in-memory-*/*.npy")]
        copies = sum(f"/proc/{it}/" in link for it in ranks for link in links)
        return [row.sum(), copies, len(glob.glob("*.arrays-*"))]

    ranks = MPI.COMM_WORLD.allgather(os.getpid())
    sw.map(hook, np.eye(6), "out.h5")
    try:
        sw.run("sum", np.eye(6) * MPI.COMM_WORLD.rank, "other.h5")
    except sw.InputError as error:
        assert "different values" in str(error)
    else:
        sys.exit(1)
    """
    run(script, ranks=2)
    assert_array_equal(stored()["result"], [[1, 1, 0]] * 6)


@pytest.mark.parametrize("piece_bytes", [16, 64, 1 << 20])
def test_sparse_arrays(piece_bytes, monkeypatch):
    monkeypatch.setattr(_flat_copy, "_PIECE_BYTES", piece_bytes)
    dense = VALUES * (VALUES % 3 == 0)
    cube = dense.reshape(2, 3, 4)
    arrays = [scipy.sparse.coo_matrix(dense), scipy.sparse.csc_array(dense)]
    arrays += [scipy.sparse.coo_array(cube), scipy.sparse.coo_array(dense[0])]
    for array in arrays:
        result = sw.run("copy", array, "out.h5", overwrite=True, quiet=True)
        assert_array_equal(result["data"], array.toarray())


def test_what_cannot_be_read_as_an_array():
    class Table:
        shape = (2, 2)

    dated = pandas.DataFrame({"value": [1.0], "day": pandas.to_datetime(["2020-01-01"])})
    for array, words in [
        (dated, "column 'day' holds datetime"),
        (Table(), "Table cannot be sliced"),
    ]:
        with pytest.raises(sw.UsageError, match=words):
            sw.run("sum", array, "out.h5")
