"""Giving each call of a function the data in its `kwargs` as the caller has them.

It may write to them, as to scratch space, and compiled code may insist that it could. Few functions
do, so the arrays are looked at only after each unit. Once one was written to, all are put back
before every call.
"""

import functools
import io
import mmap
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ._shared_arguments import mapping_of, masked, private_copies
from ._values import Array, masked_class

# Further arrays that are not in shared memory anyway are made read-only.
_MOST_COPIED_BYTES = 64 << 20
# The modules of the containers that are copied, and those within them whose objects are shared.
_COPIED = ("collections", "pandas", "xarray")
_SHARED = ("collections.abc", "pandas.core.index", "xarray.core.index", "xarray.backends")


class _Pages:
    """Those of a private mapping that hold these arrays. Each is the file's until it is written
    to, and again once it is dropped."""

    def __init__(self, memory: mmap.mmap, arrays: list[Array]) -> None:
        first = min(it.ctypes.data for it in arrays) // mmap.PAGESIZE
        end = -(-max(it.ctypes.data + it.nbytes for it in arrays) // mmap.PAGESIZE)
        self._memory, self._first, self._count = memory, first, end - first
        self._start = first * mmap.PAGESIZE - np.frombuffer(memory, np.uint8).ctypes.data

    def are_written(self) -> bool:
        with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as table:
            entries = os.pread(table.fileno(), 8 * self._count, 8 * self._first)
            # The highest bits say that a page is present, swapped out, and a file's.
            flags = np.frombuffer(entries, np.uint64) >> np.uint64(61)
            return len(flags) < self._count or bool(((flags == 0b100) | (flags == 0b010)).any())
        return True

    def put_back(self) -> None:
        self._memory.madvise(mmap.MADV_DONTNEED, self._start, self._count * mmap.PAGESIZE)


class _Outliner(pickle.Pickler):
    """Pickles containers alone. For all else that they hold it writes what `label` gives."""

    def __init__(self, value: object, label: Callable[[Any], object]) -> None:
        super().__init__(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        self._label = label
        self.dump(value)
        self.outline = file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if value is _Filler or _is_container(value):
            return NotImplemented
        return _Filler, (self._label(value),)


class _Filler(pickle.Unpickler):
    """Makes new containers around what is `held`, for an outline whose labels are its keys."""

    def __init__(self, outline: bytes, held: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(outline))
        self._held = held

    def find_class(self, module: str, name: str) -> Any:
        return self._held.__getitem__


class OwnArguments:
    """`process` is a copy of a hook's, which gets other `kwargs` if it is that of `map`."""

    def __init__(self, process: Any, is_map: bool) -> None:
        self._process, self._pages = process, list[_Pages]()
        self._held: dict[int, Any] = {}
        self._outlines: dict[str, bytes] = {}
        self._containers: dict[str, Any] = {}
        arrays = {}
        for name, value in process.kwargs.items() if is_map else ():
            if _is_array(value):
                arrays[name] = self._hold(value)
            elif _is_container(value):
                # One that cannot be copied is shared, as other objects are.
                with suppress(Exception):
                    outline = _Outliner(value, self._hold).outline
                    _Filler(outline, self._held).load()
                    self._outlines[name] = outline
        self._is_watching = bool(arrays or self._outlines)
        if self._is_watching:
            self._held |= self._own(list(filter(_is_array, self._held.values())))
            self._containers = _filled(self._outlines, self._held)
            own = {name: self._held[key] for name, key in arrays.items()}
            process.kwargs = process.kwargs | own | self._containers
            self._held_ids = set(map(id, self._held.values()))
            self._as_given = self._present_outline()

    def are_newly_written(self) -> bool:
        """If so, the calls since the last look may have seen each other's writes."""
        if not self._is_watching:
            return False
        if not any(it.are_written() for it in self._pages):
            if self._present_outline() == self._as_given:
                return False
        self._is_watching = False
        # It must not refer to this object, or a cycle would keep the mappings past the job.
        parts = self._process.function, self._pages, self._outlines, self._held
        self._process.function = functools.partial(_call_afresh, *parts)
        return True

    def _hold(self, value: object) -> int:
        self._held[id(value)] = value
        return id(value)

    def _present_outline(self) -> bytes | None:
        def label(value: Any) -> object:
            # Pickling makes views and other parts anew.
            if _is_array(value):
                return value.ctypes.data, value.shape, value.strides
            return id(value) if id(value) in self._held_ids else type(value).__name__

        with suppress(Exception):
            return _Outliner(self._containers, label).outline if self._containers else b""
        return None

    def _own(self, arrays: list[Array]) -> dict[int, Array]:
        """What takes the place of each, by its id."""
        parts = {id(it): _parts(it) for it in arrays}
        own: dict[int, Array] = {}
        copied, room = [], _MOST_COPIED_BYTES
        by_mapping: dict[mmap.mmap, list[Array]] = {}
        for part in (part for both in parts.values() for part in both):
            own[id(part)] = part
            if not (part.flags.writeable and part.nbytes):
                continue
            if (memory := mapping_of(part)) is not None:
                by_mapping.setdefault(memory, []).append(part)
            elif part.nbytes <= room:
                room -= part.nbytes
                copied.append(part)
            else:
                own[id(part)] = part.view()
                own[id(part)].flags.writeable = False
        if copied:
            memory, copies = private_copies(copied)
            by_mapping[memory] = copies
            own.update(zip(map(id, copied), copies, strict=True))
        self._pages = [_Pages(*it) for it in by_mapping.items()]
        return {id(it): _like(it, *(own[id(part)] for part in parts[id(it)])) for it in arrays}


def _parts(array: Any) -> list[Array]:
    if type(array) is not masked_class():
        return [array]
    return [array.data] if array.mask is np.ma.nomask else [array.data, array.mask]


def _like(array: Any, values: Array, mask: Array | None = None) -> Array:
    if type(array) is not masked_class():
        return values
    return masked(values, mask, array._fill_value, array.hardmask)


def _call_afresh(
    function: Callable[..., Any],
    pages: list[_Pages],
    outlines: dict[str, bytes],
    held: dict[int, Any],
    /,
    *arguments: Any,
    **keywords: Any,
) -> Any:
    for it in pages:
        it.put_back()
    return function(*arguments, **keywords | _filled(outlines, held))


def _filled(outlines: dict[str, bytes], held: dict[int, Any]) -> dict[str, Any]:
    return {name: _Filler(outline, held).load() for name, outline in outlines.items()}


def _is_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap, masked_class()) and not value.dtype.hasobject


def _is_container(value: object) -> bool:
    kind = type(value)
    if kind in (list, tuple, dict, set, bytearray):
        return True
    home = str(kind.__module__)
    return (
        home.partition(".")[0] in _COPIED and not home.startswith(_SHARED) and not callable(value)
    )
