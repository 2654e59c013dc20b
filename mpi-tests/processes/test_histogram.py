"""`histogram` has NumPy's edges and counts, for every type."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from results import compute, save

EVERY_FLOAT16 = np.arange(1 << 16, dtype="u2").view("f2").reshape(16, -1)


def histogram(data, bins, low, high):
    return compute("histogram", save(data), f"--bins={bins}", f"--range={low!r}:{high!r}")


def assert_as_numpy(data, bins, low, high):
    found = histogram(data, bins, low, high)
    with np.errstate(over="ignore", invalid="ignore"):
        counts, edges = np.histogram(data, bins, (low, high))
    assert_array_equal(found["edges"], edges)
    assert_array_equal(found["counts"], counts)


@pytest.mark.parametrize("dtype", "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split())
def test_values_on_and_beside_the_edges(dtype):
    edges = np.linspace(0.1, 99.1, 31)
    data = np.concatenate([edges, np.arange(101)]).astype(dtype)
    beside = [np.nextafter(data, it) for it in (0, 200)] if dtype[0] == "f" else []
    assert_as_numpy(np.stack([data, *beside]), 30, 0.1, 99.1)


@pytest.mark.parametrize(
    ("bins", "low", "high"),
    [(10, 0.0, 1.0), (77, -3.3, 1000.7), (7, -1e-6, 2e-6), (3, 0.0, 1 + 2**-11 + 2**-40)],
    ids=["tenths", "wide", "subnormal", "near-a-tie"],
)
def test_every_float16(bins, low, high):
    assert_as_numpy(EVERY_FLOAT16, bins, low, high)


def test_bins_too_fine_for_float16_keep_exact_edges():
    found = histogram(EVERY_FLOAT16, 5000, 0.0, 1.0)
    with np.errstate(invalid="ignore"):
        counts, edges = np.histogram(EVERY_FLOAT16.astype("f8"), 5000, (0, 1))
    assert_array_equal(found["edges"], edges)
    assert_array_equal(found["counts"], counts)


@pytest.mark.parametrize("dtype", "i1 u2 i8 f2 f4 f8".split())
def test_without_a_range_it_has_that_of_the_finite_valid_values(dtype):
    data = np.random.default_rng(1).uniform(3.3, 100.7, (40, 50)).astype(dtype)
    data[0, :3] = [np.nan, np.inf, -np.inf] if dtype[0] == "f" else 120
    data[1] = 120
    found = compute("histogram", save(data), "--bins=23", "--invalid=120")
    counts, edges = np.histogram(data[np.isfinite(data) & (data != 120)], 23)
    assert_array_equal(found["edges"], edges)
    assert_array_equal(found["counts"], counts)


@pytest.mark.parametrize("value", [np.float32(0.1), np.int16(7), np.nan])
def test_the_range_of_one_value_or_none(value):
    data = np.full((3, 4), value)
    found = compute("histogram", save(data), "--bins=5")
    counts, edges = np.histogram(data[np.isfinite(data)], 5)
    assert_array_equal(found["edges"], edges)
    assert_array_equal(found["counts"], counts)


def test_each_group_has_its_own_range():
    data = np.random.default_rng(2).normal(size=(30, 8)) * np.arange(1, 31)[:, None]
    np.save("labels.npy", labels := np.arange(30) // 10)
    found = compute("histogram", save(data), "--bins=6", "--by=labels.npy")
    counts, edges = zip(*[np.histogram(data[labels == it], 6) for it in range(3)], strict=True)
    assert_array_equal(found["edges"], edges)
    assert_array_equal(found["counts"], counts)
