"""Runs a kernel over frames on two workers, and writes and syncs what shardwise would."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from peers import Array, sync
from wide_inputs import FORMATS, Frames
from wide_kernels import Kernel, Loop

WORKERS, READ_BYTES = 2, 2 << 20
COMBINE: dict[str, Any] = {"min": np.minimum, "max": np.maximum}


@cache
def pool(of_processes: bool) -> Executor:
    if of_processes:
        return ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"))
    return ThreadPoolExecutor(WORKERS)


@dataclass(frozen=True)
class Peer:
    """Each worker writes its frames' results straight to their place in one HDF5 file."""

    kernel: Kernel
    frames: Frames
    source: Path
    beside: Path
    finish: Callable[[dict[str, Array]], None] | None = None

    def new_loop(self) -> Loop:
        return Loop(self.frames.shape[1:], self.frames.has_gaps, self.beside)

    def open(self) -> Any:
        return FORMATS[self.frames.format].open(self.source)

    def reads(self, worker: int) -> Iterator[tuple[int, Array]]:
        data, dtype = self.open(), np.dtype(self.frames.dtype)
        count, *shape = data.shape
        step = max(1, READ_BYTES // (shape[0] * shape[1] * dtype.itemsize))
        first, last = count * worker // WORKERS, count * (worker + 1) // WORKERS
        for start in range(first, last, step):
            yield start, np.asarray(data[start : min(start + step, last)], dtype)

    def work(self, output: Path, offsets: dict[str, int], worker: int) -> dict[str, Array]:
        loop = self.new_loop()
        with output.open("r+b") as file:
            for start, frames in self.reads(worker):
                for name, values in self.kernel(loop, frames).items():
                    at = offsets[name] + start * values[0].nbytes
                    os.pwrite(file.fileno(), np.ascontiguousarray(values).data, at)
        return loop.totals

    def prepared(self) -> Callable[[Path], None]:
        """A user knows the results' shapes, so finding them is not timed."""
        count, first = self.open().shape[0], self.kernel(self.new_loop(), next(self.reads(0))[1])
        workers = pool(FORMATS[self.frames.format].needs_processes)

        def run(output: Path) -> None:
            offsets = {}
            with h5py.File(output, "w") as file:
                for name, values in first.items():
                    shape = count, *values.shape[1:]
                    dataset = file.create_dataset(f"results/{name}", shape, values.dtype)
                    dataset[(-1,) * len(shape)] = 0
                    offsets[name] = dataset.id.get_offset()
            running = [workers.submit(self.work, output, offsets, n) for n in range(WORKERS)]
            parts = [future.result() for future in running]
            totals = {
                name: reduce(COMBINE.get(name, np.add), (part[name] for part in parts))
                for name in parts[0]
            }
            if self.finish:
                self.finish(totals)
            if totals:
                with h5py.File(output, "r+") as file:
                    for name, values in totals.items():
                        file[f"results/{name}"] = values
            sync(output)

        return run
