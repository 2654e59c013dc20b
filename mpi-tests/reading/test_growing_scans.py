"""`--follow` on each kind of scan: what counts as whole, and what ends it.

A writer first sets a trap, such as a shape without values, and then lets the scan get further. So
the round that follows must have seen the trap, and its length shows whether it fell in.
"""

import signal
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from fabio.cbfimage import CbfImage
from fabio.edfimage import EdfImage
from launch import Started, run, wait_until
from scans import save_master
from writers import Writer, frames_of, full_size, growing, mib_bytes, raw_mib_bytes

FRAMES = frames_of(12)
NORMALISING = """
import shardwise as sw

def normalised(frame, monitor):
    return frame.sum() / monitor

kwargs = {"monitor": sw.aligned("::/monitor")}
sw.map(normalised, "scan.h5::/data", "out.h5", kwargs=kwargs, signal_axes=(1, 2), follow=True)
"""


class Follower:
    def __init__(self, source, *options, **launch):
        usual = ["run", "sum", source, "--signal-axes=-2,-1", "-o", "out.h5", "--follow"]
        self.words = [source] if "program" in launch else [*usual, *options]
        self.job = Started(*self.words, **launch)

    def reaches(self, positions):
        """Waits for a round of at least so many, which must have no more."""
        found = {}

        def has_reached():
            time.sleep(0.1)
            if self.job.process.poll() is not None:
                pytest.fail(f"the follower has ended: {self.job.wait(None).stderr}")
            status = run("status", "out.h5", "--json", status=None)
            found.update(status.json if status.stdout.startswith("{") else {})
            return found.get("done", 0) + found.get("masked", 0) >= positions

        wait_until(has_reached, timeout=30)
        assert found["positions"] == positions

    def ends(self):
        return self.job.wait(timeout=30).stderr

    def gives_up(self):
        """A short `--idle` from the start would depend on the speed of this machine."""
        self.job.process.send_signal(signal.SIGTERM)
        self.job.wait(75)
        return run(*self.words, "--idle=0.1s").stderr


@pytest.fixture
def follow(in_own_folder):
    started = []

    def start(*args, **options):
        started.append(Follower(*args, **options))
        return started[-1]

    yield start
    for follower in started:
        if follower.job.process.returncode is None:
            follower.job.kill()


@pytest.fixture
def writer(in_own_folder):
    with Writer() as writer:
        yield writer


def result(name):
    with h5py.File("out.h5") as out:
        return out[f"results/{name}"][()]


def assert_total(frames):
    np.testing.assert_array_equal(result("total"), frames.sum(0))


def test_a_growing_file_with_chunks_of_several_frames_and_a_writer_that_dies(follow, writer):
    times = np.arange(1.0, 13)
    axes = {"NX_class": "NXdata", "signal": "data", "axes": ["time", ".", "."]}
    frames = growing(FRAMES, per_chunk=4, compression="gzip")
    writer.swmr("scan.h5", {"/": axes}, data=frames, time=growing(times, per_chunk=64))
    writer.write("time", times[:2])
    writer.grow("data", 8)
    writer.write("data", FRAMES[:3])
    job = follow("scan.h5")
    job.reaches(3)
    writer.write("time", times[:11])
    begun = FRAMES[3:7].copy()
    begun[-1, 1:] = 0
    writer.write("data", begun, start=3)
    job.reaches(6)
    writer.write("data", FRAMES[6:7], start=6)
    writer.grow("data", 10)
    writer.kill()
    assert "stopped early: nothing was written from index 7 on" in job.gives_up()
    assert_total(FRAMES[:7])
    with h5py.File("out.h5") as out:
        np.testing.assert_array_equal(out["results/map"].dims[0][0], times[:10])


