"""`map`: what its function gets, and what becomes of what that returns."""

import os
from functools import partial

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.ndimage
import shardwise as sw
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from user_scripts import assert_same_bits, numbered, save, stored

FRAMES = np.random.default_rng(0).integers(1, 60000, (5, 7, 6, 8)).astype("u2")
AXES = {"signal_axes": (-2, -1)}
here = partial(sw.map, workers=0)


def test_a_librarys_function(workers):
    centre = scipy.ndimage.center_of_mass
    result = sw.map(centre, save(FRAMES) + "::/data", "out.h5", workers=workers, **AXES)
    expected = [[centre(frame) for frame in row] for row in FRAMES]
    assert_array_equal(stored()["result"], expected)
    assert_array_equal(result["result"][3, 4], expected[3][4])
    assert (result.state, result.computed, result.failures) == ("complete", 35, [])


@pytest.mark.parametrize("batch", [False, True])
def test_a_dict_with_reductions_and_other_arrays(batch, workers):
    dark, monitor = FRAMES[0, 0] / 3, np.arange(1.0, 36).reshape(5, 7)

    def survey(frames, dark, monitor, gain):
        raw = frames.reshape(-1, 6, 8)
        dose = gain * (frames - dark).sum((-2, -1)) / monitor
        ends = {"top": sw.Max(raw.max(0)), "least": sw.Min(raw.min())}
        return {"dose": dose, "total": sw.Sum(raw.sum(0)), **ends}

    kwargs = {"dark": sw.side(save(dark, "dark.h5")), "monitor": sw.aligned(monitor), "gain": 2}
    options = {"batch": batch, "kwargs": kwargs, "unit_size": 4, "workers": workers}
    sw.map(survey, save(FRAMES), "out.h5", **options, **AXES)
    found = stored()
    assert_allclose(found.pop("dose"), 2 * (FRAMES - dark).sum((2, 3)) / monitor)
    expected = {"total": FRAMES.sum((0, 1)), "top": FRAMES.max((0, 1)), "least": FRAMES.min()}
    assert_same_bits(found, expected)


def test_the_bits_and_the_batches_depend_on_no_resource():
    save(numbered(40, 30, 50) * 10.0 ** np.arange(-25, 25), chunks=(3, 7, 50))

    def whole_batch(rows):
        return {"centred": rows - rows.mean(0), "total": sw.Sum(rows.T @ rows)}

    settings = [{"workers": 0}, {"workers": 1, "threads": 3}, {"workers": 3, "max_memory": "600M"}]
    for number, options in enumerate(settings):
        sw.map(whole_batch, "scan.h5", f"{number}.h5", batch=True, **options)
        assert_same_bits(stored(f"{number}.h5"), stored("0.h5"))


def test_selections_masks_and_tied_arrays():
    wanted = np.arange(35).reshape(5, 7) % 3 > 0
    kwargs = {
        "flat": sw.side(FRAMES[1, 1], axes=(-2, -1), dtype="f4"),
        "angle": sw.aligned(np.arange(7) * 10, axes=[1]),
    }
    result = here(
        lambda frame, flat, angle: (frame / flat).sum() + angle,
        FRAMES,
        "out.h5",
        kwargs=kwargs,
        mask=wanted,
        select=np.s_[:, ::2, 1:4],
        **AXES,
    )
    sums = (FRAMES / FRAMES[1, 1])[:, ::2, 1:4].sum((2, 3)) + np.arange(7)[::2] * 10
    assert_allclose(result["result"], np.where(wanted[:, ::2], sums, np.nan), rtol=1e-5)
    assert_array_equal(result.status, np.where(wanted[:, ::2], 1, 3))


