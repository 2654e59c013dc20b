"""Puts a scenario through a fault at one call after another.

By default a seeded sample of the calls is struck. With SHARDWISE_FAULTS=all every one is, and
SHARDWISE_FAULT_SEED changes the sample and the power cuts.
"""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import pytest

from .disk import Disk, pin_times, write_tree
from .journal import Call, Kind, Outcome
from .shim import Attempt, Command, attempt

EXHAUSTIVE = os.environ.get("SHARDWISE_FAULTS") == "all"
SEED = os.environ.get("SHARDWISE_FAULT_SEED", "0")
STRIKES = ["kill", "tear", "eio", "enospc"]
MODES = [*STRIKES, "power", "twice"]
# For scenarios whose every start is costly.
COSTLY_MODES = [
    mode if mode in ("kill", "enospc", "power") else pytest.param(mode, marks=pytest.mark.slow)
    for mode in MODES
]


class Scenario(ABC):
    """A command, and what it promises. Its files lie in `folder`, ready for it to start."""

    folder: Path
    command: Command

    @property
    def resume_command(self) -> Command:
        return self.command

    def calls_to_sample(self, calls: Sequence[Call]) -> Sequence[int]:
        """The numbers of the calls that a sample is drawn from."""
        return range(1, len(calls) + 1)

    @abstractmethod
    def check_interrupted(self) -> None:
        """Asserts what must hold at every instant."""

    @abstractmethod
    def check_finished(self) -> None:
        """Asserts what must hold once the command has reported success."""

    @abstractmethod
    def recover(self) -> None:
        """Runs the command again, and asserts that it ends as an undisturbed run would."""


class Rehearsal(NamedTuple):
    """An undisturbed run, which serves every kind of fault."""

    before: Disk
    calls: list[Call]
    to_sample: Sequence[int]


class Sweep:
    """`points` is the size of the sample of calls, or None for all of them."""

    def __init__(self, scenario: Scenario, points: int | None, mutant: str = "") -> None:
        self.scenario, self.folder = scenario, scenario.folder
        self.points, self.mutant = None if EXHAUSTIVE else points, mutant
        self.random = Random()
        self.start = Disk(self.folder).tree()

    def run(self, mode: str) -> None:
        self.random.seed(f"{SEED} {os.environ.get('PYTEST_CURRENT_TEST', '').split('::')[-1]}")
        if mode == "power":
            self._cut_power()
        elif mode == "twice":
            self._strike_twice()
        else:
            self._strike(mode)

    def reset(self) -> Disk:
        write_tree(self.folder, self.start)
        return Disk(self.folder)

    def _undisturbed(self, command: Command) -> list[Call]:
        before = Disk(self.folder)
        ended = attempt(command, self.folder, mutant=self.mutant)
        assert ended.status == 0, ended.stderr
        before.apply(ended.calls)
        assert before.tree() == Disk(self.folder).tree(), "the shim has missed a call"
        return ended.calls

    @cached_property
    def _rehearsal(self) -> Rehearsal:
        before = self.reset()
        calls = self._undisturbed(self.scenario.command)
        self.scenario.check_finished()
        return Rehearsal(before, calls, self.scenario.calls_to_sample(calls))

    def _choose(self, kinds: Sequence[Kind] = tuple(Kind)) -> list[int]:
        """Call numbers. Writes are most of the calls, so a sample gives the others more weight."""
        _, calls, wanted = self._rehearsal
        numbers = [n for n, call in enumerate(calls, 1) if call.kind in kinds]
        numbers = [n for n in numbers if EXHAUSTIVE or n in wanted]
        if self.points is not None:
            weight = {Kind.WRITE: 1, Kind.CLOSE: 1}
            numbers.sort(key=lambda n: self.random.expovariate(weight.get(calls[n - 1].kind, 4)))
            del numbers[self.points :]
        assert numbers, "the command made no such call"
        return sorted(numbers)

    def _strike(self, mode: str) -> None:
        calls = self._rehearsal.calls
        for at in self._choose([Kind.WRITE] if mode == "tear" else list(Kind)):
            with noted(f"{mode} at call {at} of {len(calls)}, {calls[at - 1]}"):
                self.reset()
                self._fault(self.scenario.command, mode, at)
                self.scenario.recover()

    def _fault(self, command: Command, mode: str, at: int) -> list[Call]:
        ended = attempt(command, self.folder, mode, at, self.mutant)
        check_report(ended, command, mode, at)
        self.scenario.check_interrupted()
        if ended.status == 0:
            self.scenario.check_finished()
        return ended.calls

    def _cut_power(self) -> None:
        disk, calls, applied = deepcopy(self._rehearsal.before), self._rehearsal.calls, 0
        for at in self._choose():
            # Just before a call: before a sync is when the most is at stake.
            disk.apply(calls[applied : at - 1])
            applied = at - 1
            for share in [self.random.uniform(0.3, 0.8)] if self.points else [0.0, 0.3, 0.6, 0.9]:
                with noted(f"power cut at call {at} of {len(calls)}, {calls[at - 1]}"):
                    write_tree(self.folder, disk.tree_after_power_cut(self.random, share))
                    self.scenario.check_interrupted()
                    self.scenario.recover()
        disk.apply(calls[applied:])
        self._cut_power_after_success(disk)

    def _cut_power_after_success(self, disk: Disk) -> None:
        with noted("power cut after success was reported"):
            write_tree(self.folder, disk.tree_after_power_cut(self.random, 0.0))
            self.scenario.check_finished()

    def _strike_twice(self) -> None:
        """A kill, and then any fault in the resume. A power cut also takes what the killed run
        left unsynced."""
        calls = self._rehearsal.calls
        for at in self._choose():
            mode = self.random.choice([*STRIKES, "power", "power", "power"])
            with noted(f"kill at call {at} of {len(calls)}, {calls[at - 1]}, and then {mode}"):
                disk = self.reset()
                disk.apply(self._fault(self.scenario.command, "kill", at))
                pin_times(self.folder)
                resume = self.scenario.resume_command
                later = self._undisturbed(resume)
                second = self.random.randint(1, len(later) + 1)
                killed = disk.tree()
                disk.apply(later[: second - 1])
                cut = disk.tree_after_power_cut(self.random, self.random.choice([0.0, 0.5]))
                disk.apply(later[second - 1 :])
                if later:
                    self._cut_power_after_success(disk)
                with noted(f"the second at call {second} of {len(later)}"):
                    if mode == "power":
                        write_tree(self.folder, cut)
                        self.scenario.check_interrupted()
                    else:
                        write_tree(self.folder, killed)
                        self._fault(resume, mode, second)
                    self.scenario.recover()


