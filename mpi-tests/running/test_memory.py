"""The memory bound, against the peak resident size that the kernel measured."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import run, tight
from memory_limits import MIB, tight_limit

pytestmark = pytest.mark.measures_memory

PEAK = ["/usr/bin/time", "--quiet", "--append", "--output=peaks", "--format=%M"]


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


MANY_UNITS = ["run", "squares", "--shape", 200_000, "--unit-size", 1, "-o", "out.h5", "--json"]
UNLOGGED = {"CALLS_FILE": "/dev/null"}


def last_peak():
    return int(Path("peaks").read_text().split()[-1]) << 10


@pytest.mark.slow
def test_the_hundredth_resume_takes_the_memory_of_the_first():
    peaks = []
    for attempt in range(100):
        stop = UNLOGGED | {"TRIAL_SIGUSR1": str(20 * attempt + 19)}
        options = dict(program="trial", env=stop, prefix=PEAK, status=75)
        assert (
            run(*MANY_UNITS, "--threads=1", "--max-memory=128M", **options).json["computed"] == 20
        )
        peaks.append(last_peak())
    assert max(peaks) <= min(128 * MIB, peaks[0] + 16 * MIB)


def run_under_least_limit(job, plan, **options):
    """Runs `job` under the least limit, to a MiB, that it accepts, and returns that limit.

    The plan only says where to look: the margin counts the program's resident code, which varies
    by some MiB with the page cache.
    """
    (part,) = plan["slices"]
    planned = part["share"]["margin_bytes"] + part["memory"]["fixed_bytes"]
    for limit in range(planned - 4 * MIB, planned + 16 * MIB, MIB):
        tried = run(*job, "--max-memory", limit, prefix=PEAK, status=None, timeout=280, **options)
        if tried.status == 0:
            return limit
        assert tried.status == 1 and "not enough memory: the job needs" in tried.stderr
    pytest.fail(f"16 MiB more than the plan's {planned} bytes are refused:\n{tried.stderr}")


@pytest.mark.slow
def test_the_bookkeeping_of_many_compressed_units_is_inside_the_limit_or_is_named():
    job = [*MANY_UNITS, "--compression=lzf", "--no-sum"]
    refused = run(*job, tight(*job[1:], program="trial"), program="trial", status=1).stderr
    assert "a larger --unit-size" in refused
    plan = run("plan", *job[1:], "--max-memory=160M", program="trial").json
    limit = run_under_least_limit(job, plan, program="trial", env=UNLOGGED)
    assert last_peak() <= limit


@pytest.mark.slow
def test_the_bookkeeping_of_many_compressed_results_is_inside_the_limit():
    np.save("in.npy", np.arange(800_000, dtype="f4").reshape(-1, 2, 2))
    job = ["copy", "in.npy", "--signal-axes=1,2", "--unit-size=1", "--compression=lzf", "--json"]
    steps = ["--also=copy", "--also=com", "--also=sum"]
    plan = run("plan", *job, "--max-memory=192M", *steps).json
    limit = run_under_least_limit(["run", *job, "-o", "out.h5", *steps], plan)
    assert last_peak() <= limit
