"""Python's hooks with `by`, `sw.Mean`, and arrays that have a row for each label."""

import numpy as np
import pytest
import shardwise as sw
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from xarray import DataArray

RNG = np.random.default_rng(3)
FULL = RNG.normal(size=(300, 4))
LABELS = RNG.integers(0, 40, 300)
GAPPY = np.ma.MaskedArray(FULL, RNG.random(FULL.shape) < 0.3)
GAPPY[:, 3] = np.ma.masked
TIMES = xarray.date_range("2001-01-01", periods=60, freq="13D")
SST = DataArray(
    RNG.normal(size=(60, 3, 4)), {"time": TIMES, "lat": [10.0, 20, 30]}, ("time", "lat", "lon")
)


def filled(values):
    return np.ma.filled(np.ma.asarray(values, float), np.nan)


def by_label(reduce, values, labels=LABELS):
    return np.array([filled(reduce(values[labels == it])) for it in np.unique(labels)])


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    "values",
    [FULL, GAPPY, np.ma.MaskedArray((FULL * 50).astype("i2"), GAPPY.mask), FULL * (1 + 2j)],
    ids="plain nan mask c".split(),
)
def test_a_mean_leaves_out_what_is_missing(values, batch):
    def function(it):
        return {"mean": sw.Mean(it), "first": sw.Mean(it[..., 0])}

    expected = np.ma.filled(values.mean(0), np.nan)
    for unit_size in (3, 70):
        result = sw.map(function, values, batch=batch, unit_size=unit_size, workers=0)
        assert list(result) == ["mean", "first"]
        assert_allclose(result["mean"], expected)
        assert_allclose(result["first"], expected[0])


def test_a_mean_of_integers_failures_blocks_and_nothing():
    def picky(row):
        if row[0] > 1:
            raise ValueError("too large")
        return sw.Mean(0 if row[1] > FULL[0, 1] - 0.1 else 0.5)

    kept = FULL[FULL[:, 0] <= 1]
    result = sw.map(picky, FULL, keep_going=True, unit_size=50, workers=0)
    assert_allclose(result["result"], np.where(kept[:, 1] > FULL[0, 1] - 0.1, 0, 0.5).mean())
    result = sw.map(sw.Mean, GAPPY, blocks=(70, 3), halo=1, mask=LABELS > 9, workers=0)
    assert_allclose(result["result"], GAPPY[LABELS > 9].mean())
    assert np.isnan(sw.map(lambda _: sw.Mean(np.ma.masked), FULL, workers=0)["result"][...])
    with pytest.raises(sw.HookError, match="a row for each position"):
        sw.map(lambda rows: sw.Mean(rows.mean(0)), FULL, batch=True, workers=0)


class Means(sw.Process):
    def setup(self, plan):
        self.rows = plan.positions()
        self.each, self.all, self.engine = (plan.mean(it, 4) for it in ("each", "all", "engine"))
        plan.add_rows(self.engine, self.rows)
        self.twice, self.done = plan.summary("twice", 4), plan.summary("done", (), int)

    def unit_computation(self, unit):
        unit.add(self.all, unit.get(self.rows))
        for row in unit.get(self.rows):
            unit.add(self.each, row)

    def finish(self, totals):
        totals.put(self.twice, 2 * totals.get(self.each))
        totals.put(self.done, totals.done())


class FinishesInPlace(sw.Process):
    def setup(self, plan):
        self.rows, self.scratch = plan.positions(), np.ones(4)
        self.total, self.more = plan.sum("total", 4, float), plan.summary("more", 4)

    def unit_computation(self, unit):
        unit.add(self.total, unit.get(self.rows).sum(0))

    def finish(self, totals):
        self.scratch += totals.get(self.total)
        totals.put(self.more, self.scratch)


def test_one_groups_finish_leaves_nothing_for_the_next():
    result = FinishesInPlace().run(FULL, by=LABELS, workers=0)
    assert_allclose(result["more"], by_label(lambda it: it.sum(0) + 1, FULL))


@pytest.mark.parametrize("by", [None, LABELS], ids=["all", "groups"])
def test_the_means_of_a_process(by):
    result = Means().run(GAPPY, by=by, unit_size=40, workers=0)
    expected = filled(GAPPY.mean(0)) if by is None else by_label(lambda it: it.mean(0), GAPPY)
    for name in ("each", "all", "engine"):
        assert_allclose(result[name], expected)
    assert_allclose(result["twice"], 2 * expected)
    assert_array_equal(result["done"], 300 if by is None else np.bincount(LABELS))


