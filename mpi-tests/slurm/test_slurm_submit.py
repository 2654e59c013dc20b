"""`submit` on a real Slurm. Its meetings with the time limit are in test_slurm_walltime.py."""

import json
import os
from pathlib import Path

import pytest
from launch import ROOT, Started, run, wait_until
from sandbox import AWKWARD, allocations_used, job_facts, needs_sandbox, slurm, write_scan

pytestmark = needs_sandbox
RUN = ["--", "run", "scan.h5", "-o", "out.h5"]
SLOW = ["--slow-allocations=9", "--unit-size=1", "--checkpoint-interval=0", "--seconds=0.3"]


@pytest.fixture(autouse=True)
def scan(in_own_folder):
    write_scan()


def submit(*arguments, **options):
    return run("submit", *arguments, program="dawdle", **options)


def follow(*arguments):
    """A submission that waits, and its job, once that has committed something."""
    waiting = Started("submit", "--wait", *arguments, program="dawdle")
    job = waiting.process.stdout.readline().strip()
    status = ["status", "out.h5", "--json"]
    wait_until(lambda: json.loads(run(*status, status=None).stdout or "{}").get("done"))
    return waiting, job


def test_the_options_reach_slurm_and_the_wait_ends_with_the_result():
    request = ["--nodes=2", "--ntasks=2", "--cpus-per-task=2", "--mem=300M", "--time=1:00:00"]
    request += ["--partition=debug", "--account=physics", "--mpi=pmix", "--job-name", 'a "b" #c']
    more = ["--directive", "--comment=mine", "--setup", "echo hello from $SLURM_JOB_ID; cd /"]

    done = submit("--wait", *request, *more, *RUN, "--json", env={"SBATCH_PARTITION": "other"})

    job = done.json["job_id"]
    assert (done.json["state"], done.json["done"]) == ("complete", 400)
    assert allocations_used() == {1}
    assert (
        f"hello from {job}" in done.stderr
        and f"hello from {job}" in Path(done.json["log"]).read_text()
    )
    names = [
        "NumNodes",
        "NumTasks",
        "CPUs/Task",
        "MinMemoryNode",
        "TimeLimit",
        "Account",
        "Comment",
    ]
    assert [job_facts(job)[name] for name in names] == "2 2 2 300M 01:00:00 physics mine".split()
    assert slurm("squeue", "-h", "-t", "all", "-j", job, "-o", "%j") == 'a "b" #c'


def test_a_dry_run_prints_a_script_that_sbatch_can_run():
    script = run("submit", "--dry-run", "-n", 2, "--", "run", "sum", *RUN[2:]).stdout
    assert os.listdir() == ["scan.h5"]
    assert "#SBATCH --ntasks=2\n" in script
    Path("job.sh").write_text(script)
    slurm("sbatch", "job.sh")
    wait_until(Path("out.h5").exists)


@pytest.mark.parametrize("name", [AWKWARD, "a b'c\"d $HOME #e"], ids=["patterns", "quotes"])
def test_paths_and_arguments_stay_text(name):
    folder = Path(name).absolute()
    folder.mkdir()
    write_scan(folder)
    (folder / f"{name}.in").symlink_to("scan.h5")

    job = ["--", "run", f"{name}.in", "-o", name, "--label", AWKWARD]
    done = submit("--wait", *job, cwd=folder)

    assert allocations_used(folder, name) == {1}
    assert "ends with status 0" in done.stderr
    # A direct run refuses results that were made with any other label.
    assert run(*job[1:], "--json", program="dawdle", cwd=folder).json["computed"] == 0
    made = {name + ending for ending in ["", ".in", ".shards", ".slurm.log"]}
    assert set(os.listdir(folder)) == {"scan.h5", *made}


@pytest.mark.parametrize(
    "arguments, status, cause",
    [
        (["--", "run", "absent.h5", "-o", "out.h5"], 1, "absent.h5"),
        (["--", "run", "scan.h5", "-o", "absent/out.h5"], 1, "absent"),
        ([*RUN, "--no-such-flag"], 2, "--no-such-flag"),
        (["--", "status", "out.h5"], 2, "only a run"),
        (["--", "rnu", "scan.h5"], 2, "no program 'rnu'"),
        (["--", "echo", ":", "true"], 2, "lone ':'"),
        (["--partition=nowhere", *RUN], 1, "invalid partition"),
        (["--account=a\ntouch b", *RUN], 2, "on one line"),
        (["--log=scan.h5", *RUN], 2, "file of data"),
        (["--directive=--array=1-4", *RUN], 2, "several jobs"),
        (["--directive=--qos=long -a1-4", *RUN], 2, "several jobs"),
        (["--directive=--qos=long -e errors", *RUN], 2, "--log"),
    ],
)
def test_a_bad_job_is_refused_before_it_is_queued(arguments, status, cause):
    refused = submit(*arguments, status=status)
    assert cause in refused.stderr and refused.stdout == ""
    assert os.listdir() == ["scan.h5"]


def test_results_of_another_job_and_a_missing_sbatch_are_noticed_at_once():
    assert "sbatch is not on" in submit(*RUN, status=1, env={"PATH": os.getcwd()}).stderr
    run("run", "sum", *RUN[2:])
    assert "--overwrite" in submit(*RUN, status=1).stderr


