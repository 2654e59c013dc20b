"""What ImageJ, GDAL and Pilatus detectors declare in a TIFF."""

import numpy as np
import pytest
import tifffile
from inputs import assert_reads, sample
from launch import run
from results import compute

STORED = sample((20, 30), "u2")


def assert_physical(source, expected):
    assert_reads(source, expected, "--values=physical")


def assert_needs_stored_values(source, stored, *words):
    message = run("run", "sum", source, "-o", "refused.h5", status=1).stderr
    assert all(word in message for word in [*words, "--values stored"]), message
    assert compute("sum", source, "--values=stored")["total"].sum() == stored.sum()


def gdal_tags(nodata=None, packings=()):
    items = "".join(
        f'<Item name="SCALE" sample="{band}" role="scale">{scale}</Item>'
        f'<Item name="OFFSET" sample="{band}" role="offset">{offset}</Item>'
        for band, (scale, offset) in enumerate(packings)
    )
    texts = {42112: items and f"<GDALMetadata>{items}</GDALMetadata>", 42113: nodata}
    return {"extratags": [(tag, "s", 0, text, True) for tag, text in texts.items() if text]}


def save_imagej(values, calibration):
    tifffile.imwrite("in.tif", values, description=f"ImageJ=1.54f\n{calibration}", metadata=None)


def test_imagejs_straight_line():
    save_imagej(STORED, "cf=0\nc0=-3.5\nc1=0.25\n")
    assert_physical("in.tif", STORED * 0.25 - 3.5)
    assert_reads("in.tif", STORED)


def test_imagejs_offset_is_not_applied_to_values_that_are_signed_already():
    signed = STORED.astype("i2") - 20
    save_imagej(signed, "cf=0\nc0=-32768.0\nc1=1.0\n")
    assert_physical("in.tif", signed)


@pytest.mark.parametrize("calibration", ["cf=1\nc0=1\nc1=2\nc2=3\n", "cf=21\n", "cf=0\nc0=1\n"])
def test_imagejs_other_calibrations_are_refused(calibration):
    save_imagej(STORED, calibration)
    assert_needs_stored_values("in.tif", STORED, "ImageJ calibration")


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("i2", "-9999"), ("f4", "nan"), ("f4", "-3.39999999999999996e+38")]
)
def test_gdals_nodata(dtype, nodata):
    values = STORED.astype(dtype)
    values[3, ::2] = float(nodata)
    tifffile.imwrite("in.tif", values, **gdal_tags(nodata))
    expected = np.ma.array(STORED, mask=values != STORED).mean(0)
    np.testing.assert_allclose(compute("stats", "in.tif")["mean"], expected, rtol=1e-6)


def test_a_tile_that_is_not_stored_is_nodata():
    tile = STORED[:16, :16]
    layout = {"shape": (32, 16), "dtype": "u2", "tile": (16, 16)}
    tifffile.imwrite("in.tif", iter([tile, None]), **layout, **gdal_tags("999"))
    assert_reads("in.tif", tifffile.imread("in.tif"))
    np.testing.assert_allclose(compute("stats", "in.tif")["mean"], tile.mean(0))


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_gdals_scales_and_offsets(planar):
    bands = sample((2, 5, 6), "i2")
    bands[1, 2, 3] = -1
    stored = bands if planar == "separate" else np.moveaxis(bands, 0, -1)
    layout = {"photometric": "minisblack", "planarconfig": planar}
    tifffile.imwrite("in.tif", stored, **layout, **gdal_tags("-1", [(0.5, 3), (0.5, 3)]))
    assert_physical("in.tif", np.where(stored == -1, np.nan, stored * 0.5 + 3))

    tifffile.imwrite("in.tif", stored, **layout, **gdal_tags("-1", [(0.5, 3), (2, -1)]))
    expected = np.where(bands == -1, np.nan, [bands[0] * 0.5 + 3, bands[1] * 2 - 1])
    assert_needs_stored_values("in.tif", stored, "'FILE::/band*'")
    assert_physical("in.tif::/band2", expected[1])
    assert_reads("in.tif::/band*", expected, "--values=physical", "--join=stack")


def test_pages_with_different_scales():
    for scale in [2, 3]:
        tifffile.imwrite("in.tif", STORED, append=True, **gdal_tags(packings=[(scale, 0)]))
    assert_needs_stored_values("in.tif", 2 * STORED, "plane 1 has another scale")
    assert_physical("in.tif::/*", np.stack([STORED * 2.0, STORED * 3.0]))


@pytest.mark.parametrize(
    "header",
    [
        {"extratags": [(272, "s", 0, "PILATUS 100K, S/N 1-0001", True)]},
        {"description": "# Detector: PILATUS3 2M, S/N 24-0001\r\n"},
    ],
    ids=["model", "description"],
)
def test_a_pilatuss_gaps_and_bad_pixels(header):
    frames = sample((3, 8, 9), "i4")
    frames[:, 3], frames[1, 0, 0] = -1, -2
    for number, frame in enumerate(frames):
        tifffile.imwrite(f"in_{number}.tif", frame, metadata=None, **header)
    sums = compute("sum", "in_*.tif", "--signal-axes=1,2")["map"]
    np.testing.assert_array_equal(sums, frames.clip(0).sum((1, 2)))
