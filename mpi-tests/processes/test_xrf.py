"""`xrf-fit` and `xrf-roi` against PyXRF and SciPy."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy
from launch import run
from numpy.testing import assert_allclose
from oracles import pyxrf
from results import assert_same_bits, compute, save
from spectra import counts, model

CALIBRATION = {"e_offset": -0.25, "e_linear": 0.03125, "e_quadratic": 1e-6, "b_width": 0.7}
FLAGS = "--e-offset -0.25 --e-linear 0.03125 --e-quadratic 1e-6 --width 0.7".split()
SINGLES = ["snip_bkg", "r_factor", "sel_cnt", "total_cnt"]
# Inside, halfway between channels, past either end, and empty.
REGIONS = {
    "Fe": (1.0, 2.5),
    "a=b": (1.015625, 3.046875),
    "low": (-5, 1),
    "high": (5, 99),
    "0": (3, 2),
}
ROI_FLAGS = [f"--roi={name}={low}:{high}" for name, (low, high) in REGIONS.items()]


@pytest.fixture(autouse=True)
def without_numba(monkeypatch):
    """The same code, without the seconds that compiling it takes."""
    plain = pyxrf.snip_method_numba.py_func
    monkeypatch.setattr("pyxrf.core.map_processing.snip_method_numba", plain)


def pyxrf_fit(data, matrix, channels, use_snip=True):
    out = pyxrf._fit_xrf_block(data.astype("f8"), channels, matrix, CALIBRATION, use_snip)
    return {"weights": out[..., :-4], **{name: out[..., i] for i, name in enumerate(SINGLES, -4)}}


def pyxrf_roi(data, channels, use_snip=True):
    bands = list(REGIONS.values())
    return {"roi": pyxrf._compute_roi(data.astype("f8"), channels, bands, CALIBRATION, use_snip)}


def assert_results(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_allclose(actual[name], expected[name], 1e-8, 1e-8, err_msg=name, strict=True)


def fit(source, matrix, *options, **launch):
    return compute("xrf-fit", source, "--model", save(matrix, "model"), *FLAGS, *options, **launch)


def roi(source, *options, **launch):
    return compute("xrf-roi", source, *ROI_FLAGS, *FLAGS, *options, **launch)


@pytest.mark.parametrize(("dtype", "use_snip"), [("f8", True), ("f8", False), ("u2", True)])
def test_they_match_pyxrf(dtype, use_snip):
    data, matrix = counts((5, 9), 256).astype(dtype), model(256, 11)[20:231]
    options = [*["--channels", "20:231", "--unit-size", 45], *([] if use_snip else ["--no-snip"])]
    expected = pyxrf_fit(data, matrix, (20, 231), use_snip)
    assert 0 < np.mean(expected["weights"] == 0) < 1 or not use_snip
    assert_results(fit(save(data), matrix, *options), expected)
    assert_results(roi(save(data), *options), pyxrf_roi(data, (20, 231), use_snip))


def test_spectrum_first_with_a_mask():
    data, matrix = counts((4, 3), 128).astype("i2"), model(128, 6)
    mask = np.arange(12).reshape(4, 3) % 5 > 0
    source = save(np.moveaxis(data, 2, 0), chunks=(128, 1, 3))
    options = ["--signal-axes", 0, "--mask", save(mask, "mask")]
    expected = pyxrf_fit(data, matrix, (0, 128)) | pyxrf_roi(data, (0, 128))
    for values in expected.values():
        values[~mask] = np.nan
    assert_results(fit(source, matrix, *options) | roi(source, *options), expected)


@pytest.mark.parametrize(("axes", "failed"), [("2", [[1, 0], [2, 2]]), ("1,2", [[1], [2]])])
def test_a_bad_spectrum_fails_its_position_alone(axes, failed):
    data, matrix = counts((4, 3), 128), model(128, 6)
    expected = pyxrf_fit(data, matrix, (0, 128)) | pyxrf_roi(data, (0, 128))
    for values in expected.values():
        values[tuple(np.transpose(failed))] = np.nan
    data[1, 0, 5], data[2, 2, 100] = np.nan, np.inf
    options = ["--signal-axes", axes, "--unit-size", 12]
    results = fit(save(data), matrix, *options, status=3) | roi(save(data), *options, status=3)
    assert_results(results, expected)
    with h5py.File("out.h5") as file:
        assert np.argwhere(file["status"][...] == 2).tolist() == failed


def hard_models():
    rng, lines = np.random.default_rng(1), model(96, 6)
    yield "zero", np.c_[np.zeros(96), lines, np.zeros(96)]
    yield "all zero", np.zeros((96, 2))
    yield "twins", np.c_[lines, lines, lines.sum(1), -lines[:, 0]]
    for distance in [1e-6, 1e-9, 1e-13]:
        yield f"{distance} apart", np.c_[lines, lines + distance * rng.random(lines.shape)]
    yield "overlapping", model(96, 60)
    yield "more lines than channels", rng.random((96, 110)) ** 8
    yield "scales", lines * 10.0 ** np.array([-12, -6, 0, 3, 6, 12])


@pytest.mark.parametrize("matrix", [pytest.param(m, id=name) for name, m in hard_models()])
def test_hard_models_give_scipys_residual(matrix):
    data = np.r_[counts((5,), 96), np.zeros((1, 96)), -np.ones((1, 96)), [matrix.sum(1)]]
    results = fit(save(data), matrix, "--no-snip")
    assert (results["weights"] >= 0).all()
    for spectrum, weights, r_factor in zip(
        data, results["weights"], results["r_factor"], strict=True
    ):
        residual, size = spectrum - matrix @ weights, np.linalg.norm(spectrum)
        best = spectrum - matrix @ scipy.optimize.nnls(matrix, spectrum, maxiter=10000)[0]
        assert np.linalg.norm(residual) <= np.linalg.norm(best) + 1e-9 * size
        assert_allclose(r_factor, abs(residual).sum() / max(abs(spectrum).sum(), 1e-30), atol=1e-9)


def test_a_region_outside_the_spectrum_gets_one_warning():
    regions = ["Fe=0.2:0.6", "edge=1.2:9", "above=6.2:6.6", "below=-3:-2"]
    args = [save(counts((9,), 128)), *(f"--roi={region}" for region in regions), "--threads", 2]
    stderr = run("run", "xrf-roi", *args, "-o", "out.h5", ranks=2).stderr
    assert re.findall(r"warning: .*region (\S+) holds no channel", stderr) == regions[2:]
    assert "0.000 to 1.270 keV" in stderr


def test_a_line_outside_the_spectrum_gets_a_warning():
    matrix = model(128, 4)
    args = ["plan", "xrf-fit", save(counts((2,), 128)), "--model"]
    assert "warning" not in run(*args, save(matrix, "model")).stderr
    matrix[:, [1, 3]] = 0
    assert "column(s) 1, 3 of the model" in run(*args, save(matrix, "model")).stderr


def test_same_bits_on_any_ranks_threads_and_units():
    source, matrix = save(counts((7, 11), 128).astype("f4")), model(128, 9)
    alone = fit(source, matrix, "--threads", 1)
    assert_same_bits(alone, fit(source, matrix, "--threads", 2, ranks=3))
    assert_same_bits(alone, fit(source, matrix, "--unit-size", 77))


@pytest.mark.parametrize(
    ("matrix", "flags", "words"),
    [
        (np.ones((6, 128)), [], ["(6, 128)", "(128, lines)"]),
        (np.ones((128, 6)), ["--channels", "8:100"], ["(128, 6)", "(92, lines)"]),
        (np.ones((128, 0)), [], ["(128, 0)"]),
        (np.ones(128), [], ["(128,)", "(128, lines)"]),
        (np.full((128, 2), np.nan), [], ["NaN at (0, 0)"]),
        (np.ones((128, 2)), ["--lines", "Fe"], ["1 names", "2 columns"]),
        (np.ones((129, 2)), ["--channels", "0:129"], ["0:129", "128 channels"]),
    ],
)
def test_an_unfit_model_is_refused_up_front(matrix, flags, words):
    args = [save(counts((2,), 128)), "--model", save(matrix, "model"), *flags]
    stderr = run("run", "xrf-fit", *args, "-o", "out.h5", status=1).stderr
    assert all(word in stderr for word in words), stderr
    assert not list(Path().glob("out.h5*"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--roi"),
        ("--roi 1:2", "NAME=LOW:HIGH"),
        ("--roi Fe=nan:2", "finite"),
        ("--roi Fe=1:2 --roi Fe=3:4", "two regions are named 'Fe'"),
        ("--roi Fe=1:2 --channels 9:9", "no channel"),
        ("--roi Fe=1:2 --channels 9", "N0:N1"),
        ("--roi Fe=1:2 --no-snip --e-linear 0", "--e-linear"),
    ],
)
def test_bad_flags_are_usage_errors(flags, message):
    args = [save(counts((2,), 128)), *flags.split()]
    assert message in run("run", "xrf-roi", *args, "-o", "out.h5", status=2).stderr