def test_the_wait_exits_with_the_status_of_the_job():
    jobs = {
        3: ["-n", 2, *RUN, "--fail", "--keep-going"],
        1: ["-n", 2, *RUN[:-1], "second.h5", "--fail"],
        75: [*RUN[:-1], "third.h5", "--slow-allocations=9", "--seconds=600", "--time-limit=0.2"],
    }
    waiting = {s: Started("submit", "--wait", *job, program="dawdle") for s, job in jobs.items()}
    said = {status: started.wait(status).stderr for status, started in waiting.items()}
    assert "told to fail" in said[1]
    assert "made no progress" in said[75] and "attempt 2" not in said[75]


@pytest.mark.parametrize("chosen", [None, "tree"])
def test_the_job_uses_the_ring_barrier_unless_another_was_chosen(chosen, monkeypatch):
    monkeypatch.delenv("SLURM_PMIX_FENCE")
    env = {"SLURM_PMIX_FENCE": chosen} if chosen else {}
    submit("--wait", "--setup", "printenv SLURM_PMIX_FENCE >fence", *RUN, env=env)
    assert Path("fence").read_text() == f"{chosen or 'ring'}\n"


def test_variables_of_sbatch_and_srun_do_not_undo_the_script():
    env = {
        "SBATCH_NO_REQUEUE": "1",
        "SBATCH_ERROR": "errors",
        "SBATCH_ARRAY_INX": "1-4",
        "SBATCH_MEM_PER_CPU": "100M",
        "SBATCH_PARTITION": "absent",
        "SBATCH_ACCOUNT": "usual",
        "SLURM_NTASKS": "7",
        "SLURM_STDERRMODE": "errors",
        "SLURM_WORKING_DIR": "/",
    }
    done = submit("--wait", "--json", "--mem=300M", "--directive=-p debug", *RUN, env=env)

    facts = job_facts(done.json["job_id"])
    assert [
        facts[name] for name in ["Requeue", "MinMemoryNode", "Account"]
    ] == "1 300M usual".split()
    assert "ArrayJobId" not in facts and not Path("errors").exists()
    assert "on 1 rank(s)" in Path(done.json["log"]).read_text()


def test_a_job_may_depend_on_the_one_that_makes_its_input():
    maker = slurm("sbatch", "--parsable", "--hold", "--wrap=cp scan.h5 later.h5")
    after = f"--directive=--dependency=afterok:{maker}"
    arguments = ["submit", "--wait", after, "--", "run", "later.h5", *RUN[3:]]
    waiting = Started(*arguments, program="dawdle")
    waiting.process.stdout.readline()
    slurm("scontrol", "release", maker)
    assert "later.h5" in waiting.wait().stderr
    assert allocations_used() == {1}


def test_ranks_are_connected_on_a_site_without_a_default_even_from_inside_a_step():
    inside = [ROOT / "scripts/slurm-sandbox", "srun", "--mpi=pmix"]
    done = submit(
        "--wait", "--directive=--ntasks=2", *RUN, prefix=inside, env={"SANDBOX_MPI": "none"}
    )
    assert "on 2 rank(s)" in done.stderr


def test_a_failed_set_up_line_ends_the_job():
    failed = submit("--wait", "--setup", "module load nothing", *RUN, status=1)
    assert "set-up line failed: module load nothing" in failed.stderr
    assert not Path("out.h5.shards").exists()


def test_a_cancelled_job_is_not_requeued():
    waiting, job = follow("-n", 2, *RUN, *SLOW)
    slurm("scancel", job)
    waiting.wait(75)
    assert (job_facts(job)["JobState"], job_facts(job)["Restarts"]) == ("CANCELLED", "0")


def test_the_last_attempt_is_not_requeued():
    waiting, job = follow("-N", 2, "--max-attempts=1", *RUN, *SLOW)
    slurm("scancel", "--batch", "--signal=USR1", job)
    assert "submit it again" in waiting.wait(75).stderr
    assert job_facts(job)["Restarts"] == "0"
    assert 0 < run("status", "out.h5", "--json", status=None).json["done"] < 400


def test_one_submission_runs_a_job_for_each_file():
    for number in range(5):
        os.link("scan.h5", f"scan_{number}.h5")
    Path("scan_bad.h5").write_text("no HDF5")
    each = ["--", "run", "scan_*.h5", "--each", "-o", "out/{}.h5", "--overwrite"]

    done = submit("--wait", "--json", "--ntasks=2", *each, status=1)

    assert "5 complete, 1 with an error" in Path(done.json["log"]).read_text()
    assert [allocations_used(output=f"out/scan_{number}.h5") for number in range(5)] == [{1}] * 5


def test_the_words_of_a_command_stay_text_and_its_status_is_the_jobs():
    words = [AWKWARD, "", "--overwrite", "-n"]
    code = 'printf "%s\\0" "$@" > words; exit 7'
    submit("--wait", "--job-name=mine", "--", "bash", "-c", code, "bash", *words, status=7)
    assert Path("words").read_bytes().decode().split("\0")[:-1] == words
    assert "attempt 2" not in Path("mine.slurm.log").read_text()
