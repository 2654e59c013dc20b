"""Names for what a process has declared. `setup` makes them, and the other hooks use them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ._seen import Seen
from ._taken import Taken, spread
from ._values import Shape


class Input:
    """An array that the hook reads unit by unit, with `Unit.get`."""

    dtype: np.dtype[Any]
    """The type that the hook sees."""
    signal_axes: Shape
    """Which axes of `shape` are the signal axes."""

    def __init__(self, facts: dict[str, Any], seen: Seen) -> None:
        self._number: int = facts["number"]
        self._facts, self._seen = facts, seen
        self._taken = Taken(facts["take"]) if facts["take"] else None
        self._fill: float | None = None
        # The input that tells where it is missing, once that is declared.
        self._flags: Input | None = None
        self.dtype, self.signal_axes = np.dtype(facts["dtype"]), tuple(facts["signal_axes"])
        # The package itself uses these, since to ask for the public ones counts for an update.
        self._shape: Shape = tuple(facts["shape"])
        self._signal_shape = tuple(self._shape[axis] for axis in self.signal_axes)
        self._signal_len = math.prod(self._signal_shape)
        others = (axis for axis in range(len(self._shape)) if axis not in self.signal_axes)
        self._position_shape = tuple(self._shape[axis] for axis in others)

    @property
    def shape(self) -> Shape:
        """The whole array's shape, after `select` and `take`."""
        self._seen.note_extent()
        return self._shape

    @property
    def signal_shape(self) -> Shape:
        """The shape of one measurement."""
        self._note_signal()
        return self._signal_shape

    @property
    def position_shape(self) -> Shape:
        """The lengths of the other axes."""
        self._seen.note_extent()
        return self._position_shape

    @property
    def signal_len(self) -> int:
        """The number of elements in one measurement."""
        self._note_signal()
        return self._signal_len

    def _note_signal(self) -> None:
        """For positions, the engine has noted it."""
        if self._facts["is_of_blocks"]:
            axes = [
                (self._shape[it], self._facts["slices"][self.stored_axis(it)])
                for it in self.signal_axes
            ]
            self._seen.note_values("the signal axes", str(axes))

    def stored_axis(self, axis: int) -> int:
        """The number in the file of an axis of `shape`, as `Plan.side_along` takes it."""
        return int(self._facts["stored_axes"][axis])

    def stored_indices(self, axis: int) -> Sequence[int]:
        """The index in the file of each element along an axis of `shape`."""
        if range(len(self._shape))[axis] in self.signal_axes:
            self._note_signal()
        else:
            self._seen.note_extent()
        first, step, _ = self._facts["slices"][stored := self.stored_axis(axis)]
        if self._taken and stored in self._taken.axes:
            (taken,) = spread(self._taken, [stored], [np.arange(self._shape[axis])])
            return [first + step * it for it in taken.tolist()]
        return range(first, first + step * self._shape[axis], step)

    def stored_position(self, coordinates: Sequence[int]) -> int:
        """The number among all the file's positions of the one at `Unit.coordinates`. As a seed,
        it gives a selection the random numbers of the whole job."""
        self._seen.note_place()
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

    _seen: ClassVar[Seen] = Seen()

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            if name in ("index", "offset"):
                self._seen.note_place()
            elif name in ("array_shape", "__dict__"):
                self._seen.note_extent()
            return object.__getattribute__(self, name)

    @property
    def interior(self) -> tuple[slice, ...]:
        """The index that takes the halo off the hook's view."""
        axes = zip(self.halo, self.shape, strict=True)
        return tuple(slice(width, width + length) for width, length in axes)


def noting_use(block: Block, seen: Seen) -> Block:
    """One that tells `seen` what is asked of it."""
    object.__setattr__(block, "_seen", seen)
    return block


def flat_index(index: Sequence[int], shape: Sequence[int]) -> int:
    flat = 0
    for at, length in zip(index, shape, strict=True):
        flat = flat * length + at
    return flat
