"""`pca` against NumPy's SVD. Signals of 300 elements take the search, and those of 40 do not."""

import re
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import Started, run, tight, wait_until
from numpy.testing import assert_allclose, assert_array_equal
from results import assert_same_bits, compute, read_results, save

LENGTHS = [40, 300]
NAMES = ["components", "scores", "singular_values", "mean", "explained_variance_ratio"]


def mixtures(length, strengths=(9, 5, 2), noise=0.01, positions=60):
    random = np.random.default_rng(length)
    weights = random.normal(size=(positions, len(strengths))) * strengths
    clean = weights @ random.normal(size=(len(strengths), length))
    return clean + noise * random.normal(size=clean.shape)


def counts(length):
    random = np.random.default_rng(length)
    return random.poisson(random.uniform(0, 9, (60, 3)) @ random.uniform(0, 3, (3, length)) ** 3)


def pca(data, *words, count=3, **options):
    return compute("pca", save(data), f"--components={count}", "--unit-size=25", *words, **options)


def by_svd(data, count=3, centre=True, poisson=False):
    mean = data.mean(0) * centre
    rows, columns = np.ones(len(data)), np.ones(data.shape[1])
    if poisson:
        rows, columns = np.sqrt(data.sum(1)), np.sqrt(data.sum(0))
    by_rows, by_columns = (np.divide(1, it, where=it > 0, out=0 * it) for it in (rows, columns))
    _, values, vectors = np.linalg.svd((data - mean) * np.outer(by_rows, by_columns), False)
    components = vectors[:count] * columns
    signs = np.sign(components[np.arange(count), abs(components).argmax(1)])
    scores = (data - mean) * by_columns @ vectors[:count].T * signs
    ratios = values[:count] ** 2 / (values**2).sum()
    found = [components * signs[:, None], scores, values[:count], mean, ratios]
    return dict(zip(NAMES, found, strict=True))


def assert_close(found, expected, tolerance=1e-7):
    """Each component is held to its own size."""
    for name, values in expected.items():
        axis = {"components": 1, "scores": 0, "mean": 0}.get(name, ())
        size = np.abs(values).max(axis, keepdims=True) + 1e-300
        own = found[name].reshape(values.shape)
        assert_allclose(own / size, values / size, rtol=0, atol=tolerance, err_msg=name)


def restored(found):
    return found["scores"] @ found["components"] + found["mean"]


