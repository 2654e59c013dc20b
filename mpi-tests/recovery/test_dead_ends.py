"""Events around a job's files and its start, after which it must go on or say what is wrong."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from expected import expect_rows, expect_squares
from job_files import FOLDER, OUT, assert_same, check, read, save, save_input, shards
from launch import TIMEOUT, Started, program_path, wait_until
from trial import IN_ORDER, ROWS, calls, errors, run, start, tool

# Calls that act up on the files whose names hold the value of a variable.
SHIM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>
static int is_named(int fd, const char *variable) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return getenv(variable) && readlink(link, path, 4095) > 0 && strstr(path, getenv(variable));
}
ssize_t pread64(int fd, void *bytes, size_t len, off64_t at) {
    if (is_named(fd, "STUCK")) {
        fclose(fopen("stuck", "w"));
        for (;;) sleep(1);
    }
    if (is_named(fd, "UNREADABLE") && len >= (size_t)atol(getenv("FROM_BYTES"))) {
        errno = EIO;
        return -1;
    }
    ssize_t (*real)(int, void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pread64");
    return real(fd, bytes, len, at);
}
ssize_t pread(int fd, void *bytes, size_t len, off_t at) { return pread64(fd, bytes, len, at); }
int fstatfs64(int fd, struct statfs64 *found) {
    int status = ((int (*)(int, struct statfs64 *))dlsym(RTLD_NEXT, "fstatfs64"))(fd, found);
    if (is_named(fd, "ON_LUSTRE")) found->f_type = 0x0bd00bd0;
    return status;
}
"""


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-o", library, "-"]
    subprocess.run(command, input=SHIM, text=True, check=True, timeout=TIMEOUT)
    return lambda **variables: {"LD_PRELOAD": str(library), **variables}


@pytest.mark.parametrize("kept", [0, 5, 100, 3000, 9000])
@pytest.mark.parametrize("command", ["run", "merge"])
def test_a_truncated_output_is_merged_again(kept, command):
    data = save_input()
    run(*ROWS)
    os.truncate(OUT, kept)
    run(*ROWS) if command == "run" else tool("merge")
    assert command == "merge" or calls() == []
    check(expect_rows(data))


def test_another_programs_file_beside_the_shards_is_not_replaced():
    save_input()
    run(*ROWS)
    save(OUT, np.ones(3))
    assert "Move it away" in errors(run(*ROWS, status=1))[0]


def test_status_says_which_merged_files_are_missing():
    save_input()
    run(*ROWS)
    assert "there is no" not in Started("status", OUT).wait().stdout
    OUT.unlink()
    assert "there is no monolithic file: `merge`" in Started("status", OUT).wait().stdout


def test_an_output_that_is_a_link_is_written_where_it_points():
    data = save_input()
    Path("scratch").mkdir()
    OUT.symlink_to("scratch/real.h5")
    run(*ROWS)
    check(expect_rows(data))
    run(*ROWS, "--gain", 2, "--overwrite", "--delete-shards")
    assert OUT.is_symlink() and os.listdir("scratch") == ["real.h5"]
    assert_same(read("scratch/real.h5"), expect_rows(data, gain=2))
    Path("a.png").symlink_to("scratch/a.png")
    Started("preview", OUT, "-o", "a.png").wait()
    assert Path("a.png").is_symlink() and Path("scratch/a.png").stat().st_size > 0


def test_a_link_to_an_unfinished_job_resumes_it():
    save_input()
    run(*ROWS, *IN_ORDER, sigusr1=[9], status=75)
    Path("latest.h5").symlink_to(OUT)
    assert run(*ROWS, out="latest.h5").json["reused"] == 12


@pytest.mark.parametrize("changed", ["in.h5", "mask.h5", "dark.h5", "other.h5"])
def test_status_and_verify_say_that_an_input_was_replaced(changed):
    save_input()
    arrays = {"mask.h5": np.ones(60), "dark.h5": np.ones(5), "other.h5": np.ones((60, 2))}
    for name, values in arrays.items():
        save(name, values)
    run(*ROWS, "--mask", "mask.h5", "--dark", "dark.h5", "--other", "other.h5", "--delete-shards")
    assert tool("status").json["input_changed"] is None
    Path(changed).rename("away.h5")
    assert tool("status").stderr == ""
    save(changed, np.zeros((7, 7)))
    for done in [tool("status"), tool("verify")]:
        assert changed in done.json["input_changed"] and changed in done.stderr


def test_a_chunk_that_is_deleted_during_a_run_is_an_error_and_leaves_no_wrong_results():
    data = save_input(12)
    zarr.create_array("in.zarr", data=data, chunks=(4, 5))
    args, chunk = ["rows", "in.zarr", "--unit-size", 4, *IN_ORDER], Path("in.zarr/c/2/0")
    job = start(*args, hold=[0])
    wait_until(Path("held-0").exists)
    chunk.rename("chunk")
    Path("gate").touch()
    assert "changed while the job ran" in errors(job.wait(1))[0]
    Path("chunk").rename(chunk)
    run(*args)
    check(expect_rows(data))


