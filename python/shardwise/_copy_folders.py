"""Where the copies of a job's arrays lie while it runs: in shared memory, or beside the output."""

import ctypes
import fcntl
import glob
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from . import _native

# The engine knows an array in memory by this start of its folder's name.
_IN_MEMORY = "shardwise-in-memory-"
_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1


class CopyFolder(ExitStack):
    """It is locked while in use, so that one which a killed run has left can be removed."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path

    def make(self) -> None:
        for old in glob.glob(f"{glob.escape(self._prefix())}*/lock"):
            with suppress(OSError), open(old, "r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(os.path.dirname(old))
        os.mkdir(self.path, 0o700)
        self.callback(shutil.rmtree, self.path, ignore_errors=True)
        lock = self.enter_context(open(os.path.join(self.path, "unlocked"), "w+b"))
        # Where there are no locks, the folder is never taken for a leftover.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, os.path.join(self.path, "lock"))

    def _prefix(self) -> str:
        return self.path.rpartition("-")[0] + "-"

    def create(self, path: str | Path) -> BinaryIO:
        """An empty file, which may be renamed within the folder."""
        return open(path, "w+b")

    def make_room(self, file: BinaryIO, size: int) -> None:
        """Prepares one of its files for so many bytes, which are about to be written."""


class KeptFolder(CopyFolder):
    """For a queued job, which outlives the call."""

    def make(self) -> None:
        os.makedirs(self.path, 0o700, exist_ok=True)
        shutil.rmtree(os.path.join(self.path, "draft.zarr"), ignore_errors=True)


class MemoryFolder(CopyFolder):
    """Its files are links to memory that has no name, and so ends with this process.

    The links take no room, so it does not matter how small /dev/shm is.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._files: dict[str, int] = {}
        self.callback(self._free, kept=set())

    def make(self) -> None:
        remove_at_end(super()._prefix(), os.getpid())
        super().make()

    def _prefix(self) -> str:
        return os.path.join(os.path.dirname(self.path), _IN_MEMORY)

    def create(self, path: str | Path) -> BinaryIO:
        if not os.path.islink(path):
            descriptor = memory_file("shardwise-array")
            self._files[target := public_name(descriptor)] = descriptor
            os.symlink(target, path)
        return open(path, "w+b")

    def make_room(self, file: BinaryIO, size: int) -> None:
        _native.reserve_huge_pages(file.fileno(), file.tell(), size)

    def settle(self) -> int:
        """Frees the files that were replaced or removed, and returns the bytes of the others."""
        self._free(set(_links_below(self.path)))
        return sum(os.fstat(it).st_size for it in self._files.values())

    def _free(self, kept: set[str]) -> None:
        for name in self._files.keys() - kept:
            descriptor = self._files.pop(name)
            # A worker or a forked child may still have it open.
            os.ftruncate(descriptor, 0)
            os.close(descriptor)


def _links_below(folder: str) -> Iterator[str]:
    """Where each leads."""
    for entry in list(os.scandir(folder)):
        if entry.is_symlink():
            yield os.readlink(entry)
        elif entry.is_dir():
            yield from _links_below(entry.path)


def memory_file(name: str) -> int:
    """Opens a new file in memory. Conda's Pythons are built without `os.memfd_create`."""
    descriptor: int = _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def public_name(descriptor: int) -> str:
    """By it, any process of this user on this node can open the file."""
    return f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}"


def new_path_beside(output: str | None) -> str:
    beside = output or os.path.join(tempfile.gettempdir(), "shardwise")
    return os.path.abspath(f"{beside.rstrip('/')}.arrays-{_random_word()}")


def new_path_in_memory() -> str:
    parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
    return os.path.join(parent, f"{_IN_MEMORY}{word_of_process(os.getpid())}-{_random_word()}")


def memory_domain() -> tuple[object, ...]:
    """Is the same in processes that can share a `MemoryFolder`."""
    names = ["/proc/self/ns/mnt", "/proc/self/ns/pid", "/proc/self/ns/user"]
    boot = Path("/proc/sys/kernel/random/boot_id")
    spaces = [os.readlink(name) for name in names if os.path.lexists(name)]
    return boot.read_text() if boot.exists() else os.uname().nodename, *spaces


def is_in_memory(device: int) -> bool:
    """Whether that is a file system with no disk."""
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        own = f" {os.major(device)}:{os.minor(device)} "
        return any(own in it and (" - tmpfs " in it or " - ramfs " in it) for it in mounts)


def _random_word() -> str:
    return os.urandom(4).hex()


@cache
def word_of_process(process: int) -> str:
    return f"{process}-{_random_word()}"


@cache
def remove_at_end(prefix: str, process: int) -> None:
    """A shell waits for the end of a pipe, which not even a kill of the whole group prevents."""
    # Workers may go on writing for a moment.
    removal = 'for _ in 1 2 3 4 5; do rm -rf -- "$0"* && break; sleep 1; done'
    script = f"exec 3<&0; (read line <&3; {removal}) &"
    end, _never_closed = os.pipe()
    # Without a shell, it is left to the next run.
    with suppress(OSError), open(end, "rb") as pipe:
        subprocess.run(
            ["/bin/sh", "-c", script, prefix],
            stdin=pipe,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            start_new_session=True,
            check=False,
        )
