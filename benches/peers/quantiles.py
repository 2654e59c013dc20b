"""The rows of the wide table for `quantile`."""

from functools import partial
from pathlib import Path

import numpy as np
import xarray
from timing import Bench
from wide_inputs import Frames, climate
from wide_jobs import DASK, command, save_and_sync, years
from wide_race import Race


def monthly(is_packed: bool, bench: Bench) -> Race:
    """flox needs each group in one chunk, so the peer rechunks along time, with no bound."""
    folder = climate(bench.inputs, is_packed)

    def with_flox(output: Path) -> None:
        using_flox = xarray.set_options(use_flox=True)  # type: ignore[no-untyped-call]
        with using_flox, years(folder, {"time": -1}) as data:
            months = data.sst.chunk(time=-1, lat=18).groupby("time.month")
            found = months.quantile([0.9]).transpose("month", "quantile", "lat", "lon")
            save_and_sync(output, quantile=found.compute(**DASK).values)

    options = ["--signal-axes=1,2", "--q=0.9", "--by=time.month", "--max-memory=400M"]
    ours = command(bench, "quantile", f"{folder}/sst_*.nc::sst", *options)
    return Race(ours, {"flox": with_flox}, tolerance=1e-5)


def median_frame(frames: Frames, bench: Bench) -> Race:
    source = frames.path(bench.inputs)

    def with_numpy(output: Path) -> None:
        save_and_sync(output, quantile=np.median(np.load(source), 0, overwrite_input=True)[None])

    return Race(command(bench, "quantile", source, "--signal-axes=1,2"), {"NumPy": with_numpy})


def of_all_values(frames: Frames, bench: Bench) -> Race:
    source = frames.path(bench.inputs)

    def with_numpy(output: Path) -> None:
        found = np.quantile(np.load(source), [0.01, 0.99], overwrite_input=True)
        save_and_sync(output, quantile=found)

    ours = command(bench, "quantile", source, "--signal-axes=none", "--q=0.01,0.99")
    return Race(ours, {"NumPy": with_numpy})


RACES = {
    "quantile-climate": partial(monthly, False),
    "quantile-climate-packed": partial(monthly, True),
    "quantile-frames": partial(median_frame, Frames((200, 512, 512), "u2")),
    "quantile-all": partial(of_all_values, Frames((64, 1024, 1024), "f4")),
}
TARGETS = {"quantile-climate": 3}
