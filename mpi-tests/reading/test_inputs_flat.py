"""NPY, MRC, MIB and raw binary."""

import os
import struct
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
from inputs import assert_reads, assert_refused, overwrite_bytes, sample, start_copy
from launch import run
from results import compute


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((5, 6, 7), ">u2"), ((3, 400, 500), "f4"), ((9,), "?"), ((4, 3), ">c16"), ((0, 3), "i8")],
    ids=str,
)
def test_npy(shape, dtype, order):
    values = np.asarray(sample(shape, dtype), order=order)
    np.save("in.npy", values)
    assert_reads("in.npy", values)
    assert_reads("in.npy[..., ::-2]", values[..., ::-2], "--signal-axes=0")


def test_later_versions_of_npy_and_what_is_no_numbers():
    values = sample((4, 5))
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, values, version=(3, 0))
    assert_reads("in.npy", values)
    assert_refused("in.npy::/data", "no datasets inside")
    for other, words in [(np.zeros(2, "f4,i2"), "records"), (np.array(["a"]), "<U1")]:
        np.save("other.npy", other)
        assert_refused("other.npy", words, "not plain numbers")


@pytest.mark.parametrize("dtype", ["i1", ">i2", "f4", "c8", "u2", "f2"])
@pytest.mark.parametrize("shape", [(6, 7), (1, 6, 7), (2, 3, 6, 7)], ids=str)
def test_mrc(shape, dtype):
    with mrcfile.new("in.st", sample(shape, dtype)) as file:
        file.set_extended_header(np.zeros(13, "V3"))
    assert_reads("in.st", mrcfile.read("in.st"))


def test_stacks_of_one_image_join_longer_ones_wherever_they_lie():
    images = sample((7, 4, 5))
    for number, part in enumerate([images[0], images[1], images[2:4], images[4], images[5:]]):
        mrcfile.write(f"part_{number}.mrcs", part, voxel_size=2)
    assert_reads("part_*.mrcs", images)
    assert_reads("part_*.mrcs[::2]", images[::2], "--join=concat", ranks=2)
    assert "do not fit" in start_copy("part_*.mrcs", "--join=stack", status=1).stderr


def test_old_mrc_files_and_imods_bytes():
    mrcfile.write("in.mrc", np.full((2, 3, 4), -56, "i1"))
    with open("in.mrc", "r+b") as file:
        file.seek(152)
        file.write(b"IMOD")
    overwrite_bytes("in.mrc", 208, 8)
    assert_reads("in.mrc", np.full((2, 3, 4), -56, "i1"))
    assert compute("sum", "in.mrc")["total"].tolist() == [6 * 200] * 4


@pytest.mark.parametrize(
    ("mode", "shape"), [(0, (2, 5, 6)), (101, (2, 5, 7)), (101, (3, 200, 400))], ids=str
)
def test_mrc_of_four_bits(mode, shape):
    values = sample(shape, "u1") % 16
    padded = np.pad(values, [(0, 0), (0, 0), (0, shape[2] % 2)])
    mrcfile.write("in.mrc", (padded[..., ::2] | padded[..., 1::2] << 4).view("i1"))
    if mode == 0:
        patch("in.mrc", 152, b"IMOD" + struct.pack("<i", 16))
    else:
        patch("in.mrc", 0, struct.pack("<4i", *shape[::-1], mode))
    assert_reads("in.mrc", values)
    assert_reads("in.mrc[:,1::2,1:]", values[:, 1::2, 1:])
    assert_reads("in.mrc[1:,3,3]", values[1:, 3, 3])


@pytest.mark.parametrize("stamp", [b"DD\0\0", bytes(4)])
def test_the_byte_order_of_a_long_mrc_stack_of_bytes(stamp):
    frames, count = sample((2, 256, 256), "i1"), 131_072
    mrcfile.write("in.mrc", frames)
    patch("in.mrc", 8, struct.pack("<i", count))
    patch("in.mrc", 212, stamp)
    os.truncate("in.mrc", 1024 + count * 256 * 256)
    assert run("inspect", "in.mrc", "--json").json["input"]["shape"] == [count, 256, 256]
    assert_reads("in.mrc[:2]", frames)


def patch(path, offset, new):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(new)


