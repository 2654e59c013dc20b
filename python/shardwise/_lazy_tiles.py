"""Proving from a lazy array's structure that it is made of stored variables.

Only the very classes and functions that are known here prove anything.
"""

import json
import math
import os
import sys
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from . import _native, _reopening
from ._described import Described
from ._stand_ins import stamps_of
from ._stored_names import zarr_folder
from ._tile_reads import TileArray, TileReader
from ._tiles import Decoding, StoredVariable, Tiled, UnprovenError

_INDEXING = "xarray.core.indexing"
_PASSING_ON = (
    f"{_INDEXING}.MemoryCachedArray",
    f"{_INDEXING}.CopyOnWriteArray",
    f"{_INDEXING}.ImplicitToExplicitIndexingAdapter",
    "xarray.coding.variables.NativeEndiannessArray",
)
_ZARR_STORES = ("zarr.storage._local.LocalStore", "zarr.storage._fsspec.FsspecStore")
_OPENERS = {
    "xarray.backends.netCDF4_.NetCDF4ArrayWrapper": "netCDF4._netCDF4.Dataset",
    "xarray.backends.h5netcdf_.H5NetCDFArrayWrapper": "h5netcdf.core.File",
}


@dataclass(frozen=True)
class StoredTiles:
    dtype: np.dtype[Any]
    tiles: list[dict[str, Any]]
    scratch_bytes: int
    # It stands for the values, together with the sizes and times of the files.
    digest: str
    files: list[str]


def stored_tiles(array: Described, counts_files: bool) -> StoredTiles | None:
    """`None` in any doubt."""
    dtype = array.dtype.newbyteorder("=")
    # Another version of a library may keep its objects otherwise.
    try:
        tiled = _TileFinder().of_array(array.lazy)
        _require(tiled.shape == array.shape and array.shape and 0 not in array.shape)
        _require(all(it.variable.decoding.dtype == dtype for it in tiled.tiles))
        tiles = [it.for_engine() for it in tiled.tiles]
        scratch_bytes = _native.Tiles(json.dumps(tiles), 0).scratch_bytes()
    except Exception:
        return None
    places = [it.variable.place() for it in tiled.tiles]
    numbers = {file: number for number, file in enumerate(dict.fromkeys(places))}
    # The engine compares the files themselves, and lets them be moved.
    facts: list[Any] = [
        {**tile, "file": [os.path.basename(tile["file"]), numbers[place]]}
        for tile, place in zip(tiles, places, strict=True)
    ]
    facts += [array.has_missing_nan, *map(stamps_of, numbers if counts_files else ())]
    digest = _native.digest(json.dumps(facts).encode())
    return StoredTiles(dtype, tiles, scratch_bytes, digest, list(numbers))


class SourceFinder:
    """Gives stand-ins for the arrays that a dask graph takes its blocks from."""

    def __init__(self) -> None:
        self._finder, self.reader = _TileFinder(), TileReader([], [])
        self.scratch_bytes = 0

    def stand_in(self, source: Any) -> TileArray | None:
        """`None` in any doubt."""
        try:
            shape, [tile] = self._finder.of_array(source)
            _require(tile.variable.decoding.dtype == source.dtype and shape == source.shape)
            scratch_bytes = _native.Tiles(json.dumps([tile.for_engine()]), 0).scratch_bytes()
        except Exception:
            return None
        self.scratch_bytes = max(self.scratch_bytes, scratch_bytes + TileReader.KEPT_BYTES)
        return TileArray(self.reader, self.reader.add(tile), shape, tile.variable.decoding.dtype)


def _name(it: Any) -> str:
    return f"{getattr(it, '__module__', '')}.{getattr(it, '__qualname__', '')}"


def _require(condition: object) -> None:
    if not condition:
        raise UnprovenError


