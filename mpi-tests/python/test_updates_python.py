"""`update=True` gives what a fresh run does, and computes only what it must."""

import copy
import gc
import os
import pickle
import random
from pathlib import Path

import dask.array
import numpy as np
import pytest
import shardwise as sw
import xarray
from numpy.testing import assert_array_equal
from user_scripts import assert_same_bits, save

EACH = 4
QUICK = {"workers": 0, "threads": 1, "unit_size": 2, "quiet": True}
# How many files are computed when a fourth is appended, and when the first is then removed.
VALUES, PLACE, EXTENT = [1, 0], [1, 3], [4, 3]


def part(number, *signal):
    return np.random.default_rng(number).integers(1, 99, (EACH, *(signal or [3]))).astype(float)


def run_seeded(process, input, output="out.h5", **options):
    np.random.seed(0)
    random.seed(0)
    return sw.run(process, input, output, **QUICK | {"update": True} | options)


def updated(process, input, **options):
    """Its results are those of a fresh run."""
    result = run_seeded(process, input, **options)
    fresh = run_seeded(process, input, None, **options, update=False)
    assert_same_bits(values_of(result), values_of(fresh))
    return result


def values_of(result):
    return {name: np.asarray(getattr(it, "rows", it)) for name, it in result.items()}


def files_computed(process, signal=(3,), dtype=float, **options):
    def share(run=updated):
        result = run(process, "part_*.h5", join="concat", **options)
        return result.computed / result.positions

    def add(number):
        save(part(number, *signal).astype(dtype), f"part_{number}.h5", chunks=(2, *signal))

    for number in (1, 2, 3):
        add(number)
    assert share(run_seeded) == 1
    add(4)
    appended = share() * 4
    os.remove("part_1.h5")
    return [appended, share() * 3]


class Looking(sw.Process):
    """Adds to its input what it has learned in `setup`, and in the hook."""

    in_setup: str = "0"
    in_hook: str = "0"
    has_blocks: bool = False

    def setup(self, plan):
        self.input = plan.blocks((2, 3)) if self.has_blocks else plan.positions()
        self.learned = eval(self.in_setup, {"plan": plan, "input": self.input})
        self.data = plan.output_like_input("data")

    def unit_computation(self, unit):
        names = {"input": self.input, "unit": unit, "np": np, "random": random, "copy": copy}
        unit.put(self.data, unit.get(self.input) + self.learned + eval(self.in_hook, names))

    def finish(self, totals):
        assert len(self.input.shape) == 2


@pytest.mark.parametrize(
    ("look", "expected"),
    [
        ({"in_hook": "input.signal_len + input.stored_indices(-1)[1]"}, VALUES),
        ({"in_setup": "plan.glance(lambda: len(input.shape)) + len(plan.dims())"}, VALUES),
        ({"in_hook": "unit.coordinates(0)[0]"}, PLACE),
        ({"in_hook": "unit.flat_index(0)"}, PLACE),
        ({"in_hook": "np.random.random()"}, PLACE),
        ({"in_hook": "random.random()"}, PLACE),
        ({"in_setup": "plan.first_measurement()"}, PLACE),
        ({"in_setup": "plan.reference_measurement()"}, PLACE),
        ({"in_setup": "input.shape[0]"}, EXTENT),
        ({"in_hook": "input.position_shape[0]"}, EXTENT),
        ({"in_hook": "sum(input.stored_indices(0))"}, EXTENT),
        ({"in_hook": "copy.deepcopy(input).shape[0]"}, EXTENT),
        ({"has_blocks": True, "in_hook": "unit.block().interior[0].stop"}, VALUES),
        ({"has_blocks": True, "in_hook": "unit.block().offset[0]"}, PLACE),
        ({"has_blocks": True, "in_hook": "unit.block().array_shape[0]"}, EXTENT),
    ],
    ids=str,
)
def test_units_stand_for_as_long_as_what_a_process_has_seen(look, expected):
    size = None if "has_blocks" in look else 2
    assert files_computed(Looking(**look), unit_size=size) == expected


def survey(row):
    return {
        "top": row.max(),
        "sum": sw.Sum(row),
        "mean": sw.Mean(row),
        "big": sw.Ragged(row[row > 50]),
    }


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (survey, {"workers": 1}, VALUES),
        (lambda rows: rows.sum(1), {"batch": True, "then": [np.negative, "sum"]}, VALUES),
        (lambda block: 2 * block, {"blocks": (2, 3), "unit_size": None}, VALUES),
        (lambda row: sw.ArgMax(row), {}, PLACE),
        (np.negative, {"then": lambda row: row + np.random.random()}, PLACE),
    ],
    ids=["results", "chain", "blocks", "location", "random"],
)
def test_a_function_keeps_its_units(function, options, expected):
    assert files_computed(function, **options) == expected


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("copy", {}),
        ("sum", {}),
        ("stats", {"dtype": "u2"}),
        ("histogram", {"bins": 9, "range": (0, 99)}),
        ("bin", {"factor": 2}),
        ("masks", {"masks": "flat.npy"}),
        ("com", {}),
        ("radial", {}),
        ("flat-field", {"flats": "flat.npy"}),
        ("snip", {}),
        ("xrf-roi", {"roi": "low=3:9"}),
    ],
)
def test_a_built_in_keeps_its_units(name, options):
    np.save("flat.npy", np.full((32, 32), 7.0))
    assert files_computed(name, (32, 32), signal_axes=(1, 2), **options) == VALUES


