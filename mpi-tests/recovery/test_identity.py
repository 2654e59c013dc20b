"""Telling one job from another: by what it computes, and by the versions of its inputs."""

import os
import re
import shutil
from pathlib import Path

import h5py
import launch
import numpy as np
import pytest
import shardwise as sw
import trial
from expected import expect_rows
from job_files import FOLDER, OUT, check, read, save, save_input, snapshot
from numpy.testing import assert_array_equal
from trial import IN_ORDER, ROWS


def total(name, *flags, status=0, out=OUT):
    return launch.run("run", "sum", name, *flags, "-o", out, "--json", status=status)


def refusal(done):
    (message,) = trial.errors(done)
    assert "holds another job" in message and not re.search("hash|[0-9a-f]{16}", message)
    return message


def archived(path, values):
    """With the time that an archive gives to all its files."""
    Path(path).parent.mkdir(exist_ok=True)
    np.save(path, values)
    os.utime(path, (1_700_000_000, 1_700_000_000))


def frames(value):
    """They begin with a blank one."""
    return np.r_[np.zeros((1, 128, 128), "u2"), np.full((63, 128, 128), value, "u2")]


def test_a_twin_in_another_folder_is_told_by_a_single_value():
    first, second = frames(1), frames(1)
    second[40, 3, 5] = 2
    archived("a/scan.npy", first)
    archived("b/scan.npy", second)
    total("a/scan.npy")
    assert re.search(r"was \S+a/scan.npy.* now \S+b/scan", refusal(total("b/scan.npy", status=1)))
    assert_array_equal(read()["total"], first.sum((0, 1)))


@pytest.mark.parametrize("name", ["a/scan.npy", "b/scan.npy"])
def test_a_twin_is_told_when_the_original_is_gone(name):
    archived("a/scan.npy", frames(1))
    total("a/scan.npy")
    os.remove("a/scan.npy")
    archived(name, frames(2))
    assert "contents" in refusal(total(name, status=1))


def test_a_twin_of_an_aligned_input_is_told():
    save_input()
    for folder, last in [("a", 0), ("b", 1)]:
        other = np.zeros((60, 4000))
        other[-1, -1] = last
        archived(f"{folder}/other.npy", other)
    trial.run(*ROWS, "--other=a/other.npy")
    assert "aligned input 1 was" in refusal(trial.run(*ROWS, "--other=b/other.npy", status=1))


@pytest.mark.parametrize("move", [shutil.copytree, shutil.move, os.symlink])
def test_a_project_resumes_in_another_place(move):
    Path("a").mkdir()
    data = save("a/in.h5", np.arange(300).reshape(60, 5))
    trial.run(*ROWS, *IN_ORDER, error=[24], cwd="a", status=1)
    move("a", "b")
    assert trial.run(*ROWS, cwd="b").json["reused"] == 24
    check(expect_rows(data), "b/out.h5")


def test_a_change_among_many_files_is_narrowed_down():
    for number in range(100):
        archived(f"parts/{number:03}.npy", np.ones((1, 2, 2)))
    total("parts/*.npy")
    assert (FOLDER / "manifest.json").stat().st_size < 6000
    os.utime("parts/050.npy", (1, 1))
    assert "among the 4 from '048.npy' on" in refusal(total("parts/*.npy", status=1))


def test_a_mask_that_masks_nothing_is_no_mask():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=np.ones((5, 4), "u2"), chunks=(1, 4))
    np.save("all.npy", np.ones(5))
    np.save("some.npy", np.arange(5))
    total("in.h5")
    for flags in ["--absent=skip", "--mask=all.npy"]:
        assert total("in.h5", flags).json["reused"] == 5
    assert "excluded 0 position(s) and now excludes 1" in refusal(
        total("in.h5", "--mask=some.npy", status=1)
    )


@pytest.mark.parametrize("then", [[], ["--then=sum", "--signal-axes=0"]])
@pytest.mark.parametrize("first", [[], ["--then=sum", "--signal-axes=0"]])
def test_a_job_without_results_gives_way(first, then):
    data = save_input()
    trial.run(*ROWS, *IN_ORDER, *first, error=[0], status=1)
    trial.run(*ROWS, "--gain=2", *then)
    assert_array_equal(read()["total" if then else "scaled"], 2 * (data.sum(1) if then else data))
    assert not (FOLDER / "stages").exists()


