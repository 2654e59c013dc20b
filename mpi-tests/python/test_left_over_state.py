"""What an earlier call or the interpreter has left behind does not reach the results."""

import functools
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shardwise as sw
import xarray as xr
from numpy.testing import assert_array_equal
from user_scripts import run

NUMBERS = np.arange(40)[:, None]
CALIBRATED = """
import functools, numpy as np
_dark, _gain, cache = None, None, {}

def lazy():
    global _dark
    if _dark is None:
        _dark = np.load("cal.npy")
    return _dark

def lazy_in_hook(row):
    global _gain
    if _gain is None:
        _gain = np.load("cal.npy")
    return _gain[row[0]]

def tabled(path):
    if path not in cache:
        cache[path] = np.load(path)
    return cache[path]

def defaulted(path, memo={}):
    if path not in memo:
        memo[path] = np.load(path)
    return memo[path]

class Detector:
    def __init__(self):
        self._flat = None

    def flat(self):
        if self._flat is None:
            self._flat = np.load("cal.npy")
        return self._flat

class Camera:
    @functools.cached_property
    def gain(self):
        return np.load("cal.npy")

detector, camera = Detector(), Camera()
"""
# How a hook gets the calibration, and how a user puts another in its place.
CACHES = {
    "lazy()": "_dark = mine",
    "tabled('cal.npy')": "cache['cal.npy'] = mine",
    "defaulted('cal.npy')": "defaulted.__defaults__[0]['cal.npy'] = mine",
    "detector.flat()": "detector._flat = mine",
    "camera.gain": "camera.gain = mine",
}
ONES, OTHER = np.ones(40), np.where(np.arange(40) == 23, 2.0, 1.0)


def mapped(hook, workers, **options):
    return sw.map(hook, NUMBERS, "out.h5", workers=workers, unit_size=4, **options)


def notebook(code):
    namespace = {"__name__": "__main__", "mine": OTHER}
    np.save("cal.npy", ONES)
    exec(CALIBRATED + code, namespace)
    return namespace


@pytest.mark.parametrize("is_tried", [False, True])
@pytest.mark.parametrize("getter", CACHES)
def test_a_job_fills_its_caches_itself(getter, is_tried, workers):
    hook = notebook(f"hook = lambda row: {getter}[row[0]]")["hook"]
    if is_tried:
        hook([0])
    assert_array_equal(mapped(hook, workers)["result"], ONES)
    np.save("cal.npy", OTHER)
    with pytest.raises(sw.RefusedError, match=r"cal\.npy, which the hook opens"):
        mapped(hook, workers)
    assert_array_equal(mapped(hook, workers, overwrite=True)["result"], OTHER)
    assert hook([23]) == (1 if is_tried else 2)


@pytest.mark.parametrize("getter", CACHES)
def test_a_cache_counts_if_it_is_set_by_hand(getter, workers):
    namespace = notebook(f"hook = lambda row: {getter}[row[0]]")
    hook = namespace["hook"]
    mapped(hook, workers)
    hook([0])
    assert mapped(hook, workers).computed == 0
    exec(CACHES[getter], namespace)
    with pytest.raises(sw.RefusedError):
        mapped(hook, workers)
    assert_array_equal(mapped(hook, workers, overwrite=True)["result"], OTHER)
    assert hook([23]) == 2


def test_a_hook_that_fills_a_global_before_it_uses_its_frame_is_the_same_after_a_trial(workers):
    namespace = notebook("")
    hook = namespace["lazy_in_hook"]
    mapped(hook, workers)
    hook([0])
    assert mapped(hook, workers).computed == 0
    namespace["_gain"] = OTHER
    with pytest.raises(sw.RefusedError, match="_gain"):
        mapped(hook, workers)
    assert_array_equal(mapped(hook, workers, overwrite=True)["result"], OTHER)


def test_a_cache_stays_filled_for_a_hook_that_only_reads_it(workers):
    code = "lazy(), tabled('cal.npy'); hook = lambda row: (_dark + cache['cal.npy'])[row[0]]"
    assert_array_equal(mapped(notebook(code)["hook"], workers)["result"], 2 * ONES)


