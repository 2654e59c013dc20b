"""One attempt at a job on worker processes, until each is idle again or has ended."""

import json
import os
import select
import selectors
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from . import _pool
from ._copy_folders import memory_file
from ._display import Display
from ._errors import ClusterError, users_frame_in
from ._stops import TICK, Stops

# How long workers get to commit: after an interrupt, for which somebody waits, and otherwise.
_BRIEF_GRACE, _LONG_GRACE = 5.0, 60.0
# For so many milliseconds, the workers' events wait unless the attempt ends.
_UNATTENDED_MS = 20


@dataclass(eq=False)
class _Worker:
    process: subprocess.Popen[bytes]
    socket: socket.socket
    unread: bytes = b""
    frames: str = ""
    ending: Any = None
    # The key and the name of the position that it is trying, and since when.
    trial: tuple[str, str, float] | None = None
    has_overrun: bool = False
    has_loaded: bool = False
    is_idle: bool = False


@dataclass
class Death:
    how: str
    # The key and the name of the position, if it died in the trial of `map`.
    trial: tuple[str, str] | None
    has_exited: bool
    has_loaded: bool
    # Where it crashed, as lines to follow a message.
    frames: str


class Attempt:
    """After `run`, its attributes say how it went."""

    def __init__(self, display: Display, stops: Stops, unit_time_limit: float | None) -> None:
        self._display, self._stops, self._limit = display, stops, unit_time_limit
        self._workers: list[_Worker] = []
        self._taken: list[_pool.WorkerProcess] = []
        self._deadline: float | None = None
        self.is_first = True
        self.was_warm = False
        self.has_computed = False
        self.death: Death | None = None
        self.broken: str | None = None

    @property
    def ending(self) -> Any:
        """Rank 0's."""
        return self._workers[0].ending

    @property
    def has_overrun(self) -> bool:
        return any(it.ending and it.ending["has_overrun"] for it in self._workers)

    @property
    def needs_fresh_workers(self) -> bool:
        """Whether warm ones could not load the hook, as with `StaleWorker`, or ended first."""
        has_failed = self.broken or (self.death and not self.death.has_loaded)
        return self.was_warm and bool(has_failed)

    def run(self, count: int, order: dict[str, Any], payload: bytes, may_be_warm: bool) -> None:
        try:
            with ExitStack() as own:
                self._await_quick_end(self._start(count, order, payload, may_be_warm, own))
            with selectors.PollSelector() as selector:
                for worker in self._workers:
                    selector.register(worker.socket, selectors.EVENT_READ, worker)
                while selector.get_map():
                    self._attend(selector)
        except BaseException:
            _pool.kill(self._taken)
            raise
        is_signalled = any(it.ending and it.ending["signal"] for it in self._workers)
        if self._deadline is None and not is_signalled:
            _pool.give_back(self._taken)
        else:
            _pool.kill(self._taken)

    def _start(
        self, count: int, order: dict[str, Any], payload: bytes, may_be_warm: bool, own: ExitStack
    ) -> int:
        """Returns a pipe that is open in `own`. Each worker holds its other end while it works."""
        try:
            with ExitStack() as passed:

                def kept(descriptor: int) -> int:
                    passed.callback(os.close, descriptor)
                    return descriptor

                streams = passed.enter_context(_pool.own_streams())
                self._taken = _pool.take(count, streams, may_be_warm)
                self.was_warm = any(it.is_warm for it in self._taken)
                self._workers = [_Worker(it.process, it.socket) for it in self._taken]
                text = kept(memory_file("shardwise-order"))
                with open(text, "wb", closefd=False) as file:
                    file.writelines([json.dumps(order).encode(), b"\n", payload])
                all_idle, working = os.pipe()
                own.callback(os.close, all_idle)
                shared = [kept(working), text, kept(os.open(".", os.O_PATH)), *streams]
                ends = [
                    [kept(end.detach()) for end in _pool.socket_pair()] for _ in range(count - 1)
                ]
                for rank, worker in enumerate(self._taken):
                    peers = [ends[rank - 1][1]] if rank else [first for first, _ in ends]
                    worker.send(rank, count, [*shared, *peers])
        except OSError as error:
            raise ClusterError(f"cannot start {count} workers: {error}") from None
        return all_idle

    def _await_quick_end(self, all_idle: int) -> None:
        """To wake for each event of a small job would take a core from its workers."""
        closings = select.poll()
        for it in (all_idle, *(worker.socket.fileno() for worker in self._workers)):
            closings.register(it, select.POLLHUP)
        closings.poll(_UNATTENDED_MS)

    def _attend(self, selector: selectors.BaseSelector) -> None:
        ready = selector.select(TICK)
        closed = [key.data for key, _ in ready if not self._read(key.data)]
        # A child of the hook may keep the socket open, so the process counts too.
        for worker in [key.data for key in selector.get_map().values()]:
            if worker.is_idle:
                selector.unregister(worker.socket)
            elif worker in closed or (not ready and worker.process.poll() is not None):
                self._read(worker)
                selector.unregister(worker.socket)
                self._reap(worker)
            elif worker.trial and self._limit and time.monotonic() - worker.trial[2] > self._limit:
                worker.has_overrun = True
                worker.process.kill()
        if self._stops.caught or self.death or self.broken:
            self._stop()

    def _read(self, worker: _Worker) -> bool:
        """Takes in what has arrived, and says whether more can come."""
        while True:
            try:
                received = worker.socket.recv(1 << 16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return True
            except ConnectionResetError:
                return False
            if not received:
                return False
            *lines, worker.unread = (worker.unread + received).split(b"\n")
            for line in lines:
                try:
                    event = json.loads(line)
                except ValueError:
                    # Python lists its frames as it crashes.
                    worker.frames += users_frame_in(line.decode(errors="replace"))
                else:
                    self._handle_event(worker, event)

    def _handle_event(self, worker: _Worker, event: dict[str, Any]) -> None:
        match event:
            case {"note": [is_warning, text]} if is_warning or self.is_first:
                self._display.note(is_warning, text)
            case {"progress": [done, total, line]}:
                self.has_computed = True
                self._display.progress(done, total, line)
            case {"trial": at}:
                worker.trial = at and (at[0], at[1], time.monotonic())
            case {"loaded": _}:
                worker.has_loaded = True
            case {"idle": _}:
                worker.is_idle = True
            case {"broken": text}:
                self.broken = text
            case {"end": ending}:
                worker.ending = ending

    def _reap(self, worker: _Worker) -> None:
        # Its socket closes a little before it ends, and it may have files to flush.
        with suppress(subprocess.TimeoutExpired):
            worker.process.wait(_BRIEF_GRACE)
        worker.process.kill()
        if worker.ending is None and self.death is None and self._deadline is None:
            limit = "--unit-time-limit" if self._display.names_flags else "unit_time_limit"
            how = f"ran for longer than {limit}" if worker.has_overrun else _how(worker)
            has_exited = worker.process.wait() >= 0
            self.death = Death(
                how, worker.trial and worker.trial[:2], has_exited, worker.has_loaded, worker.frames
            )

    def _stop(self) -> None:
        """Workers that have not begun to compute have nothing to commit."""
        now = time.monotonic()
        if self._deadline is None:
            is_awaited = self._stops.caught == signal.SIGINT
            self._deadline = now + self.has_computed * (_BRIEF_GRACE if is_awaited else _LONG_GRACE)
            # The terminal may have sent an interrupt already, and a second would be fatal.
            for worker in self._workers:
                worker.process.terminate()
        if now >= self._deadline:
            for worker in self._workers:
                worker.process.kill()


def _how(worker: _Worker) -> str:
    status = worker.process.wait()
    if status == -signal.SIGKILL:
        return "was killed, perhaps for want of memory"
    if status < 0:
        return f"crashed with {signal.Signals(-status).name}"
    return f"exited with status {status}"
