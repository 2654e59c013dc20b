"""The form of what `map`'s function returns, from which its results are declared."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._errors import HookError
from ._markers import Marked
from ._missing import has_mask, rows_of, split
from ._values import Shape, is_masked_constant

SOLE_NAME = "result"


class Found(NamedTuple):
    """What the function returns under one name."""

    # The method of `Plan` that declares it.
    operation: str
    shape: Shape
    dtype: np.dtype[Any]
    # It was `numpy.ma.masked`, or ragged with no rows, so its shape and type say little.
    is_guess: bool = False
    # It was a masked array, or had one in it.
    has_mask: bool = False
    has_gaps: bool = False
    # It was a plain array, as an image is. Numbers are what a masked array reduces to.
    is_plain_array: bool = False


def found_in(name: str, value: Any, batch: bool) -> Found:
    operation = value._operation if isinstance(value, Marked) else "output"
    value = value.value if isinstance(value, Marked) else value
    if operation == "ragged":
        value = by_position(name, value, 1, batch)[0]
        rows = rows_of(value, called(name))
        dtype = rows.dtype.newbyteorder("=")
        return Found(operation, rows.shape[1:], dtype, not len(rows), has_mask(value))
    if is_masked_constant(value):
        return Found(operation, (), np.dtype(float), True, has_mask=True, has_gaps=True)
    array, mask = split(value, called(name))
    has_rows = batch and operation not in ("sum", "min", "max")
    if has_rows and array.shape[:1] != (1,):
        raise HookError(
            f"{called(name)} has shape {array.shape} for a batch of 1. With batch=True it "
            "needs a row for each position, unless it is in sw.Sum, sw.Min or sw.Max"
        )
    shape, is_masked = array.shape[has_rows:], has_mask(value)
    return Found(
        operation,
        shape,
        array.dtype.newbyteorder("="),
        has_mask=is_masked,
        has_gaps=mask is not None,
        is_plain_array=bool(shape) and isinstance(value, np.ndarray) and not is_masked,
    )


def by_position(name: str, value: Any, positions: int, batch: bool) -> Sequence[Any]:
    """The rows that a ragged result has at each of the call's positions."""
    if not batch:
        return [value]
    is_list = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    if not is_list or len(value) != positions:
        raise HookError(
            f"with batch=True, {called(name)} needs a list with the rows of each position"
        )
    return list(value)


def needs_mark(found: Found, is_chosen: bool, gets_masks: bool) -> bool:
    """For an output of bools, or of integers of up to 16 bits."""
    if found.dtype.kind == "b" and not is_chosen:
        # One bool for each position serves as an index or a mask, so it stays one while it can.
        return found.has_gaps or found.has_mask and bool(found.shape)
    return found.has_mask or not found.is_plain_array and (is_chosen or gets_masks)


def better_of(first: dict[str, Found], later: dict[str, Found]) -> dict[str, Found]:
    """A later call counts only where it says more than a guess."""
    found = dict(first or later)
    for name, old in first.items():
        new = later.get(name, old)
        if old.is_guess and new.operation == old.operation and (not new.is_guess or new.shape):
            has_mask, has_gaps = old.has_mask or new.has_mask, old.has_gaps or new.has_gaps
            found[name] = new._replace(has_mask=has_mask, has_gaps=has_gaps)
    return found


def by_name(returned: Any) -> Mapping[str, Any]:
    if not isinstance(returned, dict):
        return {SOLE_NAME: returned}
    if not returned or not all(isinstance(name, str) for name in returned):
        raise HookError("a dict of results needs at least one, and names that are strings")
    return returned


def called(name: str) -> str:
    return "the result" if name == SOLE_NAME else f"the result '{name}'"
