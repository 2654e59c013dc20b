"""The process behind `map`: a function of one position, or of a batch of them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._errors import HookError, Located, UsageError, brief
from ._handles import Input, Output, Reduction
from ._markers import FromEngine, Reduced
from ._plan import Plan
from ._unit import Unit
from ._values import Array, ShapeLike, as_array, converted, shape_of, storable_type

# NumPy's temporaries are often of a wider type than the input.
_MEMORY_MULTIPLIER = 4
_SOLE_NAME = "result"


@dataclass
class Trial:
    """The call that shows what the function returns. A worker's caller watches over it."""

    keeps_going: bool = False
    # The numbers of the positions on which a worker has died.
    fatal: Collection[int] = ()
    announce: Callable[[tuple[int, str] | None], None] | None = None
    # By name: the operation or "", the shape and the type.
    found: dict[str, tuple[str, tuple[int, ...], np.dtype[Any]]] | None = None


@dataclass
class Map:
    function: Callable[..., Any]
    batch: bool
    kwargs: dict[str, Any]
    shape: ShapeLike | Mapping[str, ShapeLike] | None
    dtype: DTypeLike | Mapping[str, DTypeLike] | None
    read_as: DTypeLike | None
    # Setting up again after an error must not repeat the trial, so all states share this.
    trial: Trial = field(default_factory=Trial)

    def setup(self, plan: Plan) -> None:
        self._signals = plan.positions(self.read_as)
        plan.memory_multiplier(_MEMORY_MULTIPLIER)
        self._declare_arguments(plan)
        if self.trial.found is None:
            self.trial.found = self._stated() or self._try(plan)
        for stated in (self.shape, self.dtype):
            unknown = stated.keys() - self.trial.found.keys() if isinstance(stated, Mapping) else ()
            if unknown:
                raise UsageError(f"shape or dtype names {sorted(unknown)}, which is no result")
        self._results: dict[str, Output | Reduction] = {}
        for name, (operation, shape, dtype) in self.trial.found.items():
            declare = getattr(plan, operation or "output")
            stated_shape, stated_type = _stated(self.shape, name), _stated(self.dtype, name)
            shape = shape if stated_shape is None else shape_of(stated_shape)
            self._results[name] = declare(
                name, shape, dtype if stated_type is None else stated_type
            )
            if shape and shape == self._signals.signal_shape and operation:
                plan.describe(self._results[name]).axes_like_signal()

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

    def _stated(self) -> dict[str, Any] | None:
        """With both `shape` and `dtype`, no call is needed."""
        if self.shape is None or self.dtype is None:
            return None
        names = list(self.shape) if isinstance(self.shape, Mapping) else [_SOLE_NAME]
        if isinstance(self.dtype, Mapping) and self.dtype.keys() != set(names):
            return None
        return {name: ("", (), storable_type(_stated(self.dtype, name))) for name in names}

    def _try(self, plan: Plan) -> dict[str, Any]:
        """Calls the function on the first position, or with `keep_going` on one that works."""
        announce = self.trial.announce or (lambda _: None)
        failure: BaseException = HookError("no position shows what the function returns")
        for number in count():
            if (position := plan._sparse_position(number)) is None:
                break
            if number in self.trial.fatal:
                continue
            place = f"position {self._signals._in_file(position)}"
            announce((number, place))
            try:
                return self._found_at(plan, position)
            except BaseException as error:
                failure = Located(place=f"{place}: ")
                failure.__cause__ = error
                if not self.trial.keeps_going:
                    raise failure from error
            finally:
                announce(None)
        if isinstance(failure, Located):
            failure.place = f"every position that was tried fails, such as {failure.place}"
            raise failure
        raise HookError(f"{failure}; give shape and dtype")

    def _found_at(self, plan: Plan, position: list[int]) -> dict[str, Any]:
        def read(input: Input | None) -> Array:
            if input is None or input._facts["is_flags"]:
                return np.zeros((1, *self._signals.signal_shape), bool)
            return plan._measurement(input, position)[None]

        rows = slice(None) if self.batch else 0
        arguments = {name: read(input)[rows] for name, input in self._aligned.items()}
        returned = self.function(read(self._signals)[rows], **self._constants, **arguments)
        found = {}
        for name, value in _by_name(returned).items():
            operation = value._operation if isinstance(value, Reduced) else ""
            array = as_array(value.value if operation else value, _called(name))
            has_rows = self.batch and not operation
            if has_rows and array.shape[:1] != (1,):
                raise HookError(
                    f"{_called(name)} has shape {array.shape} for a batch of 1. With batch=True it "
                    "needs a row for each position, unless it is in sw.Sum, sw.Min or sw.Max"
                )
            found[name] = (operation, array.shape[has_rows:], array.dtype.newbyteorder("="))
        return found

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

        def checked_call(rows: int | slice) -> list[tuple[Reduction, Array]]:
            own = {name: values[rows] for name, values in aligned.items()} if aligned else aligned
            returned = self.function(signals[rows], **self._constants, **own)
            return self._store(returned, targets, rows)

        def add(contributions: list[tuple[Reduction, Array]]) -> None:
            for reduction, values in contributions:
                unit._combine(reduction, values)

        of_batch = None
        if self.batch and len(unit) > 1:
            try:
                contributions = checked_call(slice(None))
            except BaseException as error:
                of_batch = error
            else:
                return add(contributions)
        # A batch that has failed is tried row by row, to find the positions at fault.
        for row in range(len(unit)):
            try:
                contributions = checked_call(slice(row, row + 1) if self.batch else row)
            except BaseException as error:
                if not unit._place["keeps_going"]:
                    raise Located(row) from error
                unit.fail(row, brief(error))
            else:
                if contributions:
                    add(contributions)
        if of_batch is not None and not unit._failures:
            raise of_batch

    def _store(
        self, returned: object, targets: dict[str, Array], rows: int | slice
    ) -> list[tuple[Reduction, Array]]:
        """Stores the outputs. The contributions are returned, to be added once all is checked."""
        values = _by_name(returned)
        if values.keys() != self._results.keys():
            raise HookError(f"the results must be {list(self._results)}, not {list(values)}")
        contributions = []
        for name, result in self._results.items():
            value = values[name]
            if isinstance(result, Output):
                target = targets[name]
                shape = target.shape[1:] if isinstance(rows, int) else target[rows].shape
                target[rows] = self._checked(name, value, shape, result.dtype)
            elif isinstance(value, Reduced) and value._operation == result._operation:
                array = as_array(value.value, _called(name))
                is_exact = array.dtype.kind == result.dtype.kind and array.dtype < result.dtype
                dtype = array.dtype if is_exact else result.dtype
                contributions.append((result, self._checked(name, array, result.shape, dtype)))
            else:
                raise HookError(f"{_called(name)} must be a sw.{result._operation.title()}")
        return contributions

    def _checked(self, name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        kind = type(value)
        if kind is np.ndarray or kind is dtype.type:
            if value.shape == shape and value.dtype == dtype:
                return value
        elif kind is float and not shape and dtype.type is np.float64:
            return value
        # Floats round to a type that the user has chosen, but not to one that was inferred.
        return converted(value, shape, dtype, _called(name), _stated(self.dtype, name) is not None)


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
