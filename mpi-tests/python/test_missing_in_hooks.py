"""Missing values on their way to a hook and from it. Masked NumPy arrays are the oracle."""

from functools import partial

import h5py
import numpy as np
import pytest
import shardwise as sw
import xarray
from numpy.testing import assert_allclose, assert_array_equal

here = partial(sw.map, workers=0, unit_size=4)
MASKED = np.ma.masked


def with_gaps(dtype="u2", shape=(10, 6)):
    """Some values are missing, as are all of one column and all of one row."""
    random = np.random.default_rng(1)
    gaps = random.random(shape) < 0.3
    gaps[:, 2] = gaps[7] = True
    return np.ma.MaskedArray(random.integers(1, 90, shape).astype(dtype), gaps)


def save(values, path="scan.h5", fill=99):
    with h5py.File(path, "w") as file:
        file["data"] = values.filled(fill)
        file["data"].attrs["_FillValue"] = values.dtype.type(fill)
    return path


def stored(name="result", path="out.h5"):
    """As another program reads it."""
    with h5py.File(path) as file:
        dataset = file["results"][name]
        values = np.asarray(dataset[...])
        gaps = (values != values) | (values == dataset.attrs.get("_FillValue", np.nan))
    return np.ma.MaskedArray(values, gaps.reshape(values.shape))


def assert_same(found, expected):
    assert_array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(expected))
    assert_allclose(np.ma.filled(found, 0), np.ma.filled(expected, 0), rtol=1e-6)


@pytest.mark.parametrize("batch", [False, True])
def test_reductions_of_a_frame_leave_out_its_gaps(batch, workers):
    def survey(row):
        assert row.dtype == "u2" and not np.ma.getdata(row)[row.mask].any()
        return {"mean": np.mean(row, -1), "least": row.min(-1), "twice": 2 * row}

    values = with_gaps()
    sw.map(survey, save(values), "out.h5", batch=batch, workers=workers, unit_size=4)
    assert_same(stored("mean"), values.mean(1))
    assert_same(stored("least"), values.min(1))
    assert_same(stored("twice"), 2 * values)
    with xarray.open_dataset("out.h5", group="results") as results:
        assert_array_equal(results["twice"], (2.0 * values).filled(np.nan))
    assert_allclose(
        sw.run("stats", "out.h5::/results/twice", "next.h5")["mean"][:2], 2 * values.mean(0)[:2]
    )


def test_statistics_that_numpy_takes_without_masks_leave_out_the_gaps():
    def statistics(row):
        counts = np.histogram(row, 3, (0, 90), weights=row)[0]
        ranks = [np.median(row), np.nanmedian(row + 1), np.percentile(row, 30), np.quantile(row, 0)]
        joined = [np.concatenate([row, row]).mean(), np.stack([row, row]).min(), np.ptp(row)]
        mean = np.average(row, weights=np.ones(row.shape))
        return np.array([*ranks, *counts, *joined, mean, np.bincount(row)[0]], float)

    values = np.delete(with_gaps(), 7, 0)
    values.mask = np.delete(with_gaps().mask, 7, 0)
    expected = [statistics(row.compressed()) for row in values]
    assert_allclose(here(statistics, save(values), "out.h5")["result"][...], expected)
    copy = sw.run("copy", "scan.h5", "copy.h5")["data"][...]
    assert np.median(copy) == np.median(values.compressed())


