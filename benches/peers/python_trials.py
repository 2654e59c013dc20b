"""Each contestant of the rows on jobs with no output: SIDE HOOK INPUT FOLDER.

It maps the hook over a few small frames again and again, reads the values, and prints its times
as `python_loops.py` does. The last values stay in FOLDER/last.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import shardwise as sw
from python_loops import Array, save

Hook = Callable[[Array], Any]
REPEATS = 30


def with_numpy() -> Hook:
    return lambda frame: np.abs(np.fft.rfft2(frame)).std()


def with_scipy() -> Hook:
    from scipy.ndimage import gaussian_filter

    return lambda frame: gaussian_filter(frame, 1).max()


def with_skimage() -> Hook:
    from skimage.filters import sobel

    return lambda frame: sobel(frame).max()


def with_numba() -> Hook:
    import numba

    def roughness(frame: Array) -> float:
        total = 0.0
        for y in range(1, frame.shape[0]):
            for x in range(frame.shape[1]):
                total += abs(frame[y, x] - frame[y - 1, x])
        return total

    compiled: Hook = numba.njit(roughness)
    return compiled


def ours(hook: Hook, frames: Array) -> Array:
    return np.asarray(sw.map(hook, frames, signal_axes=(-2, -1), quiet=True)["result"])


def peer(hook: Hook, frames: Array) -> Array:
    from joblib.externals.loky import get_reusable_executor

    return np.array(list(get_reusable_executor(2).map(hook, frames, chunksize=8)))


def main(side: str, library: str, source: str, folder: str) -> None:
    hook, frames, times = globals()[f"with_{library}"](), np.load(source), []
    for _ in range(REPEATS):
        start = time.perf_counter()
        values = {"ours": ours, "peer": peer}[side](hook, frames)
        times.append(time.perf_counter() - start)
    Path(folder, "last").mkdir()
    save(Path(folder, "last", "out.h5"), result=values)
    print(json.dumps({"first": times[0], "later": statistics.median(times[1:])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
