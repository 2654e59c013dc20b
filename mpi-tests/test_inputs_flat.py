"""NPY, MRC, MIB and raw binary, and the formats that are refused by name."""

import os
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
from inputs import assert_reads, assert_refused, overwrite_bytes, sample, start_copy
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


def test_old_mrc_files_and_imods_bytes():
    mrcfile.write("in.mrc", np.full((2, 3, 4), -56, "i1"))
    with open("in.mrc", "r+b") as file:
        file.seek(152)
        file.write(b"IMOD")
    overwrite_bytes("in.mrc", 208, 8)
    assert_reads("in.mrc", np.full((2, 3, 4), -56, "i1"))
    assert compute("sum", "in.mrc")["total"].tolist() == [6 * 200] * 4


def save_mib(frames, kind, header_bytes=384):
    height, width = frames.shape[1:]
    with open("in.mib", "wb") as file:
        for number, frame in enumerate(frames, 1):
            header = f"MQ1,{number:06},{header_bytes:05},01,{width:04},{height:04},{kind},   1x1,"
            file.write(header.encode().ljust(header_bytes, b"\0") + frame.tobytes())


@pytest.mark.parametrize(("dtype", "kind"), [("u1", "U08"), (">u2", "U16"), (">u4", "U32")])
def test_mib(dtype, kind):
    frames = sample((6, 8, 12), dtype)
    save_mib(frames, kind, 768 if kind == "U32" else 384)
    assert_reads("in.mib", frames.reshape(2, 3, 8, 12), "--scan-shape=2,3")
    save_mib(frames, "R64")
    assert_refused("in.mib", "raw mode")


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


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"\0\0\0\3", "DM3"),
        (b"\0\0\0\4", "DM4"),
        (b"SIMPLE  =", "FITS"),
        (b"CDF\1", "nccopy"),
        (b"###CBF: VERSION", "CBF"),
    ],
)
def test_a_known_format_is_refused_by_name(start, words):
    Path("in.dat").write_bytes(start.ljust(3000, b" "))
    assert_refused("in.dat", words, "convert it")


def test_hdf5_is_hdf5_whatever_its_user_block_holds():
    values = sample((3, 4))
    with h5py.File("in.tif", "w", userblock_size=2048) as file:
        file["data"] = values
    with open("in.tif", "r+b") as file:
        file.write(b"II*\0")
    assert_reads("in.tif", values)
