"""DM3 and DM4. ncempy is the oracle, and RosettaSciIO where that reads no such file."""

import os

import h5py
import numpy as np
import pytest
import xarray as xr
from damage import assert_survives_damage
from dm_files import IMAGE_TYPES, image, save_dm
from inputs import assert_reads, assert_refused, sample
from launch import run
from ncempy.io.dm import dmReader
from numpy.testing import assert_allclose, assert_array_equal
from results import labelled_result, start_job
from rsciio.digitalmicrograph import file_reader

SPACE, ENERGY, ANGLE = (2, 0.25, "µm"), (-300, 0.5, "eV"), (3, 0.125, "1/nm")
SPECTRA, PATTERNS = {"Format": "Spectrum image"}, {"Format": "Diffraction image"}
SWAPPED = {"Data Order Swapped": np.True_}


@pytest.mark.parametrize(("version", "order"), [(3, "<"), (4, "<"), (3, ">"), (4, ">")])
def test_every_type(version, order):
    shapes = [(7,), (3, 5), (2, 3, 4), (2, 3, 4, 5)]
    arrays = [sample(shapes[at % 4], dtype) for at, dtype in enumerate(IMAGE_TYPES)]
    # Each type is tried in both versions and both byte orders, though not in all four pairs.
    arrays = arrays[(version + (order == "<")) % 2 :: 2]
    save_dm("in.dat", *map(image, arrays), version=version, order=order)
    for number, values in enumerate(arrays):
        if order == "<" and values.dtype not in ["?", "i8", "u8"]:
            assert_array_equal(dmReader("in.dat", number)["data"], values)
        assert_reads(f"in.dat::{number}", values)
    if order == ">":
        # RosettaSciIO follows the byte order in the tags, but not in the image.
        save_dm("in.dat", image(sample((3, 5)), [SPACE, SPACE]), version=version, order=order)
        [theirs] = file_reader("in.dat")
        assert_reads("in.dat", theirs["data"].byteswap())
        assert labelled_result("data").x[0] == theirs["axes"][1]["offset"] == -0.5


def test_colours_and_stacks_of_one():
    values = sample((2, 3, 4), "u1")
    save_dm("in.dm4", image(values.view("i4")[..., 0], code=23), has_thumbnail=False)
    start_job("copy", "in.dm4", "--select", "colour=R")
    assert_array_equal(labelled_result("data"), file_reader("in.dm4")[0]["data"]["R"])
    for shape in [(1, 5), (1, 2, 3), (1, 2, 1, 3)]:
        save_dm("in.dm4", image(sample(shape)))
        assert_reads("in.dm4", dmReader("in.dm4")["data"])


def test_axes_and_units():
    values = sample((6, 3, 4))
    for brightness, units in [
        ((0, 1, "e-"), "e-"),
        ((0, 0.1, "e-"), "0.1 e-"),
        ((9, 1, "e-"), None),
    ]:
        save_dm(
            "in.dm3", image(values, [ENERGY, SPACE, (0, 2, "nm")], SPECTRA, brightness), version=3
        )
        assert_reads("in.dm3", values)
        assert labelled_result("data").attrs.get("units") == units
    copy = labelled_result("data")
    assert copy.dims == ("energy", "y", "x")
    for name, axis in zip(copy.dims, file_reader("in.dm3")[0]["axes"], strict=True):
        assert_allclose(copy[name], axis["offset"] + axis["scale"] * np.arange(axis["size"]))
        assert copy[name].units == axis["units"]
    assert_reads("in.dm3[energy=151:152]", values[2:5])


@pytest.mark.parametrize(
    ("axes", "meta", "names"),
    [
        ([(), (), ()], SPECTRA, "CHANNEL y x"),
        ([(0, 2, "nm"), SPACE, SPACE], SPECTRA, "WAVELENGTH y x"),
        ([ENERGY, SPACE, SPACE], {}, "ENERGY y x"),
        ([SPACE, SPACE, ENERGY], SPECTRA, "y x ENERGY"),
        ([(), (), ()], SPECTRA | SWAPPED, "y x CHANNEL"),
        ([SPACE, ()], SPECTRA, "x CHANNEL"),
        ([(), (), (), ()], PATTERNS, "KY KX y x"),
        ([(), (), (), ()], PATTERNS | SWAPPED, "y x KY KX"),
        ([ANGLE, ANGLE, (), ()], PATTERNS | SWAPPED, "KY KX y x"),
        ([SPACE, SPACE, (), ()], {}, "y x KY KX"),
        ([(), SPACE, SPACE], {}, "z y X"),
    ],
)
def test_the_signal_axes_are_the_default(axes, meta, names):
    """They are in capitals."""
    values = sample((5, 4, 3, 2)[: len(axes)], "u2")
    expected = xr.DataArray(values, dims=names.lower().split())
    signal = [it.lower() for it in names.split() if it.isupper()]
    said = start_job("sum", save_dm("in.dm4", image(values, axes, meta))).stderr
    assert labelled_result("map").variable.equals(expected.sum(signal).variable)
    assert labelled_result("total").dims == tuple(signal)
    is_unusual = signal != [expected.dims[-1]]
    assert (f"lies along {','.join(signal)}; --signal-axes" in said) == is_unusual


