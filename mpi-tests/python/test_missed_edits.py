"""Edits that only the digest can see, since the hook gives the same wherever it is tried."""

import functools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal

IMPORTS = "import functools, importlib, sys, weakref\nimport numpy as np\n"
# Each is a cell, and the module `own`, in which 17 is then edited. `used` is never called.
EDITS = {
    "a named partial": (
        "used = functools.update_wrapper(functools.partial(max, 17), max)",
        "",
    ),
    "a numba signature": (
        "import numba\nused = numba.njit('f4(f4)' if 17 == 10 + 7 else 'f8(f8)')(lambda x: x)",
        "",
    ),
    "numba's locals": (
        "import numba\nkind = numba.float32 if 17 == 10 + 7 else numba.float64\n"
        "used = numba.njit(locals={'x': kind})(lambda x: x)",
        "",
    ),
    "a jitclass": (
        "import numba.experimental\n@numba.experimental.jitclass([])\n"
        "class used:\n def __init__(self): pass\n def gain(self): return 17",
        "",
    ),
    "a ufunc of a function": ("used = np.frompyfunc(lambda x: x * 17, 1, 1)", ""),
    "a case of singledispatch": (
        "used = functools.singledispatch(lambda x: 0)\nused.register(int, lambda x: 17)",
        "",
    ),
    "getattr": ("import own\nused = lambda k: getattr(own, f'fit_{k}')", "fit_a = lambda: 17"),
    "getattr of any name": ("import own\nused = lambda k: getattr(own, k)", "gain = 17"),
    "getattr elsewhere": (
        "import own\nget = lambda m, k: getattr(m, 'gain%d' % k)\nused = lambda: get(own, 1)",
        "gain1 = 17",
    ),
    "vars": ("import own\nused = lambda: list(vars(own).values())", "gain = 17"),
    "globals": ("gain_a = 17\nused = lambda k: globals()['gain_' + k]", ""),
    "sys.modules": (
        "a_gain = 17\nused = lambda k: getattr(sys.modules[__name__], k + '_gain')",
        "",
    ),
    "import_module": ("used = lambda: importlib.import_module('own').gain", "gain = 17"),
    "eval": ("gain = 17\nused = lambda: eval('gain')", ""),
    "numexpr": ("import numexpr\ngain = 17\nused = lambda x: numexpr.evaluate('x * gain')", ""),
    "a built expression": ("gain = 17\nused = lambda e, n: e.evaluate(f'sin({n} * gain)')", ""),
    "a query": ("least = 17\nused = lambda table: table.query('a > @least')", ""),
    "a private global": ("__gain = 17\nused = lambda: __gain", ""),
    "a private attribute": ("import own\nused = lambda: own.__gain__", "__gain__ = 17"),
    "an array's attribute": (
        "class Dark(np.ndarray): pass\nused = np.ones(2).view(Dark)\nused.time = 17",
        "",
    ),
    "a fill value": ("used = np.ma.array([1], fill_value=17)", ""),
    "a slice": ("used = lambda x: x[1:, :17]", ""),
    "a view": ("used = {'gain': 17}.values()", ""),
    "a memoryview": ("used = memoryview(bytes([17]))", ""),
    "a weak reference": ("kept = {17}\nused = weakref.ref(kept)", ""),
    "a long list": ("used = [*range(100, 200), 17]", ""),
    "a long double": ("used = np.longdouble(1) + np.longdouble(17) / 2**62", ""),
    "a made class": (
        "import dataclasses\nused = dataclasses.make_dataclass('A', [('gain', int, 17)])",
        "",
    ),
    "an object that refuses a copy": (
        "class A:\n def __reduce__(self): raise TypeError\nused = A()\nused.gain = 17",
        "",
    ),
    "the end of a long chain": ("used = 17\nfor _ in range(5000): used = [used]", ""),
    "an assigned cached_property": (
        "class A:\n gain = functools.cached_property(lambda _: 1)\nused = A()\nused.gain = 17",
        "",
    ),
    "an assigned lazy attribute": (
        "class A:\n _gain = None\n def set(self, gain): self._gain = gain\n def get(self):\n"
        "  if self._gain is None: self._gain = 1\n  return self._gain\nused = A()\nused.set(17)",
        "",
    ),
    "a table that is only named like a cache": (
        "cache = {'a': 17}\nused = lambda k: cache[k] if k in cache else 0",
        "",
    ),
    "a default that the hook fills in": (
        "gain = 17\ndef used():\n global gain\n if gain is None: gain = 1\n return gain",
        "",
    ),
    "a detector's mask": (
        "import pyFAI\nused = pyFAI.detector_factory('Pilatus100k')\n"
        "used.mask = np.eye(*used.shape, 17)",
        "",
    ),
    "a tree's points": ("import scipy.spatial\nused = scipy.spatial.KDTree([[17.0], [1]])", ""),
    "a model's field": (
        "import pydantic\nclass used(pydantic.BaseModel):\n gain: int = pydantic.Field(1, lt=17)",
        "",
    ),
}
DATA = np.ones((2, 3))


