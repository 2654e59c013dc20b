"""Packed and missing values, against netCDF4, xarray and NumPy's masked arrays."""

import h5py
import netCDF4
import numpy as np
import pytest
import trial
import xarray
from expected import expect_rows
from inputs import assert_reads, sample
from job_files import OUT, check, read, read_with_nan
from launch import run
from numpy.testing import assert_allclose, assert_array_equal
from results import assert_same_bits, compute, save
from scans import save_master
from scipy.optimize import nnls

PACKED = {"scale_factor": 0.01, "add_offset": 270.0}
DECLARED = {
    "packed": ("i2", -32768, PACKED),
    "packed only": ("i2", None, PACKED),
    "fill": ("i4", -9, {}),
    "float fill": ("f4", 1e20, {}),
    "NaN": ("f8", np.nan, {}),
    "missing values": ("i2", None, {"missing_value": np.array([3, 5], "i2")}),
    "range": ("i2", -1, PACKED | {"valid_range": np.array([2, 90], "i2")}),
    "least": ("f4", None, {"valid_min": np.float32(20)}),
    "most": ("u2", None, {"valid_max": np.uint16(50)}),
    "unsigned": ("i1", -1, {"_Unsigned": "true"}),
    "unsigned and packed": ("i1", -1, PACKED | {"_Unsigned": "true"}),
}


def save_netcdf(dtype, fill, attributes, name="in.nc", columns=7):
    stored = np.random.default_rng(1).integers(-100 * (dtype != "u2"), 100, (30, columns))
    stored = stored.astype(dtype)
    if fill is not None:
        stored[::4, 1:3], stored[:, 4] = fill, fill
    with netCDF4.Dataset(name, "w") as file:
        for axis, length in zip("tx", stored.shape, strict=True):
            file.createDimension(axis, length)
        data = file.createVariable("v", dtype, ("t", "x"), fill_value=fill, zlib=True)
        data.set_auto_maskandscale(False)
        data.setncatts(attributes | {"units": "K"})
        data[:] = stored
    with netCDF4.Dataset(name) as file:
        return stored, file["v"][:]


def assert_statistics(source, expected, *options, **launch):
    """`expected` is a masked array of positions and a signal."""
    wide = expected.astype(np.result_type(expected, "f8"))
    stats = compute("stats", source, *options, **launch)
    assert_array_equal(stats.get("count", len(expected)), expected.count(0))
    assert_allclose(stats["mean"], wide.mean(0).filled(np.nan), rtol=1e-12, atol=1e-12)
    assert_allclose(stats["std"], wide.std(0).filled(np.nan), rtol=1e-9)
    for name in ["min", "max"]:
        wanted = getattr(expected, name)(0).astype(wide.dtype).filled(np.nan)
        assert_allclose(read_with_nan()[name], wanted, rtol=1e-14)
    sums, exact = compute("sum", source, *options, **launch), expected.filled(0)
    assert (sums["total"].dtype.kind in "iu") == (expected.dtype.kind in "iu")
    assert_allclose(sums["total"], exact.sum(0, wide.dtype), rtol=1e-12)
    assert_allclose(sums["map"], exact.reshape(len(exact), -1).sum(1, wide.dtype), rtol=1e-12)
    return stats


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_the_default_fill_value_of_netcdf_is_missing(dtype):
    expected = np.ma.masked_greater(np.arange(12, dtype=dtype).reshape(3, 4), 9)
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("t", None)
        file.createDimension("x", 4)
        file.createVariable("v", dtype, ("t", "x"))[:] = expected
    assert_statistics("in.nc::/v", expected)


def test_the_same_value_in_plain_hdf5_is_not():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=np.full((3, 4), 65535, "u2"), fillvalue=65535)
    stats = compute("stats", "in.h5")
    assert "count" not in stats
    assert_array_equal(stats["mean"], [65535] * 4)


@pytest.mark.parametrize("encoding", [{}, {"dtype": "i1", "_FillValue": -1}], ids=str)
def test_a_mask_with_missing_values(encoding):
    values, land = sample((4, 4), "i2"), xarray.DataArray([1.0, np.nan, 0, 1], name="land")
    np.save("in.npy", values)
    land.to_netcdf("land.nc", encoding={"land": encoding})
    sums = compute("sum", "in.npy", "--signal-mask=land.nc")
    assert_array_equal(sums["map"], values[:, [0, 3]].sum(1))
    job = ["run", "sum", "in.npy", "-o", OUT, "--overwrite", "--mask=land.nc"]
    for options in [[], ["--absent=skip"]]:
        assert "warning" not in run(*job, *options).stderr
        assert_array_equal(read()["total"], values[[0, 3]].sum(0))
    (land * 0).to_netcdf("land.nc", encoding={"land": encoding})
    assert "every position is masked" in run(*job).stderr


