"""What a job must give, by xarray and NumPy. NaN stands for all that is missing or masked.

A process here returns its results for each position, and then those of the whole job.
"""

from dataclasses import dataclass, replace

import numpy as np
import xarray
from xarray import DataArray


class Unfit(Exception):
    """The drawn job asks for something that has no single answer, such as a bin of nothing."""


def require(condition):
    if not condition:
        raise Unfit


@dataclass
class Values:
    """An array as a step gets it. `wanted` lies along its positions, and `labels` along some."""

    array: DataArray
    wanted: DataArray
    labels: DataArray | None

    @property
    def signal(self):
        return tuple(it for it in self.array.dims if it not in self.wanted.dims)

    @property
    def signal_shape(self):
        return tuple(self.array.sizes[it] for it in self.signal)

    @property
    def is_grouped(self):
        return self.labels is not None and set(self.labels.dims) <= set(self.wanted.dims)

    def equals(self, other):
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(own is None or own.equals(it) for own, it in pairs)

    def rows(self):
        return self.array.transpose(*self.wanted.dims, ...).values[self.wanted.values]

    def like_signal(self, values, *first):
        coordinates = {it: self.array[it].values for it in self.signal if it in self.array.coords}
        return DataArray(values, coordinates, (*first, *self.signal))

    def along(self, signal):
        everywhere = self.array.isel(dict.fromkeys(signal, 0), drop=True)
        return replace(self, wanted=xarray.ones_like(everywhere, bool))


def first_values(scan, signal, options, attributes, labels):
    """`labels` names a variable or a coordinate of `scan`."""
    stored = scan["data"]
    array = stored.astype(float) * attributes.get("scale_factor", 1)
    array = array.where(
        ~stored.isin([attributes.get("_FillValue", -1), options.get("invalid", -1)])
    )
    array = array.where(scan.get("signal_mask", True) & ~scan.get("flags", np.False_))
    scan = scan.assign(data=array, **({"by": scan[labels].variable} if labels else {}))
    if "take" in scan:
        numbers = {f"{it}_in_input": (it, np.arange(scan.sizes[it])) for it in scan["take"].dims}
        scan = scan.assign_coords(numbers)
    select = options.get("select", {})
    if isinstance(select, tuple):
        select = {f"{dim}.index": it for dim, it in zip(stored.dims, select, strict=True)}
    for name, it in select.items():
        scan = scan.isel({name[:-6]: it}) if name.endswith(".index") else scan.sel({name: it})
    if "take" in scan:
        dims, indices = scan["take"].dims, np.nonzero(scan["take"].values)
        along = "position" if len(dims) > 1 else dims[0]
        scan = scan.isel(
            {d: DataArray(it, dims=along) for d, it in zip(dims, indices, strict=True)}
        )
    require(scan["data"].size)
    values = Values(scan["data"], None, scan.get("by")).along(signal)
    return replace(values, wanted=values.wanted & scan.get("mask", True))


def copy(values):
    return {"data": values.array}, {}


def halved(values):
    return {"data": values.array.transpose(..., *values.signal) / 2}, sum_(values)[1]


def bin_(values, factor):
    require(factor and values.signal_shape[-1] > 1)
    dim, array = values.signal[-1], values.array.transpose(..., *values.signal)
    left, right = array[..., :-1:2], array[..., 1::2]
    along = [name for name, it in array.coords.items() if dim in it.dims]
    binned = left.drop_vars(along) + right.drop_vars(along)
    if dim in along and dim in ("y", "x"):
        binned[dim] = (left[dim].values + right[dim].values) / 2
    return {"data": binned}, {}


def sum_(values):
    total = values.like_signal(np.nansum(values.rows(), 0))
    return {"map": values.array.fillna(0).sum(values.signal)}, {"total": total}


def masks(values, masks):
    require(masks.shape == values.signal_shape)
    weighted = values.array * DataArray(masks, dims=values.signal)
    return {"intensity": weighted.sum(values.signal).expand_dims("mask", axis=-1)}, {}


def rows_or_a_gap(values):
    return values.rows() if values.wanted.any() else np.full((1, *values.signal_shape), np.nan)


