"""Importing what a hook would import as it runs, so that the memory plan counts it."""

import dis
import functools
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ._bytecode import cells_of
from ._ownership import is_own

_METHODS = (FunctionType, staticmethod, classmethod)
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_is_own_module = functools.lru_cache(1024)(is_own)


def import_ahead(hook: object) -> None:
    """For a function or a process that is not tried before the plan is made."""
    codes = [(code, function) for function in _own_functions(hook) for code in _codes(function)]
    # Libraries read their settings as they load, which must then be after the hook has made them.
    if any({"environ", "putenv"} & set(code.co_names) for code, _ in codes):
        return
    for code, function in codes:
        for is_import, first, others in _names_of_modules(code):
            # The hook will meet the same error, if it gets that far.
            with suppress(Exception, SystemExit):
                if is_import:
                    __import__(first, function.__globals__, None, *others)
                else:
                    _follow(function.__globals__.get(first), others)


def _follow(value: object, attributes: tuple[str, ...]) -> None:
    """SciPy and scikit-image load a module when it is first named."""
    for name in attributes:
        if isinstance(value, ModuleType):
            value = getattr(value, name)


def _own_functions(hook: object) -> list[FunctionType]:
    seen: dict[int, Any] = {}
    waiting = [hook]
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            waiting += _called_by(value)
    return [it for it in seen.values() if type(it) is FunctionType and _is_own(it.__globals__)]


def _called_by(value: Any) -> list[object]:
    kind = type(value)
    if kind is FunctionType:
        held = list(cells_of(value).values())
        if not _is_own(value.__globals__):
            return held
        names = {name for code in _codes(value) for name in code.co_names}
        named = [value.__globals__.get(name) for name in names]
        modules = [vars(it) for it in named if type(it) is ModuleType and _is_own(vars(it))]
        return [*held, *named, *(module.get(name) for module in modules for name in names)]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind in (MethodType, staticmethod, classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    classes = value.__mro__ if issubclass(kind, type) else kind.__mro__
    methods = (vars(it).values() for it in classes if _is_own_class(it.__module__))
    return [it for members in methods for it in members if type(it) in _METHODS]


def _is_own(namespace: dict[str, Any]) -> bool:
    return _is_own_module(str(namespace.get("__name__")), namespace.get("__file__"))


def _is_own_class(module: str) -> bool:
    return _is_own_module(str(module), getattr(sys.modules.get(module), "__file__", None))


def _codes(function: FunctionType) -> Iterator[CodeType]:
    waiting = [function.__code__]
    while waiting:
        yield (code := waiting.pop())
        waiting += [it for it in code.co_consts if isinstance(it, CodeType)]


@functools.lru_cache(1024)
def _names_of_modules(code: CodeType) -> list[tuple[bool, str, Any]]:
    """Each import with its names and level, and each global with the attributes that follow it."""
    steps = [it for it in dis.get_instructions(code) if it.opname != "EXTENDED_ARG"]
    found: list[tuple[bool, str, Any]] = []
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            found.append((True, step.argval, (steps[index - 1].argval, steps[index - 2].argval)))
        elif step.opname == "LOAD_GLOBAL":
            later = takewhile(lambda it: it.opname in _ATTRIBUTES, islice(steps, index + 1, None))
            found.append((False, step.argval, tuple(it.argval for it in later)))
    return found
