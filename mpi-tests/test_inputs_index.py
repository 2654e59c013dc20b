"""The chunk index of HDF5's default format, which has no checksums."""

import re
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from inputs import assert_reads, assert_refused, sample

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
