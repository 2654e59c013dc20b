"""From a call of `map`, `run` or `plan` to the engine, and back."""

import json
import os
import re
import signal
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import _each, _errors, _native, _trials, _workers
from ._call import Call
from ._display import Display
from ._errors import Error, UsageError
from ._inputs import Arrays
from ._lazy_reads import MUST_BE_COPIED
from ._old_digests import may_hold_old_job
from ._overwrite import replaces
from ._results import Result
from ._shared_arguments import sharing_arguments
from ._stops import STOPPED_STATUS, Stops
from ._values import as_array

_REASONS_SHOWN = 5
_OTHER_CONTENTS = "is an array with other contents"
_OTHER_VALUES = re.compile(f"{_OTHER_CONTENTS}|first values have changed")
_UNSTEADY = (
    r"\g<0>, since a lazy array gives other values each time that it is read. "
    "Seed it, or save it to a file"
)
_ENDING_CAUSES = ("SIGTERM", "SIGUSR1", "Slurm's time limit")


def carry_out(
    command: str, target: object, input: object, output: Any, options: dict[str, Any]
) -> Any:
    """Returns the `Result` or the plan, or with `each` all of them."""
    workers, comm = options.pop("workers", None), options.pop("comm", None)
    comm = _launchers_ranks() if comm is None else comm
    rank = 0 if comm is None else comm.rank
    output = None if output is None else os.fspath(output)
    stops, folder = Stops(), None
    try:
        if command == "run" and output is None:
            folder = _trials.new_folder(options.pop("scratch", None), comm)
            output = folder.output(bool(options.get("each")))
        with Display(options.pop("quiet", False)) as display:
            if command == "run" and options.get("follow") and rank == 0 and not options.get("each"):
                display.follow(output)
            execute = partial(_execute, workers=workers, comm=comm, display=display, stops=stops)
            ending = _with_arrays((command, target, input, output), options, comm, execute, stops)
        outcome = ending["outcome"] if ending else {}
        caught = stops.caught or (ending["signal"] and signal.Signals[ending["signal"]])
        if "run" in outcome and rank == 0:
            _show(outcome["run"], display, can_resume=folder is None)
        if "run_each" in outcome and rank == 0:
            _each.show(outcome["run_each"], display, can_resume=folder is None)
        _handle_stop(caught, outcome)
        if "error" in outcome:
            _raise(**outcome["error"], is_own=comm is None)
        if options.get("each"):
            return _each.results_of(outcome, bool(options.get("keep_going")))
        if command == "run":
            return Result(output, outcome["run"], is_opened_now=rank == 0 and folder is None)
        return outcome[command]
    except BaseException as error:
        # A notebook keeps the traceback, and with it this frame.
        folder = None
        if rank > 0 and isinstance(error, Error | KeyboardInterrupt):
            from ._mpi import keep_quiet_about

            keep_quiet_about(error)
        raise


def _with_arrays(
    job: tuple[str, object, object, str | None],
    options: dict[str, Any],
    comm: Any,
    execute: Callable[[Call], Any],
    stops: Stops,
) -> Any:
    """Executes the job, and again if the way in which its arrays were given has stopped it."""
    output, may_share, copies_lazy, labelled = job[-1], True, False, None
    beside = output and _each.common_name(output, options)
    # Only then does starting again replace nothing but this call's own work.
    is_new = not (
        options.get("each") or any(os.path.lexists(f"{output}{it}") for it in ("", ".shards"))
    )
    while True:
        bound = options.get("max_memory")
        with Arrays(beside, comm, False, bound, may_share, copies_lazy) as arrays:
            arrays.drops_labels = labelled is not None
            ending = execute(Call(*job, options, arrays))
        refusal = _workers.error_of_kind(ending, "Refused")
        if stops.caught:
            return ending
        is_other = refusal and comm is None and _OTHER_VALUES.search(refusal["message"])
        if refusal and is_other and any(it.array.is_unsteady() for it in arrays.lazy):
            refusal["message"] = _OTHER_VALUES.sub(_UNSTEADY, refusal["message"], 1)
            return ending
        if labelled and _workers.error_of_kind(ending, "Usage"):
            return labelled
        may_match = refusal and not labelled and _may_match_a_copy(refusal["message"], output)
        if arrays.has_labels and may_match and may_hold_old_job(output, options):
            # 0.2.0 kept no labels, and its job goes on without them.
            copies_lazy, labelled = True, ending
        elif refusal and _may_match_flags(refusal["message"], job[2], output, options):
            # 0.2.0 gave a masked array's mask as flags, and its job goes on so.
            masked: Any = job[2]
            options = {**options, "flags": np.ma.getmaskarray(masked)}
            job = (*job[:2], as_array(masked, "the array"), output)
        elif refusal and MUST_BE_COPIED in refusal["message"]:
            if not (is_new or replaces(options)):
                refusal["message"] += "; overwrite=True starts again with a copy"
                return ending
            copies_lazy = True
            if _trials.is_of_trial(output):
                _trials.discard_results(output, comm)
            elif not replaces(options):
                options = {**options, "overwrite": True}
        elif refusal and arrays.reads_in_place and (may_match or options.get("each")):
            copies_lazy = True
        # Copies in shared memory may take the room that the job needs, so they give way to it.
        elif may_share and arrays.shared_bytes and _workers.is_too_large(ending):
            may_share = False
        else:
            return ending


