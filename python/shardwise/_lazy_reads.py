"""The lazy arrays that the engine may read in this process."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from ._errors import InputError

# How a refusal ends that a copy of the array would not meet.
MUST_BE_COPIED = "so it cannot be read in place"


class Readable(Protocol):
    name: str

    def bytes_at(self, key: tuple[slice, ...]) -> Any: ...


_by_name: dict[str, list[Readable]] = {}
# Several of the libraries must not be called on two threads at once.
_turn = threading.RLock()


@contextmanager
def reading(arrays: Sequence[Readable]) -> Iterator[None]:
    for array in arrays:
        _by_name.setdefault(array.name, []).append(array)
    try:
        yield
    finally:
        for array in arrays:
            _by_name[array.name].remove(array)


def read(name: str, spans: list[list[int]]) -> Any:
    """For the engine. A span is a start, a step and a length."""
    if not _by_name.get(name):
        raise InputError("it stands for a lazy array, which only its own call in Python can read")
    key = tuple(slice(start, start + (n - 1) * step + 1, step) for start, step, n in spans)
    with _turn:
        return _by_name[name][-1].bytes_at(key).data
