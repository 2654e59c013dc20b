"""The fault sweep, over a job of `map`."""

import sys
from pathlib import Path

import numpy as np
import pytest
from faults import test_faults
from faults.shim import Command, attempt
from faults.sweep import COSTLY_MODES, sweep_test
from job_files import read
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


@pytest.mark.parametrize(("mebibytes", "has_rounds"), [(2, False), (9, True)])
def test_workers_merge_in_rounds_only_what_is_large(mebibytes, has_rounds):
    values = np.arange(mebibytes << 18, dtype="f4").reshape(16, -1)
    np.save("in.npy", values)
    script = Path(write("sw.map(np.negative, '../in.npy', 'out.h5', workers=2)")).resolve()
    (folder := Path("job").resolve()).mkdir()
    ended = attempt(Command((script,), sys.executable, has_workers=True), folder)
    assert ended.status == 0, ended.stderr
    assert any(call.path.name == "merge.journal" for call in ended.calls) == has_rounds
    np.testing.assert_array_equal(read(folder / "out.h5")["result"], -values)
