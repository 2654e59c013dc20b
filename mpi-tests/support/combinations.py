"""Draws a job from all features at once, and works out its results with NumPy."""

from dataclasses import dataclass, replace

import h5py
import numpy as np
import tifffile
import zarr


@dataclass
class Values:
    """An array as a step gets it. `wanted` has the shape of the positions."""

    array: np.ndarray
    missing: np.ndarray
    signal_axes: tuple
    wanted: np.ndarray

    def moved(self, array):
        return np.moveaxis(array, self.signal_axes, range(-len(self.signal_axes), 0))

    def signals(self, blank):
        return self.moved(np.where(self.missing, blank, self.array))


def draw_kind(rng, attributes):
    return rng.choice(["h5", "chunked", "zarr"] + ["npy", "tif"] * (not attributes))


def save_whole(rng, kind, name, array, attributes):
    """Returns the file's name."""
    chunks = tuple(int(rng.integers(1, length + 1)) for length in array.shape)
    if kind == "npy":
        np.save(f"{name}.npy", array)
    elif kind == "tif":
        tifffile.imwrite(f"{name}.tif", array, photometric="minisblack")
    elif kind == "zarr":
        version = int(rng.integers(2, 4))
        stored = zarr.create_array(f"{name}.zarr", data=array, chunks=chunks, zarr_format=version)
        stored.attrs.update(
            {"missing_value" if "Fill" in key else key: it for key, it in attributes.items()}
        )
    else:
        with h5py.File(f"{name}.h5", "w") as file:
            storage = {"chunks": chunks, "compression": "gzip"} if kind == "chunked" else {}
            file.create_dataset("data", data=array, **storage).attrs.update(attributes)
    return f"{name}.{'h5' if kind == 'chunked' else kind}"


def save_input(rng, array, attributes):
    """As one file, as parts along the first axis, or as parts of one long list of frames."""
    form = rng.choice(["whole", "parts", "frames"])
    if form == "whole":
        return [save_whole(rng, draw_kind(rng, attributes), "in", array, attributes)]
    listed = array if form == "parts" else array.reshape(-1, *array.shape[2:])
    kind = draw_kind(rng, attributes)
    for number, part in enumerate(np.array_split(listed, 2)):
        name = save_whole(rng, kind, f"in_{number}", part, attributes)
    scan = [f"--scan-shape=-1,{array.shape[1]}"] if form == "frames" else []
    return [name.replace("_1", "_*"), "--join=concat", *scan]


def draw_slice(rng, length):
    start = int(rng.integers(0, length - 3))
    return [slice(None), slice(start, None), slice(None, None, -1), slice(0, None, 2)][
        rng.integers(4)
    ]


def draw_input(rng):
    """The words that name the input, and its values."""
    shape, dtype = tuple(rng.integers(4, 9, 4)), rng.choice(["u1", "u2", "i2", "i4", "f4", "f8"])
    stored = rng.integers(1, 30, shape).astype(dtype)
    array, missing, attributes = stored.astype(float), np.zeros(shape, bool), {}
    words = ["--signal-axes=2,3", "--values=physical"]
    if rng.random() < 0.3:
        attributes = {"scale_factor": 0.5, "_FillValue": 7}
        array, missing = array / 2, stored == 7
    if rng.random() < 0.3:
        words, missing = [*words, "--invalid=9"], missing | (stored == 9)
    extras = {
        "signal-mask": rng.random(shape[2:]) < 0.9,
        "flags": rng.random(shape) < 0.1,
        "mask": rng.random(shape[:2]) < 0.8,
    }
    extras = {flag: values for flag, values in extras.items() if rng.random() < 0.25}
    for flag, values in extras.items():
        np.save(f"{flag}.npy", values)
        words.append(f"--{flag}={flag}.npy")
    missing = missing | extras.get("flags", False) | ~extras.get("signal-mask", np.True_)
    cut = tuple(draw_slice(rng, length) for length in shape)
    parts = [
        ":".join("" if it is None else str(it) for it in (s.start, s.stop, s.step)) for s in cut
    ]
    wanted = extras.get("mask", np.ones(shape[:2], bool))[cut[:2]]
    words += [f"--select={','.join(parts)}", *save_input(rng, stored, attributes)]
    is_float = "scale_factor" in attributes or stored.dtype.kind == "f"
    array = array if is_float else array.astype(int)
    return words, Values(array[cut], missing[cut], (2, 3), wanted)


