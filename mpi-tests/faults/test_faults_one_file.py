"""A small job with `--delete-shards`, which writes its monolithic file and nothing else."""

import os
from dataclasses import replace

import pytest

from faults.journal import Kind
from faults.shim import Command, attempt
from faults.sweep import MODES, Sweep, sweeps
from faults.test_faults import Job, bits, make_input


class OneFile(Job):
    def __init__(self, process):
        super().__init__(process, "--delete-shards")

    def command_for(self, source, output, *options, ranks=None):
        return Command(("run", self.process, source, "-o", output, "--unit-size=2", *options))


class OneFileOverAnother(OneFile):
    def __init__(self):
        super().__init__("sum")
        source, _ = make_input("old.h5", seed=5)
        self.command_for(source, self.output, "--delete-shards").run(self.folder)
        self.old = bits(self.output)
        self.command = replace(self.command, arguments=(*self.command.arguments, "--overwrite"))

    def is_old_job(self):
        return bits(self.output) == self.old

    @property
    def resume_command(self):
        return self.command if self.is_old_job() else super().resume_command

    def done(self):
        return 0 if self.is_old_job() else super().done()

    def check_merged_files(self):
        assert bits(self.output) in (self.old, self.expected)


one_file = sweeps({"copy": lambda: OneFile("copy"), "sum-overwrite": OneFileOverAnother}, points=4)


@pytest.mark.parametrize("mode", MODES)
def test_a_job_of_one_file_survives(one_file, mode):
    one_file.run(mode)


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
