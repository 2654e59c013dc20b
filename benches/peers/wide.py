"""The wide table: every built-in, format and kind of output, small and large, worst first.

A row's name is its work, its input, and then any of `once` for `--delete-shards`, and `python`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import grouping
import shardwise as sw
import taking
import updating
import wide_jobs as jobs
import wide_kernels as kernels
from peers import Array
from timing import Bench
from wide_inputs import FORMATS, Frames
from wide_loops import Peer
from wide_race import HEADINGS, Race, behind

import quantiles

__all__ = ["HEADINGS", "ROWS", "behind"]

COUNTS, FLOATS = Frames((512, 512, 512), "u2"), Frames((128, 1024, 1024), "f4")
TOMO = Frames((900, 256, 1024), "u2", "bitshuffle", low=1500, high=300)
INPUTS = {
    **{name: replace(COUNTS, format=name) for name in FORMATS},
    "floats": FLOATS,
    "floats-nan": replace(FLOATS, has_gaps=True),
    "large": Frames((32, 2048, 2048), "f4"),
    "large-nan": Frames((32, 2048, 2048), "f4", has_gaps=True),
    "doubles": Frames((2048, 128, 128), "f8"),
    "small": Frames((16, 128, 128), "f4"),
    "spectra": Frames((16, 128, 4096), "f4"),
    "tomo": TOMO,
    "powder": Frames((128, 1024, 1024), "u4", "bitshuffle"),
}


@dataclass(frozen=True)
class BuiltIn:
    """`flags` are keywords of `sw.run`, where {} is the folder of `Frames.beside`."""

    peers: dict[str, kernels.Kernel]
    inputs: list[str]
    flags: dict[str, Any] = field(default_factory=dict)
    tolerance: float = 1e-9
    finish: Callable[[dict[str, Array]], None] | None = None


ALL_FLOATS = ["floats", "floats-nan", "large", "large-nan"]
ORDINARY = ["small", "npy", "doubles"]
FRAME = {"signal_axes": "1,2"}
BUILT_INS = {
    "copy": BuiltIn({"NumPy": kernels.copy_numpy}, [*ORDINARY, "bitshuffle"]),
    "sum": BuiltIn(
        {"NumPy": kernels.sum_numpy, "numba": kernels.sum_numba},
        ["small", "doubles", *FORMATS, *ALL_FLOATS, "powder"],
        FRAME,
    ),
    "stats": BuiltIn(
        {"NumPy": kernels.stats_numpy, "numba": kernels.stats_numba},
        [*ORDINARY, *ALL_FLOATS, "powder"],
        FRAME,
        1e-6,
        kernels.finish_stats,
    ),
    "histogram": BuiltIn(
        {"NumPy": kernels.histogram_numpy, "numba": kernels.histogram_numba},
        [*ORDINARY, *ALL_FLOATS],
        {"bins": kernels.BINS, "range": f"{kernels.LOW}:{kernels.HIGH}"},
    ),
    "radial": BuiltIn(
        {"NumPy": kernels.radial_numpy, "numba": kernels.radial_numba}, [*ORDINARY, *ALL_FLOATS]
    ),
    "masks": BuiltIn(
        {"NumPy": kernels.masks_numpy},
        [*ORDINARY, "floats"],
        {"disc": f"64,64,{kernels.DISC_RADIUS}"},
    ),
    "com": BuiltIn({"NumPy": kernels.com_numpy, "numba": kernels.com_numba}, [*ORDINARY, "floats"]),
    "flat-field": BuiltIn(
        {"NumPy": kernels.flat_field_numpy},
        ["small", "floats", "tomo"],
        {"darks": "{}/dark.npy", "flats": "{}/flat.npy", "minus_log": True},
        1e-5,
    ),
    "bin": BuiltIn({"numba": kernels.bin_numba}, ["small", "npy", "floats"], {"factor": 2}, 1e-6),
    "snip": BuiltIn({"PyXRF": kernels.snip_numba}, ["spectra"], tolerance=1e-4),
    "xrf-roi": BuiltIn(
        {"NumPy": kernels.roi_numpy},
        ["small", "floats"],
        {"no_snip": True, "roi": "all=0.2:1", "e_linear": 0.01},
    ),
    "xrf-fit": BuiltIn(
        {"SciPy": kernels.fit_scipy}, ["small"], {"no_snip": True, "model": "{}/model.npy"}, 1e-6
    ),
}


def built_in(process: str, source: str, variant: str, bench: Bench) -> Race:
    work, frames = BUILT_INS[process], INPUTS[source]
    path, beside = frames.path(bench.inputs), frames.beside(bench.inputs)
    flags = {k: v.format(beside) if isinstance(v, str) else v for k, v in work.flags.items()}
    if frames.has_gaps:
        flags["invalid"] = "nan"
    if variant == "once":
        flags["delete_shards"] = True
    if variant == "python":
        ours: Any = partial(sw.run, process, path, quiet=True, **flags)
    else:
        spelled = {f"--{name.replace('_', '-')}": value for name, value in flags.items()}
        words = [flag if value is True else f"{flag}={value}" for flag, value in spelled.items()]
        ours = jobs.command(bench, process, path, *words)
    peers = {
        name: Peer(kernel, frames, path, beside, work.finish).prepared()
        for name, kernel in work.peers.items()
    }
    return Race(ours, peers, tolerance=work.tolerance, is_ours_warm=variant == "python")


RACES: dict[str, Callable[[Bench], Race]] = {}
for process, work in BUILT_INS.items():
    variants = [(source, "") for source in work.inputs]
    variants += [(source, "python") for source in dict.fromkeys([work.inputs[0], work.inputs[-1]])]
    if process in ("copy", "flat-field", "bin"):
        variants += [(source, "once") for source in work.inputs]
    for source, variant in variants:
        name = f"{process}-{source}-{variant}".rstrip("-")
        RACES[name] = partial(built_in, process, source, variant)

TOMO_ZARR, SMALL_ZARR = replace(TOMO, format="zarr"), Frames((16, 128, 128), "u2", "zarr")
RACES |= {
    "zarr-frames": partial(jobs.to_zarr, TOMO_ZARR, [1, 256, 1024], "bitshuffle"),
    "zarr-cubes": partial(jobs.to_zarr, TOMO_ZARR, [64, 64, 64], "zstd"),
    "zarr-sinograms": partial(jobs.to_zarr, TOMO_ZARR, [900, 1, 1024], "zstd"),
    "zarr-plain": partial(jobs.to_zarr, INPUTS["zarr"], [8, 256, 256], "none"),
    "zarr-small": partial(jobs.to_zarr, SMALL_ZARR, [4, 128, 128], "zstd"),
    "map-elements-tomo": partial(jobs.mapped, TOMO, jobs.scaled, jobs.scale_kernel),
    "map-elements-small": partial(jobs.mapped, INPUTS["small"], jobs.scaled, jobs.scale_kernel),
    "map-sum-floats": partial(jobs.mapped, FLOATS, jobs.survey, kernels.sum_numpy),
    "map-halo-floats": partial(jobs.halo, FLOATS),
    "own-sum-floats": partial(jobs.own_sum, FLOATS),
    "own-sum-large": partial(jobs.own_sum, INPUTS["large"]),
    "climate-trend": jobs.trend,
    "climate-stats": partial(jobs.climate_stats, False),
    "climate-stats-packed": partial(jobs.climate_stats, True),
    "across-powder": partial(jobs.sum_across, INPUTS["powder"]),
    "across-floats": partial(jobs.sum_across, FLOATS),
    "shift-virtual": partial(jobs.sum_joined, True),
    "shift-joined": partial(jobs.sum_joined, False),
    "shift-each": partial(jobs.sum_each, []),
    "shift-each-once": partial(jobs.sum_each, ["--delete-shards"]),
    "store": jobs.fill_store,
}
TARGETS = {
    **{f"{it}-{on}": 1 for it in ["sum", "stats", "radial", "histogram"] for on in ALL_FLOATS},
    "zarr-frames": 1.3,
    "zarr-cubes": 1.3,
    "flat-field-tomo": 1,
    "flat-field-tomo-once": 1.7,
    "map-elements-tomo": 1,
    "map-halo-floats": 1,
    "climate-trend": 1.5,
    "across-powder": 1.5,
    "shift-virtual": 1.5,
    "shift-each": 0.33,
    "shift-each-once": 1,
    "store": 0.4,
}
RACES |= grouping.RACES
TARGETS |= grouping.TARGETS
RACES |= quantiles.RACES
TARGETS |= quantiles.TARGETS
RACES |= taking.RACES
RACES |= updating.RACES
TARGETS |= updating.TARGETS


def row(name: str, bench: Bench) -> list[str]:
    return RACES[name](bench).run(name, TARGETS.get(name), bench)


ROWS = {f"wide-{name}": partial(row, name) for name in RACES}