def each_kind_of_input():
    with h5py.File(save(FRAMES)) as file:
        yield file["data"], FRAMES
    with h5py.File("open.h5", "w") as file, pytest.raises(sw.InputError, match="mode 'r'"):
        here(np.max, file.create_dataset("data", data=FRAMES), "out.h5")
    with h5py.File("none", "w", driver="core", backing_store=False) as file:
        yield file.create_dataset("data", data=FRAMES), FRAMES
    yield zarr.create_array("bare.zarr", data=FRAMES), FRAMES
    yield zarr.open_group("group.zarr").create_array("a/b", data=FRAMES), FRAMES
    yield zarr.create_array({}, data=FRAMES), FRAMES
    np.save("scan.npy", FRAMES)
    yield np.load("scan.npy", mmap_mode="r"), FRAMES
    yield np.load("scan.npy", mmap_mode="r")[1:3], FRAMES[1:3]
    yield FRAMES.astype(">f4").T[::-1], FRAMES.T[::-1]
    for number in range(11):
        tifffile.imwrite(f"p_{number}.tif", FRAMES[0, 0] + number // 2)
    yield "p_*.tif", FRAMES[0, 0] + np.arange(11)[:, None, None] // 2
    yield here(np.negative, FRAMES / 2, "first.h5")["result"], FRAMES / -2


def test_every_kind_of_input():
    for number, (source, values) in enumerate(each_kind_of_input()):
        assert_array_equal(here(np.max, source, f"{number}.h5")["result"], values.max(-1))
    assert not [name for name in os.listdir() if "arrays" in name]


def test_an_array_in_memory_is_known_again_by_its_values():
    values = np.arange(3e6).reshape(3, -1)
    assert here(np.sum, values, "out.h5").computed == 3
    assert here(np.sum, values.copy(), "out.h5").computed == 0
    values[-1, -1] = 0
    with pytest.raises(sw.RefusedError, match="overwrite=True"):
        here(np.sum, values, "out.h5")


def test_physical_values_and_what_is_missing():
    values = np.ma.masked_greater(np.arange(12).reshape(3, 4) % 5, 3)
    with netCDF4.Dataset("packed.nc", "w") as file:
        axes = [file.createDimension(name, n).name for name, n in [("y", 3), ("x", 4)]]
        file.createVariable("whole", "i2", axes, fill_value=-1)[:] = values
        packed = file.createVariable("packed", "i2", axes, fill_value=-1)
        packed.scale_factor = 0.5
        packed[:] = values
    for name in ["whole", "packed"]:
        means = here(np.nanmean, f"packed.nc::{name}", f"{name}.h5")["result"]
        assert_array_equal(means, values.mean(1))
    assert here(np.min, "packed.nc::packed", "stored.h5", values="stored")["result"][1] == -1

    def both(row, gaps):
        return {"row": row, "gaps": gaps}

    result = here(both, values.data, "out.h5", invalid=4, kwargs={"gaps": sw.missing()})
    assert_same_bits(stored(), {"row": values.filled(2**63 - 1), "gaps": values.mask})
    result = here(both, values.data, "none.h5", kwargs={"gaps": sw.missing()}, read_as="f4")
    assert result["row"].dtype == "f4" and not result["gaps"][...].any()


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "c8", ">f8"])
def test_a_result_keeps_its_type(dtype):
    values = numbered(4, 3)
    here(lambda row: np.abs(row).astype(dtype), "scan.h5", "out.h5")
    assert_same_bits(stored(), {"result": np.abs(values).astype(np.dtype(dtype).newbyteorder("="))})


@pytest.mark.parametrize(
    ("first", "later", "words"),
    [
        (0, 0.5, "stored as int64"),
        (0, np.nan, "stored as int64"),
        (np.uint8(0), -1, "stored as uint8"),
        (np.uint64(0), -1, "stored as uint64"),
        (0, np.uint64(2**63), "stored as int64"),
        (0.0, 2**53 + 1, "stored as float64"),
        (np.float32(0), 0.1, "stored as float32"),
        (True, 2, "stored as bool"),
        (0.0, 1j, "stored as float64"),
        ([1, 2], [1, 2, 3], r"shape \(2,\), not \(3,\)"),
        ([1, 2], 1, r"shape \(2,\), not \(\)"),
        (1.0, None, "is None"),
        (1.0, "1", "of type str"),
        ({"a": 1}, {"b": 1}, r"must be \['a'\]"),
        (sw.Sum(1), sw.Sum(0.5), "stored as int64"),
        (sw.Sum(1), sw.Max(1), "must be a sw.Sum"),
        (sw.Sum(1), 1, "must be a sw.Sum"),
        (1, sw.Sum(1), "of type Sum"),
    ],
)
def test_a_later_result_that_does_not_fit_names_its_position(first, later, words):
    numbered(4, 5, 2)
    with pytest.raises(sw.HookError, match=rf"^position \[2, 3\]: .*{words}"):
        here(lambda row: later if row[0] == 13 else first, "scan.h5", "out.h5", unit_size=5)


