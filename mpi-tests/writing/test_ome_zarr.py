"""`-o NAME.ome.zarr`, as `ome-zarr-models` and `ome-zarr` see it."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from job_files import save
from launch import run, tight
from numpy.testing import assert_allclose, assert_array_equal
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
from ome_zarr_models.v05.image import Image

OUT = "out.ome.zarr"
RNG = np.random.default_rng(34)


def save_labelled(values, **axes):
    """Each axis is its values and their units, or None."""
    coordinates = {name: (name, it[0], {"units": it[1]}) for name, it in axes.items() if it}
    xr.DataArray(values, coordinates, list(axes), name="data").to_netcdf("in.nc", engine="h5netcdf")


def image(path=OUT):
    """Its description, and its levels."""
    (described,) = Image.from_zarr(zarr.open_group(path, mode="r")).ome_attributes.multiscales
    node = next(Reader(parse_url(path))())
    return described, [np.asarray(level) for level in node.data]


def axes_of(described):
    return [(axis.name, axis.type, axis.unit) for axis in described.axes]


def check_means(described, levels, fill=None):
    scales = np.array([it.coordinateTransformations[0].scale for it in described.datasets])
    assert len(levels) > 1
    for finer, level, factors in zip(levels, levels[1:], scales[1:] / scales[:-1], strict=False):
        valid = xr.DataArray(np.where(finer == fill, np.nan, finer.astype("f8")))
        windows = dict(zip(valid.dims, factors.astype(int), strict=True))
        means = valid.coarsen(windows, boundary="pad").mean().to_numpy()
        assert level.dtype == finer.dtype
        if level.dtype.kind == "f":
            assert_allclose(level, means, rtol=1e-6)
        else:
            assert_array_equal(level, np.where(np.isnan(means), fill or 0, np.rint(means)))


@pytest.mark.parametrize(
    ("ranks", "options"),
    [(None, []), (3, ["--chunks=3,17,40", "--compression=zstd"]), (None, ["--merge=virtual"])],
)
def test_a_volume_has_its_voxel_size_and_a_pyramid(ranks, options):
    values = RNG.integers(0, 60_000, (21, 301, 140), "u2")
    z, y, x = 5 + np.arange(21) * 1.0, np.arange(301) * 250.0, 9 - np.arange(140) * 0.25
    save_labelled(values, z=(z, "µm"), y=(y, "nm"), x=(x, "microns"))
    run("run", "copy", "in.nc", "-o", OUT, *options, ranks=ranks)
    run("merge", OUT)
    described, levels = image()
    units = ["micrometer", "nanometer", "micrometer"]
    assert axes_of(described) == list(zip("zyx", ["space"] * 3, units, strict=True))
    assert_array_equal(levels[0], values)
    # The depth is four times as coarse, so it is not yet halved.
    assert [it.shape for it in levels] == [(21, 301, 140), (21, 151, 70), (21, 76, 35)]
    first, second = (it.coordinateTransformations for it in described.datasets[:2])
    assert (first[0].scale, first[1].translation) == ([1, 250, 0.25], [5, 0, 0])
    assert (second[0].scale, second[1].translation) == ([1, 500, 0.5], [5, 125, 0.125])
    check_means(described, levels)

    run("verify", OUT, ranks=ranks)
    run("run", "copy", OUT, "-o", "back.h5")
    back = xr.open_datatree("back.h5", engine="h5netcdf", phony_dims="sort")["results/data"]
    assert_array_equal(back, values)
    assert_array_equal(back.x, x)
    assert back.x.units == "microns"


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "f8"])
def test_axes_without_names_are_of_space_and_missing_values_are_left_out(dtype):
    values = RNG.integers(0, 2 if dtype == "?" else 100, (9, 135, 6)).astype(dtype)
    if values.dtype.kind == "f":
        values[RNG.random(values.shape) < 0.6] = np.nan
    np.save("in.npy", values)
    run("run", "copy", "in.npy", "-o", OUT)
    described, levels = image()
    assert axes_of(described) == [(name, "space", None) for name in "zyx"]
    assert levels[1].shape == (5, 68, 3)
    check_means(described, levels)


def test_an_image_as_an_input_has_no_axis_values_that_were_made_up():
    save_labelled(np.ones((2, 130)), y=None, x=(np.arange(130) * 0.5, "um"))
    run("run", "copy", "in.nc", "-o", OUT)
    for name, x in {OUT: np.arange(130) * 0.5, f"{OUT}::/pyramid/1": np.arange(65) + 0.25}.items():
        run("run", "copy", name, "-o", "again.h5", "--overwrite")
        with xr.open_dataset("again.h5", group="entry/data", engine="h5netcdf") as again:
            assert_allclose(again.x, x)
            assert ("y" in again.coords) == (name != OUT)


def test_the_channels_of_a_tiff_are_no_axis_of_space():
    stack = np.zeros((2, 3, 4, 5, 6), "u1")
    tifffile.imwrite("ome.tif", stack, ome=True, metadata={"axes": "TCZYX"})
    tifffile.imwrite("imagej.tif", stack[0, 0], imagej=True, metadata={"axes": "CYX"})
    for name, kinds in {"ome": ["time", "channel", "space"], "imagej": ["channel"]}.items():
        run("run", "copy", f"{name}.tif", "-o", OUT, "--overwrite")
        assert [it[1] for it in axes_of(image()[0])] == [*kinds, "space", "space"]
    tifffile.imwrite("order.tif", stack[0], imagej=True, metadata={"axes": "ZCYX"})
    tifffile.imwrite("colours.tif", stack[0, 0, :, :, :3], photometric="rgb")
    for name, why in {"order": "in another order", "colours": "among its last two"}.items():
        assert why in run("run", "copy", f"{name}.tif", "-o", "no.ome.zarr", status=2).stderr


def test_time_and_channels_are_not_averaged_and_a_fill_value_is_no_number():
    values = RNG.integers(-3, 3, (3, 2, 4, 10, 11), "i2")
    values[:, :, :2, :2, :2] = -3
    times = (np.arange(3) * 6, "hours since 2001-01-01")
    array = xr.DataArray(values, dims=["time", "dye", "z", "y", "x"], attrs={"_FillValue": -3})
    array = array.assign_coords(time=("time", times[0], {"units": times[1]}), dye=["a", "b"])
    array.to_dataset(name="data").to_netcdf("in.nc", engine="h5netcdf")
    run("run", "copy", "in.nc::data", "-o", OUT)
    described, levels = image()
    assert axes_of(described)[:2] == [("time", "time", "hour"), ("dye", "channel", None)]
    assert levels[1].shape == (3, 2, 2, 5, 6)
    assert (levels[1][:, :, 0, 0, 0] == -3).all()
    check_means(described, levels, fill=-3)


@pytest.mark.parametrize(
    ("job", "name", "shape"),
    [
        (["sum", "--signal-axes=1,2"], "total", (12, 14)),
        (["copy", "--then", "sum", "--signal-axes=0"], "map", (12, 14)),
        (["pca", "--components=2", "--signal-axes=1,2"], None, None),
    ],
)
def test_the_first_result_that_fits_is_the_image(job, name, shape):
    save("in.h5", RNG.random((30, 12, 14)))
    run("run", job[0], "in.h5", *job[1:], "-o", OUT)
    described, levels = image()
    assert name in (None, described.name) and shape in (None, levels[0].shape)
    assert_array_equal(levels[0], zarr.open_group(OUT, mode="r")[f"results/{described.name}"])
    check_means(described, levels)


@pytest.mark.parametrize(
    ("dtype", "axes", "why"),
    [
        ("f4", {"a": None}, "fewer than two axes"),
        ("c8", {"a": None, "b": None}, "is complex"),
        ("u1", dict.fromkeys("abde"), "more than three axes"),
        ("u1", {"a": "nm", "b": "nm", "qy": "1/nm", "qx": "1/nm"}, "more than three axes"),
        ("u1", {"a": "nm", "b": "nm", "energy": "eV"}, "not one of space"),
        ("u1", dict.fromkeys(["y", "x", "channel"]), "among its last two"),
        ("u1", dict.fromkeys(["c", "t", "y", "x"]), "another order"),
    ],
)
def test_what_does_not_fit_is_refused_before_the_work(dtype, axes, why):
    labels = {name: units and (np.arange(3.0), units) for name, units in axes.items()}
    save_labelled(np.ones([3] * len(axes), dtype), **labels)
    assert why in run("run", "copy", "in.nc::data", "-o", OUT, status=2).stderr
    assert os.listdir() == ["in.nc"]


def test_a_damaged_level_is_found_and_written_again():
    save("in.h5", RNG.integers(0, 999, (4, 300, 300), "u2"))
    job = ["run", "copy", "in.h5", "-o", OUT]
    run(*job)
    expected = image()[1]
    chunk = Path(OUT, "pyramid/2/c.0.0.0")
    chunk.write_bytes(bytes(chunk.stat().st_size))
    assert "/pyramid/2 is damaged" in run("verify", OUT, status=1).stderr
    run(*job)
    run("verify", OUT)
    for level, was in zip(image()[1], expected, strict=True):
        assert_array_equal(level, was)


def test_an_update_and_other_chunks_bring_the_pyramid_along():
    job = ["run", "copy", "in_*.npy", "--update", "-o", OUT]
    for number in range(3):
        np.save(f"in_{number}.npy", RNG.random((20, 20), "f4"))
        run(*job)
    run("merge", OUT, "--chunks=1,5,5")
    described, levels = image()
    assert [it.shape for it in levels] == [(3, 20, 20), (2, 10, 10)]
    check_means(described, levels)


def test_a_pyramid_of_large_frames_keeps_to_the_bound():
    np.save("in.npy", np.ones((2, 2049, 2049), "u4"))
    limit = tight("copy", "in.npy", room=48)
    report = run("run", "copy", "in.npy", limit, "-o", OUT, "--json").json
    assert report["ranks"][0]["peak_memory_bytes"] < int(limit.partition("=")[2])
    assert (zarr.open_array(f"{OUT}/pyramid/5", mode="r")[...] == 1).all()
    # These chunks have 5 MiB, and each level's is made from four of them.
    refused = run("run", "copy", "in.npy", limit, "--chunks=1,-1,641", "-o", "b.ome.zarr", status=1)
    assert "the pyramid takes" in refused.stderr
