"""Gives a parser files with random damage. It may refuse them, but not crash or hang.

SHARDWISE_FUZZ_ROUNDS and SHARDWISE_FAULT_SEED make that a long hunt. For scripts/fuzz, the samples
are only copied to the folder that SHARDWISE_FUZZ_SAMPLES names.
"""

import os
import shutil
from pathlib import Path

from faults.sweep import SEED
from launch import TIMEOUT, run


def assert_survives_damage(format_name, rounds, read=(0.05, 0.95)):
    """The samples are the files in the working folder. The share of their damaged copies that can
    still be read must lie inside `read`, which shows that the damage meets the parser."""
    samples = sorted(it for it in Path().iterdir() if it.is_file())
    if exported := os.environ.get("SHARDWISE_FUZZ_SAMPLES"):
        folder = Path(exported, format_name)
        folder.mkdir(parents=True, exist_ok=True)
        for sample in samples:
            shutil.copy(sample, folder)
        return
    rounds = int(os.environ.get("SHARDWISE_FUZZ_ROUNDS", rounds))
    count = run(SEED, rounds, *samples, program="fuzz", timeout=TIMEOUT + rounds / 100).json
    assert read[0] < count / rounds < read[1]
