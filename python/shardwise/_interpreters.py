"""Starting further interpreters that find the same modules as this one."""

import json
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from . import _native

# The system and the installed libraries keep their own files there.
SYSTEM_FOLDERS = (
    *(f"{sys.prefix}/{it}" for it in ("lib", "share/")),
    *("/etc/", "/proc/", "/sys/", "/usr/lib", "/usr/share/"),
)
# Libraries read these once, as they load.
_THREAD_SETTINGS = [
    "BLIS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
]


def command(module: str) -> list[str]:
    """Calls `main` of a module of this package. The user's script is never run again."""
    start = (
        "import json, sys; sys.path[:] = json.loads(sys.argv.pop(1)); "
        f"from shardwise.{module} import main; main()"
    )
    path = [os.path.abspath(folder) for folder in sys.path]
    # All must go through a set of strings in the same order, also after a restart.
    seed = os.environ.get("PYTHONHASHSEED", "")
    setting = f"PYTHONHASHSEED={seed if seed.isdigit() else 0}"
    return ["/usr/bin/env", setting, sys.executable, "-P", "-u", "-c", start, json.dumps(path)]


def environment() -> Mapping[str, str]:
    """A copy of `os.environ`. That decodes each variable, so it is kept until one changes."""
    global _last_environment
    encoded, last = getattr(os.environ, "_data", None), _last_environment
    if encoded is None:
        return dict(os.environ)
    if encoded != last[0]:
        encoded = dict(encoded)
        decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in encoded.items()}
        _last_environment = last = encoded, decoded
    return last[1]


_last_environment: tuple[dict[bytes, bytes], dict[str, str]] = {}, {}


def use_one_thread() -> None:
    """The workers fill the cores, and the bits of a product may depend on its threads."""
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, "1"))


def is_workers_own(variable: str) -> bool:
    """Whether a worker keeps this variable of the environment, whatever the caller has."""
    return variable in _THREAD_SETTINGS or variable == "SHARDWISE_ALONE"


@contextmanager
def starting_workers() -> Iterator[None]:
    """What this thread starts meanwhile takes no interrupt before it has become a worker."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def become_worker() -> None:
    """For a child of the caller, which alone decides what an interrupt means."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    _native.end_with_parent()
    _native.keep_freed_memory()
    use_one_thread()
    os.environ["SHARDWISE_ALONE"] = "1"
