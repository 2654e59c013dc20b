"""The large arrays in a hook's pickle, which all workers map from one copy in shared memory.

A worker's mapping is private, so what its hook writes there stays with that worker.
"""

import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal

import numpy as np

from . import _native
from ._copy_folders import memory_file, public_name
from ._flat_copy import piece_keys
from ._pickling import array_reducers
from ._values import Array, Shape, bytes_of, masked_class

# A pickle with few arrays keeps them, and so is the same from one call to the next.
_MOST_PICKLED_BYTES = 1 << 20
_LEAST_BYTES = 4 << 10
_ALIGNMENT = 64

# The name that opens a file, and a word that no other file has had under that name.
_FileName = tuple[str, bytes]
_mappings = weakref.WeakValueDictionary[_FileName, mmap.mmap]()


class _ArrayFile:
    def __init__(self) -> None:
        self.file: BinaryIO | None = None
        self._word = os.urandom(8)
        # Each array is kept with its place, so that no other can take its address.
        self._places: dict[object, tuple[Array, int]] = {}

    def arguments_to_map(self, array: Array) -> tuple[Any, ...]:
        order = "F" if array.flags.fnc else "C"
        place = self._place_of(np.asarray(array.T if order == "F" else array))
        return *place, array.shape, array.dtype, order, array.flags.writeable

    def _place_of(self, array: Array) -> tuple[_FileName, int]:
        """Copies it in C order, unless it is there already."""
        self.file = file = self.file or open(memory_file("shardwise-arguments"), "wb")
        key = array.ctypes.data, array.shape, array.strides, array.dtype
        if key not in self._places:
            # One that is shared has its own pages, which can be put back after a write.
            alignment = _ALIGNMENT if array.nbytes < _LEAST_BYTES else mmap.PAGESIZE
            file.write(bytes(-file.tell() % alignment))
            start = file.tell()
            _native.reserve_huge_pages(file.fileno(), start, array.nbytes)
            is_whole = array.flags.c_contiguous
            for piece in [...] if is_whole else piece_keys(array.shape, array.itemsize):
                file.write(bytes_of(array[piece]).data)
            file.flush()
            self._places[key] = array, start
        return (public_name(file.fileno()), self._word), self._places[key][1]


class _ArrayReducer:
    """For one pickle. It gives `None` for a value that is to be pickled as usual."""

    def __init__(self, arrays: _ArrayFile) -> None:
        self._arrays, self._bytes_met = arrays, 0

    def __call__(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        if kind not in (np.ndarray, np.memmap, masked_class()) or value.dtype.hasobject:
            return None
        self._bytes_met += value.nbytes
        if value.nbytes < _LEAST_BYTES or self._bytes_met <= _MOST_PICKLED_BYTES:
            return None
        if kind is masked_class():
            mask = None if value.mask is np.ma.nomask else value.mask
            return masked, (value.data, mask, value._fill_value, value.hardmask)
        return _mapped, self._arrays.arguments_to_map(value)


@contextmanager
def sharing_arguments() -> Iterator[None]:
    """What this thread pickles meanwhile can be loaded only meanwhile, and on this node."""
    arrays = _ArrayFile()
    token = array_reducers.set(lambda: _ArrayReducer(arrays))
    try:
        yield
    finally:
        array_reducers.reset(token)
        if arrays.file:
            arrays.file.close()


def mapping_of(array: Any) -> mmap.mmap | None:
    """That of the call's shared memory in which a contiguous array lies, if it does."""
    base: Any = array.base.base if isinstance(array.base, np.ndarray) else array.base
    is_mapped = array.flags.forc and any(base is it for it in list(_mappings.values()))
    return base if is_mapped else None


def private_copies(arrays: list[Array]) -> tuple[mmap.mmap, list[Array]]:
    """They lie in a mapping as a worker's do."""
    copies = _ArrayFile()
    places = [copies.arguments_to_map(it) for it in arrays]
    assert copies.file
    with copies.file as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    # No other rank has these, so the memory plan must find them resident.
    memory[:: mmap.PAGESIZE]
    return memory, [
        np.ndarray(shape, dtype, memory, start, order=order)
        for _, start, shape, dtype, order, _ in places
    ]


def _mapped(
    name: _FileName,
    start: int,
    shape: Shape,
    dtype: np.dtype[Any],
    order: Literal["C", "F"],
    is_writable: bool,
) -> Array:
    memory = _mappings.get(name)
    if memory is None or len(memory) <= start:
        with open(name[0], "rb") as file:
            memory = _mappings[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        _native.count_mapped(len(memory))
        weakref.finalize(memory, _native.count_mapped, -len(memory))
    array: Array = np.ndarray(shape, dtype, memory, start, order=order)
    array.flags.writeable = is_writable
    return array


def masked(values: Array, mask: Array | None, fill: Any, is_hard: bool) -> Array:
    given = np.ma.nomask if mask is None else mask
    return np.ma.MaskedArray(values, given, fill_value=fill, hard_mask=is_hard)
