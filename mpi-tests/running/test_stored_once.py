"""Large whole-job results go to the disk once, and are still there for whoever needs them."""

import os

import h5py
import numpy as np
import pytest
from inputs import overwrite_bytes
from job_files import FOLDER, OUT, assert_same, read, shards
from launch import run as shardwise


@pytest.fixture
def frames():
    frames = np.random.default_rng(2).normal(30, 5, (8, 400, 400)).astype("f4")
    np.save("in.npy", frames)
    return frames


def frames_job(process, *options, **launch):
    words = ["run", process, "in.npy", "--signal-axes=1,2", "--unit-size=2", "-o", OUT, "--json"]
    return shardwise(*words, *options, **launch).json


def done():
    return shardwise("status", OUT, "--json").json["done"]


def stored_bytes():
    files = [OUT.stat(), *(path.stat() for path in FOLDER.iterdir())]
    return sum({it.st_ino: it.st_size for it in files}.values())


def sums_bytes():
    return sum(path.stat().st_size for path in FOLDER.glob("*.sums"))


@pytest.mark.parametrize("process", ["sum", "stats"])
def test_a_short_job_stores_its_totals_once(frames, process):
    frames_job(process)
    found = read()
    name, expected = ("total", np.sum) if process == "sum" else ("std", np.std)
    np.testing.assert_allclose(found[name], expected(frames.astype("f8"), 0), rtol=1e-12)
    assert stored_bytes() < 1.1 * sum(values.nbytes for values in found.values())
    assert_same(read(FOLDER / "virtual.h5"), found)
    shardwise("verify", OUT)
    assert frames_job(process)["computed"] == 0


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        (["--checkpoint-interval=0"], None),
        (["--compression=gzip"], None),
        (["--chunks=100,100"], None),
        (["--delete-shards"], None),
        ([], 2),
    ],
    ids=str,
)
def test_other_ways_to_store_them_give_the_same_bits(frames, options, ranks):
    frames_job("sum")
    expected = read()
    frames_job("sum", "--overwrite", *options, ranks=ranks)
    assert_same(read(), expected)
    shardwise("verify", OUT)


def test_the_shards_outlive_an_output_that_is_moved_away(frames):
    frames_job("sum")
    expected = read()
    OUT.rename("kept.h5")
    assert_same(read(FOLDER / "virtual.h5"), expected)
    assert frames_job("sum")["computed"] == 0
    assert_same(read(), expected)


def test_an_output_that_is_moved_away_can_be_the_next_input(frames):
    frames_job("sum")
    OUT.rename("kept.h5")
    refused = shardwise("run", "sum", f"{FOLDER}/reduced.h5::/results/total", "-o", OUT, status=1)
    assert "reads as an input" in refused.stderr
    shardwise("run", "sum", "kept.h5::/results/total", "-o", OUT)
    np.testing.assert_allclose(read()["total"], frames.sum((0, 1), "f8"))
    np.testing.assert_allclose(read("kept.h5")["total"], frames.sum(0, "f8"))


@pytest.mark.parametrize("harm", ["flipped", "cut"])
@pytest.mark.parametrize(("options", "redone"), [([], 8), (["--checkpoint-interval=0"], 0)])
def test_damage_to_the_one_copy_is_mended(frames, harm, options, redone):
    frames_job("sum", *options)
    expected, middle = read(), OUT.stat().st_size // 2
    overwrite_bytes(OUT, middle) if harm == "flipped" else os.truncate(OUT, middle)
    shardwise("verify", OUT, status=1)
    assert frames_job("sum", *options)["computed"] == redone
    assert_same(read(), expected)
    shardwise("verify", OUT)


def test_an_error_before_the_results_are_stored_costs_no_work():
    np.save("in.npy", np.pad(np.full((8, 1, 1), 2**62), [(0, 0), (0, 399), (0, 399)]))
    job = ["run", "sum", "in.npy", "--signal-axes=1,2", "--unit-size=1", "-o", OUT]
    assert "does not fit" in shardwise(*job, status=1).stderr
    # A hollow file would not count without reduced.h5.
    assert done() == 8 and not (FOLDER / "reduced.h5").exists()


def test_without_its_results_a_hollow_file_leaves_the_work_pending(frames):
    frames_job("sum", "--merge=none")
    assert done() == 8 and sums_bytes() < 1000
    (FOLDER / "reduced.h5").unlink()
    assert done() == 0
    shardwise("verify", OUT)
    assert frames_job("sum", ranks=2)["computed"] == 8
    np.testing.assert_allclose(read()["total"], frames.sum(0, "f8"), rtol=1e-14)
    shardwise("verify", OUT)


def test_a_damaged_unit_is_redone_alone(frames):
    frames_job("sum", "--merge=none")
    (shard,) = shards()
    with h5py.File(shard) as file:
        offset = file["data/results/map"].id.get_offset()
    overwrite_bytes(shard, offset)
    assert frames_job("sum")["computed"] == 2
    np.testing.assert_allclose(read()["total"], frames.sum(0, "f8"), rtol=1e-14)
    np.testing.assert_allclose(read()["map"], frames.sum((1, 2), "f8"), rtol=1e-12)
