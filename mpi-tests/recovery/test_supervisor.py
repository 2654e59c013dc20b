"""With --keep-going and no launcher, one run gets past deaths, and still acts as one program."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from expected import expect_rows
from job_files import check, save_input
from launch import descendants, is_alive, wait_until
from trial import IN_ORDER, ROWS, computed, errors, run, start

from recovery.test_crashes import no_core_files  # noqa: F401

GOING = [*ROWS, "--keep-going"]


def held(*args, **faults):
    """A run whose hook waits at position 22, and the processes that it has started."""
    job = start(*args, *IN_ORDER, hold=[22], **faults)
    wait_until(Path("held-22").exists)
    return job, list(descendants(job.process.pid))


def test_there_is_one_report_of_all_attempts():
    data = save_input()
    reused = run(*ROWS, *IN_ORDER, sigterm=[9], status=75).json["done"]
    done = run(*GOING, *IN_ORDER, "--unit-time-limit=1", abort=[30], hang=[50], status=3)
    assert reused > 0 and (done.json["reused"], done.json["computed"]) == (reused, 60 - reused)
    assert done.json["seconds"] > 2 and errors(done) == []
    assert "position [30]: the program crashed with SIGABRT; starting again" in done.stderr
    assert done.stderr.count("starting again") == 4 and "To resume" not in done.stderr
    check(expect_rows(data, failed=[30, 50]))


def test_it_overwrites_once():
    data = save_input()
    run(*ROWS, fail=[1], status=3)
    done = run(*GOING, *IN_ORDER, "--overwrite", segfault=[30], status=3)
    assert (done.json["reused"], done.json["computed"], computed().count(0)) == (0, 60, 1)
    check(expect_rows(data, failed=[30]))


def test_the_time_limit_is_for_all_attempts_together():
    save_input()
    began, limits = time.monotonic(), ["--unit-time-limit=0.5", "--time-limit=2"]
    done = run(*GOING, *limits, hang=range(60), status=75)
    assert done.json["stopped_by"] == "the time limit" and time.monotonic() - began < 20


def test_an_error_is_not_tried_again_and_a_crash_outside_the_hook_not_for_ever():
    save_input()
    refused = run("rows", "absent.h5", "--keep-going", status=1)
    assert len(errors(refused)) == 1 and "starting again" not in refused.stderr
    run(*GOING, "--select=nonsense", status=2)
    (message,) = errors(run(*GOING, abort=["finish"], status=1))
    assert "SIGABRT" in message and "no further" in message


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_after_a_crash_commits_and_stops(stop, send):
    save_input()
    job, [child] = held(*GOING, segfault=[5])
    send(job.process.pid, stop)
    report = job.wait(75).json
    assert (report["stopped_by"], report["done"], report["failed"]) == (stop.name, 19, 1)
    assert not is_alive(child)


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGHUP, signal.SIGINT])
def test_no_child_outlives_the_program(end):
    """The first Ctrl-C only asks it to stop."""
    data = save_input()
    # Under nohup the program would inherit that SIGHUP is ignored.
    job, [child] = held(*GOING, prefix=["env", "--default-signal"])
    assert Path(f"/proc/{child}/comm").read_text() == "trial\n"
    while job.process.poll() is None:
        job.process.send_signal(end)
        time.sleep(0.05)
    job.wait(-end)
    wait_until(lambda: not is_alive(child), 10)
    run(*GOING)
    check(expect_rows(data))


def test_without_the_flag_there_is_no_child():
    save_input()
    job, children = held(*ROWS)
    Path("gate").touch()
    job.wait()
    assert children == []


@pytest.mark.parametrize("fault", ["segfault", "exit", "hang"])
def test_each_gets_past_deaths_in_several_inputs(fault):
    arrays = {
        name: np.arange(rows * 3.0).reshape(rows, 3) for name, rows in dict(a=8, b=4, c=7).items()
    }
    for name, array in arrays.items():
        np.save(f"scan_{name}.npy", array)
    job = ["rows", "scan_*.npy", "--each", "--unit-size=4", "--keep-going", "--unit-time-limit=0.7"]
    run(*job, out="out/{}.h5")
    for flag in ["--overwrite", "--retry-failed"]:
        done = run(*job, flag, out="out/{}.h5", status=3, **{fault: [6]})
        assert [it["result"]["failed"] for it in done.json["jobs"]] == [1, 0, 1]
        assert done.stderr.count("starting again") == 4
        named = [line for line in done.stderr.splitlines() if "starting again" in line]
        assert [sum(f"scan_{it}.h5" in line for line in named) for it in "abc"] == [2, 0, 2]
        for name, array in arrays.items():
            check(
                expect_rows(array, failed=[6] if len(array) > 6 else []),
                Path(f"out/scan_{name}.h5"),
            )
