"""An axis's name works wherever its number does, and makes the same job."""

import numpy as np
import pytest
import shardwise as sw
from inputs import sample
from job_files import read
from launch import run
from oracles import xr

HERE = {"workers": 0}


def labelled(dims=("time", "lat", "lon"), seed=0):
    lengths = {"time": 3, "lat": 4, "lon": 5}
    values = sample([lengths[it] for it in dims], "f8", seed)
    return xr.DataArray(values, {it: np.arange(lengths[it]) * 10 for it in dims}, dims, "v")


def saved(array, name="in"):
    array.to_netcdf(f"{name}.nc")
    return f"{name}.nc::/v"


@pytest.mark.parametrize("form", [saved, lambda it: it, lambda it: it.chunk(time=1)])
def test_names_are_the_same_job_as_their_numbers(form):
    data = labelled()
    source = form(data)
    result = sw.run("sum", source, "out.h5", signal_axes=("lon", 0), **HERE)
    np.testing.assert_allclose(result["map"][...], data.sum(["time", "lon"]))
    assert sw.run("sum", source, "out.h5", signal_axes=(0, 2), **HERE).computed == 0
    with pytest.raises(sw.RefusedError, match="signal_axes"):
        sw.run("sum", source, "out.h5", signal_axes="lat", **HERE)


def test_each_match_has_its_own_numbers():
    arrays = {"a": labelled(), "b": labelled(("lon", "time", "lat"), 1)}
    for name, array in arrays.items():
        saved(array, f"in_{name}")
    run("run", "sum", "in_*.nc::/v", "--each", "--signal-axes", "time", "-o", "{}.h5", ranks=2)
    for name, array in arrays.items():
        np.testing.assert_allclose(read(f"in_{name}.h5")["map"], array.sum("time"))


def test_a_wrong_name_lists_the_right_ones():
    refusal = run("plan", "sum", saved(labelled()), "--signal-axes", "lat,long", status=2).stderr
    assert "--signal-axes: no axis is named 'long'; the axes are time, lat, lon" in refusal
    with pytest.raises(sw.UsageError, match="no names but dim_0, dim_1"):
        sw.run("sum", np.ones((2, 2)), "out.h5", signal_axes="time", **HERE)
    with pytest.raises(sw.UsageError, match="names axis 1 twice"):
        sw.run("sum", labelled(), "out.h5", signal_axes=["lat", 1], **HERE)


@pytest.mark.parametrize(
    ("name", "number"), [("lon", 1), ("lat", -2)], ids=["later stage", "fused"]
)
def test_a_later_step_names_the_axes_of_the_result_before_it(name, number):
    data = labelled()
    source = saved(data)

    def chain(axes, last="lat"):
        steps = [sw.Step("copy", signal_axes=axes), sw.Step("sum", signal_axes=last)]
        job = {"signal_axes": "lat", "select": 1, "then": steps}
        return sw.run("copy", source, "out.h5", **job, **HERE)

    with pytest.raises(sw.UsageError, match=r"'time'; the axes are lat, lon$"):
        chain("time")
    np.testing.assert_allclose(chain(name)["map"][...], data[1].sum("lat"))
    assert chain(number, 0).computed == chain(name).computed == 0
    with pytest.raises(sw.RefusedError, match=r"was \[lat\] and is now \[lon\]"):
        chain(name, "lon")


def test_a_stopped_chain_resumes_by_names():
    data = labelled()
    job = ["run", "copy", saved(data), "-o", "out.h5", "--then", "sum", "--signal-axes"]
    run(*job, "0,1", "--time-limit", 0, status=75)
    run(*job, "lat,time")
    np.testing.assert_allclose(read("out.h5")["map"], data.sum(["time", "lat"]))


def weighed(row, weights, offset):
    return row @ weights + offset


def test_further_arrays_are_tied_by_name():
    data, weights, offsets = labelled(), np.arange(5.0), np.arange(4.0)

    def job(along, beside):
        kwargs = {"weights": sw.side(weights, along), "offset": sw.aligned(offsets, beside)}
        return sw.map(weighed, data, "out.h5", kwargs=kwargs, select=np.s_[1, 1:, 2:], **HERE)

    (result,) = job("lon", ["lat"]).values()
    np.testing.assert_allclose(result[...], data[1, 1:, 2:].values @ weights[2:] + offsets[1:])
    assert job([2], [1]).computed == 0
    with pytest.raises(sw.InputError, match="the axes are time, lat, lon"):
        job("x", "lat")


class Doubled(sw.Process):
    NAME, SIGNAL_AXES = "doubled", ("lat",)

    def setup(self, plan):
        assert (plan.dims(), plan.axis("lon")) == (("lat", "lon"), 1)
        self.rows = plan.positions()
        self.doubled = plan.output("doubled", self.rows.signal_shape, "f8")
        plan.describe(self.doubled).axis_like_input(0, "lat")

    def unit_computation(self, unit):
        unit.blank_output(self.doubled)[...] = 2 * unit.get(self.rows)


def test_a_process_names_its_axes():
    result = sw.run(Doubled(), labelled(), "out.h5", select=0, **HERE)["doubled"]
    assert result.dims == ("lon", "lat")
    np.testing.assert_array_equal(result[...], 2 * labelled()[0].T)


def test_export_and_preview_take_names():
    data = labelled()
    (result,) = sw.run("copy", data, "out.h5", **HERE).values()
    result.export("python.npy", axes=("lon", "time"))
    run("export", "out.h5", "--axes", "lon,0", "-o", "command.npy")
    for file in ["python.npy", "command.npy"]:
        np.testing.assert_array_equal(np.load(file), data.transpose("lat", "lon", "time"))
    drawn = run("preview", "out.h5", "--axes", "time,lon", "-o", "x.png", "--json").json
    assert "mean over lat (4)" in drawn["notes"]
    refusal = run("preview", "out.h5", "--axes", "t", "-o", "x.png", status=1).stderr
    assert "the axes are time, lat, lon" in refusal


def test_inspect_shows_them():
    name = saved(labelled())
    assert run("inspect", name, "--json").json["input"]["axes"] == ["time", "lat", "lon"]
    assert "axes     time (3); lat (4); lon (5)" in run("inspect", name).stdout


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_scalar_coordinates_come_along(output):
    array = labelled().assign_coords(height=((), 2.5, {"units": "m"}), station="Oslo")
    array = array.assign_coords(time=xr.date_range("2011-01-01", periods=3)).isel(time=1)
    found = sw.run("sum", array, output, **HERE).to_xarray()["map"]
    if output == "out.h5":
        other = xr.open_dataset(output, engine="h5netcdf", phony_dims="sort").reset_coords()
    else:
        other = xr.open_zarr(output).reset_coords()
    for name in ["height", "station", "time"]:
        assert found.coords[name].shape == other[name].shape == ()
        assert found.coords[name].values == other[name].values == array[name].values
    assert found.height.units == "m"


def test_messages_call_an_array_by_its_name_or_its_kind():
    named = labelled().rename("sst")
    for array, name in [
        (named, "DataArray 'sst'"),
        (np.ones((2, 3)), r"ndarray of shape \(2, 3\)"),
    ]:
        with pytest.raises(sw.UsageError, match=rf"the {name} \(in memory\)"):
            sw.run("sum", array, signal_axes="none_such", **HERE)
