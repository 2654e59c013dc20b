"""The state of many jobs."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class JobSummary:
    """One job of an `Overview`. Its counts are `None` until it has stored something."""

    output: str
    input: str | None
    state: str
    """It is "waiting", "running", "interrupted", "complete", "stopped-early",
    "complete-with-failures" or "failed"."""
    done: int | None
    failed: int | None
    masked: int | None
    pending: int | None
    positions: int | None
    reason: str | None
    """Why it failed, where it died, what its scan lacks, or what has changed in its input."""


class Overview(list[JobSummary]):
    """A list of jobs that prints as a table. `pandas.DataFrame` takes it too."""

    exit_status: int
    """That of `shardwise status`: 75 if work remains, or else 1, 3 or 0."""

    def __init__(self, jobs: Iterable[JobSummary], exit_status: int, table: str) -> None:
        super().__init__(jobs)
        self.exit_status, self._table = exit_status, table

    def __repr__(self) -> str:
        return self._table
