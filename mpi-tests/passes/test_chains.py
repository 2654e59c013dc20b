"""`--then` and `--also` within one pass, against the same steps run one by one."""

import h5py
import numpy as np
import pytest
import trial
from inputs import assert_decoded_once, sample
from job_files import read, save_input
from launch import run
from numpy.testing import assert_allclose, assert_array_equal
from oracles import xr
from results import assert_same_bits, compute, save


def alone(*job, out, **launch):
    run("run", *job, "-o", out, "--overwrite", **launch)
    return {name: values for name, values in read(out).items() if name != "status"}


def prefixed(prefix, results):
    return {f"{prefix}_{name}": values for name, values in results.items()}


def flat_field(shape, **storage):
    frames, flats = sample(shape, "u2") + 50, sample((3, *shape[-2:]), "u2", seed=2) + 100
    return ["flat-field", save(frames, **storage), "--flats", save(flats, "flats"), "--minus-log"]


@pytest.mark.parametrize(
    ("shape", "chunks", "ranks"),
    [((2100, 8, 6), None, None), ((2100, 8, 6), (7, 8, 6), 3), ((70, 61, 8, 6), (5, 9, 4, 6), 2)],
)
def test_a_fused_chain_has_the_bits_of_its_steps_run_one_by_one(shape, chunks, ranks):
    first = flat_field(shape, chunks=chunks)
    alone(*first, out="1.h5")
    alone("bin", "1.h5::/results/data", "--factor=2", out="2.h5")
    last = ["2.h5::/results/data", "--signal-axes=-2,-1"]
    expected = alone("stats", *last, out="3.h5") | prefixed("sum", alone("sum", *last, out="4.h5"))
    steps = ["--then", "bin", "--factor", 2, "--then", "stats", "--also", "sum"]
    assert_same_bits(compute(*first, *steps, ranks=ranks), expected)


def test_steps_share_one_read_and_each_gets_its_own_view_of_missing_values():
    frames = sample((6, 5, 12, 10), "u2")
    data = [save(frames, chunks=(1, 1, 12, 10), compression="gzip"), "--invalid=20"]
    data += ["--signal-axes=2,3"]
    others = {
        "com": [],
        "stats": [],
        "histogram": ["--bins", 4, "--range", "-1:30"],
        "flat-field": ["--flats", save(np.full((12, 10), 2), "flats")],
        "masks": ["--ring", "5,5,1,4"],
    }
    chain = ["masks", *data, "--disc", "5,5,3"]
    expected = alone(*chain, out="1.h5")
    for name, flags in others.items():
        expected |= prefixed(name, alone(name, *data, *flags, out="1.h5"))
        chain += ["--also", name, *flags]
    expected["masks2_intensity"] = expected["intensity"]
    chain += ["--also=masks", "--disc=5,5,3"]
    report = run("run", *chain, "-o", "out.h5", "--json").json
    assert_decoded_once(report, 30)
    assert_same_bits(compute(*chain, ranks=2), expected)
    assert_array_equal(np.isnan(expected["flat-field_data"]), frames == 20)


def test_a_later_steps_flag_never_reaches_the_first():
    job = ["plan", "radial", save(sample((3, 4, 6))), "--bins=3", "--also", "sum", "--bins=5"]
    assert "unexpected argument '--bins'" in run(*job, status=2).stderr


