"""A ragged result as what a function gets."""

import numpy as np
import pytest
import shardwise as sw
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from user_scripts import run, stored

VALUES = np.random.default_rng(2).integers(0, 10, (4, 4, 6))
SCAN = xarray.DataArray(VALUES, {"y": [4.0, 5, 6, 7], "x": [0, 10, 20, 30]}, ("y", "x", "e"))
TOTALS = np.where(VALUES > 5, VALUES, 0).sum(-1)


def find(row, least=6):
    return {"spots": sw.Ragged(np.stack([np.flatnonzero(row >= least), row[row >= least]], 1))}


def spots(output="peaks.h5", function=find, **options):
    return sw.map(function, SCAN, output, workers=0, **options)["spots"]


def total(rows):
    return rows[:, 1].sum()


@pytest.mark.parametrize("output", ["peaks.h5", "peaks.zarr", None])
def test_each_call_gets_its_rows_and_the_result_has_the_axes(output, workers):
    found = sw.map(total, spots(output), "out.h5", workers=workers).to_xarray()["result"]
    xarray.testing.assert_equal(found, SCAN.where(SCAN > 5, 0).sum("e"))


def test_select_mask_and_batches():
    def totals(each):
        assert type(each) is list and each[0].dtype == "f4"
        return {"total": [total(it) for it in each], "again": sw.Ragged([it[:1] for it in each])}

    found, wanted, part = spots(), TOTALS % 3 > 0, np.s_[1:, ::2]
    options = {"select": part, "mask": wanted, "unit_size": 3, "read_as": "f4", "workers": 0}
    result = sw.map(totals, found, batch=True, **options)
    assert_array_equal(result["total"], np.where(wanted, TOTALS, np.nan)[part])
    for y, x in np.argwhere(wanted[part]):
        assert_array_equal(result["again"][y, x], found[y + 1, 2 * x][:1])


def fussy(row):
    assert row[0] != VALUES[0, 0, 0]
    return find(row)


@pytest.mark.parametrize("how", ["merged", "in shards", "in an earlier stage"])
def test_what_failed_or_was_masked_is_left_out(how):
    wanted = VALUES[..., 1] > 1
    options = {"mask": wanted, "keep_going": True, "merge": "none" if how == "in shards" else None}
    if how == "in an earlier stage":
        both = lambda row: {"row": row, **fussy(row)}  # noqa: E731
        later = sw.Step("sum", signal_axes=(0, 1))
        result = sw.map(both, SCAN, "peaks.h5", then=later, workers=0, **options)
        found = result[next(name for name in result if name.endswith("spots"))]
    else:
        found = spots(function=fussy, **options)
    done = wanted & (VALUES[..., 0] != VALUES[0, 0, 0])
    beside = {"kwargs": {"rows": sw.aligned(found)}, "fill": np.nan, "workers": 0}
    for result in (
        sw.map(total, found, workers=0),
        sw.map(lambda _, rows: total(rows), SCAN, **beside),
    ):
        assert_array_equal(result["result"], np.where(done, TOTALS, np.nan))
        assert result.masked == (~done).sum()


def test_beside_an_input_it_meets_that_by_name_and_coordinate():
    def function(row, rows):
        assert_array_equal(row[rows[:, 0]], rows[:, 1])
        return total(rows)

    turned = SCAN.transpose("x", "y", "e")[::-1]
    result = sw.map(function, turned, kwargs={"rows": sw.aligned(spots())}, workers=0)
    assert_array_equal(result["result"], TOTALS.T[::-1])


def test_a_changed_result_is_noticed_even_with_the_same_counts():
    job = lambda rows: sw.map(len, rows, "out.h5", workers=0)  # noqa: E731
    old = spots()
    assert job(old).computed == 16 and job(spots()).computed == 0
    new = spots(
        function=lambda row: {"spots": sw.Ragged(-find(row)["spots"].value)}, overwrite=True
    )
    for rows in old, new:
        with pytest.raises(sw.RefusedError):
            job(rows)
    with pytest.raises(sw.RefusedError, match="would replace"):
        sw.map(len, new, "peaks.h5", overwrite=True, workers=0)


def test_in_a_chain():
    result = sw.map(total, spots(), then=np.negative, workers=0)
    assert_array_equal(result["result"], -TOTALS)
    result = sw.map(total, spots(), also=len, workers=0)
    assert_array_equal(result["len_result"], (VALUES > 5).sum(-1))
    with pytest.raises(sw.InputError, match="ragged"):
        sw.map(total, spots(), also="sum", workers=0)


def test_the_plan_has_room_for_the_longest_list():
    long = lambda row: sw.Ragged(np.zeros(int(row[0])))  # noqa: E731
    found = sw.map(long, np.array([[1 << 20]] + [[1]] * 63), "long.h5", unit_size=1, workers=0)
    options = {"batch": True, "max_memory": "400M", "workers": 1}
    lengths = lambda each: [len(it) for it in each]  # noqa: E731
    assert sw.map(lengths, found["result"], **options)["result"][...].sum() == (1 << 20) + 63
    with pytest.raises(sw.BudgetError):
        sw.plan(lengths, found["result"], unit_size=64, **options)


@pytest.mark.parametrize(
    "options", [{"signal_axes": 1}, {"halo": 1}, {"kwargs": {"gaps": sw.missing()}}, {"each": True}]
)
def test_what_does_not_go_with_it(options):
    with pytest.raises(sw.UsageError, match="ragged|pattern"):
        sw.map(len, spots(), "{}.h5" if "each" in options else None, workers=0, **options)


def test_a_trials_rows_would_be_gone_before_a_submitted_job_begins():
    with pytest.raises(sw.UsageError, match="needs an output"):
        sw.submit(len, spots(None), "out.h5")


def test_under_a_launcher_with_blocks_and_setup():
    np.save("values.npy", VALUES)
    script = """
    found = sw.map(lambda row: sw.Ragged(row[row > 5]), "values.npy", "peaks.h5")["result"]
    step = sw.Step(lambda it: np.roll(it, 1, 0), blocks=2, halo=1, edge=0)
    sw.map(lambda rows, by: by * rows.sum(), found, "out.h5", setup=lambda: {"by": 2}, then=step)
    """
    run(script, ranks=2)
    assert_allclose(stored()["result"], np.vstack([np.zeros(4), 2 * TOTALS[:-1]]))
