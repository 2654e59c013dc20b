"""The rows of the wide table for `--take`: `sum` of a share of the frames."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np
from frames import Stack
from peers import Array
from timing import Bench
from wide_jobs import command, save_and_sync
from wide_loops import READ_BYTES, WORKERS, pool
from wide_race import Race

SHAPE = (8192, 256, 256)
STACKS = {
    "contiguous": Stack(SHAPE, chunks=(), codec="none"),
    "frames": Stack(SHAPE),
    "large-chunks": Stack(SHAPE, chunks=(64, 256, 256)),
}
PERCENTS = [1, 30, 95]


def sum_of_share(source: Path, wanted: Array, worker: int) -> tuple[Array, list[Array]]:
    """It reads each chunk that has a wanted frame once, or else runs of wanted frames."""
    with h5py.File(source) as file:
        data, sums = file["data"], []
        total, chunk = np.zeros(data.shape[1:], "u8"), (data.chunks or [1])[0]
        step = max(chunk, READ_BYTES // (data.nbytes // len(data)))
        starts = np.array_split(np.arange(0, len(data), step), WORKERS)[worker]
        for start in starts:
            places = start + np.flatnonzero(wanted[start : start + step])
            cuts = np.flatnonzero(np.diff(places) > chunk) + 1
            for run in filter(len, np.split(places, cuts)):
                frames = data[run[0] : run[-1] + 1]
                frames = frames if len(frames) == len(run) else frames[run - run[0]]
                total += frames.sum(0, dtype="u4")
                sums.append(frames.sum((1, 2), dtype="u8"))
    return total, sums


def take(stack: Stack, percent: int, bench: Bench) -> Race:
    source, flags = stack.path(bench.inputs), bench.scratch / "take.npy"
    with h5py.File(source) as file:
        wanted = np.random.default_rng(9).random(len(file["data"])) < percent / 100
    wanted[0] = True
    np.save(flags, wanted)

    def with_h5py(output: Path) -> None:
        shares = list(pool(True).map(partial(sum_of_share, source, wanted), range(WORKERS)))
        sums = np.concatenate([it for _, own in shares for it in own])
        save_and_sync(output, total=np.sum([total for total, _ in shares], 0), map=sums)

    ours = command(bench, "sum", f"{source}::data", "--signal-axes=1,2", "--take", flags)
    return Race(ours, {"h5py": with_h5py})


RACES = {
    f"take-{name}-{percent}": partial(take, stack, percent)
    for name, stack in STACKS.items()
    for percent in PERCENTS
}
