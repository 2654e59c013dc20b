"""A ragged result as what a function gets.

The engine is given the number of each position, with the result's axes and with those left out that
are not done. So it selects, masks and aligns them as it would any array, and a worker then reads
the rows of the numbers that it gets.
"""

import json
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native, _trials
from ._errors import RefusedError, UsageError
from ._stand_ins import stamps_of
from ._values import Array, Shape

if TYPE_CHECKING:
    from ._described import Described
    from ._result_arrays import RaggedArray

# A reader keeps where each position's rows end, and some chunks. Those of a job that is not
# finished it reads a unit at a time.
_CACHE_BYTES, _UNIT_BYTES = 4 << 20, 16 << 20


@dataclass(eq=False)
class RaggedRows:
    """What a worker needs to read them."""

    output: Path
    # Among the output's ragged results.
    number: int
    version: str
    position_shape: Shape
    dtype: np.dtype[Any]
    row_shape: Shape
    most_rows: int
    can_be_missing: bool
    reader_bytes: int
    # The counts of an earlier stage of a chain, which alone say what was not done there.
    counts: str | None

    @classmethod
    def of(cls, ragged: "RaggedArray") -> "RaggedRows":
        from ._flat_copy import piece_keys

        result, counts = ragged._result, ragged.counts
        result._stored.check_is_current()
        pieces = (counts[key] for key in piece_keys(counts.shape, counts.dtype.itemsize))
        return cls(
            result.path,
            ragged._number,
            _version(result.path, result._facts),
            ragged.shape,
            ragged.dtype,
            ragged.row_shape,
            max(int(np.asarray(it).max(initial=0)) for it in pieces),
            ragged._exists() and ragged.rows._can_be_missing,
            8 * ragged.size + _CACHE_BYTES if ragged._exists() else _UNIT_BYTES,
            None if counts._is_computed_in_units() else counts._shardwise_name(),
        )

    @cached_property
    def _stored(self) -> _native.Results:
        stored = _native.Results(self.output)
        if _version(self.output, json.loads(stored.description())) != self.version:
            raise RefusedError(f"{self.output} has changed since its rows were given to this job")
        return stored

    def open(self) -> None:
        """A position that fails for this reason would pass for the function's fault."""
        _ = self._stored

    def at(self, number: int) -> Array:
        position = []
        for length in reversed(self.position_shape):
            number, index = divmod(number, length)
            position.append(index)
        stored = bytearray(self._stored.rows_at(self.number, position[::-1]))
        return np.frombuffer(stored, self.dtype).reshape(-1, *self.row_shape)


@dataclass(eq=False)
class PositionNumbers:
    """The array that the engine is given."""

    ragged: "RaggedArray"
    rows: RaggedRows

    def check_outlives_call(self) -> None:
        if _trials.is_of_trial(self.rows.output):
            raise UsageError("a submitted job reads ragged rows later, so theirs needs an output")

    def _described(self) -> "Described":
        """Its attributes make it another array once the rows have changed."""
        counts, size = self.ragged.counts._described(), self.ragged.size
        numbers = np.arange(size, dtype=np.min_scalar_type(size)).reshape(self.ragged.shape)
        return replace(
            counts,
            dtype=numbers.dtype,
            read=numbers.__getitem__,
            attributes={**counts.attributes, "rows": f"{self.rows.number} of {self.rows.version}"},
            copy_bytes=numbers.nbytes,
        )


def _version(output: Path, facts: Any) -> str:
    stamps = stamps_of(str(output)) if os.path.exists(output) else []
    return _native.digest(json.dumps([facts["generation"], stamps]).encode())
