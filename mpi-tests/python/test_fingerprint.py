"""An edited hook is never answered with old results, and an unchanged one always resumes."""

import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from user_scripts import numbered, run

CELL = """
import collections, dataclasses, enum, functools, logging, re, threading
import numba
import numpy as np
import scipy.interpolate
import helpers

LIMIT = 11
TABLE = np.arange(3000.0) + 12
NAMES = {"a", "b", "c13"}
SETTINGS = {"deep": [{"gain": 14}]}
PATTERN = re.compile("15")
CURVE = scipy.interpolate.CubicSpline([0, 1, 2], [0, 1, 16])
LOG = logging.getLogger("mine")
UNUSED = 0

class Mode(enum.Enum):
    FAST = 17

@dataclasses.dataclass
class Model:
    slope: float
    offset = 18

    @property
    def twice(self):
        return self.slope * 19

MODEL = Model(20)

def inner(x, power=21, *, more=22):
    return x if x else inner(1)

@functools.lru_cache
def cached():
    return 23

@numba.njit
def compiled():
    return 24

def make(factor):
    return lambda: factor

closure, bound = make(25), functools.partial(max, 26)
vectorised = np.vectorize(lambda x: x + 27)

def hook(row):  # a comment
    import late
    others = [TABLE, NAMES, SETTINGS, PATTERN, CURVE, LOG, Mode, MODEL, cached, compiled]
    others += [closure, bound, vectorised, helpers.scale, late.scale]
    return [LIMIT * 28 + inner(1) + np.sum(row) for _ in others][0]
"""
HELPERS = "FACTOR = {}\ndef scale(x):\n    return x * FACTOR\n"


@pytest.fixture(autouse=True)
def own_modules(in_own_folder, monkeypatch):
    numbered(4, 2)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ["helpers", "late"]:
        Path(f"{name}.py").write_text(HELPERS.format(2))
        sys.modules.pop(name, None)


def computed_by(cell):
    namespace = {"__name__": "__main__"}
    exec(cell, namespace)
    return sw.map(namespace["hook"], "scan.h5", "out.h5", workers=0).computed


def test_every_edit_that_matters_is_refused():
    assert computed_by(CELL) == 4
    edits = [(str(number), "99") for number in range(11, 29)] + [("np.sum", "np.max")]
    for old, new in edits:
        assert CELL.count(old) == 1
        with pytest.raises(sw.RefusedError):
            computed_by(CELL.replace(old, new))
            pytest.fail(f"{old} went unnoticed")
    with pytest.raises(sw.RefusedError, match="'global LIMIT' was 11 and is now 99"):
        computed_by(CELL.replace("11", "99"))
    for old, new in [("a comment", "another"), ("UNUSED = 0", "\n\nUNUSED = 1")]:
        assert computed_by(CELL.replace(old, new)) == 0


def test_a_refusal_names_only_what_has_changed():
    def blamed(cell):
        with pytest.raises(sw.RefusedError) as refusal:
            computed_by(cell)
        return re.findall("parameter '(.*?)'", str(refusal.value))

    computed_by(CELL)
    assert blamed(CELL.replace("11", "99")) == ["global LIMIT"]
    assert blamed(CELL.replace("+ 12", "+ 99")) == ["global TABLE"]
    assert blamed(CELL.replace("Model(20)", "Model(99)")) == ["global MODEL"]
    assert blamed(CELL.replace("* 19", "* 99")) == ["the code"]
    assert blamed(CELL.replace("LIMIT * 28", "UNUSED")) == ["the code"]
    sys.modules["helpers"].FACTOR = 3
    assert blamed(CELL) == ["global FACTOR"]


@pytest.mark.parametrize("module", ["helpers", "late"])
def test_an_own_module_counts(module):
    computed_by(CELL)
    Path(f"{module}.py").write_text(HELPERS.format(30))
    del sys.modules[module]
    with pytest.raises(sw.RefusedError):
        computed_by(CELL)


def test_other_interpreters_and_ranks_agree():
    script = CELL + "print(sw.map(hook, 'scan.h5', 'out.h5', workers=1).computed)"
    assert run(script, env={"PYTHONHASHSEED": "1"}).stdout == "4\n"
    assert run(script, ranks=2).stdout.split() in (["0", "0"], ["00"])


def test_arguments_count():
    def scaled(row, by):
        return row * by

    def call(by):
        return sw.map(scaled, "scan.h5", "out.h5", kwargs={"by": by}, workers=0).computed

    assert [call(np.ones(2)), call(np.ones(2))] == [4, 0]
    with pytest.raises(sw.RefusedError, match="parameter 'by'"):
        call(np.array([1.0, 2.0]))


def test_workers_get_a_modules_globals_as_the_caller_has_them():
    helpers = importlib.import_module("helpers")
    helpers.FACTOR = 5
    result = sw.map(helpers.scale, np.ones((2, 2)), "out.h5", workers=1)
    assert_array_equal(result["result"], np.full((2, 2), 5))


def test_a_module_that_was_edited_and_not_reloaded_runs_as_the_caller_has_it():
    def importing(row):
        import helpers

        return helpers.scale(row)

    helpers = importlib.import_module("helpers")
    Path("helpers.py").write_text(HELPERS.format(2).replace("*", "+"))
    result = sw.map(lambda row: helpers.scale(row), np.ones((1, 1)), "out.h5", workers=1)
    assert result["result"][0, 0] == 2
    assert sw.map(importing, np.ones((1, 1)), "other.h5", workers=1)["result"][0, 0] == 2
    Path("helpers.py").write_text("no longer compiles")
    result = sw.map(lambda row: helpers.scale(row), np.ones((1, 1)), "third.h5", workers=1)
    assert result["result"][0, 0] == 2


def test_what_cannot_be_looked_into_is_warned_of_and_cannot_travel(capsys):
    numbers = (n for n in range(99))
    with pytest.raises(sw.UsageError, match="cannot be sent to workers"):
        sw.map(lambda row: next(numbers), "scan.h5", "out.h5")
    assert "uses a builtins.generator" in capsys.readouterr().err


def test_shared_generators_do_not_count_and_own_ones_get_a_warning(capfd):
    import random

    from scipy.stats import norm

    draw, data = random.random, np.ones((2, 3))
    for computed in [2, 0]:
        result = sw.map(lambda row: norm.pdf(row) + 0 * draw(), data, "out.h5", workers=0)
        assert result.computed == computed
        np.random.seed(computed)
    assert "repeats the same ones" not in capfd.readouterr().err
    own = np.random.default_rng(0)
    sw.map(lambda _: own.random(), data, "random.h5", workers=0)
    assert "repeats the same ones" in capfd.readouterr().err
