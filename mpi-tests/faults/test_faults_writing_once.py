"""Results that go straight to their place, with a fault at each I/O call."""

import os
from dataclasses import replace

import numpy as np

from faults.journal import Kind
from faults.shim import Command
from faults.sweep import COSTLY_MODES, sweep_test
from faults.test_faults import POSITIONS, Job, bits

ZARR = "out.zarr"
DELETE = "--delete-shards"


class Placed(Job):
    """The copy is large enough to be placed. `resuming` are the options of a rerun."""

    shape = (3, 4, 24_000)

    def __init__(self, *options, resuming=None, **more):
        super().__init__("copy", *options, **more)
        self.options = options if resuming is None else resuming

    def calls_to_sample(self, calls):
        assert any(".results" in str(call.path) and call.data for call in calls)
        return super().calls_to_sample(calls)

    def check_finished(self):
        self.check_interrupted()
        assert self.done() == POSITIONS and bits(self.output) == self.expected
        assert set(os.listdir(self.folder)) <= {self.output.name, self.shards.name}
        assert not list(self.folder.rglob(".*")), "a draft is left"
        assert not list(self.shards.glob("draft-*")), "a draft is left"


class PlacedBlocks(Placed):
    """With chunks, a copy works in blocks, and so has another status. A mask keeps it to positions,
    which then wait for each other."""

    def command_for(self, *arguments, **ranks):
        return super().command_for(*arguments, "--mask", self.mask(), **ranks)

    def mask(self):
        path = self.folder.with_name("mask.npy")
        if not path.exists():
            np.save(path, np.ones(self.shape[:2]))
        return path


class Remerged(Placed):
    """The output has the only copy of the results, while a merge makes others from it."""

    def __init__(self, *options):
        super().__init__(output=ZARR)
        self.command.run(self.folder)
        self.command = Command(("merge", ZARR, *options))

    def calls_to_sample(self, calls):
        last_write = max(n for n, call in enumerate(calls, 1) if call.data)
        return range(max(1, min(last_write, len(calls) - 60)), len(calls) + 1)


class InFewCommits(PlacedBlocks):
    def command_for(self, *arguments, **ranks):
        command = super().command_for(*arguments, **ranks)
        words = tuple(it for it in command.arguments if it != "--checkpoint-interval=0")
        return replace(command, arguments=words)


class Published(Placed):
    """From where the output gets the draft's files, to where the draft is gone."""

    def calls_to_sample(self, calls):
        numbers = [n for n, it in enumerate(calls, 1) if ".results" in str(it.path)]
        linked = next(n for n in numbers if calls[n - 1].kind == Kind.LINK)
        return range(linked, numbers[-1] + 2)


class Image(Placed):
    """`verify` works each level out again, so it vouches for the pyramid after every fault."""

    def __init__(self, **ranks):
        super().__init__(output="out.ome.zarr", **ranks)

    def calls_to_sample(self, calls):
        first = next(n for n, it in enumerate(calls, 1) if "pyramid" in str(it.path))
        return range(first, len(calls) + 1)

    def check_finished(self):
        super().check_finished()
        assert (self.output / "pyramid/8/c.0.0.0").exists()


ALONE = {
    "zarr": lambda: PlacedBlocks("--chunks=1,4,-1", "--compression=zstd:1", output=ZARR),
    "hdf5": lambda: Placed(DELETE),
    "hdf5-gzip": lambda: PlacedBlocks(DELETE, "--chunks=2,2,-1", "--compression=gzip:1"),
    "hdf5-then-shards": lambda: Placed(DELETE, resuming=()),
    "zarr-sharded": lambda: InFewCommits("--chunks=1,2,128", DELETE, output=ZARR),
    "zarr-rechunked": lambda: Remerged("--chunks=3,4,8000"),
    "zarr-published": lambda: Published(output=ZARR),
    "hdf5-published": lambda: Published(DELETE),
    "ome-zarr": Image,
    "zarr-shards-back": lambda: Remerged("--merge=virtual"),
}
UNDER_MPIRUN = {
    "zarr-on-2-then-3": lambda: Placed(output=ZARR, ranks=2, resume_ranks=3),
    "hdf5-lzf-on-3-then-alone": lambda: Placed(DELETE, "--compression=lzf", ranks=3),
}
test_a_job_that_writes_once_survives = sweep_test(ALONE, points=2)
test_a_job_that_writes_once_survives_under_mpirun = sweep_test(
    UNDER_MPIRUN, points=1, modes=COSTLY_MODES
)
