"""What is missing in a result stays so in NumPy, in xarray and in the next job."""

import h5py
import numpy as np
import pytest
import shardwise as sw
import xarray
from numpy.testing import assert_allclose, assert_array_equal

DATA = np.array([[255, 0, 7], [1, 2, 3], [4, 255, 6], [9, 9, 9]], "u1")
KEPT = np.array([1, 0, 1, 1], bool)
EXPECTED = np.ma.masked_array(DATA, np.broadcast_to(~KEPT[:, None], DATA.shape).copy())
FLOATS = EXPECTED.astype(float).filled(np.nan)
LAYOUTS = [
    ("out.h5", {}),
    ("out.h5", {"merge": "none"}),
    ("out.h5", {"merge": "virtual"}),
    ("out.zarr", {"delete_shards": True}),
]


def labelled():
    area = (("t", "x"), np.arange(12.0).reshape(4, 3), {"units": "m2"})
    coordinates = {"t": [5.0, 6, 7, 8], "x": ["a", "b", "c"], "area": area}
    return xarray.DataArray(DATA, coordinates, ("t", "x"), attrs={"units": "K"})


def assert_masked(found, expected):
    assert isinstance(found, np.ma.MaskedArray) and found.dtype == expected.dtype
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(("output", "options"), LAYOUTS)
def test_integers_are_masked_and_never_numbers(output, options):
    result = sw.run("copy", labelled(), output, mask=KEPT, **options)
    array = result["data"]
    for key in [..., 0, 1, np.s_[::-2, 1:], [3, 1], np.s_[:0], DATA > 2, (None, ..., 0)]:
        assert_masked(array[key], EXPECTED[key])
    assert array[0, 0] == 255 and array[1, 0] is np.ma.masked and not array[1].data.any()
    assert_masked(array < 5, EXPECTED < 5)
    assert array[array < 5].tolist() == [0, 4]
    assert_array_equal(np.asarray(array), FLOATS, strict=True)
    assert_array_equal(np.min(array, 1), FLOATS.min(1))
    with pytest.raises(sw.InputError, match="missing values"):
        np.asarray(array, int)
    assert type(result.status[...]) is np.ndarray

    dataset = result.to_xarray()
    assert not dataset["data"].variable._in_memory and not dataset["area"].variable._in_memory
    xarray.testing.assert_identical(dataset["data"], labelled().copy(data=FLOATS).rename("data"))
    assert dataset["data"][1, 0].isnull() and dataset["data"][0, 0] == 255


@pytest.mark.parametrize(("output", "options"), LAYOUTS)
def test_the_next_job_gets_validity_and_axes(output, options):
    array = sw.run("copy", labelled(), output, mask=KEPT, **options)["data"]
    again = sw.run("copy", array, "copy.h5").to_xarray()["data"]
    xarray.testing.assert_identical(again, labelled().copy(data=FLOATS).rename("data"))
    assert_allclose(sw.run("stats", array, "stats.h5")["mean"], np.nanmean(FLOATS, 0))
    assert_array_equal(np.asarray(sw.run("sum", array, "sum.h5")["map"]), FLOATS.sum(1))
    kwargs = {"own": sw.aligned(array, dtype=float), "all": sw.side(array, dtype=float)}
    hook = lambda _, own, all: own + np.nanmean(all)  # noqa: E731
    beside = sw.map(hook, DATA, "beside.h5", kwargs=kwargs, workers=0)
    assert_array_equal(beside["result"], FLOATS + np.nanmean(FLOATS))


