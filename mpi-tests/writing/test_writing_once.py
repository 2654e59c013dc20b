"""Results that go straight to their place: in Zarr, and in HDF5 with `--delete-shards`."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import hdf5plugin  # noqa: F401 (registers zstd and bitshuffle)
import numpy as np
import pytest
import shardwise as sw
import trial
import zarr
from expected import expect_lists, expect_rows
from inputs import overwrite_bytes
from job_files import assert_same, read, save, shards
from launch import run, tight, wait_until
from oracles import by_tensorstore, xr

SHAPE = (32, 64, 256)
POSITIONS = 2048
# `scaled` has 4 MiB, in 32 units. Zarr joins eight of those into a chunk.
ROWS = ["rows", "in.h5::/data", "--unit-size=64"]
FORMS = {
    "zarr": ("out.zarr", []),
    "zarr-sharded": ("out.zarr", ["--chunks=2,8,32", "--compression=zstd"]),
    "hdf5": ("out.h5", ["--delete-shards"]),
    "hdf5-gzip": ("out.h5", ["--delete-shards", "--chunks=2,64,100", "--compression=gzip:1"]),
}
in_every_form = pytest.mark.parametrize(("out", "options"), FORMS.values(), ids=FORMS)


def save_scan(shape=SHAPE, dtype="i8", name="in.h5", **storage):
    return save(name, np.random.default_rng(1).integers(1, 1000, shape).astype(dtype), **storage)


def bytes_written():
    """By this process and all children that have ended."""
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["wchar"])


def size_of(path):
    return sum(it.stat().st_size for it in [Path(path), *Path(path).rglob("*")] if it.is_file())


def drafts():
    return [*Path().glob(".shardwise-*"), *Path().rglob("draft-*")]


def assert_finished(out, expected):
    assert_same(read(out), expected)
    assert not drafts()
    trial.tool("verify", out=out)


def stop_early(out, options, at=13 * 64, **more):
    """Leaves 14 units committed, of which some have waited in vain for the rest of their chunks."""
    trial.run(*ROWS, *options, "--threads=1", out=out, sigusr1=[at], status=75, **more)
    assert len(drafts()) == 1 and not Path(out).exists()


@pytest.mark.parametrize(
    ("out", "job", "ranks"),
    [
        ("out.zarr", "copy", None),
        ("out.zarr", "copy --compression=zstd --chunks=16,16,64", 2),
        ("out.zarr", "copy --compression=bitshuffle --chunks=1,8,512", 3),
        ("out.zarr", "copy --compression=gzip:1 --chunks=8,50,-1 --mask=mask.npy", 2),
        ("out.zarr", "copy --signal-axes=0 --select=3: --threads=4", None),
        ("out.zarr", "bin --factor=1 --then=copy --delete-shards", None),
        ("out.h5", "copy --delete-shards", 3),
        ("out.h5", "copy --delete-shards --signal-axes=0", None),
        ("out.h5", "copy --delete-shards --compression=zstd", 3),
        ("out.h5", "copy --delete-shards --compression=lzf --select=3:", None),
        ("out.h5", "copy --delete-shards --chunks=5,30,-1 --mask=mask.npy --threads=4", None),
    ],
)
def test_results_are_written_once_and_equal_those_of_a_merge(out, job, ranks):
    save_scan((64, 128, 512), "f4", chunks=(4, 128, 512))
    np.save("mask.npy", np.arange(64 * 128).reshape(64, 128) % 7)
    process, *options = job.split()
    before = bytes_written()
    run("run", process, "in.h5", *options, "-o", out, ranks=ranks)
    assert bytes_written() - before <= 1.1 * size_of(out)
    assert size_of(f"{out}.shards") < 1 << 20 and not drafts()
    run("verify", out)

    merged = f"merged{Path(out).suffix}"
    kept = [it for it in options if it != "--delete-shards"]
    run("run", process, "in.h5", *kept, "-o", merged, "--merge=virtual")
    run("merge", merged)
    assert size_of(out) <= 1.02 * size_of(merged)
    results = read(merged)
    assert_same(read(out), results)
    opening = (
        {"engine": "zarr"} if out == "out.zarr" else {"engine": "h5netcdf", "phony_dims": "sort"}
    )
    found, expected = (xr.open_datatree(it, **opening)["results"] for it in [out, merged])
    xr.testing.assert_identical(found.to_dataset(), expected.to_dataset())
    if out == "out.zarr":
        [name] = found.data_vars
        np.testing.assert_array_equal(by_tensorstore(f"{out}/results/{name}"), results[name])


@in_every_form
def test_a_job_in_progress_can_be_read_and_resumes_on_other_ranks(out, options):
    expected = expect_rows(save_scan())
    stop_early(out, options)
    assert trial.tool("status", out=out).json["done"] == 14 * 64
    trial.tool("verify", out=out)
    run("preview", out, "--result=scaled", "-o", "out.png")
    found = sw.open(out)["scaled"][...]
    np.testing.assert_array_equal(found[:14], expected["scaled"][:14])
    assert np.isnan(found[14:]).all()

    trial.run(*ROWS, *options, out=out, ranks=3)
    assert trial.computed() == list(range(14 * 64, POSITIONS))
    assert_finished(out, expected)


@pytest.mark.parametrize("form", ["zarr", "hdf5"])
def test_a_job_in_progress_is_moved_and_copied_with_its_folder(form):
    data, (out, options) = save_scan(), FORMS[form]
    stop_early(out, options)
    Path("elsewhere").mkdir()
    others = [f"renamed-{out}", f"elsewhere/{out}"]
    shutil.copytree(f"{out}.shards", f"{others[1]}.shards")
    os.rename(f"{out}.shards", f"{others[0]}.shards")
    # Another job at the old name leaves both alone.
    trial.run(*ROWS, *options, "--gain=2", out=out)
    for other in others:
        assert trial.tool("status", out=other).json["done"] == 14 * 64
        assert trial.run(*ROWS, *options, out=other).json["reused"] == 14 * 64
        assert_same(read(other), expect_rows(data))
    assert_finished(out, expect_rows(data, gain=2))


@pytest.mark.parametrize("begins_there", [True, False])
@pytest.mark.parametrize("form", ["zarr", "hdf5"])
def test_shards_on_another_disk_than_the_output(form, begins_there):
    expected, (out, options) = expect_rows(save_scan()), FORMS[form]
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == os.stat(".").st_dev:
        pytest.skip("there is no second file system")
    with TemporaryDirectory(dir="/dev/shm") as folder:
        if not begins_there:
            stop_early(out, options)
            shutil.copytree(f"{out}.shards", folder, dirs_exist_ok=True)
            shutil.rmtree(f"{out}.shards")
        Path(f"{out}.shards").symlink_to(folder)
        assert trial.run(*ROWS, *options, out=out).json["reused"] == (
            0 if begins_there else 14 * 64
        )
        assert_same(read(out), expected)


def test_a_job_in_progress_is_refused_as_an_input():
    save_scan()
    stop_early("out.zarr", [])
    refusal = run("run", "sum", "out.zarr::/results/scaled", "-o", "sum.h5", status=1).stderr
    assert "unfinished" in refusal and "Run that job again" in refusal


def test_plan_counts_placed_results_as_the_output():
    save_scan((16, 512, 512), "f4")
    for out, shards_bytes in [("out.zarr", 0), ("out.h5", 16 << 20)]:
        plan = run("plan", "copy", "in.h5", "-o", out, "--json").json
        assert 0 < plan["disk"]["shards"] - shards_bytes < 1 << 20
        assert 0 < plan["disk_bytes"] - shards_bytes - (16 << 20) < 1 << 20
        assert "16.0 MiB of monolithic file" in run("plan", "copy", "in.h5", "-o", out).stdout


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_other_chunks_warn_only_of_units_that_are_compressed(compression):
    save_scan()
    trial.run(*ROWS, f"--compression={compression}", out="out.zarr")
    merged = trial.tool("merge", "--chunks=32,8,-1", out="out.zarr")
    assert ("compressed units" in merged.stderr) == (compression != "none")


@in_every_form
def test_a_kill_leaves_no_unused_space(out, options):
    expected = expect_rows(save_scan())
    trial.run(*ROWS, *options, out=f"whole{Path(out).suffix}")
    stop_early(out, options, at=7 * 64)
    trial.run(*ROWS, *options, "--threads=1", out=out, segfault=[30 * 64], status=None)
    done = trial.tool("status", out=out).json["done"]
    assert trial.run(*ROWS, *options, out=out).json["computed"] == POSITIONS - done
    assert_finished(out, expected)
    assert size_of(out) <= 1.02 * size_of(f"whole{Path(out).suffix}")


@in_every_form
def test_merge_makes_a_virtual_file_of_a_job_in_progress(out, options):
    expected = expect_rows(save_scan())
    stop_early(out, options)
    trial.tool("merge", out=out, status=75)
    np.testing.assert_array_equal(
        read(f"{out}.shards/virtual.h5")["scaled"][:14], expected["scaled"][:14]
    )
    assert not drafts()
    assert trial.run(*ROWS, *options, out=out).json["reused"] == 14 * 64
    assert_finished(out, expected)


def test_a_job_resumes_with_or_without_its_shards():
    expected = expect_rows(save_scan())
    stop_early("out.h5", ["--delete-shards"])
    assert trial.run(*ROWS).json["reused"] == 14 * 64
    assert_finished("out.h5", expected)
    assert_same(read("out.h5.shards/virtual.h5"), expected)

    trial.run(*ROWS, "--threads=1", out="other.h5", sigusr1=[0], status=75)
    assert trial.run(*ROWS, "--delete-shards", out="other.h5").json["reused"] == 64
    assert_finished("other.h5", expected)
    assert not Path("other.h5.shards").exists()


def test_a_zarr_job_gets_its_shards_back_and_other_chunks():
    expected = expect_rows(save_scan())
    trial.run(*ROWS, "--compression=bitshuffle", out="out.zarr", ranks=2)
    assert not Path("out.zarr.shards/virtual.h5").exists()
    trial.tool("merge", "--chunks=32,8,-1", out="out.zarr")
    assert zarr.open_array("out.zarr/results/scaled").chunks == (32, 8, 256)
    assert_finished("out.zarr", expected)
    trial.tool("merge", "--merge=virtual", out="out.zarr")
    shutil.rmtree("out.zarr")
    assert_same(read("out.zarr.shards/virtual.h5"), expected)


@pytest.mark.parametrize(
    ("form", "gain"), [("zarr", 1), ("zarr", 2), ("hdf5", 2), ("hdf5-gzip", 1)]
)
def test_failures_are_marked_and_retried(form, gain):
    data, (out, options) = save_scan(), FORMS[form]
    mask = save("mask.h5", np.arange(POSITIONS).reshape(SHAPE[:2]) % 5 != 1)
    job = [*ROWS, *options, "--mask=mask.h5"]
    trial.run(*job, out=out, fail=[7, 900], status=3)
    assert_finished(out, expect_rows(data, mask=mask, failed=[7, 900]))
    assert size_of(f"{out}.shards") < 1 << 20

    trial.run(*job, "--retry-failed", f"--gain={gain}", out=out, ranks=2)
    expected = expect_rows(data, mask=mask)
    expected["scaled"].reshape(POSITIONS, -1)[[7, 900]] *= gain
    np.testing.assert_array_equal(read(out)["scaled"], expected["scaled"])
    assert {7, 900} <= set(trial.computed()) and len(trial.computed()) <= 128
    trial.tool("verify", out=out)


@in_every_form
def test_a_retry_of_a_job_in_progress_keeps_what_it_has_yet_to_replace(out, options):
    data = save_scan()
    stop_early(out, options, fail=[7])
    retry = [*ROWS, *options, "--retry-failed", "--threads=1"]
    trial.run(*retry, out=out, segfault=[20 * 64], status=None)
    trial.tool("verify", out=out)
    trial.run(*retry, out=out)
    assert_finished(out, expect_rows(data))


def flip_a_result_in(path):
    if path.is_dir():
        overwrite_bytes(min((path / "results/scaled").glob("c.*")), 100)
    else:
        overwrite_bytes(path, (64 << 10) + 100)


@in_every_form
def test_damage_in_the_draft_is_computed_again(out, options):
    expected = expect_rows(save_scan())
    stop_early(out, options)
    flip_a_result_in(*drafts())
    report = trial.run(*ROWS, *options, out=out).json
    assert 0 < len(trial.computed()) - 18 * 64 <= 8 * 64
    assert report["computed"] == len(trial.computed())
    assert report["reused"] == POSITIONS - len(set(trial.computed()))
    assert_finished(out, expected)


def test_damage_in_the_output_is_computed_again():
    expected = expect_rows(save_scan())
    trial.run(*ROWS, out="out.zarr")
    flip_a_result_in(Path("out.zarr"))
    trial.tool("verify", out="out.zarr", status=1)
    status = run("status", "out.zarr").stdout
    assert "64 pending" in status and "out.zarr is damaged: run the job again" in status
    report = trial.run(*ROWS, out="out.zarr").json
    assert trial.computed() == list(range(64))
    assert (report["computed"], report["reused"]) == (64, POSITIONS - 64)
    assert_finished("out.zarr", expected)
    assert "damaged" not in run("status", "out.zarr").stdout


def test_the_advice_on_a_damaged_output_is_to_run_the_job_again():
    save_scan()
    job = ["run", "copy", "in.h5", "-o", "out.zarr"]
    run(*job, "--merge=virtual")
    run("merge", "out.zarr")
    min(Path("out.zarr/results/data").glob("c.*")).unlink()
    refusal = run("verify", "out.zarr", status=1).stderr
    assert "lost a chunk" in refusal and "see `verify`" not in refusal
    status = run("status", "out.zarr").stdout
    assert "out.zarr is damaged: run the job again" in status and "`merge`" not in status
    mended = run(*job).stderr
    assert "replacing out.zarr" in mended and "--overwrite" not in mended
    assert "nothing was computed" in run(*job).stderr


@pytest.mark.parametrize(
    ("form", "merge"),
    [("zarr", "--compression=gzip"), ("zarr", "--merge=virtual"), ("hdf5", "--compression=gzip")],
)
def test_damage_that_a_merge_meets_in_the_output_is_mended_by_one_run(form, merge):
    (out, options), data = FORMS[form], save_scan()
    # A failure keeps the shards.
    trial.run(*ROWS, *options, out=out, fail=[900], status=3)
    flip_a_result_in(Path(out))
    assert "damaged" in run("merge", out, merge, status=None).stderr
    trial.run(*ROWS, *options, out=out, fail=[900], status=3)
    assert_finished(out, expect_rows(data, failed=[900]))


def test_a_deleted_output_is_computed_again_or_gives_way():
    data = save_scan()
    trial.run(*ROWS, out="out.zarr")
    for gain in [1, 2]:
        shutil.rmtree("out.zarr")
        status = trial.tool("status", out="out.zarr")
        assert status.json["done"] == 0 and "put them back" in status.stderr
        assert trial.run(*ROWS, f"--gain={gain}", out="out.zarr").json["computed"] == POSITIONS
        assert_finished("out.zarr", expect_rows(data, gain=gain))


@pytest.mark.parametrize("form", ["zarr", "hdf5"])
def test_overwrite_removes_the_draft(form):
    data, (out, options) = save_scan(), FORMS[form]
    stop_early(out, options)
    trial.run(*ROWS, *options, "--gain=2", "--overwrite", out=out)
    assert_finished(out, expect_rows(data, gain=2))


def test_without_locks_a_run_that_is_taken_over_writes_no_more():
    expected = expect_rows(save_scan())
    job = [*ROWS, "--delete-shards", *trial.IN_ORDER]
    first = trial.start(*job, hold=[640])
    wait_until(Path("held-640").exists)
    os.remove("out.h5.shards/lock")
    trial.run(*job)
    whole = Path("out.h5").read_bytes()
    Path("gate").touch()
    assert "has taken out.h5 over" in first.wait(1).stderr
    assert Path("out.h5").read_bytes() == whole
    assert_finished("out.h5", expected)


@pytest.mark.parametrize("form", ["zarr", "hdf5-gzip"])
def test_units_that_change_hands(form):
    expected, (out, options) = expect_rows(save_scan()), FORMS[form]
    # The hook counts the shards in this folder.
    Path("out.h5.shards").mkdir()
    if out != "out.h5":
        Path(f"{out}.shards").symlink_to("out.h5.shards")
    trial.run(*ROWS, *options, "--threads=1", out=out, ranks=2, await_take_over=[0])
    assert_finished(out, expected)


@pytest.mark.parametrize("out", ["out.zarr", "out.h5"])
def test_ragged_results_with_many_counts(out):
    expected = expect_lists(save_scan((150_000, 2)), above=990)
    trial.run("lists", "in.h5::/data", "--above=990", "--delete-shards", out=out, ranks=2)
    assert_finished(out, expected)


@pytest.mark.parametrize("out", ["out.zarr", "out.h5"])
def test_blocks_with_halos_and_passes(out):
    data = save_scan()
    blocks = ["--block=5,64,100", "--halo=1,0,2", "--compression=zstd", "--delete-shards"]
    trial.run("tiles", "in.h5::/data", *blocks, out=out, ranks=2)
    np.testing.assert_array_equal(read(out)["core"], data)

    passes = ["passes", "in.h5::/data", "--passes=2", "--delete-shards", "--overwrite"]
    trial.run(*passes, out=out, ranks=2)
    np.testing.assert_array_equal(read(out)["grown"], data + data.sum((0, 1)))
    assert not drafts()


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8", "c16"])
def test_blosc_is_read_by_others_with_whole_and_short_blocks_and_without_gain(dtype):
    # The chunks end in a short block that is not whole eights, and the last one is noise.
    data = np.random.default_rng(1).integers(0, 50, (3, 300_013)).astype(dtype)
    data[2] = np.random.default_rng(1).integers(0, 256, data[2].nbytes, "u1").view(dtype)
    np.save("in.npy", data)
    for chunks in ["1,-1", "1,4104", "1,100"]:
        job = ["copy", "in.npy", "--compression=bitshuffle", "--chunks", chunks, "--overwrite"]
        run("run", *job, f"--select=:,:{200 if chunks == '1,100' else ''}", "-o", "out.zarr")
        found = read("out.zarr")["data"]
        assert found.tobytes() == data[:, : found.shape[1]].tobytes()
        assert by_tensorstore("out.zarr/results/data").tobytes() == found.tobytes()
        run("verify", "out.zarr")


def test_each_of_many_jobs_and_a_python_function():
    scans = {name: save_scan((16, 512, 512), "f4", f"scan-{name}.h5") for name in "ab"}
    before = bytes_written()
    run("run", "copy", "scan-*.h5", "--each", "-o", "{}.zarr", ranks=2)
    assert bytes_written() - before <= 1.1 * 2 * scans["a"].nbytes
    for name, scan in scans.items():
        np.testing.assert_array_equal(read(f"scan-{name}.zarr")["data"], scan)

    sw.map(lambda frame: frame * 2, "scan-a.h5", "twice.zarr", signal_axes=(1, 2))
    np.testing.assert_array_equal(read("twice.zarr")["result"], 2 * scans["a"])
    assert sum(map(size_of, shards(Path("twice.zarr.shards")))) < scans["a"].nbytes / 10


@pytest.mark.measures_memory
@pytest.mark.parametrize("chunks", ["8,64,64", "-1,16,-1"], ids=["gathered", "merged"])
def test_units_wait_for_their_chunks_within_the_memory_bound(chunks):
    data = save_scan((128, 256, 512), "f4")
    job = ["bin", "in.h5", "--factor=1", "--signal-axes=1,2", f"--chunks={chunks}", "--threads=4"]
    limit = tight(*job, room=24)
    report = run("run", *job, limit, "-o", "out.h5", "--delete-shards", "--json").json
    assert report["ranks"][0]["peak_memory_bytes"] <= int(limit.partition("=")[2])
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["results/data"], data)
