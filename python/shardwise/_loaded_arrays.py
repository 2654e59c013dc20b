"""Knowing a lazy array again once it has been loaded, which xarray does even to take its mean."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ._described import Described
from ._errors import Error
from ._flat_copy import piece_keys
from ._tile_reads import TileArray, TileReader

if TYPE_CHECKING:
    from ._lazy_tiles import StoredTiles

_MOST_REMEMBERED = 256

# By output, shape and axes, in the order of their last use. They hold no file open.
_earlier: dict[Any, tuple["StoredTiles", bool]] = {}


def _key(output: str, array: Described) -> Any:
    return os.path.abspath(output), array.shape, array.dims


def remember(output: str, array: Described, found: "StoredTiles") -> None:
    _earlier.pop(key := _key(output, array), None)
    _earlier[key] = found, array.has_missing_nan
    if len(_earlier) > _MOST_REMEMBERED:
        del _earlier[next(iter(_earlier))]


def as_before(output: str, array: Described) -> tuple[Described, "StoredTiles"] | None:
    """The files that an earlier call with this output has read, if they have just these values."""
    found, has_missing_nan = _earlier.get(_key(output, array), (None, False))
    with suppress(Error):
        if found and found.dtype == array.dtype and _has_values(found, array):
            return replace(array, has_missing_nan=has_missing_nan), found
    return None


def _has_values(found: "StoredTiles", array: Described) -> bool:
    reader = TileReader(found.tiles, found.files)
    for number, tile in enumerate(found.tiles):
        shape = tuple(1 if it is None else tile["slices"][it][2] for it in tile["axes"])
        stored = TileArray(reader, number, shape, found.dtype)
        for piece in piece_keys(shape, found.dtype.itemsize):
            box = _as_slices(piece, shape)
            corner = zip(box, tile["corner"], strict=True)
            held: Any = array.read(tuple(slice(it.start + at, it.stop + at) for it, at in corner))
            is_masked = np.ma.is_masked(held) and not np.isnan(held.data[held.mask]).all()
            if is_masked or np.asarray(held).tobytes() != stored[box].tobytes():
                return False
    return True


def _as_slices(key: Any, shape: tuple[int, ...]) -> tuple[slice, ...]:
    given = [] if key is ... else [it if type(it) is slice else slice(it, it + 1) for it in key]
    given += [slice(None)] * (len(shape) - len(given))
    return tuple(slice(*it.indices(n)[:2]) for it, n in zip(given, shape, strict=True))
