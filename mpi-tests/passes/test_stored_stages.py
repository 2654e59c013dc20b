"""Where a chain's earlier stages lie, and what comes of it if they are damaged, lost or moved."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import trial
from inputs import overwrite_bytes, sample
from job_files import FOLDER, OUT, read, save, save_input
from launch import run, tight, wait_until
from numpy.testing import assert_array_equal

# The first stage has 60 positions and the second has 5, each in a unit of its own.
TWO = ["rows", "in.h5::/data", "--unit-size=1", *trial.IN_ORDER]
TWO += ["--then", "rows", "--gain=2", "--signal-axes=0"]
SUMS = ["--then", "sum", "--signal-axes=0"]
FAST = "--scratch=fast"


@pytest.fixture
def data():
    Path("fast").mkdir()
    return save_input()


def stop_in_second_stage(*options, **launch):
    """The first run computes all of the first stage, so the error is in the second."""
    trial.run(*TWO, *options, sigusr1=[59], status=75, **launch)
    trial.run(*TWO, *options, error=[3], status=1, **launch)


def stage_shard(folder="."):
    return min(Path(folder).rglob("1.h5.shards/shard-*.h5"))


def spoil(shard):
    """As a failing disk would, without changing the file's time."""
    before = shard.stat()
    with h5py.File(shard) as file:
        stored = file["data/results/scaled"]
        offset, size = stored.id.get_offset(), stored.dtype.itemsize
    overwrite_bytes(shard, offset, 5 * size)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))


def assert_finished(data, out=OUT):
    assert_array_equal(read(out)["scaled"], 2 * data)
    assert_array_equal(read(out)["rows_total"], data.sum(0))
    assert not list(Path(f"{out}.shards").glob("stages*"))


def test_the_folder_is_remembered_and_left_empty(data, ranks):
    stop_in_second_stage(FAST)
    assert stage_shard().parts[0] == "fast" and not (FOLDER / "stages").exists()
    trial.run(*TWO, ranks=ranks)
    assert trial.computed() == [3, 4]
    assert_finished(data)
    assert os.listdir("fast") == []


def test_stages_that_have_begun_stay_where_they_are(data):
    stop_in_second_stage()
    assert "the stages stay in" in trial.run(*TWO, FAST).stderr
    assert trial.computed() == [3, 4]
    assert_finished(data)


def test_outputs_share_a_folder_and_delete_only_their_own(data):
    Path("fast/notes").write_text("mine")
    stop_in_second_stage(FAST, out="other.h5")
    others = set(os.listdir("fast"))
    for job in [TWO, [*TWO, FAST], trial.ROWS]:
        stop_in_second_stage(FAST)
        assert len(os.listdir("fast")) == 3
        trial.run(*job, "--overwrite", "--delete-shards")
        assert set(os.listdir("fast")) == others and not FOLDER.exists()
        OUT.unlink()
    trial.run(*TWO, out="other.h5")
    assert (trial.computed(), os.listdir("fast")) == ([3, 4], ["notes"])


def test_a_copy_of_a_job_leaves_the_stages_to_its_original_which_may_move(data):
    stop_in_second_stage(FAST)
    for name, flags in [("copy.h5", []), ("again.h5", ["--overwrite"])]:
        shutil.copytree(FOLDER, f"{name}.shards")
        trial.run(*TWO, FAST, *flags, out=name)
        assert_finished(data, name)
    FOLDER.rename("moved.h5.shards")
    trial.run(*TWO, out="moved.h5")
    assert (trial.computed(), os.listdir("fast")) == ([3, 4], [])


@pytest.mark.parametrize(("flags", "calls"), [([], 2), (["--overwrite"], 65)])
def test_a_scratch_folder_that_has_moved_is_found_again(data, flags, calls):
    stop_in_second_stage(FAST)
    os.rename("fast", "large")
    trial.run(*TWO, "--scratch=large", *flags)
    assert (len(trial.computed()), os.listdir("large")) == (calls, [])


