"""Axes and units, from each kind of input to NeXus and xarray."""

import json
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import run
from oracles import nexusformat, xr
from results import labelled_result

CUBE = np.arange(4 * 5 * 6, dtype="f4").reshape(4, 5, 6)
AXES = {"y": np.arange(4) ** 2 / 2, "x": 10 + np.arange(5), "energy": np.arange(6) ** 3 / 8}
PLAIN = ("dim_0", "dim_1", "dim_2")
VIRTUAL, REDUCED = "out.h5.shards/virtual.h5", "out.h5.shards/reduced.h5"


def job(process, source, *options):
    return run("run", process, source, "-o", "out.h5", *options)


def expected():
    return xr.DataArray(CUBE, coords=AXES, dims=list(AXES))


def nexus(replace=None, **attributes):
    with h5py.File("in.h5", "w") as file:
        group = file.create_group("scan")
        group.attrs.update({"NX_class": "NXdata", "signal": "data", "axes": list(AXES)})
        group.attrs.update(attributes)
        group.create_dataset("data", data=CUBE).attrs["units"] = "counts"
        for name, values in {**AXES, **(replace or {})}.items():
            if values is not None:
                group.create_dataset(name, data=values).attrs["units"] = "um"
    return "in.h5::/scan/data"


def old_nexus(numbers=None):
    source = nexus()
    with h5py.File("in.h5", "a") as file:
        del file["scan"].attrs["axes"], file["scan"].attrs["signal"]
        file["scan/data"].attrs["signal"] = 1
        if numbers is None:
            file["scan/data"].attrs["axes"] = np.bytes_("y:x:energy")
        for name, number in zip(AXES, numbers or [], strict=False):
            file["scan"][name].attrs["axis"] = number
    return source


def scales():
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("data", data=CUBE)
        for axis, (name, values) in enumerate(AXES.items()):
            scale = file.create_dataset(f"axes/{name}", data=values, compression="gzip")
            scale.attrs["units"] = np.bytes_("um")
            scale.make_scale()
            data.dims[axis].attach_scale(scale)
    return "in.h5::/data"


def emd():
    with h5py.File("in.h5", "w") as file:
        file.attrs["emd_group_type"] = 1
        file["data"] = CUBE
        for number, (name, values) in enumerate(AXES.items(), 1):
            file[f"dim{number}"] = values[:2] if name == "x" else values
            file[f"dim{number}"].attrs.update(name=name, units="um")
    return "in.h5::/data"


def from_xarray(zarr_format=None):
    data = expected().copy(deep=True).to_dataset(name="data")
    for name in AXES:
        data[name].attrs["units"] = "um"
    data["y"].encoding.update(dtype="i2", scale_factor=0.5, add_offset=3.0, _FillValue=-99)
    if zarr_format is None:
        data.to_netcdf("in.nc", engine="netcdf4")
        return "in.nc::/data"
    data.to_zarr("in.zarr", zarr_format=zarr_format, consolidated=False)
    return "in.zarr::/data"


