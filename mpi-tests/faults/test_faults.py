"""The engine, with a fault at each I/O call: nothing is lost, and the same command finishes."""

import os
from dataclasses import replace
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401 (registers zstd and bitshuffle)
import numpy as np
import pytest
import tifffile
from expected import expect_rows
from job_files import read, shards
from launch import run

from faults.journal import Kind
from faults.shim import Command, attempt
from faults.sweep import COSTLY_MODES, Scenario, Sweep, sweep_test

SHAPE = (3, 4, 200)
POSITIONS = 12
OUTPUT = "out.h5"
SMALL_STEPS = ("--unit-size=2", "--threads=1", "--checkpoint-interval=0")


def make_input(name, seed, shape=SHAPE):
    # Magnitudes this far apart make the bits of a sum depend on its order.
    random = np.random.default_rng(seed)
    values = (random.normal(size=shape) * 10 ** random.uniform(-6, 6, shape)).astype("f4")
    with h5py.File(name, "w") as file:
        file["data"] = values
    return Path(name).resolve(), values


def bits(path):
    return {name: (it.dtype, it.shape, it.tobytes()) for name, it in read(path).items()}


class Job(Scenario):
    """`sum` has an output and a reduction; `copy` has an output of several sectors a unit."""

    shape = SHAPE

    def __init__(self, process, *options, ranks=None, resume_ranks=None, output=OUTPUT):
        self.folder = Path("job").resolve()
        self.folder.mkdir()
        self.output, self.shards = self.folder / output, self.folder / f"{output}.shards"
        self.process, self.options, self.resume_ranks = process, options, resume_ranks
        self.input, values = make_input("in.h5", 4, self.shape)
        self.input_as_made = self.input_now()
        self.expected = self.undisturbed(self.input, values, "reference.h5")
        self.command = self.command_for(self.input, output, *options, ranks=ranks)

    def command_for(self, source, output, *options, ranks=None):
        arguments = ("run", self.process, source, "-o", output, *SMALL_STEPS, *options)
        return Command(arguments, ranks=ranks)

    def by_numpy(self, values):
        sums = {"total": values.sum((0, 1), "f8"), "map": values.sum(2, "f8")}
        return {"status": np.ones(SHAPE[:2])} | (
            {"data": values} if self.process == "copy" else sums
        )

    def undisturbed(self, source, values, output, *options):
        self.command_for(source, output, *options).run(Path())
        found, tolerance = read(output), 0 if self.process == "copy" else 1e-6
        for name, expected in self.by_numpy(values).items():
            np.testing.assert_allclose(found[name], expected, atol=tolerance, rtol=0)
        return bits(output)

    @property
    def resume_command(self):
        return self.command_for(
            self.input, self.output.name, *self.options, ranks=self.resume_ranks
        )

    def input_now(self):
        return self.input.read_bytes(), self.input.stat().st_mtime_ns

    def has_begun(self):
        return self.output.exists() or (self.shards / "manifest.json").exists()

    def done(self):
        return run("status", self.output, "--json").json["done"] if self.has_begun() else 0

    def check_merged_files(self):
        for path in filter(Path.exists, [self.output, self.shards / "virtual.h5"]):
            assert bits(path) == self.expected, f"{path.name} is neither whole nor absent"

    def check_interrupted(self):
        assert self.input_now() == self.input_as_made
        self.check_merged_files()
        # A rerun would quietly recompute what is damaged, so this has to come before it.
        if self.has_begun():
            run("verify", self.output)

    def check_finished(self):
        self.check_interrupted()
        assert self.done() == POSITIONS
        monolithic = [] if "--merge=virtual" in self.options else [self.output.name]
        if "--delete-shards" in self.options:
            assert os.listdir(self.folder) == monolithic
        else:
            assert sorted(os.listdir(self.folder)) == [*monolithic, self.shards.name]
            assert bits(self.shards / "virtual.h5") == self.expected
            assert not list(self.shards.glob(".*")), "a draft is left"
        assert not list(self.shards.glob("draft-*")), "a draft is left"
        assert not monolithic or bits(self.output) == self.expected
        assert not self.output.is_dir() or not list(self.output.rglob(".*")), "a draft is left"

    def recover(self):
        done = self.done()
        rerun = self.resume_command.run(self.folder, "--json").json
        assert (rerun["state"], rerun["computed"]) == ("complete", POSITIONS - done)
        self.check_finished()


