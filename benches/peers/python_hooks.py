"""The table of Python hooks. Both sides are timed as whole processes, imports and all."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
from inputs import Inputs
from timing import PEER_SETTINGS, Bench, Contestant, agree, execute, read, shown, verdict

HEADINGS = ["Work", "shardwise", "`mpirun -n 2`", "mpi4py", "Others", "Ratio", "Target", "Reached"]

PROGRAM = Path(__file__).with_name("python_peers.py")
OTHERS = {"dask": "dask", "hyperspy": "HyperSpy", "libertem": "LiberTEM"}
# The loop by hand is quicker with these, and our workers have them.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}


def peaks(inputs: Inputs) -> Path:
    def make(path: Path) -> None:
        rng, shape = np.random.default_rng(12), (inputs.scaled(256), 64, 1)
        height, centre, width = (rng.uniform(*ends, shape) for ends in [(5, 20), (40, 90), (3, 8)])
        clean = height * np.exp(-0.5 * ((np.arange(128) - centre) / width) ** 2)
        with h5py.File(path, "w") as file:
            file["data"] = clean + rng.normal(0, 0.3, clean.shape)

    return inputs.cached("peaks", "peaks.h5", make)


def mapped(
    title: str, work: str, source: Callable[[Inputs], Path], target: float, bench: Bench
) -> list[str]:
    path = source(bench.inputs)

    def contestant(name: str, tool: str, ranks: int = 0) -> Contestant:
        settings = {} if tool == "shardwise" else PEER_SETTINGS | ALLOCATOR
        words = [sys.executable, PROGRAM, tool, work, path]
        return lambda: execute(*words, bench.fresh(name), ranks=ranks, settings=settings).seconds

    close = {"ours": contestant("ours", "shardwise"), "ranks": contestant("ranks", "shardwise", 2)}
    if bench.ours_only:
        return [title, *map(shown, bench.race(close).values()), *[""] * 5]
    close["mpi4py"] = contestant("mpi4py", "mpi4py", 2)
    times = replace(bench, turns=3 * bench.turns).race(close)
    installed = [name for name in OTHERS if find_spec(name)]
    times |= bench.race({name: contestant(name, name) for name in installed})
    expected = read(bench.output("ours"), "results/result")
    for name in times:
        agree(name, read(bench.output(name), "results/result"), expected, 1e-3)
    others = ", ".join(f"{OTHERS[name]} {shown(times[name])}" for name in installed)
    ratio = times["mpi4py"] / times["ours"]
    cells = [title, *(shown(times[name]) for name in close), others]
    return [*cells, f"{ratio:.2f}×", f"{target}×", verdict(ratio >= target)]


def model_fit(bench: Bench) -> list[str]:
    program, path = Path(__file__).with_name("hyperspy_fit.py"), peaks(bench.inputs)

    def contestant(name: str, tool: str, ranks: int = 0) -> Contestant:
        words = [sys.executable, program, tool, path]
        return lambda: execute(*words, bench.fresh(name), ranks=ranks).seconds

    title = "A HyperSpy model through `setup`, on each spectrum of peaks"
    ours = {"ours": contestant("ours", "shardwise"), "ranks": contestant("ranks", "shardwise", 2)}
    if not find_spec("hyperspy"):
        return [title, *[""] * 7]
    if bench.ours_only:
        return [title, *map(shown, bench.race(ours).values()), *[""] * 5]
    times = bench.race(ours | {"multifit": contestant("multifit", "multifit")})
    expected = read(bench.output("multifit"), "results/result")
    for name in ours:
        agree(name, read(bench.output(name), "results/result"), expected, 1e-3)
    ratio = times["multifit"] / times["ours"]
    cells = [
        title,
        *(shown(times[it]) for it in ours),
        "",
        f"`multifit` {shown(times['multifit'])}",
    ]
    return [*cells, f"{ratio:.2f}×", "1.5×", verdict(ratio >= 1.5)]


def overhead(bench: Bench) -> list[str]:
    """The difference between two sizes leaves out the start."""
    script = "import sys, shardwise as sw; sw.map(lambda row: 1.0, *sys.argv[1:], workers=1)"
    counts = [1000, 1000 + bench.inputs.scaled(2_000_000)]

    def turn(count: int) -> float:
        source = bench.scratch / f"{count}.npy"
        np.save(source, np.zeros((count, 4), "u1"))
        return execute(sys.executable, "-c", script, source, bench.fresh("ours")).seconds

    few, many = bench.race({str(count): partial(turn, count) for count in counts}).values()
    each = (many - few) / (counts[1] - counts[0])
    return [
        "A job of next to no work; each further call",
        f"{shown(few)}; {each * 1e6:.1f} µs",
        *[""] * 6,
    ]


def importing(bench: Bench) -> list[str]:
    def turn(code: str) -> float:
        return execute(sys.executable, "-c", f"import numpy{code}").seconds

    codes = ["", ", shardwise", ", shardwise; shardwise.map"]
    alone, bare, whole = (
        replace(bench, turns=5 * bench.turns).race({it: partial(turn, it) for it in codes}).values()
    )
    title = "`import shardwise` after NumPy; with the first use of `map`"
    added = f"{(bare - alone) * 1e3:.0f} ms; {(whole - alone) * 1e3:.0f} ms"
    return [title, added, "", "", "", "", "0.1 s", verdict(whole - alone <= 0.1)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "python-fit": partial(mapped, "`curve_fit` on each spectrum of peaks", "fit", peaks, 1),
    "python-fft": partial(
        mapped,
        "The top of each frame's `rfft2`, in batches, on stem, bitshuffle-LZ4",
        "fft",
        lambda inputs: inputs.stem("bitshuffle"),
        1.15,
    ),
    "python-model": model_fit,
    "python-overhead": overhead,
    "python-import": importing,
}
