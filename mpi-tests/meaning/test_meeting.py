"""Masks, aligned inputs and side inputs meet the input by axis name and coordinate."""

import os

import numpy as np
import pytest
import trial
from inputs import sample
from job_files import OUT, read
from launch import run
from oracles import xr
from results import compute

SHAPE = {"t": 3, "y": 4, "x": 4}
COORDINATES = {"t": [0.0, 1, 2], "y": [10.1, 20.2, 30.3, 40.4], "x": [-3, -2, -1, 0]}


def labelled(dims, seed=0, dtype="f8"):
    values = sample([SHAPE[it] for it in dims], dtype, seed)
    return xr.DataArray(values, {it: COORDINATES[it] for it in dims}, list(dims))


def save(name, array, **encoding):
    array.to_dataset(name="v").to_netcdf(f"{name}.nc", encoding={"v": encoding})
    return f"{name}.nc::/v"


def turned(array):
    """With all its axes in the opposite order, and `y` falling."""
    return array.transpose(*array.dims[::-1]).isel(y=slice(None, None, -1))


def refusal(*args):
    return run("run", *args, "-o", OUT, "--overwrite", status=1).stderr


@pytest.mark.parametrize("select", [":,:,:", "1:,::-2,1:"])
def test_masks_and_flags_are_turned_to_fit(select):
    data, keep, flags = labelled("tyx"), labelled("yx", 1, "b1"), labelled("tyx", 2, "b1")
    job = ["sum", save("in", data), f"--select={select}"]

    def cut(array):
        return array[eval(f"np.s_[{select}]")]

    mask = save("keep", turned(keep.astype("u1")), chunksizes=(3, 2))
    found = compute(*job, "--signal-axes=1,2", "--signal-mask", mask)
    np.testing.assert_array_equal(found["map"], cut(data.where(keep)).sum(["y", "x"]))
    found = compute(*job, "--signal-axes=0", "--mask", mask, ranks=2)
    np.testing.assert_array_equal(found["total"], cut(data.where(keep)).sum(["y", "x"]))
    found = compute(*job, "--signal-axes=1,2", "--flags", mask)
    np.testing.assert_array_equal(found["map"], cut(data.where(~keep)).sum(["y", "x"]))
    found = compute(*job, "--flags", save("flags", turned(flags.astype("u1"))))
    np.testing.assert_array_equal(found["map"], cut(data.where(~flags)).sum("x"))


def test_a_mask_of_other_axes_is_refused_with_the_option_for_it():
    job = ["sum", save("in", labelled("tyx")), "--mask"]
    assert "with --signal-axes" in refusal(*job, save("hits", labelled("t")))
    assert "use --signal-mask" in refusal(*job, save("land", labelled("yx")), "--signal-axes=1,2")


def test_a_large_packed_array_is_turned_piece_by_piece():
    axes = {"y": np.arange(70_000) / 7, "x": np.arange(9)}
    data = xr.DataArray(sample((70_000, 9), "f8"), axes)
    other = turned(xr.DataArray(sample((70_000, 9), "f8", 1), axes))
    packing = {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -1, "chunksizes": (4, 999)}
    job = ["copy", save("in", data), "--select=1::2", "--flags"]
    found = compute(*job, save("flags", (other > 20).astype("i4")))["data"]
    np.testing.assert_array_equal(found, data.where(other.sortby("y") <= 20)[1::2])
    save("other", other, **packing)
    trial.run("rows", job[1], "--select=3::50", "--other=other.nc::/v", "--overwrite")
    np.testing.assert_array_equal(read()["other"], other.sortby("y").T[3::50])


@pytest.mark.parametrize("dims", ["tyx", "yt", "ty"])
def test_aligned_and_side_inputs_are_turned_to_fit(dims):
    data, other, dark = labelled("tyx"), labelled(dims, 1), labelled("x", 2)
    others = ["--other", save("other", turned(other)), "--dark", save("dark", dark)]
    trial.run("rows", save("in", data), *others)
    straight = read()
    np.testing.assert_array_equal(straight["other"], other.transpose("t", "y", ...))
    save("dark", dark[::-1])
    trial.run("rows", "in.nc::/v", *others, "--overwrite")
    np.testing.assert_array_equal(read()["scaled"], straight["scaled"])


def test_darks_and_flats_have_frames_of_their_own():
    data, darks, flats = labelled("tyx"), labelled("tyx", 1) - 30, labelled("tyx", 2)
    darks = darks.assign_coords(t=[7.0, 8, 9])
    stacks = ["--darks", save("darks", darks), "--flats", save("flats", turned(flats))]
    found = compute("flat-field", save("in", data), *stacks)["data"]
    wanted = (data - darks.mean("t")) / (flats.mean("t") - darks.mean("t"))
    np.testing.assert_allclose(found, wanted, rtol=1e-12)
    found = compute("masks", "in.nc::/v", "--masks", save("masks", turned(darks)))["intensity"]
    np.testing.assert_allclose(found, xr.dot(data, darks.rename(t="mask"), dim=["y", "x"]))


