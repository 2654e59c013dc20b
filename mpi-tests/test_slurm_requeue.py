"""What a submitted job does when Slurm requeues it, or its hook dies."""

import re
import subprocess
import time
from pathlib import Path

import pytest
from expected import expect_rows
from job_files import check, save_input
from launch import TIMEOUT, Started, run, wait_until
from promises import lines
from sandbox import allocations_used, is_queued, job_facts, needs_sandbox, slurm, write_scan
from trial import ROWS

pytestmark = needs_sandbox
RUN = ["--", "run", "scan.h5", "-o", "out.h5"]
LOG = Path("out.h5.slurm.log")

# Stands in for a program whose hook dies without a commit. Each run takes a line of `endings`:
# how many deaths there have been after it, and its exit status.
STAND_IN = """#!/bin/bash
if [[ $1 == status ]]; then
    echo "warning: the input has changed" >&2
    echo '{"done":0,"failures":[{"reason":"\\"deaths\\":99"}],"deaths":'"$(cat deaths)}"
    exit
fi
read -r deaths status < <(sed -n "$((SLURM_RESTART_COUNT + 1))p" endings)
echo "$deaths" >deaths
exit "$status"
"""


@pytest.fixture(autouse=True)
def scan(in_own_folder):
    write_scan()


def hurry(jobs, until):
    """Spares the jobs the pause that Slurm makes after each requeue."""
    seen = {}

    def holds():
        queue = slurm("squeue", "--noheader", "--states=pending", "--format=%A %r").splitlines()
        for job in jobs:
            if f"{job} BeginTime" not in queue:
                seen.pop(job, None)
            # A node refuses a job that starts within the second in which its last attempt ended.
            elif time.monotonic() - seen.setdefault(job, time.monotonic()) > 2:
                update = ["scontrol", "update", f"job={job}", "StartTime=now"]
                subprocess.run(update, timeout=TIMEOUT, check=False)
        time.sleep(0.2)
        return until()

    wait_until(holds)


def test_a_job_overwrites_once_whenever_it_is_requeued():
    run("run", "sum", *RUN[2:])
    stall = "[[ $SLURM_RESTART_COUNT ]] || { touch stalled; sleep 100; }"
    slow = ["--slow-allocations=2", "--unit-size=1", "--checkpoint-interval=0", "--seconds=0.3"]
    arguments = ["submit", "--wait", "--setup", stall, *RUN, "--overwrite", *slow]
    waiting = Started(*arguments, program="dawdle")
    job = waiting.process.stdout.readline().strip()

    def has_committed():
        status = run("status", "out.h5", "--json").json
        assert is_queued(job)
        return status["process"] == "dawdle" and status["done"] > 0

    wait_until(Path("stalled").exists)
    slurm("scontrol", "requeue", job)
    hurry([job], has_committed)
    slurm("scontrol", "requeue", job)
    hurry([job], lambda: not is_queued(job))

    waiting.wait()
    assert allocations_used() == {2, 3}
    assert "will resume by itself" in LOG.read_text()
    assert "submit it again to resume" not in LOG.read_text()


def test_deaths_of_the_hook_count_as_progress_only_with_keep_going():
    cases = {
        # The options of `submit` and of the run, each run's ending, and the job's status.
        "gets-past": ([], ["--keep-going"], ["3 139", "4 0", "4 3"], 3),
        "overruns": (["--max-attempts=2"], ["--keep-going"], ["3 75", "4 75"], 75),
        "other-crash": ([], ["--keep-going"], ["2 139"], 139),
        "stops-at-first": ([], [], ["3 139"], 139),
    }
    jobs = {}
    for name, (options, flags, endings, _) in cases.items():
        folder = Path(name).absolute()
        folder.mkdir()
        write_scan(folder)
        (folder / "deaths").write_text("2")
        (folder / "endings").write_text("\n".join(endings) + "\n")
        (folder / "stand-in").write_text(STAND_IN)
        (folder / "stand-in").chmod(0o755)
        script = run("submit", "--dry-run", *options, *RUN, *flags, program="dawdle", cwd=folder)
        text = re.sub(r"(?m)^program=.*", "program=./stand-in", script.stdout)
        (folder / "job.sh").write_text(text)
        jobs[name] = slurm("sbatch", "--parsable", folder / "job.sh")

    hurry(jobs.values(), lambda: not any(map(is_queued, jobs.values())))

    for name, (_, _, endings, status) in cases.items():
        assert lines(name / LOG)[-1].endswith(f"ends with status {status}"), name
        assert job_facts(jobs[name])["Restarts"] == str(len(endings) - 1), name


def test_a_job_whose_hook_segfaults_requeues_itself_until_it_is_past_that():
    data = save_input()
    submit = ["submit", "--", "run", *ROWS, "-o", "out.h5", "--keep-going"]
    job = run(*submit, program="trial", env={"TRIAL_SEGFAULT": "9"}).stdout.strip()
    hurry([job], lambda: not is_queued(job))
    assert lines(LOG)[-1].endswith("ends with status 3")
    assert run("status", "out.h5", "--json").json["deaths"] == 2
    check(expect_rows(data, failed=[9]))
