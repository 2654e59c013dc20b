"""Giving each call of a function the arrays in its `kwargs` as the caller has them.

It may write to them, as to scratch space, and compiled code may insist that it could. Few functions
do, so the arrays are looked at only after each unit. Once one was written to, all are put back
before every call.
"""

import functools
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ._shared_arguments import mapping_of, masked, private_copies
from ._values import Array, masked_class

# Further arrays that are not in shared memory anyway are made read-only.
_MOST_COPIED_BYTES = 64 << 20
_CONTAINERS = (list, tuple, dict)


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


class OwnArguments:
    """`process` is a copy of a hook's, which gets other `kwargs` if it is that of `map`."""

    def __init__(self, process: Any, is_map: bool) -> None:
        self._process, self._pages = process, list[_Pages]()
        given: dict[int, Array] = {}
        _replaced(process.kwargs if is_map else {}, lambda it: given.setdefault(id(it), it))
        if given:
            own = self._own(list(given.values()))
            process.kwargs = _replaced(process.kwargs, lambda it: own[id(it)])

    def are_newly_written(self) -> bool:
        """If so, the calls since the last look may have seen each other's writes."""
        if not any(it.are_written() for it in self._pages):
            return False
        pages, self._pages = self._pages, []
        self._process.function = functools.partial(_call_afresh, self._process.function, pages)
        return True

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


def _replaced(value: Any, replacement: Callable[[Array], Array], depth: int = 3) -> Any:
    """A list, tuple or dict in which no array is replaced stays the same object."""
    kind = type(value)
    if kind in (np.ndarray, np.memmap, masked_class()) and not value.dtype.hasobject:
        return replacement(value)
    if kind in _CONTAINERS and depth:
        items = list(value.values()) if kind is dict else value
        if any(issubclass(it, (np.ndarray, *_CONTAINERS)) for it in set(map(type, items))):
            own = [_replaced(it, replacement, depth - 1) for it in items]
            if any(new is not old for new, old in zip(own, items, strict=True)):
                return dict(zip(value, own, strict=True)) if kind is dict else kind(own)
    return value


def _call_afresh(
    function: Callable[..., Any], pages: list[_Pages], /, *arguments: Any, **keywords: Any
) -> Any:
    for it in pages:
        it.put_back()
    return function(*arguments, **keywords)
