"""Arrays that are named after the input: `::/path`, `{}`, and an NXtomo's image key."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import run
from numpy.testing import assert_allclose

EACH = ["--each", "-o", "out/{}.h5"]
KEYS = [[2, 2, 1, 1, 0, 0, 0], [0, 0, 3, 0, 1, 2, 1]]


def result(output, name="data"):
    with h5py.File(output) as file:
        return file["results"][name][...]


def write_scan(name, seed):
    random = np.random.default_rng(seed)
    arrays = {
        "data": random.uniform(20, 90, (5, 4, 6)),
        "flats": random.uniform(100, 200, (2, 4, 6)),
        "weights": random.uniform(0, 1, (2, 3)),
        "wanted": np.arange(5) != seed % 5,
        "good": random.random((4, 6)) < 0.7,
        "flags": random.random((5, 4, 6)) < 0.2,
    }
    with h5py.File(name, "w") as file:
        file.update(arrays)
    return arrays


def write_nxtomo(name, key, key_place="data/image_key"):
    """Gives the transmission of every frame, which is NaN for all but the projections."""
    key = np.array(key)
    frames = np.random.default_rng(key).integers(0, 50, (len(key), 4, 6))
    frames += np.choose(key, [500, 1000, 0, 7])[:, None, None]
    with h5py.File(name, "w") as file:
        file.attrs["default"] = "entry"
        entry = file.create_group("entry")
        entry.attrs.update(NX_class="NXentry", default="data")
        entry["beamline/camera/data"] = frames.astype("u2")
        entry["beamline/another/data"] = frames[::-1].astype("u2")
        entry["beamline/another/image_key"] = key[::-1]
        entry["data/data"] = h5py.SoftLink("/entry/beamline/camera/data")
        entry["data"].attrs.update(NX_class="NXdata", signal="data")
        if key_place:
            entry[key_place] = key
    dark, flat = (frames[key == kind].mean(0) if kind in key else 0 for kind in (2, 1))
    return np.where(key[:, None, None] == 0, (frames - dark) / (flat - dark), np.nan)


def test_masks_and_flags_come_from_each_scans_own_file():
    scans = [write_scan(f"scan_{number}.h5", number) for number in range(5)]
    own = ["--mask=::/wanted", "--signal-mask=::/good", "--flags=::/flags", "--signal-axes=1,2"]
    run("run", "sum", "scan_*.h5::/data", *own, *EACH, ranks=2)
    for number, scan in enumerate(scans):
        valid = np.where(scan["good"] & ~scan["flags"], scan["data"], 0)[scan["wanted"]]
        found = result(f"out/scan_{number}.h5", "map")[scan["wanted"]]
        assert_allclose(found, valid.sum((1, 2)))


@pytest.mark.parametrize("stage", [[], ["--then", "copy", "--signal-axes=0"]], ids=["one", "two"])
def test_later_steps_read_the_file_of_the_first_input(stage):
    scans = [write_scan(f"scan_{number}.h5", number) for number in range(2)]
    steps = [*stage, "--then", "bin", "--factor=2", "--signal-axes=1,2"]
    first = ["flat-field", "scan_*.h5::/data[1:]", "--flats=::/flats", *EACH]
    masks = ["--then", "masks", "--masks=::/weights", "--masks={}.h5::/weights"]
    run("run", *first, *steps, *masks)
    for number, scan in enumerate(scans):
        binned = (scan["data"][1:] / scan["flats"].mean(0)).reshape(4, 2, 2, 3, 2).sum((2, 4))
        expected = (binned * scan["weights"]).sum((1, 2))
        assert_allclose(result(f"out/scan_{number}.h5", "intensity").T, [expected] * 2, rtol=1e-6)


def test_a_stem_is_text():
    os.mkdir("in"), os.mkdir("flats")
    stems = ["a", "a*", "a?", "a[0]", "a::b", "a{}"]
    scans = {stem: write_scan(f"in/{stem}.h5", seed) for seed, stem in enumerate(stems)}
    with h5py.File("flats/all.h5", "w") as file:
        file.update({stem: scan["flats"] for stem, scan in scans.items()})
    for stem, scan in scans.items():
        np.save(f"flats/{stem}.npy", scan["flats"])
    job = ["run", "flat-field", "in/*.h5::/data", *EACH, "--overwrite", "--json"]
    names = ["flats/{}.npy", "flats/all.h5::/{}"]
    for name in [*names, "::/flats"]:
        run(*job, "--flats", name)
        for stem, scan in scans.items():
            assert_allclose(result(f"out/{stem}.h5"), scan["data"] / scan["flats"].mean(0))

    # Each of these names could now be taken for a pattern or a slice of other scans' flats.
    with h5py.File("flats/all.h5", "a") as file:
        for stem in "a*", "a[0]":
            del file[stem]
            os.remove(f"flats/{stem}.npy")
    for name in names:
        jobs = run(*job, "--flats", name, status=1).json["jobs"]
        assert {it["output"] for it in jobs if it["error"]} == {"out/a*.h5", "out/a[0].h5"}


def test_a_stem_goes_into_a_pattern_and_needs_each():
    scan = write_scan("scan.h5", 0)
    for number, flat in enumerate(scan["flats"]):
        np.save(f"scan_flat_{number}.npy", flat)
    job = ["run", "flat-field", "scan.h5::/data", "--flats={}_flat_*.npy", "--join=stack"]
    run(*job, *EACH)
    assert_allclose(result("out/scan.h5"), scan["data"] / scan["flats"].mean(0))
    assert "only with --each" in run(*job, "-o", "out.h5", status=1).stderr


def test_an_output_may_not_replace_a_mask_that_is_named_by_stem():
    os.mkdir("out")
    write_scan("scan.h5", 0), write_scan("out/scan.h5", 1)
    before = Path("out/scan.h5").read_bytes()
    job = ["run", "sum", "scan.h5::/data", "--signal-axes=1,2", "--signal-mask=out/{}.h5::/good"]
    assert "would replace" in run(*job, *EACH, "--overwrite", status=1).stdout
    assert Path("out/scan.h5").read_bytes() == before


def test_the_own_files_of_a_joined_input_are_joined_alike():
    scans = [write_scan(f"scan_{number}.h5", number) for number in range(2)]
    job = ["run", "sum", "scan_*.h5::/data", "--signal-axes=1,2", "--mask=::/wanted"]
    run(*job, "-o", "out.h5")
    assert_allclose(result("out.h5", "total"), sum(it["data"][it["wanted"]].sum(0) for it in scans))

    for number in range(2):
        with h5py.File(f"scan_{number}.h5", "a") as file:
            file["time"] = np.arange(5) - 5 * number
            file["time"].make_scale("time")
            file["data"].dims[0].attach_scale(file["time"])
    assert "another order" in run(*job, "-o", "other.h5", status=1).stderr


@pytest.mark.parametrize("place", ["data/image_key", "beamline/camera/image_key"])
def test_flat_field_finds_the_key_of_each_scan(place):
    expected = [write_nxtomo(f"scan_{n}.nxs", key, place) for n, key in enumerate(KEYS)]
    run("run", "flat-field", "scan_*.nxs", *EACH)
    assert_allclose(result("out/scan_0.h5"), expected[0][4:], rtol=1e-5)
    assert_allclose(result("out/scan_1.h5"), expected[1][[0, 1, 3]], rtol=1e-5)

    run("run", "flat-field", "scan_1.nxs[:0:-1]", "-o", "cut.h5")
    assert_allclose(result("cut.h5"), expected[1][[3, 1]], rtol=1e-5)


def test_flat_field_takes_no_key_of_another_detector():
    write_nxtomo("scan.nxs", KEYS[0], key_place=None)
    assert "needs --flats" in run("run", "flat-field", "scan.nxs", "-o", "out.h5", status=2).stderr


@pytest.mark.parametrize("key", [[2, 0, 0], [0, 0, 0], [1, 1, 1]], ids=str)
def test_named_flats_go_with_the_scans_own_darks(key):
    with np.errstate(all="ignore"):
        write_nxtomo("scan.nxs", key)
    np.save("flat.npy", np.full((4, 6), 2000.0))
    run("run", "flat-field", "scan.nxs", "--flats=flat.npy", "-o", "out.h5")
    with h5py.File("scan.nxs") as file:
        frames = file["entry/data/data"][...].astype("f8")
    dark, frames = (frames[0], frames[1:]) if 2 in key else (0, frames)
    assert_allclose(result("out.h5"), (frames - dark) / (2000 - dark), rtol=1e-5)


def test_named_flats_do_not_hide_a_key_of_another_length():
    write_nxtomo("scan.nxs", [2, 1, 0, 0, 0])
    with h5py.File("scan.nxs", "r+") as file:
        del file["entry/data/image_key"]
        file["entry/data/image_key"] = [2, 1, 0, 0]
    np.save("flat.npy", np.full((4, 6), 2000.0))
    refused = run("run", "flat-field", "scan.nxs", "--flats=flat.npy", "-o", "out.h5", status=1)
    assert "it speaks of 4 frames" in refused.stderr
