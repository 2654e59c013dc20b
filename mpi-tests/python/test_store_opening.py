"""Opening a store costs the same for any number of parts."""

import re
from pathlib import Path

import h5py
import numpy as np
import shardwise as sw
from numpy.testing import assert_array_equal


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def test_the_mappings_are_not_read():
    read = []
    for count in [3, 300]:
        index = sw.Store.create(f"{count}_{{}}.h5", dtype="f8", parts=count, part_shape=(4,)).path
        before = bytes_read()
        store = sw.Store(index)
        read.append(bytes_read() - before)
        store.part(count - 1).write(np.arange(4.0))
        with h5py.File(index) as file:
            assert_array_equal(file["data"][:, -1], np.arange(4.0))
    assert read[1] < read[0] + 16_384


def test_an_index_that_another_program_has_mapped_anew_is_read_by_its_mappings():
    store = sw.Store.create("part_{}.h5", dtype="f8", parts=2, part_shape=(4,))
    for number in range(2):
        store.part(number).write(np.full(4, number + 1.0))
    swapped = h5py.VirtualLayout((4, 2), "f8")
    for number in range(2):
        swapped[:, number] = h5py.VirtualSource(f"part_{1 - number:010}.h5", "data", (4,))
    with h5py.File(store.path, "r+") as file:
        file.create_virtual_dataset("swapped", swapped).attrs.update(file["data"].attrs)
        del file["data"]
        file.move("swapped", "data")
    assert_array_equal(sw.Store(store.path)[...], [[2, 1]] * 4)
