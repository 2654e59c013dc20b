"""The fault sweep, over jobs of several passes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from job_files import read
from launch import run

from faults import test_faults
from faults.sweep import COSTLY_MODES, sweep_test
from faults.test_faults import POSITIONS, bits

PASSES = 3


class Passes(test_faults.Job):
    """The log of the hook's calls lies outside the job's folder, where no fault strikes."""

    def __init__(self, *options, **ranks):
        self.calls = Path("calls").resolve()
        super().__init__("passes", *options, **ranks)

    def command_for(self, *arguments, **ranks):
        command = super().command_for(*arguments, f"--passes={PASSES}", **ranks)
        return replace(command, program="trial", settings=(f"CALLS_FILE={self.calls}",))

    def undisturbed(self, source, values, output):
        self.command_for(source, output).run(Path())
        grown = values = values.astype("f8")
        for _ in range(PASSES - 1):
            grown = values + grown.sum((0, 1))
        np.testing.assert_allclose(read(output)["grown"], grown, rtol=1e-9)
        return bits(output)

    def recover(self):
        """No pass is lost, and no position of the pass at hand."""
        status = run("status", self.output, "--json").json if self.has_begun() else {}
        left = (PASSES - status.get("pass_number", 1) + 1) * POSITIONS - status.get("done", 0)
        self.calls.write_text("")
        assert self.resume_command.run(self.folder, "--json").json["state"] == "complete"
        # Each unit has two positions.
        assert 2 * len(self.calls.read_text().splitlines()) == left
        self.check_finished()


test_a_job_of_passes_survives = sweep_test(
    {"passes": Passes, "passes-deleted": lambda: Passes("--delete-shards")}, points=3
)
test_a_job_of_passes_survives_under_mpirun = sweep_test(
    {"passes-on-2-then-3": lambda: Passes(ranks=2, resume_ranks=3)}, points=1, modes=COSTLY_MODES
)


class BetweenPasses(Passes):
    def calls_to_sample(self, calls):
        """From the first array that is handed on, to the first shard of the next pass."""
        first = next(at for at, call in enumerate(calls, 1) if "handed-on" in str(call))
        return range(first, first + 20)


test_the_step_to_the_next_pass_survives = sweep_test(
    {"between-passes": BetweenPasses}, points=4, modes=["kill", "eio", "power"]
)