@pytest.mark.parametrize("between", [[], ["--then", "copy"]])
def test_what_flat_field_cannot_correct_is_missing_for_the_next_step(between):
    frames, flat = sample((5, 4, 6), "u2") + 1, np.full((4, 6), 2)
    flat[1, 2] = 0
    first = ["flat-field", save(frames), "--flats", save(flat, "flat"), "--invalid=21"]
    alone(*first, out="1.zarr")
    last = ["1.zarr::/results/data", "--signal-axes=1,2"]
    expected = alone("com", *last, out="2.h5") | prefixed(
        "stats", alone("stats", *last, out="3.h5")
    )
    assert_same_bits(compute(*first, *between, "--then", "com", "--also", "stats"), expected)
    present = (flat > 0) & (frames != 21)
    assert_array_equal(expected["stats_count"], present.sum(0))
    weights = (frames * present).sum(2)
    assert_allclose(expected["centre"][:, 0], weights @ np.arange(4) / weights.sum(1))
    staged = compute(*first, *between, "--then", "sum", "--signal-axes=0")
    assert_array_equal(staged["map"], (frames * present).sum(0) / 2)


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_a_gap_makes_no_false_ring_after_binning(dtype):
    frames = np.full((3, 16, 16), 100, dtype)
    frames[:, 5:8] = 99
    first = ["bin", save(frames), "--invalid=99", "--factor=2"]
    steps = ["--then", "radial", "--bins=3", "--also", "histogram", "--bins=1", "--range=0:1e10"]
    found = compute(*first, *steps)
    assert_array_equal(found["profile"], np.full((3, 3), 400))
    assert found["histogram_counts"] == 3 * 6 * 8
    alone(*first, out="1.zarr")
    assert "without 48 value(s)" in run("preview", "1.zarr", "-o", "1.png", "--json").stdout
    assert_array_equal(
        alone("radial", "1.zarr::/results/data", "--bins=3", out="2.h5")["profile"], 400
    )


def test_places_count_in_the_result_that_a_step_takes():
    source = save(sample((3, 4, 6)))
    cut = ["copy", source, "--signal-axes=1,2", "--select=:,1:"]
    run("run", *cut, "-o", "cut.h5")
    assert_array_equal(compute(*cut, "--then", "com")["centre"], compute("com", "cut.h5")["centre"])


def test_exact_statistics_of_an_earlier_steps_integers():
    frames = sample((40, 64, 48), "u2")
    found = compute("bin", save(frames), "--factor=2", "--then", "stats")
    binned = frames.reshape(40, 32, 2, 24, 2).sum((2, 4))
    assert_array_equal(found["max"], binned.max(0))
    assert_allclose(found["std"], binned.std(0), rtol=1e-13)


def test_a_transposed_and_masked_input_keeps_its_axis_order():
    values, mask = sample((4, 30, 3), "i4"), np.arange(30) % 4 > 0
    job = ["copy", save(values), "--signal-axes=0,2", "--mask", save(mask, "mask")]
    found = compute(*job, "--select=::-1", "--then", "copy", "--also", "stats")
    assert_array_equal(found["data"], np.where(mask[:, None], values[::-1], np.iinfo("i4").max - 1))
    assert_allclose(found["stats_mean"], values[::-1, mask].mean(1))


def test_axes_and_units_pass_through_the_steps():
    axes = {"t": ("t", [1.0, 2.0]), "y": ("y", np.arange(8.0), {"units": "mm"}), "x": np.arange(4)}
    frames = xr.DataArray(sample((2, 8, 4)), axes, ("t", "y", "x"), "data", {"units": "counts"})
    frames.to_netcdf("in.nc", engine="h5netcdf")
    steps = ["--then", "bin", "--factor=2,1", "--then", "copy", "--then", "sum"]
    run("run", "bin", "in.nc::/data", "--factor=2", *steps, "-o", "out.h5")
    with h5py.File("out.h5") as file:
        total, by_time = file["results/total"], file["results/map"]
        assert total.attrs["units"] == "counts"
        assert total.dims[0][0][...].tolist() == [1.5, 5.5]
        assert total.dims[0][0].attrs["units"] == "mm"
        assert by_time.dims[0][0][...].tolist() == [1, 2]


def test_own_processes_chain_with_built_ins_and_read_aligned_inputs():
    frames, other = sample((9, 4, 6), "u2"), sample((9, 6), seed=1)
    own = ["--then", "rows", "--gain", 3, "--other", save(other, "other")]
    lists = ["--then", "lists", "--above", 23, "--unit-size", 4]
    trial.run("bin", save(frames), "--factor=2", *own, *lists, ranks=2)
    found, scaled = read(), 3.0 * frames.reshape(9, 2, 2, 3, 2).sum((2, 4))
    assert_array_equal(found["rows_scaled"], scaled)
    # The copy of the aligned input is the first output, which the last step has taken.
    assert "rows_other" not in found
    assert_array_equal(found["found"][:, 2], other[other > 23])
    assert_array_equal(found["found_count"], (other > 23).sum(1))
    assert_array_equal(found["high_at"].ravel(), other.argmax(0))


