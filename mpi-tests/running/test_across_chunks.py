"""Units that cut across the chunks, and need no scratch space: parts of chunks, and memory."""

import subprocess
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from inputs import overwrite_bytes
from job_files import OUT, assert_same, read, save
from launch import run, tight

SERIES = ["in.h5::/data", "--signal-axes=0"]
MIB = 1 << 20
BITSHUFFLE = dict(hdf5plugin.Bitshuffle())


def counts(shape, dtype):
    """Each frame is the first, moved along and raised, which is quick to make."""
    first = np.random.default_rng(1).integers(0, 50, shape[1:]).astype(dtype)
    return np.stack([np.roll(first, 7 * at) + at % 9 for at in range(shape[0])]).astype(dtype)


def summed(*options, **launch):
    return run("run", "sum", *SERIES, *options, "-o", OUT, "--overwrite", "--json", **launch)


def assert_sums(values):
    found = read()
    np.testing.assert_allclose(found["map"], values.sum(0), rtol=1e-12)
    np.testing.assert_allclose(found["total"], values.sum((1, 2)), rtol=1e-12)


def peak(report):
    return sum(rank["peak_memory_bytes"] for rank in report["ranks"])


def bytes_of(limit):
    return int(limit.split("=")[1])


def save_packed(shape, **storage):
    """Returns the physical values, with 0 for the missing ones."""
    stored = save("in.h5", counts(shape, "i2"), chunks=(1, *shape[1:]), **storage)
    with h5py.File("in.h5", "r+") as file:
        file["data"].attrs.update(scale_factor=0.5, add_offset=3.0, _FillValue=np.int16(20))
    return np.where(stored == 20, 0, stored * 0.5 + 3)


@pytest.mark.measures_memory
@pytest.mark.parametrize("storage", [{}, BITSHUFFLE], ids=["plain", "bitshuffle"])
def test_parts_of_chunks_are_read_in_little_memory(storage):
    values = save("in.h5", counts((72, 256, 1024), "u4"), chunks=(1, 256, 1024), **storage)
    limit = tight("sum", *SERIES, room=20)
    for options, most in [([], bytes_of(limit) + 8 * MIB), ([limit], bytes_of(limit))]:
        done = summed("--threads=2", *options)
        assert "re-sliced" not in done.stderr and peak(done.json) <= most
        assert done.json["chunks_decoded"] <= len(values)
        assert_sums(values)


@pytest.mark.parametrize(
    ("dtype", "chunks", "compression"),
    [(">u2", (1, 301, 333), "lz4"), ("f8", (3, 150, 333), "zstd")],
)
def test_blocks_that_end_within_rows_and_chunks_that_end_outside_the_array(
    dtype, chunks, compression
):
    frames = 76 * MIB // (301 * 333 * np.dtype(dtype).itemsize)
    storage = hdf5plugin.Bitshuffle(cname=compression)
    values = save("in.h5", counts((frames, 301, 333), dtype), chunks=chunks, **storage)
    assert peak(summed("--threads=2").json) < values.nbytes + bytes_of(
        tight("sum", *SERIES, room=0)
    )
    assert_sums(values)
    summed("--select=:,::-1,3:")
    assert_sums(values[:, ::-1, 3:])


def test_a_damaged_block_fails_the_same_units_in_any_memory():
    values = save("in.h5", counts((72, 256, 1024), "u4"), chunks=(1, 256, 1024), **BITSHUFFLE)
    with h5py.File("in.h5") as file:
        overwrite_bytes("in.h5", file["data"].id.get_chunk_info(5).byte_offset + 16, count=64)
    assert "the chunk at [5, 0:256, 0:1024]" in summed(status=1).stderr
    failed = []
    for options in [[], [tight("sum", *SERIES, room=6)]]:
        failed.append(summed("--keep-going", *options, status=3).json["failed"])
        np.testing.assert_array_equal(read()["map"][8:], values.sum(0)[8:])
    assert 0 < failed[0] == failed[1] <= 8 * 1024


@pytest.mark.measures_memory
def test_packed_values_are_held_as_they_are_stored():
    values = save_packed((48, 128, 1024), compression="lzf")
    mask = save("mask.h5", np.random.default_rng(2).random(values.shape[1:]) < 0.9)
    # They take 12 MiB, and four times as much once they are unpacked.
    limit = tight("sum", *SERIES, room=24)
    done = summed("--threads=2", "--mask=mask.h5", limit)
    assert "re-sliced" not in done.stderr and peak(done.json) <= bytes_of(limit)
    assert done.json["chunks_decoded"] <= len(values)
    np.testing.assert_array_equal(read()["map"], np.where(mask, values.sum(0), np.nan))


