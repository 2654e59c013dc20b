"""Between what a hook returns and the arrays that are stored."""

import operator
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._errors import HookError, UsageError

Array = NDArray[Any]
Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Iterable[SupportsIndex]

_WIDEST = {"b": 1, "i": 8, "u": 8, "f": 8, "c": 16}


def masked_class() -> Any:
    """For `isinstance`. Naming `numpy.ma` would import it, which delays every worker's start."""
    return getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())


def has_masked(value: Any) -> bool:
    return isinstance(value, masked_class()) and bool(np.ma.is_masked(value))


def is_masked_constant(value: object) -> bool:
    return isinstance(value, masked_class()) and value is np.ma.masked


def is_storable(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize <= _WIDEST.get(dtype.kind, -1)


def storable_type(dtype: DTypeLike) -> np.dtype[Any]:
    known = np.dtype(dtype)
    if not is_storable(known):
        raise UsageError(
            f"{known} cannot be stored; use bools, integers, floats or complex numbers"
        )
    return known.newbyteorder("=")


def sum_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype({"u": "u8", "f": "f8", "c": "c16"}.get(dtype.kind, "i8"))


def mean_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype("c16" if dtype.kind == "c" else "f8")


def shape_of(lengths: ShapeLike) -> Shape:
    each = lengths if isinstance(lengths, Iterable) else [lengths]
    shape = tuple(operator.index(length) for length in each)
    if any(length < 0 for length in shape):
        raise UsageError(f"{shape} has a negative length")
    return shape


def as_array(value: object, what: str) -> Array:
    """What a mask hides becomes NaN, where `numpy.asarray` would show it."""
    if type(value) is not np.ndarray and has_masked(value):
        masked: Any = value
        value = masked.astype(np.result_type(masked.dtype, np.nan)).filled(np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        problem = "has parts of different shapes; for several results, return a dict"
        raise HookError(f"{what} {problem}") from None
    if not is_storable(array.dtype):
        kind = "None" if value is None else f"of type {type(value).__name__} ({array.dtype})"
        raise HookError(f"{what} is {kind}, and only numbers and arrays of them can be stored")
    return array


def converted(
    value: object, shape: Shape, dtype: np.dtype[Any], what: str, may_round: bool = True
) -> Array:
    """Refuses another shape, since broadcasting would hide mistakes, and a cast that damages."""
    array = as_array(value, what)
    if array.shape != shape:
        is_list = array.ndim == len(shape) and array.shape[1:] == shape[1:]
        hint = "; for a list of any length, see sw.Ragged" if is_list else ""
        raise HookError(f"{what} must have shape {shape}, not {array.shape}{hint}")
    if array.dtype == dtype:
        return array
    has_imaginary_part = array.dtype.kind == "c" and dtype.kind != "c"
    source = array.real if has_imaginary_part else array
    with np.errstate(all="ignore"):
        cast = source.astype(dtype)
        if may_round and dtype.kind in "fc":
            is_kept = np.isfinite(cast) | ~np.isfinite(source)
        else:
            back = (cast if source.dtype.kind == "c" else cast.real).astype(source.dtype)
            # A value that wraps around comes back as it was, and a rounded one may compare equal.
            is_kept = (back == source) & (cast == source) | (source != source) & (cast != cast)
    if has_imaginary_part:
        is_kept &= array.imag == 0
    if not is_kept.all():
        raise HookError(
            f"{what} is stored as {dtype}, which cannot hold one of these {array.dtype} values; "
            "give it a wider dtype"
        )
    return cast


def bytes_of(array: Array) -> NDArray[np.uint8]:
    """In C order. It is the array's own memory if that lies so."""
    return flat(array).view(np.uint8)


def flat(array: Array) -> Array:
    """In C order and aligned. It is the array's own memory if that lies so."""
    line = np.asarray(array).ravel()
    return line if line.flags.aligned else line.copy()


def bytes_to_store(array: Array) -> NDArray[np.uint8]:
    # NumPy takes any byte but 0 for true, and the engine only 1.
    return np.minimum(bytes_of(array), 1) if array.dtype.kind == "b" else bytes_of(array)


def fill_value(dtype: np.dtype[Any]) -> complex:
    return {"f": np.nan, "c": complex(np.nan, np.nan)}.get(dtype.kind, 0)
