"""Running the engine in the caller's own process, alone or as one of a launcher's ranks."""

import contextvars
import json
import threading
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

from . import _native
from ._display import Display
from ._stops import TICK, Stops


def one_thread() -> AbstractContextManager[object]:
    """As in a worker, since the bits of a product may depend on its threads."""
    import threadpoolctl

    limits: AbstractContextManager[object] = threadpoolctl.threadpool_limits(1)
    return limits


def alone(commands: _native.Commands, spec: _native.Spec, display: Display, stops: Stops) -> Any:
    """On another thread, so that this one can take signals."""
    cancel, ending = _native.Cancel(), Future[str]()

    def work() -> None:
        try:
            ending.set_result(commands.execute(spec, cancel, display.progress))
        except BaseException as error:
            ending.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    try:
        while thread.is_alive():
            thread.join(TICK)
            if stops.caught:
                cancel.cancel()
    finally:
        cancel.cancel()
    return json.loads(ending.result())


def among_ranks(commands: _native.Commands, spec: _native.Spec, comm: Any, display: Display) -> Any:
    from ._mpi import Link

    _native.keep_freed_memory()
    return json.loads(commands.execute(spec, Link(comm), display.progress))
