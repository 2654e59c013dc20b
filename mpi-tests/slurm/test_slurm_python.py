"""The Python package on a real Slurm: under srun, submitted, requeued, and as a runner."""

import os
import re
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from launch import ROOT, Started, run, wait_until
from sandbox import AWKWARD, is_queued, job_facts, needs_sandbox, slurm, write_scan

from slurm.test_slurm_requeue import hurry

pytestmark = needs_sandbox

HOOK = """
import os, time
import numpy as np
import shardwise as sw

def marked(row):
    attempt = int(os.environ.get("SLURM_RESTART_COUNT", 0)) + 1
    if attempt == 1 and row[0] % 400 > 50 and not os.path.exists("hurry"):
        open("slow", "w").close()
        time.sleep(1000)
    node = int(os.getenv("SLURMD_NODENAME", "n0")[1:])
    # The marks differ by attempt, which only those of a random hook may.
    return {"marked": row + 1000 * attempt, "node": node, "noise": np.random.default_rng().random()}
"""
PROCESS = """
class Marked(sw.Process):
    def setup(self, plan):
        self.rows = plan.positions()
        self.marked = plan.output_like_input("marked")
        self.noise = plan.output("noise", (), float)

    def unit_computation(self, unit):
        unit.put(self.marked, [marked(row)["marked"] for row in unit.get(self.rows)])
        unit.put(self.noise, np.random.default_rng().random(len(unit)))

Marked.main()
"""


@pytest.fixture(autouse=True)
def scan(in_own_folder):
    write_scan()


def python(code, *arguments, **options):
    Path("script.py").write_text(code)
    return Started("script.py", *arguments, program=sys.executable, **options)


def attempts_used():
    with h5py.File("scan.h5") as scan:
        attempt, value = np.divmod(sw.open("out.h5")["marked"][...], 1000)
        np.testing.assert_array_equal(value, scan["scan"])
    return set(attempt.flat)


def test_a_script_under_srun_uses_both_nodes_or_is_refused():
    Path("hurry").touch()
    script = HOOK + "sw.map(marked, 'scan.h5', 'out.h5')"
    srun = ["srun", "--nodes=2", "--ntasks=2"]
    refused = python(script, prefix=[*srun, "--mpi=none"]).wait(1)
    assert refused.stderr.count("each would do the whole job") == 1
    python(script, prefix=srun).wait()
    assert attempts_used() == {1} and set(sw.open("out.h5")["node"][...]) == {1, 2}


@pytest.mark.parametrize("form", ["function", "function on one task", "program"])
def test_a_submitted_job_requeues_itself_and_resumes(form):
    if form == "program":
        words = ["submit", "-N2", "-n2", "--", "run", "scan.h5", "-o", "out.h5"]
        job = python(HOOK + PROCESS, *words).wait().stdout.strip()
    else:
        tasks = {"ntasks": 1, "cpus_per_task": 2} if "one" in form else {"nodes": 2, "ntasks": 2}
        call = f"print(sw.submit(marked, 'scan.h5', 'out.h5', overwrite=True, slurm={tasks}))"
        job = python(HOOK + call).wait().stdout.strip()
        os.remove("script.py")
    wait_until(Path("slow").exists)
    slurm("scancel", "--batch", "--signal=USR1", job)
    hurry([job], until=lambda: not is_queued(job))
    facts = job_facts(job)
    log = Path("out.h5.slurm.log").read_text()
    assert (facts["JobState"], facts["Restarts"]) == ("COMPLETED", "1"), log
    assert attempts_used() == {1, 2}


THREE_JOBS = """
import os, time
import shardwise as sw

def step(row, number):
    attempt = int(os.environ.get("SLURM_RESTART_COUNT", 0)) + 1
    # Each of the first two jobs outlasts the allocation in which it begins.
    if number == attempt < 3 and row[0] % 1000 > 100:
        open(f"slow-{number}", "w").close()
        time.sleep(1)
    # The marks differ by attempt, which only those of a random hook may.
    return {"result": row % 1000 + 1 + 1000 * attempt, "noise": int.from_bytes(os.urandom(4))}

source = "scan.h5"
for number in [1, 2, 3]:
    options = {"kwargs": {"number": number}, "unit_size": 1, "workers": 1}
    source = sw.map(step, source, f"{number}.h5", **options)["result"]
"""


