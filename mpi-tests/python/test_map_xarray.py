"""DataArrays that a function returns, and Datasets as its input."""

import numpy as np
import pytest
import shardwise as sw
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from xarray import DataArray, Dataset
from xarray.testing import assert_identical

VALUES = np.random.default_rng(4).normal(size=(10, 6))
INPUT = DataArray(VALUES, {"x": np.arange(10.0), "e": np.arange(6.0) + 100}, ("x", "e"))
DAYS = np.array(["2020-01-01", "2020-03-01"], "M8[ns]")
COORDINATES = {
    "day": DAYS,
    "band": ["r", "g", "b"],
    "number": ("band", np.array([3, 5, 2**60 + 1]), {"units": "nm", "long_name": "Number"}),
    "both": (("day", "band"), np.arange(6, dtype="f4").reshape(2, 3)),
}
TEXTS = {"units": "K", "long_name": "Warmth"}
EXPECTED = DataArray(
    VALUES.reshape(10, 2, 3), {"x": INPUT.x, **COORDINATES}, ("x", "day", "band"), attrs=TEXTS
)


def labelled(row):
    coordinates = {**COORDINATES, "first": row[0]}
    return DataArray(row.reshape(2, 3), coordinates, ("day", "band"), attrs=TEXTS)


def same(result, name, expected):
    found = result.to_xarray()[name]
    xarray.testing.assert_allclose(found, expected)
    assert {key: found.attrs.get(key) for key in TEXTS} == TEXTS
    assert found.number.dtype == "i8" and found.number.attrs["long_name"] == "Number"


def test_labels_are_kept_and_another_order_is_put_right(workers):
    def function(row):
        value = labelled(row) if row[0] == VALUES[0, 0] else labelled(row).T
        return {"each": value, "sum": sw.Sum(value), "at": sw.ArgMax(value)}

    result = sw.map(function, INPUT, "out.h5", workers=workers)
    same(result, "each", EXPECTED)
    same(result, "sum", EXPECTED.sum("x"))
    assert result["at"].dims[:2] == ("day", "band") and "units" not in result["at"].attrs
    assert_array_equal(result["at"][..., 0], EXPECTED.argmax("x"))


def test_in_batches_and_as_a_dataset():
    def function(rows):
        each = xarray.concat(map(labelled, rows), "row").assign_coords(row=rows[:, 0])
        return Dataset({"each": each, "mean": each.mean("day")})

    result = sw.map(function, INPUT, batch=True, unit_size=4, workers=0)
    same(result, "each", EXPECTED)
    assert result["mean"].dims == ("x", "band")
    tops = sw.map(lambda row: sw.Max(Dataset({"top": labelled(row)})), INPUT, workers=0)
    same(tops, "top", EXPECTED.max("x"))


def test_ragged_rows_keep_the_labels_of_a_row():
    def function(row):
        rows = np.outer(row[row > 0], [1, 2])
        return sw.Ragged(
            DataArray(rows, {"peak": rows[:, 0], "part": ["a", "b"]}, ("peak", "part"))
        )

    rows = sw.map(function, INPUT, workers=0).to_xarray()["result"]
    assert_array_equal(rows.sel(part="b"), 2 * VALUES[VALUES > 0])


@pytest.mark.parametrize("dims", [None, "e"])
def test_a_bare_signal_axis_keeps_the_inputs_coordinate(dims):
    found = sw.map(lambda row: DataArray(row, dims=dims), INPUT, workers=0).to_xarray()["result"]
    assert_identical(found.e, INPUT.e)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.rename(band="colour"), "the dimensions"),
        (lambda it: it[:, ::-1], "another coordinate"),
        (
            lambda it: it.assign_coords(day=DAYS + np.timedelta64(1, "D")),
            "another coordinate 'day'",
        ),
        (lambda it: it.drop_vars("band"), "the coordinates"),
        (lambda it: it.assign_attrs(units="degC"), "the units 'degC'"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda it: it, sw.Sum])
def test_other_labels_are_never_stored_under_the_first(change, message, wrap):
    function = lambda row: wrap((change if row[0] == VALUES[8, 0] else DataArray)(labelled(row)))  # noqa: E731
    (failure,) = sw.map(function, INPUT, keep_going=True, unit_size=10, workers=0).failures
    assert failure.position == (8,) and message in failure.reason


