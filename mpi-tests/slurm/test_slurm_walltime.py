"""Jobs that meet a real time limit, or outlast Slurm's memory. long_jobs.py starts them."""

import re
from pathlib import Path

from launch import run
from long_jobs import STARTED, long_jobs  # noqa: F401
from promises import lines, results, values
from sandbox import allocations_used, job_facts, needs_sandbox

pytestmark = needs_sandbox
PATIENCE = 400


def test_under_srun_a_job_commits_and_stops_by_itself_before_the_limit():
    job, folder = STARTED["srun"]
    report = job.wait(75, PATIENCE).json
    assert report["stopped_by"] == "Slurm's time limit" and "CANCELLED" not in job.stderr
    assert 0 < report["computed"] < 1000
    assert (
        run("status", folder / "out.h5", "--json", status=None).json["done"] == report["computed"]
    )


def test_a_submitted_job_takes_three_allocations_and_overwrites_once():
    job, folder = STARTED["thrice"]
    report = job.wait(0, PATIENCE).json
    assert allocations_used(folder) == {1, 2, 3}
    assert job_facts(report["job_id"])["Restarts"] == "2"
    assert "DUE TO TIME LIMIT" not in Path(report["log"]).read_text()
    assert "of 1000 positions committed" in job.stderr


def test_a_step_that_does_not_end_is_given_up_before_the_limit():
    job, folder = STARTED["given-up"]
    report = job.wait(0, PATIENCE).json
    assert allocations_used(folder) == {1}
    assert "DUE TO TIME LIMIT" not in job.stderr
    assert job_facts(report["job_id"])["Restarts"] == "1"


def test_a_merge_that_is_longer_than_the_limit_is_finished_by_requeueing():
    job, folder = STARTED["long-merge"]
    report = job.wait(0, PATIENCE).json
    assert allocations_used(folder) == {1}
    assert re.search(r"resuming the merge: [1-9]\d% is done", job.stderr)
    assert job_facts(report["job_id"])["Restarts"] != "0"


def test_a_job_that_cannot_stop_in_time_is_requeued_all_the_same():
    job, folder = STARTED["overrun"]
    report = job.wait(0, PATIENCE).json
    assert allocations_used(folder) == {1}
    assert "DUE TO TIME LIMIT" in job.stderr
    assert job_facts(report["job_id"])["Restarts"] == "1"


def test_a_runner_replaces_a_job_that_timed_out_and_keeps_its_results():
    driver, folder = STARTED["runner"]
    assert values(*results(driver, PATIENCE)) == [None, "second try"]
    first, second = lines(folder / "stuck")
    assert lines(folder / "before") == [first] != [second]
    assert job_facts(first.removeprefix("job "))["JobState"] == "TIMEOUT"


def test_the_wait_knows_the_status_of_a_job_that_slurm_has_forgotten():
    job, _ = STARTED["forgotten"]
    assert "no longer in the queue" in job.wait(3, PATIENCE).stderr
    assert "on 2 rank(s)" in job.stderr
