"""`--take`, against NumPy's boolean indexing."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import trial
from inputs import sample
from launch import run, tight
from numpy.testing import assert_allclose, assert_array_equal
from oracles import xr
from results import compute, read_results, save


def random_job(rng):
    """Saves in.h5, and gives the flags, the selection, the signal axes and the take's axes."""
    shape = tuple(rng.integers(2, 9, rng.integers(2, 5)).tolist())
    signal = sorted(rng.choice(len(shape), rng.integers(len(shape)), replace=False).tolist())
    positions = [axis for axis in range(len(shape)) if axis not in signal]
    along = positions if rng.random() < 0.6 else [int(rng.choice(positions))]
    steps = [np.s_[:], np.s_[:], np.s_[1:], np.s_[::-1], np.s_[::2], np.s_[-1:0:-2]]
    key = [steps[rng.integers(len(steps))] for _ in shape]
    if len(along) > 1 and rng.random() < 0.3:
        key[rng.choice(along)] = 1
    take = rng.random([shape[axis] for axis in along]) < rng.choice([0.1, 0.5, 0.95])
    take[tuple(key[axis] for axis in along)].flat[-1] = True

    def storage(own):
        chunks = tuple(int(rng.integers(1, length + 1)) for length in own)
        return [{}, {"chunks": chunks}, {"chunks": chunks, "compression": "gzip"}][rng.integers(3)]

    position_shape = [shape[axis] for axis in positions]
    arrays = {
        "data": (rng.integers(1, 1000, shape, "i2"), range(len(shape))),
        "flags": (rng.random(shape) < 0.1, range(len(shape))),
        "other": (rng.random(position_shape), positions),
        "mask": (rng.random(position_shape) < 0.8, positions),
        "take": (take, along),
    }
    with h5py.File("in.h5", "w") as file:
        for axis, length in enumerate(shape):
            file[f"a{axis}"] = 0.5 * np.arange(length) + axis
            file[f"a{axis}"].make_scale(f"a{axis}")
        for name, (values, axes) in arrays.items():
            stored = file.create_dataset(name, data=values, **storage(values.shape))
            for dimension, axis in zip(stored.dims, axes, strict=True):
                dimension.attach_scale(file[f"a{axis}"])
    return arrays, key, signal, along


def text_of(item):
    if isinstance(item, int):
        return str(item)
    return ":".join("" if it is None else str(it) for it in (item.start, item.stop, item.step))


