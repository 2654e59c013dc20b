"""The process behind `map`: a function of one position, of a batch of them, or of a block."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._arguments import Argument, Flags, Rows, WorkerState, fetched
from ._blocks import (
    Lengths,
    block_around,
    block_shape,
    halo_widths,
    shape_for_halo,
)
from ._collecting import Result, can_collect, collector_for, operation_of
from ._errors import HookError, Located, UsageError, brief
from ._handles import Block, Input, Location, Output
from ._late_imports import import_ahead
from ._markers import FromEngine
from ._missing import widened
from ._plan import Plan
from ._reducing_groups import GroupContributions
from ._returned import (
    SOLE_NAME,
    Found,
    better_of,
    by_name,
    called,
    found_in,
    found_on_block,
    needs_mark,
)
from ._storing import ResultWriter, add_parts
from ._unit import Unit
from ._values import Array, Shape, ShapeLike, fill_value, shape_of, storable_type

if TYPE_CHECKING:
    from ._ragged_input import RaggedRows

# NumPy's temporaries are often of a wider type than the input.
_MEMORY_MULTIPLIER = 4
# A collector takes as long to set up as a few positions take without one.
_FEWEST_TO_COLLECT = 8
# So large a measurement is copied just before its call, which then finds it in the cache.
_LARGE_BYTES = 256 << 10
# The most that a batch has of ragged inputs and measurements, and the batches of a small job.
_RAGGED_BATCH_BYTES, _FEWEST_BATCHES = 16 << 20, 256

StatedShape = ShapeLike | Sequence[int | None]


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


class Blocking(NamedTuple):
    shape: Lengths | None
    halo: Lengths | None
    edge: str | float


@dataclass
class Map:
    function: Callable[..., Any]
    batch: bool
    kwargs: dict[str, Any]
    shape: StatedShape | Mapping[str, StatedShape] | None
    dtype: DTypeLike | Mapping[str, DTypeLike] | None
    read_as: DTypeLike | None
    ragged_limit: int | None
    fill: float | None
    # Setting up again after an error must not repeat the trial, so all states share this.
    trial: Trial = field(default_factory=Trial)
    blocking: Blocking | None = None
    state: WorkerState | None = None
    # The input is a Dataset with these variables, among which `None` is the one that the job has;
    # or it only numbers the positions of a ragged result.
    variables: dict[Any, FromEngine | None] | None = None
    rows: "RaggedRows | None" = None
    # The job's option, which decides how many rows of a ragged input a batch has.
    unit_size: int | None = None

    def setup(self, plan: Plan) -> None:
        if self.fill is not None:
            plan.fill_missing(self.fill)
        self._signals = self._declare_units(plan)
        plan.memory_multiplier(_MEMORY_MULTIPLIER)
        self._is_large = self._signals._signal_len * self._signals.dtype.itemsize >= _LARGE_BYTES
        self._declare_arguments(plan)
        self.trial.follow_input()
        if self.trial.found is None:
            if known := self._stated():
                import_ahead(self.function)
            self.trial.found = known or plan.glance(partial(self._try, plan))
        for stated in (self.shape, self.dtype):
            unknown = stated.keys() - self.trial.found.keys() if isinstance(stated, Mapping) else ()
            if unknown:
                raise UsageError(f"shape or dtype names {sorted(unknown)}, which is no result")
        if self.ragged_limit is not None:
            plan.ragged_limit(self.ragged_limit)
        self._results: dict[str, Result] = {}
        each = self.trial.found
        for name, found in each.items():
            shape, dtype = _stated(self.shape, name), _stated(self.dtype, name)
            shape = found.shape if shape is None else _checked_shape(shape, found.operation, name)
            is_chosen = dtype is not None
            dtype = storable_type(dtype) if is_chosen else found.dtype
            if found.operation == "output" and dtype.kind in "biu" and dtype.itemsize <= 2:
                # The mark of so small a type may well be a valid value too.
                if not needs_mark(found, is_chosen, plan._gives_masks):
                    plan._never_marked.add(name)
                elif not is_chosen:
                    dtype = widened(dtype)
            if found.operation != "output" or not found.is_like_block:
                result = getattr(plan, found.operation)(name, shape, dtype)
            elif _stated(self.shape, name) is None:
                result = plan.output_like_input(name, dtype)
            else:
                raise UsageError(f"with blocks, {called(name)} has the input's shape; state none")
            self._results[name] = result
            if found.has_mask:
                plan.describe(result).marks_missing()
            if found.labels:
                found.labels.declare(plan, result, self._signals, not isinstance(result, Location))
        chosen = [name for name in each if _stated(self.dtype, name) is not None]
        self._writer = ResultWriter(
            self._results, each, chosen, batch=self.batch, has_blocks=bool(self.blocking)
        )
        has_labels = any(it.labels for it in each.values())
        self._can_collect = not has_labels and all(map(can_collect, self._results.values()))
        # The sum of a batch cannot be taken apart, so such a function gets one group at a time.
        kinds = {operation_of(it) for it in self._results.values()} - {"output", "ragged"}
        self._serves_groups = self._can_collect and not self.blocking
        self._serves_groups &= not self.batch or kinds == {"mean"}
        if self._serves_groups:
            plan._request("serves_groups_at_once")

    def _declare_units(self, plan: Plan) -> Input:
        if self.blocking is None:
            return plan.positions(None if self.rows else self.read_as)
        axes, shape, halo = plan._input_axes(), self.blocking.shape, self.blocking.halo
        self._halo = halo_widths(0 if halo is None else halo, axes)
        self._block = (
            shape_for_halo(self._halo, axes) if shape is None else block_shape(shape, axes)
        )
        return plan.blocks(self._block, self._halo, self.blocking.edge, self.read_as)

    def _declare_arguments(self, plan: Plan) -> None:
        self._first: Argument = self._signals
        if self.rows:
            self._first = self._rows_of(plan, self._signals, self.rows, self.read_as)
        elif self.variables:
            each = self.variables.items()
            self._first = {n: self._declared(plan, it) if it else self._signals for n, it in each}
        self._constants: dict[str, Any] = {}
        self._aligned: dict[str, Argument] = {}
        for name, value in sorted(self.kwargs.items()):
            if not isinstance(value, FromEngine):
                self._constants[name] = value
            elif value.kind == "side":
                self._constants[name] = self._declared(plan, value)
            elif value.kind == "missing":
                self._aligned[name] = _flags_of(plan, self._first)
            else:
                self._aligned[name] = self._declared(plan, value)
        self._make_room_for_rows(plan)
        if self.state:
            keywords = self.state.keywords()
            if twice := sorted(keywords.keys() & self.kwargs.keys()):
                raise UsageError(f"both setup and kwargs give the function {twice[0]!r}")
            self._constants |= keywords

    def _declared(self, plan: Plan, value: FromEngine) -> Any:
        dtype = None if value.rows else value.dtype
        if value.by is not None:
            return plan.aligned_by(value.array, value.by, dtype)
        axes = value.axes
        if axes is None and value.kind == "aligned" and value.dims and not self.blocking:
            names = plan.dims()
            positions = set(names) - {names[axis] for axis in self._signals.signal_axes}
            if set(value.dims) < set(names) and not positions <= set(value.dims):
                axes = value.dims
        if axes is None:
            declared = getattr(plan, value.kind)(value.array, dtype)
        else:
            declared = getattr(plan, f"{value.kind}_along")(value.array, axes, dtype)
        return self._rows_of(plan, declared, value.rows, value.dtype) if value.rows else declared

    def _rows_of(self, plan: Plan, numbers: Input, rows: "RaggedRows", dtype: Any) -> Rows:
        if self.blocking:
            raise UsageError("a ragged result has rows at positions, so it cannot go with blocks")
        if numbers._signal_shape:
            raise UsageError(
                f"the ragged result of {rows.output.name} has the positions {rows.position_shape}, "
                f"and the input has {self._signals._position_shape}"
            )
        rows.open()
        # The engine reads only the positions' numbers, which stay the same when the rows change.
        plan._seen.note_values(f"the rows of ragged result {rows.number}", rows.version)
        if rows.counts:
            plan.aligned(rows.counts)
        plan.reserve_memory(rows.reader_bytes)
        return Rows(numbers, rows, rows.dtype if dtype is None else storable_type(dtype), self.fill)

    def _make_room_for_rows(self, plan: Plan) -> None:
        """The engine knows nothing of those, and a call gets all that its positions have."""
        ragged = [it for it in (self._first, *self._aligned.values()) if isinstance(it, Rows)]
        if not ragged:
            return
        size, signals, positions = sum(it.most_bytes for it in ragged), self._signals, 1
        if self.batch:
            fitting = _RAGGED_BATCH_BYTES // (size + signals._signal_len * signals.dtype.itemsize)
            share = math.prod(signals._position_shape) // _FEWEST_BATCHES
            positions = self.unit_size or max(min(fitting, share), 1)
            plan.unit_size(positions)
        plan.reserve_memory(_MEMORY_MULTIPLIER * positions * size)

    def _stated(self) -> dict[str, Found] | None:
        """With both `shape` and `dtype`, no call is needed."""
        if self.shape is None or self.dtype is None or self.blocking:
            return None
        names = list(self.shape) if isinstance(self.shape, Mapping) else [SOLE_NAME]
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
        a result has had no rows or no value, it goes on to a few more."""
        found: dict[str, Found] = {}
        announce = self.trial.announce or (lambda _: None)
        failure: BaseException = HookError("no position shows what the function returns")
        for number, where in enumerate(self._places_to_try(plan)):
            if (key := f"{self.trial.step} {number} {self.trial.input}") in self.trial.fatal:
                continue
            if isinstance(where, Block):
                place = f"the block at {list(where.offset)}"
            else:
                place = f"position {self._signals._in_file(where)}"
            announce((key, f"{self.trial.input}: {place}" if self.trial.input else place))
            try:
                found = better_of(found, self._found_at(plan, where))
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

    def _places_to_try(self, plan: Plan) -> Iterator[list[int] | Block]:
        positions = takewhile(lambda it: it is not None, map(plan._sparse_position, count()))
        if not self.blocking:
            yield from (it or [] for it in positions)
            return
        shape, signal_axes, tried = self._signals._shape, self._signals.signal_axes, set()
        for position, is_at_end in ((it, end) for it in positions for end in (False, True)):
            rest = iter(position or ())
            ends = (length - 1 if is_at_end else 0 for length in shape)
            element = [end if axis in signal_axes else next(rest) for axis, end in enumerate(ends)]
            if (block := block_around(element, self._block, self._halo, shape)) not in tried:
                tried.add(block)
                yield block

    def _found_at(self, plan: Plan, where: list[int] | Block) -> dict[str, Found]:
        def read(it: Input | Flags) -> Array:
            input, is_flags = (it.input, True) if isinstance(it, Flags) else (it, False)
            if not isinstance(where, Block):
                return (plan._missing_at if is_flags else plan._measurement)(input, where)[None]
            edge = self.blocking.edge if self.blocking else 0
            return (plan._missing_in_block if is_flags else plan._block)(input, where, edge)[None]

        values = by_name(self._caller_of(read)(slice(None) if self.batch else 0)).items()
        if not isinstance(where, Block):
            return {name: found_in(name, value, self.batch) for name, value in values}
        names = list(plan.dims())
        return {
            name: found_on_block(name, value, where, names, _stated(self.shape, name) is not None)
            for name, value in values
        }

    def unit_computation(self, unit: Unit) -> None:
        if not self._serves_groups or (of_rows := unit._engine.parts()) is None:
            return self._compute(unit)
        parts, results = np.frombuffer(of_rows, np.uint32), self._results.values()
        groups = GroupContributions(unit._validity, unit._place["skips_nan"], parts, results)
        unit._contributions = groups
        self._compute(unit)
        groups.count_done(row for row, _ in unit._failures)

    def _compute(self, unit: Unit) -> None:
        # A call adds to the reductions only once all that it has returned is checked.
        unit._has_left_out_failures = True
        if self.blocking:
            return add_parts(unit, self._writer.store(unit, self._caller(unit)(0), 0), 0)
        if not self.batch or len(unit) == 1:
            return self._call_on_each(unit)
        rows = slice(0, len(unit))
        try:
            parts = self._writer.store(unit, self._caller(unit)(rows), rows)
        except BaseException as error:
            of_batch = error
        else:
            return add_parts(unit, parts, 0)
        # A batch that has failed is tried row by row, to find the positions at fault.
        failures = len(unit._failures)
        self._call_on_each(unit)
        if len(unit._failures) == failures:
            raise of_batch

    def _caller(self, unit: Unit, part: slice = slice(None)) -> Callable[[int | slice], Any]:
        """Calls the function on some rows of new copies of this part of the unit's inputs."""

        def copy(it: Input | Flags) -> Array:
            if isinstance(it, Input):
                values = unit._copy(it, part)
            elif it.input._flags:
                values = unit._copy(it.input._flags, part)
            else:
                values = np.zeros(unit._shape_of(it.input, part), bool)
            return values[None] if self.blocking else values

        return self._caller_of(copy)

    def _caller_of(self, read: Callable[[Input | Flags], Array]) -> Callable[[int | slice], Any]:
        signals = fetched(self._first, read)
        function = partial(self.function, **self._constants) if self._constants else self.function
        if not self._aligned:
            return lambda rows: function(signals[rows])
        aligned = {name: fetched(it, read) for name, it in self._aligned.items()}
        return lambda rows: function(signals[rows], **{n: it[rows] for n, it in aligned.items()})

    def _call_on_copy_of_one(self, unit: Unit, rows: int | slice) -> Any:
        if isinstance(rows, slice):
            return self._caller(unit, rows)(slice(None))
        return self._caller(unit, slice(rows, rows + 1))(0)

    def _call_on_each(self, unit: Unit) -> None:
        call = partial(self._call_on_copy_of_one, unit) if self._is_large else self._caller(unit)
        collector, batch = None, self.batch
        may_collect = self._can_collect and not batch and len(unit) >= _FEWEST_TO_COLLECT
        for result in self._results.values() if may_collect else ():
            if isinstance(result, Output):
                unit._lend(result, fill_value(result.dtype), is_masked=False)
        for row in range(len(unit)):
            rows = slice(row, row + 1) if batch else row
            try:
                returned = call(rows)
                if collector:
                    if collector.take(row, returned):
                        continue
                    unit._ragged_room = collector.ragged_room
                parts = self._writer.store(unit, returned, rows)
            except BaseException as error:
                if not unit._place["keeps_going"]:
                    raise Located(unit._checked(row)) from error
                unit.fail(row, brief(error))
                continue
            finally:
                # A large result must not live on through the next call.
                returned = None
            add_parts(unit, parts, row)
            if collector:
                collector.ragged_room = unit._ragged_room
            elif may_collect:
                collector = collector_for(unit, self._results, self._writer.may_round)
                unit._collector = collector
        if collector:
            unit._contributions.count_collected(collector.taken)


def _flags_of(plan: Plan, argument: Argument) -> Argument:
    if isinstance(argument, dict):
        return {name: _flags_of(plan, it) for name, it in argument.items()}
    if not isinstance(argument, Input):
        raise UsageError("sw.missing() is not for a ragged input, whose missing values are NaN")
    plan.missing(argument)
    return Flags(argument)


def _is_ragged(shape: Any) -> bool:
    return isinstance(shape, Iterable) and next(iter(shape), 0) is None


def _checked_shape(stated: Any, operation: str, name: str) -> Shape:
    """For a ragged result, that of one row."""
    if _is_ragged(stated) != (operation == "ragged"):
        raise UsageError(
            f"{called(name)} has the shape {stated}. That of a sw.Ragged, and no other, starts "
            "with None for its number of rows"
        )
    return shape_of(list(stated)[1:] if operation == "ragged" else stated)


def _stated(given: Any, name: str) -> Any:
    return given.get(name) if isinstance(given, Mapping) else given
