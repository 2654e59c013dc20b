"""Lazy arrays are read by the workers, in place, and a job knows them again."""

import glob
import os
import time
from pathlib import Path

import dask
import dask.array
import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
import shardwise as sw
import tensorstore
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal

VALUES = np.arange(12 * 5 * 7, dtype="f4").reshape(12, 5, 7) % 23
QUIET = {"quiet": True}


def is_read_in_place(result):
    return result.to_xarray().attrs["input"].endswith("(lazy)")


def write(values=VALUES):
    array = xarray.DataArray(values, {"t": np.arange(12) * 10}, ("t", "y", "x"), name="v")
    array.to_netcdf("v.nc", encoding={"v": {"chunksizes": (2, 5, 7), "zlib": True}})
    array.to_netcdf("classic.nc", format="NETCDF3_CLASSIC")
    array.chunk(t=3).to_zarr("v.zarr", mode="w", consolidated=False)
    values.tofile("v.bin")


def in_tensorstore():
    return tensorstore.open(
        {"driver": "zarr3", "kvstore": f"file://{os.getcwd()}/v.zarr/v"}
    ).result()


def in_h5netcdf():
    variable = (file := h5netcdf.File("v.nc"))["v"]
    variable.kept_file = file
    return variable


def load(number):
    return np.fromfile("v.bin", "f4").reshape(VALUES.shape)[number]


def delayed():
    frames = (dask.delayed(load)(number) for number in range(12))
    return dask.array.stack([dask.array.from_delayed(it, (5, 7), "f4") for it in frames])


