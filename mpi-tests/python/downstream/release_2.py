"""A user's script, written against the second release. It must run with every later one, so
change nothing in it."""

import numpy as np
import shardwise as sw

frames = np.arange(3 * 4 * 6 * 8, dtype="u2").reshape(3, 4, 6, 8) % 17
np.save("scan_1.npy", frames)
np.save("scan_2.npy", frames[:2])
np.save("dark.npy", np.ones((6, 8)))
FRAMES = {"signal_axes": (-2, -1), "quiet": True}


def survey(frame, dark, dose, gaps):
    frame = (frame - dark) / dose
    return {
        "counts": frame[~gaps].sum(),
        "total": sw.Sum(frame),
        "least": sw.Min(frame),
        "most": sw.Max(frame),
        "dimmest_at": sw.ArgMin(frame.sum()),
        "brightest_at": sw.ArgMax(frame.sum()),
        "spots": sw.Ragged(np.argwhere(frame > 7)),
    }


kwargs = {"dark": sw.side("dark.npy"), "dose": sw.aligned(np.full((3, 4), 2)), "gaps": sw.missing()}
found = sw.map(survey, "scan_1.npy", "survey.h5", kwargs=kwargs, workers=2, **FRAMES)
net = (frames - 1.0) / 2
assert (found.state, found.computed, found.failures) == ("complete", 12, [])
assert np.array_equal(found["counts"], net.sum((2, 3)))
assert np.array_equal(sw.open("survey.h5")["total"][...], net.sum((0, 1)))
assert np.array_equal(found["spots"][1, 2], np.argwhere(net[1, 2] > 7))
assert net.sum((2, 3))[tuple(found["brightest_at"][...])] == net.sum((2, 3)).max()
assert found.to_xarray()["most"].shape == (6, 8)
found["counts"].export("counts.npy")
assert np.array_equal(np.load("counts.npy"), net.sum((2, 3)))


class Scale(sw.Process):
    gain: float = 1.0

    def setup(self, plan):
        self.frames = plan.positions(dtype=float)
        self.scaled = plan.output_like_input("scaled")
        self.total = plan.sum("total")
        self.mean = plan.summary("mean")
        plan.describe(self.scaled).units("counts").axes_like_signal()

    def unit_computation(self, unit):
        unit.put(self.scaled, unit.get(self.frames) * self.gain)
        unit.add(self.total, unit.get(self.frames).sum())

    def finish(self, totals):
        totals.put(self.mean, totals.get(self.total) / totals.done())


assert Scale(gain=2).plan("scan_1.npy", workers=0, **FRAMES).positions == 12
steps = [Scale(gain=2), sw.Step("sum", also="stats")]
each = sw.run("bin", "scan_*.npy", "{}.zarr", factor=2, then=steps, each=True, workers=0)
assert np.array_equal(each["scan_2.npy"]["map"], 2 * frames[:2].sum((2, 3)))
assert float(each["scan_1.npy"]["scale_mean"]) == frames.sum() / 12

try:
    sw.run("sum", "scan_2.npy", "survey.h5")
except sw.RefusedError:
    pass
else:
    raise AssertionError("another job's output was taken")

with sw.Runner(workers=1) as runner:
    assert runner.gather(runner.map(abs, [-1, -2])) == [1, 2]

store = sw.Store.create("part_{}.h5", shape=(4, 2), rows_per_part=2, dtype="float32")
for number in range(2):
    store.part(number).write(np.full((2, 2), number), flag="done")
assert sw.Store.merge(store, check_flag="done")[1:3].tolist() == [[0, 0], [1, 1]]