@pytest.mark.parametrize("name", DECLARED)
def test_the_conventions_of_netcdf(name):
    stored, expected = save_netcdf(*DECLARED[name])
    stats = assert_statistics("in.nc", expected, "--unit-size=8")
    assert "count" in stats
    assert_reads("in.nc", stored)
    with netCDF4.Dataset(OUT) as copy:
        assert_array_equal(copy["results/data"][:].filled(0), expected.filled(0))
        assert copy["results/data"].units == "K"
    assert_array_equal(compute("stats", "in.nc", "--values=stored")["max"], stored.max(0))


@pytest.mark.parametrize("dtype", ["i2", "u1", "i8", "f4"])
def test_long_signals(dtype):
    _, expected = save_netcdf(dtype, 99, {}, columns=2500)
    first = assert_statistics("in.nc", expected, "--unit-size=7")
    assert_same_bits(first, compute("stats", "in.nc", "--unit-size=7", ranks=3))


def test_a_run_says_what_it_applied_and_keeps_the_units():
    save_netcdf(*DECLARED["packed"])
    stderr = run("run", "stats", "in.nc", "-o", OUT, ranks=2).stderr
    assert stderr.count("applying _FillValue -32768, add_offset 270.0, scale_factor 0.01") == 1
    with h5py.File(OUT) as file:
        assert file["results/mean"].attrs["units"] == "K"
    assert "--values" in run("run", "stats", "in.nc", "-o", OUT, "--values=stored", status=1).stderr


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding", [PACKED | {"dtype": "i2", "_FillValue": -1}, {"_FillValue": -9.5}], ids=str
)
def test_zarr_from_xarray(version, encoding):
    values = 270 + sample((20, 6), "f8")
    values[::3, 2] = np.nan
    xarray.Dataset({"v": (("t", "x"), values)}).to_zarr(
        "in.zarr", zarr_format=version, encoding={"v": encoding}, consolidated=False
    )
    decoded = xarray.open_zarr("in.zarr", consolidated=False)["v"].values
    assert_statistics("in.zarr", np.ma.masked_invalid(decoded))


def test_a_storage_fill_value_declares_nothing():
    assert "count" not in compute("stats", save(np.arange(6).reshape(3, 2), fillvalue=3))


def test_each_part_is_unpacked_by_its_own_attributes():
    packings = [PACKED, {"scale_factor": 0.5}]
    parts = [save_netcdf("i2", -7, it, f"{n}.nc")[1] for n, it in enumerate(packings)]
    assert_statistics("*.nc", np.ma.concatenate(parts)[5:50], "--join=concat", "--select=5:50")
    run("run", "copy", "*.nc", "--join=concat", "-o", "copy.h5")
    assert_statistics("copy.h5", np.ma.concatenate(parts))


def test_nexus_scaling():
    stored = sample((8, 5), "i2")
    with h5py.File("in.nxs", "w") as file:
        group = file.create_group("entry/data")
        group.attrs.update(NX_class="NXdata", signal="y")
        group.update(y=stored, y_offset=3, y_scaling_factor=0.25)
    assert_statistics("in.nxs", np.ma.array((stored + 3) * 0.25))


def test_a_packing_that_makes_no_sense_is_refused():
    source = save(np.ones((3, 2), "i2"))
    with h5py.File("data.h5", "r+") as file:
        file["data"].attrs["scale_factor"] = [1.0, 2.0]
    assert "scale_factor" in run("run", "sum", source, "-o", OUT, status=1).stderr
    assert compute("sum", source, "--values=stored")["total"].tolist() == [3, 3]


def test_a_detectors_mask_and_gaps():
    _, frames = save_master()
    axes = "--signal-axes=1,2"
    assert_statistics("scan_master.h5", frames, axes, ranks=2)
    assert_statistics("scan_master.h5[:, ::-1, 3:]", frames[:, ::-1, 4:], axes, "--select=...,1:")
    assert_statistics("scan_master.h5", frames[:, 4].T, "--signal-axes=0", "--select=:,4")
    sums = compute("sum", "scan_master.h5", "--signal-axes=0,2")
    assert_array_equal(sums["total"], frames.filled(0).sum(1))


