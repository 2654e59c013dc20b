"""`select` takes labels and ranges of them, as xarray's `sel` does."""

from datetime import date, datetime, timedelta, timezone
from importlib import import_module

import h5py
import numpy as np
import pytest
import shardwise as sw
from job_files import read
from launch import run
from oracles import xr

HERE = {"workers": 0}


def along(labels):
    values = np.arange(2.0 * len(labels)).reshape(-1, 2)
    return xr.DataArray(values, {"t": labels}, ("t", "x"), "v")


def dated(calendar="standard", freq="6h", periods=3000, start="2011-11-01"):
    uses_cftime = calendar != "standard"
    return along(
        xr.date_range(start, None, periods, freq, calendar=calendar, use_cftime=uses_cftime)
    )


def saved(array, name="in", **encoding):
    array.to_netcdf(f"{name}.nc", encoding={"t": encoding})
    return f"{name}.nc::/v"


def selected(source, select):
    (result,) = sw.run("copy", source, "out.h5", select=select, overwrite=True, **HERE).values()
    return result[...]


def assert_selects(source, select, expected):
    assert expected.size > 0
    np.testing.assert_array_equal(selected(source, select), expected.values, strict=True)


def assert_as_xarray(array, *all_labels, source=None):
    for labels in all_labels:
        assert_selects(source or array, {"t": labels}, array.sel(t=labels))


def refusal(source, select):
    with pytest.raises((sw.InputError, sw.UsageError)) as raised:
        selected(source, select)
    return str(raised.value)


@pytest.mark.parametrize("calendar", ["standard", "julian", "noleap", "all_leap", "360_day"])
def test_a_partial_date_is_its_whole_period(calendar):
    array = dated(calendar)
    # Such a float is a little off most of these times.
    source = saved(array, units="days since 0001-01-01 00:20", calendar=calendar, dtype="f8")
    ranges = [slice("2012", "2012"), slice("2012-02", "2013-02-28"), slice(None, "2011-12-30T06")]
    objects = [array.t.values[7], slice(array.t[5], array.t[900], 4)]
    if calendar == "standard":
        source = saved(array, units="days since 1800-01-01 00:20", dtype="f8")
    assert_as_xarray(array, "2012-02", "2012-03-01", *ranges, *objects, source=source)
    assert_selects(array, {"t": "2012-03-01 06:00"}, array.sel(t="2012-03-01")[1])
    assert "nearest are 2012-03-01 and 2012-03-01T06:00" in refusal(array, "t=2012-03-01T05:59")


def test_a_date_drops_its_axis_unless_it_is_coarser_than_that():
    assert_as_xarray(dated(freq="D", periods=99), "2012-01-15", "2012-01-15T00", "20120115")
    assert_as_xarray(dated(freq="D", periods=99, start="2011-11-01T12"), "2012-01-15")
    assert_as_xarray(dated(freq="MS", periods=9), "2012-01", "2012/01/01")


def test_an_object_is_one_instant():
    array, pandas = dated(periods=400), import_module("pandas")
    day = pandas.Timestamp("2012-01-02")
    ends = [day, datetime(2012, 1, 2), np.datetime64("2012")]
    assert_as_xarray(array, day, *(slice(None, end) for end in ends))
    assert_selects(array, {"t": date(2012, 1, 2)}, array.sel(t=day))
    assert_selects(array, {"t": pandas.Period("2012-01")}, array.sel(t="2012-01"))
    in_paris = datetime(2012, 1, 2, 1, tzinfo=timezone(timedelta(hours=1)))
    assert_selects(array, {"t": in_paris}, array.sel(t=day))
    lead = along(pandas.timedelta_range(0, periods=9, freq="6h"))
    assert_as_xarray(
        lead, np.timedelta64(1, "D"), slice(timedelta(hours=5), pandas.Timedelta("1D"))
    )
    assert_selects(lead, "t=6h:1.5days", lead[1:7])


def test_times_of_day_keep_their_colons():
    array = dated(freq="30s", periods=300)
    for text, expected in {
        "2011-11-01T00:10:2011-11-01T01:00": array[20:122],
        "2011-11-01 00:10:30:2011-11-01T01:00:00:2": array[21:121:2],
        "2011-11-01T02:2011": array[240:],
        "2011-11-01T02:10:": array[260:],
        "2011-11-01T01:10:30+01:00": array[21],
        "2011-11-01T00:10:30Z:2011-11-01T00:11Z": array[21:24],
    }.items():
        assert_selects(array, f"t={text}", expected)


def test_numbers_match_as_they_are_typed():
    steps = np.arange(100) / 10
    single = along(steps.astype("f4"))
    assert_as_xarray(single, 7.1, np.float32(7.1), float(single.t[71]))
    assert_selects(single, {"t": slice(0.1, 7.1)}, single[1:72])
    summed = along(np.arange(100) * 0.1)
    assert_as_xarray(summed, slice(0.1, 0.4), slice(-np.inf, 2), slice(5, 1, -3), slice(None))
    # Three tenths are 0.30000000000000004 here, which xarray neither finds nor takes as an end.
    assert_selects(summed, {"t": 0.3}, summed[3])
    assert_selects(summed, {"t": slice(0.1, 0.3)}, summed[1:4])
    assert_as_xarray(along(2**60 + np.arange(5)), 2**60 + 1, slice(2**60 + 1, 2**60 + 3))
    assert_as_xarray(along([5, -1, 3, 3]), -1, 3, 5.0)


