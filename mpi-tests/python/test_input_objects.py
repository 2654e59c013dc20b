"""Other libraries' arrays as inputs: they give the values, validity and axes that they hold."""

import os
import shutil

import dask
import dask.array
import h5netcdf
import h5py
import netCDF4
import numpy as np
import pandas
import pytest
import shardwise as sw
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from shardwise._inputs import Arrays

VALUES = np.ma.masked_greater(np.arange(24).reshape(4, 2, 3) * 7 % 11, 8)


def run(process, array, output="out.h5", **options):
    return sw.run(process, array, output, **{"quiet": True, "overwrite": True, **options})


def check(array, expected):
    axes = tuple(range(1, expected.ndim))
    result = run("stats", array, signal_axes=axes)
    mean = np.ma.filled(result["mean"][...], np.nan)
    assert_allclose(mean, np.ma.filled(expected.mean(0, dtype="f8"), np.nan), rtol=1e-6)
    if np.ma.is_masked(expected):
        assert_array_equal(result["count"], expected.count(0))
    return result


def write_netcdf(path, format="NETCDF4", group=None, **options):
    with netCDF4.Dataset(path, "w", format=format, **options) as file:
        fill_netcdf(file, group)


def fill_netcdf(file, group=None):
    for name, length in [("time", None), ("y", 2), ("x", 3)]:
        file.createDimension(name, length)
    file.createVariable("x", "f8", "x")[:] = [10, 20, 40]
    home = file.createGroup(group) if group else file
    packed = home.createVariable("packed", "i2", ("time", "y", "x"), fill_value=-1)
    packed.setncatts({"scale_factor": 0.25, "add_offset": 60000.0, "units": "Pa"})
    packed[:] = VALUES + 60000
    home.createVariable("whole", "i4", ("time", "y", "x"))[:] = VALUES


@pytest.mark.parametrize(
    ("format", "group"), [("NETCDF4", None), ("NETCDF4", "a/b"), ("NETCDF3_CLASSIC", None)]
)
def test_netcdf4_variables(format, group):
    write_netcdf("a.nc", format, group)
    with netCDF4.Dataset("a.nc") as file:
        home = file[group] if group else file
        mean = check(home["packed"], VALUES + 60000).to_xarray()["mean"]
        assert (mean.dims, mean.units, list(mean.x)) == (("y", "x"), "Pa", [10, 20, 40])
        check(home["whole"], VALUES)
        for masks, scales in [(True, False), (False, True), (False, False)]:
            home["packed"].set_auto_mask(masks)
            home["packed"].set_auto_scale(scales)
            check(home["packed"], home["packed"][...])


def test_netcdf_in_memory_in_several_files_and_through_h5netcdf():
    with netCDF4.Dataset("none.nc", "w", diskless=True) as file:
        fill_netcdf(file)
        check(file["packed"], VALUES + 60000)
    for name in ["a.nc", "b.nc"]:
        write_netcdf(name, "NETCDF4_CLASSIC")
    with netCDF4.MFDataset(["a.nc", "b.nc"]) as files:
        check(files["packed"], np.ma.concatenate([VALUES, VALUES]) + 60000)
    with h5netcdf.File("a.nc") as file:
        assert list(check(file["packed"], VALUES + 60000).to_xarray().x) == [10, 20, 40]
        check(file["whole"], VALUES)


def test_dask_pandas_and_lists():
    check(dask.array.from_array(VALUES, chunks=2), VALUES)
    check(list(VALUES), VALUES)
    check([list(plane) for plane in VALUES], VALUES)
    check([xarray.DataArray(plane) for plane in VALUES], VALUES)
    table = pandas.DataFrame(VALUES[:, 0].tolist(), dtype="Int32")
    check(table, VALUES[:, 0])
    check(table.astype(float), VALUES[:, 0])
    check(table.astype({0: float}), VALUES[:, 0])
    check(table[2], VALUES[:, 0, 2])


