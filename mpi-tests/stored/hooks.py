"""The Python jobs that releases have stored, on Python 3.11. An edit would make them other jobs."""

CELL = """
import dataclasses, enum, functools, os, re, threading
import numpy as np
import shardwise as sw

GAIN = {gain}
TABLE, NAMES, PATTERN = np.arange(12.0).reshape(3, 4).T, set("abc"), re.compile("a")
LONG, LOCK, CACHE, __private = list(range(100)), threading.Lock(), dict(), "at: 0x1"

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Model:
    slope: float

    @functools.cached_property
    def twice(self):
        return self.slope * 2

MODEL, MASKED = Model(3), np.ma.masked_less([1, 2], 2)

@functools.lru_cache
def cached(x, power=2, *, more=1):
    if x in CACHE:
        CACHE[x] = getattr(MODEL, x)
    return x**power + more

def checked(rows):
    if np.max(rows) > 7 and os.path.exists("stop"):
        raise ValueError("half done")
    return rows

def scaled(row, by):
    return row * by * GAIN

def make(offset):
    def hook(row, at, centre, dark):
        used = [TABLE, NAMES, PATTERN, LONG, LOCK, Mode.FAST, MASKED, __private, named]
        more = len(used) + cached(2) + MODEL.slope - offset - centre - dark[0]
        return (checked(row)[at[0]] + more) * GAIN
    return hook

named = functools.update_wrapper(functools.partial(scaled, by=2), scaled)

class Scale(sw.Process):
    by: float = 2
    at: list = None

    def setup(self, plan):
        self.rows, self.result = plan.positions(), plan.output("result")

    def unit_computation(self, unit):
        unit.put(self.result, checked(unit.get(self.rows))[:, self.at[0]] * self.by * GAIN)

kwargs = dict(at=[0, 1], centre=np.float64(1.5), dark=np.ones(2))
common = dict(workers=0, unit_size=2, threads=1, checkpoint_interval=0, quiet=True)
calls = dict(
    function=functools.partial(sw.map, make(1), "in.npy", kwargs=kwargs, **common),
    process=functools.partial(Scale(by=3, at=[1]).run, "in.npy", **common),
)
"""

MASKED_CELL = """
import functools, os
import numpy as np
import shardwise as sw

def total(row):
    if np.nanmax(row) > 7 and os.path.exists("stop"):
        raise ValueError("half done")
    return np.nansum(row) * {gain}

values = np.load("in.npy")
arrays = dict(
    floats=np.ma.masked_equal(values, 3),
    integers=np.ma.masked_equal(values.astype("i2"), 3),
)
common = dict(workers=0, unit_size=2, threads=1, checkpoint_interval=0, quiet=True)
calls = dict((name, functools.partial(sw.map, total, it, **common)) for name, it in arrays.items())
"""

FORMAT_3_CELL = """
import functools, os
import numpy as np, xarray
import shardwise as sw

GAIN = {gain}

def checked(rows):
    if np.max(rows) > 7 and os.path.exists("stop"):
        raise ValueError("half done")
    return rows

def scaled(row):
    return checked(row) * GAIN

def survey(row, offset):
    return dict(
        scaled=xarray.DataArray(scaled(row) + offset, dict(end=[0, 1])),
        large=sw.Ragged(row[row > 2]),
        mean=sw.Mean(row),
    )

class Centred(sw.Process):
    def setup(self, plan):
        self.rows, self.mean = plan.positions(), plan.handed_on("mean")
        self.result, self.total = plan.output("result", 2), plan.sum("total", 2)

    def unit_computation(self, unit):
        rows = unit.get(self.rows)
        unit.add(self.total, rows.sum(0))
        unit.put(self.result, rows if self.mean is None else GAIN * (checked(rows) - self.mean))

    def finish(self, totals):
        if self.mean is None:
            totals.another_pass().hand_on("mean", totals.get(self.total) / totals.done())

values = np.load("in.npy")
days = xarray.date_range("2011-01-29", periods=len(values))
array = xarray.DataArray(values, dict(time=days), ("time", "x"), "sst")
lazy = array.chunk(time=2) + 0
common = dict(workers=0, unit_size=2, threads=1, checkpoint_interval=0, quiet=True)
labelled = dict(by="time.month", setup=lambda: dict(offset=1), update=True)
calls = dict(
    labelled=functools.partial(sw.map, survey, array, **labelled, **common),
    lazy=functools.partial(sw.map, scaled, lazy, update=True, **common),
    passes=functools.partial(Centred().run, "in.npy", **common),
)
"""


def calls(gain=2, cell=CELL):
    namespace = {"__name__": "__main__"}
    exec(cell.format(gain=gain), namespace)
    return namespace["calls"]
