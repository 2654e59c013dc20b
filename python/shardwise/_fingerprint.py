"""A digest of all that a hook computes with: its code, and the values and own code that it names.

A pickle would not do, since its bytes differ from one process to the next. Libraries count by their
names alone, so that an upgrade does not disown a job.
"""

import copyreg
import ctypes
import dis
import functools
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from . import _native
from ._described import is_a
from ._errors import InputError
from ._flat_copy import piece_keys
from ._hdf5_names import own_name
from ._inputs import stored_name
from ._ownership import is_own

_PLAIN = (type(None), bool, int, float, complex, str, type(...), type(NotImplemented), range)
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
# They cannot be copied, and hold nothing that results depend on.
_STATELESS_MODULES = {"_thread", "threading", "mpi4py", "shardwise"}
_SHARED = [("numpy.random.mtrand", "_rand"), ("random", "_inst")]


class Fingerprint:
    """Walks over values, and notes on the way what a worker must have as the caller has it.

    With `follows_names` false it stays within each function and class.
    """

    def __init__(self, follows_names: bool = True) -> None:
        self._follows_names = follows_names
        # Each value is kept with its digest, so that no other can take its id.
        self._known: dict[int, tuple[object, str]] = {}
        self._depth = 0
        self._names: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self.globals: dict[tuple[str, str], object] = {}
        """The values that were named in own modules, by module and name."""
        self.late_imports: set[str] = set()
        """The own packages that functions import as they run."""
        self.opaque: set[str] = set()
        """The types of the values that could not be looked into."""
        self.has_generator = False
        """Whether it has met a generator of random numbers that belongs to the user."""
        self._has_met_masks = False

    @property
    def uses_masks(self) -> bool:
        """Whether the code names `numpy.ma`, or holds anything from there."""
        return self._has_met_masks or "ma" in self._names

    def of(self, value: object) -> str:
        """Any name that the code spells may be an attribute of an own module that it has met."""
        parts, done = [self._token(value)], set[tuple[str, str]]()
        while wanted := sorted(self._attributes() - done):
            done.update(wanted)
            parts += [self._global(vars(self._modules[module]), name) for module, name in wanted]
        return _digest(parts)

    def _attributes(self) -> set[tuple[str, str]]:
        return {
            (home, name)
            for home, module in self._modules.items()
            for name in self._names & vars(module).keys()
            if not name.startswith("__")
        }

    def _token(self, value: Any) -> str:
        if type(value) in _PLAIN:
            if type(value) is str and value.isidentifier():
                self._names.add(value)
            return hex(value) if type(value) is int else ascii(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, f"cycle to depth {self._depth}"
            self._depth += 1
            self._known[id(value)] = value, _digest(self._parts(value))
            self._depth -= 1
        return self._known[id(value)][1]

    def _tokens(self, label: str, values: Iterable[object]) -> list[str]:
        return [label, *(self._token(value) for value in values)]

    def _parts(self, value: Any) -> list[str]:
        kind = type(value)
        self._has_met_masks |= _home_of(value).split(".")[:2] == ["numpy", "ma"]
        if kind in (bytes, bytearray):
            return [kind.__name__, _native.digest(bytes(value))]
        if kind in (tuple, list):
            return self._tokens(kind.__name__, value)
        if kind in (set, frozenset):
            return sorted(self._tokens(kind.__name__, value))
        if kind in (dict, MappingProxyType):
            return self._tokens("dict", (part for item in list(value.items()) for part in item))
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return self._of_array(np.asarray(value))
        if isinstance(value, ModuleType):
            return self._of_module(value)
        if isinstance(value, type):
            return self._of_class(value)
        if kind is FunctionType:
            return self._of_function(value)
        if kind is CodeType:
            return self._of_code(value)
        if (inner := _wrapped(value)) is not None:
            return self._tokens(kind.__name__, inner)
        return self._of_object(value)

    def _of_array(self, array: np.ndarray[Any, Any]) -> list[str]:
        label = f"{array.dtype} {array.shape}"
        if array.dtype.names:
            # The padding between the fields holds anything.
            return self._tokens(label, (array[name] for name in array.dtype.names))
        if array.dtype.kind in "OT":
            return self._tokens(label, array.ravel().tolist())
        keys = piece_keys(array.shape, array.itemsize)
        return [label, *(_native.digest(array[key].tobytes()) for key in keys)]

    def _of_module(self, module: ModuleType) -> list[str]:
        if self._follows_names and _is_own_module(module.__name__):
            self._modules[module.__name__] = module
        return ["module", module.__name__, _compiled_code(module.__name__)]

    def _of_class(self, kind: type) -> list[str]:
        if not _is_own_module(kind.__module__):
            return ["class", kind.__module__, kind.__qualname__]
        self._note_definition(kind)
        members = sorted((n, v) for n, v in vars(kind).items() if n not in _NOT_OF_THE_USER)
        label = f"class {kind.__name__} {_compiled_code(kind.__module__)}"
        return self._tokens(label, [*kind.__bases__, *members])

    def _of_function(self, function: FunctionType) -> list[str]:
        code, namespace = function.__code__, function.__globals__
        home = str(namespace.get("__name__"))
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                cells.append(cell.cell_contents)
        held = [function.__defaults__, function.__kwdefaults__, cells, vars(function)]
        if not is_own(home, namespace.get("__file__")):
            # A library's wrapper may hold a function of the user's.
            is_made_on_demand = "<" in function.__qualname__ or _is_own_module(function.__module__)
            return self._tokens(f"{home} {code.co_qualname}", held if is_made_on_demand else ())
        self._note_definition(function)
        parts = self._tokens("function", [code, *held])
        if self._follows_names:
            names = {it.argval for it, _ in _instructions(code) if it.opname in _LOADS}
            parts += [self._global(namespace, name) for name in sorted(names & namespace.keys())]
            imports = list(_own_imports(code, namespace))
            self.late_imports.update(module.__name__.partition(".")[0] for module in imports)
            parts += self._tokens("imports", imports)
        return parts

    def _of_code(self, code: CodeType) -> list[str]:
        """Comments, blank lines and the file's name are left out."""
        self._names.update(code.co_names)
        counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        label = f"code {counts} {names}"
        return self._tokens(label, [code.co_code, code.co_exceptiontable, code.co_consts])

    def _global(self, namespace: dict[str, Any], name: str) -> str:
        if name.startswith("__"):
            return name
        self.globals[str(namespace.get("__name__")), name] = namespace[name]
        return f"{name}={self._token(namespace[name])}"

    def _note_definition(self, defined: Any) -> None:
        module, name = sys.modules.get(defined.__module__), defined.__qualname__
        if getattr(module, name, None) is defined:
            self.globals[defined.__module__, name] = defined

    def _of_object(self, value: Any) -> list[str]:
        kind = type(value)
        library = kind.__module__.partition(".")[0]
        if isinstance(value, ctypes.CDLL):
            return ["library", _file_digest(value._name)]
        if kind.__module__ == "random" or kind.__module__.startswith("numpy.random"):
            # SciPy's distributions hold NumPy's own, which every process seeds anew.
            if any(value is getattr(sys.modules.get(home), name, None) for home, name in _SHARED):
                return ["shared generator", kind.__name__]
            self.has_generator |= kind.__name__ in ("Generator", "RandomState", "Random")
        with suppress(InputError):
            # A hook reads a dataset itself, so the file that links to it makes no difference.
            name_of = own_name if is_a(value, "h5py", "HLObject") else stored_name
            if library in ("h5py", "zarr") and (name := name_of(value)):
                file, _, dataset = name.partition("::")
                return self._tokens("stored", [os.path.basename(file), dataset, _stamps(file)])
        try:
            reduce = copyreg.dispatch_table.get(kind)
            reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            if library not in _STATELESS_MODULES and not isinstance(value, io.IOBase):
                self.opaque.add(f"{kind.__module__}.{kind.__qualname__}")
            return self._tokens("opaque", [kind])
        if isinstance(reduced, str):
            home = str(getattr(value, "__module__", ""))
            return ["named", home, reduced, _compiled_code(home)]
        return self._tokens(
            "object", (list(it) if isinstance(it, Iterator) else it for it in reduced)
        )


_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}


