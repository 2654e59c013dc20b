"""An error of the system says nothing of a file's contents."""

from pathlib import Path

import numpy as np
import pytest
from launch import run

JOB = ["run", "sum", "in.npy", "-o", "out.h5", "--json"]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("EMFILE", "ulimit -n"),
        ("EACCES", "permission"),
        ("ESTALE", "try again"),
        ("EAGAIN", "try again"),
        ("EHOSTUNREACH", "try again"),
        ("EIO", "delete the shard"),
    ],
)
def test_only_a_failing_disk_is_a_reason_to_delete_a_shard(error, advice):
    np.save("in.npy", np.ones((4, 3)))
    run(*JOB, "--merge=virtual")
    [shard] = Path("out.h5.shards").glob("shard-*.h5")
    failing = ["strace", "-f", "-o", "calls", "-P", shard, "-e", f"inject=openat:error={error}"]
    for command in JOB, ["status", "out.h5"]:
        said = run(*command, prefix=failing, status=1).stderr
        assert advice in said and ("delete" in said) == (error == "EIO")
    assert run(*JOB).json["computed"] == 0


@pytest.mark.parametrize("file", ["out.h5", "out.h5.shards/manifest.json"])
def test_an_output_that_cannot_be_opened_now_is_not_to_be_discarded(file):
    np.save("in.npy", np.ones((4, 3)))
    run(*JOB)
    failing = ["strace", "-f", "-o", "calls", "-P", file, "-e", "inject=openat:error=EMFILE"]
    said = run(*JOB, prefix=failing, status=1).stderr
    assert "ulimit -n" in said and "--overwrite" not in said
    assert "recompute" not in run("verify", "out.h5", prefix=failing, status=1).stderr
    assert run(*JOB).json["computed"] == 0
