"""TIFF, against tifffile."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from inputs import assert_reads, assert_refused, overwrite_bytes, sample, start_copy
from PIL import Image

GREY = {"photometric": "minisblack"}
STACK = (3, 37, 50)
WRITTEN = {
    "one image": ((37, 50), "u2", {}),
    "big-endian": (STACK, "i4", {"byteorder": ">", "rowsperstrip": 5}),
    "BigTIFF": (STACK, "f8", {"bigtiff": True, "byteorder": ">"}),
    "no description": (STACK, "u1", {"metadata": None}),
    "five axes": ((2, 1, 3, 9, 7), "i2", {}),
    "a last axis of 1": ((4, 9, 7, 1), "u2", {}),
    "one row": ((1, 11), "f4", {}),
    "inverted": (STACK, "u2", {"photometric": "miniswhite"}),
    "tiles": (STACK, "u4", {"tile": (16, 32)}),
    "lzw": (STACK, "u2", {"compression": "lzw", "predictor": True, "rowsperstrip": 8}),
    "deflate": (STACK, "i4", {"compression": "zlib", "predictor": True, "byteorder": ">"}),
    "floats": (STACK, "f4", {"compression": "zstd", "predictor": True, "tile": (16, 16)}),
    "half floats": (STACK, "f2", {"compression": "lzma", "predictor": True, "byteorder": ">"}),
    "packbits": (STACK, "i1", {"compression": "packbits", "rowsperstrip": 7}),
    "complex": (STACK, "c8", {"byteorder": ">"}),
    "bits": (STACK, "?", {}),
    "12 bits": (STACK, "u2", {"bitspersample": 12}),
    "colour": ((2, 9, 7, 3), "u1", {"photometric": "rgb", "compression": "lzw", "predictor": True}),
    "planes": ((2, 3, 9, 7), "u2", {"photometric": "rgb", "planarconfig": "separate"}),
    "one directory": ((5, 9, 7), "u2", {"truncate": True}),
    "a second description": ((2, 3, 9, 7), "u2", {"description": "scan 7"}),
    "that and one directory": ((5, 9, 7), "u2", {"description": "scan 7", "truncate": True}),
    "NaN in the JSON": ((2, 3, 9, 7), "u2", {"metadata": {"limits": [np.nan, -np.inf]}}),
    "all reduced": ((2, 3, 9, 7), "u2", {"subfiletype": 1}),
    "all reduced and undescribed": (STACK, "u2", {"subfiletype": 1, "metadata": None}),
    "ImageJ": ((2, 3, 1, 9, 7), "f4", {"imagej": True, "metadata": {"axes": "TZCYX"}}),
    "ImageJ past 4 GiB": ((2, 3, 9, 7), "u2", {"imagej": True, "truncate": True}),
    "OME": ((2, 5, 3, 9, 7), "u2", {"ome": True, "metadata": {"axes": "CTZYX"}}),
    "OME colour": ((4, 9, 7, 3), "u1", {"ome": True, "photometric": "rgb"}),
}


@pytest.mark.parametrize("name", WRITTEN)
def test_what_tifffile_writes(name):
    shape, dtype, options = WRITTEN[name]
    tifffile.imwrite("in.dat", sample(shape, dtype), **GREY | options)
    expected = tifffile.imread("in.dat")
    assert expected.size == np.prod(shape)
    assert "warning" not in start_copy("in.dat").stderr
    assert_reads("in.dat", expected)
    assert_reads("in.dat", expected[..., ::-2], "--select=...,::-2", "--signal-axes=0")


HYPERSTACK = "images=24\nchannels=2\nslices=3\nframes=4\n"


@pytest.mark.parametrize(
    "description",
    [
        f"SCIFIO=0.45\n{HYPERSTACK}",
        *(f"ImageJ=1.5\n{HYPERSTACK}order={it}\n" for it in ["ctz", "zct", "ztc", "tcz", "tzc"]),
        "shape=(6, 4, 5, 7)",
    ],
    ids=lambda text: text[:6] + text[-4:-1],
)
def test_other_descriptions_of_the_shape(description):
    tifffile.imwrite("in.tif", sample((24, 5, 7), "u2"), description=description, metadata=None)
    expected = tifffile.imread("in.tif")
    assert expected.ndim > 3
    assert_reads("in.tif", expected)


def test_pages_that_were_written_one_by_one_are_a_stack_without_thumbnails():
    values = sample((4, 20, 30), "u2")
    with tifffile.TiffWriter("in.tif") as file:
        for frame in values:
            file.write(frame)
            file.write(frame[::5, ::5], subfiletype=1)
    assert_reads("in.tif", values)


def test_what_libtiff_writes():
    frames = sample((3, 300, 400), "u1")
    first, *rest = map(Image.fromarray, frames)
    first.save("in.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    assert_reads("in.tif", frames)


def test_ome_planes_follow_their_list():
    frames = sample((2, 5, 6), "u1")
    planes = '<TiffData IFD="0" FirstZ="1"/><TiffData IFD="1" FirstZ="0"/>'
    sizes = 'SizeX="6" SizeY="5" SizeZ="2" SizeC="1" SizeT="1" Type="uint8"'
    pixels = f'<Pixels DimensionOrder="XYZCT" {sizes}>{planes}</Pixels>'
    description = f'<?xml version="1.0"?><OME><Image ID="0">{pixels}</Image></OME>'
    tifffile.imwrite("in.tif", frames, description=description, metadata=None, **GREY)
    np.testing.assert_array_equal(tifffile.imread("in.tif"), frames[::-1])
    assert_reads("in.tif", frames[::-1])


def test_a_stale_description_gets_a_warning():
    frame = sample((20, 30), "u2")
    tifffile.imwrite("in.tif", frame, description="ImageJ=1.5\nimages=9\n", metadata=None)
    assert "(9, 20, 30), which its 1 page(s) do not fit" in start_copy("in.tif").stderr
    assert_reads("in.tif", frame)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"truncate": True}], ids=str)
def test_a_truncated_file_is_refused(options):
    tifffile.imwrite("cut.tif", sample((6, 40, 40)), **options)
    os.truncate("cut.tif", os.path.getsize("cut.tif") * 2 // 3)
    assert_refused("cut.tif", "cut.tif", "truncated")


@pytest.mark.parametrize("tile, tag", [(None, "ImageWidth"), ((16, 16), "TileWidth")])
def test_a_strip_or_tile_that_its_bytes_cannot_hold_takes_no_memory(tile, tag):
    tifffile.imwrite("in.tif", sample((16, 16), "u1"), compression="zlib", tile=tile)
    with tifffile.TiffFile("in.tif", mode="r+") as file:
        file.pages[0].tags[tag].overwrite(1 << 27, dtype="I")
    assert_refused("in.tif", "in.tif", "cannot hold a strip or tile")


def test_a_strip_that_is_packed_as_tightly_as_can_be():
    zeros = np.zeros((4096, 4096), "u1")
    tifffile.imwrite("in.tif", zeros, compression="zstd", rowsperstrip=4096)
    assert_reads("in.tif[-1:]", zeros[-1:])


def save_pages_that_share(tag, value):
    """200 pages of one pixel each, whose entries for that tag all point at the same bytes."""
    data = bytearray(b"II*\0" + struct.pack("<I", 10 + len(value)) + b"\7\0" + value)
    entries = {256: (4, 1, 1), 257: (4, 1, 1), 258: (3, 1, 8), 273: (4, 1, 8), 279: (4, 1, 1)}
    entries[tag] = (1, len(value), 10)
    packed = b"".join(struct.pack("<HHII", it, *entries[it]) for it in sorted(entries))
    for page in range(200):
        data += struct.pack("<H", len(entries)) + packed
        data += struct.pack("<I", len(data) + 4 if page < 199 else 0)
    Path("in.tif").write_bytes(data)


@pytest.mark.parametrize(
    "tag, start, filler",
    [
        (258, b"", b"\x08"),
        (273, b"", b"\x08"),
        (270, b'{"shape":[1,1]}', b" "),
        (42112, b"<a/>", b" "),
    ],
)
def test_pages_may_share_a_small_tag_but_not_a_large_one(tag, start, filler):
    save_pages_that_share(tag, start.ljust(1000, filler))
    assert_reads("in.tif", np.full((200, 1, 1), 7, "u1"))
    save_pages_that_share(tag, start.ljust(100_000, filler))
    assert_refused("in.tif", "in.tif", "share large tags")


def test_pages_may_share_a_large_description_that_is_read_once():
    save_pages_that_share(270, b"notes " * 20_000)
    assert_reads("in.tif", np.full((200, 1, 1), 7, "u1"))


def test_damage_is_named():
    tifffile.imwrite("in.tif", sample((6, 40, 40)), compression="zlib")
    with tifffile.TiffFile("in.tif") as file:
        overwrite_bytes("in.tif", file.pages[4].dataoffsets[0] + 20)
    assert_refused("in.tif", "in.tif", "the chunk at [4", "damaged")
    Path("loop.tif").write_bytes(b"II*\0" + struct.pack("<IHI", 8, 0, 8))
    assert_refused("loop.tif", "loop")
    tifffile.imwrite("lossy.tif", sample((40, 40), "u1"), compression="jpeg")
    assert_refused("lossy.tif", "JPEG", "tifffile")
