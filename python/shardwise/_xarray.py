"""Results as an xarray dataset."""

from typing import Any

import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from ._results import RaggedArray, Result, ResultArray


class _Lazy(BackendArray):
    def __init__(self, array: ResultArray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._array.__getitem__)


def dataset_of(result: Result) -> xarray.Dataset:
    arrays = {
        name: it.rows if isinstance(it, RaggedArray) else it
        for name, it in result.items()
        if not isinstance(it, RaggedArray) or it._is_gathered()
    }
    arrays.setdefault("status", result.status)
    variables = {
        name: xarray.Variable(it.dims, indexing.LazilyIndexedArray(_Lazy(it)), it.attrs)
        for name, it in arrays.items()
    }
    coordinates = {}
    for dimension in result._facts["dimensions"]:
        for variable in dimension["variables"]:
            name, labels = variable["name"], variable["labels"]
            values = ResultArray(result, name)[...] if labels is None else labels
            coordinates[name] = ((dimension["name"],), values, variable["attributes"])
    provenance = result._facts["provenance"]
    attrs = {name: provenance[name] or "" for name in ("process", "parameters", "input", "time")}
    # A copy keeps its input's packing, which xarray would apply on opening the file.
    dataset = xarray.Dataset(variables, coordinates, attrs)
    return xarray.decode_cf(dataset, decode_timedelta=False)