def peaks(row):
    return {"top": row.max(), "big": sw.Ragged(row[row > 50])}


def labelled(values):
    times = xarray.date_range("2001-01-01", periods=len(values))
    return xarray.DataArray(values, {"time": times}, ("time", "x"))


def lazy(values):
    return dask.array.from_array(values, (2, 3)) + 0


def in_netcdf(values):
    # An array is copied while an older file of its name is still open.
    gc.collect()
    for start in range(0, len(values), EACH):
        labelled(values)[start : start + EACH].to_dataset(name="v").to_netcdf("new.nc")
        os.replace("new.nc", f"{start:02}.nc")
    return xarray.open_mfdataset("[0-9]*.nc").v


def listed(values):
    starts = range(0, len(values), EACH)
    return [save(values[it : it + EACH], f"{99 - it}.h5", chunks=(2, 3)) for it in starts]


@pytest.mark.parametrize(
    "given",
    [
        np.array,
        labelled,
        lazy,
        lambda it: labelled(lazy(it)),
        in_netcdf,
        lambda it: in_netcdf(it) * 1,
        listed,
    ],
    ids=["numpy", "xarray", "dask", "xarray-dask", "netcdf", "netcdf-computed", "list"],
)
def test_a_cell_computes_only_what_has_changed(given):
    options = {"join": "concat"} if given is listed else {}

    def computed(function=peaks):
        result = updated(function, given(values), **options)
        assert_array_equal(result["top"], values.max(1))
        return result.computed

    values = np.concatenate([part(1), part(2)])
    assert [computed(), computed()] == [8, 0]
    values[5, 1] += 1
    assert computed() == 2
    values = np.concatenate([values, part(3)])
    assert sw.plan(peaks, given(values), "out.h5", **QUICK, **options, update=True).pending == 4
    assert [computed(), computed(lambda row: {"top": row.max()})] == [4, 12]


def test_a_change_of_another_array_touches_its_units():
    values, gains, mask = part(1), np.ones(EACH), np.ones(EACH, bool)

    def computed(dark=0):
        given = {"gain": sw.aligned(gains), "dark": sw.side(np.full(3, dark))}
        scaled = lambda row, gain, dark: (row - dark) * gain  # noqa: E731
        return updated(scaled, values, kwargs=given, mask=mask).computed

    assert computed() == 4
    gains[3] = 2
    assert computed() == 2
    mask[0] = False
    assert [computed(), computed(dark=1)] == [1, 3]


def test_other_rows_of_a_ragged_input_are_noticed():
    values = part(1)
    for _ in range(2):
        found = sw.map(lambda row: sw.Ragged(row[:2]), values, "rows.h5", **QUICK, update=True)
        assert_array_equal(updated(np.sum, found["result"])["result"], values[:, :2].sum(1))
        values[1, 0] += 1


@pytest.mark.parametrize("merge", ["both", "none"])
@pytest.mark.parametrize("is_longer", [False, True])
def test_an_old_result_never_reads_new_values(merge, is_longer):
    def run():
        options = {**QUICK, "update": True, "merge": merge}
        return sw.map(survey, "part_*.h5", "out.h5", **options), sw.map(
            survey, "part_*.h5", "of_{}.h5", each=True, **options
        )

    save(part(1), "part_1.h5")
    old, each = run()
    assert run()[0].computed == 0 and old["top"][...].max() == part(1).max()
    pickled = pickle.dumps(old)
    save(part(2), "part_2.h5" if is_longer else "part_1.h5")
    run()
    unread = [pickle.loads(pickled), old, *([] if is_longer else each.values())]
    for result in unread:
        with pytest.raises(sw.RefusedError, match="since it was opened"):
            result["sum"][...]
        with pytest.raises(sw.RefusedError, match="since it was opened"):
            sw.run("sum", result["top"])


def test_each_input_is_updated_by_itself():
    def computed():
        results = sw.map(np.sum, "part_*.h5", "of_{}.h5", **QUICK, each=True, update=True)
        return [it.computed for it in results.values()]

    save(part(1), "part_1.h5")
    save(values := part(2), "part_2.h5")
    assert computed() == [4, 4]
    values[0] += 1
    save(values, "part_2.h5")
    assert computed() == [0, 2]
    assert_array_equal(sw.open("of_part_2.h5")["result"], values.sum(1))


def test_no_file_is_replaced_that_is_read_or_is_not_an_output():
    first = updated(np.negative, part(1))
    before = Path("out.h5").read_bytes()
    with pytest.raises(sw.RefusedError, match="an array of the job is read from"):
        sw.map(np.negative, first["result"].to_xarray(chunks={}) + 1, "out.h5", update=True)
    assert Path("out.h5").read_bytes() == before
    with pytest.raises(sw.RefusedError):
        sw.map(np.negative, part(1), save(part(2), "other.h5"), **QUICK, update=True)
    with pytest.raises(sw.UsageError, match="update"):
        sw.map(np.negative, part(1), **QUICK, update=True)
