"""What one call of a hook reads and writes."""

import json
import operator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._errors import HookError, UsageError
from ._handles import Block, Input, Location, Output, RaggedOutput, Reduction, Summary, flat_index
from ._values import Array, Shape, bytes_to_store, converted, converted_rows, fill_value


class Unit:
    """One unit of work: some positions, or one block. `len` gives its rows, which for a block is 1.

    All its arrays belong to Python, so they stay valid for as long as the hook keeps them.
    """

    def __init__(self, place: str, mask: bytes | None, inputs: list[bytes]) -> None:
        self._mask, self._inputs = mask, inputs
        self._place: dict[str, Any] = json.loads(place)
        self._outputs: dict[Output, Array] = {}
        self._contributions: dict[Reduction, Array] = {}
        # By the result's number and the row.
        self._appended: dict[tuple[int, int], bytearray] = {}
        self._ragged_room: int = self._place["ragged_room"]
        # The best values so far, and the row of each.
        self._offers: dict[Location, tuple[Array, Array]] = {}
        self._failures: list[tuple[int, str]] = []
        self._has_read_mask = False

    def __len__(self) -> int:
        return int(self._place["rows"])

    def get(self, input: Input) -> Array:
        """This unit's part of an input, read-only: rows of positions, or a block with its halo."""
        if "block" in self._place:
            shape = self._place["input_shapes"][input._number]
        else:
            shape = (len(self), *input.signal_shape)
        return np.frombuffer(self._inputs[input._number], input.dtype).reshape(shape)

    def put(self, output: Output, values: ArrayLike) -> None:
        """Sets this unit's part of an output. The hook must write every output."""
        shape = self._shape_of(output)
        if "block" in self._place and np.shape(values) == output.shape:
            shape = shape[1:]
        self.output(output)[...] = converted(values, shape, output.dtype, f"'{output.name}'")

    def blank_output(self, output: Output) -> Array:
        """This unit's part of an output, to write in place. It starts as NaN, or 0 for integers."""
        return self._lend(output, fill_value(output.dtype))

    def output(self, output: Output) -> Array:
        """As `blank_output`, but it starts as zeros: a row that is left alone is 0, and done."""
        return self._lend(output, 0)

    def append(self, ragged: RaggedOutput, row: int, values: ArrayLike) -> None:
        """Appends to what a ragged result has at the position of `row`. The first axis of `values`
        counts the new rows. Any number of times, up to `Plan.ragged_limit`."""
        _expect(ragged, RaggedOutput)
        rows = converted_rows(values, ragged.shape, ragged.dtype, f"'{ragged.name}'")
        self._append(ragged, self._checked(row), rows)

    def offer(self, location: Location, row: int, values: ArrayLike) -> None:
        """Lets the position of `row` compete with `values`, element by element."""
        _expect(location, Location)
        array = converted(values, location.shape, location.dtype, f"'{location.name}'")
        self._offer(location, self._checked(row), array[None])

    def add(self, reduction: Reduction, values: ArrayLike) -> None:
        """Adds to a sum, or competes for a minimum or maximum. Any number of times."""
        _expect(reduction, Reduction)
        name, dtype = f"'{reduction.name}'", reduction.dtype
        # NumPy widens as it combines, which spares a frame a copy.
        if type(values) is np.ndarray and np.can_cast(values.dtype, dtype):
            dtype = values.dtype
        self._combine(reduction, converted(values, reduction.shape, dtype, name))

    def contribution(self, reduction: Reduction) -> Array:
        """This unit's contribution to a reduction, to build in place. It starts at zero for a sum,
        and at the value that all others beat for a minimum or maximum."""
        if reduction not in self._contributions:
            _expect(reduction, Reduction)
            start = _identity(reduction._operation, reduction.dtype)
            self._contributions[reduction] = np.full(reduction.shape, start, reduction.dtype)
        return self._contributions[reduction]

    def fail(self, row: int, reason: object) -> None:
        """Marks one row as failed, and the job goes on. Leave it out of what the unit adds."""
        self._failures.append((self._checked(row), str(reason)))

    def coordinates(self, row: int) -> Shape:
        """The index of a row's position, after `select`; or a block's index."""
        row = self._checked(row)
        if "block" in self._place:
            return self.block().index
        place = row if self._mask is None else int(self._places[row])
        coordinates = []
        for start, length in zip(self._place["start"][::-1], self._place["box"][::-1], strict=True):
            place, inside = divmod(place, length)
            coordinates.append(start + inside)
        return tuple(coordinates[::-1])

    def flat_index(self, row: int) -> int:
        """The number of a row's position in C order, or of a block's first element. It suits
        seeding a random generator."""
        if "block" in self._place:
            return flat_index(self.block().offset, self.block().array_shape)
        return flat_index(self.coordinates(row), self._place["position_shape"])

    def block(self) -> Block:
        """Where the block lies."""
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
        if not 0 <= operator.index(row) < len(self):
            raise IndexError(f"there is no row {row} in a unit of {len(self)}")
        return int(row)

    def _shape_of(self, output: Output) -> Shape:
        _expect(output, Output)
        return self.block().shape if output.shape is None else (len(self), *output.shape)

    def _lend(self, output: Output, start: complex) -> Array:
        if output not in self._outputs:
            self._outputs[output] = np.full(self._shape_of(output), start, output.dtype)
        return self._outputs[output]

    def _check_room(self, size: int) -> None:
        if size > self._ragged_room:
            raise HookError(
                "the ragged results of one unit would pass their limit of "
                f"{self._place['ragged_limit']:,} bytes. Raise ragged_limit, or start again with a "
                "smaller unit_size"
            )

    def _append(self, ragged: RaggedOutput, row: int, rows: Array) -> None:
        if len(rows):
            self._check_room(rows.nbytes)
            self._ragged_room -= rows.nbytes
            so_far = self._appended.setdefault((ragged._number, row), bytearray())
            so_far.extend(bytes_to_store(rows).data)

    def _offer(self, location: Location, first: int, by_row: Array) -> None:
        """`by_row` has the values of one row after another, from row `first` on."""
        is_max = location._operation == "argmax"
        if len(by_row) == 1:
            values, rows = by_row, np.full(by_row.shape, first, np.int64)
        else:
            places = (np.argmax if is_max else np.argmin)(by_row, axis=0, keepdims=True)
            values, rows = np.take_along_axis(by_row, places, 0), places.astype(np.int64) + first
        if location not in self._offers:
            self._offers[location] = (values.copy(), rows)
            return
        best, best_rows = self._offers[location]
        is_nan, was_nan = values != values, best != best
        wins = (values > best if is_max else values < best) | is_nan & ~was_nan
        wins |= ((values == best) | is_nan & was_nan) & (rows < best_rows)
        np.copyto(best, values, where=wins)
        np.copyto(best_rows, rows, where=wins)

    def _combine(self, reduction: Reduction, values: Array) -> None:
        so_far = self._contributions.get(reduction)
        if so_far is None:
            self._contributions[reduction] = values.astype(reduction.dtype, order="C")
        elif reduction._operation != "sum":
            (np.minimum if reduction._operation == "min" else np.maximum)(
                so_far, values, out=so_far
            )
        else:
            # Narrower integers would need billions of additions to overflow.
            is_wide = so_far.dtype.kind in "iu" and values.dtype.itemsize == 8
            before = so_far.copy() if is_wide else None
            np.add(so_far, values, out=so_far)
            if before is not None and ((so_far < before) != (values < 0)).any():
                raise OverflowError(f"the sum '{reduction.name}' does not fit in {so_far.dtype}")

    def _for_engine(self) -> dict[str, object]:
        outputs = [(it._number, bytes_to_store(values)) for it, values in self._outputs.items()]
        contributions = [
            (it._number, it.name, bytes_to_store(values))
            for it, values in self._contributions.items()
        ]
        offers = [
            (it._number, bytes_to_store(values), bytes_to_store(rows))
            for it, (values, rows) in self._offers.items()
        ]
        return {
            "outputs": outputs,
            "appended": [(*key, rows) for key, rows in self._appended.items()],
            "contributions": contributions,
            "offers": offers,
            "failures": self._failures,
            "has_read_mask": self._has_read_mask,
        }


