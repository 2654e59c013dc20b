"""Jobs that a release ran to their end, or was killed in: each ends as the whole one did."""

import os
from contextlib import chdir

import numpy as np
import pytest
import zarr
from job_files import assert_same, read
from launch import run
from stored import (
    FILES,
    FILES_ARCHIVE,
    FORMAT_3,
    FORMAT_3_ARCHIVE,
    IN_STEPS,
    STATES,
    save_part,
    unpack,
)


def run_job(program, arguments, output, *more):
    words = f"{arguments} {IN_STEPS}".split()
    return run("run", *words, "-o", output, "--json", *more, program=program).json


def assert_close(found, expected):
    """The last digits of a decomposition depend on the processor."""
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, 1e-9, 1e-9, err_msg=name, strict=True)


def resume_each_state(name, archive, job, compare=assert_same):
    """Leaves each state's job finished, in a folder of that name."""
    output = job[-1]
    for state in STATES:
        os.mkdir(state)
        with chdir(state):
            unpack(f"{name}-{state}", archive)
            if state == "whole":
                expected = read(output)
                assert all(values.size for values in expected.values())
            before = run("status", output, "--json").json
            report = run_job(*job)
            assert report["state"] == "complete" and before["done"] > 0, state
            # That chain was killed between its stages, and a report counts only the last one.
            if (name, state) != ("stages", "computing"):
                assert (before["pending"] > 0) == (state == "computing"), state
                assert report["reused"] >= before["done"], state
            compare(read(output), expected)
            run("verify", output)


@pytest.mark.parametrize("name", FILES)
def test_a_job_of_format_2_ends_as_it_began(name):
    arguments, output = FILES[name]
    resume_each_state(name, FILES_ARCHIVE, ("shardwise", arguments, output))
    if name == "ome-name":
        assert not any("ome" in zarr.open_group(f"{it}/{output}", mode="r").attrs for it in STATES)
    if name == "flats-between":
        os.chdir("computing")
        assert np.isnan(read()["data"]).all((1, 2)).tolist() == [0, 0, 0, 1, 1, 0, 0, 0, 0]
        projections = np.delete(read()["data"], [3, 4], 0)
        run_job("shardwise", arguments, output, "--overwrite")
        np.testing.assert_array_equal(read()["data"], projections)


@pytest.mark.parametrize("name", FORMAT_3)
def test_a_job_of_format_3_resumes_and_is_updated(name):
    program, arguments, output = job = FORMAT_3[name]
    compare = assert_close if name == "passes" else assert_same
    resume_each_state(name, FORMAT_3_ARCHIVE, job, compare)
    if name == "once-image":
        levels = [zarr.open_array(f"{it}/{output}/pyramid/1", mode="r")[...] for it in STATES]
        assert levels[0].any() and all(np.array_equal(it, levels[0]) for it in levels)
    if "--update" in arguments:
        os.mkdir("changed")
        os.chdir("changed")
        unpack(f"{name}-whole", FORMAT_3_ARCHIVE)
        save_part(2, shift=1)
        save_part(4)
        report = run_job(*job)
        assert report["reused"] > 0 and report["computed"] > 0
        run_job(program, arguments, "fresh.h5")
        assert_same(read(output), read("fresh.h5"))
