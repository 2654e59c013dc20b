"""What `by` takes as labels, and what the axis of the groups becomes. Oracles: NumPy and xarray."""

import h5py
import numpy as np
import pandas as pd
import pytest
import shardwise as sw
import tifffile
import xarray
import zarr
from launch import run
from numpy.testing import assert_allclose, assert_array_equal
from xarray import DataArray

RNG = np.random.default_rng(7)
DATA = RNG.integers(0, 100, (4, 6, 3))
NUMBERS = RNG.integers(-1, 3, (4, 6)) * 10
WORDS = np.array(["pump on", "off", "dünn", "off"])[NUMBERS // 10]
AXES = {"y": np.arange(4.0) + 5, "x": np.arange(6.0) * 2}
SCAN = DataArray(DATA, AXES, ("y", "x", "e"), name="data")


def check(result, labels, data=DATA, name="group", valid=True):
    """`labels` and `valid` are broadcast over the positions of `data`."""
    labels, valid = (np.broadcast_to(it, data.shape[:-1]) for it in (labels, valid))
    total, groups = result.to_xarray()["total"], np.unique(labels[valid])
    assert total.dims[0] == name and total[name].values.tolist() == groups.tolist()
    assert_array_equal(total, [data[(labels == it) & valid].sum(0) for it in groups])
    assert total.positions_done.values.tolist() == [((labels == it) & valid).sum() for it in groups]
    assert result.masked == (~valid).sum()


def sums(by, input=DATA, **options):
    return sw.run("sum", input, by=by, **options)


def test_labels_in_files_of_every_kind():
    with h5py.File("in.h5", "w") as file:
        file["data"], file["entry/grain"], file["on"] = DATA, NUMBERS, NUMBERS > 0
        file["any"], file["fixed"] = WORDS.astype(object), np.char.encode(WORDS)
        file["huge"] = np.uint64(2**64 - 50) + (NUMBERS + 10).astype("u8")
        file["floats"] = np.where(NUMBERS == 10, np.nan, NUMBERS).astype("f4")
        file.create_dataset("filled", data=NUMBERS, chunks=(3, 4)).attrs["_FillValue"] = -10
        file["blank"] = np.where(WORDS == "off", "", WORDS).astype(object)
        huge = file["huge"][...]
    for name, labels, valid in [
        ("entry/grain", NUMBERS, True),
        ("on", NUMBERS > 0, True),
        ("any", WORDS, True),
        ("fixed", WORDS, True),
        ("huge", huge, True),
        ("floats", NUMBERS, NUMBERS != 10),
        ("filled", NUMBERS, NUMBERS != -10),
        ("blank", WORDS, WORDS != "off"),
    ]:
        check(sums(f"::/{name}", "in.h5::/data"), labels, name=name.split("/")[-1], valid=valid)
    np.save("words.npy", WORDS.astype(">U7"))
    np.savez("words.npz", state=np.char.encode(WORDS))
    tifffile.imwrite("grains.tif", NUMBERS.astype("i2"))
    check(sums("words.npy"), WORDS)
    check(sums("words.npz::state"), WORDS, name="state")
    check(sums("grains.tif"), NUMBERS)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [2, 3])
def test_strings_in_zarr_as_arrays_and_as_coordinates(version):
    group = zarr.open_group("words.zarr", zarr_format=version)
    for name, dtype in {"fixed": "U7", "bytes": "S8", "any": str}.items():
        shards = {"shards": (6, 8)} if version == 3 else {}
        array = group.create_array(name, shape=(4, 6), chunks=(3, 4), dtype=dtype, **shards)
        array[...] = np.char.encode(WORDS) if name == "bytes" else WORDS
        found = sums(f"words.zarr::/{name}", select="1:,::-2")
        check(found, WORDS[1:, ::-2], DATA[1:, ::-2], name)
    SCAN.assign_coords(state=("x", WORDS[0])).to_zarr("in.zarr", zarr_format=version)
    check(sums("state", "in.zarr::/data"), WORDS[0], name="state")


def test_labels_meet_the_input_by_name_coordinate_or_length():
    grains = DataArray(NUMBERS, AXES, ("y", "x"), name="grain")
    check(sums(grains.T[::-1], SCAN), NUMBERS, name="grain")
    check(sums(grains[0], SCAN, select="y=6:8,x=2:8"), NUMBERS[0, 1:5], DATA[1:, 1:5], "grain")
    check(sums(NUMBERS[:, 0]), NUMBERS[:, :1])
    check(sums(NUMBERS[:1]), NUMBERS[:1])
    check(sums(NUMBERS, select="2"), NUMBERS[2], DATA[2])
    check(sums(NUMBERS.ravel(), DATA.reshape(24, 3), scan_shape=(4, 6)), NUMBERS)
    check(sums("grain", SCAN.assign_coords(grain=grains)), NUMBERS, name="grain")
    grains.copy(data=WORDS).T.to_netcdf("words.nc", engine="h5netcdf")
    check(sums("words.nc::/grain", SCAN), WORDS, name="grain")
    with pytest.raises(sw.InputError, match="its axis 'x' has other values"):
        sums(grains.assign_coords(x=AXES["x"] + 1), SCAN)


