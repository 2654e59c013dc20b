"""`xrf-fit` and `xrf-roi` from element names, on spectra made from xraylib's tables."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy
import xraylib
from launch import run
from numpy.testing import assert_allclose
from results import assert_same_bits, compute, save

CHANNELS = np.arange(1024)
ENERGY = -0.05 + 0.0195 * CHANNELS + 4e-7 * CHANNELS**2
CALIBRATION = "--e-offset -0.05 --e-linear 0.0195 --e-quadratic 4e-7".split()
DETECTOR = "--fwhm-offset 0.12 --fano 0.13".split()
LINES = {
    "K": "KA1 KA2 KB1 KB2 KB3",
    "L": "LA1 LA2 LB1 LB2 LB3 LB4 LB5 LB6 LB15 LG1 LG2 LG3 LL LH",
    "M": "MA1 MA2 MB MG",
}


def flags(names, beam=18):
    return ["--elements", ",".join(names), "--incident-energy", beam, *CALIBRATION, *DETECTOR]


def sigma(energy):
    return np.sqrt((0.12 / 2.35482) ** 2 + 0.00385 * 0.13 * energy)


def peak(centre, width=1):
    return scipy.stats.norm.pdf(ENERGY, centre, width * sigma(centre))


def lines(name, beam=18):
    """The energy and the cross section of each line that the beam excites, the main one first."""
    symbol, shell = name.split("_")
    number = xraylib.SymbolToAtomicNumber(symbol)
    for line in (getattr(xraylib, f"{line}_LINE") for line in LINES[shell].split()):
        try:
            yield xraylib.LineEnergy(number, line), xraylib.CS_FluorLine_Kissel(number, line, beam)
        except ValueError:
            continue


def family(name, beam=18):
    spectrum = sum(strength * peak(energy) for energy, strength in lines(name, beam))
    return spectrum / spectrum.sum()


def scatter(beam, angle, width):
    """PyXRF's default Compton peak, and the elastic one."""
    centre = xraylib.ComptonEnergy(beam, np.radians(angle))
    sigmas, length = (ENERGY - centre) / sigma(centre), 4.1618
    step = scipy.stats.norm.sf(sigmas) / centre
    tail = scipy.stats.exponnorm.pdf(-sigmas, length) / sigma(centre)
    compton = peak(centre, width) + 0.008426 * step + 2.5 * tail / np.exp(sigmas.clip(0) / length)
    return [shape / shape.sum() for shape in (compton, peak(beam))]


def labels(result, axis):
    with h5py.File("out.h5") as file:
        return file["results"][result].dims[axis][0].asstr()[...].tolist()


def noisy(*shape):
    means = 5 + 4000 * family("Fe_K") + 900 * family("Cu_K")
    return np.random.default_rng(0).poisson(means, (*shape, len(ENERGY)))


def test_the_fit_finds_the_counts_of_each_family_and_of_the_scatter():
    names = ["Si_K", "S_K", "Cl_K", "Ca_K", "Mn_K", "Fe_K", "Cu_K", "Zn_K"]
    columns = np.array([*map(family, names), *scatter(18, 135, 1.5)])
    truth = np.random.default_rng(0).uniform(1000, 3000, (6, len(columns)))
    options = [*flags(names), "--compton-angle", 135, "--compton-width", 1.5, "--no-snip"]
    results = compute("xrf-fit", save(truth @ columns), *options)
    assert labels("weights", 1) == [*names, "compton", "elastic"]
    assert_allclose(results["weights"][:, :-2], truth[:, :-2], rtol=0.02)
    assert_allclose(results["weights"][:, -2:], truth[:, -2:], rtol=0.001)
    assert results["r_factor"].max() < 0.02


# The tables differ more for the outer shells. At 14 keV, only the L3 level of lead is excited.
@pytest.mark.parametrize(
    ("name", "beam", "tolerance"), [("Pb_L", 14, 0.03), ("Pb_L", 18, 0.1), ("Pb_M", 10, 0.1)]
)
def test_the_beam_sets_the_strengths_within_a_family(name, beam, tolerance):
    results = compute("xrf-fit", save([family(name, beam)]), *flags([name], beam), "--no-snip")
    assert_allclose(results["weights"][0], [1, 0, 0], atol=tolerance)
    assert results["r_factor"] < 2 * tolerance


def test_an_elastic_peak_beyond_the_channels_gets_no_counts():
    options = [*flags(["Fe_K", "Cu_K"], 12), "--channels", "100:500"]
    weights = compute("xrf-fit", save(noisy(20)), *options)["weights"]
    assert_allclose(weights[:, :2].mean(0), [4000, 900], rtol=0.1)
    assert not weights[:, 3].any()


