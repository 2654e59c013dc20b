"""Describing the user's own modules in the caller, and making a worker's the same.

A worker imports them from their files, which know nothing of what the caller has changed since, and
may have been edited. So all that they hold is described, and the worker mends what differs. It does
so in place where it can, since other objects may refer to a class or a function.
"""

import abc
import contextvars
import functools
import importlib
import os
import sys
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any, NamedTuple

from . import _native
from ._errors import UsageError
from ._ownership import is_own
from ._pickling import from_marshal, to_marshal
from ._reach import (
    LITTLE,
    MUCH,
    Reach,
    TooLargeError,
    compiled,
    home_of,
    is_compiled,
    is_mended_module,
    loads,
    look_up,
    own_modules,
)

# A kind, and what that kind needs. `None` stands for a value that the worker keeps as it has it.
Node = tuple[Any, ...] | None


class Described(NamedTuple):
    file: str
    globals: dict[str, Node]
    # It is the same for as long as the globals are.
    version: str


Modules = dict[str, Described]

_PLAIN = {type(None), bool, int, float, complex, str, bytes, CodeType}
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_WRAPPED_PARTS: dict[type, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    type(functools.cache(abs)): ("__wrapped__",),
}
_ABSENT: Any = object()
# A pickle names the module that maps them.
_OF_SHARED_ARRAYS = f"{__package__}._shared_arguments".encode()


class StaleWorker(Exception):
    """This process has loaded something that it cannot load anew. A fresh one would do."""


def describe(reach: Reach, named: Container[tuple[str, str]]) -> Modules:
    """The modules in `reach`, and all that they lead to."""
    modules: Modules = {}
    while wanted := sorted(filter(is_mended_module, reach.modules - modules.keys())):
        for name in wanted:
            modules[name] = _Describer(reach, name, named).describe()
    return modules


def _is_pythons(name: str, value: object) -> bool:
    if name.startswith("__") and name.endswith("__"):
        return type(value) is not FunctionType and type(value) not in _WRAPPED_PARTS
    return name == "_abc_impl" or type(value) in (GetSetDescriptorType, MemberDescriptorType)


class _Describer:
    def __init__(self, reach: Reach, module: str, named: Container[tuple[str, str]]) -> None:
        self._reach, self._module, self._named = reach, module, named
        self._open: set[int] = set()
        self._has_large_data = False

    def describe(self) -> Described:
        namespace = vars(sys.modules[self._module])
        members = contextvars.Context().run(self.members, namespace, "")
        version = _native.digest(to_marshal(members))
        # Only in the caller's context do arrays go to shared memory, under a name that is new.
        if self._has_large_data:
            members = self.members(namespace, "")
        return Described(_file_of(self._module), members, version)

    def members(self, namespace: Any, prefix: str) -> dict[str, Node]:
        items = [it for it in list(namespace.items()) if not _is_pythons(*it)]
        # Code comes first, since it says which of the data are read.
        items.sort(key=lambda it: not callable(it[1]))
        return {name: self._node(value, prefix + name) for name, value in items}

    def _node(self, value: Any, path: str) -> Node:
        kind = type(value)
        if kind in _PLAIN:
            return "plain", to_marshal(value)
        if value is _ABSENT or id(value) in self._open:
            return None
        self._open.add(id(value))
        try:
            return self._of_object(value, path)
        finally:
            self._open.remove(id(value))

    def _of_object(self, value: Any, path: str) -> Node:
        kind = type(value)
        home = home_of(value) if callable(value) or issubclass(kind, ModuleType) else None
        if home and home != (self._module, path):
            self._reach.add_module(home[0])
            return "found", *home
        if kind is FunctionType:
            maker = value.__globals__.get("__name__")
            is_live = getattr(sys.modules.get(maker), "__dict__", None) is value.__globals__
            is_librarys = is_live and not is_own(maker, _file_of(maker))
            # As a named tuple's methods are.
            is_generated = maker != "__main__" and value.__code__.co_filename.startswith("<")
            is_part = "." in path and (is_librarys or is_generated)
            # Any other is copied, since only that brings its globals along.
            if home or is_part or (is_live and is_mended_module(maker)):
                return self._of_function(value, maker, path)
        elif kind in _WRAPPED_PARTS and (home or "." in path):
            parts = {it: self._node(getattr(value, it), path) for it in _WRAPPED_PARTS[kind]}
            return "wrapper", kind.__name__, parts
        elif home and kind in (type, abc.ABCMeta):
            return "class", _layout(value), self.members(vars(value), f"{path}.")
        elif home:
            inner = vars(value).values() if isinstance(value, type) else [value]
            for function in (getattr(it, "__wrapped__", it) for it in list(inner)):
                if type(function) is FunctionType:
                    self._reach.add_code(function.__code__, home in self._named)
            return "alike", _digest(value), _may_be_edited(self._module)
        return self._of_data(value, path)

    def _of_function(self, function: FunctionType, maker: str, path: str) -> Node:
        cells = [_contents(cell) for cell in function.__closure__ or ()]
        parts = {it: self._node(getattr(function, it), f"{path}.") for it in _DEFAULTS}
        parts["__code__"], attributes = ("plain", to_marshal(function.__code__)), None
        if is_mended_module(maker):
            self._reach.add_module(maker)
            is_named = (self._module, path.partition(".")[0]) in self._named
            self._reach.add_code(function.__code__, is_named)
            attributes = self.members(vars(function), f"{path}.") if vars(function) else {}
        else:
            # What else a library's wrapper holds is its own affair.
            known = (FunctionType, dict, tuple, *_PLAIN)
            cells = [it if type(it) in known else _ABSENT for it in cells]
        held = [self._node(it, f"{path}.") for it in cells]
        return "function", maker, parts, attributes, held

    def _of_data(self, value: object, path: str) -> Node:
        name = path.partition(".")[0]
        is_named = (self._module, name) in self._named
        is_spelled = is_named or self._reach.spells(name)
        room = MUCH if is_spelled or self._reach.reads_any_global else LITTLE
        try:
            pickled = self._reach.dumps(value, None if is_named else room)
        except TooLargeError:
            return None
        except Exception:
            return ("alike", _digest(value), False) if is_spelled else None
        if len(pickled) > LITTLE:
            self._has_large_data = True
            return "data", pickled, None
        return "data", pickled, _digest_of_data(value, pickled)


