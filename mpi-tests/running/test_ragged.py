"""Ragged results and the locations of extremes, against NumPy."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from expected import expect_lists
from job_files import FOLDER, OUT, assert_same, check, dumped, read, save, save_input, shards
from launch import Started, tight, wait_until
from recovery.test_damage import flip, flip_in
from trial import IN_ORDER, computed, errors, run, start, tool

from running.test_memory import PEAK
from running.test_run_scale import held_until_the_rest_is_taken

LISTS = ["lists", "in.h5::/data", "--unit-size", 4]
VIRTUAL = FOLDER / "virtual.h5"


def save_scan(shape=(7, 9, 5), **storage):
    """Few different values, so that the extremes tie."""
    return save("in.h5", np.random.default_rng(2).integers(1, 10, shape) * 100.0, **storage)


def test_units_that_are_boxes_give_rows_in_c_order(ranks):
    data = save_scan(chunks=(3, 2, 5))
    data[[5, 2, 2], [0, 8, 3], 1] = np.nan
    save("in.h5", data, chunks=(3, 2, 5))
    mask = save("mask.h5", np.random.default_rng(3).random((7, 9)) > 0.2)
    failed = np.flatnonzero(mask)[[0, 17, 18]]
    run("lists", "in.h5", "--unit-size=6", "--mask=mask.h5", ranks=ranks, fail=failed, status=3)
    expected = expect_lists(data, mask=mask, failed=failed)
    assert {0, 1, 2} < set(expected["found_count"].ravel())
    check(expected)
    tool("verify")


def test_a_selection_with_the_signal_first_and_other_readers():
    data = save_scan((5, 6, 4, 3), chunks=(5, 4, 3, 2))
    run("lists", "in.h5", "--signal-axes=0", "--select=:,::-1,1:", "--unit-size=7")
    expected = expect_lists(np.moveaxis(data[:, ::-1, 1:], 0, -1))
    check(expected)
    assert dumped(VIRTUAL, "found", "f8").tolist() == expected["found"].ravel().tolist()
    with xarray.open_dataset(OUT, group="results") as results:
        assert results["found"].shape == expected["found"].shape
    with h5py.File(OUT) as file:
        assert file.attrs["shardwise_format"] == 3
    planned = Started("plan", "lists", "in.h5", program="trial").wait().stdout
    assert "/results/found float64, any number of rows of shape (3,)" in planned


def test_units_that_reach_over_several_windows_of_the_merge():
    data = np.zeros((3, 70_000, 1), "u2")
    random = np.random.default_rng(4)
    data[random.random(data.shape) < 0.01] = 900
    save("in.h5", data, chunks=(3, 9_000, 1))
    run("lists", "in.h5", "--unit-size=27000", "--repeats=1000", env={"CALLS_FILE": os.devnull})
    check(expect_lists(data, repeats=1000))


@pytest.mark.parametrize("options", [[], ["--compression=gzip"]])
def test_no_rows_at_all(options):
    data = save_input()
    run(*LISTS, "--above=1000", *options)
    check(expect_lists(data, above=1000))
    with xarray.open_dataset(OUT, group="results") as results:
        assert results["found"].shape == (0, 3)
    run(*LISTS, "--above=1000", "--delete-shards")
    tool("verify")


def test_where_no_position_competes_the_location_is_minus_one():
    save_input(8)
    done = run(*LISTS, fail=range(8), status=3)
    assert read()["high_at"].tolist() == [[-1]] * 5 and read()["first_low_at"].tolist() == [-1]
    assert "mean nothing" not in done.stderr


def test_locations_of_large_frames_through_a_resume():
    data = save_scan((6, 200, 200))
    job = ["lists", "in.h5", "--signal-axes=1,2", "--unit-size=2", "--above=1000"]
    run(*job, *IN_ORDER, error=[4], status=1)
    assert list(FOLDER.glob("*.sums"))
    run(*job, ranks=2)
    np.testing.assert_array_equal(read()["high_at"], data.argmax(0)[..., None], strict=True)


def test_units_that_change_hands_and_are_sealed():
    data = save_input(80)
    job = held_until_the_rest_is_taken(
        *LISTS, "--compression=lzf", ranks=2, at=0, rest=range(8, 40), fail_at_length=[9, 50]
    )
    Path("gate").touch()
    job.wait(3)
    assert len(shards()) > 2
    check(expect_lists(data, failed=[9, 50]))
    assert tool("failures").json["failures"][1]["reason"].endswith("at 50")
    tool("verify")


def test_a_partial_job_has_counts_and_no_dataset_of_rows():
    data = save_input()
    run(*LISTS, *IN_ORDER, sigkill=[22], status=-9)
    tool("merge", status=None)
    found = read(VIRTUAL)
    assert "found" not in found and not OUT.exists()
    assert found["status"].tolist() == [1] * 20 + [0] * 40
    assert found["found_count"].tolist() == [*(data[:20] > 700).sum(1), *[0] * 40]
    run(*LISTS, ranks=3)
    assert computed() == list(range(20, 60))
    check(expect_lists(data))


def test_a_merge_cannot_stand_in_for_the_run_that_gathers_the_rows():
    data = save_input()
    run(*LISTS, "--merge=none")
    (FOLDER / "reduced.h5").unlink()
    assert tool("merge", "--delete-shards", status=None).json["state"] == "partial"
    assert shards() and not OUT.exists()
    run(*LISTS)
    assert computed() == []
    check(expect_lists(data))


def test_errors_and_crashes_under_keep_going_leave_no_rows():
    data = save_input()
    job, faults = [*LISTS, "--keep-going"], {"error": [5], "abort": [30]}
    run(*job, **faults, status=3)
    check(expect_lists(data, failed=[4, 5, 6, 7, 30]))
    run(*job, "--retry-failed")
    check(expect_lists(data))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_retry_with_other_parameters_keeps_the_rows_of_sound_positions(compression):
    data, above = save_scan(chunks=(3, 2, 5)), np.full((7, 9, 1), 700)
    job = ["lists", "in.h5", "--unit-size=6", "--compression", compression]
    run(*job, fail=[0, 10, 19, 40, 62], status=3)
    run(*job, "--above=200", "--retry-failed", fail=[10], status=3, ranks=2)
    above.flat[[0, 19, 40, 62]] = 200
    check(expect_lists(data, above=above, failed=[10]))
    run(*job, "--above=0", "--retry-failed")
    assert computed() == [10]
    above.flat[10] = 0
    check(expect_lists(data, above=above))


def test_too_many_rows_are_an_error_that_a_higher_limit_mends():
    data = save_input()
    # Each value that is listed takes 24 bytes in one result, and 4 in the other.
    sizes = 28 * (data > 700).reshape(15, -1).sum(1)
    first = 4 * sizes.argmax()
    (message,) = errors(run(*LISTS, *IN_ORDER, "--limit", sizes.max() - 1, status=1))
    assert f"positions [{first}:{first + 4}]" in message
    assert f"limit of {sizes.max() - 1} B" in message and "ragged_limit" in message
    run(*LISTS, "--limit", sizes.max())
    assert computed() == list(range(first, 60))
    check(expect_lists(data))


def test_a_limit_that_the_memory_cannot_hold_is_refused():
    save_input()
    (message,) = errors(run(*LISTS, "--limit", 1 << 30, "--max-memory=1G", status=1))
    assert "not enough memory" in message and "ragged_limit" in message
    assert not FOLDER.exists()


def flip_in_rows(path):
    """Of the third unit."""
    with h5py.File(path) as file:
        offset, length, _ = file["ragged"][2, 0].tolist()
    assert length
    flip(path, offset + length // 2)


SHARD_DAMAGE = {
    "rows": (flip_in_rows, range(8, 12)),
    "offset": (lambda path: flip_in(path, "ragged", 2 / 15), range(8, 12)),
    "length": (lambda path: flip_in(path, "ragged", (2 * 48 + 14.5) / (15 * 48)), range(8, 12)),
    "counts": (lambda path: flip_in(path, "data/results/found_count", 0.15), range(8, 12)),
    "truncated": (lambda path: os.truncate(path, path.stat().st_size - 1), range(56, 60)),
}


@pytest.mark.parametrize("is_verified", [True, False])
@pytest.mark.parametrize("what", SHARD_DAMAGE)
def test_damaged_rows_in_a_shard_are_computed_again(what, is_verified):
    data, (damage, lost) = save_input(), SHARD_DAMAGE[what]
    run(*LISTS, *IN_ORDER, error=["finish"], status=1)
    damage(shards()[0])
    if is_verified:
        (problem,) = tool("verify", status=1).json["problems"]
        assert "damaged data in 1 unit(s)" in problem
    run(*LISTS)
    assert computed() == list(lost)
    check(expect_lists(data))
    tool("verify")


def test_sealing_leaves_out_a_unit_whose_rows_are_damaged():
    data = save_input()
    job = start(*LISTS, *IN_ORDER, "--compression=lzf", hold=[59])
    try:
        wait_until(Path("held-59").exists)
        flip_in_rows(shards()[0])
    finally:
        Path("gate").touch()
    job.wait()
    assert computed() == sorted([*range(60), *range(8, 12)])
    check(expect_lists(data))


def test_a_stop_before_the_rows_are_gathered_publishes_none():
    data = save_input()
    run(*LISTS, sigusr1=["finish"], status=75)
    assert not (FOLDER / "reduced.h5").exists() and not list(FOLDER.glob(".*"))
    run(*LISTS)
    assert computed() == []
    check(expect_lists(data))


@pytest.mark.parametrize("path", [OUT, FOLDER / "reduced.h5"], ids=lambda path: path.name)
def test_damaged_rows_in_a_merged_file_are_gathered_again(path):
    data = save_input()
    run(*LISTS)
    flip_in(path, "results/found")
    (problem,) = tool("verify", status=1).json["problems"]
    assert f"{path.name}: /results/found fails its checksum" in problem
    run(*LISTS)
    assert computed() == []
    check(expect_lists(data))


def test_shards_are_deleted_only_if_the_rows_read_back():
    data = save_input()
    run(*LISTS)
    flip_in(OUT, "results/repeated")
    assert "so the shards are kept" in errors(run(*LISTS, "--delete-shards", status=1))[0]
    run(*LISTS, "--delete-shards")
    assert computed() == [] and not FOLDER.exists()
    assert_same(read(), expect_lists(data))
    flip_in(OUT, "results/repeated")
    tool("verify", status=1)


@pytest.mark.measures_memory
def test_rows_of_many_times_the_memory_limit_stay_under_it():
    data = save("in.h5", np.tile([0, 0, 0, 800], (512, 1)))
    repeats = 400_000
    job = ["lists", "in.h5", "--unit-size=4", f"--repeats={repeats}", f"--limit={4 << 20}"]
    limit = tight(*job, room=16, program="trial")
    run(*job, limit, "--compression=lzf", "--delete-shards", prefix=PEAK)
    assert (
        int(Path("peaks").read_text()) << 10 <= int(limit.split("=")[1]) < len(data) * repeats / 2
    )
    with h5py.File(OUT) as file:
        rows = file["results/repeated"]
        assert rows.shape == (len(data) * repeats,) and (rows[:: repeats // 2] == 3).all()
    OUT.unlink()
