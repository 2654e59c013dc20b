"""No command replaces raw data, or stores something else than it says."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from launch import run

FRAMES = np.arange(1, 61, dtype="f4").reshape(3, 4, 5)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_export_spares(*names, output="out.h5", result="data", cause="the job's inputs"):
    before = contents()
    for name in names:
        export = run("export", output, "-o", name, "--result", result, "--overwrite", status=1)
        assert cause in export.stderr
    assert contents() == before


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_export_spares_the_input_by_any_name(output):
    np.save("in.npy", FRAMES)
    run("run", "copy", "in.npy[1:]", "-o", output, "--delete-shards")
    os.symlink("in.npy", "soft.tif")
    os.link("in.npy", "hard.npy")
    os.symlink(".", "here")
    assert_export_spares("in.npy", "soft.tif", "hard.npy", "here/in.npy", output=output)
    os.rename("in.npy", "renamed.npy")
    assert_export_spares("renamed.npy", output=output)
    np.save("other.npy", FRAMES[0])
    run("export", output, "-o", "other.npy", "--overwrite")
    np.testing.assert_array_equal(np.load("other.npy"), FRAMES[1:])


@pytest.mark.parametrize("later", [[], ["--then", "copy", "--signal-axes=0"]], ids=["one", "stages"])
def test_export_spares_all_that_was_read_beside_the_input(later):
    arrays = {"mask": np.ones(3), "signal-mask": FRAMES[0], "flags": 0 * FRAMES, "flats": FRAMES}
    if later:
        del arrays["mask"]
    for name, values in {"in": FRAMES, **arrays}.items():
        np.save(name, values)
    flags = [f"--{name}={name}.npy" for name in arrays]
    run("run", "flat-field", "in.npy", *flags, *later, "-o", "out.h5")
    assert_export_spares("in.npy", *(f"{name}.npy" for name in arrays))


def test_export_spares_a_series_after_its_folder_has_moved():
    os.mkdir("old")
    for number in range(20):
        tifffile.imwrite(f"old/p_{number:02}.tif", FRAMES[0] + number)
    np.save("old/flat.npy", FRAMES[0])
    run("run", "flat-field", "p_*.tif", "--flats=flat.npy", "-o", "out.h5", cwd="old")
    assert_export_spares("old/p_{}.tif", "old/p_07.tif", output="old/out.h5")
    shutil.move("old", "new")
    assert_export_spares("new/p_{}.tif", "new/flat.npy", output="new/out.h5")


def test_export_spares_linked_files():
    with h5py.File("part.h5", "w") as file:
        file["data"] = FRAMES
    with h5py.File("in.h5", "w") as file:
        file["data"] = h5py.ExternalLink("part.h5", "data")
    run("run", "copy", "in.h5::/data", "-o", "out.h5")
    os.link("part.h5", "hard.npy")
    assert_export_spares("hard.npy")
    shutil.copy("part.h5", "labels.h5")
    os.symlink("labels.h5", "soft.npy")
    assert_export_spares("soft.npy", cause="a file of another kind")
