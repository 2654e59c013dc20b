"""Chains whose positions change, and so have several stages."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import trial
from inputs import sample
from job_files import FOLDER, assert_same, read, read_with_nan, save_input, snapshot
from launch import run
from numpy.testing import assert_array_equal
from results import compute, save

# The first stage has 60 positions and the second has 5.
ACROSS = ["--then", "rows", "--gain", 2, "--signal-axes", 0]
TWO = [*trial.ROWS, *trial.IN_ORDER, *ACROSS]
NO_PEAK = "rows: no peak"
SUMS = ["sum", "--signal-axes=0"]


def test_three_stages_leave_only_the_results(ranks):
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
        "in stage 2, side input 1 (other/dark.h5::/dark) has other values"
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


def by_files(out, *steps, **misbehaviour):
    """What `rows`, and then these steps on its `scaled`, give as two jobs."""
    trial.run(*trial.ROWS, "--overwrite", out="first.h5", status=None, **misbehaviour)
    run("run", steps[0], "first.h5::/results/scaled", *steps[1:], "-o", out, "--overwrite")
    earlier = {f"rows_{name}": it for name, it in read("first.h5").items()}
    del earlier["rows_scaled"], earlier["rows_status"]
    return earlier | read(out)


def listed(out="out.h5"):
    found = trial.tool("failures", out=out).json["failures"]
    return [(it.get("stage"), it["position"], it["reason"]) for it in found]


@pytest.mark.parametrize("out", ["out.h5", "out.zarr"])
def test_failed_positions_are_missing_to_the_next_stage_until_a_retry_mends_them(out):
    data, job = save_input(), [*trial.ROWS, "--then", *SUMS, "--delete-shards"]
    report = trial.run(*job, fail=[7, 30], out=out, status=3).json
    for status in report, trial.tool("status", out=out).json:
        assert status["state"] == "complete-with-failures"
        assert (status["failed"], status["failed_earlier"]) == (0, 2)
        assert [(it["stage"], it["reason"]) for it in status["failures"]] == [(1, NO_PEAK)]
    assert "2 failed in stage 1, the first at (7,): rows: no peak" in run("status", out).stdout
    assert listed(out) == [(1, [7], NO_PEAK), (1, [30], NO_PEAK)]
    assert_array_equal(read(out)["map"], np.delete(data, [7, 30], 0).sum(0))
    assert_same(read(out), by_files("second.h5", *SUMS, fail=[7, 30]))
    run("verify", out)

    assert trial.run(*job, out=out, status=3).json["computed"] == 0
    unmended = trial.run(*job, "--retry-failed", fail=[7, 30], out=out, status=3)
    assert unmended.json["computed"] == 0
    trial.run(*job, "--retry-failed", fail=[30], out=out, status=3)
    assert listed(out) == [(1, [30], NO_PEAK)]
    assert_array_equal(read(out)["map"], np.delete(data, 30, 0).sum(0))
    trial.run(*job, "--retry-failed", out=out)
    assert trial.computed() == [28, 29, 30, 31]
    trial.run(*job, out=f"sound-{out}")
    assert_same(read(out), read(f"sound-{out}"))
    assert listed(out) == [] and not Path(f"{out}.shards").exists()


def test_a_hook_error_and_failures_of_the_last_stage_are_told_apart():
    save_input()
    trial.run(*TWO, "--keep-going", fail=[2], error=[9], status=3)
    stages = [(stage, position) for stage, position, _ in listed()]
    assert stages[0] == (1, [2]) and (1, [9]) in stages and stages[-1] == (None, [2])


@pytest.mark.parametrize(("kill", "stage"), [(41, 1), ("finish", 1), (3, 2)])
def test_a_retry_that_is_killed_resumes_through_all_later_stages(kill, stage):
    save_input()
    job = [*TWO, "--then", "sum", "--signal-axes=1"]
    trial.run(*job, fail=[7, 41], status=3)
    trial.run(*job, "--retry-failed", sigkill=[kill], status=-9)
    status = trial.tool("status").json
    assert status["state"] == "partial" and status["process"].endswith(f"(stage {stage})")
    trial.run(*job, *["--retry-failed"] * (kill == 41))
    trial.run(*job, out="sound.h5")
    assert_same(read(), read("sound.h5"))


def test_a_retry_takes_other_parameters_but_no_other_chain():
    data = save_input()
    trial.run(*trial.ROWS, "--then", *SUMS, fail=[7], status=3)
    before = snapshot()
    other = [*trial.ROWS, "--then", "stats", "--signal-axes=0", "--retry-failed"]
    assert "holds another job" in trial.run(*other, status=1).stderr
    assert snapshot() == before
    trial.run(*trial.ROWS, "--gain=2", "--then", *SUMS, "--retry-failed")
    assert_array_equal(read()["map"], data.sum(0) + data[7])


def test_the_monolithic_file_alone_lists_earlier_failures_and_can_be_retried():
    data, job = save_input(), [*trial.ROWS, "--then", *SUMS]
    trial.run(*job, fail=[7], status=3)
    shutil.rmtree(FOLDER)
    trial.run(*job, status=3)
    assert (trial.computed(), listed()) == ([], [(1, [7], NO_PEAK)])
    assert "another job" in trial.run(*job, "--select=1:", "--retry-failed", status=1).stderr
    trial.run(*job, "--retry-failed")
    assert_array_equal(read()["map"], data.sum(0))


def test_absent_frames_are_missing_to_the_next_stage():
    data = sample((6, 4), "u2")
    with h5py.File("in.h5", "w") as file:
        stored = file.create_dataset("data", data.shape, data.dtype, chunks=(1, 4))
        stored[:2], stored[3:] = data[:2], data[3:]
    found = compute("copy", "in.h5", "--absent=skip", "--then", *SUMS)
    assert_array_equal(found["map"], np.delete(data, 2, 0).sum(0))


@pytest.mark.parametrize("out", ["out.h5", "out.zarr"])
def test_an_earlier_stages_other_results_keep_their_axes_and_what_is_missing(out, ranks):
    data, wanted = sample((6, 4), "u1"), np.arange(6) != 2
    with h5py.File("in.h5", "w") as file:
        file["data"], file["time"] = data, np.arange(6) / 2
        file["data"].attrs["units"], file["time"].attrs["units"] = "counts", "s"
        file["time"].make_scale("time")
        file["data"].dims[0].attach_scale(file["time"])
    job = ["sum", "in.h5::/data", "--mask", save(wanted, "mask"), "--also", "stats"]
    run("run", *job, "--also", "copy", "--then", *SUMS, "-o", out, ranks=ranks)
    found = read_with_nan(out)
    assert_array_equal(found["map"], np.where(wanted, data.sum(1), np.nan))
    assert_array_equal(found["total"], data[wanted].sum(0))
    assert_array_equal(found["stats_max"], data[wanted].max(0))
    assert_array_equal(found["sum_map"], data[wanted].sum(0))
    assert "copy_data" not in found
    run("verify", out)

    merged = [out, f"{out}.shards/virtual.h5"]
    assert_same(*map(read, merged))
    with h5py.File(merged[1]) as file:
        stored = file["results/map"]
        assert stored.attrs["units"] == "counts" and stored.dims[0][0].attrs["units"] == "s"
        assert_array_equal(stored.dims[0][0], np.arange(6) / 2)
    for file in merged:
        run(
            "run", "sum", f"{file}::/results/map", "--signal-axes=0", "-o", "next.h5", "--overwrite"
        )
        assert read("next.h5")["map"] == data[wanted].sum()
    run("export", out, "--result=map", "-o", "map.npy")
    assert_array_equal(np.load("map.npy"), found["map"])
    run("preview", out, "--result=map", "-o", "map.png")


def test_ragged_results_and_a_process_that_comes_again_are_kept():
    data = save_input()
    job = [*trial.ROWS, "--also", "lists", "--also", "rows", *ACROSS]
    trial.run(*job, fail=[7], status=3)
    trial.run("lists", *trial.ROWS[1:], fail=[7], out="lists.h5", status=3)
    found, alone = read(), read("lists.h5")
    del alone["status"]
    assert_same({name: found[f"lists_{name}"] for name in alone}, alone)
    assert_array_equal(found["rows2_total"], np.delete(data, 7, 0).sum(0))
    assert found["scaled"].shape == found["rows_scaled"].shape and "rows2_scaled" not in found
    refusal = run("run", "sum", "out.h5::/results/lists_found", "-o", "next.h5", status=None)
    assert "ragged" in refusal.stderr


def test_earlier_results_come_back_when_the_whole_job_results_are_lost():
    data = save_input()
    job = ["sum", "in.h5", "--also", "copy", "--then", "copy", "--signal-axes=0", "-o", "out.h5"]
    run("run", *job)
    for name in "out.h5", FOLDER / "reduced.h5", FOLDER / "virtual.h5":
        os.unlink(name)
    run("merge", "out.h5", status=None)
    run("run", *job)
    assert_array_equal(read()["total"], data.sum(0))


def test_a_kept_result_larger_than_the_memory_stays_inside_it():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", (200, 512, 512), "f4", fillvalue=1)
    job = ["copy", "in.h5", "--absent=fill", "--also", "sum", "--then", "copy", "--signal-axes=0"]
    report = run("run", *job, "-o", "out.h5", "--max-memory=160M", "--merge=virtual", "--json").json
    assert report["ranks"][0]["peak_memory_bytes"] < 160 << 20
    with h5py.File(FOLDER / "virtual.h5") as file:
        assert (file["results/data"][::50] == 1).all()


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
        ("--also sum --then com --signal-axes 0", 1, "com needs frames of two axes"),
    ],
)
def test_a_later_stage_that_cannot_work_is_refused_before_any_work(steps, status, cause, tmp_path):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", (20_000, 4000), "f4")
    job = ["run", "copy", "in.h5", "-o", "out.h5", "--absent=fill", *steps.split()]
    assert cause in run(*job, status=status).stderr
    assert not list(tmp_path.glob("out*"))
