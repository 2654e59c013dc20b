"""Jobs under srun, across the two nodes of a real Slurm."""

import json
import os
import shlex
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from job_files import read
from launch import program_path, run
from sandbox import needs_sandbox, write_scan

pytestmark = needs_sandbox
MIB = 1 << 20
TWO_NODES = ["srun", "--nodes=2", "--ntasks=2"]


def test_an_input_several_times_the_allowed_memory_is_copied_across_nodes():
    rows = np.random.default_rng(1).integers(0, 60000, (64, 32768), dtype="u2")
    with h5py.File("scan.h5", "w") as file:
        scan = file.create_dataset("scan", (128, *rows.shape), "u2", chunks=(1, 8, 32768))
        for index in range(128):
            scan[index] = rows + index

    srun = [*TWO_NODES, "--mem=128M"]
    done = run("run", "copy", "scan.h5", "-o", "out.h5", "--merge=virtual", "--json", prefix=srun)

    assert [rank["host"] for rank in done.json["ranks"]] == ["n1", "n2"]
    with h5py.File("out.h5.shards/virtual.h5") as file:
        for index in range(128):
            assert np.array_equal(file["results/data"][index], rows + index)


@pytest.mark.parametrize(
    "output, options",
    [
        ("out.zarr", ["--compression=zstd", "--chunks=2,8,512"]),
        ("out.h5", ["--delete-shards", "--unit-size=64"]),
    ],
)
def test_two_nodes_write_results_straight_to_their_place(output, options):
    scan = np.random.default_rng(1).integers(0, 1000, (128, 128, 1024), dtype="u2")
    np.save("scan.npy", scan)

    done = run("run", "copy", "scan.npy", "-o", output, *options, "--json", prefix=TWO_NODES)

    assert [(it["host"], it["computed"] > 0) for it in done.json["ranks"]] == [
        ("n1", True),
        ("n2", True),
    ]
    assert np.array_equal(read(output)["data"], scan)
    if output == "out.zarr":
        assert zarr.open_array("out.zarr/results/data").shards is not None
        assert sum(it.stat().st_size for it in Path("out.zarr.shards").iterdir()) < 1 << 20
    else:
        with h5py.File(output) as file:
            assert file["results/data"].id.get_chunk_info(1).byte_offset == (64 + 128) << 10
    run("verify", output, prefix=TWO_NODES)


def test_the_sandbox_does_kill_what_exceeds_that_memory():
    glutton = "import time; held = b'x' * (256 << 20); time.sleep(60)"
    killed = run(prefix=["srun", "--mem=128M", sys.executable, "-c", glutton], status=None)
    assert killed.status != 0 and "memory limit" in killed.stderr


@pytest.mark.parametrize(
    "options, mebibytes_per_rank, threads",
    [
        (["--ntasks-per-node=2", "--cpus-per-task=1", "--mem=600M"], 300, 1),
        (["--ntasks=2", "--cpus-per-task=2", "--mem-per-cpu=200M"], 400, 2),
    ],
)
def test_memory_and_threads_follow_the_allocation(options, mebibytes_per_rank, threads):
    write_scan()
    srun = ["srun", "--nodes=2", *options]
    plan = run("plan", "sum", "scan.h5", "--json", prefix=srun).json
    assert 0.5 < plan["memory_budget_bytes"] / (mebibytes_per_rank * MIB) < 1
    assert plan["threads"] == min(threads, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize("then", [[], ["mpirun", "-n", "1"]], ids=["directly", "through-mpirun"])
def test_ranks_that_mpi_cannot_connect_are_refused_before_any_writing(then):
    write_scan()
    srun = ["srun", "--nodes=1", "--ntasks=2", "--mpi=none", *then]
    refused = run("run", "sum", "scan.h5", "-o", "out.h5", prefix=srun, status=1)
    assert "--mpi=pmix" in refused.stderr
    assert os.listdir() == ["scan.h5"]


def test_mpirun_starts_one_rank_in_an_allocation_of_two_nodes():
    write_scan()
    mpirun = ["salloc", "--nodes=2", "mpirun", "-n", "1"]
    done = run("run", "sum", "scan.h5", "-o", "out.h5", "--json", prefix=mpirun)
    assert (len(done.json["ranks"]), done.json["done"]) == (1, 400)


def test_under_a_terminal_a_typed_command_runs_alone_and_a_script_on_every_task():
    write_scan()

    def command(name):
        words = [program_path("shardwise"), "run", "sum", "scan.h5", "-o", f"{name}.h5", "--json"]
        return f"{shlex.join(map(str, words))} >>{name}.json"

    typed = [command("plain"), f"_=$({command('nested')})", f"mpirun -n 2 {command('mpirun')}"]
    Path("typed").write_text("; ".join([*typed, "exit"]) + "\n")
    Path("script").write_text(command("script") + "; true")
    for shell, keys in [("bash --norc", "typed"), ("bash script", os.devnull)]:
        terminal = f"script -qec 'srun -n 2 --pty {shell}' /dev/null <{keys}"
        run(prefix=["bash", "-c", terminal], timeout=40, env={"HISTFILE": os.devnull})

    for name, ranks in {"plain": 1, "nested": 1, "mpirun": 2, "script": 2}.items():
        assert len(json.loads(Path(f"{name}.json").read_text())["ranks"]) == ranks, name


@pytest.mark.parametrize("mpi", [[], ["--mpi=none"]])
def test_each_task_does_a_command_of_its_own_and_one_for_all_is_done_once(mpi):
    create = ["store", "create", "--dtype=uint8", "--parts=1", "--part-shape=2"]
    script = ["bash", "-c", 'exec "$@" "s$SLURM_PROCID-{}.h5"', "bash"]
    run(*create, prefix=[*TWO_NODES, *mpi, *script])
    assert Path("s0-ALL.h5").exists() and Path("s1-ALL.h5").exists()
    assert run(*create, "one-{}.h5", "--json", prefix=[*TWO_NODES, *mpi]).json["parts"] == 1
