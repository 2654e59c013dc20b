"""A job's output and its plan."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import without_own_frames
from ._result_arrays import PREFIX, RaggedArray, ResultArray, StoredResults
from ._trials import folder_holding
from ._values import Shape

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True)
class FailedPosition:
    """A position that failed."""

    position: Shape
    """Its coordinates in the input, whatever was selected."""
    index: Shape
    """Where it lies in the results."""
    reason: str
    stage: int | None = None
    """The stage of a chain whose position it is, from 1, unless that is the last."""


class Result(StoredResults):
    """A job's results by their names, and how far it had got when this was made."""

    path: Path
    """The output. That of a trial is a temporary one."""
    state: str
    """It is "complete", "complete-with-failures" or "partial"."""
    positions: int
    """All positions: the sum of the next four. A block or a whole series counts as one."""
    done: int
    """The positions that were computed."""
    failed: int
    """Those that failed; `failures` says why."""
    masked: int
    """Those that are left out, by a mask or because their scan never reached them."""
    pending: int
    """Those that are still to compute."""
    failed_earlier: int
    """The positions that failed in an earlier stage of a chain, or in an earlier pass."""
    stopped_early: list[str]
    """What the inputs lack because their scans stopped early."""
    pass_number: int | None
    """The pass that these counts are of, from 1, if the process can take several."""
    following: bool
    """Its job follows a scan that has not ended, and these are the results of what there was."""
    computed: int
    """The positions that this call computed, failed ones too."""
    reused: int
    """The positions that earlier calls had computed."""
    rounds: int
    """How often this call has updated the output while it followed a scan."""

    def __init__(
        self, output: str | os.PathLike[str], status: dict[str, Any], is_opened_now: bool = True
    ) -> None:
        self.path = Path(output).absolute()
        self._trial_folder = folder_holding(self.path)
        # Thousands of ranks should not all survey the shards for results that they never read.
        if is_opened_now and not _awaits_scan(status):
            self._stored = _native.Results(self.path, bool(status["monolithic_file"]))
            # The counts of a follower are those of the round that the arrays are of.
            if status["state"] == "partial":
                status = status | self._facts["status_of_round"]
        self._status = status
        for name in ("state", "positions", "done", "failed", "masked", "pending"):
            setattr(self, name, status[name])
        self.pass_number = status.get("pass_number")
        self.failed_earlier = status.get("failed_earlier", 0)
        self.stopped_early = list(status.get("stopped_early", ()))
        self.rounds = status.get("rounds", 0)
        self.following = status.get("following", False)
        self.computed = status.get("computed", 0)
        self.reused = status.get("reused", self.done + self.failed)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy reads the same files. As bytes, no name in the facts passes for one of those."""
        facts = json.dumps([self._status, self._description]).encode()
        return _reopened, (self.path, facts)

    def _is_lasting(self) -> bool:
        """Whether its files will be there, and hold the same, for a later program."""
        return self._trial_folder is None and self.state != "partial"

    @property
    def status(self) -> ResultArray:
        """For each position: 0 pending, 1 done, 2 failed, 3 masked."""
        return ResultArray(self, "status")

    @cached_property
    def failures(self) -> list[FailedPosition]:
        """Every failed position, in any stage of a chain."""
        self._stored.check_is_current()
        listed = json.loads(_native.failures(self.path)) if self._status["failures"] else []
        return [
            FailedPosition(tuple(it["position"]), tuple(it["index"]), it["reason"], it.get("stage"))
            for it in listed
        ]

    @property
    def parameters(self) -> dict[str, Any]:
        """What the process was given."""
        return dict(json.loads(self._facts["provenance"]["parameters"]))

    @without_own_frames
    def to_xarray(self, **options: Any) -> "xarray.Dataset":
        """All results and the status, with their axes and units. They are still read lazily.

        `options` are those of `xarray.open_dataset`, such as `chunks={}`.
        """
        import xarray

        from ._xarray_opening import ResultsBackend

        source: Any = self
        return xarray.open_dataset(source, engine=ResultsBackend, **options)

    def __iter__(self) -> Iterator[str]:
        if _awaits_scan(self._status):
            return iter(())
        paths = dict.fromkeys(
            [*(it["path"] for it in self._facts["fields"]), *self._facts["ragged"]]
        )
        return (path.removeprefix(PREFIX) for path in paths if path.startswith(PREFIX))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> ResultArray:
        if name not in list(self):
            raise KeyError(f"there is no result {name!r}, only {list(self)}")
        path = PREFIX + name
        return (RaggedArray if path in self._facts["ragged"] else ResultArray)(self, path)

    def __repr__(self) -> str:
        counts = [(self.failed, "failed"), (self.masked, "masked"), (self.pending, "pending")]
        others = "".join(f", {count:,} {what}" for count, what in counts if count)
        if self.pass_number:
            others += f", in pass {self.pass_number}"
        if earlier := self.failed_earlier:
            is_of_stage = any("stage" in it for it in self._status["failures"])
            others += f"; {earlier:,} failed in an earlier {'stage' if is_of_stage else 'pass'}"
        if self.following:
            others += "; it follows a scan"
        heading = (
            f"{self.path.name}: {self.state}, {self.done:,} of {self.positions:,} done{others}"
        )
        return "\n".join([heading, *(f"  {name}: {it._summary()}" for name, it in self.items())])

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self._bundle(repr(self), None)


def _awaits_scan(status: dict[str, Any]) -> bool:
    """Whether it is of a follower that was stopped before it had stored anything."""
    return bool(status.get("following")) and not status["positions"]


def _reopened(path: Path, facts: bytes) -> Result:
    status, description = json.loads(facts)
    result = Result(path, status, is_opened_now=False)
    result._description = description
    return result


class RunPlan:
    """What a run would do. Printed, it shows the whole calculation."""

    positions: int
    """All positions, where a block counts as one."""
    pending: int
    """The positions that are not yet committed at the output."""
    units: int
    """The number of units."""
    unit_shape: Shape
    """The shape of the largest unit."""
    ranks: int
    """The number of ranks, or of workers."""
    threads: int
    """The fewest threads of any rank."""
    memory_budget_bytes: int
    """The least memory budget of any rank."""
    max_positions_per_batch: int
    """The fewest positions that any rank may hold at once."""
    disk_bytes: int
    """The disk space that the run would take, before any compression."""
    scratch_bytes: int
    """The scratch space that re-slicing the input would take, or 0."""

    def __init__(self, facts: dict[str, Any], text: str) -> None:
        for name in RunPlan.__annotations__:
            setattr(self, name, facts[name])
        self.unit_shape, self._text = tuple(self.unit_shape), text

    def __repr__(self) -> str:
        return self._text.rstrip()