def _digest(parts: list[str]) -> str:
    return _native.digest("\n".join(parts).encode(errors="backslashreplace"))


def _home_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, FunctionType | type) else type(value)).__module__)


def _wrapped(value: Any) -> list[object] | None:
    """What stands for a wrapper whose own state is a cache, or cannot be copied."""
    kind = type(value)
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget, value.fset]
    if kind is functools.cached_property:
        return [value.func]
    if kind is GetSetDescriptorType:
        return [value.__name__]
    if kind.__module__.partition(".")[0] in ("numba", "functools") and hasattr(
        value, "__wrapped__"
    ):
        return [value.__wrapped__, getattr(value, "targetoptions", None)]
    return None


def _instructions(code: CodeType) -> Iterator[tuple[dis.Instruction, list[Any]]]:
    """Each with the arguments of the two before it, also in nested functions."""
    before: list[Any] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname != "EXTENDED_ARG":
            yield instruction, before
            before = [*before[-1:], instruction.argval]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _own_imports(code: CodeType, namespace: dict[str, Any]) -> Iterator[ModuleType]:
    """Imports the own modules that the function would, since their code counts too."""
    for instruction, before in _instructions(code):
        if instruction.opname == "IMPORT_NAME":
            level, names = before
            if level or is_own(instruction.argval, None):
                # The hook will meet the same error, if it gets that far.
                with suppress(Exception):
                    yield __import__(instruction.argval, namespace, None, names, level)


def _is_own_module(name: str | None) -> bool:
    return is_own(str(name), getattr(sys.modules.get(str(name)), "__file__", None))


def _compiled_code(module: str) -> str:
    """An own extension module counts as a whole."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return _file_digest(file) if file.endswith(".so") and is_own(module, file) else ""


def _file_digest(path: str | None) -> str:
    return _native.digest(Path(path).read_bytes()) if path and os.path.isfile(path) else str(path)


def _stamps(path: str) -> list[tuple[int, int]]:
    files = sorted(Path(path).rglob("*")) if os.path.isdir(path) else [Path(path)]
    return [(found.st_size, found.st_mtime_ns) for found in map(Path.stat, files)]
