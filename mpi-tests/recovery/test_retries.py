"""Listing failed positions, and redoing them with other parameters."""

import json
import random
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from expected import expect_rows
from job_files import FOLDER, OUT, check, read, save, save_input, shards, snapshot
from launch import Started, program_path
from trial import IN_ORDER, ROWS, calls, computed, errors, run, tool


def with_gains(data, gains, **options):
    """What `rows` gives where each position had a gain of its own."""
    return expect_rows(data, gain=np.asarray(gains, float)[..., None], **options)


def recorded_gains(path=OUT):
    with h5py.File(path) as file:
        gains = [it["parameters"]["gain"] for it in json.loads(file.attrs["parameter_sets"])]
        return np.array(gains)[file["shardwise/parameter_set"][...]]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_every_failure_is_listed_with_its_own_reason_in_the_inputs_coordinates(compression):
    save("in.h5", np.ones((4, 5, 30)))
    args = ["rows", "in.h5", "--signal-axes", 1, "--select", "2,:,28:3:-2", "--unit-size", 8]
    done = run(*args, "--compression", compression, fail=[1, 9], fail_at_length=[2, 3, 5], status=3)
    expected = [
        dict(
            position=[2, 28 - 2 * at],
            index=[at],
            reason="no peak" if at in (1, 9) else "no peak, " * 100 + f"at {at}",
        )
        for at in [1, 2, 3, 5, 9]
    ]
    assert "the first at (2, 26): no peak" in done.stderr
    assert tool("failures").json == {"failures": expected}
    shutil.rmtree(FOLDER)
    assert tool("failures").json == {"failures": expected}
    lines = Started("failures", OUT).wait().stdout.splitlines()
    assert len(lines) == 5 and lines[0] == "(2, 26)\tno peak"


def test_a_selection_of_one_position_and_an_error_are_named_as_in_the_input():
    save("in.h5", np.ones((4, 30, 5)))
    (message,) = errors(run("rows", "in.h5", "--select", "3,7", error=[0], status=1))
    assert "position [3, 7]" in message
    (failure,) = run("rows", "in.h5", "--select", "3,7", fail=[0], status=3).json["failures"]
    assert (failure["first"], failure["first_in_input"]) == ([], [3, 7])


def test_a_job_without_failures_lists_none():
    save_input()
    run(*ROWS)
    assert tool("failures").json == {"failures": []}


@pytest.mark.parametrize(("ranks", "compression"), [(None, "none"), (3, "lzf")])
def test_only_the_failed_positions_get_the_other_parameters(ranks, compression):
    data, gains = save_input(), np.ones(60)
    args = [*ROWS, "--compression", compression, "--keep-going"]
    run(*args, fail=[1, 2, 41], error=[20], ranks=ranks, status=3)
    before = snapshot()
    (message,) = errors(run(*args, "--gain", 2, status=1))
    assert "--retry-failed" in message and snapshot() == before

    done = run(*args, "--gain", 2, "--retry-failed", fail=[2, 21], ranks=ranks, status=3)
    assert computed() == [1, 2, 20, 21, 22, 23, 41] and done.json["computed"] == 7
    gains[computed()] = 2
    check(with_gains(data, gains, failed=[2, 21]))
    assert [it["position"] for it in tool("failures").json["failures"]] == [[2], [21]]

    run(*args, "--gain", 3, "--retry-failed", ranks=ranks)
    assert computed() == [2, 21]
    gains[computed()] = 3
    check(with_gains(data, gains))
    for path in [OUT, FOLDER / "virtual.h5"]:
        np.testing.assert_array_equal(recorded_gains(path), gains)
    tool("verify")
    for gain in [1, 2, 3]:
        run(*args, "--gain", gain, "--delete-shards")
        assert calls() == []
    assert "'gain' was 1.0" in errors(run(*args, "--gain", 4, "--retry-failed", status=1))[0]
    np.testing.assert_array_equal(recorded_gains(), gains)


def test_kept_positions_of_a_transposed_and_masked_result_stay_in_place():
    data = save("in.h5", np.random.default_rng(1).integers(1, 99, (4, 3, 6)))
    mask, gains = np.arange(24).reshape(4, 6) % 5 != 0, np.ones((4, 6))
    save("mask.h5", mask)
    args = ["rows", "in.h5", "--signal-axes", 1, "--mask", "mask.h5", "--unit-size", 12]
    run(*args, fail=[3, 7, 23], status=3)
    run(*args, "--gain", 2, "--retry-failed")
    gains.flat[[3, 7, 23]] = 2
    check(with_gains(data, gains, signal_axes=[1], mask=mask))


