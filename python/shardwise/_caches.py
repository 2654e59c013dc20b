"""Tells the state that using a hook fills in from the state that decides its results."""

import dis
import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NoReturn

from . import _seeds
from ._bytecode import NameUses, name_uses
from ._ownership import is_own_module

_STORE_ATTR = dis.opmap["STORE_ATTR"]
# To empty any other mapping might delete files.
_TABLES = (dict, OrderedDict, defaultdict)


class _Unknown:
    """Stands for an argument. Whatever is done with it raises an error."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("the argument is not known")

    __getattribute__ = __repr__ = __bool__ = __eq__ = __hash__ = _refuse


@dataclass
class Cache:
    """A lazy variable or a table. `filler` fills it, but the user may have done so instead.

    `owner` is an object, a class, or a dict of variables. A value of `...` stands for none.
    """

    owner: Any
    name: str
    filler: Any
    # Whether it is known to be what a property gives, or unset.
    is_checked: bool = False

    @property
    def value(self) -> Any:
        return self._variables.get(self.name, ...)

    @property
    def is_table(self) -> bool:
        return type(self.value) in _TABLES and self.name in self._uses.caches

    @property
    def is_empty(self) -> bool:
        return not self.value if self.is_table else self.value is ... or self.value is self._unset

    @property
    def _variables(self) -> Any:
        return self.owner if type(self.owner) is dict else vars(self.owner)

    @property
    def _uses(self) -> NameUses:
        return name_uses(self.filler.__code__) if self.filler else NameUses()

    @property
    def _unset(self) -> object:
        return self._uses.lazy.get(self.name, None if self.filler else ...)

    def is_filled_for(self, code: list[NameUses]) -> bool:
        """Whether all that read it also have it filled. A `cached_property` sees to that."""
        if not self.filler:
            return True
        readers = [it for it in code if self.name in it.read]
        others = (it for it in readers if self.name not in it.caches | it.lazy.keys())
        is_reached = self._uses in code
        return is_reached and all(self.filler.__name__ in it.spelled | it.read for it in others)

    def state(self) -> list[object]:
        """Its value, and all else that the filler assigns."""
        return [self._variables.get(it) for it in sorted({self.name, *self._uses.assigned})]

    @contextmanager
    def emptied(self) -> Iterator[None]:
        value, entries = self.value, dict(self.value) if self.is_table else None
        if entries is not None:
            value.clear()
        elif not self.is_empty:
            self._put(self.name, self._unset)
        try:
            yield
        finally:
            self._put(self.name, value)
            if entries is not None:
                value.clear()
                value.update(entries)

    @contextmanager
    def refilled(self) -> Iterator[None]:
        """Raises an error if the value may depend on unknown arguments, such as a frame."""
        code = self.filler.__code__
        call = self.filler if type(self.owner) is dict else getattr(self.owner, code.co_name)
        names = code.co_varnames[hasattr(call, "__self__") : code.co_argcount]
        needed = names[: len(names) - len(self.filler.__defaults__ or ())]
        if self.is_table and names and names[0] in self._uses.keys:
            calls = [(key,) for key in self.value]
        elif self.is_table and len(needed) > 1:
            calls = [key if type(key) is tuple else () for key in self.value]
        else:
            calls = [(_Unknown(),) * len(needed)]
        with ExitStack() as undoing:
            for name in self._uses.assigned:
                undoing.callback(self._put, name, self._variables.get(name, ...))
            undoing.enter_context(_seeds.kept())
            undoing.enter_context(self.emptied())
            for arguments in calls:
                try:
                    call(*arguments)
                except Exception:
                    # A hook may well fill it first, and only then turn to its frame.
                    if self.is_table or self.is_empty or not needed:
                        raise
            yield

    def _put(self, name: str, value: object) -> None:
        if self._variables.get(name, ...) is value:
            return
        if issubclass(type(self.owner), type):
            delattr(self.owner, name) if value is ... else setattr(self.owner, name, value)
        elif value is ...:
            del self._variables[name]
        else:
            self._variables[name] = value


@contextmanager
def emptied(caches: Iterable[Cache]) -> Iterator[None]:
    """What the digest leaves out must not reach the results."""
    with ExitStack() as undoing:
        for cache in caches:
            undoing.enter_context(cache.emptied())
        yield


@dataclass(frozen=True)
class LazyAttribute:
    """A property fills it, but it may have been assigned too, or be out of date."""

    fill: Callable[[Any], object]
    # Its value until then, or `...` if it has none.
    unset: object
    is_own: bool
    getter: Any = None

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
    # The attributes that methods fill, each with one that does.
    fillers: dict[str, FunctionType] = field(default_factory=dict)
    lazy: dict[str, LazyAttribute] = field(default_factory=dict)


def caches_of(kind: type) -> ClassCaches:
    return (_find if is_own_module(kind.__module__) else _find_once)(kind)


def _find(kind: type) -> ClassCaches:
    found = ClassCaches()
    members = {name: it for base in kind.__mro__[::-1] for name, it in vars(base).items()}
    methods = [it for base in kind.__mro__ for it in _functions(vars(base))]
    for name, member in members.items():
        if isinstance(member, functools.cached_property):
            found.lazy[name] = LazyAttribute(member.__get__, ..., _is_own(member.func))
        elif isinstance(member, property):
            getter = member.fget
            for attribute, unset in _filled_by(member.fget, name).items():
                found.lazy[attribute] = LazyAttribute(
                    member.__get__, unset, _is_own(getter), getter
                )
    for method in methods:
        if any("cache" in it.lower() or "memo" in it.lower() for it in method.__code__.co_names):
            found.fillers |= dict.fromkeys(name_uses(method.__code__).caches, method)
        if _may_be_lazy(method):
            lazy = name_uses(method.__code__).lazy.keys() - found.lazy.keys()
            found.fillers |= {it: method for it in lazy if _is_set_only_by(method, it, methods)}
    return found


_find_once = functools.lru_cache(1024)(_find)


def _is_own(function: object) -> bool:
    return type(function) is FunctionType and is_own_module(function.__module__)


def _filled_by(getter: Any, name: str) -> dict[str, object]:
    if "cython" in type(getter).__name__:
        # It has no bytecode, so this goes by custom.
        return {f"_{name}": None}
    return name_uses(getter.__code__).lazy if _may_be_lazy(getter) else {}


def filler_of(name: str, namespace: dict[str, Any]) -> FunctionType | None:
    """The function that keeps what it has worked out in this global."""
    is_named_so = "cache" in name.lower() or "memo" in name.lower()
    if not (is_named_so or name.startswith("_")):
        return None
    classes = [it for it in namespace.values() if issubclass(type(it), type)]
    scopes = [namespace, *(vars(it) for it in classes if is_own_module(it.__module__))]
    functions = [it for scope in scopes for it in _functions(scope) if it.__globals__ is namespace]
    for function in functions:
        code = function.__code__
        if name in code.co_names:
            if name in name_uses(code).caches:
                return function
            if name in name_uses(code).lazy:
                return function if _is_set_only_by(function, name, functions) else None
    return None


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