@pytest.mark.parametrize("seed", range(24))
def test_random_takes_are_numpys(seed):
    rng = np.random.default_rng(seed)
    arrays, key, signal, along = random_job(rng)
    shape = arrays["data"][0].shape
    kept = [axis for axis in range(len(shape)) if not isinstance(key[axis], int)]
    merged = [kept.index(axis) for axis in along if axis in kept]
    wanted = arrays["take"][0][tuple(key[axis] for axis in along)]

    def taken(values, axes):
        """With the input's axes."""
        full = np.expand_dims(values, [it for it in range(len(shape)) if it not in axes])
        selected = np.broadcast_to(full, shape)[tuple(key)]
        return np.moveaxis(np.moveaxis(selected, merged, range(len(merged)))[wanted], 0, merged[0])

    left = [axis for place, axis in enumerate(kept) if place not in merged[1:]]
    of_positions = tuple(0 if axis in signal else slice(None) for axis in left)
    mask = taken(*arrays["mask"])
    expected = np.where(mask & ~taken(*arrays["flags"]), taken(*arrays["data"]), np.nan)
    job = [
        *["rows", "in.h5::/data", "--take=::/take", "--mask=::/mask", "--flags=::/flags"],
        *["--other=::/other", f"--unit-size={rng.integers(1, 6)}"],
        f"--signal-axes={','.join(map(str, signal)) or 'none'}",
        f"--select={','.join(map(text_of, key))}",
    ]
    done = np.flatnonzero(mask[of_positions])
    if seed % 3 == 0 and len(done):
        trial.run(*job, *trial.IN_ORDER, sigkill=[done[len(done) // 2]], status=-9)
    trial.run(*job, ranks=3 if seed % 8 == 0 else None)

    found = read_results()
    assert_array_equal(found["scaled"], expected)
    assert_array_equal(
        found["other"], np.where(mask, taken(*arrays["other"]), np.nan)[of_positions]
    )
    over = tuple(place for place, axis in enumerate(left) if axis not in signal)
    assert_array_equal(found["total"], np.where(mask, expected, 0).sum(over))
    with h5py.File("out.h5") as file:
        assert_array_equal(file["status"], np.where(mask[of_positions], 1, 3))
        for axis in (kept[place] for place in merged):
            indices = np.moveaxis(taken(np.arange(shape[axis]), [axis]), merged[0], -1)
            indices = indices.reshape(-1, wanted.sum())[0]
            assert_array_equal(file[f"a{axis}_in_input"], indices, strict=True)
            assert_array_equal(file[f"a{axis}"], 0.5 * indices + axis)


@pytest.mark.parametrize(
    ("chunks", "signal"),
    [(None, "2"), (None, "0"), ((7, 50, 64), "2"), ((7, 50, 64), "0"), ((3, 90, 128), "none")],
    ids=str,
)
def test_takes_of_many_pieces_are_numpys(chunks, signal):
    """The arrays are several times what is read at once."""
    data = np.arange(40 * 90 * 128, dtype="f8").reshape(40, 90, 128)
    stored = save(data, **{"chunks": chunks, "compression": "lzf"} if chunks else {})
    shape = {"2": data.shape[:2], "0": data.shape[1:], "none": data.shape}[signal]
    take = np.random.default_rng(0).random(shape) < 0.4
    take[3:17], take[20:30] = True, False
    found = compute("copy", stored, f"--signal-axes={signal}", "--take", save(take, "take"))
    assert_array_equal(found["data"], data[:, take] if signal == "0" else data[take])


@pytest.mark.parametrize("chunks", [(1, 1, 6), (2, 3, 6), (3, 2, 2)], ids=str)
def test_each_chunk_with_a_taken_position_is_decoded_once_and_no_other(chunks):
    data, take = sample((12, 12, 6), "u2"), np.random.default_rng(1).random((12, 12)) < 0.15
    source, needed = save(data, chunks=chunks, compression="gzip"), 0
    with h5py.File("data.h5", "r+") as file:
        for box in file["data"].iter_chunks():
            needed += take[box[:2]].any()
            if not take[box[:2]].any():
                file["data"].id.write_direct_chunk([it.start for it in box], b"damaged")
    job = ["copy", source, "--take", save(take, "take"), "-o", "out.h5", "--unit-size=2"]
    assert run("run", *job, "--threads=1", "--json").json["chunks_decoded"] == needed
    assert_array_equal(read_results()["data"], data[take])


def test_what_is_not_taken_may_be_absent():
    data, take = sample((6, 4), "u2"), np.array([1, 0, 1, 0, 1, 1])
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data.shape, "u2", chunks=(1, 4))[take == 1] = data[take == 1]
    job = ["sum", "in.h5::/data", "--take"]
    assert_array_equal(compute(*job, save(take, "take"))["total"], data[take == 1].sum(0))
    take[1] = 1
    assert "--absent" in run("run", *job, save(take, "take"), "-o", "new.h5", status=1).stderr
    assert_array_equal(
        compute(*job, "take.h5", "--absent=skip")["total"], data[[0, 2, 4, 5]].sum(0)
    )


def test_series_across_the_chunks_are_resliced():
    data = np.random.default_rng(0).integers(0, 4, (192, 256, 256), "u2")
    source = save(data, chunks=(1, 256, 256), compression="lzf")
    take = np.random.default_rng(1).random((256, 256)) < 0.9
    job = ["copy", source, "--signal-axes=0", "--take", save(take, "take"), "-o", "out.h5"]
    done = run("run", *job, "--threads=1", tight(*job, room=4), "--json")
    assert "re-sliced" in done.stderr and done.json["chunks_decoded"] == 192
    assert_array_equal(read_results()["data"], data[:, take])


def test_failures_name_the_position_in_the_file():
    take = np.zeros((5, 6), bool)
    take[[1, 1, 3, 4], [2, 5, 0, 4]] = True
    job = ["rows", save(sample((5, 6, 3))), "--take", save(take, "take"), "--select=::-1"]
    stopped = trial.run(*job, "--unit-size=2", "--threads=1", error=[2], status=1)
    assert "positions [1, 2] to [1, 5]" in stopped.stderr
    trial.run(*job, "--unit-size=2", "--delete-shards", fail=[3], status=3)
    Path("take.h5").unlink()
    assert run("failures", "out.h5").stdout.startswith("(1, 5)\t")


def test_another_take_is_another_job():
    job = ["run", "sum", save(sample((4, 3))), "-o", "out.h5"]
    run(*job, "--take", save([1, 0, 1, 0], "take"))
    again = run(*job, "--take", save([0.5, np.nan, 7, 0], "same"), "--json").json
    assert (again["computed"], again["reused"]) == (0, 2)
    for flags, words in [
        (["--take", save([0, 1, 1, 0], "other")], "(--take) are now others"),
        ([], "(--take) were 2 and are now all"),
    ]:
        assert words in run(*job, *flags, status=1).stderr
    refused = run(*job[:-1], "take.h5", "--take=take.h5", "--overwrite", status=1)
    assert "would replace" in refused.stderr


def test_a_take_that_cannot_serve_is_refused_before_any_work():
    job = ["run", "sum", save(sample((4, 5, 5, 3))), "-o", "out.h5"]
    for take, flags, words in [
        (np.zeros((4, 5, 5)), [], "is 0 or missing at every position"),
        ([1, 0, 0, 0], ["--select=1:"], "at every selected position"),
        (np.ones((5, 5, 4)), [], "has shape (5, 5, 4), but must have the input's position shape"),
        (np.ones(3), [], "has shape (3,), but must"),
        (np.ones(5), [], "that its name or its length tells"),
    ]:
        assert words in run(*job, "--take", save(take, "take"), *flags, status=1).stderr
    assert list(Path().glob("out*")) == []


def test_a_take_follows_a_scan_shape_and_each_files_stem():
    frames, hits = sample((12, 3), "u2"), np.arange(12) % 5 == 1
    np.save("scan.npy", frames), np.save("scan_hits.npy", hits)
    flags = ["--scan-shape=3,4", "--take={}_hits.npy", "--each"]
    run("run", "copy", "sca?.npy", *flags, "-o", "{}.h5")
    with h5py.File("scan.h5") as file:
        assert_array_equal(file["results/data"], frames[hits])
        assert_array_equal([file["dim_0_in_input"], file["dim_1_in_input"]], [[0, 1, 2], [1, 2, 3]])


def test_flat_field_hands_only_projections_to_a_step_on_sinograms():
    key = np.array([2, 1, 0, 0, 1, 0, 3, 0, 0, 1])
    frames = sample((10, 4, 5), "u2") + np.choose(key, [50, 100, 0, 0])[:, None, None]
    scan = xr.DataArray(frames, {"angle": np.arange(10) * 1.5}, ["angle", "y", "x"], "data")
    scan.to_dataset().assign(image_key=("angle", key)).to_netcdf("in.h5", engine="h5netcdf")
    dark = frames[key == 2].mean(0)
    expected = (frames - dark) / (frames[key == 1].mean(0) - dark)
    found = compute("flat-field", "in.h5::/data", "--then=copy", "--signal-axes=0,2")
    assert_allclose(found["data"], expected[key == 0], rtol=1e-5)
    with h5py.File("out.h5") as file:
        assert_array_equal(file["angle"], scan.angle[key == 0])

    take, mask = np.arange(10) != 3, np.arange(10) != 7
    chosen = ["--take", save(take, "take"), "--mask", save(mask, "mask")]
    found = compute("flat-field", "in.h5::/data", *chosen, "--then=sum")
    assert_allclose(found["total"], expected[(key == 0) & take & mask].sum(0), rtol=1e-5)

    # A later stage has the labels of the projections that are left.
    labels = np.array([7, 7, 0, 0, 7, 1, 7, 0, 1, 7])
    job = ["flat-field", "in.h5::/data", *chosen, "--by", save(labels, "labels"), "--then=quantile"]
    medians = [expected[2], expected[[5, 8]].mean(0)]
    assert_allclose(compute(*job)["quantile"][:, 0], medians, rtol=1e-5)

    # The key of a later step speaks of the frames that the first has taken.
    later = ["--then=flat-field", "--image-key", save(key[take], "key")]
    found = compute("bin", "in.h5::/data", "--factor=1", *chosen, *later)
    expected[~mask] = np.nan
    assert_allclose(found["data"], expected[(key == 0) & take], rtol=1e-5)


@pytest.mark.parametrize("key", [[2, 1, 0, 0, 1, 0, 3, 0, 0, 1], [2, 1, 1, 0, 0, 0, 0, 0, 0, 1]])
def test_steps_beside_flat_field_get_its_projections(key):
    key, labels = np.array(key), np.array([7, 7, 0, 0, 0, 1, 1, 0, 1, 7])
    frames = sample((10, 4, 6), "u2") + np.choose(key, [50, 100, 0, 0])[:, None, None]
    dark, shown = frames[key == 2].mean(0), key == 0
    corrected = (frames - dark) / (frames[key == 1].mean(0) - dark)
    source, flag = [save(frames), "--signal-axes=1,2"], f"--image-key={save(key, 'key')}"

    found = compute("flat-field", *source, flag, "--also=sum")
    assert_allclose(found["data"], corrected[shown], rtol=1e-5)
    assert_array_equal(found["sum_total"], frames[shown].sum(0))

    # The step that leaves frames out may come second, and labels and a mask follow it.
    mask = np.arange(10) != 7
    chosen = ["--by", save(labels, "labels"), "--mask", save(mask, "mask")]
    found = compute("sum", *source, *chosen, "--also=flat-field", flag, "--then=stats")
    groups = [shown & mask & (labels == it) for it in (0, 1)]
    assert_array_equal(found["total"], [frames[it].sum(0) for it in groups])
    assert_allclose(found["stats_mean"], [corrected[it].mean(0) for it in groups], rtol=1e-5)

    # Both may take the result of a step before them.
    found = compute("bin", *source, "--factor=1", "--then=sum", "--also=flat-field", flag)
    assert_array_equal(found["map"], frames[shown].sum((1, 2)))
    assert_allclose(found["flat-field_data"], corrected[shown], rtol=1e-5)
