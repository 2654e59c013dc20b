"""The engine reads a lazy array itself where that is provably its files. xarray is the oracle."""

import os
import warnings

import dask.array
import h5py
import netCDF4
import numpy as np
import pytest
import shardwise as sw
import xarray
import zarr
from numpy.testing import assert_array_equal
from shardwise import _lazy_tiles

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")

SHAPE, DIMS = (6, 5, 8), ("t", "y", "x")
F4, F8 = np.float32, np.float64
ENCODINGS = {
    "plain": ("f4", {}),
    "fill": ("f4", {"_FillValue": F4(7), "valid_range": F4([0, 5])}),
    "wide fill": ("f4", {"missing_value": F8([0.1, 7])}),
    "big-endian": (">f8", {"_FillValue": F8(7)}),
    "integers": ("i2", {"valid_max": np.int16(3)}),
    "masked integers": ("i4", {"_FillValue": np.int32(7), "missing_value": np.int32(-3)}),
    "packed": ("i2", {"_FillValue": np.int16(7), "scale_factor": F4(0.01), "add_offset": F4(15.3)}),
    "packed in doubles": ("u1", {"scale_factor": F8(0.1), "add_offset": F8(-3.3)}),
    "scaled": ("i4", {"_FillValue": np.int32(7), "scale_factor": F4(-0.7)}),
    "offset": ("f4", {"add_offset": F4(273.15), "valid_min": F4(0)}),
    "unsigned": ("i1", {"_Unsigned": "true"}),
    "all": ("i2", {"_Unsigned": "true", "_FillValue": np.int16(-3), "scale_factor": F4(0.3)}),
}


def write(path, kind="packed", seed=0, start=0, chunks=(2, 3, 8), **changes):
    """The last steps are never written, so they have netCDF's default where no fill is declared."""
    dtype, attributes = ENCODINGS[kind]
    attributes, rng = {**attributes, **changes}, np.random.default_rng(seed)
    values = rng.choice([7, -3, 0, 0.1, 2**24 + 1, *rng.normal(0, 100, 9)], SHAPE)
    if "f" in dtype:
        values[0, 0, :3] = np.nan, -0.0, np.inf
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(DIMS, SHAPE, strict=True):
            file.createDimension(name, length)
            file.createVariable(name, "f8", (name,))[:] = np.arange(length) + start * (name == "t")
        options = {"compression": "zlib", "chunksizes": chunks} if chunks else {}
        options |= {"fill_value": attributes.pop("_FillValue", None)}
        endian = "big" if ">" in dtype else "native"
        variable = file.createVariable("v", dtype, DIMS, endian=endian, **options)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[:4] = (values if "f" in dtype else values.astype("i8")).astype(dtype)[:4]
    return path


@pytest.fixture
def check(monkeypatch):
    """Compares a job's view of an array with xarray's, and says whether the engine has read it."""
    found, read = [], _lazy_tiles.stored_tiles

    def noting(*arguments, **keywords):
        found.append(read(*arguments, **keywords))
        return found[-1]

    def check(array, is_general=False, **options):
        monkeypatch.setattr(
            _lazy_tiles, "stored_tiles", (lambda *_, **__: None) if is_general else noting
        )
        found.clear()
        result = sw.map(
            lambda x, missing: {"values": np.ma.getdata(x), "missing": missing},
            array,
            "out.h5",
            kwargs={"missing": sw.missing()},
            batch=True,
            overwrite=True,
            **{"workers": 0, "quiet": True, **options},
        )
        # This leaves the array itself unloaded.
        expected = np.asarray(array[...])
        values = result["values"][...]
        assert values.dtype == expected.dtype.newbyteorder("=")
        assert_array_equal(values, expected)
        assert_array_equal(np.signbit(values[values == 0]), np.signbit(expected[expected == 0]))
        if isinstance(array, xarray.DataArray):
            assert_array_equal(result["missing"][...], np.isnan(expected))
            labelled = result.to_xarray()
            for dim in set(array.dims[:-1]) & set(array.coords):
                assert_array_equal(labelled[dim], array[dim])
        return bool(found and found[-1])

    return check


