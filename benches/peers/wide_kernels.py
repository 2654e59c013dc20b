"""What a user would write for each built-in, in NumPy and in numba.

A kernel gets a few frames. It adds to `totals`, and returns its results for those frames.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
from peers import Array, compiled_snip
from scipy.optimize import nnls

BINS, LOW, HIGH = 256, 0, 64
DISC_RADIUS = 50
# Reordering lets the compiler add in vectors. NaN keeps its meaning.
compiled: Callable[[Any], Any] = numba.njit(
    nogil=True, cache=True, fastmath={"reassoc", "contract"}, error_model="numpy"
)


@dataclass
class Loop:
    """The state of one of a peer's two workers."""

    shape: tuple[int, int]
    has_gaps: bool
    beside: Path
    totals: dict[str, Array] = field(default_factory=dict)

    def total(self, name: str, dtype: Any, start: float = 0, shape: Any = None) -> Array:
        if name not in self.totals:
            self.totals[name] = np.full(shape or self.shape, start, dtype)
        return self.totals[name]

    def extremes(self, dtype: np.dtype[Any]) -> tuple[Array, Array]:
        limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        return self.total("min", dtype, limits.max), self.total("max", dtype, limits.min)

    def zeroed(self, frames: Array) -> Array:
        return np.where(np.isnan(frames), 0, frames) if self.has_gaps else frames

    @cached_property
    def radius(self) -> Array:
        y, x = (np.arange(length) - (length - 1) / 2 for length in self.shape)
        return np.asarray(np.sqrt(y[:, None] ** 2 + x**2))

    @cached_property
    def rings(self) -> Array:
        return self.radius.astype(np.uint16).ravel()

    @cached_property
    def ring_sizes(self) -> Array:
        return np.bincount(self.rings)

    @cached_property
    def disc(self) -> Array:
        y, x = np.ogrid[: self.shape[0], : self.shape[1]]
        return np.flatnonzero((y - 64) ** 2 + (x - 64) ** 2 <= DISC_RADIUS**2)

    @cached_property
    def dark_and_span(self) -> tuple[Array, Array]:
        dark = np.load(self.beside / "dark.npy")
        return dark, np.load(self.beside / "flat.npy") - dark

    @cached_property
    def model(self) -> Array:
        return np.asarray(np.load(self.beside / "model.npy"))

    @cached_property
    def snip(self) -> Callable[[Array], Array]:
        return compiled_snip()


Kernel = Callable[[Loop, Array], dict[str, Array]]


def wide(frames: Array) -> type:
    return np.float64 if frames.dtype.kind == "f" else np.uint64


def copy_numpy(loop: Loop, frames: Array) -> dict[str, Array]:
    return {"data": frames}


def sum_numpy(loop: Loop, frames: Array) -> dict[str, Array]:
    total, frames = loop.total("total", wide(frames)), loop.zeroed(frames)
    for frame in frames:
        total += frame
    return {"map": frames.sum((1, 2), total.dtype)}


@compiled
def add_frames(frames: Array, total: Array, sums: Array, has_gaps: bool) -> None:
    for number, frame in enumerate(frames):
        of_frame = sums[number]
        for at in range(len(frame)):
            value = frame[at]
            if has_gaps and value != value:
                value = frames.dtype.type(0)
            total[at] += value
            of_frame += value
        sums[number] = of_frame


def rows(frames: Array) -> Array:
    return frames.reshape(len(frames), -1)


def sum_numba(loop: Loop, frames: Array) -> dict[str, Array]:
    total = loop.total("total", wide(frames))
    sums = np.zeros(len(frames), total.dtype)
    add_frames(rows(frames), total.ravel(), sums, loop.has_gaps)
    return {"map": sums}


def stats_numpy(loop: Loop, frames: Array) -> dict[str, Array]:
    total, squares, count = (loop.total(name, "f8") for name in ["total", "squares", "count"])
    least, most = loop.extremes(frames.dtype)
    for frame in frames:
        values = loop.zeroed(frame).astype("f8")
        total += values
        squares += np.square(values, out=values)
        np.fmin(least, frame, out=least)
        np.fmax(most, frame, out=most)
        if loop.has_gaps:
            count += ~np.isnan(frame)
    if not loop.has_gaps:
        count += len(frames)
    return {}


@compiled
def add_moments(
    frames: Array, total: Array, squares: Array, count: Array, least: Array, most: Array
) -> None:
    for frame in frames:
        for at in range(len(frame)):
            value = frame[at]
            exact = np.float64(value) if value == value else 0.0
            total[at] += exact
            squares[at] += exact * exact
            count[at] += value == value
            least[at] = value if value < least[at] else least[at]
            most[at] = value if value > most[at] else most[at]


