"""Keeps `overwrite` and `update` from replacing a file that one of the job's arrays is read from.

The engine checks the files that it reads itself, but a lazy array may read others. No one
sign gives away every source, so there are three: what the objects hold, what this process has open,
and what is read while an array is copied or looked through.
"""

import ctypes
import gc
import glob
import inspect
import io
import mmap
import os
import re
import struct
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from . import _native
from ._described import is_a
from ._errors import Error, RefusedError
from ._lists import listed_names
from ._stored_names import zarr_folder

_IN_ACCESS, _IN_OPEN, _IN_OVERFLOW, _IN_FOLDER = 0x1, 0x20, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
_LEAVES = (int, float, bytes, np.generic, type, ModuleType, CodeType, FrameType)
# Their objects lead to all that the process has.
_SHARED = ("asyncio", "distributed", "logging", "threading")


def replaces(options: dict[str, Any]) -> bool:
    """Whether the job may replace what is at its output."""
    names = ("overwrite", "update", "follow")
    return any(options.get(name) or options.get(f"sw_{name}") for name in names)


class Guard:
    """Without such an option, or without anything to replace, it does nothing."""

    def __init__(
        self, output: str | None, input: object, options: dict[str, Any], comm: Any
    ) -> None:
        self._is_on = bool(output and replaces(options))
        self._comm, self._output = comm, output
        self._outputs: list[str] = []
        if output and self._is_on and (comm is None or comm.rank == 0):
            self._outputs = _of_each(output, input) if options.get("each") else [output]
        bases = [it for path in self._outputs for it in (path.rstrip("/"), os.path.realpath(path))]
        places = {os.path.realpath(base + end) for base in bases for end in ("", ".shards")}
        self._places = sorted(place for place in places if os.path.exists(place))
        self._identities = {_identity(place) for place in self._places}
        self.is_watching = bool(self._places)

    def check(self, *values: object) -> None:
        """Refuses if any of these objects, or an array in one, leads to what would be replaced."""
        if self._is_on:
            self._refuse_if(self._places and self._held_by(values))

    @contextmanager
    def watching(self, array: object) -> Iterator[None]:
        """Refuses if what would be replaced is read meanwhile, by whatever library or process."""
        if not self._is_on or isinstance(array, np.ndarray):
            yield
            return
        if self._comm is not None:
            # Another rank may still be looking at the old results.
            self._comm.allgather(None)
        folders = (folder for place in self._places for folder, _, _ in os.walk(place))
        with _reads_of([*filter(os.path.isfile, self._places), *folders]) as first_read:
            yield
            self._refuse_if(first_read())

    def _refuse_if(self, path: object) -> None:
        if path := (path if self._comm is None else self._comm.bcast(path)):
            raise RefusedError(
                f"the output {self._output} would replace {path}, which an array of the job is "
                "read from. Choose another output, or if that is not so, remove this one first"
            )

    def _is_replaced(self, path: str) -> bool:
        if (identity := _identity(path)) is None:
            return False
        real = os.path.realpath(path)
        return identity in self._identities or any(real.startswith(f"{it}/") for it in self._places)

    def _held_by(self, values: Iterable[object]) -> str | None:
        @cache
        def mapped() -> list[tuple[range, str]]:
            is_replaced = cache(self._is_replaced)
            return [it for it in _mapped_files() if is_replaced(it[1])]

        has_lazy_array = False
        for value, is_in_array in _reachable(values):
            has_lazy_array |= is_in_array
            paths = list(_paths_of(value, is_in_array))
            if _may_be_mapped(value):
                paths += [path for addresses, path in mapped() if _address(value) in addresses]
            if path := next(filter(self._is_replaced, paths), None):
                return path
        # Old results are often still open in a notebook, so that alone says nothing about them.
        if has_lazy_array and not all(map(_is_output_or_new, self._outputs)):
            in_use = [*glob.glob("/proc/self/fd/*"), *(path for _, path in mapped())]
            return next(map(os.path.realpath, filter(self._is_replaced, in_use)), None)
        return None


def _of_each(output: str, pattern: Any) -> list[str]:
    """The outputs that are there, and are named after one of the pattern's or list's files."""
    if names := listed_names(pattern):
        files = [it if os.path.exists(it) else it.partition("::")[0] for it in names]
    else:
        files = glob.glob(os.fsdecode(pattern).partition("::")[0], recursive=True)
    stems = {PurePath(file).stem for file in files}

    def is_of_an_input(stem: str) -> bool:
        # The names that a dataset's wildcards have matched follow the file's stem.
        return not stems.isdisjoint(accumulate(stem.split("_"), "{}_{}".format))

    parts = re.split(r"\{[^}]*\}", output.rstrip("/"))
    form = re.compile("(.*)".join(map(re.escape, parts)))
    matches = map(form.fullmatch, glob.glob("*".join(map(glob.escape, parts))))
    return [it[0] for it in matches if it and all(map(is_of_an_input, it.groups()))]


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        found = os.stat(path)
        return found.st_dev, found.st_ino
    return None


