"""A script whose fields have the names of the framework's flags."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import TIMEOUT

SCRIPT = """
import os
import shardwise as sw

class Scale(sw.Process):
    mask: float = 1
    workers: float = 1
    time_limit: float = 1
    overwrite: bool = False
    crashes: bool = False

    def setup(self, plan):
        self.rows, self.scaled = plan.positions(), plan.output("scaled", (3,))

    def unit_computation(self, unit):
        if self.crashes and unit.get(self.rows)[0, 0] == 3:
            os.abort()
        factor = self.mask * self.workers * self.time_limit * (-1 if self.overwrite else 1)
        unit.put(self.scaled, unit.get(self.rows) * factor)

if __name__ == "__main__":
    Scale.main()
"""
DATA = np.arange(12.0).reshape(4, 3)
OWN = ["--mask=2", "--workers", "3", "--time-limit=5", "--overwrite"]
JOB = ["run", "in.npy", "-o", "out.h5", *OWN]


@pytest.fixture(autouse=True)
def files():
    Path("scale.py").write_text(SCRIPT)
    np.save("in.npy", DATA)


def call(*words, status=0):
    command = [sys.executable, "scale.py", *words]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert ended.returncode == status, ended.stderr
    return ended


def scaled():
    with h5py.File("out.h5") as file:
        return file["results/scaled"][...]


def test_both_kinds_of_flag_reach_their_owners_and_the_printed_command_resumes():
    np.save("valid.npy", [1, 0, 1, 1])
    ours = ["--sw-mask=valid.npy", "--sw-workers=0"]
    stopped = call(*JOB, *ours, "--sw-overwrite", "--sw-time-limit=0", status=75)
    resume = shlex.split(stopped.stderr.rpartition("number of ranks: ")[2])
    assert resume == ["scale.py", *JOB, *ours, "--sw-time-limit=0"]
    call(*resume[1:-1])
    np.testing.assert_array_equal(scaled(), DATA * [[-30], [np.nan], [-30], [-30]])


def test_workers_that_take_over_keep_the_own_flags():
    ours = ["--sw-workers=1", "--sw-overwrite", "--sw-time-limit=100", "--unit-size=1"]
    report = json.loads(call(*JOB, *ours, "--crashes", "--keep-going", "--json", status=3).stdout)
    assert report["failed"] == 1
    np.testing.assert_array_equal(scaled(), DATA * [[-30], [np.nan], [-30], [-30]])


def test_a_requeued_job_keeps_the_own_overwrite():
    script = call("submit", "--dry-run", "--", *JOB, "--sw-overwrite").stdout
    arguments = script.partition("\nrun=(")[2].partition(")\n")[0]
    assert shlex.split(arguments) == JOB


def test_completions_have_both_spellings():
    words = call("completions", "bash").stdout.replace('"', " ").split()
    assert {"--mask", "--sw-mask", "--workers", "--sw-workers", "--help"} <= set(words)
