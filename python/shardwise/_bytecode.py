"""What a function does with names, as far as its bytecode tells."""

import dis
import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from types import CodeType, FunctionType
from typing import Any

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_PADDING = {"EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOT_TAKEN"}
_SHORT_CONSTANTS = {"LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
_PAIR = re.compile("(.+_FAST.*)_((?:LOAD|STORE)_FAST.*)")
_CACHE_NAME = re.compile("cache|memo", re.IGNORECASE)


@dataclass
class NameUses:
    """Those of nested functions count too."""

    globals: set[str] = field(default_factory=set)
    # Globals and attributes.
    spelled: set[str] = field(default_factory=set)
    locals: set[str] = field(default_factory=set)
    # The globals, attributes and cells whose values it takes.
    read: set[str] = field(default_factory=set)
    # The variables that it uses as keys to fill a table.
    keys: set[str] = field(default_factory=set)
    # The name, level and list of names of each `import`.
    imports: list[tuple[str, int, Any]] = field(default_factory=list)
    # The globals and attributes that it sets to something other than `None` or `False`.
    assigned: set[str] = field(default_factory=set)
    # Those that it tests for being unset, each with the value that says so.
    tested: dict[str, object] = field(default_factory=dict)
    # The tables that are named as caches, and that it both searches and fills.
    caches: set[str] = field(default_factory=set)
    computes_attribute_names: bool = False

    @property
    def lazy(self) -> dict[str, object]:
        """What it sets if that is unset."""
        return {name: unset for name, unset in self.tested.items() if name in self.assigned}


@functools.lru_cache(4096)
def name_uses(code: CodeType) -> NameUses:
    """Code never changes, so this can be kept."""
    uses = NameUses()
    _scan(code, uses)
    return uses


def cells_of(function: FunctionType) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            cells[name] = cell.cell_contents
    return cells


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    """Its instructions, with the short forms of later Pythons written out as 3.11 has them."""
    for step in dis.get_instructions(code):
        if pair := _PAIR.fullmatch(step.opname):
            yield step._replace(opname=pair[1], argval=step.argval[0])
            # A pair keeps only the place of its first half.
            yield step._replace(opname=pair[2], argval=step.argval[1], positions=None)
        elif step.opname in _SHORT_CONSTANTS:
            yield step._replace(opname="LOAD_CONST")
        elif step.opname not in _PADDING:
            yield step


def _scan(code: CodeType, uses: NameUses) -> None:
    uses.spelled.update(code.co_names)
    uses.locals.update(code.co_varnames, code.co_cellvars, code.co_freevars)
    steps = list(_steps(code))
    for at, step in enumerate(steps):
        operation, name, following = step.opname, step.argval, steps[at + 1 : at + 4]
        if operation in _GLOBAL_LOADS:
            uses.globals.add(name)
            if name == "getattr" and not _is_literal_lookup(following):
                uses.computes_attribute_names = True
        if operation in (*_GLOBAL_LOADS, "LOAD_ATTR", "LOAD_DEREF"):
            uses.read.add(name)
        elif operation == "STORE_SUBSCR" and steps[at - 1].opname.startswith("LOAD_FAST"):
            uses.keys.add(steps[at - 1].argval)
        if operation == "IMPORT_NAME":
            uses.imports.append((name, steps[at - 2].argval, steps[at - 1].argval))
        elif operation in ("STORE_GLOBAL", "STORE_ATTR"):
            if not _is_unset(steps[at - 1 if operation == "STORE_GLOBAL" else at - 2]):
                uses.assigned.add(name)
        elif operation in ("LOAD_GLOBAL", "LOAD_ATTR"):
            if following[0].opname.endswith("_NONE"):
                uses.tested.setdefault(name, None)
            elif _is_unset(following[0]) and following[1:2] and following[1].opname == "IS_OP":
                uses.tested.setdefault(name, following[0].argval)
            elif name in ("hasattr", "getattr") and _is_literal_lookup(following):
                uses.tested.setdefault(following[1].argval, ...)
    uses.caches |= _caches(code, steps)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _scan(constant, uses)


def _is_unset(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and (step.argval is None or step.argval is False)


def _is_literal_lookup(arguments: list[dis.Instruction]) -> bool:
    """Whether these are a variable and a whole name, as in `getattr(x, "name")`."""
    kinds = [it.opname for it in arguments]
    if kinds[1:] not in (["LOAD_CONST", "CALL"], ["LOAD_CONST", "LOAD_CONST"]):
        return False
    return isinstance(arguments[1].argval, str) and not isinstance(arguments[2].argval, str)


def _caches(code: CodeType, steps: list[dis.Instruction]) -> set[str]:
    searches = not {"get", "setdefault", "KeyError"}.isdisjoint(code.co_names)
    if not (searches or any(it.opname == "CONTAINS_OP" for it in steps)):
        return set()
    return {
        load.argval
        for at, step in enumerate(steps)
        if step.opname == "STORE_SUBSCR" or step.argval == "setdefault"
        for load in _loads_of_table(step, steps[:at])
        if type(load.argval) is str and _CACHE_NAME.search(load.argval)
    }


def _loads_of_table(fill: dis.Instruction, before: list[dis.Instruction]) -> list[dis.Instruction]:
    """In the source, `table[key]` starts where `table` does."""
    start, end = _span(fill)
    loads = [it for it in before if it.opname.startswith("LOAD_") and _span(it)[0] == start]
    # A table that was the second half of a pair has no place, but comes just before its key.
    own = takewhile(lambda it: not it.positions or start < _span(it)[0] < end, reversed(before))
    return loads or [it for it in list(own)[-1:] if not it.positions]


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (it or 0 for it in step.positions or dis.Positions())
    return (line, column), (end_line, end_column)
