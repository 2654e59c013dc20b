"""The table of `pca`. `decomposition.py WORK INPUT OUTPUT` times scikit-learn."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from inputs import Inputs
from peers import clock, save, sync
from timing import Bench, agree, read, shown, verdict

HEADINGS = ["Work", "shardwise", "scikit-learn", "Ratio", "Target", "Reached"]
COUNT, TARGET = 8, 2


def narrow(inputs: Inputs) -> Path:
    """Spectra of 64 bands, mixed from eight."""

    def make(path: Path) -> None:
        rng = np.random.default_rng(11)
        bands = rng.uniform(0, 3, (COUNT, 64)) ** 3
        with h5py.File(path, "w") as file:
            data = file.create_dataset("data", (inputs.scaled(768), 1024, 64), np.float32)
            for row in range(len(data)):
                data[row] = rng.poisson(rng.uniform(0, 20, (1024, COUNT)) @ bands)

    return inputs.cached("bands", "bands.h5", make)


def frames(inputs: Inputs) -> Path:
    """A direct beam, and the spots of eight grains."""

    def make(path: Path) -> None:
        rng, (y, x) = np.random.default_rng(12), np.ogrid[-64:64, -64:64]
        spots = rng.uniform(-55, 55, (COUNT, 6, 2, 1, 1))
        grains = (np.hypot(y - spots[:, :, 0], x - spots[:, :, 1]) < 6).sum(1)
        beam = np.where(np.hypot(y, x) < 16, 50, 0.3)
        with h5py.File(path, "w") as file:
            shape, chunks = (inputs.scaled(64), 64, 128, 128), (1, 16, 128, 128)
            data = file.create_dataset("data", shape, np.uint16, chunks=chunks)
            for row in range(len(data)):
                data[row] = rng.poisson(
                    np.tensordot(rng.uniform(0, 30, (64, COUNT)), grains, 1) + beam
                )

    return inputs.cached("grains", "grains.h5", make)


def with_scikit_learn(work: str, source: Path, output: Path) -> None:
    from sklearn.decomposition import PCA, TruncatedSVD
    from threadpoolctl import threadpool_limits

    with threadpool_limits(2), clock(), h5py.File(source) as file:
        data = file["data"][()].astype(np.float32, copy=False)
        data = data.reshape(data.shape[0] * data.shape[1], -1)
        if work == "poisson":
            rows, columns = np.sqrt(data.sum(1, keepdims=True)), np.sqrt(data.sum(0))
            data /= rows
            data /= columns
            model = TruncatedSVD(COUNT, random_state=0)
            scores, components = model.fit_transform(data) * rows, model.components_ * columns
        else:
            solver = "covariance_eigh" if work == "narrow" else "randomized"
            model = PCA(COUNT, copy=False, svd_solver=solver, random_state=0)
            scores, components = model.fit_transform(data), model.components_
        save(output, scores=scores, components=components, singular_values=model.singular_values_)
        sync(output)


def contest(
    title: str, work: str, make: Callable[[Inputs], Path], flags: list[str], bench: Bench
) -> list[str]:
    source = make(bench.inputs)
    words = ["run", "pca", f"{source}::data", f"--components={COUNT}", "--max-memory=128M", *flags]
    ours = {"ours": bench.ours("ours", bench.shardwise, *words)}
    if bench.ours_only:
        return [title, shown(bench.race(ours)["ours"]), *[""] * 4]
    times = bench.race(ours | {"peer": bench.peer("peer", source, 0, "decomposition.py", [work])})
    # The peer computes in float32, and chooses other signs.
    for name, axis in [("singular_values", 0), ("components", 0), ("scores", -1)]:
        both = (read(bench.output(it), f"results/{name}") for it in ["ours", "peer"])
        found, expected = (abs(np.moveaxis(it, axis, 0).reshape(COUNT, -1)) for it in both)
        size = expected.max(1, keepdims=True)
        agree(name, found / size, expected / size, 5e-3)
    ratio = times["peer"] / times["ours"]
    cells = [title, shown(times["ours"]), shown(times["peer"]), f"{ratio:.1f}×"]
    return [*cells, f"{TARGET}×", verdict(ratio >= TARGET)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "pca-xrf": partial(contest, "`pca --components 8` on xrf", "plain", Inputs.xrf, []),
    "pca-poisson": partial(
        contest, "The same with `--poisson`", "poisson", Inputs.xrf, ["--poisson", "--no-centre"]
    ),
    "pca-narrow": partial(contest, "On float32 (768, 1024, 64)", "narrow", narrow, []),
    "pca-frames": partial(
        contest, "On uint16 frames (64, 64, 128, 128)", "plain", frames, ["--signal-axes=2,3"]
    ),
}

if __name__ == "__main__":
    with_scikit_learn(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
