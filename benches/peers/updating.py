"""The rows of the wide table for `--update`, whose peer is our own fresh run without it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import netCDF4
from timing import Bench
from wide_inputs import climate
from wide_jobs import command
from wide_race import Race


@dataclass(kw_only=True)
class Update(Race):
    """Before each of our turns, untimed, the job runs on the input as it was."""

    arrange: Callable[[bool], None]

    def prepare(self, name: str, output: Path) -> None:
        if name == "ours":
            self.arrange(False)
            self.ours(output)
        self.arrange(True)


def later_by(years: int, source: Path, target: Path) -> None:
    """A copy of a year's file, a degree warmer."""
    shutil.copy(source, target)
    with netCDF4.Dataset(target, "r+") as file:
        file["time"][:] += years * len(file["time"])
        file["sst"][:] += 1


def stats(changed: int, years: int, is_packed: bool, bench: Bench) -> Race:
    """The year `changed` becomes a copy of the one so many `years` before it."""
    before, folder = climate(bench.inputs, is_packed), bench.scratch / "years"
    folder.mkdir()
    for file in before.iterdir():
        (folder / file.name).hardlink_to(file)
    name, new = f"sst_{changed}.nc", bench.scratch / "new.nc"
    later_by(years, before / f"sst_{changed - years}.nc", new)

    def arrange(is_changed: bool) -> None:
        (folder / name).unlink(missing_ok=True)
        if (source := new if is_changed else before / name).exists():
            (folder / name).hardlink_to(source)

    words = ["stats", f"{folder}/sst_*.nc::sst", "--signal-axes", "1,2"]
    fresh = command(bench, *words)
    return Update(command(bench, *words, "--update"), {"a fresh run": fresh}, arrange=arrange)


RACES = {
    "update-appended": partial(stats, 2020, 1, False),
    "update-appended-packed": partial(stats, 2020, 1, True),
    "update-changed": partial(stats, 2014, 0, False),
}
TARGETS = {"update-appended": 5}
