"""Jobs whose units cut across the chunks: series in time from a stack of frames."""

import os
from pathlib import Path

import h5py
import launch
import numpy as np
import pytest
import trial
from expected import expect_rows
from inputs import overwrite_bytes, spoil_chunk
from job_files import FOLDER, OUT, assert_same, read, save
from launch import tight

SHAPE = FRAMES, _, _ = 96, 64, 1024
SERIES = ["in.h5::/data", "--signal-axes=0", "--threads=1"]


def save_frames(shape=SHAPE, dtype="f8", **storage):
    values = np.random.default_rng(1).integers(0, 4, shape).astype(dtype)
    return save("in.h5", values, **{"chunks": (1, *shape[1:]), "compression": "lzf"} | storage)


def summed(*options, status=0, ranks=None):
    limit = tight("sum", *SERIES, ranks=ranks)
    words = ["run", "sum", *SERIES, limit, "-o", OUT, "--json", *options]
    return launch.run(*words, status=status, ranks=ranks)


def assert_sums(values):
    found = read()
    np.testing.assert_array_equal(found["map"], values.sum(0))
    np.testing.assert_array_equal(found["total"], values.sum((1, 2)))


def leftovers():
    return list(Path().rglob("*scratch*"))


@pytest.mark.measures_memory
@pytest.mark.parametrize("ranks", [None, 3])
def test_each_chunk_is_decoded_once_inside_the_limit(ranks):
    values = save_frames()
    limit = tight("sum", *SERIES, ranks=ranks)
    report = launch.run("run", "sum", *SERIES, limit, "-o", OUT, "--json", ranks=ranks).json
    assert FRAMES - 1 <= report["chunks_decoded"] <= FRAMES
    assert sum(rank["peak_memory_bytes"] for rank in report["ranks"]) <= int(limit.split("=")[1])
    assert_sums(values)
    assert not leftovers()


def test_plan_shows_the_pass_and_it_can_be_declined():
    values = save_frames()
    words = ["plan", "sum", *SERIES, tight("sum", *SERIES)]
    plan = launch.run(*words, "--json").json
    assert plan["decodes_per_chunk"] == 1
    assert (
        values.nbytes <= plan["scratch_bytes"] <= 1.01 * values.nbytes <= 1.01 * plan["disk_bytes"]
    )
    assert "re-slicing first, through 48.0 MiB of scratch space" in launch.run(*words).stdout
    direct = launch.run(*words, "--no-reslice", "--json").json
    assert direct["scratch_bytes"] == 0 and direct["decodes_per_chunk"] > 2
    assert summed("--no-reslice").json["chunks_decoded"] > 2 * FRAMES
    assert_sums(values)


@pytest.mark.parametrize("options", [["--signal-axes=1,2"], ["--signal-axes=0"]], ids=str)
def test_there_is_no_pass_where_chunks_are_decoded_once_anyway(options):
    save_frames()
    assert launch.run("plan", "sum", "in.h5", *options, "--json").json["scratch_bytes"] == 0


def test_a_selection_and_a_mask():
    values = save_frames((80, 96, 1024), chunks=(2, 96, 600))
    mask = save("mask.h5", np.random.default_rng(2).random(values.shape[1:]) < 0.9)
    done = summed("--select=::-1,5:,3:1000", "--mask=mask.h5")
    assert "re-sliced" in done.stderr
    kept = np.where(mask, values, np.nan)[::-1, 5:, 3:1000]
    np.testing.assert_array_equal(read()["map"], kept.sum(0))
    np.testing.assert_array_equal(read()["total"], np.nansum(kept, (1, 2)))


def test_blocks_get_their_halos():
    save_frames(dtype="i8")
    job = ["tiles", "in.h5", "--block=96,4,512", "--halo=0,1,2", "--edge=reflect", "--threads=1"]
    trial.run(*job, "--no-reslice", out="direct.h5")
    assert "re-sliced" in trial.run(*job, tight(*job, program="trial", room=12)).stderr
    assert_same(read(), read("direct.h5"))


