"""What the user's code has learned of the input besides its units, which an update must know."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ._values import Array, bytes_to_store

if TYPE_CHECKING:
    from . import _native

_T = TypeVar("_T")


class Seen:
    """Without the engine's record, it notes nothing."""

    def __init__(self, record: "_native.Seen | None" = None) -> None:
        self._record = record

    def note_place(self) -> None:
        if self._record:
            self._record.note_place()

    def note_extent(self) -> None:
        if self._record:
            self._record.note_extent()

    def note_values(self, what: str, values: Array | str) -> None:
        if self._record:
            given = ascii(values).encode() if isinstance(values, str) else bytes_to_store(values)
            self._record.note_values(what, given)

    def glance(self, look: Callable[[], _T]) -> _T:
        return self._record.glance(look) if self._record else look()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a handle can be asked anything, and nobody would know."""
        self.note_extent()
        return Seen, ()
