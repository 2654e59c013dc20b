"""Stored files of each format version still serve, and those of a newer one are refused by name."""

import ctypes
import json
import os
import re
import shutil
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401 (registers bitshuffle)
import launch
import numpy as np
import pytest
from expected import expect_rows
from job_files import FOLDER, OUT, assert_same, check, read, shards, snapshot
from stored import (
    ANALYSES,
    ANALYSES_ARCHIVE,
    FAILED,
    FIRST_STAGE,
    FORMAT_2,
    FORMAT_2_ARCHIVE,
    FRAMES,
    FRAMES_ARCHIVE,
    GRADUAL_MERGE,
    HALF_DONE,
    MASKED,
    ROWS,
    SCANS,
    SCANS_ARCHIVE,
    unpack,
)
from stores import INDEX, assert_holds, merge, part, survey
from trial import calls, computed, errors, run, tool

FILLED = (np.arange(6).reshape(2, 3, 1) + 1000 * np.arange(3)).astype("f4")
REFUSAL = "it has format version 4, and this shardwise reads up to 3"


def by_numpy(failed=(), has_marks=False):
    with h5py.File("in.h5") as file:
        inputs = {name: file[name][...] for name in ["data", "mask", "dark", "other"]}
    return expect_rows(**inputs, gain=0.5, failed=failed, has_marks=has_marks)


def unmasked(*runs):
    return [position for run in runs for position in run if position not in MASKED]


@pytest.mark.parametrize(("ranks", "compression"), [(None, "none"), (2, "gzip")])
def test_a_partial_job_resumes(ranks, compression):
    unpack("partial")
    for shard, group in zip(shards(), ["data", "sealed"], strict=True):
        with h5py.File(shard) as file:
            assert group in file
    status = tool("status").json
    assert dict(state="partial", done=32, failed=2, masked=7, pending=19).items() <= status.items()
    assert status["failures"] == [dict(reason="no peak", positions=2, first=[5])]
    tool("verify")
    run(*ROWS, "--compression", compression, ranks=ranks, status=3)
    assert computed() == unmasked(range(40, 60))
    check(by_numpy(FAILED))
    run(*ROWS, "--retry-failed")
    assert computed() == unmasked(range(4, 8), range(28, 32))
    check(by_numpy())
    tool("verify")


@pytest.mark.parametrize("has_shards", [True, False])
def test_a_complete_job_opens_and_is_not_run_again(has_shards):
    unpack("complete")
    check(by_numpy())
    if not has_shards:
        shutil.rmtree(FOLDER)
    before = snapshot()
    for report in [tool("status").json, run(*ROWS).json]:
        assert dict(state="complete", done=53, masked=7).items() <= report.items()
    assert tool("verify").json == dict(problems=[], files=5 if has_shards else 1)
    assert calls() == [] and snapshot() == before


def test_a_complete_job_merges_again():
    unpack("complete")
    for path in [OUT, FOLDER / "virtual.h5"]:
        path.unlink()
    tool("merge")
    check(by_numpy())
    tool("merge", "--compression=gzip", "--delete-shards")
    assert_same(read(), by_numpy())
    tool("verify")


@pytest.mark.parametrize("name", HALF_DONE)
def test_a_half_done_job_ends_as_a_fresh_one_does(name):
    unpack(name)
    program, arguments = HALF_DONE[name]
    for output in ["fresh.h5", OUT]:
        report = launch.run("run", *arguments.split(), "-o", output, "--json", program=program).json
    assert report["reused"] == report["computed"] == report["positions"] / 2
    resumed, fresh = read(), read("fresh.h5")
    assert resumed.keys() == fresh.keys()
    # Only the last digits of a fit may depend on the processor.
    tolerance = 1e-12 if "xrf-fit" in name else 0
    for result, values in fresh.items():
        np.testing.assert_allclose(resumed[result], values, tolerance, err_msg=result, strict=True)


@pytest.mark.parametrize("name", ANALYSES)
def test_a_half_done_analysis_ends_as_a_fresh_one_does(name):
    unpack(name, ANALYSES_ARCHIVE)
    for output in ["fresh.h5", OUT]:
        report = launch.run("run", *ANALYSES[name].split(), "-o", output, "--json").json
    assert report["reused"] == report["computed"] == report["positions"] / 2
    resumed = read()
    for result, values in read("fresh.h5").items():
        np.testing.assert_allclose(resumed[result], values, 1e-12, err_msg=result, strict=True)


