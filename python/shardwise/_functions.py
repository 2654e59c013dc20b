"""The package's functions.

Each imports the rest of the package when it is called, so that workers can start meanwhile.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native, _pool
from ._errors import UsageError, without_own_frames

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from ._blocks import Lengths
    from ._inputs import Source
    from ._map import StatedShape
    from ._overview import Overview
    from ._process_base import ProcessBase
    from ._results import Result, RunPlan

    PathLike = str | os.PathLike[str]
    Target = Callable[..., Any] | ProcessBase | str


@overload
def map(
    function: Callable[..., Any],
    input: Source,
    output: PathLike | None = None,
    *,
    each: Literal[True],
    **options: Any,
) -> dict[str, Result]: ...
@overload
def map(
    function: Callable[..., Any],
    input: Source,
    output: PathLike | None = None,
    *,
    batch: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    shape: StatedShape | Mapping[str, StatedShape] | None = None,
    dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
    read_as: DTypeLike | None = None,
    fill: float | None = None,
    ragged_limit: int | None = None,
    blocks: Lengths | None = None,
    halo: Lengths | None = None,
    edge: str | float | None = None,
    setup: Callable[[], Mapping[str, Any]] | None = None,
    each: Literal[False] = False,
    **options: Any,
) -> Result: ...
@without_own_frames
def map(
    function: Callable[..., Any],
    input: Source,
    output: PathLike | None = None,
    *,
    batch: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    shape: StatedShape | Mapping[str, StatedShape] | None = None,
    dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
    read_as: DTypeLike | None = None,
    fill: float | None = None,
    ragged_limit: int | None = None,
    blocks: Lengths | None = None,
    halo: Lengths | None = None,
    edge: str | float | None = None,
    setup: Callable[[], Mapping[str, Any]] | None = None,
    **options: Any,
) -> Result | dict[str, Result]:
    """Calls `function` on the measurement at every position, and stores what it returns.

    The same call resumes a job that was stopped, and returns at once for one that is finished.

    Args:
        function: It returns a number or an array, which is stored as "result", or a dict of
            them. One in `Sum`, `Mean`, `Min`, `Max`, `ArgMin` or `ArgMax` is reduced over all
            positions, and one in `Ragged` has any number of rows. A DataArray keeps its labels.
        input: A path such as "scan.h5::/data", a pattern, a list of paths, or an array, such as
            NumPy's or xarray's. Of a ragged result the function gets each position's rows, and of
            a Dataset with several variables a dict of their measurements.
        output: The file of the results: HDF5, or Zarr if it ends in ".zarr". Without one it is a
            trial, whose results last only as long as the `Result` or any of its arrays.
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
        blocks: Give the function blocks of the array in place of positions. It returns arrays of
            the shape that it gets. This is a length for all axes, one for each, or a dict by name.
        halo: So many further elements on both sides of a block, which are taken off the results.
            It is given as `blocks` is, and chooses the blocks if they are not given.
        edge: What a halo has beyond the array: "reflect" (the default), "nearest" or a number.
        setup: It is called once in each worker, and returns a dict of further keywords for the
            function, such as a model. The function may change those, and nothing puts them back.
        **options: Those of `run`, such as `signal_axes=(-2, -1)`, `workers=4` or `update=True`.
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
    own |= {"fill": fill, "ragged_limit": ragged_limit, "setup": setup}
    own |= {"blocks": blocks, "halo": halo, "edge": edge}
    return _run(function, input, output, own | options)


@overload
def run(
    process: Target,
    input: Source | None,
    output: PathLike | None = None,
    *,
    each: Literal[True],
    **options: Any,
) -> dict[str, Result]: ...
@overload
def run(
    process: Target,
    input: Source | None,
    output: PathLike | None = None,
    *,
    each: Literal[False] = False,
    **options: Any,
) -> Result: ...
@without_own_frames
def run(
    process: Target, input: Source | None, output: PathLike | None = None, **options: Any
) -> Result | dict[str, Result]:
    """Runs or resumes a built-in process by its name, such as "sum", or a `Process`.

    Without an `output` it is a trial, as for `map`.

    Every flag of `shardwise run` is a keyword, as are those of a built-in: `signal_axes=(2, 3)`,
    `select=numpy.s_[:10]`, `max_memory="4G"`, `keep_going=True`, `overwrite=True`. There are also:

    Args:
        update: Make the output match this call, and compute only what has changed. With it, a
            cell resumes, takes in new data, and starts afresh after an edit of the hook.
        by: Labels, for each of which every reduction is kept, along a new first axis: an array or a
            list over the positions, a coordinate's name, or a part of a time, such as "time.month".
        workers: The number of processes. The default for Python code is the cores, and 0 runs it
            in this process. Under `mpirun` or `srun` the launcher's ranks are used instead.
        comm: An mpi4py communicator to run on. Each of its ranks must make the same call.
        quiet: Show only warnings.
        then: A further step on the first result of the one before, or a list of such steps. Each
            is a built-in's name, a function, a `Process`, or a `Step` with its options.
        also: Likewise, for steps on the same input as the one before.
        follow: Compute a scan while it is written, until it ends or shows nothing new for `idle`,
            which is "10m" by default. Meanwhile `open` gives the results so far.
        each: Run one job for every match of the pattern `input`, with "{}" in `output` for the
            match's stem, and return the results by input. If some inputs fail, the others are
            done before the error is raised; with `keep_going` they are only left out.
    """
    return _run(process, input, output, options)


def _run(
    process: Target, input: Source | None, output: PathLike | None, options: dict[str, Any]
) -> Result | dict[str, Result]:
    workers = options.get("workers")
    is_alone = options.get("comm") is None and _native.launcher_rank() is None
    if is_alone and not isinstance(process, str) and (workers is None or type(workers) is int):
        _pool.start_ahead(workers)
    from ._jobs import carry_out

    results: Result | dict[str, Result] = carry_out("run", process, input, output, options)
    return results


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
    from ._array_names import spelled
    from ._jobs import carry_out
    from ._results import RunPlan

    planned = carry_out("plan", process, input, output, options)
    return dict(planned) if options.get("each") else RunPlan(planned[0], spelled(planned[1]))


@without_own_frames
def open(output: PathLike) -> Result:
    """Opens the results of a job, finished or not."""
    from ._display import Display
    from ._results import Result

    status = json.loads(_native.status(os.fspath(output)))
    if change := status["input_changed"]:
        Display().warn(f"the results are not those of the input as it is now: {change}")
    return Result(output, status)


@without_own_frames
def status(outputs: PathLike | Iterable[PathLike]) -> Overview:
    """How the jobs stand whose outputs a pattern such as "out/*.h5" matches, or a list names.

    A pattern also finds the jobs that are waiting, or that failed before they wrote anything.
    """
    from ._overview import JobSummary, Overview

    names = [outputs] if isinstance(outputs, str | os.PathLike) else outputs
    text, table = _native.overview([os.fspath(name) for name in names])
    facts = json.loads(text)
    return Overview((JobSummary(**job) for job in facts["jobs"]), facts["exit_status"], table)


@without_own_frames
def submit(
    process: Target,
    input: Source | None,
    output: PathLike | None = None,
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
    from ._submitting import submit

    if output is None:
        raise UsageError("a submitted job outlives the call, so it needs an output")
    return submit(process, input, os.fspath(output), slurm or {}, options)
