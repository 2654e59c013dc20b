"""`quantile` has NumPy's bits, whether it takes each series whole or counts in passes."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from job_files import read, save
from launch import run, tight
from numpy.testing import assert_array_equal
from oracles import xr

Q = [0.9, 0.0, 0.5, 1 / 3, 1.0]
# A step that shares its units cannot have whole series.
WAYS = pytest.mark.parametrize(
    "way", [[], ["--also", "histogram", "--bins=2"]], ids=["whole", "passes"]
)


def quantile(*options, q=Q, source="in.h5::/data", **launch):
    q = ",".join(map(repr, q))
    return run(
        "run", "quantile", source, "-o", "out.h5", "--overwrite", f"--q={q}", *options, **launch
    )


def assert_found(expected):
    assert_array_equal(read()["quantile"], expected, strict=True)


def without_nan(data, q=Q):
    """NumPy gives all series the type of the first, which is the input's if that is empty."""
    with warnings.catch_warnings(action="ignore"):
        columns = [np.nanquantile(it, q) for it in data.reshape(len(data), -1).T]
    return np.array(columns, "f8").T.reshape(len(q), *data.shape[1:])


@WAYS
@pytest.mark.parametrize("dtype", "i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split())
def test_every_type(dtype, way):
    rng = np.random.default_rng(1)
    if dtype[0] == "f":
        data = (rng.normal(size=(70, 6)) * 10.0 ** rng.integers(-4, 3, (70, 6))).astype(dtype)
        data[3, 0], data[4, 1], data[:40, 2] = np.nan, np.inf, 0.1
    else:
        limits = np.iinfo(dtype)
        data = rng.integers(limits.min, limits.max, (70, 6), dtype, endpoint=True)
        data[:40, 2] = limits.max
    save("in.h5", data)
    quantile(*way)
    with np.errstate(invalid="ignore"):
        assert_found(np.quantile(data, Q, axis=0))


def test_values_whose_difference_overflows_and_bools():
    for data, median in [(np.array([[-128], [127]], "i1"), -0.5), (np.array([[0], [1]], "?"), 0.5)]:
        save("in.h5", data)
        run("run", "quantile", "in.h5::/data", "-o", "out.h5", "--overwrite")
        assert_found(np.array([[median]]))


@WAYS
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_missing_values_and_masked_positions_are_left_out(dtype, way):
    rng = np.random.default_rng(2)
    data = rng.integers(-50, 50, (6, 5, 9, 4)).astype(dtype)
    data[rng.random(data.shape) < 0.2], data[:, 1, :, 2] = -99, -99
    flags = save("flags.h5", rng.random(data.shape) < 0.1)
    mask = save("mask.h5", rng.random((6, 9)) < 0.7)
    save("in.h5", data, chunks=(2, 3, 4, 3), compression="gzip")
    options = ["--invalid=-99", "--flags=flags.h5::/data", "--mask=mask.h5::/data"]
    quantile("--signal-axes=1,3", "--select=1:,:,::-1", *options, *way, ranks=2)
    wanted = np.where((data == -99) | flags, np.nan, data).transpose(0, 2, 1, 3)[1:][mask[1:]]
    expected = without_nan(wanted)
    assert np.isnan(expected).sum() == len(Q)
    assert_found(expected)
    # The next job takes the empty series for missing.
    run("run", "sum", "out.h5::/results/quantile", "--signal-axes=0", "-o", "sum.h5")
    np.testing.assert_allclose(read("sum.h5")["total"], np.nansum(expected, (1, 2)))


@WAYS
def test_groups_have_their_labels_and_a_masked_one_is_missing(way):
    rng = np.random.default_rng(3)
    data = save("in.h5", rng.normal(size=(200, 3, 4)).astype("f4"), chunks=(1, 3, 4))
    labels = save("labels.h5", np.r_[[9] * 50, rng.choice([2, 5, 9], 150)])
    save("mask.h5", labels != 5)
    quantile("--signal-axes=1,2", "--by=labels.h5::/data", "--mask=mask.h5::/data", *way)
    expected = np.array([np.quantile(data[labels == it], Q, axis=0) for it in [2, 5, 9]])
    expected[1] = np.nan
    assert_found(expected)
    found = sw.open("out.h5").to_xarray()["quantile"]
    assert found.dims[1:] == ("q", "dim_1", "dim_2")
    assert (list(found[found.dims[0]]), list(found.q)) == ([2, 5, 9], Q)


def test_a_changed_mask_or_label_is_another_job():
    save("in.h5", np.arange(12.0).reshape(4, 3))
    job = ["run", "quantile", "in.h5::/data", "-o", "out.h5", "--by=by.npy", "--mask=mask.npy"]
    np.save("by.npy", [0, 0, 1, 1])
    np.save("mask.npy", [1, 1, 1, 0])
    assert "3 of 3 series done" in run(*job).stderr
    np.save("mask.npy", [1, 1, 0, 1])
    assert "mask" in run(*job, status=1).stderr
    np.save("by.npy", [0, 1, 1, 1])
    assert "--by" in run(*job, status=1).stderr


def test_long_series_are_counted_in_little_memory():
    data = save("in.h5", np.random.default_rng(4).normal(size=(300, 1000)).astype("f4"))
    job = ["quantile", "in.h5::/data", "--signal-axes=none", "--q=0.01,0.5"]
    report = run("run", *job, "-o", "out.h5", "--json", tight(*job, room=16)).json
    assert report["pass_number"] == 2
    assert_found(np.quantile(data, [0.01, 0.5]))


def test_frames_are_resliced_under_a_bound_and_the_job_resumes_under_another():
    data = np.random.default_rng(5).integers(0, 99, (64, 256, 512)) * 1.5
    save("in.h5", data, chunks=(1, 256, 512), compression="lzf")
    job = ["quantile", "in.h5::/data", "--signal-axes=1,2"]
    assert "re-sliced" in run("run", *job, "-o", "out.h5", tight(*job, room=10)).stderr
    assert_found(np.quantile(data, [0.5], axis=0))
    Path("out.h5").unlink()
    assert run("run", *job, "-o", "out.h5", "--json").json["computed"] == 0


def test_chains_before_and_after_it():
    data = save("in.h5", np.random.default_rng(6).integers(0, 999, (30, 4, 6), "u2"))
    mask = save("mask.h5", np.arange(30) % 4 > 0)
    steps = "--factor=2,2 --mask=mask.h5::/data --then quantile --q=0.2,0.7 --then sum".split()
    run("run", "bin", "in.h5::/data", "-o", "out.h5", *steps)
    expected = np.quantile(data.reshape(30, 2, 2, 3, 2).sum((2, 4))[mask], [0.2, 0.7], axis=0)
    assert_array_equal(read()["total"], expected.sum(0))


@pytest.mark.parametrize(
    ("steps", "name"),
    [("quantile", "map"), ("histogram --bins=2 --range=0:1 --also=quantile", "sum_map")],
    ids=["whole", "passes"],
)
def test_the_next_step_takes_the_quantiles_of_each_group(steps, name):
    rng = np.random.default_rng(9)
    data = rng.normal(size=(60, 4, 6)).astype("f4")
    data[:, 0, 0] = -99
    save("in.h5", data)
    labels = save("labels.h5", rng.integers(0, 3, 60))
    first, *later = steps.split()
    job = ["run", first, "in.h5::/data", "--signal-axes=1,2", *later, "--q=0.2,0.7", "--then=sum"]
    job += ["--invalid=-99", "--by=labels.h5::/data", "--json", "-o", "out.h5"]
    expected = np.array([np.quantile(data[labels == it], [0.2, 0.7], axis=0) for it in range(3)])
    expected[..., 0, 0] = 0
    run(*job, ranks=2)
    found = sw.open("out.h5").to_xarray()[name]
    np.testing.assert_allclose(found, expected.sum((2, 3)))
    assert found.dims[1] == "q" and list(found.q) == [0.2, 0.7]
    assert run(*job).json["computed"] == 0


def test_the_next_step_takes_quantiles_of_all_values():
    data = save("in.h5", np.random.default_rng(10).normal(size=(140, 1000)).astype("f4"))
    quantile("--signal-axes=none", "--then=copy", "--signal-axes=q")
    assert_array_equal(read()["data"], np.quantile(data, Q))


def test_from_python_with_labelled_axes():
    time = np.arange("2001-01-01", "2003-01-01", dtype="M8[D]")
    values = np.random.default_rng(7).normal(size=(3, len(time)))
    values[1, ::3] = np.nan
    data = xr.DataArray(values, {"depth": [5.0, 10, 20], "time": time}, attrs={"units": "K"})
    found = sw.run("quantile", data, "out.zarr", q=[0.1, 0.9], signal_axes="depth", by="time.month")
    with xr.set_options(use_flox=False):
        expected = data.groupby("time.month").quantile([0.1, 0.9]).rename(quantile="q")
    found = found.to_xarray()["quantile"].drop_vars("positions_done")
    xr.testing.assert_equal(found, expected.transpose("month", "q", "depth"))
    assert found.units == "K"


def test_refusals_come_before_any_work():
    save("in.h5", np.ones((3, 2)))
    for q in [[0.5, 1.5], [-0.1], [float("nan")]]:
        assert "--q: a quantile lies from 0 to 1" in quantile(q=q, status=2).stderr
    save("in.h5", np.ones((3, 2), "c8"))
    assert "complex64 has no order" in quantile(status=1).stderr
    for flag in ["--by", "--take"]:
        assert f"{flag} is given twice" in quantile(flag, "a.npy", flag, "b.npy", status=2).stderr
    assert not list(Path().glob("out.h5*"))


def test_each_file_has_its_own_labels_and_taken_positions():
    rng, stored = np.random.default_rng(8), {}
    for name in "ab":
        data, labels = rng.normal(size=(40, 3)), rng.integers(0, 2, 40)
        stored[name] = data, labels, taken = data, labels, rng.random(40) < 0.7
        np.savez(f"in_{name}.npz", data=data, labels=labels, taken=taken)
    options = ["--each", "--by=::/labels", "--take=::/taken", "-o", "out_{}.h5"]
    run("run", "quantile", "in_*.npz::/data", *options)
    for name, (data, labels, taken) in stored.items():
        expected = [np.quantile(data[taken & (labels == it)], [0.5], axis=0) for it in (0, 1)]
        assert_array_equal(read(f"out_in_{name}.h5")["quantile"], expected)
