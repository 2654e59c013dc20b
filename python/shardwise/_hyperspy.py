"""A result as a HyperSpy signal."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
from hyperspy.io import dict2signal

from ._described import Described
from ._values import Array, Shape

_LARGEST_LOADED_BYTES = 256 << 20
_RAGGED_CHUNK_BYTES = 32 << 20


@dataclass
class _Sliced:
    """All that dask needs of an array."""

    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[Any], Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Any:
        return self.read(key)


def signal_of(array: Any, name: str, position_dims: Collection[str], lazy: bool | None) -> Any:
    """`array` is a `ResultArray`."""
    is_ragged = hasattr(array, "row_shape")
    navigating = list(range(array.ndim)) if is_ragged else _navigating(array, position_dims)
    if is_ragged:
        source, size = _Sliced(array.shape, np.dtype(object), array._lists), array.rows.nbytes
        # A position's rows may take any room, and those of a line of the scan lie together.
        lines = [max(1, n * _RAGGED_CHUNK_BYTES // max(size, 1)) for n in array.shape[:1]]
        chunks: Any = (*lines, *array.shape[1:])
    else:
        source = _Sliced(array.shape, array._unmasked_dtype, array._read_unmasked)
        size = array.size * source.dtype.itemsize
        chunks = tuple("auto" if axis in navigating else -1 for axis in range(array.ndim))
    lazy = size > _LARGEST_LOADED_BYTES if lazy is None else bool(lazy)
    if lazy:
        meta = np.empty((0,) * array.ndim, source.dtype)
        data = dask.array.from_array(source, chunks, fancy=False, meta=meta)
    else:
        data = source[(slice(None),) * array.ndim]
    order = sorted(range(array.ndim), key=lambda axis: axis not in navigating)
    coordinates = array._result._coordinates()
    axes = [_axis(array, it, coordinates) | {"navigate": it in navigating} for it in order]
    title = array.attrs.get("long_name") or name
    metadata = {"General": {"title": title}, "Signal": {"signal_type": ""}}
    if units := array.attrs.get("units"):
        metadata["Signal"]["quantity"] = f"{title} ({units})"
    described = {
        "data": data.transpose(order) if order else data.reshape(1),
        "axes": axes or [{"size": 1, "navigate": is_ragged}],
        "metadata": metadata,
        "attributes": {"ragged": is_ragged},
    }
    return dict2signal(described, lazy=lazy)


def _navigating(array: Any, position_dims: Collection[str]) -> list[int]:
    """A volume in blocks that was given no signal axes becomes a stack of images."""
    is_signal = array._result._facts["provenance"].get("is_signal", ())
    if len(is_signal) == array.ndim and array._is_computed_in_units():
        return [axis for axis in range(array.ndim) if not is_signal[axis]]
    if array._result._status.get("counts_series") and array._is_computed_in_units():
        # The status of a job on whole series lies along the signal axes.
        return [axis for axis, dim in enumerate(array.dims) if dim not in position_dims]
    stacked = array._field().get("stacked_axes") or 0
    axes = [axis for axis, dim in enumerate(array.dims) if dim in position_dims or axis < stacked]
    return axes or list(range(array.ndim - 2 if array._is_computed_in_units() else 0))


def _axis(array: Any, axis: int, coordinates: dict[str, Described]) -> dict[str, Any]:
    dim, length = array.dims[axis], array.shape[axis]
    stated: dict[str, Any] = {} if re.fullmatch(r"(.*_)?dim_\d+", dim) else {"name": dim}
    coordinate = coordinates.get(dim)
    if coordinate is None:
        return stated | {"size": length}
    # An output's names have no spaces, and differ from each other.
    name = coordinate.attributes.get("long_name", "")
    if name and re.fullmatch(re.sub(r"\W", ".", name) + r"(_\d+)?", dim):
        stated["name"] = name
    if coordinate.dtype.kind not in "iuf" or not (found := _calibration(coordinate.read(...))):
        return stated | {"size": length}
    if "units" in coordinate.attributes:
        stated["units"] = coordinate.attributes["units"]
    if length == 1:
        found["scale"] = float(coordinate.attributes.get("hyperspy_scale", 1))
    return stated | found


def _calibration(stored: Array) -> dict[str, Any] | None:
    """`None` for values that neither rise nor fall throughout, which HyperSpy cannot hold."""
    values = np.ma.filled(stored.astype(float), np.nan)
    steps = np.diff(values)
    if not (len(values) and np.isfinite(values).all() and ((steps > 0).all() or (steps < 0).all())):
        return None
    scale = (values[-1] - values[0]) / len(steps) if len(steps) else 1.0
    rounding = 4 * np.finfo(stored.dtype if stored.dtype.kind == "f" else float).eps
    errors = np.abs(values[0] + scale * np.arange(len(values)) - values)
    if errors.max() > min(rounding * np.abs(values).max(), abs(scale) / 100):
        return {"axis": values}
    return {"size": len(values), "offset": float(values[0]), "scale": float(scale)}