@pytest.mark.parametrize("dtype", ["u2", "f4", "c8"])
def test_what_the_user_declares_missing(dtype):
    rng, values = np.random.default_rng(2), sample((9, 5, 6), dtype)
    wanted, flags = rng.random((5, 6)) < 0.7, (rng.random(values.shape) < 0.2) * np.uint8(4)
    special = "max" if dtype == "u2" else "nan"
    values[::2, 1], values[3] = 65535 if dtype == "u2" else np.nan, 7
    expected = np.ma.array(
        values, mask=~wanted | (flags > 0) | ~(abs(values) < 6e4) | (values == 7)
    )
    options = ["--signal-mask", save(wanted, "wanted"), "--flags", save(flags, "flags")]
    options += ["--invalid=7", "--invalid", special, "--signal-axes=1,2", "--select=1:,::-1"]
    assert_statistics(save(values), expected[1:, ::-1], *options, "--unit-size=3")


def test_declarations_that_cannot_hold_are_refused():
    job = ["run", "sum", save(np.ones((3, 4), "u2")), "-o", OUT]
    assert "uint16" in run(*job, "--invalid", -1, status=2).stderr
    assert "'lots'" in run(*job, "--invalid=lots", status=2).stderr
    for flag in ["--signal-mask", "--flags"]:
        assert "(5,)" in run(*job, flag, save(np.ones(5), "other"), status=1).stderr


def test_a_rust_process_gets_physical_values_unless_it_is_told_otherwise():
    stored, expected = save_netcdf(*DECLARED["fill"])
    trial.run("rows", "in.nc", "--values=stored")
    check(expect_rows(stored))
    others = ["--other=in.nc", "--dark=in.nc[4]"]
    trial.run("rows", "in.nc", *others, "--overwrite")
    floats = expected.astype(float).filled(np.nan)
    assert_array_equal(read()["scaled"], floats - floats[4])
    assert_array_equal(read()["other"], floats)


def test_blocks_and_their_halos_read_missing_integers_as_zero_if_the_user_says_so():
    values, wanted = sample((6, 8), "i2"), np.arange(8) % 3 > 0
    job = ["--block=4,3", "--halo=1,2", "--edge=7"]
    trial.run("tiles", save(values * wanted, "zeroed"), *job, out="zeroed-out.h5")
    flags = save(np.tile(~wanted, (6, 1)), "flags")
    for option in [f"--signal-mask={save(wanted, 'wanted')}", f"--flags={flags}"]:
        words = ["tiles", save(values), *job, option, "--overwrite"]
        assert "cannot show them" in trial.run(*words, status=1).stderr
        trial.run(*words, "--values=physical")
        assert_array_equal(read()["digest"], read("zeroed-out.h5")["digest"])


def test_spectra_leave_missing_channels_out():
    rng, channels = np.random.default_rng(3), np.arange(64)
    model = np.exp(-(((channels[:, None] - [20, 40]) / 4) ** 2))
    spectra = rng.poisson(5 + 90 * model.sum(1), (5, 64)).astype("f8")
    gone = np.isin(channels, [0, 19, 20, 50]) | (np.arange(5)[:, None] == channels % 9)
    source, missing = save(np.where(gone, -1, spectra)), "--invalid=-1"
    roi = compute("xrf-roi", source, missing, "--no-snip", "--roi=a=0.1:0.3")["roi"]
    assert_allclose(roi[:, 0], (spectra * ~gone)[:, 10:30].sum(1))
    fit = compute("xrf-fit", source, missing, "--no-snip", "--model", save(model, "model"))
    expected = [nnls(model[~it], row[~it])[0] for row, it in zip(spectra, gone, strict=True)]
    assert_allclose(fit["weights"], expected, rtol=1e-10)
    bridged = [
        np.interp(channels, channels[~it], row[~it]) for row, it in zip(spectra, gone, strict=True)
    ]
    background = compute("snip", save(np.array(bridged), "bridged"))["background"]
    assert_allclose(compute("snip", source, missing)["background"], background, rtol=1e-9)
    roi = compute("xrf-roi", source, missing, "--roi=a=0.1:0.3")["roi"]
    assert_allclose(roi[:, 0], ((spectra - background) * ~gone)[:, 10:30].sum(1), rtol=1e-9)
