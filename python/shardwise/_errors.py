"""The package's exceptions, and their passage through the engine."""

import functools
import os
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from ._array_names import spelled

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")
_OWN_FOLDER = os.path.dirname(__file__) + os.sep


class Error(Exception):
    """The base of all of shardwise's errors."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        lines = with_traceback(self.__cause__).splitlines() if self.__cause__ else []
        for it in _users_frames(self):
            # IPython's own frames run the cell, and one frame is the cell that the user sees.
            if it.name not in ("<module>", "run_code"):
                lines += "".join(traceback.format_list([it])).splitlines()
        return [*lines, *f"\x1b[31m{type(self).__name__}\x1b[39m: {self}".splitlines()]


class UsageError(Error):
    """An option or a parameter makes no sense, whatever the data."""


class InputError(Error):
    """The input is missing or damaged, or does not fit the request."""


class FileError(Error):
    """A file could not be read or written."""


class RefusedError(Error):
    """Going on would replace or mix up existing results."""


class BudgetError(Error):
    """The work does not fit in the memory budget."""


class HookError(Error):
    """The hook raised an exception, returned something unusable, crashed or hung."""


class ClusterError(Error):
    """MPI, the launcher, Slurm or a worker failed."""


_KINDS: dict[str, type[Error]] = {
    "Usage": UsageError,
    "Input": InputError,
    "Io": FileError,
    "Refused": RefusedError,
    "Memory": BudgetError,
    "Process": HookError,
    "Cluster": ClusterError,
}
for _type in (Error, *_KINDS.values()):
    _type.__module__ = "shardwise"


class Located(Exception):
    """Says where its cause happened: at a row of the unit, or at a place that is named."""

    def __init__(self, row: int | None = None, place: str = "") -> None:
        self.row, self.place = row, place


# The exceptions that have ended a job in this process, by their text, for a debugger.
raised: dict[str, BaseException] = {}


def of_engine(kind: str, message: str) -> Error:
    return _KINDS.get(kind, Error)(spelled(message))


def for_engine(error: BaseException, is_brief: bool) -> tuple[str, str, int | None]:
    """The kind, the message and the row at fault."""
    row, place = None, ""
    if isinstance(error, Located) and error.__cause__:
        row, place, error = error.row, error.place, error.__cause__
    kind = next((name for name, type_ in _KINDS.items() if isinstance(error, type_)), "Process")
    if is_brief or isinstance(error, Error):
        return kind, place + brief(error), row
    text = with_traceback(error)
    raised.clear()
    raised[text] = error
    return kind, place + text, row


def without_own_frames(
    function: Callable[_Arguments, _Returned],
) -> Callable[_Arguments, _Returned]:
    """An error that is meant for the user shows only the user's frames. A bug keeps all."""

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Returned:
        try:
            return function(*arguments, **keywords)
        except Error as error:
            for it in filter(None, (error, error.__cause__)):
                it.__traceback__ = _users_part(it.__traceback__)
            # This form adds no frame.
            raise

    return call


def _users_part(entry: TracebackType | None) -> TracebackType | None:
    kept = []
    while entry:
        if not entry.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
            kept.append(entry)
        entry = entry.tb_next
    for it in reversed(kept):
        entry = TracebackType(entry, it.tb_frame, it.tb_lasti, it.tb_lineno)
    return entry


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return traceback.extract_tb(_users_part(error.__traceback__))


def users_frame_in(line: str) -> str:
    """A line of `faulthandler`, after a newline, unless it is no frame or one of this package's."""
    is_own = line.startswith((f'  File "{_OWN_FOLDER}', '  File "<string>", line 1 in <module>'))
    return f"\n{line}" if line.startswith("  File ") and not is_own else ""


def brief(error: BaseException) -> str:
    """What was raised, and at which line of the hook."""
    what = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    lines = [f" (line {it.lineno}, in {it.name})" for it in _users_frames(error)]
    return _storable(what.removesuffix(": ") + "".join(lines[:1]))


def with_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack = traceback.StackSummary.from_list(_users_frames(error))
    return _storable("".join(report.format()).rstrip())


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