def save_mib(frames, kind, header_bytes=384, numbers=None, name="in.mib"):
    height, width = frames.shape[1:]
    with open(name, "wb") as file:
        for number, frame in zip(numbers or range(1, len(frames) + 1), frames, strict=True):
            header = f"MQ1,{number:06},{header_bytes:05},01,{width:04},{height:04},{kind},   1x1,"
            file.write(header.encode().ljust(header_bytes, b"\0") + frame.tobytes())


@pytest.mark.parametrize(("dtype", "kind"), [("u1", "U08"), (">u2", "U16"), (">u4", "U32")])
def test_mib(dtype, kind):
    frames = sample((6, 8, 12), dtype)
    save_mib(frames, kind, 768 if kind == "U32" else 384)
    assert_reads("in.mib", frames.reshape(2, 3, 8, 12), "--scan-shape=2,3")


@pytest.mark.parametrize("files", [[[1, 2, 4, 5, 6, 9]], [[1, 2], [4, 5, 6, 9]]], ids=str)
def test_mib_frames_keep_their_places_when_some_are_lost(files):
    frames = sample((9, 4, 8), "u1")
    for part, numbers in enumerate(files):
        save_mib(frames[np.subtract(numbers, 1)], "U08", numbers=numbers, name=f"in{part}.mib")
    source = "in*.mib" if len(files) > 1 else "in0.mib"
    assert_refused(source, "skip from 2 to 4", "--absent skip")
    assert "has 9" in start_copy(source, "--scan-shape=2,3", status=1).stderr
    assert_reads(f"{source}[3:6]", frames[3:6])
    frames[[2, 6, 7]] = 0
    assert_reads(source, frames.reshape(3, 3, 4, 8), "--scan-shape=3,3", "--absent=fill")
    assert_reads(f"{source}[::-2]", frames[::-2], "--absent=fill")
    mean = compute("stats", source, "--signal-axes=1,2", "--absent=skip")["mean"]
    np.testing.assert_allclose(mean, frames.sum(0) / 6)


@pytest.mark.parametrize("numbers", [[7, 8, 1, 2], [1, 1, 1, 1], [999_998, 999_999, 0, 1]], ids=str)
def test_mib_numbers_that_start_again_are_no_gap(numbers):
    frames = sample((4, 4, 8), "u1")
    save_mib(frames, "U08", numbers=numbers)
    assert_reads("in.mib", frames)


def test_raw_binary():
    frames = sample((6, 4, 5), ">i2")
    Path("in.bin").write_bytes(b"h" * 7 + b"".join(b"b" + it.tobytes() + b"aaa" for it in frames))
    rest = "offset=7,before=1,after=3"
    assert_reads(f"in.bin::type=>i2,shape=-1x4x5,{rest}", frames)
    assert_reads(f"in.bin::type=>i2,shape=2x3x4x5,{rest}[1]", frames[3:])
    assert "88 of its 271 bytes" in start_copy(f"in.bin::type=>i2,shape=4x4x5,{rest}").stderr
    assert_refused(f"in.bin::type=>i2,shape=7x4x5,{rest}", "truncated")
    assert_refused("in.bin::type=u2,shape=-1x4x5", "no multiple of 40")
    assert_refused("in.bin", "raw binary")
    for wrong in ["type=u2", "type=u3,shape=4", "type=u2,shape=4x-1", "type=u2,shape=4,size=1"]:
        start_copy(f"in.bin::{wrong}", status=2)


def test_empad():
    frames = sample((2, 3, 130, 128))
    frames.tofile("scan_x3_y2.raw")
    assert_reads("scan_x3_y2.raw", frames[:, :, :128])
    assert_reads("scan_x3_y2.raw::empad", frames[:, :, :128].reshape(6, 128, 128))


@pytest.mark.parametrize("name", ["in.npy", "in.mrc", "in.mib"])
def test_a_truncated_file_is_refused(name):
    frames = sample((6, 8, 12), ">u2")
    np.save("in.npy", frames)
    mrcfile.write("in.mrc", frames)
    save_mib(frames, "U16")
    os.truncate(name, os.path.getsize(name) - 1)
    assert_refused(name, name, "truncated")


def test_hdf5_is_hdf5_whatever_its_user_block_holds():
    values = sample((3, 4))
    with h5py.File("in.tif", "w", userblock_size=2048) as file:
        file["data"] = values
    with open("in.tif", "r+b") as file:
        file.write(b"II*\0")
    assert_reads("in.tif", values)
