"""Spectra in clusters, and Lloyd's iteration in plain NumPy."""

import numpy as np


def spectra(positions=60):
    """The clusters overlap and lie all over the scan, so that it takes several passes."""
    random = np.random.default_rng(2)
    return random.normal(size=(3, 4))[random.integers(0, 3, positions)] + random.normal(
        scale=0.4, size=(positions, 4)
    )


def lloyd(values, labels, valid=slice(None)):
    """From the first pass's `labels`: the last's, the centres, and the number of passes."""
    values, labels, earlier = values[valid], labels[valid], None
    clusters = range(labels.max() + 1)
    for passes in range(1, 100):
        centres = np.array([np.nanmean(values[labels == it], 0) for it in clusters])
        if np.array_equal(centres, earlier):
            return labels, centres, passes
        labels, earlier = np.nansum((values[:, None] - centres) ** 2, 2).argmin(1), centres
    raise AssertionError("the centres never stay")
