"""The hand-written mpi4py loop over a stack: `frame_loop.py PROCESS VARIANT INPUT OUTPUT`.

Each rank reads whole chunks, adds in place into wide totals, and rank 0 saves and syncs.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from mpi4py import MPI
from peers import Array, clock, save, share, sync

WORLD = MPI.COMM_WORLD
READ_BYTES = 2 << 20
# Smaller frames are reduced a read at a time, and larger ones added one by one.
SMALL_FRAME = 1 << 16
COMBINE = {"min": (np.minimum, MPI.MIN), "max": (np.maximum, MPI.MAX)}


def reads(file: h5py.File, variant: str) -> Iterator[tuple[Any, Array]]:
    """This rank's frames, each lot with its places in the results."""
    data, mask = file["data"], file["mask"][()] if variant == "masked" else None
    step = data.chunks[0] if data.chunks else 1
    step *= max(1, READ_BYTES // (step * data.nbytes // len(data)))
    step = min(step, -(-len(data) // WORLD.size))
    for number in share(WORLD, -(-len(data) // step)):
        start, stop = number * step, min((number + 1) * step, len(data))
        if variant == "strided":
            if (first := start + -start % 3) < stop:
                frames = data[first:stop:3][:, ::2, ::2]
                yield slice(first // 3, first // 3 + len(frames)), frames
        elif mask is None:
            yield slice(start, stop), data[start:stop]
        elif (wanted := mask[start:stop]).any():
            yield start + np.flatnonzero(wanted), data[start:stop][wanted]


def add(totals: dict[str, Array], name: str, frames: Array, dtype: Any) -> None:
    function: Any = COMBINE[name][0] if name in COMBINE else np.add
    is_small = frames[0].size < SMALL_FRAME
    for frame in [function.reduce(frames, axis=0, dtype=dtype)] if is_small else frames:
        if name in totals:
            function(totals[name], frame, out=totals[name], casting="unsafe")
        else:
            totals[name] = frame.astype(dtype)


def reduce_stack(process: str, variant: str, file: h5py.File) -> dict[str, Array]:
    data, totals = file["data"], dict[str, Array]()
    wide = np.dtype("f8" if process == "floats" else f"{data.dtype.kind}8")
    count = -(-len(data) // 3) if variant == "strided" else len(data)
    by_frame = np.zeros(count, wide)
    for places, frames in reads(file, variant):
        add(totals, "total", frames, wide)
        if process == "sum":
            by_frame[places] = frames.sum(axis=(1, 2), dtype=wide)
        if process == "stats":
            add(totals, "squares", np.square(frames, dtype=wide), wide)
        if process in ("stats", "counts", "rows"):
            add(totals, "min", frames, data.dtype)
            add(totals, "max", frames, data.dtype)
    if process == "sum":
        totals["map"] = by_frame
    for name, values in totals.items():
        operation = COMBINE[name][1] if name in COMBINE else MPI.SUM
        WORLD.Reduce(MPI.IN_PLACE if WORLD.rank == 0 else values, values, operation)
    if process == "stats" and WORLD.rank == 0:
        count = int(file["mask"][()].sum()) if variant == "masked" else count
        totals["mean"] = mean = totals.pop("total") / count
        totals["std"] = np.sqrt(np.maximum(totals.pop("squares") / count - mean**2, 0))
    return totals


def sum_across(file: h5py.File) -> dict[str, Array]:
    """Knows that a sum along the first axis needs no whole time series, which a hook does get."""
    sums = reduce_stack("sum", "", file)
    return {"total": sums["map"], "map": sums["total"]}


def slope(file: h5py.File, output: Path) -> None:
    """Each rank writes its own frames of one file."""
    data = file["data"]
    offset = None
    if WORLD.rank == 0:
        with h5py.File(output, "w") as results:
            dataset = results.create_dataset("results/slope", data.shape, "i4")
            dataset[0, 0, 0] = 0
            offset = dataset.id.get_offset()
    offset = WORLD.bcast(offset)
    with output.open("r+b") as target:
        for places, frames in reads(file, ""):
            padded = np.pad(frames.astype("i4"), [(0, 0), (1, 1), (0, 0)], "edge")
            target.seek(offset + 4 * places.start * frames[0].size)
            target.write((padded[:, 2:] - padded[:, :-2]).data)
    sync(output)


def main(process: str, variant: str, source: str, output: str) -> None:
    with clock(WORLD), h5py.File(source) as file:
        if process == "slope":
            slope(file, Path(output))
            return
        results = sum_across(file) if variant == "across" else reduce_stack(process, variant, file)
        if WORLD.rank == 0:
            save(Path(output), **results)
            sync(Path(output))


if __name__ == "__main__":
    main(*sys.argv[1:])
