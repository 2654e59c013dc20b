"""An input with missing values and named axes goes through two or three jobs, drawn at random.

Every way of handing a result on must give the values, validity and coordinates that xarray and
masked NumPy arrays do. SHARDWISE_COMBINATIONS sets the number of seeds.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import shardwise as sw
import xarray
from combinations import seeds

SHAPE = (7, 8, 8)
# The type and the attributes of each kind of input, and the stored value that is missing.
KINDS = {
    "bytes": ("u1", {}, None),
    "counts": ("i2", {"_FillValue": -9}, -9),
    "packed": ("i2", {"_FillValue": -9, "scale_factor": 0.25, "add_offset": 10.0}, -9),
    "floats": ("f4", {"_FillValue": 1e20}, 1e20),
    "invalid": ("u2", {}, 3),
}


@dataclass
class Expected:
    """Floats with NaN where a value is missing, and the times at which anything was computed."""

    values: xarray.DataArray
    done: np.ndarray

    def where_done(self, values):
        return values.where(xarray.DataArray(self.done, dims="time"))


def draw_input(rng):
    """Saves it, and returns its name, the options of the first job, and what that job sees."""
    kind = rng.choice(list(KINDS))
    dtype, attributes, missing = KINDS[kind]
    stored = rng.choice([0, 1, 2, 77, 254, 255], SHAPE).astype(dtype)
    is_valid = np.ones(SHAPE, bool) if missing is None else rng.random(SHAPE) > 0.1
    stored[~is_valid] = missing or 0
    coordinates = {
        "time": ("time", 10.0 * np.arange(7), {"units": "s"}),
        "y": rng.random(8).cumsum(),
        "lat": (("y", "x"), rng.random(SHAPE[1:])),
    }
    array = xarray.DataArray(stored, coordinates, ("time", "y", "x"), "v", attributes)
    name = rng.choice(["in.nc", "in.zarr"])
    array.to_netcdf(name) if name == "in.nc" else array.to_zarr(name, consolidated=False)

    options, done = {"invalid": 3} if kind == "invalid" else {}, np.ones(7, bool)
    if rng.random() < 0.5:
        options["signal_mask"] = rng.random(SHAPE[1:]) > 0.1
        is_valid &= options["signal_mask"]
    if rng.random() < 0.6:
        options["mask"] = done = (rng.random(7) > 0.3) | (np.arange(7) == 2)
    times, rows = [np.s_[:], np.s_[1:], np.s_[::-2]], [np.s_[:], np.s_[::-1], np.s_[2:6]]
    options["select"] = (times[rng.integers(3)], rows[rng.integers(3)])
    physical = stored * attributes.get("scale_factor", 1.0) + attributes.get("add_offset", 0.0)
    values = array.copy(data=np.where(is_valid, physical, np.nan)).drop_attrs(deep=False)
    seen = Expected(values[options["select"]], done[options["select"][0]])
    return f"{name}::/v", options, replace(seen, values=seen.where_done(seen.values))


def as_it_is(frame, fails):
    if fails:
        raise ValueError("a bad frame")
    return {"data": frame}


def halved(frame):
    return {"data": frame / 2}


def draw_step(rng, given, failing):
    """A step on frames: the process, its options, and what it makes of `given`."""
    if failing is not None:
        fails, selected = failing
        after = replace(given, done=given.done & ~fails[selected])
        options = {"kwargs": {"fails": sw.aligned(fails)}}
        return as_it_is, options, replace(after, values=after.where_done(given.values))
    match rng.choice(["copy", "bin", "halved"]):
        case "bin":
            binned = given.values.coarsen(y=2, x=2).reduce(np.sum)
            return "bin", {"factor": 2}, replace(given, values=binned)
        case "halved":
            return halved, {}, replace(given, values=given.values / 2)
    return "copy", {}, given


def draw_last_step(rng, given, may_turn):
    """The process, its signal axes, and its results."""
    values = given.values
    if rng.random() < 0.3:
        return "sum", (1, 2), {"map": given.where_done(values.sum(["y", "x"]))}
    axes, over = ((0,), ["y", "x"]) if may_turn and rng.random() < 0.5 else ((1, 2), ["time"])
    masked = np.ma.masked_invalid(values.values)
    numbers = tuple(values.get_axis_num(over))
    results = {name: getattr(values, name)(over) for name in ["mean", "min", "max"]}
    np.testing.assert_allclose(results["mean"], masked.mean(numbers).filled(np.nan))
    return "stats", axes, results


def start(process, source, output, **options):
    options |= {"keep_going": True, "quiet": True}
    if isinstance(process, str):
        return sw.run(process, source, output, workers=0, **options)
    return sw.map(process, source, output, workers=0, **options)


def assert_gives(result, expected):
    found = result.to_xarray()
    for name, values in expected.items():
        xarray.testing.assert_allclose(found[name].astype(float), values)


@pytest.mark.filterwarnings("ignore:All-NaN", "ignore:Mean of empty")
@pytest.mark.parametrize("seed", seeds(range(24)))
def test_every_way_of_handing_on_gives_the_same(seed):
    rng = np.random.default_rng(seed)
    source, first_options, given = draw_input(rng)
    fails = (rng.random(7) < 0.3) & (np.arange(7) != 2)
    failing = (fails, first_options["select"][0]) if rng.random() < 0.4 else None
    steps = [draw_step(rng, given, failing)]
    if rng.random() < 0.5:
        steps.append(draw_step(rng, steps[0][2], None))
    # A failed position stops a chain at the end of its stage.
    last, axes, expected = draw_last_step(rng, steps[-1][2], may_turn=failing is None)
    first_options |= {"signal_axes": (1, 2)}

    later = [sw.Step(process, **options) for process, options, _ in steps[1:]]
    later.append(sw.Step(last, signal_axes=axes))
    process, options, _ = steps[0]
    assert_gives(
        start(process, source, "chain.h5", then=later, **first_options, **options), expected
    )

    for way in ["h5", "zarr", "python"]:
        taken, shared = source, first_options
        for number, (process, options, made) in enumerate(steps):
            output = f"{way}_{number}.{'zarr' if way == 'zarr' else 'h5'}"
            result = start(process, taken, output, **shared, **options)
            assert_gives(result, {"data": made.values})
            taken = result["data"] if way == "python" else f"{output}::/results/data"
            shared = {"signal_axes": (1, 2)}
        assert_gives(start(last, taken, f"{way}.h5", signal_axes=axes), expected)
