"""The example processes against NumPy and SciPy."""

import h5py
import numpy as np
import pytest
import scipy
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from results import assert_same_bits, compute, save


def test_scale(ranks):
    data = np.arange(7 * 5 * 9, dtype="u2").reshape(7, 5, 9)
    results = compute(save(data), "--gain", 2.5, program="scale", ranks=ranks)
    assert_array_equal(results["scaled"], data * np.float32(2.5), strict=True)


def test_radio_image():
    shape, chunks = (5, 11, 130, 4), (2, 4, 64, 4)
    data = np.random.default_rng(0).normal(size=(*shape, 2)).astype("f4").view("c8")[..., 0]
    data[4, 9, 70, 1] = np.nan
    zarr.create_array("vis.zarr", data=data, chunks=chunks)
    results = compute("vis.zarr", program="radio_image", ranks=4, status=3)
    with h5py.File("out.h5") as file:
        assert np.argwhere(file["status"][...] == 2).tolist() == [[2, 2, 1, 0]]

    power = abs(data.astype("c16")) ** 2
    per_chunk = power
    for axis, (length, step) in enumerate(zip(shape, chunks, strict=True)):
        per_chunk = np.add.reduceat(per_chunk, range(0, length, step), axis)
    assert_allclose(results["chunk_power"], per_chunk, rtol=1e-6, strict=True)
    power[4:, 8:, 64:128] = 0
    image = np.zeros((100, 100))
    np.add.at(image, np.ix_(np.arange(5) * 20, np.arange(130) * 100 // 130), power.sum((1, 3)))
    assert_allclose(results["image"], image, rtol=1e-6, strict=True)
    assert_same_bits(results, compute("vis.zarr", program="radio_image", status=3))


@pytest.mark.parametrize(
    ("select", "part"), [("0:", np.s_[:]), ("3:,::-2,1::3", np.s_[3:, ::-2, 1::3])]
)
def test_radio_image_cuts_uvw_and_frequencies_with_the_selection(select, part):
    rng = np.random.default_rng(0)
    data = rng.integers(1, 9, (8, 7, 32, 2)).astype("c8")
    uvw, frequencies = rng.normal(0, 100, (8, 7, 3)), np.linspace(1e8, 9e8, 32)
    flags = ["--uvw", save(uvw, "uvw"), "--frequencies", save(frequencies, "frequencies")]
    flags += ["--max-baseline", 250, "--select", select]
    results = compute(save(data, chunks=(2, 3, 8, 2)), *flags, program="radio_image", ranks=2)

    is_short = np.linalg.norm(uvw, axis=2)[..., None] * frequencies / scipy.constants.c <= 250
    assert 0.2 < is_short.mean() < 0.8
    power = ((abs(data) ** 2).sum(3) * is_short)[part].sum(1)
    image = np.zeros((100, 100))
    image[np.ix_(*(np.arange(length) * 100 // length for length in power.shape))] = power
    assert_array_equal(results["image"], image)


def test_radio_image_leaves_out_what_is_masked():
    data = np.full((2, 4, 3, 1), 2j, "c8")
    data[:, 1] = np.nan
    zarr.create_array("vis.zarr", data=data, chunks=(2, 2, 3, 1))
    mask = save(np.isfinite(data[..., 0]))
    results = compute("vis.zarr", "--mask", mask, program="radio_image")
    assert results["chunk_power"].ravel().tolist() == [24, 48]
    assert results["image"].sum() == 72


@pytest.mark.parametrize(("shape", "radius", "ranks"), [((23, 17), 2, 2), ((9, 3), 8, None)])
@pytest.mark.parametrize("edge", ["nearest", "reflect", "1.5"])
def test_box_filter(edge, shape, radius, ranks):
    image = np.random.default_rng(0).integers(0, 999, shape, "i2")
    flags = ["--radius", radius, "--edge", edge, "--block", 7]
    results = compute(save(image, chunks=(5, 3)), *flags, program="box_filter", ranks=ranks)
    mode = "constant" if edge == "1.5" else edge
    expected = scipy.ndimage.uniform_filter(image.astype("f8"), 2 * radius + 1, mode=mode, cval=1.5)
    assert_allclose(results["smooth"], expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("select", "part"), [("0:", np.s_[:]), ("2::3,1:4,::-2", np.s_[2::3, 1:4, ::-2])]
)
def test_flat_field(select, part):
    rng = np.random.default_rng(0)
    frames, monitor = rng.integers(200, 900, (13, 5, 8), "u2"), rng.uniform(0.9, 1.1, 13)
    darks, flats = rng.integers(0, 50, (3, 5, 8), "u2"), rng.integers(900, 999, (4, 5, 8), "u2")
    flags = ["--darks", save(darks, "darks"), "--flats", save(flats, "flats")]
    flags += ["--monitor", save(monitor, "monitor"), "--select", select]
    results = compute(save(frames), *flags, program="flat_field", ranks=2)
    expected = (frames - darks.mean(0)) / (flats.mean(0) - darks.mean(0)) / monitor[:, None, None]
    assert_allclose(results["transmission"], expected[part], rtol=1e-6)


@pytest.mark.parametrize(("radius", "ranks"), [(1, 3), (2, None)])
def test_find_peaks(radius, ranks):
    frames = np.random.default_rng(0).poisson(3, (4, 6, 9, 11)).astype("u2")
    frames[0, 0] = 0
    flags = ["--threshold", 6, "--radius", radius, "--unit-size", 6]
    results = compute(save(frames, chunks=(3, 2, 9, 11)), *flags, program="find_peaks", ranks=ranks)
    others = np.ones((1, 1, 2 * radius + 1, 2 * radius + 1), bool)
    others[0, 0, radius, radius] = False
    highest = scipy.ndimage.maximum_filter(frames, footprint=others, mode="constant")
    is_peak = (frames > highest) & (frames >= 6)
    peaks, counts = np.c_[np.argwhere(is_peak)[:, 2:], frames[is_peak]], is_peak.sum((2, 3))
    assert_array_equal(results["peaks"], peaks.astype("f4"), strict=True)
    assert_array_equal(results["peaks_count"], counts, strict=True)
    assert tuple(results["most_peaks_at"]) == np.unravel_index(counts.argmax(), counts.shape)


def test_sketch():
    flags = ["--size", 40, "--columns", 11]
    results = compute(*flags, program="sketch", ranks=3)
    probes = results["probes"]
    assert (abs(probes) == 1).all() and np.linalg.matrix_rank(probes) == 11
    assert_allclose(results["sketch"].T, scipy.linalg.hilbert(40) @ probes.T, atol=1e-13)
    assert_same_bits(results, compute(*flags, "--unit-size", 4, program="sketch"))
