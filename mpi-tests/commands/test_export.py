"""`shardwise export`, against tifffile, Pillow and NumPy."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
import tifffile
import trial
from expected import expect_rows
from inputs import sample
from job_files import save, save_input, snapshot
from launch import run
from oracles import xr
from PIL import Image


def job(data, *options, output="out.h5"):
    save("in.h5", data)
    run("run", "copy", "in.h5::/data", "-o", output, *options)
    return data


def export(file, *options, output="out.h5", **launch):
    return run("export", output, "-o", file, "--json", *options, **launch)


@pytest.mark.parametrize("options", [[], ["--chunks=2,3,2,5", "--delete-shards"]])
def test_axes_chooses_the_images(options):
    data = job(sample((3, 4, 5, 6)), *options)
    expected = data[::-1, 1:, 2].transpose(1, 2, 0)
    chosen = ["--select=::-1,1:,2", "--axes=-1,0"]
    export("x.npy", *chosen)
    assert_identical(np.load("x.npy"), expected)
    export("x_{}.tif", *chosen)
    assert_identical(np.array([tifffile.imread(f"x_{at}.tif") for at in range(3)]), expected)
    for axes in ["0,0", "0,4", "0,2"]:
        assert "--axes takes" in export("y.npy", chosen[0], f"--axes={axes}", status=2).stderr


def assert_identical(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_real_types_stay_as_they_are(dtype):
    data = job(sample((2, 1, 3, 5, 3), dtype))
    warnings = export("x.tif").json["warnings"]
    assert_identical(tifffile.imread("x.tif"), data)
    assert any("Fiji" in it for it in warnings) == (dtype in ["i8", "u8", "f2"])
    export("x.npy")
    assert_identical(np.load("x.npy"), data)


@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("out.h5", []),
        ("out.h5", ["--merge=none", "--compression=zstd"]),
        ("out.h5", ["--chunks=12,1,2", "--compression=bitshuffle", "--delete-shards"]),
        ("out.zarr", ["--chunks=5,2,3", "--delete-shards"]),
    ],
)
def test_slices_follow_numpy(output, options):
    data = job(sample((12, 7, 9), "u2"), *options, output=output)
    for number, text in enumerate(["3", "::-2,1:6:2", "...,-1", "1:,::-1,8:2:-3"]):
        expected = eval(f"data[{text}]", {"data": data})
        for name, load in [(f"{number}.npy", np.load), (f"{number}.TIFF", tifffile.imread)]:
            export(name, "--select", text, output=output)
            assert_identical(load(name), expected)
    assert export("x_{}.tif", output=output).json["files"] == 12
    for number, image in enumerate(data):
        assert_identical(np.asarray(Image.open(f"x_{number:02}.tif")), image)
    assert not list(Path().glob(".*"))


def test_npy_takes_any_shape_and_complex_values():
    data = job(sample((4, 3), "c8"))
    for number, text in enumerate(["1,2", "1", "0:0", "..."]):
        export(f"{number}.npy", "--select", text)
        assert_identical(np.load(f"{number}.npy"), eval(f"data[{text}]", {"data": data}))


@pytest.mark.parametrize(
    ("data", "file", "words"),
    [
        (sample((2, 3), "c8"), "x.tif", "TIFF cannot hold complex64"),
        (sample((2, 3), "?"), "x.tif", "--dtype uint8"),
        (np.zeros((2, 3), [("r", "i2"), ("i", "i2")]), "x.npy", "--dtype complex64"),
        (sample((6,)), "x_{}.tif", "has no images"),
        (sample((2, 3)), "x.png", "x.tif"),
        (sample((2, 3)), "x_{:04d}.tif", "x_{}.tif"),
        (sample((2, 3)), "x_{}.npy", "x.npy"),
    ],
)
def test_what_a_format_cannot_hold_is_an_error(data, file, words):
    job(data)
    before = os.listdir()
    assert words in export(file, status=2).stderr
    assert os.listdir() == before


def test_a_conversion_is_asked_for_and_checked():
    data = job(np.array([[1, 300]], "u8"))
    export("x.tif", "--dtype=float32")
    assert_identical(tifffile.imread("x.tif"), data.astype("f4"))
    assert "300" in export("y.tif", "--dtype=uint8", status=1).stderr
    job(np.array([[1e6]]), "--overwrite")
    assert "too large for float16" in export("y.tif", "--dtype=float16", status=1).stderr
    assert not Path("y.tif").exists() and not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("units", "x", "tag", "per_unit"),
    [
        ("µm", [0, 0.5, 1, 1.5], "CENTIMETER", (1e4, 4e4)),
        ("1/nm", [0, 0.5, 1, 1.5], "NONE", (1, 4)),
        ("µm", [0, 0.5, 2, 9], "NONE", (1, 1)),
    ],
)
def test_the_pixel_size_is_given_where_it_is_known(units, x, tag, per_unit):
    axes = {"y": ("y", [0.5, 0.25, 0], {"units": units}), "x": ("x", x, {"units": units})}
    xr.DataArray(sample((3, 4)), axes, ["y", "x"], "data").to_netcdf("in.h5", engine="h5netcdf")
    run("run", "copy", "in.h5::/data", "-o", "out.h5")
    export("x.tif", "--select=:,::2")
    with tifffile.TiffFile("x.tif") as file:
        page = file.pages[0]
        assert (page.resolutionunit.name, page.resolution) == (tag, pytest.approx(per_unit))
        assert file.shaped_metadata[0].get("unit") == (None if per_unit == (1, 1) else units)


def test_positions_that_are_not_done_are_reported():
    data, mask = save_input(), np.arange(60) != 1
    np.save("mask.npy", mask)
    trial.run(*trial.ROWS, *trial.IN_ORDER, "--mask=mask.npy", fail=[5, 9], error=[20], status=1)
    done = export("x.npy", "--result=scaled", "--select=1::2")
    assert dict(pending=20, failed=2, masked=1).items() <= done.json.items()
    assert "20 pending, 2 failed, 1 masked" in done.stderr
    expected = expect_rows(data, mask=mask, failed=[5, 9, *range(20, 60)])["scaled"]
    assert_identical(np.load("x.npy"), expected[1::2])
    assert export("y.npy", "--result=scaled", "--select=10:20").json["warnings"] == []
    assert "once the job has finished" in export("z.npy", "--result=total", status=1).stderr
    assert "one of: scaled, " in export("z.npy", status=2).stderr
    assert "written as NaN" in export("i.npy", "--result=index", "--dtype=float32").stderr
    index = np.where(np.isnan(expected[:, 0]), np.nan, np.arange(60))
    assert_identical(np.load("i.npy"), index.astype("f4"))
    export("z.npy", "--result=status")
    assert list(np.load("z.npy")[[0, 1, 5, 20]]) == [1, 3, 2, 0]


def test_no_file_is_replaced_unasked_and_none_of_the_job():
    data = job(sample((3, 4, 5)), output="out.zarr")
    Path("x_2.tif").write_text("raw data")
    Path("link.npy").symlink_to("out.zarr/zarr.json")
    before = snapshot()
    assert "x_2.tif: it exists" in export("x_{}.tif", output="out.zarr", status=1).stderr
    for file in ["out.zarr/x.npy", "out.zarr.shards/x.npy", "link.npy"]:
        assert "job's own" in export(file, "--overwrite", output="out.zarr", status=1).stderr
    assert snapshot() == before
    export("x_{}.tif", "--overwrite", output="out.zarr")
    assert_identical(tifffile.imread("x_2.tif"), data[2])
    fewer = export("x_{}.tif", "--overwrite", "--select=1:", output="out.zarr", status=1)
    assert "x_2.tif is not of this export" in fewer.stderr
    assert_identical(tifffile.imread("x_0.tif"), data[0])


def test_a_lost_chunk_is_not_exported_as_zeros():
    job(sample((4, 6), "u2"), "--chunks=2,3", output="out.zarr")
    os.remove("out.zarr/results/data/c.1.1")
    assert "lost a chunk" in export("x.npy", output="out.zarr", status=1).stderr
    export("x.npy", "--select=:2", output="out.zarr")


@pytest.mark.measures_memory
@pytest.mark.slow
def test_past_4_gib_it_is_a_bigtiff_written_in_little_memory():
    """A job that fails at its second position has the size without the work."""
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("data", (2050, 512, 512), "f4", chunks=(1, 512, 512))
        data[0] = frame = sample((512, 512))
    rows = ["rows", "in.h5", "--signal-axes=1,2", "--absent=fill", "--unit-size=1", "--merge=none"]
    trial.run(*rows, *trial.IN_ORDER, error=[1], status=1)
    time = ["/usr/bin/time", "--output=peak", "--format=%M"]
    export("x.tif", "--result=scaled", "--select=::-1", prefix=time)
    assert int(Path("peak").read_text()) < 150 << 10
    with tifffile.TiffFile("x.tif") as file:
        assert file.is_bigtiff and file.series[0].shape == (2050, 512, 512)
        assert_identical(file.pages[2049].asarray(), frame.astype("f8"))
    os.remove("x.tif")


def rescaled(data, low, high, dtype):
    least, greatest = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    steps = np.rint((data.astype("f8") - low) / (high - low) * (greatest - least))
    return np.clip(least + steps, least, greatest)


@pytest.mark.parametrize(("own", "dtype"), [("f4", "uint8"), ("f8", "int16"), ("i2", "uint16")])
def test_rescale_stretches_exact_percentiles_of_what_is_exported(own, dtype):
    data = job((np.random.default_rng(1).normal(size=(5, 30, 40)) * 900).astype(own))[1:4]
    found = export("x.tif", "--select=1:4", f"--dtype={dtype}", "--rescale=0.5%:99.5%").json
    scale, (low, high) = found["rescale"], np.percentile(data, [0.5, 99.5])
    assert (scale["low"], scale["high"], found["nodata"]) == (low, high, None)
    with tifffile.TiffFile("x.tif") as file:
        assert_identical(file.asarray(), rescaled(data, low, high, dtype).astype(dtype))
        assert file.shaped_metadata[0]["rescale"] == scale
        restored = file.asarray() * scale["scale"] + scale["offset"]
    np.testing.assert_allclose(restored, np.clip(data, low, high), atol=scale["scale"] * 0.501)


def test_rescale_keeps_missing_values_apart_and_refuses_what_it_cannot_do():
    data = np.random.default_rng(2).normal(size=(4, 20, 30)).astype("f4")
    data[0, :3], data[1, 0, :3], data[3] = -999, [np.nan, np.inf, -np.inf], 7
    job(data, "--invalid=-999")
    missing = (data == -999) | np.isnan(data)
    high = np.percentile(data[~missing & np.isfinite(data)], [60])[0]
    assert export("x.tif", "--dtype=uint8", "--rescale", "-1.5:60%").json["nodata"] == 255
    expected = np.where(missing, 255, np.minimum(rescaled(data, -1.5, high, "u1"), 254))
    assert_identical(tifffile.imread("x.tif"), expected.astype("u1"))

    (result,) = sw.open("out.h5").values()
    assert result.export("x.npy", select=2, dtype="i1", rescale=(-1, 1))["high"] == 1
    assert_identical(np.load("x.npy"), rescaled(data[2], -1, 1, "i1").astype("i1"))
    for file, options, status, words in [
        ("y.npy", "--dtype=uint8 --rescale=0:1", 1, "91 of its values are missing"),
        ("y.tif", "--rescale=0:1", 2, "needs a --dtype"),
        ("y.tif", "--dtype=uint8 --rescale=9%:1%", 2, "must rise"),
        ("y.tif", "--dtype=uint8 --rescale=0:101%", 2, "from 0% to 100%"),
        ("y.tif", "--dtype=uint8 --rescale=1%:99% --select=3", 1, "no range"),
        ("y.tif", "--dtype=uint8 --rescale=1%:99% --select=0,:3", 1, "no finite value"),
    ]:
        assert words in export(file, *options.split(), status=status).stderr
        assert not Path(file).exists()
