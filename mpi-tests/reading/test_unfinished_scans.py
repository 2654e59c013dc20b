"""Jobs that do not follow, on SWMR files whose writer is at work, has paused or has died."""

import os
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from inputs import assert_refused
from launch import run
from writers import Writer, frames_of, full_size, growing

pytestmark = pytest.mark.usefixtures("in_own_folder")
FRAMES = frames_of(12)


def age(path):
    os.utime(path, (time.time() - 60,) * 2)


def total(source, *options, **launch):
    """The sum of the frames, and the run's messages."""
    words = [source, "--signal-axes=-2,-1", "-o", "out.h5", "--overwrite", *options]
    messages = run("run", "sum", *words, **launch).stderr
    with h5py.File("out.h5") as out:
        return out["results/total"][()], messages


def test_a_live_file_is_inspected_refused_and_then_read_as_far_as_it_is_flushed():
    with Writer() as writer:
        writer.swmr("scan.h5", data=growing(FRAMES, per_chunk=4, compression="gzip"))
        writer.write("data", FRAMES[:6])
        listed = run("inspect", "scan.h5", "--json").json["input"]
        assert listed["shape"] == [6, 4, 5] and "--follow" in listed["warnings"][0]
        # The last two frames have a shape and a chunk, but no values.
        writer.grow("data", 8)
        os.utime("scan.h5", (time.time() + 60,) * 2)
        assert "h5clear" not in assert_refused("scan.h5", "still being written", "--follow")
    age("scan.h5")
    before = Path("scan.h5").read_bytes()
    found, messages = total("scan.h5", ranks=2)
    np.testing.assert_array_equal(found, FRAMES[:6].sum(0))
    assert "stopped early: nothing was written from index 6 on" in messages
    assert Path("scan.h5").read_bytes() == before


def test_ready_masks_what_has_no_key_or_no_frame():
    keys = np.zeros((3, 4, 1, 1), "i4")
    with Writer() as writer:
        datasets = {"data": full_size(FRAMES), "keys/a": keys, "keys/b": np.ones(11, "u1")}
        writer.swmr("scan.h5", **datasets)
        for index in [0, 1, 2, 3, 5, 8, 11]:
            writer.put("data", index, FRAMES[index])
        for index in [0, 1, 3, 4, 8, 11]:
            writer.put("keys/a", divmod(index, 4), index + 1)
        writer.close()
    found, messages = total("scan.h5::/data", "--scan-shape=3,4", "--ready=::/keys")
    np.testing.assert_array_equal(found, FRAMES[[0, 1, 3, 8]].sum(0))
    assert "--ready is 0 at some positions" in messages
    _, messages = total("scan.h5::/data", "--ready=::/keys/a", status=1)
    assert "must lie along the first axes of the input" in messages


@pytest.mark.parametrize("end", ["kill", "close"])
def test_flats_that_were_never_written_are_in_no_mean(end):
    frames, key = frames_of(12), np.array([1, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1])
    with Writer() as writer:
        writer.swmr("scan.h5", data=full_size(frames, per_chunk=4), key=key)
        writer.write("data", frames[:6])
        getattr(writer, end)()
    os.utime("scan.h5", (0, 0))
    expected = [*frames[2:6] / frames[:2].mean(0), np.full(frames.shape[1:], np.nan)]
    job = ["run", "flat-field", "scan.h5::/data", "--image-key=::/key", "-o", "out.h5"]
    for options in [[], ["--absent=skip"], ["--follow", "--idle=0"]]:
        run(*job, "--overwrite", *options)
        with h5py.File("out.h5") as out:
            assert "stopped early" in out.attrs["stopped_early"]
            np.testing.assert_allclose(out["results/data"], expected, rtol=1e-6)


def test_blank_flats_at_the_end_are_left_out_but_a_counters_blank_darks_are_not():
    frames, key = frames_of(9), np.array([2, 2, 1, 1, 1, 0, 1, 1, 1])
    frames[[0, 1, 3, 7, 8]] = 0
    frames[0, 0, 0] = 1
    with h5py.File("scan.h5", "w") as file:
        file.update(data=frames, key=key)
    job = ["run", "flat-field", "scan.h5::/data", "--image-key=::/key", "-o", "out.h5"]
    for options, flats in [([], [2, 3, 4, 6]), (["--absent=fill"], [2, 3, 4, 6, 7, 8])]:
        assert ("last 2 frame(s)" in run(*job, "--overwrite", *options).stderr) == (not options)
        dark = frames[:2].mean(0)
        expected = (frames[5] - dark) / (frames[flats].mean(0) - dark)
        with h5py.File("out.h5") as out:
            np.testing.assert_allclose(out["results/data"][0], expected, rtol=1e-6)
