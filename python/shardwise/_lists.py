"""A list of files as an input, which the engine gets in a file of its own."""

import os
from functools import cache
from typing import Any

from . import _native
from ._copy_folders import CopyFolder, MemoryFolder, new_path_in_memory
from ._errors import UsageError

_BY_INDEX = "[...]"


def listed_names(array: Any) -> list[str] | None:
    """`None` for anything but a list of names."""
    if not isinstance(array, list | tuple):
        return None
    if not array:
        raise UsageError("the list is empty; if it comes from glob, no file matches")
    # A long list of numbers is not gone through.
    if not isinstance(array[0], str | os.PathLike):
        return None
    for item in array:
        if not isinstance(item, str | os.PathLike) or not os.fspath(item) or "\0" in str(item):
            raise UsageError(f"a list of files has only their names, and not {item!r:.80}")
    return [os.fsdecode(item) for item in array]


def save_list(names: list[str], folder: CopyFolder | None) -> str:
    """As `_copies.save`. The file's own name stays the same when the listed ones are moved."""
    is_by_index = all(it.endswith(_BY_INDEX) and not os.path.exists(it) for it in names)
    if is_by_index:
        names = [it.removesuffix(_BY_INDEX) for it in names]
    text = b"\0".join(map(os.fsencode, names))
    bare = os.fsencode("\0".join(os.path.basename(it.partition("::")[0]) for it in names))
    files = "1-file" if len(names) == 1 else f"{len(names)}-files"
    name = f"{_native.digest(text)}/list-of-{files}-{_native.digest(bare)[:8]}.shardwise-list"
    path = os.path.join(folder.path, name) if folder else ""
    # A job may be reading the one that is there.
    if folder and not (os.path.exists(path) and os.path.getsize(path) == len(text)):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with folder.create(path) as file:
            file.write(text)
    return name + _BY_INDEX if is_by_index else name


def lasting_name(names: list[str]) -> str:
    """For a plan, which is made on each rank. The name holds for as long as this process lives."""
    folder = _folder_of_process(os.getpid())
    return os.path.join(folder.path, save_list(names, folder))


@cache
def _folder_of_process(process: int) -> MemoryFolder:
    folder = MemoryFolder(new_path_in_memory())
    folder.make()
    return folder
