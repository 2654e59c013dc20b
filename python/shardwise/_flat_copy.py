"""An array's values in an NPY file, with a marker in place of those that are missing."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from . import _native
from ._copy_folders import CopyFolder
from ._described import Described
from ._errors import Error, InputError, UsageError
from ._values import Array, Shape, bytes_of, has_masked, is_storable

_PIECE_BYTES = 16 << 20
# How many values one look through the file tries as the marker.
_CANDIDATES = 1 << 24


def leading_box(shape: Shape, size: int, limit: int) -> Shape:
    """The shape of the longest run in C order that takes at most `limit` bytes."""
    if size * math.prod(shape) <= limit:
        return shape
    axis = next(it for it in range(len(shape)) if size * math.prod(shape[it + 1 :]) <= limit)
    return (*[1] * axis, limit // (size * math.prod(shape[axis + 1 :])), *shape[axis + 1 :])


def piece_keys(shape: Shape, size: int) -> Iterator[Any]:
    """Indices that take an array in C order, a few megabytes at a time."""
    box = leading_box(shape, size, _PIECE_BYTES)
    if box == shape:
        yield ...
        return
    axis = max(it for it in range(len(shape)) if box[it] != shape[it])
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], box[axis]):
            yield (*outer, slice(start, start + box[axis]))


class FlatCopy(ExitStack):
    """Writes the file at `path`, in `folder`. Without one it only finds the digest."""

    dtype: np.dtype[Any]
    digest: str
    # Where the values start in the file.
    offset = 0
    # What stands for a missing element in the file. No valid one is equal to it.
    marker: float | None = None

    def __init__(self, array: Described, folder: CopyFolder | None) -> None:
        super().__init__()
        self._array, self._folder = array, folder
        self.path = os.path.join(folder.path, "draft") if folder else ""
        # For each piece, its length and whether any of it is missing. Those have a mask in a file.
        self._pieces: list[tuple[int, bool]] = []

    @property
    def has_missing(self) -> bool:
        return any(has_mask for _, has_mask in self._pieces)

    def write(self) -> None:
        _check_type(self._array.dtype)
        wider = self._write_as(None)
        while wider is not None:
            wider = self._write_as(wider)
        if self._folder and self.has_missing:
            self._mark(self._folder)

    def _write_as(self, dtype: np.dtype[Any] | None) -> np.dtype[Any] | None:
        """By default in the type of the first piece. Returns a wider one if a piece needs it."""
        digests: list[str] = []
        self._pieces = []
        with self._folder.create(self.path) if self._folder else open(os.devnull, "wb") as file:
            for key in piece_keys(self._array.shape, self._array.dtype.itemsize):
                piece = self._piece(key)
                if not digests:
                    self.dtype = piece.dtype if dtype is None else dtype
                    digests.append(self._write_header(file))
                    if self._folder:
                        size = math.prod(self._array.shape) * self.dtype.itemsize
                        self._folder.make_room(file, size)
                if not np.can_cast(piece.dtype, self.dtype):
                    return np.result_type(piece.dtype, self.dtype)
                values, has_mask = np.asarray(piece, self.dtype), has_masked(piece)
                if has_mask:
                    mask = np.ma.getmaskarray(piece)
                    values = np.where(mask, first_marker(self.dtype), values).astype(self.dtype)
                    digests.append(self._keep_mask(mask))
                descriptor = file.fileno() if self._folder else None
                digests.append(_native.append_and_digest(descriptor, bytes_of(values).data))
                self._pieces.append((values.size, has_mask))
        self.digest = _native.digest(" ".join(digests).encode())
        return None

    def _piece(self, key: Any) -> Array:
        try:
            piece = self._array.read(key)
        except Error:
            raise
        except Exception as error:
            raise InputError(f"cannot read an array of the job: {error}") from error
        _check_type(piece.dtype)
        if piece.shape != (shape := np.broadcast_to(0, self._array.shape)[key].shape):
            raise InputError(f"an array gave a part of shape {piece.shape}, in place of {shape}")
        return piece

    def _write_header(self, file: Any) -> str:
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": self._array.shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.flush()
        self.offset = file.tell()
        return str(header)

    def _keep_mask(self, mask: Array) -> str:
        bits = np.packbits(mask.ravel()).tobytes()
        if self._folder:
            if not self.has_missing:
                self._masks = self.enter_context(self._folder.create(f"{self.path}.masks"))
                os.remove(f"{self.path}.masks")
            self._masks.write(bits)
        return f"mask {_native.digest(bits)}"

    def _written(self) -> Iterator[tuple[Array, Array]]:
        """Each piece of the file, and where it is missing."""
        self._masks.seek(0)
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            for length, has_mask in self._pieces:
                mask = np.zeros(length, bool)
                if has_mask:
                    bits = np.frombuffer(self._masks.read(-(-length // 8)), np.uint8)
                    mask = np.unpackbits(bits, count=length).view(bool)
                yield np.frombuffer(file.read(length * self.dtype.itemsize), self.dtype), mask

    def _valid(self) -> Iterator[Array]:
        return (values[~mask] for values, mask in self._written())

    def _mark(self, folder: CopyFolder) -> None:
        first = first_marker(self.dtype)
        is_taken = self.dtype.kind == "b" or any(
            (np.isnan(it) if self.dtype.kind in "fc" else it == first).any() for it in self._valid()
        )
        if not is_taken:
            self.marker = first.real.item()
            return
        dtype, marker = self.dtype, self._unused()
        if marker is None:
            is_bool = dtype.kind == "b"
            dtype = np.dtype("u1" if is_bool else f"{dtype.kind}{2 * dtype.itemsize}")
            marker = (np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)).max
        self.marker = np.asarray(marker).item()
        with folder.create(f"{self.path}.marked") as file:
            for values, mask in self._written():
                marked = values.astype(dtype)
                marked[mask] = marker
                file.write(bytes_of(marked).data)
        os.replace(file.name, self.path)
        self.dtype, self.offset = dtype, 0

    def _unused(self) -> Any:
        """The greatest number that no valid element is. It is never 0, which a mask would heed."""
        if self.dtype.kind == "b":
            return None
        real = np.empty(0, self.dtype).real.dtype.newbyteorder("=")
        is_float, bits = real.kind == "f", np.dtype(f"u{real.itemsize}")
        # Positive numbers are in the order of their bits, floats too.
        greatest = np.array((np.finfo(real) if is_float else np.iinfo(real)).max, real)
        for top in range(int(greatest.view(bits)), 0, -_CANDIDATES):
            is_free = np.ones(min(top, _CANDIDATES), bool)
            for values in self._valid():
                below = bits.type(top) - values.real.astype(real).view(bits)
                is_free[below[below < bits.type(len(is_free))]] = False
            if is_free.any():
                return np.array(top - int(is_free.argmax()), bits).view(real)
        return None


def _check_type(dtype: np.dtype[Any]) -> None:
    if not is_storable(dtype):
        raise UsageError(f"an input is a path or an array of numbers, not one of {dtype}")


def first_marker(dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu":
        return np.array(np.iinfo(dtype).max, dtype)
    return np.array(np.nan).astype(dtype)
