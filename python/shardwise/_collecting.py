"""Lends a unit's results to the native part, which stores plain values much faster than Python."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from . import _native
from ._handles import Location, Output, RaggedOutput, Reduction
from ._markers import MARKERS
from ._returned import SOLE_NAME
from ._unit import Unit
from ._values import Array

Result = Output | RaggedOutput | Reduction | Location


def operation_of(result: Result) -> str:
    if isinstance(result, Output):
        return "output"
    return "ragged" if isinstance(result, RaggedOutput) else result._operation


def can_collect(result: Result) -> bool:
    """It takes no complex numbers, halves, empty or large values, or locations of bools."""
    is_small = 0 < math.prod(result.shape or ()) <= _native.MOST_COLLECTED_ELEMENTS
    if result.dtype.kind == "c" or result.dtype == np.float16 or not is_small:
        return False
    return not (isinstance(result, Location) and result.dtype.kind == "b")


def collector_for(
    unit: Unit, results: Mapping[str, Result], may_round: Collection[str]
) -> _native.Collector:
    """One position must be stored already, so that each reduction has a value."""
    each = [_destination(unit, result, name in may_round) for name, result in results.items()]
    may_be_bare, parts = list(results) == [SOLE_NAME], unit._contributions.parts
    return _native.Collector(each, may_be_bare, unit._ragged_room, parts)


def _destination(unit: Unit, result: Result, may_round: bool) -> dict[str, Any]:
    contributions, seen, best_rows, left_out = unit._contributions, None, None, None
    if isinstance(result, Output):
        values = unit._outputs[result]
    elif isinstance(result, RaggedOutput):
        values = np.empty(0, result.dtype)
    elif isinstance(result, Location):
        values, best_rows = contributions.offers[result]
    else:
        values = contributions.so_far[result]
        if result in unit._validity.seen:
            seen = contributions.so_far[unit._validity.seen[result]]
        if result._operation == "mean" and contributions.skips_nan:
            left_out = contributions.left_out(result)
    return {
        "name": result.name,
        "operation": operation_of(result),
        "marker": MARKERS.get(operation_of(result)),
        "number": result._number,
        "shape": values.shape[1:] if result.shape is None else result.shape,
        "values": _flat(values),
        "is_bool": result.dtype.kind == "b",
        "may_round": may_round,
        "is_marked": result.name in unit._validity.marked,
        "skips_nan": contributions.skips_nan,
        "seen": None if seen is None else _flat(seen),
        "left_out": None if left_out is None else _flat(left_out),
        "best_rows": None if best_rows is None else _flat(best_rows),
    }


def _flat(array: Array) -> Array:
    assert array.flags.c_contiguous, "it would be copied"
    return array.reshape(-1).view(np.uint8 if array.dtype.kind == "b" else array.dtype)