class Stopped:
    """A job of programs/trial.rs that has re-sliced its input, and then met an error."""

    def __init__(self, *options):
        self.values = save_frames((6144, 16, 64))
        self.job = ["rows", *SERIES, "--unit-size=16"]
        self.limit = tight(*self.job, program="trial")
        trial.run(*self.job, self.limit, *options, error=[600], status=1)
        self.slabs = sorted(Path().rglob("slab-*"))
        assert len(self.slabs) == trial.tool("status").json["resliced_slabs"] > 2
        assert f"{len(self.slabs)} slab(s) of the input" in launch.run("status", OUT).stdout

    def finish(self, *options):
        done = trial.run(*self.job, self.limit, *options)
        assert_same(read(), expect_rows(self.values, signal_axes=[0]))
        assert not leftovers()
        return done


def test_a_resume_decodes_only_the_slabs_that_are_missing():
    stopped = Stopped()
    stopped.slabs[1].unlink()
    assert 0 < stopped.finish().json["chunks_decoded"] < 6144 / 2


@pytest.mark.parametrize("threads", [1, 2])
def test_a_resume_goes_on_where_the_program_seems_a_step_larger(threads):
    values, step = save_frames((6144, 16, 64)), 4 << 20
    job = ["rows", *SERIES[:2], "--unit-size=16"]
    limit = int(tight(*job, program="trial", room=10).partition("=")[2])
    first = trial.run(*job, "--threads=1", f"--max-memory={limit}", sigusr1=[600], status=75)
    min(Path().rglob("slab-*")).unlink()
    second = trial.run(*job, f"--threads={threads}", f"--max-memory={limit - step}")
    assert_same(read(), expect_rows(values, signal_axes=[0]))
    before, after = (it.json["ranks"][0]["memory_budget_bytes"] for it in [first, second])
    if before - after > step:
        pytest.skip("the program's own size has moved by another step")
    assert "starts again" not in second.stderr and second.json["chunks_decoded"] < 6144 / 2


def test_damaged_scratch_space_changes_no_result():
    stopped = Stopped()
    overwrite_bytes(stopped.slabs[0], stopped.slabs[0].stat().st_size - 99)
    os.truncate(stopped.slabs[1], 5000)
    assert "so the input is decoded again" in stopped.finish().stderr


def test_a_chosen_folder_is_remembered_and_left_empty():
    Path("fast").mkdir()
    stopped = Stopped("--scratch=fast")
    assert {slab.parts[0] for slab in stopped.slabs} == {"fast"}
    assert stopped.finish().json["chunks_decoded"] == 0
    assert os.listdir("fast") == []


def test_a_pass_that_starts_again_says_so():
    Path("fast").mkdir()
    assert "so it starts again" in Stopped().finish("--scratch=fast").stderr


def test_an_overwrite_does_not_use_the_old_inputs_slabs():
    stopped = Stopped()
    stopped.values = save("in.h5", stopped.values + 1, chunks=(1, 16, 64), compression="lzf")
    stopped.finish("--overwrite")


def test_a_damaged_chunk_is_named_and_fails_only_the_units_that_need_it():
    values = save_frames(chunks=(1, 64, 512), compression="gzip", compression_opts=1)
    spoil_chunk("in.h5", 11, at=0.5)
    assert "the chunk at [5, 0:64, 512:1024]" in summed(status=1).stderr
    assert summed("--keep-going", status=3).json["failed"] == 64 * 512
    np.testing.assert_array_equal(read()["map"][:, :512], values.sum(0)[:, :512])


def test_too_little_space_is_refused_beforehand():
    # No chunk is written, so these 16 TiB take no room.
    shape = (1 << 17, 4096, 4096)
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", shape, "f8", chunks=(1, *shape[1:]), compression="lzf")
    words = ["run", "stats", *SERIES, "--unit-size=256", "--max-memory=2G", "-o", OUT]
    message = launch.run(*words, status=1).stderr
    assert "to re-slice the input: that needs 16." in message and "--scratch" in message
    assert not FOLDER.exists()


def test_the_scratch_folder_must_exist():
    save_frames()
    assert "there is no folder absent" in summed("--scratch=absent", status=2).stderr
    assert not FOLDER.exists()
