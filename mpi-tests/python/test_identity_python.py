"""What tells one Python job from another, beside its hook's code."""

import re
from pathlib import Path

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal

HERE = dict(workers=0, quiet=True)


def doubled_sum(x):
    return float((x * 2).sum())


@pytest.mark.parametrize("signal_axes", [0, 1], ids=["later stage", "fused"])
@pytest.mark.parametrize("option", [{"read_as": "f8"}, {"dtype": "f4"}], ids=str)
def test_the_types_of_a_later_step_are_part_of_the_job(signal_axes, option):
    np.save("x.npy", np.full((4, 4), 200, "u1"))

    def chain(**options):
        step = sw.Step(doubled_sum, signal_axes=signal_axes, **options)
        return sw.run("copy", "x.npy", "out.h5", then=step, **HERE)

    chain()
    assert chain().computed == 0
    with pytest.raises(sw.RefusedError, match=next(iter(option))):
        chain(**option)


def weighted(x, weight):
    return float(x.sum() * weight)


def test_the_axes_of_a_later_stages_aligned_input_are_part_of_the_job():
    np.save("x.npy", np.ones((3, 3, 3)))
    np.save("w.npy", np.arange(3.0))

    def chain(axis):
        step = sw.Step(weighted, signal_axes=0, kwargs={"weight": sw.aligned("w.npy", [axis])})
        return sw.run("copy", "x.npy", "out.h5", then=step, **HERE)

    assert_array_equal(chain(1)["result"][...], [[0] * 3, [3] * 3, [6] * 3])
    with pytest.raises(sw.RefusedError, match="axes"):
        chain(2)


@pytest.mark.parametrize("marker", [sw.side, sw.aligned])
def test_a_later_stages_array_from_another_folder_is_another_job(marker, monkeypatch):
    top = Path.cwd()
    np.save("x.npy", np.ones((3, 3)))
    for folder, value in [("a", 1), ("b", 2)]:
        Path(folder).mkdir()
        np.save(f"{folder}/w.npy", np.full(3, value))

    def chain(folder):
        monkeypatch.chdir(top / folder)
        kwargs = {"weight": marker("w.npy")}
        step = sw.Step(lambda x, weight: (x * weight).sum(), signal_axes=0, kwargs=kwargs)
        return sw.run("copy", top / "x.npy", top / "out.h5", then=step, **HERE)

    chain("a")
    assert chain("a").computed == 0
    with pytest.raises(sw.RefusedError, match="w.npy"):
        chain("b")


def test_a_wider_dtype_is_taken_while_nothing_is_stored():
    np.save("x.npy", np.array([[0, 0], [0.5, 0]]))

    def first(row):
        return row[0] if row[0] else 0

    with pytest.raises(sw.HookError):
        sw.map(first, "x.npy", "out.h5", unit_size=2, **HERE)
    result = sw.map(first, "x.npy", "out.h5", unit_size=2, dtype=float, **HERE)
    assert_array_equal(result["result"][...], [0, 0.5])


def test_an_edited_hook_is_refused_in_words():
    np.save("x.npy", np.ones((2, 2)))
    sw.map(lambda row: row.sum(), "x.npy", "out.h5", **HERE)
    with pytest.raises(sw.RefusedError, match="'the code' has changed") as refused:
        sw.map(lambda row: row.max(), "x.npy", "out.h5", **HERE)
    assert not re.search("[0-9a-f]{16}", str(refused.value))