def test_slices_that_have_another_type_than_the_stated_one():
    class Halves:
        shape, dtype = (3, 1 << 21), np.dtype("i8")

        def __getitem__(self, key):
            part = np.broadcast_to([[1], [2], [2.5]], self.shape)[key]
            return part if part.max() > 2 else part.astype("u1")

    assert_array_equal(run("sum", Halves())["map"], np.array([1, 2, 2.5]) * (1 << 21))


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", ">u2", "i4", "i8", "u8", "f2", "f4", ">f8"])
def test_no_valid_value_is_taken_for_missing(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        top = np.finfo(dtype).max
        valid = np.array([np.nan, np.inf, top, np.nextafter(top, dtype.type(0)), 0], dtype)
    elif dtype.kind == "b":
        valid = np.array([False, True])
    else:
        limits = np.iinfo(dtype)
        every = range(max(limits.min, limits.max - 70000), limits.max + 1)
        valid = np.array([limits.min, *every], dtype)
    values = np.ma.MaskedArray(np.stack([valid, valid]).astype(dtype), False)
    values[0, 1::2] = np.ma.masked
    result = run("stats", values)
    assert_array_equal(result["count"], values.count(0))
    assert_array_equal(np.ma.getdata(result["max"][...]), valid)


def test_a_large_array_whose_mask_begins_late():
    values = np.ma.MaskedArray(np.arange(15 * 300_001).reshape(3, 5, -1) % 1000, dtype="i4")
    values[2, 3:, ::7] = np.ma.masked
    values[0, 0, 0] = np.iinfo("i4").max
    assert_array_equal(run("sum", values)["map"], values.sum(-1))
    labelled = xarray.DataArray(values.data.reshape(-1, 15))
    assert_array_equal(run("sum", labelled)["total"], labelled.sum("dim_0"))


def test_a_mask_and_flags_both_hold():
    flags = np.broadcast_to([True, False, False], VALUES.shape)
    total = run("sum", VALUES, flags=flags)["map"]
    assert_array_equal(total, VALUES[..., 1:].filled(0).sum(-1))
    wanted = np.ma.MaskedArray([True, True, False], [True, False, False])
    assert_array_equal(run("sum", VALUES.data, signal_mask=wanted)["map"], VALUES.data[..., 1])


def labelled(time):
    coordinates = {"time": time, "x": ("x", [1.5, 2, 4], {"units": "m"})}
    attributes = {"units": "K", "long_name": "heat", "valid_range": [0, 1]}
    return xarray.DataArray(VALUES, coordinates, ("time", "y", "x"), attrs=attributes)


@pytest.mark.parametrize(
    "time",
    [
        pandas.date_range("2001-02-27", periods=4, freq="36h"),
        pandas.date_range("2024-01-01", periods=4, freq="1001ns"),
        xarray.date_range("2001-02-29", periods=4, calendar="360_day", use_cftime=True),
    ],
)
def test_a_data_array_keeps_its_axes_and_skips_nan(time):
    array = labelled(time)
    for source in [array, array.chunk(time=1)]:
        found = run("sum", source).to_xarray()["map"]
        xarray.testing.assert_equal(found, array.sum("x").rename("map"))
    mean = check(array, VALUES).to_xarray()["mean"]
    assert (mean.units, mean.x.units, list(mean.x)) == ("K", "m", [1.5, 2, 4])
    assert np.isnan(run("sum", array.values)["total"][...]).any()


def test_the_copy_of_a_data_array_has_every_coordinate():
    array = labelled(pandas.to_datetime(["2001-01-01", None, "2001-01-03", "2001-01-04"]))
    array = array.fillna(0).assign_coords(
        y=["north", "süd"],
        lat=(("y", "x"), np.arange(6.0).reshape(2, 3)),
        lag=("time", pandas.to_timedelta([1, 2, 3, 4], "h")),
        kind="model",
    )
    with Arrays("out.h5") as arrays:
        store, name = arrays.name(array).split("::/")
        copy = xarray.open_zarr(store, consolidated=False, decode_timedelta=True)[name].load()
    xarray.testing.assert_equal(copy, array)
    stacked = array.drop_vars(["lat", "y"]).stack(place=("y", "x"))
    assert_array_equal(run("sum", stacked)["total"], stacked.sum("time"))


def test_undecoded_arrays_declare_their_attributes():
    write_netcdf("a.nc")
    with xarray.open_dataset("a.nc", mask_and_scale=False) as file:
        check(file["packed"], VALUES + 60000)
    both = xarray.DataArray([[1, -9.9], [np.nan, 2], [3, 4]], attrs={"_FillValue": -9.9})
    check(both, np.ma.masked_equal([[1, 0], [0, 2], [3, 4]], 0))
    with h5py.File("a.nc", driver="core") as file:
        check(file["packed"], VALUES + 60000)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_in_other_stores(version):
    write_netcdf("a.nc")
    # The path of a store in fsspec's memory is also that of a folder, which has other values.
    zarr.open_group("a.zarr").create_array("g/packed", data=np.zeros(VALUES.shape))
    for store in [zarr.storage.MemoryStore(), f"memory://{os.path.abspath('a.zarr')}"]:
        with xarray.open_dataset("a.nc") as file:
            file[["packed"]].to_zarr(store, group="g", zarr_format=version, consolidated=False)
        result = check(zarr.open_group(store, mode="r")["g/packed"], VALUES + 60000)
        assert list(result.to_xarray().x) == [10, 20, 40]


def test_the_same_array_is_the_same_job_and_no_other_is():
    array = labelled([1, 2, 3, 4])
    late = np.ma.MaskedArray(np.ones((4, 9000), "u1"), False)
    late[-1, -1] = np.ma.masked
    for first, other in [(array, array.assign_coords(time=[1, 2, 3, 5])), (late, late[:, ::-1])]:
        run("sum", first)
        assert run("sum", first.copy(), overwrite=False).computed == 0
        with pytest.raises(sw.RefusedError):
            run("sum", other, overwrite=False)


def test_a_job_of_the_last_release_goes_on_without_labels_unless_values_are_missing(monkeypatch):
    """That release knew an array by its bare values."""
    monkeypatch.setattr("shardwise._jobs.may_hold_old_job", lambda *_: True)
    with_gaps = labelled([1, 2, 3, 4])
    whole = with_gaps.fillna(0)
    run("sum", whole.values)
    for array in [whole, whole.chunk(time=1) + 0]:
        assert run("sum", array, overwrite=False, workers=0).reused == 8
    run("sum", with_gaps.values)
    with pytest.raises(sw.RefusedError):
        run("sum", with_gaps, overwrite=False)


def test_a_plain_array_has_the_name_that_its_stored_jobs_know():
    with Arrays("out.h5") as arrays:
        name = arrays.name(np.arange(6e6).reshape(2, 3, -1))
    assert os.path.basename(name) == "array-0fa364629e2fcf91b84110144d8adfb9.npy"


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (xarray.Dataset({"a": ("x", [1]), "b": ("x", [2])}), r"pick one of \['a', 'b'\]"),
        (dask.array.ones(3)[dask.array.ones(3) > 0], "compute_chunk_sizes"),
        ([VALUES, VALUES[0]], "one shape"),
        (pandas.Series(["a"]), "array of numbers"),
    ],
)
def test_what_is_no_array_of_numbers(array, words):
    with pytest.raises(sw.UsageError, match=words):
        run("sum", array)


