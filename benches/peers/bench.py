"""Times shardwise beside its peers on two cores, and prints the tables in Markdown.

Contestants take turns, with a warm page cache; a time is the median, and the answers are checked
against each other. Ours is the whole process. A peer's time leaves out Python's start, imports,
compilation and the start of its cluster. The inputs are made once and kept: about 42 GB.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import against_peers
import at_scale
import cbf_series
import decomposition
import detectors
import fits_files
import following
import large_frames
import plain_formats
import pyramid
import python_calls
import python_hooks
import rechunking
import scans
import sweep
import wide
import xarray_inputs
from inputs import Inputs
from timing import Bench, BenchError, say

MODULES = [
    against_peers,
    large_frames,
    scans,
    detectors,
    plain_formats,
    fits_files,
    cbf_series,
    following,
    decomposition,
    python_hooks,
    python_calls,
    xarray_inputs,
    rechunking,
    pyramid,
    sweep,
    at_scale,
    wide,
]
TABLES = [(module.HEADINGS, module.ROWS) for module in MODULES]
NAMES = [name for _, rows in TABLES for name in rows]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/bench", description=__doc__, epilog=f"rows: {' '.join(NAMES)}"
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a row, or how some rows' names start [all]")
    add("--ours-only", action="store_true", help="leave out the peers and the limits")
    add("--turns", type=int, default=3, metavar="N", help="[3]")
    add("--scale", type=float, default=1, help="shrink the work, say to 0.05, for a trial")
    folder = Path(__file__).resolve().parents[2] / "bench-data"
    add("--folder", type=Path, default=folder, help="for the inputs and outputs [bench-data]")
    arguments = parser.parse_args()
    if arguments.turns < 1 or not 0 < arguments.scale <= 1:
        parser.error("--turns must be at least 1, and --scale above 0 and at most 1")
    chosen = [] if arguments.rows else NAMES
    for word in arguments.rows:
        matches = [word] if word in NAMES else [name for name in NAMES if name.startswith(word)]
        if not matches:
            parser.error(f"there is no row '{word}'; the rows are: {' '.join(NAMES)}")
        chosen = chosen + matches
    arguments.rows = chosen
    return arguments


def keep_to_two_cores() -> None:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) > 2:
        os.sched_setaffinity(0, cores[:2])
        # Open MPI would bind its ranks to cores of its own choice.
        os.environ["OMPI_MCA_hwloc_base_binding_policy"] = "none"
        os.environ["PRTE_MCA_hwloc_default_binding_policy"] = "none"


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, os.uname().machine)


def print_table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    for cells in [headings, ["---"] * len(headings), *lines]:
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def main() -> int:
    arguments = parse_arguments()
    keep_to_two_cores()
    inputs = Inputs(arguments.folder.resolve() / f"scale-{arguments.scale:g}", arguments.scale)
    build = Path(os.environ["SHARDWISE_BUILD"])
    failed = []
    for headings, rows in TABLES:
        lines = []
        for name in filter(arguments.rows.__contains__, rows):
            say(name)
            with tempfile.TemporaryDirectory(prefix="outputs-", dir=inputs.folder) as scratch:
                bench = Bench(build, inputs, Path(scratch), arguments.turns, arguments.ours_only)
                try:
                    lines.append(rows[name](bench))
                    print("    " + " | ".join(lines[-1]), file=sys.stderr)
                except BenchError as error:
                    say(f"{name} failed: {error}")
                    failed.append(name)
        if rows is wide.ROWS:
            lines.sort(key=wide.behind, reverse=True)
        if lines:
            print_table(headings, lines)
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores of {processor()}; medians of {arguments.turns} turn(s).")
    if arguments.scale < 1:
        print(f"A trial at scale {arguments.scale:g}: the targets are meant for scale 1.")
    if failed:
        print(f"These rows failed: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
