"""Hooks that crash, exit or hang: the position is named, and --keep-going gets past it."""

import fcntl
import json
import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
from expected import expect_rows, expect_squares
from job_files import OUT, check, read, save, save_input
from launch import Started, wait_until
from trial import IN_ORDER, ROWS, computed, errors, run, start, tool

LIMIT = ["--unit-time-limit", 1]
WORDS = {
    "segfault": "SIGSEGV",
    "segfault_on_own_thread": "SIGSEGV",
    "abort": "SIGABRT",
    "exit": "made the program exit",
    "hang": "--unit-time-limit",
    "sigkill": "killed",
}


@pytest.fixture(autouse=True)
def no_core_files():
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


def rerun_to_the_end(*args, most, ranks, **options):
    """Returns the last run, which without a launcher is the first. What is committed never gets
    less."""
    settled = 0
    for _ in range(most if ranks else 1):
        done = run(*args, "--keep-going", status=None, ranks=ranks, **options)
        if done.status in (0, 3):
            return done
        status = tool("status").json
        assert status["done"] + status["failed"] >= settled
        settled = status["done"] + status["failed"]
    raise AssertionError(f"not finished:\n{done.stderr}")


def failures():
    return {tuple(it["position"]): it["reason"] for it in tool("failures").json["failures"]}


@pytest.mark.parametrize(
    ("how", "status"),
    [("segfault", -signal.SIGSEGV), ("abort", -signal.SIGABRT), ("exit", 1)],
)
def test_status_and_the_next_run_name_the_place_in_the_input(how, status):
    data, args = save_input(), [*ROWS, "--select", "10:"]
    assert "`status` names the position" in run(*args, status=status, **{how: [21]}).stderr
    (suspect,) = tool("status").json["suspects"]
    assert dict(place="positions [30:34]", first=[30], positions=4).items() <= suspect.items()
    assert WORDS[how] in suspect["reason"]
    assert "at positions [30:34]: the hook" in run(*args, status=status, **{how: [21]}).stderr
    assert "at position [31]: the hook" in Started("status", OUT).wait().stdout
    assert tool("status").json["deaths"] == 2
    run(*args)
    check(expect_rows(data[10:]))
    assert tool("status").json["suspects"] == []


@pytest.mark.parametrize(
    ("how", "ranks"),
    [
        ("segfault", None),
        ("segfault", 3),
        ("segfault_on_own_thread", None),
        ("abort", 2),
        ("exit", None),
        ("sigkill", None),
    ],
)
def test_a_job_ends_with_only_the_guilty_positions_failed(how, ranks):
    data, guilty = save_input(), [5, 7, 42]
    # One death for each unit and one for each position, where a kill counts for half.
    most = 1 + 5 * (2 if how == "sigkill" else 1)
    done = rerun_to_the_end(*ROWS, "--threads", 2, most=most, ranks=ranks, **{how: guilty})
    assert done.status == 3
    check(expect_rows(data, failed=guilty))
    assert list(failures()) == [(at,) for at in guilty]
    assert all(WORDS[how] in reason for reason in failures().values())
    run(*ROWS, "--keep-going", "--retry-failed")
    check(expect_rows(data))


def test_two_threads_that_exit_together_do_not_pass_for_success():
    """A full pipe holds the first in the middle of its message, so that the second overtakes it."""
    save_input()
    os.mkfifo("full")
    with open("full", "r+b", buffering=0) as pipe:
        pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
        into_pipe = ["sh", "-c", 'exec "$@" 2>full', "sh"]
        run(*ROWS, "--threads", 2, "--quiet", exit=range(60), prefix=into_pipe, status=1)
    assert len(tool("status").json["suspects"]) == 2


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_hang_ends_at_the_time_limit_of_a_unit(ranks):
    data = save_input()
    (message,) = errors(run(*ROWS, *LIMIT, hang=[22], ranks=ranks, status=1))
    assert "positions [20:24]: the hook ran for longer than --unit-time-limit" in message
    done = run(*ROWS, *LIMIT, "--keep-going", hang=[22], ranks=ranks, status=75 if ranks else 3)
    assert "position [22]: the hook ran for longer" in done.stderr
    if ranks:
        done = run(*ROWS, *LIMIT, "--keep-going", hang=[22], ranks=ranks, status=3)
    assert done.json["failed"] == 1
    check(expect_rows(data, failed=[22]))


def test_a_hang_in_a_library_ends_the_program_and_the_provenance_names_that():
    def limited(status):
        return Started("limited", program="trial", env={"TRIAL_HANG": "5"}).wait(status)

    for _ in range(2):
        assert "overrun its time limit" in limited(75).stderr
    assert limited(0).json == ["limited", "7"]
    check(expect_squares([8], failed=[5]))
    (build,) = json.loads(Path("out.h5.shards/manifest.json").read_text())["provenance"]["builds"]
    assert (build["program"], build["version"]) == ("mine", "2.1")


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_a_hang_with_no_limit_is_named_however_it_is_ended(end):
    data = save_input()
    job = start(*ROWS, *IN_ORDER, "--keep-going", hold=[22])
    wait_until(Path("held-22").exists)
    job.process.send_signal(end)
    job.wait(None)
    assert [it["place"] for it in tool("status").json["suspects"]] == ["positions [20:24]"]
    assert "at positions [20:24]" in run(*ROWS, "--keep-going").stderr
    assert computed() == list(range(20, 60)), "one end from outside blames nothing"
    check(expect_rows(data))


def test_a_crash_that_does_not_come_again_fails_nothing():
    data = save_input()
    run(*ROWS, segfault=[9], status=-signal.SIGSEGV)
    run(*ROWS, "--keep-going")
    check(expect_rows(data))


def test_a_unit_that_crashes_only_as_a_whole_fails_as_a_whole():
    data = save_input()
    run(*ROWS, "--keep-going", segfault_in_company=[8], status=3)
    check(expect_rows(data, failed=range(8, 12)))
    assert "though not on it alone" in failures()[(9,)]


def test_attempts_that_keep_retrying_end_too():
    data, guilty = save_input(), [1, 30]
    for _ in range(2):
        run(*ROWS, "--keep-going", "--retry-failed", abort=guilty, status=3)
        check(expect_rows(data, failed=guilty))


def test_a_masked_unit_and_a_block_are_got_past():
    data, mask = save_input(), np.arange(60) % 4 != 1
    save("mask.h5", mask)
    run(*ROWS, "--keep-going", "--mask", "mask.h5", "--compression", "lzf", segfault=[6], status=3)
    check(expect_rows(data, mask=mask, failed=[6]))
    tiles = ["tiles", "in.h5", "--block", "20,5", "--select", "10:"]
    OUT.unlink()
    Path("out.h5.shards").rename("rows")
    run(*tiles, "--keep-going", segfault=[100], status=3)
    assert read()["status"].tolist() == [[1], [2], [1]] and list(failures()) == [(30, 0)]
    assert read()["total"] == data[10:30].sum() + data[50:].sum()


def test_a_hook_has_a_large_stack():
    data = save_input()
    run(*ROWS, large_stack=[3, "finish"])
    check(expect_rows(data))