def stats_numba(loop: Loop, frames: Array) -> dict[str, Array]:
    totals = [loop.total("total", "f8"), loop.total("squares", "f8"), loop.total("count", "i4")]
    add_moments(rows(frames), *(it.ravel() for it in [*totals, *loop.extremes(frames.dtype)]))
    return {}


def finish_stats(totals: dict[str, Array]) -> None:
    count = totals.pop("count")
    totals["mean"] = mean = totals.pop("total") / count
    totals["std"] = np.sqrt(np.maximum(totals.pop("squares") / count - mean**2, 0))


def histogram_numpy(loop: Loop, frames: Array) -> dict[str, Array]:
    loop.total("counts", "i8", shape=BINS)[:] += np.histogram(frames, BINS, (LOW, HIGH))[0]
    return {}


@compiled
def count_values(values: Array, counts: Array) -> None:
    for value in values:
        if LOW <= value <= HIGH:
            counts[min(int((value - LOW) * (BINS / (HIGH - LOW))), BINS - 1)] += 1


def histogram_numba(loop: Loop, frames: Array) -> dict[str, Array]:
    count_values(frames.ravel(), loop.total("counts", "i8", shape=BINS))
    return {}


def radial_numpy(loop: Loop, frames: Array) -> dict[str, Array]:
    def profile(frame: Array) -> Array:
        sizes = loop.ring_sizes
        if loop.has_gaps:
            sizes = sizes - np.bincount(loop.rings[np.isnan(frame)], minlength=len(sizes))
        return np.asarray(np.bincount(loop.rings, loop.zeroed(frame)) / sizes)

    return {"profile": np.array([profile(frame) for frame in rows(frames)])}


@compiled
def add_rings(frames: Array, rings: Array, sums: Array, sizes: Array) -> None:
    for number, frame in enumerate(frames):
        for at in range(len(frame)):
            if frame[at] == frame[at]:
                sums[number, rings[at]] += frame[at]
            else:
                sizes[number, rings[at]] -= 1


def radial_numba(loop: Loop, frames: Array) -> dict[str, Array]:
    sizes = np.tile(loop.ring_sizes, (len(frames), 1))
    sums = np.zeros(sizes.shape)
    add_rings(rows(frames), loop.rings, sums, sizes)
    return {"profile": sums / sizes}


def masks_numpy(loop: Loop, frames: Array) -> dict[str, Array]:
    return {"intensity": rows(frames).take(loop.disc, 1).sum(1, "f8", keepdims=True)}


def com_numpy(loop: Loop, frames: Array) -> dict[str, Array]:
    by_row, by_column = frames.sum(2, "f8"), frames.sum(1, "f8")
    moments = [sums @ np.arange(sums.shape[1], dtype="f8") for sums in [by_row, by_column]]
    return {"centre": np.stack(moments, 1) / by_row.sum(1, keepdims=True)}


@compiled
def find_centres(frames: Array, centres: Array) -> None:
    for number, frame in enumerate(frames):
        total = along_y = along_x = 0.0
        for y, row in enumerate(frame):
            of_row = 0.0
            for x in range(len(row)):
                of_row += row[x]
                along_x += row[x] * np.float64(x)
            total += of_row
            along_y += of_row * y
        centres[number] = along_y / total, along_x / total


def com_numba(loop: Loop, frames: Array) -> dict[str, Array]:
    centres = np.empty((len(frames), 2))
    find_centres(frames, centres)
    return {"centre": centres}


def flat_field_numpy(loop: Loop, frames: Array) -> dict[str, Array]:
    dark, span = loop.dark_and_span
    values = np.subtract(frames, dark, dtype="f4")
    values /= span
    return {"data": np.negative(np.log(values, out=values), out=values)}


@compiled
def add_pairs(frames: Array, sums: Array) -> None:
    for number, frame in enumerate(frames):
        for y in range(sums.shape[1]):
            upper, lower = frame[2 * y], frame[2 * y + 1]
            for x in range(sums.shape[2]):
                sums[number, y, x] = (
                    upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
                )


def bin_numba(loop: Loop, frames: Array) -> dict[str, Array]:
    shape = len(frames), loop.shape[0] // 2, loop.shape[1] // 2
    sums = np.empty(shape, "f4" if frames.dtype.kind == "f" else "u4")
    add_pairs(frames, sums)
    return {"data": sums}


def snip_numba(loop: Loop, frames: Array) -> dict[str, Array]:
    return {"background": loop.snip(frames).astype("f4")}


def roi_numpy(loop: Loop, frames: Array) -> dict[str, Array]:
    return {"roi": frames[..., 20:100].sum(-1, "f8", keepdims=True)}


def fit_scipy(loop: Loop, frames: Array) -> dict[str, Array]:
    return {"weights": np.array([[nnls(loop.model, row)[0] for row in frame] for frame in frames])}
