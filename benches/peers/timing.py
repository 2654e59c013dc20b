"""Starts the contestants, times them in turns, and compares their answers."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from inputs import Inputs

# Takes one turn, and returns its time in seconds.
Contestant = Callable[[], float]

SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# Two workers already fill the two cores.
PEER_SETTINGS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "BLOSC_NTHREADS": "1"}
TIMEOUT = 900


class BenchError(Exception):
    """A contestant failed, or gave a wrong answer."""


@dataclass
class Finished:
    seconds: float
    stdout: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def execute(*words: object, ranks: int = 0, settings: Mapping[str, str] = {}) -> Finished:
    """Runs a command, under mpirun unless `ranks` is 0."""
    command = [str(word) for word in [*(["mpirun", "-n", ranks] if ranks else []), *words]]
    environment = {**SETTINGS, **os.environ, **settings}
    start = time.perf_counter()
    try:
        process = subprocess.run(
            command, input="", capture_output=True, text=True, env=environment, timeout=TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchError(error) from error
    seconds = time.perf_counter() - start
    if process.returncode:
        raise BenchError(f"{' '.join(command)} exited with {process.returncode}\n{process.stderr}")
    return Finished(seconds, process.stdout)


def read(file: Path, dataset: str) -> NDArray[Any]:
    with h5py.File(file) as opened:
        return np.asarray(opened[dataset][()])


def agree(what: str, found: ArrayLike, expected: ArrayLike, tolerance: float = 0) -> None:
    same_shape = np.shape(found) == np.shape(expected)
    if not (same_shape and np.allclose(found, expected, rtol=tolerance, atol=tolerance)):
        raise BenchError(f"the answers differ: {what}")


def identical(what: str, found: ArrayLike, expected: ArrayLike) -> None:
    if not np.array_equal(found, expected):
        raise BenchError(f"the answers differ: {what}")


def shown(seconds: float) -> str:
    if seconds < 0.01:
        return f"{seconds * 1e6:,.0f} µs"
    return f"{seconds:.3g} s"


def verdict(reached: bool) -> str:
    return "yes" if reached else "**no**"


@dataclass
class Bench:
    """What one row works with. Each contestant's output is a file of its own in `scratch`."""

    build: Path
    inputs: "Inputs"
    scratch: Path
    turns: int
    ours_only: bool

    @property
    def shardwise(self) -> Path:
        return self.build / "shardwise"

    @property
    def workloads(self) -> Path:
        return self.build / "examples" / "workloads"

    def output(self, name: str) -> Path:
        return self.scratch / name / "out.h5"

    def fresh(self, name: str) -> Path:
        """Removes a contestant's files, and lets the disk finish what earlier turns left it."""
        output = self.output(name)
        shutil.rmtree(output.parent, ignore_errors=True)
        output.parent.mkdir()
        os.sync()
        return output

    def ours(self, name: str, *words: object, ranks: int = 0) -> Contestant:
        return lambda: execute(*words, "-o", self.fresh(name), ranks=ranks).seconds

    def peer(
        self,
        name: str,
        source: object,
        ranks: int = 0,
        script: str = "peers.py",
        arguments: Sequence[str] = (),
    ) -> Contestant:
        """A script that times itself. By default, the function `name` of peers.py."""
        command = [sys.executable, Path(__file__).with_name(script), *(arguments or [name])]

        def turn() -> float:
            words = [*command, source, self.fresh(name)]
            return float(execute(*words, ranks=ranks, settings=PEER_SETTINGS).stdout.split()[-1])

        return turn

    def race(self, contestants: Mapping[str, Contestant]) -> dict[str, float]:
        """The median times. Taking turns spreads any drift of the machine over all alike."""
        turns = [{name: run() for name, run in contestants.items()} for _ in range(self.turns)]
        return {name: statistics.median(turn[name] for turn in turns) for name in contestants}


def measured(bench: Bench, *words: object) -> tuple[Finished, int]:
    """Also the peak memory in MiB. A child of this process would inherit this one's peak."""
    record = bench.scratch / "peak"
    finished = execute("time", "-f", "%M", "-o", record, *words)
    return finished, int(record.read_text()) // 1024
