"""Creating a store, filling its parts, and its status."""

import os
import subprocess

import h5py
import numpy as np
import pytest
from job_files import snapshot
from launch import run
from stores import INDEX, assert_holds, create, fill, filled_stack, merge, part, survey


@pytest.mark.parametrize(("compression", "name"), [(None, "lzf"), ("gzip", "gzip"), ("none", None)])
def test_a_new_store_has_the_agreed_format(compression, name):
    options = ["--compression", compression] if compression else []
    create("--parts=3", "--part-shape=4,5", *options)
    assert sorted(os.listdir()) == [part(0), part(1), part(2), INDEX]
    assert_holds(INDEX, np.zeros((4, 5, 3), "f4"), ["initialized"] * 3, virtual=True)
    assert_holds(part(2), np.zeros((4, 5), "f4"), ["initialized"], virtual=False)
    with h5py.File(part(2)) as file, h5py.File(INDEX) as index:
        assert (file["data"].chunks, file["data"].compression) == ((4, 5), name)
        assert [s.file_name for s in index["data"].virtual_sources()] == [*map(part, range(3))]


@pytest.mark.parametrize(("axis", "place"), [("first", 0), ("last", -1)])
@pytest.mark.parametrize("parts", [1, 3])
def test_the_example_fills_a_stack(axis, place, parts):
    create("--parts", parts, "--part-shape=1,4,1", "--axis", axis, dtype="complex128")
    for number in range(parts):
        run(INDEX, number, program="store_worker")
    stack = [1000 * n + np.arange(4, dtype="complex128").reshape(1, 4, 1) for n in range(parts)]
    assert_holds(INDEX, np.stack(stack, place), ["done"] * parts, virtual=True)
    merge("--check-flag=done")
    assert_holds(INDEX, np.stack(stack, place), ["done"] * parts, virtual=False)


def test_odd_names_and_new_folders_work():
    folder, index = "a b/100% 'ü'", "a b/100% 'ü'/%b ALL.h5"
    run("store", "create", f"{folder}/%b {{}}.h5", "--dtype=float64", "--parts=1", "--part-shape=2")
    run(index, 0, program="store_worker")
    assert_holds(index, np.array([[0.0], [1.0]]), ["done"], virtual=True)
    run("store", "merge", index, "--delete-parts")
    assert os.listdir(folder) == ["%b ALL.h5"]


def test_create_replaces_a_store_only_when_told_to():
    filled_stack()
    for _ in ["with its index", "without"]:
        before = snapshot()
        assert "--overwrite" in create("--parts=2", "--part-shape=3", status=1).stderr
        assert snapshot() == before
        os.rename(*sorted([INDEX, "aside"], key=os.path.exists, reverse=True))
    create("--parts=2", "--part-shape=3", "--overwrite")
    assert sorted(os.listdir()) == [part(0), part(1), INDEX]
    assert_holds(INDEX, np.zeros((3, 2), "f4"), ["initialized"] * 2, virtual=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("s.h5 --parts=2 --part-shape=3", "must hold {}"),
        ("{}/s.h5 --parts=2 --part-shape=3", "must hold {}"),
        ("{} --parts=0 --part-shape=3", "none of them empty"),
        ("{} --parts=2 --part-shape=65536,16384", "4 GiB"),
        ("{} --parts=2 --part-shape=4294967296,4294967296", "too large"),
        ("{} --parts=99999999999 --part-shape=3", "at most"),
        ("{} --shape=4,4 --rows-per-part=0", "one row"),
        ("{} --shape=4,4", "--rows-per-part"),
        ("{} --parts=2", "--part-shape"),
    ],
)
def test_create_refuses_nonsense(arguments, words):
    assert words in run("store", "create", "--dtype=float32", *arguments.split(), status=2).stderr
    assert os.listdir() == []


def test_status_counts_flags_and_lists_what_is_left():
    create("--parts=9", "--part-shape=3")
    for number, flag in [(0, "done"), (1, "error"), (3, "done"), (7, "done")]:
        fill(part(number), 1, flag)
    os.remove(part(5))
    os.truncate(part(6), 700)
    status = survey()
    assert (status["state"], status["parts"]) == ("partial", 9)
    assert status["flags"] == {"done": 3, "error": 1, "initialized": 3}
    assert (status["unfinished"], status["unreadable"]) == ([2, 4, 8], [5, 6])
    assert status["sbatch_array"] == "2,4-6,8"
    text = run("store", "status", INDEX).stdout
    assert "--array=2,4-6,8" in text and f"{part(5)}): the file is missing" in text
    assert run("store", "status", INDEX, "--array", "--check-flag=done").stdout == "1-2,4-6,8\n"
    for number in [1, 2, 4, 5, 6, 8]:
        run(INDEX, number, program="store_worker")
    assert survey("--check-flag=done")["state"] == "complete"


def test_h5dump_reads_the_index_and_the_merged_file():
    create("--parts=2", "--part-shape=1", "--compression=gzip")
    run(INDEX, 1, program="store_worker")
    merge("-o", "out.h5", "--absent=fill")
    for path in [INDEX, "out.h5"]:
        dump = subprocess.run(["h5dump", path], capture_output=True, text=True, check=True).stdout
        assert "0, 1000" in dump and '"initialized", "done"' in dump
