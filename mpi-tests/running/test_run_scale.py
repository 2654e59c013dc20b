"""Ranks that take over units, and jobs of many shards or positions."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from expected import expect_rows, expect_squares
from job_files import FOLDER, OUT, assert_same, check, read, save, save_input, shards
from launch import Started, wait_until
from trial import IN_ORDER, ROWS, calls, computed, run, start, tool


def held_until_the_rest_is_taken(*args, ranks, at, rest, **options):
    """One rank is stuck at position `at`, so only others can compute the positions `rest`."""
    Path("calls").unlink(missing_ok=True)
    job = start(*args, *IN_ORDER, ranks=ranks, hold=[at], **options)
    try:
        wait_until(lambda: set(rest) <= set(computed()), 60)
    except AssertionError:
        job.kill()
        raise
    return job


@pytest.mark.parametrize(("ranks", "busy"), [(2, 0), (3, 2), (5, 3)])
def test_idle_ranks_take_units_from_a_busy_one(ranks, busy):
    data = save_input(40 * ranks)
    first = 40 * busy
    rest = range(first + 8, first + 40)
    job = held_until_the_rest_is_taken(
        *ROWS, "--compression", "lzf", ranks=ranks, at=first, rest=rest
    )
    Path("gate").touch()
    report = job.wait().json
    check(expect_rows(data))
    assert computed() == list(range(len(data)))
    assert {rank for rank, positions in calls() if positions[0] in rest} - {busy}
    assert len(shards()) > ranks
    assert sum(rank["computed"] for rank in report["ranks"]) == len(data)
    tool("verify")


def test_a_kill_after_units_changed_hands_loses_and_repeats_nothing():
    data = save_input(80)
    job = held_until_the_rest_is_taken(*ROWS, ranks=2, at=4, rest=range(12, 80))
    wait_until(lambda: tool("status").json["done"] >= 72)
    job.kill()
    assert run(*ROWS).json["computed"] <= 8
    check(expect_rows(data))


def test_units_redone_for_their_outputs_add_nothing_in_other_hands():
    data = save_input(80)
    run(*ROWS, "--merge", "none")
    with h5py.File(shards()[0], "r+") as file:
        file["data/results/scaled"][...] = -1
    tool("verify", status=1)
    job = held_until_the_rest_is_taken(*ROWS, ranks=2, at=0, rest=range(8, 80))
    Path("gate").touch()
    job.wait()
    (FOLDER / "reduced.h5").unlink()
    run(*ROWS)
    check(expect_rows(data))


def test_many_shards_merge_under_a_low_open_file_limit():
    count, few_files = 250, ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    job = ["squares", "--shape", count, "--unit-size", 1]
    run(*job, "--merge", "none")
    # As if each of many attempts had committed one unit.
    (whole,) = shards()
    for unit in range(count):
        part = shutil.copy(whole, FOLDER / whole.name.replace("-000001-", f"-{unit + 2:06}-"))
        with h5py.File(part, "r+") as file:
            file["status"][...] = [slot == unit for slot in range(count)]
    whole.unlink()
    done = run(*job, "--threads", 8, prefix=few_files)
    assert calls() == []
    assert f"refers to {count} shards" in done.stderr and "ulimit -n" in done.stderr
    check(expect_squares([count]))
    OUT.unlink()
    for command in [["status"], ["verify"], ["merge", "--compression", "gzip", "--delete-shards"]]:
        Started(*command, OUT, program="trial", prefix=few_files).wait()
    assert_same(read(), expect_squares([count]))


@pytest.mark.parametrize(
    ("shape", "chunks", "unit", "compression", "most"),
    [
        ((7, 50, 2), (3, 2, 2), 12, "none", 7),
        ((8, 61, 2), (4, 3, 2), 6, "none", 10),
        ((5, 4, 40), (2, 2, 2), 8, "none", 20),
        ((4, 4003), (4, 2), 4, "lzf", 5),
    ],
)
def test_chunks_side_by_side_share_a_mapping_for_each_row(shape, chunks, unit, compression, most):
    data = save("in.h5", np.arange(np.prod(shape) * 3).reshape(*shape, 3), chunks=(*chunks, 3))
    run("rows", "in.h5", "--unit-size", unit, "--compression", compression)
    check(expect_rows(data))
    with h5py.File(FOLDER / "virtual.h5") as file:
        assert len(file["results/scaled"].virtual_sources()) <= most
    Started("run", "copy", f"{FOLDER}/virtual.h5::/results/scaled", "-o", "copy.h5").wait()
    np.testing.assert_array_equal(read("copy.h5")["data"], data)


def test_a_plan_for_many_ranks_needs_no_launcher():
    args = ["plan", "squares", "--shape", 10**9, "--unit-size", 10**4, "--max-memory", "4G"]
    many = ["--for-ranks", 1000, "--for-nodes", 125]
    plan = Started(*args, *many, "--json", program="trial").wait().json
    assert (plan["ranks"], plan["units"]) == (1000, 10**5)
    assert 400 << 20 < plan["memory_budget_bytes"] < 512 << 20
    refused = Started(*args, "--for-ranks", 2, "--for-nodes", 3, program="trial").wait(2)
    assert "each node needs a rank" in refused.stderr


def test_sixteen_ranks_are_exact():
    data = save_input(1000)
    run(*ROWS, ranks=16)
    check(expect_rows(data))
    assert computed() == list(range(1000))


def test_the_books_are_kept_per_unit_not_per_position():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", (100_000_000,), "u1", chunks=(1 << 20,))
    args = ["run", "copy", "in.h5::/data", "--signal-axes", "none", "-o", OUT, "--json"]
    assert Started(*args, "--time-limit", 0).wait(75).json["positions"] == 100_000_000
    assert (FOLDER / "manifest.json").stat().st_size < 20_000
    assert Started("plan", *args[1:]).wait().json["units"] < 1000
    assert tool("status").json["pending"] == 100_000_000
