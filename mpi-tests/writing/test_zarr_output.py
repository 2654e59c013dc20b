"""`-o OUT.zarr`, against zarr-python, tensorstore, xarray and the same job's HDF5 output."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import trial
import zarr
from expected import expect_lists, expect_rows
from inputs import overwrite_bytes, sample
from job_files import assert_same, read, save, save_input, snapshot
from launch import run
from oracles import by_tensorstore, xr
from PIL import Image

OUT = Path("out.zarr")


def copy(*options, output=OUT, **launch):
    return run("run", "copy", "in.h5::/data", "-o", output, "--json", *options, **launch)


def assert_holds(expected):
    assert_same(read(OUT), expected)
    paths = {name: OUT / (name if name == "status" else f"results/{name}") for name in expected}
    assert_same({name: by_tensorstore(path) for name, path in paths.items()}, expected)
    run("verify", OUT)


def copied(data):
    return {"data": data, "status": np.ones(data.shape[:-1], "u1")}


def test_all_kinds_of_results_on_any_ranks(ranks):
    data = save_input()
    trial.run(*trial.ROWS, out=OUT, ranks=ranks, fail=[7], status=3)
    assert_holds(expect_rows(data, failed=[7]))
    assert sorted(os.listdir()) == ["calls", "in.h5", "out.zarr", "out.zarr.shards"]


@pytest.mark.parametrize("compression", ["none", "gzip:2", "zstd", "bitshuffle"])
@pytest.mark.parametrize("chunks", [(7, 9, 33), (1, 2, 5)], ids=["plain", "sharded"])
def test_chunks_and_codecs(compression, chunks):
    data = save("in.h5", sample((23, 19, 50), "u2"))
    copy("--compression", compression, "--chunks", ",".join(map(str, chunks)), ranks=2)
    array = zarr.open_array(OUT / "results/data")
    assert array.chunks == chunks and (array.shards is not None) == (array.nchunks > 1000)
    files = list((OUT / "results/data").glob("c.*"))
    assert len(files) <= 100
    assert len(array.compressors) == (compression != "none")
    np.testing.assert_array_equal(array[...], data)
    np.testing.assert_array_equal(by_tensorstore(OUT / "results/data"), data)
    run("verify", OUT)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f8", "c8", "c16"])
def test_types(dtype):
    data = save("in.h5", sample((5, 6), dtype))
    copy("--compression=bitshuffle")
    assert_holds(copied(data))


@pytest.mark.parametrize("shape", [(), (0, 4), (3, 0)])
def test_scalars_and_empty_arrays(shape):
    data = save("in.h5", sample(shape))
    copy("--delete-shards")
    assert_same(read(OUT), copied(data))


def test_xarray_gets_axes_units_packing_and_provenance():
    values = np.arange(24, dtype="f4").reshape(2, 3, 4)
    values[0, 0, 1] = np.nan
    axes = {"y": ("y", [0.5, 1.5], {"units": "µm"}), "x": [3, 2, 1], "energy": np.arange(4.0)}
    scan = xr.DataArray(values, axes, ["y", "x", "energy"], attrs={"units": "counts"})
    for name, encoding in [
        ("packed", {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -9}),
        ("floats", {"_FillValue": -1.5}),
    ]:
        scan.rename("data").to_netcdf("in.h5", engine="h5netcdf", encoding={"data": encoding})
        copy(output=f"{name}.zarr")
        tree = xr.open_datatree(f"{name}.zarr", engine="zarr")
        found = tree["results"].to_dataset()["data"]
        xr.testing.assert_equal(found, scan.astype(found.dtype))
        assert (found.units, found.y.units) == ("counts", "µm")
        assert xr.open_zarr(f"{name}.zarr", group="results")["data"].dims == scan.dims

    copy()
    copy(output="out.h5")
    with h5py.File("out.h5") as file:
        for name in ["process", "process_version", "parameters", "input", "shardwise_version"]:
            assert zarr.open_group(OUT).attrs[name] == file.attrs[name]

    # As an input, it needs no path, and its axes go on.
    run("run", "sum", "packed.zarr", "-o", "sum.h5")
    total = xr.open_datatree("sum.h5", engine="h5netcdf")["results"].to_dataset()["map"]
    xr.testing.assert_equal(total, scan.sum("energy").astype(total.dtype))


def test_labels_are_strings():
    save("in.h5", sample((4, 40)))
    regions = ["--roi", "Fe Kα=0:0.2", "--roi", "Cu=0.2:0.3"]
    run("run", "xrf-roi", "in.h5", "--no-snip", *regions, "-o", OUT)
    found = xr.open_datatree(OUT, engine="zarr")["results"].to_dataset()["roi"]
    assert list(found[found.dims[-1]].values) == ["Fe Kα", "Cu"]


def test_the_tools_need_no_shards():
    data = save_input()
    trial.run(*trial.ROWS, out=OUT, fail=[7, 30], status=3)
    trial.run(*trial.ROWS, "--gain=2", "--retry-failed", out=OUT, fail=[30], status=3)
    group = zarr.open_group(OUT)
    assert list(np.flatnonzero(group["shardwise/parameter_set"][...])) == [7, 30]
    assert json.loads(group.attrs["parameter_sets"])[1]["parameters"]["gain"] == 2
    run("preview", OUT, "-o", "with.png")
    shutil.rmtree("out.zarr.shards")
    assert trial.tool("status", out="out.zarr/").json["failed"] == 1
    assert [it["position"] for it in trial.tool("failures", out=OUT).json["failures"]] == [[30]]
    assert trial.tool("verify", out=OUT).json == {"problems": [], "files": 1}
    run("preview", OUT, "-o", "without.png")
    assert Image.open("with.png").tobytes() == Image.open("without.png").tobytes()
    run("export", OUT, "--result=scaled", "--select=7", "-o", "row.npy")
    np.testing.assert_array_equal(np.load("row.npy"), 2 * data[7])
    before = snapshot()
    trial.run(*trial.ROWS, out=OUT, status=3)
    assert trial.calls() == [] and snapshot() == before


def test_merge_makes_it_later_and_again():
    data = save("in.h5", sample((12, 50)))
    run("run", "snip", "in.h5", "-o", "out.h5")
    run("run", "snip", "in.h5", "-o", OUT, "--merge=none", "--compression=zstd", "--chunks=5,7")
    assert not OUT.exists()
    for options, chunks in [([], (5, 7)), (["--chunks=-1,1"], (len(data), 1))]:
        run("merge", OUT, *options, ranks=2)
        array = zarr.open_array(OUT / "results/background")
        assert (array.chunks, type(array.compressors[0]).__name__) == (chunks, "ZstdCodec")
        assert_holds(read("out.h5"))
    run("merge", OUT, "--delete-shards")
    assert sorted(os.listdir()) == ["in.h5", "out.h5", "out.h5.shards", "out.zarr"]


@pytest.mark.parametrize(
    "file", ["results/scaled/c.1.0", "results/total/c.0", "shardwise/record/c.0", "status/c.0"]
)
@pytest.mark.parametrize("harm", [lambda it: overwrite_bytes(it, 8, 2), os.remove])
def test_damage_is_found_and_mended(file, harm):
    data = save_input()
    job = [*trial.ROWS, "--chunks=7,2"]
    trial.run(*job, out=OUT)
    harm(OUT / file)
    assert str(OUT) in trial.tool("verify", out=OUT, status=1).stderr
    trial.run(*job, out=OUT)
    assert trial.calls() == []
    assert_holds(expect_rows(data))


def test_chunks_in_each_others_places_are_found():
    save("in.h5", sample((8, 6)))
    copy("--chunks=4,6")
    first, second = (OUT / "results/data").glob("c.*")
    values = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(values)
    assert "/results/data fails its checksum" in run("verify", OUT, status=1).stderr


def test_overwrite_replaces_only_our_own_folder():
    save("in.h5", sample((8, 6)))
    copy()
    xr.open_zarr(OUT).to_zarr("saved-by-xarray.zarr")
    Path("empty.zarr").mkdir()
    Path("photos").mkdir()
    Path("photos/one.jpg").write_text("mine")
    before = snapshot()
    for folder in ["saved-by-xarray.zarr", "empty.zarr", "photos"]:
        refused = copy("--overwrite", output=folder, status=1)
        assert "a folder that shardwise did not write" in refused.stderr
    refused = run("run", "sum", OUT, "-o", OUT, "--overwrite", status=1)
    assert "which the job reads as an input" in refused.stderr
    assert snapshot() == before and Path("empty.zarr").is_dir()

    data = save("in.h5", sample((3, 4), seed=1))
    assert "--overwrite" in copy(status=1).stderr
    copy("--overwrite", output="out.zarr/")
    assert_holds(copied(data))


def test_an_hdf5_output_of_such_a_name_stays_one():
    data = save("in.h5", sample((8, 6)))
    copy("--merge=none", output="out.h5")
    Path("out.h5.shards").rename("out.zarr.shards")
    for options in [[], ["--overwrite"]]:
        copy(*options)
        assert OUT.is_file()
        assert_same(read(OUT), copied(data))


def test_what_zarr_lacks_is_refused_before_any_work():
    save("in.h5", np.zeros((2, 3), [("r", "i2"), ("i", "i2")]))
    assert "complex-int16, which Zarr does not have" in copy(status=2).stderr
    save("in.h5", sample((2, 3)))
    assert "Zarr has no lzf" in copy("--compression=lzf", status=2).stderr
    assert os.listdir() == ["in.h5"]


def test_a_newer_format_is_refused_by_name():
    save("in.h5", sample((2, 3)))
    copy("--delete-shards")
    document = json.loads((OUT / "zarr.json").read_text())
    document["attributes"]["shardwise_format"] = 4
    (OUT / "zarr.json").write_text(json.dumps(document))
    assert "format version 4" in copy(status=1).stderr


@pytest.mark.parametrize("above", [500, 1000], ids=["some-rows", "no-rows"])
def test_ragged_results(above):
    expected = expect_lists(save_input(), above=above)
    options = [f"--above={above}", "--compression=zstd", "--chunks=7", "--delete-shards"]
    trial.run("lists", "in.h5::/data", "--unit-size=4", *options, out=OUT, ranks=2)
    assert_holds(expected)
    name = next(name for name in expected if f"{name}_count" in expected)
    run("export", OUT, "--result", name, "-o", "rows.npy")
    np.testing.assert_array_equal(np.load("rows.npy"), expected[name], strict=True)
    assert name in xr.open_datatree(OUT, engine="zarr")["results"]
