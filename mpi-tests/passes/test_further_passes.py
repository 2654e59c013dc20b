"""A process that asks for further passes: stops, reruns, failures, damage and chains."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import trial
from job_files import FOLDER, OUT, assert_same, read, save, save_input, snapshot
from launch import run, tight, wait_until
from numpy.testing import assert_array_equal
from trial import IN_ORDER, computed, errors, tool

JOB = ["passes", "in.h5::/data", "--unit-size=4"]
POSITIONS = 12
EVERY = list(range(POSITIONS))


@pytest.fixture(autouse=True)
def values(in_own_folder):
    return save_input(POSITIONS)


def expected(values, passes=3, failing=()):
    """`failing` has pairs of a pass and a position."""
    total = 0.0
    for number in range(1, passes + 1):
        grown = values + total
        total = grown[[(number, at) not in failing for at in range(len(values))]].sum(0)
    return {"grown": grown, "total": total, "status": np.ones(len(values), "u1")}


def stop_at(place, *words, **options):
    return trial.run(*JOB, *words, *IN_ORDER, sigusr1=[place], status=75, **options).json


def handed_on():
    return sorted(FOLDER.glob("handed-on-*"), key=lambda path: path.stat().st_size)


def contents():
    return {path: data for path, (data, _) in snapshot().items()}


@pytest.mark.parametrize("place", ["1:5", "1:finish", "2:5", "3:5", "3:finish"])
def test_a_stopped_job_goes_on_in_its_pass(values, place):
    stop_at(place)
    before = computed()
    assert not OUT.exists()
    trial.run(*JOB[:2])
    assert sorted(before + computed()) == sorted(3 * EVERY)
    assert_same(read(), expected(values))


def test_float_sums_keep_their_bits_through_stops_and_other_ranks():
    random = np.random.default_rng(0)
    save("in.h5", random.normal(size=(60, 5)) * 10 ** random.uniform(-6, 6, (60, 5)))
    trial.run(*JOB, out="whole.h5")
    stop_at("1:9")
    # The units that it began with last, also in the passes that have yet to begin.
    trial.run(*JOB[:2], ranks=3, sigusr1=["2:30"], status=75)
    trial.run(*JOB[:2], ranks=2)
    assert_same(read(), read("whole.h5"))


def test_the_time_limit_ends_passes_that_go_on_and_on(values):
    save("in.h5", np.zeros_like(values))
    job = [*JOB, "--passes=1000000", "--time-limit=1s"]
    first = trial.run(*job, status=75).json
    assert (first["state"], tool("status").json["pass_number"]) == ("partial", first["pass_number"])
    assert trial.run(*job, status=75).json["pass_number"] >= first["pass_number"]


@pytest.mark.parametrize("out", ["out.h5", "out.zarr"])
def test_a_rerun_computes_nothing_and_nothing_is_left(values, out):
    trial.run(*JOB, "--late", out=out)
    folder = Path(f"{out}.shards")
    generations = {path.name.split("-")[1] for path in folder.glob("shard-*")}
    assert (len(generations), len(list(folder.glob("handed-on-*")))) == (1, 2)
    for words in [], ["--delete-shards"], []:
        assert trial.run(*JOB, "--late", *words, out=out).json["pass_number"] == 3
        assert computed() == []
        assert_same(read(out), expected(values))
    assert sorted(os.listdir()) == ["in.h5", out]
    assert "was 3" in errors(trial.run(*JOB, "--late", "--passes=4", out=out, status=1))[0]


def test_the_chunks_that_were_first_asked_for_are_for_the_last_pass():
    stop_at("1:5", "--late", "--chunks=6,1")
    trial.run(*JOB, "--late")
    with h5py.File(OUT) as file:
        assert file["results/grown"].chunks == (6, 1)
    assert "no result has that many axes" in trial.run(*JOB, "--chunks=1,1,1", out="3.h5").stderr


def test_overwriting_begins_with_the_first_pass(values):
    stop_at("3:5")
    trial.run(*JOB, "--overwrite")
    assert computed() == sorted(3 * EVERY)
    trial.run(*JOB, "--passes=2", "--overwrite")
    assert_same(read(), expected(values, 2))


@pytest.mark.parametrize("place", ["1:finish", "2:5"])
def test_another_job_is_refused_and_nothing_is_lost(values, place):
    stop_at(place)
    before = contents()
    for words in [], ["--retry-failed"]:
        refusal = errors(trial.run(*JOB, "--passes=4", *words, status=1))[0]
        assert "holds another job" in refusal and "'passes' was 3" in refusal
    assert "holds another job" in errors(trial.run("rows", *JOB[1:], status=1))[0]
    os.rename("in.h5", "kept.h5")
    save("in.h5", values + 1)
    assert "holds another job" in errors(trial.run(*JOB, status=1))[0]
    os.rename("kept.h5", "in.h5")
    assert contents() == before
    trial.run(*JOB)
    assert_same(read(), expected(values))


def test_an_input_that_changes_between_passes_ends_the_job(values):
    save("other.h5", values + 1)
    running = trial.start(*JOB, hold=["1:finish"])
    wait_until(Path("held-1:finish").exists)
    os.rename("in.h5", "kept.h5")
    os.rename("other.h5", "in.h5")
    Path("gate").touch()
    assert "pass 2 does not read what the first did" in errors(running.wait(1))[0]
    os.rename("kept.h5", "in.h5")
    trial.run(*JOB)
    assert computed() == sorted(2 * EVERY)
    assert_same(read(), expected(values))


def test_a_pass_cannot_read_other_inputs():
    save("side.h5", np.ones(3))
    refusal = errors(trial.run(*JOB, "--second=side.h5::/data", status=1))[0]
    assert "pass 2 does not read what the first did" in refusal and "side inputs" in refusal


def test_the_output_stays_locked_between_passes(values):
    running = trial.start(*JOB, hold=["2:setup"])
    wait_until(Path("held-2:setup").exists)
    merged = tool("merge", status=None)
    Path("gate").touch()
    running.wait()
    assert "another run is writing" in merged.stderr
    assert_same(read(), expected(values))


def test_the_tools_take_no_pass_before_the_last_for_the_result(values):
    trial.run(*JOB, error=["2:finish"], status=1)
    status = tool("status").json
    assert (status["state"], status["pass_number"], status["pending"]) == ("partial", 2, 0)
    assert "in pass 2" in run("status", OUT).stdout
    assert tool("merge", "--delete-shards", status=75).json["state"] == "partial"
    assert not OUT.exists() and not (FOLDER / "virtual.h5").exists()
    assert tool("verify").json["problems"] == []
    export = ["export", OUT, "--result=grown", "-o", "grown.npy"]
    assert "no final results yet" in run(*export, status=1).stderr
    stop_at("3:5")
    assert run("plan", *JOB, "-o", OUT, "--json", program="trial").json["pending"] == 4
    trial.run(*JOB, "--merge=virtual")
    assert computed() == EVERY[8:]
    run(*export)
    assert_array_equal(np.load("grown.npy"), expected(values)["grown"])
    tool("merge")
    assert_same(read(), expected(values))


def test_a_position_that_fails_in_every_pass_is_reported_once(values):
    report = trial.run(*JOB, fail=[3], status=3).json
    assert (report["failed"], report["failed_earlier"], len(report["failures"])) == (1, 0, 1)
    assert_array_equal(read()["total"], expected(np.delete(values, 3, 0))["total"])
    trial.run(*JOB, "--retry-failed")
    assert_same(read(), expected(values))
    trial.run(*JOB, "--retry-failed")
    assert computed() == []


@pytest.mark.parametrize("keeps_shards", [True, False])
def test_failures_in_early_passes_only_are_reported_and_retried(values, keeps_shards):
    report = trial.run(*JOB, "--delete-shards", fail=["1:3", "2:7"], status=3).json
    assert (report["failed"], report["failed_earlier"]) == (0, 2)
    failures = [(it["reason"], it["first"]) for it in report["failures"]]
    assert failures == [("in pass 1: no peak yet", [3]), ("in pass 2: no peak yet", [7])]
    assert_same(read(), expected(values, failing=[(1, 3), (2, 7)]))
    if not keeps_shards:
        shutil.rmtree(FOLDER)
    assert [(it["reason"], it["position"]) for it in tool("failures").json["failures"]] == failures
    trial.run(*JOB, status=3)
    assert computed() == []
    trial.run(*JOB, "--retry-failed")
    assert_same(read(), expected(values))


def test_a_retry_with_other_parameters_is_stopped_and_resumed(values):
    trial.run(*JOB, fail=[3], status=3)
    old = OUT.read_bytes()
    assert "redo all its passes" in errors(trial.run(*JOB, "--passes=4", status=1))[0]
    stop_at("2:5", "--passes=4", "--retry-failed")
    assert tool("status").json["pass_number"] == 2 and OUT.read_bytes() == old
    trial.run(*JOB, "--passes=4", "--retry-failed")
    assert computed() == sorted(EVERY[8:] + 2 * EVERY)
    assert_same(read(), expected(values, 4))


def test_a_retry_keeps_the_unit_size(values):
    job = [word for word in JOB if not word.startswith("--unit-size")]
    trial.run(*job, "--unit-size=5", fail=[3], status=3)
    plan = run("plan", *job, "-o", OUT, "--retry-failed", "--json", program="trial").json
    chosen = run("plan", *job, "--unit-size=5", "--json", program="trial").json
    assert plan["unit_shape"] == chosen["unit_shape"] != [1]


def test_one_run_gets_past_a_crash_in_each_pass(values):
    trial.run(*JOB, "--passes=1")
    job = [*JOB, "--keep-going", "--overwrite"]
    report = trial.run(*job, segfault=[5], status=3).json
    assert (report["failed"], report["failed_earlier"], report["pass_number"]) == (1, 0, 3)
    assert_array_equal(read()["total"], expected(np.delete(values, 5, 0))["total"])
    report = trial.run(*JOB, "--keep-going", "--retry-failed", segfault=["2:7"], status=3).json
    assert (report["failed"], report["failed_earlier"]) == (0, 1)
    assert_same(read(), expected(values, failing=[(2, 7)]))


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(bytes(40))])
def test_the_passes_start_again_without_what_was_handed_on(values, harm):
    stop_at("3:5")
    harm(path := handed_on()[-1])
    assert path.name in tool("verify", status=1).json["problems"][0]
    assert "the passes start again" in trial.run(*JOB).stderr
    assert computed() == sorted(3 * EVERY)
    assert_same(read(), expected(values))


def test_a_lost_manifest_never_mixes_passes(values):
    stop_at("2:5")
    (FOLDER / "manifest.json").rename("manifest.json")
    assert "or of a later pass, and no manifest" in errors(trial.run(*JOB, status=1))[0]
    Path("manifest.json").rename(FOLDER / "manifest.json")
    trial.run(*JOB)
    (FOLDER / "manifest.json").unlink()
    trial.run(*JOB)
    assert computed() == []
    assert_same(read(), expected(values))


def test_steps_before_and_beside_it_run_in_every_pass(values):
    job = ["rows", *JOB[1:], "--gain=2", "--then", "passes", "--also", "passes", "--passes=2"]
    trial.run(*job, *IN_ORDER, sigusr1=["2:5"], status=75)
    trial.run(*job, ranks=2)
    assert_array_equal(read()["grown"], expected(2.0 * values)["grown"])
    assert_array_equal(read()["passes_grown"], expected(2.0 * values, 2)["grown"])
    assert_array_equal(read()["rows_total"], values.sum(0))


@pytest.mark.parametrize("beside", [[], ["--passes=2", "--also", "passes"]])
def test_a_later_step_takes_the_last_pass(values, beside):
    job = [*JOB, *beside, "--late", "--then", "passes", "--passes=2", "--then", "rows"]
    wanted = expected(expected(values)["grown"], 2)["grown"]
    trial.run(*job, *IN_ORDER, sigusr1=["3:5"], status=75)
    assert tool("status").json["pass_number"] == 3
    assert run("plan", *job, "-o", OUT, "--json", program="trial").json["pending"] == 4
    trial.run(*job)
    assert_array_equal(read()["rows_scaled" if beside else "scaled"], wanted)
    assert not (FOLDER / "stages").exists()
    for words in [], ["--delete-shards"], []:
        trial.run(*job, *words)
        assert computed() == []
    job[job.index("--late")] = "--ballast=1"
    assert "holds another job" in errors(trial.run(*job, status=1))[0]


def test_a_retry_of_an_early_pass_renews_the_later_stages(values):
    job = [*JOB, "--then", "passes", "--passes=2"]
    assert trial.run(*job, fail=["3:3"], status=3).json["failed_earlier"] == 1
    trial.run(*job, "--retry-failed")
    assert_array_equal(read()["grown"], expected(expected(values)["grown"], 2)["grown"])
    job = [*JOB, "--then", "rows"]
    assert trial.run(*job, "--overwrite", fail=["1:3"], status=3).json["failed_earlier"] == 1
    assert_array_equal(read()["scaled"], expected(values, failing=[(1, 3)])["grown"])
    tool("failures")
    plan = run("plan", *job, "-o", OUT, "--retry-failed", "--json", program="trial").json
    assert plan["process"].startswith("passes {")
    trial.run(*job, "--retry-failed")
    assert_array_equal(read()["scaled"], expected(values)["grown"])


@pytest.mark.parametrize("ranks", [None, 2])
def test_each_file_has_passes_of_its_own(values, ranks):
    for number in range(3):
        save(f"scan{number}.h5", values + number)
    job = ["passes", "scan*.h5::/data", "--each", "--unit-size=4"]
    trial.run(*job, *IN_ORDER, out="out/{}.h5", sigusr1=["2:5"], status=75)
    before = computed()
    trial.run(*job, out="out/{}.h5", ranks=ranks)
    assert sorted(before + computed()) == sorted(9 * EVERY)
    for number in range(3):
        assert_same(read(f"out/scan{number}.h5"), expected(values + number))
    trial.run(*job, out="out/{}.h5")
    assert computed() == []


@pytest.mark.measures_memory
def test_what_is_handed_on_counts_against_the_memory(values):
    job = [*JOB, f"--ballast={16 << 20}", "--passes=2", "--threads=4"]
    refusal = errors(trial.run(*job, tight(*JOB, program="trial", room=12), status=1))[0]
    assert "not enough memory" in refusal and tool("status").json["done"] == POSITIONS
    limit = tight(*JOB, program="trial", room=40)
    report = trial.run(*job, limit).json
    assert 16 << 20 < report["ranks"][0]["peak_memory_bytes"] < int(limit.split("=")[1])
    assert_same(read(), expected(values, 2))
