"""`sum` and `stats` against NumPy."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import run
from memory_limits import tight_limit
from numpy.testing import assert_allclose, assert_array_equal
from results import assert_same_bits, compute, read_results, save

TYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()


def random(shape, dtype, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.3
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(max(limits.min, -(2**50)), min(limits.max, 2**50), shape, dtype)
    imaginary = 1j * rng.normal(size=shape) if dtype.kind == "c" else 0
    return (rng.normal(size=shape) + imaginary).astype(dtype)


def widened(data):
    return data.astype({"b": "i8", "i": "i8", "u": "u8", "f": "f8", "c": "c16"}[data.dtype.kind])


def assert_sums(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "iu":
        assert_array_equal(actual, expected)
    else:
        assert_allclose(actual, expected, rtol=1e-13, atol=1e-12)


def assert_stats(results, rows, rtol=1e-12):
    assert set(results) == {"mean", "std", "min", "max"}
    with np.errstate(invalid="ignore"):
        assert_allclose(results["mean"], widened(rows).mean(0), rtol=rtol, atol=1e-14, strict=True)
        assert_allclose(results["std"], widened(rows).std(0), rtol=rtol, strict=True)
        assert_array_equal(results["min"], rows.min(0), strict=True)
        assert_array_equal(results["max"], rows.max(0), strict=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type(dtype):
    data = random((3, 7, 37), dtype)
    source = save(data)
    sums = compute("sum", source, "--unit-size", 5)
    assert_sums(sums["total"], widened(data).sum((0, 1)))
    assert_sums(sums["map"], widened(data).sum(2))
    assert_stats(compute("stats", source, "--unit-size", 5), data.reshape(-1, 37))


def test_complex_integers():
    parts = random((2, 9, 5), "i2")
    data = parts[0] + 1j * parts[1]
    source = save(np.rec.fromarrays(parts, names="r,i"))
    assert_sums(compute("sum", source)["total"], data.sum(0))
    assert_allclose(compute("stats", source)["std"], data.std(0))


@pytest.mark.parametrize("axes", [(0,), (1, 3), (2, 3), (0, 1, 2, 3)], ids=str)
def test_any_signal_axes(axes):
    data = random((3, 4, 50, 45), "u2")
    source, others = save(data, chunks=(2, 3, 20, 45)), tuple(set(range(4)) - set(axes))
    options = ["--signal-axes", ",".join(map(str, axes))]
    sums = compute("sum", source, *options)
    assert_sums(sums["total"], widened(data).sum(others))
    assert_sums(sums["map"], widened(data).sum(axes))
    rows = np.moveaxis(data, others, range(len(others))).reshape(-1, *sums["total"].shape)
    assert_stats(compute("stats", source, *options), rows)


def test_select_and_mask():
    data, mask = random((8, 6, 40), "f4"), random((8, 6), "?")
    mask[1, 0] = False
    data[~mask] = np.nan
    options = [save(data), "--select", "1:7:2,:,5:30", "--mask", save(mask, "mask")]
    data, mask = data[1:7:2, :, 5:30], mask[1:7:2]
    sums = compute("sum", *options)
    assert_sums(sums["total"], widened(data[mask]).sum(0))
    assert_sums(sums["map"], widened(data).sum(2))
    assert_stats(compute("stats", *options), data[mask])


def test_no_positions_give_zero_sums_and_no_statistics():
    options = [save(np.ones((3, 4))), "--mask", save(np.zeros(3, bool), "mask")]
    assert_array_equal(compute("sum", *options)["total"], np.zeros(4))
    assert np.isnan(list(compute("stats", *options).values())).all()


@pytest.mark.parametrize("dtype", ["i2", "?", "f4"])
def test_extremes_of_no_positions_are_missing(dtype):
    options = [save(np.ones((3, 4), dtype)), "--mask", save(np.zeros(3, bool), "mask")]
    run("run", "stats", *options, "-o", "first.h5", ranks=2)
    for name in ["min", "max"]:
        assert compute("stats", f"first.h5::/results/{name}")["count"].tolist() == [0] * 4


def test_integer_sums_are_exact_up_to_the_limit():
    data = np.array([[2**63 - 1, 5, -7], [-(2**63) + 1, 0, -1]])
    sums = compute("sum", save(data))
    assert sums["map"].tolist() == [2**63 - 3, -(2**63)]
    assert sums["total"].tolist() == [0, 5, -8]


@pytest.mark.parametrize(
    ("shape", "unit_size", "name"), [((1, 2), 1, "map"), ((2, 1), 1, "total"), ((2, 1), 2, "total")]
)
def test_overflow_is_an_error(shape, unit_size, name):
    source = save(np.full(shape, 2**63, "u8"))
    failed = run("run", "sum", source, "-o", "out.h5", "--unit-size", unit_size, status=1)
    assert f"'{name}'" in failed.stderr and "does not fit in uint64" in failed.stderr


def test_std_around_a_large_offset():
    noise = np.round(random((3000, 4), "f8") * 1024) / 1024
    results = compute("stats", save(1e12 + noise))
    assert_allclose(results["std"], noise.std(0), rtol=1e-13)
    assert_allclose(results["mean"], 1e12 + noise.mean(0), rtol=1e-15)


def test_an_outlier_first():
    data = 1e6 + random((20000, 3), "f8")
    data[0] = [1e15, -1e9, 0]
    assert_stats(compute("stats", save(data)), data, rtol=1e-10)


@pytest.mark.parametrize("row", [0, 4, 5])
def test_values_that_are_not_finite(row):
    data = random((9, 5), "f4")
    data[row, :4] = [np.nan, np.inf, -np.inf, np.inf]
    data[8, 3] = -np.inf
    assert_stats(compute("stats", save(data), "--unit-size", 4), data)


@pytest.mark.parametrize("unit_size", [1, 2, 9])
def test_complex_extremes(unit_size):
    data = np.full((9, 3), 5, "c8")
    data[2:5, 0] = complex(5, np.nan), 0, 99
    data[2:5, 1] = complex(np.nan, 5), 0, 99
    data[:, 2] = [complex(-0.0, 5), complex(0.0, 1), complex(0.0, 3)] * 3
    results = compute("stats", save(data), "--unit-size", unit_size)
    assert_array_equal(results["min"], data.min(0))
    assert_array_equal(results["max"], data.max(0))


def test_stats_gets_past_damaged_first_chunks():
    noise = np.round(random((200, 4), "f8") * 1024) / 1024
    source = save(1e12 + noise, chunks=(10, 4), compression="gzip")
    with h5py.File("data.h5", "r+") as file:
        for row in [0, 10]:
            file["data"].id.write_direct_chunk((row, 0), b"damaged")
    command = ["run", "stats", source, "-o", "out.h5", "--unit-size", 10]
    assert "the chunk at [0:10, 0:4]" in run(*command, status=1).stderr

    resumed = run(*command, "--keep-going", ranks=3, status=3)
    assert resumed.stderr.count("the one at position (31,) serves as the reference") == 1
    results = read_results()
    assert_allclose(results["std"], noise[20:].std(0), rtol=1e-13)
    assert_array_equal(results["min"], 1e12 + noise[20:].min(0))
    assert_same_bits(results, compute("stats", source, "--unit-size", 10, "--keep-going", status=3))


def test_a_resume_with_another_reference_is_refused():
    source = save(random((20, 4), "f8"), chunks=(5, 4), fletcher32=True)
    with h5py.File("data.h5") as file:
        offset = file["data"].id.get_chunk_info(0).byte_offset

    def flip_a_bit():
        """The size and the time stay, so the file is as one whose read error comes and goes."""
        found, content = os.stat("data.h5"), bytearray(Path("data.h5").read_bytes())
        content[offset] ^= 1
        Path("data.h5").write_bytes(content)
        os.utime("data.h5", ns=(found.st_atime_ns, found.st_mtime_ns))

    command = ["run", "stats", source, "-o", "out.h5", "--keep-going"]
    flip_a_bit()
    run(*command, status=3)
    flip_a_bit()
    stderr = run(*command, "--retry-failed", status=1).stderr
    assert "or missing first measurement was the one at position (7,)" in stderr


def test_constant_data_has_no_spread():
    assert_array_equal(compute("stats", save(np.full((1000, 3), 0.1)))["std"], np.zeros(3))


@pytest.mark.parametrize("process", ["sum", "stats"])
def test_same_bits_on_any_ranks_threads_and_memory(process):
    data = random((40, 30, 50), "f8") * 10.0 ** np.linspace(-8, 8, 30)[:, None]
    source = save(data, chunks=(7, 8, 50))
    first = compute(process, source, "--threads", 1)
    assert_same_bits(first, compute(process, source, "--threads", 3, "--checkpoint-interval", 0))
    assert_same_bits(first, compute(process, source, "--max-memory", tight_limit()))
    for ranks in [2, 5]:
        assert_same_bits(first, compute(process, source, ranks=ranks))
