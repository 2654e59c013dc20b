"""The large arrays in a hook's pickle, which all workers map from one copy in shared memory.

A worker's mapping is private, so what its hook writes there stays with that worker.
"""

import gc
import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, BinaryIO, Literal

import numpy as np

from . import _native
from ._copy_folders import public_name
from ._flat_copy import piece_keys
from ._values import Array, Shape, bytes_of, masked_class

_LEAST_BYTES = 64 << 10
_ALIGNMENT = 64

# The name that opens a file, and a word that no other file has had under that name.
_FileName = tuple[str, bytes]


class _ArrayFile:
    def __init__(self) -> None:
        self.file: BinaryIO | None = None
        self._word = os.urandom(8)
        # Each array is kept with its place, so that no other can take its address.
        self._places: dict[object, tuple[Array, int]] = {}

    def place_of(self, array: Array) -> tuple[_FileName, int]:
        """Copies it in C order, unless it is there already."""
        self.file = file = self.file or open(os.memfd_create("shardwise-arguments"), "wb")
        key = array.ctypes.data, array.shape, array.strides, array.dtype
        if key not in self._places:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            start = file.tell()
            is_whole = array.flags.c_contiguous
            for piece in [...] if is_whole else piece_keys(array.shape, array.itemsize):
                file.write(bytes_of(array[piece]).data)
            file.flush()
            self._places[key] = array, start
        return (public_name(file.fileno()), self._word), self._places[key][1]


_current = ContextVar[_ArrayFile | None]("shared arguments", default=None)
_mappings = weakref.WeakValueDictionary[_FileName, mmap.mmap]()


@contextmanager
def sharing_arguments() -> Iterator[None]:
    """What this thread pickles meanwhile can be loaded only meanwhile, and on this node."""
    arrays = _ArrayFile()
    token = _current.set(arrays)
    try:
        yield
    finally:
        _current.reset(token)
        if arrays.file:
            arrays.file.close()


def reduce_shared(value: Any) -> tuple[Any, ...] | None:
    """As `__reduce__`. `None` for a value that is to be pickled as usual."""
    kind, arrays = type(value), _current.get()
    if arrays is None or kind not in (np.ndarray, np.memmap, masked_class()):
        return None
    if value.nbytes < _LEAST_BYTES or value.dtype.hasobject:
        return None
    if kind is masked_class():
        mask = None if value.mask is np.ma.nomask else value.mask
        return _masked, (value.data, mask, value._fill_value, value.hardmask)
    order = "F" if value.flags.fnc else "C"
    place = arrays.place_of(np.asarray(value.T if order == "F" else value))
    return _mapped, (*place, value.shape, value.dtype, order, value.flags.writeable)


def has_let_go() -> bool:
    """For a worker between two calls: whether it is rid of all the arrays that it has mapped."""
    if _mappings:
        gc.collect()
    return not _mappings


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


def _masked(values: Array, mask: Array | None, fill: Any, is_hard: bool) -> Array:
    given = np.ma.nomask if mask is None else mask
    return np.ma.MaskedArray(values, given, fill_value=fill, hard_mask=is_hard)
