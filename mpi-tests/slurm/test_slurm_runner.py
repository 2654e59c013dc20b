"""The runner with workers in real Slurm jobs."""

import os
import re
import shutil
import signal
from pathlib import Path

import promises
import pytest
from launch import wait_until
from long_jobs import long_jobs  # noqa: F401
from promises import (
    ODD_FLOAT_BITS,
    await_lines,
    echo,
    in_turn,
    lines,
    meeting,
    results,
    scratch_folders,
    sign,
    tasks,
    values,
)
from sandbox import AWKWARD, is_queued, job_facts, needs_sandbox, slurm

pytestmark = needs_sandbox


def start(rounds, *settings, **options):
    return promises.start(rounds, "backend=slurm", *settings, **options)


def job_that_signed(path, count=1):
    wait_until(lambda: len(lines(path)) >= count)
    return lines(path)[count - 1].removeprefix("job ")


def test_workers_stay_up_for_hundreds_of_rounds_and_leave_nothing_behind():
    rounds = [tasks(*(echo([r, n]) for n in range(20))) for r in range(200)]
    rounds = [meeting("first", 2), *rounds, {"reverse": [ODD_FLOAT_BITS]}, meeting("last", 2)]

    first, *middle, floats, last = results(start(rounds, "workers=2"))

    assert [values(got) for got in middle] == [[[r, n] for n in range(20)] for r in range(200)]
    assert values(floats) == [ODD_FLOAT_BITS[::-1]]
    workers = {(place["job"], place["pid"]) for place in values(first)}
    assert {(place["job"], place["pid"]) for place in values(last)} == workers
    assert [job_facts(job)["JobState"] for job, _ in workers] == ["CANCELLED"] * 2
    assert all(job_facts(job)["TimeLimit"] == "00:30:00" for job, _ in workers)
    assert not scratch_folders()


def test_a_jobqueue_file_of_dask_shapes_the_job_and_is_only_read():
    text = """jobqueue:
      slurm:
        cores: 4
        processes: 2
        memory: 600 MiB
        queue: debug
        walltime: '00:07:00'
        job-extra-directives: ['--comment=mine']
        job-script-prologue: ['echo done > prologue']
    """
    Path("jobqueue.yaml").write_text(text)
    overrides = {"SBATCH_PARTITION": "other", "SQUEUE_PARTITION": "other"}

    (got,) = results(start([meeting("met", 2)], "file=jobqueue.yaml", env=overrides))

    (job,) = {place["job"] for place in values(got)}
    facts = job_facts(job)
    asked = [facts[name] for name in ["CPUs/Task", "MinMemoryNode", "TimeLimit", "Comment"]]
    assert asked == ["4", "600M", "00:07:00", "mine"]
    assert lines("prologue") == ["done"]
    assert Path("jobqueue.yaml").read_text() == text


@pytest.mark.parametrize("name", [AWKWARD, "a b'c\"d $HOME #e"], ids=["patterns", "quotes"])
def test_folders_and_arguments_stay_text(name):
    folder = Path(name).absolute()
    folder.mkdir()
    (got,) = results(start([tasks("whereabouts")], AWKWARD, "", cwd=folder))
    assert got[0]["Ok"]["folder"] == str(folder)
    assert got[0]["Ok"]["arguments"][-2:] == [AWKWARD, ""]
    assert os.listdir() == [name] and os.listdir(folder) == ["rounds.json"]


def test_a_task_that_crashes_its_worker_costs_only_its_own_result():
    acts = [echo(n) for n in range(500)]
    acts[300], acts[301] = in_turn(sign("tries"), "abort"), {"exit": 0}
    rounds = [tasks("whereabouts"), tasks(*acts), tasks("whereabouts")]

    before, got, after = results(start(rounds, "retries=1"))

    assert values(got[:300] + got[302:]) == [*range(300), *range(302, 500)]
    assert "killed by signal 6" in got[300]["Err"]["Lost"]
    assert "exited with status 0" in got[301]["Err"]["Lost"]
    # Two tries alone, and perhaps one before, in a batch.
    assert len(lines("tries")) in [2, 3]
    assert before[0]["Ok"]["job"] == after[0]["Ok"]["job"]


def test_a_cancelled_job_is_replaced_and_its_finished_tasks_do_not_run_again():
    stuck_once = in_turn(sign("stuck"), await_lines("stuck", 2), echo("second try"))
    driver = start([tasks(sign("before"), stuck_once, sign("after"))])
    slurm("scancel", job_that_signed("stuck"))

    assert values(*results(driver)) == [None, "second try", None]
    assert lines("before") + lines("after") == lines("stuck")
    assert len(set(lines("stuck"))) == 2


def test_jobs_that_never_work_are_given_up_with_their_last_words():
    setup = "setup=echo try >> tries; echo no such module; false"
    (got,) = results(start([tasks(echo(1), echo(2))], setup, "retries=1"))
    assert ["no such module" in result["Err"]["Lost"] for result in got] == [True, True]
    assert len(lines("tries")) == 2


