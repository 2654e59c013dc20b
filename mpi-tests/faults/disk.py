"""A model of the weakest disk that POSIX allows, fed with journalled calls.

A file's writes are safe once that file is synced, and a folder's names once that folder is.
A power cut keeps any subset of the rest, so later changes may survive without earlier ones.
Only a sector, and a rename inside one folder, are atomic.
"""

import os
import shutil
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random

from .journal import Call, Kind, Outcome

SECTOR = 512
Survives = Callable[[], bool]
Tree = dict[str, "bytes | Tree"]


class File:
    def __init__(self, synced: bytes = b"") -> None:
        self.synced = synced
        self.unsynced: list[Call] = []

    def contents(self, survives: Survives, is_torn: Survives) -> bytes:
        data = bytearray(self.synced)
        for call in (call for call in self.unsynced if survives()):
            end = call.offset + len(call.data)
            data.extend(bytes(max(0, end - len(data))))
            if call.kind == Kind.TRUNCATE:
                del data[end:]
            elif is_torn():
                for sector in range(call.offset - call.offset % SECTOR, end, SECTOR):
                    low, high = max(sector, call.offset), min(sector + SECTOR, end)
                    if survives():
                        data[low:high] = call.data[low - call.offset : high - call.offset]
            else:
                data[call.offset : end] = call.data
        return bytes(data)

    def sync(self) -> None:
        self.synced, self.unsynced = self.contents(lambda: True, lambda: False), []


class Folder:
    def __init__(self) -> None:
        self.synced: dict[str, File | Folder] = {}
        # Each change sets or, with None, removes some names at once.
        self.unsynced: list[dict[str, File | Folder | None]] = []

    def entries(self, survives: Survives = lambda: True) -> dict[str, "File | Folder"]:
        entries: dict[str, File | Folder | None] = dict(self.synced)
        for change in self.unsynced:
            entries.update(change if survives() else {})
        return {name: node for name, node in entries.items() if node is not None}

    def contents(self, survives: Survives, is_torn: Survives) -> Tree:
        entries = self.entries(survives).items()
        return {name: node.contents(survives, is_torn) for name, node in entries}

    def sync(self) -> None:
        self.synced, self.unsynced = self.entries(), []


class Disk:
    """Starts from what is in `path` now, all of it taken as synced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.inodes: dict[int, File | Folder] = {}
        self.root = self._scan(path)

    def _scan(self, path: Path) -> Folder:
        folder = self.inodes[path.stat().st_ino] = Folder()
        for entry in sorted(path.iterdir()):
            node = self.inodes.get(entry.stat().st_ino)
            node = node or (self._scan(entry) if entry.is_dir() else File(entry.read_bytes()))
            folder.synced[entry.name] = self.inodes[entry.stat().st_ino] = node
        return folder

    def _parent(self, path: Path) -> Folder:
        folder = self.root
        for name in path.parent.relative_to(self.path).parts:
            child = folder.entries()[name]
            assert isinstance(child, Folder)
            folder = child
        return folder

    def apply(self, calls: Iterable[Call]) -> None:
        for call in (call for call in calls if call.outcome == Outcome.DONE):
            if call.kind in (Kind.CREATE, Kind.MKDIR):
                self.inodes[call.inode] = File() if call.kind == Kind.CREATE else Folder()
            node, name = self.inodes[call.inode], call.path.name
            match call.kind:
                case Kind.CREATE | Kind.MKDIR:
                    self._parent(call.path).unsynced.append({name: node})
                case Kind.WRITE | Kind.TRUNCATE:
                    assert isinstance(node, File)
                    node.unsynced.append(call)
                case Kind.SYNC:
                    node.sync()
                case Kind.RENAME if call.path.parent == call.target.parent:
                    self._parent(call.path).unsynced.append({name: None, call.target.name: node})
                case _:
                    if call.kind in (Kind.RENAME, Kind.LINK):
                        self._parent(call.target).unsynced.append({call.target.name: node})
                    if call.kind in (Kind.RENAME, Kind.REMOVE):
                        self._parent(call.path).unsynced.append({name: None})

    def tree(self) -> Tree:
        """What a reader sees while the power stays on."""
        return self.root.contents(lambda: True, lambda: False)

    def tree_after_power_cut(self, random: Random, share_kept: float) -> Tree:
        return self.root.contents(
            lambda: random.random() < share_kept, lambda: random.random() < 0.3
        )


def write_tree(path: Path, tree: Tree) -> None:
    """Replaces what is in the folder."""
    path.mkdir(exist_ok=True)
    for entry in path.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    for name, contents in tree.items():
        if isinstance(contents, bytes):
            (path / name).write_bytes(contents)
        else:
            write_tree(path / name, contents)
    pin_times(path)


def pin_times(path: Path) -> None:
    """Derives modification times from contents, so that they outlast a rebuild of the folder."""
    for file in filter(Path.is_file, path.rglob("*")):
        os.utime(file, (0, zlib.crc32(file.read_bytes()) // 4))
