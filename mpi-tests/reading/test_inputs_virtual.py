"""Virtual datasets: read from their sources, and never filled in where a source fails."""

import os
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from h5py import h5s
from inputs import assert_decoded_once, assert_reads, assert_refused, sample
from launch import run


def source(name, values, **options):
    with h5py.File(Path("scan", name), "w") as file:
        file.create_dataset("data", data=values, **options)
    return h5py.VirtualSource(name, "data", shape=values.shape)


def publish(layout, name="master.h5"):
    with h5py.File(Path("scan", name), "w") as file:
        file.create_virtual_dataset("data", layout, fillvalue=99)
    return f"scan/{name}"


def as_h5py_reads(path):
    with h5py.File(path) as file:
        return file["data"][()]


@pytest.fixture(autouse=True)
def scan_folder(in_own_folder):
    Path("scan").mkdir()


def frames_in_files(count, each=4):
    values = sample((count * each, 6, 8), "u2")
    layout = h5py.VirtualLayout(values.shape, "u2")
    for n in range(count):
        frames = slice(n * each, (n + 1) * each)
        layout[frames] = source(
            f"{n}.h5", values[frames], chunks=(1, 6, 8), **hdf5plugin.Bitshuffle()
        )
    return publish(layout), values


def test_more_compressed_sources_than_open_files():
    master, values = frames_in_files(80, each=2)
    report = assert_reads(master, values, prefix=["prlimit", "--nofile=64"])
    assert_decoded_once(report, len(values))


def test_modules_with_gaps_other_types_and_listed_rows():
    layout = h5py.VirtualLayout((6, 11, 8), "i4")
    layout[:, :4] = source("a.h5", sample((6, 4, 8), ">i2"), chunks=(1, 4, 8), compression="lzf")
    layout[::2, 6:10] = source("b.h5", sample((9, 4, 8), "i4", 1))[1:4]
    layout[[0, 1, 5], 10] = source("c.h5", sample((3, 8), "u1", 2))
    master = publish(layout)
    expected = as_h5py_reads(master)
    assert (expected[:, 4:6] == 99).all() and (expected[5, 10] != 99).all()
    assert_reads(master, expected)
    assert_reads(master, expected[1::2, 2:, ::3], "--select", "1::2,2:,::3")


def test_a_virtual_stack_laid_out_as_a_scan():
    _, values = frames_in_files(3)
    layout = h5py.VirtualLayout((2, 6, 6, 8), "u2")
    layout[...] = h5py.VirtualSource("master.h5", "data", shape=values.shape)
    assert_reads(publish(layout, "grid.h5"), values.reshape(2, 6, 6, 8))


def growing(mappings):
    """A dataset of rows of 3 from (file, source space, first row, stride, block) mappings."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    space = h5s.create_simple((0, 3), (h5s.UNLIMITED, 3))
    for name, taken, first, stride, block in mappings:
        space.select_hyperslab((first, 0), (h5s.UNLIMITED, 1), (stride, 1), (block, 3))
        properties.set_virtual(space, name.encode(), b"data", taken)
    with h5py.File("scan/master.h5", "w") as file:
        h5py.h5d.create(file.id, b"data", h5py.h5t.IEEE_F32LE, space, properties)
    return "scan/master.h5"


def test_writers_that_take_turns_without_limit():
    taken = h5s.create_simple((0, 3), (h5s.UNLIMITED, 3))
    taken.select_hyperslab((0, 0), (1, 1), (1, 1), (h5s.UNLIMITED, 3))
    source("a.h5", sample((5, 3)), maxshape=(None, 3))
    source("b.h5", sample((4, 3), seed=1), maxshape=(None, 3))
    master = growing([("a.h5", taken, 0, 4, 2), ("b.h5", taken, 2, 4, 2)])
    assert as_h5py_reads(master).shape == (9, 3)
    assert_reads(master, as_h5py_reads(master))


def test_numbered_files_and_a_gap_among_them():
    values = sample((8, 3))
    for n in range(4):
        source(f"100%-{n}.h5", values[2 * n : 2 * n + 2])
    master = growing([("100%%-%b.h5", h5s.create_simple((2, 3)), 0, 2, 2)])
    assert_reads(master, values)
    os.remove("scan/100%-2.h5")
    assert_refused(master, "100%-2.h5", "missing")


@pytest.mark.parametrize("fault", ["missing", "incomplete", "no such dataset", "does not fit"])
def test_a_bad_source_is_named(fault):
    master, values = frames_in_files(3)
    if fault == "missing":
        os.rename("scan/1.h5", "1.h5")  # The library would read it from the working directory.
    elif fault == "incomplete":
        os.truncate("scan/1.h5", os.path.getsize("scan/1.h5") - 10)
    elif fault == "no such dataset":
        h5py.File("scan/1.h5", "w").close()
    else:
        source("1.h5", values[:3])
    assert_refused(master, "master.h5", "[4:8, 0:6, 0:8]", "1.h5::data", fault)


def test_a_dataset_that_is_its_own_source():
    layout = h5py.VirtualLayout((2, 3), "f4")
    layout[...] = h5py.VirtualSource(".", "data", shape=(2, 3))
    assert_refused(publish(layout), "nested")


def test_sources_count_as_input():
    master, values = frames_in_files(2)
    run("run", "copy", master, "-o", "scan/1.h5", "--overwrite", status=1)
    assert_reads(master, values)
    source("1.h5", np.zeros_like(values[:4]))
    run("run", "copy", master, "-o", "out.h5", status=1)
