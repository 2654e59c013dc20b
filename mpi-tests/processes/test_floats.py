"""The vector kernels for frames of floats, at sizes that fill no whole number of their blocks."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from results import assert_same_bits, compute

FRAMES = ["in.npy", "--signal-axes=1,2"]


def save_frames(shape, dtype, has_gaps):
    rng = np.random.default_rng(1)
    frames = (rng.normal(3, 1, shape) * 10 ** rng.uniform(-3, 3, shape)).astype(dtype)
    if has_gaps:
        frames[rng.random(shape) < 0.1] = np.nan
    np.save("in.npy", frames)
    return frames.astype("f8"), ["--invalid=nan"] if has_gaps else []


@pytest.mark.parametrize(("dtype", "has_gaps"), [("f4", True), ("f8", False)])
def test_sums_are_as_near_the_exact_ones_as_plain_sums(dtype, has_gaps):
    frames, options = save_frames((40, 131, 263), dtype, has_gaps)
    job, rows = ["sum", *FRAMES, "--unit-size=17", *options], np.nan_to_num(frames).reshape(40, -1)
    found = compute(*job)
    exact = np.array([math.fsum(column) for column in rows.T.tolist()])
    assert abs(found["total"].ravel() - exact).sum() <= abs(rows.sum(0) - exact).sum()
    assert_allclose(found["map"], [math.fsum(row) for row in rows.tolist()], rtol=1e-14)
    assert_same_bits(found, compute(*job, ranks=3))


@pytest.mark.parametrize(("dtype", "has_gaps"), [("f4", False), ("f4", True), ("f8", True)])
@pytest.mark.parametrize("width", [1, 3, 7, 32, 1001])
def test_statistics_of_any_width(width, dtype, has_gaps):
    frames, options = save_frames((50, 1, width), dtype, has_gaps)
    found = compute("stats", *FRAMES, "--unit-size=9", *options)
    assert_allclose(found["mean"], np.nanmean(frames, 0), rtol=1e-11)
    assert_allclose(found["std"], np.nanstd(frames, 0), rtol=1e-11)
    assert_array_equal(found["min"], np.nanmin(frames, 0))
    assert_array_equal(found["max"], np.nanmax(frames, 0))


@pytest.mark.parametrize("signal_axes", ["1,2", "0", "1,2 --mask=mask.npy"])
def test_a_large_offset_costs_no_digits_where_the_first_measurements_are_missing(signal_axes):
    frames = 1e9 + np.random.default_rng(2).standard_normal((300, 40, 40))
    frames[:100], frames[:, :3] = np.nan, np.nan
    np.save("in.npy", frames)
    np.save("mask.npy", np.arange(300) > 0)
    job = ["stats", "in.npy", "--invalid=nan", *f"--signal-axes={signal_axes}".split()]
    found, valid = compute(*job), frames[100:, 3:]
    if signal_axes == "0":
        assert_allclose(found["std"][100:], valid.std((1, 2)), rtol=1e-9)
    else:
        assert_allclose(found["std"][3:], valid.std(0), rtol=1e-9)
    assert_same_bits(found, compute(*job, ranks=2))


@pytest.mark.parametrize("centre", [(30.2, 41.0), (-900.0, 5.5), (10.0, 300.0)], ids=str)
@pytest.mark.parametrize(("dtype", "has_gaps"), [("f4", True), ("f8", False)])
def test_rings_do_not_depend_on_the_frames_beside_them(centre, dtype, has_gaps):
    frames, options = save_frames((7, 61, 83), dtype, has_gaps)
    job = ["radial", *FRAMES, "--centre={},{}".format(*centre), *options]
    found = compute(*job, "--unit-size=7")
    y, x = np.ogrid[:61, :83]
    rings = np.sqrt((y - centre[0]) ** 2 + (x - centre[1]) ** 2).astype(int).ravel()
    for frame, profile in zip(frames.reshape(7, -1), found["profile"], strict=True):
        sums, areas = np.bincount(rings, np.nan_to_num(frame)), np.bincount(rings, frame == frame)
        assert_allclose(profile, sums / np.where(areas, areas, np.nan), rtol=1e-12)
    assert_same_bits(found, compute(*job, "--unit-size=1"))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize(("bins", "low", "high"), [(8, -4, 12), (30, -0.7, 9.2), (2000, 0.1, 900)])
def test_values_on_and_beside_the_edges_are_counted_as_by_numpy(dtype, bins, low, high):
    edges = np.linspace(low, high, bins + 1).astype("f8" if dtype == "i2" else dtype)
    values = np.stack([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    np.save("in.npy", values.astype(dtype))
    found = compute("histogram", "in.npy", f"--bins={bins}", f"--range={low}:{high}")
    assert_array_equal(found["counts"], np.histogram(values.astype(dtype), bins, (low, high))[0])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_logarithm_is_within_one_unit_in_the_last_place(dtype):
    rng, limits = np.random.default_rng(2), np.finfo(dtype)
    spread = rng.integers(1, limits.max.view(f"i{dtype[1]}"), 100_000, f"i{dtype[1]}").view(dtype)
    ends = [limits.smallest_subnormal, limits.tiny, limits.max, 1, np.inf, 0, -1, np.nan]
    values = np.concatenate([ends, spread, rng.uniform(0.3, 3, 100_003)]).astype(dtype)
    np.save("in.npy", values[None, None])
    np.save("flat.npy", np.ones_like(values[None]))
    found = compute("flat-field", "in.npy", "--flats=flat.npy", "--minus-log")["data"].ravel()
    assert_array_equal(found[3:8], [0, -np.inf, np.nan, np.nan, np.nan])
    usual = np.r_[:3, 8 : len(values)]
    exact = -np.log(values[usual].astype(np.longdouble))
    assert (abs(found[usual] - exact) < abs(np.spacing(exact.astype(dtype)))).all()
