"""The part of a fingerprint that digests own code, and follows the names that it spells."""

import re
import sys
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import takewhile
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._bytecode import NameUses, cells_of, name_uses
from ._caches import Cache, caches_of, filler_of
from ._computed_names import globals_sought, imports_by_text, is_seeker, own_modules_named
from ._ownership import is_own, is_own_module
from ._stand_ins import INCIDENTAL, file_digest, made_class
from ._value_walk import ValueWalk, joined_digest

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

# Each with some of its names.
Namespaces = list[tuple[dict[str, Any], set[str]]]


class CodeWalk(ValueWalk):
    def __init__(self, follows_names: bool, sets_apart: bool) -> None:
        super().__init__()
        self._follows_names, self._sets_apart = follows_names, sets_apart
        self.apart: dict[str, dict[object, tuple[object, str]]] = {}
        """Each value with its digest, by such a label as `global gain` and by its place."""
        self._caches: dict[tuple[int, str], Cache] = {}
        self._code: list[NameUses] = []
        # The own functions that find things by names which they do not spell.
        self._seekers: list[FunctionType] = []
        self._last_search: tuple[object, Namespaces] = None, []
        self._tried_imports: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self.globals: dict[tuple[str, str], object] = {}
        """The values that were named in own modules, by module and name."""
        self.late_imports: set[str] = set()
        """The own packages that functions import as they run."""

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
                return joined_digest(parts)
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

    def _of_module(self, module: ModuleType) -> list[str]:
        if self._follows_names and is_own_module(module.__name__):
            self._modules[module.__name__] = module
        return ["module", module.__name__, compiled_code(module.__name__)]

    def _of_class(self, kind: type) -> list[str]:
        if (members := self._members(kind)) is None:
            return ["class", kind.__module__, kind.__qualname__]
        self._note_definition(kind)
        label = f"class {kind.__name__} {compiled_code(kind.__module__)}"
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
        _finish_lazy_imports(namespace, name, self._names)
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

    def _note_cache(self, cache: Cache) -> None:
        self._caches.setdefault((id(cache.owner), cache.name), cache)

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


def is_data(value: object) -> bool:
    is_wrapper = str(type(value).__module__).startswith(("functools", "numba."))
    return not (is_wrapper or issubclass(type(value), (ModuleType, FunctionType, type)))


def _finish_lazy_imports(namespace: dict[str, Any], name: str, spelled: set[str]) -> None:
    """Does what the first use of Python 3.15's `lazy import` would do, for submodules too."""
    # The hook will meet the same error, if it gets that far.
    with suppress(Exception):
        if type(namespace[name]) is getattr(types, "LazyImportType", None):
            namespace[name] = namespace[name].resolve()
        if type(module := namespace[name]) is ModuleType:
            for waiting in sorted(getattr(sys, "lazy_modules", ())):
                if waiting.startswith(prefix := f"{module.__name__}."):
                    parts = takewhile(spelled.__contains__, waiting.removeprefix(prefix).split("."))
                    reduce(getattr, parts, module)


def _own_imports(code: CodeType, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """Imports the own modules that the function would, since their code counts too."""
    for name, level, names in name_uses(code).imports:
        if level or is_own(name, None):
            # The hook will meet the same error, if it gets that far.
            with suppress(Exception):
                yield __import__(name, namespace, None, names, level)


def compiled_code(module: str) -> str:
    """An own extension module counts as a whole."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return file_digest(file) if file.endswith(".so") and is_own(module, file) else ""
