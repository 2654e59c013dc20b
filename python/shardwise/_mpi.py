"""The engine's messages, through mpi4py."""

import sys
import time
from collections import deque
from types import TracebackType
from typing import Any

from ._errors import ClusterError

_PAUSE = 1e-4


def _binding(starts: bool) -> Any:
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            # The program may go on to use MPI itself, so it is started below and ended at exit.
            mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        from mpi4py import MPI
    except ModuleNotFoundError:
        raise ClusterError("mpi4py is not installed: pip install mpi4py") from None
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise ClusterError(f"mpi4py cannot be loaded ({cause}): load the site's MPI") from None
    if starts and not MPI.Is_initialized():
        MPI.Init_thread()
    return MPI


def library() -> str:
    """Its name and version. It does not start MPI."""
    first_line = _binding(starts=False).Get_library_version().splitlines()[0]
    return " ".join(first_line.partition(",")[0].strip("\0").split())


def world() -> "Link":
    return Link(everyone())


def everyone() -> Any:
    return _binding(starts=True).COMM_WORLD


def finalize() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    _binding(starts=False).Finalize()


def keep_quiet_about(error: BaseException) -> None:
    """Every rank raises the job's error, and only the first should print it."""
    previous = sys.excepthook

    def unless_shown(
        kind: type[BaseException], value: BaseException, traceback: TracebackType | None
    ) -> None:
        if value is not error:
            previous(kind, value, traceback)

    sys.excepthook = unless_shown


class Link:
    """It polls, because MPI's blocking calls spin."""

    def __init__(self, comm: Any) -> None:
        self._comm, self._status = comm.Dup(), _binding(starts=True).Status()
        self.rank: int = comm.rank
        self.size: int = comm.size
        self._arrived: deque[tuple[int, bytes]] = deque()

    def send(self, to: int, message: bytes) -> None:
        request = self._comm.Isend(message, to)
        while not request.Test():
            if not self._take():
                time.sleep(_PAUSE)

    def poll(self) -> tuple[int, bytes] | None:
        return self._arrived.popleft() if self._arrived or self._take() else None

    def _take(self) -> bool:
        # Open MPI looks at the network only after a probe has failed, so the second one sees more.
        matched = self._comm.Improbe(status=self._status) or self._comm.Improbe(status=self._status)
        if not matched:
            return False
        message = bytearray(self._status.Get_count())
        matched.Recv(message)
        self._arrived.append((self._status.source, bytes(message)))
        return True

    def abort(self, status: int) -> None:
        self._comm.Abort(status)

    def close(self) -> None:
        self._comm.Free()
