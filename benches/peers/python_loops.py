"""Each contestant of the table of calls: SIDE WORK INPUT FOLDER.

It does the work several times, and prints as JSON the time of the first, the median time of the
later ones, and the bytes that it wrote to disk for each. The last results stay in FOLDER/last.
"""

import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import shardwise as sw
from numpy.typing import NDArray

Array = NDArray[Any]
REPEATS = 4


def save(output: Path, **results: Any) -> None:
    with h5py.File(output, "w") as file:
        for name, values in results.items():
            file[f"results/{name}"] = values
    with open(output, "rb") as written:
        os.fsync(written.fileno())


def loaded(source: Path) -> Array:
    with h5py.File(source) as file:
        return np.asarray(file["data"][()])


def smoothed_top(frame: Array) -> Any:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(frame, 1).max()


def ours_files(source: Path, folder: Path) -> None:
    for path in sorted(source.iterdir()):
        sw.map(smoothed_top, f"{path}::data", folder / path.name, signal_axes=(-2, -1), quiet=True)


def peer_files(source: Path, folder: Path) -> None:
    for path in sorted(source.iterdir()):
        save(folder / path.name, result=[smoothed_top(frame) for frame in loaded(path)])


def ours_memory(frames: Array, folder: Path) -> None:
    sw.map(np.sum, frames, folder / "out.h5", signal_axes=(-2, -1), quiet=True)


def peer_memory(frames: Array, folder: Path) -> None:
    from joblib.externals.loky import get_reusable_executor

    sums = get_reusable_executor(2).map(np.sum, frames, chunksize=8)
    save(folder / "out.h5", result=list(sums))


def ours_dict(source: Path, folder: Path) -> None:
    def survey(row: Array) -> dict[str, Any]:
        return {"dose": row.sum(), "total": sw.Sum(row), "top": sw.Max(row)}

    sw.map(survey, f"{source}::data", folder / "out.h5", quiet=True)


def peer_dict(source: Path, folder: Path) -> None:
    rows = loaded(source)
    dose, total, top = np.empty(len(rows), rows.dtype), np.zeros(rows.shape[1]), rows[0].copy()
    for at, row in enumerate(rows):
        dose[at] = row.sum()
        total += row
        np.maximum(top, row, out=top)
    save(folder / "out.h5", dose=dose, total=total, top=top)


def ours_ragged(source: Path, folder: Path) -> None:
    def find(row: Array) -> sw.Ragged:
        return sw.Ragged(np.flatnonzero(row > 0.95))

    sw.map(find, f"{source}::data", folder / "out.h5", quiet=True)


def peer_ragged(source: Path, folder: Path) -> None:
    found = [np.flatnonzero(row > 0.95) for row in loaded(source)]
    save(folder / "out.h5", result=np.concatenate(found), result_count=list(map(len, found)))


def main(side: str, work: str, source: str, folder: str) -> None:
    given = np.load(source) if work == "memory" else Path(source)
    times = []
    for name in [*map(str, range(REPEATS - 1)), "last"]:
        Path(folder, name).mkdir()
        start = time.perf_counter()
        globals()[f"{side}_{work}"](given, Path(folder, name))
        times.append(time.perf_counter() - start)
    written = resource.getrusage(resource.RUSAGE_SELF).ru_oublock * 512 / REPEATS
    later = statistics.median(times[1:])
    print(json.dumps({"first": times[0], "later": later, "written": written}))


if __name__ == "__main__":
    main(*sys.argv[1:])
