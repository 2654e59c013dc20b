"""From what a user gives as an array to a name that the engine can open."""

import fcntl
import glob
import math
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, Protocol

import numpy as np

from . import _native
from ._errors import Error, FileError, InputError, UsageError
from ._values import Array, as_array, bytes_of, is_storable

_PIECE_BYTES = 16 << 20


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
    h5py, zarr = sys.modules.get("h5py"), sys.modules.get("zarr")
    if h5py and isinstance(array, h5py.HLObject):
        if not array:
            raise InputError("this h5py object's file is closed")
        if array.file.driver != "sec2" or array.name is None:
            return None
        if array.file.mode != "r":
            raise InputError(
                f"{array.file.filename} is open for writing, so some values may not be in it yet; "
                "close it and give its path, or open it with mode 'r'"
            )
        # Its own name may be relative to a folder that is no longer the working one.
        file = os.readlink(f"/proc/self/fd/{array.file.id.get_vfd_handle()}")
        return file if array.name == "/" else f"{file}::{array.name}"
    if zarr and isinstance(array, zarr.Array):
        root = getattr(array.store, "root", None) or getattr(array.store, "path", None)
        return f"{root}::/{array.path}" if root and os.path.isdir(root) else None
    if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
        return _whole_npy(array)
    own_name: Any = getattr(array, "_shardwise_name", None)
    return None if own_name is None else own_name()


def _whole_npy(array: np.memmap[Any, Any]) -> str | None:
    with suppress(OSError, ValueError, TypeError):
        whole = np.lib.format.open_memmap(array.filename or "", "r")
        facts = [(it.shape, it.dtype, it.strides, it.offset) for it in (array, whole)]
        # A copy-on-write map may differ from its file.
        if facts[0] == facts[1] and array.mode != "c":
            return str(array.filename)
    return None


def pieces(array: Indexable) -> Iterator[Any]:
    """The array in C order, a few megabytes at a time."""
    shape, size = tuple(array.shape), np.dtype(array.dtype).itemsize
    if size * math.prod(shape) <= _PIECE_BYTES:
        yield array[...]
        return
    axis = next(it for it in range(len(shape)) if size * math.prod(shape[it + 1 :]) <= _PIECE_BYTES)
    step = _PIECE_BYTES // (size * math.prod(shape[axis + 1 :]))
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield array[(*outer, slice(start, start + step))]


class Arrays(ExitStack):
    """Saves the arrays that are in no file beside the output, for as long as a job runs.

    Each is named by its contents and has a fixed time, so that a rerun finds the same fingerprint.
    Among ranks, the first saves them. With `may_save` false they are refused.
    """

    def __init__(self, output: str | None, comm: Any = None, may_save: bool = True) -> None:
        super().__init__()
        beside = output or os.path.join(tempfile.gettempdir(), "shardwise")
        self._prefix = f"{beside.rstrip('/')}.arrays-"
        self._comm, self._may_save = comm, may_save
        self._folder = ""

    def name(self, array: Any) -> str:
        if (name := stored_name(array)) is not None:
            return name
        if not self._may_save:
            raise UsageError("a submitted job needs its arrays in files; save them first")
        if not hasattr(array, "shape"):
            array = np.asarray(array)
        if not isinstance(array.dtype, np.dtype) or not is_storable(array.dtype):
            raise UsageError(f"an input is a path or an array of numbers, not one of {array.dtype}")
        if isinstance(array, np.ma.MaskedArray):
            array = as_array(array, "the array")
        if self._comm is None:
            return self._save(array)
        return self._save_on_first_rank(array)

    def _save_on_first_rank(self, array: Indexable) -> str:
        own: str | Error
        try:
            own = self._save(array) if self._comm.rank == 0 else _write(array, None)
        except Error as error:
            own = error
        first = self._comm.bcast(own)
        if isinstance(first, Error):
            raise first
        if not all(self._comm.allgather(first.endswith(str(own)))):
            raise InputError("the ranks have different values in an array of the job")
        return str(first)

    def _save(self, array: Indexable) -> str:
        try:
            self._folder = self._folder or self._new_folder()
            with open(os.path.join(self._folder, "draft"), "wb") as file:
                name = os.path.join(self._folder, _write(array, file))
            os.utime(file.name, (0, 0))
            os.replace(file.name, name)
        except OSError as error:
            raise FileError(f"cannot save an array in {self._prefix}*: {error.strerror}") from None
        return name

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


def _write(array: Indexable, file: BinaryIO | None) -> str:
    """Writes an NPY file, and returns a name for it that stands for its contents."""
    dtype, shape = np.dtype(array.dtype), tuple(int(length) for length in array.shape)
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    digests = [str(header)]
    if file:
        np.lib.format.write_array_header_1_0(file, header)
    for piece in pieces(array):
        values: Array = np.asarray(piece, dtype)
        raw = bytes_of(values).tobytes()
        digests.append(_native.digest(raw))
        if file:
            file.write(raw)
    return f"array-{_native.digest(' '.join(digests).encode())}.npy"
