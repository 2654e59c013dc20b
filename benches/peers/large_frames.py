"""The table of frames as large as detectors write them."""

from collections.abc import Callable
from functools import partial

import h5py
import numpy as np
from frames import Stack, Work
from timing import Bench, execute, identical, measured, read, shown, verdict

HEADINGS = ["Work", "shardwise", "Memory", "mpi4py", "Measured", "Target", "Reached"]

POWDER = Stack((128, 1024, 1024), "u4")
EIGER = Stack((96, 4362, 4148), low=0.2, high=0.2)
TOMO = Stack((900, 256, 1024), low=1500, high=300)
UNDER_1500M = ("--max-memory", "1500M")


def reduction(title: str, work: Work, target: float, bench: Bench) -> list[str]:
    times = work.race(bench)
    _, peak = measured(bench, *work.words(bench), "-o", bench.fresh("ours"))
    cells = [title, shown(times["ours"]), f"{peak} MiB"]
    if bench.ours_only:
        return [*cells, "", "", f"{target:g}×", ""]
    ratio = times["mpi4py"] / times["ours"]
    return [
        *cells,
        shown(times["mpi4py"]),
        f"{ratio:.1f}×",
        f"{target:g}×",
        verdict(ratio >= target),
    ]


def sinograms(ranks: int, memory: str, bench: Bench) -> list[str]:
    source = TOMO.path(bench.inputs)
    # As in PyXRF, a region never has the last channel.
    with h5py.File(source) as file:
        count, expected = len(file["data"]), file["data"][:-1, :2].sum(axis=0, dtype=np.float64)
    words = [bench.shardwise, "run", "xrf-roi", f"{source}::data", "--no-snip", "--signal-axes", 0]
    words += ["--roi", "all=-1:1000", "--max-memory", memory, "--json"]
    seconds = bench.race({"ours": bench.ours("ours", *words, ranks=ranks)})["ours"]
    report = execute(*words, "-o", bench.fresh("ours"), ranks=ranks).json
    identical("NumPy's", read(bench.output("ours"), "results/roi")[:2, :, 0], expected)
    decodes = report["chunks_decoded"] / count
    peak = sum(rank["peak_memory_bytes"] for rank in report["ranks"]) >> 20
    return [
        f"Sinograms from tomo, on {max(ranks, 1)} rank(s) under `{memory}`",
        *[shown(seconds), f"{peak} MiB", ""],
        *[f"each chunk decoded {decodes:.2f} times", "at most twice", verdict(decodes <= 2)],
    ]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "powder-sum": partial(reduction, "`sum` on powder", Work("sum", POWDER), 2),
    "powder-stats": partial(reduction, "`stats` on powder", Work("stats", POWDER), 2),
    "eiger-sum": partial(reduction, "`sum` on eiger", Work("sum", EIGER, "", UNDER_1500M), 2),
    "eiger-stats": partial(reduction, "`stats` on eiger", Work("stats", EIGER, "", UNDER_1500M), 2),
    "eiger-own": partial(
        reduction,
        "A plain hook's sum, minimum and maximum on eiger",
        Work("counts", EIGER, "", UNDER_1500M),
        2,
    ),
    "eiger-rows": partial(
        reduction, "The same with `add_rows`", Work("rows", EIGER, "", UNDER_1500M), 2
    ),
    "tomo-alone": partial(sinograms, 0, "128M"),
    "tomo-on-4": partial(sinograms, 4, "600M"),
}
