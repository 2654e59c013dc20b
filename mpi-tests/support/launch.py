"""Starts the real binaries, alone or under mpirun, always with a time-out.

The mpirun is the one on PATH, Open MPI's or MPICH's. SHARDWISE_BUILD names another folder of
binaries, and SHARDWISE_BUILD_LACKS_MPI=1 skips the tests that would start several ranks of them.
"""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

LACKS_MPI = bool(os.environ.get("SHARDWISE_BUILD_LACKS_MPI"))
ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SHARDWISE_BUILD", ROOT / "target" / "debug"))
RANK_COUNTS = [1, 2, 3, 5]
TIMEOUT = 120

OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # Probing for fabrics that a test machine lacks costs a third of a second per start.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}


def program_path(name):
    """An absolute path stays as it is."""
    return BUILD / name if name == "shardwise" else BUILD / "examples" / name


def other_launchers_size_variable():
    """What the other MPI's mpirun would set: this one overwrites its own."""
    version = subprocess.check_output(["mpirun", "--version"], text=True, timeout=TIMEOUT)
    return "OMPI_COMM_WORLD_SIZE" if "HYDRA" in version else "PMI_SIZE"


def descendants(pid):
    """Parents come before their children."""
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in task.read_text().split():
                yield int(child)
                yield from descendants(child)


def is_alive(pid):
    try:
        return "\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def rank_of(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        variables = Path(f"/proc/{pid}/environ").read_bytes()
        if found := re.search(rb"(?:^|\0)(?:OMPI_COMM_WORLD|PMI)_RANK=(\d+)", variables):
            return int(found[1])
    return None


class Started:
    """A running command. `ranks=None` means no launcher; `prefix` goes before the program."""

    def __init__(self, *args, program="shardwise", ranks=None, env=None, cwd=None, prefix=()):
        if (ranks or 1) > 1 and LACKS_MPI:
            pytest.skip("this build has no MPI")
        launcher = [] if ranks is None else ["mpirun", "-n", ranks]
        self.command = [str(word) for word in [*launcher, *prefix, program_path(program), *args]]
        self.process = subprocess.Popen(
            self.command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**OPEN_MPI_SETTINGS, **os.environ, **(env or {})},
            cwd=cwd,
            start_new_session=True,
        )

    def wait(self, status=0, timeout=TIMEOUT):
        """Waits for the end, and checks the exit status unless `status` is None."""
        try:
            self.stdout, self.stderr = self.process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise
        self.status = self.process.returncode
        assert status is None or self.status == status, (
            f"{self.command} exited with {self.status}, not {status}\n{self.stdout}{self.stderr}"
        )
        return self

    def children(self):
        """The process ids of the ranks, in order. MPICH puts a proxy between them and mpirun."""
        ranks = {}
        for pid in descendants(self.process.pid):
            ranks.setdefault(rank_of(pid), pid)
        return [ranks[rank] for rank in sorted(ranks.keys() - {None})]

    def kill(self):
        for pid in [*descendants(self.process.pid), self.process.pid]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.communicate()

    @property
    def json(self):
        return json.loads(self.stdout)


def run(*args, status=0, timeout=TIMEOUT, **options):
    return Started(*args, **options).wait(status, timeout)


def tight(*job, room=8, program="shardwise", ranks=None):
    """A limit that leaves each rank about so many MiB, whatever the build's own size."""
    words = ["plan", *job, f"--max-memory={256 * (ranks or 1)}M", "--json"]
    slices = run(*words, program=program, ranks=ranks).json["slices"]
    margin = max(part["share"]["margin_bytes"] for part in slices)
    return f"--max-memory={(margin + (room << 20)) * (ranks or 1)}"


def wait_until(condition, timeout=TIMEOUT):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
