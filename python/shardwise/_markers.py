"""What tells `map` what kind of result a value is, or that an argument comes from a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from numpy.typing import ArrayLike, DTypeLike

from ._errors import UsageError
from ._options import axes_of

if TYPE_CHECKING:
    from ._inputs import Source
    from ._ragged_input import RaggedRows


# A frozen one takes three times as long to make, and a function makes one at every position.
@dataclass(eq=False, slots=True)
class Marked:
    value: ArrayLike
    # The method of `Plan` that declares it.
    _operation: ClassVar[str]


class Sum(Marked):
    """As a result of `map`'s function: the sum of this value over all calls.

    What is masked is left out, and so is a NaN if any input can have missing values.
    """

    __slots__ = ()
    _operation = "sum"


class Mean(Marked):
    """As a result of `map`'s function: the mean of this value over all positions, in 64-bit floats.

    What `Sum` leaves out is left out, element by element. An element that has had no valid value is
    missing. With `batch=True` the value has a row for each position.
    """

    __slots__ = ()
    _operation = "mean"


class Min(Marked):
    """As `Max`, for the least of each element."""

    __slots__ = ()
    _operation = "min"


class Max(Marked):
    """As a result of `map`'s function: the greatest of each element over all calls.

    A missing value never wins. A NaN is one if any input can have missing values, and otherwise
    wins, as in NumPy. An element that has had no valid value is missing.
    """

    __slots__ = ()
    _operation = "max"


class ArgMin(Marked):
    """As `ArgMax`, for the position at which each element is least."""

    __slots__ = ()
    _operation = "argmin"


class ArgMax(Marked):
    """As a result of `map`'s function: the position at which each element is greatest.

    A NaN counts as for `Max`, and of equal values the first in C order wins. The result has one
    more axis, for the position's coordinates, which are -1 if no value was valid.
    With `batch=True` the value has a row for each position.
    """

    __slots__ = ()
    _operation = "argmax"


class Ragged(Marked):
    """As a result of `map`'s function: any number of rows, along the first axis of this value.

    With `batch=True` the value is a list, with such an array for each position.
    """

    __slots__ = ()
    _operation = "ragged"


MARKERS = {it._operation: it for it in (Sum, Mean, Min, Max, ArgMin, ArgMax, Ragged)}


@dataclass(frozen=True, eq=False)
class FromEngine:
    kind: str
    array: Source = ""
    axes: tuple[int | str | None, ...] | None = None
    dtype: DTypeLike | None = None
    # For a ragged result, whose `array` only numbers the positions.
    rows: RaggedRows | None = None
    # The names of the array's axes, if it has them.
    dims: tuple[str, ...] = ()
    # The labels that choose a row of the array for each position.
    by: Source | None = None


def side(
    array: Source, axes: Sequence[int | str | None] | None = None, dtype: DTypeLike | None = None
) -> FromEngine:
    """In `map`'s `kwargs`: a small array that every call gets whole, such as a dark frame.

    With `axes`, it is cut as `select` cuts the input. They are, for each of its own, the name or
    number of the input's axis, or `None`.
    """
    return FromEngine("side", array, None if axes is None else axes_of(axes), dtype)


def aligned(
    array: Source,
    axes: Sequence[int | str | None] | None = None,
    dtype: DTypeLike | None = None,
    *,
    by: Source | None = None,
) -> FromEngine:
    """In `map`'s `kwargs`: an array with the input's positions, of which each call gets its own.

    `axes` is as for `side`, for an array that has only some of the input's axes. Of a ragged
    result, each call gets its position's rows.

    With `by`, such as "time.month", the array has a row for each label, as a climatology has, and
    each call gets that of its position's label.
    """
    if by is not None and axes is not None:
        raise UsageError("with by, the labels say which axes an array lies along; give no axes")
    return FromEngine("aligned", array, None if axes is None else axes_of(axes), dtype, by=by)


def missing() -> FromEngine:
    """In `map`'s `kwargs`: bools in the shape of the first argument, true where that is missing."""
    return FromEngine("missing")
