"""Names for what a process has declared. `setup` makes them, and the other hooks use them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._taken import Taken, spread
from ._values import Shape


class Input:
    """An array that the hook reads unit by unit, with `Unit.get`."""

    dtype: np.dtype[Any]
    """The type that the hook sees."""
    shape: Shape
    """The whole array's shape, after `select` and `take`."""
    signal_axes: Shape
    """Which axes of `shape` are the signal axes."""
    signal_shape: Shape
    """The shape of one measurement."""
    position_shape: Shape
    """The lengths of the other axes."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._number: int = facts["number"]
        self._facts = facts
        self._taken = Taken(facts["take"]) if facts["take"] else None
        self._fill: float | None = None
        # The input that tells where it is missing, once that is declared.
        self._flags: Input | None = None
        self.dtype, self.shape = np.dtype(facts["dtype"]), tuple(facts["shape"])
        self.signal_axes = tuple(facts["signal_axes"])
        self.signal_shape = tuple(self.shape[axis] for axis in self.signal_axes)
        others = (axis for axis in range(len(self.shape)) if axis not in self.signal_axes)
        self.position_shape = tuple(self.shape[axis] for axis in others)

    @property
    def signal_len(self) -> int:
        """The number of elements in one measurement."""
        return int(np.prod(self.signal_shape))

    def stored_axis(self, axis: int) -> int:
        """The number in the file of an axis of `shape`, as `Plan.side_along` takes it."""
        return int(self._facts["stored_axes"][axis])

    def stored_indices(self, axis: int) -> Sequence[int]:
        """The index in the file of each element along an axis of `shape`."""
        first, step, _ = self._facts["slices"][stored := self.stored_axis(axis)]
        if self._taken and stored in self._taken.axes:
            (taken,) = spread(self._taken, [stored], [np.arange(self.shape[axis])])
            return [first + step * it for it in taken.tolist()]
        return range(first, first + step * self.shape[axis], step)

    def stored_position(self, coordinates: Sequence[int]) -> int:
        """The number among all the file's positions of the one at `Unit.coordinates`. As a seed,
        it gives a selection the random numbers of the whole job."""
        axes = zip(self._facts["stored_shape"], self._facts["is_signal"], strict=True)
        shape = [length for length, is_signal in axes if not is_signal]
        return flat_index(self._in_file(coordinates), shape)

    def _in_file(self, coordinates: Sequence[int]) -> list[int]:
        if self._taken:
            own = enumerate(zip(self._facts["slices"], self._facts["is_signal"], strict=True))
            kept = (axis for axis, (it, is_signal) in own if not (is_signal or it[2]))
            before = spread(self._taken, kept, [np.array([it]) for it in coordinates])
            coordinates = [it.item() for it in before]
        remaining = iter(coordinates)
        axes = zip(self._facts["slices"], self._facts["is_signal"], strict=True)
        return [
            first if is_dropped else first + step * next(remaining)
            for (first, step, is_dropped), is_signal in axes
            if not is_signal
        ]

    def __repr__(self) -> str:
        return f"<Input {self.dtype}, {self.position_shape} of {self.signal_shape}>"


@dataclass(frozen=True, eq=False)
class Output:
    """A result that each unit writes its own part of."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape | None
    """For one position, or `None` for a result shaped like the block."""
    _number: int


@dataclass(frozen=True, eq=False)
class RaggedOutput:
    """A result with any number of rows at each position, which `Unit.append` adds to."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    """That of one row."""
    _number: int


@dataclass(frozen=True, eq=False)
class Location:
    """The position at which each element is least or greatest, which `Unit.offer` competes for."""

    name: str
    dtype: np.dtype[Any]
    """That of the values that compete."""
    shape: Shape
    _operation: str
    _number: int
    _position_axes: int


@dataclass(frozen=True, eq=False)
class Reduction:
    """A sum, mean, minimum or maximum that every unit contributes to."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    _operation: str
    _number: int


@dataclass(frozen=True, eq=False)
class Summary:
    """A result that `Process.finish` writes."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    _number: int


@dataclass(frozen=True)
class Block:
    """Where a block lies in the selected array."""

    index: Shape
    """Its index in the grid of blocks."""
    offset: Shape
    """The index in the array of its first element, the halo aside."""
    shape: Shape
    """Its shape, the halo aside."""
    halo: Shape
    """The halo's width on each axis."""
    array_shape: Shape
    """The shape of the whole array."""

    @property
    def interior(self) -> tuple[slice, ...]:
        """The index that takes the halo off the hook's view."""
        axes = zip(self.halo, self.shape, strict=True)
        return tuple(slice(width, width + length) for width, length in axes)


def flat_index(index: Sequence[int], shape: Sequence[int]) -> int:
    flat = 0
    for at, length in zip(index, shape, strict=True):
        flat = flat * length + at
    return flat
