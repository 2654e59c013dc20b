"""Stores that skerch and shardwise create, fill and merge for each other."""

import os

import h5py
import numpy as np
import pytest
from launch import run
from skerch.hdf5 import DistributedHDF5Tensor as Skerch
from stores import INDEX, assert_holds, create, merge, noise, survey

DTYPES = "bool int8 uint16 int64 float16 float32 float64 complex64 complex128".split()


def fill(path, values):
    data, flags, file = Skerch.load(path)
    with file:
        data[...] = values
        flags[:] = "done"


@pytest.mark.parametrize("dtype", DTYPES)
def test_skerch_fills_and_merges_ours(dtype):
    values = noise((11, 3, 2), dtype)
    create("--shape=11,3,2", "--rows-per-part=4", dtype=dtype)
    for start, end in [(0, 4), (4, 8), (8, 11)]:
        fill(f"s_{start:03}-{end:03}.h5", values[start:end])
    assert_holds(INDEX, values, ["done"] * 11, virtual=True)
    Skerch.merge(INDEX, check_success_flag="done", delete_subfiles_while_merging=True)
    assert_holds(INDEX, values, ["done"] * 11, virtual=False)
    assert survey()["flags"] == {"done": 3}


@pytest.mark.parametrize("dtype", [*DTYPES, ">f4"])
def test_we_merge_what_skerch_filled(dtype):
    values = noise((11, 300), dtype)
    _, paths, bounds = Skerch.create("s_{}.h5", values.shape, 4, dtype)
    for path, (start, end) in zip(paths, bounds, strict=True):
        fill(path, values[start:end])
    merge("--check-flag=done", "--delete-parts")
    assert os.listdir() == [INDEX]
    assert_holds(INDEX, values.astype(dtype.lstrip(">")), ["done"] * 11, virtual=False)


@pytest.mark.parametrize("rows", [1, 2, 5, 9])
@pytest.mark.parametrize("merger", [merge, lambda: Skerch.merge(INDEX)], ids=["ours", "skerch"])
def test_we_fill_what_skerch_created(rows, merger):
    _, _, bounds = Skerch.create("s_{}.h5", (5, 3), rows, "float32")
    for number in range(len(bounds)):
        run(INDEX, number, program="store_worker")
    merger()
    parts = [1000 * n + np.arange((end - start) * 3) for n, (start, end) in enumerate(bounds)]
    expected = np.concatenate(parts).reshape(5, 3).astype("f4")
    assert_holds(INDEX, expected, ["done"] * 5, virtual=False)
    assert run("sum", INDEX, program="store_access").json == expected.sum()


def test_one_unfinished_row_makes_a_part_unfinished():
    _, paths, _ = Skerch.create("s_{}.h5", (4, 3), 2, "float32")
    fill(paths[0], 1)
    with h5py.File(paths[1], "r+") as file:
        file["flags"][0] = "done"
    assert survey()["unfinished"] == [1]
    assert paths[1] in merge("--check-flag=done", status=1).stderr
    assert paths[1] in merge(status=1).stderr
    merge("--absent=fill")
    expected = np.repeat(np.float32([1, 1, 0, 0]), 3).reshape(4, 3)
    assert_holds(INDEX, expected, ["done"] * 3 + ["initialized"], virtual=False)