class Overwrite(Job):
    """The output holds a finished job of another input. That stays whole until it is discarded,
    and from then on the command resumes without `--overwrite`."""

    def __init__(self, *arguments, **ranks):
        super().__init__(*arguments, **ranks)
        self.old = self.undisturbed(*make_input("old.h5", seed=5), self.output, *self.options)
        self.old_mark = self.mark()
        self.command = replace(self.command, arguments=(*self.command.arguments, "--overwrite"))

    def mark(self):
        """What changes in the one step that discards the old job."""
        manifest = self.shards / "manifest.json"
        return manifest.exists() and manifest.read_bytes()

    def is_old_job(self):
        return self.mark() == self.old_mark

    @property
    def resume_command(self):
        return self.command if self.is_old_job() else super().resume_command

    def done(self):
        return 0 if self.is_old_job() else super().done()

    def check_merged_files(self):
        for path in [self.output, self.shards / "virtual.h5"]:
            if self.is_old_job():
                assert bits(path) == self.old
            elif path.exists():
                assert bits(path) in (self.old, self.expected), f"{path.name} is a mixture"


class TakeOver(Job):
    """Rank 0 stays in its first unit until rank 1 has made a further shard, so the job cannot end
    unless units change hands."""

    def __init__(self):
        super().__init__("rows", ranks=2)
        settings = (*self.command.settings, "TRIAL_AWAIT_TAKE_OVER=0")
        self.command = replace(self.command, settings=settings)

    def command_for(self, *arguments, **ranks):
        command = super().command_for(*arguments, **ranks)
        return replace(command, program="trial", settings=("CALLS_FILE=/dev/null",))

    def by_numpy(self, values):
        return expect_rows(values)

    def further_shard(self):
        """Asserts that rank 1's last shard has committed units that rank 0 had slots for."""
        first, *_, further = shards(self.shards)
        with h5py.File(first) as giver, h5py.File(further) as taker:
            given = giver["units"][...][giver["status"][...] == 0]
            assert further.name.split("-")[3] != first.name.split("-")[3], "by one rank"
            assert set(taker["units"]) <= set(given) and taker["status"][...].all()
        return further

    def calls_to_sample(self, calls):
        """Those in the life of the further shard: the other scenarios have the rest. Every sweep
        asks, so none passes without a take-over."""
        inode = self.further_shard().stat().st_ino
        numbers = [n for n, call in enumerate(calls, 1) if call.inode == inode]
        return range(numbers[0], numbers[-1] + 1)


class SharedMerge(Job):
    """All is computed, and the results are large enough for the ranks to merge them in rounds."""

    shape = (*SHAPE[:2], 24_000)

    def __init__(self, *options, **ranks):
        super().__init__("copy", *options, **ranks)
        self.command_for(self.input, OUTPUT, "--merge=none").run(self.folder)

    def calls_to_sample(self, calls):
        writes = [call for call in calls if call.path.suffix == ".part" and call.data]
        assert len({call.process for call in writes}) == self.command.ranks
        return range(calls.index(writes[0]) + 1, len(calls) + 1)


class LargeSums(Job):
    """A resume takes up the files of sums, and replaces them."""

    shape = (*SHAPE[:2], 17_000)

    def check_finished(self):
        super().check_finished()
        assert len(list(self.shards.glob("*.sums"))) in (1, 2, 3)


class StoredOnce(Job):
    """It ends before a commit is due, and its totals go from memory to one file of two names."""

    shape = (*SHAPE[:2], 132_000)

    def command_for(self, source, output, *options, ranks=None):
        arguments = ("run", self.process, source, "-o", output, "--unit-size=2", *options)
        return Command(arguments, ranks=ranks)

    def calls_to_sample(self, calls):
        assert any(call.kind == Kind.LINK for call in calls)
        first = next(n for n, call in enumerate(calls, 1) if str(call.target).endswith(".sums"))
        return range(first, len(calls) + 1)


