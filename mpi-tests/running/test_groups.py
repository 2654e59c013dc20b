"""The engine under `--by`: each group's results are those of a job with that label as its mask."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from job_files import FOLDER, read
from launch import run, tight
from oracles import xr
from results import assert_same_bits, compute, read_results, save

PEAK = ["/usr/bin/time", "--quiet", "--append", "--output=peaks", "--format=%M"]


def integers(shape, seed=1):
    """Floats whose sums do not round."""
    return np.random.default_rng(seed).integers(0, 1000, shape).astype("f4")


def sums_by(labels, values):
    sums = np.zeros((labels.max() + 1, *values.shape[1:]), "f8")
    np.add.at(sums, labels, values)
    return sums


def check_against_masks(job, labels, totals, mask=None, own=(), **options):
    """The results in `own` have, at each position, what the job of its label has there."""
    mask = np.ones(labels.shape, bool) if mask is None else mask
    masked = ["--mask", save(mask.astype("u1"), "mask")]
    found = compute(*job, *masked, "--by", save(labels, "labels"), **options)
    plain = compute(*job, *masked, **options)
    for name in plain.keys() - {*totals, *own}:
        np.testing.assert_array_equal(found[name], plain[name], name)
    for group, label in enumerate(np.unique(labels)):
        wanted = mask & (labels == label)
        alone = compute(
            *job, "--mask", save(wanted.astype("u1"), "one"), **options | {"status": None}
        )
        for name in totals:
            np.testing.assert_array_equal(found[name][group], alone[name], f"{name} of {label}")
        for name in own:
            np.testing.assert_array_equal(found[name][wanted], alone[name][wanted], name)
    return found


@pytest.mark.parametrize(
    ("process", "totals"),
    [
        ("rows", ["total", "low", "high", "count", "turned", "mean"]),
        ("lists", ["high_at", "first_low_at"]),
    ],
)
def test_every_kind_of_result_with_masked_and_failed_rows(process, totals):
    random = np.random.default_rng(2)
    labels, mask = random.choice([-4, 7, 30], (6, 7)), random.random((6, 7)) > 0.2
    labels[0, 0], mask[0, 0] = 99, False
    job = [process, save(integers((6, 7, 5)), chunks=(2, 7, 5)), "--unit-size=14"]
    failing = {"TRIAL_FAIL": "3,4,5,17,30"}
    check_against_masks(job, labels, totals, mask, program="trial", env=failing, status=3)


def test_blocks_get_each_group_as_their_mask():
    labels = np.random.default_rng(3).integers(0, 3, (6, 7))
    labels[:3, :4] = 1
    job = ["tiles", save(integers((6, 7, 4)).astype("i4")), "--block=3,4,2", "--halo=1,1,0"]
    check_against_masks(job, labels, ["total"], program="trial")


def test_each_group_has_passes_of_its_own():
    random = np.random.default_rng(4)
    values, labels = integers((60, 2)), random.integers(0, 3, 60)
    job = ["run", save(values), "-o", "out.h5", "--overwrite", "--clusters=3", "--unit-size=9"]

    def centres(*options, ranks=None):
        run(*job, *options, program="k_means", ranks=ranks)
        return read_results()

    found = centres("--by", save(labels, "labels"), ranks=2)
    for label in range(3):
        alone = centres("--mask", save((labels == label).astype("u1"), "one"))
        np.testing.assert_array_equal(found["centres"][label], alone["centres"])
        own = labels == label
        np.testing.assert_array_equal(found["labels"][own], alone["labels"][own])


def test_an_error_fails_one_group_of_a_unit_and_a_retry_mends_it():
    values, labels = integers((24, 3)), np.arange(24) % 3
    job = ["run", "rows", save(values), "--by", save(labels, "labels"), "-o", "out.h5"]
    job += ["--unit-size=12", "--keep-going"]
    run(*job, program="trial", env={"TRIAL_ERROR": "4"}, status=3)
    assert list(read_results()["count"]) == [8, 4, 8]
    run(*job, "--retry-failed", "--gain=2", program="trial")
    found = read_results()
    np.testing.assert_array_equal(found["mean"], sums_by(labels, values) / 8)


@pytest.mark.measures_memory
@pytest.mark.parametrize(
    ("groups", "signal", "rounds"), [(30, (200, 300), 2), (3000, (600,), 2)], ids=["large", "small"]
)
def test_spilled_groups_keep_the_bound_and_the_bits(groups, signal, rounds):
    random = np.random.default_rng(5)
    labels = np.tile(np.arange(groups), rounds)
    if groups > 100:
        random.shuffle(labels)
    values = random.standard_normal((len(labels), *signal), "f4")
    axes = ",".join(str(1 + axis) for axis in range(len(signal)))
    job = ["sum", save(values), "--signal-axes", axes, "--by", save(labels, "labels")]
    roomy = compute(*job)
    np.testing.assert_allclose(roomy["total"], sums_by(labels, values), atol=1e-12)

    limit = tight(*job, room=30)
    assert roomy["total"].size * 34 > 2 * (28 << 20)
    plan = run("plan", *job, "-o", "new.h5", limit, "--json").json
    assert_same_bits(compute(*job, limit, prefix=PEAK), roomy)
    assert int(Path("peaks").read_text()) << 10 <= int(limit.split("=")[1])
    stored = sum(path.stat().st_size for path in FOLDER.iterdir())
    assert plan["disk"]["shards"] / 4 < stored < plan["disk"]["shards"]
    run("verify", "out.h5")
    if groups < 100:
        assert_same_bits(compute(*job, tight(*job, room=30, ranks=2), ranks=2), roomy)


@pytest.mark.parametrize(
    ("process", "dtype", "labels", "signal"),
    [("sum", "f4", [0, 1, 0], 2**21), ("stats", "u2", [0, 1, 2, 1, *[2] * 5], 300_000)],
)
def test_groups_of_a_few_large_rows_have_the_same_bits_once_stored(process, dtype, labels, signal):
    labels = np.array(labels)
    values = np.random.default_rng(6).uniform(0, 60_000, (len(labels), signal)).astype(dtype)
    job = [process, save(values), "--by", save(labels, "labels"), "--unit-size=1"]
    from_memory = compute(*job)
    run("verify", "out.h5")
    if process == "sum":
        np.testing.assert_array_equal(from_memory["total"], sums_by(labels, values))
    else:
        means = sums_by(labels, values) / np.bincount(labels)[:, None]
        np.testing.assert_allclose(from_memory["mean"], means, rtol=1e-12)
    assert_same_bits(compute(*job, ranks=2), from_memory)


def test_damaged_sums_of_groups_are_found_and_computed_again():
    values, labels = integers((40, 3000)), np.arange(40) % 20
    job = ["sum", save(values), "--by", save(labels, "labels"), "-o", "out.h5", "--unit-size=4"]
    run("run", *job, tight(*job, room=5), "--checkpoint-interval=0", "--merge=none")
    with open(max(FOLDER.glob("*.sums"), key=os.path.getsize), "r+b") as file:
        file.write(b"damage")
    (FOLDER / "reduced.h5").unlink()
    assert "damaged" in run("run", *job).stderr
    np.testing.assert_array_equal(read_results()["total"], sums_by(labels, values))


@pytest.mark.parametrize("taken", [[255, 254], range(256)], ids=["a-mark", "a-mask"])
def test_a_missing_integer_gets_a_mark_that_no_group_has(taken):
    values = np.zeros((3, 256), "u1")
    values[1, : len(taken)] = taken
    job = ["stats", save(values), "--by", save(np.arange(3), "labels")]
    found = compute(*job, "--mask", save(np.array([0, 1, 1], "u1"), "mask"))
    np.testing.assert_array_equal(found["max"][1:], values[1:])
    with h5py.File("out.h5") as file:
        if len(taken) == 2:
            assert set(found["max"][0]) == {file["results/max"].attrs["_FillValue"].item()} == {253}
        else:
            assert list(file["max_missing"][...].sum(1)) == [256, 0, 0]
    run("verify", "out.h5")


def test_three_stages_read_the_strings_of_one_netcdf_file():
    np.save("in.npy", np.arange(12.0).reshape(4, 3))
    xr.DataArray(["ore", "glass", "ore", "glass"], name="kind").to_netcdf("kinds.nc")
    steps = ["--then=copy", "--signal-axes=0", "--then=sum", "--signal-axes=1"]
    run("run", "copy", "in.npy", "--by=kinds.nc::kind", *steps, "-o", "out.h5")
    np.testing.assert_array_equal(read("out.h5")["total"], [[12, 14, 16], [6, 8, 10]])