class _TileFinder:
    @cached_property
    def _open_files(self) -> _reopening.OpenFiles:
        return _reopening.OpenFiles()

    def of_array(self, array: Any) -> Tiled:
        kind = _name(type(array))
        if kind == "dask.array.core.Array":
            from ._dask_tiles import tiles_of_dask

            return tiles_of_dask(array, self.of_array)
        if kind == "xarray.core.variable.Variable":
            return self.of_array(array._data)
        # Values that were loaded or assigned to are in a NumPy array further down.
        if kind in _PASSING_ON:
            return self.of_array(array.array)
        if kind == f"{_INDEXING}.LazilyIndexedArray":
            return self.of_array(array.array).taken(array.key.tuple)
        if kind == f"{_INDEXING}.LazilyVectorizedIndexedArray":
            return _at_points(self.of_array(array.array), array.key.tuple)
        if kind == "xarray.coding.common._ElementwiseFunctionArray":
            shape, [tile] = self.of_array(array.array)
            decoding = _followed_by(tile.variable.decoding, array.func)
            _require(decoding.dtype == array.dtype.newbyteorder("="))
            return Tiled(shape, [tile._replace(variable=replace(tile.variable, decoding=decoding))])
        file, dataset = self._names_of(array, kind)
        dtype = array.dtype.newbyteorder("=")
        _require(dtype.kind in "iuf" and array.shape and os.path.isabs(file))
        shape = tuple(map(int, array.shape))
        return Tiled.whole(StoredVariable(file, dataset, shape, dtype, Decoding(dtype, dtype)))

    def _names_of(self, array: Any, kind: str) -> tuple[str, str]:
        """The file and the dataset of an array that gives the stored values."""
        if kind in _OPENERS:
            store, name = array.datastore, array.variable_name
            # netCDF gives the dataset of such a name to the dimension, which has one axis.
            _require(len(array.shape) > 1 or name not in store.ds.dimensions)
            file = self._file_of(store._manager, _OPENERS[kind])
            return file, f"{(store._group or '').strip('/')}/{name}"
        if kind == "xarray.backends.zarr.ZarrArrayWrapper":
            return self._names_of(array._array, _name(type(array._array)))
        if kind == "h5py._hl.dataset.Dataset":
            _require(not array.is_virtual)
            return _reopening.file_of_h5py(array), array.name
        _require(kind == "zarr.core.array.Array")
        _require(_name(type(array.store)) in _ZARR_STORES and (folder := zarr_folder(array)))
        now = sys.modules["zarr"].open_array(
            array.store, path=array.path, mode="r", zarr_format=array.metadata.zarr_format
        )
        stated = [repr({**it.metadata.to_dict(), "attributes": None}) for it in (array, now)]
        _require(stated[0] == stated[1])
        return os.path.join(os.getcwd(), str(folder)), array.path

    def _file_of(self, manager: Any, opener: str) -> str:
        _require(_name(type(manager)) == "xarray.backends.file_manager.CachingFileManager")
        _require(_name(manager._opener) == opener and manager._mode == "r")
        _require(not any(manager._kwargs.get(it) for it in ("diskless", "memory", "driver")))
        [file] = manager._args
        _require(self._open_files.is_as_stored(file, manager))
        return str(file)


def _at_points(array: Tiled, key: tuple[Any, ...]) -> Tiled:
    """xarray transposes by an array of indices for each axis. Each must be a slice in disguise."""
    count, cuts, axes = key[0].ndim, list[slice | int | None](), []
    for indices in key:
        _require(indices.ndim == count and indices.min() >= 0)
        flat, long = indices.ravel(), [axis for axis in range(count) if indices.shape[axis] > 1]
        if not long:
            cuts.append(int(flat[0]))
            continue
        first, step = int(flat[0]), int(flat[1] - flat[0])
        _require(len(long) == 1 and step and (np.diff(flat) == step).all())
        stop = int(flat[-1]) + step
        cuts.append(slice(first, stop if stop >= 0 else None, step))
        axes += long
    new = [axis for axis in range(count) if axis not in axes]
    order = np.argsort([*axes, *new]).tolist()
    return array.taken((*cuts, *[None] * len(new))).transposed(order)


def _followed_by(earlier: Decoding, function: Any) -> Decoding:
    """xarray changes the sign, masks and unpacks, in that order."""
    _require(type(function) is partial and not function.args)
    given, source = function.keywords, earlier.source
    dtype, is_first = (
        np.dtype(given["dtype"]).newbyteorder("="),
        earlier == Decoding(source, source),
    )
    if function.func is np.asarray:
        _require(is_first and {source.kind, dtype.kind} == {"i", "u"})
        _require(source.itemsize == dtype.itemsize)
        return Decoding(dtype, dtype)
    _require(dtype in (np.float32, np.float64) and source.itemsize <= dtype.itemsize)

    def rounded(number: Any) -> float:
        with np.errstate(all="ignore"):
            _require(math.isfinite(value := float(dtype.type(number))))
        return value

    if _name(function.func) == "xarray.coding.variables._apply_mask":
        _require(is_first and math.isnan(given["decoded_fill_value"]))
        # NumPy compares in the wider type, where no value may equal such a fill.
        fills = [it for it in given["encoded_fill_values"] if np.array(rounded(it), dtype) == it]
        return Decoding(source, dtype, tuple(map(rounded, fills)))
    _require(_name(function.func) == "xarray.coding.variables._scale_offset_decoding")
    _require(is_first or earlier == Decoding(source, dtype, earlier.fills))
    numbers = {"factor": given["scale_factor"], "offset": given["add_offset"]}
    numbers = {name: it for name, it in numbers.items() if it is not None}
    _require(all(np.result_type(dtype, it) == dtype for it in numbers.values()))
    return Decoding(source, dtype, earlier.fills, **{k: rounded(it) for k, it in numbers.items()})
