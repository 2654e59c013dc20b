"""Pickling the arrays of open files by their names, so that each worker opens them for itself."""

import ctypes
import glob
import importlib
import mmap
import os
import pickle
import sys
import weakref
from collections import Counter
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from ._described import is_a
from ._stored_names import zarr_folder

_maps = weakref.WeakSet[mmap.mmap]()


def reduce(value: Any) -> Any:
    """As a pickler's `reducer_override`."""
    if is_a(value, "h5py", "Dataset"):
        return _in_hdf5, (file_of_h5py(value), "h5py", value.name)
    if is_a(value, "h5netcdf", "Variable"):
        return _in_hdf5, (file_of_h5py(value._h5ds), "h5netcdf", value.name)
    if is_a(value, "netCDF4", "Variable"):
        file, group = _held(value.group().filepath()), value.group().path
        return _in_netcdf, (file, f"{group.rstrip('/')}/{value.name}", value.mask, value.scale)
    if is_a(value, "zarr", "Array") and hasattr(value.store, "fs") and not zarr_folder(value):
        from ._remote_zarr import doubting

        return doubting, (value.store.fs, value.store.path, value.path, value.metadata)
    if isinstance(value, np.ndarray) and (whole := _whole_map(value)) is not None:
        start = whole.offset + value.ctypes.data - whole.ctypes.data
        place = (value.shape, value.dtype, start, value.strides)
        return _mapped, (_held(str(whole.filename)), *place)
    return NotImplemented


def _whole_map(array: Any) -> Any:
    """The read-only map of a file that a plain array is a view of."""
    if type(array) not in (np.ndarray, np.memmap):
        return None
    while isinstance(array.base, np.ndarray):
        array = array.base
    is_map = isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap)
    if is_map and (array.mode != "r" or not array.filename):
        raise pickle.PicklingError("it is a map that may differ from its file")
    return array if is_map else None


def file_of_h5py(dataset: Any) -> str:
    file = dataset.file
    if file.driver != "sec2" or file.mode != "r" or not dataset.name:
        raise pickle.PicklingError("its file is not one that is open only for reading")
    # Behind a link to another file, its name may be that of another dataset there.
    if file.get(dataset.name) != dataset:
        raise pickle.PicklingError("its name does not lead to it")
    return _held(os.readlink(f"/proc/self/fd/{file.id.get_vfd_handle()}"))


def _held(path: str) -> str:
    """A library may name a file that it has only in memory, or one that has been replaced."""
    if open_files().get(real := os.path.realpath(path)) != os.O_RDONLY or not os.path.exists(real):
        raise pickle.PicklingError(f"{path} is not open for reading")
    return real


def open_files() -> dict[str, int]:
    """Those of this process, each with the widest access. A replaced one ends in " (deleted)"."""
    found: dict[str, int] = {}
    for link in glob.glob("/proc/self/fd/*"):
        with suppress(OSError):
            path, may_write = os.readlink(link), os.lstat(link).st_mode & 0o200
            found[path] = max(found.get(path, 0), os.O_RDWR if may_write else os.O_RDONLY)
    return found


class OpenFiles:
    def __init__(self) -> None:
        self._held, self._of_netcdf4 = open_files(), dict[str, list[int]]()

    def is_as_stored(self, path: str, manager: Any = None) -> bool:
        """Whether another reader of the path finds what this process does, or xarray's manager."""
        real = os.path.realpath(path)
        if self._held.get(real) == os.O_RDWR or f"{real} (deleted)" in self._held:
            return False
        # It may hold a file that has been moved aside, or that a link led to earlier.
        file: Any = None if manager is None else manager._cache.get(manager._key)
        if is_a(file, "h5netcdf", "File"):
            hdf5 = file._h5file
            descriptors = [hdf5.id.get_vfd_handle()] if hdf5.driver == "sec2" else []
        elif is_a(file, "netCDF4", "Dataset") and file.disk_format == "HDF5":
            if path not in self._of_netcdf4:
                self._of_netcdf4 = _descriptors_of_netcdf4()
            descriptors = self._of_netcdf4.get(path, [])
        elif is_a(file, "netCDF4", "Dataset"):
            return self._classic_balance.get(real) == 0
        elif is_a(file, "scipy.io", "netcdf_file"):
            descriptors = [file.fp.fileno()]
        else:
            return True
        return bool(descriptors) and all(os.path.samefile(it, path) for it in descriptors)

    @cached_property
    def _classic_balance(self) -> dict[str, int]:
        """For each file, its descriptors less the times that netCDF has its name open.

        The library does not tell a classic file's descriptor, but each opening holds one.
        """
        balance, library = Counter[str](), _libraries_of_netcdf4()
        for link in glob.glob("/proc/self/fd/*"):
            with suppress(OSError):
                balance[os.readlink(link)] += 1
        name = ctypes.create_string_buffer(1 << 16)
        with sys.modules["xarray.backends.netCDF4_"].NETCDF4_PYTHON_LOCK:
            # A file gets the lowest number that is free.
            for number in range(1, min(balance.total() + 1024, 1 << 15)):
                if library.nc_inq_path(number << 16, None, name) == 0:
                    balance[os.path.realpath(os.fsdecode(name.value))] -= 1
        return balance


def _descriptors_of_netcdf4() -> dict[str, list[int]]:
    """By the names that the files were opened with. Only its libhdf5 tells them."""
    library, found = _libraries_of_netcdf4(), dict[str, list[int]]()
    all_files, only_files, default = ctypes.c_int64(31), 1, ctypes.c_int64(0)
    with sys.modules["xarray.backends.netCDF4_"].NETCDF4_PYTHON_LOCK:
        ids = (ctypes.c_int64 * max(library.H5Fget_obj_count(all_files, only_files), 0))()
        count = library.H5Fget_obj_ids(all_files, only_files, ctypes.c_size_t(len(ids)), ids)
        name, handle = ctypes.create_string_buffer(4096), ctypes.POINTER(ctypes.c_int)()
        for file in map(ctypes.c_int64, ids[: max(count, 0)]):
            if (
                library.H5Fget_name(file, name, ctypes.c_size_t(len(name))) > 0
                and library.H5Fget_vfd_handle(file, default, ctypes.byref(handle)) >= 0
                and handle
            ):
                found.setdefault(os.fsdecode(name.value), []).append(handle[0])
    return found


@cache
def _libraries_of_netcdf4() -> ctypes.PyDLL:
    return ctypes.PyDLL(sys.modules["netCDF4._netCDF4"].__file__)


def _in_hdf5(file: str, library: str, name: str) -> Any:
    if library == "h5py":
        # The caller may have imported it for its filters.
        with suppress(ImportError):
            importlib.import_module("hdf5plugin")
        return importlib.import_module("h5py").File(file, "r")[name]
    opened = importlib.import_module(library).File(file, "r")
    variable = opened[name]
    # It has only a weak reference to its file.
    variable.kept_file = opened
    return variable


def _in_netcdf(file: str, name: str, masks: bool, scales: bool) -> Any:
    variable = importlib.import_module("netCDF4").Dataset(file)[name]
    variable.set_auto_mask(masks)
    variable.set_auto_scale(scales)
    return variable


def _mapped(file: str, shape: Any, dtype: Any, start: int, strides: Any) -> Any:
    with open(file, "rb") as opened:
        memory = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    _maps.add(memory)
    return np.ndarray(shape, dtype, memory, start, strides)


def release_pages() -> None:
    """What has been read of a map would count against the bound on memory."""
    for memory in _maps:
        memory.madvise(mmap.MADV_DONTNEED)
