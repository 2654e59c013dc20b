"""Where the positions that a job has taken lie in its input."""

import base64
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ._values import Array

# The bytes of bits for which one count is kept.
_BLOCK = 64
_AT_ONCE = 1024


class Taken:
    """The engine's list of them, which has a bit for each selected position."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self.axes: list[int | None] = facts["axes"]
        self._shape, self._text = facts["picks"]["shape"], facts["picks"]["bits"]

    @cached_property
    def _blocks(self) -> tuple[Array, Array]:
        """The bits, and how many are set before each block of them."""
        bits = zlib.decompress(base64.b64decode(self._text))
        blocks = np.frombuffer(bits + bytes(-len(bits) % _BLOCK), np.uint8).reshape(-1, _BLOCK)
        ones = np.array([it.bit_count() for it in range(256)], np.uint8)
        counts = ones[blocks].sum(1, dtype=np.intp)
        return blocks, np.cumsum(counts) - counts

    def indices(self, numbers: Array) -> tuple[Array, ...]:
        """Along each of `axes`, where the taken positions of these numbers lay before."""
        (blocks, before), flat = self._blocks, np.empty(len(numbers), np.intp)
        for start in range(0, len(numbers), _AT_ONCE):
            some = numbers[start : start + _AT_ONCE]
            own = np.searchsorted(before, some, "right") - 1
            bits = np.unpackbits(blocks[own], axis=1, bitorder="little")
            places = (bits.cumsum(1, np.int16) > (some - before[own])[:, None]).argmax(1)
            flat[start : start + _AT_ONCE] = 8 * _BLOCK * own + places
        return np.unravel_index(flat, self._shape)


def spread(taken: Taken | None, axes: Iterable[int], indices: Sequence[Array]) -> list[Array]:
    """The indices before the take, along each of these rising axes, of those after it."""
    if taken is None:
        return list(indices)
    remaining, origin, before = iter(indices), None, []
    for axis in axes:
        if axis in taken.axes:
            origin = origin or taken.indices(next(remaining))
            before.append(origin[taken.axes.index(axis)])
        else:
            before.append(next(remaining))
    return before
