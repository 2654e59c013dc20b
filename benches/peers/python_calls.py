"""The table of calls from a running interpreter, as in a notebook. Both sides are warm."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from inputs import Inputs
from timing import PEER_SETTINGS, Bench, agree, execute, read, shown, verdict

HEADINGS = ["Work", "shardwise", "Its first call", "Peer", "Ratio", "Target", "Reached"]

LOOPS, TRIALS = (Path(__file__).with_name(f"python_{it}.py") for it in ("loops", "trials"))


def small_files(inputs: Inputs) -> Path:
    def make(path: Path) -> None:
        rng = np.random.default_rng(13)
        path.mkdir()
        for number in range(20):
            with h5py.File(path / f"{number:02}.h5", "w") as file:
                file["data"] = rng.random((16, 32, 32), "f4")

    return inputs.cached("small-files", "files", make)


def frames(inputs: Inputs) -> Path:
    def make(path: Path) -> None:
        np.save(path, np.random.default_rng(14).random((inputs.scaled(400), 256, 256), "f4"))

    return inputs.cached("frames-for-memory", "frames.npy", make)


def small_frames(inputs: Inputs) -> Path:
    def make(path: Path) -> None:
        np.save(path, np.random.default_rng(16).random((64, 32, 32), "f4"))

    return inputs.cached("small-frames", "frames.npy", make)


def spectra(inputs: Inputs) -> Path:
    def make(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file["data"] = np.random.default_rng(15).random((inputs.scaled(200_000), 64), "f4")

    return inputs.cached("short-spectra", "spectra.h5", make)


def called(
    program: Path,
    title: str,
    work: str,
    source: Callable[[Inputs], Path],
    peer: str,
    target: float,
    bench: Bench,
) -> list[str]:
    path = source(bench.inputs)
    reports: list[dict[str, float]] = []

    def turn(side: str) -> float:
        words = [sys.executable, program, side, work, path, bench.fresh(side).parent]
        report = execute(*words, settings=PEER_SETTINGS if side == "peer" else {}).json
        if side == "ours":
            reports.append(report)
        return float(report["later"])

    sides = ["ours"] if bench.ours_only else ["ours", "peer"]
    times = bench.race({side: partial(turn, side) for side in sides})
    cells = [title, shown(times["ours"]), shown(float(np.median([it["first"] for it in reports])))]
    if bench.ours_only:
        return [*cells, *[""] * 4]
    for theirs in (bench.scratch / "peer" / "last").iterdir():
        with h5py.File(theirs) as file:
            for name, expected in file["results"].items():
                found = read(bench.scratch / "ours" / "last" / theirs.name, f"results/{name}")
                agree(f"{name} in {theirs.name}", found, expected[()], 1e-9)
    ratio, wanted = times["peer"] / times["ours"], f"{target}×"
    is_reached = ratio >= target
    if work == "memory":
        written = max(it["written"] for it in reports)
        cells[1] += f", and writes {written / 1e6:.1f} MB"
        wanted += ", and no copy"
        is_reached &= written < path.stat().st_size / 2
    return [*cells, f"{peer}, {shown(times['peer'])}", f"{ratio:.3g}×", wanted, verdict(is_reached)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    f"calls-{work}": partial(called, LOOPS, title, work, source, peer, target)
    for work, title, source, peer, target in [
        ("files", "A loop over 20 small files, with SciPy", small_files, "h5py and fsync", 0.1),
        ("memory", "`np.sum` of each frame of 100 MB in memory", frames, "loky", 2),
        ("dict", "A dict with `sw.Sum` and `sw.Max`, 200,000 positions", spectra, "a loop", 1),
        ("ragged", "Ragged rows, 200,000 positions", spectra, "a loop", 1),
    ]
} | {
    f"calls-trial-{work}": partial(
        called,
        TRIALS,
        f"64 small frames with no output, with {name}",
        work,
        small_frames,
        "loky",
        0.5,
    )
    for work, name in [
        ("numpy", "NumPy"),
        ("scipy", "SciPy"),
        ("skimage", "scikit-image"),
        ("numba", "numba"),
    ]
}