class Resliced(Job):
    """A spectrum lies in all the chunks, and each of three ranks would decode them all."""

    shape = (*SHAPE[:2], 200_000)

    def __init__(self, *options):
        super().__init__("sum", "--unit-size=4", *options, ranks=3, resume_ranks=3)

    def undisturbed(self, source, values, output):
        # Constant runs keep the input small, and whole numbers add up exactly.
        values = np.repeat(values[..., ::1000].round(), 1000, axis=2)
        with h5py.File(source, "w") as file:
            file.create_dataset("data", data=values, chunks=(3, 4, 50_000), compression="lzf")
        self.input_as_made = self.input_now()
        return super().undisturbed(source, values, output)

    def check_finished(self):
        super().check_finished()
        assert not list(self.folder.rglob("*scratch*"))


class ReslicedInMemory(Resliced):
    def __init__(self):
        super().__init__()
        rehearsed = self.command_for(self.input, "rehearsed.h5", *self.options, ranks=3).run(Path())
        assert "re-sliced in memory" in rehearsed.stderr


class ReslicedOnDisk(Resliced):
    def __init__(self):
        super().__init__(f"--scratch={Path('job').resolve()}")

    def calls_to_sample(self, calls):
        numbers = [n for n, call in enumerate(calls, 1) if "scratch" in str(call.path)]
        assert any("slab-" in str(calls[n - 1]) for n in numbers)
        return numbers


class Rechunked(Job):
    """All is computed, and the ranks merge it into chunks that cut across the units."""

    shape = SharedMerge.shape

    def __init__(self, output, *options, **ranks):
        super().__init__("copy", output=output, **ranks)
        self.command_for(self.input, output, "--merge=none").run(self.folder)
        self.command = Command(("merge", output, *options), ranks=self.command.ranks)

    @property
    def resume_command(self):
        return replace(self.command, ranks=self.resume_ranks)

    def recover(self):
        self.resume_command.run(self.folder)
        self.check_finished()


class Staged(Job):
    """A chain whose second stage has four positions, and whose first has further results."""

    def __init__(self, *options, **ranks):
        super().__init__("sum", *options, **ranks)

    def command_for(self, source, output, *options, ranks=None):
        second = ["--also=copy", "--then=copy", "--signal-axes=0,2"]
        return super().command_for(source, output, *options, *second, ranks=ranks)

    def by_numpy(self, values):
        return super().by_numpy(values) | {"status": np.ones(SHAPE[1]), "copy_data": values}

    def check_finished(self):
        self.check_interrupted()
        kept = [] if "--delete-shards" in self.options else [self.shards.name]
        assert self.listing() == [self.output.name, *kept]
        assert bits(self.output) == self.expected and not list(self.shards.glob("stages*"))

    def listing(self):
        return sorted(os.listdir(self.folder))

    def recover(self):
        done = self.done()
        rerun = self.resume_command.run(self.folder, "--json").json
        assert (rerun["state"], rerun["computed"]) == ("complete", SHAPE[1] - done)
        self.check_finished()


class StagesInScratch(Staged):
    """The scratch folder also holds a stranger's file."""

    def __init__(self):
        super().__init__("--scratch=fast")
        self.fast = self.folder / "fast"
        self.fast.mkdir()
        (self.fast / "other").touch()

    def listing(self):
        return sorted(set(os.listdir(self.folder)) - {"fast"})

    def check_finished(self):
        super().check_finished()
        assert os.listdir(self.fast) == ["other"]


