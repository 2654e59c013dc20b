"""What `setup` can declare."""

from __future__ import annotations

import json
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._blocks import InputAxis, Lengths, block_shape, box_within_array, halo_widths, padded
from ._errors import UsageError
from ._handles import Block, Input, Location, Output, RaggedOutput, Reduction, Summary
from ._missing import Validity, checked_fill, for_hook, holds, needs_flags, split, type_holding
from ._options import axes_of
from ._seen import Seen
from ._values import Array, Shape, ShapeLike, mean_type, shape_of, storable_type, sum_type

if TYPE_CHECKING:
    from ._inputs import Source
    from ._native import LentPlan

Ties = Sequence[int | str | None]
_T = TypeVar("_T")

_encode = json.JSONEncoder(default=operator.index).encode


class Plan:
    """Where `Process.setup` declares what it reads and writes.

    First say what the units are, with one of `positions`, `blocks` and `indices`; then declare the
    results. An array with no `dtype` is read in its own type. A missing float is NaN, and
    integers that can be missing come as a masked array, unless you call `fill_missing`.
    """

    def __init__(self, lent: LentPlan, seen: Seen, uses_masks: bool = False) -> None:
        self._lent, self._seen = lent, seen
        self._inputs: list[Input] = []
        self._has_chosen_values = False
        self._fill: float | None = None
        self._gives_masks = False
        self._validity = Validity(expects_masks=uses_masks)
        self._outputs: list[Output | RaggedOutput] = []
        self._reductions: list[Reduction] = []
        self._has_locations = self._has_blocks = self._takes_passes = False
        # Those that the engine adds an input's rows to, with that input.
        self._row_sources: dict[Reduction, Input] = {}
        self._means: dict[Reduction, Summary] = {}
        # The names of the outputs that keep all of their values for numbers.
        self._never_marked: set[str] = set()

    def physical_values(self) -> None:
        """Asks for unpacked values, with those missing that the file declares: the default."""
        self._request("values", physical=True)
        self._has_chosen_values = True

    def stored_values(self) -> None:
        """Asks for the numbers in the file. Call it before anything else."""
        self._request("values", physical=False)
        self._has_chosen_values = True

    def fill_missing(self, fill: float) -> None:
        """Asks for plain arrays, with this number in place of what is missing. It holds for the
        arrays that are declared after it, whose own type is widened if it cannot hold that."""
        self._fill = checked_fill(fill)

    def stored_type(self) -> np.dtype[Any]:
        """The input's type, which is `float64` if it is unpacked."""
        return np.dtype(str(self._about_arrays("stored_type")))

    def dims(self) -> tuple[str, ...]:
        """The names of the input's axes after `select`, which are those of `Input.shape`."""
        return tuple(self._request("dims"))

    def axis(self, axis: int | str) -> int:
        """The number in `Input.shape` of the input's axis of this name. A number stays as it is."""
        return int(self._request("axis", name=axis)) if isinstance(axis, str) else axis

    def positions(self, dtype: DTypeLike | None = None) -> Input:
        """Each unit is some positions. The hook gets a row for each, and then the signal axes."""
        return self._input("positions", dtype)

    def blocks(
        self,
        shape: Lengths | None = None,
        halo: Lengths | None = None,
        edge: str | float = "reflect",
        dtype: DTypeLike | None = None,
    ) -> Input:
        """Each unit is one block, by default a storage chunk, which the hook gets with its halo.

        `shape` and `halo` are a number for all axes, one for each, or a dict by axis name. Beyond
        the array the halo is as in `scipy.ndimage`: "reflect", "nearest" or a number.
        """
        shape = None if shape is None else block_shape(shape, self._input_axes())
        halo = None if halo is None else halo_widths(halo, self._input_axes())
        self._has_blocks = True
        return self._input("blocks", dtype, shape=shape, halo=halo, edge=str(edge))

    def indices(self, shape: ShapeLike) -> None:
        """The job has no input, and its positions are the indices of an array of `shape`."""
        self._request("indices", shape=shape_of(shape))

    def aligned(self, array: Source, dtype: DTypeLike | None = None) -> Input:
        """A second array with the input's positions, read unit by unit and sliced alike."""
        return self._input("aligned", dtype, path=_path(array), axes=None, by=None)

    def aligned_by(self, array: Source, labels: Source, dtype: DTypeLike | None = None) -> Input:
        """As `aligned`, for an array with a row for each label, such as a climatology. A position
        gets the row of its own label. `labels` is as the option `by`, such as "time.month"."""
        return self._input("aligned", dtype, path=_path(array), axes=None, by=_path(labels))

    def aligned_along(self, array: Source, axes: Ties, dtype: DTypeLike | None = None) -> Input:
        """As `aligned`, for an array that shares only some axes. `axes` is as for `side_along`."""
        return self._input("aligned", dtype, path=_path(array), axes=self._numbered(axes))

    def missing(self, input: Input) -> Input | None:
        """An input that is true where `input` is missing, or `None` if nothing can be."""
        if input._flags is None and (facts := self._request("missing", input=input._number)):
            input._flags = Input(facts, self._seen)
        return input._flags

    def side(self, array: Source, dtype: DTypeLike | None = None) -> Array:
        """A small array, read whole. Its contents go into the fingerprint."""
        return self._side(array, None, dtype, like_signal=False)

    def side_along(self, array: Source, axes: Ties, dtype: DTypeLike | None = None) -> Array:
        """As `side`, cut as `select` cuts the input. For each of the array's axes, `axes` has the
        name or number of the input's axis that it runs along, or `None` to keep it whole."""
        return self._side(array, self._numbered(axes), dtype, like_signal=False)

    def side_like_signal(self, array: Source, dtype: DTypeLike | None = None) -> Array:
        """As `side`, for an array whose last axes are the signal axes, and cut as those are."""
        return self._side(array, None, dtype, like_signal=True)

    def side_strings(self, array: Source) -> list[str]:
        """A list of strings: a dataset, or an attribute named as `FILE::/path@attribute`."""
        return list(self._request("side_strings", path=_path(array)))

    def first_measurement(self) -> Array | None:
        """The measurement at the first position that is not masked. Call `positions` first."""
        if not self._inputs:
            raise UsageError("first_measurement needs Plan.positions before it")
        if (position := self._sparse_position(0)) is None:
            return None
        return self._noted("the first", self._measurement(self._inputs[0], position))

    def reference_measurement(self, dtype: DTypeLike | None = None) -> Array | None:
        """A measurement to subtract before summing: the first that can be read."""
        name = self._type_for("positions", dtype)
        values: Array | None = self._about_arrays("reference_measurement", dtype=name)
        if values is None or not needs_flags(values.dtype, self._fill):
            return values
        flags = self._request("missing_in_reference", dtype=values.dtype.name)
        return self._noted("the reference", for_hook(values, flags, self._fill))

    def glance(self, look: Callable[[], _T]) -> _T:
        """Calls `look`, and keeps what that learns of the input from counting for `update`. Use it
        only for a check, or for a choice that shows in what the process declares."""
        return self._seen.glance(look)

    def output(self, name: str, shape: ShapeLike = (), dtype: DTypeLike = float) -> Output:
        """A result with an array of `shape` for each position, block or index."""
        return self._output(name, shape_of(shape), dtype)

    def output_like_input(self, name: str, dtype: DTypeLike = float) -> Output:
        """A result with the input's shape and axis order."""
        return self._output(name, None, dtype)

    def ragged(self, name: str, shape: ShapeLike = (), dtype: DTypeLike = float) -> RaggedOutput:
        """A result with any number of rows of `shape` at each position, block or index. Their
        number at each is the result `NAME_count`."""
        shape, dtype = shape_of(shape), storable_type(dtype)
        number = self._about_arrays("ragged", name=name, row=shape, dtype=dtype.name)
        ragged = RaggedOutput(name, dtype, shape, number)
        self._outputs.append(ragged)
        return ragged

    def ragged_limit(self, bytes: int) -> None:
        """Lets one unit have so many bytes of rows, in all ragged results. The default is 16 MiB,
        and the memory budget counts four times the limit for each thread."""
        if not isinstance(bytes, int | np.integer) or not 0 <= bytes < 2**63:
            raise UsageError(f"ragged_limit is a number of bytes, not {bytes!r}")
        self._request("ragged_limit", bytes=bytes)

    def sum(self, name: str, shape: ShapeLike = (), dtype: DTypeLike = float) -> Reduction:
        """The sum of all units' contributions, in the widest type of the kind of `dtype`."""
        return self._reduction("sum", name, shape, sum_type(storable_type(dtype)))

    def mean(self, name: str, shape: ShapeLike = (), dtype: DTypeLike = float) -> Reduction:
        """The mean of all that `Unit.add` and `add_rows` give it, in 64-bit floats or their complex
        numbers. Missing values are left out, and an element that has had no other is missing."""
        shape, dtype = shape_of(shape), mean_type(storable_type(dtype))
        summary = self.summary(name, shape, dtype)
        mean = Reduction(name, dtype, shape, "mean", self._hidden_sum(f"{name}_sum", shape, dtype))
        self._reductions.append(mean)
        self._means[mean] = summary
        return mean

    def min(self, name: str, shape: ShapeLike = (), dtype: DTypeLike = float) -> Reduction:
        """The least of all units' contributions; see `max`."""
        return self._reduction("min", name, shape, storable_type(dtype))

    def max(self, name: str, shape: ShapeLike = (), dtype: DTypeLike = float) -> Reduction:
        """The greatest of all units' contributions. A missing value never wins. A NaN is one if any
        input can have missing values, and otherwise wins, as in NumPy."""
        return self._reduction("max", name, shape, storable_type(dtype))

    def argmin(self, name: str, shape: ShapeLike = (), dtype: DTypeLike = float) -> Location:
        """For each element, the position at which it is least; see `argmax`."""
        return self._location("min", name, shape, dtype)

    def argmax(self, name: str, shape: ShapeLike = (), dtype: DTypeLike = float) -> Location:
        """For each element, the position at which it is greatest. A NaN counts as for `max`, and of
        equal values the first in C order wins. The result has one more axis, for the position's
        coordinates, which are -1 if no valid value was offered."""
        return self._location("max", name, shape, dtype)

    def add_rows(self, reduction: Reduction, input: Input) -> None:
        """Has the engine add to a reduction every row of `input` that the hook does not fail."""
        # The engine knows of no fill, and lets a NaN spread through a sum.
        sums_nan = reduction._operation == "sum" and input.dtype.kind in "fc"
        is_plain = not input._facts["can_be_missing"] or input._fill is None and not sums_nan
        if is_plain and reduction not in self._means:
            self._request("add_rows", reduction=reduction._number, input=input._number)
            self._row_sources[reduction] = input
        elif input._signal_len != math.prod(reduction.shape) or self._has_blocks:
            raise UsageError(f"cannot add rows to '{reduction.name}': it must have a row's size")
        else:
            self._validity.added_rows.append((reduction, input))

    def hide(self, reduction: Reduction) -> None:
        """Keeps a reduction out of the results, where only `finish` needs it."""
        if reduction in self._means:
            raise UsageError(f"the mean '{reduction.name}' cannot be hidden; use a sum")
        self._request("hide", name=reduction.name)

    def summary(self, name: str, shape: ShapeLike = (), dtype: DTypeLike = float) -> Summary:
        """A result that `Process.finish` derives from the reductions, such as a mean."""
        shape, dtype = shape_of(shape), storable_type(dtype)
        number = self._request("summary", name=name, shape=shape, dtype=dtype.name)
        return Summary(name, dtype, shape, number)

    def pass_number(self) -> int:
        """The number of the pass at hand, from 1. Only a process that calls this, or `handed_on`,
        can ask for another. Each pass reads the same inputs, and may declare other results."""
        self._takes_passes = True
        return int(self._request("pass_number"))

    def handed_on(self, name: str) -> Array | None:
        """What an earlier pass has last handed on under this name, if any has, read-only."""
        self._takes_passes = True
        values: Array | None = self._request("handed_on", name=name)
        return values

    def describe(
        self, result: Output | RaggedOutput | Reduction | Location | Summary
    ) -> Description:
        """Gives a result units, a long name and axes, which the files and `to_xarray` carry."""
        return Description(self, result.name)

    def unit_size(self, positions: int) -> None:
        """Asks for units of up to so many positions. The job's `unit_size` overrides it."""
        self._request("unit_size", positions=operator.index(positions))

    def memory_multiplier(self, multiplier: float) -> None:
        """Says that the hook needs so many times the memory of its inputs and outputs."""
        self._request("memory_multiplier", multiplier=float(multiplier))

    def reserve_memory(self, bytes: int) -> None:
        """Counts the process's own arrays against the memory budget. Call it before making them."""
        self._request("reserve_memory", bytes=int(bytes))

    def reserve_memory_to_finish(self, bytes: int) -> None:
        """Counts what `Process.finish` takes against the memory budget, with what it hands on."""
        self._request("reserve_memory_to_finish", bytes=int(bytes))

    def depends_on(self, what: str, value: object) -> None:
        """Says that the results depend on something that is neither a field nor an array, such as a
        library's version. A stored job with another `str(value)` for `what` is refused."""
        self._request("depends_on", what=str(what), value=str(value))

    def warn(self, message: str) -> None:
        """Shows a warning once, however many ranks run `setup`."""
        self._request("warn", message=str(message))

    def _request(self, call: str, /, **arguments: object) -> Any:
        text, values = self._lent.request(_encode({call: arguments}))
        facts = json.loads(text)
        if values is None:
            return facts
        return np.frombuffer(values, facts["dtype"]).reshape(facts["shape"])

    def _numbered(self, axes: Ties) -> list[int | None]:
        return [
            self._request("stored_axis_named", name=it) if isinstance(it, str) else it
            for it in axes_of(axes)
        ]

    def _about_arrays(self, call: str, /, **arguments: object) -> Any:
        if not self._has_chosen_values:
            self.physical_values()
        return self._request(call, **arguments)

    def _input_axes(self) -> list[InputAxis]:
        return [InputAxis(*it) for it in self._request("selected_axes")]

    def _type_for(self, call: str, dtype: DTypeLike | None, **arguments: object) -> str | None:
        """The type to read an input in, which must hold the fill if any value can be missing."""
        if self._fill is None:
            return _name(dtype)
        own, can_be_missing = self._about_arrays("own_type", **{call: arguments})
        return self._holding_fill(np.dtype(own), dtype).name if can_be_missing else _name(dtype)

    def _holding_fill(self, own: np.dtype[Any], wanted: DTypeLike | None) -> np.dtype[Any]:
        if wanted is None:
            return own if self._fill is None else type_holding(own, self._fill)
        if self._fill is not None and not holds(storable_type(wanted), self._fill):
            raise UsageError(
                f"an array that is read as {_name(wanted)} cannot hold the fill {self._fill}"
            )
        return storable_type(wanted)

    def _input(self, call: str, dtype: DTypeLike | None, **arguments: object) -> Input:
        name = self._type_for(call, dtype, **arguments)
        input = Input(self._about_arrays(call, dtype=name, **arguments), self._seen)
        input._fill = self._fill
        if needs_flags(input.dtype, self._fill) and self.missing(input):
            self._gives_masks |= self._fill is None
        self._inputs.append(input)
        return input

    def _side(
        self, array: Source, axes: Ties | None, dtype: DTypeLike | None, like_signal: bool
    ) -> Array:
        which = {"path": _path(array), "axes": axes, "like_signal": like_signal}
        values: Array = self._about_arrays("side", dtype=_name(dtype), **which)
        if not needs_flags(values.dtype, self._fill):
            return values
        if (flags := self._request("missing_in_side", **which)) is None:
            return values
        self._gives_masks |= self._fill is None
        if (wider := self._holding_fill(values.dtype, dtype)) != values.dtype:
            self.reserve_memory(values.size * wider.itemsize)
            values = values.astype(wider)
            values.flags.writeable = False
        return for_hook(values, flags, self._fill)

    def _output(self, name: str, item: Sequence[int] | None, dtype: DTypeLike) -> Output:
        facts = self._about_arrays("output", name=name, item=item, dtype=_name(dtype))
        shape = None if facts["item"] is None else tuple(facts["item"])
        output = Output(name, storable_type(dtype), shape, facts["number"])
        self._outputs.append(output)
        return output

    def _reduction(
        self, operation: str, name: str, shape: ShapeLike, dtype: np.dtype[Any]
    ) -> Reduction:
        shape = shape_of(shape)
        number = self._request(
            "reduction", operation=operation, name=name, shape=shape, dtype=dtype.name
        )
        self._reductions.append(Reduction(name, dtype, shape, operation, number))
        return self._reductions[-1]

    def _hidden_sum(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> int:
        """Its name is none that a result is likely to have."""
        declared = {"name": f"hidden_{name}", "shape": shape, "dtype": dtype.name}
        number: int = self._request("reduction", operation="sum", **declared)
        self._request("hide", name=declared["name"])
        return number

    def _count_for(self, mean: Reduction, can_lack: bool) -> Reduction:
        shape, dtype = mean.shape if can_lack else (), np.dtype(np.int64)
        count = self._hidden_sum(f"{mean.name}_count", shape, dtype)
        parts = {"sum": mean._number, "count": count, "summary": self._means[mean]._number}
        self._request("mean", dtype=mean.dtype.name, **parts)
        return Reduction(mean.name, dtype, shape, "sum", count)

    def _location(self, operation: str, name: str, shape: ShapeLike, dtype: DTypeLike) -> Location:
        shape, dtype = shape_of(shape), storable_type(dtype)
        number, position_axes = self._about_arrays(
            "location", operation=operation, name=name, shape=shape, dtype=dtype.name
        )
        self._has_locations = True
        return Location(name, dtype, shape, f"arg{operation}", number, position_axes)

    def _noted(self, what: str, measurement: Array) -> Array:
        values, mask = split(measurement, what)
        self._seen.note_values(what, values)
        if mask is not None:
            self._seen.note_values(f"the gaps of {what}", mask)
        return measurement

    def _sparse_position(self, number: int) -> list[int] | None:
        """Of the 1st, 2nd, 4th, ... and the last of the positions that are not masked."""
        position: list[int] | None = self._request("sparse_position", number=number)
        return position

    def _measurement(self, input: Input, position: list[int]) -> Array:
        values: Array = self._request("measurement", input=input._number, position=position).copy()
        if input._flags is None or not needs_flags(input.dtype, input._fill):
            return values
        flags = self._missing_at(input, position)
        # The engine applies `flags=` only to whole units.
        values = for_hook(values, flags, 0)
        return for_hook(values, flags, input._fill)

    def _missing_at(self, input: Input, position: list[int]) -> Array:
        flags = self._request("missing_in_measurement", input=input._number, position=position)
        return np.zeros(input._signal_shape, bool) if flags is None else np.array(flags)

    def _block(self, input: Input, block: Block, edge: str | float) -> Array:
        """As a unit would have it."""
        values = self._around("beside_box", input, block, edge)
        if input._flags is None or not needs_flags(input.dtype, input._fill):
            return values
        flags = self._missing_in_block(input, block, edge)
        return for_hook(np.where(flags, input.dtype.type(0), values), flags, input._fill)

    def _missing_in_block(self, input: Input, block: Block, edge: str | float) -> Array:
        if input._flags is None:
            return np.zeros(self._block(input, block, edge).shape, bool)
        edge = edge if edge in ("reflect", "nearest") else 0
        return self._around("missing_beside_box", input, block, edge)

    def _around(self, call: str, input: Input, block: Block, edge: str | float) -> Array:
        start, shape, lacking = box_within_array(block)
        if (ties := input._facts["ties"]) is not None:
            lacking = [(0, 0) if axis is None else lacking[axis] for axis in ties]
        values = self._request(call, input=input._number, start=start, shape=shape)
        return padded(values.copy(), lacking, edge)

    def _conclude(self) -> Validity:
        """Declares what the results need to show missing values, now that all arrays are known."""
        validity, chosen = self._validity, set(self._validity.marked)
        validity.expects_masks |= self._gives_masks
        validity.main = self._inputs[0] if self._inputs else None
        differs = self._gives_masks
        for output in self._outputs:
            is_float = output.dtype.kind in "fc"
            has_mark = is_float or output.dtype.kind != "b" and isinstance(output, Output)
            is_wanted = output.name in chosen or validity.expects_masks
            validity.marked.discard(output.name)
            if has_mark and is_wanted and output.name not in self._never_marked:
                validity.marked.add(output.name)
                Description(self, output.name)._add("marks_missing")
                differs |= not is_float
        leaves_out = validity.expects_masks or self._request("has_missing_values")
        for reduction in self._reductions:
            if (source := self._row_sources.get(reduction)) is not None:
                is_affected = source._facts["can_be_missing"]
            else:
                is_affected = leaves_out or reduction.name in chosen
            differs |= is_affected
            if reduction in self._means:
                validity.counts[reduction] = self._count_for(reduction, is_affected)
            elif is_affected and reduction._operation != "sum":
                number = self._request("track_seen", reduction=reduction._number)
                seen = Reduction(reduction.name, np.dtype(bool), reduction.shape, "max", number)
                validity.seen[reduction] = seen
        differs |= self._has_locations and (validity.expects_masks or bool(chosen))
        # All passes must read alike, whichever results each of them has.
        if leaves_out if self._takes_passes else differs:
            self._request("leaves_out_missing")
        return validity


class Description:
    """Adds to what the files say about one result. Each method returns it, so calls can be chained.

    Axes are counted within the shape that the result was declared with.
    """

    def __init__(self, plan: Plan, name: str) -> None:
        self._plan, self._name = plan, name

    def units(self, units: str) -> Self:
        """The units of the values, such as "counts"."""
        return self._add("units", units=units)

    def units_like_input(self) -> Self:
        """The values have the input's units, if it states any."""
        return self._add("units_like_input")

    def long_name(self, long_name: str) -> Self:
        """A title for plots."""
        return self._add("long_name", long_name=long_name)

    def marks_missing(self) -> Self:
        """Says that the hook may give it masked values. That goes without saying if an input is a
        masked array, or the process uses `numpy.ma`. An output of integers then keeps its largest
        value for those."""
        self._plan._validity.marked.add(self._name)
        return self

    def axis(
        self,
        axis: int,
        name: str,
        values: ArrayLike | None = None,
        units: str | None = None,
        labels: Iterable[object] | None = None,
    ) -> Self:
        """Names an axis, with a number or a label for each of its indices."""
        bits = None if values is None else np.array(values, "f8").ravel().view("u8").tolist()
        texts = None if labels is None else [str(label) for label in labels]
        return self._add("axis", axis=axis, name=name, units=units, values=bits, labels=texts)

    def axis_like_signal(self, axis: int, signal_axis: int | str) -> Self:
        """Says that `axis` is the signal axis of that name, or of that number among those."""
        if isinstance(signal_axis, str):
            return self.axis_like_input(axis, signal_axis)
        return self._add("axis_like_signal", axis=axis, signal_axis=signal_axis)

    def axis_like_input(self, axis: int, input_axis: int | str) -> Self:
        """Says that `axis` is that axis of `Input.shape`."""
        return self._add("axis_like_input", axis=axis, input_axis=self._plan.axis(input_axis))

    def axis_like_binned_signal(self, axis: int, signal_axis: int, factor: int) -> Self:
        """As `axis_like_signal`, where each index of `axis` stands for `factor` elements of that
        signal axis. Elements at the end that fill no bin are dropped."""
        return self._add(
            "axis_like_binned_signal", axis=axis, signal_axis=signal_axis, factor=factor
        )

    def axes_like_signal(self) -> Self:
        """Says that the last axes are the input's signal axes."""
        return self._add("axes_like_signal")

    def _add(self, detail: str, /, **arguments: object) -> Self:
        self._plan._request("describe", name=self._name, detail={detail: arguments})
        return self


def _name(dtype: DTypeLike | None) -> str | None:
    return None if dtype is None else storable_type(dtype).name


def _path(array: Source) -> str:
    from ._lists import lasting_name, listed_names
    from ._stored_names import stored_name

    if names := listed_names(array):
        return lasting_name(names)
    if (name := stored_name(array)) is None:
        raise UsageError("a plan takes arrays in files; make an array in memory a field instead")
    return name