def test_ordinary_masks_are_taken():
    times = np.array(["2001-01-01", "2001-01-02", "2001-01-04"], "M8[ns]")
    data = labelled("tyx").assign_coords(t=times)
    keep = labelled("ty", 1, "b1").astype("u1").assign_coords(t=times)
    other_epoch = keep.copy()
    other_epoch.t.encoding = {"units": "hours since 1970-01-01", "dtype": "f8"}
    alike = [
        other_epoch,
        keep.assign_coords(y=keep.y.astype("f4")),
        keep.assign_coords(y=keep.y.astype("f4").astype("f8")),
        keep.rename(y="row").assign_coords(row=[5, 6, 7, 9]),
        keep.rename(y="latitude")[:, ::-1],
        xr.DataArray(keep.values, dims=["dim_1", "dim_0"]),
        keep.drop_vars(["t", "y"]),
    ]
    save("in", data)
    for mask in alike:
        found = compute("sum", "in.nc::/v", "--mask", save("keep", mask))
        np.testing.assert_array_equal(found["total"], data.where(keep).sum(["t", "y"]))


def test_what_does_not_fit_is_refused_until_the_user_says_how():
    data, keep = labelled("tyx"), labelled("yx", 1, "b1").astype("u1")
    job = ["sum", save("in", data), "--signal-axes=1,2", "--signal-mask"]
    wanted = data.where(keep).sum(["y", "x"])
    for mask, cause in [
        (keep.assign_coords(y=keep.y + 0.1), "axis 'y' has other values"),
        (keep.assign_coords(x=[-2, -3, -1, 0]), "-2 against -3 at index 0"),
        (keep.drop_vars("y").rename(y="t"), "axis 't' would lie along the input's axis 'y'"),
    ]:
        told = refusal(*job, save("keep", mask))
        assert cause in told and "[...]" in told, told
        np.testing.assert_array_equal(compute(*job, "keep.nc::/v[...]")["map"], wanted)
    save("keep", keep.pad(y=1, constant_values=0).assign_coords(y=np.arange(6)))
    np.testing.assert_array_equal(compute(*job, "keep.nc::/v[1:5][...]")["map"], wanted)


def test_times_that_differ_by_a_nanosecond_or_in_calendar_are_refused():
    def at(times, **attributes):
        return labelled("ty").assign_coords(t=("t", times, attributes))

    start, units = 10**18, "nanoseconds since 1970-01-01"
    job = ["sum", save("in", at(start + np.arange(3), units=units)), "--flags"]
    assert "other values" in refusal(*job, save("f", at(start + np.arange(1, 4), units=units)))
    other = at(start + np.arange(3), units=units, calendar="noleap")
    assert "calendars differ" in refusal(*job, save("f", other))


@pytest.mark.parametrize("first", [[], ["--scan-shape=2,3"], ["--select=::-1"]], ids=str)
def test_hits_of_an_earlier_job_fit_their_input(first):
    frames = sample((6, 4, 4), "u2") * np.array([1, 0, 0, 1, 1, 0], "u2")[:, None, None]
    for number, frame in enumerate(frames, 5):
        np.save(f"f_{number}.npy", frame)
    save("in", xr.DataArray(frames, {"t": np.arange(6) / 3}, ["t", "y", "x"]))
    for name in ["f_*.npy", "in.nc::/v"]:
        job = [name, "--signal-axes=-2,-1"]
        run("run", "sum", *job, *first, "-o", "hits.h5", "--overwrite")
        found = compute("stats", *job, "--scan-shape=2,3", "--mask=hits.h5::/results/map")
        np.testing.assert_allclose(found["mean"], frames[[0, 3, 4]].mean(0))


def test_series_that_lack_different_files_are_refused():
    for number in range(7):
        for name in "ab":
            np.save(f"{name}_{number}.npy", np.full((2, 2), number % 2, "u2"))
    os.remove("a_2.npy")
    os.remove("b_4.npy")
    assert "files have other numbers" in refusal("sum", "a_*.npy", "--flags=b_*.npy")
    for shape in ["2,3", "-1,2"]:
        assert "between a_1.npy and a_3.npy" in refusal("sum", "a_*.npy", f"--scan-shape={shape}")
    assert compute("sum", "a_*.npy[0:]", "--scan-shape=2,3")["map"].shape == (2, 3, 2)
    os.rename("b_2.npy", "b_4.npy")
    np.testing.assert_array_equal(compute("sum", "a_*.npy", "--flags=b_*.npy")["total"], [0, 0])


def test_series_whose_frames_count_anew_in_each_file_are_compared_by_their_numbers():
    for name in ["a_1", "a_2", "a_4", "b_1", "b_3", "b_4"]:
        save(name, labelled("tyx"))
    assert "files have other numbers" in refusal("sum", "a_*.nc::/v", "--flags=b_*.nc::/v")


def test_a_job_on_a_turned_array_is_another_job():
    data = labelled("tyx")
    # The first values of the flags, which the fingerprint samples, are the same either way.
    flags = xr.zeros_like(data, "u1")
    flags[1, 0] = 1
    save("flags", flags[:, ::-1], chunksizes=(1, 4, 4))
    job = ["run", "sum", save("in", data), "-o", OUT, "--flags"]
    run(*job, "flags.nc::/v[:][...]")
    assert "arrangement" in run(*job, "flags.nc::/v[:]", status=1).stderr
