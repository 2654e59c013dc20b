"""Scans that stopped early."""

import os

import h5py
import numpy as np
import pytest
import tifffile
import trial
import zarr
from expected import MASKED, expect_rows
from inputs import assert_reads, sample, start_copy
from job_files import check, read, save
from launch import run
from results import compute
from scans import GAP, save_master, save_parts

VALUES = sample((10, 4, 6), "u2")


def save_unfinished(libver="earliest", **storage):
    """Frames 0 to 5 are whole, and frame 6 lacks one of its two chunks."""
    with h5py.File("in.h5", "w", libver=(libver, "v110")) as file:
        data = file.create_dataset("data", VALUES.shape, "u2", chunks=(1, 2, 6), **storage)
        data[:6], data[6, :2] = VALUES[:6], VALUES[6, :2]
        return data[()]


def assert_skips(source, values, kept, *options, **launch):
    found = compute("sum", source, "--absent=skip", "--signal-axes=-2,-1", *options, **launch)
    np.testing.assert_array_equal(read()["status"] != MASKED, kept)
    np.testing.assert_array_equal(found["total"], values[np.asarray(kept)].sum(0))


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"libver": "v110", "fillvalue": 9},
        {"scaleoffset": 0},
        {"libver": "v110", "maxshape": (None, 4, 6)},
    ],
    ids=str,
)
def test_unwritten_chunks(storage):
    filled = save_unfinished(**storage)
    assert "warning: in.h5::/data stopped early" in start_copy("in.h5").stderr
    assert_reads("in.h5", filled)
    assert "3 of 6 chunks" in start_copy("in.h5", "--select=5:8", "--absent=fill").stderr
    assert "never written" not in start_copy("in.h5", "--select=:7,:2", "--absent=error").stderr
    assert "7 of 20 chunks" in start_copy("in.h5", "--absent=error", status=1).stderr
    assert "warning" not in start_copy("in.h5", "--absent=fill").stderr
    assert_reads("in.h5", filled, "--absent=fill")
    assert_skips("in.h5", VALUES, np.arange(10) < 6)


def test_skipping_goes_with_slices_masks_and_ranks():
    save_unfinished()
    mask = save("mask.h5", np.arange(10) != 8)
    kept = (np.arange(10) > 3) & mask
    options = ["--scan-shape=2,5", "--mask=mask.h5"]
    assert_skips(
        "in.h5[::-1]", VALUES[::-1].reshape(2, 5, 4, 6), kept.reshape(2, 5), *options, ranks=3
    )
    assert_skips("in.h5", VALUES[:, :2], np.arange(10) < 7, "--select=:,:2")


def test_what_an_aligned_input_lacks_is_skipped_too():
    save_unfinished()
    values = save("whole.h5", sample((10, 5), "i2"))
    trial.run("rows", "whole.h5", "--other=in.h5", "--absent=skip")
    check(expect_rows(values, mask=np.arange(10) < 6, other=VALUES))


def test_zarr_gets_only_a_remark():
    array = zarr.create_array("in.zarr", shape=VALUES.shape, dtype="u2", chunks=(1, 4, 6))
    array[:6] = VALUES[:6]
    stderr = start_copy("in.zarr").stderr
    assert "4 of 10 chunks are not stored" in stderr and "warning" not in stderr
    assert_skips("in.zarr", VALUES, np.arange(10) < 6)


@pytest.mark.parametrize("recorded", [5, 7])
def test_a_virtual_dataset_whose_last_source_is_missing_or_short(recorded):
    layout = h5py.VirtualLayout(VALUES.shape, "u2")
    layout[:5], layout[5:] = (h5py.VirtualSource(f"part_{n}.h5", "data", (5, 4, 6)) for n in (1, 2))
    with h5py.File("in.h5", "w") as file:
        file.create_virtual_dataset("data", layout, fillvalue=3)
    save_parts([part for part in np.split(VALUES[:recorded], [5]) if len(part)])
    kept = np.arange(10) < recorded
    for options in [[], ["--keep-going"]]:
        refused = start_copy("in.h5", *options, status=1).stderr
        assert "part_2.h5" in refused and "--absent skip" in refused
    assert not os.path.exists("out.h5.shards")
    assert_reads("in.h5", VALUES[kept], f"--select=:{recorded}")
    assert_reads("in.h5", np.where(kept[:, None, None], VALUES, 3), "--absent=fill")
    assert_skips("in.h5", VALUES, kept)
    save("whole.h5", VALUES)
    side = trial.run("rows", "whole.h5", "--dark=in.h5", "--absent=skip", out="no.h5", status=1)
    assert "part_2.h5" in side.stderr


def test_a_master_whose_last_files_never_came():
    _, masked = save_master(8, planned=14)
    assert "scan_data_000003.h5" in start_copy("scan_master.h5", status=1).stderr
    assert_reads("scan_master.h5", masked.filled(GAP), "--select=:8")
    padded = np.concatenate([masked.filled(0), np.zeros((6, 6, 8), "u4")])
    assert_skips("scan_master.h5", padded, np.arange(14) < 8, ranks=2)


def test_a_master_or_a_tiff_that_is_short_of_what_it_declares():
    frames = save_master(7, planned=8)[1].filled(GAP)
    description = '{"shape": [12, 4, 6]}'
    tifffile.imwrite("in_1.tif", VALUES, description=description, metadata=None, compression="zlib")
    for source, values, words in [
        ("scan_master.h5", frames, "only 7 of the 8 frames"),
        ("in_1.tif", VALUES, "10 page(s)"),
        ("in_*.tif", VALUES, "10 page(s)"),
    ]:
        assert_reads(source, values)
        assert words in run("status", "out.h5", "--json").json["stopped_early"][0]
        assert words in start_copy(source, "--absent=error", status=1).stderr
    assert_reads("scan_master.h5", save_master(8)[1].filled(GAP), "--absent=error")


def test_a_scan_that_is_short_of_its_shape():
    save("in.h5", VALUES)
    refused = start_copy("in.h5", "--scan-shape=-1,4", status=1).stderr
    assert "ends after 10 of the 12 positions" in refused
    padded = np.concatenate([VALUES, 0 * VALUES[:2]]).reshape(3, 4, 4, 6)
    assert_reads("in.h5", padded[:2], "--scan-shape=3,4", "--select=:2")
    assert_reads("in.h5", padded, "--scan-shape=3,4", "--absent=fill")
    assert_skips("in.h5", padded, np.arange(12).reshape(3, 4) < 10, "--scan-shape=3,4")


@pytest.mark.parametrize(
    ("lengths", "words"),
    [
        ({0: 3, 1: 2, 2: 3, 3: 3}, "part_1.npy has 2 frame(s), and others have 3"),
        ({0: 3, 2: 3, 3: 3}, "between part_0.npy and part_2.npy"),
    ],
)
def test_a_hole_in_the_middle_is_not_taken_for_the_end(lengths, words):
    frames = np.arange(1, 49, dtype="u2").reshape(4, 3, 2, 2)
    for number, length in lengths.items():
        np.save(f"part_{number}.npy", frames[number, :length])
    for options in [[], ["--absent=skip"], ["--absent=fill"]]:
        assert words in start_copy("part_*.npy", "--scan-shape=4,3", *options, status=1).stderr
    frames[1:] = 0
    assert_reads("part_*.npy[0:3]", frames, "--scan-shape=4,3", "--absent=fill")
    start_copy("part_*.npy", "--absent=error", status=int(1 not in lengths))
