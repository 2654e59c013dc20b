"""Signals and time limits: commit, exit 75, and say how to go on."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from expected import expect_rows
from job_files import OUT, check, save_input
from launch import TIMEOUT, Started, wait_until
from trial import IN_ORDER, ROWS, calls, computed, run, start, tool


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM", "SIGINT"])
def test_a_signal_commits_what_is_finished_and_prints_the_command_to_resume(name):
    data, out = save_input(), "it's 100%.h5"
    done = run(*ROWS, "--threads", 1, "--overwrite", out=out, status=75, **{name: [21]})
    assert dict(state="partial", done=24, computed=24, stopped_by=name).items() <= done.json.items()
    assert not Path(out).exists()
    command = done.stderr.splitlines()[-1].split("ranks: ")[1]
    assert "--overwrite" not in shlex.split(command)
    subprocess.run(command, shell=True, check=True, capture_output=True, timeout=TIMEOUT)
    assert computed() == list(range(60))
    check(expect_rows(data), out)


@pytest.mark.parametrize(("ranks", "signalled"), [(2, 0), (5, 3)])
def test_a_signal_to_one_rank_stops_them_all(ranks, signalled):
    """Every other rank is stuck in its second unit, and would be for good."""
    data, seconds = save_input(12 * ranks), [12 * rank + 4 for rank in range(ranks)]
    job = start(*ROWS, "--threads", 1, ranks=ranks, hold=seconds)
    wait_until(lambda: all(Path(f"held-{at}").exists() for at in seconds))
    os.kill(job.children()[signalled], signal.SIGTERM)
    assert job.wait(75).json["done"] == 4 * ranks
    assert job.stderr.count("To resume") == 1
    assert run(*ROWS).json["computed"] == 8 * ranks
    check(expect_rows(data))


def test_mpirun_passes_sigusr1_on():
    save_input(24)
    noting = ["sh", "-c", 'trap : USR1; "$@"; status=$?; echo $status >>ends; exit $status', "sh"]
    job = start(*ROWS, "--threads", 1, ranks=2, hold=[4, 16], prefix=noting)
    wait_until(lambda: Path("held-4").exists() and Path("held-16").exists())
    job.process.send_signal(signal.SIGUSR1)
    assert job.wait(None).json["done"] == 8
    assert set(Path("ends").read_text().split()) == {"75"}
    # MPICH 4.0's mpirun may lose the status of ranks that it has signalled, whatever the program.
    assert job.status == 75 or "MPICH Version: 4.0" in Started("--version").wait().stdout


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_signal_during_the_merge(ranks):
    data = save_input()
    done = run(*ROWS, "--delete-shards", sigterm=["finish"], ranks=ranks, status=75)
    assert (done.json["state"], done.json["done"]) == ("partial", 60)
    assert not OUT.exists() and not list(Path().glob(".*"))
    run(*ROWS)
    assert calls() == []
    check(expect_rows(data))


@pytest.mark.parametrize("ranks", [None, 2])
def test_the_time_limit_stops_a_job_that_would_never_end(ranks):
    data = save_input()
    done = run(*ROWS, *IN_ORDER, "--time-limit", 0.3, hold=[20], ranks=ranks, status=75)
    assert done.json["stopped_by"] == "the time limit"
    assert tool("status").json["done"] == done.json["computed"]
    assert run(*ROWS, "--time-limit", "1h").json["computed"] == 60 - done.json["computed"]
    check(expect_rows(data))
