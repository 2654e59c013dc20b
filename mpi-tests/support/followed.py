"""A scan that the test writes step by step, and the command that follows it."""

from contextlib import contextmanager, suppress

import h5py
import numpy as np
import shardwise as sw
from job_files import assert_same, read
from launch import Started, run, wait_until

FRAMES = np.random.default_rng(33).integers(1, 1000, (40, 4, 6), dtype="u2")
SCAN = ["scan.h5::/data", "--signal-axes=1,2"]


class GrowingScan:
    """A SWMR file of `FRAMES`, with further arrays that grow with it."""

    def __init__(self, **others):
        self._file, self._arrays = h5py.File("scan.h5", "w", libver=("v110", "v110")), others
        self._arrays["data"] = FRAMES
        for name, values in self._arrays.items():
            item = values.shape[1:]
            storage = {"maxshape": (None, *item), "chunks": (1, *item)}
            self._file.create_dataset(name, (0, *item), values.dtype, **storage)
        self._file.swmr_mode = True

    def write_up_to(self, count):
        for name, values in self._arrays.items():
            stored = self._file[name]
            before = len(stored)
            stored.resize(count, axis=0)
            stored[before:] = values[before:count]
            stored.flush()

    def end(self):
        self.write_up_to(len(FRAMES))
        self._file.close()


@contextmanager
def ending(started):
    """A follower would outlast a test that fails."""
    try:
        yield started
    finally:
        if started.process.poll() is None:
            started.kill()


def follower(*job, output="out.h5", **options):
    return ending(Started("run", *job, "-o", output, "--follow", "--json", **options))


def results_of_round(started, positions, output="out.h5"):
    """Waits until a round has ended with so many."""
    found = []

    def is_there():
        assert started.process.poll() is None, started.wait(None).stderr
        with suppress(sw.InputError, sw.FileError):
            found[:] = [sw.open(output)]
            return found[0].done == positions and found[0]._facts["has_totals"]

    wait_until(is_there)
    return found[0]


def check_equals_plain_run(*job, output="out.h5"):
    run("run", *job, "-o", "plain.h5", "--overwrite")
    assert_same(read(output), read("plain.h5"))
