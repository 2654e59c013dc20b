"""`flat-field`, `bin` and `histogram`, against NumPy."""

import h5py
import numpy as np
import pytest
from inputs import sample
from launch import run
from numpy.testing import assert_allclose, assert_array_equal
from oracles import xr
from results import compute, read_results, save


def corrected(frames, darks, flats):
    dark = darks.mean(0)
    return (frames - dark) / (flats.mean(0) - dark)


@pytest.mark.parametrize(
    ("dtype", "result", "tolerance"), [("u2", "f4", 1e-5), ("f8", "f8", 1e-12)]
)
def test_flat_field(dtype, result, tolerance):
    frames, darks = sample((5, 6, 7), dtype) + 50, sample((3, 6, 7), dtype, seed=1)
    flats = sample((4, 6, 7), dtype, seed=2) + 100
    job = [
        "flat-field",
        save(frames),
        "--darks",
        save(darks, "darks"),
        "--flats",
        save(flats, "flats"),
    ]
    expected = corrected(frames, darks, flats)
    found = compute(*job, ranks=2)["data"]
    assert found.dtype == result
    assert_allclose(found, expected, rtol=tolerance)
    found = compute(*job, "--minus-log", "--select=1:,::-2,3:")["data"]
    assert_allclose(found, -np.log(expected[1:, ::-2, 3:]), rtol=tolerance)


def test_no_transmission_has_no_logarithm():
    job = ["--darks", save(np.full((1, 3), 5), "dark"), "--flats", save(np.full((1, 3), 6), "flat")]
    found = compute("flat-field", save(np.array([[[4, 5, 6]]])), *job, "--minus-log")
    assert_array_equal(found["data"], [[[np.nan, np.nan, 0]]])


def test_a_flat_equal_to_the_dark_and_missing_values_are_nan():
    frames, dark, flats = np.full((2, 1, 3), 6, "u2"), np.full((1, 3), 2), np.full((2, 1, 3), 10)
    frames[1, 0, 1], flats[:, 0, 0], flats[0, 0, 2] = 99, 2, -1
    job = [
        "flat-field",
        save(frames),
        "--darks",
        save(dark, "dark"),
        "--flats",
        save(flats, "flats"),
    ]
    with h5py.File("flats.h5", "a") as file:
        file["flats"].attrs["_FillValue"] = -1
    done = run("run", *job, "--invalid=99", "-o", "out.h5")
    assert "equals the dark in 1 pixel(s)" in done.stderr
    assert_array_equal(read_results()["data"], [[[np.nan, 0.5, 0.5]], [[np.nan, np.nan, 0.5]]])


@pytest.mark.parametrize("inside", [[], [1, 3]], ids=["at-the-ends", "between-too"])
def test_an_image_key_tells_the_frames_apart(inside):
    key = np.array([2, 2, 1, 0, 0, *inside, 0, 0, 1, 2])
    frames = sample((len(key), 4, 5), "u2") + np.choose(key, [50, 100, 0, 0])[:, None, None]
    scan = xr.DataArray(frames, {"angle": np.arange(len(key)) * 1.5}, ["angle", "y", "x"], "data")
    scan.to_netcdf("in.h5", engine="h5netcdf")
    found = compute("flat-field", "in.h5::/data", "--image-key", save(key, "key"), ranks=2)["data"]
    expected = corrected(frames, frames[key == 2], frames[key == 1])
    assert_allclose(found, expected[key == 0], rtol=1e-5)
    with h5py.File("out.h5") as file:
        assert_array_equal(file["angle"], scan.angle[key == 0])


def test_flat_field_names_what_does_not_fit():
    source = save(sample((5, 6, 7)))
    for flags, status, words in [
        ([], 2, "needs --flats"),
        (["--flats", save(np.ones((7, 6)), "turned")], 1, "has no frames of shape (6, 7)"),
        (["--image-key", save([0, 1], "short")], 1, "it speaks of 2 frames"),
        (["--image-key", save([1] * 5, "flats")], 1, "no selected frame is a projection, among 5"),
        (["--image-key", save([0] * 5, "none")], 2, "marks some with 1"),
    ]:
        assert (
            words in run("run", "flat-field", source, *flags, "-o", "out.h5", status=status).stderr
        )


