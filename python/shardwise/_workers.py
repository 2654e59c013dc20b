"""A job on worker processes. With `keep_going`, new ones take over from those that die or hang."""

import json
from collections.abc import Iterable
from typing import Any

from . import _native
from ._attempt import Attempt
from ._display import Display
from ._errors import HookError, UsageError
from ._stops import STOPPED_STATUS, Stops


def carry_out(
    spec: _native.Spec,
    payloads: Iterable[bytes],
    workers: int | None,
    display: Display,
    stops: Stops,
) -> Any:
    """Returns rank 0's ending, or `None` if a signal came too early for one."""
    if workers is not None and workers < 0:
        raise UsageError(f"the number of workers cannot be {workers}")
    goal = json.loads(spec.json())["goal"]
    is_imagined = goal != "run" and goal["plan"]["for_ranks"] is not None
    count = 1 if is_imagined else workers or _native.cores()
    refusals = []
    for payload in payloads:
        try:
            job = _Job(spec, payload, display, stops)
            ending = job.on(count)
            # What earlier jobs have imported takes memory too.
            if is_too_large(ending) and job.was_warm:
                ending = job.on(count, may_be_warm=False)
            # Each interpreter takes its share of the memory, so fewer may fit.
            while is_too_large(ending) and not workers and count > 1:
                count //= 2
                ending = job.on(count)
            return ending
        except _NotLoaded as refusal:
            refusals.append(str(refusal))
    raise UsageError(refusals[0])


def is_too_large(ending: Any) -> bool:
    return error_of_kind(ending, "Memory") is not None


def error_of_kind(ending: Any, kind: str) -> dict[str, str] | None:
    outcome = ending["outcome"] if ending else {}
    errors = (it.get("error") for it in [outcome, *outcome.get("run_each", {}).get("jobs", ())])
    return next((it for it in errors if it and it["kind"] == kind), None)


class _NotLoaded(Exception):
    """A worker could not unpack the hook."""


class _Job:
    def __init__(self, spec: _native.Spec, payload: bytes, display: Display, stops: Stops) -> None:
        self._supervisor, self._payload = _native.Supervisor(spec), payload
        self._spec = spec.json()
        self._display, self._stops = display, stops
        # The positions at which the trial of `map` has died, of which the job's files know nothing.
        self._fatal: list[str] = []
        self.was_warm = False

    def on(self, count: int, may_be_warm: bool = True) -> Any:
        while True:
            attempt = self._attempt(count, may_be_warm)
            if attempt.needs_fresh_workers:
                if self._stops.caught:
                    return None
                attempt = self._attempt(count, may_be_warm=False)
            self.was_warm = attempt.was_warm
            if attempt.broken:
                raise _NotLoaded(attempt.broken)
            trial = attempt.death.trial if attempt.death else None
            if trial:
                self._fatal.append(trial[0])
            self._supervisor.note_exit(bool(attempt.death and attempt.death.has_exited))
            starts_again, reason = self._supervisor.after(
                self._has_died(attempt), bool(self._stops.caught), has_learned=bool(trial)
            )
            if reason:
                place = trial[1] if trial else self._supervisor.place_of_death()
                cause = f"a worker {attempt.death.how}" if attempt.death else "the hook has overrun"
                reason += attempt.death.frames if attempt.death else ""
                raise HookError(f"{place}: {cause}; {reason}" if place else f"{cause}; {reason}")
            if not starts_again:
                return attempt.ending

    def _has_died(self, attempt: Attempt) -> bool:
        """A death does not count once the job is finished, nor an overrun that is its error."""
        outcome = attempt.ending["outcome"] if attempt.ending else {}
        if "run" in outcome:
            is_unfinished = outcome["run"]["state"] == "partial"
        elif "run_each" in outcome:
            is_unfinished = outcome["run_each"]["exit_status"] == STOPPED_STATUS
        else:
            return attempt.death is not None
        return is_unfinished and (attempt.death is not None or attempt.has_overrun)

    def _attempt(self, count: int, may_be_warm: bool) -> Attempt:
        earlier = self._supervisor.earlier_attempts()
        options = json.loads(self._spec)["options"]
        attempt = Attempt(self._display, self._stops, options["unit_time_limit"])
        attempt.is_first = json.loads(earlier) is None
        order: dict[str, Any] = {"spec": self._spec, "fatal": self._fatal}
        order |= {"earlier": earlier, "shows_crashes": not options["keep_going"]}
        order |= {"names_flags": self._display.names_flags}
        attempt.run(count, order, self._payload, may_be_warm)
        return attempt