def test_a_job_that_its_partition_can_never_run_is_reported():
    slurm("scontrol", "create", "PartitionName=brief", "Nodes=ALL", "MaxTime=5")
    (got,) = results(start([tasks(echo(1))], "queue=brief", "retries=0"))
    assert "can never start: Partition" in got[0]["Err"]["Lost"]
    assert slurm("squeue", "--noheader", "--partition=brief") == ""


def wrap_commands(**scripts):
    """Variables that put bash scripts in front of Slurm's commands, which they know as `$real`."""
    folder = Path("wrappers").absolute()
    folder.mkdir()
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/bash\nreal={shutil.which(name)}\n{script}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_a_job_that_a_qos_can_never_run_is_reported():
    # Only a cluster with an accounting database has such limits.
    env = wrap_commands(squeue='$real "$@" | sed s/JobHeldUser/QOSMaxWallDurationPerJobLimit/')
    (got,) = results(start([tasks(echo(1))], "directives=--hold", "retries=0", env=env))
    assert "can never start: QOSMaxWall" in got[0]["Err"]["Lost"]


def test_a_hold_that_may_be_lifted_is_told_of_and_waited_out():
    driver = start([tasks(echo(1))], "directives=--hold")
    warning = driver.process.stderr.readline()
    slurm("scontrol", "release", re.search(r"job (\d+) \(JobHeldUser\)", warning)[1])
    assert values(*results(driver)) == [1]


def test_each_job_is_watched_and_cancelled_on_its_own_cluster():
    # The sandbox poses as two clusters, which know the even and the odd jobs.
    own_jobs = """
    cluster=${*: -1} words=()
    for word in "${@:1:$#-1}"; do
        [[ $word == [0-9]* ]] || { words+=("$word"); continue; }
        own=
        for job in ${word//,/ }; do [[ $cluster == *=c$((job % 2)) ]] && own+=,$job; done
        words+=(${own#,})
    done
    $real "${words[@]}"
    """
    sbatch = 'job=$($real "$@") && echo "$job;c$((job % 2))"'
    env = wrap_commands(sbatch=sbatch, squeue=own_jobs, scancel=own_jobs)
    # The workers start late, so that the driver has asked about them by then.
    (got,) = results(start([meeting("met", 2)], "workers=2", "setup=sleep 1", env=env))
    first, second = sorted(int(place["job"]) for place in values(got))
    assert second == first + 1
    assert [job_facts(job)["JobState"] for job in [first, second]] == ["CANCELLED"] * 2


def test_variables_of_sbatch_do_not_multiply_or_block_the_workers():
    env = {"SBATCH_ARRAY_INX": "1-2", "SBATCH_REQUEUE": "1", "SBATCH_WAIT": "1"}
    (got,) = results(start([tasks("whereabouts")], env=env), timeout=30)
    facts = job_facts(got[0]["Ok"]["job"])
    assert facts["Requeue"] == "0" and "ArrayJobId" not in facts


def test_a_task_that_hangs_is_ended_with_its_process_after_its_timeout():
    rounds = [tasks("whereabouts", await_lines("never"), "whereabouts")]
    ((before, hung, after),) = results(start(rounds, "task_timeout=1"))
    assert "at index 1, outlasted the task_timeout of 1s" in hung["Err"]["Lost"]
    assert before["Ok"]["job"] == after["Ok"]["job"] and before["Ok"]["pid"] != after["Ok"]["pid"]


def test_workers_leave_when_the_driver_is_killed_even_in_mid_task():
    driver = start([tasks(in_turn(sign("begun"), await_lines("never")))], "driver_timeout=2")
    job = job_that_signed("begun")
    driver.kill()
    wait_until(lambda: not is_queued(job))
    assert not scratch_folders()


def test_a_driver_that_was_suspended_gets_new_workers():
    stuck_once = in_turn(sign("stuck"), await_lines("stuck", 2), echo("second try"))
    driver = start([tasks(stuck_once)], "driver_timeout=2")
    job = job_that_signed("stuck")
    driver.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: not is_queued(job))
    driver.process.send_signal(signal.SIGCONT)
    assert values(*results(driver)) == ["second try"]
    assert not scratch_folders()


def test_a_rejection_comes_in_the_words_of_slurm():
    driver = start([], "queue=nowhere").wait(1)
    assert driver.stdout.startswith("Rejected(") and "invalid partition" in driver.stderr
    assert not scratch_folders()


def test_under_srun_the_tasks_of_both_nodes_are_the_workers():
    (got,) = results(start([meeting("met", 3)], prefix=["srun", "--nodes=2", "--ntasks=3"]))
    assert len({place["pid"] for place in values(got)}) == 3
    assert len({place["job"] for place in values(got)}) == 1
