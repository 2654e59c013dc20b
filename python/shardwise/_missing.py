"""Missing values, on their way to a hook and on their way from it to the results."""

from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from ._errors import HookError, UsageError
from ._handles import Input, Reduction
from ._values import Array, Shape, as_array, converted, fill_value, is_masked_constant, masked_class

HOW_TO_ANNOUNCE = (
    "return a masked array at the first position too, or in a Process call "
    "plan.describe(result).marks_missing()"
)


@dataclass
class Validity:
    """What `setup` has settled about missing values."""

    # An input, or the hook's own use of `numpy.ma`, may lead to a masked result.
    expects_masks: bool = False
    # The names of the results that have a mark for what is missing in them.
    marked: set[str] = field(default_factory=set)
    # For a minimum or maximum, the reduction that is true where any value has competed.
    seen: dict[Reduction, Reduction] = field(default_factory=dict)
    # For a mean, the reduction that counts its values: once, or for each element if any can lack.
    counts: dict[Reduction, Reduction] = field(default_factory=dict)
    # Of `Plan.add_rows`, where the engine would add other values than the hook sees.
    added_rows: list[tuple[Reduction, Input]] = field(default_factory=list)
    main: Input | None = None


# The numbers that a hook has given, with 0 under the mask; and the mask, unless nothing is masked.
Split = tuple[Array, Array | None]


def as_one_row(given: Split) -> Split:
    values, mask = given
    return values[None], None if mask is None else mask[None]


def checked_fill(fill: object) -> float | None:
    if isinstance(fill, np.generic):
        fill = fill.item()
    if fill is not None and not isinstance(fill, Real):
        raise UsageError(f"fill is a number, such as 0 or numpy.nan, not {fill!r}")
    return fill  # type: ignore[return-value]


def holds(dtype: np.dtype[Any], fill: float) -> bool:
    """Floats may round it."""
    if dtype.kind in "fc":
        return not float(np.finfo(dtype).max) < abs(fill) < np.inf
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least <= fill <= most and fill == int(fill)


def type_holding(dtype: np.dtype[Any], fill: float) -> np.dtype[Any]:
    """The first type that holds both these values and `fill`."""
    wider = (np.promote_types(dtype, it) for it in ("?", "i2", "i4", "i8", "f8"))
    return next(it for it in wider if holds(it, fill) or it.kind in "fc" and it.itemsize >= 8)


def needs_flags(dtype: np.dtype[Any], fill: float | None) -> bool:
    """The engine gives NaN for a missing float, and 0 for a missing integer."""
    if dtype.kind in "fc":
        return fill is not None and fill == fill
    return fill != 0


def for_hook(values: Array, flags: Array | None, fill: float | None) -> Array:
    """The engine's values as a hook gets them."""
    if flags is None:
        return values
    if fill is None:
        from ._masked_array import MaskedValues

        return MaskedValues(values, flags, fill_value=values.dtype.type(0))
    filled = np.where(flags, np.array(fill).astype(values.dtype), values)
    # What all positions share must stay read-only.
    filled.flags.writeable = values.flags.writeable
    return filled


def has_mask(value: object) -> bool:
    """Whether it is a masked array or has one in it, whose mask `numpy.asarray` would drop."""
    if not isinstance(value, list | tuple):
        return isinstance(value, masked_class())
    kinds = set(map(type, value))
    may_have = any(issubclass(kind, (list, tuple, masked_class())) for kind in kinds)
    return may_have and any(map(has_mask, value))


def split(value: Any, what: str) -> Split:
    if not has_mask(value):
        return as_array(value, what), None
    if isinstance(value, masked_class()):
        values, mask = as_array(np.asarray(value), what), np.ma.getmask(value)
        if not mask.any():
            return values, None
        return np.where(mask, values.dtype.type(0), values), np.asarray(mask)
    # `numpy.ma.masked` is a float, and must not make floats of the others.
    parts = [
        (np.array(False), np.array(True)) if is_masked_constant(it) else split(it, what)
        for it in value
    ]
    values = as_array([own for own, _ in parts], what)
    if all(mask is None for _, mask in parts):
        return values, None
    unmasked = np.zeros(values.shape[1:], bool)
    return values, np.array([unmasked if mask is None else mask for _, mask in parts])


def checked(
    value: object, shape: Shape, dtype: np.dtype[Any], what: str, may_round: bool = True
) -> Split:
    """As `converted`, with the mask. `numpy.ma.masked` stands for an array of any shape."""
    if is_masked_constant(value):
        return np.zeros(shape, dtype), np.ones(shape, bool)
    values, mask = split(value, what)
    return converted(values, shape, dtype, what, may_round), mask


def with_marks(given: Split, is_marked: bool, what: str) -> Array:
    """An output as it is stored: what is masked becomes NaN, or the largest integer."""
    values, mask = given
    dtype = values.dtype
    if dtype.kind in "fc":
        mark = fill_value(dtype)
    elif is_marked:
        mark = _largest(dtype)
        if has_largest(values):
            wider = "float" if dtype.itemsize == 8 else repr(widened(dtype).name)
            raise HookError(
                f"{what} has the value {mark}, which marks what is missing in a result of {dtype}. "
                f"Give it a wider type, as in dtype={wider}"
            )
    elif mask is None:
        return values
    elif dtype.kind == "b":
        raise HookError(
            f"{what} is masked, and bools cannot show that. Store it with dtype='uint8', or say "
            "what a missing one counts as, with numpy.ma.filled"
        )
    else:
        raise HookError(
            f"{what} is masked, and its type, {dtype}, has no value set aside for that. Store it "
            f"with dtype=float; or {HOW_TO_ANNOUNCE}"
        )
    return values if mask is None else np.where(mask, dtype.type(mark), values)


def has_largest(integers: Any) -> bool:
    """Whether any is the largest of its type."""
    top = integers.max(initial=0) if integers.ndim else integers
    return bool(top == _largest(integers.dtype))


@cache
def _largest(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max)


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A type whose largest value is none of these integers or bools."""
    return np.dtype("u1" if dtype.kind == "b" else f"{dtype.kind}{2 * dtype.itemsize}")


def rows_of(value: object, what: str) -> Array:
    """The rows of a ragged result at one position. Masked ones make them floats, with NaN."""
    values, mask = split(value, what)
    if not values.ndim:
        raise HookError(f"{what} is one number, and needs a first axis that counts its rows")
    return values if mask is None else np.where(mask, np.nan, values)


def checked_rows(
    value: object, row: Shape, dtype: np.dtype[Any], what: str, may_round: bool = True
) -> Array:
    """As `converted`, for any number of rows. An empty list is none, whatever their shape."""
    if dtype.kind not in "fc" and has_mask(value) and split(value, what)[1] is not None:
        raise HookError(
            f"{what} has masked values, and ragged rows of {dtype} cannot show that. Leave them "
            "out, as with compressed(), or store them as NaN with dtype=float"
        )
    array = rows_of(value, what)
    if array.shape == (0,):
        return np.empty((0, *row), dtype)
    if array.shape[1:] != row:
        raise HookError(f"{what} must have rows of shape {row}, not {array.shape[1:]}")
    return converted(array, array.shape, dtype, what, may_round)


def gaps_in(values: Array) -> Array:
    """Where an array that a hook has got is missing."""
    return np.isnan(values) if values.dtype.kind in "fc" else np.ma.getmaskarray(values)
