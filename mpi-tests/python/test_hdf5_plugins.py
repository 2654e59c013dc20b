"""HDF5's filters from an installed hdf5plugin."""

import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import shardwise as sw
from inputs import sample
from launch import TIMEOUT
from user_scripts import stored

FILTERS = [
    hdf5plugin.Zfp(reversible=True),
    hdf5plugin.Zfp(accuracy=0.1),
    hdf5plugin.SZ(absolute=0.1),
    hdf5plugin.SZ3(absolute=0.1),
]


def save_filtered():
    with h5py.File("in.h5", "w") as file:
        for number, settings in enumerate(FILTERS):
            file.create_dataset(f"p{number}", data=sample((8, 40)), chunks=(4, 40), **settings)
    with h5py.File("in.h5") as file:
        return np.stack([dataset[()] for dataset in file.values()])


def test_in_the_package(workers):
    expected = save_filtered()
    result = sw.map(np.negative, "in.h5::/p*", "out.h5", workers=workers)
    np.testing.assert_array_equal(result["result"][...], -expected)


def test_in_the_command(monkeypatch):
    expected = save_filtered()
    monkeypatch.setenv("HDF5_PLUGIN_PATH", "nowhere")
    command = [sys.executable, "-m", "shardwise", "run", "copy", "in.h5::/p*", "-o", "out.h5"]
    subprocess.run(command, check=True, timeout=TIMEOUT)
    np.testing.assert_array_equal(stored()["data"], expected)
