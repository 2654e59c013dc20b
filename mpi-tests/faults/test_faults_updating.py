"""The fault sweep, over updates: the old output stays whole until the new one replaces it."""

from pathlib import Path

import numpy as np
from job_files import save
from launch import run

from faults.shim import Command
from faults.sweep import COSTLY_MODES, Scenario, sweep_test
from faults.test_faults import SMALL_STEPS, bits


def save_part(number, seed):
    save(f"part_{number}.h5", np.random.default_rng(seed).integers(0, 1000, (4, 200)))


class Update(Scenario):
    """Three files are done, and then one is written, which may be a new one."""

    def __init__(self, written, *options, output="out.h5", ranks=None):
        self.folder = Path("job").resolve()
        self.folder.mkdir()
        self.output = self.folder / output
        job = ("run", "sum", Path("part_*.h5").resolve(), *SMALL_STEPS, "--update")
        for number in [2, 3, 4]:
            save_part(number, number)
        run(*job, "-o", output, cwd=self.folder)
        self.old = bits(self.output)
        save_part(written, 9)
        run(*job, *options, "-o", f"reference-{output}")
        self.expected = bits(f"reference-{output}")
        assert self.expected != self.old
        self.most_computed = len(self.expected["status"][2]) if options else 4
        self.command = Command((*job, *options, "-o", output), ranks=ranks)

    def check_interrupted(self):
        # A Zarr group cannot replace another in one step.
        assert self.output.exists() or list(self.folder.glob(".shardwise-*-replaced.zarr"))
        for path in [self.output, Path(f"{self.output}.shards/virtual.h5")]:
            assert not path.exists() or bits(path) in (self.old, self.expected)
        run("verify", self.output)

    def check_finished(self):
        assert bits(self.output) == bits(f"{self.output}.shards/virtual.h5") == self.expected
        run("verify", self.output)

    def recover(self):
        assert self.command.run(self.folder, "--json").json["computed"] <= self.most_computed
        self.check_finished()
        shards = Path(f"{self.output}.shards").glob("shard-*")
        assert len({path.name.split("-")[1] for path in shards}) == 1, "of one generation"


test_an_update_survives = sweep_test(
    {
        "appended": lambda: Update(5),
        "changed": lambda: Update(3),
        "shifted-zarr-on-2": lambda: Update(1, output="out.zarr", ranks=2),
        "afresh": lambda: Update(5, "--select=:,:,:100"),
    },
    points=2,
    modes=COSTLY_MODES,
)
