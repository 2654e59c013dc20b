"""Draws a job that has a drawn set of features, and spells it as a command."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import xarray

from . import files, oracle, scans
from .oracle import Unfit, require
from .scans import DIMS, pick

# Each feature, and the share of the jobs that have it.
FEATURES = {
    "labels": 0.55,
    "lazy": 0.25,
    "missing": 0.6,
    "groups": 0.5,
    "taking": 0.45,
    "stages": 0.35,
    "passes": 0.5,
    "update": 0.4,
    "writing once": 0.2,
    "new format": 0.5,
    "ranks": 0.45,
    "kill": 0.75,
}


@dataclass
class Step:
    link: str
    process: str
    flags: dict
    signal: tuple | None = None

    @property
    def takes_passes(self):
        is_open = self.process == "histogram" and "range" not in self.flags
        return is_open or self.process in ("pca", "quantile")


@dataclass
class Job:
    features: set
    storage: files.Storage
    scan: xarray.Dataset
    signal: tuple
    options: dict = field(default_factory=dict)
    labels: str | None = None
    earlier: xarray.Dataset | None = None
    steps: list = field(default_factory=list)
    expected: dict = field(default_factory=dict)
    has_image: bool = False
    lazy_way: str = ""
    loaded: list = field(default_factory=list)

    def first_values(self, scan):
        attributes = self.storage.attributes
        return oracle.first_values(scan, self.signal, self.options, attributes, self.labels)

    def save(self, scan, earlier=None):
        self.storage.save(scan, earlier)
        for number, step in enumerate(self.steps):
            if step.process == "masks" and earlier is None:
                np.save(files.FOLDER / f"weights{number}.npy", step.flags["masks"])

    def spelled_steps(self):
        for number, step in enumerate(self.steps):
            weights = {"masks": files.from_job(f"weights{number}.npy")}
            yield step.link, step.process, step.flags | (weights if "masks" in step.flags else {})

    def python_arguments(self):
        """For `calls.call`."""
        source = self.storage.source(), self.lazy_way, "labels" in self.features
        return source, list(self.spelled_steps()), self.options, self.loaded

    def words(self):
        (_, process, flags), *later = self.spelled_steps()
        options = flags | self.options | self.storage.options(self.scan)
        words = ["run", process, self.storage.source(), *spelled(options)]
        for link, process, flags in later:
            words += [f"--{link}", process, *spelled(flags)]
        return words


def spelled(options):
    def text(value):
        if isinstance(value, dict):
            return ",".join(f"{name}={text(it)}" for name, it in value.items())
        if isinstance(value, slice):
            ends = [value.start, value.stop, *[value.step] * (value.step is not None)]
            return ":".join("" if it is None else str(it) for it in ends)
        return ",".join(map(text, value)) if isinstance(value, tuple) else str(value)

    for name, value in options.items():
        value = slice(*value) if name == "range" else value
        yield f"--{name.replace('_', '-')}" + ("" if value is True else f"={text(value)}")


def draw_storage(rng, features):
    attributes = {}
    if "missing" in features and rng.random() < 0.5:
        attributes = {"_FillValue": scans.FILL} | pick(rng, [{}, {"scale_factor": 0.5}])
    kinds = [it for it in files.FORMATS if (it in files.NEW_FORMATS) == ("new format" in features)]
    kinds = [it for it in kinds if (it in files.LABELLED) == ("labels" in features)]
    if "lazy" in features and "labels" not in features:
        # A dask array has no attributes, and opens only these by itself.
        kinds, attributes = [it for it in kinds if it.endswith(("h5", "zarr", "npy"))], {}
    kind = pick(rng, [it for it in kinds if it in files.WITH_ATTRIBUTES or not attributes])
    forms = ["whole", "parts", *["frames"] * (not features & {"labels", "lazy"})]
    form = "frames" if kind in files.OF_ONE_FRAME else pick(rng, forms)
    chunks = rng.integers(1, 8, 4) * ([1, 1, 32, 32] if "writing once" in features else 1)
    is_named = "labels" in features and rng.random() < 0.6
    return files.Storage(kind, form, attributes, tuple(chunks), pick(rng, [2, 3]), is_named)


def spelled_axes(features, dims, signal):
    by_name = "labels" in features and set(signal) <= {*DIMS, "position"}
    return signal if by_name else tuple(dims.index(it) for it in signal)


def draw_input(rng, features, has_exact_sums):
    storage, is_large = draw_storage(rng, features), "writing once" in features
    types = files.types_of(storage.kind, storage.attributes)
    dtype = pick(rng, [it for it in types if int(it[1]) >= 4 or not is_large])
    scan = scans.draw_scan(rng, dtype, is_large, has_exact_sums)
    others = [] if is_large else [("time",), ("x",), ("site", "x")]
    signal = pick(rng, [("y", "x")] * 4 + others)
    positions = tuple(it for it in DIMS if it not in signal)
    job = Job(features, storage, scan, signal)
    options = job.options
    options["signal_axes"] = spelled_axes(features, DIMS, signal)

    if "missing" in features:
        extras = {"signal_mask": (signal, 0.9), "flags": (DIMS, 0.1), "mask": (positions, 0.8)}
        for name, (dims, share) in extras.items():
            if rng.random() < 0.35:
                scan[name] = scans.draw_bools(rng, scan, dims, share)
        # What xarray has unpacked has other stored values.
        if rng.random() < 0.25 and not ("lazy" in features and storage.attributes):
            options["invalid"] = scans.INVALID
        require(storage.attributes or "invalid" in options or len(scan) > 1)
    if "taking" in features:
        dims = scans.draw_some(rng, positions, from_the_first=not storage.has_named_extras)
        scan["take"] = scans.draw_bools(rng, scan, dims, 0.75)
    if "groups" in features and "labels" in features and rng.random() < 0.5:
        job.labels = options["by"] = pick(rng, scans.OWN_LABELS)
    elif "groups" in features:
        dims, job.labels = scans.draw_some(rng, positions), "by"
        scan["by"] = scans.draw_labels(rng, scan, dims)
        scan["by"].attrs["along"] = positions
    options |= {it: files.from_job(storage.name_of(it)) for it in scan if it != "data"}
    if storage.has_named_extras and "by" in scan and scan["by"].dtype.kind == "U":
        # Strings are never a file's evident array.
        options["by"] += "::the_by"

    if "labels" in features:
        needed = [scan[it].dims for it in ["take" if "take" in scan else None, job.labels] if it]
        may_drop = not any("site" in it for it in [signal, *needed])
        options["select"] = scans.draw_selection_by_label(rng, scan, may_drop)
    elif rng.random() < 0.7:
        options["select"] = tuple(scans.draw_indices(rng, it) for it in scan["data"].shape)
    if "update" in features:
        job.earlier, options["update"] = scans.draw_earlier(rng, scan), True
    if "lazy" in features:
        job.lazy_way = pick(rng, ["as it is", "rechunked", "computed"])
        job.loaded = [it for it in scan if it != "data" and rng.random() < 0.5]
    return job


def draw_step(rng, features, link, values, hands_on, is_first):
    shape = values.signal_shape
    names = ["copy", "sum", *["bin"] * bool(shape), *["halved"] * ("lazy" in features)]
    # The masks of a first step would need the shape of a frame before --select.
    names += ["masks"] * bool(shape and not is_first) + ["stats", "histogram"] * (not hands_on)
    if "writing once" in features:
        # Beside a copy of large frames, only a histogram takes its passes quickly.
        names += ["copy"] * 5 + ["histogram"] * 2 * (not hands_on)
    elif "passes" in features:
        names += ["quantile", "pca", "pca"]
    name = pick(rng, names)
    ranges = [{"range": (0, 64)}, *[{}] * 3 * ("passes" in features)]
    flags = {
        "bin": {"factor": (*[1] * (len(shape) - 1), 2)},
        "masks": {"masks": rng.integers(1, 4, shape)},
        "histogram": {"bins": 4} | pick(rng, ranges),
        "quantile": {"q": pick(rng, [(0.5,), (0.25, 1.0), (0.0, 0.5, 0.75)])},
        "pca": {"components": int(rng.integers(1, 3))},
    }
    return Step(link, name, flags.get(name, {}))


def results_of(step, values, number):
    """The values that a step gets, and what `oracle.compute` returns."""
    values = values.along(step.signal) if step.signal else values
    flags = {name: it for name, it in step.flags.items() if name != "signal_axes"}
    return values, *oracle.compute(step.process, flags, values, number)


def draw_steps(rng, job, values):
    """Sets the steps, and their results. It returns those for each position."""
    features, made, grouped = job.features, [], False
    length = rng.integers(1 + ("stages" in features), 4)
    turn = rng.integers(1, length) if "stages" in features else None
    for number in range(length + (rng.random() < 0.4)):
        link, signal = "then" if number < length else "also", None
        if number == turn:
            require(values.array.ndim > 1)
            signal = (pick(rng, values.wanted.dims),)
            values = values.along(signal)
        is_first = number == 0 or (link == "also" and length == 1)
        step = draw_step(rng, features, link, values, number < length - 1, is_first)
        if signal:
            step.signal = signal
            step.flags["signal_axes"] = spelled_axes(features, values.array.dims, signal)
        _, by_position, totals, after = results_of(step, values, number)
        grouped |= values.is_grouped and bool(totals)
        made.append((step, by_position, totals))
        values = after if number < length - 1 else values
    job.steps = [it[0] for it in made]
    # Which of two like steps gets a number in its results' names depends on the stages.
    earlier = [it.process for it in job.steps[: length - 1]]
    require(not any(it.process in earlier for it in job.steps[length:]))
    require(grouped == ("groups" in features))
    require(any(it.takes_passes for it in job.steps) == ("passes" in features))

    # The image of an OME-Zarr is a result of the last stage.
    finals = [own | totals for _, own, totals in made[length - 1 :]]
    job.has_image = any(is_image(it) for results in finals for it in results.values())
    job.expected, last = {}, {}
    for number, (step, by_position, totals) in enumerate(made):
        prefix = "" if number == length - 1 else f"{step.process}_"
        others = [it.process for n, it in enumerate(job.steps) if n not in (number, length - 1)]
        if number >= length - 1:
            last |= by_position
        elif step.process == "quantile" or step.process in others:
            # Its result is handed on, or else has a number in its name.
            continue
        results = totals | (by_position if number >= length - 1 else {})
        job.expected |= {prefix + name: it for name, it in results.items()}
    return list(last.values())


def check_earlier(job):
    """The same command must make sense before the update, and leave that something to do."""
    values = after = job.first_values(job.earlier)
    require(not values.equals(job.first_values(job.scan)))
    for number, step in enumerate(job.steps):
        values, _, _, after = results_of(step, after if step.link == "then" else values, number)


def is_image(result):
    return result.dims[-2:] == ("y", "x") and result.ndim <= 3


def draw_output(rng, job, positions, by_position):
    features, options = job.features, job.options
    outputs = ["out.h5", "out.h5", "out.zarr", *["out.ome.zarr"] * 2 * job.has_image]
    options["output"] = pick(rng, outputs)
    options["compression"] = pick(rng, ["none", "none", "gzip:1", "zstd:1", "bitshuffle"])
    if "writing once" in features:
        require(any(4 * it.size > 1 << 20 for it in by_position))
    if rng.random() < 0.3 or ("writing once" in features and options["output"] == "out.h5"):
        options["delete_shards"] = True
    # Where series are the positions, large frames would make too many small units.
    has_series = any(it.signal or it.process == "quantile" for it in job.steps)
    if rng.random() < 0.85 and not ("writing once" in features and has_series):
        options["unit_size"] = max(1 + 3 * has_series, positions // int(rng.integers(3, 12)))
    if rng.random() < 0.85:
        options["checkpoint_interval"] = 0
    if by_position and rng.random() < 0.2 and "writing once" not in features:
        options["chunks"] = tuple(int(rng.integers(1, it + 1)) for it in by_position[0].shape)
    if rng.random() < 0.3:
        options["values"] = "physical"


def draw_features(seed):
    rng = np.random.default_rng([seed, 0])
    features = {name for name, share in FEATURES.items() if rng.random() < share}
    # Of the new formats, xarray opens those that have labels.
    return features | ({"labels"} if {"lazy", "new format"} <= features else set())


def draw_job(seed, has_exact_sums):
    features, rng = draw_features(seed), np.random.default_rng([seed, 1])
    while True:
        with suppress(Unfit), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            job = draw_input(rng, features, has_exact_sums)
            values = job.first_values(job.scan)
            for _ in range(8):
                with suppress(Unfit):
                    by_position = draw_steps(rng, job, values)
                    if job.earlier is not None:
                        check_earlier(job)
                    draw_output(rng, job, values.wanted.size, by_position)
                    return job
