"""The process behind `map`: a function of one position, or of a batch of them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._errors import HookError, Located, UsageError, brief
from ._handles import Input, Location, Output, RaggedOutput, Reduction
from ._markers import FromEngine, Marked
from ._plan import Plan
from ._unit import Unit
from ._values import (
    Array,
    Shape,
    ShapeLike,
    as_array,
    as_rows,
    converted,
    converted_rows,
    shape_of,
    storable_type,
)

# NumPy's temporaries are often of a wider type than the input.
_MEMORY_MULTIPLIER = 4
_SOLE_NAME = "result"
_MARKERS = {"argmin": "ArgMin", "argmax": "ArgMax"}

StatedShape = ShapeLike | Sequence[int | None]
# What a call has for a result that is no plain output.
_Part = tuple[Reduction | Location, Array] | tuple[RaggedOutput, list[Array]]


class Found(NamedTuple):
    """What the function returns under one name."""

    # The method of `Plan` that declares it.
    operation: str
    shape: Shape
    dtype: np.dtype[Any]
    # It is ragged and had no rows, so its shape and type may be only those of an empty list.
    is_guess: bool = False


@dataclass
class Trial:
    """The call that shows what the function returns. A worker's caller watches over it."""

    keeps_going: bool = False
    # Its place in a chain.
    step: int = 0
    # The keys of the positions on which a worker has died.
    fatal: Collection[str] = ()
    announce: Callable[[tuple[str, str] | None], None] | None = None
    found: dict[str, Found] | None = None
    # With `each`, the match that `found` belongs to.
    input: str = ""

    def follow_input(self) -> None:
        """Another input may give results of another shape or type."""
        input = _native.current_input()
        if input is not None and input != self.input:
            self.input, self.found = input, None


