"""Pickling a hook for a worker, and noting on the way which of the user's own modules it needs."""

import dis
import functools
import io
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ._ownership import is_own
from ._pickling import Unpickler, dumps

# Code that spells one of these may use a global, or a module, whose name it does not spell.
_READS_OWN_GLOBALS = {"globals", "eval", "exec", "evaluate"}
_READS_ANY_GLOBAL = {"getattr", "vars", "__dict__", "attrgetter", *_READS_OWN_GLOBALS}
_FINDS_ANY_MODULE = {"import_module", "__import__"}
# The most bytes of arrays in a global that is sent only in case it is read: if the code could do
# so by a computed name, and otherwise.
MUCH, LITTLE = 256 << 20, 1 << 20


class TooLargeError(Exception):
    """A value has more bytes than are sent unasked."""


class Reach:
    """The own modules that the pickled values refer to, and the names that their code spells."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._names: set[str] = set()
        self._room: int | None = None
        self._reduce_first: Callable[[Any], Any] | None = None
        self._reading_globals: list[FunctionType] = []
        self._compiled: set[int] = set()

    @property
    def reads_any_global(self) -> bool:
        return not self._names.isdisjoint(_READS_ANY_GLOBAL)

    @property
    def extent(self) -> tuple[int, int]:
        """It changes whenever more is reached."""
        return len(self.modules), len(self._names)

    def spells(self, name: str) -> bool:
        return name in self._names

    def dumps(
        self, value: object, room: int | None = None, reduce: Callable[[Any], Any] | None = None
    ) -> bytes:
        """For `loads`. `room` limits the bytes of the arrays in it. `reduce` sees objects first."""
        self._room, self._reduce_first = room, reduce
        self._reading_globals, self._compiled = [], set()
        # What is found while the value is pickled follows it, in the place of this object.
        return dumps((value, self), self._reduce)

    def add_module(self, name: str) -> None:
        while name and name not in self.modules and is_mended_module(name):
            self.modules.add(name)
            name = name.rpartition(".")[0]

    def add_code(self, code: CodeType, is_run: bool = True) -> None:
        """Code that is not known to run does not bring in every module by a computed import."""
        names, imports = _spelled(code)
        self._names |= names
        finds_any = is_run and not names.isdisjoint(_FINDS_ANY_MODULE)
        for name in own_modules() if finds_any else imports:
            self.add_module(name)

    def _reduce(self, value: Any) -> Any:
        if self._reduce_first and (reduced := self._reduce_first(value)) is not NotImplemented:
            return reduced
        kind = type(value)
        if value is self:
            return _add_globals, ([(it, _data_beside(it)) for it in self._reading_globals],)
        if kind is CodeType:
            self.add_code(value)
        elif isinstance(value, ModuleType):
            self.add_module(value.__name__)
        elif is_compiled(value):
            return self._reduce_compiled(value)
        elif callable(value) and (home := home_of(value)):
            self.add_module(home[0])
            if kind is FunctionType and is_mended_module(home[0]):
                self.add_code(value.__code__)
        elif kind is FunctionType:
            if not _spelled(value.__code__)[0].isdisjoint(_READS_OWN_GLOBALS):
                self._reading_globals.append(value)
        elif isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ())):
            return self._reduce_array(value)
        return NotImplemented

    def _reduce_compiled(self, function: Any) -> Any:
        if home := home_of(function):
            self.add_module(home[0])
            return look_up, home
        if id(function) not in self._compiled:
            self._compiled.add(id(function))
            # numba pickles it out of sight.
            dumps(function.__wrapped__, self._reduce)
        return compiled, (pickle.dumps(function),)

    def _reduce_array(self, array: Any) -> Any:
        if self._room is not None:
            self._room -= array.nbytes
            if self._room < 0:
                raise TooLargeError
        kind = type(array)
        pickled_by = {it.__qualname__ for it in (kind.__reduce__, kind.__reduce_ex__)}
        is_numpys_way = {it.partition(".")[0] for it in pickled_by} <= {"ndarray", "MaskedArray"}
        if kind.__module__.startswith("numpy") or not is_numpys_way:
            return NotImplemented
        # NumPy's pickle leaves out the attributes of a subclass.
        held = object.__getstate__(array)
        in_dict, in_slots = held if isinstance(held, tuple) else (held, None)
        attributes = {**(in_dict or {}), **(in_slots or {})}
        attributes.pop("_mmap", None)
        make, arguments, state = array.__reduce__()
        return make, arguments, (state, attributes), None, None, _fill_array


def loads(pickled: bytes) -> Any:
    return Unpickler(io.BytesIO(pickled)).load()[0]


def own_modules() -> frozenset[str]:
    by_value = cloudpickle.list_registry_pickle_by_value()
    if _listed[:2] != [sys.modules, by_value]:
        loaded = sys.modules.copy()
        _listed[:] = loaded, by_value, frozenset(filter(is_mended_module, loaded))
    names: frozenset[str] = _listed[2]
    return names


_listed: list[Any] = []


def is_mended_module(name: str) -> bool:
    """Whether it is the user's own, is loaded, and is one that a worker imports."""
    module = sys.modules.get(name)
    # Asking a lazy module for an attribute would load it.
    namespace = object.__getattribute__(module, "__dict__") if _is_module(module) else {}
    file = namespace.get("__file__")
    if namespace.get("__name__") != name or (file is None and "__path__" not in namespace):
        return False
    return _is_own(name, file) and _is_imported_there(name)