def test_a_last_stage_without_results_gives_way_and_the_first_is_kept():
    data = save_input()
    job = ["copy", "in.h5::/data", "--then", "rows", "--signal-axes=0"]
    trial.run(*job, *IN_ORDER, error=[0], status=1)
    assert trial.run(*job, "--gain=2").json["chunks_decoded"] == 0
    assert_array_equal(read()["scaled"], 2 * data)


@pytest.mark.parametrize("then", [[], ["--then=sum", "--signal-axes=0"]])
def test_the_shards_of_a_deleted_output_give_way(then):
    data = save_input()
    trial.run(*ROWS, *then)
    OUT.unlink()
    trial.run(*ROWS, "--gain=2", *then)
    assert_array_equal(read()["total" if then else "scaled"], 2 * (data.sum(1) if then else data))
    trial.tool("verify")


def test_shards_that_were_never_merged_are_kept():
    save_input()
    trial.run(*ROWS)
    trial.run(*ROWS, "--overwrite", "--merge=virtual")
    before = snapshot()
    assert "'gain' was 1.0 and is now 2.0" in refusal(trial.run(*ROWS, "--gain=2", status=1))
    assert snapshot() == before


@pytest.mark.parametrize("then", [[], ["--then=sum", "--signal-axes=0"]])
@pytest.mark.parametrize("by", ["run", "merge"])
def test_shards_that_were_taken_up_without_their_output_are_kept(by, then):
    save_input()
    trial.run(*ROWS, *then)
    OUT.unlink()
    if by == "run":
        trial.run(*ROWS, *then, "--merge=virtual")
    else:
        trial.tool("merge", "--merge=virtual")
    before = snapshot()
    refusal(trial.run(*ROWS, "--gain=2", *then, status=1))
    assert snapshot() == before

    trial.tool("merge")
    OUT.unlink()
    trial.run(*ROWS, "--gain=2", *then)


def restore_a_backup_after(*flags, **options):
    """The copy has the size and time of the file that `--overwrite` discarded."""
    data = save_input()
    trial.run(*ROWS)
    shutil.copy2(OUT, "backup.h5")
    trial.run(*ROWS, "--gain=2", "--overwrite", *flags, **options)
    shutil.copy2("backup.h5", OUT)
    return data


@pytest.mark.parametrize("flags", [[], ["--merge=virtual"], ["--time-limit=0"]])
def test_a_restored_backup_is_neither_replaced_nor_taken_for_the_shards(flags):
    data = restore_a_backup_after(*flags, status=None)
    before = snapshot()
    export = ["export", "--result=scaled", "-o", "scaled.npy"]
    for command in [["merge"], ["merge", "--delete-shards"], ["status"], ["verify"], export]:
        assert f"another job than {FOLDER}" in refusal(trial.tool(*command, status=1))
    with pytest.raises(sw.Error, match="holds another job than"):
        sw.open(OUT)
    refusal(trial.run(*ROWS, "--gain=2", status=1))
    assert snapshot() == before

    FOLDER.rename("aside")
    trial.tool(*export)
    assert_array_equal(np.load("scaled.npy"), data)


@pytest.mark.parametrize("then", [[], ["--then=sum", "--signal-axes=0"]])
def test_a_restored_backup_can_be_overwritten(then):
    data = restore_a_backup_after()
    trial.run(*ROWS, "--gain=3", *then, "--overwrite")
    assert_array_equal(read()["total" if then else "scaled"], 3 * (data.sum(1) if then else data))


@pytest.mark.parametrize("flags", [[], ["--delete-shards"]])
def test_every_rerun_says_that_results_are_mixed(flags):
    save_input()
    assert "mixed" not in trial.run(*ROWS, fail=[5], status=3).stderr
    trial.run(*ROWS, "--gain=2", "--retry-failed", *flags)
    for gain in [1, 2]:
        said = trial.run(*ROWS, "--gain", gain).stderr
        assert "results are mixed" in said and "'gain' was 1.0 and is now 2.0" in said
