"""A change anywhere in a lazy array is noticed, though nothing but its values shows it."""

import os
import shutil
from pathlib import Path

import dask.array
import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal

HERE = {"workers": 0, "quiet": True}


class Database:
    """It names no file, and is too large for a side input that is copied."""

    dtype, chunks = np.dtype("f8"), (4, 4096)

    def __init__(self, table="main", rows=160):
        self.table, self.shape = table, (rows, 4096)

    def __getitem__(self, key):
        rows = np.arange(self.shape[0])[key[0]]
        with open(f"{self.table}.reads", "a") as log:
            print(os.getpid(), *rows, file=log)
        values = np.repeat(rows[:, None] + 1.0, 4096, 1)
        if os.path.exists(edit := f"{self.table}.edit"):
            text = Path(edit).read_text()
            values[rows == 77, 5] = np.random.default_rng().random() if text == "noise" else 0
        return values[:, key[1]]

    def edit(self, how=""):
        Path(f"{self.table}.edit").write_text(how)

    def undo(self):
        os.remove(f"{self.table}.edit")

    def rows_read(self):
        """By process, since this was last asked."""
        found, log = {}, Path(f"{self.table}.reads")
        for pid, *rows in map(str.split, log.read_text().splitlines()):
            found.setdefault(int(pid), []).extend(map(int, rows))
        log.unlink()
        return found


def assert_noticed(array, call):
    assert call().state == "complete"
    array.edit()
    with pytest.raises(sw.RefusedError, match=r"the Database of shape .* has changed within \["):
        call()
    array.undo()
    assert call().computed == 0


def test_workers_read_it_once_for_a_run_and_once_for_a_rerun():
    array = Database(rows=2400)
    for computed in [2400, 0]:
        result = sw.run("sum", array, "out.h5", workers=2, quiet=True)
        assert result.computed == computed
        read = array.rows_read()
        assert read.pop(os.getpid()) == [0, 1, 2, 3]
        later = sorted(row for rows in read.values() for row in rows if row > 3)
        assert later == list(range(4, 2400))
    assert len(read) == 2
    array.edit()
    with pytest.raises(sw.RefusedError, match="has changed"):
        sw.run("sum", array, "out.h5", workers=2, quiet=True)
    result = sw.run("sum", array, "out.h5", workers=2, quiet=True, overwrite=True)
    assert result["map"][77] == 78 * 4095
    assert sw.run("sum", array, "out.h5", **HERE).computed == 0


class Twice(sw.Process):
    def setup(self, plan):
        self.number, self.rows = plan.pass_number(), plan.positions()
        self.total = plan.sum("total", ())

    def unit_computation(self, unit):
        unit.add(self.total, unit.get(self.rows).sum())

    def finish(self, totals):
        if self.number == 1:
            totals.another_pass()


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_the_checksums_outlast_the_shards(output):
    array = Database()
    assert_noticed(array, lambda: sw.run("sum", array, output, delete_shards=True, **HERE))
    assert not os.path.exists(f"{output}.shards")


def test_passes_do_not_read_it_again_to_compare():
    array = Database()
    Twice().run(array, "out.h5", **HERE)
    assert array.rows_read()[os.getpid()].count(77) == 2
    assert_noticed(array, lambda: Twice().run(array, "out.h5", **HERE))


@pytest.mark.parametrize("role", ["aligned", "mask", "earlier stage", "later side", "across"])
def test_every_array_of_a_job_counts(role):
    array, plain = Database(), np.ones((160, 4096), "u1")
    later = sw.Step(lambda it, other: other.sum(), kwargs={"other": sw.side(array)}, signal_axes=0)
    job, options = {
        "aligned": (
            (lambda it, other: other.sum(), plain),
            {"kwargs": {"other": sw.aligned(array)}},
        ),
        "mask": (("sum", plain), {"signal_axes": (), "mask": array}),
        "earlier stage": (("sum", array), {"then": sw.Step("stats", signal_axes=0)}),
        "later side": (("sum", plain), {"then": later}),
        "across": (("sum", array), {"signal_axes": 0, "unit_size": 64, "scratch": "."}),
    }[role]
    run = sw.map if role == "aligned" else sw.run
    if role == "mask":
        # A mask is read for the job's identity too, which speaks first.
        run(*job, "out.h5", **options, **HERE)
        array.edit()
        with pytest.raises(sw.RefusedError, match="mask"):
            run(*job, "out.h5", **options, **HERE)
    else:
        assert_noticed(array, lambda: run(*job, "out.h5", **options, **HERE))


