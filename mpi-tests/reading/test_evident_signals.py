"""Files of microscopy, whose one signal needs no name."""

import json

import h5py
import numpy as np
import pytest
import zarr
from inputs import assert_reads, assert_refused, sample
from launch import run
from oracles import xr

VALUES = sample((4, 6, 3), "u2")


def default_of(name):
    return run("inspect", name, "--json").json["default"]


@pytest.mark.parametrize(
    ("kind", "name", "first"), [(1, "data", 1), (1, "datacube", 1), ("array", "data", 0)]
)
def test_emd(kind, name, first):
    def add_signal(group):
        group.attrs["emd_group_type"] = kind
        group[name] = VALUES
        group.update({f"dim{first + axis}": [0.0, 0.5] for axis in range(3)})

    with h5py.File("in.emd", "w") as file:
        add_signal(file.create_group("tree/a"))
        file["tree/metadata/aberrations"] = np.zeros(999)
    assert default_of("in.emd") == f"/tree/a/{name}"
    with h5py.File("in.emd", "a") as file:
        add_signal(file.create_group("tree/b"))
    lines = assert_refused("in.emd", "evident").splitlines()
    assert [line.split()[0] for line in lines[1:3]] == [f"/tree/a/{name}", f"/tree/b/{name}"]


def test_hyperspy_with_arrays_in_its_metadata():
    names = ["data", "metadata/Signal/Noise_properties/_sig_variance/data", "axis-0/axis"]
    with h5py.File("in.hspy", "w") as file:
        file.update({f"Experiments/a/{name}": VALUES for name in names})
    group = zarr.create_group("in.zspy", zarr_format=2)
    for name in names:
        group.create_array(f"Experiments/a/{name}", data=VALUES)
    assert default_of("in.hspy") == default_of("in.zspy") == "/Experiments/a/data"


def add_image(group):
    """The finest level is the first of the list, whatever its name."""
    levels = {"full": VALUES, "0": VALUES[:, ::2]}
    for name, values in levels.items():
        group.create_array(name, data=values)
    described = {"multiscales": [{"datasets": [{"path": name} for name in levels]}]}
    group.attrs.update({"ome": described} if group.metadata.zarr_format == 3 else described)
    return group


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(version):
    root = zarr.create_group("in.zarr", zarr_format=version)
    root.attrs["bioformats2raw.layout"] = 3
    root.create_group("OME")
    add_image(add_image(root.create_group("0")).create_group("labels/cells"))
    assert default_of("in.zarr") == "/0/full"
    assert_reads("in.zarr/0", VALUES)
    add_image(root.create_group("1"))
    assert default_of("in.zarr") is None
    assert default_of("in.zarr::/1") == "/1/full"


def save_velox(kind, values, name="in.emd", number=0):
    result = {
        "Detector": "SuperX",
        "PixelSize": {"width": "2e-9", "height": "3e-9"},
        "Offset": {"x": "-4e-9", "y": "0"},
        "PixelUnitX": "m",
        "PixelUnitY": "m",
    }
    detectors = {
        "Detector-0": {"DetectorName": "HAADF"},
        "Detector-1": {"DetectorName": "SuperXG21", "Dispersion": "5", "OffsetEnergy": "-250"},
    }
    text = json.dumps({"BinaryResult": result, "Detectors": detectors}).encode().ljust(999, b"\0")
    with h5py.File(name, "a") as file:
        group = file.create_group(f"Data/{kind}/{number:032x}")
        group["Data"], group["FrameLookupTable"] = values, np.arange(values.shape[-1])
        group["Metadata"] = np.repeat(np.frombuffer(text, "u1")[:, None], values.shape[-1], 1)
    return name


def result_of(process, source, *options):
    done = run("run", process, source, "-o", "out.h5", "--overwrite", *options)
    return xr.load_dataset("out.h5", group="entry/data", engine="h5netcdf"), done.stderr


def test_the_frames_of_velox_are_its_positions():
    binned, notes = result_of("bin", save_velox("Image", VALUES), "--factor=1")
    assert "positions (3,), signal (4, 6)" in notes and "warning" not in notes
    np.testing.assert_allclose(binned.x, np.arange(6) * 2e-9 - 4e-9, atol=1e-20)
    np.testing.assert_allclose(binned.y, np.arange(4) * 3e-9)
    assert binned.x.units == "m"
    assert "positions (3,), signal (4, 6)" in result_of("copy", "in.emd")[1]
    assert "has time" in run("run", "copy", "in.emd", "-o", "a.ome.zarr", status=2).stderr
    # Each file has a name of its own for the image.
    save_velox("Image", VALUES + 1, "in2.emd", number=2)
    notes = result_of("bin", "in*.emd[:,1:]", "--factor=1")[1]
    assert "positions (2, 3), signal (3, 6)" in notes


def test_a_spectrum_of_velox():
    copied, notes = result_of("copy", save_velox("Spectrum", VALUES[0, :, :1]))
    assert "positions (1,), signal (6,)" in notes
    assert copied.energy.values.tolist() == list(range(-250, -220, 5))
    assert default_of(save_velox("SpectrumStream", VALUES[0], "events.emd")) is None
    assert (
        "encoded by Velox" in result_of("copy", f"events.emd::/Data/SpectrumStream/{0:032}/Data")[1]
    )


def test_an_eels_map_of_velox_has_its_energies():
    stated = {"Type": "EelsAcquisitionMetadata", "Data": {"offset": 800, "dispersion": 0.25}}
    with h5py.File(save_velox("EelsSpectrumImage", VALUES), "a") as file:
        column = np.frombuffer(json.dumps(stated).encode(), "u1")[:, None]
        file[f"Data/EelsSpectrumImage/{0:032}/AcquisitionMetadata"] = column
    assert result_of("copy", "in.emd")[0].energy.values.tolist() == [
        800,
        800.25,
        800.5,
        800.75,
        801,
        801.25,
    ]


@pytest.mark.parametrize("suffix", ["Float", "FloatHalfEven", "FloatHalfOdd"])
def test_the_complex_records_of_velox(suffix):
    values = sample(VALUES.shape, "c8")
    records = values.view([(f"real{suffix}", "f4"), (f"imag{suffix}", "f4")])
    assert_reads(save_velox("Image", records), values)


@pytest.mark.parametrize("name", ["4.nc", "classic.nc", "2.zarr", "3.zarr"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_coordinates_and_bounds_are_no_rivals_of_the_only_variable(name):
    coordinates = {
        "lat": (("y", "x"), sample((6, 3))),
        "depth": ("t", np.arange(4.0)),
        "x": ("x", [1.0, 2.0, 3.0], {"bounds": "edges"}),
    }
    variables = {"v": (("t", "y", "x"), VALUES.astype("i4")), "edges": (("x", "s"), sample((3, 2)))}
    dataset = xr.Dataset(variables, coordinates)
    if name.endswith(".zarr"):
        dataset.to_zarr(name, zarr_format=int(name[0]))
    else:
        dataset.to_netcdf(name, format="NETCDF4" if name == "4.nc" else "NETCDF3_CLASSIC")
    assert default_of(name) == "/v"
