"""The private Slurm cluster of scripts/slurm-sandbox. These tests never touch another."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import TIMEOUT

AWKWARD = "a b'c\"d $HOME `id` %j\\n\n#SBATCH --hold\r\n*é"


def in_sandbox():
    configuration = Path(os.environ.get("SLURM_CONF", os.devnull))
    return configuration.is_file() and "ClusterName=sandbox" in configuration.read_text()


needs_sandbox = pytest.mark.skipif(not in_sandbox(), reason="run under scripts/slurm-sandbox")


def slurm(*command):
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def job_facts(job):
    """The fields of `scontrol show job`."""
    words = slurm("scontrol", "--oneliner", "show", "job", job).split()
    return dict(word.split("=", 1) for word in words if "=" in word)


def is_queued(job):
    return str(job) in slurm("squeue", "--noheader", "--format=%A").split()


def write_scan(folder=Path(), positions=400, width=2):
    """A small input for programs/dawdle.rs, with values below 1000."""
    scan = (np.arange(positions * width, dtype="f4") % 1000).reshape(positions, width)
    with h5py.File(folder / "scan.h5", "w") as file:
        file["scan"] = scan


def allocations_used(folder=Path(), output="out.h5"):
    """Checks dawdle's result, and tells which allocations computed it."""
    with h5py.File(folder / "scan.h5") as scan, h5py.File(folder / output) as result:
        allocation, value = np.divmod(result["results/marked"][...], 1000)
        np.testing.assert_array_equal(value, scan["scan"])
    return set(allocation.flat)