def test_a_retry_resumes_and_one_that_is_unfinished_can_be_replaced():
    data, gains, args = save_input(), np.ones(60), [*ROWS, *IN_ORDER]
    run(*args, fail=[1, 30, 50], status=3)
    run(*args, "--gain", 2, "--retry-failed", sigkill=[30], status=-9)
    assert dict(done=58, pending=2).items() <= tool("status").json.items()
    assert '"gain":2.0' in errors(run(*args, status=1))[0]
    run(*args, "--gain", 2, sigusr1=[30], status=75)
    assert computed() == [30]
    assert "is dropped" in run(*args, "--gain", 3, "--retry-failed").stderr
    assert computed() == [1, 30, 50]
    gains[computed()] = 3
    check(with_gains(data, gains))


@pytest.mark.parametrize("change", [["--select", "1:"], ["--other", "in.h5"], ["--signal-axes", 0]])
def test_a_retry_may_change_only_the_processes_own_settings(change):
    save_input()
    run(*ROWS, fail=[7], status=3)
    before = snapshot()
    run(*ROWS, *change, "--retry-failed", status=1)
    assert snapshot() == before


def test_other_parameters_are_refused_where_the_rest_would_have_to_be_computed():
    save_input()
    run(*ROWS, *IN_ORDER, fail=[1], sigusr1=[9], status=75)
    assert '"gain":1.0' in errors(run(*ROWS, "--gain", 2, "--retry-failed", status=1))[0]
    run(*ROWS, status=3)
    shutil.rmtree(FOLDER)
    run(*ROWS, "--gain", 2, "--retry-failed", status=1)
    assert calls() == [] and not FOLDER.exists()


@pytest.mark.parametrize("seed", range(6))
def test_the_provenance_is_true_after_any_history_of_retries_kills_and_losses(seed):
    rng, data, gain = random.Random(seed), save_input(), 1

    def attempt(gain, *flags, **faults):
        args = ["--gain", gain, "--compression", rng.choice(["none", "lzf"]), *flags]
        done = run(*ROWS, *args, "--checkpoint-interval", 0, status=None, **faults)
        if done.status in (0, 3):
            with h5py.File(OUT) as file:
                gains = recorded_gains() if "parameter_sets" in file.attrs else np.ones(60)
            check(with_gains(data, gains, failed=(read()["status"] == 2).nonzero()[0]))
        return done

    for _ in range(10):
        faults = dict(fail=rng.sample(range(60), 30), sigkill=rng.sample(range(120), 1))
        if attempt(gain, "--retry-failed", **faults).status == 3:
            gain += 1
        elif rng.random() < 0.3:
            gain = rng.randint(1, gain)
        if rng.random() < 0.2 and shards():
            rng.choice(shards()).unlink()
    for _ in range(12):
        done = attempt(gain, "--retry-failed")
        if done.status == 0:
            break
        gain = json.loads(errors(done)[0].split("parameters ")[1].split(" (")[0])["gain"]
    assert done.status == 0
    tool("verify")


def rebuilt():
    """The same program with another build id, which the linker puts after the note's name."""
    code = bytearray(program_path("trial").read_bytes())
    code[code.index(b"\x03\0\0\0GNU\0") + 8] ^= 1
    Path("trial").write_bytes(code)
    Path("trial").chmod(0o755)
    return {"prefix": ["sh", "-c", 'shift; exec ./trial "$@"', "sh"]}


def builds():
    with h5py.File(OUT) as file:
        return json.loads(file.attrs["builds"])


def test_another_build_that_gives_the_same_resumes_and_both_are_recorded():
    data, other = save_input(), rebuilt()
    run(*ROWS, *IN_ORDER, sigusr1=[9], status=75)
    assert "another build" not in run(*ROWS, *IN_ORDER, sigusr1=[20], status=75).stderr
    assert "holds another job" in run(*ROWS, **other, drift=[1], status=1).stderr
    assert run(*ROWS, "-q", **other).stderr == ""
    for options in [{}, other]:
        (error,) = errors(run(*ROWS, **options, drift_of_finish=[1], status=1))
        assert "'mean' had" in error and "`finish` has changed" in error
    assert run(*ROWS, "-q", "--delete-shards", **other, drift_of_finish=[1e-12]).stderr == ""
    for options in [{}, other]:
        done = run(*ROWS, "-q", "--delete-shards", **options)
        assert "If its `finish` has changed, pass --overwrite" in done.stderr
    assert read()["total"].tolist() == data.sum(0).tolist()
    assert [it["program"] for it in builds()] == ["trial"] * 2
    assert builds()[0]["id"] != builds()[1]["id"]
    assert "another build" not in run(*ROWS, "--overwrite", **other).stderr
    assert len(builds()) == 1


def test_a_build_that_stored_nothing_is_forgotten_and_so_are_its_crashes():
    data, args = save_input(4), [*ROWS, "--keep-going"]
    for _ in range(2):
        run(*ROWS, exit=[1], status=1)
    assert [it["place"] for it in tool("status").json["suspects"]] == ["position [1]"]
    assert "another build" not in run(*args, **rebuilt()).stderr
    check(expect_rows(data))
    assert len(builds()) == 1
