"""Telling the engine which data files a hook opens, so that a rerun sees a change to one."""

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from . import _native
from ._interpreters import SYSTEM_FOLDERS
from ._ownership import is_installed

# Code counts by its digest, and what the system and libraries keep changes by itself.
_CODE = (".py", ".pyc")
_NO_DATA = (*SYSTEM_FOLDERS, os.path.expanduser("~/."))

_recorded = ContextVar[list[tuple[str, bool]] | None]("recorded", default=None)


@contextmanager
def recording(files: list[tuple[str, bool]]) -> Iterator[None]:
    """Adds to `files` what the engine is told meanwhile."""
    token = _recorded.set(files)
    try:
        yield
    finally:
        _recorded.reset(token)


def watch() -> None:
    """It cannot be undone, so the engine heeds only what it is told from within a hook."""
    _listen()
    if file_class := getattr(sys.modules.get("h5py"), "File", None):
        _watch_h5py(file_class)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        _note(arguments[0], arguments[2] & os.O_ACCMODE != os.O_RDONLY)
    elif event == "os.rename":
        _note(arguments[1], True)


@functools.cache
def _watch_h5py(file_class: Any) -> None:
    """HDF5 opens its files out of Python's sight."""
    begin = file_class.__init__

    @functools.wraps(begin)
    def noting(file: Any, name: Any, *arguments: Any, **keywords: Any) -> None:
        begin(file, name, *arguments, **keywords)
        _note(name, (arguments[0] if arguments else keywords.get("mode", "r")) != "r")

    file_class.__init__ = noting


def _note(name: Any, is_written: bool) -> None:
    # It may be a descriptor, and an error here would be the hook's.
    with suppress(TypeError, ValueError, OSError):
        path = os.fsdecode(name)
        if path.endswith(_CODE) or path.startswith(_NO_DATA) or "__pycache__" in path:
            return
        if not (os.path.isabs(path) and is_installed(os.path.dirname(path))):
            _native.note_opened(path, is_written)
            if (files := _recorded.get()) is not None:
                files.append((path, is_written))
