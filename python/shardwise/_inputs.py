"""From what a user gives as an array to a name that the engine can open."""

import fcntl
import glob
import mmap
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from typing import Any, Protocol

import numpy as np

from . import _copies, _hdf5_names
from ._described import Described, describe, is_a
from ._errors import Error, FileError, InputError, UsageError


class Indexable(Protocol):
    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, key: Any, /) -> Any: ...


Source = str | os.PathLike[str] | Indexable


def stored_name(array: Any) -> str | None:
    """`None` for an array that is in no file which the engine could read."""
    if isinstance(array, (str, os.PathLike)):
        return os.fspath(array)
    if is_a(array, "h5py", "HLObject"):
        return _hdf5_names.declaring_name(array)
    if is_a(array, "zarr", "Array"):
        folder = zarr_folder(array)
        return folder and f"{folder}::/{array.path}"
    if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
        return _whole_npy(array)
    own_name: Any = getattr(array, "_shardwise_name", None)
    return None if own_name is None else own_name()


def _only_result(results: Any) -> Any:
    if len(results) != 1:
        raise UsageError(f"an input is one array; pick one of {list(results)} by its name")
    return next(iter(results.values()))


def zarr_folder(member: Any) -> str | None:
    """The folder of an array's store. The path of a store that is elsewhere may name one too."""
    store = member.store
    protocols = getattr(getattr(store, "fs", None), "protocol", "file")
    root = getattr(store, "root", None) or getattr(store, "path", None)
    is_local = "file" in ([protocols] if isinstance(protocols, str) else protocols)
    return str(root) if is_local and root and os.path.isdir(root) else None


def _whole_npy(array: np.memmap[Any, Any]) -> str | None:
    with suppress(OSError, ValueError, TypeError):
        whole = np.lib.format.open_memmap(array.filename or "", "r")
        facts = [(it.shape, it.dtype, it.strides, it.offset) for it in (array, whole)]
        # A copy-on-write map may differ from its file.
        if facts[0] == facts[1] and array.mode != "c":
            return str(array.filename)
    return None


class Arrays(ExitStack):
    """Saves the arrays that are in no file beside the output, for as long as a job runs.

    Among ranks, the first saves them. With `may_save` false they are refused.
    """

    def __init__(self, output: str | None, comm: Any = None, may_save: bool = True) -> None:
        super().__init__()
        beside = output or os.path.join(tempfile.gettempdir(), "shardwise")
        self._prefix = f"{beside.rstrip('/')}.arrays-"
        self.comm, self._may_save = comm, may_save
        self._folder = ""

    def name(self, array: Any) -> str:
        if is_a(array, "shardwise._results", "Result"):
            array = _only_result(array)
        if (name := stored_name(array)) is not None:
            return name
        if not self._may_save:
            raise UsageError("a submitted job needs its arrays in files; save them first")
        if self.comm is None:
            return self._save(describe(array))
        return self._save_on_first_rank(array)

    def _save_on_first_rank(self, array: Any) -> str:
        own: str | Error
        try:
            described = describe(array)
            own = self._save(described) if self.comm.rank == 0 else _copies.save(described, None)
        except Error as error:
            own = error
        first = self.comm.bcast(own)
        if isinstance(first, Error):
            raise first
        if not all(self.comm.allgather(first.endswith(str(own)))):
            raise InputError("the ranks have different values in an array of the job")
        return str(first)

    def _save(self, array: Described) -> str:
        try:
            self._folder = self._folder or self._new_folder()
            return os.path.join(self._folder, _copies.save(array, self._folder))
        except OSError as error:
            raise FileError(f"cannot save an array in {self._prefix}*: {error.strerror}") from None

    def _new_folder(self) -> str:
        """It is locked while in use, so that one which a killed run has left can be removed."""
        for old in glob.glob(f"{glob.escape(self._prefix)}*/lock"):
            with suppress(OSError), open(old, "r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(os.path.dirname(old))
        parent, prefix = os.path.split(os.path.abspath(self._prefix))
        folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
        self.callback(shutil.rmtree, folder, ignore_errors=True)
        lock = self.enter_context(open(os.path.join(folder, "unlocked"), "w+b"))
        # Where there are no locks, the folder is never taken for a leftover.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, os.path.join(folder, "lock"))
        return folder
