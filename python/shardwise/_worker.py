"""A worker process: one rank of one attempt at a job, and then of the next."""

import faulthandler
import gc
import json
import os
import select
import socket
import stat
import sys
import warnings
from contextlib import suppress
from typing import Any

from . import _errors, _native, _pool
from ._interpreters import SYSTEM_FOLDERS, become_worker
from ._lazy_reads import reading

# An order's own descriptors come before the sockets to other ranks: a pipe to close at the end,
# its text, the working folder, and standard output and error.
_OWN_DESCRIPTORS = 5
# Memory that is not worth the time that it takes to give back.
_SLACK = 6 << 20
# A worker that holds more than its imports can explain has been left with a hook's data.
_MOST_BYTES, _MOST_BYTES_PER_MODULE = 128 << 20, 128 << 10


def main() -> None:
    become_worker()
    awaits_hook, idle_seconds = json.loads(sys.argv.pop()), float(sys.argv.pop())
    worker = Worker()
    if awaits_hook:
        _import_for_hooks()
    worker.serve(idle_seconds)


def _import_for_hooks() -> None:
    """The caller has seen any warning, and loading the hook will meet any error again."""
    gc.disable()
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        from . import _hook, _shipping  # noqa: F401


class Worker:
    def __init__(self) -> None:
        self._caller = socket.socket(fileno=os.dup(0))
        _native.report_to(os.dup(0))
        self._nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(self._nowhere, 0)
        # The engine's handler goes on top of this one, so it stays, and only its file changes.
        self._crashes = os.dup(self._nowhere)
        faulthandler.enable(self._crashes, all_threads=False)
        self._own_files = _open_files()
        self._frozen_modules = self._trimmed_bytes = 0

    def serve(self, idle_seconds: float) -> None:
        orders = select.poll()
        orders.register(self._caller, select.POLLIN)
        while orders.poll(1000 * idle_seconds) and (order := self._receive()):
            place, (working, *descriptors) = order
            if not self._work(place, descriptors) or not self._has_closed_files():
                return
            for descriptor in (1, 2, self._crashes):
                os.dup2(self._nowhere, descriptor, inheritable=descriptor <= 2)
            os.chdir("/")
            self._tell(idle=True)
            os.close(working)
            # A script that ends now should not have to wait for a long collection.
            is_long = len(sys.modules) != self._frozen_modules
            is_over = is_long and orders.poll(50) and not self._caller.recv(1, socket.MSG_PEEK)
            if is_over or not self._has_freed_memory():
                break
        # No file waits to be closed, so the exit need not look for garbage among all the imports.
        gc.freeze()

    def _tell(self, **event: object) -> None:
        try:
            self._caller.sendall(json.dumps(event).encode() + b"\n")
        except ConnectionError:
            # The caller has died before this process could arrange to end with it.
            os._exit(1)

    def _receive(self) -> tuple[tuple[int, int], list[int]] | None:
        """The rank, the number of ranks, and the descriptors. `None` after the last order."""
        descriptors: list[int] = []
        while True:
            place, batch, _, _ = socket.recv_fds(
                self._caller, _pool.PLACE.size, _pool.MOST_DESCRIPTORS
            )
            if not batch:
                return None
            for descriptor in batch:
                os.set_inheritable(descriptor, False)
            descriptors += batch
            rank, size = _pool.PLACE.unpack(place)
            if len(descriptors) == _OWN_DESCRIPTORS + (1 if rank else size - 1):
                return (rank, size), descriptors

    def _work(self, place: tuple[int, int], descriptors: list[int]) -> bool:
        """`False` if it could not begin."""
        text, folder, output, errors, *peers = descriptors
        os.fchdir(folder)
        os.dup2(output, 1)
        os.dup2(errors, 2)
        # It is opened anew, since all workers share the offset of the descriptor.
        with open(f"/proc/self/fd/{text}", "rb") as file:
            for descriptor in (text, folder, output, errors):
                os.close(descriptor)
            order = json.loads(file.readline())
            arrays: list[Any] = []
            if (hooks := self._load(file.read(), arrays)) is None:
                return False
        for trial in filter(None, (getattr(hook.process, "trial", None) for hook in hooks)):
            trial.fatal, trial.announce = order["fatal"], lambda at: self._tell(trial=at)
        if order["shows_crashes"]:
            os.dup2(self._caller.fileno(), self._crashes, inheritable=False)
        _native.name_flags(order["names_flags"])
        spec = _native.Spec(order["spec"])
        with reading(arrays):
            _native.Commands(hooks).work(spec, place, peers, order["earlier"])
        return True

    def _load(self, payload: bytes, arrays: list[Any]) -> list[Any] | None:
        # What the imports make stays, so collecting during them and later only costs time.
        gc.disable()
        try:
            hooks = []
            if payload:
                from ._shipping import unpack

                hooks = unpack(payload, arrays)
        except _errors.Error as error:
            self._tell(broken=str(error))
            return None
        except BaseException as error:
            self._tell(broken=f"a worker cannot load the hook: {_errors.brief(error)}")
            return None
        if len(sys.modules) != self._frozen_modules:
            gc.freeze()
        gc.enable()
        self._tell(loaded=True)
        return hooks

    def _has_closed_files(self) -> bool:
        """A file that a hook keeps open may be locked or unflushed until the worker ends."""
        _pool.end_workers()
        _errors.raised.clear()
        if own_modules := sys.modules.get(f"{__package__}._own_modules"):
            own_modules.let_go_of_shared_arrays()
        _native.flush_c_streams()
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        if _open_files() <= self._own_files:
            return True
        self._collect()
        return _open_files() <= self._own_files

    def _has_freed_memory(self) -> bool:
        self._collect()
        if (held := _private_bytes()) > self._trimmed_bytes + _SLACK:
            _native.return_freed_memory()
            self._trimmed_bytes = held = _private_bytes()
        # The next job's peak is to be its own.
        with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
            file.write(b"5")
        return held <= _MOST_BYTES + _MOST_BYTES_PER_MODULE * len(sys.modules)

    def _collect(self) -> None:
        """After imports it looks at all objects, and otherwise only at those that are newer."""
        if len(sys.modules) == self._frozen_modules:
            gc.collect()
            return
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        self._frozen_modules = len(sys.modules)


def _open_files() -> set[str]:
    """Without devices, pipes and sockets, or the fonts and tables of installed libraries."""
    files = set()
    for name in set(os.listdir("/proc/self/fd")) - {"0", "1", "2"}:
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(int(name)).st_mode):
                path = os.readlink(f"/proc/self/fd/{name}")
                if path.startswith("/") and not path.startswith(SYSTEM_FOLDERS):
                    files.add(path)
    # A library's copy of standard error is no file of the job.
    with suppress(OSError):
        files.discard(os.readlink("/proc/self/fd/2"))
    return files


def _private_bytes() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, shared, *_ = map(int, file.readall().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