def test_keys_before_their_frames_and_the_flag_before_the_last_keys(follow, writer):
    scan, keys = FRAMES.reshape(4, 3, 4, 5), np.ones((4, 3, 1, 1), "i4")
    frames = full_size(scan) | {"chunks": (1, 1, 4, 5)}
    datasets = {"scan/keys/unique": full_size(keys), "scan/finished": np.zeros(1, "i4")}
    writer.swmr("scan.h5", data=frames, **datasets)
    writer.write("scan/keys/unique", keys[:2])
    writer.write("data", scan[:1])
    job = follow("scan.h5::/data", "--ready=::/scan/keys", ranks=2)
    job.reaches(3)
    writer.write("data", scan[1:], start=1)
    job.reaches(6)
    writer.put("scan/finished", 0, 1)
    writer.put("scan/keys/unique", 2, 1)
    writer.put("scan/keys/unique", (3, slice(2)), 1)
    assert "--ready is 0 at some positions" in job.ends()
    assert_total(FRAMES[:11])


@pytest.mark.parametrize("is_unlimited", [False, True])
def test_two_writers_that_take_turns_behind_a_virtual_dataset(follow, writer, is_unlimited):
    blocks = FRAMES.reshape(3, 2, 2, 4, 5)
    own = [blocks[:, number].reshape(6, 4, 5) for number in range(2)]
    storage = growing if is_unlimited else full_size
    limit = h5py.h5s.UNLIMITED
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for number in range(2):
        space = h5py.h5s.create_simple(FRAMES.shape, (limit if is_unlimited else 12, 4, 5))
        source = h5py.h5s.create_simple((6, 4, 5), (limit if is_unlimited else 6, 4, 5))
        count = (limit if is_unlimited else 3, 1, 1)
        space.select_hyperslab((2 * number, 0, 0), count, (4, 1, 1), (2, 4, 5))
        source.select_hyperslab((0, 0, 0), count, (2, 1, 1), (2, 4, 5))
        properties.set_virtual(space, f"{number}.h5".encode(), b"data", source)
    with h5py.File("all.h5", "w") as file:
        h5py.h5d.create(file.id, b"data", h5py.h5t.NATIVE_UINT16, space, dcpl=properties)
    with Writer() as other:
        writer.swmr("0.h5", data=storage(own[0], per_chunk=3))
        other.swmr("1.h5", data=storage(own[1], per_chunk=3))
        other.write("data", own[1][:1])
        writer.write("data", own[0])
        job = follow("all.h5::/data")
        job.reaches(3)
        other.write("data", own[1][1:4], start=1)
        job.reaches(10)
        other.write("data", own[1][4:], start=4)
        writer.close()
        other.close()
        assert "stopped early" not in job.ends()
    assert_total(FRAMES)


def test_a_writer_that_dies_behind_another_leaves_its_frames_masked(follow, writer):
    layout = h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
    for number, count in enumerate([5, 2]):
        layout[number::2] = h5py.VirtualSource(f"{number}.h5", "data", (6, 4, 5))
        writer.swmr(f"{number}.h5", data=full_size(FRAMES[:6], per_chunk=4))
        writer.write("data", FRAMES[number::2][:count])
    writer.kill()
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    assert "stopped early" in follow("all.h5", "--idle=0.1s").ends()
    assert_total(FRAMES[[0, 1, 2, 3, 4, 6, 8]])


def test_a_dectris_series_whose_files_are_copied_in_pieces(follow, writer):
    _, frames = save_master(count=10, each=4)
    parts = [Path(f"scan_data_{number:06}.h5") for number in [1, 2, 3]]
    contents = [part.read_bytes() for part in parts]
    for part in parts:
        part.unlink()
    job = follow("scan_master.h5")
    writer.append(parts[2], contents[2])
    writer.append(parts[1], contents[1][:-100])
    writer.append(parts[0], contents[0])
    job.reaches(4)
    writer.append(parts[1], contents[1][-100:])
    assert "stopped early" not in job.ends()
    np.testing.assert_array_equal(result("map"), frames.sum((1, 2)))


def test_a_pattern_whose_last_file_is_being_copied(follow, writer):
    contents = []
    for number in range(4):
        tifffile.imwrite("one.tiff", FRAMES[3 * number :][:3], photometric="minisblack")
        contents.append(Path("one.tiff").read_bytes())
    job = follow("part_*.tif", "--scan-shape=-1,2")
    writer.append("part_2.tif", contents[1][:-40])
    writer.append("part_1.tif", contents[0])
    job.reaches(2)
    writer.append("part_4.tif", contents[3][:50])
    writer.append("part_3.tif", contents[2])
    writer.append("part_2.tif", contents[1][-40:])
    job.reaches(8)
    assert "stopped early" in job.gives_up()
    assert_total(FRAMES[:9])


