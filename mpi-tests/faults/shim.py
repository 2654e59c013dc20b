"""Builds shim.c, and runs a command under it."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from launch import run

from .journal import HEADER, Call, read_journal


@dataclass(frozen=True)
class Command:
    arguments: tuple[object, ...]
    program: str = "shardwise"
    ranks: int | None = None


@dataclass(frozen=True)
class Attempt:
    status: int
    stderr: str
    calls: list[Call]


@functools.cache
def library() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="shardwise-shim-"))
    atexit.register(shutil.rmtree, folder)
    source, built = Path(__file__).with_name("shim.c"), folder / "shim.so"
    flags = ["-shared", "-fPIC", "-pthread", "-Wall"]
    subprocess.run(["cc", *flags, "-o", str(built), str(source)], check=True)
    return built


def attempt(
    command: Command, folder: Path, mode: str = "", at: int = 0, mutant: str = ""
) -> Attempt:
    """Runs `command` in `folder`, striking call number `at` there, or none for 0."""
    journal = folder.with_name("journal")
    journal.write_bytes(bytes(HEADER.size))
    settings = {
        "LD_PRELOAD": library(),
        "FAULT_FOLDER": folder,
        "FAULT_JOURNAL": journal,
        "FAULT_MODE": mode,
        "FAULT_AT": at,
        "FAULT_MUTANT": mutant,
    }
    ended = run(
        *command.arguments,
        program=command.program,
        ranks=command.ranks,
        cwd=folder,
        status=None,
        # Through `env`, so that the launcher itself runs without the shim.
        prefix=["env", *(f"{name}={value}" for name, value in settings.items())],
        # Open MPI otherwise waits two seconds before it kills the surviving ranks.
        env={"OMPI_MCA_odls_base_sigkill_timeout": "0"},
    )
    return Attempt(ended.status, ended.stderr, read_journal(journal))
