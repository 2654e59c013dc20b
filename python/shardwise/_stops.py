"""Turning signals into a request to stop, and a stop into the end of the caller's work."""

import signal
import threading
from types import FrameType
from typing import Any

STOPPED_STATUS = 75
# How soon a stop is noticed.
TICK = 0.05

_DEFAULTS = {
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
