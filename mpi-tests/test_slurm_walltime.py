"""Jobs that meet a real time limit. The least is a minute, so all of them start together."""

from pathlib import Path

import promises
import pytest
from launch import Started, run
from promises import await_lines, echo, in_turn, lines, results, sign, tasks, values
from sandbox import allocations_used, job_facts, needs_sandbox, write_scan

pytestmark = needs_sandbox
PATIENCE = 400
RUN = ["run", "scan.h5", "-o", "out.h5", "--unit-size=1"]
SUBMIT = ["submit", "--wait", "--json", "--time=1"]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    started = {}

    def start(name, *arguments, earlier=(), **options):
        folder = tmp_path_factory.mktemp(name)
        write_scan(folder, positions=1000)
        if earlier:
            run(*earlier, cwd=folder)
        started[name] = Started(*arguments, program="dawdle", cwd=folder, **options), folder

    start("srun", *RUN, "--slow-allocations=1", "--json", prefix=["srun", "-N2", "--time=1"])
    overwrite = ["--label", "--overwrite", "--overwrite", "--slow-allocations=2"]
    start("thrice", *SUBMIT, "-N2", "--", *RUN, *overwrite, earlier=["run", "sum", *RUN[1:]])
    start("overrun", *SUBMIT, "--", *RUN, "--slow-finish")

    folder = tmp_path_factory.mktemp("runner")
    stuck_once = in_turn(sign("stuck"), await_lines("stuck", 2), echo("second try"))
    rounds = [tasks(sign("before"), stuck_once)]
    started["runner"] = promises.start(rounds, "backend=slurm", "walltime=1", cwd=folder), folder

    yield started
    for job, _ in started.values():
        if job.process.poll() is None:
            job.kill()


def test_under_srun_a_job_commits_and_stops_by_itself_before_the_limit(jobs):
    job, folder = jobs["srun"]
    report = job.wait(75, PATIENCE).json
    assert report["stopped_by"] == "Slurm's time limit" and "CANCELLED" not in job.stderr
    assert 0 < report["computed"] < 1000
    assert (
        run("status", folder / "out.h5", "--json", status=None).json["done"] == report["computed"]
    )


def test_a_submitted_job_takes_three_allocations_and_overwrites_once(jobs):
    job, folder = jobs["thrice"]
    report = job.wait(0, PATIENCE).json
    assert allocations_used(folder) == {1, 2, 3}
    assert job_facts(report["job_id"])["Restarts"] == "2"
    assert "DUE TO TIME LIMIT" not in Path(report["log"]).read_text()
    assert "of 1000 positions committed" in job.stderr


def test_a_job_that_cannot_stop_in_time_is_requeued_all_the_same(jobs):
    job, folder = jobs["overrun"]
    report = job.wait(0, PATIENCE).json
    assert allocations_used(folder) == {1}
    assert "DUE TO TIME LIMIT" in job.stderr
    assert job_facts(report["job_id"])["Restarts"] == "1"


def test_a_runner_replaces_a_job_that_timed_out_and_keeps_its_results(jobs):
    driver, folder = jobs["runner"]
    assert values(*results(driver, PATIENCE)) == [None, "second try"]
    first, second = lines(folder / "stuck")
    assert lines(folder / "before") == [first] != [second]
    assert job_facts(first.removeprefix("job "))["JobState"] == "TIMEOUT"
