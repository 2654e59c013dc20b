"""Files that go missing or bad: `verify` names them, and a rerun recomputes only what was lost."""

import os
import random
import shutil
from pathlib import Path

import h5py
import pytest
from expected import expect_rows
from job_files import FOLDER, OUT, assert_same, check, read, save_input, shards
from trial import IN_ORDER, ROWS, calls, computed, errors, run, tool

SECOND_SHARD = list(range(20, 40))


def three_shards(*args, **faults):
    """Of positions 0 to 19, 20 to 39 and 40 to 59."""
    for stop in [20, 40]:
        run(*ROWS, *IN_ORDER, error=[stop], status=1, **faults)
    run(*ROWS, *IN_ORDER, *args, status=3 if faults else 0, **faults)
    return shards()


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), offset)


def flip_in(path, dataset, fraction=0.25):
    """By default in the third unit of the second shard, and the second of the third."""
    with h5py.File(path) as file:
        stored = file[dataset].id
        if file[dataset].chunks:
            chunk = stored.get_chunk_info(int(stored.get_num_chunks() * fraction))
            offset = chunk.byte_offset + chunk.size // 2
        else:
            offset = stored.get_offset() + int(file[dataset].nbytes * fraction)
    flip(path, offset)


def sums_of(shard):
    (file,) = FOLDER.glob(f"{shard.name}.*.sums")
    return file


DAMAGE = {
    "missing": (Path.unlink, SECOND_SHARD),
    "emptied": (lambda path: os.truncate(path, 0), SECOND_SHARD),
    "truncated": (lambda path: os.truncate(path, path.stat().st_size - 9), SECOND_SHARD),
    "list of units": (lambda path: flip_in(path, "units"), SECOND_SHARD),
    "result": (lambda path: flip_in(path, "data/results/scaled"), list(range(28, 32))),
    "ledger": (lambda path: flip_in(path, "ledger"), list(range(28, 32))),
    "status": (lambda path: flip_in(path, "status"), list(range(28, 32))),
    "sums": (lambda path: flip(sums_of(path), 0), SECOND_SHARD),
    "index of sums": (lambda path: os.truncate(sums_of(path), 40), SECOND_SHARD),
    "missing sums": (lambda path: sums_of(path).unlink(), SECOND_SHARD),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_verify_names_a_damaged_shard_and_a_rerun_recomputes_only_what_was_lost(kind):
    data, (damage, lost) = save_input(), DAMAGE[kind]
    shard = three_shards("--merge", "virtual")[1]
    damage(shard)
    named = "positions [28:32]" if kind == "status" else shard.name
    problems = errors(tool("verify", status=1))
    assert problems and all(named in problem for problem in problems)
    (FOLDER / "reduced.h5").unlink()
    run(*ROWS)
    assert computed() == lost
    check(expect_rows(data))
    tool("verify")


@pytest.mark.parametrize(
    ("ranks", "compression", "merge"),
    [(None, "none", "virtual"), (None, "lzf", "both"), (3, "none", "both")],
)
def test_a_merge_finds_damage_by_itself(ranks, compression, merge):
    data = save_input()
    shard = three_shards("--merge", "none", "--compression", compression)[2]
    flip_in(shard, f"{'data' if compression == 'none' else 'sealed'}/results/scaled")
    run(*ROWS, "--merge", merge, "--compression", compression, ranks=ranks)
    assert computed() == list(range(44, 48))
    for path in [FOLDER / "virtual.h5", *Path().glob("out.h5")]:
        assert_same(read(path), expect_rows(data))


def test_the_merge_command_publishes_nothing_damaged():
    save_input()
    shard = three_shards("--merge", "none")[0]
    flip_in(shard, "data/results/index")
    (message,) = errors(tool("merge", "--delete-shards", status=1))
    assert shard.name in message and shard.exists()
    assert not OUT.exists() and not (FOLDER / "virtual.h5").exists()


def test_a_unit_that_is_redone_for_its_outputs_and_fails_leaves_the_sums():
    data = save_input()
    flip_in(three_shards("--merge", "none")[1], "data/results/scaled")
    run(*ROWS, fail=[29], status=3)
    check(expect_rows(data, failed=[29]))
    run(*ROWS, "--retry-failed")
    check(expect_rows(data))
    tool("verify")


def test_a_damaged_unit_with_failures_is_counted_as_it_comes_out_the_second_time():
    data = save_input()
    flip_in(three_shards("--merge", "none", fail=[21, 29])[1], "data/results/scaled")
    run(*ROWS, fail=[21, 30], status=3)
    check(expect_rows(data, failed=[21, 30]))


@pytest.mark.parametrize(
    ("path", "dataset"),
    [
        (OUT, "results/scaled"),
        (OUT, "results/mean"),
        (OUT, "status"),
        (OUT, "shardwise/record"),
        (FOLDER / "reduced.h5", "results/total"),
        (FOLDER / "virtual.h5", "shardwise/record"),
    ],
    ids=str,
)
def test_a_damaged_merged_file_is_named_and_made_again(path, dataset):
    data = save_input()
    run(*ROWS)
    flip_in(path, dataset)
    (problem,) = errors(tool("verify", status=1))
    assert str(path) in problem
    report = run(*ROWS).json
    assert calls() == [] and report["monolithic_file"] and report["virtual_file"]
    check(expect_rows(data))
    tool("verify")


@pytest.mark.parametrize("dataset", ["results/scaled", "shardwise/record"])
def test_a_damaged_monolithic_file_with_no_shards_is_computed_again_or_refused(dataset):
    data = save_input()
    run(*ROWS, "--delete-shards")
    flip_in(OUT, dataset)
    assert "out.h5" in tool("verify", status=1).stderr
    if dataset == "shardwise/record":
        assert "--overwrite" in run(*ROWS, status=1).stderr
    else:
        run(*ROWS)
        check(expect_rows(data))


def test_shards_are_not_deleted_for_a_damaged_monolithic_file():
    data = save_input()
    run(*ROWS)
    flip_in(OUT, "results/scaled")
    run(*ROWS, "--delete-shards", status=None)
    run(*ROWS, "--delete-shards")
    assert calls() == [] and not FOLDER.exists()
    assert_same(read(), expect_rows(data))


def test_a_damaged_manifest_is_mended():
    data = save_input()
    run(*ROWS, *IN_ORDER, error=[20], status=1)
    flip(FOLDER / "manifest.json", 300)
    assert "manifest.json" in tool("verify", status=1).stderr
    assert run(*ROWS).json["computed"] == 40
    check(expect_rows(data))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_no_flipped_bit_in_a_shard_gives_a_wrong_number(compression):
    expected, rng = expect_rows(save_input()), random.Random(3)
    run(*ROWS, "--merge", "none", "--compression", compression)
    (shard,) = shards()
    (FOLDER / "reduced.h5").unlink()
    FOLDER.rename("sound")
    used = [at for at, byte in enumerate(Path("sound", shard.name).read_bytes()) if byte]
    for offset in rng.sample(used, int(os.environ.get("SHARDWISE_TEST_SEEDS", 15))):
        shutil.copytree("sound", FOLDER)
        flip(shard, offset, rng.randrange(8))
        run(*ROWS, "--compression", compression)
        assert_same(read(), expected)
        try:
            assert_same(read(FOLDER / "virtual.h5"), expected)
        except OSError:
            # A chunk index has no checksum, and h5py may refuse one that shardwise reads rightly.
            assert compression != "none"
        shutil.rmtree(FOLDER)
        OUT.unlink()
