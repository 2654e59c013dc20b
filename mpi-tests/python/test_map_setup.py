"""State that `map` builds once in each worker."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from user_scripts import numbered


def build():
    with open("calls", "a") as calls:
        print(os.getpid(), file=calls)
    # Another thread could come in meanwhile.
    time.sleep(0.1)
    return {"lock": threading.Lock(), "seen": np.zeros(1)}


def count(row, lock, seen):
    with lock:
        seen += 1
    if row[0] == 7:
        raise ValueError("bad")
    return {"first": row[0], "calls": seen[0]}


def test_it_is_called_once_in_each_worker_and_the_state_stays(workers):
    numbered(400, 3)
    result = sw.map(
        count, "scan.h5", "out.h5", setup=build, workers=workers, threads=2, keep_going=True
    )
    builders = Path("calls").read_text().split()
    assert len(builders) == len(set(builders)) == max(workers, 1)
    assert result.failed == 1 and np.nanmax(result["calls"]) >= 200
    assert_array_equal(result["first"][8:], np.arange(8, 400))


def test_a_function_that_goes_on_from_its_last_values_resumes():
    def highest(row, top):
        top[0] = max(top[0], 1000 - row[0] % 50 * row[0])
        top[1] = max(top[1], np.sin(row[0]))
        return top.copy()

    numbered(300, 3)
    job = lambda: sw.map(highest, "scan.h5", "o.h5", setup=lambda: {"top": np.zeros(2)}, workers=0)  # noqa: E731
    assert job().computed == 300 and job().computed == 0


def test_its_code_and_the_files_that_it_reads_count_also_for_every_match():
    def job(setup):
        scaled = lambda row, gain: row * gain  # noqa: E731
        return sw.map(scaled, "scan_*.h5", "out_{}.h5", setup=setup, each=True, workers=0)

    values = [numbered(4, 3, name=f"scan_{it}.h5") for it in "ab"]
    Path("gain").write_text("2")
    reading = lambda: {"gain": float(Path("gain").read_text())}  # noqa: E731
    assert_array_equal([it["result"][...] for it in job(reading).values()], 2 * np.array(values))
    with pytest.raises(sw.Error, match="the setup"):
        job(lambda: {"gain": 2.0})
    Path("gain").write_text("30")
    os.remove("scan_a.h5")
    with pytest.raises(sw.Error, match="gain, which the hook opens, has changed"):
        job(reading)


@pytest.mark.parametrize(
    ("setup", "message"),
    [(lambda: 1 / 0, "(?s)setup: .*ZeroDivisionError"), (lambda: [1], "setup: .*return a dict")],
)
def test_an_error_ends_the_job(setup, message, workers):
    with pytest.raises(sw.HookError, match=message):
        sw.map(np.sum, np.ones((4, 3)), setup=setup, workers=workers, keep_going=True)


def test_a_keyword_comes_from_one_place():
    with pytest.raises(sw.UsageError, match="both setup and kwargs give the function 'axis'"):
        sw.map(np.sum, np.ones((4, 3)), setup=lambda: {"axis": 0}, kwargs={"axis": 0}, workers=0)


def test_its_memory_counts():
    options = {"workers": 1, "max_memory": "200M"}
    function = lambda row, table: table[0]  # noqa: E731
    sw.plan(function, np.ones((4, 3)), setup=lambda: {"table": np.ones(1)}, **options)
    with pytest.raises(sw.BudgetError):
        sw.map(function, np.ones((4, 3)), setup=lambda: {"table": np.ones(25 << 20)}, **options)


def test_each_step_has_its_own():
    step = sw.Step(lambda row, more: row + more, setup=lambda: {"more": 1})
    twice = lambda row, by: row * by  # noqa: E731
    result = sw.map(twice, np.ones((4, 3)), setup=lambda: {"by": 2}, then=step, workers=0)
    assert_array_equal(result["result"], np.full((4, 3), 3))


def test_a_hyperspy_model_of_a_signal_in_hand_agrees_with_multifit():
    import hyperspy.api as hs

    energies = 100 + np.arange(64) / 2
    peaks = 10 * np.exp(-0.5 * ((energies - np.linspace(112, 118, 12)[:, None]) / 2) ** 2)
    signal = hs.signals.Signal1D(peaks + np.random.default_rng(0).normal(0, 0.3, peaks.shape))
    signal.axes_manager[-1].offset, signal.axes_manager[-1].scale = 100, 0.5

    def model_of(signal):
        model = signal.create_model()
        model.append(hs.model.components1D.Gaussian(A=50, centre=114, sigma=2))
        return model

    def fit(spectrum, model):
        model.signal.data[:] = spectrum
        model.fit()
        return model[0].centre.value

    options = {"setup": lambda: {"model": model_of(signal.inav[0].deepcopy())}, "workers": 1}
    result, whole = sw.map(fit, signal, "out.h5", **options), model_of(signal.deepcopy())
    whole.multifit(show_progressbar=False)
    np.testing.assert_allclose(result["result"], whole[0].centre.map["values"], atol=1e-3)
    assert sw.map(fit, signal, "out.h5", **options).computed == 0
    signal.metadata.General.title = "another"
    with pytest.raises(sw.RefusedError, match="the setup"):
        sw.map(fit, signal, "out.h5", **options)