def stats(values):
    rows, names = rows_or_a_gap(values), ["mean", "std", "min", "max"]
    return {}, {it: values.like_signal(getattr(np, f"nan{it}")(rows, 0)) for it in names}


def histogram(values, bins, range=None):
    rows = values.rows()
    counts, edges = np.histogram(rows[~np.isnan(rows)], bins, range)
    return {}, {"counts": DataArray(counts, dims="bin"), "edges": DataArray(edges, dims="edge")}


def quantile(values, q):
    rows = rows_or_a_gap(values)
    # NumPy's nanquantile takes one series at a time, which is too slow for large frames.
    ordered, counts = np.sort(rows, 0), (~np.isnan(rows)).sum(0)
    found = np.full((len(q), *values.signal_shape), np.nan)
    for count in np.unique(counts[counts > 0]):
        found[:, counts == count] = np.quantile(ordered[:count, counts == count], q, 0)
    return {}, {"quantile": values.like_signal(found, "q")}


def pca(values, components):
    """An SVD is the answer where the gaps are whole channels, and the components stand apart."""
    rows = values.rows()
    require(len(rows) > components + 2 and 0 < np.prod(values.signal_shape) <= 256)
    rows = rows.reshape(len(rows), -1)
    is_there = ~np.isnan(rows).all(0)
    require(is_there.sum() > components and not np.isnan(rows[:, is_there]).any())
    mean = rows.mean(0)
    left, strengths, right = np.linalg.svd((rows - mean)[:, is_there], full_matrices=False)
    require((-np.diff(strengths)[:components] > 1e-3 * strengths[0]).all())
    right = right[:components]
    require((np.diff(np.sort(abs(right)))[:, -1] > 1e-6).all())
    signs = np.sign(right[range(components), abs(right).argmax(1)])
    vectors = np.full((components, len(mean)), np.nan)
    vectors[:, is_there] = right * signs[:, None]
    scores = np.full((*values.wanted.shape, components), np.nan)
    scores[values.wanted.values] = (left * strengths)[:, :components] * signs
    totals = {
        "components": values.like_signal(vectors.reshape(-1, *values.signal_shape), "component"),
        "mean": values.like_signal(mean.reshape(values.signal_shape)),
        "singular_values": DataArray(strengths[:components], dims="component"),
    }
    dims = (*values.wanted.dims, "component")
    return {"scores": DataArray(scores, values.wanted.coords, dims)}, totals


PROCESSES = {
    it.__name__.rstrip("_"): it
    for it in [copy, halved, bin_, sum_, masks, stats, histogram, quantile, pca]
}


def in_groups(process, values, flags):
    """Each group's results are those of a mask of its label alone."""
    labels = [it for it in np.unique(values.labels) if it == it and it != ""]
    require(labels)
    by_position, each = {}, []
    for label in labels:
        wanted = values.wanted & (values.labels == label)
        own, totals = process(replace(values, wanted=wanted), **flags)
        by_position = {it: own[it].where(wanted, by_position.get(it, np.nan)) for it in own}
        each.append(totals)
    axis = DataArray(labels, dims="group", name="group")
    return by_position, {name: xarray.concat([it[name] for it in each], axis) for name in each[0]}


def compute(name, flags, values, number):
    """A step's results for each position, its totals, and the values that it hands on."""
    if values.is_grouped:
        # Once an axis is binned, its labels fit no more.
        require(values.labels.sizes.items() <= values.wanted.sizes.items())
        has_label = values.labels.notnull() & (values.labels.astype(str) != "")
        values = replace(values, wanted=values.wanted & has_label)
        by_position, totals = in_groups(PROCESSES[name], values, flags)
    else:
        by_position, totals = PROCESSES[name](values, **flags)
    by_position = {key: it.where(values.wanted) for key, it in by_position.items()}
    # A later step may make an axis of the same kind.
    for results in by_position, totals:
        for key, it in results.items():
            new = set(it.dims) - set(values.array.dims)
            results[key] = it.rename({dim: f"{dim}{number}" for dim in new})
    if name == "quantile":
        return by_position, totals, replace(values, array=totals[name]).along(values.signal)
    return by_position, totals, replace(values, array=next(iter(by_position.values()), None))
