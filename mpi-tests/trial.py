"""Runs programs/trial.rs, and says with NumPy what it should have written."""

import json
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from launch import Started

DONE, FAILED, MASKED = 1, 2, 3
OUT = Path("out.h5")
FOLDER = Path("out.h5.shards")
# The job of most tests: 60 positions of in.h5, in 15 units of 4.
ROWS = ["rows", "in.h5::/data", "--unit-size", 4]
# Units run in order, and each is committed before the next starts.
IN_ORDER = ["--threads", 1, "--checkpoint-interval", 0]

Results = dict[str, np.ndarray]


def start(*args: Any, out: Path | str = OUT, **options: Any) -> Started:
    """Options such as `error=[3]` or `hold=["finish"]` say where the hooks misbehave."""
    launch = {name: options.pop(name) for name in ["ranks", "cwd", "prefix"] if name in options}
    env = dict(options.pop("env", {}))
    env |= {f"TRIAL_{what.upper()}": ",".join(map(str, at)) for what, at in options.items()}
    # Otherwise mpirun lingers for seconds after ranks that have exited with a status other than 0.
    env["OMPI_MCA_odls_base_sigkill_timeout"] = "0"
    return Started("run", *args, "-o", out, "--json", program="trial", env=env, **launch)


def run(*args: Any, status: int | None = 0, **options: Any) -> Started:
    Path("calls").unlink(missing_ok=True)
    return start(*args, **options).wait(status)


def tool(command: str, *args: Any, out: Path | str = OUT, status: int = 0) -> Started:
    return Started(command, out, *args, "--json", program="trial").wait(status)


def calls() -> list[tuple[int, list[int]]]:
    """The rank and positions of each hook call since the last `run` began."""
    text = Path("calls").read_text() if Path("calls").exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def computed() -> list[int]:
    return sorted(position for _, positions in calls() for position in positions)


def errors(done: Started) -> list[str]:
    return [line for line in done.stderr.splitlines() if line.startswith("shardwise: error:")]


def shards(folder: Path = FOLDER) -> list[Path]:
    return sorted(folder.glob("shard-*.h5"))


def snapshot() -> dict[Path, tuple[bytes, int]]:
    """Every file under the current folder, with its time."""
    files = (path for path in Path().rglob("*") if path.is_file() and path.name != "calls")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def save(path: Path | str, data: np.ndarray, **storage: Any) -> np.ndarray:
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=data, **storage)
    return data


def save_input(positions: int = 60, **storage: Any) -> np.ndarray:
    """Whole numbers, whose sums NumPy gets exactly."""
    return save("in.h5", np.random.default_rng(1).integers(1, 1000, (positions, 5)), **storage)


def read(path: Path | str = OUT) -> Results:
    with h5py.File(path) as file:
        results = {name: np.asarray(found[()]) for name, found in file["results"].items()}
        return results | ({"status": np.asarray(file["status"][()])} if "status" in file else {})


def assert_same(found: Results, expected: Results) -> None:
    assert sorted(found) == sorted(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], np.asarray(values), name, strict=True)


def check(expected: Results, out: Path | str = OUT) -> None:
    """Both merged files hold `expected`."""
    for path in [out, f"{out}.shards/virtual.h5"]:
        assert_same(read(path), expected)


def dumped(path: Path | str, name: str, dtype: str) -> np.ndarray:
    """A result's values as h5dump reads them."""
    command = ["h5dump", "-d", f"/results/{name}", "-b", "LE", "-o", "dump.bin", str(path)]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    return np.fromfile("dump.bin", dtype)


def expect_rows(
    data: np.ndarray,
    signal_axes: Sequence[int] = (-1,),
    mask: np.ndarray | None = None,
    failed: Iterable[int] = (),
    gain: float = 1,
    dark: np.ndarray | float = 0,
    other: np.ndarray | None = None,
) -> Results:
    """`other` has its position axes first."""
    last = range(data.ndim - len(signal_axes), data.ndim)
    rows = np.moveaxis(np.asarray(data, float), signal_axes, last)
    shape = rows.shape[: last.start]
    status = np.full(shape, DONE, "u1")
    status.reshape(-1)[list(failed)] = FAILED
    if mask is not None:
        status[mask == 0] = MASKED
    done = status == DONE
    kept = rows[done]

    def where_done(values: np.ndarray, fill: Any) -> np.ndarray:
        return np.where(done.reshape(shape + (1,) * (values.ndim - done.ndim)), values, fill)

    total, nothing = kept.sum(0), np.full(kept.shape[1:], np.nan)
    return {
        "status": status,
        "scaled": np.moveaxis(where_done((rows - dark) * gain, np.nan), last, signal_axes),
        "index": where_done(np.arange(status.size, dtype="u8").reshape(shape), 0),
        "coordinates": where_done(np.moveaxis(np.indices(shape, "u4"), 0, -1), 0),
        "total": total,
        "low": kept.min(0) if len(kept) else nothing,
        "high": kept.max(0) if len(kept) else nothing,
        "count": np.array(len(kept), "u8"),
        "turned": total - 2j * total,
        "mean": total / max(len(kept), 1),
    } | ({} if other is None else {"other": where_done(np.asarray(other, float), np.nan)})


def expect_squares(
    shape: Sequence[int], failed: Iterable[int] = (), name: str = "square"
) -> Results:
    status = np.full(shape, DONE, "u1")
    status.reshape(-1)[list(failed)] = FAILED
    squares = np.arange(status.size, dtype="u8").reshape(shape) ** 2 * (status == DONE)
    return {"status": status, name: squares, f"{name} summed": squares.sum()}
