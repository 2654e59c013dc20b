"""Running the engine in the caller's own process, alone or as one of a launcher's ranks."""

import contextvars
import json
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from . import _native, _seeds
from ._caches import emptied
from ._display import Display
from ._fingerprint import Fingerprint
from ._hook import Hook
from ._ownership import is_own_module
from ._stops import TICK, Stops

# The digest that each numba function had when it was last known to be compiled from that.
_compiled_from = weakref.WeakKeyDictionary[Any, str]()


@contextmanager
def as_in_a_worker(hooks: list[Hook]) -> Iterator[None]:
    """With one thread, since the bits of a product may depend on that."""
    import threadpoolctl

    for function in (it for hook in hooks for it in hook.remembering):
        _renew(function)
    caches = (it for hook in hooks for it in hook.caches)
    with threadpoolctl.threadpool_limits(1), _seeds.kept(), emptied(caches):
        yield


def _renew(function: Any) -> None:
    """Empties a cache, or compiles again what may have the old value of a global."""
    inner = function.__wrapped__
    if not is_own_module(getattr(inner, "__module__", None)):
        return
    if hasattr(function, "cache_clear"):
        function.cache_clear()
        return
    fingerprint = Fingerprint()
    digest = fingerprint.of(inner)
    named = fingerprint.globals.values()
    may_be_old = inner.__closure__ or any(
        it is not function and not isinstance(it, ModuleType) for it in named
    )
    if may_be_old and function.signatures and _compiled_from.get(function) != digest:
        function.recompile()
    _compiled_from[function] = digest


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
