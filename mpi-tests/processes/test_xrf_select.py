"""`--select` on the channels leaves the calibration where it is."""

import h5py
import numpy as np
import pytest
import scipy.optimize
from launch import run
from numpy.testing import assert_allclose, assert_array_equal
from results import assert_same_bits, compute, save

CHANNELS = np.arange(1200)
ENERGIES = 0.05 + 0.01 * CHANNELS
CALIBRATION = ["--e-offset=0.05", "--e-linear=0.01"]
ELEMENTS = ["--elements=Fe_K,Cu_K", "--incident-energy=11.5"]
PEAKS = np.exp(-(((ENERGIES[:, None] - [6.4, 8.04]) / 0.07) ** 2) / 2)
SPECTRA = np.random.default_rng(0).poisson(20 + [[900, 300], [100, 700]] @ PEAKS.T).astype("f8")
SELECTIONS = {
    "300:1100": np.s_[300:1100],
    "301::2": np.s_[301::2],
    "::-1": np.s_[::-1],
    "1100:200:-3": np.s_[1100:200:-3],
}
selections = pytest.mark.parametrize("select", SELECTIONS)


def job(process, select, *flags):
    return compute(process, save(SPECTRA), f"--select=:,{select}", *CALIBRATION, *flags)


def rising(select):
    return np.sort(CHANNELS[SELECTIONS[select]])


def snip(channels, xmin=0):
    """The textbook algorithm, on these channels with their own energies."""
    fwhm = np.sqrt(0.05**2 + 8 * np.log(2) * 2.96 * 0.01 * ENERGIES[channels])
    window, places = 0.5 * fwhm / 0.01 / (channels[1] - channels[0]), np.arange(len(channels))
    windows = [window] * 3
    while window.max() >= 0.5:
        windows, window = [*windows, window], window / np.sqrt(2)
    smooth = [np.convolve(it, np.ones(3) / 3, "same") for it in SPECTRA[:, channels]]
    values, first = np.log1p(np.log1p(smooth)), np.searchsorted(channels, xmin)
    for window in windows:
        ends = [(places + it).clip(first, places[-1]).astype(int) for it in (-window, window)]
        values = np.minimum(values, (values[:, ends[0]] + values[:, ends[1]]) / 2)
    return np.expm1(np.expm1(values))


@selections
def test_snip_has_the_windows_and_energies_of_the_stored_channels(select):
    background = job("snip", select, "--xmin=350")["background"]
    direction = np.sign(SELECTIONS[select].step or 1)
    assert_allclose(background[:, ::direction], snip(rising(select), xmin=350), rtol=1e-8)
    with h5py.File("out.h5") as file:
        assert_allclose(file["energy"], ENERGIES[SELECTIONS[select]])


@selections
def test_a_region_holds_the_selected_channels_of_its_energies(select):
    channels = rising(select)
    net = SPECTRA[:, channels] - snip(channels)
    reach = 4 * np.sqrt(0.1**2 / (8 * np.log(2)) + 0.00385 * 0.114 * 6.4052)
    ends = np.round((np.array([[6.4052 - reach, 6.4052 + reach], [7.8, 8.3]]) - 0.05) / 0.01)
    expected = [net[:, (low <= channels) & (channels < high)].sum(1) for low, high in ends]
    flags = ["--elements=Fe_K", "--incident-energy=11.5", "--roi=Cu=7.8:8.3"]
    assert_allclose(job("xrf-roi", select, *flags)["roi"].T, expected, rtol=1e-8)


@selections
def test_a_model_is_cut_as_the_channels_are(select):
    np.save("model.npy", PEAKS[400:1000])
    found = job("xrf-fit", select, "--model=model.npy", "--channels=400:1000", "--no-snip")
    channels = np.intersect1d(rising(select), np.arange(400, 1000))
    expected = [scipy.optimize.nnls(PEAKS[channels], it)[0] for it in SPECTRA[:, channels]]
    assert_allclose(found["weights"], expected, rtol=1e-9)
    assert_array_equal(found["total_cnt"], SPECTRA[:, rising(select)].sum(1))


def test_elements_are_fitted_at_their_energies():
    flags = [*ELEMENTS, "--channels=300:1100"]
    whole = job("xrf-fit", ":", *flags)["weights"]
    assert_array_equal(job("xrf-fit", "250:1150", *flags)["weights"], whole)
    halves = [job("xrf-fit", f"{first}::2", *flags)["weights"] for first in (0, 1)]
    assert_allclose(sum(halves)[:, :2], whole[:, :2], rtol=0.02)


def test_a_reversal_changes_no_bit_where_channels_are_missing():
    np.save("good.npy", CHANNELS % 50 != 37)
    flags = [*ELEMENTS, "--signal-mask=good.npy"]
    assert_same_bits(job("xrf-fit", "::-1", *flags), job("xrf-fit", ":", *flags))


def test_flags_that_miss_the_selection_are_refused():
    for process, flag in [("snip", "--xmax=100"), ("xrf-roi", "--channels=0:100")]:
        words = ["plan", process, save(SPECTRA), "--select=:,300:", flag]
        words += ["--roi=a=4:5"] if process == "xrf-roi" else []
        assert "none of the channels 300:1200" in run(*words, status=2).stderr
