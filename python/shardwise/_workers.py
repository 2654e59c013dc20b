"""A job on worker processes. With `keep_going`, new ones take over from those that die or hang."""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import _native
from ._attempt import Attempt, Death
from ._display import Display
from ._errors import Error, HookError, UsageError
from ._stops import STOPPED_STATUS, Stops

# The engine takes a kill for the hook's fault only the second time.
_MOST_FRUITLESS_ATTEMPTS = 3


def carry_out(
    payloads: Iterable[bytes],
    words: list[str],
    facts: dict[str, Any],
    workers: int | None,
    display: Display,
    stops: Stops,
) -> Any:
    """Returns rank 0's ending, or `None` if a signal came too early for one."""
    if workers is not None and workers < 0:
        raise UsageError(f"the number of workers cannot be {workers}")
    count = 1 if facts["is_imagined"] else workers or _native.cores()
    refusals = []
    for payload in payloads:
        with open(os.memfd_create("shardwise-hook"), "wb") as file:
            file.write(payload)
            file.flush()
            try:
                job = _Job(file.fileno(), words, facts, display, stops)
                ending = job.on(count)
                # Each interpreter takes its share of the memory, so fewer may fit.
                while _is_too_large(ending) and not workers and count > 1:
                    count //= 2
                    ending = job.on(count)
                return ending
            except _NotLoaded as refusal:
                refusals.append(str(refusal))
    raise UsageError(refusals[0])


def _is_too_large(ending: Any) -> bool:
    outcome = ending["outcome"] if ending else {}
    parts = [outcome, *outcome.get("run_each", {}).get("jobs", ())]
    return any((part.get("error") or {}).get("kind") == "Memory" for part in parts)


class _NotLoaded(Exception):
    """A worker could not unpack the hook."""


class _Job:
    def __init__(
        self, payload: int, words: list[str], facts: dict[str, Any], display: Display, stops: Stops
    ) -> None:
        self._payload, self._words, self._facts = payload, words, facts
        self._display, self._stops = display, stops
        self._keeps_going = facts["keep_going"]
        self._fatal: list[str] = []
        self._began = time.monotonic()

    def on(self, count: int) -> Any:
        is_fresh = self._words != self._facts["resumed"]
        mark, done, failed = self._mark() if self._keeps_going and not is_fresh else ("", 0, 0)
        reused = done if self._facts["retry_failed"] else done + failed
        fruitless, is_first = 0, True
        while True:
            attempt = self._attempt(count, is_first)
            if attempt.broken:
                raise _NotLoaded(attempt.broken)
            report = attempt.ending and attempt.ending["outcome"].get("run")
            each = attempt.ending and attempt.ending["outcome"].get("run_each")
            is_finished = (report and report["state"] != "partial") or (
                each and each["exit_status"] != STOPPED_STATUS
            )
            is_hindered = attempt.death or ((report or each) and attempt.has_overrun)
            if is_finished or self._stops.caught or not is_hindered:
                if report and not is_first:
                    self._count_all_attempts(report, reused)
                return attempt.ending
            if attempt.death and not self._keeps_going:
                raise HookError(f"{self._account(attempt.death)}; --keep-going gets past it")
            if attempt.has_computed:
                self._words = self._facts["resumed"]
            before, mark = mark, self._mark()[0]
            fruitless, is_first = fruitless + 1 if mark == before else 0, False
            if attempt.death and attempt.death.trial:
                self._fatal.append(attempt.death.trial[0])
            elif fruitless >= _MOST_FRUITLESS_ATTEMPTS:
                cause = self._account(attempt.death) if attempt.death else "the hook has overrun"
                raise HookError(f"{cause}, and {fruitless} further attempts got no further")

    def _attempt(self, count: int, is_first: bool) -> Attempt:
        words = list(self._words)
        if (limit := self._facts["time_limit"]) is not None and not is_first:
            left = max(limit - (time.monotonic() - self._began), 0)
            end = words.index("--") if "--" in words else len(words)
            words.insert(end, f"{self._facts['time_limit_flag']}={left}")
        attempt = Attempt(self._display, self._stops, self._facts["unit_time_limit"])
        attempt.is_first = is_first
        order = {"payload": self._payload, "words": words, "fatal": self._fatal}
        attempt.run(count, {**order, "shows_crashes": not self._keeps_going})
        return attempt

    def _mark(self) -> tuple[str, int, int]:
        marks, done, failed = "", 0, 0
        for output in self._outputs():
            # What cannot be read is for the workers to report.
            with suppress(Error):
                mark = _native.progress_mark(output, self._facts["unit_time_limit"])
                marks, done, failed = marks + mark[0], done + mark[1], failed + mark[2]
        return marks, done, failed

    def _outputs(self) -> list[Path]:
        if not (output := self._facts["output"]):
            return []
        return _native.outputs_of_each(output) if self._facts["each"] else [Path(output)]

    def _count_all_attempts(self, report: dict[str, Any], reused: int) -> None:
        report["computed"], report["reused"] = report["done"] + report["failed"] - reused, reused
        report["seconds"] = time.monotonic() - self._began

    def _account(self, death: Death) -> str:
        place = death.trial[1] if death.trial else ""
        for output in self._outputs():
            with suppress(Error):
                if not place and (suspects := json.loads(_native.status(output))["suspects"]):
                    place = f"{output}: " * self._facts["each"] + suspects[0]["place"]
        return f"{place}: " * bool(place) + f"a worker {death.how}"