def test_an_unfinished_job_has_masked_bools_which_serve_as_a_mask():
    def hook(row):
        return {"hit": 1 / (9 - int(row[0])) != 1 / 8, "first": row[0]}

    with pytest.raises(sw.HookError):
        sw.map(hook, DATA, "out.h5", workers=0, threads=1, unit_size=1)
    result = sw.open("out.h5")
    assert result["hit"][...].tolist() == [True, False, True, None]
    assert result["first"][...].tolist() == [255, 1, 4, None]
    hits = sw.run("sum", DATA, "hits.h5", mask=result["hit"])
    assert_array_equal(hits["total"], DATA[[0, 2]].sum(0))
    doubled = sw.map(lambda it: 2 * int(it), result["first"], "twice.h5", signal_axes=(), workers=0)
    assert doubled["result"][...].tolist() == [510, 2, 8, None] and doubled.masked == 1
    mean = sw.run("stats", result["first"], "mean.h5", signal_axes=())["mean"]
    assert float(mean) == pytest.approx(260 / 3)


def test_xarray_can_copy_sort_and_assign():
    data = sw.run("copy", labelled(), "out.h5", mask=KEPT).to_xarray()["data"]
    assert_array_equal(data.copy().sortby("t", ascending=False), FLOATS[::-1])
    assert_array_equal(xarray.align(data, data[1:])[0], FLOATS[1:])
    data[0, 0] = 1
    assert data[0, 0] == 1 and sw.open("out.h5")["data"][0, 0] == 255


def test_a_job_with_one_result_stands_for_it():
    stats = sw.run("stats", sw.run("copy", DATA, "out.h5", mask=KEPT), "next.h5")
    assert_allclose(stats["mean"][...], EXPECTED.mean(0))
    with pytest.raises(sw.UsageError, match=r"pick one of .*'mean'"):
        sw.run("sum", stats, "last.h5")


def test_a_result_with_nothing_missing_is_plain():
    result = sw.run("copy", DATA, "out.h5")
    assert type(result["data"][...]) is np.ndarray and result.to_xarray()["data"].dtype == "u1"


def test_a_stored_mask_is_applied_and_is_no_coordinate():
    result = sw.run("copy", DATA, "out.h5", signal_mask=np.array([1, 1, 0]))
    expected = np.ma.masked_array(DATA, np.broadcast_to([0, 0, 1], DATA.shape))
    assert_masked(result["data"][::2], expected[::2])
    assert set(result.to_xarray().variables) == {"data", "status"}


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.float32([1, -9999]), {"_FillValue": np.float32(-9999)}, np.float32([1, np.nan])),
        (np.int16([4, -1]), {"_FillValue": np.int16(-1), "scale_factor": 0.5}, [2, np.nan]),
        (np.int8([4, -2]), {"_Unsigned": "true"}, np.uint8([4, 254])),
    ],
)
def test_a_copy_gives_physical_values(stored, attributes, expected):
    with h5py.File("in.h5", "w") as file:
        file["data"] = stored[None]
        file["data"].attrs.update(attributes)
    result = sw.run("copy", "in.h5", "out.h5")
    assert_array_equal(result["data"][0], expected, strict=True)
    assert_array_equal(result.to_xarray()["data"][0].values, expected, strict=True)
    assert not result["data"].attrs.keys() & attributes.keys()


def test_large_integers_are_not_rounded_unasked():
    array = sw.run("copy", DATA + np.uint64(2**60), "out.h5", mask=KEPT)["data"]
    with pytest.raises(sw.InputError, match="round"):
        np.asarray(array)
    assert_array_equal(np.asarray(array, float), FLOATS + 2**60)


@pytest.mark.parametrize("merge", ["both", "none"])
def test_ragged_counts_are_plain_and_its_rows_are_an_input(merge):
    hook = lambda row: sw.Ragged(row[row > 3, None])  # noqa: E731
    found = sw.map(hook, DATA, "out.h5", mask=KEPT, workers=0, merge=merge)["result"]
    assert type(found.counts[...]) is np.ndarray and list(found.counts) == [2, 0, 3, 3]
    assert sw.run("sum", found.rows, "sum.h5")["total"][0] == DATA[DATA > 3].sum()
    with pytest.raises(sw.InputError, match="ragged"):
        sw.run("sum", found, "refused.h5")
