"""The table of other formats, of scans in many files, and of missing values."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import tifffile
from inputs import Inputs
from timing import Bench, execute, identical, read, shown, verdict

HEADINGS = ["Work", "shardwise", "Beside", "Ratio", "Target", "Reached"]

SUM = ["run", "sum", "--signal-axes", "-2,-1"]
PARTS = 64


def in_parts(inputs: Inputs) -> list[object]:
    def make(path: Path) -> None:
        with h5py.File(inputs.stem("raw")) as whole:
            for number, rows in enumerate(np.array_split(whole["data"][()], PARTS)):
                with h5py.File(path.with_name(f"part_{number}.h5"), "w") as file:
                    file["data"] = rows

    return [inputs.cached("stem-parts", "part_0.h5", make).with_name("part_*.h5::data")]


def with_mask(inputs: Inputs) -> list[object]:
    def make(path: Path) -> None:
        wanted = np.random.default_rng(10).random((128, 128)) > 0.01
        wanted[62:66], wanted[:, 62:66] = False, False
        np.save(path, wanted)

    mask = inputs.cached("stem-mask", "mask.npy", make)
    return [f"{inputs.stem('raw')}::data", "--signal-mask", mask, "--invalid", "max"]


def beside_one_file(
    title: str, words: Callable[[Inputs], list[object]], most: float, bench: Bench
) -> list[str]:
    own, plain = words(bench.inputs), f"{bench.inputs.stem('raw')}::data"
    contestants = {
        "own": bench.ours("own", bench.shardwise, *SUM, *own),
        "plain": bench.ours("plain", bench.shardwise, *SUM, plain),
    }
    times = replace(bench, turns=7 * bench.turns).race(contestants)
    found, expected = (read(bench.output(name), "results/total") for name in times)
    identical("the total", found, expected * (np.load(str(own[2])) if own[1:] else 1))
    ratio = times["own"] / times["plain"]
    return [
        *[title, shown(times["own"]), f"one HDF5 file, {shown(times['plain'])}"],
        *[f"{ratio:.2f}× the time", f"at most {most}×", verdict(ratio <= most)],
    ]


def tiff_series(bench: Bench) -> list[str]:
    def make(path: Path) -> None:
        frame = np.random.default_rng(11).poisson(900, (1024, 1024)).astype("u2")
        for number in range(bench.inputs.scaled(256, least=2)):
            tifffile.imwrite(path.with_name(f"proj_{number}.tif"), np.roll(frame, number))

    folder = bench.inputs.cached("tiff-series", "proj_0.tif", make).parent
    contestants = {"ours": bench.ours("ours", bench.shardwise, *SUM, folder / "proj_*.tif")}
    title = "`sum` on 256 TIFFs of a megapixel"
    if bench.ours_only:
        return [title, shown(bench.race(contestants)["ours"]), "", "", "", ""]
    times = bench.race(contestants | {"tifffile_sum": bench.peer("tifffile_sum", folder, 2)})
    for name in ["total", "map"]:
        identical(name, *(read(bench.output(who), f"results/{name}") for who in times))
    ours, peer = times.values()
    beside = f"tifffile under mpi4py, {shown(peer)}"
    return [title, shown(ours), beside, f"{peer / ours:.1f}× as fast", "1×", verdict(peer >= ours)]


def many_files(bench: Bench) -> list[str]:
    count = bench.inputs.scaled(100_000)

    def make(path: Path) -> None:
        for number in range(count):
            np.save(path.with_name(f"f_{number}.npy"), np.full((8, 8), number, "u4"))

    pattern = bench.inputs.cached("many-files", "f_0.npy", make).with_name("f_*.npy")
    limited = ["bash", "-c", 'ulimit -n 256 && exec "$@"', "-", bench.shardwise, *SUM, pattern]
    seconds = execute(*limited, "-o", bench.fresh("ours"), ranks=2).seconds
    identical("NumPy's", read(bench.output("ours"), "results/map"), 64 * np.arange(count))
    title = f"`sum` on {count:,} NPY files, on 2 ranks under `ulimit -n 256`"
    return [title, shown(seconds), "", "", "exact", verdict(True)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "scan-npy": partial(beside_one_file, "`sum` on stem.npy", lambda it: [it.stem_npy()], 1.15),
    "scan-parts": partial(beside_one_file, f"`sum` on stem in {PARTS} files", in_parts, 1.15),
    "scan-mask": partial(
        beside_one_file, "`sum` on stem with a mask and a gap value", with_mask, 1.2
    ),
    "scan-tiff": tiff_series,
    "scan-many-files": many_files,
}
