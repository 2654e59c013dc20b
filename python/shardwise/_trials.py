"""Where a job with no output keeps its results, for as long as something refers to them.

It is an ordinary job, in a folder whose name tells the engine that its files need not last.
"""

import glob
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any

from . import _native
from ._copy_folders import is_in_memory, memory_domain, remove_at_end, word_of_process
from ._errors import FileError, UsageError

_NO_OUTPUT = "shardwise-no-output-"
_NEEDING_AN_OUTPUT = (
    "overwrite",
    "update",
    "retry_failed",
    "merge",
    "delete_shards",
    "compression",
    "chunks",
    "single_writer",
)

_numbers = count()
_held = weakref.WeakValueDictionary[str, "TrialFolder"]()


class TrialFolder:
    """It is removed once no rank refers to this, or when the process that has made it ends."""

    def __init__(self, path: str, rank: int | None) -> None:
        self.path, _held[path] = path, self
        weakref.finalize(self, _let_go, path, rank, os.getpid())

    def output(self, is_each: bool) -> str:
        return os.path.join(self.path, "{}.h5" if is_each else "trial.h5")


def folder_holding(output: str | os.PathLike[str]) -> TrialFolder | None:
    return _held.get(os.path.dirname(output))


def is_of_trial(output: str | os.PathLike[str] | None) -> bool:
    return os.path.basename(os.path.dirname(output or "")).startswith(_NO_OUTPUT)


def is_named_in(pickled: bytes) -> bool:
    """Whether it refers to results that this process holds."""
    return any(os.fsencode(os.path.basename(path)) in pickled for path in list(_held))


def refuse_options_for_outputs(options: Iterable[str]) -> None:
    if name := next((it for it in options if it in _NEEDING_AN_OUTPUT), None):
        raise UsageError(f"{name} is for a job with an output; name one, or leave {name} out")


def discard_results(output: str | None, comm: Any) -> None:
    """The others wait for the first rank as the next job starts."""
    if comm is None or comm.rank == 0:
        for shards in glob.glob(f"{glob.escape(os.path.dirname(output or ''))}/*.shards"):
            shutil.rmtree(shards)


def new_folder(scratch: Any, comm: Any) -> TrialFolder:
    """The first rank makes it. All raise, or none."""
    if not isinstance(scratch, str | os.PathLike | None):
        raise UsageError(f"scratch is the name of a folder, not {scratch!r}")
    if comm is None:
        return TrialFolder(_make(scratch), None)
    made: str | FileError | None = None
    if comm.rank == 0:
        try:
            made = _make(scratch)
        except FileError as error:
            made = error
    if isinstance(path := comm.bcast(made), FileError):
        raise path
    folder, is_reached = TrialFolder(path, comm.rank), False
    with suppress(OSError):
        with suppress(FileExistsError):
            os.mkdir(os.path.join(path, "ranks"))
        os.mkdir(os.path.join(path, "ranks", str(comm.rank)))
        is_reached = True
    if not all(reached := comm.allgather(is_reached)):
        raise FileError(
            f"a job with no output keeps its results in {os.path.dirname(path)}, which rank "
            f"{reached.index(False)} does not share with rank 0. Give it an output, or as scratch "
            "a folder that all nodes share"
        )
    return folder


def _make(scratch: str | os.PathLike[str] | None) -> str:
    parent = _on_disk(tempfile.gettempdir()) if scratch is None else os.path.abspath(scratch)
    path = f"{_own_prefix(parent, os.getpid())}{next(_numbers)}"
    try:
        os.mkdir(path, 0o700)
    except OSError as error:
        raise FileError(
            f"cannot keep the results of a job with no output in {parent}: {error.strerror}"
        ) from None
    return path


@cache
def _on_disk(temporary: str) -> str:
    """Files in memory would count against no bound, and may take all of it."""
    usable = (it for it in (temporary, "/var/tmp", "/tmp") if os.access(it, os.W_OK))
    return next((it for it in usable if not is_in_memory(os.stat(it).st_dev)), temporary)


@cache
def _own_prefix(parent: str, process: int) -> str:
    """First it removes what a process has left whose waiting shell was killed too."""
    # Only there does a process's number say whether it lives.
    domain = _native.digest(repr(memory_domain()).encode())[:8]
    shared = os.path.join(parent, f"{_NO_OUTPUT}{domain}-")
    for old in glob.glob(f"{glob.escape(shared)}*"):
        try:
            os.kill(int(old.removeprefix(shared).partition("-")[0]), 0)
        except ProcessLookupError:
            shutil.rmtree(old, ignore_errors=True)
        except (OSError, ValueError):
            pass
    own = f"{shared}{word_of_process(process)}-"
    remove_at_end(own, process)
    return own


def _let_go(path: str, rank: int | None, process: int) -> None:
    # A forked child has a copy of its parent's results.
    if os.getpid() != process:
        return
    with suppress(OSError):
        if rank is not None:
            os.rmdir(os.path.join(path, "ranks", str(rank)))
            # This fails for all but the last.
            os.rmdir(os.path.join(path, "ranks"))
        _native.remove_folder(path)


os.register_at_fork(before=_native.finish_removals)