def _may_match_a_copy(refusal: str, output: str | None) -> bool:
    """Whether the stored job has read only copies, and of this shape. To copy may take hours."""
    if _OTHER_CONTENTS not in refusal or "'s shape" in refusal:
        return False
    with suppress(Error):
        stored = json.loads(_native.Results(Path(output or "")).description())["provenance"]
        paths = [stored["input"] or "", *(it["path"] for it in stored.get("other_inputs", ()))]
        return not any(re.match(r"array-\w+\W+lazy", os.path.basename(it)) for it in paths)
    return False


def _may_match_flags(
    refusal: str, input: object, output: str | None, options: dict[str, Any]
) -> bool:
    lacks_flags = "read with flags" in refusal and options.get("flags") is None
    return lacks_flags and np.ma.isMaskedArray(input) and may_hold_old_job(output, options)


def _launchers_ranks() -> Any:
    if (rank := _native.launcher_rank()) is None:
        return None
    from ._mpi import everyone

    try:
        _native.check_launch()
    except Error:
        # Nothing connects the tasks, and the launcher might kill the first before it has spoken.
        if rank > 0:
            raise SystemExit(0) from None
        raise
    return everyone()


def _execute(call: Call, workers: int | None, comm: Any, display: Display, stops: Stops) -> Any:
    if comm is None and (workers or (workers is None and (call.hooks or call.has_lazy_input))):
        with stops, sharing_arguments():
            payloads = call.payloads()
            return _workers.carry_out(call.spec, payloads, workers, display, stops)
    from . import _in_process

    with _in_process.as_in_a_worker(call.hooks) if call.hooks else nullcontext():
        if comm is not None:
            return _in_process.among_ranks(call.commands, call.spec, comm, display)
        if json.loads(call.spec.json())["options"]["unit_time_limit"] is not None:
            raise UsageError("unit_time_limit needs workers, since a thread cannot be ended")
        with stops:
            return _in_process.alone(call.commands, call.spec, display, stops)


def _show(report: dict[str, Any], display: Display, can_resume: bool) -> None:
    total, state = report["positions"], report["state"].replace("-", " ")
    line = f"{state}: computed {report['computed']:,} of {total:,} in {report['seconds']:.1f} s"
    display.end(total - report["pending"], total, line)
    for failure in report["failures"][:_REASONS_SHOWN]:
        first = tuple(failure.get("first_in_input", failure["first"]))
        stage = f" in stage {failure['stage']}" if "stage" in failure else ""
        count, reason = failure["positions"], failure["reason"]
        display.warn(f"{count:,} failed{stage}, the first at {first}: {reason}")
    if report["state"] == "partial":
        advice = "; the same call resumes" if can_resume else ""
        left = f"with {report['pending']:,} positions to go"
        display.warn(
            f"stopped {'before its scan has ended' if report['following'] else left}{advice}"
        )


def _handle_stop(caught: signal.Signals | None, outcome: Any) -> None:
    """The caller must not go on with half of its results, unless it has set a time limit."""
    report = outcome.get("run") or outcome.get("run_each")
    cause = report and report["stopped_by"]
    if caught == signal.SIGINT or cause == "SIGINT":
        raise KeyboardInterrupt
    is_cut_short = caught and (cause or not outcome)
    if is_cut_short or caught == signal.SIGTERM or cause in _ENDING_CAUSES:
        raise SystemExit(STOPPED_STATUS)


def _raise(kind: str, message: str, is_own: bool) -> None:
    if kind != "Process":
        raise _errors.of_engine(kind, message)
    message = re.sub(r"^(rank \d+: )?(map: )?", "", message)
    for text, cause in _errors.raised.items():
        if is_own and message.endswith(text):
            _errors.raised.clear()
            raise _errors.HookError(message.removesuffix(text) + _errors.brief(cause)) from cause
    raise _errors.HookError(message)
