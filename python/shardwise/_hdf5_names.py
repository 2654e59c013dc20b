"""The names by which the engine finds what an h5py object holds.

Behind an external link, h5py's `file` is the link's target, and `name` is a path in either file.
Nothing says which file had the link, though that one has the pixel mask and the axes.
"""

import glob
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from ._errors import InputError


def own_name(member: Any) -> str | None:
    """Its name in the file that holds it, or `None` if the engine could not read it there."""
    if not member:
        raise InputError("this h5py object's file is closed")
    file = _path_of(member.file)
    if file is None or member.name is None:
        return None
    if member.file.mode != "r":
        raise InputError(
            f"{member.file.filename} is open for writing, so some values may not be in it yet; "
            "close it and give its path, or open it with mode 'r'"
        )
    path = _own_path(member)
    return file if path == "/" else path and f"{file}::{path}"


def declaring_name(member: Any) -> str | None:
    """As `own_name`, but through the Dectris master or the open NeXus file that links to it."""
    h5py = sys.modules["h5py"]
    # Asking for a member's file opens that, so the list must come first.
    held = h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP)
    name = own_name(member)
    if name is None or not isinstance(member, h5py.Dataset):
        return name
    files = [h5py.File(h5py.h5i.get_file_id(it)) for it in held if it.valid]
    # A dataset that was taken straight from its own file has come through no link.
    if member.file.id.id in [it.id.id for it in files]:
        files = []
    with ExitStack() as stack:
        found = _links_to(member, files) or _links_to(member, _masters_beside(member, stack))
    if len(found) > 1:
        names = " and ".join(sorted(found))
        raise InputError(
            f"this h5py dataset is both {names}, which may declare different masks and axes; "
            "give one of these names in its place"
        )
    return found[0] if found else name


def _path_of(file: Any) -> str | None:
    """`None` for a file that is in memory, or was removed or replaced since it was opened."""
    if file.driver != "sec2":
        return None
    # Its own name may be relative to a folder that is no longer the working one.
    handle = f"/proc/self/fd/{file.id.get_vfd_handle()}"
    path = os.readlink(handle)
    return path if os.path.exists(path) and os.path.samefile(path, handle) else None


def _leads_to(member: Any, file: Any, path: str) -> bool:
    with suppress(KeyError, OSError, RuntimeError, ValueError):
        return bool(file[path].id == member.id)
    return False


def _own_path(member: Any) -> str | None:
    is_own = _leads_to(member, member.file, member.name)
    path: str | None = member.name if is_own else member.file[member.ref].name
    return path


def _masters_beside(dataset: Any, stack: ExitStack) -> Iterator[Any]:
    """Python closes a master as soon as nothing names it, as in `h5py.File(master)[path]`."""
    folder, name = os.path.split(_path_of(dataset.file) or "")
    for master in glob.glob("*master.*", root_dir=folder):
        if master != name and name.startswith(master.rpartition("master")[0].rstrip("_")):
            with suppress(OSError):
                yield stack.enter_context(sys.modules["h5py"].File(f"{folder}/{master}", "r"))


def _links_to(dataset: Any, files: Any) -> list[str]:
    """One name for each NeXus entry of `files` that links to the dataset."""
    found = {}
    for file in files:
        name = _path_of(file)
        if name is None or file.mode != "r" or file.id.fileno == dataset.id.fileno:
            continue
        for entry in _entries(file):
            paths = [it for it in _candidates(dataset, entry) if _leads_to(dataset, file, it)]
            # A soft link leaves its path as the dataset's name. Else NXdata has the most to say.
            paths.sort(key=lambda it: (it != dataset.name, not _is_in_nxdata(file, it), it))
            if paths:
                found[name, entry.name] = f"{name}::{paths[0]}"
    return list(found.values())


def _entries(file: Any) -> Iterator[Any]:
    h5py = sys.modules["h5py"]
    for name in file:
        if isinstance(file.get(name, getlink=True), h5py.HardLink):
            entry = file[name]
            is_entry = name == "entry" or "NX_class" in entry.attrs
            if isinstance(entry, h5py.Group) and (is_entry or "instrument" in entry):
                yield entry


def _candidates(dataset: Any, entry: Any) -> list[str]:
    """The paths in an entry that may lead to the dataset. No other file is opened to find them."""
    h5py, own = sys.modules["h5py"], _own_path(dataset) or ""
    paths = [dataset.name] if dataset.name.startswith(f"{entry.name}/") else []

    def note(name: bytes, link: Any) -> None:
        if link.type != h5py.h5l.TYPE_EXTERNAL:
            return
        file, target = (os.fsdecode(it) for it in entry.id.links.get_val(name))
        if os.path.basename(file) == os.path.basename(dataset.file.filename):
            # The link may be to a group above the dataset.
            group = f"/{target.strip('/')}".rstrip("/")
            rest = own.removeprefix(group) if own.startswith(f"{group}/") else ""
            paths.append(f"{entry.name}/{os.fsdecode(name)}{rest}")

    entry.id.links.visit(note, info=True)
    return paths


def _is_in_nxdata(file: Any, path: str) -> bool:
    return file[os.path.dirname(path)].attrs.get("NX_class") in ("NXdata", b"NXdata")
