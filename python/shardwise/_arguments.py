"""What `map`'s function gets: the arguments that differ by position, and the state of `setup`."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _native, _opened_files
from ._errors import HookError, Located
from ._handles import Input
from ._values import Array, converted

if TYPE_CHECKING:
    from ._ragged_input import RaggedRows


class Flags(NamedTuple):
    """Where an input is missing."""

    input: Input


class Rows(NamedTuple):
    """Those that a ragged result has at the positions whose `numbers` the engine reads."""

    numbers: Input
    stored: "RaggedRows"
    dtype: np.dtype[Any]
    fill: float | None

    @property
    def most_bytes(self) -> int:
        size = max(self.dtype.itemsize, self.stored.dtype.itemsize)
        return self.stored.most_rows * math.prod(self.stored.row_shape) * size

    def at(self, number: int) -> Array:
        rows = self.stored.at(number)
        if self.fill is not None and self.stored.can_be_missing:
            rows[np.isnan(rows)] = self.fill
        return converted(rows, rows.shape, self.dtype, "the ragged input")


# A dict has the variables of a Dataset.
Argument = Input | Flags | Rows | dict[Any, "Argument"]


class _Indexed:
    def __init__(self, take: Callable[[Any], Any]) -> None:
        self._take = take

    def __getitem__(self, rows: int | slice) -> Any:
        return self._take(rows)


def fetched(argument: Argument, read: Callable[[Input | Flags], Array]) -> Any:
    """What gives the argument of one call, when indexed with a row or with a slice of rows."""
    if not isinstance(argument, (dict, Rows)):
        return read(argument)
    if isinstance(argument, dict):
        parts = {name: fetched(it, read) for name, it in argument.items()}
        return _Indexed(lambda rows: {name: it[rows] for name, it in parts.items()})
    numbers, at = np.asarray(read(argument.numbers)).tolist(), argument.at
    return _Indexed(
        lambda rows: at(numbers[rows]) if isinstance(rows, int) else [*map(at, numbers[rows])]
    )


class WorkerState:
    """What `setup` has given in this process. All of the engine's states share it."""

    def __init__(self, setup: Callable[[], Mapping[str, Any]]) -> None:
        self._setup, self._files = setup, list[tuple[str, bool]]()
        self._keywords: dict[str, Any] | None = None
        self._failure: BaseException | None = None

    def keywords(self) -> dict[str, Any]:
        if self._keywords is None and self._failure is None:
            try:
                with _opened_files.recording(self._files):
                    self._keywords = _checked_keywords(self._setup())
            except BaseException as error:
                self._failure = error
        if self._keywords is None:
            raise Located(place="setup: ") from self._failure
        # With `each`, they count for every job that uses the state.
        for path, is_written in self._files:
            _native.note_opened(path, is_written)
        return self._keywords


def _checked_keywords(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise HookError(
            "it must return a dict of keywords for the function, such as {'model': model}, "
            f"not a {type(given).__name__}"
        )
    return dict(given)
