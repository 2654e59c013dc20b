"""What a submitted job does when Slurm requeues it, or its hook dies."""

import subprocess
import time
from pathlib import Path

import pytest
from expected import expect_rows
from followed import SCAN, GrowingScan, check_equals_plain_run
from job_files import check, save_input
from launch import TIMEOUT, Started, run, wait_until
from promises import lines
from sandbox import allocations_used, is_queued, job_facts, needs_sandbox, slurm, write_scan
from trial import ROWS

pytestmark = needs_sandbox
RUN = ["--", "run", "scan.h5", "-o", "out.h5"]
LOG = Path("out.h5.slurm.log")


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


def test_a_follower_is_requeued_though_it_has_only_waited():
    Path("scan.h5").unlink()
    job_words = ["sum", *SCAN]
    waiting = Started(
        "submit", "--wait", "-n", 2, "--", "run", *job_words, "-o", "out.h5", "--follow"
    )
    job = waiting.process.stdout.readline().strip()

    def stop_as_the_time_limit_would(attempt):
        slurm("scancel", "--batch", "--signal=USR1", job)
        hurry([job], lambda: job_facts(job)["Restarts"] == str(attempt) or not is_queued(job))
        assert is_queued(job), LOG.read_text()

    wait_until(lambda: LOG.exists() and "waiting for the scan" in LOG.read_text())
    stop_as_the_time_limit_would(1)
    scan = GrowingScan()
    scan.write_up_to(15)
    hurry([job], Path("out.h5.shards/reduced.h5").exists)
    stop_as_the_time_limit_would(2)
    scan.end()
    hurry([job], lambda: not is_queued(job))
    waiting.wait()
    assert "15 were done already" in LOG.read_text()
    check_equals_plain_run(*job_words)


def test_a_death_of_the_hook_is_followed_by_another_attempt_only_with_keep_going():
    crash, hang = {"TRIAL_SEGFAULT": "9"}, {"TRIAL_HANG": "9"}
    going, limited = ["--keep-going"], ["--keep-going", "--unit-time-limit=1"]
    cases = {
        # The options of `submit` and of the run, the fault, and the job's status and restarts.
        "gets-past": (["-n2"], going, crash, 3, 2),
        "one-task": ([], going, crash, 3, 0),
        "overruns": (["-n2", "--max-attempts=2"], limited, hang, 75, 1),
        "other-crash": (["-n2"], going, {"TRIAL_ABORT": "finish"}, None, 0),
        "stops-at-first": ([], [], crash, 139, 0),
    }
    jobs, data = {}, save_input()
    for name, (options, flags, fault, *_) in cases.items():
        words = ["submit", *options, "--", "run", *ROWS, "-o", f"{name}.h5", *flags]
        jobs[name] = run(*words, program="trial", env=fault).stdout.strip()

    hurry(jobs.values(), lambda: not any(map(is_queued, jobs.values())))

    for name, (*_, status, restarts) in cases.items():
        log = lines(Path(f"{name}.h5.slurm.log"))
        [ending] = [int(line.split()[-1]) for line in log if "ends with status" in line]
        assert ending == status if status else ending not in (0, 3, 75), log
        assert job_facts(jobs[name])["Restarts"] == str(restarts), log
    for name in ["gets-past", "one-task"]:
        assert run("status", f"{name}.h5", "--json").json["deaths"] == 2
        check(expect_rows(data, failed=[9]), Path(f"{name}.h5"))


def test_a_command_that_keeps_exiting_with_75_has_only_its_attempts():
    code = "echo $SLURM_RESTART_COUNT. >> attempts; exit 75"
    job = run("submit", "--max-attempts=2", "--", "sh", "-c", code).stdout.strip()
    hurry([job], lambda: not is_queued(job))
    assert lines(Path("attempts")) == [".", "1."]
    assert "has had its 2 attempts" in Path("shardwise.slurm.log").read_text()
