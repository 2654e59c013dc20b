"""Reductions as large as a frame, and their files."""

import re

import h5py
import launch
import numpy as np
import pytest
from expected import expect_rows
from inputs import overwrite_bytes
from job_files import FOLDER, OUT, check, read, save
from results import assert_same_bits, compute
from trial import IN_ORDER, computed, run, tool

FRAME = 9000
# 24 positions, in 12 units.
ROWS = ["rows", "in.h5::/data", "--unit-size", 2]


def sums_files():
    return sorted(FOLDER.glob("*.sums"))


@pytest.fixture
def data():
    return save("in.h5", np.random.default_rng(1).integers(1, 1000, (24, FRAME), "i2"))


def test_large_sums_are_right_and_take_a_file_a_rank(data, ranks):
    run(*ROWS, "--checkpoint-interval", 0, ranks=ranks)
    check(expect_rows(data))
    assert 1 <= len(sums_files()) <= (ranks or 1)
    with h5py.File(OUT) as file:
        assert file.attrs["shardwise_format"] == 3
    tool("verify")


def test_small_sums_take_a_file_for_each_attempt():
    data = save("in.h5", np.ones((24, 5)))
    run(*ROWS, *IN_ORDER, error=[12], status=1)
    (first,) = sums_files()
    run(*ROWS, *IN_ORDER)
    check(expect_rows(data))
    assert len(sums_files()) == 2 and first.exists()


def test_status_and_verify_keep_up_with_a_job_that_replaces_its_sums():
    np.save("in.npy", np.ones((100_000, 2), "u1"))
    job = launch.Started("run", "sum", "in.npy", "-o", OUT, "--unit-size=1", *IN_ORDER)
    try:
        launch.wait_until(sums_files)
        done = []
        for _ in range(15):
            done.append(tool("status").json["done"])
            tool("verify")
    finally:
        job.kill()
    assert done == sorted(done) and done[0] < done[-1]


def test_the_disk_does_not_grow_with_the_attempts(data):
    for at in range(2, 24, 2):
        run(*ROWS, *IN_ORDER, sigkill=[at], status=-9)
        assert computed() == list(range(at - 2, at + 2)) and len(sums_files()) == 1
    run(*ROWS)
    assert computed() == [22, 23] and len(sums_files()) == 1
    check(expect_rows(data))


def test_fewer_ranks_take_up_the_files_of_more(data):
    run(*ROWS, *IN_ORDER, error=[4, 12, 20], ranks=3, status=1)
    done = tool("status").json["done"]
    run(*ROWS)
    assert len(computed()) == 24 - done < 24 and len(sums_files()) == 1
    check(expect_rows(data))


@pytest.mark.parametrize("ranks", [None, 3])
def test_failed_positions_stay_out_until_they_are_redone(data, ranks):
    run(*ROWS, "--keep-going", fail=[3, 4, 17], error=[10], ranks=ranks, status=3)
    check(expect_rows(data, failed=[3, 4, 10, 11, 17]))
    run(*ROWS, "--retry-failed", fail=[4], status=3)
    assert computed() == [2, 3, 4, 5, 10, 11, 16, 17]
    check(expect_rows(data, failed=[4]))
    run(*ROWS, "--retry-failed", "--gain", 2, ranks=ranks)
    expected = expect_rows(data)
    expected["scaled"][4] *= 2
    check(expected)
    tool("verify")


def test_status_leaves_the_sums_unread_and_the_merge_finds_their_damage(data):
    run(*ROWS, *IN_ORDER, error=[20], status=1)
    (file,) = sums_files()
    overwrite_bytes(file, 100)
    assert tool("status").json["done"] == 20
    run(*ROWS)
    assert computed() == list(range(24))
    check(expect_rows(data))
    assert not file.exists()


@pytest.mark.parametrize("harm", ["flipped", "cut", "removed"])
def test_lost_sums_are_computed_again(data, harm):
    run(*ROWS, "--merge=none", ranks=2)
    (FOLDER / "reduced.h5").unlink()
    file = sums_files()[0]
    if harm == "flipped":
        overwrite_bytes(file, 100)
        assert file.name in str(tool("verify", status=1).json["problems"])
    else:
        file.unlink() if harm == "removed" else file.write_bytes(file.read_bytes()[:-9])
    run(*ROWS)
    assert 0 < len(computed()) < 24
    check(expect_rows(data))
    tool("verify")


