"""What one unit adds to the reductions. A missing value adds to none of them."""

from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np

from . import _native
from ._errors import HookError
from ._handles import Location, Reduction
from ._missing import HOW_TO_ANNOUNCE, Split, Validity
from ._values import Array, bytes_of, bytes_to_store, flat

NO_ROW = -1
# Those of a contribution and of what is added to it. No such integers can make a sum overflow.
_NATIVE_TYPES = {"f8f8", "f8f4", "f4f4", "u8u1", "u8u2", "u8u4", "i8i2", "i8i4"}


class Contributions:
    # For each row, which group it adds to, where one call serves several.
    parts: Array | None = None

    def __init__(self, validity: Validity, skips_nan: bool) -> None:
        self._validity = validity
        # An input can have missing values, so a NaN is one.
        self.skips_nan = skips_nan
        self.so_far: dict[Reduction, Array] = {}
        # The best values so far, and the row of each.
        self.offers: dict[Location, tuple[Array, Array]] = {}
        # For a mean, how many values it has had, and how often each element was left out of those.
        self.samples: defaultdict[Reduction, int] = defaultdict(int)
        self._left_out: dict[Reduction, Array] = {}
        self._has_had_absent = False
        self._additions: defaultdict[Reduction, int] = defaultdict(int)
        # The elements that were left out, where plain arithmetic may have spread a missing value.
        self._spread: dict[Reduction, Array] = {}

    def add(self, reduction: Reduction, given: Split, may_have_spread: bool = False) -> None:
        """NumPy's reductions leave out what is masked, but in place a mask spreads as NaN does."""
        values, absent = given
        if absent is None and self._has_added_natively(reduction, values):
            return
        if absent is None and not (self.skips_nan or self._validity.seen or may_have_spread):
            return self._combine(reduction, values)
        self._additions[reduction] += 1
        nans = self._nans(values)
        absent = _either(absent, nans)
        if (spread := absent if may_have_spread else nans) is not None:
            so_far = self._spread.get(reduction, False)
            self._spread[reduction] = np.asarray(spread | so_far, order="C")
        seen = self._validity.seen.get(reduction)
        if seen is not None:
            self._combine(
                seen, np.ones(seen.shape, bool) if absent is None else np.asarray(~absent)
            )
        elif absent is not None and reduction._operation != "sum":
            raise HookError(
                f"'{reduction.name}' is masked, which setup could not foresee; {HOW_TO_ANNOUNCE}"
            )
        if absent is not None and (nans is not None or reduction._operation != "sum"):
            values = values.astype(reduction.dtype)
            np.copyto(values, identity(reduction._operation, reduction.dtype), where=absent)
        self._combine(reduction, values)

    def of_row(self, row: int) -> "Contributions":
        """Those that this row adds to."""
        return self

    def add_to_mean(self, mean: Reduction, by_row: Split, first_row: int = 0) -> None:
        """Each row is one value of the mean."""
        values, absent = self._without_missing(mean, by_row)
        if absent is not None:
            counts = absent.sum(0) if len(values) > 1 else absent[0]
            np.add(self.left_out(mean), counts, out=self.left_out(mean))
        self.samples[mean] += len(values)
        total = values[0, ...] if len(values) == 1 else np.asarray(values.sum(0, mean.dtype))
        if mean in self.so_far:
            np.add(self.so_far[mean], total, out=self.so_far[mean])
        else:
            self.so_far[mean] = total.astype(mean.dtype, order="C")

    def _without_missing(self, mean: Reduction, given: Split) -> Split:
        values, absent = given
        if (absent := _either(absent, self._nans(values))) is None:
            return given
        if self._validity.counts[mean].shape != mean.shape:
            raise HookError(
                f"'{mean.name}' is masked, which setup could not foresee; {HOW_TO_ANNOUNCE}"
            )
        return np.where(absent, values.dtype.type(0), values), absent

    def left_out(self, mean: Reduction) -> Array:
        """How many of the values that each element has had were missing."""
        if mean not in self._left_out:
            self._left_out[mean] = np.zeros(np.shape(self.so_far.get(mean, 0)) or mean.shape, "i8")
        return self._left_out[mean]

    def _has_added_natively(self, reduction: Reduction, values: Array) -> bool:
        """Large arrays of the usual types take one pass there, and several in NumPy."""
        if values.size <= _native.MOST_COLLECTED_ELEMENTS or not values.dtype.isnative:
            return False
        types, seen = reduction.dtype.str[1:] + values.dtype.str[1:], self._validity.seen
        # A NaN that is left out of an extreme must be noted, or refused.
        is_unforeseen = self.skips_nan and reduction._operation != "sum" and reduction not in seen
        is_itself = np.may_share_memory(values, self.so_far.get(reduction, ()))
        if types not in _NATIVE_TYPES or is_unforeseen or is_itself:
            return False
        if is_first := reduction not in self.so_far:
            self.so_far[reduction] = np.empty(reduction.shape, reduction.dtype)
        addition = {"operation": reduction._operation, "is_first": is_first}
        addition |= {"so_far": flat(self.so_far[reduction]), "values": flat(values)}
        addition |= {"gaps": None, "seen": None}
        if self.skips_nan:
            addition["gaps"] = _flags(self._spread, reduction)
        if reduction in seen:
            addition["seen"] = _flags(self.so_far, seen[reduction])
        _native.combine(types, addition)
        self._additions[reduction] += 1
        return True

    def count_collected(self, rows: int) -> None:
        """So many rows were added to every reduction, each by itself, without `add`."""
        for reduction in self.so_far:
            self._additions[reduction] += rows
        for mean in self.samples:
            self.samples[mean] += rows

    def offer(self, location: Location, first: int, by_row: Split) -> None:
        """`by_row` has the values of one row after another, from row `first` on."""
        values, absent = by_row
        is_max = location._operation == "argmax"
        if self.skips_nan:
            absent = _either(absent, self._nans(values))
        if len(values) == 1:
            rows = np.full(values.shape, first, np.int64)
        else:
            if absent is not None:
                values = np.where(absent, identity(location._operation[3:], values.dtype), values)
            places = (np.argmax if is_max else np.argmin)(values, axis=0, keepdims=True)
            if absent is not None:
                # A missing value has come first only if no valid one is any better.
                has_won = np.take_along_axis(absent, places, 0)
                places = np.where(has_won, np.argmin(absent, axis=0, keepdims=True), places)
                absent = np.asarray(absent.all(0, keepdims=True))
            values, rows = np.take_along_axis(values, places, 0), places.astype(np.int64) + first
        if absent is not None:
            rows[absent], self._has_had_absent = NO_ROW, True
        if location not in self.offers:
            self.offers[location] = (values.copy(), rows)
            return
        best, best_rows = self.offers[location]
        is_nan, was_nan = values != values, best != best
        wins = (values > best if is_max else values < best) | is_nan & ~was_nan
        wins |= ((values == best) | is_nan & was_nan) & (rows < best_rows)
        if self._has_had_absent:
            wins = (wins | (best_rows == NO_ROW)) & (rows != NO_ROW)
        np.copyto(best, values, where=wins)
        np.copyto(best_rows, rows, where=wins)

    def has_left_out_any(self) -> bool:
        if self._spread:
            self._spread = {it: spread for it, spread in self._spread.items() if spread.any()}
        return bool(self._spread)

    def has_added_each_of(self, rows: int) -> bool:
        """Whether so many rows were added one by one, to all that has left out anything."""
        return all(self._additions[reduction] == rows for reduction in self._spread)

    def may_have_lost_rows(self, gaps: Array, rows: int) -> bool:
        """In `frames.sum(0)` one row's NaN takes the valid values of the others with it. That is
        ruled out if each of the `rows` was added by itself, or all have `gaps` at that element."""
        shared = gaps.all(0)
        return any(
            self._additions[reduction] != rows
            and (spread.shape != shared.shape or (spread & ~shared).any())
            for reduction, spread in self._spread.items()
        )

    def check_block(self, gaps: Array) -> None:
        """A block has no rows to take one by one, so what its `gaps` have spread to is refused."""
        for reduction, spread in self._spread.items():
            for axes in combinations(range(gaps.ndim), max(gaps.ndim - spread.ndim, 0)):
                if np.array_equal(gaps.any(axes), spread) and (spread & ~gaps.all(axes)).any():
                    raise HookError(
                        f"'{reduction.name}' is NaN where only some of the block's values are "
                        f"missing. Leave those out, as with numpy.nan{reduction._operation}"
                    )

    def for_engine(self) -> dict[str, object]:
        for mean, samples in self.samples.items():
            count = self._validity.counts[mean]
            self.so_far[count] = np.full(count.shape, samples, np.int64)
            self.so_far[count] -= self._left_out.get(mean, 0)
        contributions = [
            (it._number, it.name, bytes_to_store(values)) for it, values in self.so_far.items()
        ]
        offers = [
            (it._number, bytes_to_store(values), bytes_to_store(rows))
            for it, (values, rows) in self.offers.items()
        ]
        return {"contributions": contributions, "offers": offers}

    def _nans(self, values: Array) -> Array | None:
        if not self.skips_nan or values.dtype.kind not in "fc":
            return None
        nans = np.asarray(np.isnan(values))
        return nans if nans.any() else None

    def _combine(self, reduction: Reduction, values: Array) -> None:
        so_far = self.so_far.get(reduction)
        if so_far is None:
            self.so_far[reduction] = values.astype(reduction.dtype, order="C")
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


def identity(operation: str, dtype: np.dtype[Any]) -> Array:
    """The value that changes no sum, or that all others beat."""
    if operation in ("sum", "mean"):
        return np.zeros((), dtype)
    if dtype.kind in "iu":
        ends: tuple[complex, complex] = (np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif dtype.kind == "b":
        ends = (False, True)
    else:
        top = complex(np.inf, np.inf) if dtype.kind == "c" else np.inf
        ends = (-top, top)
    return np.array(ends[operation == "min"], dtype)


def _flags(flags: dict[Reduction, Array], reduction: Reduction) -> Array:
    """A reduction's entry, as bytes to write to. It starts as all false."""
    if reduction not in flags:
        flags[reduction] = np.zeros(reduction.shape, bool)
    return bytes_of(flags[reduction])


def _either(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else np.asarray(first | second)