def test_scratch_space_holds_stored_values():
    values = save_packed((96, 256, 1024), compression="lzf")
    job = ["--threads=1", "--select=::-1", tight("sum", *SERIES)]
    plan = run("plan", "sum", *SERIES, *job, "--json").json
    assert 48 * MIB <= plan["scratch_bytes"] <= 49 * MIB
    assert "re-sliced into" in summed(*job).stderr
    assert_sums(values[::-1])


@pytest.mark.measures_memory
def test_the_ranks_of_a_node_share_the_decoding_through_memory():
    values = save_packed((48, 256, 1024), compression="lzf")
    job = ["--threads=1", tight("sum", *SERIES, room=24, ranks=3)]
    plan = run("plan", "sum", *SERIES, *job, ranks=3).stdout
    assert "re-slicing first, through 24.0 MiB of the node's memory" in plan
    done = summed(*job, ranks=3)
    assert "re-sliced in memory" in done.stderr and "decoded again" not in done.stderr
    assert done.json["chunks_decoded"] <= len(values)
    # No rank's resident size shows the slabs.
    assert peak(done.json) + 24 * MIB <= bytes_of(job[1])
    assert_sums(values)
    assert not list(Path().rglob("*scratch*"))


def test_ranks_that_cannot_reach_each_others_memory_use_scratch_space():
    apart = ["unshare", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*apart, "true"], capture_output=True, check=False).returncode:
        pytest.skip("cannot create namespaces")
    if "HYDRA" in subprocess.check_output(["mpirun", "--version"], text=True):
        pytest.skip("MPICH's own shared memory needs the ranks to see each other")
    values = save_packed((48, 256, 1024), compression="lzf")
    # Open MPI needs ranks with different process ids, and must not copy between their memories.
    use_up_ids = 'for _ in $(seq "$OMPI_COMM_WORLD_RANK"); do /bin/true; done; "$@"; exit'
    apart += ["sh", "-c", use_up_ids, "sh"]
    launch = {"prefix": apart, "env": {"OMPI_MCA_btl_vader_single_copy_mechanism": "none"}}
    plan = run("plan", "sum", *SERIES, "--threads=1", ranks=3, **launch).stdout
    assert "of the node's memory" in plan
    done = summed("--threads=1", ranks=3, **launch)
    assert "re-sliced into" in done.stderr and "decoded again" not in done.stderr
    assert done.json["chunks_decoded"] <= len(values)
    assert_sums(values)
    assert not list(Path().rglob("*scratch*"))


def test_there_is_no_pass_where_decoding_again_is_quicker():
    def is_resliced(**storage):
        save("in.h5", counts((48, 256, 1024), "u2"), chunks=(1, 256, 1024), **storage)
        return "re-slicing" in run("plan", "sum", *SERIES, ranks=3).stdout

    assert is_resliced(compression="lzf")
    assert not is_resliced(**hdf5plugin.LZ4())


def test_all_ranks_get_the_reference_that_one_has_gathered():
    values = save("in.h5", counts((24, 256, 1024), "f4"), chunks=(1, 256, 1024), compression="lzf")
    run("run", "stats", *SERIES, "-o", "alone.h5")
    run("run", "stats", *SERIES, "-o", OUT, ranks=3)
    assert_same(read(), read("alone.h5"))
    np.testing.assert_allclose(read()["std"], values.std((1, 2), dtype="f8"), rtol=1e-6)


def test_missing_values_and_flags_in_frames_of_many_pieces():
    values = counts((3, 300, 700), "f4")
    values[values == 7] = np.nan
    np.save("in.npy", values)
    np.save("flags.npy", flags := counts(values.shape, "u1")[::-1] == 9)
    np.save("mask.npy", mask := counts(values.shape, "u1")[1] != 11)
    options = ["--invalid=nan", "--invalid=8", "--flags=flags.npy", "--signal-mask=mask.npy"]
    run("run", "copy", "in.npy", "--signal-axes=1,2", *options, "-o", OUT)
    expected = np.where(flags | ~mask | (values == 8), np.nan, values)
    np.testing.assert_array_equal(read()["data"], expected)
