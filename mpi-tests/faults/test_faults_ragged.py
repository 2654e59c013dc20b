"""The fault sweep, over jobs with ragged results."""

from dataclasses import replace
from pathlib import Path

from expected import expect_lists
from job_files import assert_same, read

from faults import test_faults
from faults.shim import attempt
from faults.sweep import Sweep, sweep_test
from faults.test_faults import bits

ABOVE = 1000


class Lists(test_faults.Job):
    """A unit has several sectors of rows."""

    def __init__(self, *options, **ranks):
        super().__init__("lists", *options, **ranks)

    def command_for(self, *arguments, **ranks):
        command = super().command_for(*arguments, f"--above={ABOVE}", **ranks)
        return replace(command, program="trial", settings=("CALLS_FILE=/dev/null",))

    def undisturbed(self, source, values, output):
        self.command_for(source, output).run(Path())
        assert_same(read(output), expect_lists(values, above=ABOVE))
        return bits(output)


test_a_ragged_job_survives = sweep_test(
    {"lists": Lists, "lists-sealed-deleted": lambda: Lists("--compression=lzf", "--delete-shards")},
    points=4,
)
test_a_ragged_job_survives_under_mpirun = sweep_test(
    {"lists-on-2-then-3": lambda: Lists(ranks=2, resume_ranks=3)}, points=1
)


def test_a_retry_never_shows_new_rows_beside_old_counts():
    job = Lists("--retry-failed")
    failing = replace(job.command, settings=(*job.command.settings, "TRIAL_FAIL=3"))
    failing.run(job.folder, status=3)
    old, virtual = bits(job.output), job.shards / "virtual.h5"
    assert old["found"] != job.expected["found"]
    sweep = Sweep(job, points=None)
    calls = attempt(job.command, job.folder).calls
    renames = [at for at, call in enumerate(calls, 1) if str(call).startswith("RENAME")]
    assert len(renames) >= 4
    for at in renames:
        sweep.reset()
        attempt(job.command, job.folder, "kill", at + 1)
        for path in filter(Path.exists, [job.output, virtual]):
            assert bits(path) in (old, job.expected), f"{path.name} after {calls[at - 1]}"
