"""The table of `copy` as a rechunker. `rechunking.py PEER CHUNKS INPUT OUTPUT` times a peer."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import zarr
from large_frames import TOMO
from peers import clock
from timing import Bench, identical, measured, read, shown, verdict

HEADINGS = ["Work", "shardwise", "Memory", "cubed", "dask, unbounded", "Ratio", "Target", "Reached"]
MEMORY_MIB, WORKERS, TARGET = 256, 2, 5


class Frames:
    """An HDF5 dataset that can be sent to a worker."""

    def __init__(self, path: str) -> None:
        self.path = path
        with h5py.File(path) as file:
            data = file["data"]
            self.shape, self.dtype, self.chunks = data.shape, data.dtype, data.chunks
        self.ndim = len(self.shape)

    def __getitem__(self, key: Any) -> Any:
        with h5py.File(self.path) as file:
            return file["data"][key]


def with_cubed(frames: Frames, chunks: tuple[int, ...], output: Path) -> None:
    import cubed

    spec = cubed.Spec(
        work_dir=str(output.parent / "work"),
        allowed_mem=(MEMORY_MIB << 20) // WORKERS,
        executor_name="threads",
        executor_options={"max_workers": WORKERS},
    )
    with clock():
        array = cubed.from_array(frames, chunks=frames.chunks, spec=spec)
        cubed.to_zarr(array.rechunk(chunks), str(output))


def with_dask(frames: Frames, chunks: tuple[int, ...], output: Path) -> None:
    import dask.array

    with clock():
        dask.array.from_array(frames, frames.chunks).rechunk(chunks).to_zarr(str(output))


PEERS = {"cubed": with_cubed, "dask": with_dask}


def our_copy(
    bench: Bench, source: Path, output: Path, *options: str
) -> tuple[Callable[[], float], list[int]]:
    """What times one turn, and the list that gets each turn's peak memory in MiB."""
    words = [bench.shardwise, "run", "copy", f"{source}::data", *options, "-o", output]
    words += ["--compression", "zstd:1", "--max-memory", f"{MEMORY_MIB}M"]
    peaks: list[int] = []

    def ours() -> float:
        bench.fresh("ours")
        finished, peak = measured(bench, *words)
        peaks.append(peak)
        return finished.seconds

    return ours, peaks


def rechunk(chunks: str, bench: Bench) -> list[str]:
    """All three compress with zstd, which is what the peers do by default."""
    source, output = TOMO.path(bench.inputs), bench.output("ours").with_suffix(".zarr")
    ours, peaks = our_copy(bench, source, output, "--chunks", chunks)
    names = [] if bench.ours_only else list(PEERS)
    peer = partial(bench.peer, source=source, script="rechunking.py")
    times = bench.race({"ours": ours} | {it: peer(it, arguments=[it, chunks]) for it in names})
    expected = read(source, "data")
    for path in [output / "results/data", *map(bench.output, names)]:
        identical(str(path), zarr.open_array(path)[...], expected)
    title = f"`copy` of tomo to Zarr, `--chunks {chunks}`, under `{MEMORY_MIB}M`"
    cells = [title, shown(times["ours"]), f"{max(peaks)} MiB"]
    if bench.ours_only:
        return [*cells, *[""] * 5]
    ratio = times["cubed"] / times["ours"]
    cells += [shown(times[name]) for name in names]
    return [*cells, f"{ratio:.1f}×", f"{TARGET}×", verdict(ratio >= TARGET)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "rechunk-sinograms": partial(rechunk, "900,1,1024"),
    "rechunk-cubes": partial(rechunk, "64,64,64"),
    "rechunk-series": partial(rechunk, "900,16,16"),
}

if __name__ == "__main__":
    name, shape, source, output = sys.argv[1:]
    frames = Frames(source)
    lengths = (min(int(it), n) for it, n in zip(shape.split(","), frames.shape, strict=True))
    PEERS[name](frames, tuple(lengths), Path(output))
