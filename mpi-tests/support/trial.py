"""Runs programs/trial.rs, and reads its log of hook calls."""

import json
from pathlib import Path
from typing import Any

from job_files import OUT
from launch import Started

# The job of most tests: 60 positions of in.h5, in 15 units of 4.
ROWS = ["rows", "in.h5::/data", "--unit-size", 4]
# Units run in order, and each is committed before the next starts.
IN_ORDER = ["--threads", 1, "--checkpoint-interval", 0]
# The positions that the hook of the last run was told to fail.
FAILING: list[int] = []


def start(*args: Any, out: Path | str = OUT, **options: Any) -> Started:
    """Options such as `error=[3]` or `hold=["finish"]` say where the hooks misbehave."""
    FAILING[:] = [*options.get("fail", ()), *options.get("fail_at_length", ())]
    launch = {name: options.pop(name) for name in ["ranks", "cwd", "prefix"] if name in options}
    env = dict(options.pop("env", {}))
    env |= {f"TRIAL_{what.upper()}": ",".join(map(str, at)) for what, at in options.items()}
    # Otherwise mpirun lingers for seconds after ranks that have exited with a status other than 0.
    env["OMPI_MCA_odls_base_sigkill_timeout"] = "0"
    return Started("run", *args, "-o", out, "--json", program="trial", env=env, **launch)


def run(*args: Any, status: int | None = 0, **options: Any) -> Started:
    Path("calls").unlink(missing_ok=True)
    return start(*args, **options).wait(status)


def tool(command: str, *args: Any, out: Path | str = OUT, status: int = 0) -> Started:
    return Started(command, out, *args, "--json", program="trial").wait(status)


def calls() -> list[tuple[int, list[int]]]:
    """The rank and positions of each hook call since the last `run` began."""
    text = Path("calls").read_text() if Path("calls").exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def computed() -> list[int]:
    """A call that only repeats an earlier one without the rows that failed there does not count."""
    found, unfailed = [], []
    for _, positions in calls():
        if positions in unfailed:
            unfailed.remove(positions)
            continue
        found += positions
        if (rest := [it for it in positions if it not in FAILING]) != positions:
            unfailed.append(rest)
    return sorted(found)


def errors(done: Started) -> list[str]:
    return [line for line in done.stderr.splitlines() if line.startswith("shardwise: error:")]