def test_what_was_filled_from_a_frame_counts(workers):
    code = """
_first = None
def hook(row):
    global _first
    if _first is None:
        _first = np.ones(len(row))
    return _first[0]
"""
    namespace = notebook(code)
    mapped(namespace["hook"], workers)
    namespace["_first"] = np.full(1, 3.0)
    with pytest.raises(sw.RefusedError, match="global _first"):
        mapped(namespace["hook"], workers)
    assert_array_equal(mapped(namespace["hook"], workers, overwrite=True)["result"], 3 * ONES)


def test_sets_have_one_order_on_all_workers_and_after_a_restart():
    script = """
        names = {f"name {it}" for it in range(200)}
        hook = lambda row: [int(it[5:]) for it in [*names, *{*map(str, names)}]]
        result = sw.map(hook, np.ones((8, 1)), "out.h5", workers=2, unit_size=1)
        print(result.computed, len(np.unique(result["result"][...], axis=0)))
    """
    printed = [run(script, env={"PYTHONHASHSEED": "random"}).stdout for _ in range(2)]
    assert printed == ["8 1\n", "0 1\n"]


def add(row, scratch):
    scratch += row
    return float(scratch.sum())


def append(row, scratch):
    scratch["seen"].append(row[0])
    return sum(scratch["seen"])


def add_column(row, scratch):
    scratch["a"] = scratch["a"] + row[0]
    return float(scratch["a"].sum())


@pytest.mark.parametrize(
    ("hook", "make"),
    [
        (add, lambda: xr.DataArray(np.zeros(1), {"x": ["left"]})),
        (add, lambda: pd.Series(np.zeros(1))),
        (append, lambda: {"seen": []}),
        (add_column, lambda: pd.DataFrame({"a": [0.0], "b": ["text"]})),
        (add_column, lambda: xr.Dataset({"a": ("x", [0.0])})),
    ],
)
def test_containers_in_kwargs_are_scratch_space(hook, make, workers):
    scratch = make()
    assert_array_equal(mapped(hook, workers, kwargs={"scratch": scratch})["result"], range(40))
    assert repr(scratch) == repr(make())


def test_containers_that_are_only_read_cost_no_further_calls():
    calls = []

    def hook(row, **_):
        calls.append(row)
        return 0

    frame = pd.DataFrame({"a": [0.0], "b": ["text"]}, pd.date_range("2020", periods=1))
    mapped(hook, 0)
    plain = len(calls)
    calls.clear()
    kwargs = {"all": [frame, frame["a"], frame.to_xarray(), functools.partial(max)]}
    mapped(hook, 0, kwargs=kwargs, overwrite=True)
    assert len(calls) == plain


def test_compiled_code_is_seeded():
    import numba

    hook, results = numba.njit(lambda row: np.random.rand()), []
    for workers in (0, 2):
        np.random.seed(0)
        results.append(mapped(hook, workers, overwrite=True)["result"][...])
    assert_array_equal(*results)
    assert len(set(results[0])) == 40


def test_an_edit_counts_in_a_module_that_only_the_hook_imports(workers, monkeypatch):
    def hook(row):
        import only_inside

        return only_inside.GAIN

    Path("only_inside.py").write_text("GAIN = 2")
    monkeypatch.syspath_prepend(os.getcwd())
    try:
        mapped(hook, workers)
        Path("only_inside.py").write_text("GAIN = 33")
        with pytest.raises(sw.RefusedError):
            mapped(hook, workers)
        assert_array_equal(mapped(hook, workers, overwrite=True)["result"], 33 * ONES)
    finally:
        sys.modules.pop("only_inside", None)


def test_a_worker_that_is_starting_ignores_an_interrupt(monkeypatch):
    interrupt = f"import os; os.kill(os.getpid(), {signal.SIGINT:d})"
    Path("sitecustomize.py").write_text(interrupt)
    monkeypatch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)
    assert_array_equal(mapped(lambda row: row[0], 1)["result"], range(40))
    with sw.Runner(workers=1) as runner:
        assert runner.submit(abs, -2).result() == 2
