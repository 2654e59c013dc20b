"""NumPy's functions, operators and methods, for an array that is read by indexing."""

import math
import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._values import Shape, fill_value, has_masked

_ITERATED_BYTES = 4 << 20
_NEEDING_NO_VALUES: set[object] = {np.shape, np.ndim, np.size, np.empty_like, np.zeros_like}
_NEEDING_NO_VALUES |= {np.ones_like, np.result_type, np.iscomplexobj, np.isrealobj}
# These would take a NaN in their first argument for true.
_TESTING = {np.any, np.all, np.where, np.nonzero, np.argwhere, np.flatnonzero, np.count_nonzero}
_TESTING |= {np.extract, np.compress, np.select}
_WRITING = {np.copyto, np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal}


class _OnlyForNumpy:
    """A method that NumPy finds on the class, and other libraries do not find on an instance.

    xarray and dask would take the array for one in memory, and miss what is missing in it.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        if instance is not None:
            raise AttributeError(self._method.__name__)
        return self._method


def _method(name: str, read: Callable[[Any], Any], values: str) -> Callable[..., Any]:
    def method(self: "LikeNumpy", *args: Any, **options: Any) -> Any:
        return getattr(read(self), name)(*args, **options)

    method.__name__, method.__doc__ = name, f"Reads all, and calls `{values}.{name}`."
    return method


def _with_nan(name: str) -> Callable[..., Any]:
    return _method(name, np.asarray, "numpy.asarray(self)")


def _with_mask(name: str) -> Callable[..., Any]:
    return _method(name, operator.itemgetter(...), "self[...]")


class LikeNumpy(np.lib.mixins.NDArrayOperatorsMixin):
    """Indexing gives masked arrays where `numpy.asarray` gives NaN."""

    shape: Shape
    dtype: np.dtype[Any]
    __getitem__: Callable[..., Any]

    sum, prod, mean, std, var = map(_with_nan, ("sum", "prod", "mean", "std", "var"))
    min, max, argmin, argmax = map(_with_nan, ("min", "max", "argmin", "argmax"))
    cumsum, cumprod, argsort, dot = map(_with_nan, ("cumsum", "cumprod", "argsort", "dot"))
    any, all, nonzero, tolist = map(_with_mask, ("any", "all", "nonzero", "tolist"))
    # There is no `copy`, since dask would call it and so read all.
    round, clip, conj = map(_with_mask, ("round", "clip", "conj"))
    reshape, ravel, flatten, squeeze = map(_with_mask, ("reshape", "ravel", "flatten", "squeeze"))
    transpose, swapaxes, take = map(_with_mask, ("transpose", "swapaxes", "take"))
    item = _with_nan("item")

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes that all of it would take in memory."""
        return self.size * self.itemsize

    @property
    def T(self) -> Any:  # noqa: N802
        """All of it, read and transposed."""
        return self[...].T

    @property
    def real(self) -> Any:
        """The real part of all of it."""
        return self[...].real

    @property
    def imag(self) -> Any:
        """The imaginary part of all of it."""
        return self[...].imag

    def astype(self, dtype: DTypeLike, **options: Any) -> Any:
        """Reads all. What is missing is NaN in floats, and masked in other types."""
        if np.dtype(dtype).kind in "fc":
            return np.asarray(self, dtype).astype(dtype, **options)
        values = self[...]
        if self.dtype.kind in "fc" and (is_missing := np.isnan(values)).any():
            values = np.ma.MaskedArray(np.where(is_missing, 0, values), is_missing)
        return values.astype(dtype, **options)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("this result is one number; read it with [()]")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        count = max(1, _ITERATED_BYTES * len(self) // max(self.nbytes, 1))
        return (it for start in range(0, len(self), count) for it in self[start : start + count])

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, LikeNumpy) for target in options.get("out", ())):
            return NotImplemented
        if isinstance(options.get("where"), LikeNumpy):
            options["where"] = np.asarray(options["where"][...])
        # NumPy heeds a mask only where it makes a new array, element by element.
        is_new = method == "__call__" and ufunc.signature is None and "out" not in options
        if not is_new or ufunc in (np.isnan, np.isfinite):
            return getattr(ufunc, method)(*_replaced(inputs, np.asarray), **options)
        made = ufunc(*_replaced(inputs, operator.itemgetter(...)), **options)
        for it in made if isinstance(made, tuple) else (made,):
            if has_masked(it) and it is not np.ma.masked:
                # What ignores the mask, as an index does, finds NaN, or 0 and so nothing true.
                np.copyto(it.data, np.array(fill_value(it.dtype), it.dtype), where=it.mask)
        return made

    @_OnlyForNumpy
    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        target = args[0] if func in _WRITING and args else kwargs.get("out")
        if isinstance(target, LikeNumpy):
            return NotImplemented
        if func in _TESTING:
            args = (*_replaced(args[:1], operator.itemgetter(...)), *args[1:])
        read = _without_values if func in _NEEDING_NO_VALUES else np.asarray
        options = {
            name: np.asarray(it[...]) if name == "where" and isinstance(it, LikeNumpy) else it
            for name, it in kwargs.items()
        }
        return func(*_replaced(args, read), **{k: _replaced(it, read) for k, it in options.items()})

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self, self.dtype))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only a result that is one integer can stand for one")
        return int(self)

    def __bool__(self) -> bool:
        return bool(np.asarray(self, self.dtype))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, spec: str) -> str:
        return format(np.asarray(self), spec) if spec else str(self)


def _without_values(array: Any) -> Any:
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)


def _replaced(value: Any, read: Callable[[Any], Any]) -> Any:
    if isinstance(value, LikeNumpy):
        return read(value)
    if isinstance(value, list | tuple | deque):
        items = [_replaced(it, read) for it in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value
