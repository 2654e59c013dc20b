"""The outcome of `each=True`: one job for every match of a pattern."""

from collections.abc import Mapping
from typing import Any

from . import _errors, _native
from ._display import Display
from ._results import Result, RunPlan

_ERROR_STATUS = 1
_INPUTS_SHOWN = 5


def common_name(output: str, options: Mapping[str, Any]) -> str:
    """What the files that a call keeps beside its output are named after."""
    return str(_native.common_name_of_each(output)) if options.get("each") else output


def show(each: dict[str, Any], display: Display, can_resume: bool) -> None:
    jobs = each["jobs"]
    reports = {job["input"]: job["result"] for job in jobs if job["result"]}
    finished = sum(report["state"] != "partial" for report in reports.values())
    line = f"{finished:,} of {len(jobs):,} inputs are finished, after {each['seconds']:.1f} s"
    display.end(finished, len(jobs), line)
    for input in [input for input, report in reports.items() if report["failures"]][:_INPUTS_SHOWN]:
        failed = reports[input]["failed"] + reports[input]["failed_earlier"]
        reason = reports[input]["failures"][0]["reason"]
        display.warn(f"{input}: {failed:,} failed, such as: {reason}")
    if each["stopped_by"]:
        advice = "; the same call resumes" if can_resume else ""
        display.warn(f"stopped when {line}{advice}")


def results_of(outcome: dict[str, Any], keeps_going: bool) -> dict[str, Result | RunPlan]:
    """By input. All ranks raise, or none, though only the first knows the jobs."""
    each, texts = outcome.get("plan_each") or (outcome["run_each"], None)
    failed = [job for job in each["jobs"] if job["error"]]
    lines = [f"{len(failed):,} of {len(each['jobs']):,} inputs failed"]
    lines += [f"{job['input']}: {job['error']['message']}" for job in failed[:_INPUTS_SHOWN]]
    account = "\n".join(lines) if failed else "some inputs failed"
    if each["exit_status"] == _ERROR_STATUS and not keeps_going:
        raise _errors.of_engine(failed[0]["error"]["kind"] if failed else "", account)
    if failed:
        Display().warn(account)
    # Thousands of outputs are not all opened for results that may never be read.
    return {
        job["input"]: RunPlan(job["result"], texts[number])
        if texts
        else Result(job["output"], job["result"], is_opened_now=False)
        for number, job in enumerate(each["jobs"])
        if job["result"]
    }