@pytest.mark.parametrize("length", LENGTHS)
def test_frames_with_a_large_offset_have_numpys_components(length):
    data = np.round(100 * mixtures(length))
    found = pca((data + 1e13).astype("i8").reshape(6, 10, 4, -1), "--signal-axes=2,3")
    assert found["components"].shape == (3, 4, length // 4) and found["scores"].shape == (6, 10, 3)
    expected = by_svd(data)
    assert_allclose(found["mean"].ravel(), expected.pop("mean") + 1e13, rtol=1e-15)
    # The scores are around the mean as it is stored, which is rounded to a five-hundredth.
    assert_close(found, {"scores": expected.pop("scores")}, 1e-5)
    assert_close(found, expected)
    with h5py.File("out.h5") as file:
        axes = file["results/components"].dims[0], file["results/scores"].dims[2]
        assert [list(it["component"]) for it in axes] == [[0, 1, 2]] * 2


@pytest.mark.parametrize("length", LENGTHS)
def test_weak_components_keep_their_digits(length):
    data = mixtures(length, (1, 1e-4, 1e-8), noise=1e-12)
    assert_close(pca(data), by_svd(data), 1e-6)
    data = mixtures(length) + 1e8
    assert_close(pca(data, "--no-centre"), by_svd(data, centre=False), 1e-6)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_squares_need_not_fit_a_float(factor):
    found, expected = pca(mixtures(40) * factor), by_svd(mixtures(40))
    for name in ["scores", "singular_values", "mean"]:
        found[name] /= factor
    assert_close(found, expected)


@pytest.mark.parametrize(("length", "centre"), [(40, False), (300, True)])
def test_counts_are_weighed_and_restored(length, centre):
    data = counts(length)
    data[7] = data[:, 5] = 0
    found = pca(data.astype("u2"), "--poisson", *["--no-centre"] * (not centre))
    assert_close(found, by_svd(data, centre=centre, poisson=True))
    assert np.std(restored(found) - data) < 1.1 * np.sqrt(data.mean())


@pytest.mark.parametrize("length", LENGTHS)
def test_components_beyond_the_rank_are_orthonormal_and_empty(length):
    data = mixtures(length, noise=0)
    found = pca(data, count=5)
    assert_allclose(restored(found), data, atol=1e-9)
    assert_allclose(found["components"] @ found["components"].T, np.eye(5), atol=1e-12)
    assert found["singular_values"][3:].max() < 1e-10
    found = pca(np.ones((4, length)))
    assert not any(found[name].any() for name in NAMES if name not in ["mean", "components"])


def test_the_noise_floor_meets_its_stated_test():
    data = mixtures(300, (0.1,), noise=1, positions=150)
    data[:, 0] *= 4
    found = pca(data, "--unit-size=75")
    centred, vectors = data - data.mean(0), found["components"]
    values = found["singular_values"] ** 2
    residuals = vectors @ centred.T @ centred - values[:, None] * vectors
    assert (np.linalg.norm(residuals, axis=1) / values < [1e-6, 1e-6, 1e-3]).all()
    assert_allclose(found["singular_values"], by_svd(data)["singular_values"], rtol=5e-4)


def test_wide_signals_stay_inside_the_bound():
    """Its vectors alone would take 70 MB, and a round takes two passes."""
    data = mixtures(300_000, (3, 1), noise=0.001, positions=4).astype("f4")
    job = ["pca", save(data), "--components=2", "--unit-size=4"]
    limit = tight(*job, room=88)
    report = run("run", *job, limit, "-o", "out.h5", "--json").json
    assert report["ranks"][0]["peak_memory_bytes"] <= int(limit.split("=")[1])
    assert_close(read_results(), by_svd(data.astype("f8"), 2))
    run("verify", "out.h5")


def test_the_need_grows_neither_with_a_scan_nor_with_the_components():
    for shape, count, most in [((256, 256, 256, 256), 8, 73), ((64, 64, 1024, 1024), 40, 154)]:
        with h5py.File("frames.h5", "w") as file:
            file.create_dataset("data", shape, "u2", chunks=(1, 1, *shape[2:]))[0, 0] = 1
        job = ["pca", "frames.h5", "--signal-axes=2,3", "--absent=fill"]
        small, job = [*job, "--components=1", "--select=:,:,:8,:8"], [*job, f"--components={count}"]
        # The program's own size varies by 4 MiB from run to run, so the need is held apart from it.
        refusal = run("plan", *job, tight(*job, room=most - 12), status=1).stderr
        assert int(re.search(r"the job needs (\d+) bytes", refusal)[1]) <= most << 20
        assert run("plan", *job, tight(*job, room=most + 4), "--json").json["slices"]
        own, least = (int(tight(*it).split("=")[1]) for it in [job, small])
        assert own - least <= 16 << 20


def test_vectors_on_disk_serve_groups_gaps_and_ranks():
    data, labels = mixtures(25_000, (3,), noise=0, positions=9) + 50, np.arange(9) // 4
    gapped = data.copy()
    gapped[1, 100::9000] = gapped[8] = np.nan
    words = ["--invalid=nan", "--by", save(labels, "labels")]
    found = pca(gapped, *words, count=1, ranks=2)
    for group in [0, 1]:
        own = {it: found[it][labels == group if it == "scores" else group] for it in NAMES}
        assert_close(own, by_svd(data[labels == group], 1), 1e-5)
    assert np.isnan(found["components"][2]).all()


@pytest.mark.parametrize("length", LENGTHS)
def test_masks_and_missing_channels_are_left_out(length):
    data, wanted, known = mixtures(length), np.arange(60) % 7 > 0, np.arange(length) % 9 > 1
    data[~wanted], data[:, ::9], data[:, 1::9], data[3] = 1e9, np.nan, 1e9, np.nan
    masks = save(wanted, "wanted"), save(np.arange(length) % 9 != 1, "good")
    found = pca(data, "--mask", masks[0], "--signal-mask", masks[1], "--invalid=nan")
    wanted[3] = False
    for name, kept in [("components", known), ("mean", known)]:
        assert np.isnan(found[name][..., ~kept]).all()
        found[name] = found[name][..., kept]
    assert np.isnan(found["scores"][~wanted]).all()
    assert_close(found | {"scores": found["scores"][wanted]}, by_svd(data[wanted][:, known]))


@pytest.mark.parametrize(("length", "words"), [(40, []), (300, []), (40, ["--poisson"])])
def test_gaps_are_filled_with_what_belongs_there(length, words):
    data = mixtures(length, noise=0) + 200
    gapped = np.where(np.random.default_rng(0).random(data.shape) < 0.05, np.nan, data)
    found = pca(gapped, "--invalid=nan", *words)
    assert_allclose(restored(found), data, atol=1e-3)
    if not words:
        assert_close(found, by_svd(data), 1e-5)


def test_gaps_in_noisy_data_cost_little():
    clean, data = mixtures(40, noise=0), mixtures(40, noise=1)
    gapped = np.where(np.random.default_rng(0).random(data.shape) < 0.2, np.nan, data)
    gapped[0, 1:] = np.nan
    errors = restored(pca(gapped, "--invalid=nan")) - clean
    assert np.std(errors[1:]) < 1.3 * np.std(restored(by_svd(data)) - clean)
    assert abs(errors[0]).max() < abs(clean).max()


def test_noise_does_not_keep_the_gaps_from_settling():
    data = mixtures(40, (9,), noise=1, positions=500)
    gapped = np.where(np.random.default_rng(0).random(data.shape) < 0.3, np.nan, data)
    job = ["pca", save(gapped), "--components=4", "--invalid=nan", "--unit-size=1000"]
    assert run("run", *job, "-o", "out.h5", "--json").json["pass_number"] < 60
    found, expected = read_results()["components"][0], by_svd(data)["components"][0]
    assert found @ expected > 0.999


def test_an_undeclared_nan_or_infinity_fails_its_position():
    data, good = mixtures(300), ~np.isin(np.arange(60), [4, 30])
    data[4, 7], data[30, 0] = np.nan, -np.inf
    found = pca(data, status=3)
    assert np.isnan(found["scores"][~good]).all()
    assert_close(found | {"scores": found["scores"][good]}, by_svd(data[good]))
    assert "NaN or infinite; --invalid" in run("failures", "out.h5", status=None).stdout
    assert all(np.isnan(pca(data[4:5], count=1, status=3)[name]).all() for name in NAMES)


def test_what_makes_no_sense_is_refused():
    def refusal(data, *words):
        words = ["run", "pca", save(data), "-o", "out.h5", "--overwrite", *words]
        finished = run(*words, status=None)
        assert finished.status in (1, 2)
        return finished.stderr

    data = mixtures(40)
    assert "--components must be at least 1" in refusal(data, "--components=0")
    assert "is 41, but the data has only 40 channels" in refusal(data, "--components=41")
    assert "is 5, but the data has only 4 positions" in refusal(data[:4], "--components=5")
    assert "takes real values" in refusal(data + 0j, "--components=1")
    frames = np.zeros((8, 1 << 20), "u1")
    assert "not enough memory" in refusal(frames, "--components=8", "--max-memory=100M")
    mask = save(np.arange(60) < 2, "wanted")
    assert "only 2 positions that are not masked" in refusal(data, "--components=3", "--mask", mask)
    assert not list(Path().glob("out.h5*"))
    data[2:] = np.nan
    assert "only 2 positions with values" in refusal(data, "--components=3", "--invalid=nan")
    data = counts(40)
    data[9, 3] = -2
    assert "position [9] has a value of -2" in refusal(data, "--components=1", "--poisson")
    assert not Path("out.h5").exists()


def test_the_bits_are_the_same_on_any_ranks_and_after_a_kill():
    job = ["pca", save(mixtures(300, noise=5)), "--components=3"]
    expected = compute(*job, "--threads=1")
    assert_same_bits(compute(*job, tight(*job, room=20, ranks=3), ranks=3), expected)
    started = Started("run", *job, "-o", "killed.h5")
    wait_until(lambda: len(list(Path().glob("killed.h5.shards/handed-on-*"))) > 3)
    started.process.send_signal(signal.SIGKILL)
    started.wait(-signal.SIGKILL)
    run("run", *job, "-o", "killed.h5")
    Path("killed.h5").replace("out.h5")
    assert_same_bits(read_results(), expected)


def test_it_chains():
    data = counts(40)
    words = ["--signal-axes=1", "--factor=2", "--then", "pca", "--components=3", "--then", "stats"]
    found, expected = compute("bin", save(data), *words), by_svd(data.reshape(60, 20, 2).sum(2))
    scores = expected.pop("scores")
    assert_close({name: found[f"pca_{name}"] for name in expected}, expected)
    assert_allclose(found["std"], scores.std(0))
    assert_array_equal(found["max"].shape, [3])


def test_each_group_has_its_own_components():
    data, labels = mixtures(300), np.arange(60) // 29
    data[labels == 1] = mixtures(300, (1, 1e-2, 1e-5), noise=1e-9)[:29]
    found = pca(data, "--by", save(labels, "labels"))
    for group in [0, 1]:
        own = {it: found[it][labels == group if it == "scores" else group] for it in NAMES}
        assert_close(own, by_svd(data[labels == group]), 1e-6)
    assert found["singular_values"][2, 1:].max() < 1e-9


def test_only_the_positions_taken_count():
    data, taken = mixtures(40), np.arange(60) % 3 > 0
    assert_close(pca(data, "--take", save(taken, "taken")), by_svd(data[taken]))
