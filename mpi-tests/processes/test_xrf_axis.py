"""An axis of energies takes the place of the default calibration."""

import h5py
import numpy as np
import pytest
from launch import run
from numpy.testing import assert_array_equal
from results import assert_same_bits, compute, save

CHANNELS = np.arange(600)
SPECTRA = np.random.default_rng(0).poisson(50, (2, 600)).astype("f8")
LINE = -0.05 + 0.02 * CHANNELS
ROI = ["--roi=Fe=6.203:6.603", "--no-snip"]
ELEMENTS = ["--elements=Fe_K", "--incident-energy=11"]


def with_axis(energies, units="keV"):
    with h5py.File("in.h5", "w") as file:
        file["energy"] = energies
        file["energy"].attrs["units"] = units
        file["energy"].make_scale("energy")
        file.create_dataset("data", data=SPECTRA).dims[1].attach_scale(file["energy"])
    return "in.h5::/data"


def assert_region(found, energies):
    low, high = (np.abs(energies - it).argmin() for it in (6.203, 6.603))
    assert_array_equal(found["roi"][:, 0], SPECTRA[:, low:high].sum(1))


@pytest.mark.parametrize(
    ("energies", "units"),
    [
        (LINE, "keV"),
        ((1000 * LINE).astype("f4"), "eV"),
        (np.round(19.37 * CHANNELS).astype("i4"), "eV"),
        (LINE + 3e-6 * CHANNELS**2, "keV"),
    ],
)
def test_regions_lie_at_the_stated_energies(energies, units):
    source, kev = with_axis(energies, units), energies / (1000 if units == "eV" else 1)
    assert_region(compute("xrf-roi", source, *ROI), kev)
    assert_region(compute("xrf-roi", source, *ROI, "--select=:,:100:-1"), kev)


def test_after_the_channels_were_cut():
    source = with_axis(LINE)
    run("run", "copy", source, "--select=:,200:", "-o", "cut.h5")
    assert_region(compute("xrf-roi", "cut.h5::/results/data", *ROI), LINE)
    run(
        "run",
        "copy",
        source,
        "--select=:,200:",
        "-o",
        "out.h5",
        "--overwrite",
        "--then",
        "xrf-roi",
        *ROI,
    )
    with h5py.File("out.h5") as file:
        assert_region(file["results"], LINE)


@pytest.mark.parametrize(
    "job",
    [["snip"], ["xrf-fit", "--model=model.h5"], ["xrf-fit", *ELEMENTS], ["xrf-roi", *ELEMENTS]],
)
def test_the_axis_does_what_the_flags_do(job):
    save(np.exp(-(((LINE[:, None] - [6.4, 8]) / 0.1) ** 2)), "model")
    by_flags = compute(*job, save(SPECTRA), "--e-offset=-0.05", "--e-linear=0.02")
    assert_same_bits(compute(*job, with_axis(LINE)), by_flags)


def test_flags_outweigh_the_axis_and_make_another_job():
    longer = ["--roi=Fe=3:4", "--no-snip"]
    source = with_axis(LINE)
    found = compute("xrf-roi", source, *longer, "--e-linear=0.01")
    assert_array_equal(found["roi"][:, 0], SPECTRA[:, 300:400].sum(1))
    assert "calibration" in run("run", "xrf-roi", source, *longer, "-o", "out.h5", status=1).stderr

    source = with_axis((0.01 * CHANNELS).astype("f4"))
    assert_same_bits(compute("xrf-roi", source, *longer, "--e-linear=0.01"), found)
    run("run", "xrf-roi", source, *longer, "-o", "out.h5")


@pytest.mark.parametrize("energies", [np.geomspace(1, 12, 600), LINE[::-1], LINE * np.nan])
def test_energies_that_no_calibration_gives(energies):
    source = with_axis(energies)
    message = run("run", "xrf-roi", source, *ROI, "-o", "out.h5", status=1).stderr
    assert "'energy'" in message and "--e-linear" in message
    assert_region(compute("xrf-roi", source, *ROI, "--e-linear=0.02"), 0.02 * CHANNELS)
    assert_same_bits(compute("snip", source), compute("snip", save(SPECTRA)))
