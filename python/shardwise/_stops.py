"""Turning signals into a request to stop, and a stop into the end of the caller's work."""

import os
import signal
import threading
from types import FrameType
from typing import Any

STOPPED_STATUS = 75
# How soon a stop is noticed.
TICK = 0.05

_DEFAULTS: dict[signal.Signals, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGUSR1: signal.SIG_DFL,
}


class Stops:
    """Notes the signals for which the program has no handler of its own. A second interrupt is
    raised at once."""

    def __init__(self) -> None:
        self.caught: signal.Signals | None = None
        self._replaced: dict[signal.Signals, Any] = {}

    def __enter__(self) -> "Stops":
        if threading.current_thread() is threading.main_thread():
            for number, default in _DEFAULTS.items():
                if signal.getsignal(number) == default:
                    self._replaced[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._replaced.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.caught == signal.SIGINT == number:
            raise KeyboardInterrupt
        self.caught = signal.Signals(number)


def _trapped() -> list[signal.Signals]:
    handlers = {number: signal.getsignal(number) for number in _DEFAULTS}
    return [n for n, it in handlers.items() if isinstance(getattr(it, "__self__", None), Stops)]


def _hold_signals() -> None:
    """Python would drop a signal that reaches a child before it has its own handlers."""
    trapped = _trapped()
    _forking.held = set(trapped) - signal.pthread_sigmask(signal.SIG_BLOCK, trapped)


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, getattr(_forking, "held", ()))


def _leave_traps() -> None:
    """A forked child has no job to stop, and `multiprocessing` ends its own with SIGTERM."""
    for number in _trapped():
        signal.signal(number, _DEFAULTS[number])
    _release_signals()


_forking = threading.local()
os.register_at_fork(
    before=_hold_signals, after_in_parent=_release_signals, after_in_child=_leave_traps
)