@pytest.mark.parametrize("name", FRAMES)
def test_a_job_on_large_frames_ends_in_the_format_that_it_began_in(name):
    unpack(name, FRAMES_ARCHIVE)
    for output, version in [("fresh.h5", 3), (OUT, 1)]:
        report = launch.run("run", *FRAMES[name].split(), "-o", output, "--json").json
        with h5py.File(output) as file:
            assert file.attrs["shardwise_format"] == version
    assert report["reused"] == report["computed"] == report["positions"] / 2
    resumed = read()
    for result, values in read("fresh.h5").items():
        np.testing.assert_allclose(resumed[result], values, 1e-14, err_msg=result, strict=True)
    launch.run("verify", OUT)


@pytest.mark.parametrize("name", SCANS)
def test_a_job_whose_values_are_now_read_otherwise_is_refused(name):
    unpack(name, SCANS_ARCHIVE)
    job, before = ["run", *SCANS[name].split(), "-o", OUT], snapshot()
    assert "--overwrite" in launch.run(*job, status=1).stderr and snapshot() == before
    assert launch.run("status", OUT, "--json").json["state"] == "partial"


def test_such_a_job_goes_on_if_the_user_asks_for_its_reading():
    unpack("packed", SCANS_ARCHIVE)
    resumed = launch.run("run", *SCANS["packed"].split(), "--values=stored", "-o", OUT, "--json")
    assert resumed.json["reused"] == resumed.json["computed"]
    with h5py.File("in.h5") as file:
        np.testing.assert_array_equal(read()["total"], file["packed"][()].sum(0))


def test_a_job_that_has_lost_its_manifest_keeps_its_format():
    unpack("partial")
    (FOLDER / "manifest.json").unlink()
    run(*ROWS, status=3)
    assert computed() == unmasked(range(40, 60))
    check(by_numpy(FAILED))


def test_damage_to_the_sums_in_an_old_shard_is_found_and_mended():
    unpack("partial")
    for shard in FOLDER.glob("shard-*.h5"):
        with h5py.File(shard, "r+") as file:
            file["accumulators"][0, :, -1] ^= 1
    assert "a damaged accumulator" in str(tool("verify", status=1).json["problems"])
    run(*ROWS, status=3)
    assert 0 in computed()
    check(by_numpy(FAILED))
    tool("verify")


def test_every_built_in_process_is_stored():
    listing = launch.run("run", "--help").stdout.split("Processes:\n")[1].split("\n\n")[0]
    offered = set(re.findall(r"^  ([\w-]+) ", listing, re.MULTILINE))
    jobs = [*HALF_DONE.values(), *FORMAT_2.values()]
    stored = {job.split()[0] for program, job, *_ in jobs if program == "shardwise"}
    assert offered == stored | {job.split()[0] for job in ANALYSES.values()}


def test_a_partial_store_is_filled_and_merged():
    unpack("store-partial")
    assert survey()["unfinished"] == [0, 2]
    for number in [0, 2]:
        launch.run(INDEX, number, program="store_worker")
    assert_holds(INDEX, FILLED, ["done"] * 3, virtual=True)
    merge("--check-flag=done")
    assert_holds(INDEX, FILLED, ["done"] * 3, virtual=False)


def test_a_merged_store_opens_and_knows_its_parts():
    unpack("store-merged")
    merged = Path(INDEX).read_bytes()
    assert survey("--check-flag=done", "--check-data")["state"] == "complete"
    assert launch.run("sum", INDEX, program="store_access").json == FILLED.sum()
    merge("--delete-parts")
    assert os.listdir() == [INDEX] and Path(INDEX).read_bytes() == merged
    assert_holds(INDEX, FILLED, ["done"] * 3, virtual=False)


def test_a_half_merged_store_is_finished():
    unpack("store-half-merged")
    assert not os.path.exists(part(0))
    launch.run(*GRADUAL_MERGE)
    assert os.listdir() == [INDEX]
    assert_holds(INDEX, FILLED, ["done"] * 3, virtual=False)


def test_a_chain_goes_on_in_its_first_stage():
    unpack("first-stage", FORMAT_2_ARCHIVE)
    run(*FIRST_STAGE)
    assert computed() == list(range(20, 60))
    with h5py.File("in.h5") as file:
        np.testing.assert_array_equal(read()["map"], file["data"][...].sum(0))


