"""HDF5's chunk indexes: the default format's, which has no checksums, and the arrays of 1.10."""

import re
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from inputs import assert_reads, assert_refused, sample, start_copy

# A key has a size, a filter mask and three offsets, and a child's address follows it.
FIRST_KEY, ENTRY_BYTES = 24, 40
# By the number of chunks and the filter, each is read in another way.
KINDS = {
    "few": (100, {}),
    "many": (400, {"compression": "gzip"}),
    "by-the-library": (100, {"scaleoffset": 0}),
}


def save(kind):
    rows, options = KINDS[kind]
    values = sample((rows, 4), "i4")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=values, chunks=(1, 4), **options)
    return values


def flip(level, entry, axis, bit):
    """In the node of that level which starts with the first chunk."""
    stored = bytearray(Path("in.h5").read_bytes())
    start = b"TREE\x01" + bytes([level]) + rb".{26}\x00{24}"
    node = re.search(start, stored, re.DOTALL).start()
    assert entry < struct.unpack_from("<H", stored, node + 6)[0]
    stored[node + FIRST_KEY + entry * ENTRY_BYTES + 8 + 8 * axis + bit // 8] ^= 1 << bit % 8
    Path("in.h5").write_bytes(stored)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("level", "entry", "axis", "bit"),
    [(0, 5, 0, 0), (0, 5, 0, 40), (0, 5, 1, 2), (0, 5, 2, 4), (1, 1, 0, 1)],
    ids=["onto-another", "far-away", "past-the-row", "into-the-element", "in-a-parent"],
)
def test_a_flipped_bit_in_a_key_is_an_error(kind, level, entry, axis, bit):
    save(kind)
    flip(level, entry, axis, bit)
    assert_refused("in.h5", "in.h5::/data", "index of chunks is damaged")


@pytest.mark.parametrize("kind", KINDS)
def test_a_key_that_names_a_distant_chunk_does_not_replace_it(kind):
    values = save(kind)
    flip(0, 5, 0, 6)
    assert_reads("in.h5", values[69:70], "--select", "69:70")


@pytest.mark.parametrize("libver", ["earliest", "v108"])
@pytest.mark.parametrize("userblock", [None, 512])
def test_an_index_that_grew_in_any_order_and_shrank_is_sound(libver, userblock):
    rng = np.random.default_rng(3)
    with h5py.File("in.h5", "w", libver=(libver, "v108"), userblock_size=userblock) as file:
        options = {"chunks": (1, 2), "maxshape": (None, None), "track_order": libver == "v108"}
        data = file.create_dataset("data", (90, 120), "i2", fillvalue=-1, **options)
        for number in range(30):
            data.attrs[f"note{number}"] = np.arange(number)
        for shape in [(70, 31), (80, 100), (3, 100), (60, 60)]:
            for row in rng.permutation(data.shape[0])[::2]:
                data[row, rng.integers(20) :] = row
            data.resize(shape)
        data[50, 7] = 1
        expected = data[()]
    assert_reads("in.h5", expected)


@pytest.mark.parametrize("rows", [3, 512, 1300, 70_000])
@pytest.mark.parametrize("maxshape", [None, (70_001, 7), (None, 4), (None, 7)], ids=str)
@pytest.mark.parametrize("storage", [{}, {"compression": "lzf"}], ids=str)
def test_the_arrays_of_the_newer_format(rows, maxshape, storage):
    """Past 131,060 chunks, the blocks of an extensible array have pages too."""
    values, written = sample((rows, 4), "i2"), np.zeros(rows, bool)
    for start in [0, 20, 100, 505, 1290, 9000, 32_760, 65_520, 66_500, 69_900]:
        written[start : start + 9] = True
    written[1] = False
    with h5py.File("in.h5", "w", libver=("v110", "v110"), userblock_size=512 * (rows % 2)) as file:
        options = {"chunks": (1, 2), "maxshape": maxshape, "fillvalue": -1, **storage}
        data = file.create_dataset("data", values.shape, "i2", **options)
        for row in np.flatnonzero(written):
            data[row] = values[row]
    values[~written] = -1
    assert_reads("in.h5", values)
    warning = f"{2 * (~written).sum()} of {2 * rows} chunks were never written"
    assert warning in start_copy("in.h5", "--absent=error", status=1).stderr


@pytest.mark.parametrize("maxshape", [(6, None), (None, None)], ids=str)
def test_a_dataset_that_grows_along_a_later_axis(maxshape):
    values = sample((5, 40), "i2")
    with h5py.File("in.h5", "w", libver=("v110", "v110")) as file:
        file.create_dataset("data", data=values, chunks=(1, 2), maxshape=maxshape)
    assert_reads("in.h5", values)


@pytest.mark.parametrize("block", [b"FADB", b"EAIB", b"EASB", b"EADB"])
def test_a_flipped_bit_in_an_array_is_an_error(block):
    with h5py.File("in.h5", "w", libver=("v110", "v110")) as file:
        maxshape = None if block == b"FADB" else (None, 4)
        file.create_dataset("data", data=sample((400, 4), "i4"), chunks=(1, 4), maxshape=maxshape)
    stored = bytearray(Path("in.h5").read_bytes())
    stored[stored.index(block) + 22] ^= 16
    Path("in.h5").write_bytes(stored)
    assert_refused("in.h5", "in.h5::/data", "index of chunks is damaged")
