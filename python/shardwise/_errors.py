"""The package's exceptions, and their passage through the engine."""

import os
import traceback


class Error(Exception):
    """The base of all of shardwise's errors."""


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
    return _KINDS.get(kind, Error)(message)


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


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    own = os.path.dirname(__file__) + os.sep
    return [
        it for it in traceback.extract_tb(error.__traceback__) if not it.filename.startswith(own)
    ]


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
