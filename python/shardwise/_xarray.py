"""Results as an xarray dataset."""

from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from ._described import Described
from ._result_arrays import RaggedArray, ResultArray, StoredResults


class _Lazy(BackendArray):
    """xarray has no masks, so integers that can be missing become floats."""

    def __init__(self, array: ResultArray) -> None:
        self._array, self.shape = array, array.shape
        self.dtype = np.dtype(float) if array._is_masked else array.dtype

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._read)

    def __deepcopy__(self, memo: Any) -> "_Lazy":
        """xarray copies variables freely. This one is only ever read, so copies can share it."""
        return self

    def _read(self, key: Any) -> Any:
        values = self._array[key]
        if self._array._is_masked:
            return np.ma.filled(np.ma.asarray(values, self.dtype), np.nan)
        return values


def dataset_of(result: StoredResults) -> xarray.Dataset:
    arrays = {
        name: it.rows if isinstance(it, RaggedArray) else it
        for name, it in result.items()
        if not isinstance(it, RaggedArray) or it._is_gathered()
    }
    arrays.setdefault("status", ResultArray(result, "status"))
    variables = {
        name: xarray.Variable(it.dims, _indexable(it), it.attrs) for name, it in arrays.items()
    }
    coordinates = {
        name: (it.dims, _values(result, name, it), it.attributes)
        for name, it in result._coordinates().items()
    }
    provenance = result._facts["provenance"]
    attrs = {name: provenance[name] or "" for name in ("process", "parameters", "input", "time")}
    dataset = xarray.Dataset(variables, coordinates, attrs)
    # Times become dates, as they would on opening the file.
    return xarray.decode_cf(dataset, decode_timedelta=False)


def _values(result: StoredResults, name: str, coordinate: Described) -> Any:
    if coordinate.dtype.kind == "O":
        return coordinate.read(...).astype(str)
    return _indexable(ResultArray(result, name))


def _indexable(array: ResultArray) -> Any:
    """An assignment goes to a copy in memory, as it does in a file that xarray has opened."""
    lazy: Any = indexing.LazilyIndexedArray(_Lazy(array))
    return indexing.CopyOnWriteArray(lazy)