def test_a_soft_link_to_an_external_link():
    with h5py.File("detector.h5", "w") as file:
        file["corrected"], file["data"] = np.ones((2, 3)), np.full((2, 3), 5.0)
    with h5py.File("scan.h5", "w") as file:
        file["links/frames"] = h5py.ExternalLink("detector.h5", "/corrected")
        file["data"] = file["other"] = h5py.SoftLink("/links/frames")
    for name in ["data", "other", "links/frames"]:
        assert_array_equal(run("sum", h5py.File("scan.h5")[name])["map"], [3, 3])
    held = h5py.File("detector.h5")["data"]
    os.replace("scan.h5", "detector.h5")
    assert_array_equal(run("sum", held)["map"], [15, 15])


@pytest.mark.parametrize("master", ["a_master.h5", "scan.nxs"])
def test_frames_keep_the_mask_of_the_file_that_links_to_them(master):
    with h5py.File("a_data_000001.h5", "w") as file:
        file["entry/data/data"] = np.full((3, 2, 2), 7, "u4")
    with h5py.File(master, "w") as file:
        file["entry/data/data_000001"] = h5py.ExternalLink("a_data_000001.h5", "/entry/data/data")
        file["entry/instrument/detector/detectorSpecific/pixel_mask"] = [[0, 1], [0, 0]]

    def sums(frames):
        return list(run("sum", frames, signal_axes=(1, 2))["map"][...])

    with h5py.File(master) as file:
        assert sums(file["entry/data/data_000001"]) == [21] * 3
        shutil.copy(master, "other.nxs")
        with h5py.File("other.nxs"), pytest.raises(sw.InputError, match="both .*other.nxs::"):
            sums(file["entry/data/data_000001"])
    if "master" in master:
        assert sums(h5py.File(master)["entry/data/data_000001"]) == [21] * 3
    else:
        with h5py.File(master), h5py.File("a_data_000001.h5") as file:
            assert sums(file["entry/data/data"]) == [28] * 3


