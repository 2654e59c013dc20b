"""Worker processes, which stay warm between calls.

A call takes a set of them for itself, so calls on several threads share none. The caller runs no
thread for them, which would make its forks unsafe: a worker ends by itself when it has been idle.
"""

import array
import atexit
import json
import os
import re
import socket
import struct
import subprocess
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from . import _native
from ._interpreters import command, environment, starting_workers

IDLE_SECONDS = 300.0
# A rank and the number of ranks, which come with each batch of an order's descriptors.
PLACE = struct.Struct("II")
# The system passes at most 253 in a message.
MOST_DESCRIPTORS = 250
# How long a worker gets to run its exit handlers.
_EXIT_GRACE = 5.0
_INHERITED = re.compile(rb"^(?:Umask|Uid|Gid|Groups|Cpus_allowed|Mems_allowed):.*", re.MULTILINE)


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """They block, whatever default time-out the program has set."""
    pair = socket.socketpair()
    for it in pair:
        it.setblocking(True)
    return pair


class WorkerProcess:
    """With `awaits_hook` it imports what any hook needs, before its first order."""

    def __init__(self, inheritance: object, streams: list[int], awaits_hook: bool = False) -> None:
        self.inheritance = inheritance
        self.is_warm = False
        self.socket, theirs = socket_pair()
        with theirs, starting_workers():
            self.process = subprocess.Popen(
                [*command("_worker"), str(IDLE_SECONDS), json.dumps(awaits_hook)],
                stdin=theirs.fileno(),
                stdout=streams[0],
                stderr=streams[1],
            )
        _all.add(self)

    def send(self, rank: int, size: int, descriptors: list[int]) -> None:
        """If the worker has ended, its socket will show that."""
        with suppress(ConnectionError):
            for start in range(0, len(descriptors), MOST_DESCRIPTORS):
                batch = array.array("i", descriptors[start : start + MOST_DESCRIPTORS])
                rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, batch
                self.socket.sendmsg([PLACE.pack(rank, size)], [rights], socket.MSG_NOSIGNAL)


_all: weakref.WeakSet[WorkerProcess] = weakref.WeakSet()
# Each set is only ever popped or appended whole, which needs no lock.
_idle: list[list[WorkerProcess]] = []


@contextmanager
def own_streams() -> Iterator[list[int]]:
    """Standard output and error. A program without them has other files under their numbers."""
    with open(os.devnull, "wb", buffering=0) as nowhere:
        yield [it if _is_inherited(it) else nowhere.fileno() for it in (1, 2)]


def _is_inherited(descriptor: int) -> bool:
    with suppress(OSError):
        return os.get_inheritable(descriptor)
    return False


def start_ahead(count: int | None) -> None:
    """Starts workers for a hook that is still being prepared, unless some are waiting."""
    if _idle or count is not None and count < 1:
        return
    inheritance, workers = _inheritance(), list[WorkerProcess]()
    try:
        # `take` will meet the same error, and report it.
        with suppress(OSError), own_streams() as streams:
            for _ in range(count or _native.cores()):
                workers.append(WorkerProcess(inheritance, streams, awaits_hook=True))
    finally:
        _idle.append(workers)


def take(count: int, streams: list[int], may_be_warm: bool) -> list[WorkerProcess]:
    """The set that was used last, brought to this size. New workers print to `streams`."""
    inheritance, found = _inheritance(), _pop_idle() or []
    fit = [it for it in found if it.inheritance == inheritance and it.process.poll() is None]
    workers = fit[:count] if may_be_warm else []
    try:
        end([it for it in found if it not in workers])
        while len(workers) < count:
            workers.append(WorkerProcess(inheritance, streams))
    except BaseException:
        kill(workers)
        raise
    return workers


def give_back(workers: list[WorkerProcess]) -> None:
    for worker in workers:
        worker.is_warm = True
    _idle.append(workers)


def end_workers() -> None:
    """Ends the worker processes that are waiting for another call of `map` or `run`.

    They also end by themselves, after five minutes without a call or when this process ends.
    """
    while (workers := _pop_idle()) is not None:
        end(workers)


def end(workers: list[WorkerProcess]) -> None:
    """Lets idle workers exit in order, if they have run anything."""
    try:
        used = [it for it in workers if it.is_warm]
        for worker in used:
            with suppress(OSError):
                worker.socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _EXIT_GRACE
        for worker in used:
            with suppress(OSError, subprocess.TimeoutExpired):
                # Its socket tells of its end at once, where `wait` sleeps ever longer.
                worker.socket.settimeout(max(deadline - time.monotonic(), 0))
                worker.socket.recv(1)
                worker.process.wait(deadline - time.monotonic())
    finally:
        kill(workers)


def kill(workers: list[WorkerProcess]) -> None:
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.wait()
        worker.socket.close()


def _pop_idle() -> list[WorkerProcess] | None:
    with suppress(IndexError):
        return _idle.pop()
    return None


def _inheritance() -> object:
    """What a process gets as it starts. Libraries read much of it only once, as they load."""
    status, limits, groups = map(_about_this_thread, ("status", "limits", "cgroup"))
    return sys.executable, environment(), _INHERITED.findall(status), limits, groups


def _about_this_thread(name: str) -> bytes:
    with suppress(OSError), open(f"/proc/thread-self/{name}", "rb", buffering=0) as file:
        return file.readall()
    return b""


def _forget_workers() -> None:
    """A forked child starts its own."""
    for worker in list(_all):
        worker.socket.close()
        worker.process.returncode = 0
    _all.clear()
    _idle.clear()


os.register_at_fork(after_in_child=_forget_workers)
atexit.register(end_workers)
