"""The table of `--follow`: how late it ends behind a fast writer, and what it costs to wait.

A detector has a computer of its own. Here its writer gets one core, and the follower the other.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from frames import FILTERS
from timing import SETTINGS, TIMEOUT, Bench, BenchError, agree, execute, read, shown, verdict

HEADINGS = ["Work", "Measured", "Target", "Reached"]

FRAME, DISTINCT_FRAMES = (1024, 1024), 16
LOAD, SCAN_SECONDS, WAIT_SECONDS, START_SECONDS = 0.8, 5, 8, 15
MOST_LAG, MOST_SHARE = 2, 0.02
# The writer flushes so often, with all the frames that are due.
FLUSH_SECONDS = 0.02


class Detector:
    """Appends frames of sparse counts to a SWMR file. They are compressed beforehand."""

    def __init__(self, path: Path) -> None:
        self._file = h5py.File(path, "w", libver=("v110", "v110"))
        storage = {"chunks": (1, *FRAME), **FILTERS["bitshuffle"]}
        frames = np.random.default_rng(33).poisson(0.01, (DISTINCT_FRAMES, *FRAME)).astype("u2")
        with h5py.File("frames", "w", driver="core", backing_store=False) as memory:
            stored = memory.create_dataset("data", data=frames, **storage).id
            self._chunks = [stored.read_direct_chunk((it, 0, 0))[1] for it in range(len(frames))]
        self._data = self._file.create_dataset(
            "data", (0, *FRAME), "u2", maxshape=(None, *FRAME), **storage
        )
        self._file.swmr_mode = True

    def write_up_to(self, count: int) -> None:
        before = len(self._data)
        self._data.resize(count, axis=0)
        for number in range(before, count):
            self._data.id.write_direct_chunk((number, 0, 0), self._chunks[number % DISTINCT_FRAMES])
        self._data.flush()

    def close(self) -> None:
        self._file.close()


@contextmanager
def running(*words: object) -> Iterator["subprocess.Popen[str]"]:
    command, environment = [str(word) for word in words], {**SETTINGS, **os.environ}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.terminate()


def finish(follower: "subprocess.Popen[str]") -> None:
    _, errors = follower.communicate(timeout=TIMEOUT)
    if follower.returncode:
        raise BenchError(f"the follower exited with {follower.returncode}\n{errors}")


def offline_rate(job: list[object], scan: Path, bench: Bench) -> float:
    """Frames a second, on the finished scan."""
    seconds = execute(*job, scan, "-o", bench.fresh("offline")).seconds
    with h5py.File(scan) as file:
        return len(file["data"]) / seconds


def lag(process: list[str], result: str, bench: Bench) -> list[str]:
    job = [bench.shardwise, "run", *process, "--signal-axes", "1,2", "--threads", 1]
    scan = bench.scratch / "scan.h5"
    detector = Detector(scan)
    detector.write_up_to(bench.inputs.scaled(1000))
    detector.close()
    rate = LOAD * max(offline_rate(job, scan, bench) for _ in range(2))
    count = bench.inputs.scaled(round(rate * SCAN_SECONDS))

    def turn() -> float:
        scan.unlink()
        with running(*job, scan, "-o", bench.fresh("ours"), "--follow") as follower:
            detector, written = Detector(scan), 0
            began = time.perf_counter()
            while written < count:
                time.sleep(FLUSH_SECONDS)
                written = min(count, int(rate * (time.perf_counter() - began)))
                detector.write_up_to(written)
            detector.close()
            ended = time.perf_counter()
            finish(follower)
        if ended - began > 1.05 * count / rate + 5 * FLUSH_SECONDS:
            raise BenchError(f"the writer cannot make {rate:,.0f} frames a second")
        return time.perf_counter() - ended

    late = statistics.median(turn() for _ in range(bench.turns))
    offline_rate(job, scan, bench)
    ours, offline = (read(bench.output(it), f"results/{result}") for it in ["ours", "offline"])
    agree(result, ours, offline, tolerance=1e-9)
    title = f"`{process[0]}` behind a writer of {rate:,.0f} megapixel frames a second"
    return [title, f"ends {shown(late)} after it", f"{MOST_LAG} s", verdict(late < MOST_LAG)]


def cpu_seconds(pid: int) -> dict[int, float]:
    """Of a process and of each of its descendants."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    found = {pid: (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")}
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError):
            for child in children.read_text().split():
                found |= cpu_seconds(int(child))
    return found


def waiting(title: str, command: Callable[[Bench], list[object]], bench: Bench) -> list[str]:
    scan, output = bench.scratch / "scan.h5", bench.fresh("ours")
    detector = Detector(scan)
    detector.write_up_to(32)
    with running(*command(bench), scan, "--output", output) as follower:
        deadline = time.monotonic() + START_SECONDS
        while not Path(f"{output}.shards/reduced.h5").exists():
            if time.monotonic() > deadline:
                raise BenchError("the follower shows no results")
            time.sleep(0.1)
        time.sleep(1)
        before = cpu_seconds(follower.pid)
        time.sleep(seconds := max(1, WAIT_SECONDS * bench.inputs.scale))
        after = cpu_seconds(follower.pid)
        detector.close()
        finish(follower)
    share = max(after[pid] - before[pid] for pid in before) / seconds
    measured = f"{share:.1%} of a core in the busiest process"
    return [title, measured, f"{MOST_SHARE:.0%}", verdict(share < MOST_SHARE)]


def of_sum(bench: Bench) -> list[object]:
    return [bench.shardwise, "run", "sum", "--signal-axes", "1,2", "--follow"]


def of_python(_: Bench) -> list[object]:
    call = "sw.map(np.sum, sys.argv[1], sys.argv[3], signal_axes=(1, 2), follow=True)"
    return [sys.executable, "-c", f"import sys, numpy as np, shardwise as sw; {call}"]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "follow-sum": partial(lag, ["sum"], "total"),
    "follow-radial": partial(lag, ["radial"], "profile"),
    "follow-waiting": partial(waiting, "Waiting for a SWMR file", of_sum),
    "follow-waiting-ranks": partial(
        waiting, "The same on 2 ranks", lambda bench: ["mpirun", "-n", 2, *of_sum(bench)]
    ),
    "follow-waiting-python": partial(waiting, "The same in `sw.map`", of_python),
}