class Totals:
    """The finished reductions, for `Process.finish`."""

    def __init__(self, done: int, reductions: list[bytes]) -> None:
        self._done, self._reductions = done, reductions
        self._summaries: dict[Summary, Array] = {}

    def done(self) -> int:
        """The number of positions, or blocks, that were computed: not masked and not failed."""
        return self._done

    def get(self, reduction: Reduction) -> Array:
        """A reduction over the whole job, read-only."""
        _expect(reduction, Reduction)
        values = np.frombuffer(self._reductions[reduction._number], reduction.dtype)
        return values.reshape(reduction.shape)

    def location(self, location: Location) -> Array:
        """A location over the whole job, read-only. Its last axis has the coordinates."""
        _expect(location, Location)
        coordinates = np.frombuffer(self._reductions[location._number], np.int64)
        return coordinates.reshape((*location.shape, location._position_axes))

    def put(self, summary: Summary, values: ArrayLike) -> None:
        """Sets a summary. The hook must set every one."""
        name = f"'{summary.name}'"
        self.summary(summary)[...] = converted(values, summary.shape, summary.dtype, name)

    def summary(self, summary: Summary) -> Array:
        """A summary, to write in place. It starts as zeros."""
        if summary not in self._summaries:
            self._summaries[summary] = np.zeros(summary.shape, summary.dtype)
        return self._summaries[summary]

    def _for_engine(self) -> list[object]:
        return [(it._number, bytes_to_store(values)) for it, values in self._summaries.items()]


def _expect(handle: object, kind: type) -> None:
    """Each kind of result has its own numbers, so another kind's would name the wrong one."""
    if not isinstance(handle, kind):
        raise UsageError(f"this takes a sw.{kind.__name__}, not a {type(handle).__name__}")


def _identity(operation: str, dtype: np.dtype[Any]) -> complex:
    if operation == "sum":
        return 0
    if dtype.kind in "iu":
        ends: tuple[complex, complex] = (np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif dtype.kind == "b":
        ends = (False, True)
    else:
        top = complex(np.inf, np.inf) if dtype.kind == "c" else np.inf
        ends = (-top, top)
    return ends[operation == "min"]