@pytest.mark.parametrize("kind", ENCODINGS)
def test_values_are_decoded_as_xarray_does(kind, check):
    write("v.nc", kind)
    assert check(xarray.open_dataset("v.nc").v)
    assert not check(xarray.open_dataset("v.nc").v, is_general=True)
    assert check(xarray.open_dataset("v.nc", engine="h5netcdf", chunks={}).v)
    version = 2 + list(ENCODINGS).index(kind) % 2
    stored = xarray.open_dataset("v.nc", decode_cf=False).drop_encoding()
    stored.chunk(t=2).to_zarr("v.zarr", zarr_format=version, consolidated=False)
    assert check(xarray.open_zarr("v.zarr", consolidated=False).v)


def changed_at_random(array, rng):
    dim = array.dims[rng.integers(array.ndim)]
    length = array.sizes[dim]
    low, high = sorted(rng.integers(length, size=2).tolist())
    match rng.integers(9):
        case 0 | 1:
            return array.isel({dim: slice(low // 2, high + 1, int(rng.integers(1, 4)))})
        case 2:
            return array.isel({dim: slice(None, None, -int(rng.integers(1, 3)))})
        case 3 if array.ndim > 2:
            return array.isel({dim: low}, drop=True)
        case 4:
            return array.transpose(*rng.permutation(array.dims).tolist())
        case 5:
            return array.chunk({dim: int(rng.integers(1, length + 1))})
        case 6 if array.chunks and array.size < 2000:
            return xarray.concat([array, array.isel({dim: slice(low, None)})], dim).assign_coords(
                {dim: np.arange(2 * length - low)}
            )
        case 7 if array.chunks and array.ndim < 4:
            return array.expand_dims(f"new{rng.integers(1 << 30)}", int(rng.integers(array.ndim)))
    return array.assign_coords({dim: np.arange(length) * 2.5}).rename({dim: f"{dim}_"})


def test_random_chains_of_operations(check):
    files = [
        write(f"{n}.nc", seed=n, start=6 * n, chunks=chunks, scale_factor=F4(0.1 + n))
        for n, chunks in enumerate([(2, 3, 8), None, (1, 5, 3)])
    ]
    xarray.open_dataset(files[0]).drop_encoding().chunk(t=4, x=3).to_zarr("v.zarr", zarr_format=2)
    openers = [
        lambda: xarray.open_mfdataset(files).v,
        lambda: xarray.open_dataset(files[0]).v,
        lambda: xarray.open_dataset(files[1], chunks={"y": 2}, inline_array=True).v,
        lambda: xarray.open_zarr("v.zarr").v,
    ]
    count, by_engine = int(os.environ.get("RANDOM_CHAINS", "24")), 0
    for seed in range(count):
        rng, array = np.random.default_rng(seed), openers[seed % 4]()
        for _ in range(rng.integers(1, 7)):
            array = changed_at_random(array, rng)
        by_engine += check(array)
        if seed % 5 == 0:
            check(array, is_general=True)
    # What xarray takes of an array that it has transposed lazily is a list of points.
    assert by_engine >= 0.85 * count


def test_more_files_than_stay_open(check):
    files = [write(f"{n:02}.nc", seed=n, start=6 * n) for n in range(11)]
    array = xarray.open_mfdataset(files).v.sel(t=slice(3, 60))
    assert check(array.transpose("y", "x", "t"), workers=2)
    stats = sw.run("stats", array, "stats.h5", signal_axes=(1, 2), quiet=True)
    assert_array_equal(stats["max"], array.max("t"))


def test_a_graph_that_computes_gets_its_stored_values_from_the_engine(check, monkeypatch):
    files = [write(f"{n:02}.nc", seed=n, start=6 * n) for n in range(10)]
    array = xarray.open_mfdataset(files).v
    assert not check((array - array.max("t"))[::-3] * 2, workers=2)
    expected = (array - 273.15).max("x").values
    monkeypatch.delattr(xarray.backends.netCDF4_.NetCDF4ArrayWrapper, "_getitem")
    found = sw.map(np.fmax.reduce, array - 273.15, "highest.h5", workers=0, quiet=True)
    assert_array_equal(found["result"], expected)


def test_dask_arrays_of_h5py_and_zarr(check):
    dataset = h5py.File(write("v.nc", "fill"))["v"]
    assert check(dask.array.from_array(dataset, (4, 2, 8))[1:, ::-1])
    for version, fill in ((2, None), (3, 5)):
        options = {"shape": SHAPE, "chunks": (2, 5, 8), "dtype": "f4", "fill_value": fill}
        zarr.create_array(f"{version}.zarr", zarr_format=version, **options)[:2] = 3
        assert check(dask.array.from_zarr(f"{version}.zarr").T)


@pytest.mark.parametrize("chunks", [None, {}])
def test_other_values_than_the_files_are_not_taken_for_those(chunks, check):
    def opened(**options):
        return xarray.open_dataset(write(f"{len(os.listdir())}.nc"), chunks=chunks, **options).v

    assigned, loaded = opened(), opened().load()
    assigned[1, 2] = 99
    loaded.values[0] = 5
    base = opened()
    copy = base.copy(data=base.data * 2)
    assert "source" in copy.encoding
    for array in (assigned, loaded, copy, opened()[[3, 0, 1]], opened().astype("f8") + 1):
        assert not check(array)
    with warnings.catch_warnings(action="ignore"), netCDF4.Dataset(write("w.nc"), "a") as file:
        file["v"][0] = 16
        assert not check(xarray.open_dataset(xarray.backends.NetCDF4DataStore(file)).v)


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
@pytest.mark.parametrize("how", ["replaced", "moved aside", "linked anew"])
def test_a_file_that_has_given_way_since_it_was_opened(how, engine, check):
    os.symlink(write("old.nc"), "link.nc")
    path = "link.nc" if how == "linked anew" else "old.nc"
    array = xarray.open_dataset(path, engine=engine).v
    if how == "moved aside":
        os.rename(path, "aside.nc")
    os.replace(write("new.nc", seed=1), path)
    new = xarray.open_dataset(path, engine=engine).v
    assert not check(array, workers=2)
    assert not check(array[1:] if engine == "netcdf4" else array.chunk())
    check(new)


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_a_classic_file_that_was_moved_aside(engine, check):
    for name, value in (("v.nc", 1.0), ("new.nc", 2.0)):
        xarray.DataArray(np.full(SHAPE, value), name="v").to_netcdf(name, engine="scipy")
    array = xarray.open_dataarray("v.nc", engine=engine)
    os.rename("v.nc", "aside.nc")
    os.rename("new.nc", "v.nc")
    new = xarray.open_dataarray("v.nc", engine=engine)
    assert not check(array, workers=2)
    check(new)


def test_classic_files_are_read_by_the_engine(check):
    for number, kind in enumerate(["all", "packed", "packed"]):
        stored = xarray.load_dataset(write("v.nc", kind, number, 6 * number), decode_cf=False)
        stored.drop_encoding().to_netcdf(
            f"c{number}.nc", format="NETCDF3_64BIT", unlimited_dims="t"
        )
    assert check(xarray.open_dataset("c0.nc").v[::2, :, ::-1])
    assert check(xarray.open_mfdataset(["c1.nc", "c2.nc"]).v)


def test_variables_that_differ_from_the_datasets_of_their_names(check):
    with netCDF4.Dataset("v.nc", "w") as file:
        file.createDimension("t", None)
        file.createDimension("x", 3)
        file.createVariable("long", "f4", ("t", "x"))[:5] = 1
        file.createVariable("v", "f4", ("t", "x"), fill_value=-1)[:2] = 2
        file.createDimension("y", 3)
        file.createVariable("y", "f4", ("x",))[:] = 4
        file.createGroup("inner").createVariable("v", "f4", ("t", "x"))[:5] = 3
    assert not check(xarray.open_dataset("v.nc").v)
    assert not check(xarray.open_dataset("v.nc").y.variable, signal_axes=())
    assert check(xarray.open_dataset("v.nc", group="inner").v)


@pytest.mark.parametrize("offset", [None, 1])
def test_a_job_resumes_notices_a_change_and_spares_its_files(offset):
    files = [write(f"{n}.nc", seed=n, start=6 * n) for n in range(2)]

    def run(change=lambda it: it, output="out.h5", **options):
        with xarray.open_mfdataset(files) as data:
            array = change(data.v if offset is None else data.v + offset)[1:9]
            return sw.run("sum", array, output, workers=0, quiet=True, **options)

    assert run().computed == 40
    os.mkdir("moved")
    for number, file in enumerate(files):
        os.rename(file, f"moved/{file}")
        files[number] = f"moved/{file}"
    assert run(lambda it: it if offset else it.chunk(t=5)).computed == 0
    for change in (lambda it: it[1:], lambda it: it[:, ::-1].assign_coords(y=it.y)):
        with pytest.raises(sw.RefusedError):
            run(change)
    with pytest.raises(sw.RefusedError, match="would replace"):
        run(output=files[1], overwrite=True)
    write(files[1], seed=5, start=6)
    with pytest.raises(sw.RefusedError, match="1.nc"):
        run()
