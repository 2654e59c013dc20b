"""What a dask graph gets in place of an array that the engine reads faster than its library."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from . import _native
from ._tiles import Tile
from ._values import Array, Shape

_CACHE_BYTES = 16 << 20


class TileReader:
    """One serves all the arrays of a graph, so that only a few of their files are open."""

    # Its cache, and what libhdf5 holds for those files.
    KEPT_BYTES = _CACHE_BYTES + (8 << 20)

    def __init__(self, tiles: list[dict[str, Any]], places: list[str]) -> None:
        # A pickle names the places, so that a job watches them and not their whole stores.
        self._tiles, self._places = tiles, places

    def __reduce__(self) -> tuple[Any, ...]:
        return TileReader, (self._tiles, self._places)

    def add(self, tile: Tile) -> int:
        self._tiles.append(tile.for_engine())
        self._places.append(tile.variable.place())
        return len(self._tiles) - 1

    @cached_property
    def opened(self) -> _native.Tiles:
        return _native.Tiles(json.dumps(self._tiles), _CACHE_BYTES)


@dataclass(frozen=True, eq=False)
class TileArray:
    reader: TileReader
    number: int
    shape: Shape
    dtype: np.dtype[Any]

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        """No slice runs backwards."""
        picks = [range(length)[it] for it, length in zip(key, self.shape, strict=True)]
        if 0 in (shape := [len(it) for it in picks]):
            return np.empty(shape, self.dtype)
        spans = [(it.start, it.step, len(it)) for it in picks]
        read = self.reader.opened.read(self.number, spans, math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(read, self.dtype).reshape(shape)