def make_newer(path):
    if Path(path).suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 4}))
    else:
        with h5py.File(path, "r+") as file:
            file.attrs["shardwise_format"] = np.uint64(4)


@pytest.mark.parametrize("file", ["manifest", "unsealed shard", "sealed shard", "monolithic"])
def test_a_job_of_a_newer_format_is_refused(file):
    if file == "monolithic":
        unpack("complete")
        shutil.rmtree(FOLDER)
        path = OUT
    else:
        unpack("partial")
        path = FOLDER / "manifest.json" if file == "manifest" else shards()[file == "sealed shard"]
    make_newer(path)
    before = snapshot()
    commands = [tool(command, status=1) for command in ["status", "verify", "merge"]]
    for refused in [run(*ROWS, status=1), *commands]:
        (message,) = errors(refused)
        assert f"{path.name}: {REFUSAL}" in message
    assert snapshot() == before
    run(*ROWS, "--overwrite")
    check(by_numpy(has_marks=True))


def test_a_newer_monolithic_file_is_not_replaced_from_older_shards():
    unpack("complete")
    make_newer(OUT)
    before = OUT.read_bytes()
    for refused in [tool("verify", status=1), run(*ROWS, status=1), tool("merge", status=1)]:
        assert f"{OUT}: {REFUSAL}" in refused.stderr
    assert OUT.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "path"),
    [("store-partial", INDEX), ("store-merged", INDEX), ("store-half-merged", f"{INDEX}.merging")],
)
def test_a_store_of_a_newer_format_is_refused(name, path):
    unpack(name)
    make_newer(path)
    before = snapshot()
    refusals = [launch.run(*GRADUAL_MERGE, status=1)]
    if path == INDEX:
        refusals.append(launch.run("store", "status", INDEX, status=1))
        refusals.append(launch.run(INDEX, 0, program="store_worker", status=1))
    assert all(f"{path}: {REFUSAL}" in refused.stderr for refused in refusals), refusals[0].stderr
    assert snapshot() == before


@pytest.mark.parametrize("state", ["partial", "complete"])
@pytest.mark.parametrize("name", FORMAT_2)
def test_a_job_of_format_2_opens_and_resumes(name, state):
    unpack(f"{name}-{state}", FORMAT_2_ARCHIVE)
    program, arguments, output = FORMAT_2[name]
    launch.run("verify", output)
    report = launch.run("run", *arguments.split(), "-o", output, "--json", program=program).json
    assert report["reused"] > 0 and (report["computed"] > 0) == (state == "partial")
    launch.run(
        "run", *arguments.replace("--minus-log", "").split(), "-o", "fresh.h5", program=program
    )
    expected = read("fresh.h5")
    if "--minus-log" in arguments:
        # It began with the C library's logarithm, and must not end with another.
        logf = ctypes.CDLL("libm.so.6").logf
        logf.argtypes, logf.restype = [ctypes.c_float], ctypes.c_float
        expected["data"] = -np.vectorize(logf, ["f4"])(expected["data"])
    assert_same(read(output), expected)


@pytest.mark.parametrize(
    ("words", "is_computed_as_before"),
    [
        ("histogram --bins=10 --range=0:1", False),
        ("copy --then histogram --bins=10 --range=0:1", False),
        ("histogram --bins=8 --range=0:1", True),
        ("snip --select=:,5:", False),
        ("snip --select=1:,:50", True),
        ("xrf-roi --roi=a=0.1:0.3 --select=:,::2", False),
        ("xrf-roi --roi=a=0.1:0.3 --channels=5:50", True),
        ("xrf-fit --model=model.npy --select=:,5:", False),
        ("xrf-fit --model=model.npy --select=:,5: --no-snip", True),
    ],
)
def test_only_a_job_that_is_now_computed_otherwise_has_its_method_in_the_fingerprint(
    words, is_computed_as_before
):
    np.save("in.npy", np.ones((2, 60), "f2"))
    np.save("model.npy", np.ones((55, 1)))
    launch.run("run", *words.split(), "in.npy", "-o", OUT)
    manifest = Path(FOLDER, "manifest.json").read_text()
    assert is_computed_as_before == (not re.search("type of the edges|numbering of", manifest))