def test_labels_in_python_objects():
    rows, numbers, words = DATA.reshape(24, 3), NUMBERS.ravel(), WORDS.ravel()
    valid = np.arange(24) % 5 > 0
    gappy = [np.where(valid, it, None).tolist() for it in (numbers, words)]
    check(sums(WORDS.tolist()), WORDS)
    check(sums(np.ma.MaskedArray(numbers, ~valid), rows), numbers, rows, valid=valid)
    check(sums(np.ma.MaskedArray(words, ~valid), rows), words, rows, valid=valid)
    check(sums(gappy[0], rows), numbers, rows, valid=valid)
    check(sums(gappy[1], rows), words, rows, valid=valid)
    check(sums(pd.Series(gappy[0], dtype="Int64", name="n"), rows), numbers, rows, "n", valid)
    check(sums(pd.Series(gappy[1], name="state"), rows), words, rows, "state", valid)
    check(sums(pd.Categorical(gappy[1]), rows), words, rows, valid=valid)
    check(sums(pd.Index(numbers > 0), rows), numbers > 0, rows)
    earlier = sw.map(lambda it: int(it[0]) % 3, rows, "kinds.h5", mask=valid, workers=0)
    check(sums(earlier["result"], rows), rows[:, 0] % 3, rows, "result", valid)
    days = np.datetime64("2020-01-01", "ns") + numbers * np.timedelta64(1, "D")
    check(sums(DataArray(days, dims="t", name="day"), rows), days, rows, "day")


CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]
AS_CFTIME = xarray.coders.CFDatetimeCoder(use_cftime=True)


def save_series(path, times, units, calendar):
    time = ("time", times, {"units": units, "calendar": calendar})
    values = RNG.integers(0, 100, (len(times), 2))
    DataArray(values, {"time": time}, ("time", "e"), name="v").to_netcdf(path, engine="h5netcdf")
    return xarray.load_dataarray(path, engine="h5netcdf", decode_times=AS_CFTIME)


