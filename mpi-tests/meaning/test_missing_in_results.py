"""What is missing in a result stays so in `export` and `preview`, against NumPy and tifffile."""

import h5py
import numpy as np
import pytest
import stored
import tifffile
import trial
from launch import run
from numpy.testing import assert_array_equal

KEPT = np.array([1, 0, 1, 1], bool)


def copy(data, *options, output="out.h5", **attributes):
    with h5py.File("in.h5", "w") as file:
        file["data"], file["kept"], file["pixels"] = data, KEPT, np.arange(6).reshape(2, 3) != 4
        file["data"].attrs.update(attributes)
    run("run", "copy", "in.h5::/data", "--signal-axes=1,2", "-o", output, *options)


def export(file, *options, output="out.h5", **launch):
    return run("export", output, "-o", file, "--json", "--overwrite", *options, **launch)


def exported(*options, **launch):
    export("x.npy", *options, **launch)
    return np.load("x.npy")


def with_nodata(file):
    """Each image, masked by its own tag."""
    with tifffile.TiffFile(file) as tiff:
        assert all(page.tags[42113].value == str(page.nodata) for page in tiff.pages)
        return np.ma.stack([np.ma.masked_equal(it.asarray(), it.nodata) for it in tiff.pages])


def drawn_range(*options, output="out.h5"):
    shown = run("preview", output, "-o", "x.png", "--json", "--axes=1,2", *options).json
    return shown["panels"][0]["range"]


def as_floats(masked, dtype="f8"):
    return masked.astype(dtype).filled(np.nan)


def counts(dtype="u1"):
    """It has both ends of its type, and so the value that a result has where it is missing."""
    data = np.arange(24, dtype=dtype).reshape(4, 2, 3)
    data[0, 0, :2] = np.iinfo(dtype).max, np.iinfo(dtype).min
    return data


@pytest.mark.parametrize(
    ("output", "options"),
    [("out.h5", []), ("out.h5", ["--merge=none"]), ("out.zarr", ["--delete-shards"])],
)
def test_masked_positions_and_pixels_are_missing_and_a_valid_255_is_not(output, options):
    data = counts()
    copy(data, "--mask=in.h5::/kept", *options, output=output)
    expected = np.ma.masked_array(data, np.broadcast_to(~KEPT[:, None, None], data.shape).copy())
    assert_array_equal(exported(output=output), as_floats(expected, "f4"), strict=True)
    turned = exported("--select=::-1,:,::2", "--axes=0", "--dtype=float64", output=output)
    assert_array_equal(turned, np.moveaxis(as_floats(expected)[::-1, :, ::2], 0, -1))
    assert_array_equal(exported("--select=::2", output=output), data[::2], strict=True)
    assert "--dtype float32" in export("x.npy", "--dtype=uint16", output=output, status=1).stderr
    assert drawn_range("--select=0", output=output) == [0, 255]
    for dtype, nodata in [("uint8", 254), ("int16", -32768), ("uint32", 2**32 - 1)]:
        assert export("x.tif", f"--dtype={dtype}", output=output).json["nodata"] == nodata
        assert with_nodata("x.tif").dtype == dtype
        assert with_nodata("x.tif").tolist() == expected.tolist()
    export("x_{}.tif", output=output)
    assert [with_nodata(f"x_{at}.tif")[0].tolist() for at in range(4)] == expected.tolist()


@pytest.mark.parametrize("options", [[], ["--merge=none"], ["--chunks=3,2,2", "--delete-shards"]])
def test_a_stored_mask_holds_where_no_value_marks_it(options):
    data = counts("i2")
    copy(data, "--signal-mask=in.h5::/pixels", *options)
    expected = data.astype("f4")
    expected[:, 1, 1] = np.nan
    assert_array_equal(exported(), expected, strict=True)
    assert export("x.tif").json["nodata"] == -32767
    assert_array_equal(as_floats(with_nodata("x.tif")), expected)
    assert drawn_range("--select=0") == [-32768, 32767]
    assert drawn_range("--select=3") == [18, 23]


def test_a_packed_copy_is_unpacked():
    data = np.arange(24, dtype="i2").reshape(4, 2, 3)
    data[1, 0, 0], data[1, 1, 2] = -999, 3000
    fill, most = np.int16(-999), np.int16(100)
    copy(data, scale_factor=0.5, add_offset=270.0, _FillValue=fill, valid_max=most)
    expected = np.where((data == fill) | (data > most), np.nan, data * 0.5 + 270)
    export("x.tif")
    assert_array_equal(tifffile.imread("x.tif"), expected, strict=True)
    assert drawn_range("--select=1") == [np.nanmin(expected[1]), np.nanmax(expected[1])]
    assert "fractions" in export("x.tif", "--dtype=int16", status=1).stderr


def test_the_fill_value_of_floats_becomes_nan():
    data = np.arange(24, dtype="f4").reshape(4, 2, 3)
    data[2, 0, 0] = -9999
    copy(data, _FillValue=np.float32(-9999))
    export("x.tif")
    with tifffile.TiffFile("x.tif") as tiff:
        assert_array_equal(tiff.asarray(), np.where(data < 0, np.nan, data), strict=True)
        assert np.isnan(tiff.pages[3].nodata)
    assert drawn_range("--select=2") == [13, 17]


def test_integers_become_floats_only_where_that_is_exact_and_needed():
    every_value = np.arange(4 * 256).astype("u1").reshape(4, 16, 16)
    copy(every_value, "--mask=in.h5::/kept")
    export("x.tif")
    expected = np.where(KEPT[:, None, None], every_value, np.nan).astype("f4")
    assert_array_equal(tifffile.imread("x.tif"), expected, strict=True)
    assert "no value of uint8" in export("x.tif", "--dtype=uint8", status=1).stderr

    copy(counts("u8"), "--mask=in.h5::/kept", "--overwrite")
    assert "--dtype float64, which rounds" in export("x.npy", status=1).stderr
    assert exported("--select=1:").dtype == "f8"


def test_pending_blocks_are_missing():
    data = np.arange(48).reshape(6, 8)
    np.save("in.npy", data)
    trial.run("tiles", "in.npy", "--block=4,3", *trial.IN_ORDER, error=[3], status=1)
    is_done = exported("--result=status") == 1
    assert 0 < is_done.sum() < is_done.size
    found = exported("--result=core", "--select=::-1,1::2")
    expected = np.where(is_done.repeat(4, 0).repeat(3, 1)[:6, :8], data, np.nan)
    assert_array_equal(found, expected[::-1, 1::2])
    assert_array_equal(np.isnan(exported("--result=digest")), ~is_done)


def test_the_zeros_of_format_1_are_missing():
    stored.unpack("complete")
    is_done = exported("--result=status") == 1
    assert not is_done[stored.MASKED].any()
    assert_array_equal(exported("--result=index"), np.where(is_done, np.arange(60), np.nan))
