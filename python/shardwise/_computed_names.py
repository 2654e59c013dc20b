"""The globals that a function may reach by names which it computes, or has within an expression.

Most of a script's globals are not the hook's, and change from run to run. So the texts that the
hook holds decide which ones count.
"""

import ast
import functools
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from ._bytecode import NameUses, cells_of, name_uses
from ._described import is_a
from ._ownership import is_own

_LISTERS = {"vars", "__dict__", "dir", "getmembers"}
_GETTERS = {"__getattribute__", "attrgetter", "methodcaller"}
_EVALUATORS = {"eval", "evaluate", "exec", "query", "NumExpr"}
_IMPORTERS = {"__import__", "import_module"}
_SLOT = re.compile(r"\{[^{}]*\}|%[sd]")
_LONGEST_EXPRESSION = 10_000


def is_seeker(uses: NameUses) -> bool:
    others = uses.spelled & (_EVALUATORS | _IMPORTERS)
    return bool(others) or _reads_attributes(uses) or _reads_globals(uses)


def imports_by_text(function: FunctionType) -> bool:
    spelled = name_uses(function.__code__).spelled
    return bool(spelled & _IMPORTERS) or spelled >= {"sys", "modules"}


def own_modules_named(texts: set[str]) -> Iterator[ModuleType]:
    """Imports them, since they must count whether or not the hook has been called."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    for name in sorted(texts - {"__main__"}):
        top = name.partition(".")[0]
        with suppress(Exception):
            spec = importlib.util.find_spec(top) if top.isidentifier() else None
            if spec and (script is None or spec.origin != script) and is_own(top, None):
                yield importlib.import_module(name)


def globals_sought(
    functions: list[FunctionType], texts: set[str], modules: list[ModuleType]
) -> Iterator[tuple[dict[str, Any], set[str]]]:
    """Names with their namespace: a function's, or that of one of the own `modules`."""
    is_suggested = _suggestions(texts)
    suggested = functools.cache(lambda module: list(filter(is_suggested, vars(module))))
    for function in functions:
        uses, own = name_uses(function.__code__), function.__globals__
        if uses.spelled & _EVALUATORS:
            words = {word for text in texts for word in _words(text)}
            if not uses.spelled & (_EVALUATORS - {"query"}):
                # Trees have a `query` too. That of pandas marks its variables.
                words = {word for text in texts for word in re.findall(r"@(\w+)", text)}
            yield own, _settings(own, words - uses.locals)
            yield from ((vars(it), _settings(vars(it), words)) for it in modules)
        if _reads_globals(uses):
            yield own, _settings(own, filter(is_suggested, own))
        at_hand = [*map(own.get, uses.globals), *cells_of(function).values()]
        for module in modules if _reads_attributes(uses) else ():
            home, names = vars(module), suggested(module)
            is_at_hand = any(it is module for it in at_hand) or module.__name__ in uses.spelled
            is_any = bool(uses.spelled & _LISTERS) or not names
            is_whole = is_at_hand and is_any and module.__name__ != "__main__"
            yield home, _settings(home, home if is_whole else names)


def _reads_attributes(uses: NameUses) -> bool:
    return uses.computes_attribute_names or bool(uses.spelled & (_LISTERS | _GETTERS))


def _reads_globals(uses: NameUses) -> bool:
    by_attribute = uses.spelled & {"__globals__", "f_globals"} or uses.spelled >= {"sys", "modules"}
    return bool(by_attribute or uses.globals & {"eval", "exec", "globals"})


@functools.lru_cache(4096)
def _words(text: str) -> frozenset[str]:
    """The names in an expression or a piece of one. A message has none, nor has a single word."""
    if text.isidentifier() or len(text) > _LONGEST_EXPRESSION:
        return frozenset()
    whole = _SLOT.sub("0", text).replace("@", " ").strip()
    opened, closed = whole.count("("), whole.count(")")
    for piece in (whole, f"0 {whole}", f"{whole} 0", f"0 {whole} 0"):
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            ast.parse("(" * (closed - opened) + piece + ")" * (opened - closed))
            return frozenset(re.findall(r"\w+", whole))
    return frozenset()


def _suggestions(texts: set[str]) -> Callable[[str], bool]:
    """Tells whether a name is one of the texts, or has one as its start or end."""
    pieces = {piece.lower() for text in texts for piece in _SLOT.split(text)}

    def is_made_of_pieces(name: str) -> bool:
        for cut in range(1, len(name)):
            start, end = name[:cut], name[cut:]
            if start in pieces and (start[-1] == "_" or end.isdigit() or end.lstrip("_") in pieces):
                return True
            if end in pieces and end[0] == "_":
                return True
        return name in pieces

    # IPython keeps its history under such names as `_7`.
    return lambda name: name in texts or (name[:1] != "_" and is_made_of_pieces(name.lower()))


def _settings(namespace: dict[str, Any], names: Iterable[str]) -> set[str]:
    """Those that it has. The result of the last call is often named like something in the hook."""
    found = namespace.keys() & set(names)
    return {it for it in found if not is_a(namespace[it], "shardwise._results", "Result")}
