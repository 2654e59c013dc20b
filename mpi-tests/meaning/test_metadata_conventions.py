"""Axes of HyperSpy, OME-Zarr and scaled NeXus, and results as HyperSpy's reader sees them."""

import h5py
import numpy as np
import pytest
import zarr
from launch import run
from oracles import OnFirstUse, xr

hspy, nexus_reader = OnFirstUse("rsciio.hspy"), OnFirstUse("rsciio.nexus")

CUBE = np.arange(2 * 3 * 4, dtype="f4").reshape(2, 3, 4)


def copy(source, *options):
    """The result, and the warnings."""
    done = run("run", "copy", source, "-o", "out.h5", "--overwrite", "--quiet", *options)
    return xr.load_dataset("out.h5", group="entry/data", engine="h5netcdf").data, done.stderr


def nexus(fields, **attributes):
    with h5py.File("in.nxs", "w") as file:
        file.attrs.update(NX_class="NXdata", signal="data", axes=[".", ".", "energy"], **attributes)
        file.update({"data": CUBE, "energy": np.arange(4), **fields})
    return "in.nxs"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"energy_scaling_factor": 0.5}, [0, 0.5, 1, 1.5]),
        ({"energy_offset": [3]}, [3, 4, 5, 6]),
        ({"energy_offset": 3, "energy_scaling_factor": 2}, [6, 8, 10, 12]),
        ({"energy": np.arange(5), "energy_scaling_factor": 2}, [1, 3, 5, 7]),
    ],
)
def test_a_nexus_axis_is_offset_and_then_scaled(fields, expected):
    result, warnings = copy(nexus(fields), "--select", ":,:,1:")
    assert result.energy.values.tolist() == expected[1:] and not warnings


@pytest.mark.parametrize("factor", ["two", [1, 2], h5py.SoftLink("/nowhere")])
def test_a_factor_that_cannot_be_applied_never_leaves_raw_numbers(factor):
    source = nexus({"energy_scaling_factor": factor})
    with h5py.File(source, "a") as file:
        file["data"].dims[2].attach_scale(file["energy"])
    result, warnings = copy(source)
    assert "energy" not in result.coords and "energy_scaling_factor" in warnings


def test_a_motor_that_is_called_an_offset_is_not_one():
    result, _ = copy(nexus({"energy_offset": [5, 6]}, energy_offset_indices=0))
    assert result.energy.values.tolist() == [0, 1, 2, 3]
    assert result.energy_offset.values.tolist() == [5, 6]


def test_unreadable_scan_metadata_shares_one_warning():
    names = ["current", "pressure", "temperature"]
    fields = {name: h5py.ExternalLink("gone.h5", name) for name in names}
    indices = {f"{name}_indices": 0 for name in [*names, "time"]}
    result, warnings = copy(nexus({**fields, "time": [5, 6]}, **indices))
    [line] = warnings.splitlines()
    assert line.endswith(", ".join(names)) and result.time.values.tolist() == [5, 6]


def test_hyperspy_reads_a_result_with_a_labelled_axis():
    source = nexus({"energy": ["a", "b", "c", "d"], "angle": [1, 2, 3, 4]}, angle_indices=2)
    run("run", "copy", source, "-o", "first.h5")
    [signal] = nexus_reader.file_reader("first.h5", use_default=True)
    np.testing.assert_array_equal(signal["data"], CUBE)
    assert [axis["size"] for axis in signal["axes"]] == list(CUBE.shape)
    assert nexus_reader.file_reader("first.h5")
    result, _ = copy("first.h5")
    assert result.dims[2] == "energy" and result.energy.values.tolist() == list("abcd")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", ["in.hspy", "in.zspy"])
def test_hyperspy_axes(file):
    axes = [
        {"name": None, "units": None, "size": 2, "offset": 0.0, "scale": 1.0},
        {"name": "x", "units": "nm", "axis": np.array([1.0, 2, 8])},
        {"name": "Energy loss", "units": "eV", "size": 4, "offset": -1.0, "scale": 0.25},
    ]
    if file == "in.hspy":
        parts = ["original_metadata", "tmp_parameters", "learning_results", "models"]
        signal = {name: {} for name in parts} | {
            "data": CUBE,
            "axes": [axis | {"navigate": "size" not in axis} for axis in axes],
            "metadata": {"General": {"title": "map"}},
            "attributes": {"_lazy": False, "ragged": False},
            "package_info": {"name": "hyperspy", "version": "2"},
        }
        hspy.file_writer(file, signal)
    else:
        # HyperSpy's own writer needs zarr-python 2.
        group = zarr.open_group(file, zarr_format=2).create_group("Experiments/map")
        group.create_array("data", data=CUBE)
        for number, axis in enumerate(axes):
            own = group.create_group(f"axis-{number}")
            if "axis" in axis:
                own.create_array("axis", data=axis.pop("axis"))
            own.attrs.update({key: "_None_" if it is None else it for key, it in axis.items()})
    result, warnings = copy(f"{file}::/Experiments/map/data", "--select", ":,1:,::-2")
    assert result.dims == ("dim_0", "x", "Energy_loss") and not warnings
    assert (result.x.values.tolist(), result.x.units) == ([2, 8], "nm")
    assert (result.Energy_loss.values.tolist(), result.Energy_loss.units) == ([-0.25, -0.75], "eV")


@pytest.mark.parametrize("version", [2, 3])
def test_ome_axes(version):
    def level(path, scale):
        steps = [
            {"type": "scale", "scale": [1, scale, scale]},
            {"type": "translation", "translation": [0, 10, 20]},
        ]
        return {"path": path, "coordinateTransformations": steps}

    space = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    image = {
        "axes": [{"name": "c", "type": "channel"}, *space],
        "datasets": [level("0", 0.25), level("1", 0.5)],
        "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 2]}],
    }
    ome = {"multiscales": [image], "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]}}
    group = zarr.open_group("in.zarr", zarr_format=version)
    group.attrs.update(ome if version == 2 else {"ome": ome})
    group.create_array("1", data=CUBE, dimension_names=list("cyx") if version == 3 else None)
    result, warnings = copy("in.zarr::1", "--select", "::-1,:,1::2")
    assert result.dims == ("c", "y", "x") and not warnings
    assert result.c.values.tolist() == ["GFP", "DAPI"]
    assert result.y.values.tolist() == [10, 10.5, 11]
    assert (result.x.values.tolist(), result.x.units) == ([41, 43], "micrometer")