def test_joined_files_have_the_labels_of_all():
    array = along((np.arange(20) / 10).astype("f4"))
    saved(array[:10], "part_1"), saved(array[10:], "part_2")
    for source, select, expected in [
        ("part_*.nc::/v", "t=0.7:1.1", array[7:12]),
        ("part_*.nc::/v[t=0.7:1.1]", {"t": 1.1}, array[11]),
    ]:
        (result,) = sw.run("copy", source, select=select, join="concat", **HERE).values()
        np.testing.assert_array_equal(result[...], expected)


def test_falling_labels_take_a_range_in_either_order():
    array = along(np.arange(90.0, -91, -15))
    assert_as_xarray(array, slice(30, -30), slice(40, None), slice(None, 40), slice(-30, 30, -1))
    assert_selects(array, {"t": slice(-30, 30)}, array.sel(t=slice(30, -30)))
    falling = dated(periods=400)[::-1]
    assert_selects(falling, "t=2011-12:2012-01", dated().sel(t=slice("2011-12", "2012-01"))[::-1])


def test_texts_may_hold_commas_colons_and_quotes():
    texts = ["Paris, TX", "Fe:K", "St John's", 'a="b",\\', "12", "Zürich"]
    array = along(texts)
    assert_as_xarray(array, *texts, slice("Fe:K", "12"))
    assert_as_xarray(along(list("acegi")), slice("b", "g"))
    for text, expected in {
        "Paris, TX,x=1": array[0, 1],
        "Fe:K": array[1],
        "'Fe:K':12": array[1:5],
    }.items():
        assert_selects(array, f"t={text}", expected)
    assert "no label 'zurich'; the nearest are 'Zürich', " in refusal(array, {"t": "zurich"})


def test_indices_go_by_name_too():
    array = along([10, 20, 30, 40]).assign_coords(other=("t", [4, 3, 2, 1]))
    assert_selects(array, {"x": slice(0, 1)}, array.sel(x=slice(0, 1)))
    assert_selects(array, {"t.index": slice(1, -1), "x": -1}, array[1:-1, -1])
    assert_selects(array, "::2,x=1", array[::2, 1])
    assert_selects(array, {"other": 3}, array[1])
    assert_selects(array.values, {"dim_0": 2}, array[2])
    assert_selects(array, {}, array)


def test_labels_are_the_same_job_as_their_indices():
    job = ["run", "sum", saved(dated("noleap")), "--signal-axes", "x", "-o", "out.h5", "--select"]
    run(*job, "t=2012:2012", "--time-limit", 0, status=75)
    run(*job, "244:1704")
    np.testing.assert_array_equal(read("out.h5")["map"], dated("noleap").sel(t="2012").sum("x"))
    assert run(*job, "t=2012", "--select", "x=0:", "--json", ranks=2).json["computed"] == 0


def test_each_match_has_its_own_indices():
    arrays = {"a": along([1, 2, 3, 4]), "b": along([0, 1, 2, 3])}
    for name, array in arrays.items():
        saved(array, f"in_{name}")
    run("run", "sum", "in_*.nc::/v", "--each", "--select", "t=2:3", "-o", "{}.h5")
    for name, array in arrays.items():
        np.testing.assert_array_equal(read(f"in_{name}.h5")["map"], array.sel(t=[2, 3]).sum("x"))


def test_export_and_preview_take_labels():
    array = dated(freq="D", periods=99)
    (result,) = sw.run("copy", array, "out.h5", **HERE).values()
    result.export("x.npy", select={"t": "2011-12"})
    np.testing.assert_array_equal(np.load("x.npy"), array.sel(t="2011-12"))
    drawn = run("preview", "out.h5", "--select", "t=2011-11-03", "-o", "x.png", "--json").json
    assert drawn["panels"][0]["range"] == [4, 5]


def test_a_refusal_names_its_cause():
    numbers, dates = along([0.5, 1.5, 2.5]), dated("noleap", periods=9)
    for array, select, cause in [
        (numbers, {"time": 1}, "no axis is named 'time'; the axes are t, x"),
        (numbers, {"t": 1}, "along 't': there is no label 1; the nearest are 0.5 and 1.5"),
        (numbers, {"t": slice(3, 4)}, "no label from 3 to 4; the nearest is 2.5"),
        (numbers, {"t": slice(2, 1)}, "since the labels rise"),
        (numbers, {"t": [0.5, 1.5]}, "one label or a slice"),
        (numbers, "t=0.5,1.5", "'0.5,1.5' is not a number"),
        (numbers, "t=0:1:0.5", "a whole step"),
        (numbers, "0,t=0.5", "cuts the axis 't' twice"),
        (numbers, {"x": 0.5}, "it has no labels"),
        (numbers, {"x": slice(5, 9)}, "none of its 2 indices"),
        (along([1, 3, 2]), {"t": slice(1, 2)}, "turn at index 2, where 2 follows 3"),
        (along([1, 3, 1]), {"t": 1}, "at the indices 0 and 2"),
        (dates, {"t": "2012-02-29"}, "not a date of the noleap calendar"),
        (dates, {"t": slice(2011, 2012)}, "2011 is not a date"),
        (dates, "t=0:5", "0 is not a date"),
    ]:
        assert cause in refusal(array, select)


def test_labels_that_cannot_be_read_do_not_become_indices():
    with h5py.File("in.h5", "w") as file:
        file["v"], file["t"] = np.arange(6.0).reshape(3, 2), np.arange(7)
        file["t"].make_scale("t")
        file["v"].dims[0].attach_scale(file["t"])
        file["v"].dims[0].label = "t"
    assert "no labels that can be read" in refusal("in.h5::/v", {"t": 1})
    np.testing.assert_array_equal(selected("in.h5::/v", {"t.index": 1}), [2, 3])
