"""`masks`, `com` and `radial`, against NumPy and SciPy."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from inputs import sample
from launch import ROOT, run
from numpy.testing import assert_allclose, assert_array_equal
from results import assert_same_bits, compute, save
from scipy.ndimage import center_of_mass

SHAPE = (3, 4, 37, 50)
Y, X = np.indices(SHAPE[2:])


def under(masks, frames):
    return np.einsum("...yx,myx->...m", frames.astype(float), np.asarray(masks, float))


def refused(*words, status=1):
    return run("run", *words, "-o", "out.h5", status=status).stderr


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "u8", "f2", "f4", "f8"])
def test_masks_of_all_kinds_keep_their_order(dtype):
    frames, r = sample(SHAPE, dtype), np.hypot(Y - 18, X - 20.5)
    dense = sample((2, *SHAPE[2:]), "f4", seed=1) - 20
    np.save("dense.npy", dense)
    flags = ["--ring=18,20.5,2.5,17", "--masks=dense.npy", "--disc", "18,20.5,2.5"]
    found = compute("masks", save(frames), *flags)["intensity"]
    assert_array_equal(found, under([(r > 2.5) & (r <= 17), *dense, r <= 2.5], frames))
    with h5py.File("out.h5") as file:
        labels = list(file["mask"].asstr())
    assert labels == ["ring 18,20.5,2.5,17", "mask 1", "mask 2", "disc 18,20.5,2.5"]


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("select", [np.s_[:, :], np.s_[30:2:-3, 5:]], ids=["whole", "cut"])
def test_a_sparse_matrix_speaks_of_the_whole_detector(form, select):
    frames = sample(SHAPE, "u2")
    matrix = scipy.sparse.random_array((9, Y.size), density=0.1, rng=0).tolil()
    matrix[0], matrix[4], matrix[8] = 0, 0.5, 0
    scipy.sparse.save_npz("m.npz", matrix.asformat(form), compressed=form != "coo")
    text = ",".join(f"{s.start or ''}:{s.stop or ''}:{s.step or 1}" for s in select)
    found = compute("masks", save(frames), "--masks=m.npz", f"--select=...,{text}")["intensity"]
    masks = matrix.toarray().reshape(9, *Y.shape)
    assert_allclose(found, under(masks[:, *select], frames[..., *select]), rtol=1e-13)


def test_the_manuals_recipe_gives_what_pyfai_does():
    Path("geometry.poni").write_text(
        "poni_version: 2\nDetector: Pilatus300k\nDetector_config: {}\nDistance: 0.1\n"
        "Poni1: 0.03\nPoni2: 0.05\nRot1: 0.1\nRot2: 0.02\nRot3: 0\nWavelength: 1e-10\n"
    )
    names, (_, recipe) = {}, (ROOT / "docs/processes.md").read_text().split("```python")[:2]
    script, _, command = recipe.split("```")[:3]
    exec(script, names)
    frames, geometry, overflow = sample((3, *names["shape"]), "u4"), names["geometry"], 2**32 - 1
    frames[1, 150:200, 250:300] = overflow
    flags = command.split()[4:-2]
    found = compute("masks", save(frames), *flags, "--invalid=max")["intensity"]
    how = {"method": ("bbox", "csr", "cython"), "dummy": overflow}
    for frame, profile in zip(frames, found, strict=True):
        expected = geometry.integrate1d(frame, 1000, **how)
        is_empty = expected.count == 0
        assert_allclose(profile, np.where(is_empty, np.nan, expected.intensity), rtol=1e-5)
        assert_allclose(names["q"], expected.radial, rtol=1e-5)


def test_another_matrix_is_another_job():
    source = save(sample((2, 2, 2)))
    for scale, status in [(1, 0), (2, 1)]:
        scipy.sparse.save_npz("m.npz", scipy.sparse.csr_array(scale * np.eye(4)))
        message = refused("masks", source, "--masks=m.npz", status=status)
    assert "side input" in message


def test_an_array_of_an_npz_file_is_read_by_its_name():
    frames, masks = sample(SHAPE), sample((2, *Y.shape), "?")
    np.savez_compressed("all.npz", frames=np.asfortranarray(frames), masks=masks)
    found = compute("masks", "all.npz::/frames", "--masks=all.npz::/masks")["intensity"]
    assert_array_equal(found, under(masks, frames))
    assert "only: frames, masks" in refused("sum", "all.npz::/other")
    assert "add ::/NAME" in refused("masks", "all.npz::/frames", "--masks=all.npz")


def test_com_is_in_the_detectors_pixels():
    frames = sample(SHAPE, "u2")
    frames[1, 2] = 0
    with np.errstate(invalid="ignore"):
        expected = [center_of_mass(it) for it in frames[..., 3:, 10::2].reshape(12, 34, 20)]
    found = compute("com", save(frames), "--select=...,3:,10::2")["centre"]
    assert_allclose(found.reshape(12, 2), np.array(expected) * [1, 2] + [3, 10], rtol=1e-13)


def ring_means(frames, valid, r, **bins):
    def sums(weights):
        return np.histogram(r, weights=weights.astype(float), **bins)[0]

    pairs = zip(frames.reshape(-1, *r.shape), valid.reshape(-1, *r.shape), strict=True)
    with np.errstate(invalid="ignore"):
        return np.array([sums(it * good) / sums(good) for it, good in pairs])


@pytest.mark.parametrize(
    ("flags", "centre", "count"),
    [([], (18, 24.5), None), (["--centre", "-9,20", "--bins=7"], (-9, 20), 7)],
)
def test_radial_is_the_mean_in_each_ring(flags, centre, count):
    frames, r = sample(SHAPE, "u4"), np.hypot(Y - centre[0], X - centre[1])
    edges = np.linspace(0, r.max(), count + 1) if count else np.arange(int(r.max()) + 2)
    found = compute("radial", save(frames), *flags)["profile"]
    expected = ring_means(frames, np.ones(SHAPE, bool), r, bins=edges)
    assert_allclose(found.reshape(12, -1), expected, rtol=1e-13)
    with h5py.File("out.h5") as file:
        assert_allclose(file["radius"], (edges[1:] + edges[:-1]) / 2)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_missing_pixels_are_left_out(dtype):
    frames, r = sample(SHAPE, dtype), np.hypot(Y - 18, X - 24.5)
    frames[sample(SHAPE, "?", seed=2)] = 999
    np.save("good.npy", X != 7)
    valid = (frames != 999) & (X != 7)
    job, kept = [save(frames), "--invalid=999", "--signal-mask=good.npy"], frames * valid
    assert_array_equal(
        compute("masks", *job, "--disc=18,24.5,18")["intensity"], under([r <= 18], kept)
    )
    moments = under([Y, X, X >= 0], kept)
    assert_allclose(compute("com", *job)["centre"], moments[..., :2] / moments[..., 2:], rtol=1e-13)
    expected = ring_means(frames, valid, r, bins=np.arange(int(r.max()) + 2))
    assert_allclose(compute("radial", *job)["profile"].reshape(12, -1), expected, rtol=1e-13)


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_each_frame_has_its_own_missing_pixels(dtype):
    frames, r = sample((12, *Y.shape), dtype), np.hypot(Y - 18, X - 24.5)
    frames[[1, 2, 7], 10:20, 20:30], frames[3, r < 9], frames[5], frames[8, 0, 0] = [999] * 4
    valid, response = frames != 999, 1 + sample(Y.shape, "f8", seed=3)
    weights = np.array([(r < 9) / (3 + X), r > 5, sample(Y.shape, "?", seed=4) & (X % 9 == 0)])
    np.save("weights.npy", weights)
    np.save("response.npy", response)
    job = [save(frames), "--invalid=999", "--unit-size=5"]
    masks = ["masks", *job, "--masks=weights.npy", "--normalise"]
    with np.errstate(invalid="ignore"):
        sums = under(weights, frames * valid)
        means, corrected = sums / under(weights, valid), sums / under(weights, valid * response)
        centres = [center_of_mass(it.astype(float)) for it in frames * valid]
    assert np.isnan(means[3, 0]) and np.isnan(means[5]).all()
    assert_allclose(compute(*masks)["intensity"], means, rtol=1e-13)
    assert_allclose(compute(*masks, "--response=response.npy")["intensity"], corrected, rtol=1e-13)
    assert_allclose(compute("com", *job)["centre"], centres, rtol=1e-13)
    expected = ring_means(frames, valid, r, bins=np.arange(int(r.max()) + 2))
    assert_allclose(compute("radial", *job)["profile"], expected, rtol=1e-13)


def test_a_nan_spoils_only_the_masks_that_hold_it():
    frames = np.ones((1, 20, 20))
    frames[0, 0, 0] = np.nan
    np.save("m.npy", [np.eye(20), 1 - np.eye(20)])
    assert_array_equal(
        compute("masks", save(frames), "--masks=m.npy")["intensity"], [[np.nan, 380]]
    )


def test_the_bits_depend_on_no_resource():
    source = save(np.random.default_rng(0).normal(size=SHAPE).astype("f4"))
    for process in [["masks", "--disc=18,20,15"], ["com"], ["radial"]]:
        first = compute(*process, source)
        assert_same_bits(first, compute(*process, source, "--unit-size=5", ranks=3))


def test_geometry_that_does_not_fit_is_named():
    source = save(sample(SHAPE))
    np.save("small.npy", np.ones((5, 5)))
    np.save("nan.npy", np.full(Y.shape, np.nan))
    scipy.sparse.save_npz("m.npz", scipy.sparse.csr_array(np.eye(3)))
    scipy.sparse.save_npz("dia.npz", scipy.sparse.eye_array(Y.size))
    for flags, status, words in [
        (["--disc=100,100,5"], 1, "holds no pixel of the frame, which has y from 0 to 36"),
        (["--ring=9,9,5,3"], 2, "outer radius must be the larger"),
        (["--disc=1,2"], 2, "3 numbers"),
        ([], 2, "at least one"),
        (["--masks=small.npy"], 1, "does not end in the signal shape, (37, 50)"),
        (["--masks=nan.npy"], 1, "hold NaN"),
        (["--masks=m.npz"], 1, "need (masks, 1850)"),
        (["--masks=dia.npz"], 1, ".tocsr()"),
        (["--disc=1,1,1", "--signal-axes=3"], 1, "needs frames of two axes"),
        (["--disc=9,9,5", "--response=nan.npy"], 2, "needs --normalise"),
        (["--disc=9,9,5", "--normalise", f"--response={source}"], 1, "must be one frame"),
        (["--disc=0,0,9"], 0, "reaches beyond"),
    ]:
        assert words in refused("masks", source, *flags, status=status)
    assert "0 bins" in refused("radial", source, "--bins=0", status=2)
