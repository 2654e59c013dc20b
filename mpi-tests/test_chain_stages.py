"""Chains whose positions change, and so have several stages."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import trial
from inputs import sample
from job_files import FOLDER, read, save_input, snapshot
from launch import run
from numpy.testing import assert_array_equal
from results import compute, save

# The first stage has 60 positions and the second has 5.
ACROSS = ["--then", "rows", "--gain", 2, "--signal-axes", 0]
TWO = [*trial.ROWS, *trial.IN_ORDER, *ACROSS]


def test_three_stages_leave_only_the_last_ones_results(ranks):
    frames = sample((12, 8, 6), "u2")
    steps = ["--then", "bin", "--factor=3,1", "--signal-axes=0,2", "--then", "copy"]
    steps += ["--then", "sum", "--signal-axes=0", "--also", "stats"]
    found = compute("bin", save(frames), "--factor=2", *steps, ranks=ranks)
    binned = frames.reshape(4, 3, 4, 2, 3, 2).sum((1, 3, 5)).transpose(1, 0, 2)
    assert_array_equal(found["map"], binned.sum(0))
    assert_array_equal(found["stats_max"], binned.max((1, 2)))
    assert not (FOLDER / "stages").exists()
    run("verify", "out.h5")


def test_blocks_begin_and_end_a_stage():
    data = save_input()
    trial.run("copy", "in.h5", "--then", "tiles", "--block=7,2", "--then", "sum")
    assert_array_equal(read()["map"], data.sum(1))


def test_a_packed_copy_keeps_its_meaning():
    source = save(sample((3, 4), "i2"))
    with h5py.File("data.h5", "r+") as file:
        file["data"].attrs["scale_factor"] = 0.5
    assert_array_equal(
        compute("copy", source, "--then", "sum")["map"], sample((3, 4)).astype(int).sum(1) / 2
    )


def test_a_rerun_goes_on_in_the_stage_where_it_stopped():
    data = save_input()
    assert trial.run(*TWO, sigusr1=[21], status=75).json["state"] == "partial"
    status = trial.tool("status").json
    assert (status["state"], status["process"], status["done"]) == ("partial", "rows (stage 1)", 24)
    assert "has no results yet" in trial.tool("verify", status=1).stderr
    assert "an unfinished chain" in trial.run(*trial.ROWS, status=1).stderr

    trial.run(*TWO, sigkill=[4], status=-9)
    assert trial.computed() == [*range(5), *range(24, 60)]
    trial.run(*TWO)
    assert trial.computed() == [4]
    assert_array_equal(read()["scaled"], 2 * data)
    with h5py.File("out.h5") as file:
        assert file.attrs["process"] == "rows then rows"
        assert file.attrs["input"].endswith("in.h5::/data")


@pytest.mark.parametrize("flags", [[], ["--delete-shards"]])
def test_a_complete_chain_is_not_computed_again_and_knows_what_it_read(flags):
    save_input()
    Path("other").mkdir()
    save(np.zeros(60), "dark")
    with h5py.File("other/dark.h5", "w") as file:
        file["dark"] = np.ones(60)
    job = [*TWO, *flags, "--dark"]
    trial.run(*job, "dark.h5")
    assert FOLDER.exists() != bool(flags)
    before = snapshot()
    assert trial.run(*job, "dark.h5").json["state"] == "complete"
    plan = run("plan", *job, "dark.h5", "-o", "out.h5", "--json", program="trial").json
    assert plan["pending"] == 0
    assert (
        "in stage 2, side input 1 has other values"
        in trial.run(*job, "other/dark.h5", status=1).stderr
    )
    assert "'2.rows.gain' was 2.0" in trial.run(*job, "dark.h5", "--gain=3", status=1).stderr
    assert "--select was" in trial.run(*job, "dark.h5", "--select=::-1", status=1).stderr
    assert (trial.computed(), snapshot()) == ([], before)
    os.utime("in.h5", (1, 1))
    assert "the input's file 'in.h5'" in trial.run(*job, "dark.h5", status=1).stderr


def test_overwrite_discards_the_old_results_before_the_first_stage():
    save_input()
    trial.run(*TWO)
    trial.run(*TWO, "--overwrite", sigkill=[30], status=-9)
    assert not Path("out.h5").exists()
    trial.run(*TWO)
    assert {0, 59} <= set(trial.computed())
    refusal = trial.run(*TWO, "--overwrite", out="in.h5", status=1).stderr
    assert "would replace" in refusal and Path("in.h5").exists()


def test_failures_in_an_earlier_stage_hold_the_next_back():
    data = save_input()
    assert "1 position(s) failed in stage 1" in trial.run(*TWO, fail=[7], status=1).stderr
    assert trial.tool("failures").json["failures"][0]["position"] == [7]
    trial.run(*TWO, "--retry-failed")
    assert_array_equal(read()["scaled"], 2 * data)


def test_one_plan_covers_all_stages(tmp_path):
    job = ["plan", "copy", save(sample((300, 40, 50))), "--signal-axes=1,2", "-o", "out.h5"]
    job += ["--then", "bin", "--factor=2", "--signal-axes=0,2"]
    assert (
        "next stage bin on the result 'data', positions (40,), signal (300, 50)" in run(*job).stdout
    )
    assert run(*job, "--json").json["disk_bytes"] > 300 * 40 * 50 * 4 * 1.5
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("steps", "status", "cause"),
    [
        ("--then com --signal-axes 0", 1, "com needs frames of two axes"),
        ("--then sum --signal-axes 0,1 --max-memory 200M", 1, "not enough memory"),
        ("--also sum --then stats --signal-axes 0", 2, "only after the last such step"),
    ],
)
def test_a_later_stage_that_cannot_work_is_refused_before_any_work(steps, status, cause, tmp_path):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", (20_000, 4000), "f4")
    job = ["run", "copy", "in.h5", "-o", "out.h5", "--absent=fill", *steps.split()]
    assert cause in run(*job, status=status).stderr
    assert not list(tmp_path.glob("out*"))