def _is_output_or_new(path: Any) -> bool:
    with suppress(Error):
        return not os.path.exists(path) or bool(_native.Results(path))
    return False


def _mapped_files() -> Iterator[tuple[range, str]]:
    with open("/proc/self/maps", errors="surrogateescape") as lines:
        for line in lines:
            if match := re.fullmatch(r"(\w+)-(\w+) [^/]*(/.*)\n", line):
                yield range(int(match[1], 16), int(match[2], 16)), match[3]


def _may_be_mapped(value: object) -> bool:
    """An array that owns its memory, or is a view of one that does, is in no file."""
    if not isinstance(value, np.ndarray):
        return isinstance(value, mmap.mmap)
    while isinstance(value.base, np.ndarray):
        value = value.base
    return not value.flags.owndata


def _address(memory: Any) -> int:
    with suppress(ValueError):
        array = memory if isinstance(memory, np.ndarray) else np.frombuffer(memory, np.uint8)
        return int(array.ctypes.data)
    return 0


def _reachable(values: Iterable[object]) -> Iterator[tuple[Any, bool]]:
    """Every object that these hold, and whether it is part of an array that is not NumPy's."""
    # An object is kept once it was seen, so that its id is not used again.
    seen: dict[tuple[int, bool], object] = {}
    waiting = [(value, False) for value in values]
    while waiting:
        value, is_in_array = waiting.pop()
        if issubclass(type(value), _LEAVES) or (id(value), is_in_array) in seen or _is_gone(value):
            continue
        seen[id(value), is_in_array] = value
        is_in_array = is_in_array or _is_lazy_array(value)
        yield value, is_in_array
        waiting += [(part, is_in_array) for part in _parts_of(value)]


def _is_gone(value: object) -> bool:
    """A weak proxy raises at any question, once its object has been collected."""
    try:
        return type(value) in weakref.ProxyTypes and not value.__class__
    except ReferenceError:
        return True


def _is_lazy_array(value: object) -> bool:
    if type(value).__module__ == "builtins" or isinstance(value, np.ndarray | np.dtype):
        return False
    has_shape = inspect.getattr_static(value, "shape", None) is not None
    return has_shape or is_a(value, "xarray", "Dataset")


def _parts_of(value: Any) -> Iterable[object]:
    module = str(type(value).__module__)
    if isinstance(value, FunctionType):
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    # A compiled function holds numba's tables, which lead to all that was ever compiled.
    if module.startswith("numba.") and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    # Results and Zarr arrays name their own place exactly, and hold the names of others too.
    if module.startswith(_SHARED) or module.startswith("shardwise._result"):
        return []
    if is_a(value, "zarr", "Array", "Group") and zarr_folder(value):
        return []
    if is_a(value, "xarray.backends", "CachingFileManager"):
        # Its other members are tables of all the files that xarray has open.
        return [getattr(value, "_args", None)]
    parts = gc.get_referents(value)
    # Attributes may mention any file.
    attributes = getattr(value, "_attrs", None) if module.startswith("xarray.core") else None
    return [part for part in parts if part is not attributes]


def _paths_of(value: Any, is_in_array: bool) -> Iterator[str]:
    """The files that an object itself tells of. One that is closed or in memory tells of none."""
    with suppress(AttributeError, OSError, RuntimeError, TypeError, ValueError):
        if isinstance(value, str | os.PathLike):
            if is_in_array:
                yield os.fsdecode(value).removeprefix("file://").partition("::")[0]
        elif isinstance(value, io.FileIO):
            yield os.readlink(f"/proc/self/fd/{value.fileno()}")
        elif is_a(value, "h5py", "HLObject"):
            if value.file.driver == "sec2":
                yield os.readlink(f"/proc/self/fd/{value.file.id.get_vfd_handle()}")
            else:
                yield value.file.filename
        elif is_a(value, "netCDF4", "Dataset"):
            yield from getattr(value, "_files", None) or [value.filepath()]
        elif is_a(value, "zarr", "Array", "Group"):
            if folder := zarr_folder(value):
                yield os.path.join(folder, value.path)
        elif is_a(value, "shardwise._result_arrays", "ResultArray"):
            yield os.fspath(value._result.path)


@contextmanager
def _reads_of(paths: list[str]) -> Iterator[Callable[[], str | None]]:
    """Gives a function that names the first of these files or folders to have been read since."""
    libc = ctypes.CDLL(None)
    # Where inotify has run out, the other two signs remain.
    events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if paths else -1
    if events < 0:
        yield lambda: None
        return
    watched = {
        libc.inotify_add_watch(events, os.fsencode(it), _IN_ACCESS | _IN_OPEN): it for it in paths
    }

    def first_read() -> str | None:
        with suppress(BlockingIOError):
            while news := os.read(events, 1 << 16):
                while news:
                    watch, kind, _, name_bytes = _EVENT.unpack_from(news)
                    if kind & (_IN_ACCESS | _IN_OPEN | _IN_OVERFLOW) and not kind & _IN_FOLDER:
                        return watched.get(watch, paths[0])
                    news = news[_EVENT.size + name_bytes :]
        return None

    try:
        yield first_read
    finally:
        os.close(events)