@pytest.mark.parametrize("process", ["sum", "stats"])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_the_same_bits_however_the_job_is_run(process, dtype):
    rng = np.random.default_rng(2)
    values = rng.random((40, 300, 150)) * 10.0 ** rng.uniform(-8, 4.8, (40, 1, 1))
    values = save("in.h5", values.astype(dtype), chunks=(1, 300, 150))
    job = [process, "in.h5", "--signal-axes=1,2"]
    first = compute(*job, "--threads", 1)
    name, expected = ("total", np.sum) if process == "sum" else ("std", np.std)
    np.testing.assert_allclose(first[name], expected(values.astype("f8"), 0), rtol=1e-12)
    assert sums_files()
    assert_same_bits(first, compute(*job, "--threads", 3, "--checkpoint-interval", 0))
    assert_same_bits(first, compute(*job, ranks=3))


@pytest.mark.parametrize("dtype", "i1 u1 i2 u2 i4 u4".split())
def test_statistics_of_counts_are_exact_at_the_limits_of_the_type(dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(3).integers(limits.min, limits.max, (70, 1100), dtype, True)
    values[:, :3] = limits.min, limits.max, limits.max
    values[::2, 2], values[:, 3] = limits.min, limits.max - np.arange(70) % 2
    mask = save("mask.h5", np.arange(70) % 7 != 2)
    rows = save("in.h5", values)[mask]
    found = compute("stats", "in.h5", "--mask", "mask.h5", "--unit-size", 9)
    # Python's integers do not round.
    sums, squares, count = rows.astype(object).sum(0), (rows.astype(object) ** 2).sum(0), len(rows)
    spread = np.sqrt((squares * count - sums**2).astype(float)) / count
    np.testing.assert_array_equal(found["mean"], sums.astype(float) / count)
    np.testing.assert_array_equal(found["std"], spread)
    np.testing.assert_array_equal(found["min"], rows.min(0), strict=True)
    np.testing.assert_array_equal(found["max"], rows.max(0), strict=True)


def test_large_integer_sums_carry_and_say_when_they_overflow():
    values = np.ones((6, 40_000), "i8")
    values[:, 7] = 2**62, 2**62, 2**62, -(2**62), -(2**62), 5
    save("in.h5", values)
    assert compute("sum", "in.h5", "--unit-size=1")["total"][6:9].tolist() == [6, 2**62 + 5, 6]
    failed = launch.run("run", "sum", "in.h5", "--select=:3", "-o", "no.h5", status=1)
    assert f"'total' is {3 * 2**62} at (7,)" in failed.stderr


@pytest.mark.measures_memory
@pytest.mark.parametrize("ranks", [None, 2])
def test_a_refusal_names_a_limit_that_will_do(ranks):
    save("in.h5", np.ones((4, 1024, 1024), "u1"))
    job = ["plan", "stats", "in.h5", "--signal-axes=1,2"]
    # The margin is found with a small job, since a large build leaves this one too little room.
    refused = launch.run(
        *job, launch.tight("sum", "in.h5", room=30, ranks=ranks), ranks=ranks, status=1
    )
    enough = re.search(r"\((\d+M) will do\)", refused.stderr)[1]
    launch.run(*job, "--max-memory", enough, ranks=ranks)


@pytest.mark.measures_memory
@pytest.mark.parametrize(("process", "room"), [("sum", 64), ("stats", 136)])
@pytest.mark.slow
def test_frames_of_two_megapixels_stay_under_the_limit(process, room):
    frame = np.random.default_rng(4).integers(0, 9, (1024, 2048), "u2")
    save("in.h5", np.stack([frame, 3 * frame] * 8), chunks=(1, 1024, 2048))
    job = [process, "in.h5", "--signal-axes=1,2"]
    limit = launch.tight(*job, room=room)
    report = launch.run("run", *job, limit, "--json", "-o", OUT).json
    assert report["ranks"][0]["peak_memory_bytes"] <= int(limit.split("=")[1])
    name, times = ("total", 32) if process == "sum" else ("std", 1)
    np.testing.assert_array_equal(read()[name], times * frame)


@pytest.mark.parametrize("dtype", ["u1", "i4", "i8", "f4"])
def test_sum_of_frames_whose_rows_the_engine_adds(dtype):
    frames = np.random.default_rng(2).integers(0, 100, (3, (1 << 21) + 5)).astype(dtype)
    np.save("in.npy", frames)
    np.save("mask.npy", [True, False, True])
    sums = compute("sum", "in.npy", "--mask=mask.npy", "--unit-size=3")
    np.testing.assert_array_equal(sums["total"], frames[::2].sum(0, "f8"))
    np.testing.assert_array_equal(sums["map"][::2], frames[::2].sum(1, "f8"))
