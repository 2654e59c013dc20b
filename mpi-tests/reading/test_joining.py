"""The order, the coordinates and the validity of a joined array's parts."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from inputs import assert_reads, assert_refused, sample, start_copy
from job_files import OUT, save
from launch import run
from oracles import xr
from results import compute
from scans import save_master, save_parts


def part(times, seed=0, **attributes):
    axes = {"time": ("time", times, attributes), "y": [1.5, 2.5], "x": [7, 8, 9]}
    return xr.DataArray(sample((len(times), 2, 3), seed=seed), axes, ["time", "y", "x"], name="v")


def copied(pattern, *options, **launch):
    start_copy(pattern, *options, **launch)
    return xr.load_dataset(OUT, group="entry/data")["data"]


def combined(pattern):
    parts = [xr.load_dataset(it)["v"] for it in sorted(Path().glob(pattern))]
    return xr.concat(parts, "time").sortby("time")


def assert_same(found, wanted):
    xr.testing.assert_equal(found, wanted.transpose(*found.dims))


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian", "all_leap"])
def test_times_are_brought_to_one_epoch_and_give_the_order(calendar):
    for name, times, units in [
        ("a", [0, 1], "days since 1904-03-01"),
        ("b", [0, 6, 12], "hours since 1900-02-28 06:00"),
        ("c", [0.5, 1.25], "days since 1901-01-01T00:00:30"),
    ]:
        part(times, ord(name), units=units, calendar=calendar).to_netcdf(f"{name}.nc")
    found, wanted = copied("?.nc::/v", ranks=2), combined("?.nc")
    np.testing.assert_array_equal(found, wanted)
    late = np.array(found.time.values - wanted.time.values, "m8[ns]")
    assert (abs(late) < np.timedelta64(1, "ms")).all()


def test_nanoseconds_stay_exact():
    start = np.datetime64("1990-01-01", "ns")
    steps = [[0, 86400 * 10**9], [10**18 + 1, 10**18 + 2], [10**18 + 3, 10**18 + 1000]]
    for number, own in enumerate(steps):
        part(start + np.array(own, "m8[ns]"), number).to_netcdf(f"p{-number % 3}.nc")
    assert_same(copied("p?.nc::/v"), combined("p?.nc"))


def test_parts_are_turned_and_keep_their_further_coordinates():
    whole = part([30, 20, 10, 0]).assign_coords(
        run=("time", list("abcd")),
        dose=("time", [0.5, 1, 2, 4]),
        height=(("time", "y"), sample((4, 2), "f8")),
    )
    whole[2:].to_netcdf("a.nc")
    whole[:2, ::-1].transpose("x", "time", "y").to_netcdf("b.nc")
    assert_same(copied("?.nc::/v"), whole)
    assert_same(copied("?.nc::/v", "--select=1:,::-1,::2", ranks=2), whole[1:, ::-1, ::2])


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_stacked_parts_get_their_single_times_as_an_axis(suffix):
    whole = part(np.array(["2001-01-01", "2001-02-01T06", "2001-03-01"], "M8[ns]"))
    for name, one in zip("cab", whole, strict=True):
        if suffix == "nc":
            one.to_netcdf(f"{name}.nc")
        else:
            one.to_zarr(f"{name}.zarr", consolidated=False)
    assert_same(copied(f"?.{suffix}::/v"), whole)


def test_an_overlap_is_refused_unless_each_part_counts_anew():
    def write(first, second, **attributes):
        parts = [part(first, 1, **attributes), part(second, 2, **attributes)]
        for number, one in zip([9, 10], parts, strict=True):
            one.to_netcdf(f"p{number}.nc")
        return np.concatenate(parts)

    dated = {"units": "days since 2001-01-01"}
    for times, attributes in [([1, 2], {}), ([1, 2], dated), ([0, 1], dated)]:
        both = write([0, 1], times, **attributes)
        assert_refused("p*.nc::/v", "p9.nc", "p10.nc", "overlap along 'time'", "[...]")
        assert_reads("p*.nc::/v[...]", both)
    assert_reads("p*.nc::/v", both.reshape(2, 2, 2, 3), "--join=stack")
    both = write([0, 1, 2], [0, 1])
    found = copied("p*.nc::/v")
    np.testing.assert_array_equal(found, both)
    assert found.file_number.values.tolist() == [9, 9, 9, 10, 10]


def test_parts_that_mean_other_things_are_refused():
    first, second = part([0, 1], units="days since 2001-01-01"), part([2], units="days since 2001")
    first.assign_attrs(units="K").to_netcdf("p1.nc")
    for odd, cause in [
        (second.assign_attrs(units="degC"), "'degC', but an earlier part's in 'K'"),
        (second.assign_coords(y=[1.5, 3.5]), "axis 'y' has other values"),
        (part([2], units="days since 2001-01-01", calendar="noleap"), "noleap"),
        (part([2], units="m"), "its 'time' is in 'm'"),
    ]:
        odd.to_netcdf("p2.nc")
        assert_refused("p?.nc::/v", "p2.nc", cause, "[...]")
        assert_reads("p?.nc::/v[...]", np.concatenate([first, odd]))
    first[:, 0].to_netcdf("p1.nc")
    part([2, 3], units="days since 2001-01-01")[:, 0].to_netcdf("p2.nc")
    assert_refused("p?.nc::/v", "--join concat")


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        (["t_-10.0", "t_-2.5", "t_0", "t_2.25", "t_2.5"], [-10, -2.5, 0, 2.25, 2.5]),
        (["scan-08", "scan-09", "scan-11"], [8, 9, 11]),
        (["v1.9", "v1.10"], [9, 10]),
        (["jan", "feb", "mar", "apr"], [1, 2, 3, 4]),
    ],
)
def test_the_numbers_in_names_give_the_order_and_a_coordinate(names, numbers):
    frames = sample((len(names), 2, 3))
    for name, frame in zip(names, frames, strict=True):
        np.save(f"{name}.npy", frame)
    found = copied("*.npy")
    np.testing.assert_array_equal(found, frames)
    assert found[found.dims[0]].values.tolist() == numbers


def test_a_job_on_parts_in_another_order_is_another_job():
    for name, times in zip("abc", [0, 2, 1], strict=True):
        part([times], times).to_netcdf(f"{name}.nc")
    run("run", "sum", "?.nc::/v[:][...]", "-o", OUT)
    assert "arrangement" in run("run", "sum", "?.nc::/v[:]", "-o", OUT, status=1).stderr


def test_each_master_has_its_own_pixel_mask():
    _, frames = save_master()
    for name in "ab":
        shutil.copy("scan_master.h5", f"{name}_master.h5")
    both, job = np.ma.concatenate([frames, frames]), ["?_master.h5", "--signal-axes=1,2"]
    np.testing.assert_array_equal(compute("sum", *job)["map"], both.sum((1, 2)), strict=True)
    with h5py.File("b_master.h5", "a") as file:
        mask = file["entry/instrument/detector/detectorSpecific/pixel_mask"]
        mask[0, 1], mask[4, 5] = 1, 0
    both[10:, 0, 1], both[10:, 4, 5] = np.ma.masked, frames.data[:, 4, 5]
    np.testing.assert_array_equal(compute("sum", *job, ranks=2)["map"], both.sum((1, 2)))
    found = compute("sum", *job, "--select=::3,::-1,1::2")
    np.testing.assert_array_equal(found["map"], both[::3, ::-1, 1::2].sum((1, 2)))
    run("run", "copy", *job, "-o", "copy.h5")
    found = compute("sum", "copy.h5::/results/data", "--signal-axes=1,2")
    np.testing.assert_array_equal(found["map"], both.sum((1, 2)))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("join", ["concat", "stack"])
def test_positions_that_earlier_jobs_left_out_stay_out(join, dtype):
    values = sample((3, 4, 5), dtype)
    values[:, 0, 0] = 255
    kept = np.array([[1, 1, 1, 1], [1, 0, 0, 1], [0, 1, 1, 1]], bool)
    Path("out").mkdir()
    for number in range(3):
        save("in.h5", values[number])
        save("keep.h5", kept[number])
        run("run", "copy", "in.h5", "--mask=keep.h5", "-o", f"out/{number}.h5")
    job = ["out/*.h5::/results/data", f"--join={join}"]
    found = compute("stats", *job, ranks=2)
    np.testing.assert_allclose(found["mean"], values[kept].mean(0), rtol=1e-6)
    with h5py.File(OUT) as file:
        np.testing.assert_array_equal(file["status"][()].ravel() == 1, kept.ravel())
    run("run", "copy", *job, "-o", "copy.h5")
    found = compute("sum", "copy.h5::/results/data")
    np.testing.assert_array_equal(found["total"], values[kept].sum(0))
    found = compute("sum", *job, "--signal-axes=" + ("0,1" if join == "stack" else "0"))
    np.testing.assert_array_equal(found["map"], values[kept].sum(0))


@pytest.mark.parametrize("first", [{}, {"_FillValue": np.int16(3), "scale_factor": 2.0}], ids=str)
def test_parts_that_declare_different_values_stay_right_in_a_copy_and_as_a_mask(first):
    stored = np.arange(12, dtype="i2").reshape(2, 2, 3)
    save_parts(stored)
    for number, attributes in [(1, first), (2, {"_FillValue": np.int16(7), "add_offset": 0.5})]:
        with h5py.File(f"part_{number}.h5", "a") as file:
            file["data"].attrs.update(attributes)
    wanted = stored * np.array([first.get("scale_factor", 1), 1])[:, None, None].astype("f8")
    wanted[1] += 0.5
    wanted[np.isin(stored, [first.get("_FillValue", 7), 7])] = np.nan
    np.testing.assert_array_equal(copied("part_*.h5"), wanted)
    shutil.copy(OUT, "copy.h5")
    found = compute("sum", "copy.h5::/results/data")
    np.testing.assert_array_equal(found["map"], np.nansum(wanted, 2))
    save("ones.h5", np.ones((2, 2, 3, 1)))
    assert compute("sum", "ones.h5", "--mask=part_*.h5")["total"] == (wanted > 0).sum()
