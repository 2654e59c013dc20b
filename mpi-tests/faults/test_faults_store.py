"""The store's create, write and merge, with a fault at each I/O call."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import run
from stores import INDEX, part

from faults.disk import Disk, write_tree
from faults.shim import Command, attempt
from faults.sweep import Scenario, Sweep, sweep_test

PARTS = 3
# Noise this large leaves a hole per part in a merge that deletes as it goes.
SHAPE = (30, 40)
PART_NAMES = [part(number) for number in range(PARTS)]
VALUES = np.random.default_rng(6).normal(size=(*SHAPE, PARTS)).astype("f4").astype("f8")
CREATE = ("store", "create", "s_{}.h5", "--dtype=float64", "--part-shape=30,40")


def holds(path, data, flags):
    with h5py.File(path) as file:
        return np.array_equal(file["data"], data) and list(file["flags"].asstr()) == flags


def is_virtual(path):
    with h5py.File(path) as file:
        return file["data"].is_virtual


class StoreScenario(Scenario):
    def __init__(self):
        self.folder = Path("store").resolve()
        self.folder.mkdir()

    def fill(self):
        run(*CREATE, "--parts", PARTS, cwd=self.folder)
        for number, name in enumerate(PART_NAMES):
            with h5py.File(self.folder / name, "r+") as file:
                file["data"][...] = VALUES[..., number]
                file["flags"][0] = "filled"

    def is_filled(self, number):
        path = self.folder / PART_NAMES[number]
        return path.exists() and holds(path, VALUES[..., number], ["filled"])

    def names(self):
        return sorted(os.listdir(self.folder))

    def recover(self):
        self.resume_command.run(self.folder)
        self.check_finished()


class Create(StoreScenario):
    """Two parts, in an empty folder or over a filled store of three."""

    def __init__(self, overwrite):
        super().__init__()
        self.overwrite = overwrite
        if overwrite:
            self.fill()
        self.command = Command((*CREATE, "--parts=2", *["--overwrite"] * overwrite))

    @property
    def resume_command(self):
        if (self.folder / INDEX).exists() and not self.overwrite:
            return Command(("store", "status", INDEX))
        return self.command

    def check_interrupted(self):
        stores = [(VALUES, ["filled"] * PARTS), (np.zeros((*SHAPE, 2)), ["initialized"] * 2)]
        if (self.folder / INDEX).exists():
            assert any(holds(self.folder / INDEX, *store) for store in stores)

    def check_finished(self):
        assert self.names() == [*PART_NAMES[:2], INDEX]
        assert holds(self.folder / INDEX, np.zeros((*SHAPE, 2)), ["initialized"] * 2)


class Write(StoreScenario):
    def __init__(self):
        super().__init__()
        self.fill()
        self.command = Command((INDEX, 1), program="store_worker")

    def is_written(self):
        return holds(self.folder / PART_NAMES[1], 1000 + np.arange(1200).reshape(SHAPE), ["done"])

    def check_interrupted(self):
        assert self.is_filled(1) or self.is_written()

    def check_finished(self):
        assert self.names() == [*PART_NAMES, INDEX]
        assert self.is_filled(0) and self.is_written() and self.is_filled(2)


class Edit(StoreScenario):
    """One element, through the index or in a merged file."""

    def __init__(self, merged):
        super().__init__()
        self.fill()
        if merged:
            run("store", "merge", INDEX, cwd=self.folder)
        self.command = Command(("set", INDEX, 7, 2, 3, 1), program="store_access")
        self.edited = VALUES.copy()
        self.edited[2, 3, 1] = 7

    def check_interrupted(self):
        versions = (VALUES, self.edited)
        assert any(holds(self.folder / INDEX, data, ["filled"] * PARTS) for data in versions)

    def check_finished(self):
        assert self.names() == [*PART_NAMES, INDEX]
        assert holds(self.folder / INDEX, self.edited, ["filled"] * PARTS)


class Merge(StoreScenario):
    def __init__(self, *options):
        super().__init__()
        self.fill()
        self.command = Command(("store", "merge", INDEX, "--check-flag=filled", *options))
        self.output = self.folder / (options[1] if "-o" in options else INDEX)
        self.output.parent.mkdir(exist_ok=True)
        self.deletes = any(option.startswith("--delete") for option in options)

    def is_merged(self):
        return self.output.exists() and not is_virtual(self.output)

    def check_interrupted(self):
        if self.is_merged():
            assert holds(self.output, VALUES, ["filled"] * PARTS)
        elif (unfinished := Path(f"{self.output}.merging")).exists():
            with h5py.File(unfinished) as file:
                for n in range(PARTS):
                    assert self.is_filled(n) or np.array_equal(file["data"][..., n], VALUES[..., n])
        else:
            assert holds(self.folder / INDEX, VALUES, ["filled"] * PARTS)

    def check_finished(self):
        assert self.is_merged() and holds(self.output, VALUES, ["filled"] * PARTS)
        kept = [] if self.deletes else [self.folder / name for name in [*PART_NAMES, INDEX]]
        assert {path for path in self.folder.rglob("*") if path.is_file()} == {self.output, *kept}


SCENARIOS = {
    "create": lambda: Create(overwrite=False),
    "create-overwrite": lambda: Create(overwrite=True),
    "write": Write,
    "edit-part": lambda: Edit(merged=False),
    "edit-merged": lambda: Edit(merged=True),
    "merge": lambda: Merge("--compression=gzip"),
    "merge-delete": lambda: Merge("--delete-parts"),
    "merge-delete-elsewhere": lambda: Merge("-o", "other/out.h5", "--delete-parts"),
    "merge-gradually": lambda: Merge("--delete-as-it-goes"),
    "merge-gradually-elsewhere": lambda: Merge(
        "-o", "other/out.h5", "--delete-as-it-goes", "--overwrite"
    ),
}
test_store_survives = sweep_test(SCENARIOS, points=3)


@pytest.mark.parametrize("mutant", ["no-file-sync", "no-folder-sync"])
@pytest.mark.parametrize("name", ["write", "merge-delete", "merge-gradually"])
def test_a_missing_sync_is_caught(name, mutant):
    with pytest.raises((AssertionError, OSError, KeyError)) as caught:
        Sweep(SCENARIOS[name](), points=1, mutant=mutant).run("power")
    assert "power cut" in caught.value.__notes__[0]


def test_a_gradual_merge_takes_little_room_before_it_deletes():
    folder = Path("store").resolve()
    folder.mkdir()
    run(*CREATE[:4], "--parts=8", "--part-shape=32768", "--compression=none", cwd=folder)
    for number in range(8):
        run(INDEX, number, program="store_worker", cwd=folder)
    start, command = Disk(folder).tree(), Command(("store", "merge", INDEX, "--delete-as-it-goes"))
    calls = [str(call) for call in attempt(command, folder).calls]
    write_tree(folder, start)
    attempt(command, folder, "kill", 1 + calls.index(f"REMOVE of {PART_NAMES[0]}"))
    unfinished, part_bytes = (folder / f"{INDEX}.merging").stat(), 32768 * 8
    assert unfinished.st_size > 8 * part_bytes and unfinished.st_blocks * 512 < 2 * part_bytes


def interrupt_gradual_merge():
    """Kills it just before it deletes the second part."""
    merge = Merge("--delete-as-it-goes")
    sweep = Sweep(merge, points=0)
    calls = attempt(merge.command, merge.folder).calls
    sweep.reset()
    at = 1 + [str(call) for call in calls].index(f"REMOVE of {PART_NAMES[1]}")
    attempt(merge.command, merge.folder, "kill", at)
    assert merge.names() == [*PART_NAMES[1:], INDEX, f"{INDEX}.merging"]
    return merge


def test_an_unfinished_merge_is_pointed_out():
    merge = interrupt_gradual_merge()
    assert "merge again" in run("store", "status", INDEX, cwd=merge.folder, status=1).stderr


def test_a_part_that_changes_during_a_gradual_merge_is_not_lost():
    merge = interrupt_gradual_merge()
    with h5py.File(merge.folder / PART_NAMES[2], "r+") as file:
        file["data"][0, 0] = 7
    assert PART_NAMES[2] in run(*merge.command.arguments, cwd=merge.folder, status=1).stderr
    run(*merge.command.arguments, "--overwrite", cwd=merge.folder)
    expected = VALUES.copy()
    expected[0, 0, 2] = 7
    assert merge.names() == [INDEX] and holds(merge.output, expected, ["filled"] * PARTS)


def test_a_part_lost_before_its_turn_is_not_taken_for_merged():
    merge = interrupt_gradual_merge()
    (merge.folder / PART_NAMES[2]).unlink()
    refused = run(*merge.command.arguments, "--overwrite", cwd=merge.folder, status=1)
    assert f"{PART_NAMES[2]}) is missing" in refused.stderr
    assert merge.is_filled(1) and not merge.is_merged()
