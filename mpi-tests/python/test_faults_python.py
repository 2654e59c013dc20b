"""The fault sweep, over a job of `map`."""

import sys
from pathlib import Path

from faults import test_faults
from faults.shim import Command
from faults.sweep import COSTLY_MODES, sweep_test
from user_scripts import write

SCRIPT = """
def hook(row):
    return {"map": row.sum(dtype="f8"), "total": sw.Sum(row)}

steps = {"unit_size": 2, "checkpoint_interval": 0, "threads": 1}
result = sw.map(hook, sys.argv[1], sys.argv[2], workers=2, **steps)
print('{"state": "%s", "computed": %d}' % (result.state, result.computed))
"""


class MapJob(test_faults.Job):
    def __init__(self, **ranks):
        self.script = Path(write(SCRIPT)).resolve()
        super().__init__("map", **ranks)

    def command_for(self, source, output, ranks=None):
        return Command((self.script, source, output), sys.executable, ranks, has_workers=True)


test_a_python_job_survives = sweep_test(
    {"map-on-workers": MapJob, "map-on-2-then-workers": lambda: MapJob(ranks=2)},
    points=2,
    modes=COSTLY_MODES,
)
