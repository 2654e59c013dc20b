"""`--update` computes only what a change touches, and ends as a fresh run would."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import trial
from faults.shim import Command, attempt
from job_files import assert_same, read, save, shards, snapshot
from launch import run
from numpy.testing import assert_array_equal

PARTS = "part_*.h5::/data"
FRAMES = ("--signal-axes=1,2",)


def frames(count, seed):
    return np.random.default_rng(seed).integers(1, 1000, (count, 4, 6), "u2")


def save_part(number, count=10, seed=None):
    values = save(f"part_{number}.h5", frames(count, number if seed is None else seed))
    with h5py.File(f"part_{number}.h5", "r+") as file:
        file["labels"] = np.full(count, number) - np.arange(count) // 7
        file["mask"] = np.ones(count, "u1")
    return values


def update(*job, out="out.h5", program="shardwise", **launch):
    """Returns the number of positions that it has computed."""
    report = run("run", *job, "-o", out, "--update", "--json", program=program, **launch).json
    run("run", *job, "-o", "fresh.h5", "--overwrite", "--compression=none", program=program)
    assert_same(read(out), read("fresh.h5"))
    assert report["computed"] + report["reused"] == report["done"]
    return report["computed"]


@pytest.mark.parametrize(
    ("options", "out", "ranks"),
    [((), "out.h5", None), (("--by=part_*.h5::/labels",), "out.zarr", 3)],
)
def test_a_file_costs_its_own_positions(options, out, ranks):
    job, how = ("sum", PARTS, *FRAMES, *options), {"out": out, "ranks": ranks}
    parts = {number: save_part(number) for number in range(2, 6)}
    assert update(*job, **how) == 40
    parts[6] = save_part(6, 13)
    before = shards(Path(f"{out}.shards"))
    assert update(*job, **how) == 13
    assert set(before) < set(shards(Path(f"{out}.shards"))), "an append copies nothing"
    parts[3] = save_part(3, seed=30)
    assert update(*job, **how) == 10
    parts[1] = save_part(1)
    assert update(*job, **how) == 10
    del parts[4]
    Path("part_4.h5").unlink()
    os.utime("part_5.h5", (0, 0))
    assert update(*job, **how) == 0
    assert_array_equal(
        read(out)["map"], np.concatenate([*dict(sorted(parts.items())).values()]).sum((1, 2))
    )
    run("verify", out)
    assert run("run", *job, "-o", out, "--json").json["computed"] == 0


def test_a_dataset_grows_is_mended_and_is_selected_more_widely():
    values, job = frames(80, 1), ("copy", "in.h5", *FRAMES, "--unit-size=4", "--compression=lzf")
    save("in.h5", values[:50], chunks=(2, 4, 6))
    assert update(*job, "--select=10:40") == 30
    assert update(*job, "--select=3:45") == 12
    save("in.h5", values, chunks=(2, 4, 6))
    assert update(*job) == 38
    stamp = os.stat("in.h5")
    with h5py.File("in.h5", "r+") as file:
        file["data"][21, 0, 0] += 1
    os.utime("in.h5", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert update(*job) == 4
    files = snapshot()
    assert run("run", *job, "-o", "out.h5", "--update", "--json").json["computed"] == 0
    assert snapshot() == files


def test_masks_labels_and_units_are_followed():
    for number in range(1, 5):
        save_part(number)
    job = ("sum", PARTS, *FRAMES, "--mask=part_*.h5::/mask", "--by=labels.npy")
    np.save("labels.npy", np.arange(40) // 20)
    update(*job)
    with h5py.File("part_2.h5", "r+") as file:
        file["mask"][3] = 0
    assert 0 < update(*job) < 10
    np.save("labels.npy", np.r_[np.arange(39) // 20, -5])
    assert 0 < update(*job) <= 10
    for number in range(1, 5):
        with h5py.File(f"part_{number}.h5", "r+") as file:
            file["data"].attrs["units"] = "photons"
    assert update(*job) == 0
    with h5py.File("out.h5") as file:
        assert file["results/map"].attrs["units"] == "photons"


def test_halos_ragged_results_and_stages():
    image = np.random.default_rng(2).normal(size=(20, 8))
    smooth = ("in.h5", "--block=4")
    save("in.h5", image[:16])
    assert update(*smooth, out="smooth.h5", program="box_filter") == 8
    save("in.h5", image)
    assert update(*smooth, out="smooth.h5", program="box_filter") == 4
    image[8, 0] = 7
    save("in.h5", image)
    assert update(*smooth, out="smooth.h5", program="box_filter") == 2

    peaks = (PARTS, *FRAMES, "--threshold=600")
    chain = ("sum", PARTS, *FRAMES, "--then=copy", "--signal-axes=0", "--then=sum")
    for number in [2, 3, 4]:
        save_part(number)
    update(*peaks, out="peaks.h5", program="find_peaks")
    update(*chain)
    save_part(3, seed=30)
    assert update(*peaks, out="peaks.h5", program="find_peaks") == 10
    update(*chain)
    save_part(1)
    # It finds where the most peaks are, so it keeps no unit that has moved.
    assert update(*peaks, out="peaks.h5", program="find_peaks") == 40
    note = run("plan", *chain, "-o", "out.h5", "--update").stdout
    assert "'part_1.h5' is new. It keeps 30 of 40 positions, and computes 10 that" in note
    update(*chain)
    assert update("sum", PARTS, *FRAMES) == 40
    assert not Path("out.h5.shards/stages").exists()


def test_a_job_without_the_flag_is_refused_and_then_extended():
    for number in range(1, 4):
        save_part(number)
    job = ("stats", PARTS, *FRAMES)
    run("run", *job, "-o", "out.h5")
    save_part(4)
    files = snapshot()
    refusal = run("run", *job, "-o", "out.h5", status=1).stderr
    assert "'part_4.h5' is new" in refusal and "--update" in refusal
    assert run("plan", *job, "-o", "out.h5", "--update", "--json").json["pending"] == 10
    assert snapshot() == files
    assert update(*job) == 10
    save_part(2, seed=20)
    assert update(*job) == 30


def test_other_parameters_a_changed_hook_and_passes_start_afresh():
    save_part(1, 40)
    job, limits = ("histogram", PARTS, *FRAMES, "--bins=7"), "--range=0:1000"
    update(*job, limits + "0")
    plan = run("plan", *job, limits, "-o", "out.h5", "--update").stdout
    assert "all is computed again, since parameter 'range'" in plan
    assert update(*job, limits) == 40
    update(*job)
    save_part(2)
    assert update(*job) == 50
    assert update(*job, "--delete-shards") == 0
    save_part(3)
    assert update(*job, "--delete-shards") == 60

    save("in.h5", frames(60, 1)[:, 0].astype("i8"))
    assert trial.run(*trial.ROWS, "--update").json["computed"] == 60
    assert trial.run(*trial.ROWS, "--update").json["computed"] == 0
    assert trial.run(*trial.ROWS, "--update", drift=[1]).json["computed"] == 60


def test_what_is_not_our_output_is_never_replaced():
    save_part(1)
    save("out.h5", np.arange(3))
    job, files = ("run", "sum", PARTS, "-o", "out.h5", "--update"), snapshot()
    assert "not a result" in run(*job, status=1).stderr
    assert snapshot() == files
    Path("out.h5").rename("mine.h5")
    run(*job)
    Path("mine.h5").replace("out.h5")
    save_part(2)
    files = snapshot()
    assert "not a result" in run(*job, status=1).stderr
    assert snapshot() == files


JOBS = {
    "sums": ("sum", PARTS, *FRAMES, "--by=../part_*.h5::/labels", "--mask=../part_*.h5::/mask"),
    "fused": ("bin", PARTS, *FRAMES, "--factor=2", "--then=stats", "--compression=gzip"),
    "stages": ("copy", PARTS, *FRAMES, "--then=sum", "--signal-axes=0", "--merge=virtual"),
    "ragged": (PARTS, *FRAMES, "--threshold=600"),
}


def change_at_random(rng):
    """Returns further options."""
    present = sorted(int(path.stem[5:]) for path in Path().glob("part_*.h5"))
    number, kind = rng.choice(present), rng.integers(7)
    if kind == 0 and len(present) > 1:
        Path(f"part_{number}.h5").unlink()
    elif kind == 1:
        with h5py.File(f"part_{number}.h5", "r+") as file:
            name = rng.choice(["data", "labels", "mask"])
            file[name][rng.integers(len(file[name]))] = 0
    elif kind == 2:
        save_part(number, rng.integers(6, 20))
    elif kind == 3:
        return [f"--select={rng.integers(4)}::{rng.integers(1, 3)}"]
    else:
        number = max(present) + 1 if kind == 4 else rng.integers(1, 15)
        save_part(number, rng.integers(6, 20), rng.integers(100))
    return []


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHARDWISE_HISTORIES", "1"))))
@pytest.mark.parametrize("name", JOBS)
def test_after_any_history_it_equals_a_fresh_run(name, seed):
    rng, folder = np.random.default_rng([seed, len(name)]), Path("job").resolve()
    folder.mkdir()
    program = "find_peaks" if name == "ragged" else "shardwise"
    result = "out.h5.shards/virtual.h5" if name == "stages" else "out.h5"
    job = [f"../{word}" if word == PARTS else word for word in JOBS[name]]
    for number in [4, 5, 7]:
        save_part(number)
    for _ in range(8):
        words = ("run", *job, *change_at_random(rng), "-o", "out.h5")
        command = Command((*words, "--update", "--checkpoint-interval=0"), program)
        if rng.integers(3) == 0:
            attempt(command, folder, "kill", rng.integers(1, 120))
            continue
        command.run(folder)
        Path("fresh").mkdir()
        run(*words, program=program, cwd="fresh")
        assert_same(read(folder / result), read(Path("fresh") / result))
        shutil.rmtree("fresh")
