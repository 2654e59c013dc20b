"""Reading results: lazily, finished or not, and as xarray has them."""

import h5py
import numpy as np
import pytest
import shardwise as sw
import xarray
from numpy.testing import assert_array_equal
from user_scripts import numbered


def random_key(random, shape):
    def part(length):
        end = lambda: random.choice([None, *range(-length - 1, length + 2)])  # noqa: E731
        return [
            int(random.integers(-length, length)),
            slice(end(), end(), random.choice([None, 1, 2, 5, -1, -3])),
            slice(None),
            random.integers(-length, length, 2).tolist(),
        ][random.integers(4)]

    key = [part(length) for length in shape]
    start, stop = sorted(random.integers(0, len(shape) + 1, 2))
    if random.random() < 0.4:
        key[start:stop] = [...]
    if random.random() < 0.2:
        key.insert(start, None)
    return tuple(key)


@pytest.mark.parametrize(
    "options",
    [{}, {"merge": "none"}, {"merge": "virtual", "compression": "lzf"}, {"delete_shards": True}],
)
def test_indexing_is_numpys(options):
    values, random = numbered(7, 9, 4, chunks=(3, 4, 4)), np.random.default_rng(1)
    sw.run("copy", "scan.h5", "out.h5", unit_size=6, **options)
    array = sw.open("out.h5")["data"]
    keys = [random_key(random, values.shape) for _ in range(300)]
    for key in [*keys, 3, (), values[..., 1] > 0, (1, values[0, :, 1] > 0), []]:
        assert_array_equal(array[key], values[key], strict=True, err_msg=str(key))
    for key in [7, (0, -10), (0, 0, 0, 0), 0.5]:
        with pytest.raises(IndexError):
            array[key]
    assert_array_equal(array * 2, values * 2)


def test_an_unfinished_job_shows_what_is_committed():
    values = numbered(10, 2)

    def hook(row):
        return {"first": 1 / int(row[0] - 6), "total": sw.Sum(row)}

    with pytest.raises(sw.HookError):
        sw.map(hook, "scan.h5", "out.h5", workers=0, threads=1)
    result = sw.open("out.h5")
    assert (result.state, result.done, result.pending) == ("partial", 6, 4)
    assert_array_equal(result["first"], [*(1 / (values[:6, 0] - 6)), *[np.nan] * 4])
    assert list(result.status) == [1] * 6 + [0] * 4
    with pytest.raises(sw.InputError, match="only once the job has finished"):
        result["total"][0]
    assert "image/png" in result._repr_mimebundle_()


def test_results_that_were_overwritten_are_not_passed_off_as_the_old_ones():
    old = sw.map(np.sum, np.ones((2, 2)), "out.h5", workers=0)
    sw.map(np.max, np.ones((2, 2)), "out.h5", workers=0, overwrite=True)
    with pytest.raises(sw.RefusedError, match="overwritten"):
        old["result"][0]


@pytest.mark.parametrize("process", ["copy", "stats"])
def test_to_xarray_is_what_xarray_reads_from_the_file(process):
    axes = {"time": ("time", [0.5, 1.5, 2.5], {"units": "s"}), "x": ("x", [3, 4], {"units": "mm"})}
    scan = xarray.DataArray([[1.5, 2], [3, np.nan], [5, 6]], axes, attrs={"units": "K"}, name="t")
    packing = {"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    scan.to_netcdf("scan.nc", engine="h5netcdf", encoding=packing)
    found = sw.run(process, "scan.nc::t", "out.h5").to_xarray()
    with xarray.open_datatree("out.h5", engine="h5netcdf", phony_dims="sort") as tree:
        for name, expected in tree["results"].data_vars.items():
            xarray.testing.assert_equal(found[name], expected)
            assert found[name].attrs.get("units") == expected.attrs.get("units")
    assert found.x.units == "mm" and "K" in [it.attrs.get("units") for it in found.values()]


def test_h5py_and_the_engine_share_a_process_and_a_file():
    values = numbered(5, 2)
    with h5py.File("scan.h5") as scan:
        result = sw.run("copy", scan["data"], "out.h5")
        with h5py.File("out.h5") as output:
            assert_array_equal(output["results/data"], result["data"])
        assert_array_equal(scan["data"], values)


def test_a_zarr_is_read_exported_and_known_to_be_replaced():
    data = np.arange(120.0).reshape(4, 5, 6)
    r = sw.map(lambda row: row * 2, data, "out.zarr/", chunks=(-1, 1, 4), compression="zstd")
    assert np.array_equal(r["result"][::2, 1], 2 * data[::2, 1])
    r["result"].export("turned.npy", axes=(0,))
    np.testing.assert_array_equal(np.load("turned.npy"), np.moveaxis(r["result"][...], 0, -1))
    r["result"].export("x.npy", select=np.s_[1:, 3], dtype="f4")
    assert np.array_equal(np.load("x.npy"), 2 * data[1:, 3]) and np.load("x.npy").dtype == "f4"
    assert np.array_equal(sw.run("sum", r["result"], "sum.zarr")["map"], 2 * data.sum(2))
    sw.run("copy", data, "out.zarr", overwrite=True)
    with pytest.raises(sw.Error, match="overwritten"):
        r["result"][0]


def test_an_export_never_replaces_the_input():
    np.save("raw.npy", np.ones((2, 3)))
    result = sw.run("sum", "raw.npy", "sums.h5")
    with pytest.raises(sw.Error, match="the job's inputs"):
        result["total"].export("raw.npy", overwrite=True)
    np.testing.assert_array_equal(np.load("raw.npy"), np.ones((2, 3)))
