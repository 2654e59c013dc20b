"""The table of jobs on an xarray beside the same jobs on its files by name. Both sides are warm."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shardwise as sw
import xarray
from inputs import Inputs
from timing import Bench, agree, shown, verdict
from wide_inputs import climate
from wide_jobs import slopes

HEADINGS = ["Work", "On the xarray", "By name", "Ratio", "Target", "Reached"]
TARGET = 1.3

# An array, the name of its files, and the slice of those that it is.
Pair = tuple[Any, str, str | None]


def years(is_packed: bool, inputs: Inputs) -> Pair:
    folder = climate(inputs, is_packed)
    return xarray.open_mfdataset(sorted(folder.iterdir())).sst, f"{folder}/sst_*.nc::sst", None


def sliced(inputs: Inputs) -> Pair:
    array, name, _ = years(True, inputs)
    start, stop = len(array) // 4, len(array) // 2
    array = array.isel(time=slice(start, stop)).sel(lat=slice(-60, 60)).rename(lat="y")
    return array.assign_coords(y=array.y + 90), name, f"{start}:{stop},30:150"


def one_year(chunks: dict[str, int] | None, inputs: Inputs) -> Pair:
    file = climate(inputs, is_packed=True) / "sst_2010.nc"
    return xarray.open_dataset(file, chunks=chunks).sst, f"{file}::sst", None


def one_month(inputs: Inputs) -> Pair:
    array, name, _ = one_year(None, inputs)
    return array[: len(array) // 12 + 2], name, f":{len(array) // 12 + 2}"


def in_zarr(inputs: Inputs) -> Pair:
    def make(store: Path) -> None:
        with xarray.open_dataset(climate(inputs, is_packed=False) / "sst_2010.nc") as data:
            data.drop_encoding().chunk(time=5).to_zarr(store, zarr_format=2)

    store = inputs.cached("climate-zarr", "sst.zarr", make)
    return xarray.open_zarr(store).sst, f"{store}::sst", None


JOBS: dict[str, tuple[Callable[..., Any], str]] = {
    "stats": (partial(sw.run, "stats", signal_axes=(1, 2)), "mean"),
    "trend": (partial(sw.map, slopes, signal_axes=0, batch=True), "result"),
}


def compared(title: str, job: str, source: Callable[[Inputs], Pair], bench: Bench) -> list[str]:
    (run, result), found = JOBS[job], {}

    def turn(side: str) -> float:
        # A new array has a graph that has not been unfolded yet.
        array, name, select = source(bench.inputs)
        given, options = (array, {}) if side == "xarray" else (name, {"select": select})
        output, start = bench.fresh(side), time.perf_counter()
        results = run(given, output, quiet=True, **options)
        seconds, found[side] = time.perf_counter() - start, results[result][...]
        return seconds

    turn("xarray")
    times = bench.race({side: partial(turn, side) for side in ("xarray", "name")})
    sw.end_workers()
    own, by_name = (np.nan_to_num(it, nan=-99) for it in found.values())
    agree(result, own, by_name, tolerance=1e-4)
    ratio = times["xarray"] / times["name"]
    cells = [f"`{job}`, {title}", shown(times["xarray"]), shown(times["name"]), f"{ratio:.3g}×"]
    return [*cells, f"{TARGET}× at most", verdict(ratio <= TARGET)]


SOURCES: list[tuple[str, str, Callable[[Inputs], Pair]]] = [
    ("years", "`open_mfdataset` of ten years", partial(years, False)),
    ("packed", "the same, packed", partial(years, True)),
    ("sliced", "a slice of that, with other labels", sliced),
    ("year", "`open_dataset` of a year", partial(one_year, None)),
    ("dask", "the same with dask", partial(one_year, {})),
    ("zarr", "`open_zarr` of a year", in_zarr),
    ("month", "a month", one_month),
]
ROWS: dict[str, Callable[[Bench], list[str]]] = {
    f"xarray-{job}-{word}": partial(compared, title, job, source)
    for job in JOBS
    for word, title, source in SOURCES
}
