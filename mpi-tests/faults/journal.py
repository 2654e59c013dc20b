"""Reads the calls that shim.c has recorded."""

import os
import struct
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

Kind = Enum("Kind", "CREATE WRITE TRUNCATE SYNC CLOSE RENAME LINK REMOVE MKDIR", start=0)
Outcome = Enum("Outcome", "DONE FAILED STRUCK", start=0)
HEADER = struct.Struct("2q")
RECORD = struct.Struct("8q")


@dataclass(frozen=True)
class Call:
    kind: Kind
    outcome: Outcome
    process: int
    inode: int
    offset: int  # For TRUNCATE, the new length.
    path: Path
    target: Path
    data: bytes

    def __str__(self) -> str:
        return f"{self.kind.name} of {self.path.name}"


def read_journal(path: Path) -> list[Call]:
    calls = []
    with path.open("rb") as journal:
        journal.seek(HEADER.size)
        # A rank that the launcher killed may have left the last record short.
        while len(record := journal.read(RECORD.size)) == RECORD.size:
            kind, outcome, process, inode, offset, *lengths = RECORD.unpack(record)
            name, target, data = (journal.read(length) for length in lengths)
            first, second = (Path(os.path.normpath(os.fsdecode(text))) for text in (name, target))
            what = Kind(kind), Outcome(outcome)
            calls.append(Call(*what, process, inode, offset, first, second, data))
    return calls
