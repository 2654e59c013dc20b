"""The package's functions."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, overload

from numpy.typing import DTypeLike

from . import _each, _jobs, _native
from ._call import Call
from ._display import Display
from ._errors import ClusterError, FileError, UsageError, without_own_frames
from ._inputs import Arrays, Source
from ._interpreters import command
from ._map import StatedShape
from ._options import data_for
from ._process_base import ProcessBase
from ._results import Result, RunPlan

_FAILED_POSITIONS_STATUS = 3

PathLike = str | os.PathLike[str]
Target = Callable[..., Any] | ProcessBase | str


@overload
def map(
    function: Callable[..., Any],
    input: Source,
    output: PathLike,
    *,
    each: Literal[True],
    **options: Any,
) -> dict[str, Result]: ...
@overload
def map(
    function: Callable[..., Any],
    input: Source,
    output: PathLike,
    *,
    batch: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    shape: StatedShape | Mapping[str, StatedShape] | None = None,
    dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
    read_as: DTypeLike | None = None,
    fill: float | None = None,
    ragged_limit: int | None = None,
    each: Literal[False] = False,
    **options: Any,
) -> Result: ...
@without_own_frames
def map(
    function: Callable[..., Any],
    input: Source,
    output: PathLike,
    *,
    batch: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    shape: StatedShape | Mapping[str, StatedShape] | None = None,
    dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
    read_as: DTypeLike | None = None,
    fill: float | None = None,
    ragged_limit: int | None = None,
    **options: Any,
) -> Result | dict[str, Result]:
    """Calls `function` on the measurement at every position, and stores what it returns.

    The same call resumes a job that was stopped, and returns at once for one that is finished.

    Args:
        function: It returns a number or an array, which is stored as "result", or a dict of
            them. One in `Sum`, `Min`, `Max`, `ArgMin` or `ArgMax` is reduced over all positions,
            and one in `Ragged` has any number of rows.
        input: A path such as "scan.h5::/data", a pattern, or an array, such as NumPy's or xarray's.
        output: The HDF5 file of the results.
        batch: Give the function many positions at once, along a first axis. Each result that
            is not in `Sum`, `Min` or `Max` then has that axis too.
        kwargs: Further arguments of the function: any values, or `side`, `aligned` and `missing`.
        shape: The shape of a result at one position, or a dict of them. That of a ragged one
            starts with `None`.
        dtype: The type to store a result in, or a dict of them. Unless both are given, they come
            from a call on the first position.
        read_as: The type that the function gets the input in. The default is its own.
        fill: A number that the function gets in place of what is missing, such as 0 or `numpy.nan`.
            Without it a missing float is NaN, and integers that can be missing are a masked array.
        ragged_limit: The most bytes of ragged rows in one unit. The default is 16 MiB.
        **options: Those of `run`, such as `signal_axes=(-2, -1)`, `workers=4` or `overwrite=True`.
    """
    if not callable(function):
        raise UsageError(f"map takes a function first, not {function!r}; for a process, use run")
    own: dict[str, Any] = {
        "batch": batch,
        "kwargs": kwargs,
        "shape": shape,
        "dtype": dtype,
        "read_as": read_as,
    }
    own |= {"fill": fill, "ragged_limit": ragged_limit}
    return _run(function, input, output, own | options)


@overload
def run(
    process: Target, input: Source | None, output: PathLike, *, each: Literal[True], **options: Any
) -> dict[str, Result]: ...
@overload
def run(
    process: Target,
    input: Source | None,
    output: PathLike,
    *,
    each: Literal[False] = False,
    **options: Any,
) -> Result: ...
@without_own_frames
def run(
    process: Target, input: Source | None, output: PathLike, **options: Any
) -> Result | dict[str, Result]:
    """Runs or resumes a built-in process by its name, such as "sum", or a `Process`.

    Every flag of `shardwise run` is a keyword, as are those of a built-in: `signal_axes=(2, 3)`,
    `select=numpy.s_[:10]`, `max_memory="4G"`, `keep_going=True`, `overwrite=True`. There are also:

    Args:
        workers: The number of processes. The default for Python code is the cores, and 0 runs it
            in this process. Under `mpirun` or `srun` the launcher's ranks are used instead.
        comm: An mpi4py communicator to run on. Each of its ranks must make the same call.
        quiet: Show only warnings.
        then: A further step on the first result of the one before, or a list of such steps. Each
            is a built-in's name, a function, a `Process`, or a `Step` with its options.
        also: Likewise, for steps on the same input as the one before.
        each: Run one job for every match of the pattern `input`, with "{}" in `output` for the
            match's stem, and return the results by input. If some inputs fail, the others are
            done before the error is raised; with `keep_going` they are only left out.
    """
    return _run(process, input, output, options)


def _run(
    process: Target, input: Source | None, output: PathLike, options: dict[str, Any]
) -> Result | dict[str, Result]:
    report, rank = _jobs.carry_out("run", process, input, output, options)
    if options.get("each"):
        return dict(report)
    return Result(output, report, is_opened_now=rank == 0)


@overload
def plan(
    process: Target,
    input: Source | None = None,
    output: PathLike | None = None,
    *,
    each: Literal[True],
    **options: Any,
) -> dict[str, RunPlan]: ...
@overload
def plan(
    process: Target,
    input: Source | None = None,
    output: PathLike | None = None,
    *,
    each: Literal[False] = False,
    **options: Any,
) -> RunPlan: ...
@without_own_frames
def plan(
    process: Target, input: Source | None = None, output: PathLike | None = None, **options: Any
) -> RunPlan | dict[str, RunPlan]:
    """Works out what `map` or `run` would do with these arguments, and writes no results.

    `for_ranks` and `for_nodes` plan for a cluster of machines like this one.
    """
    planned, _ = _jobs.carry_out("plan", process, input, output, options)
    return dict(planned) if options.get("each") else RunPlan(*planned)


@without_own_frames
def open(output: PathLike) -> Result:
    """Opens the results of a job, finished or not."""
    status = json.loads(_native.status(os.fspath(output)))
    if change := status["input_changed"]:
        Display().warn(f"the results are not those of the input as it is now: {change}")
    return Result(output, status)


@without_own_frames
def submit(
    process: Target,
    input: Source | None,
    output: PathLike,
    *,
    slurm: Mapping[str, Any] | None = None,
    **options: Any,
) -> int:
    """Queues on Slurm what `map` or `run` would do with these arguments, and returns the job's id.

    At its wall time the job requeues itself and resumes. `open` shows how far it has got.

    Args:
        slurm: The flags of `shardwise submit`, such as `{"ntasks": 64, "time": "2:00:00"}`.
            With `"wait": True` the call returns only once the job has ended.
    """
    output, quiet = os.fspath(output), options.pop("quiet", False)
    arrays = Arrays(output, may_save=False)
    call = Call("run", process, input, output, options, arrays)
    keywords = [it for it in _native.keywords("submit") if it[0] != "dry_run"]
    requested = list(data_for(slurm or {}, keywords, os.fspath).items())
    words = call.commands.words_to_submit(json.dumps(requested), call.spec)
    program = [sys.executable, "-P", "-m", "shardwise"]
    if call.hooks:
        # With copies of the own modules, they may be edited while the job waits.
        *_, payload = call.payloads(is_queued=True)
        beside = _each.common_name(output, options)
        packed = Path(f"{beside}.slurm.hook-{_native.digest(payload)[:12]}").absolute()
        try:
            if not packed.exists():
                packed.write_bytes(payload)
        except OSError as error:
            raise FileError(f"cannot write {packed}: {error.strerror}") from None
        program = [*command("_queued"), str(packed)]
    ended = subprocess.run([*program, *words], capture_output=True, text=True, check=False)
    if ended.returncode not in (0, _FAILED_POSITIONS_STATUS):
        cause = ended.stderr.rpartition("shardwise: error: ")[2].strip()
        raise (UsageError if ended.returncode == 2 else ClusterError)(cause)
    if not quiet:
        print(ended.stderr, end="", file=sys.stderr)
    return int(json.loads(ended.stdout.splitlines()[-1])["job_id"])
