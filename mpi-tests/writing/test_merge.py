"""Ranks share a merge, and one that was stopped goes on from where it was."""

import os
import signal
from collections import Counter
from itertools import accumulate
from pathlib import Path

import h5py
import numpy as np
import pytest
from faults.shim import Command, attempt
from job_files import check, dumped, save, shards
from launch import run

JOB = Path("job")
OUT = JOB / "out.h5"


@pytest.fixture(autouse=True)
def job_folder(in_own_folder):
    JOB.mkdir()


def compute(shape, *options):
    """Leaves shards of a copy, and returns what the merged files must hold."""
    data = save("in.h5", np.random.default_rng(0).integers(0, 5000, shape, "u4"))
    run(*copy(*options), "--merge=none", cwd=JOB)
    return {"data": data, "status": np.ones(shape[:-1], "u1")}


def copy(*options):
    return ("run", "copy", "../in.h5", "-o", "out.h5", "--unit-size=8", *options)


def watched(*arguments, ranks=None, mode="", at=0):
    return attempt(Command(arguments, ranks=ranks), JOB.resolve(), mode, at)


def merged_bytes(call):
    is_merged = call.path.parent == JOB.resolve() or call.path.match("draft-*.results")
    return len(call.data) if is_merged else 0


def shares(ended):
    """What part of the monolithic file each process wrote."""
    assert ended.status == 0, ended.stderr
    written = Counter()
    for call in filter(merged_bytes, ended.calls):
        written[call.process] += len(call.data)
    return [count / written.total() for count in written.values()]


@pytest.mark.parametrize(
    ("stored", "merged"), [("none", "none"), ("lzf", "lzf"), ("none", "gzip:1"), ("lzf", "none")]
)
def test_none_of_four_ranks_writes_more_than_two_fifths(stored, merged):
    expected = compute((30, 37, 1000), f"--compression={stored}")
    found = shares(watched("merge", "out.h5", f"--compression={merged}", ranks=4))
    assert len(found) == 4 and max(found) < 0.4
    check(expected, OUT)
    if merged != "lzf":
        np.testing.assert_array_equal(dumped(OUT, "data", "u4"), expected["data"].ravel())
    assert run("verify", OUT, "--json", ranks=3).json["problems"] == []


def test_a_run_shares_its_merge_too():
    expected = compute((1100, 1000))
    found = shares(watched(*copy("--overwrite", "--delete-shards"), ranks=4))
    assert len(found) == 4 and max(found) < 0.4
    assert os.listdir(JOB) == ["out.h5"]
    with h5py.File(OUT) as file:
        np.testing.assert_array_equal(file["results/data"], expected["data"])


@pytest.mark.parametrize("command", [copy(), ("merge", "out.h5")])
def test_a_single_writer(command):
    expected = compute((1100, 1000))
    assert shares(watched(*command, "--single-writer", ranks=3)) == [1]
    check(expected, OUT)


@pytest.mark.parametrize(
    ("mode", "compression", "ranks", "later_ranks"),
    [("stop", "none", None, 3), ("kill", "none", 2, None), ("stop", "lzf", 3, 2)],
)
def test_a_merge_that_ends_at_seven_tenths_writes_at_most_half_again(
    mode, compression, ranks, later_ranks
):
    expected = compute((2300, 1000))
    merge = ("merge", "out.h5", f"--compression={compression}")
    written = list(accumulate(map(merged_bytes, watched(*merge, ranks=ranks).calls)))
    for path in [OUT, JOB / "out.h5.shards/virtual.h5"]:
        path.unlink()
    at = next(at for at, count in enumerate(written, 1) if count >= 0.7 * written[-1])

    ended = watched(*merge, ranks=ranks, mode=mode, at=at)
    assert ended.status in ([75] if mode == "stop" else [128 + signal.SIGKILL, signal.SIGKILL])
    assert not OUT.exists()
    assert run("status", OUT, "--json").json["merged_bytes"] > expected["data"].nbytes / 2

    rerun = watched(*merge, ranks=later_ranks)
    assert rerun.status == 0 and "resuming the merge" in rerun.stderr
    assert sum(map(merged_bytes, rerun.calls)) < written[-1] / 2
    check(expected, OUT)
    assert sorted(os.listdir(JOB)) == ["out.h5", "out.h5.shards"]


def stop_half_way(*arguments):
    calls = watched(*arguments).calls
    OUT.unlink()
    assert watched(*arguments, mode="stop", at=len(calls) // 2).status == 75
    [draft] = JOB.glob(".*.part")
    return draft


@pytest.mark.parametrize("change", ["cut short", "removed", "no journal", "other compression"])
def test_a_draft_that_does_not_serve_is_made_again(change):
    expected = compute((2300, 1000))
    draft = stop_half_way("merge", "out.h5")
    match change:
        case "cut short":
            os.truncate(draft, 1 << 20)
        case "removed":
            draft.unlink()
        case "no journal":
            (JOB / "out.h5.shards/merge.journal").unlink()
    options = ["--compression=lzf"] if change == "other compression" else []
    assert "resuming" not in run("merge", OUT, *options).stderr
    check(expected, OUT)
    assert sorted(os.listdir(JOB)) == ["out.h5", "out.h5.shards"]


def test_the_draft_of_an_overwritten_job_is_not_used():
    expected = compute((2300, 1000))
    stop_half_way("merge", "out.h5")
    expected["data"] = save("in.h5", expected["data"] + 1)
    run(*copy("--overwrite"), cwd=JOB)
    check(expected, OUT)
    assert sorted(os.listdir(JOB)) == ["out.h5", "out.h5.shards"]


def test_damage_that_another_rank_finds_is_reported_once_and_mended():
    expected = compute((1100, 1000))
    [shard] = shards(JOB / "out.h5.shards")
    with h5py.File(shard, "r+") as file:
        file["data/results/data"][-1] += 1
    for command in ["merge", "verify"]:
        assert run(command, OUT, ranks=3, status=1).stderr.count("shardwise: error:") == 1
    assert run(*copy("--json"), cwd=JOB, ranks=3).json["computed"] == 4
    check(expected, OUT)