INPUTS = {
    "nexus": nexus,
    "nexus-indices": lambda: nexus(axes=["energy"], energy_indices=2, y_indices=[0], x_indices="1"),
    "nexus-joined": old_nexus,
    "nexus-from-first": lambda: old_nexus([1, 2, 3]),
    "nexus-from-last": lambda: old_nexus([3, 2, 1]),
    "scales": scales,
    "emd": emd,
    "netcdf": from_xarray,
    "zarr-2": lambda: from_xarray(2),
    "zarr-3": lambda: from_xarray(3),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_axes_carry_over_and_follow_select(kind):
    done = job("copy", INPUTS[kind](), "--select", "1:,::-2,1::2")
    assert "ignoring" not in done.stderr
    copy = labelled_result("data")
    xr.testing.assert_equal(copy, expected()[1:, ::-2, 1::2])
    assert [copy[name].units for name in AXES] == ["um"] * 3


@pytest.mark.parametrize("file", ["out.h5", VIRTUAL])
def test_merged_files_open_in_other_tools(file):
    job("sum", nexus(), "--signal-axes", "0")
    for engine in ["h5netcdf", "netcdf4"]:
        xr.testing.assert_equal(labelled_result("map", file, engine), expected().sum("y"))
        results = xr.load_dataset(file, group="results", engine=engine)
        assert {name: array.dims for name, array in results.items()} == {
            "map": ("x", "energy"),
            "total": ("y",),
        }
        assert xr.load_dataset(file, engine=engine).status.dims == ("x", "energy")
    with xr.open_datatree(file, engine="netcdf4") as tree:
        xr.testing.assert_equal(tree["results"]["total"], expected().sum(["x", "energy"]))

    root = nexusformat.nxload(file)
    plot = root.plottable_data
    assert (plot.nxpath, plot.nxsignal.attrs["units"]) == ("/entry/map", "counts")
    # nexusformat takes any virtual dataset for a stack of files, and so cannot read its values.
    if file != VIRTUAL:
        assert np.array_equal(plot.nxsignal.nxdata, CUBE.sum(0))
    assert [axis.nxdata.tolist() for axis in plot.nxaxes] == [
        AXES[name].tolist() for name in ["x", "energy"]
    ]
    [process] = root["entry"].NXprocess
    assert (process["program"].nxvalue, process["process"].nxvalue) == ("shardwise", "sum")
    assert json.loads(process["parameters/data"].nxvalue) == {}

    with h5py.File(file) as opened:
        assert h5py.h5ds.is_attached(opened["results/map"].id, opened["x"].id, 0)
    subprocess.run(["h5dump", file], check=True, capture_output=True, timeout=60)


def test_a_dropped_axis_is_left_out_and_a_result_can_be_an_input():
    run("run", "copy", nexus(), "-o", "first.h5", "--select", ":,2")
    job("copy", "first.h5")
    xr.testing.assert_equal(labelled_result("data"), expected()[:, 2].drop_vars("x"))
    assert labelled_result("data").units == "counts"


def test_bin_edges_labels_and_further_motors():
    edges, labels = np.arange(7.0) ** 2, ["a", "β", "c", "d"]
    source = nexus({"energy": edges, "y": labels, "time": np.arange(5) * 3}, time_indices=1)
    job("copy", source, "--select", "::-1,1:,::-2")
    copy = labelled_result("data", engine="netcdf4")
    assert copy.y.values.tolist() == labels[::-1]
    assert np.array_equal(copy.energy, ((edges[1:] + edges[:-1]) / 2)[::-2])
    assert copy.time.dims == ("x",) and copy.time.values.tolist() == [3, 6, 9, 12]


@pytest.mark.parametrize(
    ("changes", "dims"),
    [
        ({"replace": {"x": None}}, ("y", "dim_1", "energy")),
        ({"replace": {"x": np.arange(9)}}, ("y", "dim_1", "energy")),
        ({"x_indices": 7}, ("y", "dim_1", "energy")),
        ({"x_indices": 0}, ("y", "dim_1", "energy")),
        ({"axes": ["y", "x"]}, PLAIN),
    ],
)
def test_odd_metadata_gives_a_warning_and_a_plain_name(changes, dims):
    assert "ignoring its axis 'x'" in job("copy", nexus(**changes)).stderr
    assert labelled_result("data").dims == dims and "dim_1" not in labelled_result("data").coords


@pytest.mark.parametrize("indices", [[1, 0], np.array([b"1", b"0"]), "1,0"])
def test_an_axis_that_spans_several_is_a_coordinate(indices):
    places = np.arange(20.0).reshape(4, 5)
    done = job("copy", nexus(replace={"x": places.T}, x_indices=indices))
    assert "warning" not in done.stderr and np.array_equal(labelled_result("data").x, places)


def test_axis_numbers_that_fit_both_ways_are_not_guessed():
    source = old_nexus([1, 2, 3])
    with h5py.File("in.h5", "a") as file:
        del file["scan/data"], file["scan/energy"]
        file.create_dataset("scan/data", data=np.ones((4, 4))).attrs["signal"] = 1
    assert "does not single out" in job("copy", source).stderr
    assert labelled_result("data").dims == PLAIN[:2]


def test_an_axis_may_bear_a_name_that_is_taken():
    job("sum", nexus({"status": AXES["y"], "map": AXES["x"]}, axes=["status", "map", "."]))
    assert labelled_result("map").dims == ("status_2", "map_2")
    assert np.array_equal(labelled_result("map").map_2, AXES["x"])


def test_line_names_are_stored_with_the_weights():
    source = nexus()
    with h5py.File("model.h5", "w") as file:
        file["matrix"], file["lines"] = np.eye(6, 2), ["Fe_K", "Cu_K"]
    job("xrf-fit", source, "--model", "model.h5::/matrix", "--no-snip")
    weights = labelled_result("weights")
    assert weights.dims == ("y", "x", "line")
    np.testing.assert_allclose(weights.sel(line="Cu_K"), CUBE[..., 1], rtol=1e-6)


def test_a_merge_needs_no_input():
    job("copy", nexus(), "--merge", "none")
    Path("in.h5").unlink()
    run("merge", "out.h5", "--delete-shards")
    xr.testing.assert_equal(labelled_result("data"), expected())


def test_a_rerun_adds_what_a_merge_had_to_go_without():
    source = nexus()
    job("copy", source, "--merge", "none")
    Path(REDUCED).unlink()
    assert "Run it again" in run("merge", "out.h5").stderr
    assert labelled_result("data").dims[:2] == PLAIN[:2]
    job("copy", source)
    for file in ["out.h5", VIRTUAL]:
        xr.testing.assert_equal(labelled_result("data", file), expected())


def test_a_damaged_axis_is_never_published():
    source = nexus()
    job("copy", source, "--merge", "none")
    with h5py.File(REDUCED, "a") as file:
        file["x"][2] = -1
    assert "reduced.h5 is damaged" in run("merge", "out.h5", status=1).stderr
    job("copy", source)
    xr.testing.assert_equal(labelled_result("data"), expected())
