"""xarray's engine for outputs, the positions of ragged rows, and results in other processes."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import shardwise as sw
import xarray
from numpy.testing import assert_array_equal
from shardwise._xarray_backend import ShardwiseBackend
from stored import FORMAT_2_ARCHIVE, unpack
from xarray.testing import assert_equal, assert_identical

DAYS = np.arange("2020-01-01", "2020-01-07", dtype="M8[D]").astype("M8[ns]")
KEPT = np.arange(24).reshape(6, 4) != 5
SCAN = xarray.DataArray(
    np.arange(72, dtype="i2").reshape(6, 4, 3) % 7,
    {
        "time": DAYS,
        "site": list("abcd"),
        "e": ("e", [1.0, 2, 4], {"units": "eV"}),
        "height": (("time", "site"), np.arange(24.0).reshape(6, 4), {"units": "m"}),
    },
    ("time", "site", "e"),
    "data",
    {"units": "K"},
)
EXPECTED = SCAN.where(xarray.DataArray(KEPT, dims=SCAN.dims[:2])).astype(float)
LAYOUTS = [
    ("out.h5", {}),
    ("out.h5", {"merge": "virtual"}),
    ("out.h5", {"merge": "none"}),
    ("out.zarr", {"delete_shards": True}),
]


def opened(path="out.h5", **options):
    return xarray.open_dataset(path, engine=ShardwiseBackend, **options)


def large(row):
    return sw.Ragged(row[row > 4])


@pytest.mark.parametrize(("output", "options"), LAYOUTS)
def test_any_output_opens_lazily_and_can_be_pickled(output, options):
    result = sw.run("copy", SCAN, output, mask=KEPT, **options)
    with opened(output) as dataset:
        assert not dataset["data"].variable._in_memory
        copies = pickle.loads(pickle.dumps([dataset, result, result["data"]]))
    chunked = opened(output, chunks={})
    assert chunked["data"].chunks
    for it in [dataset, chunked, copies[0], copies[1].to_xarray()]:
        assert_identical(it["data"], EXPECTED)
        assert_identical(it, result.to_xarray())
    assert_identical(copies[2].to_xarray(), EXPECTED)
    assert not ShardwiseBackend().guess_can_open(output)


def test_a_pickle_is_refused_once_its_output_is_overwritten():
    packed = pickle.dumps(sw.run("copy", SCAN, "out.h5")["data"])
    sw.run("copy", SCAN + 1, "out.h5", overwrite=True)
    with pytest.raises(sw.RefusedError, match="overwritten"):
        pickle.loads(packed)[0]


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_chunks_follow_the_storage(output):
    sw.run("copy", SCAN, output, chunks=(4, 2, -1))
    assert opened(output, chunks={})["data"].chunks == ((4, 2), (2, 2), (3,))


@pytest.mark.parametrize(
    "options",
    [{}, {"mask_and_scale": False}, {"decode_times": False}, {"drop_variables": ["height"]}],
)
def test_decoding_is_as_in_the_file(options):
    packing = {"data": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    EXPECTED.to_netcdf("scan.nc", engine="h5netcdf", encoding=packing)
    sw.run("copy", "scan.nc::data", "out.h5")
    found = opened(**options)["data"]
    with xarray.open_datatree("out.h5", engine="h5netcdf", phony_dims="sort", **options) as tree:
        expected = tree["results/data"]
        assert_equal(found.reset_coords(drop=True), expected.reset_coords(drop=True))
        assert (found.dtype, found.attrs) == (expected.dtype, expected.attrs)
    assert ("height" in found.coords) == ("drop_variables" not in options)
    assert opened(decode_cf=False)["data"].dtype == "i2"
    assert "height" in opened(decode_coords=False).data_vars


def test_several_outputs_are_joined():
    for number, days in enumerate([np.s_[3:], np.s_[:3]]):
        sw.run("copy", SCAN, f"out_{number}.h5", mask=KEPT, select=days)
    with xarray.open_mfdataset("out_?.h5", engine=ShardwiseBackend) as joined:
        assert_identical(joined["data"], EXPECTED)


def test_an_unfinished_job_has_what_is_committed():
    def hook(row):
        return {"first": 6 // (3 - int(row[0])), "total": sw.Sum(row), "rows": sw.Ragged(row)}

    with pytest.raises(sw.HookError):
        sw.map(hook, np.arange(5)[:, None], "out.h5", workers=0, threads=1, unit_size=1)
    dataset = opened(chunks={}).load()
    assert set(dataset) == {"first", "rows_count", "status"}
    assert_array_equal(dataset["first"], [2, 3, 6, np.nan, np.nan])
    with pytest.raises(sw.InputError, match="finished"):
        sw.open("out.h5")["total"].to_xarray()


@pytest.mark.parametrize("name", ["partial", "complete", "ragged-complete", "stages-complete"])
def test_outputs_of_earlier_releases_open(name):
    unpack(name, *([FORMAT_2_ARCHIVE] if "-" in name else []))
    dataset, result = opened(chunks={}).load(), sw.open("out.h5")
    assert len(dataset) > 1
    for name in set(dataset) - {"status"}:
        assert_array_equal(dataset[name], np.asarray(getattr(result[name], "rows", result[name])))


@pytest.mark.parametrize(("output", "options"), LAYOUTS[1::2])
def test_workers_read_it_as_the_next_input_with_its_labels_and_mask(output, options):
    sw.run("copy", SCAN, output, mask=KEPT, **options)
    for number, chunks in enumerate([None, {}]):
        for computed in [20, 0]:
            array = opened(output, chunks=chunks)["data"][1:]
            again = sw.run("copy", array, f"again_{number}.h5", workers=1)
            assert again.computed == computed and again.to_xarray().input.endswith("(lazy)")
        assert_identical(again["data"].to_xarray(), EXPECTED[1:])
    sw.run("copy", SCAN + 1, output, mask=KEPT, overwrite=True, **options)
    with pytest.raises(sw.RefusedError):
        sw.run("copy", opened(output)["data"][1:], "again_0.h5", workers=0)


def test_a_job_on_a_trial_knows_the_same_trial_again():
    for computed in [24, 0]:
        array = sw.run("copy", SCAN, mask=KEPT)["data"].to_xarray()
        again = sw.run("copy", array, "again.h5")
        assert again.computed == computed
    assert_identical(again["data"].to_xarray(), EXPECTED)


@pytest.mark.parametrize("select", [np.s_[:, :], np.s_[::-2, 1:]])
@pytest.mark.parametrize("steps", [{}, {"then": sw.Step("sum", signal_axes=0)}])
def test_ragged_rows_know_their_positions(select, steps):
    def hook(row):
        return {"row": row, "large": large(row)}

    result = sw.map(hook, SCAN, "out.h5", select=select, workers=0, **steps)
    ragged = result["hook_large" if steps else "large"]
    cut, rows = SCAN[select], ragged.to_xarray()
    indices = np.argwhere(cut.values > 4)[:, :2]
    positions = np.moveaxis(np.indices((6, 4)), 0, -1)[select][tuple(indices.T)]
    assert_array_equal(ragged.row_indices, indices)
    assert_array_equal(ragged.row_positions, positions)

    assert not rows[f"{rows.name}_height"].variable._in_memory
    table = rows.to_dataframe().rename(columns=lambda it: it.removeprefix(f"{rows.name}_"))
    expected = cut.to_dataframe().reset_index().query("data > 4")
    for name in ["time", "site", "height"]:
        assert table[name].tolist() == expected[name].tolist()
    assert_array_equal(table[["time_index", "site_index"]], indices)
    if select[0].step:
        assert_array_equal(table[["time_in_input", "site_in_input"]], positions)
    sums = rows.groupby(f"{rows.name}_site").sum()
    assert_array_equal(sums, expected.groupby("site")["data"].sum())
    assert rows[-1][f"{rows.name}_site"] == expected["site"].iloc[-1]


def test_rows_of_a_dropped_axis_and_no_rows_at_all():
    ragged = sw.map(large, SCAN, "out.h5", select=np.s_[3], workers=0)["result"]
    assert ragged.row_positions.tolist() == [[3, it] for it, _ in np.argwhere(SCAN.values[3] > 4)]
    none = sw.map(large, SCAN * 0, "none.h5", workers=0)["result"]
    assert none.row_indices.shape == (0, 2) and none.to_xarray().to_dataframe().empty


def test_arrays_keep_their_result_alive():
    sw.run("copy", SCAN, "out.h5")
    for take in [
        lambda it: it,
        lambda it: it.to_xarray().variable[1:],
        lambda it: it.to_xarray(chunks={}).data,
    ]:
        result = sw.open("out.h5")
        held, alive = take(result["data"]), weakref.ref(result)
        del result
        gc.collect()
        assert alive() is not None
        del held
        gc.collect()
        assert alive() is None
