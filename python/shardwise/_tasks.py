"""A worker of a runner."""

import os
import pickle
import sys

from . import _errors, _native
from ._interpreters import become_worker
from ._pickling import dumps


def main() -> None:
    """A local worker has the limit of a task as its argument, and its socket as standard input."""
    if len(sys.argv) == 1:
        _native.keep_freed_memory()
        return _native.serve_tasks(None)
    become_worker()
    socket = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    _native.serve_tasks((socket, int(sys.argv.pop())))


def carry_out(call: bytes) -> bytes:
    """The answer is the pickled value or exception, and for the latter its traceback."""
    try:
        function, arguments, keywords = pickle.loads(call)
        return pickle.dumps((dumps(function(*arguments, **keywords)), None))
    except BaseException as error:
        text = _errors.with_traceback(error)
        try:
            return pickle.dumps((dumps(error), text))
        except Exception:
            return pickle.dumps((None, text))
