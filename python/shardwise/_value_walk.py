"""The part of a fingerprint that digests data: plain values, containers, arrays and cycles."""

import io
import marshal
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, MutableMapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from . import _native
from ._flat_copy import piece_keys
from ._values import Array, bytes_of

_PLAIN = {type(None), bool, int, float, complex, str, type(...), type(NotImplemented), range}
# They cannot be copied, and hold nothing that results depend on.
_STATELESS_MODULES = {"_thread", "threading", "mpi4py", "shardwise"}
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{7,}|(?<=:)\d{7,15}")
# What is nested deeper waits for its turn, since Python's stack is short.
DEEPEST = 50
_MOST_DEFERRED = 500
_MOST_THREADS = 8


class ValueWalk(ABC):
    def __init__(self) -> None:
        # Each value is kept with its digest, so that no other can take its id.
        self._known: MutableMapping[int, tuple[object, str]] = {}
        self._depth = 0
        self._deferred: list[object] = []
        self._names: set[str] = set()
        self._texts: set[str] = set()
        self.opaque: set[str] = set()
        """The types of the values that could not be looked into."""
        self._has_met_handles = False

    @abstractmethod
    def _parts(self, value: Any) -> list[str]:
        """What the digest of a value that is not plain is made of."""

    @abstractmethod
    def _of_opaque(self, value: object) -> list[str]:
        """The same, for one that cannot be looked into."""

    def _token(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            if value.isidentifier():
                self._names.add(value)
            self._texts.add(value)
            return ascii(self._without_addresses(value))
        if kind in _PLAIN:
            return hex(value) if kind is int else ascii(value)
        if known := self._known.get(id(value)):
            return known[1]
        if self._defers(value):
            return self._known[id(value)][1]
        return self._digest_of(value)

    def _defers(self, value: object) -> bool:
        if self._depth < DEEPEST:
            return False
        self._known[id(value)] = value, f"deferred {len(self._deferred)}"
        if len(self._deferred) < _MOST_DEFERRED:
            self._deferred.append(value)
        else:
            self._note_opaque(type(value))
        return True

    def _digest_of(self, value: object) -> str:
        self._known[id(value)] = value, f"cycle to depth {self._depth}"
        self._depth += 1
        try:
            parts = self._parts(value)
        except Exception:
            parts = self._of_opaque(value)
        self._depth -= 1
        self._known[id(value)] = value, (digest := joined_digest(parts))
        return digest

    def _without_addresses(self, text: str) -> str:
        def blanked(match: re.Match[str]) -> str:
            return "" if "x" in match[0] or int(match[0]) in self._known else match[0]

        return _ADDRESS.sub(blanked, text) if ":" in text or " at " in text else text

    def _tokens(self, label: str, values: Iterable[object]) -> list[str]:
        return [label, *(self._token(value) for value in values)]

    def _of_sequence(self, values: Any) -> list[str]:
        if len(values) > 64 and set(map(type, values)) <= {int, float}:
            # Later versions of the format tell which objects are shared.
            return ["numbers", _native.digest(marshal.dumps(values, 2))]
        return self._tokens(type(values).__name__, values)

    def _in_order(self, members: Iterable[object]) -> Iterable[object]:
        """The digests within a cycle depend on where it is entered."""
        return sorted(members, key=_outline)

    def _of_array(self, array: Array) -> list[str]:
        label = f"{array.dtype} {array.shape}"
        if array.dtype.names:
            # The padding between the fields holds anything.
            return self._tokens(label, (array[name] for name in array.dtype.names))
        if array.dtype.kind in "OT":
            return self._tokens(label, array.ravel().tolist())
        return [label, *self._of_values(array)]

    def _of_values(self, array: Array) -> list[str]:
        if array.dtype.char in "gG":
            # Most processors pad these with anything, so they count as sums of doubles.
            high = array.astype(complex)
            return [self._token(high), self._token((array - high).astype(complex))]
        return piece_digests(array)

    def _note_opaque(self, kind: type) -> None:
        library = str(kind.__module__).partition(".")[0]
        if library not in _STATELESS_MODULES:
            self._has_met_handles = True
            if not issubclass(kind, io.IOBase):
                self.opaque.add(f"{kind.__module__}.{kind.__qualname__}")


def joined_digest(parts: list[str]) -> str:
    return _native.digest("\n".join(parts).encode(errors="backslashreplace"))


def piece_digests(array: Array) -> list[str]:
    """An array may change at any time and leave no sign, so all of it is read at every call."""

    def digest(key: Any) -> str:
        return _native.digest(bytes_of(array[key]) if array.nbytes else b"")

    keys = list(piece_keys(array.shape, array.itemsize))
    # A piece that is not in C order is copied, so those go one at a time.
    if len(keys) == 1 or not array.flags.c_contiguous:
        return list(map(digest, keys))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as threads:
        return list(threads.map(digest, keys))


def _outline(value: Any, depth: int = 2) -> str:
    """Enough of a value to sort it by, with nothing that differs between processes."""
    kind = type(value)
    if kind in _PLAIN:
        return hex(value) if kind is int else ascii(value)
    if kind is FunctionType or issubclass(kind, type):
        return str(value.__qualname__)
    parts: Iterable[object] = ()
    with suppress(Exception):
        parts = value if issubclass(kind, tuple) else vars(value).values()
    return f"{kind.__qualname__} {[_outline(it, depth - 1) for it in parts] if depth else ''}"
