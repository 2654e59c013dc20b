"""Tells the state that using a hook fills in from the state that decides its results."""

import dis
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from ._bytecode import name_uses
from ._ownership import is_own_module

_STORE_ATTR = dis.opmap["STORE_ATTR"]


@dataclass(frozen=True)
class LazyAttribute:
    """A property fills it, but it may have been assigned too, or be out of date."""

    fill: Callable[[Any], object]
    # Its value until then, or `...` if it has none.
    unset: object

    def afresh(self, owner: object, name: str) -> object:
        """What the property would give it now. The owner stays as it is."""
        attributes = vars(owner)
        saved = dict(attributes)
        try:
            attributes[name] = self.unset
            if self.unset is ...:
                del attributes[name]
            self.fill(owner)
            return attributes[name]
        finally:
            attributes.update(saved)
            for added in attributes.keys() - saved.keys():
                del attributes[added]


@dataclass
class ClassCaches:
    # The attributes that hold nothing but what the class has worked out for itself.
    certain: set[str] = field(default_factory=set)
    lazy: dict[str, LazyAttribute] = field(default_factory=dict)


def caches_of(kind: type) -> ClassCaches:
    return (_find if is_own_module(kind.__module__) else _find_once)(kind)


def _find(kind: type) -> ClassCaches:
    found = ClassCaches()
    members = {name: it for base in kind.__mro__[::-1] for name, it in vars(base).items()}
    methods = [it for base in kind.__mro__ for it in _functions(vars(base))]
    for name, member in members.items():
        if isinstance(member, functools.cached_property):
            found.lazy[name] = LazyAttribute(member.__get__, ...)
        elif isinstance(member, property):
            for attribute, unset in _filled_by(member.fget, name).items():
                found.lazy[attribute] = LazyAttribute(member.__get__, unset)
    for method in methods:
        if any("cache" in it.lower() or "memo" in it.lower() for it in method.__code__.co_names):
            found.certain |= name_uses(method.__code__).caches
        if _may_be_lazy(method):
            lazy = name_uses(method.__code__).lazy.keys() - found.lazy.keys()
            found.certain |= {name for name in lazy if _is_set_only_by(method, name, methods)}
    return found


_find_once = functools.lru_cache(1024)(_find)


def _filled_by(getter: Any, name: str) -> dict[str, object]:
    if "cython" in type(getter).__name__:
        # It has no bytecode, so this goes by custom.
        return {f"_{name}": None}
    return name_uses(getter.__code__).lazy if _may_be_lazy(getter) else {}


def is_cache(name: str, namespace: dict[str, Any]) -> bool:
    """Whether a global holds nothing but what the module's functions have worked out."""
    is_named_so = "cache" in name.lower() or "memo" in name.lower()
    if not (is_named_so or name.startswith("_")):
        return False
    classes = [it for it in namespace.values() if issubclass(type(it), type)]
    scopes = [namespace, *(vars(it) for it in classes if is_own_module(it.__module__))]
    functions = [it for scope in scopes for it in _functions(scope) if it.__globals__ is namespace]
    for function in functions:
        code = function.__code__
        if name in code.co_names:
            if name in name_uses(code).caches:
                return True
            if name in name_uses(code).lazy:
                return _is_set_only_by(function, name, functions)
    return False


def _functions(members: Any) -> Iterator[FunctionType]:
    for member in list(members.values()):
        inner = [member]
        if type(member) is property:
            inner = [member.fget, member.fset]
        elif type(member) in (staticmethod, classmethod):
            inner = [member.__func__]
        yield from (it for it in inner if type(it) is FunctionType)


def _may_be_lazy(method: object) -> bool:
    """Whether it takes nothing but its object, and sets an attribute."""
    if type(method) is not FunctionType:
        return False
    return method.__code__.co_argcount == 1 and _STORE_ATTR in method.__code__.co_code[::2]


def _is_set_only_by(function: FunctionType, name: str, everyone: list[FunctionType]) -> bool:
    """Anyone may set a public name."""
    others = (it.__code__ for it in everyone if it is not function)
    is_set = any(name in it.co_names and name in name_uses(it).assigned for it in others)
    return name.startswith("_") and not is_set
