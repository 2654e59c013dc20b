"""Stacks of frames: how they are stored, and the work that is timed on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from inputs import Inputs
from numpy.typing import NDArray
from timing import Bench, Contestant, agree, identical, read

FILTERS: dict[str, Any] = {
    "bitshuffle": hdf5plugin.Bitshuffle(cname="lz4"),
    "gzip": {"compression": "gzip", "shuffle": True},
    "lzf": {"compression": "lzf"},
    "zstd": hdf5plugin.Zstd(),
    "blosc": hdf5plugin.Blosc(cname="lz4"),
    "none": {},
}
# Random counts are slow to make, so frames are shifted copies of this many.
DISTINCT_FRAMES = 4
RESULTS = {
    "sum": ["total", "map"],
    "stats": ["mean", "std", "min", "max"],
    "counts": ["total", "min", "max"],
    "rows": ["total", "min", "max"],
    "floats": ["total"],
    "slope": ["slope"],
}


@dataclass(frozen=True)
class Stack:
    """Poisson counts around `low`, and around `high` in rings."""

    shape: tuple[int, int, int]
    dtype: str = "u2"
    # A frame by default, and () for no chunks.
    chunks: tuple[int, ...] | None = None
    codec: str = "bitshuffle"
    low: float = 2
    high: float = 30
    # "v110" gives the newer kinds of chunk index.
    libver: str = "earliest"

    def frames(self) -> list[NDArray[Any]]:
        rng, (_, rows, columns) = np.random.default_rng(7), self.shape
        y, x = np.ogrid[:rows, :columns]
        expected = np.where(np.hypot(y - rows / 2, x - columns / 2) % 64 < 6, self.high, self.low)
        return [rng.poisson(expected).astype(self.dtype) for _ in range(DISTINCT_FRAMES)]

    def path(self, inputs: Inputs) -> Path:
        """The frames are in /data, and /mask leaves out a third of them."""
        shape = inputs.scaled(self.shape[0], least=4), *self.shape[1:]
        chunks = (1, *shape[1:]) if self.chunks is None else tuple(map(min, self.chunks, shape))

        def make(path: Path) -> None:
            frames = self.frames()
            step = chunks[0] if chunks else 1
            step *= max(1, (1 << 24) // (step * frames[0].nbytes))
            with h5py.File(path, "w", libver=(self.libver, "v110")) as file:
                file["mask"] = np.random.default_rng(8).random(shape[0]) > 1 / 3
                data = file.create_dataset(
                    "data", shape, self.dtype, chunks=chunks or None, **FILTERS[self.codec]
                )
                for start in range(0, shape[0], step):
                    numbers = range(start, min(start + step, shape[0]))
                    shifted = [np.roll(frames[n % DISTINCT_FRAMES], 37 * n) for n in numbers]
                    data[start : numbers.stop] = np.stack(shifted)

        words = [*self.shape, self.dtype, *chunks, self.codec, self.low, self.high, self.libver]
        return inputs.cached("-".join(map(str, ["stack", *words])), "stack.h5", make)


@dataclass(frozen=True)
class Work:
    """A process on a stack. `variant` is "masked", "strided", "across" or none."""

    process: str
    stack: Stack
    variant: str = ""
    options: tuple[str, ...] = ()

    def words(self, bench: Bench) -> list[object]:
        source = self.stack.path(bench.inputs)
        is_built_in = self.process in ("sum", "stats")
        program = bench.shardwise if is_built_in else bench.build / "examples" / "hooks"
        flags = {
            "masked": ["--mask", f"{source}::mask"],
            "strided": ["--select", "::3,::2,::2"],
        }.get(self.variant, [])
        axes = ["--signal-axes", "0" if self.variant == "across" else "1,2"]
        return [program, "run", self.process, f"{source}::data", *axes, *flags, *self.options]

    def race(self, bench: Bench) -> dict[str, float]:
        """The times of "ours" and, where wanted, "mpi4py", whose answers agree."""
        contestants: dict[str, Contestant] = {"ours": bench.ours("ours", *self.words(bench))}
        if bench.ours_only:
            return bench.race(contestants)
        source, arguments = self.stack.path(bench.inputs), (self.process, self.variant)
        contestants["mpi4py"] = bench.peer("mpi4py", source, 2, "frame_loop.py", arguments)
        times = bench.race(contestants)
        files = Path(f"{bench.output('ours')}.shards/virtual.h5"), bench.output("mpi4py")
        for name in RESULTS[self.process]:
            ours, theirs = (read(file, f"results/{name}") for file in files)
            if ours.dtype.kind in "fc":
                agree(name, ours, theirs, 1e-9)
            else:
                identical(name, ours, theirs)
        return times
