"""Notes, warnings and progress, in a notebook, a terminal or a log."""

import shutil
import sys
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ._array_names import spelled

if TYPE_CHECKING:
    from ._live_picture import LivePicture

# In a log the lines come ever more slowly, from the first gap to the longest.
_FIRST_GAP, _LONGEST_GAP = 2.0, 60.0
_BAR_WIDTH = 12
_NOTHING = {"text/plain": ""}


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def _display(bundle: dict[str, str]) -> Any:
    return sys.modules["IPython"].display.display(bundle, raw=True, display_id=True)


class Display:
    """What one call shows. With `names_flags` it is for a command line."""

    def __init__(self, quiet: bool = False, names_flags: bool = False) -> None:
        self._quiet, self.names_flags = quiet, names_flags
        self._said: set[str] = set()
        self._in_notebook = _is_in_notebook()
        self._in_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._handle: Any = None
        self._is_drawn = False
        self._picture: LivePicture | None = None
        self._picture_handle: Any = None
        self._shown, self._gap = time.monotonic(), _FIRST_GAP

    def follow(self, output: str) -> None:
        """A notebook shows the results at `output` beneath the bar, whenever there are more."""
        if self._in_notebook and not self._quiet:
            from ._live_picture import LivePicture

            self._picture = LivePicture(output, self._show_picture)

    def note(self, is_warning: bool, text: str) -> None:
        """Shows one of the engine's notes, once."""
        if text not in self._said and (is_warning or not self._quiet):
            self._said.add(text)
            self._print(is_warning, text)

    def warn(self, text: str) -> None:
        self._print(True, text)

    def _print(self, is_warning: bool, text: str) -> None:
        self._clear_line()
        stream = sys.stdout if self._in_notebook and not is_warning else sys.stderr
        print(f"shardwise: {'warning: ' * is_warning}{spelled(text)}", file=stream, flush=True)

    def progress(self, done: int, total: int, line: str) -> None:
        if self._quiet:
            return
        if self._in_notebook:
            self._draw_in_notebook(done, total, line)
            if self._picture and done == total:
                self._picture.refresh()
        elif self._in_terminal:
            bar = ("█" * (_BAR_WIDTH * done // max(total, 1))).ljust(_BAR_WIDTH, "░")
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{f'{bar} {line}'[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_drawn = True
        elif time.monotonic() - self._shown >= self._gap:
            self._shown, self._gap = time.monotonic(), min(2 * self._gap, _LONGEST_GAP)
            print(f"shardwise: {line}", file=sys.stderr, flush=True)

    def end(self, done: int, total: int, line: str) -> None:
        """A notebook keeps the bar, with this line beside it."""
        if self._handle is not None:
            self._draw_in_notebook(done, total, line)

    def _draw_in_notebook(self, done: int, total: int, line: str) -> None:
        import html

        bar = f'<progress value="{done}" max="{total}"></progress> {html.escape(line)}'
        bundle = {"text/html": bar, "text/plain": line}
        if self._handle is None:
            self._handle = _display(bundle)
            # Another thread can fill a place in this cell, but could not make one there.
            self._picture_handle = self._picture and _display(_NOTHING)
        else:
            self._handle.update(bundle, raw=True)

    def _show_picture(self, png: bytes) -> None:
        import base64

        self._picture_handle.update({"image/png": base64.b64encode(png).decode()}, raw=True)

    def _clear_line(self) -> None:
        if self._is_drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._is_drawn = False

    def __enter__(self) -> "Display":
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        if self._picture:
            self._picture.end()
        # The result has the final picture.
        if self._picture_handle:
            self._picture_handle.update(_NOTHING, raw=True)
        self._clear_line()


_current: ContextVar[Display] = ContextVar("display")


def note(is_warning: bool, text: str) -> None:
    """For the engine in this process. Its own threads belong to no call, and only warn."""
    (_current.get(None) or Display(quiet=True)).note(is_warning, text)
