"""Files that are compressed as a whole, alone and in series."""

import bz2
import gzip
import io
import os
import re
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from damage import assert_survives_damage
from dm_files import image, save_dm
from inputs import assert_reads, assert_refused, sample
from launch import Started, descendants, run, wait_until

from reading.test_inputs_cbf_edf import block, save_cbf, save_sections, section
from reading.test_inputs_flat import save_mib
from reading.test_inputs_netcdf import save as save_netcdf

VALUES = sample((3, 32, 48), "u2")


def in_members(compress):
    return lambda data: b"".join(compress(data[at : at + 999]) for at in range(0, len(data), 999))


PACKERS = [
    gzip.compress,
    bz2.compress,
    in_members(gzip.compress),
    in_members(bz2.compress),
    # As bgzip ends a file, and as a tape does.
    lambda data: gzip.compress(data) + gzip.compress(b"") + bytes(700),
]


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def old_mrc(name, values):
    """Only its length shows what it is."""
    header = struct.pack("<4i", *values.shape[::-1], 6).ljust(1024, b"\0")
    Path(name).write_bytes(header + values.tobytes())


WRITERS = {
    "npy": lambda name, values: Path(name).write_bytes(npy(np.asfortranarray(values))),
    "mrc": mrcfile.write,
    "old-mrc": old_mrc,
    "mib": lambda name, values: save_mib(values.astype(">u2"), "U16", name=name),
    "tiff": lambda name, values: tifffile.imwrite(name, values, photometric="minisblack"),
    "tiff-strips": lambda name, values: tifffile.imwrite(
        name, values, photometric="minisblack", compression="zlib", rowsperstrip=2
    ),
    "fits": fits.writeto,
    "fits-tiles": lambda name, values: fits.CompImageHDU(values).writeto(name),
    "dm": lambda name, values: save_dm(name, image(values)),
    "netcdf": lambda name, values: save_netcdf(name, version=5, data=values),
    "cbf": lambda name, values: save_sections(name, *map(section, values)),
    "edf": lambda name, values: Path(name).write_bytes(b"".join(map(block, values))),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_is_told_by_content_however_it_is_packed(kind):
    # The second of two that are packed alike is surveyed by its header.
    packers = [*PACKERS[:2], *PACKERS]
    parts = [VALUES + number for number in range(len(packers))]
    for number, (values, pack) in enumerate(zip(parts, packers, strict=True)):
        WRITERS[kind](plain := f"plain{number}", values)
        Path(f"in{number}").write_bytes(pack(Path(plain).read_bytes()))
    assert_reads("in?", np.stack(parts), "--join=stack")


def test_a_file_of_no_known_format_gets_the_list():
    Path("in").write_bytes(gzip.compress(b"some notes"))
    names = "HDF5 Zarr netCDF TIFF NPY MRC MIB DM3 DM4 FITS CBF EDF raw"
    assert_refused("in", "after unpacking", *names.split())


def test_raw_binary_is_unpacked_only_if_its_name_says_so():
    packed = gzip.compress(VALUES.tobytes())
    Path("in.raw.gz").write_bytes(packed)
    Path("in.raw").write_bytes(packed)
    assert_reads("in.raw.gz::type=u2,shape=-1x32x48", VALUES)
    assert_reads("in.raw::type=u1,shape=-1", np.frombuffer(packed, "u1"))


def test_as_a_mask_with_a_slice_and_under_each():
    Path("a.npy.gz").write_bytes(gzip.compress(npy(VALUES)))
    Path("a_kept.npy.bz2").write_bytes(bz2.compress(npy(np.array([True, False]))))
    options = ["--each", "--take", "{}_kept.npy.bz2", "--signal-axes=1,2"]
    run("run", "copy", "?.npy.gz[1:]", "-o", "{}.h5", *options)
    with h5py.File("a.h5") as out:
        np.testing.assert_array_equal(out["results/data"], VALUES[1:2])


def written_by(*job):
    """A shell is credited with the bytes that its children have written."""
    prefix = ["sh", "-c", '"$@" && cat /proc/$$/io', "sh"]
    report = run("run", *job, "-o", "out.h5", "--overwrite", "--threads=3", prefix=prefix).stdout
    return int(re.search(r"wchar: (\d+)", report)[1])


def test_each_file_is_unpacked_about_once():
    values = np.random.default_rng(0).integers(0, 256, (40, 4, 320, 320), "u1")
    for number, part in enumerate(values):
        Path(f"p{number}.npy.gz").write_bytes(gzip.compress(npy(part), 0))
    Path("all.npy.gz").write_bytes(gzip.compress(npy(values), 0))
    assert 1 <= written_by("sum", "p*.npy.gz", "--select=:,:9,:9") / values.nbytes < 1.3
    assert 1 <= written_by("sum", "all.npy.gz", "--select=:,:,:9,:9") / values.nbytes < 1.3
    # Each unit needs a little of every file.
    across = ["--signal-axes=0", "--select=:,:9,:9", "--unit-size=9"]
    assert written_by("copy", "p*.npy.gz", *across) / values.nbytes < 1.4
    with h5py.File("out.h5") as out:
        np.testing.assert_array_equal(out["results/data"], values.reshape(-1, 320, 320)[:, :9, :9])


@pytest.mark.parametrize("pack", PACKERS[:2])
def test_a_frame_of_a_detector_is_unpacked_about_once(pack):
    frames = sample((2, 550, 550), "i4") // 30
    save_cbf("plain", frames[0])
    for suffix, plain in [("cbf", Path("plain").read_bytes()), ("edf", block(frames[1, :300]))]:
        packed = pack(plain)
        for number in range(12):
            Path(f"p{number}.{suffix}").write_bytes(packed)
        assert 12 <= written_by("sum", f"p*.{suffix}", "--select=:,:9,:9") / len(plain) < 18


@pytest.mark.parametrize("pack", PACKERS[:2])
def test_a_part_of_several_members_has_all_its_frames(pack):
    frames = sample((5, 64, 64), "u2")
    for number, members in enumerate([[0], [1], [2, 3], [4]]):
        Path(f"p{number}").write_bytes(b"".join(pack(block(frames[it])) for it in members))
    assert_reads("p?", frames)


@pytest.mark.parametrize("pack", PACKERS[:2])
def test_a_part_that_is_cut_off_is_found_before_any_work(pack):
    packed = pack(npy(sample((200, 200), "u2")))
    for number in range(4):
        Path(f"p{number}").write_bytes(packed[:-99] if number == 2 else packed)
    message = run("plan", "sum", "p?", status=1).stderr
    assert "its part p2" in message and "truncated" in message


def test_a_wrong_checksum_is_found_also_where_only_the_header_was_surveyed():
    packed = gzip.compress(npy(sample((200, 200), "u2")))
    for number in range(4):
        Path(f"p{number}").write_bytes(
            packed[:-8] + b"bad!" + packed[-4:] if number == 2 else packed
        )
    run("plan", "sum", "p?")
    assert_refused("p?[:,:1,:1]", "its part p2", "damaged")


@pytest.mark.parametrize("pack", PACKERS[:2])
def test_a_file_past_the_limit_is_refused_by_its_header(pack):
    header = npy(np.zeros(1, "u1"))[:-1].replace(b"(1,), }" + b" " * 9, b"(5000000000,), }")
    # To unpack the rest would be another error.
    Path("in").write_bytes(pack(header + bytes(1 << 20)) + b"and no more of it")
    assert_refused("in", "limit of 4 GiB")


def test_what_is_not_read_is_named():
    with h5py.File("in.h5", "w") as file:
        file["data"] = VALUES
    np.savez("in.npz", data=VALUES)
    subprocess.run(["tar", "cf", "in.tar", "in.npz"], check=True)
    for name, what in [("in.h5", "an HDF5 file"), ("in.npz", "a zip"), ("in.tar", "a tar")]:
        Path("in.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
        assert_refused("in.gz", f"it is {what}", "unpack it")


def test_the_copy_is_on_a_disk_and_has_no_name_for_a_kill_to_leave():
    Path("in.gz").write_bytes(gzip.compress(npy(np.zeros((4000, 4000), "u1")), 1))
    job = ["run", "quantile", "in.gz", "-o", "out.h5", "--signal-axes=none", "--unit-size=9"]
    started, copies = Started(*job, env={"TMPDIR": "/dev/shm"}), []

    def find_copies():
        for pid in [started.process.pid, *descendants(started.process.pid)]:
            for link in Path(f"/proc/{pid}/fd").glob("*"):
                with suppress(FileNotFoundError):
                    if link.stat().st_size > 1 << 20 and link.stat().st_nlink == 0:
                        copies.append(link.stat().st_dev)
        return copies

    try:
        wait_until(find_copies, timeout=30)
    finally:
        started.kill()
    assert os.stat("/dev/shm").st_dev not in copies


def test_random_damage_is_an_error_or_harmless():
    for number, pack in enumerate(PACKERS):
        Path(f"in{number}").write_bytes(pack(npy(VALUES[0, :4])))
    assert_survives_damage("compressed", 200, read=(0, 0.5))
