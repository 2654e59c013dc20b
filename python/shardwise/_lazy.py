"""A lazy array that each worker reads for its own units."""

import json
import math
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from . import _native, _reopening
from ._described import Described, as_numpy
from ._errors import Error, InputError, RefusedError, brief
from ._flat_copy import first_marker, leading_box
from ._lazy_reads import MUST_BE_COPIED
from ._reach import Reach, loads
from ._stand_ins import stamps_of
from ._values import Array, Shape, bytes_of, has_masked, is_storable

# What stands for a chunk where an array has none, and the most that is asked of it at once.
_CHUNK_BYTES, _PIECE_BYTES = 1 << 20, 4 << 20
# The copies of a piece that a library is taken to make, as it decodes, unpacks and masks it.
_COPIES = 4
# A larger block is read in parts, where it can be.
_LARGEST_BLOCK_BYTES = 32 << 20
_SECONDS_BEFORE_RETRIES = (0.2, 1.0)


@dataclass(eq=False)
class LazyArray:
    # It takes a tuple of slices.
    source: Any
    shape: Shape
    dtype: np.dtype[Any]
    chunk: Shape
    is_remote: bool = False
    # What stands for a masked element. With NaN, every NaN is missing.
    marker: float | None = None
    name: str = ""
    # The first chunk as the caller has read it, until this process has read the same.
    unchecked: str | None = None
    # What servers said of their files when the job was asked for.
    versions: str = ""
    # Why this process has no `source`.
    problem: str | None = None

    def packed(self, reach: Reach) -> tuple["LazyArray", bytes]:
        return replace(self, source=None), reach.dumps(self.source, reduce=_reopening.reduce)

    def with_source(self, packed: bytes) -> "LazyArray":
        try:
            return replace(self, source=loads(packed))
        except Exception as error:
            return replace(self, problem=brief(error))

    def raw(self, key: tuple[slice, ...]) -> Array:
        """A server that fails is asked again."""
        for wait in _SECONDS_BEFORE_RETRIES if self.is_remote else ():
            with suppress(Exception):
                return self._raw(key)
            time.sleep(wait)
        try:
            return self._raw(key)
        except Error:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            box = ", ".join(f"{it.start}:{it.stop}" for it in key)
            raise InputError(f"cannot read [{box}] of a lazy array: {cause}") from error

    def _raw(self, key: tuple[slice, ...]) -> Array:
        # Not every library takes a step.
        plain = tuple(it if it.step > 1 else slice(it.start, it.stop) for it in key)
        part = as_numpy(self.source[plain])
        if part.shape != (shape := tuple(len(range(it.start, it.stop, it.step)) for it in key)):
            raise InputError(f"an array gave a part of shape {part.shape}, in place of {shape}")
        return part

    def bytes_at(self, key: tuple[slice, ...]) -> Array:
        if self.problem:
            raise _misfit(f"cannot be sent to a worker ({self.problem})")
        _reopening.release_pages()
        self._check_first_chunk()
        part = self.raw(key)
        if not np.can_cast(part.dtype, self.dtype):
            raise _misfit(f"gave {part.dtype} after {self.dtype}")
        values, is_masked = np.asarray(part, self.dtype), has_masked(part)
        if self.marker is None and is_masked:
            raise _misfit("has turned out to be masked")
        if self.marker is not None and not math.isnan(self.marker):
            is_marker = values == self.marker
            if (is_marker & ~np.ma.getmaskarray(part) if is_masked else is_marker).any():
                raise _misfit(f"has {self.marker} as a valid value")
        if is_masked:
            values = np.where(np.ma.getmaskarray(part), self.dtype.type(self.marker), values)
        return bytes_of(values)

    def _check_first_chunk(self) -> None:
        """Its code may rely on something that only the caller's process has."""
        if self.unchecked is not None:
            try:
                is_same = _digest(self.first_chunk()) == self.unchecked
            except InputError as error:
                raise _misfit(f"cannot be read by a worker ({error})") from error
            if not is_same:
                raise _misfit("gives other values each time, or in a worker")
            self.unchecked = None

    def check_versions(self) -> None:
        """For a job that has waited in a queue."""
        from ._lazy_origin import Origin

        if (
            self.is_remote
            and not self.problem
            and Origin(self.source).versions()[0] != self.versions
        ):
            raise RefusedError("a remote array has changed since the job was submitted")

    def first_chunk(self) -> Array:
        return self.raw(tuple(slice(0, length, 1) for length in self.chunk))

    def forget(self) -> None:
        """The next reading then uses no block that an earlier one has computed."""
        getattr(self.source, "_shardwise_forget", lambda: None)()

    def is_unsteady(self) -> bool:
        """Whether it gives other values at each reading."""
        with suppress(Error):
            before = _digest(self.first_chunk())
            self.forget()
            return _digest(self.first_chunk()) != before
        return False

    def piece(self) -> Shape:
        counts = tuple(-(-n // step) for n, step in zip(self.shape, self.chunk, strict=True))
        size = min(math.prod(self.chunk) * self.dtype.itemsize, _PIECE_BYTES)
        chunks = leading_box(counts, size, _PIECE_BYTES)
        return tuple(count * step for count, step in zip(chunks, self.chunk, strict=True))

    def pieces(self) -> Iterator[Array]:
        """All its values."""
        shape, piece = self.shape, self.piece()
        starts = (range(0, length, step) for length, step in zip(shape, piece, strict=True))
        for corner in product(*starts):
            places = zip(corner, piece, shape, strict=True)
            yield self.raw(tuple(slice(at, min(at + step, end), 1) for at, step, end in places))

    def working_bytes(self) -> int:
        own: int = getattr(self.source, "working_bytes", 0)
        copies = 1 if own and not getattr(self.source, "are_slices", False) else _COPIES
        return own + copies * math.prod(self.piece()) * self.dtype.itemsize


def _misfit(what: str) -> RefusedError:
    return RefusedError(f"a lazy array {what}, {MUST_BE_COPIED}")


def _digest(part: Array) -> str:
    values = np.ma.filled(part, 0) if has_masked(part) else np.asarray(part)
    mask = np.ma.getmaskarray(part).tobytes() if has_masked(part) else b""
    return _native.digest(bytes_of(values).data) + _native.digest(mask)


@dataclass(eq=False)
class Surveyed:
    array: LazyArray
    # It stands for how the array is built. The engine compares its files, and the values it reads.
    digest: str
    files: list[str]
    has_own_code: bool
    # Those of the user's modules that its code names.
    globals: dict[tuple[str, str], object]

    def read_through(self) -> None:
        deque(self.array.pieces(), maxlen=0)


def survey(described: Described, counts_files: bool) -> Surveyed | None:
    """`None` for an array that must be copied."""
    from ._lazy_origin import Origin, WithoutPlaces

    source, shape, dtype = described.lazy, described.shape, described.dtype.newbyteorder("=")
    if source is None or not shape or 0 in shape or not is_storable(dtype):
        return None
    is_dask = hasattr(source, "__dask_graph__") and hasattr(source, "numblocks")
    try:
        if is_dask:
            from ._dask_blocks import DaskBlocks

            # Its pickle would be a copy too.
            if (source := DaskBlocks(source)).is_in_memory:
                return None
        structure, origin = source.canonical() if is_dask else source, Origin(source)
        # What own code notes as it is read must not make it another array for the next call. The
        # copy of a remote array is the one that doubts its server.
        if origin.has_own_code and not is_dask or origin.is_remote:
            source = origin.copy()
    except Exception:
        return None
    array = LazyArray(source, shape, dtype, _chunk(described, source), origin.is_remote)
    array.versions, are_versions_telling = origin.versions()
    is_known = (origin.files or are_versions_telling) and not origin.has_own_code
    stamps = {path: _stamp(path) for path in origin.files}
    can_be_masked = described.can_be_masked or is_dask and source.is_masked
    # Only a slice shows the type that a packed variable gives, or what own code does.
    if not (is_known and (is_dask or origin.is_remote)):
        if not is_storable((first := array.first_chunk()).dtype):
            return None
        array.dtype, array.unchecked = np.result_type(first.dtype), _digest(first)
        can_be_masked = can_be_masked or has_masked(first)
    if array.dtype.kind in "fc" and described.has_missing_nan:
        array.marker = math.nan
    elif can_be_masked and array.dtype.kind == "b":
        return None
    elif can_be_masked:
        is_float = array.dtype.kind in "fc"
        array.marker = (np.finfo(array.dtype).max if is_float else first_marker(array.dtype)).item()
    # A file that reading changes is a log or a cache.
    origin.files = {path for path, stamp in stamps.items() if _stamp(path) == stamp}
    fingerprint, files = WithoutPlaces(origin.files), origin.outermost_files()
    facts = [fingerprint.of(structure), array.versions, shape, array.chunk]
    facts += [array.dtype.name, repr(array.marker), *map(stamps_of, files if counts_files else ())]
    digest = _native.digest(json.dumps(facts).encode())
    return Surveyed(array, digest, files, origin.has_own_code, fingerprint.globals)


def _stamp(path: str) -> tuple[int, int]:
    found = os.stat(path)
    return found.st_size, found.st_mtime_ns


def _chunk(described: Described, source: Any) -> Shape:
    shape, size, chunk = described.shape, described.dtype.itemsize, described.chunk
    if hasattr(source, "are_slices"):
        if not source.are_slices or math.prod(source.block) * size <= _LARGEST_BLOCK_BYTES:
            return tuple(source.block)
        shape = source.block
    chunk = chunk or leading_box(shape, size, _CHUNK_BYTES)
    return tuple(max(1, min(step, length)) for step, length in zip(chunk, shape, strict=True))