def check_parts(input, series):
    for part in ("year", "season", "month", "day", "dayofyear", "hour"):
        expected = series.groupby(f"time.{part}").sum()
        total = sums(f"time.{part}", input, join="concat").to_xarray()["total"]
        assert (
            total.dims[0] == part and total[part].values.tolist() == expected[part].values.tolist()
        )
        assert_array_equal(total, expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("calendar", CALENDARS)
def test_parts_of_a_time_equal_xarrays_in_every_calendar(calendar):
    # They lie around a leap day that only some have, the year 0, and the change of 1582.
    starts = np.repeat([0, -115_900, -693_900, 36_400], 15)
    days = np.sort(starts + RNG.integers(0, 24 * 400, 60) / 24)
    days = np.union1d(days, np.arange(-115_862, -115_857))
    check_parts("in.nc", save_series("in.nc", days, "days since 1900-01-01 06:00", calendar))


def test_parts_of_a_joined_time_whose_files_have_their_own_epochs():
    steps, parts = np.arange(30) * 173, []
    for year, unit, times in [(2003, "hours", steps), (2004, "days", steps / 24)]:
        parts.append(save_series(f"in_{year}.nc", times, f"{unit} since {year}-05-01", "noleap"))
    check_parts("in_*.nc", xarray.concat(parts, "time"))
    series = parts[0].rename(time="when")
    check(sums(series.when.dt.month, series), series.when.dt.month.values, series.values, "month")


def test_patterns_and_each():
    for number in range(2):
        with h5py.File(f"scan_{number}.h5", "w") as file:
            rows = slice(2 * number, 2 * number + 2)
            file["data"], file["state"] = DATA[rows], WORDS[rows].astype(object)
            np.save(f"scan_{number}.npy", NUMBERS[rows])
    check(sums("::/state", "scan_*.h5::/data", join="concat"), WORDS, name="state")
    run("run", "sum", "scan_*.h5::/data", "--each", "--by={}.npy", "-o", "out_{}.h5")
    check(sw.open("out_scan_1.h5"), NUMBERS[2:], DATA[2:])


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_other_tools_and_jobs_know_the_axis_of_the_groups(output):
    sw.run("sum", SCAN, output, by=SCAN[..., 0].copy(data=WORDS).rename("state"))
    expected = DATA[WORDS == "off"].sum(0)
    if output.endswith("zarr"):
        tree = xarray.open_datatree(output, engine="zarr")
        assert_array_equal(tree["results/total"].sel(state="off"), expected)
    else:
        with xarray.open_dataset(output, group="entry/total", engine="h5netcdf") as own:
            assert_array_equal(own.total.sel(state="off"), expected)
    run("export", output, "--result=total", "--select=state=off", "-o", "off.npy")
    assert_array_equal(np.load("off.npy"), expected)
    run("preview", output, "--result=total", "-o", "all.png")
    again = sw.run("copy", sw.open(output)["total"], select={"state": "off"})
    assert_array_equal(again["data"], expected)


def test_labels_are_part_of_the_job():
    np.save("in.npy", DATA)
    np.save("labels.npy", NUMBERS)
    job = ["sum", "in.npy", "-o", "out.h5"]
    planned = run("plan", *job, "--by=labels.npy").stdout
    assert "4 groups, from group -10 to group 20" in planned and "(4, 3)" in planned
    run("run", *job, "--by=labels.npy")
    check(sw.run("sum", "in.npy", "out.h5", by=NUMBERS.astype("f4")), NUMBERS)
    assert "--by was" in run("run", *job, status=1).stderr
    np.save("labels.npy", NUMBERS[::-1])
    assert "labels of --by have changed" in run("run", *job, "--by=labels.npy", status=1).stderr
    with h5py.File("own.h5", "w") as file:
        file["labels"] = NUMBERS
    with pytest.raises(sw.Error, match="own.h5"):
        sw.run("sum", "in.npy", "own.h5", by="own.h5::/labels", overwrite=True)


def test_labels_that_do_not_fit_the_memory_are_refused_before_they_are_read():
    with h5py.File("in.h5", "w") as file:
        for name, shape in {"data": (10**9, 1), "labels": (10**9,)}.items():
            file.create_dataset(name, shape, "u1", chunks=(10**6, 1)[: len(shape)])
    job = ["in.h5::/data", "--by=::/labels", "--absent=fill", "--max-memory=500M"]
    assert "reading the labels needs at least 3." in run("plan", "sum", *job, status=1).stderr


@pytest.mark.parametrize(
    ("by", "options", "message"),
    [
        (NUMBERS[:, :5], {}, r"labels have shape \(4, 5\), but must have .* \(4, 6\)"),
        (np.arange(7), {}, r"labels have shape \(7,?\)"),
        (np.arange(4), {"input": np.ones((4, 4, 2))}, "in several ways"),
        (NUMBERS + 0.5, {}, "labels must be whole numbers or strings"),
        (NUMBERS * np.nan, {}, "no selected position has a label"),
        ([None] * 4, {}, "no selected position has a label"),
        ([1, "a", 2, 3], {}, "all integers or all strings"),
        ("time.month", {}, "no time axis 'time': its coordinates are y, x"),
        ("x.month", {}, "'x' is no time axis"),
        ("x.week", {}, "the parts of a time are year, season"),
        ("grain", {}, "no such file, and the input has no such coordinate"),
        ("x", {"signal_axes": "x,e"}, "the axis 'x', which is a signal axis"),
        ("x", {"process": "copy"}, "nothing to group"),
        ("x", {"process": "copy", "then": sw.Step("copy", signal_axes="y")}, "nothing to group"),
    ],
)
def test_bad_labels_are_refused_before_any_work(by, options, message, tmp_path):
    with pytest.raises(sw.Error, match=message):
        sw.run(**{"process": "sum", "input": SCAN, "output": "out.h5", **options}, by=by)
    assert not list(tmp_path.glob("out.h5*"))


def test_labels_serve_every_stage_that_has_their_axes():
    labels, valid = np.where(NUMBERS[0] == 0, np.nan, NUMBERS[0]), NUMBERS[0] != 0
    across = sw.Step("sum", signal_axes="y")
    result = sw.run("copy", SCAN, "late.h5", signal_axes="x", then=across, by=labels)
    check(result, NUMBERS[0, :, None], DATA.transpose(1, 2, 0), valid=valid[:, None])
    with pytest.raises(sw.RefusedError, match="labels of by have changed"):
        sw.run("copy", SCAN, "late.h5", signal_axes="x", then=across, by=labels[::-1])
    both = sw.run("sum", SCAN, by=NUMBERS[0], then=sw.Step("stats", signal_axes="y")).to_xarray()
    masks = [NUMBERS[0] == it for it in both.group.values]
    assert_array_equal(both.sum_total, [DATA[:, it].sum((0, 1)) for it in masks])
    assert_allclose(both["mean"], [DATA.sum(2)[:, it].mean(1) for it in masks])