@pytest.mark.parametrize("dims", [("lat", "lon"), ("lon", "lat"), ("lon", "kind", "lat")])
def test_a_side_input_meets_the_input_by_name(dims):
    axes = {"time": [0, 1], "lat": [-5.0, 0, 5], "lon": [0.0, 1, 2], "kind": [7, 8]}
    random = np.random.default_rng(0)

    def labelled(names):
        return xarray.DataArray(random.random([len(axes[it]) for it in names]),
                                {it: axes[it] for it in names})  # fmt: skip

    def weigh(side, **options):
        def hook(field, w):
            return (field * (w if w.ndim == 2 else w.sum(1))).sum()

        options |= {"signal_axes": (1, 2), "kwargs": {"w": sw.side(side)}}
        return here(hook, data, "out.h5", **options)["result"][...]

    data, weights = labelled(["time", "lat", "lon"]), labelled(dims)
    falling = weights.sortby("lat", ascending=False)
    assert_allclose(weigh(falling), (data * weights).sum(dims))
    with pytest.raises(sw.InputError, match="'lat' has other values"):
        weigh(weights.assign_coords(lat=[1.0, 2, 3]), overwrite=True)


def test_an_input_with_nothing_missing_comes_plain_and_its_results_keep_their_types():
    def keep(row):
        assert type(row) is np.ndarray and row.dtype == "u1"
        return {"row": row, "top": row.max()}

    values = np.arange(250, 256, dtype="u1").reshape(3, 2)
    for number, fill in enumerate([None, np.nan]):
        here(keep, values, f"{number}.h5", fill=fill)
        assert_same(stored("row", f"{number}.h5"), values)
        assert stored("row", f"{number}.h5").dtype == stored("top", f"{number}.h5").dtype == "u1"


@pytest.mark.parametrize(
    ("dtype", "fill", "seen_as"),
    [
        ("u2", None, "u2"),
        ("u2", 0, "u2"),
        ("u2", 7, "u2"),
        ("u2", -1, "i4"),
        ("u2", 0.5, "f8"),
        ("u2", np.nan, "f8"),
        ("f4", None, "f4"),
        ("f4", 0, "f4"),
    ],
)
@pytest.mark.parametrize("batch", [False, True])
def test_every_kind_of_input_is_masked_or_filled(dtype, fill, seen_as, batch):
    values = with_gaps(dtype)
    is_masked, calls = fill is None and dtype == "u2", []

    def look(row, beside, dark, gaps):
        for array in (row, beside, dark):
            assert array.dtype == seen_as and isinstance(array, np.ma.MaskedArray) == is_masked
        calls.append((row, beside, dark, gaps))
        return np.zeros(row.shape[:-1])

    others = {
        "beside": sw.aligned(save(values[:, ::-1], "beside.h5")),
        "dark": sw.side(save(values[1], "dark.h5")),
        "gaps": sw.missing(),
    }
    here(look, save(values), "out.h5", kwargs=others, fill=fill, batch=batch, unit_size=len(values))
    expected = (
        values if is_masked else values.astype(seen_as).filled(np.nan if fill is None else fill)
    )
    # The first call is the trial, and the samples follow the only unit.
    of_unit = calls[1 : 2 if batch else 1 + len(values)]
    for part, wanted in [(calls[:1], slice(1)), (of_unit, slice(None))]:
        rows, beside, darks, gaps = (np.ma.vstack(it) for it in zip(*part, strict=True))
        assert_same(rows, expected[wanted])
        assert_same(beside, expected[wanted, ::-1])
        assert_same(darks[0], expected[1])
        assert_array_equal(gaps, values.mask[wanted])


def test_the_trial_call_knows_of_flags_and_masked_bools():
    values, calls = with_gaps(), []
    here(lambda row: calls.append(row) or 0, values.data, "a.h5", flags=values.mask)
    assert_same(calls[0], values[0])
    assert not calls[0].data[values.mask[0]].any()
    here(lambda row: row.all(), values > 0, "b.h5", select=np.s_[:5])
    assert_array_equal(stored(path="b.h5"), [True] * 5)


