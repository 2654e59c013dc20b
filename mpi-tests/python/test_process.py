"""`Process`: all that the trait has, and its command line."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import shardwise as sw
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from user_scripts import assert_same_bits, numbered, run, save, stored


class Centre(sw.Process):
    least: float = 1.0

    def setup(self, plan):
        self.spectra = plan.positions(float)
        self.centre = plan.output("centre")
        self.total = plan.sum("total", self.spectra.signal_shape)
        self.top = plan.max("top", self.spectra.signal_shape)
        self.mean = plan.summary("mean", self.spectra.signal_shape)
        plan.hide(self.total)
        plan.add_rows(self.top, self.spectra)
        plan.describe(self.mean).units("counts").axis(0, "energy", [1, 2, 4], units="keV")

    def unit_computation(self, unit):
        centre = unit.blank_output(self.centre)
        for row, spectrum in enumerate(unit.get(self.spectra)):
            if spectrum.sum() < self.least:
                unit.fail(row, "too few counts")
                continue
            centre[row] = spectrum @ np.arange(3) / spectrum.sum()
            unit.add(self.total, spectrum)

    def finish(self, totals):
        totals.put(self.mean, totals.get(self.total) / totals.done())


def test_outputs_reductions_summaries_failures_and_a_retry(workers):
    spectra = save(np.array([[0, 4, 0], [1, 0, 0], [2, 0, 6]]))
    process = Centre(least=2)
    result = process.run(spectra, "out.h5", workers=workers, unit_size=3)
    expected = {"centre": [1, np.nan, 1.5], "top": [2.0, 4, 6], "mean": [1.0, 2, 3]}
    assert_same_bits(stored(), {name: np.array(values) for name, values in expected.items()})
    assert result.state == "complete-with-failures" and vars(process) == {"least": 2}
    assert result.failures == [sw.FailedPosition((1,), (1,), "too few counts")]
    mean = result.to_xarray()["mean"]
    assert (mean.sel(energy=4), mean.units, mean.energy.units) == (3, "counts", "keV")

    with pytest.raises(sw.RefusedError, match="'least' was 2.0 and is now 1.0"):
        Centre().run(spectra, "out.h5", workers=workers)
    result = Centre().run(spectra, "out.h5", workers=workers, retry_failed=True)
    assert (result.state, result.computed, result["centre"][1]) == ("complete", 1, 0)


class Smooth(sw.Process):
    edge: str | float

    def setup(self, plan):
        self.image = plan.blocks((4, 5), halo=(1, 1), edge=self.edge)
        self.weights = plan.aligned_along("weights.h5", [1])
        self.smooth = plan.output_like_input("smooth")
        self.corner = plan.output("corner", 2, int)
        self.count = plan.sum("count", dtype=int)

    def unit_computation(self, unit):
        block, wanted = unit.block(), unit.mask()
        smooth = scipy.ndimage.uniform_filter(unit.get(self.image)) * unit.get(self.weights)
        unit.put(self.smooth, smooth[block.interior])
        unit.put(self.corner, block.offset)
        unit.contribution(self.count)[...] += (
            np.prod(block.shape) if wanted is None else wanted.sum()
        )


@pytest.mark.parametrize("edge", ["reflect", "nearest", 2.5])
def test_blocks_with_halos(edge):
    image, weights = numbered(10, 12), np.arange(12.0)
    save(weights, "weights.h5")
    mode = {"mode": edge} if isinstance(edge, str) else {"mode": "constant", "cval": edge}
    expected = scipy.ndimage.uniform_filter(image, **mode) * weights
    result = Smooth(edge=edge).run("scan.h5", "out.h5", workers=0)
    assert_allclose(result["smooth"], expected, atol=1e-12)
    assert (list(result["corner"][2, 1]), int(result["count"])) == ([8, 5], 120)

    masked = {"mask": image > 0, "signal_axes": (), "workers": 0}
    result = Smooth(edge=edge).run("scan.h5", "masked.h5", **masked)
    assert_allclose(result["smooth"], np.where(image > 0, expected, np.nan), atol=1e-12)
    assert int(result["count"]) == (image > 0).sum()


class Draws(sw.Process):
    def setup(self, plan):
        plan.indices((3, 5))
        plan.unit_size(2)
        self.draw, self.at = plan.output("draw"), plan.output("at", 2, "u1")

    def unit_computation(self, unit):
        rows = range(len(unit))
        unit.put(self.draw, [np.random.default_rng(unit.flat_index(row)).random() for row in rows])
        unit.put(self.at, [unit.coordinates(row) for row in rows])


def test_a_job_with_no_input(workers):
    result = Draws().run(None, "out.h5", workers=workers)
    assert list(result["draw"][...].flat) == [np.random.default_rng(n).random() for n in range(15)]
    assert_array_equal(result["at"], np.moveaxis(np.indices((3, 5)), 0, -1))


class Inspect(sw.Process):
    def setup(self, plan):
        self.rows = plan.positions()
        self.number = plan.output("number", dtype=int)
        self.plan_kept = plan
        dark, first = plan.side_like_signal("dark.h5"), plan.first_measurement()
        indices = list(self.rows.stored_indices(-1))
        plan.warn(f"{dark} {first[0]} {plan.reference_measurement()[0]} {indices}")

    def unit_computation(self, unit):
        with pytest.raises(sw.UsageError, match="only inside setup"):
            self.plan_kept.warn("late")
        coordinates = (unit.coordinates(row) for row in range(len(unit)))
        unit.put(self.number, [self.rows.stored_position(at) for at in coordinates])


def test_a_selection_is_known_in_the_files_own_terms(capsys):
    wanted = numbered(4, 6, 5)[..., 0] != 13
    save(np.arange(5), "dark.h5")
    Inspect().run("scan.h5", "out.h5", select="2,1::2,::2", mask=wanted, unit_size=3)
    assert list(stored()["number"]) == [np.iinfo(int).max - 1, 15, 17]
    assert capsys.readouterr().err.count("[0 2 4] 15.0 15.0 [0, 2, 4]") == 1


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        (lambda self, unit: None, "did not write the output 'value'"),
        (lambda self, unit: unit.put(self.value, 1), r"shape \(1,\), not \(\) \(line \d+"),
        (lambda self, unit: unit.fail(5, "why"), "no row 5"),
    ],
)
def test_mistakes_of_a_hook(hook, words):
    class Faulty(sw.Process):
        unit_computation = hook

        def setup(self, plan):
            plan.indices(1)
            self.value = plan.output("value")

    with pytest.raises(sw.HookError, match=words):
        Faulty().run(None, "out.h5", workers=0)


def test_memory_that_can_never_fit_ends_setup():
    class Greedy(Draws):
        def setup(self, plan):
            plan.reserve_memory(1 << 50)
            raise AssertionError("it has gone on")

    with pytest.raises(sw.BudgetError):
        Greedy().run(None, "out.h5", workers=1)


PROGRAM = '''
from typing import Annotated

class ScaleRows(sw.Process):
    """Multiplies every spectrum by a gain."""

    gain: Annotated[float, "What to multiply by"]
    offsets: tuple[int, int] = (0, 0)
    negate: bool = False

    def setup(self, plan):
        self.rows = plan.positions()
        self.scaled = plan.output_like_input("scaled")

    def unit_computation(self, unit):
        rows = unit.get(self.rows) * self.gain + self.offsets
        unit.put(self.scaled, -rows if self.negate else rows)

ScaleRows.main()
'''


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_process_as_a_program(ranks):
    values = numbered(9, 2)
    job = ["scan.h5", "-o", "out.h5", "--gain", 3, "--offsets", "-1,2", "--negate", "--workers=3"]
    assert run(PROGRAM, "plan", *job, "--json", ranks=ranks).json["ranks"] == (ranks or 3)
    report = run(PROGRAM, "run", *job, "--json", ranks=ranks).json
    assert (report["process"], len(report["ranks"])) == ("scale-rows", ranks or 3)
    assert_array_equal(stored()["scaled"], -(values * 3 + [-1, 2]))
    assert run(PROGRAM, "verify", "out.h5", ranks=ranks).stderr.count("match") == 1
    refused = run(PROGRAM, "run", *job, "--gain=4", status=1, ranks=ranks).stderr
    assert refused.count("'gain' was 3.0 and is now 4.0") == 1 and "--overwrite" in refused


class Pairs(sw.Process):
    to_finish: int = 0

    def setup(self, plan):
        self.rows, self.pairs = plan.positions(float), plan.output("pairs", 2)
        self.usual = plan.aligned_by("usual.npy", "labels.npy")
        plan.describe(self.pairs).axis_like_binned_signal(0, 0, 2)
        plan.depends_on("the library's version", os.environ["LIBRARY_VERSION"])
        plan.reserve_memory_to_finish(self.to_finish)

    def unit_computation(self, unit):
        with open("calls.txt", "a") as calls:
            calls.write(("r" if unit.is_repeat() else "c") * len(unit))
        pairs = unit.get(self.rows).reshape(-1, 2, 2).sum(2)
        unit.put(self.pairs, pairs - unit.get(self.usual))


def test_what_a_process_can_say_of_itself(monkeypatch):
    monkeypatch.setenv("LIBRARY_VERSION", "1")
    np.save("usual.npy", [[1, 2], [10, 20]])
    np.save("labels.npy", [0, 1, 0])
    spectra = xarray.DataArray(np.ones((3, 4)), {"energy": [0.0, 2, 4, 6]}, ("x", "energy"))
    result = Pairs().run(spectra, "out.h5", workers=0)
    assert result["pairs"][...].tolist() == [[1, 0], [-8, -18], [1, 0]]
    assert result.to_xarray().energy.values.tolist() == [1, 5]
    assert (result.failed_earlier, result.stopped_early, result.rounds) == (0, [], 0)
    assert Pairs().run(spectra, "out.h5", workers=0).reused == 3
    calls = Path("calls.txt").read_text()
    assert calls.count("c") == 3 and "r" in calls
    plan = Pairs().plan(spectra, workers=0, threads=1)
    assert plan.threads == 1 and plan.max_positions_per_batch > 0
    with pytest.raises(sw.BudgetError):
        Pairs(to_finish=1 << 50).plan(spectra, workers=0)
    monkeypatch.setenv("LIBRARY_VERSION", "2")
    with pytest.raises(sw.RefusedError, match="the library's version"):
        Pairs().run(spectra, "out.h5", workers=0)


def test_a_programs_help_and_mistakes():
    text = run(PROGRAM, "run", "--help").stdout
    assert "Multiplies every" in text and "What to multiply by" in text and "[default: 0,0]" in text
    job = ["run", "scan.h5", "-o", "out.h5"]
    assert "--gain" in run(PROGRAM, *job, status=2).stderr
    assert "invalid value 'x' for --gain" in run(PROGRAM, *job, "--gain=x", status=2).stderr
    numbered(3, 2)
    run(PROGRAM, *job, "--gain=1", "--workers=0")
    assert json.loads(run(PROGRAM, "status", "out.h5", "--json").stdout)["done"] == 3
