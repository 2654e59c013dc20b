"""A digest of all that a hook computes with: its code, and the values and own code that it names.

A pickle would not do, since its bytes differ from one process to the next. Libraries count by their
names alone, so that an upgrade does not disown a job.
"""

import copyreg
import ctypes
import io
import marshal
import os
import re
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import suppress
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from . import _native
from ._bytecode import NameUses, cells_of, name_uses
from ._caches import Cache, LazyAttribute, caches_of, filler_of
from ._computed_names import globals_sought, imports_by_text, is_seeker, own_modules_named
from ._flat_copy import piece_keys
from ._ownership import is_own, is_own_module
from ._pickling import place_of_global_generator
from ._stand_ins import INCIDENTAL, file_digest, made_class, stand_in
from ._values import Array, bytes_of

_PLAIN = {type(None), bool, int, float, complex, str, type(...), type(NotImplemented), range}
# What Python itself puts in a class, at one time or another.
_NOT_OF_THE_USER = {
    "__annotate_func__",
    "__annotations__",
    "__annotations_cache__",
    "__dataclass_fields__",
    "__dataclass_params__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__orig_bases__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}
_OF_EVERY_MODULE = re.compile(
    "__(annotat.*|builtins|cached|doc|file|loader|name|package|path|spec|warningregistry)__"
)
# They cannot be copied, and hold nothing that results depend on.
_STATELESS_MODULES = {"_thread", "threading", "mpi4py", "shardwise"}
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{7,}|(?<=:)\d{7,15}")
# What is nested deeper waits for its turn, since Python's stack is short.
_DEEPEST = 50
_MOST_DEFERRED = 500
_MOST_THREADS = 8
# Whether a lazy attribute has the value that its property gives, by the digest of it and its owner.
_verdicts: dict[str, bool] = {}
# The same for a cache, by its value's id and digest. It stays the filler's when a file changes.
_verdicts_on_caches: dict[tuple[int, str], bool | None] = {}

# Each with some of its names.
Namespaces = list[tuple[dict[str, Any], set[str]]]


class Fingerprint:
    """Walks over values, and notes on the way what a worker must have as the caller has it.

    With `follows_names` false it stays within each function and class. With `sets_apart`, data in
    globals and own classes are in no digest but their own, so that a refusal can name them.
    """

    def __init__(self, follows_names: bool = True, sets_apart: bool = False) -> None:
        self._follows_names, self._sets_apart = follows_names, sets_apart
        self.apart: dict[str, dict[object, tuple[object, str]]] = {}
        """Each value with its digest, by such a label as `global gain` and by its place."""
        self.remembering: list[Any] = []
        """The functions with a `functools` cache or numba's code, each after those it calls."""
        self.left_out: list[Cache] = []
        """The caches that a job must start without."""
        self.unlike_their_fillers: list[Cache] = []
        """Those that count, since they were set by hand or are out of date."""
        self._caches: dict[tuple[int, str], Cache] = {}
        self._judged_caches = 0
        self._code: list[NameUses] = []
        # Each value is kept with its digest, so that no other can take its id.
        self._known: MutableMapping[int, tuple[object, str]] = {}
        self._depth = 0
        self._deferred: list[object] = []
        self._names: set[str] = set()
        self._texts: set[str] = set()
        # The own functions that find things by names which they do not spell.
        self._seekers: list[FunctionType] = []
        self._last_search: tuple[object, Namespaces] = None, []
        self._tried_imports: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self.globals: dict[tuple[str, str], object] = {}
        """The values that were named in own modules, by module and name."""
        self.late_imports: set[str] = set()
        """The own packages that functions import as they run."""
        self.opaque: set[str] = set()
        """The types of the values that could not be looked into."""
        self.has_generator = False
        """Whether it has met a generator of random numbers that belongs to the user."""
        self._has_met_masks = self._has_met_handles = False

    @property
    def uses_masks(self) -> bool:
        """Whether the code names `numpy.ma`, or holds anything from there."""
        return self._has_met_masks or "ma" in self._names

    def of(self, value: object) -> str:
        """With `sets_apart`, `of_caches` must follow the last value."""
        digest = self._walk(value)
        caches = [] if self._sets_apart else self.of_caches()
        return _digest([digest, *caches]) if caches else digest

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

    def _note_cache(self, cache: Cache) -> None:
        self._caches.setdefault((id(cache.owner), cache.name), cache)

    def _walk(self, value: object) -> str:
        """Any name that the code spells may be an attribute of an own module that it has met."""
        parts, done = [self._token(value)], set[tuple[str, str]]()
        taken = sum(it is None for it in self._deferred)
        while True:
            while taken < len(self._deferred):
                deferred, self._deferred[taken] = self._deferred[taken], None
                parts.append(self._digest_of(deferred))
                taken += 1
            reached = self._reached()
            if not (wanted := sorted(reached.keys() - done)):
                return _digest(parts)
            done.update(wanted)
            parts += [self._global(reached[home, name], name) for home, name in wanted]

    def _reached(self) -> dict[tuple[str, str], dict[str, Any]]:
        """The globals that the code may reach without naming them, with their namespaces."""
        found = [*self._sought()]
        found += [(vars(it), self._names & vars(it).keys()) for it in self._modules.values()]
        return {
            (str(namespace.get("__name__")), name): namespace
            for namespace, names in found
            for name in names
            if self._counts(name)
        }

    def _sought(self) -> Namespaces:
        """It searches again only when the walk has met something new."""
        progress = len(self._seekers), len(self._texts), len(self._modules)
        if self._seekers and progress != self._last_search[0]:
            if any(map(imports_by_text, self._seekers)):
                untried, self._tried_imports = self._texts - self._tried_imports, set(self._texts)
                for module in own_modules_named(untried):
                    self.late_imports.add(module.__name__.partition(".")[0])
                    self._token(module)
            found = globals_sought(self._seekers, self._texts, list(self._modules.values()))
            self._last_search = progress, list(found)
        return self._last_search[1]

    def _counts(self, name: str) -> bool:
        return not _OF_EVERY_MODULE.fullmatch(name)

    def _token(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            if value.isidentifier():
                self._names.add(value)
            self._texts.add(value)
            return ascii(self._without_addresses(value))
        if kind in _PLAIN:
            return hex(value) if kind is int else ascii(value)
        if known := self._known.get(id(value)):
            return known[1]
        if self._defers(value):
            return self._known[id(value)][1]
        return self._digest_of(value)

    def _defers(self, value: object) -> bool:
        if self._depth < _DEEPEST:
            return False
        self._known[id(value)] = value, f"deferred {len(self._deferred)}"
        if len(self._deferred) < _MOST_DEFERRED:
            self._deferred.append(value)
        else:
            self._note_opaque(type(value))
        return True

    def _digest_of(self, value: object) -> str:
        self._known[id(value)] = value, f"cycle to depth {self._depth}"
        self._depth += 1
        try:
            parts = self._parts(value)
        except Exception:
            parts = self._of_opaque(value)
        self._depth -= 1
        self._known[id(value)] = value, (digest := _digest(parts))
        return digest

    def _without_addresses(self, text: str) -> str:
        def blanked(match: re.Match[str]) -> str:
            return "" if "x" in match[0] or int(match[0]) in self._known else match[0]

        return _ADDRESS.sub(blanked, text) if ":" in text or " at " in text else text

    def _tokens(self, label: str, values: Iterable[object]) -> list[str]:
        return [label, *(self._token(value) for value in values)]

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

    def _of_sequence(self, values: Any) -> list[str]:
        if len(values) > 64 and set(map(type, values)) <= {int, float}:
            # Later versions of the format tell which objects are shared.
            return ["numbers", _native.digest(marshal.dumps(values, 2))]
        return self._tokens(type(values).__name__, values)

    def _in_order(self, members: Iterable[object]) -> Iterable[object]:
        """The digests within a cycle depend on where it is entered."""
        return sorted(members, key=_outline)

    def _of_stand_in(self, value: Any) -> list[str] | None:
        inner = stand_in(value)
        if inner is None:
            return None
        tokens = self._tokens(type(value).__name__, inner)
        if any(hasattr(type(value), it) for it in ("cache_clear", "recompile")):
            self.remembering.append(value)
        return tokens

    def _of_array(self, array: Array) -> list[str]:
        label = f"{array.dtype} {array.shape}"
        if array.dtype.names:
            # The padding between the fields holds anything.
            return self._tokens(label, (array[name] for name in array.dtype.names))
        if array.dtype.kind in "OT":
            return self._tokens(label, array.ravel().tolist())
        return [label, *self._of_values(array)]

    def _of_values(self, array: Array) -> list[str]:
        if array.dtype.char in "gG":
            # Most processors pad these with anything, so they count as sums of doubles.
            high = array.astype(complex)
            return [self._token(high), self._token((array - high).astype(complex))]
        return piece_digests(array)

    def _of_module(self, module: ModuleType) -> list[str]:
        if self._follows_names and is_own_module(module.__name__):
            self._modules[module.__name__] = module
        return ["module", module.__name__, _compiled_code(module.__name__)]

    def _of_class(self, kind: type) -> list[str]:
        if (members := self._members(kind)) is None:
            return ["class", kind.__module__, kind.__qualname__]
        self._note_definition(kind)
        label = f"class {kind.__name__} {_compiled_code(kind.__module__)}"
        named = sorted(it for it in members.items() if it[0] not in _NOT_OF_THE_USER)
        if not self._sets_apart:
            return self._tokens(label, [*kind.__bases__, *named])
        return [self._set_apart(label, id(kind), [*kind.__bases__, *named])]

    def _set_apart(self, label: str, place: object, value: object) -> str:
        """Returns what stands for it. Several may have one label."""
        known = self.apart.setdefault(label, {})
        if place not in known:
            known[place] = value, ""
            known[place] = value, self._token(value)
        return f"{label} {list(known).index(place)}"

    def _members(self, kind: Any) -> dict[str, Any] | None:
        """`None` for a library's class."""
        if (members := made_class(kind)) is not None:
            return members
        # The standard library makes classes for the user, as `make_dataclass` does.
        is_made = kind.__module__ in ("abc", "types")
        if is_made and not hasattr(sys.modules[kind.__module__], kind.__name__):
            return self._without_caches(kind, kind, vars(kind))
        return (
            self._without_caches(kind, kind, vars(kind)) if is_own_module(kind.__module__) else None
        )

    def _of_function(self, function: FunctionType) -> list[str]:
        code, namespace = function.__code__, function.__globals__
        home = str(namespace.get("__name__"))
        if not is_own(home, namespace.get("__file__")):
            # A library's wrapper may hold a function of the user's.
            is_made_on_demand = "<" in function.__qualname__ or is_own_module(function.__module__)
            held = self._held(function) if is_made_on_demand else ()
            return self._tokens(f"{home} {code.co_qualname}", held)
        self._note_definition(function)
        self._code.append(name_uses(code))
        parts = self._tokens("function", [code, *self._held(function)])
        if self._follows_names:
            uses = name_uses(code)
            names = sorted(uses.globals & namespace.keys())
            parts += [self._global(namespace, name) for name in names]
            imports = list(_own_imports(code, namespace))
            self.late_imports.update(module.__name__.partition(".")[0] for module in imports)
            parts += self._tokens("imports", imports)
            if is_seeker(uses):
                self._seekers.append(function)
        return parts

    def _held(self, function: FunctionType) -> list[object]:
        code, attributes = function.__code__, vars(function)
        if code.co_qualname.startswith("singledispatch.") and "registry" in attributes:
            return [attributes["registry"]]
        defaults = function.__defaults__ or ()
        names = code.co_varnames[: code.co_argcount][::-1]
        scopes = [dict(zip(names, defaults[::-1], strict=False)), function.__kwdefaults__ or {}]
        scopes += [cells_of(function), attributes]
        caches = name_uses(code).caches
        if caches and is_own_module(function.__module__):
            for scope in scopes:
                for name in sorted(caches & scope.keys()):
                    self._note_cache(Cache(scope, name, function))
        return [[it for it in scope.items() if it[0] not in caches] for scope in scopes if scope]

    def _of_code(self, code: CodeType) -> list[str]:
        """Comments, blank lines and the file's name are left out."""
        self._names.update(code.co_names)
        counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        label = f"code {counts} {names}"
        return self._tokens(label, [code.co_code, code.co_exceptiontable, code.co_consts])

    def _global(self, namespace: dict[str, Any], name: str) -> str:
        if not self._counts(name):
            return name
        self.globals[str(namespace.get("__name__")), name] = namespace[name]
        if self._is_cache(name, namespace):
            return name
        if self._sets_apart and is_data(namespace[name]):
            return self._set_apart(f"global {name}", id(namespace), namespace[name])
        return f"{name}={self._token(namespace[name])}"

    def _is_cache(self, name: str, namespace: dict[str, Any]) -> bool:
        filler = type(namespace[name]) is not FunctionType and filler_of(name, namespace)
        if filler:
            self._note_cache(Cache(namespace, name, filler))
        return bool(filler)

    def _without_caches(self, owner: object, kind: type, attributes: Any) -> dict[str, Any]:
        libraries = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
        fillers = caches_of(kind).fillers
        for name in sorted(fillers):
            if is_own_module(fillers[name].__module__) and hasattr(owner, "__dict__"):
                self._note_cache(Cache(owner, name, fillers[name]))
        left_out = set(fillers).union(*(INCIDENTAL.get(it, ()) for it in libraries))
        return {name: value for name, value in attributes.items() if name not in left_out}

    def _note_definition(self, defined: Any) -> None:
        module, name = sys.modules.get(defined.__module__), defined.__qualname__
        if getattr(module, name, None) is defined:
            self.globals[defined.__module__, name] = defined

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
            return ["named", home, reduced, _compiled_code(home), *self._of_named(value)]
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
        if (key := _digest([*others, *apart, digest])) not in _verdicts:
            _verdicts[key] = False
            with suppress(Exception):
                _verdicts[key] = self._aside().of(lazy.afresh(owner, name)) == digest
        return _verdicts[key]

    def _aside(self) -> "Fingerprint":
        """A walk that goes on from here, and leaves no trace in this one."""
        aside = Fingerprint(follows_names=False)
        aside._known, aside._depth = ChainMap({}, self._known), min(self._depth, _DEEPEST - 1)
        return aside

    def _of_opaque(self, value: object) -> list[str]:
        """The attributes of an own object count even if it refuses to be copied."""
        kind = type(value)
        with suppress(Exception):
            if is_own_module(kind.__module__) and type(vars(value)) is dict:
                return self._tokens("opaque", [kind, self._attributes(value, vars(value))])
        self._note_opaque(kind)
        return self._tokens("opaque", [kind])

    def _note_opaque(self, kind: type) -> None:
        library = str(kind.__module__).partition(".")[0]
        if library not in _STATELESS_MODULES:
            self._has_met_handles = True
            if not issubclass(kind, io.IOBase):
                self.opaque.add(f"{kind.__module__}.{kind.__qualname__}")


def is_data(value: object) -> bool:
    is_wrapper = str(type(value).__module__).startswith(("functools", "numba."))
    return not (is_wrapper or issubclass(type(value), (ModuleType, FunctionType, type)))


def piece_digests(array: Array) -> list[str]:
    """An array may change at any time and leave no sign, so all of it is read at every call."""

    def digest(key: Any) -> str:
        return _native.digest(bytes_of(array[key]) if array.nbytes else b"")

    keys = list(piece_keys(array.shape, array.itemsize))
    # A piece that is not in C order is copied, so those go one at a time.
    if len(keys) == 1 or not array.flags.c_contiguous:
        return list(map(digest, keys))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as threads:
        return list(threads.map(digest, keys))


def _outline(value: Any, depth: int = 2) -> str:
    """Enough of a value to sort it by, with nothing that differs between processes."""
    kind = type(value)
    if kind in _PLAIN:
        return hex(value) if kind is int else ascii(value)
    if kind is FunctionType or issubclass(kind, type):
        return str(value.__qualname__)
    parts: Iterable[object] = ()
    with suppress(Exception):
        parts = value if issubclass(kind, tuple) else vars(value).values()
    return f"{kind.__qualname__} {[_outline(it, depth - 1) for it in parts] if depth else ''}"


def _digest(parts: list[str]) -> str:
    return _native.digest("\n".join(parts).encode(errors="backslashreplace"))


def _home_of(value: Any) -> str:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(value.__name__)
    return str((value if issubclass(kind, FunctionType | type) else kind).__module__)


def _own_imports(code: CodeType, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """Imports the own modules that the function would, since their code counts too."""
    for name, level, names in name_uses(code).imports:
        if level or is_own(name, None):
            # The hook will meet the same error, if it gets that far.
            with suppress(Exception):
                yield __import__(name, namespace, None, names, level)


def _compiled_code(module: str) -> str:
    """An own extension module counts as a whole."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return file_digest(file) if file.endswith(".so") and is_own(module, file) else ""
