"""Starts the jobs of test_slurm_walltime.py. Slurm's least time limit is a minute, so they all
run at once, and beside the other tests."""

import promises
import pytest
from faults.shim import library
from launch import ROOT, Started, run
from promises import await_lines, echo, in_turn, sign, tasks
from sandbox import write_scan

RUN = ["run", "scan.h5", "-o", "out.h5", "--unit-size=1"]
SUBMIT = ["submit", "--wait", "--json", "--time=1"]

# Holds `submit --wait` still until its job has left even the list of finished ones.
LOOK_AWAY = """
"$@" > id &
until [[ -s id ]]; do sleep 0.01; done
kill -STOP $!
while squeue --states=all --jobs="$(cat id)" &> /dev/null; do sleep 1; done
kill -CONT $!
wait $!
"""

STARTED = {}  # each job and its folder, by name


@pytest.fixture(autouse=True)
def long_jobs(request, tmp_path_factory):
    """They start with the first test of any file that imports this."""
    if not STARTED and any("walltime" in item.path.name for item in request.session.items):
        start_all(tmp_path_factory)


def start_all(folders):
    def start(name, *arguments, earlier=(), width=2, **options):
        folder = folders.mktemp(name)
        write_scan(folder, positions=1000, width=width)
        if earlier:
            run(*earlier, cwd=folder)
        STARTED[name] = Started(*arguments, program="dawdle", cwd=folder, **options), folder

    # Only the second of these words is the flag.
    overwrite = ["--label", "--overwrite", "--overwrite", "--slow-allocations=2"]
    start("thrice", *SUBMIT, "-N2", "--", *RUN, *overwrite, earlier=["run", "sum", *RUN[1:]])
    start("given-up", *SUBMIT, "--", *RUN, "--slow-finish")
    start("overrun", *SUBMIT, "--", *RUN, "--freeze")
    slow_merge = f"--setup=export LD_PRELOAD={library('slow_merge')} SLOW_MERGE_SECONDS=8"
    start("long-merge", *SUBMIT, "-N2", slow_merge, "--", *RUN[:-1], width=400)
    start("srun", *RUN, "--slow-allocations=1", "--json", prefix=["srun", "-N2", "--time=1"])

    # A second cluster, which forgets quickly and leaves the choice of --mpi to `submit`.
    failing = ["submit", "--wait", "-N2", "--", *RUN[:-1], "--fail", "--keep-going"]
    sandbox = [ROOT / "scripts/slurm-sandbox", "bash", "-c", LOOK_AWAY, "bash"]
    settings = {"SANDBOX_CONF": "MinJobAge=2", "SANDBOX_MPI": "none"}
    start("forgotten", *failing, prefix=sandbox, env=settings)

    folder = folders.mktemp("runner")
    stuck_once = in_turn(sign("stuck"), await_lines("stuck", 2), echo("second try"))
    rounds = [tasks(sign("before"), stuck_once)]
    STARTED["runner"] = promises.start(rounds, "backend=slurm", "walltime=1", cwd=folder), folder
