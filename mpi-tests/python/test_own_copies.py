"""A hook may write to what it gets, and that changes nothing else."""

from functools import partial

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal

VALUES = np.arange(1.0, 97).reshape(24, 4)
GAPS = VALUES % 7 == 0
here = partial(sw.map, workers=0, unit_size=12)


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    ("values", "fill"),
    [
        (VALUES, None),
        (np.ma.MaskedArray(VALUES, GAPS), 0),
        (np.ma.MaskedArray(VALUES.astype("i4"), GAPS), None),
        (np.ma.MaskedArray(VALUES.astype("i4"), GAPS), -1),
    ],
)
def test_every_argument_is_a_copy_of_its_own(values, fill, batch):
    def spoil(row, gaps, same_gaps, weights):
        found = {"gaps": gaps.copy(), "weights": weights.copy()}
        gaps[...] = True
        found |= {"same": same_gaps.copy(), "row": np.ma.filled(row, 0).astype(float)}
        for array in (row, same_gaps, weights):
            array[...] = 0
        return found

    weights = sw.aligned(np.arange(4.0), axes=[1])
    kwargs = {"gaps": sw.missing(), "same_gaps": sw.missing(), "weights": weights}
    result = here(spoil, values, "out.h5", kwargs=kwargs, fill=fill, batch=batch)
    assert_array_equal(result["row"][...], np.ma.filled(values, fill or 0))
    assert_array_equal(result["gaps"][...], np.ma.getmaskarray(values))
    assert_array_equal(result["same"][...], np.ma.getmaskarray(values))
    assert_array_equal(result["weights"][...], np.tile(np.arange(4.0), (24, 1)))


@pytest.mark.parametrize("fill", [None, 0, -1, 0.5])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_what_all_positions_share_is_read_only(fill, has_gaps):
    def spoil(row, dark):
        dark += 1

    dark = np.arange(4, dtype="u2")
    kwargs = {"dark": sw.side(np.ma.masked_equal(dark, 2) if has_gaps else dark)}
    with pytest.raises(sw.HookError, match="read-only"):
        here(spoil, VALUES, "out.h5", kwargs=kwargs, fill=fill)


def test_a_failed_batch_is_tried_again_on_the_values_as_they_were():
    def double(rows):
        rows *= 2
        if (rows == 2 * VALUES[5, 0]).any():
            raise ValueError("not this one")
        return rows

    result = here(double, VALUES, "out.h5", batch=True, keep_going=True)
    expected = 2 * VALUES
    expected[5] = np.nan
    assert_array_equal(result["result"][...], expected)


def test_a_batch_with_gaps_is_computed_again_on_the_values_as_they_were():
    def double(rows):
        rows *= 2
        total = rows.sum(0)
        rows[...] = np.nan
        return sw.Sum(total)

    result = here(double, np.ma.MaskedArray(VALUES, GAPS), "out.h5", batch=True)
    assert_array_equal(result["result"][...], 2 * np.where(GAPS, 0, VALUES).sum(0))


class Clears(sw.Process):
    def setup(self, plan):
        self.rows = plan.positions()
        self.total, self.twice = plan.sum("total", 4), plan.output("twice", 4)
        plan.add_rows(self.total, self.rows)

    def unit_computation(self, unit):
        unit.get(self.rows)[...] *= 2
        unit.put(self.twice, unit.get(self.rows))
        type(self).last = unit, self.rows


@pytest.mark.parametrize("values", [VALUES, np.ma.MaskedArray(VALUES, GAPS)])
def test_added_rows_are_those_of_the_input(values, monkeypatch):
    monkeypatch.setattr(Clears, "last", None, raising=False)
    result = sw.run(Clears(), values, "out.h5", workers=0)
    assert_array_equal(result["total"][...], values.sum(0))
    assert_array_equal(result["twice"][...], np.ma.filled(2 * values, np.nan))
    unit, rows = Clears.last
    with pytest.raises(sw.UsageError, match="only inside unit_computation"):
        unit.get(rows)


def test_pyfai_takes_the_frame_and_its_mask():
    from pyFAI.integrator.azimuthal import AzimuthalIntegrator

    def integrate(frame, mask):
        integrator = AzimuthalIntegrator(dist=0.1, pixel1=1e-4, pixel2=1e-4, wavelength=1e-10)
        return integrator.integrate1d(frame, 5, mask=mask, method=("no", "csr", "cython"))[1]

    frames = np.random.default_rng(0).random((2, 8, 8), "f4")
    gaps = frames < 0.1
    options = {"signal_axes": (1, 2), "kwargs": {"mask": sw.missing()}, "fill": 0}
    result = here(integrate, np.ma.MaskedArray(frames, gaps), "out.h5", **options)
    assert_array_equal(result["result"][...], list(map(integrate, frames, gaps)))