@dataclass
class Map:
    function: Callable[..., Any]
    batch: bool
    kwargs: dict[str, Any]
    shape: StatedShape | Mapping[str, StatedShape] | None
    dtype: DTypeLike | Mapping[str, DTypeLike] | None
    read_as: DTypeLike | None
    ragged_limit: int | None
    # Setting up again after an error must not repeat the trial, so all states share this.
    trial: Trial = field(default_factory=Trial)

    def setup(self, plan: Plan) -> None:
        self._signals = plan.positions(self.read_as)
        plan.memory_multiplier(_MEMORY_MULTIPLIER)
        self._declare_arguments(plan)
        self.trial.follow_input()
        if self.trial.found is None:
            self.trial.found = self._stated() or self._try(plan)
        for stated in (self.shape, self.dtype):
            unknown = stated.keys() - self.trial.found.keys() if isinstance(stated, Mapping) else ()
            if unknown:
                raise UsageError(f"shape or dtype names {sorted(unknown)}, which is no result")
        if self.ragged_limit is not None:
            plan.ragged_limit(self.ragged_limit)
        self._results: dict[str, Output | RaggedOutput | Reduction | Location] = {}
        for name, (operation, shape, dtype, _) in self.trial.found.items():
            stated_shape, stated_type = _stated(self.shape, name), _stated(self.dtype, name)
            if stated_shape is not None:
                shape = _checked_shape(stated_shape, operation, name)
            result = self._results[name] = getattr(plan, operation)(
                name, shape, dtype if stated_type is None else stated_type
            )
            is_reduced = isinstance(result, Reduction | Location)
            if shape and shape == self._signals.signal_shape and is_reduced:
                plan.describe(result).axes_like_signal()

    def _declare_arguments(self, plan: Plan) -> None:
        self._constants: dict[str, Any] = {}
        # `None` stands for the missing elements of an input that has none.
        self._aligned: dict[str, Input | None] = {}
        for name, value in sorted(self.kwargs.items()):
            if not isinstance(value, FromEngine):
                self._constants[name] = value
            elif value.kind == "missing":
                self._aligned[name] = plan.missing(self._signals)
            else:
                along = () if value.axes is None else (value.axes,)
                declare = getattr(plan, value.kind + "_along" * len(along))
                arguments = self._constants if value.kind == "side" else self._aligned
                arguments[name] = declare(value.array, *along, value.dtype)

    def _stated(self) -> dict[str, Found] | None:
        """With both `shape` and `dtype`, no call is needed."""
        if self.shape is None or self.dtype is None:
            return None
        names = list(self.shape) if isinstance(self.shape, Mapping) else [_SOLE_NAME]
        if isinstance(self.dtype, Mapping) and self.dtype.keys() != set(names):
            return None
        return {
            name: Found(
                "ragged" if _is_ragged(_stated(self.shape, name)) else "output",
                (),
                storable_type(_stated(self.dtype, name)),
            )
            for name in names
        }

    def _try(self, plan: Plan) -> dict[str, Found]:
        """Calls the function on the first position, or with `keep_going` on one that works. While
        a ragged result has had no rows, it goes on to a few more."""
        found: dict[str, Found] = {}
        announce = self.trial.announce or (lambda _: None)
        failure: BaseException = HookError("no position shows what the function returns")
        for number in count():
            if (position := plan._sparse_position(number)) is None:
                break
            if (key := f"{self.trial.step} {number} {self.trial.input}") in self.trial.fatal:
                continue
            place = f"position {self._signals._in_file(position)}"
            announce((key, f"{self.trial.input}: {place}" if self.trial.input else place))
            try:
                found = _better_of(found, self._found_at(plan, position))
                if not any(it.is_guess for it in found.values()):
                    break
            except BaseException as error:
                failure = Located(place=f"{place}: ")
                failure.__cause__ = error
                if not self.trial.keeps_going:
                    raise failure from error
            finally:
                announce(None)
        if found:
            return found
        if isinstance(failure, Located):
            failure.place = f"every position that was tried fails, such as {failure.place}"
            raise failure
        raise HookError(f"{failure}; give shape and dtype")

    def _found_at(self, plan: Plan, position: list[int]) -> dict[str, Found]:
        def read(input: Input | None) -> Array:
            if input is None or input._facts["is_flags"]:
                return np.zeros((1, *self._signals.signal_shape), bool)
            return plan._measurement(input, position)[None]

        rows = slice(None) if self.batch else 0
        arguments = {name: read(input)[rows] for name, input in self._aligned.items()}
        returned = self.function(read(self._signals)[rows], **self._constants, **arguments)
        return {name: self._found_in(name, value) for name, value in _by_name(returned).items()}

    def _found_in(self, name: str, value: Any) -> Found:
        operation = value._operation if isinstance(value, Marked) else "output"
        value = value.value if isinstance(value, Marked) else value
        if operation == "ragged":
            rows = as_rows(self._by_position(name, value, 1)[0], _called(name))
            return Found(operation, rows.shape[1:], rows.dtype.newbyteorder("="), not len(rows))
        array = as_array(value, _called(name))
        has_rows = self.batch and operation not in ("sum", "min", "max")
        if has_rows and array.shape[:1] != (1,):
            raise HookError(
                f"{_called(name)} has shape {array.shape} for a batch of 1. With batch=True it "
                "needs a row for each position, unless it is in sw.Sum, sw.Min or sw.Max"
            )
        return Found(operation, array.shape[has_rows:], array.dtype.newbyteorder("="))

    def _by_position(self, name: str, value: Any, positions: int) -> Sequence[Any]:
        """The rows that a ragged result has at each of the call's positions."""
        if not self.batch:
            return [value]
        is_list = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
        if not is_list or len(value) != positions:
            raise HookError(
                f"with batch=True, {_called(name)} needs a list with the rows of each position"
            )
        return list(value)

    def unit_computation(self, unit: Unit) -> None:
        signals = unit.get(self._signals)
        none_missing = np.broadcast_to(False, signals.shape)
        aligned = {
            name: none_missing if input is None else unit.get(input)
            for name, input in self._aligned.items()
        }
        targets = {
            name: unit.blank_output(result)
            for name, result in self._results.items()
            if isinstance(result, Output)
        }

        def checked_call(rows: int | slice) -> list[_Part]:
            own = {name: values[rows] for name, values in aligned.items()} if aligned else aligned
            returned = self.function(signals[rows], **self._constants, **own)
            return self._store(unit, returned, targets, rows)

        of_batch = None
        if self.batch and len(unit) > 1:
            try:
                parts = checked_call(slice(0, len(unit)))
            except BaseException as error:
                of_batch = error
            else:
                return _add(unit, parts, 0)
        # A batch that has failed is tried row by row, to find the positions at fault.
        for row in range(len(unit)):
            try:
                parts = checked_call(slice(row, row + 1) if self.batch else row)
            except BaseException as error:
                if not unit._place["keeps_going"]:
                    raise Located(row) from error
                unit.fail(row, brief(error))
            else:
                if parts:
                    _add(unit, parts, row)
        if of_batch is not None and not unit._failures:
            raise of_batch

    def _store(
        self, unit: Unit, returned: object, targets: dict[str, Array], rows: int | slice
    ) -> list[_Part]:
        """Stores the outputs. The other results are returned, to be added once all is checked."""
        values = _by_name(returned)
        if values.keys() != self._results.keys():
            raise HookError(f"the results must be {list(self._results)}, not {list(values)}")
        parts: list[_Part] = []
        positions, ragged_bytes = 1 if isinstance(rows, int) else rows.stop - rows.start, 0
        for name, result in self._results.items():
            value = values[name]
            if isinstance(result, Output):
                target = targets[name]
                shape = target.shape[1:] if isinstance(rows, int) else target[rows].shape
                target[rows] = self._checked(name, value, shape, result.dtype)
                continue
            operation = "ragged" if isinstance(result, RaggedOutput) else result._operation
            if not isinstance(value, Marked) or value._operation != operation:
                marker = _MARKERS.get(operation, operation.title())
                raise HookError(f"{_called(name)} must be a sw.{marker}")
            if isinstance(result, RaggedOutput):
                each = self._by_position(name, value.value, positions)
                arrays = [self._checked_rows(result, it) for it in each]
                ragged_bytes += sum(array.nbytes for array in arrays)
                unit._check_room(ragged_bytes)
                parts.append((result, arrays))
            elif isinstance(result, Location):
                shape = (positions, *result.shape) if self.batch else result.shape
                array = np.asarray(self._checked(name, value.value, shape, result.dtype))
                parts.append((result, array if self.batch else array[None]))
            else:
                array = as_array(value.value, _called(name))
                is_exact = array.dtype.kind == result.dtype.kind and array.dtype < result.dtype
                dtype = array.dtype if is_exact else result.dtype
                parts.append((result, self._checked(name, array, result.shape, dtype)))
        return parts

    def _checked_rows(self, result: RaggedOutput, value: object) -> Array:
        name, may_round = result.name, _stated(self.dtype, result.name) is not None
        try:
            return converted_rows(value, result.shape, result.dtype, _called(name), may_round)
        except HookError as error:
            if not (self.trial.found and self.trial.found[name].is_guess):
                raise
            raise HookError(
                f"{error}. No position that was tried first had any rows, so state their form, as "
                f"in shape={{{name!r}: (None, 2)}} and dtype={{{name!r}: int}}"
            ) from None

    def _checked(self, name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        kind = type(value)
        if kind is np.ndarray or kind is dtype.type:
            if value.shape == shape and value.dtype == dtype:
                return value
        elif kind is float and not shape and dtype.type is np.float64:
            return value
        # Floats round to a type that the user has chosen, but not to one that was inferred.
        return converted(value, shape, dtype, _called(name), _stated(self.dtype, name) is not None)


def _add(unit: Unit, parts: list[_Part], first_row: int) -> None:
    for result, values in parts:
        if isinstance(result, RaggedOutput):
            for row, rows in enumerate(values, first_row):
                unit._append(result, row, rows)
        elif isinstance(result, Location):
            unit._offer(result, first_row, np.asarray(values))
        else:
            unit._combine(result, np.asarray(values))


def _better_of(first: dict[str, Found], later: dict[str, Found]) -> dict[str, Found]:
    """A later call counts only where it says more of a ragged result."""
    found = dict(first or later)
    for name, old in first.items():
        new = later.get(name, old)
        if old.is_guess and new.operation == "ragged" and (not new.is_guess or new.shape):
            found[name] = new
    return found


def _is_ragged(shape: Any) -> bool:
    return isinstance(shape, Iterable) and next(iter(shape), 0) is None


def _checked_shape(stated: Any, operation: str, name: str) -> Shape:
    """For a ragged result, that of one row."""
    if _is_ragged(stated) != (operation == "ragged"):
        raise UsageError(
            f"{_called(name)} has the shape {stated}. That of a sw.Ragged, and no other, starts "
            "with None for its number of rows"
        )
    return shape_of(list(stated)[1:] if operation == "ragged" else stated)


def _stated(given: Any, name: str) -> Any:
    return given.get(name) if isinstance(given, Mapping) else given


def _by_name(returned: Any) -> Mapping[str, Any]:
    if not isinstance(returned, dict):
        return {_SOLE_NAME: returned}
    if not returned or not all(isinstance(name, str) for name in returned):
        raise HookError("a dict of results needs at least one, and names that are strings")
    return returned


def _called(name: str) -> str:
    return "the result" if name == _SOLE_NAME else f"the result '{name}'"
