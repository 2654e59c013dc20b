"""The same command again: what it reuses, and what it refuses to mix."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from expected import expect_rows, mark
from job_files import FOLDER, OUT, assert_same, check, read, save, save_input, shards, snapshot
from launch import wait_until
from trial import IN_ORDER, ROWS, calls, computed, errors, run, start, tool


def test_a_killed_job_resumes_on_any_number_of_ranks(ranks):
    data = save_input()
    run(*ROWS, *IN_ORDER, sigkill=[25], status=-9)
    assert not OUT.exists()
    assert dict(state="partial", done=24, pending=36).items() <= tool("status").json.items()
    (earlier,) = shards()
    before = snapshot()[earlier]
    done = run(*ROWS, ranks=ranks)
    assert computed() == list(range(24, 60))
    assert (done.json["computed"], done.json["reused"]) == (36, 24)
    assert done.stderr.count("24 of 60 positions (40%) are done already") == 1
    assert snapshot()[earlier] == before
    check(expect_rows(data))


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_complete_job_returns_without_calling_a_hook_or_writing(ranks):
    save_input()
    run(*ROWS)
    before = snapshot()
    free = ["--threads", 3, "--max-memory", "1G", "--compression", "lzf", "--time-limit", 0]
    same = ["rows", Path("in.h5::data").absolute(), "--select", "0:99,...", "--signal-axes", 1]
    done = run(*same, *free, ranks=ranks, error=["finish"])
    assert (done.json["state"], done.json["computed"]) == ("complete", 0)
    assert calls() == [] and snapshot() == before


def test_a_resume_takes_its_units_from_the_manifest():
    data = save_input()
    run(*ROWS, *IN_ORDER, error=[8], status=1)
    run("rows", "in.h5::/data")
    assert {len(positions) for _, positions in calls()} == {4}
    check(expect_rows(data))


@pytest.mark.parametrize("lost", ["../out.h5", "virtual.h5", "reduced.h5", "manifest.json", ""])
def test_a_lost_merged_file_is_made_again_without_computing(lost):
    data = save_input()
    run(*ROWS)
    for path in [lost] if lost else ["../out.h5", "virtual.h5", "reduced.h5", "manifest.json"]:
        (FOLDER / path).unlink()
    run(*ROWS)
    assert calls() == []
    check(expect_rows(data))
    tool("verify")


def test_a_partial_job_merges_to_a_virtual_file_that_a_resume_keeps_true():
    data = save_input()
    run(*ROWS, *IN_ORDER, error=[24], status=1)
    tool("merge", status=75)
    assert not OUT.exists()
    partial = read(FOLDER / "virtual.h5")
    assert partial["status"].tolist() == [1] * 24 + [0] * 36
    assert (partial["scaled"][:24] == data[:24]).all() and np.isnan(partial["scaled"][24:]).all()
    assert (partial["index"][24:] == mark("u8")).all()
    assert np.isnan(partial["total"]).all() and partial["count"] == 0
    run(*ROWS, "--merge", "none")
    assert_same(read(FOLDER / "virtual.h5"), expect_rows(data))


def rewrite(path, keep_time=False):
    was = os.stat(path)
    with h5py.File(path, "r+") as file:
        file["data"][0] = 0
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns + (not keep_time)))


CHANGES = {
    'was "NaN" and is now "inf"': ["--gain", "inf"],
    "--select": ["--select", "::-1"],
    "--signal-axes": ["--signal-axes", "1,0", "--mask", "one.h5::/data", "--dark", "in.h5::/data"],
    "--unit-size": ["--unit-size", 5],
    "the input's file 'in.h5'": lambda: rewrite("in.h5"),
    "the input's first values": lambda: rewrite("in.h5", keep_time=True),
    "--mask": lambda: rewrite("mask.h5", keep_time=True),
    "side input 1": lambda: rewrite("dark.h5", keep_time=True),
    "aligned input 1": lambda: rewrite("other.h5"),
}


@pytest.mark.parametrize("named", CHANGES)
def test_another_job_is_refused_by_name(named):
    save_input()
    for name, shape in dict(mask=[60], dark=[5], other=[60, 5], one=[]).items():
        save(f"{name}.h5", np.ones(shape))
    args = [
        *ROWS,
        "--gain",
        "nan",
        *(f"--{name}={name}.h5::/data" for name in ["mask", "dark", "other"]),
    ]
    run(*args, *IN_ORDER, error=[24], status=1)
    change = CHANGES[named]
    args += change() or [] if callable(change) else change
    before = snapshot()
    (message,) = errors(run(*args, status=1))
    assert named in message and "-o" in message and "--overwrite" in message
    assert calls() == [] and snapshot() == before


def test_overwrite_starts_afresh_and_old_shards_never_count_again():
    data = save_input()
    run(*ROWS, ranks=2)
    assert "the process was rows" in run("tiles", "in.h5::/data", status=1).stderr
    old = Path(shutil.copytree(FOLDER, "old"))
    run(*ROWS, "--gain", 2, "--overwrite", *IN_ORDER, error=[8], status=1)
    assert not OUT.exists() and not list(FOLDER.glob("[vr]*.h5"))
    for shard in shards(old):
        shutil.copy(shard, FOLDER)
    assert run(*ROWS, "--gain", 2).json["computed"] == 52
    check(expect_rows(data, gain=2))
    assert run(*ROWS, "--gain", 2, "--overwrite").json["computed"] == 60


def test_a_job_moves_with_its_aligned_and_side_inputs():
    def args(folder):
        paths = {name: folder.absolute() / f"{name}.h5::/data" for name in ["in", "dark", "other"]}
        return ["rows", paths["in"], "--dark", paths["dark"], "--other", paths["other"]]

    Path("a").mkdir()
    data, dark = save("a/in.h5", np.arange(40).reshape(8, 5)), save("a/dark.h5", np.arange(5))
    other = save("a/other.h5", np.arange(8))
    run(*args(Path("a")), *IN_ORDER, error=[3], out="a/out.h5", status=1)
    assert run(*args(Path("a").rename("b")), out="b/out.h5").json["computed"] == 5
    check(expect_rows(data, dark=dark, other=other), "b/out.h5")


@pytest.mark.parametrize("changed", ["in.h5", "mask.h5"])
def test_an_input_that_changes_under_a_running_job_is_an_error(changed):
    save_input()
    save("mask.h5", np.ones(60, "u1"))
    job = start(*ROWS, "--mask", "mask.h5::/data", *IN_ORDER, hold=[0])
    wait_until(Path("held-0").exists)
    with h5py.File(changed, "r", locking=False) as file:
        last_byte = file["data"].id.get_offset() + file["data"].nbytes - 1
    with open(changed, "r+b") as file:
        os.pwrite(file.fileno(), b"\0", last_byte)
    os.utime(changed, ns=(0, 0))
    Path("gate").touch()
    (message,) = errors(job.wait(1))
    assert "changed while the job ran" in message
    assert not OUT.exists()
