"""Results as an xarray dataset, with times still as numbers."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from ._described import unique_name
from ._result_arrays import RaggedArray, ResultArray, StoredResults
from ._values import Array, Shape


class _Lazy(BackendArray):
    def __init__(self, shape: Shape, dtype: np.dtype[Any], read: Callable[[Any], Any]) -> None:
        self.shape, self.dtype, self._read = shape, dtype, read

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._read)

    def __deepcopy__(self, memo: Any) -> "_Lazy":
        """xarray copies variables freely. This one is only ever read, so copies can share it."""
        return self


def dataset_of(result: StoredResults, mask_and_scale: bool | Mapping[str, bool]) -> xarray.Dataset:
    arrays = {name: it for name, it in result.items() if it._exists()}
    arrays.setdefault("status", ResultArray(result, "status"))
    coordinates = {}
    for name, it in result._coordinates().items():
        values = it.read(...).astype(str) if it.dtype.kind == "O" else None
        values = _physical(ResultArray(result, name)) if values is None else values
        coordinates[name] = xarray.Variable(it.dims, values, it.attributes)
    of_positions, variables = dict(coordinates), {}
    for name, array in arrays.items():
        if isinstance(array, RaggedArray):
            for word, variable in _of_rows(array, of_positions):
                taken = {*arrays, *coordinates, *(it["name"] for it in result._facts["dimensions"])}
                coordinates[unique_name(f"{name}_{word}", taken)] = variable
            array = array.rows
        by_name = mask_and_scale if isinstance(mask_and_scale, Mapping) else {name: mask_and_scale}
        variables[name] = _variable(array, by_name.get(name, True))
    provenance = result._facts["provenance"]
    attrs = {name: provenance[name] or "" for name in ("process", "parameters", "input", "time")}
    return xarray.Dataset(variables, coordinates, attrs)


def _lazily(shape: Shape, dtype: np.dtype[Any], read: Callable[[Any], Any]) -> Any:
    return indexing.LazilyIndexedArray(_Lazy(shape, dtype, read))


def _physical(array: ResultArray) -> Any:
    return _lazily(array.shape, array._unmasked_dtype, array._read_unmasked)


def _variable(array: ResultArray, is_physical: bool) -> xarray.Variable:
    if is_physical:
        values, attrs = _physical(array), array.attrs
    else:
        values = _lazily(array.shape, array._stored_dtype, array._read_stored)
        attrs = array.attrs | array._stored_attrs()
    chunk = array._preferred_chunk()
    encoding = {"preferred_chunks": dict(zip(array.dims, chunk, strict=True))} if chunk else {}
    return xarray.Variable(array.dims, values, attrs, encoding)


def _of_rows(
    ragged: RaggedArray, coordinates: Mapping[str, xarray.Variable]
) -> Iterator[tuple[str, xarray.Variable]]:
    """What each row has of its position."""
    rows = ragged.rows

    def along_rows(table: xarray.Variable, attrs: Any = None) -> xarray.Variable:
        axes = tuple(map(ragged.dims.index, table.dims))
        read = partial(_at_rows, ragged, table, axes)
        return xarray.Variable(rows.dims[:1], _lazily(rows.shape[:1], table.dtype, read), attrs)

    # The axis of a take has such coordinates among its own.
    taken = ragged._taken.axes if ragged._taken else []
    kept = (
        (0, 1) if axis in taken else it
        for axis, it in enumerate(ragged._firsts_and_steps)
        if axis not in taken[1:]
    )
    sliced = (it for it in kept if it[1] is not None)
    for dim, length, (first, step) in zip(ragged.dims, ragged.shape, sliced, strict=False):
        yield f"{dim}_index", along_rows(xarray.Variable(dim, np.arange(length)))
        if (first, step) != (0, 1):
            in_input = xarray.Variable(dim, first + step * np.arange(length))
            yield f"{dim}_in_input", along_rows(in_input)
    for name, it in coordinates.items():
        if it.dims and set(it.dims) <= set(ragged.dims):
            yield name, along_rows(it, it.attrs)


def _at_rows(ragged: RaggedArray, table: xarray.Variable, axes: Shape, key: Any) -> Array:
    numbers = range(ragged.rows.shape[0])[key[0]]
    if isinstance(numbers, range):
        numbers = np.arange(numbers.start, numbers.stop, numbers.step)
    indices = ragged._indices_of(numbers)
    return np.asarray(table.values[tuple(indices[axis] for axis in axes)])
