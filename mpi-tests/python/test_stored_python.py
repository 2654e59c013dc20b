"""Python jobs as releases have stored them: on masked arrays, and of format 3."""

import sys

import numpy as np
import pytest
import shardwise as sw
from numpy.testing import assert_array_equal
from stored import FORMAT_3_HOOKS_ARCHIVE, MASKED_ARCHIVE, hooks, unpack

pytestmark = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the digest is of Python's bytecode"
)


@pytest.mark.parametrize("state", ["half", "whole", "merged"])
def test_jobs_of_format_2_on_masked_arrays_are_taken_up(state):
    unpack(state, MASKED_ARCHIVE)
    for name, call in hooks.calls(2, hooks.MASKED_CELL).items():
        pending = sw.open(f"{name}.h5").pending
        assert (0 < pending < 6) if state == "half" else pending == 0
        with pytest.raises(sw.RefusedError):
            hooks.calls(3, hooks.MASKED_CELL)[name](f"{name}.h5")
        resumed = call(f"{name}.h5")
        assert resumed.computed == pending
        assert_array_equal(resumed["result"], [2, 4, 18, 26, 34, 42])


def calls(gain=2):
    return hooks.calls(gain, hooks.FORMAT_3_CELL)


def check_labelled(found):
    values = np.load("in.npy")
    assert found["scaled"].dims == ("time", "end")
    assert_array_equal(found["scaled"], 2 * values + 1)
    assert_array_equal(found["large"].rows, values[values > 2])
    means = found["mean"].to_xarray().sel(month=[1, 2])
    assert_array_equal(means, [values[:3].mean(0), values[3:].mean(0)])


@pytest.mark.parametrize("state", ["half", "whole", "merged"])
def test_jobs_of_format_3_open_resume_and_are_updated(state):
    unpack(state, FORMAT_3_HOOKS_ARCHIVE)
    values, found = np.load("in.npy"), {}
    with pytest.raises(sw.RefusedError):
        calls(gain=3)["passes"]("passes.h5")
    for name, call in calls().items():
        pending = sw.open(f"{name}.h5").pending
        assert (0 < pending < 6) if state == "half" else pending == 0
        found[name] = call(f"{name}.h5")
        assert found[name].computed == pending, name
    check_labelled(found["labelled"])
    assert_array_equal(found["lazy"]["result"], 2 * values)
    assert_array_equal(found["passes"]["result"], 2 * (values - values.mean(0)))

    values[-1] += 3
    np.save("in.npy", values)
    check_labelled(calls()["labelled"]("labelled.h5"))
    updated = calls()["lazy"]("lazy.h5")
    assert updated.computed == (6 if state == "merged" else 2)
    assert_array_equal(updated["result"], 2 * values)