def everything(row):
    results = {"sum": sw.Sum(row), "mean": sw.Mean(row), "max": sw.Max(row), "at": sw.ArgMin(row)}
    return {**results, "count": sw.Sum(1), "each": 2 * row, "list": sw.Ragged(row[row > 1])}


@pytest.mark.parametrize(("values", "workers"), [(FULL, 0), (GAPPY, 2)], ids=["plain", "gaps"])
def test_every_kind_of_result_by_group_has_the_same_bits_on_any_workers(values, workers):
    options = {"by": LABELS, "unit_size": 64}
    one, two = (sw.map(everything, values, **options, workers=it) for it in (0, workers))
    for name in ("sum", "mean", "max", "at", "count", "each"):
        assert_array_equal(one[name], two[name])
    numbers = filled(values)
    assert_allclose(one["sum"], by_label(lambda it: np.nansum(it, 0), numbers))
    assert_allclose(one["mean"], by_label(lambda it: it.mean(0), values))
    assert_array_equal(one["max"], by_label(lambda it: it.max(0), values))
    assert_array_equal(one["count"], np.bincount(LABELS))
    for label, found in enumerate(np.asarray(one["at"])[..., 0]):
        own = np.where((LABELS == label)[:, None] & ~np.isnan(numbers), numbers, np.inf)
        assert_array_equal(found, np.where(own.min(0) < np.inf, own.argmin(0), -1))
    assert_array_equal(one["each"], 2 * numbers)
    assert_array_equal(one["list"].rows, numbers[numbers > 1])


def test_batches_failures_and_chains_by_group():
    def picky(rows):
        if (rows[..., 0] > 1).any():
            raise ValueError("too large")
        return sw.Sum(rows.reshape(-1, 4).sum(0))

    expected = by_label(lambda it: it[it[:, 0] <= 1].sum(0), FULL)
    for batch in (False, True):
        options = {"batch": batch, "keep_going": True, "unit_size": 100, "workers": 0}
        result = sw.map(picky, FULL, by=LABELS, **options)
        assert_allclose(result["result"], expected)
        assert result.failed == (FULL[:, 0] > 1).sum()
    steps = {"then": lambda row: sw.Mean(row), "also": "sum", "unit_size": 100}
    result = sw.map(np.abs, FULL, "chain.h5", by=LABELS, workers=0, **steps)
    assert_allclose(result["result"], by_label(lambda it: it.mean(0), abs(FULL)))
    assert_allclose(result["sum_total"], by_label(lambda it: it.sum(0), abs(FULL)))


@pytest.mark.parametrize("batch", [False, True])
def test_one_call_for_all_groups_gives_the_bits_of_a_call_for_each(batch):
    def function(it):
        return {"mean": sw.Mean(it)} if batch else everything(it)

    def with_a_complex_result(it):
        return {**function(it), "complex": it * 1j}

    options = {"by": LABELS, "unit_size": 150, "batch": batch, "workers": 0}
    for values in (
        FULL,
        GAPPY,
        np.ma.MaskedArray((FULL * 9).astype("i2"), GAPPY.mask) if batch else FULL.astype("f4"),
    ):
        once, each = (sw.map(it, values, **options) for it in (function, with_a_complex_result))
        for name in set(once) - {"list"}:
            (assert_allclose if batch else assert_array_equal)(once[name], each[name])


def minus(values, usual):
    return values - usual


def anomalies(input, usual, by="time.month", **options):
    kwargs = {"usual": sw.aligned(usual, by=by)}
    return sw.map(minus, input, kwargs=kwargs, workers=0, **options)["result"]


def test_a_climatology_gives_anomalies_as_in_xarray():
    sst = SST.where(SST < 1.5)
    usual = sw.map(sw.Mean, sst, "usual.h5", by="time.month", signal_axes="lat,lon", workers=0)
    expected = sst.groupby("time.month").mean()
    xarray.testing.assert_allclose(
        usual.to_xarray()["result"].drop_vars("positions_done"), expected
    )
    expected = sst.groupby("time.month") - expected
    assert_allclose(anomalies(sst, usual["result"], signal_axes="lat,lon"), expected, atol=1e-12)


