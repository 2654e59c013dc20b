"""Starting further interpreters that find the same modules as this one."""

import json
import os
import signal
import sys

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
    return [sys.executable, "-P", "-u", "-c", start, json.dumps(path)]


def use_one_thread() -> None:
    """The workers fill the cores, and the bits of a product may depend on its threads."""
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, "1"))


def is_workers_own(variable: str) -> bool:
    """Whether a worker keeps this variable of the environment, whatever the caller has."""
    return variable in _THREAD_SETTINGS or variable == "SHARDWISE_ALONE"


def become_worker() -> None:
    """For a child of the caller, which alone decides what an interrupt means."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _native.end_with_parent()
    _native.keep_freed_memory()
    use_one_thread()
    os.environ["SHARDWISE_ALONE"] = "1"