@pytest.mark.parametrize(
    ("dtype", "wide"),
    [*zip(["?", "i1", "u2", "u4", "i4", "u8"], ["u4", "i4", "u4", "u8", "i8", "u8"], strict=True)]
    + [("f4", "f4"), ("f8", "f8"), ("c8", "c16")],
)
def test_bin_sums_in_a_wide_enough_type(dtype, wide):
    frames = sample((3, 11, 14), dtype)
    if dtype in ["i1", "u2", "u4", "i4"]:
        frames[0] = np.iinfo(dtype).max
    for factor, (down, across) in [("2", (2, 2)), ("3,4", (3, 4)), ("11,5", (11, 5))]:
        whole = frames[:, : 11 // down * down, : 14 // across * across]
        expected = whole.reshape(3, 11 // down, down, -1, across).sum((2, 4), dtype=wide)
        assert_array_equal(
            compute("bin", save(frames), "--factor", factor)["data"], expected, strict=True
        )


def test_bin_carries_its_axes_and_marks_bins_with_missing_values():
    values = sample((2, 7))
    values[0, 1] = np.nan
    axes = {"x": [5, 6], "energy": ("energy", np.arange(7.0) ** 2, {"units": "keV"})}
    scan = xr.DataArray(values, axes, ["x", "energy"], "data", {"units": "counts"})
    scan.to_netcdf("in.h5", engine="h5netcdf")
    compute("bin", "in.h5::/data", "--signal-axes=1", "--factor=3")
    with xr.open_datatree("out.h5", engine="h5netcdf") as tree:
        found = tree["results"].to_dataset()["data"]
        xr.testing.assert_allclose(found, scan.coarsen(energy=3, boundary="trim").reduce(np.sum))
        assert (found.units, found.energy.units) == ("counts", "keV")


def test_bin_keeps_the_labels_of_an_axis_that_it_leaves_whole():
    scan = xr.DataArray(sample((3, 2, 4)), {"side": ["left", "right"]}, ["x", "side", "e"], "data")
    scan.to_netcdf("in.h5", engine="h5netcdf")
    compute("bin", "in.h5::/data", "--factor=1,2")
    with xr.open_datatree("out.h5", engine="h5netcdf") as tree:
        assert_array_equal(tree["results"].to_dataset()["data"].side, ["left", "right"])


def test_bin_refuses_what_does_not_fit():
    source = save(np.full((1, 2, 2), 2**63, "u8"))
    for factor, words in [
        ("3", "(2, 2)"),
        ("0", "from 1"),
        ("1,1,1", "one for each"),
        ("2", "uint64"),
    ]:
        assert (
            words in run("run", "bin", source, "--factor", factor, "-o", "out.h5", status=1).stderr
        )


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
def test_histogram_is_numpys_also_on_the_edges(dtype, ranks):
    values = np.concatenate([np.arange(-300, 900) / 100, np.linspace(-1.1, 7.3, 600)])
    values = values.astype(dtype).reshape(30, 60)
    found = compute("histogram", save(values), "--bins=84", "--range", "-1.1:7.3", ranks=ranks)
    counts, edges = np.histogram(values, 84, (-1.1, 7.3))
    assert_array_equal(found["counts"], counts, strict=True)
    assert_array_equal(found["edges"], edges)


def test_histogram_leaves_missing_values_out_and_needs_a_range():
    source = save(np.array([[0, 1, 1, 9]], "u1"))
    assert list(
        compute("histogram", source, "--bins=2", "--range=0:10", "--invalid=9")["counts"]
    ) == [3, 0]
    for text in ["3:3", "0:inf", "5"]:
        run("run", "histogram", source, "--bins=2", "--range", text, "-o", "no.h5", status=2)