KINDS = {
    "xarray": lambda: xarray.open_dataarray("classic.nc"),
    "arithmetic": lambda: xarray.open_dataarray("v.nc", chunks={"t": (4, 8)}) * 2 / 2,
    "zarr": lambda: xarray.open_zarr("v.zarr", consolidated=False).v + 0,
    "h5py": lambda: dask.array.from_array(h5py.File("v.nc")["v"], (5, 2, 7), name=False, lock=True),
    "delayed": delayed,
    "netCDF4": lambda: netCDF4.Dataset("classic.nc")["v"],
    "h5netcdf": in_h5netcdf,
    "tensorstore": in_tensorstore,
    "memmap": lambda: np.memmap("v.bin", "f4", "r", shape=VALUES.shape),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_knows_its_array_again_and_notices_a_change(kind):
    write()
    options = {"select": np.s_[1:, ::-2], "signal_axes": 0, **QUIET}
    result = sw.run("sum", KINDS[kind](), "out.h5", **options)
    assert is_read_in_place(result)
    assert_array_equal(result["map"], VALUES[1:, ::-2].sum(0))
    assert sw.run("sum", KINDS[kind](), "out.h5", workers=0, **options).computed == 0
    changed = VALUES.copy()
    changed[7, 2, 3] += 1
    # Libraries keep the old files open.
    os.mkdir("later")
    os.chdir("later")
    write(changed)
    with pytest.raises(sw.RefusedError):
        sw.run("sum", KINDS[kind](), "../out.h5", workers=0, **options)


def test_another_expression_or_slice_is_another_array():
    write()
    array = xarray.open_dataarray("v.nc", chunks={}).drop_vars("t")
    sw.run("sum", (array + 1)[:6], "out.h5", workers=0, **QUIET)
    for other in [(array + 2)[:6], (array - 1)[:6], (array + 1)[6:], (array + 1)[5::-1]]:
        with pytest.raises(sw.RefusedError, match="other contents"):
            sw.run("sum", other, "out.h5", workers=0, **QUIET)


def test_an_array_that_has_been_loaded_is_the_same_until_it_is_edited():
    write(np.where(VALUES == 3, np.nan, VALUES))
    files = xarray.open_dataarray("v.nc")
    for number, array in enumerate([files[1:, ::2].T, xarray.concat([files.chunk(t=5)] * 2, "y")]):
        first = sw.run("sum", array, f"{number}.h5", **QUIET)
        assert sw.run("sum", array.load(), f"{number}.h5", **QUIET).reused == first.positions
        edited = array.copy()
        edited[-1, -1, -1] += 1
        with pytest.raises(sw.RefusedError):
            sw.run("sum", edited, f"{number}.h5", **QUIET)


def test_a_data_array_is_aligned_along_the_axes_that_it_has():
    array = xarray.DataArray(VALUES, dims=("t", "y", "x"))
    options = {"signal_axes": "t", "workers": 0, **QUIET}
    for weights in [array[0, 0], array[0, :, 0], array[:, 0]]:
        kwargs = {"weight": sw.aligned(weights)}
        result = sw.map(lambda it, weight: (it * weight).sum(), array, kwargs=kwargs, **options)
        assert_array_equal(result["result"], (array * weights).sum("t"))
    with pytest.raises(sw.UsageError, match="DataArrayRolling is no array"):
        sw.run("sum", array.rolling(t=2))


class Logged:
    shape, dtype, chunks = (400, 64), np.dtype("f8"), (2, 64)

    def __init__(self):
        self.log, self.reads = os.path.abspath("log"), 0

    def __getitem__(self, key):
        self.reads += 1
        with open(self.log, "a") as log:
            print(os.getpid(), *range(400)[key[0]], file=log)
        return np.arange(400.0 * 64).reshape(self.shape)[key]


def rows_read_by_workers():
    lines = [line.split() for line in Path("log").read_text().splitlines()]
    Path("log").write_text("")
    return [int(row) for pid, *rows in lines if int(pid) != os.getpid() for row in rows]


def test_workers_read_their_own_units_and_a_resume_compares_those_that_are_done():
    def total(row):
        if os.path.exists("slow"):
            time.sleep(0.02)
        return row.sum(), len(glob.glob("*.arrays-*"))

    array, options = Logged(), {"workers": 2, **QUIET}
    Path("slow").touch()
    sw.map(total, np.ones((4, 2)), "warm.h5", **options)
    first = sw.map(total, array, "out.h5", time_limit=1, **options)
    assert first.state == "partial" and first.done > 0
    os.remove("slow")
    rows_read_by_workers()
    result = sw.map(total, array, "out.h5", **options)
    rows = rows_read_by_workers()
    assert result.reused == first.done
    # What is done is read to be compared, and the rest to be computed.
    assert set(rows) == set(range(400))
    expected = np.arange(400.0 * 64).reshape(400, 64).sum(1)
    assert_array_equal(result["result"], np.stack([expected, np.zeros(400)], 1))


def test_side_and_aligned_arrays_of_one_name_stay_apart(workers):
    shape = (20, 256, 256)
    for folder, value in [("a", 1), ("b", 2), ("c", 4)]:
        os.mkdir(folder)
        np.full(shape, value, "f4").tofile(f"{folder}/v.bin")
        os.utime(f"{folder}/v.bin", (0, 0))
    a, b, c = (np.memmap(f"{it}/v.bin", "f4", "r", shape=shape) for it in "abc")
    kwargs = {"b": sw.aligned(b), "c": sw.side(c)}
    options = {"signal_axes": (1, 2), "kwargs": kwargs, "workers": workers, **QUIET}
    result = sw.map(lambda a, b, c: a.mean() + b.mean() + c.mean(), a, "out.h5", **options)
    assert_array_equal(result["result"], [7] * 20)


def test_what_many_blocks_need_is_computed_once():
    def counted(block):
        with open("calls", "a") as calls:
            calls.write(".")
        return block

    values = np.random.default_rng(1).random((600, 8, 4096))
    array = dask.array.from_array(values, (2, 8, 4096)).map_blocks(counted, meta=values[:0])
    result = sw.run("sum", array - array.mean(0), "out.h5", workers=0, **QUIET)
    assert is_read_in_place(result)
    assert_allclose(result["map"], (values - values.mean(0)).sum(-1), atol=1e-9)
    assert os.path.getsize("calls") < 3 * 300


def test_any_box_of_a_dask_array_is_right():
    from shardwise._dask_blocks import DaskBlocks

    rng, values = np.random.default_rng(2), np.ma.masked_equal(VALUES, 3)
    write()
    plain = dask.array.from_array(h5py.File("v.nc")["v"], ((5, 1, 6), (2, 3), 4))
    for array, expected in [(plain, VALUES), (dask.array.ma.masked_equal(plain, 3), values)]:
        blocks = DaskBlocks(array)
        assert blocks.are_slices == (array is plain)
        for _ in range(100):
            ends = [np.sort(rng.choice(n + 1, 2, replace=False)) for n in VALUES.shape]
            key = tuple(slice(int(a), int(b), int(rng.integers(1, 8))) for a, b in ends)
            assert np.ma.asarray(blocks[key]).tolist() == np.ma.asarray(expected[key]).tolist()


class Surprising:
    """The first chunk, which settles its type, misses what is odd about it."""

    shape, dtype, chunks = (100, 3), np.dtype("u1"), (1, 3)

    def __init__(self, odd):
        self.odd = odd

    def whole(self):
        values = np.ma.MaskedArray(np.ones(self.shape, "u1"), False)
        values[3, 1] = np.ma.masked if self.odd == "masked" else 255
        if self.odd == "marker":
            values[0, 0] = np.ma.masked
        return values

    def __getitem__(self, key):
        part = self.whole()[key]
        return part if part.mask.any() else part.data


@pytest.mark.parametrize("odd", ["masked", "marker"])
def test_an_array_that_turns_out_otherwise_is_copied(odd):
    array = Surprising(odd)
    for computed in [100, 0]:
        result = sw.run("sum", array, "out.h5", keep_going=True, workers=0, **QUIET)
        assert (result.computed, is_read_in_place(result)) == (computed, False)
        assert_array_equal(result["map"], array.whole().sum(1))


def test_an_array_that_cannot_be_the_stored_jobs_is_refused_unread():
    np.save("a.npy", np.ones((400, 64)))
    sw.run("sum", "a.npy", "named.h5", mask=np.ones(400), **QUIET)
    sw.run("sum", np.ones((3, 64)), "other.h5", **QUIET)
    for output in ["named.h5", "other.h5"]:
        with pytest.raises(sw.RefusedError):
            sw.run("sum", Logged(), output, workers=0, **QUIET)
    # Each call reads only its first chunk.
    assert {it.partition(" ")[2] for it in Path("log").read_text().splitlines()} == {"0 1"}


def test_a_change_shows_in_files_that_the_array_does_not_name():
    def row(number):
        return np.fromfile(f"{number}.bin")

    def hidden():
        return dask.array.stack(
            [dask.array.from_delayed(dask.delayed(row)(it), (3,), float) for it in range(40)]
        )

    def virtual():
        return dask.array.from_array(h5py.File("virtual.h5")["v"], (1, 3)) + 1

    def save(value):
        np.full(3, value, float).tofile("1.bin")
        with h5py.File("part.h5", "w") as file:
            file["v"] = np.full((2, 3), value, float)

    for number in range(40):
        np.ones(3).tofile(f"{number}.bin")
    save(1)
    layout = h5py.VirtualLayout((2, 3), float)
    layout[:] = h5py.VirtualSource("part.h5", "v", (2, 3))
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
    for make in [hidden, virtual]:
        assert is_read_in_place(sw.run("sum", make(), f"{make.__name__}.out.h5", **QUIET))
    sw.end_workers()
    save(2)
    for make in [hidden, virtual]:
        with pytest.raises(sw.RefusedError):
            sw.run("sum", make(), f"{make.__name__}.out.h5", workers=0, **QUIET)


def test_an_array_that_workers_see_otherwise_is_copied():
    def frames():
        return zarr.open_array("memory://lazy", mode="a", shape=(4, 3), dtype="i4")[...]

    zarr.open_array("memory://lazy", mode="w", shape=(4, 3), dtype="i4")[...] = 5
    array = dask.array.from_delayed(dask.delayed(frames)(), (4, 3), "i4")
    assert_array_equal(sw.run("sum", array, "out.h5", **QUIET)["map"], [15] * 4)


def test_a_file_that_is_being_written_counts_as_its_writer_has_it():
    write()
    with netCDF4.Dataset("classic.nc", "r+") as file:
        file["v"][0] = 0
        assert sw.run("sum", file["v"], "out.h5", **QUIET)["map"][0].sum() == 0


def test_a_block_larger_than_the_bound_is_read_in_parts():
    with h5py.File("large.h5", "w") as file:
        file.create_dataset("v", (4096, 128, 256), "f4", fillvalue=1)
    array = dask.array.from_array(h5py.File("large.h5")["v"], -1)
    options = {"select": np.s_[:64], "max_memory": "500M", "workers": 1, **QUIET}
    assert_array_equal(sw.run("sum", array, "out.h5", **options)["map"], 256)
    with pytest.raises(sw.Error, match="not enough memory"):
        sw.run("sum", array * 2, "other.h5", **options)
