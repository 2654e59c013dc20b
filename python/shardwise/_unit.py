"""What one call of a hook reads and writes."""

import json
import math
import operator
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ._errors import HookError, UsageError
from ._handles import (
    Block,
    Input,
    Location,
    Output,
    RaggedOutput,
    Reduction,
    Summary,
    flat_index,
    noting_use,
)
from ._missing import (
    Split,
    Validity,
    as_one_row,
    checked,
    checked_rows,
    for_hook,
    gaps_in,
    needs_flags,
    split,
    with_marks,
)
from ._reducing import Contributions, identity
from ._seen import Seen
from ._values import Array, Shape, bytes_to_store, fill_value, masked_class, storable_type

if TYPE_CHECKING:
    from ._native import Collector, LentUnit

_ALL = slice(None)
_decode = json.JSONDecoder().raw_decode


class Unit:
    """One unit of work: some positions, or one block. `len` gives its rows, which for a block is 1.

    All its arrays belong to Python, so they stay valid for as long as the hook keeps them.
    """

    def __init__(
        self, place: str, mask: bytes | None, engine: "LentUnit", validity: Validity, seen: Seen
    ) -> None:
        self._mask, self._engine, self._validity, self._seen = mask, engine, validity, seen
        self._place: dict[str, Any] = _decode(place)[0]
        # Those of the engine's rows that the hook is called on.
        self._rows = range(self._place["rows"])
        self._got: dict[Input, Array] = {}
        # The outputs that are built here, and those that `put` has handed straight to the engine.
        self._outputs: dict[Output, Array] = {}
        self._handed_over: set[Output] = set()
        self._contributions = Contributions(validity, self._place["skips_nan"])
        # Those that the hook builds in place and that may get missing values, until it returns.
        self._lent: dict[Reduction, Array] = {}
        # By the result's number and the row.
        self._appended: dict[tuple[int, int], bytearray] = {}
        self._ragged_room: int = self._place["ragged_room"]
        self._collector: Collector | None = None
        self._failures: list[tuple[int, str]] = []
        self._has_left_out_failures = False
        self._has_read_mask = False

    def __len__(self) -> int:
        return len(self._rows)

    def get(self, input: Input) -> Array:
        """This unit's part of an input: rows of positions, or a block with its halo. It is a copy,
        which the hook may write to, and each call of the hook gets one.

        A missing float is NaN, and integers that can be missing come as a masked array.
        """
        if input not in self._got:
            self._got[input] = self._copy_of_values(input)
        return self._with_missing(input, self._got[input].view())

    def put(self, output: Output, values: ArrayLike) -> None:
        """Sets this unit's part of an output. The hook must write every output."""
        _expect(output, Output)
        name = f"'{output.name}'"
        shape = self.block().shape if output.shape is None else (len(self), *output.shape)
        is_one_item = "block" in self._place and output.shape is not None
        if is_one_item and split(values, name)[0].shape == output.shape:
            shape = shape[1:]
        given = checked(values, shape, output.dtype, name)
        if self._may_be_masked(output):
            self.output(output)[...] = _joined(given)
        elif output in self._outputs or len(self) < self._place["rows"]:
            self.output(output)[...] = with_marks(given, False, name)
        else:
            self._hand_over(output, 0, with_marks(given, False, name))
            self._handed_over.add(output)

    def blank_output(self, output: Output) -> Array:
        """This unit's part of an output, to write in place. It starts as NaN, or 0 for integers.
        Where the job has masked arrays it is one too, so that it keeps their masks."""
        return self._lend(output, fill_value(output.dtype), self._may_be_masked(output))

    def output(self, output: Output) -> Array:
        """As `blank_output`, but it starts as zeros: a row that is left alone is 0, and done."""
        return self._lend(output, 0, self._may_be_masked(output))

    def append(self, ragged: RaggedOutput, row: int, values: ArrayLike) -> None:
        """Appends to what a ragged result has at the position of `row`. The first axis of `values`
        counts the new rows. Any number of times, up to `Plan.ragged_limit`."""
        _expect(ragged, RaggedOutput)
        rows = checked_rows(values, ragged.shape, ragged.dtype, f"'{ragged.name}'")
        self._append(ragged, row, rows)

    def offer(self, location: Location, row: int, values: ArrayLike) -> None:
        """Lets the position of `row` compete with `values`, element by element."""
        _expect(location, Location)
        given = checked(values, location.shape, location.dtype, f"'{location.name}'")
        self._offer(location, row, as_one_row(given))

    def add(self, reduction: Reduction, values: ArrayLike) -> None:
        """Adds to a sum or a mean, or competes for a minimum or maximum. Any number of times.

        What is masked is left out, and so is a NaN if any input can have missing values. A mean
        also takes several values at once, along a further first axis.
        """
        _expect(reduction, Reduction)
        name, dtype = f"'{reduction.name}'", reduction.dtype
        # NumPy widens as it combines, which spares a frame a copy.
        if isinstance(values, np.ndarray) and np.can_cast(values.dtype, dtype):
            dtype = values.dtype
        if reduction._operation != "mean":
            self._contributions.add(reduction, checked(values, reduction.shape, dtype, name))
            return
        rows = split(values, name)[0].shape[: -len(reduction.shape) or None][:1]
        given = checked(values, (*rows, *reduction.shape), dtype, name)
        self._contributions.add_to_mean(reduction, given if rows else as_one_row(given))

    def contribution(self, reduction: Reduction) -> Array:
        """This unit's contribution to a reduction, to build in place. It starts at zero for a sum,
        and at the value that all others beat for a minimum or maximum."""
        _expect(reduction, Reduction)
        if reduction._operation == "mean":
            raise UsageError(f"the mean '{reduction.name}' counts its values, so use Unit.add")
        is_masked = self._validity.expects_masks or reduction.name in self._validity.marked
        is_checked = is_masked or self._contributions.skips_nan
        lent = self._lent if is_checked else self._contributions.so_far
        if reduction not in lent:
            start = np.full(reduction.shape, identity(reduction._operation, reduction.dtype))
            lent[reduction] = np.ma.MaskedArray(start, False) if is_masked else start
        return lent[reduction]

    def fail(self, row: int, reason: object) -> None:
        """Marks one row as failed, and the job goes on. The row counts in no reduction: if the unit
        has added to any, the hook is called again with the other rows."""
        self._failures.append((self._checked(row), str(reason)))

    def coordinates(self, row: int) -> Shape:
        """The index of a row's position, after `select`; or a block's index."""
        self._seen.note_place()
        return self._coordinates(row)

    def _coordinates(self, row: int) -> Shape:
        row = self._checked(row)
        if "block" in self._place:
            return self._block().index
        place = row if self._mask is None else int(self._places[row])
        if place == 0:
            return tuple(self._place["start"])
        coordinates = []
        for start, length in zip(self._place["start"][::-1], self._place["box"][::-1], strict=True):
            place, inside = divmod(place, length)
            coordinates.append(start + inside)
        return tuple(coordinates[::-1])

    def flat_index(self, row: int) -> int:
        """The number of a row's position in C order, or of a block's first element. It suits
        seeding a random generator."""
        if "block" in self._place:
            return flat_index(self.block().offset, self._block().array_shape)
        return flat_index(self.coordinates(row), self._place["position_shape"])

    def is_repeat(self) -> bool:
        """Whether the call repeats a position that is done, only to see what the hook gives there.
        It must give the same as ever, but may leave out side effects such as a line in a log."""
        return bool(self._place["is_repeat"])

    def block(self) -> Block:
        """Where the block lies."""
        return noting_use(self._block(), self._seen)

    def _block(self) -> Block:
        if "block" not in self._place:
            raise UsageError("Unit.block needs Plan.blocks")
        return Block(*(tuple(lengths) for lengths in self._place["block"]))

    def mask(self) -> Array | None:
        """For a block in a job with a mask: which of its elements are wanted, the halo aside."""
        self._has_read_mask = True
        if "block" not in self._place or self._mask is None:
            return None
        return np.frombuffer(self._mask, bool).reshape(self._place["mask_shape"])

    @cached_property
    def _places(self) -> Array:
        return np.frombuffer(self._mask or b"", np.uintp)

    def _checked(self, row: int) -> int:
        """The engine's number for one of the hook's rows."""
        if not 0 <= operator.index(row) < len(self):
            raise IndexError(f"there is no row {row} in a unit of {len(self)}")
        return self._rows[row]

    def _copy(self, input: Input, rows: slice = _ALL) -> Array:
        """A new one, as the engine has it, whatever the hook has written to its own."""
        return self._with_missing(input, self._copy_of_values(input, rows), rows)

    def _shape_of(self, input: Input, rows: slice) -> Shape:
        if "block" in self._place:
            return tuple(self._place["input_shapes"][input._number])
        return (len(self._rows[rows]), *input._signal_shape)

    def _copy_of_values(self, input: Input, rows: slice = _ALL) -> Array:
        shape, size = self._shape_of(input, rows), input.dtype.itemsize
        start = self._rows[rows].start * math.prod(input._signal_shape)
        copied = self._engine.copy(input._number, start * size, math.prod(shape) * size)
        return np.frombuffer(copied, input.dtype).reshape(shape)

    def _with_missing(self, input: Input, values: Array, rows: slice = _ALL) -> Array:
        if input._flags is None or not needs_flags(input.dtype, input._fill):
            return values
        # Some results of NumPy share their operand's mask, and the hook may write to those.
        return for_hook(values, self._copy(input._flags, rows), input._fill)

    def _may_be_masked(self, output: Output) -> bool:
        return self._validity.expects_masks or output.name in self._validity.marked

    def _lend(self, output: Output, start: complex, is_masked: bool) -> Array:
        if output not in self._outputs:
            _expect(output, Output)
            rows = self._place["rows"]
            shape = self.block().shape if output.shape is None else (rows, *output.shape)
            if output in self._handed_over:
                written = self._engine.copy_output(output._number)
                values = np.frombuffer(written, output.dtype).reshape(shape)
            else:
                values = np.full(shape, start, output.dtype)
            self._outputs[output] = np.ma.MaskedArray(values, False) if is_masked else values
        values, is_all = self._outputs[output], len(self) == self._place["rows"]
        return values if is_all else values[self._rows.start : self._rows.stop]

    def _hand_over(self, output: Output, first_row: int, values: Array) -> None:
        """Writes whole rows of the output's type to the engine's own buffer."""
        start = self._rows[first_row] * math.prod(output.shape or ()) * output.dtype.itemsize
        self._engine.put(output._number, start, bytes_to_store(values))

    def _check_room(self, size: int) -> None:
        if size > self._ragged_room:
            raise HookError(
                "the ragged results of one unit would pass their limit of "
                f"{self._place['ragged_limit']:,} bytes. Raise ragged_limit, or start again with a "
                "smaller unit_size"
            )

    def _append(self, ragged: RaggedOutput, row: int, rows: Array) -> None:
        row = self._checked(row)
        if len(rows):
            self._check_room(rows.nbytes)
            self._ragged_room -= rows.nbytes
            so_far = self._appended.setdefault((ragged._number, row), bytearray())
            so_far.extend(bytes_to_store(rows).data if rows.dtype.kind == "b" else rows.tobytes())

    def _offer(self, location: Location, first: int, by_row: Split) -> None:
        self._contributions.of_row(first).offer(location, self._checked(first), by_row)

    def _compute(self, hook: Callable[["Unit"], None]) -> None:
        hook(self)
        self._got = {}
        for reduction, values in self._lent.items():
            self._contributions.add(reduction, split(values, reduction.name), may_have_spread=True)
        self._lent = {}
        for reduction, input in self._validity.added_rows:
            if reduction._operation == "mean":
                self.add(reduction, self._copy(input).reshape(len(self), *reduction.shape))
                continue
            for row in self._copy(input):
                self.add(reduction, row.reshape(reduction.shape))

    def _compute_row_by_row(self, hook: Callable[["Unit"], None]) -> None:
        for row in self._rows:
            self._rows = range(row, row + 1)
            self._compute(hook)

    def _has_lost_valid_values(self) -> bool:
        """Whether a missing value that was left out of a reduction may stand for valid ones too."""
        main = self._validity.main
        if main is None or not self._contributions.has_left_out_any():
            return False
        if "block" in self._place:
            self._contributions.check_block(gaps_in(self._copy(main))[self.block().interior])
            return False
        done = len(self) - len({row for row, _ in self._failures})
        if len(self) == 1 or self._contributions.has_added_each_of(done):
            return False
        return self._contributions.may_have_lost_rows(gaps_in(self._copy(main)), done)

    def _to_store(self, output: Output, values: Array) -> Array:
        if isinstance(values, masked_class()):
            name = f"'{output.name}'"
            if output.shape is not None:
                # What a failed row holds does not count.
                values[[row for row, _ in self._failures]] = 0
            values = with_marks(split(values, name), output.name in self._validity.marked, name)
        return bytes_to_store(values)

    def _for_engine(self) -> dict[str, object]:
        return {
            "outputs": [(it._number, self._to_store(it, got)) for it, got in self._outputs.items()],
            "appended": [(*key, rows) for key, rows in self._appended.items()],
            "collector": self._collector,
            **self._contributions.for_engine(),
            "failures": self._failures,
            "has_left_out_failures": self._has_left_out_failures,
            "has_read_mask": self._has_read_mask,
        }


