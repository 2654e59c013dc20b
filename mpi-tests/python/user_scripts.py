"""Small inputs, and users' scripts as programs."""

import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
from launch import Started

HEADER = "import ctypes, os, signal, sys, time\nimport numpy as np\nimport shardwise as sw\n"


def numbered(*shape, name="scan.h5", **options):
    """Each spectrum starts with the number of its position."""
    values = np.random.default_rng(3).normal(size=shape)
    values[..., 0] = np.arange(values[..., 0].size).reshape(shape[:-1])
    save(values, name, **options)
    return values


def save(values, name="scan.h5", **options):
    with h5py.File(name, "w") as file:
        file.create_dataset("data", data=values, **options)
    return name


def write(code, name="script.py"):
    Path(name).write_text(HEADER + textwrap.dedent(code))
    return name


def start(script, *arguments, **options):
    return Started(script, *arguments, program=sys.executable, **options)


def run(code, *arguments, status=0, **options):
    return start(write(code), *arguments, **options).wait(status)


def stored(output="out.h5"):
    """As h5py reads them."""
    with h5py.File(output) as file:
        return {name: data[...] for name, data in file["results"].items()}


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    for name, values in first.items():
        assert (values.dtype, values.tobytes()) == (second[name].dtype, second[name].tobytes())
