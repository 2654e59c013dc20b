"""Jobs with no output: the same results, no sync, and nothing left behind."""

import copy
import gc
import os
import re
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from launch import wait_until
from numpy.testing import assert_allclose, assert_array_equal
from user_scripts import assert_same_bits, numbered, run, save, start, stored, write

SYNCS = "fsync,fdatasync,sync,syncfs,msync,sync_file_range"


@pytest.fixture(autouse=True)
def temporary(monkeypatch):
    """The temporary folder of this process and of those that it starts."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


def trials_in(folder):
    return list(Path(folder).glob("shardwise-*"))


def read(result):
    return {name: np.asarray(getattr(it, "rows", it)) for name, it in result.items()}


def survey(row):
    return {
        "noisy": row + np.random.random(),
        "total": sw.Sum(row * row),
        "where": sw.ArgMax(row[1]),
        "peaks": sw.Ragged(np.flatnonzero(row > 1)),
    }


class Centred(sw.Process):
    def setup(self, plan):
        self.rows, self.mean = plan.positions(float), plan.handed_on("mean")
        self.total = plan.sum("total", self.rows.signal_len)
        self.centred = plan.output("centred", self.rows.signal_len, float)

    def unit_computation(self, unit):
        rows = unit.get(self.rows)
        unit.contribution(self.total)[...] += rows.sum(0)
        unit.put(self.centred, rows if self.mean is None else rows - self.mean)

    def finish(self, totals):
        if self.mean is None:
            totals.another_pass().hand_on("mean", totals.get(self.total) / 40)


def test_a_trial_has_the_bits_of_a_job_with_an_output(workers):
    values = numbered(6, 50, 7)
    np.random.seed(1)
    sw.map(survey, "scan.h5", "out.h5", workers=workers)
    before = os.listdir()
    np.random.seed(1)
    trial = sw.map(survey, "scan.h5", workers=workers)
    assert_same_bits(read(trial), stored())
    assert_array_equal(trial["peaks"][2, 3], np.flatnonzero(values[2, 3] > 1))
    assert (trial.state, trial.computed, os.listdir()) == ("complete", 300, before)
    assert "image/png" in trial._repr_mimebundle_()
    counts = sw.map(len, trial["peaks"], workers=workers)
    assert_array_equal(counts["result"], (values > 1).sum(2))


def test_built_ins_chains_passes_and_each(temporary):
    values = numbered(40, 6)
    assert_allclose(sw.run("sum", values)["total"], values.sum(0))
    chain = sw.map(np.square, "scan.h5", then=sw.Step("sum", signal_axes=0), workers=0)
    assert_allclose(chain["total"], np.square(values).sum(1))
    assert_allclose(Centred().run(values, workers=0)["centred"], values - values.mean(0))
    save(values + 1, "scan2.h5")
    each = sw.map(np.max, "scan*.h5", each=True, workers=0)
    second = each.pop(max(each))
    del each, chain
    assert_array_equal(second["result"], values.max(1) + 1)
    del second
    assert not trials_in(temporary)


def test_failures_and_crashes(temporary):
    def fragile(row):
        if row[0] == 5:
            os.abort()
        return 1 / int(row[0] - 2)

    values = numbered(8, 2)
    trial = sw.map(fragile, values, keep_going=True, workers=1)
    assert [it.position for it in trial.failures] == [(2,), (5,)]
    following = sw.run("sum", trial["result"], signal_axes=())
    assert (following.done, following.masked) == (6, 2)
    del trial, following
    with pytest.raises(sw.HookError, match="ZeroDivisionError") as kept:
        sw.map(fragile, values[:4], workers=0)
    assert kept.traceback and not trials_in(temporary)


def test_labels_and_lazy_inputs_and_what_keeps_the_results(temporary):
    import xarray

    values = numbered(12, 5)
    labelled = xarray.DataArray(values, {"x": np.arange(12) / 2}, ("x", "energy"))
    result = sw.map(np.max, labelled.chunk(x=4), workers=0)
    holders = [result["result"], copy.deepcopy(result.to_xarray())]
    del result
    assert_array_equal(holders.pop(0), values.max(1))
    gc.collect()
    xarray.testing.assert_equal(holders[0]["result"], labelled.max("energy"))
    assert sw.run("sum", holders[0]["result"])["map"][()] == pytest.approx(values.max(1).sum())
    assert len(trials_in(temporary)) == 1
    holders.clear()
    gc.collect()
    assert not trials_in(temporary)


def test_a_job_on_the_results_of_trials_resumes_when_those_are_run_again():
    values = numbered(20, 3)
    wanted = (values - values.sum(0))[values[:, 1] > 0] * 2 + values.sum(0)
    for computed in (len(wanted), 0):
        result = sw.map(
            lambda row, total: row - total,
            sw.map(lambda row: 2 * row, values, workers=0),
            "out.h5",
            mask=sw.map(lambda row: row[1] > 0, values, workers=0)["result"],
            kwargs={"total": sw.side(sw.run("sum", values)["total"])},
            workers=0,
        )
        assert result.computed == computed
        assert_allclose(result["result"][...][values[:, 1] > 0], wanted)


def test_only_a_job_with_an_output_is_synced():
    numbered(16, 40, chunks=(16, 10))
    script = """
    hook = lambda row: {"row": row, "sum": sw.Sum(row), "few": sw.Ragged(row[:2])}
    sw.map(hook, "scan.h5", *sys.argv[1:], workers=2, then=sw.Step("sum", signal_axes=0))
    sw.run("copy", "scan*.h5", *["{}-" + it for it in sys.argv[1:]], each=True)
    """
    tracing = ["strace", "-fqq", "--seccomp-bpf", "-e", f"trace={SYNCS}", "-o", "trace"]
    counts = []
    for output in ([], ["out.h5"]):
        run(script, *output, prefix=tracing)
        counts.append(len(re.findall(r"sync\w*\(", Path("trace").read_text())))
    assert counts[0] == 0 and counts[1] > 20


def test_nothing_is_left_after_an_exit_or_a_kill(temporary):
    script = """
    kept = sw.run("sum", np.ones((4, 3)))
    if os.fork() == 0:
        del kept
        sys.exit()
    os.wait()
    assert list(kept["total"]) == [4, 4, 4]
    if sys.argv[1:]:
        sw.map(lambda row: (open("begun", "w"), time.sleep(60)), np.ones((4, 3)))
    """
    run(script)
    assert not trials_in(temporary)
    started = start(write(script), "hang")
    wait_until(Path("begun").exists)
    assert len(trials_in(temporary)) == 2
    started.kill()
    wait_until(lambda: not trials_in(temporary))


def test_a_trial_that_is_let_go_leaves_no_name_and_no_open_folder_to_a_fork(temporary):
    script = """
    import glob
    for _ in range(20):
        folder = sw.run("sum", np.ones((4, 3))).path.parent
        assert not folder.exists()
        if os.fork() == 0:
            held = [os.path.realpath(it) for it in glob.glob("/proc/self/fd/*")]
            sys.exit(any(folder.name in it for it in held))
        assert os.wait()[1] == 0
    """
    run(script)
    assert not trials_in(temporary)


def test_the_next_trial_removes_what_a_dead_process_has_left(temporary):
    script = """
    from shardwise import _trials
    _trials.remove_at_end = lambda *_: None
    kept = sw.run("sum", np.ones((4, 3)))
    os.kill(os.getpid(), signal.SIGKILL)
    """
    own = sw.run("sum", np.ones((2, 3)))
    for _ in range(2):
        run(script, status=-signal.SIGKILL)
        assert len(trials_in(temporary)) == 2
    assert_array_equal(own["total"], 2)


def test_ranks_keep_the_results_until_the_last_lets_go(temporary):
    os.makedirs("0/own")
    os.makedirs("1/own")
    script = """
    import glob
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    result = sw.map(np.sum, np.ones((9, 3)))
    folder = result.path.parent
    if world.rank == 0:
        del result
    world.barrier()
    if world.rank == 1:
        assert list(result["result"]) == [3] * 9
        del result
        assert not folder.exists()
    # This name leads each rank to another folder, as that of a node's own disk does.
    os.chdir(str(world.rank))
    try:
        sw.map(np.sum, np.ones((9, 3)), scratch="/proc/self/cwd/own")
    except sw.FileError as error:
        assert "which rank 1 does not share" in str(error) and "scratch" in str(error)
    else:
        sys.exit(1)
    """
    run(script, ranks=2)
    assert not trials_in(temporary) + trials_in("0/own")


def test_results_go_to_a_disk_that_has_room(monkeypatch):
    os.mkdir("roomy")
    trial = sw.run("sum", np.ones((4, 3)), scratch="roomy")
    assert trial.path.parent.parent == Path("roomy").absolute()
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    assert not sw.run("sum", np.ones((4, 3))).path.is_relative_to("/dev/shm")
    with pytest.raises(sw.FileError, match="no output in .*absent: No such file"):
        sw.run("sum", np.ones((4, 3)), scratch="absent")
    with pytest.raises(sw.FileError, match=r"not enough disk space in \S+/roomy, .*scratch"):
        options = {"shape": 2**24, "dtype": float, "workers": 0, "scratch": "roomy"}
        sw.map(pytest.fail, np.zeros((2**20, 1), "u1"), **options)


@pytest.mark.parametrize(
    "option", [{"overwrite": True}, {"retry_failed": True}, {"merge": "both"}, {"chunks": (1, 3)}]
)
def test_options_that_need_an_output(option, temporary):
    with pytest.raises(sw.UsageError, match=f"{next(iter(option))} is for a job with an output"):
        sw.run("copy", np.ones((4, 3)), **option)
    assert not trials_in(temporary)


def test_a_trial_takes_no_samples_and_surveys_its_shards_once():
    numbered(2000, 2)
    script = """
    calls = []
    def hook(row):
        calls.append(row[0])
        return {"first": row[0], "few": sw.Ragged(row[: 2 - int(row[0]) % 3])}
    result = sw.map(hook, "scan.h5", workers=0)
    # One more call shows the types.
    assert len(calls) == 2001
    for at in range(100):
        assert (result["first"][at], len(result["few"][at])) == (at, 2 - at % 3)
    """
    run(script, prefix=["strace", "-fqq", "--seccomp-bpf", "-e", "trace=openat", "-o", "trace"])
    assert 0 < Path("trace").read_text().count("manifest.json") < 20


def test_a_submitted_job_needs_an_output_and_cannot_keep_a_trial():
    trial = sw.run("sum", np.ones((4, 3)))
    with pytest.raises(sw.UsageError, match="outlive the results of a trial"):
        sw.submit(np.add, save(np.ones((4, 3))), "out.h5", kwargs={"x2": trial["total"]})
    with pytest.raises(sw.UsageError, match="needs an output"):
        sw.submit("sum", np.ones((4, 3)))
