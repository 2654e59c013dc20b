"""Draws an input and the arrays beside it as one Dataset, whose variables are named as options."""

import numpy as np
import xarray

DIMS = ("time", "site", "y", "x")
FILL, INVALID = 7, 9
# The labels of `by` that the input itself has.
OWN_LABELS = ["time.month", "time.season", "time.year", "station"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_scan(rng, dtype, is_large, has_exact_sums):
    """A large one gives results that are worth writing only once."""
    frame = (112, 136) if is_large else rng.integers(4, 8, 2)
    shape = (rng.integers(8, 13), rng.integers(4, 6), *frame)
    stored = rng.integers(1, 30, shape).astype(dtype)
    if dtype == "f8" and not has_exact_sums:
        stored += np.where(np.isin(stored, [FILL, INVALID]), 0, rng.random(shape))
    sites = pick(rng, [[10, 20, 30, 40, 50], ["Ayr", "Bern", "Cork", "Dax", "Ely"]])
    coordinates = {
        "time": xarray.date_range("2011-11-20", periods=shape[0], freq="11D"),
        "site": sites[: shape[1]],
        "station": ("site", [8, 3, 8, 5, 3][: shape[1]]),
        "y": 30 - 0.5 * np.arange(shape[2]),
        "x": 0.25 * np.arange(shape[3]),
    }
    return xarray.Dataset({"data": (DIMS, stored)}, coordinates)


def draw_bools(rng, scan, dims, share):
    return dims, rng.random([scan.sizes[it] for it in dims]) < share


def draw_some(rng, dims, from_the_first=False):
    """Neighbours among `dims`."""
    start = 0 if from_the_first else rng.integers(len(dims))
    return dims[start : rng.integers(start, len(dims)) + 1]


def draw_labels(rng, scan, dims):
    """The last of each kind of label is a missing one, or else negative."""
    labels = pick(rng, [[4, 1, -2], [True, False], [2.0, 5.0, np.nan], ["ore", "glass", ""]])
    shares = [0.45, 0.45, 0.1] if len(labels) == 3 else None
    return dims, rng.choice(labels, [scan.sizes[it] for it in dims], p=shares)


def draw_indices(rng, length):
    start = int(rng.integers(1, min(length - 2, 4)))
    return pick(rng, [np.s_[:], np.s_[start:], np.s_[:-1], np.s_[::-1], np.s_[::2]])


def draw_selection_by_label(rng, scan, may_drop_site):
    """As `select` takes it in Python."""
    sites = scan.site.values.tolist()
    choices = {
        "time": [np.s_["2011-12":], np.s_["2011-11-25":"2012-02"], np.s_[:"2012-02-10"], "2012"],
        "site": [slice(sites[1], None), slice(sites[0], sites[2]), *sites[1:2] * may_drop_site],
        "y": [np.s_[29.5:], np.s_[29.7:-100.0], np.s_[30.0::2]],
        "x": [np.s_[0.25:], np.s_[0.1:99.0]],
    }
    selection = {}
    for dim in rng.permutation(DIMS)[: rng.integers(1, 4)].tolist():
        if rng.random() < 0.75:
            selection[dim] = pick(rng, choices[dim])
        else:
            selection[f"{dim}.index"] = draw_indices(rng, scan.sizes[dim])
    return selection


def draw_earlier(rng, scan):
    """The scan as it was before an update: shorter, or with one other value."""
    change = pick(rng, ["end", "end", "start", "value", "value"])
    if change != "value":
        return scan.isel(time=np.s_[:-2] if change == "end" else np.s_[3:])
    earlier = scan.copy(deep=True)
    values = earlier[pick(rng, list(scan.data_vars))].values
    here = tuple(rng.integers(values.shape))
    others = values[values != values[here]]
    values[here] = pick(rng, others if len(others) else values.ravel())
    return earlier
