"""Small jobs: their units, the single file of `--delete-shards`, and several at once."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from job_files import assert_same, read, save
from launch import run, tight
from numpy.testing import assert_array_equal

IMAGE = np.random.default_rng(0).integers(0, 1000, (512, 512), "u2")


def test_only_a_quick_hook_gets_few_units():
    save("in.h5", IMAGE)

    def units(*process):
        return run("plan", *process, "in.h5", "--json").json["units"]

    assert units("sum") == units("copy", "--then=sum") == 16
    assert units("snip", "--width=3") == units("copy", "--then=snip", "--width=3") == 256


def everything_in(path):
    found = {}

    def note(name, item):
        is_array = isinstance(item, h5py.Dataset) and name != "shardwise/record"
        found[name] = (sorted(item.attrs), is_array and (item.shape, item.dtype))

    with h5py.File(path) as file:
        note("/", file)
        file.visititems(note)
        return found, file["shardwise/checksums"][...].tolist()


@pytest.mark.parametrize(
    "job",
    [
        ["stats", "--mask=mask.h5"],
        ["sum", "--signal-axes=0"],
        ["copy", "--signal-axes=1", "--also=histogram", "--range=0:1", "--bins=5"],
        ["copy", "--select=1:,::2"],
    ],
)
def test_a_job_with_no_shards_gives_the_file_of_an_ordinary_one(job):
    values = np.random.default_rng(1).random((9, 21, 40), "f4")
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("data", data=values, chunks=(2, 8, 40), compression="gzip")
        file["x"] = np.arange(21) / 4
        file["x"].make_scale("x")
        data.dims[1].attach_scale(file["x"])
    save("mask.h5", values[..., 0] > 0.3)
    command = ["run", job[0], "in.h5", *job[1:], "--json"]
    # Only a lone thread is sure to have at hand the chunk that the fingerprint has decoded.
    ordinary = run(*command, "-o", "ordinary.h5", "--threads=1").json
    once = run(*command, "-o", "once.h5", "--delete-shards").json

    assert once["ranks"][0]["commit_seconds"] == 0 and not Path("once.h5.shards").exists()
    for key in ["state", "done", "masked", "computed", "reused", "chunks_decoded"]:
        assert once[key] == ordinary[key], key
    assert_same(read("once.h5"), read("ordinary.h5"))
    assert everything_in("once.h5") == everything_in("ordinary.h5")
    run("verify", "once.h5")
    assert run(*command, "-o", "once.h5").json["computed"] == 0
    other = run("run", "sum", "mask.h5", "-o", "once.h5", "--delete-shards", status=1)
    assert "holds another job" in other.stderr


def test_a_small_job_that_fails_keeps_its_shards_as_any_does():
    save("in.h5", IMAGE, chunks=(32, 512), compression="gzip")
    with h5py.File("in.h5", "r+") as file:
        file["data"].id.write_direct_chunk((480, 0), b"no gzip")
    job = ["run", "sum", "in.h5", "-o", "out.h5", "--delete-shards", "--threads=1"]
    assert "480" in run(*job, status=1).stderr
    assert run("status", "out.h5", "--json").json["done"] == 480
    assert run(*job, "--keep-going", "--json", status=3).json["failed"] == 32


def each_rank(*words, process="sum", **how):
    done = run("run", process, "in_*.h5", "--each", "-o", "out/{}.h5", "--json", *words, **how)
    return [job["result"]["ranks"][0] for job in done.json["jobs"]]


@pytest.mark.parametrize("options", [[], ["--delete-shards"], ["--keep-going"]])
def test_jobs_at_once_divide_the_threads_and_the_memory(options):
    for number in range(12):
        save(f"in_{number}.h5", IMAGE[:64] + number)
    ranks = each_rank("--threads=3", "--max-memory=600M", *options)
    assert all(it["threads"] == 1 and it["memory_budget_bytes"] < 200 << 20 for it in ranks)
    for number in range(12):
        assert_array_equal(read(f"out/in_{number}.h5")["total"], (IMAGE[:64] + number).sum(0))
    assert len(os.listdir("out")) == (12 if "--delete-shards" in options else 24)


@pytest.mark.parametrize(
    ("program", "process", "option"),
    [("shardwise", "sum", "--unit-time-limit=60"), ("trial", "rows", "--keep-going")],
)
def test_jobs_take_turns_where_a_death_must_be_blamed_on_one(program, process, option):
    for number in range(12):
        save(f"in_{number}.h5", IMAGE[:64] + number)
    how = {"process": process, "program": program, "env": {"CALLS_FILE": "/dev/null"}}
    in_turn = each_rank("--threads=3", "--max-memory=600M", option, **how)
    assert all(it["threads"] == 3 and it["memory_budget_bytes"] > 400 << 20 for it in in_turn)


def test_a_job_too_large_for_a_part_of_the_memory_runs_alone():
    for number in range(20):
        save(f"in_{number}.h5", IMAGE[:8])
    # Its file is as small as the others, but its chunk takes 96 MiB.
    chunk = (6 << 10, 8 << 10)
    with h5py.File("in_20.h5", "w") as file:
        file.create_dataset("data", data=np.ones(chunk, "u2"), chunks=chunk, compression="gzip")
    for number in range(21, 25):
        save(f"in_{number}.h5", IMAGE)
    # Each of the five parts has to hold the program, which is large in a debug build.
    part = int(tight("sum", "in_0.h5", room=28).partition("=")[2])
    limit = f"--max-memory={5 * max(part, 90 << 20)}"
    budgets = [it["memory_budget_bytes"] for it in each_rank("--threads=5", limit)]
    assert budgets.pop(20) > 300 << 20 and max(budgets) < 90 << 20
    assert_array_equal(read("out/in_20.h5")["total"], chunk[0])