def test_a_script_of_three_jobs_finishes_across_wall_times():
    Path("script.py").write_text(THREE_JOBS)
    job = run("submit", "--time=10", "--", sys.executable, "script.py").stdout.strip()
    for number in [1, 2]:
        slow = Path(f"slow-{number}")
        hurry([job], until=lambda slow=slow: slow.exists() or not is_queued(job))
        # Slurm sends this before the wall time, which cannot be less than a minute.
        slurm("scancel", "--batch", "--signal=USR1", job)
    hurry([job], until=lambda: not is_queued(job))
    facts, log = job_facts(job), Path("shardwise.slurm.log").read_text()
    assert (facts["JobState"], facts["Restarts"]) == ("COMPLETED", "2"), log
    for number, attempts in {1: {1, 2}, 2: {2, 3}, 3: {3}}.items():
        attempt, value = np.divmod(sw.open(f"{number}.h5")["result"][...], 1000)
        np.testing.assert_array_equal(value, np.arange(800).reshape(400, 2) + number)
        assert set(attempt.flat) == attempts


def test_a_submitted_chain_can_be_waited_for():
    values = np.arange(24.0).reshape(6, 4)
    np.save("small.npy", values)
    across = "sw.Step(np.cumsum, signal_axes=0)"
    slurm = {"nodes": 2, "ntasks": 2, "wait": True}
    python(HOOK + f"sw.submit('copy', 'small.npy', 'out.h5', then={across}, slurm={slurm})").wait()
    np.testing.assert_array_equal(sw.open("out.h5")["result"], values.cumsum(0).T)


def test_a_lazy_array_is_read_in_place_when_submitted_and_under_srun():
    values = np.arange(24.0).reshape(6, 4)
    script = (
        HOOK + "import dask.array\nlazy = dask.array.arange(24.0, chunks=4).reshape(6, 4) + 1\n"
    )
    slurm = {"nodes": 2, "ntasks": 2, "wait": True}
    python(script + f"sw.submit('sum', lazy, 'out.h5', mask=np.ones(6), slurm={slurm})").wait()
    np.testing.assert_array_equal(sw.open("out.h5")["map"], (values + 1).sum(1))
    again = "assert sw.run('sum', lazy, 'out.h5', mask=np.ones(6)).computed == 0\n"
    again += "sw.run('sum', lazy * 2, 'twice.h5')"
    python(script + again, prefix=["srun", "--mpi=pmix", "-N2", "-n2"]).wait()
    np.testing.assert_array_equal(sw.open("twice.h5")["map"], (values + 1).sum(1) * 2)


def test_a_list_of_files_and_an_xarray_of_files_are_submitted():
    values = np.arange(24.0).reshape(2, 3, 4)
    for name, part in zip(["b.h5", "a.h5"], values, strict=True):
        with h5py.File(name, "w") as file:
            file["v"] = part
    script = HOOK + "import xarray\nlazy = xarray.open_dataset('a.h5').v[1:]\n"
    slurm = {"nodes": 2, "ntasks": 2, "wait": True}
    script += f"sw.submit('sum', ['b.h5', 'a.h5::/v'], 'list.h5', slurm={slurm})\n"
    script += "assert sw.run('sum', ['b.h5', 'a.h5::/v'], 'list.h5').computed == 0\n"
    python(script + f"sw.submit('sum', lazy, 'lazy.h5', slurm={slurm})").wait()
    np.testing.assert_array_equal(sw.open("list.h5")["map"], values.sum(2))
    np.testing.assert_array_equal(sw.open("lazy.h5")["map"], values[1, 1:].sum(1))


