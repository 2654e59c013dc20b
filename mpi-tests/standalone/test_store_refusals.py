"""What a store's merge refuses, leaving every file as it was."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from inputs import spoil_chunk
from job_files import snapshot
from stores import INDEX, assert_holds, fill, filled_stack, merge, noise, part, replace_part, survey

FAULTS = {
    "flag": (lambda: fill(part(2), 0, "error"), 'the flag "error"'),
    "missing": (lambda: os.remove(part(2)), "missing"),
    "truncated": (lambda: os.truncate(part(2), os.path.getsize(part(2)) - 1), "unreadable"),
    "not-hdf5": (lambda: Path(part(2)).write_text("oops"), "unreadable"),
    "empty": (lambda: h5py.File(part(2), "w").close(), "'data'"),
    "chunk": (lambda: spoil_chunk(part(2), 0, at=0.5), "damaged"),
    "shape": (lambda: replace_part(2, noise((30, 20))), "shape is (30, 20)"),
    "type": (lambda: replace_part(2, noise((20, 30), "int32")), "type is int32"),
    "flags": (lambda: replace_part(2, noise((20, 30)), ["done"] * 2), "number of flags"),
}


@pytest.mark.parametrize("deletion", ["--delete-parts", "--delete-as-it-goes"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_part_is_named_and_nothing_changes(fault, deletion):
    filled_stack()
    spoil, words = FAULTS[fault]
    spoil()
    before = snapshot()
    message = merge("--check-flag=done", deletion, status=1).stderr
    assert f"part 2 ({part(2)})" in message and words in message
    assert snapshot() == before
    assert survey("--check-flag=done", "--check-data")["sbatch_array"] == "2"


def test_a_damaged_gzip_chunk_is_not_copied():
    filled_stack("--compression=gzip")
    spoil_chunk(part(1), 0, at=0.5)
    assert part(1) in merge(status=1).stderr


def test_a_part_that_h5py_is_writing_is_not_merged():
    filled_stack()
    with h5py.File(part(3), "r+", locking=True):
        assert f"{part(3)}) is open for writing" in merge("--delete-parts", status=1).stderr
        assert survey()["state"] == "complete"


def test_an_output_that_holds_something_else_is_kept():
    values = filled_stack()
    Path("out.h5").write_text("precious")
    before = snapshot()
    assert "--overwrite" in merge("-o", "out.h5", status=1).stderr
    assert "cannot be the output" in merge("-o", part(1), "--overwrite", status=1).stderr
    assert snapshot() == before
    merge("-o", "out.h5", "--overwrite")
    assert_holds("out.h5", values, ["done"] * 4, virtual=False)
    assert_holds(INDEX, values, ["done"] * 4, virtual=True)


@pytest.mark.parametrize("output", [INDEX, f"./{INDEX}", "out.h5"])
def test_a_part_written_after_the_merge_is_neither_ignored_nor_deleted(output):
    values = filled_stack()
    merge("-o", output)
    values[..., 2] = 7
    fill(part(2), 7)
    before = snapshot()
    for options in [[], ["--delete-parts"]]:
        assert "--overwrite" in merge("-o", output, *options, status=1).stderr
    assert snapshot() == before
    merge("-o", output, "--delete-parts", "--overwrite")
    assert_holds(output, values, ["done"] * 4, virtual=False)
    assert os.listdir() == [Path(output).name]


def test_what_is_no_store_is_refused():
    assert "missing" in merge(status=1).stderr
    with h5py.File(INDEX, "w") as file:
        file["data"], file["flags"] = np.zeros((3, 4)), ["done"] * 5
    assert "not those of a store" in merge(status=1).stderr


@pytest.mark.parametrize("rows", [slice(0, 2), slice(0, 4, 2), slice(1, 4)])
def test_an_index_that_the_parts_do_not_tile_is_refused(rows):
    layout = h5py.VirtualLayout((4, 3), "f4")
    layout[rows] = h5py.VirtualSource(part(0), "data", (len(range(4)[rows]), 3))
    with h5py.File(INDEX, "w") as file:
        file.create_virtual_dataset("data", layout)
        file["flags"] = ["done"] * 4
    assert "mapping" in merge(status=1).stderr
