"""Saves a job's input, and looks at the files that it writes."""

import subprocess
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr

OUT = Path("out.h5")
FOLDER = Path("out.h5.shards")
Results = dict[str, np.ndarray]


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
    with (
        nullcontext(zarr.open_group(path, mode="r"))
        if Path(path).is_dir()
        else h5py.File(path) as file
    ):
        results = {name: np.asarray(file["results"][name][()]) for name in file["results"]}
        return results | ({"status": np.asarray(file["status"][()])} if "status" in file else {})


def read_with_nan(path: Path | str = OUT) -> Results:
    """With NaN for each result's `_FillValue`, as xarray would have it."""
    results = read(path)
    with (
        nullcontext(zarr.open_group(path, mode="r"))
        if Path(path).is_dir()
        else h5py.File(path) as file
    ):
        for name in file["results"]:
            fill = file["results"][name].attrs.get("_FillValue")
            if fill is not None and results[name].dtype.kind in "iu":
                results[name] = np.where(results[name] == np.ravel(fill)[0], np.nan, results[name])
    return results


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
