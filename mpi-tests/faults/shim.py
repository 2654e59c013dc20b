"""Builds shim.c, and runs a command under it."""

import atexit
import functools
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from launch import Started, run

from .journal import HEADER, Call, read_journal


@dataclass(frozen=True)
class Command:
    arguments: tuple[object, ...]
    program: str = "shardwise"
    ranks: int | None = None
    settings: tuple[str, ...] = ()  # Environment variables, as NAME=VALUE.
    has_workers: bool = False

    def run(self, folder: Path, *more: object, status: int | None = 0) -> Started:
        return run(
            *self.arguments,
            *more,
            program=self.program,
            ranks=self.ranks,
            cwd=folder,
            status=status,
            # Through `env`, so that the launcher itself runs without the shim.
            prefix=["env", *self.settings],
            # Open MPI otherwise waits two seconds before it kills the surviving ranks.
            env={"OMPI_MCA_odls_base_sigkill_timeout": "0"},
        )


@dataclass(frozen=True)
class Attempt:
    status: int
    stderr: str
    calls: list[Call]


@functools.cache
def library(name: str = "shim") -> Path:
    folder = Path(tempfile.mkdtemp(prefix="shardwise-shim-"))
    atexit.register(shutil.rmtree, folder)
    source, built = Path(__file__).with_name(f"{name}.c"), folder / f"{name}.so"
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
    shim = (f"{name}={value}" for name, value in settings.items())
    ended = replace(command, settings=(*command.settings, *shim)).run(folder, status=None)
    return Attempt(ended.status, ended.stderr, read_journal(journal))
