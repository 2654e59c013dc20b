"""Limits on memory that are tight for whichever build is tested."""

import h5py
import numpy as np
from launch import run

MIB = 1 << 20


def tight_limit(ranks=None):
    """50 MiB a rank, or where a debug build's own code takes most of that, 10 MiB to work in."""
    with h5py.File("probe.h5", "w") as file:
        file["data"] = np.zeros((4, 4), "f4")
    plan = run("plan", "copy", "probe.h5", "--max-memory", "160M", "--json", ranks=ranks).json
    margin = max(part["share"]["margin_bytes"] for part in plan["slices"])
    return max(50 * MIB, margin + 10 * MIB) * (ranks or 1)