def test_a_last_image_that_is_never_finished_is_masked():
    for number in range(3):
        tifffile.imwrite(f"image_{number}.tif", FRAMES[number])
    Path("image_2.tif").write_bytes(Path("image_2.tif").read_bytes()[:-9])
    job = ["sum", "image_*.tif", "--signal-axes=1,2", "-o", "out.h5", "--follow", "--idle=0.1s"]
    assert run("run", *job, "--json").json["masked"] == 1
    assert_total(FRAMES[:2])


@pytest.mark.parametrize("chunks", [None, (4, 4, 5)])
def test_the_end_that_a_killed_writer_has_left_in_an_ordinary_file_is_masked(chunks):
    script = f"""
import h5py, os
file = h5py.File("scan.h5", "w")
file.create_dataset("data", (4, 4, 5), "u2", chunks={chunks})[:3] = 1
file.flush()
os._exit(0)
"""
    run("-c", script, program=sys.executable)
    report = run("run", "stats", "scan.h5", "--signal-axes=1,2", "-o", "out.h5", "--json").json
    assert report["masked"] == 1 and report["stopped_early"]
    assert (result("mean") == 1).all()


def test_a_mib_file_that_ends_within_a_frame_until_its_header_is_met(follow, writer):
    Path("scan.hdr").write_text("HDR,\nFrames in Acquisition (Number):\t12\nEnd\t")
    contents = mib_bytes(FRAMES)
    cut = len(contents) // 12 * 8 - 10
    writer.append("scan.mib", contents[:cut])
    job = follow("scan.mib", "--scan-shape=-1,3")
    job.reaches(6)
    writer.append("scan.mib", contents[cut:])
    job.ends()
    np.testing.assert_array_equal(result("map"), FRAMES.sum((1, 2)).reshape(4, 3))


def test_raw_mib_frames_in_the_shape_that_their_hdr_gives(follow, writer):
    Path("scan.hdr").write_text("Frames in Acquisition (Number):\t12\nScanX:\t3\nScanY:\t4\n")
    frames = FRAMES[:, :, :4]
    contents = raw_mib_bytes(frames, 12)
    cut = len(contents) // 12 * 8 - 10
    writer.append("scan.mib", contents[:cut])
    job = follow("scan.mib")
    job.reaches(6)
    writer.append("scan.mib", contents[cut:])
    job.ends()
    np.testing.assert_array_equal(result("map"), frames.sum((1, 2)).reshape(4, 3))


@pytest.mark.parametrize("kind", ["cbf", "edf"])
def test_a_series_of_detector_images_that_are_being_copied(kind, follow, writer):
    contents = []
    for frame in FRAMES[:4]:
        {"cbf": CbfImage, "edf": EdfImage}[kind](frame.astype("i4")).write("one")
        contents.append(Path("one").read_bytes())
    job = follow(f"image_*.{kind}")
    writer.append(f"image_2.{kind}", contents[2][:-50])
    writer.append(f"image_1.{kind}", contents[1])
    writer.append(f"image_0.{kind}", contents[0])
    job.reaches(2)
    writer.append(f"image_3.{kind}", contents[3][:100])
    writer.append(f"image_2.{kind}", contents[2][-50:])
    job.reaches(3)
    assert "stopped early" in job.gives_up()
    assert_total(FRAMES[:3])


def test_a_zarr_store_whose_shape_grows_before_its_chunks(follow, writer):
    frames = FRAMES.copy()
    frames[6:8] = 0
    writer.zarr("scan.zarr", data=growing(frames, per_chunk=2))
    writer.grow("data", 12)
    writer.write("data", frames[4:6], start=4)
    writer.write("data", frames[:2])
    job = follow("scan.zarr")
    job.reaches(2)
    writer.write("data", frames[2:9], start=2)
    job.reaches(6)
    # The chunk of zeros is not stored, and in the end it counts as zeros.
    assert "stopped early: nothing was written from index 9 on" in job.gives_up()
    assert_total(frames[:9])
    assert run("status", "out.h5", "--json").json["done"] == 9