class NextPass:
    """The pass that `Totals.another_pass` has asked for."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def hand_on(self, name: str, values: ArrayLike) -> Self:
        """Gives these numbers to all later passes, until one hands on others under the same name.
        A masked float becomes NaN."""
        if not isinstance(name, str):
            raise UsageError(f"what is handed on needs a str for its name, not {name!r}")
        array, mask = split(values, f"'{name}'")
        array = array.astype(storable_type(array.dtype))
        if mask is not None:
            if array.dtype.kind not in "fc":
                raise HookError(
                    f"'{name}' has masked values, which cannot be handed on as {array.dtype}; "
                    "hand on floats, or its filled() values and its mask"
                )
            array[mask] = fill_value(array.dtype)
        self._arrays[name] = array
        return self

    def _for_engine(self) -> list[object]:
        return [
            {"name": name, "dtype": it.dtype.name, "shape": it.shape, "values": bytes_to_store(it)}
            for name, it in self._arrays.items()
        ]


class Totals:
    """The finished reductions, for `Process.finish`."""

    def __init__(self, done: int, reductions: list[bytearray], validity: Validity) -> None:
        self._done, self._reductions, self._validity = done, reductions, validity
        self._summaries: dict[Summary, Array] = {}
        self._next_pass: NextPass | None = None

    def done(self) -> int:
        """The number of positions, or blocks, that were computed: not masked and not failed."""
        return self._done

    def get(self, reduction: Reduction) -> Array:
        """A reduction over the whole job. Where only missing values have come to a
        mean, minimum or maximum, it is NaN or masked."""
        _expect(reduction, Reduction)
        values = np.frombuffer(self._reductions[reduction._number], reduction.dtype)
        if (count := self._validity.counts.get(reduction)) is not None:
            with np.errstate(invalid="ignore"):
                return np.asarray(values.reshape(reduction.shape) / self.get(count))
        seen = self._validity.seen.get(reduction)
        if seen is None or reduction.dtype.kind in "fc":
            return values.reshape(reduction.shape)
        was_seen = self.get(seen)
        return for_hook(np.asarray(values.reshape(reduction.shape) * was_seen), ~was_seen, None)

    def location(self, location: Location) -> Array:
        """A location over the whole job. Its last axis has the coordinates."""
        _expect(location, Location)
        coordinates = np.frombuffer(self._reductions[location._number], np.int64)
        return coordinates.reshape((*location.shape, location._position_axes))

    def put(self, summary: Summary, values: ArrayLike) -> None:
        """Sets a summary. The hook must set every one."""
        target = self.summary(summary)
        given = checked(values, summary.shape, summary.dtype, f"'{summary.name}'")
        if given[1] is not None and not isinstance(target, masked_class()):
            target = self._summaries[summary] = np.ma.MaskedArray(target, False)
        target[...] = _joined(given)

    def summary(self, summary: Summary) -> Array:
        """A summary, to write in place. It starts as zeros."""
        if summary not in self._summaries:
            zeros, is_masked = np.zeros(summary.shape, summary.dtype), self._validity.expects_masks
            self._summaries[summary] = np.ma.MaskedArray(zeros, False) if is_masked else zeros
        return self._summaries[summary]

    def another_pass(self) -> NextPass:
        """Asks for another pass over the input, which begins with `setup` on a fresh copy of the
        process. The results of this one are not kept, and its summaries need not be set."""
        self._next_pass = self._next_pass or NextPass()
        return self._next_pass

    def _for_engine(self) -> dict[str, object]:
        each = ((it._number, *split(values, it.name)) for it, values in self._summaries.items())
        return {
            "summaries": [
                (number, bytes_to_store(values), b"" if mask is None else bytes_to_store(mask))
                for number, values, mask in each
            ],
            "wants_another_pass": self._next_pass is not None,
            "handed_on": self._next_pass._for_engine() if self._next_pass else [],
        }


def _joined(given: Split) -> Array:
    values, mask = given
    return values if mask is None else np.ma.MaskedArray(values, mask)


def _expect(handle: object, kind: type) -> None:
    """Each kind of result has its own numbers, so another kind's would name the wrong one."""
    if not isinstance(handle, kind):
        raise UsageError(f"this takes a sw.{kind.__name__}, not a {type(handle).__name__}")
