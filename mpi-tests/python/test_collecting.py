"""Plain values are stored in Rust, with the bits and the checks that NumPy's way has."""

from collections import OrderedDict
from functools import partial

import h5py
import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal

ROWS = 40
TYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", ">f4"]
REDUCTIONS = [sw.Sum, sw.Min, sw.Max, sw.ArgMin, sw.ArgMax]
NUMBERS = np.arange(ROWS)[:, None]
here = partial(sw.map, workers=0, unit_size=ROWS // 2, quiet=True)


def forms(value):
    return {
        "array": value,
        "turned": value.T,
        "strided": value[0, ::-2],
        "scalar": value[1, 1],
        "no_axes": np.array(value[1, 2]),
        "number": value[0, 0].item(),
        "lists": value.tolist(),
        "tuple": (value[0], list(value[1])),
    }


def all_results(value, rows):
    results = forms(value)
    for name, form in forms(value).items():
        results |= {f"{name}_{marker.__name__}": marker(form) for marker in REDUCTIONS}
    lists = {"rows": value[:rows], "columns": value.T[:rows], "items": value[0, :rows].tolist()}
    return results | {name: sw.Ragged(form) for name, form in lists.items()}


def bits(path):
    with h5py.File(path) as file:
        return {name: (it.dtype, it[()].tobytes()) for name, it in file["results"].items()}


def assert_same_by_both_ways(function, numbers=NUMBERS, **options):
    """Only a plain dict is stored in Rust."""
    result = here(lambda at: function(int(at[0])), numbers, "plain.h5", **options)
    here(lambda at: OrderedDict(function(int(at[0]))), numbers, "other.h5", **options)
    assert bits("plain.h5") == bits("other.h5")
    return result


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_and_form(dtype):
    values = np.random.default_rng(1).uniform(0, 2 if dtype == "?" else 100, (ROWS, 2, 3))
    values = (values // 1 if dtype == "?" else values).astype(dtype)

    def function(at):
        results = all_results(values[at], (at + 1) % 3)
        has_order = dtype != "c8"
        return {k: it for k, it in results.items() if has_order or k[-3:] not in ("Min", "Max")}

    result = assert_same_by_both_ways(function)
    assert_array_equal(result["turned"][...], values.transpose(0, 2, 1))
    assert_array_equal(result["columns"][4], values[4].T[:2])
    if dtype != "c8":
        assert_array_equal(result["lists_Max"][...], values.max(0))
        assert_array_equal(result["array_ArgMin"][..., 0], values.argmin(0))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_odd_floats(dtype, has_gaps):
    rng = np.random.default_rng(2)
    choices = [[0.0, -0.0], [-0.0], [np.nan], [np.nan, 1, 2], [np.inf, -np.inf, *[1] * 9], [0.1, 3]]
    columns = {f"c{n}": rng.choice(it, ROWS).astype(dtype) for n, it in enumerate(choices)}
    numbers = np.ma.MaskedArray(NUMBERS.astype(float), False) if has_gaps else NUMBERS
    if has_gaps:
        numbers = np.ma.hstack([numbers, np.ma.masked_all((ROWS, 1))])
    for name, column in columns.items():

        def function(at, column=column):
            return {"same": column[at]} | {it.__name__: it(column[at]) for it in REDUCTIONS}

        result = assert_same_by_both_ways(function, numbers, overwrite=True)
        if name == "c3":
            assert_array_equal(result["Max"][...], 2 if has_gaps else np.nan)


def test_types_that_change_between_positions():
    later = [1, True, np.float32(0.1), np.uint8(3), 2.5, np.ma.masked, np.float16(2), 2**60, 0.1]

    def function(at):
        value = later[at % len(later)]
        return {"one": value, "two": [value, 1], "sum": sw.Sum(value), "max": sw.Max(value)}

    for dtype in ("f4", "f8"):
        assert_same_by_both_ways(function, dtype=dtype, overwrite=True)


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        (1, 0.5, "cannot hold"),
        (1, 2**63, "cannot hold"),
        (1.0, 2**53 + 1, "cannot hold"),
        (True, 2, "cannot hold"),
        (True, np.uint8(2), "cannot hold"),
        (np.uint8(1), -1, "cannot hold"),
        (np.float32(1), 0.1, "cannot hold"),
        (1, np.timedelta64(1), "only numbers"),
        (np.zeros(8, "u1"), np.datetime64(1, "s"), "only numbers"),
        (np.zeros(2, "u1"), b"ab", "only numbers"),
        (1, None, "is None"),
        (1, [1], "must have shape"),
        ([1, 2], [1, [2]], "different shapes"),
        ([1, 2], 1, "must have shape"),
        (np.zeros((2, 3)), np.zeros((3, 2)), "must have shape"),
        (1, sw.Sum(1), "only numbers"),
        (sw.Sum(1), 1, "must be a sw.Sum"),
        (sw.Max(1), sw.Min(1), "must be a sw.Max"),
        (sw.Sum(1), sw.Sum(2**63 - 1), "does not fit"),
        (sw.Ragged([1]), sw.Ragged(1), "one number"),
        (sw.Ragged([1]), sw.Ragged(np.array(1)), "one number"),
        (sw.Ragged([[1, 2]]), sw.Ragged([[1]]), "rows of shape"),
        (sw.Ragged([1]), sw.Ragged([1] * 200), "pass their limit"),
        (np.ma.array([1], "u4"), np.array([2**32 - 1], "u4"), "marks what is missing"),
        ({"a": 1}, {"b": 1}, "results must be"),
        ({"a": 1}, {"a": 1, "b": 1}, "results must be"),
        ({"a": 1}, 1, "results must be"),
    ],
)
def test_a_later_position_is_checked_as_the_first(usual, odd, words):
    with pytest.raises(sw.HookError, match=words):
        here(lambda at: odd if at[0] == 13 else usual, NUMBERS, "out.h5", ragged_limit=1000)


def test_a_position_that_fails_adds_to_nothing():
    def function(at):
        found = {"sum": sw.Sum(at), "rows": sw.Ragged(at), "where": sw.ArgMax(at[0])}
        return found | {"last": 0.5 if at[0] in (0, 13, ROWS - 1) else 1}

    result = here(function, NUMBERS, "out.h5", keep_going=True, dtype={"last": int})
    kept = [at for at in range(1, ROWS - 1) if at != 13]
    assert_array_equal(result["sum"][...], [sum(kept)])
    assert_array_equal(result["rows"].rows, kept)
    assert_array_equal(result["where"][...], [ROWS - 2])


@pytest.mark.parametrize("limit", [159, 160])
def test_both_ways_share_the_limit_of_ragged_rows(limit):
    def function(at):
        return sw.Ragged(at if at[0] % 2 else range(at[0], at[0] + 1))

    if limit < 8 * ROWS // 2:
        with pytest.raises(sw.HookError, match="position .*pass their limit"):
            here(function, NUMBERS, "out.h5", ragged_limit=limit)
    else:
        result = here(function, NUMBERS, "out.h5", ragged_limit=limit)
        assert_array_equal(result["result"].rows, range(ROWS))