def sweep_test(
    scenarios: Mapping[str, Callable[[], Scenario]], points: int, modes: Sequence[Any] = MODES
) -> Any:
    """A test of each scenario in each mode. The modes of a scenario share its sweep."""
    latest: dict[str, Sweep] = {}

    @pytest.mark.parametrize("mode", modes)
    @pytest.mark.parametrize("scenario", scenarios)
    def test(scenario: str, mode: str, tmp_path_factory: pytest.TempPathFactory) -> None:
        if scenario not in latest:
            latest.clear()
            with chdir(tmp_path_factory.mktemp(scenario)):
                latest[scenario] = Sweep(scenarios[scenario](), points)
        latest[scenario].run(mode)

    return test


def check_report(ended: Attempt, command: Command, mode: str, at: int) -> None:
    """A fault ends the command with an error that gives the cause: no crash, and no success."""
    assert "panicked" not in ended.stderr and "HDF5-DIAG" not in ended.stderr, ended.stderr
    if len(ended.calls) < at:
        # Ranks that share out work make a different number of calls each time.
        assert ended.status == 0, ended.stderr
    elif mode in ("kill", "tear"):
        has_parent = command.ranks or command.has_workers
        assert ended.status != 0 if has_parent else ended.status == -signal.SIGKILL
    elif ended.status == 0:
        struck = [n for n, call in enumerate(ended.calls) if call.outcome == Outcome.STRUCK]
        lost = [str(ended.calls[n]) for n in struck if not is_harmless(ended.calls, n)]
        assert not lost, f"success was reported after a failed {lost[0]}"
    else:
        assert ended.status == 1, f"exit status {ended.status}\n{ended.stderr}"
        causes = ["input/output error"] if mode == "eio" else ["no space left", "no storage space"]
        assert any(cause in ended.stderr.lower() for cause in causes), ended.stderr


def is_harmless(calls: Sequence[Call], index: int) -> bool:
    """Only the close of a file with nothing left to write has nothing to report."""
    call = calls[index]
    earlier = (c.kind for c in reversed(calls[:index]) if c.inode == call.inode)
    last = next((kind for kind in earlier if kind in (Kind.WRITE, Kind.TRUNCATE, Kind.SYNC)), None)
    return call.kind == Kind.CLOSE and last in (Kind.SYNC, None)


@contextmanager
def noted(note: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"{note} (seed {SEED})")
        raise
