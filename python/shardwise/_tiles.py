"""An array as boxes of stored variables, through slicing, transposing and joining."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ._values import Shape


class UnprovenError(Exception):
    """Nothing shows that an array has just the values of its files."""


@dataclass(frozen=True)
class Decoding:
    """As the engine's `Decoding`. The factor and the offset that are left out change no bit."""

    source: np.dtype[Any]
    dtype: np.dtype[Any]
    fills: tuple[float, ...] = ()
    factor: float = 1.0
    offset: float = -0.0


@dataclass(frozen=True)
class StoredVariable:
    file: str
    dataset: str
    shape: Shape
    dtype: np.dtype[Any]
    decoding: Decoding

    def place(self) -> str:
        """The file or the folder that has its values."""
        return f"{self.file}/{self.dataset}".rstrip("/") if os.path.isdir(self.file) else self.file


class Tile(NamedTuple):
    variable: StoredVariable
    # The indices along each stored axis.
    picks: tuple[range, ...]
    # For each axis of the tile, the stored one that it is. Any other has the length 1.
    axes: tuple[int | None, ...]
    corner: Shape

    def for_engine(self) -> dict[str, Any]:
        variable, it = self.variable, self.variable.decoding
        decoding: dict[str, Any] = {"from": it.source.name, "to": it.dtype.name}
        decoding |= {"fills": sorted(it.fills), "factor": it.factor, "offset": it.offset}
        slices = [(pick[0], pick.step if len(pick) > 1 else 1, len(pick)) for pick in self.picks]
        return {
            "file": variable.file,
            "dataset": variable.dataset,
            "stored_shape": variable.shape,
            "stored_type": variable.dtype.name,
            "slices": slices,
            "axes": self.axes,
            "corner": self.corner,
            "decoding": None if it == Decoding(it.source, it.source) else decoding,
        }

    def length(self, axis: int) -> int:
        return 1 if (stored := self.axes[axis]) is None else len(self.picks[stored])

    def taken(self, key: Sequence[range | int | None]) -> "Tile | None":
        """Its share of what the key takes from the whole array."""
        picks, axes, corner = list(self.picks), list[int | None](), []
        own = zip(self.axes, self.corner, strict=True)
        for wanted in key:
            stored, skipped = None, 0
            if wanted is not None:
                stored, start = next(own)
                indices = wanted if isinstance(wanted, range) else range(wanted, wanted + 1)
                pick = range(1) if stored is None else picks[stored]
                skipped, end = _within(indices, start, start + len(pick))
                if skipped >= end:
                    return None
                if stored is not None:
                    first, step = pick[indices[skipped] - start], pick.step * indices.step
                    picks[stored] = range(first, first + (end - skipped) * step, step)
            if not isinstance(wanted, int):
                axes.append(stored)
                corner.append(skipped)
        return Tile(self.variable, tuple(picks), tuple(axes), tuple(corner))

    def followed_by(self, other: "Tile", axis: int) -> "Tile | None":
        """Both as one, if the other goes on where this one ends, in the array and in the file."""
        stored, corner = self.axes[axis], list(self.corner)
        corner[axis] += self.length(axis)
        if stored is None or other.corner != tuple(corner) or other.axes != self.axes:
            return None
        own, more = self.picks[stored], other.picks[stored]
        step = more[0] - own[-1]
        if not step or len(own) > 1 and own.step != step or len(more) > 1 and more.step != step:
            return None
        before, after = self.picks[:stored], self.picks[stored + 1 :]
        if other.picks != (*before, more, *after):
            return None
        if other.variable is not self.variable and other.variable != self.variable:
            return None
        picks = (*before, range(own[0], more[-1] + step, step), *after)
        return Tile(self.variable, picks, self.axes, self.corner)


def _within(indices: range, start: int, stop: int) -> tuple[int, int]:
    """The first and the end of those that lie from `start` to `stop`."""
    if indices.step < 0:
        first, end = _within(indices[::-1], start, stop)
        return len(indices) - end, len(indices) - first
    return bisect_left(indices, start), bisect_left(indices, stop)


class Tiled(NamedTuple):
    shape: Shape
    tiles: list[Tile]

    @staticmethod
    def whole(variable: StoredVariable) -> "Tiled":
        shape = variable.shape
        tile = Tile(variable, tuple(map(range, shape)), tuple(range(len(shape))), (0,) * len(shape))
        return Tiled(shape, [tile])

    def taken(self, key: Any) -> "Tiled":
        """By slices, numbers and `None`, as NumPy takes them."""
        if type(key) is not tuple or len(key) - sum(it is None for it in key) != len(self.shape):
            raise UnprovenError
        lengths, wanted = iter(self.shape), list[range | int | None]()
        for it in key:
            if not (it is None or type(it) in (slice, int) or isinstance(it, np.integer)):
                raise UnprovenError
            wanted.append(None if it is None else range(next(lengths))[it])
        shape = [1 if it is None else len(it) for it in wanted if not isinstance(it, int)]
        return Tiled(tuple(shape), [tile for it in self.tiles if (tile := it.taken(wanted))])

    def transposed(self, order: Sequence[int]) -> "Tiled":
        if sorted(order) != list(range(len(self.shape))):
            raise UnprovenError

        def turned(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(values[axis] for axis in order)

        tiles = [it._replace(axes=turned(it.axes), corner=turned(it.corner)) for it in self.tiles]
        return Tiled(turned(self.shape), tiles)


def joined(blocks: Iterable[Tiled], lengths: Sequence[Sequence[int]]) -> Tiled:
    """The blocks are in C order, and have these lengths along each axis."""
    tiles: list[Tile] = []
    corners = product(*([0, *accumulate(it)][:-1] for it in lengths))
    for block, shape, corner in zip(blocks, product(*lengths), corners, strict=True):
        if block.shape != shape:
            raise UnprovenError
        tiles += [Tile(*it[:3], tuple(map(add, it.corner, corner))) for it in block.tiles]
    for axis in reversed(range(len(lengths))):
        if len(lengths[axis]) > 1:
            tiles.sort(key=lambda it: (it.corner[:axis], it.corner[axis + 1 :], it.corner[axis]))
            tiles = list(_merged(tiles, axis))
    return Tiled(tuple(map(sum, lengths)), sorted(tiles, key=lambda it: it.corner))


def _merged(tiles: list[Tile], axis: int) -> Iterator[Tile]:
    last = None
    for tile in tiles:
        both = last and last.followed_by(tile, axis)
        if last and not both:
            yield last
        last = both or tile
    if last:
        yield last