def test_the_signal_axes_hold_in_patterns_slices_and_chains():
    maps = sample((3, 6, 4, 2), "u2")
    for number, values in enumerate(maps):
        save_dm(f"map{number}.dm4", image(values, [ENERGY, SPACE, SPACE], SPECTRA))
    np.save("mask.npy", maps[0, 0] > 0)
    for words, expected in [
        (["map*.dm4"], maps.sum(1)),
        (["map*.dm4[1,::2]"], maps[1, ::2].sum(0)),
        (["map*.dm4", "--scan-shape", "1,3"], maps.sum(1)[None]),
        (["map0.dm4[2]"], maps[0, 2].sum(-1)),
        (["map0.dm4", "--mask", "mask.npy"], maps[0].sum(0)),
        (["map0.dm4", "--signal-axes", "y,x"], maps[0].sum((1, 2))),
    ]:
        start_job("sum", *words)
        assert_array_equal(labelled_result("map"), expected, str(words))
    start_job("copy", "map0.dm4", "--then", "sum")
    assert_array_equal(labelled_result("map"), maps[0].sum(0))
    start_job("pca", "map0.dm4", "--components", 2)
    assert labelled_result("components").dims[-1] == "energy"
    # A process of frames gets the image of each channel.
    start_job("com", "map0.dm4")
    with h5py.File("out.h5") as out:
        assert out["status"].shape == (6,)


def test_frames_on_the_slowest_axes_with_a_side_input():
    scan, mask = sample((5, 4, 3, 2), "u2"), sample((5, 4), "?")
    save_dm("scan.dm4", image(scan, [ANGLE, ANGLE, SPACE, SPACE], PATTERNS))
    start_job("sum", "scan.dm4", "--signal-mask", save_dm("mask.dm4", image(mask)))
    assert_array_equal(labelled_result("map"), scan[mask].sum(0))
    start_job("com", "scan.dm4")
    with h5py.File("out.h5") as out:
        assert out["status"].shape == (3, 2)


def test_labels_of_a_step_that_floats_cannot_hold():
    values = sample((2, 8))
    save_dm("in.dm4", image(values, [(0, 0.2, "nm")] * 2))
    assert_reads("in.dm4[x=0.6:1.2]", values[:, 3:7])
    assert_reads("in.dm4[x=1]", values[:, 5])


def test_several_images():
    survey, spectra = sample((4, 3)), sample((5, 4, 3))
    scan = image(spectra, [ENERGY, SPACE, SPACE], SPECTRA, name="EELS HL SI")
    save_dm("one.dm4", image(survey), scan, image(spectra[:, 0, 0].copy(), [ENERGY]))
    assert_reads("one.dm4", spectra)
    listed = run("inspect", "one.dm4", "--json").json
    assert listed["default"] == "/1" and listed["arrays"][1]["title"] == "EELS HL SI"
    assert [it["shape"] for it in listed["arrays"]] == [[4, 3], [5, 4, 3], [5]]
    assert_refused("one.dm4::3", "no such dataset", "/2")
    assert_refused(save_dm("two.dm4", scan, scan), "name one of these", 'float32  "EELS HL SI"')
    assert_reads("two.dm4::*", np.stack([spectra, spectra]))
    assert_refused(save_dm("none.dm4"), "no arrays")


def test_refusals():
    values = sample((4, 4))
    packed = image(values.ravel()[:12].repeat(2), code=27, shape=(4, 4))
    assert_refused(save_dm("fft.dm4", packed), "packed complex", "hyperspy.api.load(FILE).data")
    assert_refused(save_dm("odd.dm4", image(values, code=77)), "type 77")
    assert_refused(save_dm("long.dm4", image(values, shape=(4, 5))), "damaged", "64 bytes")
    deep = {}
    for _ in range(70):
        deep = {"deeper": deep}
    assert_refused(save_dm("deep.dm4", image(values), more=deep), "limit of 64 levels")
    os.truncate(save_dm("cut.dm4", image(sample((40, 40)))), 4000)
    assert_refused("cut.dm4", "cut.dm4", "truncated")


def test_damage_is_an_error_or_harmless():
    save_dm("a.dm3", image(sample((2, 3), "c8")), version=3, order=">", has_thumbnail=False)
    save_dm("b.dm4", image(sample((4, 2, 3)), [ENERGY, SPACE, SPACE], SPECTRA))
    plane = image(sample((3, 2), "u2"), [SPACE, SPACE], brightness=(0, 1, "counts"))
    save_dm("c.dm3", plane, image(sample((3, 2, 2), "u1"), [ENERGY] * 3, SPECTRA), version=3)
    assert_survives_damage("dm", 500)