def hidden(read):
    return dask.array.from_delayed(dask.delayed(read)(), (4, 3), float)


def read_by_a_name_in_the_code():
    with h5py.File("raw.nc") as file:
        return file["counts"][...]


LAZY = {
    "xarray": ("raw.nc", lambda: xarray.open_dataarray("raw.nc")),
    "arithmetic": ("raw.nc", lambda: xarray.open_dataarray("raw.nc", chunks={}) * 2),
    "link": ("link.nc", lambda: xarray.open_dataarray("raw.nc")[:]),
    "hard link": ("raw.nc", lambda: netCDF4.Dataset("hard.nc")["counts"]),
    "dask over h5py": ("raw.nc", lambda: dask.array.from_array(h5py.File("raw.nc")["counts"]) + 1),
    "delayed": ("raw.nc", lambda: hidden(read_by_a_name_in_the_code)),
    "dask over zarr": ("raw.zarr/", lambda: dask.array.from_zarr("raw.zarr", "counts") + 1),
    "xarray over zarr": (
        "raw.zarr",
        lambda: xarray.open_zarr("raw.zarr", consolidated=False).counts,
    ),
    "delayed zarr": ("raw.zarr", lambda: hidden(lambda: zarr.open("raw.zarr")["counts"][...])),
    "memmap": ("raw.bin", lambda: np.asarray(np.memmap("raw.bin", float, "r", shape=(4, 3)))),
    "result": ("raw.h5", lambda: sw.open("raw.h5").to_xarray()["data"]),
}


def contents():
    files = (os.path.join(folder, it) for folder, _, names in os.walk(".") for it in names)
    return {file: (os.stat(file).st_ino, os.stat(file).st_mtime_ns) for file in files}


@pytest.mark.parametrize("kind", LAZY)
def test_overwrite_spares_the_source_of_a_lazy_array(kind):
    ones = xarray.DataArray(np.ones((4, 3)), name="counts")
    ones.to_netcdf("raw.nc")
    ones.to_zarr("raw.zarr", consolidated=False)
    ones.values.tofile("raw.bin")
    run("copy", ones.values, "raw.h5")
    os.symlink("raw.nc", "link.nc")
    os.link("raw.nc", "hard.nc")
    before, (output, opened) = contents(), LAZY[kind]
    lazy = opened()
    ways = [
        {"flags": lazy},
        {"kwargs": {"other": sw.side(lazy)}},
        {"then": sw.Step(lambda row, other: row, kwargs={"other": sw.aligned(lazy)})},
    ]
    # What a hook gets as it is, is not read before the job.
    ways += [] if "delayed" in kind else [{"kwargs": {"other": [lazy]}}]
    for input, options in [(lazy, {}), *((ones.values, it) for it in ways)]:
        with pytest.raises(sw.RefusedError, match="would replace"):
            sw.map(lambda row, other=0: row, input, output, overwrite=True, workers=0, **options)
    assert contents() == before


def test_overwrite_spares_a_lazy_array_among_the_outputs_of_each():
    np.save("a.npy", np.ones((4, 3)))
    for name in ["a", "dark"]:
        xarray.DataArray(np.ones(4)).to_netcdf(f"{name}.nc")
    with xarray.open_dataarray("a.nc") as mask, pytest.raises(sw.RefusedError, match="a.nc"):
        run("sum", "*.npy", "{}.nc", each=True, mask=mask)
    with xarray.open_dataarray("dark.nc") as mask:
        assert_array_equal(run("sum", "*.npy", "{}.nc", each=True, mask=mask)["a.npy"]["map"], 3)


def test_old_results_that_are_still_open_may_be_replaced():
    write_netcdf("a.nc")
    with xarray.open_dataset("a.nc", chunks={}) as file:
        old = run("sum", file["packed"])
        with xarray.open_dataset("out.h5", engine="h5netcdf", phony_dims="sort"):
            before = old["map"][...]
            new = run("sum", (file["packed"] * 2).assign_attrs(saved_as="out.h5"))
    assert_array_equal(new["map"], before * 2)
