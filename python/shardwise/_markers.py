"""What tells `map` that a result is a reduction, or that an argument comes from a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from numpy.typing import ArrayLike, DTypeLike

from ._inputs import Source


@dataclass(frozen=True, eq=False)
class Reduced:
    value: ArrayLike
    _operation: ClassVar[str]


class Sum(Reduced):
    """As a result of `map`'s function: the sum of this value over all calls."""

    _operation = "sum"


class Min(Reduced):
    """As a result of `map`'s function: the least of each element over all calls. A NaN wins."""

    _operation = "min"


class Max(Reduced):
    """As a result of `map`'s function: the greatest of each element over all calls. A NaN wins."""

    _operation = "max"


@dataclass(frozen=True, eq=False)
class FromEngine:
    kind: str
    array: Source = ""
    axes: tuple[int | None, ...] | None = None
    dtype: DTypeLike | None = None


def side(
    array: Source, axes: Sequence[int | None] | None = None, dtype: DTypeLike | None = None
) -> FromEngine:
    """In `map`'s `kwargs`: a small array that every call gets whole, such as a dark frame.

    With `axes`, the input's axis for each of its own or `None`, it is cut as `select` cuts those.
    """
    return FromEngine("side", array, None if axes is None else tuple(axes), dtype)


def aligned(
    array: Source, axes: Sequence[int | None] | None = None, dtype: DTypeLike | None = None
) -> FromEngine:
    """In `map`'s `kwargs`: an array with the input's positions, of which each call gets its own.

    `axes` is as for `side`, for an array that has only some of the input's axes.
    """
    return FromEngine("aligned", array, None if axes is None else tuple(axes), dtype)


def missing() -> FromEngine:
    """In `map`'s `kwargs`: bools in the shape of the first argument, true where that is missing."""
    return FromEngine("missing")
