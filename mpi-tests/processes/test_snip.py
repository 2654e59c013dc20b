"""`snip` against PyXRF."""

from pathlib import Path

import numpy as np
import pytest
from launch import run
from numpy.testing import assert_allclose
from oracles import pyxrf
from results import assert_same_bits, compute, save
from spectra import counts


def assert_background(actual, data, e_offset=0.0, e_linear=0.01, e_quadratic=0.0, **parameters):
    # The same code without Numba, which would compile it anew for each set of parameters.
    def oracle(spectrum):
        calibration = e_offset, e_linear, e_quadratic
        return pyxrf.snip_method_numba.py_func(spectrum, *calibration, **parameters)

    with np.errstate(all="ignore"):
        expected = np.apply_along_axis(oracle, -1, data.astype("f8"))
    dtype, tolerance = ("f8", 1e-9) if data.dtype == "f8" else ("f4", 1e-4)
    assert (actual.dtype, actual.shape) == (dtype, data.shape)
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def snip(data, *options):
    return compute("snip", save(data), *options)["background"]


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "u2", "i4"])
def test_types(dtype):
    data = counts((3, 7), 300).astype(dtype)
    assert_background(snip(data, "--unit-size", 14), data)


@pytest.mark.parametrize("channels", [1, 2, 3, 129, 4096])
def test_lengths(channels):
    data = counts((2,), channels)
    assert_background(snip(data), data)


def test_windows_reach_the_end_of_a_long_spectrum():
    data = counts((1,), 5000)
    assert_background(snip(data), data, xmax=4999)
    assert_background(snip(data, "--xmax", 4096), data)


@pytest.mark.parametrize(
    "parameters",
    [
        {"e_offset": -0.3, "e_linear": 0.02, "e_quadratic": -1e-07, "width": 1.5},
        {"e_offset": 0.5, "e_quadratic": -5e-05},
        {"width": 0.0},
        {"width": 1e30},
        {"epsilon": 3.61, "xmin": 20, "xmax": 250},
        {"con_val": 4, "iter_num": 0, "decrease_factor": 1.1, "width_threshold": 2.0},
        {"con_val": 1},
        {"con_val": 700},
        {"spectral_binning": 2.0},
    ],
    ids=lambda parameters: ",".join(f"{name}={value}" for name, value in parameters.items()),
)
def test_parameters(parameters):
    data = counts((2,), 300)
    flags = [
        x for name, value in parameters.items() for x in (f"--{name}".replace("_", "-"), value)
    ]
    assert_background(snip(data, *flags), data, **parameters)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_odd_values_stay_in_their_own_spectrum(dtype):
    data = counts((8,), 200).astype(dtype)
    data[0, 50], data[1, 60], data[2, 70], data[3, 80:90] = np.nan, np.inf, -np.inf, -5
    data[4], data[5], data[6] = 0, data[5] * 1e9, data[6] * 1e-3 - 0.2
    assert_background(snip(data, "--unit-size", 8), data)


def test_the_last_signal_axis_holds_the_channels():
    data = counts((2, 3, 2), 100)
    assert_background(snip(data, "--signal-axes", "2,3"), data)
    assert_background(snip(np.moveaxis(data, 3, 0), "--signal-axes", 0), data)


def test_select_and_mask():
    data, mask = counts((4, 3), 200), np.arange(12).reshape(4, 3) % 5 > 0
    background = snip(data, "--select", "1:,:,30:180", "--mask", save(mask, "mask"))
    # PyXRF takes its offset for the noise too. This one gives the windows of channels 30 and on.
    offset = np.roots([1 / (8 * np.log(2)), 0.0296, -0.0296 * 0.3]).max()
    assert_background(background[mask[1:]], data[1:, :, 30:180][mask[1:]], e_offset=offset)
    assert np.isnan(background[~mask[1:]]).all()


def test_same_bits_in_any_lane_unit_and_rank():
    source = save(counts((37,), 200).astype("f4"))
    alone = compute("snip", source, "--unit-size", 1, "--threads", 1)
    assert_same_bits(alone, compute("snip", source, "--unit-size", 11, ranks=3))


@pytest.mark.parametrize(
    "flags",
    [
        "--e-linear 0",
        "--e-offset nan",
        "--e-quadratic -inf",
        "--width -1",
        "--width 1e308",
        "--epsilon -1",
        "--decrease-factor 1",
        "--decrease-factor 1.0000000001",
        "--width-threshold 0",
        "--spectral-binning 0",
        "--smoothing 0",
        "--smoothing 99999999999",
        "--iterations 99999999999",
        "--xmin 9 --xmax 3",
    ],
)
def test_bad_parameters_are_usage_errors(flags):
    source, flags = save(counts((2,), 100)), flags.split()
    assert flags[0] in run("run", "snip", source, "-o", "out.h5", *flags, status=2).stderr
    assert not list(Path().glob("out.h5*"))


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (np.ones((2, 9), "c8"), [], "imaginary"),
        (np.ones((2, 0)), [], "channels"),
        (np.ones((2, 9)), ["--xmin", 9], "9 channels"),
    ],
)
def test_unfit_inputs(data, flags, message):
    assert message in run("run", "snip", save(data), "-o", "out.h5", *flags, status=1).stderr