def _is_imported_there(module: str) -> bool:
    by_value = cloudpickle.list_registry_pickle_by_value()
    is_copied = by_value and any(f"{module}.".startswith(f"{name}.") for name in by_value)
    return module != "__main__" and module in sys.modules and not is_copied


def _is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


_is_own = functools.cache(is_own)


def home_of(value: Any) -> tuple[str, str] | None:
    """The module and the name by which a worker finds a function, a class or a module."""
    with suppress(Exception):
        home = (value.__name__, "") if _is_module(value) else (value.__module__, value.__qualname__)
        if _is_imported_there(home[0]) and look_up(*home) is value:
            return home
    return None


def look_up(module: str, name: str) -> Any:
    if module not in sys.modules:
        __import__(module)
    return functools.reduce(getattr, name.split(".") if name else (), sys.modules[module])


def is_compiled(value: object) -> bool:
    return str(type(value).__module__).startswith("numba.") and hasattr(value, "__wrapped__")


@functools.lru_cache(32)
def compiled(pickled: bytes) -> Any:
    """A numba function keeps its machine code for as long as the globals in it are the same."""
    from numba.core.dispatcher import Dispatcher

    # numba would give the function that it made of an earlier pickle, with the old globals.
    getattr(Dispatcher, "_memo", {}).clear()
    return pickle.loads(pickled)


@functools.lru_cache(1 << 14)
def _spelled(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """All the names, and those of the modules that it imports."""
    names, imports = set(code.co_names), set[str]()
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        imports = {it.argval for it in dis.get_instructions(code) if it.opname == "IMPORT_NAME"}
    if not names.isdisjoint({"modules", *_FINDS_ANY_MODULE}):
        imports |= {it for it in code.co_consts if type(it) is str}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _spelled(constant)[0]
            imports |= _spelled(constant)[1]
    return frozenset(names), frozenset(imports)


def _data_beside(function: FunctionType) -> dict[str, object]:
    """cloudpickle copies only the globals that a function spells."""
    data = {}
    for name, value in list(function.__globals__.items()):
        library = str(type(value).__module__).partition(".")[0]
        # A notebook keeps its history in the globals.
        is_history = name.startswith("_") or name in ("In", "Out")
        is_data = type(value) is FunctionType or not (callable(value) or _is_module(value))
        if library in ("builtins", "numpy", "__main__") and is_data and not is_history:
            with suppress(Exception):
                trial = Reach()
                trial._room = MUCH
                dumps(value, trial._reduce)
                data[name] = value
    return data


def _add_globals(additions: list[tuple[FunctionType, dict[str, object]]]) -> None:
    for function, data in additions:
        function.__globals__.update(data)


def _fill_array(array: Any, state: tuple[object, dict[str, object]]) -> None:
    array.__setstate__(state[0])
    for name, value in state[1].items():
        object.__setattr__(array, name, value)
