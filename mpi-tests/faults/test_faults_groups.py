"""The fault sweep, over jobs whose groups do not fit in memory together."""

from pathlib import Path

import h5py
import numpy as np
from launch import run

from faults import test_faults, test_faults_passes
from faults.sweep import sweep_test

LABELS = np.array([[0, 1, 2, 3], [4, 5, 6, 7], [8, 0, 4, 1]])


def by_option():
    with h5py.File("labels.h5", "w") as file:
        file["labels"] = LABELS
    return f"--by={Path('labels.h5').resolve()}::/labels"


def sums_by_group(values):
    return np.stack([values[LABELS == label].sum(0, "f8") for label in np.unique(LABELS)])


class Spilled(test_faults.Job):
    """The undisturbed run has room for all groups, and the others for a few."""

    shape = (*LABELS.shape, 60_000)

    def __init__(self):
        self.by, self.limit = by_option(), []
        super().__init__("sum")
        self.limit = [self.limit_for_few_groups()]
        self.command = self.command_for(self.input, self.output.name)
        self.command_for(self.input, "tried.h5").run(Path())
        files = list(Path("tried.h5.shards").glob("*.sums"))
        assert len(files) > 1, "only a file of spilled groups outlasts the next commit"

    def limit_for_few_groups(self):
        """The program's own size varies from run to run, so the least limit would not do."""
        job = ["plan", "sum", self.input, self.by, "--unit-size=2", "--threads=1", "--json"]
        share = run(*job, "--max-memory=256M").json["slices"][0]["share"]
        for mebibytes in range(4, 40):
            limit = f"--max-memory={share['margin_bytes'] + (mebibytes << 20)}"
            if run(*job, limit, status=None).status == 0:
                return f"--max-memory={share['margin_bytes'] + ((mebibytes + 6) << 20)}"
        raise AssertionError("no limit is enough")

    def command_for(self, *arguments, **ranks):
        return super().command_for(*arguments, self.by, *self.limit, **ranks)

    def by_numpy(self, values):
        return {"total": sums_by_group(values)}


class PassesOfGroups(test_faults_passes.Passes):
    def __init__(self):
        self.by = by_option()
        super().__init__()

    def command_for(self, *arguments, **ranks):
        return super().command_for(*arguments, self.by, **ranks)

    def undisturbed(self, source, values, output):
        self.command_for(source, output).run(Path())
        grown = values = values.astype("f8")
        for _ in range(test_faults_passes.PASSES - 1):
            grown = values + sums_by_group(grown)[LABELS]
        np.testing.assert_allclose(test_faults.read(output)["grown"], grown, rtol=1e-9)
        return test_faults.bits(output)

    def recover(self):
        assert self.resume_command.run(self.folder, "--json").json["state"] == "complete"
        self.check_finished()


test_a_job_with_groups_survives = sweep_test(
    {"spilled": Spilled, "passes-of-groups": PassesOfGroups},
    points=2,
    modes=["kill", "enospc", "power"],
)
