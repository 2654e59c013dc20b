"""The sweep: one thing at a time is varied from `sum` of 512² uint16 frames in bitshuffle-LZ4."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import h5py
from frames import FILTERS, Stack, Work
from timing import Bench, verdict

HEADINGS = ["Cell", "shardwise", "mpi4py", "Ratio", "No slower"]

BASE = Stack((1024, 512, 512))
BYTES = 512 << 20
# The peer too writes its results once.
ONE_COPY = ("--merge", "virtual")


def of_side(side: int, dtype: str = "u2") -> Stack:
    count = max(32, BYTES // (side * side * int(dtype[1:])))
    return Stack((count, side, side), dtype)


def cells() -> dict[str, Work]:
    found = {}
    for process in ["sum", "stats"]:
        for side in [64, 256, 1024, 2048, 4096]:
            found[f"size-{process}-{side}"] = Work(process, of_side(side))
        for dtype in ["u1", "i4", "f4", "f8"]:
            found[f"type-{process}-{dtype}"] = Work(process, of_side(512, dtype))
        found[f"type-{process}-f4-2048"] = Work(process, of_side(2048, "f4"))
    for side in [64, 1024, 4096]:
        found[f"hook-counts-{side}"] = Work("counts", of_side(side))
        found[f"hook-floats-{side}"] = Work("floats", of_side(side))
    shapes = {
        "32-frames": (32, 512, 512),
        "tiles": (1, 128, 128),
        "cubes": (64, 64, 64),
        "rows": (1, 1, 512),
        "time-series": (1024, 16, 16),
    }
    for name, chunks in shapes.items():
        found[f"chunks-{name}"] = Work("sum", replace(BASE, chunks=chunks))
    found["chunks-none"] = Work("sum", replace(BASE, chunks=(), codec="none"))
    for codec in FILTERS:
        found[f"codec-{codec}"] = Work("sum", replace(BASE, codec=codec))
    for libver in ["earliest", "v110"]:
        for count in [10_000, 100_000, 1_000_000]:
            stack = Stack((count, 16, 16), codec="lzf", libver=libver)
            found[f"count-{count}-{libver}"] = Work("sum", stack)
    for variant in ["masked", "strided", "across"]:
        found[f"{variant}-512"] = Work("sum", BASE, variant)
        found[f"{variant}-64"] = Work("sum", of_side(64), variant)
    found["across-128M"] = Work("sum", BASE, "across", ("--max-memory", "128M"))
    found["halo-frames"] = Work("slope", replace(BASE, shape=(256, 512, 512)), "", ONE_COPY)
    found["halo-tiles"] = Work("slope", Stack((256, 512, 512), chunks=(1, 128, 128)), "", ONE_COPY)
    return found


def cell(name: str, work: Work, bench: Bench) -> list[str]:
    times = work.race(bench)
    with h5py.File(work.stack.path(bench.inputs)) as file:
        rates = [f"{file['data'].nbytes / seconds / 1e6:,.0f} MB/s" for seconds in times.values()]
    if bench.ours_only:
        return [name, *rates, "", "", ""]
    ratio = times["mpi4py"] / times["ours"]
    return [name, *rates, f"{ratio:.1f}×", verdict(ratio >= 1)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    f"sweep-{name}": partial(cell, name, work) for name, work in cells().items()
}
