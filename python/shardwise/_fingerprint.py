"""A digest of all that a hook computes with: its code, and the values and own code that it names.

A pickle would not do, since its bytes differ from one process to the next. Libraries count by their
names alone, so that an upgrade does not disown a job.
"""

import copyreg
import ctypes
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from . import _native
from ._caches import Cache, LazyAttribute, caches_of
from ._code_walk import CodeWalk, compiled_code
from ._ownership import is_own_module
from ._pickling import place_of_global_generator
from ._stand_ins import file_digest, stand_in
from ._value_walk import DEEPEST, joined_digest

# Whether a lazy attribute has the value that its property gives, by the digest of it and its owner.
_verdicts: dict[str, bool] = {}
# The same for a cache, by its value's id and digest. It stays the filler's when a file changes.
_verdicts_on_caches: dict[tuple[int, str], bool | None] = {}


class Fingerprint(CodeWalk):
    """Walks over values, and notes on the way what a worker must have as the caller has it.

    With `follows_names` false it stays within each function and class. With `sets_apart`, data in
    globals and own classes are in no digest but their own, so that a refusal can name them.
    """

    def __init__(self, follows_names: bool = True, sets_apart: bool = False) -> None:
        super().__init__(follows_names, sets_apart)
        self.remembering: list[Any] = []
        """The functions with a `functools` cache or numba's code, each after those it calls."""
        self.left_out: list[Cache] = []
        """The caches that a job must start without."""
        self.unlike_their_fillers: list[Cache] = []
        """Those that count, since they were set by hand or are out of date."""
        self._judged_caches = 0
        self.has_generator = False
        """Whether it has met a generator of random numbers that belongs to the user."""
        self._has_met_masks = False

    @property
    def uses_masks(self) -> bool:
        """Whether the code names `numpy.ma`, or holds anything from there."""
        return self._has_met_masks or "ma" in self._names

    def of(self, value: object) -> str:
        """With `sets_apart`, `of_caches` must follow the last value."""
        digest = self._walk(value)
        caches = [] if self._sets_apart else self.of_caches()
        return joined_digest([digest, *caches]) if caches else digest

    def of_caches(self) -> list[str]:
        """The digests of those that count. That depends on all the code that reads them."""
        digests, reached = [], [self._walk(None)] if self._sets_apart else []
        while waiting := list(self._caches.values())[self._judged_caches :]:
            for cache in waiting:
                self._judged_caches += 1
                if self._is_left_out(cache):
                    self.left_out.append(cache)
                elif self._sets_apart and cache.owner is getattr(cache.filler, "__globals__", 0):
                    self._set_apart(f"global {cache.name}", id(cache.owner), cache.value)
                else:
                    digests.append(self._token([self._judged_caches, cache.value]))
            reached = [self._walk(None)]
        # Whether an object has an empty cache at all must make no difference.
        return digests + reached if digests or self._sets_apart else []

    def _is_left_out(self, cache: Cache) -> bool:
        """Only if filling it afresh gives the same. In doubt it counts."""
        if cache.is_empty:
            return True
        is_held_elsewhere = cache.is_table and id(cache.value) in self._known
        if is_held_elsewhere or not cache.is_filled_for(self._code):
            return False
        if cache.is_checked:
            return True
        aside = self._aside()
        key = id(cache.value), aside.of(cache.state())
        if aside._has_met_handles:
            return False
        verdicts = _verdicts_on_caches if self._sets_apart else {}
        if key not in verdicts:
            verdicts[key] = None
            with suppress(Exception), cache.refilled():
                verdicts[key] = self._aside().of(cache.state()) == key[1]
        if verdicts[key] is False:
            self.unlike_their_fillers.append(cache)
        return bool(verdicts[key])

    def _parts(self, value: Any) -> list[str]:
        kind = type(value)
        if kind in (tuple, list):
            return self._of_sequence(value)
        if kind in (bytes, bytearray):
            return [kind.__name__, _native.digest(value)]
        if kind in (set, frozenset):
            return sorted(self._tokens(kind.__name__, self._in_order(value)))
        if kind in (dict, MappingProxyType):
            return self._tokens("dict", (part for item in list(value.items()) for part in item))
        if kind is CodeType:
            return self._of_code(value)
        self._has_met_masks |= _home_of(value).split(".")[:2] == ["numpy", "ma"]
        if kind in (np.ndarray, np.memmap) or issubclass(kind, np.generic):
            return self._of_array(np.asarray(value))
        if issubclass(kind, ModuleType):
            return self._of_module(value)
        if issubclass(kind, type):
            return self._of_class(value)
        if kind is FunctionType:
            return self._of_function(value)
        return self._of_stand_in(value) or self._of_object(value)

    def _of_stand_in(self, value: Any) -> list[str] | None:
        inner = stand_in(value)
        if inner is None:
            return None
        tokens = self._tokens(type(value).__name__, inner)
        if any(hasattr(type(value), it) for it in ("cache_clear", "recompile")):
            self.remembering.append(value)
        return tokens

    def _of_object(self, value: Any) -> list[str]:
        kind = type(value)
        if issubclass(kind, ctypes.CDLL):
            return ["library", file_digest(value._name)]
        if kind.__module__ == "random" or str(kind.__module__).startswith("numpy.random"):
            # Those are seeded for each unit, so their state makes no difference.
            if place_of_global_generator(value):
                return ["shared generator", kind.__name__]
            self.has_generator |= kind.__name__ in ("Generator", "RandomState", "Random")
        reduce = copyreg.dispatch_table.get(kind)
        reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            home = str(getattr(value, "__module__", ""))
            return ["named", home, reduced, compiled_code(home), *self._of_named(value)]
        parts = [list(it) if isinstance(it, Iterator) else it for it in reduced]
        return self._tokens("object", self._steady(value, parts))

    def _of_named(self, value: Any) -> list[str]:
        """A pickle has only the name of what a decorator has made of a function."""
        is_own_object = is_own_module(type(value).__module__)
        attributes = getattr(value, "__dict__", {})
        return [self._token(attributes if is_own_object else attributes.get("__wrapped__"))]

    def _steady(self, value: object, reduced: list[Any]) -> list[Any]:
        """What an object is pickled as, less all that using it has filled in."""
        maker, arguments, state, items, pairs, *_ = [*reduced, None, None, None]
        attributes = getattr(value, "__dict__", None)
        if state is None and type(attributes) is dict and not attributes:
            state = {}
        if type(state) is dict and state.keys() <= (attributes or {}).keys():
            state = self._attributes(value, state) or None
        return [maker, arguments, state, items, pairs]

    def _attributes(self, owner: object, state: dict[str, Any]) -> list[object]:
        kept, lazy = self._without_caches(owner, type(owner), state), caches_of(type(owner)).lazy
        filled = {name: kept.pop(name) for name in sorted(lazy.keys() & kept.keys())}
        attributes = [part for name in sorted(kept) for part in (name, kept[name])]
        for name in sorted(lazy):
            is_derived: bool | None = True
            if filled.get(name, lazy[name].unset) is not lazy[name].unset:
                others = self._tokens(name, [type(owner), *attributes])
                is_derived = self._is_derived(owner, name, lazy[name], others)
            if is_derived is False:
                attributes += [name, filled[name]]
            elif is_derived and lazy[name].is_own and hasattr(owner, "__dict__"):
                self._note_cache(Cache(owner, name, lazy[name].getter, is_checked=True))
        return attributes

    def _is_derived(
        self, owner: object, name: str, lazy: LazyAttribute, others: list[str]
    ) -> bool | None:
        """Whether a property would give the attribute its value again. That is asked only once."""
        aside = self._aside()
        digest = aside.of(vars(owner)[name])
        # A file or a connection must not be opened again.
        if aside._has_met_handles:
            return None
        # The property's code and globals are among these.
        apart = [it for places in self.apart.values() for _, it in places.values()]
        if (key := joined_digest([*others, *apart, digest])) not in _verdicts:
            _verdicts[key] = False
            with suppress(Exception):
                _verdicts[key] = self._aside().of(lazy.afresh(owner, name)) == digest
        return _verdicts[key]

    def _aside(self) -> "Fingerprint":
        """A walk that goes on from here, and leaves no trace in this one."""
        aside = Fingerprint(follows_names=False)
        aside._known, aside._depth = ChainMap({}, self._known), min(self._depth, DEEPEST - 1)
        return aside

    def _of_opaque(self, value: object) -> list[str]:
        """The attributes of an own object count even if it refuses to be copied."""
        kind = type(value)
        with suppress(Exception):
            if is_own_module(kind.__module__) and type(vars(value)) is dict:
                return self._tokens("opaque", [kind, self._attributes(value, vars(value))])
        self._note_opaque(kind)
        return self._tokens("opaque", [kind])


def _home_of(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(value.__name__)
    return str((value if issubclass(kind, FunctionType | type) else kind).__module__)
