"""Functions, processes and built-ins as the steps of one job."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_allclose, assert_array_equal
from user_scripts import numbered, run, save, stored


class Scale(sw.Process):
    gain: float = 1.0

    def setup(self, plan):
        self.input = plan.positions(dtype=float)
        self.scaled = plan.output("scaled", self.input.signal_shape)

    def unit_computation(self, unit):
        unit.put(self.scaled, unit.get(self.input) * self.gain)


def test_functions_processes_and_built_ins_chain(workers):
    frames = numbered(30, 4, 6)

    def top(frame):
        return frame.max()

    steps = [Scale(gain=3), lambda frame: frame.T, sw.Step(lambda it: it + 1, batch=True, also=top)]
    found = sw.run("bin", "scan.h5", "out.h5", factor=2, then=steps, also="stats", workers=workers)
    turned = 3 * frames.reshape(30, 2, 2, 3, 2).sum((2, 4)).transpose(0, 2, 1)
    assert_allclose(found["result"], turned + 1)
    assert_allclose(found["top_result"], turned.max((1, 2)))
    assert_allclose(found["stats_mean"], turned.mean(0))


def gained(row, gain):
    if gain == 1 and row[0] == 3:
        raise ValueError("too faint")
    return row * gain


def summed(column):
    if Path("stop").exists():
        raise ValueError("told to stop")
    return np.nansum(column)


def gain_then(gain, *steps, **options):
    steps = [*steps] or [sw.Step(summed, signal_axes=0)]
    job = {"kwargs": {"gain": gain}, "then": steps, "keep_going": True, "workers": 0}
    return sw.map(gained, "in.npy", "out.h5", **job, **options)


def test_a_retry_of_an_earlier_stage_hides_old_results_and_is_remembered(capsys):
    rows = np.arange(12.0).reshape(4, 3)
    np.save("in.npy", rows)
    gain_then(1)
    Path("stop").touch()
    with pytest.raises(sw.HookError, match="told to stop"):
        gain_then(100, retry_failed=True)
    Path("stop").unlink()
    with pytest.raises(sw.InputError, match="outdated"):
        sw.open("out.h5")
    for _ in range(2):
        capsys.readouterr()
        assert_array_equal(gain_then(100)["result"], rows.sum(0) + 99 * rows[1])
        assert "parameter_sets_of_stage_1" in capsys.readouterr().err
    with h5py.File("out.h5") as file:
        sets = json.loads(file.attrs["parameter_sets_of_stage_1"])
    assert [it["parameters"]["1.gained.gain"] for it in sets] == [1, 100]


def test_a_shorter_chain_does_not_discard_a_stage_of_a_longer_one():
    rows = np.arange(12.0).reshape(4, 3)
    np.save("in.npy", rows)
    turned, last = sw.Step(np.negative, signal_axes=0), sw.Step(summed, signal_axes=0)
    Path("stop").touch()
    with pytest.raises(sw.HookError, match="told to stop"):
        gain_then(2, turned, last)
    Path("stop").unlink()
    with pytest.raises(sw.RefusedError, match="unfinished chain"):
        gain_then(2, turned)
    assert_array_equal(gain_then(2, turned, last)["result"], -2 * rows.sum(1))


def test_a_function_in_a_later_stage_is_known_by_its_arrays():
    spectra = numbered(12, 5)
    save(np.ones(12), "first.h5"), save(np.zeros(12), "second.h5")

    def chain(offsets):
        kwargs = {"offsets": sw.side(offsets)}
        across = sw.Step(lambda it, offsets: it - offsets, signal_axes=0, kwargs=kwargs)
        return sw.map(np.cumsum, "scan.h5", "out.h5", then=across, workers=2)

    assert_array_equal(chain("first.h5")["result"], spectra.cumsum(1).T - 1)
    assert chain("first.h5").computed == 0
    with pytest.raises(sw.RefusedError, match=r"second\.h5"):
        chain("second.h5")


def test_an_error_names_its_step_and_mistakes_are_refused():
    numbered(6, 5)

    def fussy(total):
        return 1 // int(total[0] != 4)

    job = ["copy", "scan.h5", "out.h5"]
    with pytest.raises(sw.HookError, match=r"position \[4\]: fussy: ZeroDivisionError"):
        sw.run(*job, then=fussy, workers=0)
    with pytest.raises(sw.UsageError, match="no option 'factors'"):
        sw.run(*job, then=sw.Step("bin", factors=2))
    with pytest.raises(sw.UsageError, match="not 'summ'"):
        sw.run(*job, also="summ")


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_scripts_process_is_a_step_on_its_command_line(ranks):
    spectra = numbered(6, 4)
    code = """
        class Shift(sw.Process):
            by: float

            def setup(self, plan):
                self.input = plan.positions(dtype=float)
                self.shifted = plan.output_like_input("shifted")

            def unit_computation(self, unit):
                unit.put(self.shifted, unit.get(self.input) + self.by)

        Shift.main()
    """
    words = "run copy scan.h5 --then shift --by -2 --signal-axes 0 --then sum -o out.h5"
    run(code, *words.split(), ranks=ranks)
    assert_allclose(stored()["map"], (spectra - 2).sum(0))


@pytest.mark.parametrize("out", ["out.h5", "out.zarr"])
@pytest.mark.parametrize("merge", ["both", "virtual"])
def test_failures_and_other_results_of_an_earlier_stage_reach_the_result(out, merge):
    spectra = numbered(6, 5)

    class Peaks(sw.Process):
        def setup(self, plan):
            self.input = plan.positions(dtype=float)
            self.same = plan.output("same", self.input.signal_shape)
            self.top = plan.output("top", (), dtype="u1")
            self.found = plan.ragged("found", ())

        def unit_computation(self, unit):
            values = unit.get(self.input)
            unit.put(self.same, values)
            unit.put(self.top, np.full(len(unit), 254, "u1"))
            for row, spectrum in enumerate(values):
                unit.append(self.found, row, spectrum[:2])
                if spectrum[0] == spectra[4, 0]:
                    unit.fail(row, "no peak")

    across = sw.Step("sum", signal_axes=0)
    found = sw.run(Peaks(), "scan.h5", out, then=across, merge=merge, workers=0)
    for result in found, sw.open(out):
        assert result.state == "complete-with-failures"
        assert result.failures == [sw.FailedPosition((4,), (4,), "peaks: no peak", stage=1)]
        assert_array_equal(result["map"], np.delete(spectra, 4, 0).sum(0))
        assert result["peaks_top"][...].tolist() == [254, 254, 254, 254, None, 254]
        assert result["peaks_found"].counts[...].tolist() == [2, 2, 2, 2, 0, 2]
        assert_array_equal(result["peaks_found"][5], spectra[5, :2])
        assert result.to_xarray()["peaks_top"].count() == 5


def test_a_crash_in_an_earlier_stage_is_passed_and_then_mended():
    spectra = numbered(6, 5)
    Path("broken").touch()

    def fragile(spectrum):
        if spectrum[0] == 4 and os.path.exists("broken"):
            os._exit(1)
        return spectrum

    def chain(**options):
        across = sw.Step("sum", signal_axes=0)
        return sw.map(fragile, "scan.h5", "out.h5", then=across, workers=1, **options)

    found = chain(keep_going=True)
    assert [(it.stage, it.position) for it in found.failures] == [(1, (4,))]
    assert_array_equal(found["map"], np.delete(spectra, 4, 0).sum(0))
    os.unlink("broken")
    assert_array_equal(chain(retry_failed=True)["map"], spectra.sum(0))


class OnStoredValues(sw.Process):
    def setup(self, plan):
        plan.stored_values()
        plan.positions()
        self.one = plan.output("one")

    def unit_computation(self, unit):
        unit.blank_output(self.one)[:] = 1


def test_steps_that_want_other_values_of_one_input_are_refused():
    with h5py.File("packed.h5", "w") as file:
        file.create_dataset("data", data=np.ones((3, 4), "i2")).attrs["scale_factor"] = 0.5
    job = {"also": OnStoredValues(), "workers": 0}
    with pytest.raises(sw.UsageError, match="wants other values"):
        sw.run("sum", "packed.h5", **job)
    assert sw.run("sum", "packed.h5", values="physical", **job)["map"][0] == 2
