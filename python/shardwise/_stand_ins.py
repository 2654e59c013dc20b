"""What counts for an object whose pickle would say too much, too little, or nothing."""

import functools
import gc
import io
import mmap
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import GetSetDescriptorType, MethodType
from typing import Any

import numpy as np

from . import _native
from ._described import is_a
from ._errors import InputError
from ._hdf5_names import own_name
from ._stored_names import stored_name

# A lazy array up to this size counts by its values, so that loading it changes nothing.
_LARGEST_LOADED = 64 << 20
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))

# By library, the attributes that only record the last use, or follow from the others.
INCIDENTAL = {
    "enum": {"_inverted_", "_value2member_map_"},
    "numpy": {"_ufunc", "_vectorize__ufunc"},
    "pyFAI": {"_dssa_order", "_mask_crc"},
    "pydantic": {
        "__pydantic_core_schema__",
        "__pydantic_parent_namespace__",
        "__pydantic_serializer__",
        "__pydantic_setattr_handlers__",
        "__pydantic_validator__",
        "__signature__",
    },
}


def stand_in(value: Any) -> list[object] | None:
    """`None` for an object that is what its pickle says."""
    if (inner := wrapped_by(value)) is not None:
        return inner
    for kind in type(value).__mro__:
        find = _BY_LIBRARY.get(str(kind.__module__).partition(".")[0])
        if find and (inner := find(value)) is not None:
            return inner
    return None


def wrapped_by(value: Any) -> list[object] | None:
    kind = type(value)
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget, value.fset]
    if kind is functools.cached_property:
        return [value.func]
    if kind is GetSetDescriptorType:
        return [value.__name__]
    return None


def _of_builtins(value: Any) -> list[object] | None:
    if type(value) in _VIEWS:
        return list(value)
    if type(value) is memoryview:
        return [np.asarray(value)]
    if isinstance(value, set | frozenset):
        return [type(value), set(value), getattr(value, "__dict__", None)]
    return None


def _of_open_file(value: Any) -> list[object] | None:
    """One that is written to is a log."""
    is_read = isinstance(value, io.IOBase) and getattr(value, "mode", "") in ("r", "rb")
    return _of_file(value.name) if is_read and isinstance(value.name, str) else None


def _of_functools(value: Any) -> list[object] | None:
    if isinstance(value, functools.partial):
        return None
    if isinstance(value, functools.singledispatchmethod):
        return [value.dispatcher]
    return [value.__wrapped__] if hasattr(value, "__wrapped__") else None


def _of_numpy(value: Any) -> list[object] | None:
    if isinstance(value, np.ma.MaskedArray) and value is not np.ma.masked:
        return [type(value), np.asarray(value), np.ma.getmaskarray(value), value.fill_value]
    if isinstance(value, np.ndarray) and value is not np.ma.masked:
        return [type(value), np.asarray(value), getattr(value, "__dict__", None)]
    if isinstance(value, np.ufunc) and value.__name__.endswith("(vectorized)"):
        return [value.nin, value.nout, *filter(callable, gc.get_referents(value))]
    return None


def _of_hyperspy(value: Any) -> list[object] | None:
    if not is_a(value, "hyperspy.signal", "BaseSignal"):
        return None
    parts = value._to_dictionary(add_models=True)
    return [type(value), {name: it for name, it in parts.items() if name != "tmp_parameters"}]


def _of_numba(value: Any) -> list[object] | None:
    """What it has compiled counts only if it may compile no more, as with stated signatures."""
    if is_a(value, "numba.core.types", "Type"):
        return _jit_class(value) if hasattr(value, "class_def") else [str(value)]
    if is_a(value, "numba.experimental.jitclass._box", "Box"):
        kind = value._numba_type_
        return [*_jit_class(kind.class_type), *(getattr(value, name) for name in kind.struct)]
    if not hasattr(value, "__wrapped__"):
        return None
    builder = getattr(value, "gufunc_builder", None) or getattr(value, "_dispatcher", value)
    settings = [getattr(builder, it, None) for it in ("targetoptions", "locals", "signature")]
    is_fixed = getattr(value, "_frozen", False) or not getattr(value, "_can_compile", True)
    compiled = is_fixed and (getattr(value, "types", None) or value.nopython_signatures)
    return [value.__wrapped__, *settings, str(compiled), str(getattr(value, "_sig", ""))]


def made_class(kind: Any) -> dict[str, Any] | None:
    """What counts of a class that a library has made for the user, and filled with its own."""
    if is_a(kind, "numba.experimental.jitclass.base", "JitClassType"):
        return {"compiled": _jit_class(kind.class_type)}
    if is_a(kind, "sympy.core.function", "UndefinedFunction"):
        return {name: getattr(kind, name, None) for name in ("_imp_", "_kwargs")}
    return None


def _jit_class(kind: Any) -> list[Any]:
    fields = [(name, str(it).partition("#")[0]) for name, it in kind.struct.items()]
    return [fields, kind.jit_methods, kind.jit_props, kind.jit_static_methods]