def test_a_retry_cannot_relabel_what_is_stored():
    def job(function, **options):
        return sw.map(function, INPUT, "out.h5", keep_going=True, workers=0, **options)

    assert job(lambda row: labelled(row) if row[0] != VALUES[0, 0] else 1 / 0).failed == 1
    with pytest.raises(sw.RefusedError):
        job(lambda row: labelled(row)[:, ::-1], retry_failed=True)
    same(job(labelled, retry_failed=True), "result", EXPECTED)


def test_a_block_keeps_its_units_and_the_inputs_axes():
    turned = lambda block: DataArray(block, dims=("x", "e"), attrs=TEXTS).T  # noqa: E731
    found = sw.map(turned, INPUT, blocks=4, halo=1, workers=0).to_xarray()["result"]
    xarray.testing.assert_equal(found, INPUT)
    assert found.units == "K"


@pytest.fixture
def weather():
    rng = np.random.default_rng(5)
    variables = {
        "time_bnds": (("time", "nv"), np.zeros((5, 2))),
        "edges": (("lat", "nv"), np.zeros((3, 2))),
        "crs": ((), 0),
        "station": ("lat", ["a", "b", "c"]),
        "height": (("lon", "lat"), rng.normal(size=(3, 3))),
        "u": (("time", "lat", "lon"), rng.normal(size=(5, 3, 3))),
        "v": (("lon", "time", "lat"), rng.normal(size=(3, 5, 3))),
        "sun": ("time", rng.normal(size=5)),
    }
    latitudes = ("lat", [1.0, 2, 3], {"bounds": "edges"})
    return Dataset(variables, {"time": np.arange(5), "lat": latitudes, "lon": [7.0, 8, 9]})


def test_a_dataset_with_one_variable_is_that_variable(weather):
    one = weather.drop_vars(["height", "v", "sun"])
    assert_allclose(sw.run("sum", one, signal_axes=0)["map"], weather.u.sum("time"))
    assert_allclose(sw.map(np.sum, one, signal_axes=0, workers=0)["result"], weather.u.sum("time"))
    with pytest.raises(sw.UsageError, match=r"pick one of \['height', 'u', 'v', 'sun'\]"):
        sw.run("sum", weather)


def combined(it):
    assert list(it) == ["height", "u", "v", "sun"]
    return it["u"] * it["sun"] + it["v"] * it["height"]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_the_function_gets_each_variables_measurement(weather, is_lazy):
    expected = combined(weather[["height", "u", "v", "sun"]])
    if is_lazy:
        weather.to_netcdf("weather.nc")
        weather = xarray.open_dataset("weather.nc")
    with weather:
        options = {"select": np.s_[1:, :, 1:], "workers": 2 if is_lazy else 0}
        for axes in [0, (1, 2)]:
            found = sw.map(combined, weather, signal_axes=axes, **options).to_xarray()["result"]
            wanted = expected[1:, :, 1:].transpose(*found.dims)
            xarray.testing.assert_allclose(found, wanted)


def test_variables_in_batches_and_blocks_with_their_missing_values(weather):
    winds = weather[["u", "v"]].where(weather.v > -1)
    winds["u"] = weather.u

    def function(it, gaps):
        assert not gaps["u"].any()
        return np.where(gaps["v"], 9, it["u"] + it["v"])

    expected = (winds.u + winds.v).fillna(9)
    for options in [{"batch": True, "unit_size": 4}, {"blocks": 2, "halo": 1}]:
        found = sw.map(function, winds, kwargs={"gaps": sw.missing()}, workers=0, **options)
        assert_allclose(found["result"], expected)


def test_every_variable_and_its_name_count_in_the_identity(weather):
    job = lambda it: sw.map(lambda it: it["u"] - it["v"], it, "out.h5", workers=0)  # noqa: E731
    assert job(weather).computed == 15 and job(weather).computed == 0
    for other in weather.assign(sun=weather.sun + 1), weather.rename(sun="moon"):
        with pytest.raises(sw.RefusedError):
            job(other)
