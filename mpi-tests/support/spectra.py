"""Fluorescence spectra to test with."""

import numpy as np


def model(channels, lines):
    """Gaussian lines, one to a column."""
    centres = np.linspace(0.1, 0.9, lines) * channels
    return np.exp(-0.5 * ((np.arange(channels)[:, None] - centres) / 5) ** 2)


def counts(shape, channels, lines=6):
    """Poisson counts of those lines, some absent, on a falling background."""
    rng = np.random.default_rng(0)
    heights = np.maximum(rng.normal(200, 400, (*shape, lines)), 0)
    background = 40 * np.exp(-4 * np.arange(channels) / channels)
    return rng.poisson(heights @ model(channels, lines).T + background).astype("f8")
