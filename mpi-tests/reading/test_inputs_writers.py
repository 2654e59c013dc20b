"""Inputs that another program has open: a writer's are refused, and a reader's are read."""

import fcntl
import subprocess

import h5py
import numpy as np
import pytest
from inputs import assert_reads, assert_refused, sample
from launch import TIMEOUT, Started, run, wait_until
from stores import INDEX, filled_stack, part, survey

VALUES = sample((6, 4))
WRITING = "open for writing"


@pytest.fixture(autouse=True)
def files(in_own_folder, monkeypatch):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    for name in ["in.h5", "other.h5"]:
        with h5py.File(name, "w") as file:
            file.update(data=VALUES, mask=np.ones(6, "?"), model=np.eye(4, 2))
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[:] = h5py.VirtualSource("in.h5", "data", VALUES.shape)
    with h5py.File("master.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("in.h5", "data")
        file.create_virtual_dataset("virtual", layout)


@pytest.mark.parametrize("source", ["in.h5::data", "master.h5::linked", "master.h5::virtual"])
def test_a_file_is_refused_until_its_writer_closes_it(source):
    with h5py.File("in.h5", "r+") as file:
        file["data"][0] = 5
        assert_refused(source, "in.h5", WRITING)
    assert_reads(source, np.vstack([np.full(4, 5, "f4"), VALUES[1:]]))


@pytest.mark.parametrize(
    "words",
    [["sum", "--mask", "in.h5::mask"], ["xrf-fit", "--no-snip", "--model", "in.h5::model"]],
)
def test_masks_and_side_inputs(words):
    with h5py.File("in.h5", "r+"):
        done = run("run", words[0], "other.h5::data", *words[1:], "-o", "out.h5", status=1)
    assert WRITING in done.stderr and "in.h5" in done.stderr


def test_a_new_file_that_was_never_flushed():
    with h5py.File("new.h5", "w") as file:
        file["data"] = VALUES
        assert_refused("new.h5", WRITING)


def test_a_swmr_writer_which_holds_no_lock():
    with h5py.File("live.h5", "w", libver=("v110", "v110")) as file:
        file.create_dataset("data", data=VALUES, maxshape=(None, 4))
        file.swmr_mode = True
        assert_refused("live.h5", "still being written")
    assert_reads("live.h5", VALUES)


def test_readers_are_no_obstacle():
    with h5py.File("in.h5"):
        assert_reads("in.h5::data", VALUES)


def test_the_check_can_be_turned_off_and_a_listing_only_warns():
    with h5py.File("in.h5", "r+"):
        assert_reads("in.h5::data", VALUES, env={"HDF5_USE_FILE_LOCKING": "FALSE"})
        listed = run("inspect", "in.h5")
    assert "/data" in listed.stdout and WRITING in listed.stderr


def test_a_file_system_without_locks():
    code = "#include <errno.h>\nint flock(int file, int how) { errno = 524; return -1; }"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "no_locks.so"]
    subprocess.run(command, input=code, text=True, check=True, timeout=TIMEOUT)
    with h5py.File("in.h5", "r+"):
        assert_reads("in.h5::data", VALUES, env={"LD_PRELOAD": "./no_locks.so"})


def test_a_running_job_holds_no_lock_on_its_input(tmp_path):
    with h5py.File("long.h5", "w") as file:
        file.create_dataset("data", (2**20, 2**18), "f4", chunks=(1, 2**18))
    job = Started("run", "sum", "long.h5", "-o", "out.h5", "--threads", "1")
    try:
        wait_until(lambda: any(tmp_path.glob("out.h5.shards/*.h5")))
        with open("long.h5") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert job.process.poll() is None
    finally:
        job.kill()


def test_a_part_of_a_store_is_surveyed_but_neither_read_nor_changed():
    values = filled_stack()
    with h5py.File(part(2), "r+"):
        assert survey("--check-data")["state"] == "complete"
        for words in [["sum", INDEX], ["set", INDEX, 1, 0, 0, 2]]:
            message = run(*words, program="store_access", status=1).stderr
            assert WRITING in message and part(2) in message
    assert float(run("sum", INDEX, program="store_access").stdout) == values.sum()
