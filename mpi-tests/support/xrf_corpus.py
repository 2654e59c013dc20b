"""Compares the maps of `--elements` with PyXRF's, on the real spectra of a corpus.

scripts/check-corpus runs it. The calibrations were read off the peaks of each file's total.
"""

import copy
import sys
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from pyxrf.core import map_processing
from pyxrf.model.param_data import param_data
from results import compute
from skbeam.core.fitting.xrf_model import construct_linear_model, get_line_energy

# The most that a map may differ from PyXRF's, as a share of its norm. PyXRF takes its lines from
# xraylib, whose strengths for the L shell come from another theory than XrayDB's.
FIT_TOLERANCE = {"K": 0.015, "L": 0.05, "compton": 0.001, "elastic": 0.001}
ROI_TOLERANCE = 0.015


@dataclass
class Scan:
    source: str
    signal_axes: tuple[int, ...]
    elements: str
    beam: float
    offset: float
    linear: float
    channels: tuple[int, int]
    angle: float = 90


SCANS = [
    Scan(
        "XRF-Maps/2xfm_0011_2xfm3__0.h5::/MAPS_RAW/data_a",
        (0,),
        "Si_K,Ar_K,Ca_K,Fe_K,Cu_K,La_L",
        *(10.05, -0.013, 0.00961, (100, 1150)),
    ),
    Scan(
        "savu/testfluo2.nxs::/entry1/fluo_entry/data/data",
        (2,),
        "Cl_K,Ar_K,Ca_K,Fe_K,Cu_K,Zn_K",
        *(11, 0, 0.04, (25, 300), 60),
    ),
    Scan(
        "savu/i18_test_data.nxs::/entry1/xspress3/MCAs",
        (2, 3),
        "Ar_K,Cr_K,Fe_K,Co_K,Re_L",
        *(13, 0, 0.01, (150, 1400), 125),
    ),
]


def pyxrf_maps(folder, scan):
    file, dataset = scan.source.split("::")
    with h5py.File(folder / file) as opened:
        data = opened[dataset][...].astype("f8")
    data = np.moveaxis(data, scan.signal_axes[-1], -1).sum(scan.signal_axes[:-1])
    calibration = {"e_offset": scan.offset, "e_linear": scan.linear, "e_quadratic": 0.0}
    parameters, names = copy.deepcopy(param_data), scan.elements.split(",")
    beam = {"coherent_sct_energy": scan.beam, "compton_angle": scan.angle}
    for name, value in (calibration | beam).items():
        parameters[name].update(value=value, min=value - 1, max=value + 1)
    snip = calibration | {"b_width": 0.5}

    _, matrix, _ = construct_linear_model(np.arange(*scan.channels), parameters, names)
    fit = map_processing._fit_xrf_block(data, scan.channels, matrix, snip, True)

    # The regions that PyXRF's window offers: four standard deviations to each side.
    centres = np.array([get_line_energy(name) for name in names])
    noise, fano = (parameters[name]["value"] for name in ["fwhm_offset", "fwhm_fanoprime"])
    reach = 4 * np.sqrt(noise**2 / (8 * np.log(2)) + centres * 2.96 * fano)
    bands = list(zip(centres - reach, centres + reach, strict=True))
    roi = map_processing._compute_roi(data, scan.channels, bands, snip, True)
    return fit[..., :-4] * matrix.sum(0), roi


def own_maps(folder, scan):
    flags = [
        f"{folder}/{scan.source}",
        f"--signal-axes={','.join(map(str, scan.signal_axes))}",
        f"--elements={scan.elements}",
        f"--incident-energy={scan.beam}",
        f"--e-offset={scan.offset}",
        f"--e-linear={scan.linear}",
        "--channels={}:{}".format(*scan.channels),
        *(["--sum-detectors"] if len(scan.signal_axes) > 1 else []),
    ]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        fit = compute("xrf-fit", *flags, f"--compton-angle={scan.angle}")
        # For its regions, though not for its fit, PyXRF takes 2.96 eV for an electron-hole pair.
        roi = compute("xrf-roi", *flags, f"--fano={0.114 * 2.96 / 3.85}")
    return fit["weights"], roi["roi"]


def agrees(title, own, theirs, tolerances):
    difference = np.linalg.norm(own - theirs, axis=(0, 1)) / np.linalg.norm(theirs, axis=(0, 1))
    passed = all(difference <= list(tolerances.values()))
    figures = (f"{name} {share:.2%}" for name, share in zip(tolerances, difference, strict=True))
    print(f"{'ok  ' if passed else 'FAIL'} {title} differs from PyXRF by {', '.join(figures)}")
    return passed


def main(folder):
    # The same code, without the seconds that compiling it takes.
    map_processing.snip_method_numba = map_processing.snip_method_numba.py_func
    passes = []
    for scan in SCANS:
        names = scan.elements.split(",")
        fit = {name: FIT_TOLERANCE[name.split("_")[-1]] for name in [*names, "compton", "elastic"]}
        tolerances = [fit, dict.fromkeys(names, ROI_TOLERANCE)]
        titles = [f"{scan.source}: {process}" for process in ["xrf-fit", "xrf-roi"]]
        passes += map(agrees, titles, own_maps(folder, scan), pyxrf_maps(folder, scan), tolerances)
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