class RetriedStages(Staged):
    """A position has failed in the first stage. The old output stays whole until the second stage
    starts again, and the retry ends with the bits of a run that never failed."""

    def __init__(self):
        Job.__init__(self, "rows", "--retry-failed")
        failing = replace(self.command, settings=(*self.command.settings, "TRIAL_FAIL=1"))
        assert attempt(failing, self.folder).status == 3
        self.old = bits(self.output)
        assert self.old != self.expected

    def command_for(self, source, output, *options, ranks=None):
        second = ["--then=copy", "--signal-axes=0,2"]
        command = Job.command_for(self, source, output, *options, *second, ranks=ranks)
        return replace(command, program="trial", settings=("CALLS_FILE=/dev/null",))

    def by_numpy(self, values):
        return {"data": values, "rows_high": values.max((0, 1))}

    def check_merged_files(self):
        for path in filter(Path.exists, [self.output, self.shards / "virtual.h5"]):
            assert bits(path) in (self.old, self.expected), f"{path.name} is a mixture"

    def recover(self):
        self.resume_command.run(self.folder)
        self.check_finished()


class Export(Scenario):
    def __init__(self, name, load):
        self.folder, self.load = Path("job").resolve(), load
        self.folder.mkdir()
        source, self.values = make_input("in.h5", 4)
        run("run", "copy", source, "-o", OUTPUT)
        self.command = Command(("export", Path(OUTPUT).resolve(), "-o", name, "--overwrite"))
        images = {name.format(at): image for at, image in enumerate(self.values)}
        self.expected = images if "{}" in name else {name: self.values}

    def check_interrupted(self):
        for path in self.folder.glob("x*"):
            np.testing.assert_array_equal(self.load(path), self.expected[path.name])

    def check_finished(self):
        self.check_interrupted()
        assert {path.name for path in self.folder.glob("x*")} == set(self.expected)

    def recover(self):
        self.command.run(self.folder)
        self.check_finished()


ALONE = {
    "sum": lambda: Job("sum"),
    "copy-virtual": lambda: Job("copy", "--merge=virtual"),
    "copy-sealed": lambda: Job("copy", "--compression=gzip"),
    "sum-sealed-deleted": lambda: Job("sum", "--compression=lzf", "--delete-shards"),
    "sum-overwrite": lambda: Overwrite("sum"),
    "large-sum": lambda: LargeSums("sum"),
    "stored-once": lambda: StoredOnce("sum"),
    "zarr-deleted": lambda: Job("sum", "--compression=zstd", "--delete-shards", output="out.zarr"),
    "zarr-overwrite": lambda: Overwrite("sum", output="out.zarr"),
    "stages": Staged,
    "stages-deleted": lambda: Staged("--delete-shards"),
    "stages-in-scratch": StagesInScratch,
    "stages-retried": RetriedStages,
    "export-images": lambda: Export("x_{}.tif", tifffile.imread),
    "export-npy": lambda: Export("x.npy", np.load),
}
UNDER_MPIRUN = {
    "sum-on-2-then-3": lambda: Job("sum", ranks=2, resume_ranks=3),
    "copy-sealed-deleted-on-3-then-alone": lambda: Job(
        "copy", "--compression=gzip", "--delete-shards", ranks=3
    ),
    "sum-overwrite-on-2-then-alone": lambda: Overwrite("sum", ranks=2),
    "take-over-on-2-then-alone": TakeOver,
    "large-sum-on-3-then-2": lambda: LargeSums("sum", ranks=3, resume_ranks=2),
    "resliced-on-3": ReslicedOnDisk,
    "resliced-in-memory-on-3": ReslicedInMemory,
    "merge-on-3-then-2": lambda: SharedMerge(ranks=3, resume_ranks=2),
    "merge-compressed-on-2-then-alone": lambda: SharedMerge("--compression=lzf", ranks=2),
    "zarr-shards-on-3-then-2": lambda: Rechunked(
        "out.zarr", "--chunks=3,1,80", ranks=3, resume_ranks=2
    ),
    "rechunked-on-2-then-alone": lambda: Rechunked(
        OUTPUT, "--chunks=3,4,900", "--compression=bitshuffle", ranks=2
    ),
}
test_a_job_survives = sweep_test(ALONE, points=5)
test_a_job_survives_under_mpirun = sweep_test(UNDER_MPIRUN, points=2, modes=COSTLY_MODES)


