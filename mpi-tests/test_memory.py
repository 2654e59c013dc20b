"""The memory bound, against the peak resident size that the kernel measured."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import run

pytestmark = pytest.mark.measures_memory

MIB = 1 << 20
PEAK = ["/usr/bin/time", "--quiet", "--append", "--output=peaks", "--format=%M"]


def tight_limit(ranks):
    """50 MiB a rank, or where a debug build's own code takes most of that, 10 MiB to work in."""
    with h5py.File("probe.h5", "w") as file:
        file["data"] = np.zeros((4, 4), "f4")
    plan = run("plan", "copy", "probe.h5", "--max-memory", "160M", "--json", ranks=ranks).json
    margin = max(part["share"]["margin_bytes"] for part in plan["slices"])
    return max(50 * MIB, margin + 10 * MIB) * (ranks or 1)


def save_large(size, **storage):
    # Noise and zeros compress to a half, and decode much faster than small integers would.
    row = np.random.default_rng(1).random((64, 4096), "f4")
    row[:, 2048:] = 0
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("data", (size // row.nbytes + 1, *row.shape), "f4", **storage)
        data[0] = row
        if storage:
            mask, chunk = data.id.read_direct_chunk((0, 0, 0))
        for index in range(1, len(data)):
            if storage:
                data.id.write_direct_chunk((index, 0, 0), chunk, mask)
            else:
                data[index] = row
        return row, len(data)


@pytest.mark.parametrize(
    ("ranks", "storage"),
    [(None, {}), (2, {"chunks": (1, 64, 4096), "compression": "lzf"})],
    ids=["alone-contiguous", "2-ranks-compressed"],
)
def test_summed_peaks_stay_under_the_limit_on_ten_times_as_much(ranks, storage):
    limit = tight_limit(ranks)
    row, rows = save_large(10 * limit, **storage)
    run("run", "copy", "in.h5", "-o", "out.h5", "--max-memory", limit, "--delete-shards",
        ranks=ranks, prefix=PEAK, timeout=280)  # fmt: skip
    peaks = [int(line) << 10 for line in Path("peaks").read_text().split()]
    assert len(peaks) == (ranks or 1) and sum(peaks) <= limit
    with h5py.File("out.h5") as file:
        assert all(np.array_equal(file["results/data"][at], row) for at in [0, rows // 2, rows - 1])
    for large in ["in.h5", "out.h5"]:
        Path(large).unlink()


def test_the_ceiling_follows_the_budget_and_the_multiplier():
    save_large(MIB)

    def plan(*options, ranks=None):
        return run("plan", "copy", "in.h5", "--json", *options, ranks=ranks).json

    plain = plan("--max-memory", "1G")
    assert 0.9 * 1024 * MIB < plain["memory_budget_bytes"] < 1024 * MIB
    assert plain["max_positions_per_batch"] * 2 * 4096 * 4 <= plain["memory_budget_bytes"]
    quartered = plan("--max-memory", "1G", "--memory-multiplier", 4)
    assert quartered["max_positions_per_batch"] == pytest.approx(
        plain["max_positions_per_batch"] / 4, rel=0.01
    )
    shared = plan("--max-memory", "1G", ranks=2)
    assert 0.8 * 512 * MIB < shared["memory_budget_bytes"] < 512 * MIB
