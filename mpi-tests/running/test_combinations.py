"""Inputs, values, selections, chains, outputs, ranks and a kill, all drawn at once.

SHARDWISE_COMBINATIONS sets the number of seeds.
"""

import os
from pathlib import Path

import hdf5plugin  # noqa: F401 (registers zstd and bitshuffle)
import numpy as np
import pytest
from combinations import draw_job
from faults.shim import Command, attempt
from job_files import read_with_nan
from launch import run


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHARDWISE_COMBINATIONS", 24))))
def test_a_drawn_job_gives_numpys_results(seed):
    rng = np.random.default_rng(seed)
    words, expected = draw_job(rng)
    output = str(rng.choice(["out.h5", "out.zarr"]))
    words += ["-o", output, f"--compression={rng.choice(['none', 'gzip', 'zstd'])}"]
    words += [f"--unit-size={rng.integers(1, 9)}", "--checkpoint-interval=0"]
    words += ["--delete-shards"] * (rng.random() < 0.3)
    first, second = rng.choice([None, None, 2, 3], 2)
    attempt(Command(("run", *words), ranks=first), Path.cwd(), "kill", int(rng.integers(1, 150)))
    run("run", *words, ranks=second)
    found = read_with_nan(output)
    for name, values in expected.items():
        assert found[name].shape == values.shape, (name, words)
        np.testing.assert_allclose(found[name], values, 1e-6, err_msg=f"{name} of {words}")
    run("verify", output)