def _of_scipy(value: Any) -> list[object] | None:
    if is_a(value, "scipy.spatial", "cKDTree"):
        # Its nodes hold addresses.
        attributes = getattr(value, "__dict__", None)
        return [type(value), value.data, value.indices, value.leafsize, value.boxsize, attributes]
    return None


def _of_sklearn(value: Any) -> list[object] | None:
    if is_a(value, "sklearn.neighbors", "KDTree", "BallTree"):
        # Its numbers count the queries.
        return [it for it in value.__getstate__() if type(it) is not int]
    return None


def _of_xarray(value: Any) -> list[object] | None:
    if is_a(value, "xarray.backends", "CachingFileManager"):
        files = [_of_file(it) if isinstance(it, str | os.PathLike) else it for it in value._args]
        return [files, value._kwargs]
    if is_a(value, "xarray.backends.locks", "SerializableLock", "CombinedLock"):
        return []
    if is_a(value, "xarray", "Dataset"):
        return [dict(value.variables), set(value.coords), set(value.xindexes), value.attrs]
    if is_a(value, "xarray", "DataArray"):
        return [value.name, value.variable, dict(value.coords.variables), set(value.xindexes)]
    if is_a(value, "xarray", "Variable"):
        data = value._data
        if is_a(value, "xarray", "IndexVariable"):
            data = value.to_index()
        elif type(data).__module__.startswith("xarray") and value.nbytes <= _LARGEST_LOADED:
            data = value[...].values
        return [value.dims, data, value.attrs]
    return None


def _of_pyfai(value: Any) -> list[object] | None:
    if is_a(value, "pyFAI.detectors", "Detector") and not value.force_pixel:
        # A detector of no known model takes the shape of the first frame that it gets.
        state = {**value.__getstate__(), "shape": None, "_mask_crc": None, "_splineCache": None}
        if value.max_shape is None and not isinstance(state["_mask"], np.ndarray):
            return [type(value), {**state, "_mask": None}]
    return None


def _of_shardwise(value: Any) -> list[object] | None:
    if is_a(value, "shardwise._store", "Store"):
        parts = () if value.is_merged else range(value.part_count)
        return [_of_file(value.path), *(_of_file(value.part(it).path) for it in parts)]
    if is_a(value, "shardwise._result_arrays", "ResultArray"):
        return [value._result, value._path]
    if is_a(value, "shardwise._results", "Result"):
        in_shards = [value._facts["generation"], value.pass_number]
        return [value.done, _of_file(value.path) if value.path.exists() else in_shards]
    return None


def _of_h5py(value: Any) -> list[object] | None:
    if (stored := of_stored(value)) and getattr(value, "is_virtual", False):
        folder = os.path.dirname(value.file.filename)
        files = sorted({os.path.join(folder, it.file_name) for it in value.virtual_sources()})
        return [stored, *(_of_file(it) for it in files if os.path.isfile(it))]
    return stored


def _of_netcdf(value: Any) -> list[object] | None:
    if is_a(value, "netCDF4", "Variable"):
        return [value.group(), value.name, value.mask, value.scale]
    return [_of_file(value.filepath()), value.path] if is_a(value, "netCDF4", "Dataset") else None


def of_stored(value: Any) -> list[object] | None:
    """A hook reads a dataset itself, so the file that links to it makes no difference."""
    with suppress(InputError):
        if name := own_name(value) if is_a(value, "h5py", "HLObject") else stored_name(value):
            file, _, dataset = name.partition("::")
            return [os.path.basename(file), dataset, stamps_of(file)]
    return None


_BY_LIBRARY: dict[str, Callable[[Any], list[object] | None]] = {
    "_io": _of_open_file,
    "builtins": _of_builtins,
    "functools": _of_functools,
    "h5py": _of_h5py,
    "hyperspy": _of_hyperspy,
    "mmap": lambda it: [np.frombuffer(it, np.uint8)] if isinstance(it, mmap.mmap) else None,
    "netCDF4": _of_netcdf,
    "numba": _of_numba,
    "numpy": _of_numpy,
    "pyFAI": _of_pyfai,
    "scipy": _of_scipy,
    "shardwise": _of_shardwise,
    "sklearn": _of_sklearn,
    "weakref": lambda it: [it()] if isinstance(it, weakref.ref) else None,
    "xarray": _of_xarray,
    "zarr": of_stored,
}


def file_digest(path: str | None) -> str:
    return _native.digest(Path(path).read_bytes()) if path and os.path.isfile(path) else str(path)


def _of_file(path: Any) -> list[object]:
    return [os.path.basename(path), stamps_of(path) if os.path.exists(path) else None]


def stamps_of(path: str) -> list[tuple[int, int]]:
    files = sorted(Path(path).rglob("*")) if os.path.isdir(path) else [Path(path)]
    return [(found.st_size, found.st_mtime_ns) for found in map(Path.stat, files)]
