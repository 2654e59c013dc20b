"""A user's script, written against the third release. It must run with every later one, so
change nothing in it."""

import numpy as np
import shardwise as sw
import xarray
from numpy.testing import assert_allclose

HERE = {"workers": 0, "quiet": True}
values = np.arange(4 * 3 * 6.0).reshape(4, 3, 6) % 7
coordinates = {"time": xarray.date_range("2011-01-01", periods=4), "lat": [-30, 0, 30]}
array = xarray.DataArray(values, coordinates, ("time", "lat", "lon"), "sst")


def survey(series, gain):
    return {
        "ends": xarray.DataArray(gain * series[[0, -1]], {"end": [0, 1]}),
        "hot": sw.Ragged(np.flatnonzero(series > 4)),
    }


options = {"signal_axes": "time", "select": {"lat": slice(0, 30)}, "setup": lambda: {"gain": 2}}
found = sw.map(survey, array.chunk(lat=1) + 0, "survey.h5", **options, **HERE)
assert found["ends"].dims == ("lat", "lon", "end")
assert_allclose(found["ends"].to_xarray().sel(lat=30, end=0), 2 * values[0, 2])
assert_allclose(np.max(found["ends"]), 12)
assert_allclose(xarray.open_dataset("survey.h5", engine="shardwise").lat, [0, 30])
assert_allclose(sw.map(len, found["hot"], **HERE)["result"], (values[:, 1:] > 4).sum(0))

both = xarray.Dataset({"u": array, "v": array[0].drop_vars("time")})
product = sw.map(lambda it: (it["u"] * it["v"]).sum(), both, signal_axes="time", **HERE)
assert_allclose(product["result"], (values * values[0]).sum(0))

moved = sw.map(lambda it: np.roll(it, 1, 2), array, blocks=2, halo={"lon": 1}, edge=0, **HERE)
assert_allclose(moved["result"][..., 1:], values[..., :-1])


class Along(sw.Process):
    def setup(self, plan):
        self.rows, self.axis = plan.positions(), plan.output("axis")
        self.number = plan.axis("lat") + len(plan.dims())

    def unit_computation(self, unit):
        unit.put(self.axis, np.full(len(unit), self.number))


assert_allclose(Along().run(array, **HERE)["axis"], 4)

for day in (1, 2):
    np.save(f"day_{day}.npy", np.full((1, 8), day))
assert_allclose(np.ravel(sw.run("sum", ["day_2.npy", "day_1.npy"], **HERE)["map"]), [16, 8])

DAYS = {"signal_axes": ("lat", "lon"), **HERE}
parity = np.arange(4) % 2
normal = sw.map(sw.Mean, array, by=parity, **DAYS)["result"]
assert_allclose(normal, [values[0::2].mean(0), values[1::2].mean(0)])
rows = {"normal": sw.aligned(normal, by=parity)}
anomalies = sw.map(lambda day, normal: day - normal, array, kwargs=rows, **DAYS)
assert_allclose(anomalies["result"], values - normal[...][parity])

assert_allclose(sw.run("sum", array, take=parity == 1, **DAYS)["total"], values[1::2].sum(0))
median = sw.run("quantile", array, q=0.5, **DAYS)
assert_allclose(np.squeeze(median["quantile"]), np.median(values, 0))

for length in (2, 4):
    peaks = sw.map(np.max, values[:length], "peaks.h5", update=True, unit_size=3, **HERE)
assert (peaks.reused, peaks.computed) == (6, 6)
assert [(job.state, job.done) for job in sw.status("peaks.h5")] == [("complete", 12)]
followed = sw.run("sum", "day_*.npy", "live.h5", follow=True, idle=0.1, **HERE)
assert_allclose(followed["total"], 3)

gaps = np.ma.masked_equal(values.astype(int), 6)
assert_allclose(sw.map(np.sum, gaps, fill=0, **HERE)["result"], gaps.sum(2))


class Centred(sw.Process):
    def setup(self, plan):
        self.rows, self.earlier = plan.positions(), plan.handed_on("mean")
        self.mean, self.centred = plan.mean("mean", 6), plan.output("centred", 6)

    def unit_computation(self, unit):
        rows = unit.get(self.rows)
        for row in rows:
            unit.add(self.mean, row)
        unit.put(self.centred, rows if self.earlier is None else rows - self.earlier)

    def finish(self, totals):
        if self.earlier is None:
            totals.another_pass().hand_on("mean", totals.get(self.mean))


assert_allclose(Centred().run(values, **HERE)["centred"], values - values.mean((0, 1)), atol=1e-12)
sw.end_workers()