def test_the_row_of_a_label_is_found_however_both_arrays_lie():
    usual = SST.groupby("time.month").mean()
    expected, maps = (SST.groupby("time.month") - usual).values, {"signal_axes": "lat,lon"}
    turned = usual.transpose("lon", "month", "lat")[:, ::-1, ::-1].rename("usual")
    turned.to_netcdf("turned.nc", engine="h5netcdf", encoding={"usual": {"zlib": True}})
    for table in (usual, usual.values, "turned.nc"):
        assert_array_equal(anomalies(SST, table, **maps, unit_size=20, batch=True), expected)
        found = anomalies(SST, table, **maps, select="::-2,1:")
        assert_array_equal(found, expected[::-2, 1:])
        assert_array_equal(anomalies(SST, table, signal_axes="time"), expected.transpose(1, 2, 0))
    assert_array_equal(anomalies(SST, usual, blocks=(7, 2, 3), halo=1), expected)
    assert_array_equal(anomalies(SST, usual, **maps, select="20:24"), expected[20:24])
    seasons = SST.groupby("time.season").mean()
    found = anomalies(SST, seasons, SST.time.dt.season, **maps)
    assert_array_equal(found, SST.groupby("time.season") - seasons)
    later = sw.Step(minus, kwargs={"usual": sw.aligned(usual, by=SST.time.dt.month.values)})
    assert_array_equal(sw.run("copy", SST, **maps, then=later, workers=0)["result"], expected)


@pytest.mark.parametrize("stored", [("time", "lat", "lon"), ("lat", "time", "lon")])
def test_a_rows_own_axes_keep_their_place(stored):
    maps, q = {"signal_axes": "lat,lon", "workers": 0}, [0.1, 0.9]
    limits = sw.run("quantile", SST, q=q, by="time.month", **maps)["quantile"]
    kwargs = {"row": sw.aligned(limits, by="time.month")}
    rows = sw.map(lambda _, row: row, SST.transpose(*stored), kwargs=kwargs, **maps)["result"]
    months = SST.time.dt.month.values
    assert_array_equal(rows, [np.quantile(SST.values[months == it], q, axis=0) for it in months])
    assert_array_equal(limits.to_xarray().positions_done, np.bincount(months)[1:])


def test_rows_for_another_part_of_the_time_are_refused():
    days = xarray.DataArray(np.zeros(366), {"dayofyear": np.arange(1, 367)})
    with pytest.raises(sw.InputError, match="a row for each dayofyear, not for each month"):
        anomalies(SST, days)
    with pytest.raises(sw.InputError, match="a row for each dayofyear, not for each month"):
        anomalies(SST, days.expand_dims(lat=SST.lat))
    with pytest.raises(sw.InputError, match="366 rows along 'doy', and .* take only 12"):
        anomalies(SST, days.rename(dayofyear="doy"))
    kwargs = {"row": sw.aligned(days, by=SST.time.dt.month.values)}
    with pytest.raises(sw.InputError, match="366 rows along 'dayofyear', and .* take only 12"):
        sw.map(lambda _, row: row, SST, kwargs=kwargs, signal_axes="lat,lon", workers=0)


def test_labels_of_masked_positions_need_no_rows():
    usual, months = SST.groupby("time.month").mean(), SST.time.dt.month.values
    mask, maps = (months > 1) & (months < 12), {"signal_axes": "lat,lon"}
    expected = (SST.groupby("time.month") - usual).values
    expected[~mask] = np.nan
    assert_array_equal(filled(anomalies(SST, usual[1:11], mask=mask, **maps)[...]), expected)
    with pytest.raises(sw.InputError, match="it has no row for month 1$"):
        anomalies(SST, usual[1:11], mask=mask, blocks=(7, 2, 3), halo=1, **maps)
    mask[np.flatnonzero(months == 12)[-1]] = True
    with pytest.raises(sw.InputError, match="it has no row for month 12"):
        anomalies(SST, usual[1:11], mask=mask, **maps)


def test_missing_rows_and_labels():
    labels = np.ma.MaskedArray(LABELS % 3, LABELS > 35)
    table = np.ma.MaskedArray(np.arange(12, dtype="i2").reshape(3, 4), np.eye(3, 4))
    expected = filled(FULL - table[labels.data])
    expected[labels.mask] = np.nan
    assert_array_equal(filled(anomalies(FULL, table, labels)[...]), expected)
    # Positions that were never computed are missing by their place, and not by their value.
    earlier = sw.run("copy", table.data, "earlier.h5", mask=[1, 0, 1])["data"]
    expected = np.where((labels.data == 1)[:, None], np.nan, FULL - table.data[labels.data])
    assert_array_equal(filled(anomalies(FULL, earlier, labels.data)[...]), expected)
    usual = SST.groupby("time.month").mean()
    with pytest.raises(sw.InputError, match="it has no row for month 12"):
        anomalies(SST, usual[:11])
    with pytest.raises(sw.InputError, match="there are 12 labels"):
        anomalies(SST, usual.values[:11])
