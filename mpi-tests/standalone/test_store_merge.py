"""Merging a store: where its parts are, how they are saved, and what it takes."""

import os
import sys

import h5py
import numpy as np
import pytest
from launch import run
from stores import INDEX, assert_holds, create, fill, filled_stack, merge, noise, part, replace_part

FEW_FILES = ["prlimit", "--nofile=64"]
PRINTING_PEAK_KILOBYTES = [
    sys.executable,
    "-c",
    "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)",
]


def test_parts_are_found_from_the_mappings_wherever_the_folder_moves():
    values, names = noise((5, 3)), ["zeta 'é'.h5", "alpha.h5"]
    data, flags = h5py.VirtualLayout((5, 3), "f4"), h5py.VirtualLayout((5,), h5py.string_dtype())
    os.mkdir("old")
    for name, rows in [(names[1], slice(3, 5)), (names[0], slice(0, 3))]:
        with h5py.File(f"old/{name}", "w") as file:
            file["data"], file["flags"] = values[rows], ["ok"] * len(values[rows])
        data[rows] = h5py.VirtualSource(name, "data", values[rows].shape)
        flags[rows] = h5py.VirtualSource(name, "flags", (len(values[rows]),))
    with h5py.File("old/index.h5", "w") as file:
        file.create_virtual_dataset("data", data)
        file.create_virtual_dataset("flags", flags)
    os.rename("old", "new")
    run("store", "merge", "new/index.h5", "-o", "out.h5", "--delete-parts")
    assert_holds("out.h5", values, ["ok"] * 5, virtual=False)
    assert os.listdir("new") == []


@pytest.mark.parametrize("compression", ["lzf", "gzip:1", "none"])
def test_chunks_are_copied_as_they_are(compression):
    filled_stack("--compression", compression)
    merge("-o", "out.h5")
    with h5py.File("out.h5") as merged, h5py.File(part(3)) as last:
        assert merged["data"].compression == last["data"].compression
        stored = last["data"].id.read_direct_chunk((0, 0))
        assert merged["data"].id.read_direct_chunk((0, 0, 3)) == stored


@pytest.mark.parametrize(("asked", "name"), [("none", None), ("gzip:9", "gzip"), ("lzf", "lzf")])
def test_parts_saved_in_any_way_merge_to_the_compression_asked_for(asked, name):
    values = filled_stack()
    values[..., 0] = np.random.default_rng(6).integers(0, 0x7F000000, (20, 30), "u4").view("f4")
    fill(part(0), values[..., 0])
    replace_part(1, values[..., 1], np.array([b"done"], "S9"))
    replace_part(2, values[..., 2], "done", chunks=(7, 7), compression="gzip", shuffle=True)
    replace_part(3, values[..., 3].astype(">f4"), [b"done"], chunks=(20, 30), fletcher32=True)
    merge("--compression", asked, "--check-flag=done", "--delete-parts")
    assert_holds(INDEX, values, ["done"] * 4, virtual=False)
    with h5py.File(INDEX) as merged:
        assert merged["data"].compression == name


def test_a_merged_file_can_be_merged_again():
    values = filled_stack()
    merge()
    os.remove(part(0))
    merge("--delete-parts")
    assert os.listdir() == [INDEX]
    assert "the flag" in merge("--check-flag=other", status=1).stderr
    merge("-o", "plain.h5", "--compression=none")
    assert_holds("plain.h5", values, ["done"] * 4, virtual=False)


@pytest.mark.measures_memory
def test_memory_stays_within_a_few_parts():
    def peak_megabytes(parts):
        create("--parts", parts, "--part-shape=1000,1000", "--compression=none", "--overwrite")
        return int(merge("--absent=fill", prefix=PRINTING_PEAK_KILOBYTES).stdout.split()[-1]) / 1000

    assert peak_megabytes(48) - peak_megabytes(1) < 16 * 4


def test_many_parts_need_few_open_files():
    parts = 600
    create("--parts", parts, "--part-shape=2", prefix=FEW_FILES)
    expected, flags = np.zeros((2, parts), "f4"), ["initialized"] * parts
    for number in range(0, parts, 7):
        expected[:, number], flags[number] = number, "done"
        fill(part(number), number)
    assert run("sum", INDEX, program="store_access", prefix=FEW_FILES).json == expected.sum()
    merge("--delete-parts", "--absent=fill", prefix=FEW_FILES)
    assert os.listdir() == [INDEX]
    assert_holds(INDEX, expected, flags, virtual=False)
