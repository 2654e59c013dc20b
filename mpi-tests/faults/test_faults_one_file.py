"""A small job with `--delete-shards`, which writes its monolithic file and nothing else."""

import os

from faults.journal import Kind
from faults.shim import Command, attempt
from faults.sweep import Sweep, sweep_test
from faults.test_faults import Job, Overwrite, bits


class OneFile(Job):
    def __init__(self, process):
        super().__init__(process, "--delete-shards")

    def command_for(self, source, output, *options, ranks=None):
        return Command(("run", self.process, source, "-o", output, "--unit-size=2", *options))


class OneFileOverAnother(Overwrite, OneFile):
    def mark(self):
        return bits(self.output)

    def check_merged_files(self):
        assert bits(self.output) in (self.old, self.expected)


test_a_job_of_one_file_survives = sweep_test(
    {"copy": lambda: OneFile("copy"), "sum-overwrite": lambda: OneFileOverAnother("sum")}, points=4
)


def test_it_writes_one_file_and_syncs_twice():
    job = OneFile("sum")
    calls = attempt(job.command, job.folder).calls
    assert len({call.inode for call in calls if call.kind == Kind.WRITE}) == 1
    assert sum(call.kind == Kind.SYNC for call in calls) == 2
    assert os.listdir(job.folder) == [job.output.name]


def test_a_rerun_syncs_the_name_that_a_killed_run_has_given():
    job = OneFile("sum")
    sweep, last = Sweep(job, points=None), len(attempt(job.command, job.folder).calls)
    sweep.reset()
    attempt(job.command, job.folder, "kill", last)
    assert [call.kind for call in attempt(job.command, job.folder).calls] == [Kind.SYNC]
