"""The name by which the engine can open an array that another library has opened."""

import mmap
import os
from contextlib import suppress
from typing import Any

import numpy as np

from . import _hdf5_names
from ._copy_folders import is_in_memory
from ._described import is_a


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
        if facts[0] == facts[1] and array.mode != "c" and _stamps_edits(array):
            return str(array.filename)
    return None


def _stamps_edits(array: np.memmap[Any, Any]) -> bool:
    """Whether its file's time will show the next edit. Linux notes only a write to a clean page."""
    # This cleans the pages of every map of the file, also where this one is read-only.
    with open(str(array.filename), "rb") as file:
        os.fdatasync(file.fileno())
        device = os.fstat(file.fileno()).st_dev
    # A file in memory has no clean pages.
    return array.mode == "r" or not is_in_memory(device)
