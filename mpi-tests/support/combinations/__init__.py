"""Draws a job from all features at once, and works out its results with xarray and NumPy.

`scans` draws the values and `files` stores them. `oracle` computes, `jobs` draws the steps and the
options, and `calls` starts a job from Python.
"""

import os


def seeds(usual):
    """SHARDWISE_COMBINATIONS asks for others: `500` for so many, or `200:500` for those."""
    asked = os.environ.get("SHARDWISE_COMBINATIONS")
    return range(*map(int, asked.split(":"))) if asked else usual