def test_casts_that_lose_nothing_and_chosen_types():
    numbered(4, 2)
    results = [np.float32(1.5), np.nan, 2, np.ma.masked]
    found = here(lambda row: results[int(row[0])], "scan.h5", "a.h5")["result"]
    assert_same_bits({"": found[...]}, {"": np.array([1.5, np.nan, 2, np.nan], "f4")})
    found = here(lambda row: row[0] / 3 or 0, "scan.h5", "b.h5", dtype="f4")["result"]
    assert_array_equal(found, (np.arange(4) / 3).astype("f4"))
    with pytest.raises(sw.HookError, match="stored as float16"):
        here(lambda row: 1e6, "scan.h5", "c.h5", dtype="f2")


def test_with_a_shape_and_a_type_there_is_no_trial():
    numbered(4, 2)
    calls = []
    here(lambda row: calls.append(1) or row, "scan.h5", "out.h5", shape=2, dtype=float, unit_size=1)
    assert len(calls) == 4


def test_sums_of_integers_are_exact_or_refused():
    values = np.full((6, 1), 2**61 + 1)
    assert here(sw.Sum, values[:3], "a.h5", unit_size=3)["result"][0] == 3 * (2**61 + 1)
    with pytest.raises(sw.HookError, match="does not fit in int64"):
        here(sw.Sum, values, "b.h5", unit_size=6)


def test_kept_arrays_never_change():
    values, kept = numbered(300, 8), []
    here(lambda row: kept.append(row) or 0, "scan.h5", "out.h5", shape=(), dtype=int)
    here(np.sum, np.zeros((300, 8)), "other.h5")
    # A few positions come twice, for the samples.
    assert_array_equal(np.unique(kept, axis=0), values)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"gain": 1}, sw.UsageError, "own arguments go in kwargs"),
        ({"signal_axis": 1}, sw.UsageError, "no option 'signal_axis'; did you mean 'signal_axes'"),
        ({"max_memory": "lots"}, sw.UsageError, "'lots' for 'max_memory"),
        ({"overwrite": "no"}, sw.UsageError, "True or False"),
        ({"signal_axes": 7}, sw.InputError, "signal_axes: axis 7"),
        ({"batch": True}, sw.HookError, "a row for each position"),
        ({"max_memory": "1M"}, sw.BudgetError, "not enough memory"),
        ({"workers": -1}, sw.UsageError, "workers"),
        ({"dtype": {"other": "f4"}}, sw.UsageError, "other"),
    ],
)
def test_mistakes(options, kind, words):
    with pytest.raises(kind, match=words):
        sw.map(np.sum, FRAMES, "out.h5", **options)
    assert os.listdir() == []


def test_built_ins_and_plans(workers):
    result = sw.run("sum", save(FRAMES), "out.h5", signal_axes=(2, 3), workers=workers)
    assert_array_equal(result["total"], FRAMES.sum((0, 1)))
    rois = {"low": (0.0, 2.5), "high": (2.5, 9)}
    result = sw.run("xrf-roi", "scan.h5", "roi.h5", roi=rois, snip=False, e_linear=1)
    assert next(iter(result.values())).shape == (5, 7, 6, 2)
    plan = sw.plan(np.sum, "scan.h5", "new.h5", unit_size=6, workers=workers)
    assert (plan.positions, plan.units, plan.ranks) == (210, 35, workers or 1)
    assert "results/result" in str(plan) and not os.path.exists("new.h5.shards")
    assert sw.plan("stats", "scan.h5", for_ranks=3).ranks == 3
    with pytest.raises(sw.UsageError, match="only: copy, sum"):
        sw.run("add", "scan.h5", "x.h5")


def test_a_masked_arrays_masked_elements_are_missing():
    data = np.ma.masked_greater(np.arange(12).reshape(4, 3), 7)
    np.testing.assert_allclose(sw.run("stats", data, "out.h5")["mean"], data.mean(0))
