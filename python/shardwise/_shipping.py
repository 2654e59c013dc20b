"""Bringing a hook to another interpreter, as the caller has it now.

A worker imports the user's own modules from their files, which know nothing of what the caller has
changed since. So the globals that the hook names travel too, and replace those that differ. Where
that does not do, as for a module that was edited and not reloaded, the modules' code is copied.
"""

import importlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import cloudpickle

from ._errors import UsageError
from ._fingerprint import Fingerprint
from ._pickling import dumps

# A module, a name in it, the value's digest, and its pickle if it has one.
_Global = tuple[str, str, str, bytes | None]


def ways_to_pack(hooks: Sequence[object], fingerprint: Fingerprint) -> Iterator[bytes]:
    """Each is for when the one before could not be unpacked."""
    yield _pack(hooks, fingerprint)
    homes = {module for module, _ in fingerprint.globals if _is_imported_there(module)}
    homes = {it for it in homes if it.partition(".")[0] not in fingerprint.late_imports}
    if not homes:
        return
    with ExitStack() as registered:
        for module in (sys.modules[name] for name in homes):
            cloudpickle.register_pickle_by_value(module)
            registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            copied = _pack(hooks, fingerprint)
        except UsageError:
            return
    yield copied


def _pack(hooks: Sequence[object], fingerprint: Fingerprint) -> bytes:
    try:
        pickled = dumps(hooks)
    except Exception as error:
        raise UsageError(
            f"the hook cannot be sent to workers ({error}). Open files and the like inside the "
            "hook, pass stored arrays with sw.side or sw.aligned, or run it here with workers=0"
        ) from None
    named = [
        (module, name, _digest(value), _pickle_if_possible(value))
        for (module, name), value in fingerprint.globals.items()
        if _is_imported_there(module) and not isinstance(value, ModuleType)
    ]
    return pickle.dumps((named, pickled))


def unpack(payload: bytes) -> list[Any]:
    named, pickled = pickle.loads(payload)
    for module, name, _, value in _differing(named):
        if value is not None:
            setattr(sys.modules[module], name, pickle.loads(value))
    for module, name, _, value in _differing(named):
        # A copy of plain data is what the caller has, even if it has another digest.
        if value is None or callable(getattr(sys.modules[module], name)):
            raise UsageError(
                f"{module}.{name} is not the same here as in its file, which workers import. "
                f"If {module} was edited, reload it; or run the hook here with workers=0"
            )
    return list(pickle.loads(pickled))


def _differing(named: list[_Global]) -> list[_Global]:
    def differs(module: str, name: str, digest: str) -> bool:
        namespace = vars(importlib.import_module(module))
        return name not in namespace or _digest(namespace[name]) != digest

    return [it for it in named if differs(*it[:3])]


def _digest(value: object) -> str:
    return Fingerprint(follows_names=False).of(value)


def _pickle_if_possible(value: object) -> bytes | None:
    try:
        return dumps(value)
    except Exception:
        return None


def _is_imported_there(module: str) -> bool:
    by_value = cloudpickle.list_registry_pickle_by_value()
    is_copied = any(f"{module}.".startswith(f"{name}.") for name in by_value)
    return module != "__main__" and module in sys.modules and not is_copied