def test_each_checkpoint_keeps_what_came_before():
    """`computed` is judged by `status`, so `status` must not forget committed work either."""
    job = Job("sum")
    sweep = Sweep(job, points=None)
    calls = attempt(job.command, job.folder).calls
    done = []
    for at, call in enumerate(calls, 1):
        if str(call).startswith("SYNC of shard-"):
            sweep.reset()
            attempt(job.command, job.folder, "kill", at + 1)
            done.append(job.done())
    assert done == sorted(done) and set(done) == set(range(0, POSITIONS + 1, 2))


def test_a_zarr_merge_goes_on_with_the_files_that_it_has():
    job = Rechunked("out.zarr", "--chunks=1,1,-1")

    def chunks_named(calls):
        return [n for n, it in enumerate(calls, 1) if "data/c." in str(it.target)]

    sweep = Sweep(job, points=None)
    named = chunks_named(attempt(job.command, job.folder).calls)
    sweep.reset()
    done = chunks_named(attempt(job.command, job.folder, "kill", named[7]).calls[:-1])
    assert run("status", job.output, "--json").json["merged_bytes"] > 0
    assert len(chunks_named(attempt(job.command, job.folder).calls)) <= len(named) - len(done) + 1
    assert len(done) > 4
    job.check_finished()


class AtDraftsEnds(Rechunked):
    def calls_to_sample(self, calls):
        ends = (Kind.CLOSE, Kind.REMOVE)
        return [n for n, it in enumerate(calls, 1) if it.kind in ends and it.path.suffix == ".tmp"]


def test_a_zarr_merge_notices_a_late_write_or_a_removal_that_fails():
    Sweep(AtDraftsEnds("out.zarr"), points=None).run("eio")


def test_an_overwritten_zarr_is_known_again_after_its_folder_has_changed():
    job = Overwrite("sum", output="out.zarr")
    sweep = Sweep(job, points=None)
    calls = attempt(job.command, job.folder).calls
    renamed = [(n, it.path.name) for n, it in enumerate(calls, 1) if it.kind == Kind.RENAME]
    moved = next(n for n, name in renamed if name == "out.zarr")
    sweep.reset()
    attempt(job.command, job.folder, "kill", moved)
    assert not job.is_old_job() and bits(job.output) == job.old
    (job.output / ".DS_Store").touch()
    os.utime(job.output, (0, 0))
    job.recover()


class Unrecovered(Job):
    def recover(self):
        """Left out for speed: a planted bug has to show before any rerun."""


class CutInCommits(Unrecovered):
    def calls_to_sample(self, calls):
        return [n for n, call in enumerate(calls, 1) if str(call).startswith("SYNC of shard-")]


@pytest.mark.parametrize("mutant", ["no-data-sync", "status-first"])
@pytest.mark.parametrize("process", ["copy", "sum"])
def test_a_wrong_commit_order_is_caught(process, mutant):
    with pytest.raises(AssertionError, match="'verify'.* exited with 1") as caught:
        Sweep(CutInCommits(process), points=None, mutant=mutant).run("power")
    assert "power cut" in caught.value.__notes__[0]


@pytest.mark.parametrize("mutant", ["no-file-sync", "no-folder-sync"])
def test_a_missing_sync_is_caught(mutant):
    with pytest.raises((AssertionError, OSError, KeyError)) as caught:
        Sweep(Unrecovered("sum", "--delete-shards"), points=5, mutant=mutant).run("power")
    assert "power cut" in caught.value.__notes__[0]


class EndsOfScratch(StagesInScratch):
    """Where the folder is made and deleted, only the order of syncs keeps track of it."""

    def calls_to_sample(self, calls):
        ends = [*range(1, 16), *range(len(calls) - 3, len(calls) + 1)]
        return [n for n in ends if calls[n - 1].kind == Kind.SYNC]


@pytest.mark.parametrize("mode", ["power", "twice"])
def test_no_power_cut_leaves_a_scratch_folder_without_its_note(mode):
    Sweep(EndsOfScratch(), None).run(mode)
