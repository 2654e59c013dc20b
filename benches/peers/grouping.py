"""The rows of the wide table for `--by`: climatologies, and sums of large frames by label."""

from functools import partial
from pathlib import Path

import numpy as np
import xarray
from timing import Bench
from wide_inputs import Frames, climate
from wide_jobs import DASK, command, save_and_sync, years
from wide_race import Race

LABELS = 20
LARGE = (40, 2048, 2048)


def climatology(part: str, is_packed: bool, bench: Bench) -> Race:
    """The peer finds only the means, and ours the deviations and the extremes too."""
    folder = climate(bench.inputs, is_packed)

    def with_flox(output: Path) -> None:
        using_flox = xarray.set_options(use_flox=True)  # type: ignore[no-untyped-call]
        with using_flox, years(folder, {"time": 73}) as data:
            means = data.sst.groupby(f"time.{part}").mean().compute(**DASK)
            save_and_sync(output, mean=means.values)

    source = [f"{folder}/sst_*.nc::sst", "--signal-axes", "1,2"]
    ours = command(bench, "stats", *source, "--by", f"time.{part}")
    return Race(ours, {"xarray with flox": with_flox}, tolerance=1e-3)


def sum_by_label(frames: Frames, bench: Bench) -> Race:
    source, path = frames.path(bench.inputs), bench.scratch / "labels.npy"
    np.save(path, labels := np.arange(len(np.load(source, mmap_mode="r"))) % LABELS)

    def with_numpy(output: Path) -> None:
        data = np.load(source, mmap_mode="r")
        wide = "f8" if data.dtype.kind == "f" else "u8"
        totals, sums = np.zeros((labels.max() + 1, *data.shape[1:]), wide), []
        for label, frame in zip(labels, data, strict=True):
            totals[label] += frame
            sums.append(frame.sum(dtype=wide))
        save_and_sync(output, total=totals, map=np.array(sums))

    ours = command(bench, "sum", source, "--signal-axes", "1,2", "--by", path)
    return Race(ours, {"NumPy": with_numpy})


RACES = {
    "by-month": partial(climatology, "month", False),
    "by-month-packed": partial(climatology, "month", True),
    "by-day": partial(climatology, "dayofyear", False),
    "by-label-counts": partial(sum_by_label, Frames(LARGE, "u2")),
    "by-label-floats": partial(sum_by_label, Frames(LARGE, "f4")),
}
TARGETS = {"by-month": 4, "by-label-counts": 2}
