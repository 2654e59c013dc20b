"""The build with no MPI and its own HDF5, beside the default one. scripts/test-builds runs this."""

import os
import re
import subprocess
from pathlib import Path

import h5py
import launch
import numpy as np
import pytest
import trial
from expected import expect_rows
from inputs import assert_reads, assert_refused, sample
from job_files import OUT, check, dumped, save, save_input
from trial import IN_ORDER, ROWS, computed, errors

BUILDS = {"default": launch.BUILD, "laptop": Path(os.environ["SHARDWISE_LAPTOP_BUILD"])}


@pytest.fixture(autouse=True)
def use(monkeypatch):
    def use(build):
        monkeypatch.setattr(launch, "BUILD", BUILDS[build])

    use("laptop")
    return use


@pytest.mark.parametrize(("build", "linked"), [("default", {"hdf5", "mpi"}), ("laptop", set())])
def test_only_the_default_build_needs_the_systems_libraries(build, linked):
    libraries = subprocess.check_output(["ldd", BUILDS[build] / "shardwise"], text=True, timeout=60)
    assert set(re.findall(r"lib(hdf5|mpi)", libraries)) == linked


def test_version_names_what_it_has():
    assert re.search(r"\(HDF5 2\.\d+\.\d+, no MPI\)", launch.run("--version").stdout)


@pytest.mark.parametrize("ranks", [2, 3])
def test_several_ranks_are_refused_before_anything_is_written(ranks):
    save_input()
    # The launcher must not end the job before rank 0 has said why.
    late = ["bash", "-c", '((OMPI_COMM_WORLD_RANK + PMI_RANK)) || sleep 0.5; exec "$@"', "bash"]
    (message,) = errors(trial.run(*ROWS, ranks=ranks, prefix=late, status=1))
    assert f"started {ranks} tasks" in message and "built without MPI" in message
    assert os.listdir() == ["in.h5"]


def test_a_slurm_step_of_several_tasks_is_refused():
    save_input()
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    (message,) = errors(trial.run(*ROWS, env=step, status=1))
    assert "start one task" in message and os.listdir() == ["in.h5"]


def test_one_rank_under_a_launcher_runs():
    data = save_input()
    trial.run(*ROWS, ranks=1)
    check(expect_rows(data))


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize(
    ("first", "second", "ranks"), [("laptop", "default", 2), ("default", "laptop", None)]
)
def test_a_job_begun_by_one_build_resumes_in_the_other(use, first, second, ranks, compression):
    data = save_input(chunks=(8, 5), compression="gzip", shuffle=True)
    job = [*ROWS, "--compression", compression]
    use(first)
    trial.run(*job, *IN_ORDER, sigkill=[25], status=-9)
    use(second)
    trial.run(*job, ranks=ranks)
    assert computed() == list(range(24, 60))
    check(expect_rows(data))
    for path in [OUT, f"{OUT}.shards/virtual.h5"]:
        np.testing.assert_array_equal(dumped(path, "scaled", "<f8"), data.ravel())
    use(first)
    trial.tool("verify")


@pytest.mark.parametrize("chunked", [False, True], ids=["contiguous", "chunked"])
@pytest.mark.parametrize("dtype", ["<c8", ">c8", "<c16", ">c16"])
def test_the_complex_type_of_hdf5_2_is_read(dtype, chunked):
    data = sample((6, 7), dtype)
    name = f"COMPLEX_IEEE_F{data.itemsize * 4}{'BE' if dtype[0] == '>' else 'LE'}"
    stored = getattr(h5py.h5t, name)
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if chunked:
        creation.set_chunk((4, 4))
        creation.set_deflate(1)
    with h5py.File("in.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(data.shape)
        dataset = h5py.h5d.create(file.id, b"data", stored, space, creation)
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, data, stored)
    assert_reads("in.h5::/data", data)


def test_szip_which_it_lacks_is_refused_by_name():
    save("in.h5", sample((64, 64)), compression="szip")
    assert "szip" in assert_refused("in.h5::/data").lower()