def computed(hook, **options):
    return sw.map(hook, DATA, "out.h5", workers=0, **options).computed


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_refused(edit, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def computed_with(number):
        cell, module = (it.replace("17", number) for it in EDITS[edit])
        Path("own.py").write_text(module)
        sys.modules.pop("own", None)
        namespace = {"__name__": "__main__"}
        exec(f"{IMPORTS}{cell}\nhook = lambda row: used if row is None else 0", namespace)
        return computed(namespace["hook"])

    assert [computed_with("17"), computed_with("17")] == [2, 0]
    with pytest.raises(sw.RefusedError):
        computed_with("18")


def test_a_cached_value_that_is_out_of_date_is_another_job():
    class Filter:
        width = 1
        kernel = functools.cached_property(lambda self: np.ones(self.width))

    stale, fresh = Filter(), Filter()
    assert len(stale.kernel) == 1
    stale.width = fresh.width = 2
    computed(lambda row, used: 0, kwargs={"used": stale})
    assert len(stale.kernel) == 1
    with pytest.raises(sw.RefusedError):
        computed(lambda row, used: 0, kwargs={"used": fresh})


@pytest.mark.parametrize(
    ("first", "second"),
    [((0, 1), [0, 1]), (0.5, np.float32(0.5)), ((np.int8(1),), (np.int16(1),))],
)
def test_an_arguments_type_counts(first, second):
    computed(lambda row, at: 0, kwargs={"at": first})
    with pytest.raises(sw.RefusedError, match="the type of at"):
        computed(lambda row, at: 0, kwargs={"at": second})


def test_numpys_numbers_are_in_the_provenance():
    kwargs = {"centre": np.float64(131.5), "at": (np.int64(3), 4), "on": np.True_}
    shown = sw.map(lambda row, **_: 0, DATA, "out.h5", kwargs=kwargs, workers=0).parameters
    assert [shown[name] for name in kwargs] == [131.5, [3, 4], True]


def test_stored_arrays_count_as_they_are_now(capfd):
    import xarray

    store = sw.Store.create("part_{}.h5", shape=(4, 2), rows_per_part=2, dtype="float32")
    first = sw.map(np.sum, DATA, "first.h5", workers=0)["result"]

    def lazy(gain):
        xarray.DataArray(np.ones(2) * gain).to_netcdf(f"{gain}.nc")
        os.replace(f"{gain}.nc", "gain.nc")
        return xarray.open_dataarray("gain.nc")

    def written():
        store.part(1).write(np.ones((2, 2)))
        return store

    def redone():
        return sw.map(np.max, DATA, "first.h5", workers=0, overwrite=True)["result"]

    def reopened():
        # While the old file is open, newer versions of xarray go on reading that.
        opened.close()
        return lazy(2)

    opened = lazy(1)
    for value, edited in [(store, written), (first, redone), (opened, reopened)]:
        runs = [
            computed(lambda row, used: 0, kwargs={"used": value}, overwrite=it)
            for it in (True, False)
        ]
        assert runs == [2, 0]
        with pytest.raises(sw.RefusedError, match="parameter 'used' has changed"):
            computed(lambda row, used: 0, kwargs={"used": edited()})
    assert "cannot notice" not in capfd.readouterr().err


@pytest.mark.parametrize("folder", [".", "/dev/shm"])
def test_an_edit_through_a_memory_map_is_refused(folder):
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".npy") as file:
        mapped = np.lib.format.open_memmap(file.name, "w+", "f8", (200, 64, 64))
        mapped[...] = 1
        assert_array_equal(sw.run("sum", mapped, "out.h5")["total"], mapped.sum((0, 1)))
        assert sw.run("sum", mapped, "out.h5").computed == 0
        mapped[101, 40] *= 2
        with pytest.raises(sw.RefusedError):
            sw.run("sum", mapped, "out.h5")
