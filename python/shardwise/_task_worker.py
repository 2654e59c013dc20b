"""A worker of a runner. It imports little, since NumPy must load after its threads are limited."""

import os
import sys

from . import _native
from ._interpreters import become_worker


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
