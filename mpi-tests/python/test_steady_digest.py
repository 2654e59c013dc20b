"""An unchanged hook is the same job after a trial call, a restart or an upgrade of shardwise."""

import sys
from unittest import mock

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from stored import HOOKS_ARCHIVE, hooks, unpack
from user_scripts import run

SCRIPT = """
import enum, functools, numba, pydantic, pyFAI, scipy.sparse, scipy.spatial, xarray
from numba.experimental import jitclass
from pyFAI.integrator.azimuthal import AzimuthalIntegrator

result = started = time.time()
points = np.random.default_rng(0).random((100, 2))
tree, mesh = scipy.spatial.KDTree(points), scipy.spatial.Delaunay(points)
sparse = scipy.sparse.csr_array((np.ones(2), [1, 0], [0, 2]))
if not os.path.exists("gain.nc"):
    xarray.Dataset({"gain": ("x", points[0])}, {"x": [1, 2]}).to_netcdf("gain.nc")
lazy = xarray.open_dataset("gain.nc")
known, unknown = (
    AzimuthalIntegrator(0.1, detector=it, wavelength=1e-10)
    for it in ("Pilatus100k", pyFAI.detectors.Detector(1e-4, 1e-4))
)
integrate = lambda it: it.integrate1d(np.ones((195, 487)), 2, method="numpy").intensity
masked, long = np.ma.masked_less([1, 2], 2), np.arange(4).astype(np.longdouble)
typed = np.vectorize(lambda x: x, otypes=[float])
compiled = numba.njit(lambda x: x)

class Settings(pydantic.BaseModel):
    gain: float
    offset: float
    names: set[str] = {"a", "b", "c"}

    @pydantic.field_validator("gain")
    def positive(cls, gain):
        return abs(gain)

settings = Settings(gain=2, offset=1)

@jitclass([("gain", numba.float64)])
class Scale:
    def __init__(self, gain):
        self.gain = gain

scale = Scale(2.0)
dispatched = functools.singledispatch(lambda x: 0)
dispatched.register(np.ndarray, lambda x: 1)

class Side(enum.Flag):
    LEFT, RIGHT, TOP = 1, 2, 4

class Node:
    def __init__(self, name):
        self.name, self.graph = name, graph

    def __hash__(self):
        return hash(self.name)

graph = set()
graph.update(map(Node, "abcdef"))

class Names(set):
    pass

names, label = Names("abcdef"), {"made by": repr(object())}

class Model:
    def __init__(self):
        self._table = None
        self._cache, self.grid = {}, None

    @functools.cached_property
    def kernel(self):
        return np.ones(3)

    @property
    def axis(self):
        if self.grid is None:
            self.grid = np.arange(3)
        return self.grid

    def table(self):
        if self._table is None:
            self._table = np.ones(3)
        return self._table

    def __call__(self, row):
        if len(row) not in self._cache:
            self._cache[len(row)] = self.kernel + self.axis + self.table()
        return self._cache[len(row)]

model, CACHE, _loaded = Model(), {}, None

def loaded():
    global _loaded
    if _loaded is None:
        _loaded = np.ones(3)
    return _loaded

_flat = None

def flattened(row):
    global _flat
    if _flat is None:
        _flat = np.ones(row.shape)
    return row / _flat

def remembering(row, memo={}):
    if len(row) not in CACHE:
        CACHE[len(row)] = memo.setdefault(len(row), loaded())
    return CACHE[len(row)]

hooks = {
    "tree": lambda row: {"result": tree.query(row[:2])[0], "started": len("not yet started")},
    "mesh": lambda row: mesh.find_simplex(row[:2]) + mesh.transform[0, 0, 0],
    "sparse": lambda row: sparse.has_sorted_indices,
    "lazy": lambda row: lazy.gain.values + lazy.gain.sel(x=1).item(),
    "known": lambda row: integrate(known),
    "unknown": lambda row: integrate(unknown),
    "numpy": lambda row: masked.filled()[1] + masked.fill_value + float(long[1]) + typed(row),
    "numba": lambda row: compiled(1) + scale.gain + Scale(1.0).gain,
    "pydantic": lambda row: settings.gain + Settings(gain=1, offset=0).gain,
    "dispatched": lambda row: dispatched(row),
    "sets": lambda row: len(graph) + len(names) + len(label) + (~Side.LEFT | Side.TOP).value,
    "model": model,
    "flattened": flattened,
    "remembering": remembering,
}
for name, hook in hooks.items():
    for _ in range(2):
        try:
            result = sw.map(hook, np.ones((1, 3)), f"{name}.h5", workers=0, quiet=True)
            print(name, result.computed)
        except sw.RefusedError as error:
            print(name, error)
"""


def test_a_trial_call_and_a_restart_change_nothing():
    first, second = (run(SCRIPT, env={"PYTHONHASHSEED": seed}) for seed in "12")
    names = [line.split()[0] for line in first.stdout.splitlines()[::2]]
    assert len(names) == 14
    assert first.stdout == "".join(f"{name} 1\n{name} 0\n" for name in names)
    assert second.stdout == "".join(f"{name} 0\n{name} 0\n" for name in names)
    assert "cannot notice" not in first.stderr


class Hostile:
    def __getattribute__(self, name):
        raise RuntimeError(name)


class Endless:
    def __reduce__(self):
        return Endless, (Endless(),)


class Homeless:
    __module__ = None


class Malformed:
    def __reduce__(self):
        return 3


@pytest.mark.parametrize("kind", [Hostile, Endless, Homeless, Malformed, mock.MagicMock])
def test_no_object_crashes_it(kind):
    value = kind()
    for computed in [2, 0]:
        result = sw.map(lambda _: value is None, np.ones((2, 2)), "out.h5", workers=0)
        assert result.computed == computed


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the digest is of Python's bytecode")
@pytest.mark.parametrize("state", ["half", "whole", "merged"])
def test_the_jobs_of_the_last_release_are_taken_up(state):
    unpack(state, HOOKS_ARCHIVE)
    for name, call in hooks.calls().items():
        pending = sw.open(f"{name}.h5").pending
        assert (0 < pending < 6) if state == "half" else pending == 0
        with pytest.raises(sw.RefusedError):
            hooks.calls(gain=3)[name](f"{name}.h5")
        resumed = call(f"{name}.h5")
        assert resumed.computed == pending
        assert_array_equal(resumed["result"], call(f"new-{name}.h5")["result"])
