"""Where a lazy array's values come from, and whether a worker could read the same."""

import io
import os
import pickle
from contextlib import suppress
from types import FunctionType
from typing import Any

import cloudpickle

from . import _native, _reopening
from ._described import is_a
from ._fingerprint import Fingerprint
from ._ownership import is_own_module
from ._remote_files import spread_chunk_keys, versions_of
from ._stored_names import zarr_folder

_STORES_OF_ALL_PROCESSES = ("file", "http", "gcs", "s3")
_ZARR_NODES = ("zarr.json", ".zarray", ".zgroup")


class Origin(cloudpickle.Pickler):  # type: ignore[misc]
    """What a pickle of the array names. It raises if another process could not read the array."""

    def __init__(self, array: object) -> None:
        self._stream, self._buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        super().__init__(self._stream, buffer_callback=self._buffers.append)
        self.files: set[str] = set()
        """Local files and folders."""
        self.has_own_code = False
        """The user's code may read anything."""
        self.is_remote = False
        self._texts: set[str] = set()
        self._remote: dict[str, Any] = {}
        self._managers: dict[int, Any] = {}
        self.dump(array)
        self.files.update(filter(_is_data, self._texts))
        held, managers = _reopening.OpenFiles(), self._managers.values()
        opened = [(path, it) for it in managers for path in it._args[:1] if type(path) is str]
        for path, manager in [*((it, None) for it in self.files), *opened]:
            if "://" not in path and not held.is_as_stored(path, manager):
                raise pickle.PicklingError(f"{path} may differ from what this process has of it")

    def copy(self) -> Any:
        return pickle.loads(self._stream.getvalue(), buffers=self._buffers)

    def persistent_id(self, value: Any) -> None:
        """No other method is shown strings."""
        if type(value) is str:
            self._texts.add(value)

    def reducer_override(self, value: Any) -> Any:
        owner = value if isinstance(value, type | FunctionType) else type(value)
        self.has_own_code |= is_own_module(str(owner.__module__))
        if isinstance(value, os.PathLike) and not is_a(value, "fsspec.core", "OpenFile"):
            self._texts.add(os.fsdecode(value))
        elif is_a(value, "xarray.backends", "CachingFileManager"):
            self._managers[id(value)] = value
        elif is_a(value, "h5py", "Dataset"):
            self._note_sources(value)
        elif is_a(value, "zarr", "Array"):
            self._note_zarr(value)
        elif is_a(value, "tensorstore", "TensorStore"):
            self._note_tensorstore(value)
        elif is_a(value, "shardwise._results", "Result") and not value._is_lasting():
            raise pickle.PicklingError("only its values can tell it again")
        elif is_a(value, "fsspec", "AbstractFileSystem") and "memory" in value.protocol:
            raise pickle.PicklingError("its files are in this process's memory")
        elif is_a(value, "fsspec.spec", "AbstractBufferedFile"):
            self.is_remote, self._remote[value.path] = True, (value.fs, [value.path])
        reduced = _reopening.reduce(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced

    def _note_sources(self, dataset: Any) -> None:
        """A virtual or external dataset has its values in other files."""
        names = [it.file_name for it in dataset.virtual_sources()] if dataset.is_virtual else []
        folder = os.path.dirname(_reopening.file_of_h5py(dataset))
        for name in {*names, *(it[0] for it in dataset.external or ())}:
            self._texts.update((name, os.path.join(folder, name)))

    def _note_zarr(self, array: Any) -> None:
        if folder := zarr_folder(array):
            self.files.add(os.path.join(folder, array.path).rstrip("/"))
        elif file_system := getattr(array.store, "fs", None):
            prefix = f"{array.store.path}/{array.path}".rstrip("/")
            keys = [f"{prefix}/{key}" for key in spread_chunk_keys(array)]
            self.is_remote, self._remote[prefix] = True, (file_system, keys)

    def _note_tensorstore(self, array: Any) -> None:
        store = array.kvstore.spec().to_json() if array.kvstore else {}
        if store.get("driver") not in _STORES_OF_ALL_PROCESSES:
            raise pickle.PicklingError("its values may be in this process's memory")
        if store["driver"] == "file":
            self.files.add(store["path"].rstrip("/"))
        else:
            self.is_remote = True

    def outermost_files(self) -> list[str]:
        """Of a store, only the arrays that are read count, if those are known."""
        paths = {os.path.abspath(it) for it in self.files}
        stores = {it for it in paths if os.path.isdir(it)}
        inner = {it for it in stores if any(other.startswith(f"{it}/") for other in stores)}
        return sorted(paths - inner, key=lambda path: (os.path.basename(path), path))

    def versions(self) -> tuple[str, bool]:
        """A digest of what servers say of their files, and whether that is more than the sizes."""
        said = [it for name in sorted(self._remote) for it in versions_of(*self._remote[name])]
        is_telling = bool(said) and all(len(it) > 1 for it in said if it is not None)
        return _native.digest(repr(said).encode()), is_telling


class WithoutPlaces(Fingerprint):
    """The engine compares the files themselves, and lets them be moved."""

    def __init__(self, files: set[str]) -> None:
        super().__init__()
        self._files = files

    def _token(self, value: Any) -> str:
        if type(value) is str:
            value = os.path.basename(value) if value in self._files else value
        elif "Lock" in type(value).__name__:
            value = None
        elif is_a(value, "xarray.backends", "CachingFileManager"):
            value = [value._args, value._kwargs]
        elif is_a(value, "zarr", "Array"):
            store = None if zarr_folder(value) else getattr(value.store, "path", value.store)
            value = [store, value.path, repr(value.metadata.to_dict())]
        elif is_a(value, "tensorstore", "TensorStore"):
            value = value.spec().to_json()
        elif is_a(value, "fsspec.spec", "AbstractBufferedFile"):
            value = value.path
        elif (reduced := _reopening.reduce(value)) is not NotImplemented:
            value = reduced[1]
        return super()._token(value)


def _is_data(text: str) -> bool:
    """A word may happen to name a folder, so only stores count among those."""
    if not text or len(text) > 4096 or text.endswith(".py"):
        return False
    with suppress(OSError, ValueError):
        if os.path.isdir(text):
            return any(os.path.isfile(os.path.join(text, it)) for it in _ZARR_NODES)
        return os.path.isfile(text) and not text.startswith(("/proc/", "/sys/"))
    return False
