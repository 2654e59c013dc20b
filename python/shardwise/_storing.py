"""Checks what `map`'s function has returned against its results, and gives it to the unit."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ._blocks import (
    reduced,
    without_halo,
)
from ._collecting import Result, operation_of
from ._errors import HookError
from ._handles import Location, Output, RaggedOutput, Reduction
from ._markers import MARKERS, Marked
from ._missing import Split, as_one_row, checked, checked_rows, has_largest, with_marks
from ._returned import (
    Found,
    by_name,
    by_position,
    called,
    unlabelled,
)
from ._unit import Unit
from ._values import Array, Shape

# What a call has for a result that is no plain output: a `Split`, or the rows of each position.
_Part = tuple[Reduction | Location | RaggedOutput, Any]


class ResultWriter:
    """`chosen` names the results whose type the user has stated."""

    def __init__(
        self,
        results: dict[str, Result],
        found: dict[str, Found],
        chosen: Collection[str],
        *,
        batch: bool,
        has_blocks: bool,
    ) -> None:
        self._results, self._found = results, found
        self._batch, self._has_blocks = batch, has_blocks
        self._labels = {name: it.labels for name, it in found.items() if it.labels}
        # Floats round to a type that the user has chosen, but not to one that was inferred.
        self.may_round = {*chosen, *(name for name, it in found.items() if it.operation == "mean")}

    def store(self, unit: Unit, returned: object, rows: int | slice) -> list[_Part]:
        """Stores the outputs. The other results are returned, to be added once all is checked."""
        values = by_name(returned)
        if values.keys() != self._results.keys():
            raise HookError(f"the results must be {list(self._results)}, not {list(values)}")
        parts: list[_Part] = []
        positions, ragged_bytes = 1 if isinstance(rows, int) else rows.stop - rows.start, 0
        for name, result in self._results.items():
            value = values[name]
            if name in self._labels:
                value = unlabelled(name, value, self._labels[name], self._batch)
            if isinstance(result, Output):
                item = result.shape or ()
                if result.shape is None:
                    value, item = (
                        without_halo(value, unit.block(), called(name)),
                        unit.block().shape,
                    )
                shape = item if isinstance(rows, int) else (positions, *item)
                value = self._to_store(result, value, shape, unit._validity.marked)
                if result in unit._outputs:
                    unit._outputs[result][rows] = value
                else:
                    first = rows if isinstance(rows, int) else rows.start
                    unit._hand_over(result, first, np.asarray(value))
                continue
            operation = operation_of(result)
            if not isinstance(value, Marked) or value._operation != operation:
                raise HookError(f"{called(name)} must be a sw.{MARKERS[operation].__name__}")
            if operation == "mean":
                assert isinstance(result, Reduction)
                parts.append((result, self._for_mean(unit, result, value.value, positions)))
                continue
            if self._has_blocks and (value := self._of_block(unit, name, value)) is None:
                continue
            if isinstance(result, RaggedOutput):
                each = by_position(name, value.value, positions, self._batch)
                arrays = [self._checked_rows(result, it) for it in each]
                ragged_bytes += sum(array.nbytes for array in arrays)
                unit._check_room(ragged_bytes)
                parts.append((result, arrays))
            elif isinstance(result, Location):
                shape = (positions, *result.shape) if self._batch else result.shape
                given = self._checked(name, value.value, shape, result.dtype)
                parts.append((result, given if self._batch else as_one_row(given)))
            else:
                own: Any = getattr(value.value, "dtype", None)
                is_exact = isinstance(own, np.dtype) and own.kind == result.dtype.kind
                dtype = own if is_exact and own < result.dtype else result.dtype
                parts.append((result, self._checked(name, value.value, result.shape, dtype)))
        return parts

    def _for_mean(self, unit: Unit, mean: Reduction, value: Any, positions: int) -> Split:
        """Its values, one to a row. Of a block, each element that is wanted is one."""
        shape = (positions, *mean.shape) if self._batch else mean.shape
        if self._has_blocks:
            value, shape = without_halo(value, unit.block(), called(mean.name)), unit.block().shape
        own: Any = getattr(value, "dtype", None)
        dtype = own if isinstance(own, np.dtype) and np.can_cast(own, mean.dtype) else mean.dtype
        values, absent = given = checked(value, shape, dtype, called(mean.name))
        if not self._has_blocks:
            return given if self._batch else as_one_row(given)
        mask = unit.mask()
        wanted = np.broadcast_to(True if mask is None else mask, shape)
        return values[wanted], None if absent is None else absent[wanted]

    def _of_block(self, unit: Unit, name: str, given: Marked) -> Marked | None:
        """What counts of it, unless nothing does."""
        wanted, what = unit.mask(), called(name)
        if self._found[name].is_like_block:
            inner = without_halo(given.value, unit.block(), what)
            total = reduced(given._operation, inner, wanted, unit._place["skips_nan"], what)
            return None if total is None else type(given)(total)
        if wanted is not None and not wanted.all():
            raise HookError(
                f"mask excludes a part of this block, which {what} would count. Give sw.Sum, "
                "sw.Min or sw.Max an array in the block's shape, of which that part is left out"
            )
        return given

    def _checked_rows(self, result: RaggedOutput, value: Any) -> Array:
        is_plain = type(value) is np.ndarray and value.ndim and value.dtype == result.dtype
        if is_plain and value.shape[1:] == result.shape:
            return np.asarray(value)
        name = result.name
        try:
            return checked_rows(
                value, result.shape, result.dtype, called(name), name in self.may_round
            )
        except HookError as error:
            if not self._found[name].is_guess:
                raise
            raise HookError(
                f"{error}. No position that was tried first had any rows, so state their form, as "
                f"in shape={{{name!r}: (None, 2)}} and dtype={{{name!r}: int}}"
            ) from None

    def _to_store(self, result: Output, value: Any, shape: Shape, marked: set[str]) -> Any:
        kind, dtype = type(value), result.dtype
        if kind is np.ndarray or kind is dtype.type:
            is_right = value.shape == shape and value.dtype == dtype
            if is_right and not (marked and dtype.kind in "iu" and has_largest(value)):
                return value
        elif kind is float and not shape and dtype.type is np.float64:
            return value
        given = self._checked(result.name, value, shape, dtype)
        return with_marks(given, result.name in marked, called(result.name))

    def _checked(self, name: str, value: Any, shape: Shape, dtype: np.dtype[Any]) -> Split:
        kind = type(value)
        is_plain = kind is np.ndarray or kind is dtype.type
        if is_plain and value.shape == shape and value.dtype == dtype:
            return np.asarray(value), None
        return checked(value, shape, dtype, called(name), name in self.may_round)


def add_parts(unit: Unit, parts: list[_Part], first_row: int) -> None:
    for result, values in parts:
        if isinstance(result, RaggedOutput):
            for row, rows in enumerate(values, first_row):
                unit._append(result, row, rows)
        elif isinstance(result, Location):
            unit._offer(result, first_row, values)
        elif result._operation == "mean":
            unit._contributions.add_to_mean(result, values, first_row)
        else:
            unit._contributions.of_row(first_row).add(result, values)
