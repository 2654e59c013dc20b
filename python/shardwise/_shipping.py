"""Bringing a hook to another interpreter, with the caller's state as it is now.

Where a worker cannot make one of the user's own modules what the caller has, as when its file no
longer compiles, the modules' code is copied instead.
"""

import pickle
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import cloudpickle

from . import _own_modules
from ._errors import UsageError
from ._interpreters import environment
from ._own_modules import StaleWorker as StaleWorker
from ._reach import Reach, loads, own_modules
from ._settings import ProcessSettings

if TYPE_CHECKING:
    from ._fingerprint import Fingerprint
    from ._lazy import LazyArray


def ways_to_pack(
    hooks: Sequence[object],
    fingerprint: "Fingerprint",
    is_queued: bool = False,
    arrays: Sequence["LazyArray"] = (),
) -> Iterator[bytes]:
    """Each is for when the one before could not be unpacked.

    A queued job gets its environment from Slurm, and its file should hold no secrets.
    """
    yield _pack(hooks, fingerprint, is_queued, arrays)
    homes = own_modules().intersection(module for module, _ in fingerprint.globals)
    homes = frozenset(it for it in homes if it.partition(".")[0] not in fingerprint.late_imports)
    if not homes:
        return
    with ExitStack() as registered:
        for module in (sys.modules[name] for name in homes):
            cloudpickle.register_pickle_by_value(module)
            registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            copied = _pack(hooks, fingerprint, is_queued, arrays)
        except UsageError:
            return
    yield copied


def _pack(
    hooks: Sequence[object],
    fingerprint: "Fingerprint",
    is_queued: bool,
    arrays: Sequence["LazyArray"],
) -> bytes:
    from ._caches import emptied

    reach = Reach()
    with emptied(fingerprint.left_out):
        try:
            pickled = reach.dumps(hooks)
        except Exception as error:
            raise UsageError(
                f"the hook cannot be sent to workers ({error}). Open files and the like inside the "
                "hook, pass stored arrays with sw.side or sw.aligned, or run it here with workers=0"
            ) from None
        sources = [it.packed(reach) for it in arrays]
        settings = ProcessSettings({} if is_queued else environment(), not is_queued)
        return pickle.dumps((State(reach, settings, set(fingerprint.globals)), pickled, sources))


def unpack(payload: bytes, arrays: list["LazyArray"] | None = None) -> list[Any]:
    """Makes this process's state the caller's, whatever it has run before.

    Returns the hooks, and adds the job's lazy arrays to `arrays`.
    """
    state, pickled, sources = pickle.loads(payload)
    with state.made():
        if arrays is not None:
            arrays += [array.with_source(source) for array, source in sources]
        return list(loads(pickled))


class State:
    """All that a worker takes over. `named` has globals that the hook is known to read."""

    def __init__(
        self, reach: Reach, settings: ProcessSettings, named: Collection[tuple[str, str]]
    ) -> None:
        self._modules = _own_modules.describe(reach, named)
        self._settings, self._named, self._loaded = settings, named, own_modules()

    @contextmanager
    def made(self) -> Iterator[None]:
        """The block is for unpickling, which may import libraries."""
        # cloudpickle would reuse the classes that it has made before, with their old attributes.
        for name in ("_DYNAMIC_CLASS_TRACKER_BY_ID", "_DYNAMIC_CLASS_TRACKER_BY_CLASS"):
            getattr(cloudpickle.cloudpickle, name, {}).clear()
        with self._settings.made():
            _own_modules.restore(self._modules, self._loaded, self._named)
            yield