def test_regions_lie_around_the_main_lines():
    names, data = ["Fe_K", "Pb_L", "Pb_M"], noisy(3)
    options = [*flags(names), "--sigmas", 2, "--roi", "own=1:2", "--channels", "30:900"]
    sums = compute("xrf-roi", save(data), *options, "--no-snip")["roi"]
    assert labels("roi", 1) == [*names, "own"]
    for at, name in enumerate(names):
        centre, _ = next(lines(name))
        # The two tables' energies are a few eV apart, which can move an end by a channel.
        ends = centre + np.c_[[-0.004, 0, 0.004]] + 2 * sigma(centre) * np.array([-1, 1])
        nearest = abs(ENERGY - ends[..., None]).argmin(-1)
        assert any((sums[:, at] == data[:, low:high].sum(1)).all() for low, high in nearest), name
    assert (sums[:, 3] == data[:, 54:105].sum(1)).all()


def test_a_region_that_is_cut_short_gets_a_warning():
    args = ["plan", "xrf-roi", save(noisy(2)), *flags(["Fe_K", "Cu_K"]), "--channels", "0:415"]
    warnings = [line for line in run(*args).stderr.splitlines() if "cut short" in line]
    assert len(warnings) == 1 and "Cu_K" in warnings[0]


@pytest.mark.parametrize("process", ["xrf-fit", "xrf-roi"])
def test_detectors_add_up_without_a_dead_one_and_keep_their_gaps(process):
    data = noisy(40, 3)
    data[1, 0] = data[35, 2, 325:330] = data[38] = -1
    total = data.clip(0).sum(1)
    total[35, 325:330] = total[38] = -1
    options = [*flags(["Fe_K", "Cu_K"]), "--invalid=-1", "--unit-size", 40]
    summing = ["--sum-detectors", "--signal-axes=-2,-1"]
    summed = compute(process, save(data), *options, *summing, status=3)
    assert_same_bits(summed, compute(process, save(total), *options, status=3))
    for values in summed.values():
        assert np.flatnonzero(np.isnan(values).reshape(40, -1).any(1)).tolist() == [38]


BEAM = "--incident-energy 12 --e-linear 0.02"


@pytest.mark.parametrize(
    ("process", "options", "message"),
    [
        ("fit", "", "needs --elements or --model"),
        ("fit", f"--elements Xx_K {BEAM}", "no element has the symbol 'Xx'"),
        ("roi", f"--elements iron_K {BEAM}", "write the element as Fe"),
        ("fit", f"--elements Fe {BEAM}", "K, L or M, as in Fe_K"),
        ("fit", f"--elements Fe_M {BEAM}", "no M lines of Fe"),
        ("roi", f"--elements Fe_K,Pb_L {BEAM}", "L3 edge is at 13.035 keV"),
        ("fit", f"--elements Cu_K {BEAM} --channels 0:400", "8.046 keV, is outside the spectrum"),
        ("fit", f"--elements Fe_K,Fe_K {BEAM}", "names Fe_K twice"),
        ("roi", f"--elements Fe_K {BEAM} --roi Fe_K=1:2", "two regions are named 'Fe_K'"),
        ("fit", "--elements Fe_K --e-linear 0.02", "not provided:\n  --incident-energy"),
        ("roi", "--elements Fe_K --incident-energy 12", "--elements needs --e-linear"),
        ("roi", "--roi a=1:2 --fano 0.2", "--elements"),
        ("fit", f"--elements Fe_K {BEAM} --model m.h5", "cannot be used with"),
        ("fit", f"--elements Fe_K {BEAM} --lines a", "cannot be used with --elements"),
        ("fit", "--elements Fe_K --incident-energy 12000 --e-linear 0.02", "number of keV"),
        ("fit", "--elements Fe_K --incident-energy 12 --e-linear 20", "--e-linear is in keV"),
        ("fit", f"--elements Fe_K {BEAM} --e-quadratic -1e-5", "stops rising at channel 1000"),
        ("fit", f"--elements Fe_K {BEAM} --fwhm-offset 100", "--fwhm-offset must be"),
        ("fit", f"--elements Fe_K {BEAM} --compton-angle nan", "--compton-angle must be"),
        ("roi", f"--elements Fe_K {BEAM} --sigmas 0.001", "holds no channel"),
        ("roi", f"--elements Fe_K {BEAM} --sum-detectors", "--signal-axes=-2,-1"),
    ],
)
def test_bad_flags_are_refused_by_name(process, options, message):
    args = [f"xrf-{process}", save(np.ones((2, 1024))), *options.split(), "-o", "out.h5"]
    assert message in run("run", *args, status=2).stderr
    assert not list(Path().glob("out.h5*"))
