"""The lazy arrays that the engine may read in this process."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

# How a refusal ends that a copy of the array would not meet.
MUST_BE_COPIED = "so it cannot be read in place"


class Readable(Protocol):
    name: str

    def bytes_at(self, key: tuple[slice, ...]) -> Any: ...
    def forget(self) -> None: ...


_by_name: dict[str, list[Readable]] = {}
# Several of the libraries must not be called on two threads at once.
_turn = threading.RLock()


@contextmanager
def reading(arrays: Sequence[Readable]) -> Iterator[None]:
    named = [(name, it) for it in arrays for name in (it.name, _without_places(it.name))]
    for name, array in named:
        _by_name.setdefault(name, []).append(array)
    try:
        yield
    finally:
        for name, array in named:
            _by_name[name].remove(array)


def _without_places(name: str) -> str:
    """A stored job knows an array by this once its files have been moved."""
    return name.rpartition("-")[0]


def read(name: str, spans: list[list[int]], is_afresh: bool) -> Any:
    """For the engine. A span is a start, a step and a length. `None` if no call has the array."""
    if not (arrays := _by_name.get(name) or _by_name.get(_without_places(name))):
        return None
    key = tuple(slice(start, start + (n - 1) * step + 1, step) for start, step, n in spans)
    with _turn:
        if is_afresh:
            arrays[-1].forget()
        return arrays[-1].bytes_at(key).data
