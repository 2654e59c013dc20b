"""A Python process that asks for further passes."""

import os
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from clusters import lloyd, spectra
from numpy.testing import assert_allclose, assert_array_equal
from user_scripts import assert_same_bits, run, save, stored


class KMeans(sw.Process):
    def setup(self, plan):
        self.spectra = plan.positions(dtype=float)
        self.number, self.earlier = plan.pass_number(), plan.handed_on("centres")
        shape = (3, self.spectra.signal_len)
        self.labels, self.centres = (
            plan.output("labels", dtype="u1"),
            plan.summary("centres", shape),
        )
        self.sums, self.counts = plan.sum("sums", shape), plan.sum("counts", (3, 1))

    def unit_computation(self, unit):
        rows = unit.get(self.spectra)
        labels = np.array([unit.flat_index(row) // 20 for row in range(len(unit))])
        if self.earlier is not None:
            labels = ((rows[:, None] - self.earlier) ** 2).sum(2).argmin(1)
        if os.path.exists(f"stop-in-{self.number}") and unit.flat_index(0) == 28:
            raise ValueError("told to stop")
        np.add.at(unit.contribution(self.sums), labels, rows)
        np.add.at(unit.contribution(self.counts), labels, 1)
        unit.put(self.labels, labels)

    def finish(self, totals):
        centres = totals.get(self.sums) / totals.get(self.counts)
        if np.array_equal(centres, self.earlier):
            totals.put(self.centres, centres)
        else:
            totals.another_pass().hand_on("centres", centres)


def test_k_means_has_the_same_bits_on_any_workers_and_after_a_stop():
    save(values := spectra())
    labels, centres, passes = lloyd(values, np.arange(60) // 20)
    found = KMeans().run("scan.h5", "alone.h5", unit_size=7, workers=0)
    assert_array_equal(found["labels"], labels)
    assert_allclose(found["centres"], centres, rtol=1e-13)
    assert found.pass_number == passes and f"in pass {passes}" in repr(found)

    Path("stop-in-3").touch()
    with pytest.raises(sw.HookError, match="told to stop"):
        KMeans().run("scan.h5", "out.h5", unit_size=7, workers=0)
    midway = sw.open("out.h5")
    assert (midway.state, midway.pass_number) == ("partial", 3)
    assert KMeans().plan("scan.h5", "out.h5", workers=0).pending == midway.pending < 60
    with pytest.raises(sw.InputError, match="no final results yet"):
        sw.run("sum", midway["labels"], "sum.h5")
    Path("stop-in-3").rename("stop-in-1")
    KMeans().run("scan.h5", "out.h5", workers=3)
    assert_same_bits(stored(), stored("alone.h5"))
    assert KMeans().run("scan.h5", "out.h5", workers=0).computed == 0


class Centred(sw.Process):
    """The first pass has only a sum, and the second only an output."""

    def setup(self, plan):
        self.rows, self.mean = plan.positions(dtype=float), plan.handed_on("mean")
        if self.mean is None:
            self.sums = plan.sum("sums", (2, self.rows.signal_len))
        else:
            self.centred = plan.output_like_input("centred")

    def unit_computation(self, unit):
        rows = unit.get(self.rows)
        if self.mean is None:
            unit.add(self.sums, [np.nansum(rows, 0), np.isfinite(rows).sum(0)])
        else:
            unit.put(self.centred, rows - self.mean)

    def finish(self, totals):
        if self.mean is None:
            totals.another_pass().hand_on("mean", np.divide(*totals.get(self.sums)))


def test_passes_with_other_results_take_missing_values_and_chain(workers):
    values = np.ma.masked_greater(spectra(), 1)
    centred = (values - values.mean(0)).filled(np.nan)
    found = Centred().run(values, "out.h5", workers=workers)
    assert list(found) == ["centred"] and not list(Path().glob("*.arrays-*"))
    assert_allclose(found["centred"], centred, atol=1e-14)
    steps = [Centred(), lambda row: np.nansum(row)]
    for computed in 60, 0:
        found = sw.map(lambda row: 2 * row, values, "chain.h5", then=steps, workers=workers)
        assert found.computed == computed
        assert_allclose(found["result"], 2 * np.nansum(centred, 1), atol=1e-13)


class Hands(sw.Process):
    """The second pass stores what the first has handed on."""

    values: object

    def setup(self, plan):
        plan.indices(2)
        plan.sum("nothing")
        self.got = plan.handed_on("values")
        assert plan.handed_on("other") is None
        if self.got is not None:
            assert not self.got.flags.writeable
            self.kept = plan.summary("kept", self.got.shape, self.got.dtype)

    def unit_computation(self, unit):
        pass

    def finish(self, totals):
        if self.got is None:
            totals.another_pass().hand_on("values", self.values)
        else:
            totals.put(self.kept, self.got)


def test_numbers_of_any_type_and_layout_are_handed_on():
    grid = np.arange(6).reshape(2, 3)
    for values in [2.5, [True, False], grid.T, grid.astype(">u2"), 1j * grid, grid.astype("f2")]:
        kept = Hands(values=values).run(None, "out.h5", workers=0, overwrite=True)["kept"]
        assert kept.dtype.name == np.asarray(values).dtype.name
        assert_array_equal(kept, values)
    masked = np.ma.masked_equal([1.0, 2.0], 2)
    kept = Hands(values=masked).run(None, "out.h5", workers=0, overwrite=True)["kept"]
    assert_array_equal(kept, [1, np.nan])


@pytest.mark.parametrize(
    ("values", "words"),
    [(np.ma.masked_equal([1, 2], 2), "masked values"), ({"a": 1}, "only numbers"), (None, "None")],
)
def test_what_cannot_be_handed_on_is_refused(values, words):
    with pytest.raises(sw.HookError, match=f"'values' .*{words}"):
        Hands(values=values).run(None, "out.h5", workers=0)


NOTES = []


class Keeps(sw.Process):
    """Its `finish` tries to get a number to the next pass without handing it on."""

    where: str
    level: np.ndarray

    def setup(self, plan):
        plan.indices(8)
        self.number, self.seen = plan.pass_number(), plan.output("seen")

    def unit_computation(self, unit):
        unit.put(self.seen, np.full(len(unit), self.level[0] + len(NOTES)))

    def finish(self, totals):
        if self.number == 1:
            totals.another_pass()
            if self.where == "attribute":
                self.level = np.ones(1)
            elif self.where == "field":
                self.level[0] = 1
            else:
                NOTES.append(1)


def test_only_what_is_handed_on_reaches_the_next_pass(workers):
    options = {"workers": workers, "unit_size": 1, "overwrite": True}
    found = Keeps(where="attribute", level=np.zeros(1)).run(None, "out.h5", **options)
    assert found.pass_number == 2 and not found["seen"][...].any()
    for where in "field", "global":
        with pytest.raises(sw.HookError, match="Only what it hands on"):
            Keeps(where=where, level=np.zeros(1)).run(None, "out.h5", **options)
    NOTES.clear()


def test_setup_must_show_that_it_takes_passes():
    class Silent(sw.Process):
        def setup(self, plan):
            plan.indices(2)
            plan.sum("nothing")

        def unit_computation(self, unit):
            pass

        def finish(self, totals):
            totals.another_pass()

    with pytest.raises(sw.Error, match="only if its setup calls pass_number or handed_on"):
        Silent().run(None, "out.h5", workers=0)


def test_passes_under_a_launcher():
    script = """
    class Powers(sw.Process):
        def setup(self, plan):
            plan.indices(6)
            self.number, self.before = plan.pass_number(), plan.handed_on("total") or 1
            self.total = plan.sum("total")

        def unit_computation(self, unit):
            unit.add(self.total, len(unit) * self.before)

        def finish(self, totals):
            if self.number < 3:
                totals.another_pass().hand_on("total", totals.get(self.total))

    Powers().run(None, "out.h5", unit_size=1)
    """
    run(script, ranks=2)
    assert stored()["total"] == 6**3