def test_rows_variables_state_and_blocks_are_submitted():
    values = np.arange(24.0).reshape(6, 4)
    script = """
import xarray
values = np.arange(24.0).reshape(6, 4)
found = sw.map(lambda row: sw.Ragged(row[row > 9]), values, "rows.h5", workers=0)["result"]
both = xarray.Dataset({"a": (("x", "e"), values), "b": ("x", values[:, 0])})
options = {"kwargs": {"rows": sw.aligned(found)}, "setup": lambda: {"by": 2}}
options["then"] = sw.Step(lambda block: np.roll(block, 1, 0), blocks=3, halo={"x": 1}, edge=0)
function = lambda it, rows, by: by * it["a"] + it["b"] + len(rows)
sw.submit(function, both, "out.h5", slurm={"nodes": 2, "ntasks": 2, "wait": True}, **options)
assert sw.map(function, both, "out.h5", workers=0, **options).computed == 0
"""
    python(HOOK + script).wait()
    expected = 2 * values + values[:, :1] + (values > 9).sum(1, keepdims=True)
    np.testing.assert_array_equal(sw.open("out.h5")["result"], [[0] * 4, *expected[:-1]])


def test_a_runner_in_slurm_jobs_outlives_a_crash():
    def crash_once(text):
        if not os.path.exists("crashed"):
            Path("crashed").touch()
            os.abort()
        return text, os.environ["SLURM_JOB_ID"]

    with sw.Runner(2, backend="slurm", walltime="2min", setup=["export GIVEN=7"]) as runner:
        assert runner.gather(runner.map(pow, range(200), exp=2)) == [n**2 for n in range(200)]
        time.sleep(0.5)
        text, job = runner.submit(crash_once, AWKWARD).result()
        assert (text, runner.submit(os.getenv, "GIVEN").result()) == (AWKWARD, "7")
    assert not is_queued(job) and not list(Path().glob(".shardwise-runner-*"))


def test_the_manuals_code_for_slurm():
    text = (ROOT / "docs" / "python-reference.md").read_text()
    [block] = re.findall(r"^```python\n(# Needs Slurm.*?)^```", text, re.MULTILINE | re.DOTALL)
    with h5py.File("scan.h5", "w") as file:
        file["data"] = np.ones((4, 5, 3, 3))
    imports = "import shardwise as sw\nfrom scipy.ndimage import center_of_mass\n"
    job = python(imports + block + "print(job)").wait().stdout.strip()
    wait_until(lambda: not is_queued(job))
    assert sw.open("com.h5")["result"][3, 4].tolist() == [1, 1]


def test_a_submitted_job_keeps_its_labels_and_groups_on_two_nodes():
    with h5py.File("scan.h5") as file:
        scan = file["scan"][...]
    labels = np.array(["on", "off", "dark"])[np.arange(len(scan)) % 3]
    queue = {"nodes": 2, "ntasks": 2, "wait": True}
    sw.submit(sw.Mean, "scan.h5", "out.h5", by=labels, slurm=queue)
    means = sw.open("out.h5").to_xarray()["result"]
    assert means.group.values.tolist() == ["dark", "off", "on"]
    for label in means.group.values:
        rows = scan[labels == label].reshape(-1, scan.shape[-1])
        np.testing.assert_allclose(means.sel(group=label), rows.mean(0))


def test_quantiles_and_components_of_taken_positions_on_two_nodes():
    data = np.random.default_rng(0).normal(size=(90, 12)) * np.arange(1, 13)
    np.save("data.npy", data)
    taken, queue = np.arange(90) % 4 > 0, {"nodes": 2, "ntasks": 2, "wait": True}
    options = {"take": taken, "also": sw.Step("quantile", q=[0.3]), "slurm": queue}
    sw.submit("pca", "data.npy", "out.h5", components=2, **options)
    found, data = sw.open("out.h5"), data[taken]
    expected = np.linalg.svd(data - data.mean(0), compute_uv=False)[:2]
    np.testing.assert_allclose(found["singular_values"], expected)
    np.testing.assert_array_equal(found["quantile_quantile"], np.quantile(data, [0.3], axis=0))