def test_arrays_beside_the_input_that_are_ahead_behind_or_of_full_size(follow, writer):
    mask, labels = np.arange(12) != 4, np.arange(12, dtype="i4") % 2 + 1
    flags = np.zeros(FRAMES.shape, "u1")
    flags[:, -1, -1] = 1
    np.save("mask.npy", mask)
    beside = {"labels": growing(labels, per_chunk=64), "flags": growing(flags)}
    writer.swmr("scan.h5", data=growing(FRAMES), **beside)
    writer.write("flags", flags)
    writer.grow("labels", 12)
    writer.write("labels", labels[:2])
    writer.write("data", FRAMES[:3])
    options = ["--mask=mask.npy", "--by=::/labels", "--flags=::/flags", "--select=3:100"]
    job = follow("scan.h5::/data", *options, ranks=2)
    writer.write("data", FRAMES[3:10], start=3)
    writer.write("labels", labels[2:7], start=2)
    job.reaches(4)
    writer.write("labels", labels[7:], start=7)
    writer.close()
    assert "the scan has reached 10 of its 12 indices" in job.ends()
    valid = FRAMES * (1 - flags)
    np.testing.assert_array_equal(result("total"), [valid[[6, 8]].sum(0), valid[3:10:2].sum(0)])


def test_an_aligned_input_that_lags_and_then_stops(follow, writer):
    monitor = np.arange(1.0, 13)
    Path("script.py").write_text(NORMALISING)
    writer.swmr("scan.h5", data=growing(FRAMES), monitor=growing(monitor, per_chunk=64))
    writer.grow("monitor", 6)
    writer.write("monitor", monitor[:4])
    writer.write("data", FRAMES)
    job = follow("script.py", program=sys.executable)
    job.reaches(4)
    writer.write("monitor", monitor[4:10], start=4)
    writer.close()
    assert "stopped early: an array beside it ends after 10" in job.ends()
    np.testing.assert_array_equal(result("result"), FRAMES[:10].sum((1, 2)) / monitor[:10])


def test_a_slice_after_the_name_ends_the_scan_where_it_ends(follow, writer):
    writer.swmr("scan.h5", data=growing(FRAMES))
    writer.write("data", FRAMES[:4])
    job = follow("scan.h5::/data[1:9:2]")
    job.reaches(2)
    writer.write("data", FRAMES[4:], start=4)
    assert "stopped early" not in job.ends()
    assert_total(FRAMES[1:9:2])


def test_a_coordinate_that_groups_the_positions_holds_the_scan_back(follow, writer):
    states = np.arange(12, dtype="i4") // 4 + 1
    axes = {"NX_class": "NXdata", "signal": "data", "axes": ["state", ".", "."]}
    writer.swmr("scan.h5", {"/": axes}, data=growing(FRAMES), state=growing(states, per_chunk=64))
    writer.write("state", states[:5])
    writer.write("data", FRAMES)
    job = follow("scan.h5", "--by=state")
    job.reaches(5)
    writer.write("state", states[5:], start=5)
    writer.close()
    job.ends()
    np.testing.assert_array_equal(result("total"), FRAMES.reshape(3, 4, 4, 5).sum(1))


def test_a_writer_that_opens_its_file_for_each_frame_meets_no_lock(follow):
    with h5py.File("scan.h5", "w") as file:
        file.create_dataset("entry/data", **growing(FRAMES))
        file["entry/start_time"] = "2020-01-01T00:00:00"
    job = follow("scan.h5::/entry/data")
    for count in [4, 8, 12]:
        with h5py.File("scan.h5", "r+") as file:
            file["entry/data"].resize(count, 0)
            file["entry/data"][count - 4 :] = FRAMES[count - 4 : count]
        job.reaches(count)
    with h5py.File("scan.h5", "r+") as file:
        file["entry/end_time"] = "2020-01-01T00:01:00"
    job.ends()
    assert_total(FRAMES)
