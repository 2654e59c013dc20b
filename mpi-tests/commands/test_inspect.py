"""The inspect command, and the choice of an array when none is named."""

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import zarr
from inputs import assert_reads, assert_refused, sample
from launch import run

VALUES = sample((4, 6), "u2")


def arrays(path):
    return {array.pop("path"): array for array in run("inspect", path, "--json").json["arrays"]}


def test_hdf5_arrays_and_broken_links():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("a/frames", data=VALUES, chunks=(1, 6), **hdf5plugin.Bitshuffle())
        file["a/title"] = "a scan"
        file["a/back"] = file
        file["gone"] = h5py.ExternalLink("gone.h5", "/data")
    listed = arrays("in.h5")
    assert list(listed) == ["/a/frames", "/a/title", "/gone"]
    assert listed["/a/frames"] == {
        "shape": [4, 6],
        "dtype": "uint16",
        "numeric": True,
        "layout": "chunked",
        "chunks": [1, 6],
        "shards": None,
        "filters": ["bitshuffle-lz4"],
    }
    assert not listed["/a/title"]["numeric"]
    assert "gone.h5" in listed["/gone"]["error"]
    assert list(arrays("in.h5::a/frames")) == ["/a/frames"]
    line = next(line for line in run("inspect", "in.h5").stdout.splitlines() if "frames" in line)
    assert " ".join(line.split()) == "/a/frames (4, 6) uint16 chunks (1, 6), bitshuffle-lz4"


def test_zarr_arrays():
    group = zarr.open_group("in.zarr")
    group.create_array("a/b", data=VALUES, chunks=(2, 3), shards=(4, 3))
    listed = arrays("in.zarr")["/a/b"]
    assert (listed["chunks"], listed["shards"], listed["filters"]) == ([2, 3], [4, 3], ["zstd"])
    assert run("inspect", "in.zarr", "--json").json["default"] == "/a/b"


def test_a_missing_file():
    assert "missing.h5" in run("inspect", "missing.h5", status=1).stderr


@pytest.mark.parametrize("text", [str, np.bytes_, lambda word: np.array([word], "S")])
@pytest.mark.parametrize("style", ["default", "only-entry", "only-signal", "old"])
def test_the_nexus_signal(text, style):
    with h5py.File("in.nxs", "w") as file:
        file["entry/detector/counts"], file["entry/other/monitor"] = VALUES, VALUES + 1
        file["entry/plot/counts"] = h5py.SoftLink("/entry/detector/counts")
        if style == "old":
            file["entry/detector/counts"].attrs["signal"] = 1 if text is str else text("1")
        else:
            file["entry/plot"].attrs.update(NX_class=text("NXdata"), signal=text("counts"))
        if style in ["default", "only-entry"]:
            file["entry/other"].attrs.update(NX_class=text("NXdata"), signal=text("monitor"))
            file["entry"].attrs.update(NX_class=text("NXentry"), default=text("plot"))
        if style == "default":
            file.create_group("calibration").attrs["NX_class"] = text("NXentry")
            file.attrs["default"] = text("entry")
    assert_reads("in.nxs", VALUES)


def test_the_only_usid_main_dataset():
    with h5py.File("in.h5", "w") as file:
        main = file.create_dataset("Measurement_000/Channel_000/Raw_Data", data=VALUES)
        for name in ["Position", "Spectroscopic"]:
            for kind in ["Indices", "Values"]:
                axis = file.create_dataset(f"{name}_{kind}", data=np.zeros((4, 1)))
                main.attrs[f"{name}_{kind}"] = axis.ref
    assert_reads("in.h5", VALUES)


def test_the_only_netcdf_variable():
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 6)
        file.createVariable("x", "f4", ["x"])[:] = range(6)
        file.createVariable("v", "u2", ["time", "x"], zlib=True, fletcher32=True)[:] = VALUES
    assert_reads("in.nc", VALUES)


def test_candidates_and_near_misses_are_listed():
    with h5py.File("in.h5", "w") as file:
        file["exchange/data"], file["exchange/dark"] = VALUES, VALUES[:1]
        for n in range(30):
            file[f"logs/temperature_{n}"] = [1.0]
        file["frames"] = h5py.ExternalLink("gone.h5", "/data")
    assert_refused("in.h5", "/exchange/data  (4, 6) uint16", "/exchange/dark", "gone.h5")
    assert "logs" not in assert_refused("in.h5::exchange", "/exchange/data", "/exchange/dark")
    for slip in ["exchnage/data", "data"]:
        assert_refused(f"in.h5::{slip}", "nearest are:\n  /exchange/data")
