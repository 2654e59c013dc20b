"""The picture that a notebook shows of a job that follows a scan."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import _native
from ._errors import Error

# Drawing rests for so many times as long as it has taken, since it shares the job's cores.
_REST_PER_DRAWING = 8


class LivePicture:
    """Draws on a thread of its own, so that the job never waits for it. `show` gets each PNG."""

    def __init__(self, output: str, show: Callable[[bytes], None]) -> None:
        self._output, self._show = Path(output).absolute(), show
        self._is_stale, self._is_over = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._draw_until_the_end, daemon=True)
        self._thread.start()

    def refresh(self) -> None:
        self._is_stale.set()

    def end(self) -> None:
        self._is_over.set()
        self._is_stale.set()
        self._thread.join()

    def _draw_until_the_end(self) -> None:
        while self._is_stale.wait() and not self._is_over.is_set():
            self._is_stale.clear()
            began = time.monotonic()
            # Some results have no picture, such as an empty one.
            with suppress(Error):
                self._show(_native.Results(self._output).picture(None))
            self._is_over.wait(_REST_PER_DRAWING * (time.monotonic() - began))