def test_a_chain_on_indices():
    trial.run("squares", "--shape=3,4", "--then", "stats")
    assert read()["mean"] == (np.arange(12) ** 2).mean()
    assert read()["squares_square summed"] == (np.arange(12) ** 2).sum()


@pytest.mark.parametrize("steps", [["rows", "--then", "sum"], ["sum", "--also", "rows"]])
def test_a_failed_position_counts_in_no_step_until_it_is_retried(steps):
    data, job = save_input(), [steps[0], "in.h5::/data", *steps[1:], "--unit-size=4"]
    report = trial.run(*job, fail=[5, 8, 9, 10, 11], status=3).json
    assert [(it["reason"], it["positions"]) for it in report["failures"]] == [("rows: no peak", 5)]
    sound = np.delete(data, [5, 8, 9, 10, 11], 0)
    for name in ["total", "rows_total"]:
        assert_array_equal(read()[name], sound.sum(0))
    trial.run(*job, "--retry-failed")
    for name in ["total", "rows_total"]:
        assert_array_equal(read()[name], data.sum(0))


def test_a_killed_chain_resumes_and_other_parameters_are_refused():
    data, job = save_input(), [*trial.ROWS, *trial.IN_ORDER, "--then", "bin", "--factor"]
    trial.run(*job, 2, sigkill=[41], status=-9)
    refusal = trial.run(*job, 1, status=1).stderr
    assert "parameter '2.bin.factor' was [2] and is now [1]" in refusal
    assert trial.run(*job, 2).json["reused"] >= 36
    assert_array_equal(read()["data"], data[:, :4].reshape(60, 2, 2).sum(2))


@pytest.mark.parametrize(
    ("steps", "status", "cause"),
    [
        ("--then stats --then sum", 2, "sum cannot follow stats, which has no result for each"),
        ("--then sum --then com", 1, "com needs frames of two axes, and these have shape ()"),
        ("--then bin --factor 99", 1, "bin: --factor 99 does not fit signals of shape (4, 6)"),
        ("--then bin", 2, "--factor"),
        ("--then", 2, "--then needs the name of a process"),
        ("--also summ", 2, "not 'summ'; there are: copy, sum"),
        ("--also sum --signal-axes 1", 2, "give --signal-axes there"),
        ("--then sum --factor 2", 2, "unexpected argument '--factor'"),
        ("--then bin --factor 2 --then sum --factor 4", 2, "unexpected argument '--factor'"),
        ("--then sum --signal-axes 5", 1, "axis 5 is out of range"),
    ],
)
def test_a_step_that_does_not_fit_is_refused_before_any_work(steps, status, cause, tmp_path):
    job = ["run", "copy", save(sample((3, 4, 6))), "--signal-axes=1,2", "-o", "out.h5"]
    assert cause in run(*job, *steps.split(), status=status).stderr
    assert not list(tmp_path.glob("out*"))


def test_a_copy_is_unpacked_beside_a_step_that_needs_physical_values():
    values = sample((3, 4), "i2")
    source = save(values)
    with h5py.File("data.h5", "r+") as file:
        file["data"].attrs["scale_factor"] = 0.5
    found = compute("copy", source, "--also", "sum")
    assert_array_equal(found["data"], values / 2)
    assert_array_equal(found["sum_map"], values.sum(1) / 2)
    found = compute("copy", source, "--then", "sum", "--signal-axes=0", "--also", "copy")
    assert_array_equal(found["copy_data"], values / 2)
    assert_array_equal(found["map"], values.sum(0) / 2)
    assert_array_equal(compute("copy", source, "--also", "copy")["copy_data"], values, strict=True)
