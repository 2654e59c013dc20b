"""Merlin's raw mode, and the scan's shape from the `.hdr` file."""

from pathlib import Path

import numpy as np
from damage import assert_survives_damage
from inputs import assert_all_read, assert_reads, assert_refused, spacings, start_copy
from launch import run
from results import compute, read_results
from writers import frames_of, mib_bytes, raw_mib_bytes

FRAMES = frames_of(12)


def counts(bits, side, count=2):
    dtype = {12: "u2", 24: "u4"}.get(bits, "u1")
    return np.random.default_rng(bits).integers(0, 1 << bits, (count, side, side), dtype)


def save_hdr(frames=12, per_trigger=1, **others):
    keys = {"Frames in Acquisition (Number)": frames, "Frames per Trigger (Number)": per_trigger}
    lines = [f"{key}:\t{value}" for key, value in (keys | others).items()]
    Path("scan.hdr").write_text("\r\n".join(["HDR,\t", *lines, "End\t"]))


def test_raw_mode_of_each_depth_on_one_chip_and_on_four():
    expected = {}
    for bits in [1, 6, 12, 24]:
        for chips, side in [(1, 64), (4, 128)]:
            frames = expected[f"in_{bits}_{chips}"] = counts(bits, side)
            Path(f"in_{bits}_{chips}.mib").write_bytes(raw_mib_bytes(frames, bits, chips))
    assert_all_read("in_*.mib", expected)
    assert spacings(output="out/in_1_4.h5") == {"y": (55, "um"), "x": (55, "um")}
    assert_reads("in_1_4.mib[::-1,60:70,::9]", expected["in_1_4"][::-1, 60:70, ::9])


def test_raw_frames_that_are_lost_and_depths_that_only_the_hdr_has():
    frames = counts(6, 8, count=4)
    content = raw_mib_bytes(frames, 6).replace(b"MQ1A", b"\0\0\0\0")
    each = len(content) // 4
    Path("scan.mib").write_bytes(content[:each] + content[2 * each :])
    assert_refused("scan.mib", "counter's depth")
    save_hdr(4, **{"Counter Depth (number)": 6})
    assert_refused("scan.mib", "skip from 1 to 3")
    frames[1] = 0
    assert_reads("scan.mib", frames, "--absent=fill")
    Path("row.mib").write_bytes(raw_mib_bytes(counts(6, 16), 6, 4).replace(b"2x2", b"Nx1"))
    assert_refused("row.mib", "raw mode", "Nx1")


def test_random_damage_to_raw_frames_is_an_error_or_harmless():
    for bits, chips, side in [(1, 1, 64), (12, 4, 8), (24, 1, 4)]:
        Path(f"{bits}.mib").write_bytes(raw_mib_bytes(counts(bits, side), bits, chips))
    assert_survives_damage("mib", 500)


def test_the_hdr_gives_the_scan_its_shape_unless_the_user_counts_frames():
    Path("scan.mib").write_bytes(mib_bytes(FRAMES))
    save_hdr(ScanX=4, ScanY=3)
    scan = FRAMES.reshape(3, 4, *FRAMES.shape[1:])
    assert_reads("scan.mib", scan)
    assert run("inspect", "scan.mib", "--json").json["input"]["shape"] == list(scan.shape)
    assert_reads("scan.mib", FRAMES.reshape(2, 6, *FRAMES.shape[1:]), "--scan-shape=2,6")
    assert_reads("scan.mib", FRAMES, "--scan-shape=-1")
    assert_reads("scan.mib[2:5]", FRAMES[2:5])
    np.save("mask.npy", np.arange(12) != 5)
    found = compute("sum", "scan.mib", "--signal-axes=-2,-1", "--mask=mask.npy")
    np.testing.assert_array_equal(found["total"], FRAMES.sum(0) - FRAMES[5])
    found = compute("sum", "scan.mib", "--signal-axes=1,2")
    np.testing.assert_array_equal(found["map"], FRAMES.sum((1, 2)))

    Path("scan.mib").unlink()
    for number in range(2):
        part = mib_bytes(FRAMES[6 * number :][:6], first=6 * number + 1)
        Path(f"scan{number + 1}.mib").write_bytes(part)
    save_hdr(per_trigger=4)
    assert_reads("scan*.mib", scan)


def test_frames_that_do_not_fill_the_stated_scan_exactly():
    Path("scan.mib").write_bytes(mib_bytes(FRAMES))
    for planned, columns, rows, shape, words in [
        (12, 3, 3, (3, 4), "flyback"),
        (12, 3, 2, (12,), "plans 12 frames for a scan of (2, 3)"),
        (9, 3, 3, (12,), "these 12 do not fit"),
        (12, 0, 0, (12,), ""),
    ]:
        save_hdr(planned, ScanX=columns, ScanY=rows)
        assert words in start_copy("scan.mib").stderr
        expected = FRAMES.reshape(*shape, *FRAMES.shape[1:])
        np.testing.assert_array_equal(read_results()["data"], expected, strict=True)

    save_hdr(20, ScanX=5, ScanY=4)
    job = ["run", "stats", "scan.mib", "--signal-axes=2,3", "-o", "out.h5", "--overwrite"]
    report = run(*job, "--json").json
    assert (report["positions"], report["masked"]) == (20, 8) and report["stopped_early"]
    np.testing.assert_allclose(read_results()["mean"], FRAMES.mean(0))
    assert "ends after 12" in run(*job, "--absent=error", status=1).stderr