@pytest.mark.parametrize("lost", ["fast", "shardwise-*", "manifest.json", "*.h5", "virtual.h5"])
def test_a_purge_costs_only_time(data, lost):
    stop_in_second_stage(FAST)
    for path in list(Path().glob(lost) if lost == "fast" else Path("fast").rglob(lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    trial.run(*TWO)
    assert_finished(data)
    assert not list(Path().rglob("*scratch*"))


def test_a_lost_stage_shows_in_the_status_and_spares_the_next_if_it_comes_out_the_same(data):
    stop_in_second_stage(FAST)
    shutil.rmtree(stage_shard().parents[1])
    trial.run(*TWO, error=[10], status=1)
    status = trial.tool("status").json
    assert (status["process"], status["done"]) == ("rows (stage 1)", 10)
    assert trial.run(*TWO).json["reused"] == 3
    assert_finished(data)


def test_a_lost_stage_that_comes_out_otherwise_is_not_mixed_with_the_old(data):
    job = [*TWO[:2], "--gain=3", *TWO[2:], "--retry-failed"]
    trial.run(*TWO, FAST, fail=[7], status=3)
    trial.run(*job, error=[3], status=1)
    shutil.rmtree("fast")
    trial.run(*job)
    assert_array_equal(read()["scaled"], 6 * data)


def test_a_chain_with_failures_stays_finished_after_a_purge(data):
    trial.run(*TWO, FAST, fail=[7], status=3)
    shutil.rmtree(stage_shard().parents[1])
    trial.run(*TWO, FAST, status=3)
    assert trial.computed() == []
    assert [it["position"] for it in trial.tool("failures").json["failures"]] == [[7]]
    trial.run(*TWO, FAST, "--retry-failed")
    assert_finished(data)


def test_a_retry_with_other_parameters_computes_a_purged_stage_again(data):
    trial.run(*TWO, FAST, fail=[7], status=3)
    shutil.rmtree(stage_shard().parents[1])
    job = [*TWO[:2], "--gain=3", *TWO[2:], FAST]
    assert "holds another job" in trial.run(*job, status=1).stderr
    other_input = trial.run(*job, "--retry-failed", "--select=1:", status=1)
    assert "holds another job" in other_input.stderr
    trial.run(*job, "--retry-failed")
    assert_array_equal(read()["scaled"], 6 * data)


def test_status_says_that_a_first_stage_has_been_purged(data):
    trial.run(*TWO, FAST, error=[10], status=1)
    shutil.rmtree(stage_shard().parents[1])
    assert "may have been purged" in run("status", OUT, status=1).stderr


@pytest.mark.parametrize("damage", [spoil, os.unlink, lambda shard: os.truncate(shard, 999)])
def test_damage_between_two_runs_changes_no_result(data, damage):
    stop_in_second_stage()
    damage(stage_shard())
    done = trial.run(*TWO)
    assert "stage 1 is damaged" in done.stderr
    assert done.json["reused"] == 0, "those units may have read the damage"
    assert_finished(data)


def test_damage_while_the_next_stage_runs_is_found_before_it_finishes(data):
    trial.run(*TWO, sigusr1=[59], status=75)
    running = trial.start(*TWO, hold=[1])
    wait_until(Path("held-1").exists)
    spoil(stage_shard())
    Path("gate").touch()
    assert "an earlier stage is damaged" in running.wait(1).stderr
    assert not OUT.exists()
    trial.run(*TWO)
    assert_finished(data)


def test_damage_to_a_result_that_the_last_stage_copies_is_found(data):
    job = [*trial.ROWS, *trial.IN_ORDER, "--also", "copy", "--then", "copy", "--signal-axes=0"]
    job += ["--then", "rows", "--signal-axes=1"]
    trial.run(*job, sigusr1=[59], status=75)
    trial.run(*job, error=[3], status=1)
    spoil(stage_shard())
    assert "an earlier stage is damaged" in trial.run(*job, status=1).stderr
    trial.run(*job)
    assert_array_equal(read()["rows_scaled"], data)


def test_a_stage_is_not_stored_again_for_re_slicing_and_has_its_own_slabs_inside_it():
    Path("fast").mkdir()
    values = sample((6144, 16, 64), "f8") % 4.0
    save("in.h5", values, chunks=(1, 16, 64), compression="lzf")
    first = ["copy", "in.h5::/data", "--signal-axes=0", "--threads=1"]
    job = [*first, "--then", "sum", "--signal-axes=1,2"]
    said = run("run", *job, tight(*job, room=20), FAST, "-o", OUT).stderr
    assert said.count("re-sliced") == 1 and "1.h5.shards/shardwise-scratch-" in said
    assert_array_equal(read()["map"], values.sum((1, 2)))
    assert os.listdir("fast") == []


def test_a_folder_that_is_absent_or_too_small_is_refused_before_anything_is_discarded(data):
    trial.run(*TWO)
    absent = trial.run(*TWO, "--overwrite", "--scratch=absent", status=2)
    assert "there is no folder absent" in absent.stderr
    # No chunk is written, so these 16 TiB take no room.
    with h5py.File("large.h5", "w") as file:
        file.create_dataset("data", (1 << 21, 1 << 20), "f8")
    job = ["copy", "large.h5", "--absent=fill", "--then", "stats", "--signal-axes=0"]
    refusal = run("run", *job, FAST, "--overwrite", "-o", OUT, status=1).stderr
    assert "fast to store the chain's earlier stages: that needs 16." in refusal
    assert_finished(data)


@pytest.mark.parametrize("then", [[], SUMS])
def test_deleting_the_output_frees_it_though_an_earlier_stage_had_failures(data, then):
    trial.run(*trial.ROWS, *SUMS, FAST, fail=[7], status=3)
    other = [*trial.ROWS, "--gain=2", *then]
    assert "another job" in trial.run(*other, status=1).stderr
    OUT.unlink()
    assert run("plan", *other, "-o", OUT, "--json", program="trial").json["pending"] == 60
    trial.run(*other)
    assert_array_equal(read()["total" if then else "scaled"], 2 * (data.sum(1) if then else data))
    assert os.listdir("fast") == []


def test_a_retry_that_stops_in_an_earlier_stage_keeps_the_shards_from_giving_way(data):
    job = [*trial.ROWS, *SUMS]
    trial.run(*job, fail=[7], status=3)
    OUT.unlink()
    trial.run(*job, "--retry-failed", error=[7], status=1)
    assert not list(FOLDER.glob("merged-*"))
    assert "another job" in trial.run(*trial.ROWS, "--gain=2", status=1).stderr


@pytest.mark.parametrize("flags", [[], ["--merge=virtual"], ["--delete-shards"]])
@pytest.mark.parametrize("left", [[], [30]], ids=["mended", "failing"])
def test_the_call_of_any_set_of_parameters_takes_the_results_up(data, left, flags):
    def call(gain, *options, status=3 if left else 0, **misbehaviour):
        job = [*trial.ROWS, f"--gain={gain}", *SUMS, *flags, *options]
        return trial.run(*job, status=status, **misbehaviour)

    call(1, fail=[7, 30], status=3)
    said = call(2, "--retry-failed", fail=left).stderr
    assert "parameter_sets_of_stage_1" in said and "/shardwise/parameter_set" not in said
    for gain in 1, 2:
        assert "results are mixed" in call(gain).stderr and trial.computed() == []
    assert "another job" in call(3, status=1).stderr
    gains = np.ones(60)
    gains[[7, 30]], gains[left] = 2, 0
    out = FOLDER / "virtual.h5" if "--merge=virtual" in flags else OUT
    assert_array_equal(read(out)["map"], gains @ data)


def test_each_shares_a_scratch_folder_and_takes_up_outputs_with_other_sets(data):
    save("in2.h5", data[:6])
    job = ["rows", "in*.h5::/data", "--each", FAST]
    trial.run(*job, *SUMS, fail=[7], out="out-{}.h5", status=3)
    assert len(os.listdir("fast")) == 1
    trial.run(*job, "--gain=2", *SUMS, "--retry-failed", out="out-{}.h5", status=None)
    trial.run(*job, *SUMS, out="out-{}.h5")
    assert_array_equal(read("out-in.h5")["map"], data.sum(0) + data[7])
    assert_array_equal(read("out-in2.h5")["map"], data[:6].sum(0))
    assert os.listdir("fast") == []


def test_the_first_call_is_known_after_retries_in_two_stages(data):
    def call(first, second, *options, **misbehaviour):
        job = [*TWO[:2], f"--gain={first}", *TWO[2:-2], f"--gain={second}", "--signal-axes=0"]
        return trial.run(*job, "--then", "sum", "--signal-axes=1", *options, **misbehaviour)

    call(1, 1, fail=[7], status=3)
    call(2, 1, "--retry-failed", fail=[3], status=3)
    call(2, 5, "--retry-failed")
    for gains in (1, 1), (2, 1), (2, 5):
        call(*gains)
        assert trial.computed() == []
    data[7] *= 2
    assert_array_equal(read()["map"], data @ [1, 1, 1, 5, 1])
