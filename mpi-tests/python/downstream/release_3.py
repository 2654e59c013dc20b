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
