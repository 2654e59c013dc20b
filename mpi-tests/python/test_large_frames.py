"""Large values take ways of their own to and from a hook, which give what NumPy gives."""

from functools import partial

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal

# No multiple of any block, and in `float64` large enough to be copied one by one.
SHAPE = (6, 181, 183)
here = partial(sw.map, workers=0, unit_size=3, signal_axes=(1, 2), quiet=True)


def frames_of(dtype):
    """Their sums are exact in any order."""
    least = 0 if np.dtype(dtype).kind == "u" else -100
    return np.random.default_rng(0).integers(least, 100, SHAPE).astype(dtype)


def reduced(frame):
    return {"sum": sw.Sum(frame), "min": sw.Min(frame), "max": sw.Max(frame)}


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i2", "i4", "i8", "f4", "f8"])
def test_reductions(dtype):
    frames = frames_of(dtype)
    if frames.dtype.kind == "f":
        frames[[0, 4, 2], 7, [1, 2, 3]] = np.nan, np.nan, np.inf
    result = here(lambda frame: reduced(frame.T), frames, "out.h5")
    assert_array_equal(result["sum"][...], frames.sum(0).T)
    assert_array_equal(result["min"][...], frames.min(0).T)
    assert_array_equal(result["max"][...], frames.max(0).T)


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_reductions_leave_out_what_is_missing(dtype, batch):
    gaps = np.random.default_rng(1).random(SHAPE) < 0.4
    gaps[:, -1, -1] = True
    frames = np.ma.MaskedArray(frames_of(dtype), gaps)

    def of_batch(rows):
        return {"sum": sw.Sum(rows.sum(0)), "min": sw.Min(rows.min(0)), "max": sw.Max(rows.max(0))}

    result = here(of_batch if batch else reduced, frames, "out.h5", batch=batch)
    assert_array_equal(result["sum"][...], frames.sum(0).filled(0))
    for name, expected in {"min": frames.min(0), "max": frames.max(0)}.items():
        assert_array_equal(np.asarray(result[name]), expected.astype(float).filled(np.nan))


@pytest.mark.parametrize("batch", [False, True])
def test_outputs_from_a_reused_buffer_around_failed_and_masked_positions(batch):
    frames, scratch = frames_of("f8"), np.empty((3, *SHAPE[1:]))

    def scale(frame, gain, gaps):
        frame *= np.expand_dims(gain, (-2, -1))
        if (gain == 2).any() or gaps.any():
            raise ValueError("not this one")
        out = scratch[: len(frame)] if batch else scratch[0]
        out[...] = frame
        return {"scaled": out, "is_high": out.swapaxes(-2, -1) > 0, "gain": gain}

    gains, wanted = np.arange(1.0, 7), np.arange(6) != 3
    kwargs = {"gain": sw.aligned(gains), "gaps": sw.missing()}
    result = here(scale, frames, "out.h5", kwargs=kwargs, batch=batch, keep_going=True, mask=wanted)
    gains[[1, 3]] = np.nan
    expected = frames * gains[:, None, None]
    assert_array_equal(result["scaled"][...], expected)
    assert_array_equal(result["is_high"][...], expected.swapaxes(1, 2) > 0)
    assert_array_equal(result["gain"][...], gains)


class Amends(sw.Process):
    def setup(self, plan):
        self.rows = plan.positions()
        self.first, self.second = (plan.output(it, SHAPE[1:]) for it in ("first", "second"))

    def unit_computation(self, unit):
        rows = unit.get(self.rows)
        unit.put(self.first, rows)
        unit.output(self.first)[...] += 1
        unit.blank_output(self.second)
        unit.put(self.second, rows)
        rows[...] = 0


def test_an_output_is_put_and_written_in_place_in_any_order():
    frames = frames_of("f8")
    result = Amends().run(frames, "out.h5", signal_axes=(1, 2), workers=0)
    assert_array_equal(result["first"][...], frames + 1)
    assert_array_equal(result["second"][...], frames)


def test_arrays_of_several_huge_pages_arrive_whole():
    values = np.random.default_rng(2).integers(0, 256, (19, (1 << 20) + 3), "u1")
    tables = {"first": values[:3].copy(), "second": values[3:8, ::-1]}

    def hook(row, first, second):
        return {"row": row, "tables": sw.Max(np.concatenate([first, second]))}

    result = sw.map(hook, values, "out.h5", kwargs=tables, workers=1, quiet=True)
    assert_array_equal(result["row"][...], values)
    assert_array_equal(result["tables"][...], np.concatenate(list(tables.values())))
