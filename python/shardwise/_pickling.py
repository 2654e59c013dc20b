"""cloudpickle, with what tracebacks and notebooks need besides."""

import functools
import importlib
import io
import linecache
import marshal
import os
import pickle
import sys
from collections.abc import Callable
from contextvars import ContextVar
from enum import Enum
from types import CodeType
from typing import Any

import cloudpickle

_SETS = {set, frozenset}
_CACHED = type(functools.cache(abs))
# The global generators of random numbers. SciPy's distributions hold NumPy's.
_GLOBAL_GENERATORS = [("numpy.random.mtrand", "_rand"), ("random", "_inst")]

# While arrays can be shared, this makes for each pickle the function that reduces them.
array_reducers = ContextVar[Callable[[], Callable[[Any], Any]] | None]("reducers", default=None)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    reduce: Callable[[Any], Any] | None = None

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        make = array_reducers.get()
        self._reduce_array = make() if make else None

    def reducer_override(self, value: Any) -> Any:
        if type(value) is type and _is_ours(value):
            return NotImplemented
        if self.reduce and (reduced := self.reduce(value)) is not NotImplemented:
            return reduced
        if type(value) is CodeType:
            # cloudpickle may drop the file's name, and a notebook's cells are in no file.
            name = value.co_filename
            lines = None if os.path.exists(name) else linecache.getlines(name)
            return _code, (to_marshal(value), lines)
        if type(value) is _CACHED and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:
            # Before Python 3.12 it holds a lock.
            return type(value), (value.func,), {"attrname": value.attrname}
        if isinstance(value, getattr(sys.modules.get("hyperspy.signal"), "BaseSignal", ())):
            # Its axes hold a generator.
            signal: Any = value
            return _signal, (type(signal), signal._to_dictionary(add_models=True))
        # A copy would not be seeded for each unit, so every worker would repeat its numbers.
        if place := place_of_global_generator(value):
            return _global_generator, place
        if self._reduce_array and (shared := self._reduce_array(value)):
            return shared
        return super().reducer_override(value)


class _OrderingPickler(_Pickler):
    """A set's order depends on that in which it was filled, and so on the caller's hash seed."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._sets: dict[int, _SortedSet] = {}

    def persistent_id(self, value: Any) -> object:
        """No other method is shown sets."""
        if type(value) not in _SETS or set(map(type, value)) <= {int, float}:
            return None
        if not all(map(_has_steady_text, value)):
            return None
        return self._sets.setdefault(id(value), _SortedSet(value))


class _SortedSet:
    def __init__(self, members: Any) -> None:
        self._members = members

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._members), (sorted(self._members, key=repr),)


def _has_steady_text(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_has_steady_text, value))
    return value is None or isinstance(value, (str, bytes, int, float, Enum, os.PathLike))


class Unpickler(pickle.Unpickler):
    def persistent_load(self, made: object) -> object:
        return made


def dumps(value: object, reduce: Callable[[Any], Any] | None = None) -> bytes:
    """`reduce` sees each object first, as a pickler's `reducer_override` does. With it, sets are
    sorted, and only `Unpickler` loads the result."""
    file = io.BytesIO()
    pickler = (_OrderingPickler if reduce else _Pickler)(file)
    pickler.reduce = reduce
    pickler.dump(value)
    return file.getvalue()


def place_of_global_generator(value: object) -> tuple[str, str] | None:
    if type(value).__name__ not in ("RandomState", "Random"):
        return None
    places = _GLOBAL_GENERATORS
    return next(
        (it for it in places if value is getattr(sys.modules.get(it[0]), it[1], None)), None
    )


def _global_generator(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _signal(kind: Any, parts: dict[str, Any]) -> Any:
    signal = kind(**parts)
    # Its class may have chosen other signal axes.
    for axis, given in zip(signal.axes_manager._axes, parts["axes"], strict=True):
        axis.navigate = given["navigate"]
    return signal


def _is_ours(kind: type) -> bool:
    """Every hook's pickle has some of this package's classes, which go by their names."""
    home = str(kind.__module__)
    module = sys.modules.get(home) if home.startswith(f"{__package__}.") else None
    return getattr(module, kind.__qualname__, None) is kind


def _is_importable(function: Any) -> bool:
    module = sys.modules.get(function.__module__)
    return function.__module__ != "__main__" and hasattr(module, function.__qualname__)


def to_marshal(value: Any) -> bytes:
    """Later versions write equal values differently, by how often they are referred to."""
    return marshal.dumps(_swap_slices(value) if type(value) is CodeType else value, 2)


def from_marshal(marshalled: bytes) -> Any:
    value = marshal.loads(marshalled)
    return _swap_slices(value) if type(value) is CodeType else value


def _swap_slices(constant: Any) -> Any:
    """Turns slices into lists, and lists back into slices.

    Since Python 3.14 a slice may be a constant, which version 2 of marshal refuses. No list is one.
    """
    if type(constant) is CodeType:
        return constant.replace(co_consts=_swap_slices(constant.co_consts))
    if type(constant) is tuple:
        return tuple(map(_swap_slices, constant))
    if type(constant) is slice:
        return [constant.start, constant.stop, constant.step]
    return slice(*constant) if type(constant) is list else constant


def _code(marshalled: bytes, lines: list[str] | None) -> CodeType:
    code: CodeType = from_marshal(marshalled)
    if lines:
        linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
