"""Times one row of the wide table. Peers, and calls from Python, run in this warm interpreter."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import psutil
from peers import Array
from timing import Bench, BenchError, execute, shown, verdict
from wide_inputs import open_zarr

HEADINGS = ["Row", "shardwise", "Writes", "Fastest peer", "Writes", "Ratio", "Behind, ms"]
HEADINGS += ["Target", "Reached"]

# Makes the output that it is given.
Job = Callable[[Path], object]


def behind(cells: list[str]) -> float:
    return float(cells[HEADINGS.index("Behind, ms")] or 0)


def bytes_written() -> int:
    """By this process and all below it. The kernel adds a child's to its parent's when it ends."""
    own = psutil.Process()
    return sum(it.io_counters().write_bytes for it in [own, *own.children(recursive=True)])


def results_of(output: Path) -> dict[str, Callable[[], Array]]:
    if output.suffix == ".zarr":
        arrays = [it for it in (output / "results").iterdir() if it.is_dir()]
        return {it.name: open_zarr(it).read().result for it in arrays}
    if output.is_dir():
        files = sorted(output.glob("*.h5"))
        return {f"{it.name} {k}": v for it in files for k, v in results_of(it).items()}

    def reader(name: str) -> Callable[[], Array]:
        def read() -> Array:
            with h5py.File(output) as file:
                return np.asarray(file["results"][name][()])

        return read

    with h5py.File(output) as file:
        return {name: reader(name) for name in file["results"]}


def check_equal(ours: Path, theirs: Path, tolerance: float) -> None:
    found, expected = results_of(ours), results_of(theirs)
    if not expected:
        raise BenchError(f"{theirs} has no results")
    for name, read in expected.items():
        a, b = found[name](), read()
        is_same = a.shape == b.shape and (
            np.array_equal(a, b)
            or all(np.allclose(x, y, tolerance, tolerance, True) for x, y in zip(a, b, strict=True))
        )
        if not is_same:
            raise BenchError(f"the answers differ: {name} of {theirs}")


@cache
def fixed_cost(program: Path, folder: Path) -> float:
    """The time of a run with next to no work."""
    with TemporaryDirectory(dir=folder) as scratch:
        np.save(source := f"{scratch}/tiny.npy", np.ones((2, 2)))
        runs = [execute(program, "run", "sum", source, "-o", f"{scratch}/{n}.h5") for n in range(9)]
    return float(np.median([run.seconds for run in runs]))


@dataclass
class Race:
    """Without a target, a row is reached if it is behind by no more than a run's fixed cost."""

    ours: Job
    peers: Mapping[str, Job]
    output: str = "out.h5"
    tolerance: float = 1e-9
    # The first turn compiles and starts workers, which only our command does not need.
    is_ours_warm: bool = False
    written: dict[str, int] = field(default_factory=dict)

    def prepare(self, name: str, output: Path) -> None:
        """Does what must come before a contestant's turn, and is not timed."""

    def turn(self, bench: Bench, name: str, job: Job) -> float:
        self.prepare(name, output := bench.fresh(name).with_name(self.output))
        before, start = bytes_written(), time.perf_counter()
        job(output)
        seconds = time.perf_counter() - start
        self.written[name] = bytes_written() - before
        return seconds

    def run(self, title: str, target: float | None, bench: Bench) -> list[str]:
        jobs = {"ours": self.ours, **({} if bench.ours_only else self.peers)}
        turns = {name: partial(self.turn, bench, name, job) for name, job in jobs.items()}
        for name, turn in turns.items():
            if name != "ours" or self.is_ours_warm:
                turn()
        times = bench.race(turns)
        ours = times.pop("ours")
        writes = {name: f"{count / 2**20:,.1f} MiB" for name, count in self.written.items()}
        cells = [title, shown(ours), writes["ours"]]
        if not times:
            return [*cells, *[""] * 6]
        outputs = {name: bench.output(name).with_name(self.output) for name in jobs}
        for name in times:
            check_equal(outputs["ours"], outputs[name], self.tolerance)
        peer = min(times, key=times.__getitem__)
        ratio, late = times[peer] / ours, ours - times[peer]
        allowed = fixed_cost(bench.shardwise, bench.scratch.parent)
        others = "".join(f"; {name}, {shown(times[name])}" for name in times if name != peer)
        cells += [f"{peer}, {shown(times[peer])}{others}", writes[peer], f"{ratio:.2f}×"]
        wanted = f"{target:g}×" if target else f"{allowed * 1e3:.0f} ms behind"
        is_reached = ratio >= target if target else late <= allowed
        return [*cells, f"{late * 1e3:.0f}", wanted, verdict(is_reached)]