def copied(values):
    return {"data": np.ma.array(values.array, mask=values.missing)}, {}


def binned(values):
    def in_pairs(it):
        return it[..., : it.shape[-1] // 2 * 2].reshape(*it.shape[:-1], -1, 2).sum(-1)

    missing = in_pairs(values.moved(values.missing)) > 0
    return {"data": np.ma.array(in_pairs(values.signals(0)), mask=missing)}, {}


def summed(values):
    signals, axes = values.signals(0), tuple(range(-len(values.signal_axes), 0))
    return {"map": signals.sum(axes)}, {"total": signals[values.wanted].sum(0)}


def averaged(values):
    present = ~values.moved(values.missing)[values.wanted]
    with np.errstate(invalid="ignore"):
        return {}, {"mean": values.signals(0)[values.wanted].sum(0) / present.sum(0)}


def counted(values):
    signals = values.signals(np.nan)[values.wanted]
    return {}, {"counts": np.histogram(signals[~np.isnan(signals)], 4, (0, 64))[0]}


def weighted(values, weights):
    return {"intensity": np.tensordot(values.signals(0), weights, weights.ndim)[..., None]}, {}


def draw_step(rng, values, number, must_hand_on):
    """Its words, its results for each position, and its results for the whole job."""
    shape = values.signals(0).shape[values.wanted.ndim :]
    names = ["copy", "sum", *["bin"] * (min(shape[-1:], default=0) > 1)]
    # The masks of a first step would need the shape of a frame before --select.
    names += ["masks"] * bool(shape and number)
    name = rng.choice(names + ["stats", "histogram"] * (not must_hand_on))
    if name == "masks":
        weights = rng.integers(1, 4, shape)
        np.save(f"weights{number}.npy", weights)
        return [name, f"--masks=weights{number}.npy"], *weighted(values, weights.astype(float))
    flags = {
        "bin": ["--factor=" + "1," * (len(shape) - 1) + "2"],
        "histogram": ["--bins=4", "--range=0:64"],
    }
    oracle = {"copy": copied, "bin": binned, "sum": summed, "stats": averaged, "histogram": counted}
    return [name, *flags.get(name, [])], *oracle[name](values)


def handed_on(name, values, result):
    axes = values.signal_axes if name == "copy" else tuple(range(values.wanted.ndim, result.ndim))
    return Values(np.ma.getdata(result), np.ma.getmaskarray(result), axes, values.wanted)


def stored(name, values, result):
    """NaN stands for what marks a missing element or a masked position."""
    result = np.ma.filled(result.astype(float), np.nan)
    handed_on(name, values, result).moved(result)[~values.wanted] = np.nan
    return result


def draw_job(rng):
    """The words after `run`, and the results of the last steps and of an earlier sum."""
    source, values = draw_input(rng)
    words, length, earlier_sums = [], rng.integers(1, 4), []
    for number in range(length):
        can_change = number > 0 and values.array.ndim > 1 and values.signal_axes != (0,)
        if is_staged := can_change and rng.random() < 0.35:
            missing = values.missing.copy()
            values.moved(missing)[~values.wanted] = True
            values = replace(
                values,
                missing=missing,
                signal_axes=(0,),
                wanted=np.ones(values.array.shape[1:], bool),
            )
        own, by_position, totals = draw_step(rng, values, number, number < length - 1)
        words += ["--then", *own, *["--signal-axes=0"] * is_staged] if number else [*own, *source]
        if number < length - 1:
            earlier_sums += [totals["total"]] if own[0] == "sum" else []
            values = handed_on(own[0], values, *by_position.values())
    results = {key: stored(own[0], values, it) for key, it in by_position.items()} | totals
    if len(earlier_sums) == 1:
        results["sum_total"] = earlier_sums[0]
    if rng.random() < 0.4:
        words += ["--also", "stats"]
        results["stats_mean"] = averaged(values)[1]["mean"]
    return words, results
