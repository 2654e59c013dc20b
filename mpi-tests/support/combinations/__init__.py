"""Draws a job from all features at once, and works out its results with xarray and NumPy.

`scans` draws the values and `files` stores them. `oracle` computes, `jobs` draws the steps and the
options, and `calls` starts a job from Python.
"""

import os

USUAL_SEEDS = range(24)
# `500` asks for so many seeds, and `200:500` for those.
_ASKED = os.environ.get("SHARDWISE_COMBINATIONS")
SEEDS = range(*map(int, _ASKED.split(":"))) if _ASKED else USUAL_SEEDS
