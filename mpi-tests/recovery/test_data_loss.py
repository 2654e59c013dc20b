"""No command replaces raw data, or stores something else than it says."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from launch import run
from stores import INDEX, assert_holds, create, fill, merge, part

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


@pytest.mark.parametrize(
    "later", [[], ["--then", "copy", "--signal-axes=0"]], ids=["one", "stages"]
)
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


@pytest.mark.parametrize("flag", ["initialized", "failed"])
def test_a_part_that_nobody_has_filled_is_not_merged(flag):
    create("--parts=3", "--part-shape=4,5", "--axis=first")
    fill(part(0), FRAMES[0])
    fill(part(2), FRAMES[2])
    with h5py.File(part(1), "r+") as file:
        file["flags"][:] = flag
    before = contents()
    for options in [[], ["--delete-parts"], ["--delete-as-it-goes"], ["-o", "out.h5"]]:
        message = merge(*options, status=1).stderr
        assert part(1) in message and "--absent fill" in message
    assert contents() == before
    merge("--absent=fill")
    assert part(1) in merge("--delete-parts", status=1).stderr
    merge("--absent=fill", "--delete-parts")
    merge()
    assert os.listdir() == [INDEX]
    assert_holds(
        INDEX, FRAMES * np.float32([[[1]], [[0]], [[1]]]), ["done", flag, "done"], virtual=False
    )


def test_parts_that_were_filled_without_flags_are_merged_even_with_zeros():
    create("--shape=4,5", "--rows-per-part=2")
    values = np.float32([[0] * 5, [0] * 5, [1] * 5, [0] * 5])
    fill("s_00-02.h5", values[:2], "initialized")
    fill("s_02-04.h5", values[2:], "initialized")
    merge("--delete-parts")
    assert_holds(INDEX, values, ["initialized"] * 4, virtual=False)


def test_a_part_is_finished_without_values_if_it_has_the_checked_flag():
    create("--parts=1", "--part-shape=2")
    with h5py.File(part(0), "r+") as file:
        file["flags"][:] = "done"
    merge("--check-flag=done", "--delete-parts")
    assert_holds(INDEX, np.zeros((2, 1), "f4"), ["done"], virtual=False)


def test_a_row_that_its_worker_has_not_reached_is_not_merged():
    create("--shape=3,5", "--rows-per-part=3")
    with h5py.File("s_00-03.h5", "r+") as file:
        file["data"][:2], file["flags"][0] = FRAMES[0, :2], "done"
    assert "its row 2" in merge("--delete-parts", status=1).stderr


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        *((name, "`export`") for name in ["x.tif", "x.ome.TIFF", "x.npz", "x.hspy", "x.Mrc"]),
        *((name, "`export`") for name in ["x.fits", "x.dm4", "x.emd", "x.csv", "x.h5.gz"]),
        ("x.png", "`preview`"),
        ("x.zspy", ".zarr"),
        ("x.ZARR", ".zarr"),
        ("{}.h5", "--each"),
        ("{}.zarr", "--each"),
        ("{}/x.h5", "--each"),
    ],
)
def test_a_misleading_output_name_is_refused(name, advice):
    np.save("in.npy", FRAMES)
    assert advice in run("run", "sum", "in.npy", "-o", name, status=2).stderr
    assert os.listdir() == ["in.npy"]


def test_no_other_way_leads_to_such_a_name():
    np.save("in.npy", FRAMES)
    tifffile.imwrite("raw.tif", FRAMES[0])
    os.symlink("raw.tif", "link.h5")
    run("run", "sum", "in.npy", "-o", "out.h5")
    create("--parts=1", "--part-shape=2")
    before = contents(), sorted(os.listdir())
    for line in [
        "plan sum in.npy -o x.tif",
        "run sum in.npy -o raw.tif --overwrite",
        "run sum in.npy -o link.h5 --overwrite",
        "run copy in.npy --then sum --signal-axes=0 -o x.tif",
        "run sum i*.npy --each -o new/{}.tif",
        "submit --dry-run -- run sum in.npy -o x.tif",
        "store create t_{}.npy --parts=1 --part-shape=2 --dtype=uint8",
        f"store merge {INDEX} --absent=fill -o x.npy",
    ]:
        assert "plain HDF5" in run(*line.split(), status=2).stderr
    assert "PNG" in run("preview", "out.h5", "-o", "x.jpg", status=1).stderr
    assert (contents(), sorted(os.listdir())) == before


@pytest.mark.parametrize("name", ["x.hdf5", "x.nxs", "x.nc", "x.v2", "x", "x.tif.h5"])
def test_other_names_give_hdf5(name):
    np.save("in.npy", FRAMES)
    run("run", "copy", "in.npy", "-o", name)
    with h5py.File(name) as file:
        np.testing.assert_array_equal(file["results/data"], FRAMES)


@pytest.mark.parametrize("name", ["x.tif", "{}.h5"])
def test_a_job_that_has_such_a_name_goes_on(name):
    np.save("in.npy", FRAMES)
    run("run", "copy", "in.npy", "-o", "x.h5", "--time-limit=0", status=75)
    os.rename("x.h5.shards", f"{name}.shards")
    run("run", "copy", "in.npy", "-o", name, "--delete-shards")
    assert run("run", "copy", "in.npy", "-o", name, "--json").json["computed"] == 0
    run("run", "copy", "in.npy", "-o", name, "--overwrite")
    with h5py.File(name) as file:
        np.testing.assert_array_equal(file["results/data"], FRAMES)