def test_a_resume_after_a_crash_compares_what_was_committed():
    def total(row):
        if row[0] == 150 and os.path.exists("crash"):
            os._exit(1)
        return row.sum()

    array = Database()
    options = {"workers": 1, "unit_size": 4, "checkpoint_interval": 0, "quiet": True}
    Path("crash").touch()
    with pytest.raises(sw.HookError):
        sw.map(total, array, "out.h5", **options)
    os.remove("crash")
    assert sw.open("out.h5").done > 77
    array.edit()
    with pytest.raises(sw.RefusedError, match="has changed"):
        sw.map(total, array, "out.h5", **options)
    array.undo()
    (journal,) = Path("out.h5.shards").glob("read-*")
    whole = journal.read_bytes()
    journal.write_bytes(whole.replace(b"=", b"=0", 1))
    with pytest.raises(sw.RefusedError, match="lost or damaged"):
        sw.map(total, array, "out.h5", **options)
    journal.write_bytes(whole + whole[:20])
    result = sw.map(total, array, "out.h5", **options)
    assert result.reused > 77
    assert_array_equal(result["result"], np.arange(1, 161) * 4096)


def test_twins_stay_apart_and_may_be_moved():
    def call(first, second):
        a, b = (np.memmap(f"{it}/v.bin", "f8", "r", shape=(160, 4096)) for it in (first, second))
        return sw.map(lambda a, b: (a - b).sum(), a, "out.h5", kwargs={"b": sw.aligned(b)}, **HERE)

    for value, folder in enumerate("ab"):
        os.mkdir(folder)
        np.full((160, 4096), float(value)).tofile(f"{folder}/v.bin")
        os.utime(f"{folder}/v.bin", (0, 0))
    call("a", "b")
    shutil.move("a", "c")
    assert call("c", "b").computed == 0
    with open("c/v.bin", "r+b") as file:
        file.seek(77 * 4096 * 8 + 20_000)
        file.write(np.float64(3).tobytes())
    os.utime("c/v.bin", (0, 0))
    with pytest.raises(sw.RefusedError, match="has changed within"):
        call("c", "b")


class Noise:
    shape, dtype = (8, 3), np.dtype("f8")

    def __getitem__(self, key):
        return np.random.default_rng().random(self.shape)[key]


def test_an_array_that_never_reads_the_same_is_told_so():
    (partly := Database()).edit("noise")
    noise = dask.delayed(lambda: np.random.default_rng().random((1, 3)))()
    noise, ones = dask.array.from_delayed(noise, (1, 3), float), dask.array.ones((1, 3))
    graphs = [dask.array.concatenate(it) for it in [(noise, ones), (ones, noise)]]
    for number, array in enumerate([partly, Noise(), *graphs]):
        assert sw.run("sum", array, f"{number}.h5", **HERE).state == "complete"
        with pytest.raises(sw.RefusedError, match=r"other values each time.*Seed it"):
            sw.run("sum", array, f"{number}.h5", **HERE)


def test_a_trial_keeps_no_checksums():
    trial = sw.run("sum", Database(), **HERE)
    files = [it.name for it in trial.path.parent.rglob("*")]
    assert "manifest.json" in files and not [it for it in files if it.startswith("read-")]


@pytest.mark.parametrize("options", [{"select": np.s_[:0]}, {"mask": np.zeros(160)}])
def test_a_job_that_reads_nothing_is_known_again(options):
    for _ in range(2):
        assert sw.run("sum", Database(), "out.h5", **options, **HERE).state == "complete"