def test_one_array_under_several_names_is_one_input():
    data = save_input()
    with h5py.File("in.h5", "r+") as file:
        file["hard"], file["soft"], file["twin"] = file["data"], h5py.SoftLink("/data"), data
    save("dark.h5", np.zeros(5))
    Path("latest.h5").symlink_to("in.h5")
    names = ["in.h5::/data", "in.h5::/hard", "in.h5::soft", "latest.h5::/data"]
    for number, name in enumerate(names):
        dark = ["dark.h5", "dark.h5::/data"][number % 2]
        args = ["rows", name, "--dark", dark, "--unit-size", 4, *IN_ORDER]
        assert run(*args, sigusr1=[4 * number], status=75).json["reused"] == 4 * number
    assert "/twin" in errors(run("rows", "in.h5::/twin", "--dark", "dark.h5", status=1))[0]
    run(*args)
    check(expect_rows(data))


@pytest.mark.parametrize("from_bytes", [0, 8000], ids=["on-opening", "in-the-data"])
def test_an_io_error_on_a_shard_is_reported_with_its_cause_and_costs_no_work(shim, from_bytes):
    data = save("in.h5", np.ones((8, 1000)))
    run(*ROWS, "--merge", "none")
    env = shim(UNREADABLE=shards()[0].name, FROM_BYTES=str(from_bytes))
    for done in [run(*ROWS, env=env, status=1), Started("verify", OUT, env=env).wait(1)]:
        assert "Input/output error" in done.stderr and "damaged" not in done.stderr
    run(*ROWS)
    assert calls() == []
    check(expect_rows(data))


@pytest.mark.parametrize(
    ("stuck", "stop", "ranks"),
    [("in.h5", "signal", None), ("mask.h5", "limit", 2), ("shard-", "signal", None)],
)
def test_a_stop_ends_a_start_that_is_stuck(shim, stuck, stop, ranks):
    data = save_input()
    save("mask.h5", np.ones(60))
    args = [*ROWS, *IN_ORDER, "--mask", "mask.h5"]
    run(*args, sigusr1=[9], status=75)
    job = start(*args, *["--time-limit", 1] * (stop == "limit"), env=shim(STUCK=stuck), ranks=ranks)
    wait_until(Path("stuck").exists)
    if stop == "signal":
        job.process.send_signal(signal.SIGTERM)
    assert "cannot be interrupted" in job.wait(75).stderr
    assert run(*args).json["reused"] == 12
    check(expect_rows(data))


def test_a_stop_ends_a_finish_hook_that_hangs():
    save_input()
    assert (
        "cannot be interrupted" in run(*ROWS, "--time-limit", 2, hang=["finish"], status=75).stderr
    )


def test_where_a_lock_may_be_local_only_drafts_that_have_long_been_idle_are_removed(shim):
    save_input()
    stop = [*ROWS, "--time-limit", 0]
    run(*stop, status=75)
    live, dead = (FOLDER / f".shardwise-00000000-{name}.tmp" for name in ["live", "dead"])
    live.touch(), dead.touch()
    os.utime(dead, (time.time() - 3600,) * 2)
    run(*stop, env=shim(ON_LUSTRE="lock"), status=75)
    assert live.exists() and not dead.exists()
    run(*ROWS)
    assert not live.exists()


def test_a_run_says_which_axes_it_takes_for_the_signal():
    save("in.h5", np.ones((3, 4, 5)))
    assert "positions (3, 5), signal (4,)" in run("rows", "in.h5", "--signal-axes", 1).stderr
    assert "--signal-axes" in run("rows", "in.h5", "--signal-axes", "", status=2).stderr


@pytest.mark.parametrize(("mode", "lines"), [("plan-then-run", 4), ("two-threads", 8)])
def test_calls_on_the_same_ranks_do_not_mix(mode, lines):
    done = Started(mode, program="trial", ranks=4).wait(timeout=60)
    assert [json.loads(line)[1] for line in done.stdout.splitlines()] == ["30"] * lines
    check(expect_squares([30]))


def test_tasks_with_commands_of_their_own_do_them_and_one_for_all_is_done_once():
    save_input()
    run(*ROWS)
    assert Started("status", OUT, "--json", ranks=3).wait().json["done"] == 60
    shutil.copy("in.h5", "damaged.h5")
    first = [program_path("shardwise"), "verify", OUT, ":", "-n", 1]
    assert "damaged.h5" in Started("verify", "damaged.h5", ranks=1, prefix=first).wait(1).stderr
    script = ["sh", "-c", 'exec "$@" "s$OMPI_COMM_WORLD_RANK$PMI_RANK-{}.h5"', "sh"]
    create = ["store", "create", "--dtype=uint8", "--parts=1", "--part-shape=2"]
    Started(*create, ranks=2, prefix=script).wait()
    assert Path("s0-ALL.h5").exists() and Path("s1-ALL.h5").exists()
