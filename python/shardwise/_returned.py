"""The form of what `map`'s function returns, from which its results are declared."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._blocks import shape_with_halo, without_halo
from ._errors import HookError
from ._handles import Block
from ._markers import MARKERS, Marked
from ._missing import has_mask, rows_of, split
from ._returned_labels import Labels
from ._values import Shape, is_masked_constant

SOLE_NAME = "result"
_OVER_ALL = ("sum", "min", "max")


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
    labels: Labels | None = None
    # It has the shape of a block with its halo. A reduction then takes all elements of the block.
    is_like_block: bool = False


def found_in(name: str, value: Any, batch: bool) -> Found:
    operation = value._operation if isinstance(value, Marked) else "output"
    value = value.value if isinstance(value, Marked) else value
    if operation == "ragged":
        value = by_position(name, value, 1, batch)[0]
        rows = rows_of(value, called(name))
        dtype = rows.dtype.newbyteorder("=")
        labels = _labels_of(value, 1)
        return Found(
            operation, rows.shape[1:], dtype, not len(rows), has_mask(value), labels=labels
        )
    if is_masked_constant(value):
        return Found(operation, (), np.dtype(float), True, has_mask=True, has_gaps=True)
    array, mask = split(value, called(name))
    has_rows = batch and operation not in _OVER_ALL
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
        labels=_labels_of(value, has_rows),
    )


def found_on_block(name: str, value: Any, block: Block, names: list[str], has_shape: bool) -> Found:
    """`names` are those of the input's axes, and `has_shape` says that the user has stated one."""
    found, what = found_in(name, value, False), called(name)
    value = value.value if isinstance(value, Marked) else value
    if found.labels and sorted(map(str, value.dims)) == sorted(names):
        turned = value.transpose(*sorted(value.dims, key=lambda dim: names.index(str(dim))))
        value = turned if turned.shape == shape_with_halo(block) else value
    is_like_block = found.operation != "ragged" and np.shape(value) == shape_with_halo(block)
    takes_elements = found.operation in (*_OVER_ALL, "mean") and is_like_block and not has_shape
    if found.operation == "output" or takes_elements:
        without_halo(value, block, what)
        return found._replace(shape=(), is_like_block=True, labels=_labels_of(value, len(names)))
    marker = f"sw.{MARKERS[found.operation].__name__}"
    if found.operation in ("argmin", "argmax"):
        raise HookError(f"{what} is a {marker}, which locates positions, and blocks have none")
    if found.operation == "mean":
        raise HookError(f"{what} is a {marker}, which with blocks takes an array in their shape")
    if any(block.halo):
        advice = "A Process can leave it out, with unit.block().interior"
        if found.operation in _OVER_ALL:
            advice = f"Give {marker} an array in the block's shape, whose halo is then taken off"
        raise HookError(f"{what} is a {marker} that would count the halo too. {advice}")
    return found


def _is_of_xarray(value: object, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("xarray"), kind, ()))


def _labels_of(value: Any, leading: int) -> Labels | None:
    return Labels.of(value, leading) if _is_of_xarray(value, "DataArray") else None


def unlabelled(name: str, value: Any, labels: Labels, batch: bool) -> Any:
    """A DataArray becomes its values, once it is known to have these labels."""
    if isinstance(value, Marked):
        inner: Any = value.value
        if batch and value._operation == "ragged" and np.iterable(inner):
            return type(value)([unlabelled(name, it, labels, False) for it in inner])
        return type(value)(unlabelled(name, inner, labels, False))
    return labels.values_of(value, called(name)) if _is_of_xarray(value, "DataArray") else value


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
        inner: Any = returned.value if isinstance(returned, Marked) else returned
        if not _is_of_xarray(inner, "Dataset"):
            return {SOLE_NAME: returned}
        wrap: Any = type(returned) if inner is not returned else lambda it: it
        returned = {name: wrap(it) for name, it in inner.data_vars.items()}
    if not returned or not all(isinstance(name, str) for name in returned):
        raise HookError("a dict of results needs at least one, and names that are strings")
    results: Mapping[str, Any] = returned
    return results


def called(name: str) -> str:
    return "the result" if name == SOLE_NAME else f"the result '{name}'"
