"""The private Slurm cluster of scripts/slurm-sandbox. These tests never touch another."""

import os
import subprocess
from pathlib import Path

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
