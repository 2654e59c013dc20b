"""What the arrays of other libraries say of their values and axes, in the terms of CF."""

import math
import posixpath
import re
import sys
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any

import numpy as np

from ._errors import UsageError
from ._values import Array, Shape, has_masked, is_storable, masked_class

_TEXTS = ("units", "long_name", "standard_name", "calendar")
_ENCODING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_LIMITS = ("valid_min", "valid_max", "valid_range")
_MASKING = ("_FillValue", "missing_value", *_LIMITS)
# The attribute in which the engine finds the name and the strings of the labels of `by`.
STATED_LABELS = "shardwise_labels"
_PLAIN = {bool, int, float, complex, np.ndarray}


@dataclass(frozen=True)
class Described:
    shape: Shape
    # The type that the object states. What `read` gives may have another, and may be masked.
    dtype: np.dtype[Any]
    read: Callable[[Any], Array]
    dims: tuple[str | None, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    coordinates: Mapping[str, "Described"] = field(default_factory=dict)
    # The most memory that copying it takes. A lazy array has none, since it is not to be loaded.
    copy_bytes: int | None = None
    # For an array that is not in memory: what workers can slice, and what is known of that.
    lazy: Any = None
    chunk: Shape | None = None
    can_be_masked: bool = False
    has_missing_nan: bool = False


def describe(array: Any) -> Described:
    if type(array).__module__.startswith("shardwise.") and hasattr(array, "_described"):
        own: Described = array._described()
        return own
    if is_a(array, "xarray", "Dataset", "DataTree"):
        raise UsageError(f"an input is one array; pick one of {list(array.data_vars)} by its name")
    if is_a(array, "xarray", "DataArray", "Variable"):
        return _of_xarray(array)
    if type(array).__module__.startswith("xarray.") and not hasattr(array, "shape"):
        raise UsageError(f"a {type(array).__name__} is no array; reduce it first, as with mean()")
    if is_a(array, "netCDF4._netCDF4", "Variable", "_Variable"):
        return _with_neighbours(array, _of_netcdf4, _netcdf4_neighbour)
    if is_a(array, "h5netcdf", "Variable"):
        return _with_neighbours(array, _of_h5netcdf, _h5netcdf_neighbour)
    if is_a(array, "zarr", "Array"):
        return _with_neighbours(array, _of_zarr, _zarr_neighbour)
    if is_a(array, "h5py", "Dataset"):
        return replace(_of_values(array), attributes=_attributes(array.attrs, are_stored=True))
    if is_a(array, "tensorstore", "TensorStore"):
        return _of_tensorstore(array)
    if is_a(array, "hyperspy.signal", "BaseSignal"):
        return _of_hyperspy(array)
    if type(array).__module__.partition(".")[0] == "pandas":
        return _of_values(_of_pandas(array))
    if is_a(array, "scipy.sparse", "sparray", "spmatrix"):
        return _of_sparse(array)
    return _of_values(array if hasattr(array, "shape") else _stacked(array))


def without_labels(array: Described) -> Described:
    """What it declares of its values stays."""
    of_values = (*_ENCODING, *_LIMITS, STATED_LABELS)
    kept = {name: it for name, it in array.attributes.items() if name in of_values}
    return replace(array, dims=(), attributes=kept, coordinates={})


def is_a(value: object, module: str, *classes: str) -> bool:
    """A library that was never imported has no objects."""
    library = sys.modules.get(module)
    return library is not None and any(
        isinstance(value, getattr(library, name, ())) for name in classes
    )


def _of_values(array: Any) -> Described:
    if any(length is None or length != length for length in array.shape or ()):
        raise UsageError("an array's shape must be known; for dask's, call compute_chunk_sizes()")
    shape = tuple(int(length) for length in array.shape)
    dtype = getattr(array, "dtype", None)
    if not isinstance(dtype, np.dtype):
        try:
            dtype = as_numpy(array[(slice(1),) * len(shape)]).dtype
        except (TypeError, ValueError, LookupError) as error:
            kind = type(array).__name__
            raise UsageError(f"a {kind} cannot be sliced as an array; convert it") from error
    described = Described(shape, dtype, lambda key: as_numpy(array[key]))
    if not _is_in_memory(array):
        return replace(described, lazy=array, chunk=_chunk(getattr(array, "chunks", None), shape))
    # To mark what is missing may take a second copy, in a type twice as wide.
    copy_bytes = math.prod(shape) * dtype.itemsize * (3 if has_masked(array) else 1)
    return replace(described, copy_bytes=copy_bytes)


def _chunk(stated: Any, shape: Shape) -> Shape | None:
    """`None` unless it is a length for each axis."""
    is_list = isinstance(stated, tuple | list) and len(stated) == len(shape)
    is_shape = is_list and all(isinstance(it, int | np.integer) and it > 0 for it in stated)
    return tuple(map(int, stated)) if is_shape else None


def _of_tensorstore(array: Any) -> Described:
    # A slice of one keeps the indices that it had in the whole.
    array = array.translate_to[0]
    shape, dims = tuple(array.shape), tuple(it or None for it in array.domain.labels)
    return Described(
        shape,
        array.dtype.numpy_dtype,
        lambda key: as_numpy(array[key]),
        dims if any(dims) else (),
        lazy=array,
        chunk=_chunk(array.chunk_layout.read_chunk.shape, shape),
    )


def _of_hyperspy(signal: Any) -> Described:
    if signal.ragged:
        raise UsageError("a ragged signal cannot be an input; give one with an array of numbers")
    described, dims, coordinates = _of_values(signal.data), list[str](), {}
    for number, axis in enumerate(_hyperspy_axes(signal)):
        # What was never set is an object of traits.
        name, units = (it if isinstance(it, str) else "" for it in (axis.name, axis.units))
        dims.append(dim := unique_name(_member(name) if name else f"dim_{number}", dims))
        attributes = {"units": units} if units else {}
        if name and (dim != name or re.search(r"[\s:,]", name)):
            attributes["long_name"] = name
        values = np.asarray(axis.axis, float)
        # A single value does not show the step.
        if (scale := float(axis.scale) if axis.is_uniform else 1) != 1:
            attributes["hyperspy_scale"] = repr(scale)
        if name or units or scale != 1 or not np.array_equal(values, np.arange(len(values))):
            coordinates[dim] = replace(_of_values(values), dims=(dim,), attributes=attributes)
    # HyperSpy writes a quantity as "Intensity (counts)".
    quantity = str(signal.metadata.get_item("Signal.quantity", "")).strip()
    parts = re.fullmatch(r"(.*?)\s*\((.*)\)", quantity)
    texts = zip(("long_name", "units"), parts.groups() if parts else (quantity, ""), strict=True)
    stated = {name: text for name, text in texts if text}
    return with_coordinates(replace(described, dims=tuple(dims), attributes=stated), coordinates)


def _hyperspy_axes(signal: Any) -> list[Any]:
    """In the array's order, which is not the one that HyperSpy shows."""
    axes = [*signal.axes_manager.navigation_axes, *signal.axes_manager.signal_axes]
    axes.sort(key=lambda axis: axis.index_in_array)
    if axes and tuple(axis.size for axis in axes) != signal.data.shape:
        raise UsageError("a signal's axes do not fit its data; call its get_dimensions_from_data()")
    return axes


def own_signal_axes(array: Any) -> list[int] | None:
    """Those that the array names itself. They count from the end, which `scan_shape` leaves."""
    if not is_a(array, "hyperspy.signal", "BaseSignal"):
        return None
    axes = _hyperspy_axes(array)
    return [number - len(axes) for number, axis in enumerate(axes) if not axis.navigate]


def unique_name(wanted: str, taken: Container[str]) -> str:
    numbered = (f"{wanted}_{number}" for number in count(2))
    return next(it for it in chain([wanted], numbered) if it not in taken)


def _is_in_memory(array: Any) -> bool:
    if is_a(array, "xarray", "Variable"):
        return bool(getattr(array, "_in_memory", False)) and _is_in_memory(array.data)
    if is_a(array, "dask.array", "Array") and len(array.dask.layers) == 1:
        # That is what `dask.array.from_array` and HyperSpy's `as_lazy` make of one in memory.
        blocks = array.dask.values()
        return all(type(it) is np.ndarray and _is_in_memory(it) for it in blocks)
    if isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        return _is_in_memory(array.base)
    is_mapped = isinstance(array, np.memmap) and array.filename is not None
    return hasattr(array, "__dlpack__") and not is_mapped


def _of_sparse(array: Any) -> Described:
    """What it does not store is 0."""
    shape = array.shape
    # Not all formats can be sliced, and this one only along two axes.
    rows = array.reshape(math.prod(shape[:-1]), shape[-1]).tocsr()
    numbers = np.arange(rows.shape[0]).reshape(shape[:-1])

    def read(key: Any) -> Array:
        key = () if key is ... else key
        wanted, columns = numbers[key[: numbers.ndim]], key[numbers.ndim :] or (slice(None),)
        part: Array = rows[np.ravel(wanted)][:, columns[0]].toarray()
        return part.reshape(*np.shape(wanted), part.shape[1])

    return Described(shape, array.dtype, read, copy_bytes=math.prod(shape) * array.dtype.itemsize)


def as_numpy(part: Any) -> Array:
    # `numpy.asarray` would drop the mask of a dask array's chunks.
    if hasattr(part, "__dask_graph__"):
        part = part.compute()
    if is_a(part, "sparse", "SparseArray") or is_a(part, "scipy.sparse", "sparray", "spmatrix"):
        part = part.todense()
    return part if isinstance(part, masked_class()) else np.asarray(part)


def _stacked(items: Any) -> Array:
    """As `numpy.asarray`, but what is missing in an item of a list stays so."""
    try:
        if not isinstance(items, list | tuple) or set(map(type, items)) <= _PLAIN:
            return np.asarray(items)
        parts = [_whole(item) for item in items]
        has_masks = any(isinstance(part, masked_class()) for part in parts)
        stacked: Array = np.ma.stack(parts) if has_masks else np.stack(parts)
    except ValueError:
        raise UsageError("the parts of an array must all have one shape") from None
    return stacked


def _whole(item: Any) -> Array:
    if np.isscalar(item):
        return np.asarray(item)
    described = describe(item)
    if declared := [name for name in _ENCODING + _LIMITS if name in described.attributes]:
        raise UsageError(f"an array in a list declares {declared[0]}; decode or join them first")
    return described.read(...)


def _of_pandas(table: Any) -> Array:
    if table.ndim == 2 and table.size:
        columns = [_of_pandas(it) for _, it in table.items()]
        for name, column in zip(table.columns, columns, strict=True):
            if not is_storable(column.dtype):
                raise UsageError(
                    f"an input is an array of numbers, but the column {name!r} holds "
                    f"{column.dtype}; leave it out, as with select_dtypes('number')"
                )
        stacked: Array = np.ma.stack(columns, axis=1)
        return stacked
    dtype = None if table.ndim == 2 else getattr(table.dtype, "numpy_dtype", table.dtype)
    if not isinstance(dtype, np.dtype) or not is_storable(dtype):
        return np.asarray(table)
    values = table.to_numpy(dtype, na_value=dtype.type(0))
    return np.ma.MaskedArray(values, np.asarray(table.isna()))


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _attributes(attributes: Mapping[str, Any], are_stored: bool) -> dict[str, Any]:
    """Those of packing and validity hold only for values that are still as they were stored."""
    kept: dict[str, Any] = {}
    for name in (*_TEXTS, "coordinates", *(_ENCODING + _LIMITS if are_stored else ())):
        if attributes.get(name) is not None:
            values = np.ravel(attributes[name]).tolist()
            values = [it if isinstance(it, int | float) else _text(it) for it in values]
            kept[name] = values[0] if len(values) == 1 else values
    return kept


def _member(name: object) -> str:
    """A name that a folder can have."""
    return re.sub(r"[/\0]|^\.*$", "_", str(name))


def of_labels(values: Array) -> Described:
    texts = np.array([_text(it) for it in values.flat], object).reshape(values.shape)
    return Described(texts.shape, texts.dtype, texts.__getitem__)


def with_coordinates(array: Described, found: Mapping[str, Described]) -> Described:
    lengths = dict(zip(array.dims, array.shape, strict=False))
    coordinates = {
        # The attribute is a list of words.
        name if name in lengths else re.sub(r"\s", "_", name): it
        for name, it in found.items()
        if tuple(lengths.get(dim) for dim in it.dims) == it.shape
    }
    attributes = {name: it for name, it in array.attributes.items() if name != "coordinates"}
    if others := sorted(name for name in coordinates if name not in lengths):
        attributes["coordinates"] = " ".join(others)
    return replace(array, attributes=attributes, coordinates=coordinates)


def _of_xarray(array: Any) -> Described:
    variable = getattr(array, "variable", array)

    def read(key: Any) -> Array:
        values = as_numpy(variable[key].data)
        return np.ma.MaskedArray(values, np.isnan(values)) if values.dtype.kind in "fc" else values

    # Decoding leaves `valid_range` behind, in the units of the packed values.
    attributes = _attributes(variable.attrs, any(name in variable.attrs for name in _ENCODING))
    dims = tuple(_member(dim) for dim in variable.dims)
    described = replace(_of_values(variable), read=read, dims=dims, attributes=attributes)
    if described.lazy is not None:
        # Attributes may name any file, and are not needed for reading.
        bare = type(variable)(variable.dims, variable._data)
        stored = variable.encoding.get("preferred_chunks", {})
        described = replace(
            described,
            lazy=variable.data if variable.chunks else bare,
            chunk=_chunk([stored.get(dim) for dim in variable.dims], described.shape),
            has_missing_nan=True,
        )
    coordinates = {
        _member(name): _xarray_coordinate(it.variable)
        for name, it in getattr(array, "coords", {}).items()
        # The levels of a MultiIndex are coordinates of their own.
        if name not in array.dims or array.get_index(name).nlevels == 1
    }
    return with_coordinates(described, coordinates)


def _xarray_coordinate(variable: Any) -> Described:
    if isinstance(variable.dtype, np.dtype) and is_storable(variable.dtype):
        return _of_xarray(variable)
    times, values = sys.modules["xarray.coding.times"], np.asarray(variable.values)
    attributes = _attributes(variable.attrs, are_stored=False)
    if values.dtype.kind == "M" or values.size and is_a(values.flat[0], "cftime", "datetime"):
        numbers, attributes["units"], attributes["calendar"] = times.encode_cf_datetime(values)
    elif values.dtype.kind == "m":
        numbers, attributes["units"] = times.encode_cf_timedelta(values)
    else:
        numbers = np.array(values.tolist()) if _are_numbers(values) else None
    described = of_labels(values) if numbers is None else _of_values(np.asarray(numbers))
    return replace(described, dims=tuple(map(_member, variable.dims)), attributes=attributes)


def _are_numbers(values: Array) -> bool:
    return all(isinstance(it, int | float | np.number) for it in values.flat)


def _with_neighbours(
    variable: Any, describe_one: Callable[[Any], Described], find: Callable[[Any, str], Any]
) -> Described:
    """Adds the coordinates that are in the variable's group, or in one above it."""
    array, found = describe_one(variable), {}
    for name in (*array.dims, *str(array.attributes.get("coordinates", "")).split()):
        if name is None or (neighbour := find(variable, name)) is None:
            continue
        it = describe_one(neighbour)
        if not is_storable(it.dtype):
            values = np.ascontiguousarray(it.read(...))
            # Classic netCDF spells its strings along a further axis.
            if values.dtype == "S1" and values.ndim == 2:
                values = values.view(f"S{values.shape[1]}")[:, 0]
            it = replace(of_labels(values), dims=it.dims[: values.ndim], attributes=it.attributes)
        found[_member(name)] = it
    return with_coordinates(array, found)


def _in_groups(group: Any, name: str) -> Any:
    while group is not None and name not in group.variables:
        group = getattr(group, "parent", None)
    return None if group is None else group.variables[name]


def _of_netcdf4(variable: Any) -> Described:
    """It unpacks and masks its values itself, unless the user has turned that off."""
    attributes = {name: getattr(variable, name) for name in variable.ncattrs()}
    if not getattr(variable, "scale", True) and {"scale_factor", "add_offset"} & set(attributes):
        attributes.pop("units", None)
    kept = _attributes(attributes, are_stored=False)
    described = replace(_of_values(variable), dims=tuple(variable.dimensions), attributes=kept)
    chunking = variable.chunking() if hasattr(type(variable), "chunking") else None
    can_be_masked = getattr(variable, "mask", True) and not attributes.keys().isdisjoint(_MASKING)
    return replace(described, chunk=_chunk(chunking, described.shape), can_be_masked=can_be_masked)


def _netcdf4_neighbour(variable: Any, name: str) -> Any:
    found = _in_groups(variable._grp, name)
    # An MFDataset joins the times of its files even if they count from different days.
    units = {getattr(part, "units", None) for part in getattr(found, "_recVar", ())}
    return found if len(units) <= 1 else None


def _of_h5netcdf(variable: Any) -> Described:
    attributes = _attributes(variable.attrs, are_stored=True)
    described = replace(_of_values(variable), dims=tuple(variable.dimensions))
    # netCDF's own library leaves its default fill value there, and declares it nowhere.
    if described.dtype.kind in "iuf" and described.dtype.itemsize > 1:
        if (fill := variable._h5ds.fillvalue) and "_Unsigned" not in attributes:
            attributes.setdefault("_FillValue", fill.item())
    return replace(described, attributes=attributes)


def _h5netcdf_neighbour(variable: Any, name: str) -> Any:
    return _in_groups(variable._parent, name)


def _of_zarr(array: Any) -> Described:
    attributes = dict(array.attrs)
    dims = getattr(getattr(array, "metadata", None), "dimension_names", None)
    if "_ARRAY_DIMENSIONS" in attributes:
        dims = attributes["_ARRAY_DIMENSIONS"]
        # In version 2, xarray keeps `_FillValue` as the array's own fill value.
        attributes.setdefault("_FillValue", array.fill_value)
    kept = _attributes(attributes, are_stored=array.dtype.kind in "iuf")
    return replace(_of_values(array), dims=tuple(dims or ()), attributes=kept)


def _zarr_neighbour(array: Any, name: str) -> Any:
    group = array.path
    while group:
        group = posixpath.dirname(group)
        with suppress(OSError, KeyError, ValueError):
            path = posixpath.join(group, name)
            return sys.modules["zarr"].open_array(array.store, path=path, mode="r")
    return None