def _may_be_edited(module: str) -> bool:
    with suppress(OSError):
        return os.stat(_file_of(module)).st_mtime > _start_of_process()
    return True


@functools.cache
def _start_of_process() -> float:
    with open("/proc/self/stat", "rb") as stat:
        ticks = int(stat.read().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _layout(kind: type) -> str:
    """What cannot be changed in a class."""
    bases = [(it.__module__, it.__qualname__) for it in kind.__mro__]
    return repr((bases, sorted(vars(kind).get("__slots__", ()))))


def _digest(value: Any) -> str | None:
    if isinstance(value, type):
        return _digest_of_definition(value, tuple(map(id, vars(value).values())))
    if is_compiled(value):
        return _digest_of_definition(value, getattr(value.__wrapped__, "__code__", None))
    return _digest_of_definition.__wrapped__(value, None)


def _digest_of_data(value: object, pickled: bytes) -> str | None:
    """For a pickle that turns out not to load, as that of a `ctypes` library."""
    if (key := hash(pickled)) not in _data_digests:
        if len(_data_digests) > 1 << 14:
            _data_digests.clear()
        _data_digests[key] = _digest(value)
    return _data_digests.get(key)


_data_digests: dict[int, str | None] = {}


@functools.lru_cache(1024)
def _digest_of_definition(value: Any, version: object) -> str | None:
    from ._fingerprint import Fingerprint

    # A global that the hook never reads may be anything.
    with suppress(Exception):
        return Fingerprint(follows_names=False).of(value)
    return None


class _MismatchError(Exception):
    """Its argument says whether the value may be edited code, which must not be run."""


class _Unusable:
    """Stands for a function or class that is not the caller's, in case it is used after all."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __call__(self, *_: object, **__: object) -> Any:
        raise UsageError(self._reason)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("__") else UsageError(self._reason)


# For each module that this worker has mended: its file's stamp, and the version of its globals.
_mended: dict[str, tuple[object, object]] = {}
# The globals that differ from the caller's even in a module that has just been imported.
_beyond_mending: set[tuple[str, str]] = set()
# Where this worker has put arrays from a call's shared memory: the module, the owner and the name.
_shared: list[tuple[str, Any, str]] = []


def let_go_of_shared_arrays() -> None:
    """An idle worker must not hold them. The next call brings them again, or imports anew."""
    for _, owner, name in _shared:
        with suppress(_MismatchError):
            _assign(owner, name, None)


def restore(modules: Modules, loaded: Container[str], named: Container[tuple[str, str]]) -> None:
    """`loaded` has all of the caller's own modules, and `named` the globals that must be right."""
    own = own_modules()
    extended = {it.partition(".")[0] for it in own if _file_of(it).endswith(".so")}
    changed = [
        it for it in own & modules.keys() if _mended.get(it, (0, 0))[1] != modules[it].version
    ]
    is_edited = any(
        _file_of(it) != modules[it].file or _stamp(it) != _mended.get(it, (_stamp(it),))[0]
        for it in own & modules.keys()
    )
    # numba compiles the values of globals into its code.
    is_frozen = "numba" in sys.modules and any(it in _mended for it in changed)
    gone = [it for it in own if it not in loaded and it.partition(".")[0] not in extended]
    is_emptied = any(it not in modules for it, _, _ in _shared)
    if not (is_edited or is_frozen or is_emptied):
        _forget(gone)
        with suppress(_MismatchError):
            return _mend(modules, named, is_fresh=len(own) == len(gone))
    if extended and _mended:
        raise StaleWorker(f"{min(extended)} has compiled code, and cannot be imported again")
    _forget(it for it in own if it.partition(".")[0] not in extended)
    _mend(modules, named, is_fresh=True, is_again=True)


# The modules that the caller has only since a hook imports them, each with its spec and stamp.
_imported_for_hooks: dict[str, tuple[object, object]] = {}


@contextmanager
def importing_for_hook() -> Iterator[None]:
    """The user cannot reload what the block imports, so the next one does that after an edit."""
    ours = _imported_for_hooks
    for name, (spec, _) in list(ours.items()):
        if getattr(sys.modules.get(name), "__spec__", None) is not spec:
            del ours[name]
    if any(_stamp(name) != stamp for name, (_, stamp) in ours.items()):
        taken_up = _packages_held_by({"__main__", *own_modules()} - ours.keys())
        _forget(it for it in sorted(ours, reverse=True) if it not in taken_up)
        ours.clear()
    before = set(sys.modules)
    try:
        yield
    finally:
        new = list(filter(is_mended_module, sys.modules.keys() - before))
        if not any(_file_of(it).endswith(".so") for it in new):
            ours.update({it: (sys.modules[it].__spec__, _stamp(it)) for it in new})


def _packages_held_by(holders: Iterable[str]) -> set[str]:
    """The modules that these have imported, or imported from, with all in the same packages."""
    held = set()
    for holder in holders:
        for name, value in list(vars(sys.modules[holder]).items()):
            home = (
                home_of(value)
                if issubclass(type(value), (ModuleType, FunctionType, type))
                else None
            )
            if home and home[0] in _imported_for_hooks and home[0] != f"{holder}.{name}":
                held.add(home[0].partition(".")[0])
    return {it for it in _imported_for_hooks if it.partition(".")[0] in held}


def _file_of(module: str) -> str:
    return getattr(sys.modules[module], "__file__", None) or ""


def _stamp(module: str) -> object:
    with suppress(OSError):
        found = os.stat(_file_of(module))
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


def _forget(modules: Iterable[str]) -> None:
    for name in list(modules):
        package, _, child = name.rpartition(".")
        if getattr(sys.modules.get(package), child, None) is sys.modules.pop(name):
            delattr(sys.modules[package], child)
        _mended.pop(name, None)
        compiled.cache_clear()


def _mend(
    modules: Modules, named: Container[tuple[str, str]], is_fresh: bool, is_again: bool = False
) -> None:
    if is_fresh:
        _beyond_mending.clear()
    emptied = {(id(owner), name) for _, owner, name in _shared if not is_fresh}
    _shared.clear()
    menders = {}
    for name, (_, members, _) in modules.items():
        try:
            if name not in sys.modules:
                importlib.invalidate_caches()
            menders[name] = _Mender(look_up(name, ""), emptied)
        except Exception as error:
            if is_again:
                raise StaleWorker(f"{name} cannot be imported again: {error}") from error
            if any((name, it) in named for it in members):
                raise
    # Data may refer to the definitions of any module, so those come first.
    for step in (_Mender.mend_definition, _Mender.mend_data):
        for name, mender in menders.items():
            _mended[name] = _stamp(name), modules[name].version
            for key, node in modules[name].globals.items():
                try:
                    step(mender, key, node)
                except _MismatchError as mismatch:
                    is_known = (name, key) in _beyond_mending and (name, key) not in named
                    if not (is_fresh or is_known):
                        raise
                    _give_up(name, key, (name, key) in named, *mismatch.args)
    for name, mender in menders.items():
        _delete_others(mender.module, modules[name].globals)


def _give_up(module: str, name: str, is_named: bool, is_edited: bool) -> None:
    reason = (
        f"{module}.{name} is not the same here as in its file, which workers import. "
        f"If {module} was edited, reload it; or run the hook here with workers=0"
    )
    if is_named:
        raise UsageError(reason)
    _beyond_mending.add((module, name))
    if is_edited:
        setattr(sys.modules[module], name, _Unusable(reason))


def _delete_others(owner: Any, members: Container[str]) -> None:
    for name, value in [it for it in vars(owner).items() if it[0] not in members]:
        is_submodule = sys.modules.get(f"{owner.__name__}.{name}", _ABSENT) is value
        if not (_is_pythons(name, value) or is_submodule):
            delattr(owner, name)


class _Mender:
    """Makes one module's globals what their nodes say."""

    def __init__(self, module: Any, emptied: set[tuple[int, str]]) -> None:
        self.module, self._emptied = module, emptied
        self._reach = Reach()
        # For each global, the places in it that refer to other things: owner, name, value, node.
        self._places: list[tuple[Any, str, Any, Any]] = []
        self._later: dict[str, list[tuple[Any, str, Any, Any]]] = {}

    def mend_definition(self, name: str, node: Node) -> None:
        self._places = self._later[name] = []
        self._mend(self.module, name, vars(self.module).get(name, _ABSENT), node)

    def mend_data(self, name: str, _: Node) -> None:
        for owner, part, value, node in self._later[name]:
            if node[0] == "data" and self._is_pickled_as(value, node[1]):
                continue
            try:
                wanted = loads(node[1]) if node[0] == "data" else look_up(*node[1:])
            except Exception:
                if node[0] == "data" and node[2] and node[2] == _digest(value):
                    continue
                raise _MismatchError(False) from None
            if wanted is not value:
                _assign(owner, part, wanted)
            if node[0] == "data" and _OF_SHARED_ARRAYS in node[1]:
                _shared.append((self.module.__name__, owner, part))

    def _is_pickled_as(self, value: object, pickled: bytes) -> bool:
        """An equal value stays, since code may tell it by its identity."""
        try:
            return value is not _ABSENT and self._reach.dumps(value, LITTLE) == pickled
        except Exception:
            return False

    def _mend(self, owner: Any, name: str, value: Any, node: Node) -> None:
        match node:
            case ("plain", marshalled):
                if type(value) not in _PLAIN or to_marshal(value) != marshalled:
                    _assign(owner, name, from_marshal(marshalled))
            case ("found" | "data", *_):
                self._places.append((owner, name, value, node))
            case ("function", maker, parts, attributes, held):
                function = value
                # Two names may share a function here that have two in the caller.
                if owner is not None or type(value) is not FunctionType:
                    function = self._function_like(value, maker, parts["__code__"][1], len(held))
                for part, inner in parts.items():
                    self._mend(function, part, getattr(function, part), inner)
                for cell, inner in zip(function.__closure__ or (), held, strict=True):
                    self._mend(cell, "cell_contents", _contents(cell), inner)
                if attributes is not None:
                    self._mend_members(function, attributes)
                elif hasattr(function, "_clear_cache"):
                    function._clear_cache()
                if function is not value:
                    _assign(owner, name, function)
            case ("wrapper", kind, parts) if type(value).__name__ == kind:
                # It goes on calling the function that it was made with, which is mended in place.
                for part, inner in parts.items():
                    self._mend(None, part, getattr(value, part), inner)
                if hasattr(value, "cache_clear"):
                    value.cache_clear()
            case ("class", layout, members) if isinstance(value, type) and _layout(value) == layout:
                self._mend_members(value, members)
            case ("alike", digest, is_edited):
                if value is _ABSENT or _digest(value) != digest:
                    raise _MismatchError(is_edited)
            case None if (id(owner), name) in self._emptied:
                raise _MismatchError(False)
            case (_, *_):
                raise _MismatchError(True)

    def _mend_members(self, owner: Any, members: dict[str, Node]) -> None:
        namespace = vars(owner)
        for name, node in members.items():
            self._mend(owner, name, namespace.get(name, _ABSENT), node)
        if namespace:
            _delete_others(owner, members)

    def _function_like(self, value: Any, maker: str, marshalled: bytes, cells: int) -> Any:
        if type(value) is FunctionType and value.__globals__.get("__name__") == maker:
            if to_marshal(value.__code__) == marshalled:
                return value
        if not is_mended_module(maker):
            raise _MismatchError(True)
        closure = tuple(CellType() for _ in range(cells))
        return FunctionType(from_marshal(marshalled), vars(sys.modules[maker]), closure=closure)


def _assign(owner: Any, name: str, value: object) -> None:
    try:
        setattr(owner, name, value)
    except (AttributeError, TypeError, ValueError):
        raise _MismatchError(True) from None
