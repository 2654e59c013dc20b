"""Many files or datasets as one array, slices, and `--scan-shape`."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import trial
import zarr
from expected import expect_rows
from inputs import assert_reads, assert_refused, sample, start_copy
from job_files import OUT, check, save
from launch import run
from oracles import xr
from results import compute
from scans import GAP, save_master, save_parts


def test_images_are_stacked_in_natural_order(ranks):
    frames = sample((12, 5, 6), "u2")
    for number, frame in enumerate(frames):
        tifffile.imwrite(f"proj_{number}.tif", frame)
    Path("._proj_1.tif").write_text("a resource fork")
    assert_reads("*proj_*.tif", frames, ranks=ranks)


@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 4, 5), "compression": "lzf"}], ids=str)
def test_parts_of_any_length_are_concatenated(storage):
    values = sample((12, 4, 5))
    save_parts(np.split(values, [3, 7, 9]), first=8, **storage)
    assert_reads("part_*.h5::/data", values)
    assert_reads("part_*.h5", values[::-5, 1:], "--select=::-5,1:", "--signal-axes=0")
    assert_reads("part_?.h5", values[:7])
    assert_reads("part_*.h5[1:11:2]", values[1:11:2])
    assert_reads("part_*.h5::data[::-1, 2]", values[::-1, 2].reshape(2, 6, 5), "--scan-shape=2,-1")


def test_each_part_is_read_as_it_is_stored():
    values = sample((6, 4, 5), "u2")
    save_parts([values[0], values[1].astype(">u2")])
    with h5py.File("part_3.h5", "w", userblock_size=1024) as file:
        file["data"] = values[2]
    with h5py.File("part_4.h5", "w") as file:
        file.create_dataset("data", data=values[3], external=[("outside.raw", 0, 40)])
    save_parts(values[4:], "linked_{}.h5")
    for number in [1, 2]:
        with h5py.File(f"part_{4 + number}.h5", "w") as file:
            file["data"] = h5py.ExternalLink(f"linked_{number}.h5", "/data")
    assert_reads("part_*.h5::/data", values)
    for number, part in enumerate(
        [values[0], np.asfortranarray(values[1]), values[2].astype(">u2")]
    ):
        np.save(f"part_{number}.npy", part)
    assert_reads("part_*.npy", values[:3])


def test_the_join_can_be_chosen():
    values = sample((3, 4, 5))
    save_parts(values)
    assert_reads("part_*.h5", values)
    assert_reads("part_*.h5", values.reshape(12, 5), "--join=concat")
    save_parts([values, values], "cube_{}.h5")
    assert_reads("cube_*.h5", np.stack([values, values]), "--join=stack")


def test_datasets_folders_and_stores():
    values = sample((11, 4, 5))
    with h5py.File("in.h5", "w") as file:
        for number, frame in enumerate(values):
            file[f"frames_{number}"] = file[f"entry_{number}/counts"] = frame
            zarr.create_array(f"run_{number}/a.zarr", data=frame, chunks=(2, 5))
    Path("run_notes").mkdir()
    for pattern in ["in.h5::/frames_*", "in.h5::entry_*/counts", "in.h5::entry_*", "run_*/a.zarr"]:
        assert_reads(pattern, values)


def test_a_real_name_wins():
    with h5py.File("a*.h5", "w") as file:
        file["b*"], file["b1"], file["c[0:1]"], file["c"] = [1, 2], [3], [4, 5], [6, 7]
    save("a1.h5", np.zeros(3))
    assert_reads("a*.h5::b*", np.array([1, 2]))
    assert_reads("a*.h5::c[0:1]", np.array([4, 5]))
    assert_reads("a*.h5::c[0:1][1:]", np.array([5]))


def test_random_slices_of_a_split_scan():
    rng, values = np.random.default_rng(5), sample((60, 4, 3), "i2")
    save_parts(np.split(values, [7, 30]), chunks=(4, 2, 3))

    def pick(length):
        start, stop = sorted(rng.choice(length + 1, 2, replace=False))
        return rng.choice([":", f"{start}:{stop}", f"{start}::2", "::-1", f"{stop}::-3"])

    for shape in [(6, 10), (3, 4, 5), (60, 1), (2, 30), (5, 1, 12), (10, 2, 3)]:
        whole = values[::-1].reshape(*shape, 4, 3)
        select = ",".join(map(pick, whole.shape))
        options = [f"--scan-shape={','.join(map(str, shape))}", f"--select={select}"]
        expected = eval(f"whole[{select}]")
        assert_reads("part_*.h5[::-1]", expected, *options, f"--unit-size={rng.integers(1, 99)}")


def test_what_does_not_fit_is_named():
    save_parts([np.ones((2, 3, 4), "u2")] * 2)
    assert_refused("none_*.h5", "no file matches")
    assert_refused("part_*.h5::x*", "no dataset matches")
    assert "[0:3]" in start_copy("part_*.h5", "--scan-shape=3,1", status=1).stderr
    start_copy("part_*.h5", "--scan-shape=-1,-1", status=2)
    for odd, words in [(np.ones((2, 3, 5), "u2"), "(2, 3, 5)"), (np.ones((2, 3, 4)), "float64")]:
        save_parts([odd], first=3)
        assert_refused("part_*.h5", "part_3.h5", words)
    os.truncate("part_3.h5", 900)
    assert_refused("part_*.h5", "part_3.h5", "incomplete")
    expanded = run("run", "copy", "part_1.h5", "part_2.h5", "-o", OUT, status=2)
    assert "put it in quotes" in expanded.stderr


def test_what_is_no_pattern_gets_a_hint():
    os.mkdir("scan")
    tifffile.imwrite("scan/p_0.tif", sample((5, 6), "u2"))
    assert_refused("scan", "'FOLDER/*.tif'")
    assert_refused("scan/p_[0-3].tif", "wildcards of a pattern are * and ?")


def test_a_gap_in_the_numbers_is_one_warning():
    save_parts(sample((4, 2, 3)))
    os.remove("part_3.h5")
    stderr = start_copy("part_*.h5", ranks=2).stderr
    assert stderr.count("between part_2.h5 and part_4.h5") == 1


@pytest.mark.parametrize("count", [3, 20])
def test_every_part_is_in_the_fingerprint(count):
    save_parts(sample((count, 2, 3)))
    job = ["run", "sum", "part_*.h5", "-o", OUT]
    run(*job)
    os.utime("part_2.h5", (1, 1))
    assert "holds another job" in run(*job, status=1).stderr
    assert run("status", OUT, "--json").json["input_changed"]


@pytest.mark.parametrize("name", ["in.npy", "in.tif", "part_*.npy", "in.h5::/data"])
@pytest.mark.parametrize("role", ["input", "flags"])
def test_a_slice_is_in_the_fingerprint(name, role):
    values = np.zeros((8, 100, 100), "u2")
    values[3:] = 1
    np.save("in.npy", values)
    np.save("half.npy", values[:4])
    tifffile.imwrite("in.tif", values, photometric="minisblack")
    with h5py.File("in.h5", "w") as file:
        file["data"] = values
    for number, frame in enumerate(values):
        np.save(f"part_{number}.npy", frame)
    job = ["run", "sum", "-o", OUT, *(["half.npy", "--flags"] if role == "flags" else [])]
    run(*job, name + "[0:4]")
    assert "slice was" in run(*job, name + "[::2]", status=1).stderr


def test_a_refusal_names_no_option_that_was_not_given():
    save_parts(sample((3, 2, 3), "u2"))
    job = ["run", "sum", "part_*.h5", "-o", OUT]
    run(*job, "--absent=skip", "--invalid=7")
    save_parts(sample((1, 2, 3), "u2"), first=4)
    refusal = run(*job, "--absent=skip", "--invalid=8", status=1).stderr
    assert "shape was (3, 2, 3) and is now (4, 2, 3)" in refusal
    assert "read with --invalid 7, and now with --invalid 8" in refusal
    assert not any(option in refusal for option in ["--select", "--mask", "--values"])


def test_side_and_aligned_inputs_and_masks_are_named_alike():
    values, other = sample((12, 5), "i2"), sample((12, 2), "i2", 1)
    mask, dark = np.arange(12) % 5 > 0, np.arange(5)
    for name, array in [("data", values), ("other", other), ("mask", mask)]:
        save_parts(np.split(array, 3), name + "_{}.h5")
    np.save("darks.npy", [0 * dark, dark])
    options = ["--join=concat", "--scan-shape=3,4", "--mask=mask_*.h5", "--other=other_*.h5"]
    trial.run("rows", "data_*.h5", *options, "--dark=darks.npy[1]", ranks=3)
    values, mask, other = values.reshape(3, 4, 5), mask.reshape(3, 4), other.reshape(3, 4, 2)
    check(expect_rows(values, mask=mask, dark=dark, other=other))


def test_thousands_of_files_with_few_descriptors_and_one_survey():
    count = 3000
    for number in range(count):
        np.save(f"f_{number}.npy", np.full((2, 3), number, "u2"))
    limited = ["bash", "-c", 'ulimit -n 256 && exec strace -f -e openat -o "opened.$$" "$@"', "-"]
    found = compute("sum", "f_*.npy", "--signal-axes=1,2", ranks=3, prefix=limited)
    np.testing.assert_array_equal(found["map"], 6 * np.arange(count))
    logs = [path.read_text().splitlines() for path in Path().glob("opened.*")]
    opened = sorted(
        len({it.split('"')[1].split("/")[-1] for it in log if '.npy"' in it}) for log in logs
    )
    assert opened[0] <= opened[1] < opened[2] == count


@pytest.mark.parametrize("signal", ["data_000001", None])
def test_a_master_is_all_its_parts(signal):
    frames = save_master(signal=signal)[1].filled(GAP)
    assert_reads("scan_master.h5", frames, ranks=2)
    assert_reads("scan_master.h5::/entry/data[2:8]", frames[2:8])
    assert_reads("scan_master.h5::/entry/data/data_000002", frames[4:8])
    os.remove("scan_data_000002.h5")
    assert_refused("scan_master.h5", "scan_data_000002.h5", "missing")


@pytest.mark.parametrize("second", ["alike", "flipped", "other units"])
def test_the_parts_coordinates_are_joined_or_compared(second):
    for number, times in enumerate([[0, 1, 2], [5, 7]]):
        is_odd = second != "alike" and number == 1
        units = (
            "days since 2001-01-01"
            if is_odd and second == "other units"
            else "days since 2000-01-01"
        )
        latitudes = [20.0, 10.0] if is_odd and second == "flipped" else [10.0, 20.0]
        axes = {
            "time": ("time", times, {"units": units}),
            "lat": ("lat", latitudes, {"bounds": "edges"}),
        }
        arrays = {
            "sst": (("time", "lat"), sample((len(times), 2))),
            "edges": (("lat", "end"), np.eye(2)),
        }
        xr.Dataset(arrays, axes).to_netcdf(f"sst_{number}.nc", engine="h5netcdf")
    run("run", "sum", "sst_*.nc[1:]", "--join=concat", "--select=::-1", "-o", OUT, ranks=2)
    with h5py.File(OUT) as file:
        later = 366 if second == "other units" else 0
        assert file["results/map"].dims[0][0][...].tolist() == [later + 7, later + 5, 2, 1]
        assert file["time"].attrs["units"] == "days since 2000-01-01"


def test_axes_that_were_not_joined_keep_their_names():
    save_parts(sample((2, 3, 4, 5)))
    with h5py.File("part_1.h5", "r+") as file:
        file["energy"] = np.arange(5.0)
        file["energy"].make_scale()
        file["data"].dims[2].attach_scale(file["energy"])
        file["data"].attrs["units"] = "counts"
    compute("sum", "part_*.h5::data[..., 1:]", "--scan-shape=2,3", "--select=...,::2")
    with h5py.File(OUT) as file:
        assert file["energy"][()].tolist() == [1, 3]
        assert file["results/total"].attrs["units"] == "counts"


def test_inspect_and_plan_describe_the_scan():
    save_master(8, planned=12)
    found = run("inspect", "scan_master.h5", "--scan-shape=3,4", "--json").json
    assert found["default"] == "/entry/data"
    assert (found["input"]["shape"], found["input"]["parts"]) == ([3, 4, 6, 8], 3)
    inspected = run("inspect", "scan_master.h5").stdout
    planned = run("plan", "sum", "scan_master.h5", "--absent=skip").stdout
    for text in [inspected, planned]:
        for words in ["(12, 6, 8)", "3 part(s)", "pixel mask", "gap value", "scan_data_000003.h5"]:
            assert words in text
    (listed,) = run("inspect", "scan_data_*.h5", "--json").json["arrays"]
    assert (listed["shape"], listed["layout"]) == ([8, 6, 8], "joined")