def test_the_fill_and_a_side_inputs_mask_are_part_of_the_job():
    scan = save(with_gaps())
    here(np.sum, scan, "a.h5", fill=0)
    assert here(np.sum, scan, "a.h5", fill=0.0).computed == 0
    for other in (None, 1):
        with pytest.raises(sw.RefusedError, match="fill"):
            here(np.sum, scan, "a.h5", fill=other)
    with pytest.raises(sw.UsageError, match="uint16 cannot hold the fill nan"):
        sw.plan(np.sum, scan, fill=np.nan, read_as="u2")
    with pytest.raises(sw.UsageError, match="fill is a number"):
        here(np.sum, scan, "b.h5", fill="zero")

    mean = partial(here, lambda row, dark: dark.mean(), scan, "c.h5")
    mean(kwargs={"dark": sw.side(save(np.ma.array([0, 4], mask=[1, 0]), "dark.h5"))})
    with pytest.raises(sw.RefusedError, match="mask"):
        mean(kwargs={"dark": sw.side(save(np.ma.array([0, 4]), "dark.h5"))})


@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_a_result_that_is_masked_only_later_is_missing_in_the_next_step_and_job(dtype):
    values = np.arange(12, dtype=dtype).reshape(6, 2)
    expected = np.ma.MaskedArray(values, values % 6 // 2 == 1)

    def some(row):
        return np.ma.masked if row[0] % 6 == 2 else row

    here(some, values, "out.h5")
    assert_same(stored(), expected)
    assert stored().dtype == dtype
    assert_allclose(sw.run("stats", "out.h5::/results/result", "b.h5")["mean"], expected.mean(0))
    assert_allclose(here(some, values, "c.h5", then="stats")["mean"], expected.mean(0))


def test_a_masked_first_result_settles_neither_shape_nor_type():
    values = np.arange(8, dtype="u1").reshape(4, 2) + 248
    here(lambda row: MASKED if row[0] == 248 else row, values, "out.h5")
    assert_same(stored(), np.ma.masked_less(values, 250))
    assert stored().dtype == "u2"


def test_masks_within_lists_hold():
    values = with_gaps()
    here(lambda row: {"ends": (row.min(), row[2]), "both": [row, row]}, save(values), "out.h5")
    assert_same(stored("ends"), np.ma.stack([values.min(1), values[:, 2]], 1))
    assert_same(stored("both"), np.ma.stack([values, values], 1))


def test_a_valid_integer_is_never_taken_for_the_mark():
    values = with_gaps("u1")
    values[3, 0] = 255
    here(lambda row: {"row": row, "image": row.filled(0)}, save(values), "out.h5")
    assert_same(stored("row"), values)
    assert_same(stored("image"), values.filled(0))
    assert (stored("row").dtype, stored("image").dtype) == ("u2", "u1")
    with pytest.raises(sw.HookError, match=r"position \[3\].*value 255.*dtype='uint16'"):
        here(lambda row: row, "scan.h5", "b.h5", dtype="u1")
    with pytest.raises(sw.HookError, match="value 4294967295.*dtype='uint64'"):
        here(lambda row: np.uint32(2**32 - 1), "scan.h5", "c.h5")


@pytest.mark.parametrize("batch", [False, True])
def test_bools_stay_bools_unless_they_are_masked(batch):
    values = with_gaps()
    hits = partial(here, lambda row: row.sum(-1) > 150, save(values), batch=batch)
    hits("a.h5", select=np.s_[:7])
    assert stored(path="a.h5").dtype == bool
    assert_same(stored(path="a.h5"), values[:7].sum(1) > 150)
    with pytest.raises(sw.HookError, match=r"position \[7\].*dtype='uint8'"):
        hits("b.h5")
    hits("c.h5", dtype="uint8")
    assert_same(stored(path="c.h5"), values.sum(1) > 150)
    here(lambda row: row > 40, "scan.h5", "out.h5", batch=batch)
    assert_same(stored(), values > 40)


def test_masked_ragged_rows_do_not_become_numbers():
    values = with_gaps()
    found = here(sw.Ragged, save(values), "a.h5")["result"]
    assert_array_equal(found[3], values[3].astype(float).filled(np.nan))
    with pytest.raises(sw.HookError, match="masked values.*compressed"):
        here(sw.Ragged, "scan.h5", "b.h5", dtype=int)
    found = here(lambda row: sw.Ragged(row.compressed()), "scan.h5", "c.h5")["result"]
    assert_array_equal(found.rows, values.compressed())


def assert_reduced(values):
    assert_same(stored("sum"), values.sum(0).filled(0))
    for name in ("min", "max"):
        assert_same(stored(name), getattr(values, name)(0))
        # With integers, NumPy takes a missing value for the type's least or greatest.
        places = getattr(values.astype(float), f"arg{name}")(0)
        assert_array_equal(stored(f"arg{name}")[:, 0], np.where(values.count(0), places, -1))


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
@pytest.mark.parametrize("batch", [False, True])
def test_a_missing_value_counts_in_no_reduction(dtype, batch):
    def reduce(rows):
        # With floats, a NaN spreads through these.
        over = [getattr(rows, it)(0) if batch else rows for it in ("sum", "min", "max")]
        found = {"sum": sw.Sum(over[0]), "min": sw.Min(over[1]), "max": sw.Max(over[2])}
        return found | {"argmin": sw.ArgMin(rows), "argmax": sw.ArgMax(rows)}

    values = with_gaps(dtype)
    # The only valid values here are those that all others would beat.
    values[:, 4:] = MASKED
    values[[2, 5], 4], values[[3, 6], 5] = 0, 255
    here(reduce, save(values), "out.h5", batch=batch)
    assert_reduced(values)


def test_on_plain_input_a_nan_wins_and_what_is_masked_does_not():
    values = np.array([[1, 2], [np.nan, 3], [5, 9]])
    result = here(lambda row: {"max": sw.Max(row), "sum": sw.Sum(row)}, values, "a.h5")
    assert_array_equal([result["max"], result["sum"]], [[np.nan, 9], [np.nan, 14]])
    here(lambda row: sw.Max(np.ma.masked_greater(row, 1)), values[::2].astype(int), "out.h5")
    assert_same(stored(), np.ma.array([1, 0], mask=[0, 1]))


class Reduce(sw.Process):
    how: str

    def setup(self, plan):
        self.rows = plan.positions()
        shape, dtype = self.rows.signal_shape, self.rows.dtype
        self.totals = [getattr(plan, it)(it, shape, dtype) for it in ("sum", "min", "max")]
        self.places = [getattr(plan, it)(it, shape, dtype) for it in ("argmin", "argmax")]
        self.copy, self.at = plan.output_like_input("copy", dtype), plan.output("at", dtype=int)
        self.span = plan.summary("span", shape, dtype)
        for total in self.totals if self.how == "by the engine" else []:
            plan.add_rows(total, self.rows)

    def unit_computation(self, unit):
        rows, copy = unit.get(self.rows), unit.output(self.copy)
        unit.put(self.at, [unit.flat_index(number) for number in range(len(unit))])
        for number, row in enumerate(rows):
            copy[number] = row
            for place in self.places:
                unit.offer(place, number, row)
            for total, combine in zip(self.totals, (np.add, np.minimum, np.maximum), strict=True):
                if self.how == "by row":
                    unit.add(total, row)
                elif self.how == "in place":
                    combine(unit.contribution(total), row, out=unit.contribution(total))
        for total in self.totals if self.how == "at once" else []:
            unit.add(total, getattr(rows, total.name)(0))

    def finish(self, totals):
        totals.put(self.span, totals.get(self.totals[2]) - totals.get(self.totals[1]))


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize("how", ["by row", "at once", "in place", "by the engine"])
def test_a_process_follows_the_same_rules(dtype, how):
    values = with_gaps(dtype)
    Reduce(how=how).run(save(values), "out.h5", workers=0, unit_size=4)
    assert_reduced(values)
    assert_same(stored("copy"), values)
    assert_same(stored("at"), np.arange(10))
    assert_same(stored("span"), values.max(0) - values.min(0))


class Blocks(sw.Process):
    fill: float | None = None
    reduce: str = "nanmax"

    def setup(self, plan):
        plan.fill_missing(self.fill)
        self.image = plan.blocks((4, 4), halo=(1, 0), edge="nearest")
        self.above = plan.output_like_input("above", self.image.dtype)
        self.top = plan.max("top")

    def unit_computation(self, unit):
        image = unit.get(self.image)
        unit.put(self.above, image[:-2])
        unit.add(self.top, getattr(np, self.reduce)(image[unit.block().interior]))


@pytest.mark.parametrize(("dtype", "fill"), [("i2", None), ("f4", None), ("u2", -1)])
def test_blocks_and_their_halos(dtype, fill):
    values = with_gaps(dtype)
    result = Blocks(fill=fill).run(save(values), "out.h5", workers=0)
    above = values[[0, *range(9)]]
    assert_same(stored("above"), above if fill is None else above.astype(int).filled(fill))
    assert result["top"][...] == values.max()


def test_a_nan_that_has_spread_over_a_block_is_refused():
    with pytest.raises(sw.HookError, match="numpy.nanmax"):
        Blocks(reduce="max").run(save(with_gaps("f4")), "out.h5", workers=0)


def test_what_setup_reads_is_masked_too():
    values, found = with_gaps(), []

    class Look(sw.Process):
        def setup(self, plan):
            plan.positions()
            dark = plan.side_like_signal("dark.h5")
            found[:] = plan.first_measurement(), plan.reference_measurement(), dark
            plan.output("nothing")

    save(values[0], "dark.h5")
    Look().plan(save(values), select=np.s_[:, 1:], workers=0)
    assert_same(np.ma.vstack(found), values[[0, 0, 0], 1:])


def test_masks_and_fills_in_a_chain():
    values = with_gaps()
    here(lambda row: row + 1, save(values), "out.h5", then=np.mean)
    assert_same(stored(), (values + 1).mean(1))
    here(lambda row: row + 1, "scan.h5", "b.h5", then=sw.Step(np.mean, fill=3))
    assert_same(stored(path="b.h5"), (values + 1).filled(3).mean(1))


@pytest.mark.parametrize("failing", [{5}, {4, 5, 6, 7}])
def test_a_failed_row_adds_to_no_reduction(failing):
    class Late(sw.Process):
        def setup(self, plan):
            self.rows, self.sum, self.at = plan.positions(), plan.sum("sum"), plan.argmax("at")

        def unit_computation(self, unit):
            for number, (value,) in enumerate(unit.get(self.rows)):
                unit.add(self.sum, value)
                unit.offer(self.at, number, -abs(value - 5))
                if value in failing:
                    unit.fail(number, "too late")

    kept = np.array(sorted(set(range(10)) - failing))
    result = Late().run(np.arange(10)[:, None], "a.h5", workers=0, unit_size=4)
    assert (result["sum"][...], result["at"][0]) == (kept.sum(), kept[abs(kept - 5).argmin()])

    def add(row):
        calls.append(row[0])
        return sw.Sum(1 // int(row[0] not in failing) * row[0])

    calls = []
    result = here(add, np.arange(10)[:, None], "b.h5", keep_going=True, unit_size=10)
    assert result["result"][...] == kept.sum()
    # The trial, each position once, and the samples.
    assert calls[:11] == [0, *range(10)] and len(calls) <= 15 and not failing & set(calls[11:])


def test_a_result_in_the_signals_shape_has_its_axes():
    spectra = xarray.DataArray(np.ones((3, 2)), dims=("x", "energy"), coords={"energy": [1, 4]})
    each = {"less": lambda it: it - 1, "sum": sw.Sum, "at": sw.ArgMax}
    result = here(lambda row: {name: it(row) for name, it in each.items()}, spectra, "out.h5")
    found = result.to_xarray()
    assert found["less"].dims == ("x", "energy") and list(found["energy"]) == [1, 4]
    assert found["sum"].dims == found["at"].dims[:1] == ("energy",)
