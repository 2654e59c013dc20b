"""By default, the unwritten end of a scan is left out, and other holes are refused."""

import h5py
import numpy as np
import pytest
import trial
from expected import MASKED, expect_rows
from inputs import sample
from job_files import check, read, save
from launch import run
from numpy.testing import assert_allclose, assert_array_equal
from results import compute

VALUES = sample((6, 8, 4, 2), "u2")


def save_scan(written, chunks=(1, 1, 4, 2), name="in.h5", values=VALUES, attributes=(), **storage):
    """Writes the chunks whose numbers in C order are `written`. Returns which values those hold."""
    is_there = np.zeros(values.shape, bool)
    with h5py.File(name, "w") as file:
        data = file.create_dataset("data", values.shape, values.dtype, chunks=chunks, **storage)
        data.attrs.update(attributes)
        for number, box in enumerate(data.iter_chunks()):
            if number in written:
                data[box], is_there[box] = values[box], True
    return is_there


@pytest.mark.parametrize(
    ("chunks", "count"),
    [
        ((1, 1, 4, 2), 19),
        ((1, 8, 4, 2), 3),
        ((4, 3, 4, 2), 4),
        ((1, 1, 2, 2), 21),
        ((1, 1, 4, 2), 0),
    ],
)
def test_the_end_is_left_out_and_status_says_so(chunks, count):
    kept = save_scan(range(count), chunks).all((2, 3))
    done = run("run", "sum", "in.h5", "--signal-axes=2,3", "-o", "out.h5", ranks=2)
    assert "stopped early" in done.stderr
    assert_array_equal(read()["status"] != MASKED, kept)
    assert_array_equal(read()["total"], VALUES[kept].sum(0))
    status = run("status", "out.h5", "--json").json
    assert status["done"] == kept.sum() and "in.h5" in status["stopped_early"][0]
    assert "stopped early" in run("status", "out.h5").stdout
    with h5py.File("out.h5") as file:
        assert "stopped early" in file.attrs["stopped_early"]


def test_along_a_signal_axis_the_end_is_missing_values():
    masked = np.ma.array(VALUES, mask=~save_scan(range(19)))
    assert_array_equal(compute("sum", "in.h5", "--signal-axes=0,1")["map"], masked.sum((0, 1)))
    assert_allclose(
        compute("stats", "in.h5", "--signal-axes=0,2,3")["mean"], masked.mean(1).filled(np.nan)
    )


def test_a_measurement_that_was_only_begun_is_left_out_whole():
    save_scan(range(19))
    assert_allclose(compute("stats", "in.h5", "--signal-axes=1,2,3")["mean"], VALUES[:2].mean(0))


@pytest.mark.parametrize("chunks", [(1, 4, 4, 2), (2, 3, 4, 2), (4, 8, 2, 2)], ids=str)
def test_a_writer_that_gave_up_within_a_chunk_has_left_no_blank_measurements(chunks):
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("data", VALUES.shape, "u2", chunks=chunks)
        data[:2], data[2, :2] = VALUES[:2], VALUES[2, :2]
    found = compute("stats", "in.h5", "--signal-axes=2,3")
    assert_allclose(found["mean"], VALUES.reshape(48, 4, 2)[:18].mean(0))


def test_blank_measurements_at_the_end_of_a_whole_scan_count():
    values = VALUES * (np.arange(8) < 6)[:, None, None].astype("u2")
    save_scan(range(12), (1, 4, 4, 2), values=values)
    assert_allclose(compute("stats", "in.h5", "--signal-axes=2,3")["mean"], values.mean((0, 1)))


def test_the_end_follows_slices_splits_joins_and_copies():
    frames = VALUES.reshape(48, 4, 2)
    save("part_1.h5", frames[:24])
    save_scan(range(5), (1, 4, 2), "part_2.h5", frames[24:])
    words = ["part_?.h5", "--signal-axes=-2,-1", "--scan-shape=6,8"]
    assert_allclose(compute("stats", *words)["mean"], frames[:29].mean(0))
    assert_array_equal(compute("sum", *words, "--select=::-1,1")["total"], frames[1:29:8].sum(0))
    assert "stopped" not in run("run", "sum", *words, "--select=:3", "-o", "start.h5").stderr
    run("run", "copy", *words, "-o", "copy.zarr")
    assert_allclose(compute("stats", "copy.zarr", "--signal-axes=2,3")["mean"], frames[:29].mean(0))


def test_the_end_of_an_aligned_input_is_left_out_too():
    other = np.arange(10.0)
    save_scan(range(3), (2,), "other.h5", other)
    values = save("in.h5", sample((10, 5), "i2"))
    trial.run("rows", "in.h5", "--other=other.h5")
    check(expect_rows(values, mask=other < 6, other=other))


@pytest.mark.parametrize("written", [[0, 2, 3, 4, 5], [0, 2, 3], [1, 2], [0, 1, 4]], ids=str)
def test_holes_are_refused_but_copied(written):
    is_there = save_scan(written, (1, 8, 4, 2))
    refused = run("run", "stats", "in.h5", "-o", "out.h5", status=1).stderr
    assert "never written" in refused and "--absent skip or --absent fill" in refused
    copied = compute("copy", "in.h5")["data"]
    assert_array_equal(copied[: max(written) + 1], (VALUES * is_there)[: max(written) + 1])


def test_a_hole_far_into_a_selection_is_found():
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("data", (70_000,), "u1", chunks=(1,))
        data[:69_000], data[69_001:] = 1, 1
    refused = run("run", "sum", "in.h5", "--select=1:", "-o", "out.h5", status=1)
    assert "never written" in refused.stderr


@pytest.mark.parametrize("written", [[0, 1], [0, 3, 5]], ids=str)
def test_holes_of_a_fill_that_is_declared_missing_are_missing_values(written):
    attributes = {"_FillValue": np.uint16(65535), "scale_factor": 2.0}
    is_there = save_scan(written, (1, 8, 4, 2), fillvalue=65535, attributes=attributes)
    masked = np.ma.masked_equal(np.where(is_there, VALUES, 65535), 65535)
    assert_allclose(compute("stats", "in.h5", "--signal-axes=1,2,3")["mean"], 2.0 * masked.mean(0))


def test_the_user_may_declare_the_fill_of_holes_missing():
    masked = np.ma.array(VALUES, mask=~save_scan([0, 3, 5], (1, 8, 4, 2), fillvalue=999))
    found = compute("stats", "in.h5", "--signal-axes=1,2,3", "--invalid=999")
    assert_allclose(found["mean"], masked.mean(0))


def test_an_end_of_nan_is_left_out_too():
    save_scan(range(2), (1, 8, 4, 2), values=VALUES.astype("f4"), fillvalue=np.nan)
    assert_allclose(compute("stats", "in.h5", "--signal-axes=1,2,3")["mean"], VALUES[:2].mean(0))


def test_a_mask_may_be_sparse():
    values = save("in.h5", sample((10, 5), "u2"))
    save_scan([2], (2,), "mask.h5", np.ones(10, "u1"))
    assert_array_equal(compute("sum", "in.h5", "--mask=mask.h5")["total"], values[4:6].sum(0))
