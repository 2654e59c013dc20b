"""`--chunks`, and the compressions that need hdf5plugin."""

import os
import shutil
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
import trial
import zarr
from expected import expect_rows
from inputs import assert_decoded_once, overwrite_bytes, sample
from job_files import FOLDER, assert_same, check, read, save, save_input, shards
from launch import run, tight
from oracles import xr


def chunks_of(path, name):
    if path.endswith(".zarr"):
        return zarr.open_array(f"{path}/results/{name}").chunks
    with h5py.File(path) as file:
        return file["results"][name].chunks


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "c16"])
@pytest.mark.parametrize(
    ("compression", "number"),
    [("zstd:5", hdf5plugin.ZSTD_ID), ("bitshuffle", hdf5plugin.BSHUF_ID)],
)
def test_h5py_reads_the_plug_ins_compressions(compression, number, dtype):
    # The lengths leave a short block and a few elements over.
    data = save("in.h5", sample((9, 10_003), dtype))
    run("run", "copy", "in.h5", "-o", "out.h5", "--unit-size=2", "--compression", compression)
    check({"data": data, "status": np.ones(9, "u1")})
    with h5py.File("out.h5") as file:
        found = file["results/data"]
        assert found.id.get_create_plist().get_filter(0)[0] == number
        assert found.id.get_storage_size() < 0.9 * data.nbytes
    run("merge", "out.h5", "--delete-shards")
    run("preview", "out.h5", "-o", "out.png")
    with h5py.File("out.h5") as file:
        chunk = file["results/data"].id.get_chunk_info(1)
    overwrite_bytes("out.h5", chunk.byte_offset + chunk.size // 2)
    run("verify", "out.h5", status=1)


@pytest.mark.parametrize("seed", range(12))
def test_any_chunks_on_any_units(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 9, 2), rng.choice([5, 1500]))
    stored = tuple(int(rng.integers(1, n + 1)) for n in shape)
    data = save("in.h5", rng.integers(0, 99, shape), chunks=stored)
    chunks = [int(rng.choice([-1, 1 + n // 20, rng.integers(1, n + 3)])) for n in shape]
    output, axis = ["out.h5", "out.zarr"][seed % 2], int(rng.integers(3))
    options = [f"--chunks={','.join(map(str, chunks))}", f"--unit-size={rng.integers(1, 40)}"]
    options += [f"--compression={rng.choice(['none', 'gzip', 'zstd', 'bitshuffle'])}"]
    options += [f"--signal-axes={axis}", "--delete-shards"]
    trial.run("rows", "in.h5", *options, out=output, ranks=[None, 2, 3][seed % 3])
    assert_same(read(output), expect_rows(data, [axis]))
    wanted = tuple(n if it == -1 else min(it, n) for it, n in zip(chunks, shape, strict=True))
    assert chunks_of(output, "scaled") == wanted


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_they_apply_to_whole_job_results_too(output):
    data = save("in.h5", sample((3, 4, 20, 30), "u2"))
    run("run", "sum", "in.h5", "--signal-axes=2,3", "--chunks=2,7", "-o", output)
    assert (chunks_of(output, "total"), chunks_of(output, "map")) == ((2, 7), (2, 4))
    np.testing.assert_array_equal(read(output)["total"], data.sum((0, 1)))
    run("verify", output)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_merge_changes_them(compression):
    data = save_input()
    trial.run(*trial.ROWS, "--compression", compression)
    assert "`merge --chunks`" in trial.run(*trial.ROWS, "--chunks=60,1").stderr
    trial.tool("merge", "--chunks=60,1")
    assert chunks_of("out.h5", "scaled") == (60, 1)
    check(expect_rows(data))
    trial.tool("verify")
    shutil.rmtree(FOLDER)
    assert "keeps its chunks" in trial.tool("merge", "--chunks=1,1").stderr


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_a_damaged_unit_is_not_copied_in_parts(output):
    data = save("in.h5", sample((4, 6000), "f8"))
    job = ["rows", "in.h5", "--unit-size=2", "--chunks=4,1500"]
    trial.run(*job, "--merge=none", out=output)
    [shard] = shards(Path(f"{output}.shards"))
    with h5py.File(shard) as file:
        offset = file["data/results/scaled"].id.get_offset()
    overwrite_bytes(shard, offset + 100)
    trial.run(*job, out=output)
    assert trial.computed() == [0, 1]
    np.testing.assert_array_equal(read(output)["scaled"], data)


@pytest.mark.measures_memory
@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_copy_rechunks_in_bounded_memory_and_decodes_once(output):
    data = np.arange(96 * 128 * 1024, dtype="u4").reshape(96, 128, 1024)
    save("in.h5", data, chunks=(1, 128, 1024), **hdf5plugin.Bitshuffle())
    job = ["copy", "in.h5", "--chunks=-1,1,-1"]
    limit = tight(*job, room=12)
    report = run("run", *job, limit, "-o", output, "--delete-shards", "--json").json
    assert report["ranks"][0]["peak_memory_bytes"] <= int(limit.partition("=")[2])
    assert_decoded_once(report, 96)
    assert chunks_of(output, "data") == (96, 1, 1024)
    assert np.array_equal(read(output)["data"], data)


def test_copy_keeps_axes_and_a_mask():
    scan = xr.DataArray(sample((4, 6)), {"y": [1, 2, 4, 8], "x": np.arange(6.0)}, name="data")
    scan.to_netcdf("in.h5", engine="h5netcdf")
    np.save("mask.npy", [1, 0, 1, 1])
    for options, expected in [([], scan), (["--mask=mask.npy"], scan.where(scan.y != 2))]:
        run(
            "run", "copy", "in.h5::/data", "--chunks=4,1", "-o", "out.zarr", "--overwrite", *options
        )
        found = xr.open_datatree("out.zarr", engine="zarr")["results"].to_dataset()["data"]
        xr.testing.assert_equal(found, expected)


def test_a_copy_that_is_resumed_without_them_is_told_of_its_chunks():
    save("in.h5", sample((4, 6)))
    job = ["run", "copy", "in.h5", "-o", "out.h5"]
    run(*job, "--chunks=-1,2", "--merge=none")
    assert "It began with --chunks -1,2" in run(*job, status=1).stderr


@pytest.mark.parametrize(
    ("chunks", "status", "words"),
    [
        ("4", 2, "no result has that many axes: 'data' has shape (4096, 262144)"),
        ("0,5", 2, "at least 1"),
        ("-2,5", 2, "at least 1"),
        ("a,b", 2, "numbers with commas"),
        ("-1,-1", 2, "2 GiB"),
        ("1,1", 2, "choose larger ones"),
        ("64,-1", 1, "not enough memory"),
    ],
)
def test_bad_chunks_are_refused_before_any_work(chunks, status, words):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", (4096, 1 << 18), "f4", chunks=(1, 1 << 18))
    job = ["copy", "in.h5", "--absent=fill", "--max-memory=200M", "-o", "out.h5"]
    assert words in run("run", *job, "--chunks", chunks, status=status).stderr
    assert os.listdir() == ["in.h5"]
