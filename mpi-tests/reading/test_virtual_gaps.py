"""What no mapping of a virtual dataset covers is missing."""

import h5py
import numpy as np
import pytest
from inputs import assert_reads
from launch import run
from numpy.testing import assert_allclose, assert_array_equal
from results import compute

FILL = 9999
SHAPE = (12, 7, 9)
VALUES = np.random.default_rng(0).integers(1, 100, SHAPE).astype("u2")
MODULES = [(rows, cols) for rows in np.s_[:3, 4:] for cols in np.s_[:4, 6:]]
FRAMES = "--signal-axes=-2,-1"
# Each has its mappings, and the axes of the masks that they make.
LAYOUTS = {
    "modules": ([(np.s_[n : n + 4], *it) for n in [0, 4, 8] for it in MODULES], [[1], [2]]),
    "a corner": ([(np.s_[:], *it) for it in MODULES[:3]], [[1], [2], [1, 2]]),
    "frames": (np.s_[:4, 6:9], [[0]]),
    "turns": ([(np.s_[n::3], *it) for n in [0, 1] for it in MODULES], [[0], [1], [2]]),
    "a module ends": (
        [(np.s_[:end], *it) for end, it in zip([10, 10, 10, 5], MODULES, strict=True)],
        [[0], [1], [2], [0, 1, 2]],
    ),
}


def virtual(places, name="in.h5", values=VALUES, fill=FILL):
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    with h5py.File(name, "w") as file:
        source = h5py.VirtualSource(file.create_dataset("source", data=values))
        for place in places:
            layout[place] = source[place]
        file.create_virtual_dataset("data", layout, fillvalue=fill)
    return f"{name}::/data"


def as_h5py_reads(name="in.h5"):
    with h5py.File(name) as file:
        return np.ma.masked_equal(file["data"][()], FILL)


def assert_means(source, expected, *options):
    found = compute("stats", source, FRAMES, *options)["mean"]
    frames = expected.reshape(-1, *expected.shape[-2:])
    assert_allclose(found, frames.mean(0).filled(np.nan), rtol=1e-12)
    with h5py.File("out.h5") as file:
        assert_array_equal(file["status"][()] == 1, expected.count((-2, -1)) > 0)


@pytest.mark.parametrize("name", LAYOUTS)
def test_gaps_count_nowhere_and_a_copy_passes_them_on(name):
    places, axes = LAYOUTS[name]
    source, expected = virtual(places), as_h5py_reads()
    assert_means(source, expected)
    assert_means(source, expected[::-2, 1:, ::2], "--select=::-2,1:,::2")
    assert_array_equal(compute("sum", source, FRAMES)["total"], expected.filled(0).sum(0))

    run("run", "copy", source, "-o", "copy.h5")
    with h5py.File("copy.h5") as file:
        assert_array_equal(file["results/data"], expected.data)
        shapes = [file[it].shape for it in file if it.startswith("data_missing")]
    assert sorted(shapes) == sorted(tuple(SHAPE[axis] for axis in it) for it in axes)
    assert_means("copy.h5::/results/data", expected)


@pytest.mark.parametrize("option", ["--absent=fill", "--values=stored"])
def test_the_fill_value_can_be_asked_for(option):
    source = virtual(LAYOUTS["turns"][0])
    assert_means(source, np.ma.array(as_h5py_reads().data), option)


def test_joined_parts_keep_their_gaps():
    for name in ["part_1.h5", "part_2.h5"]:
        virtual(LAYOUTS["turns"][0], name)
    expected = np.ma.concatenate([as_h5py_reads("part_1.h5")] * 2)
    assert_means("part_*.h5::/data", expected)
    assert_means("part_*.h5::/data", np.ma.array(expected.data), "--absent=fill")


def test_a_fill_value_that_is_declared_missing():
    source = virtual(LAYOUTS["turns"][0])
    with h5py.File("in.h5", "r+") as file:
        file["data"].attrs["_FillValue"] = np.uint16(FILL)
    assert_means(source, as_h5py_reads())


def test_a_fill_value_of_nan_does_not_spread():
    source = virtual(LAYOUTS["modules"][0], values=VALUES.astype("f4"), fill=np.nan)
    assert_array_equal(compute("sum", source, FRAMES)["map"], np.nansum(as_h5py_reads(), (1, 2)))


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "place"), [((3, 4, 7, 9), np.s_[:]), ((2, 3, 5, 4), np.s_[::2, 1:6, 3:7])]
)
def test_the_gaps_of_a_virtual_source(name, shape, place):
    virtual(LAYOUTS[name][0])
    layout = h5py.VirtualLayout(shape, "u2")
    layout[...] = h5py.VirtualSource("in.h5", "data", SHAPE)[place]
    with h5py.File("scan.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    assert_means("scan.h5", as_h5py_reads()[place].reshape(shape))


def test_nothing_is_applied_where_all_is_covered():
    def applies(source, *options):
        done = run("run", "sum", source, "-o", "out.h5", "--overwrite", "-v", *options)
        return "no mapping covers" in done.stderr

    values = np.ones((2, 4000), "u1")
    assert not applies(virtual([np.s_[:, n::1000] for n in range(1000)], values=values, fill=0))
    source = virtual([np.s_[:, n::1000] for n in range(999)], values=values, fill=0)
    assert applies(source) and not applies(source, "--select=:,:999")


def test_terabytes_are_not_gone_through():
    frames, each = 1 << 22, 1 << 16
    layout = h5py.VirtualLayout((frames, 1030, 1030), "u2")
    with h5py.File("in.h5", "w") as file:
        module = file.create_dataset("module", (each, 512, 512), "u2", chunks=(1, 512, 512))
        module[0] = 1
        for first in range(0, frames - each, each):
            for row, column in [(0, 0), (0, 518), (518, 0), (518, 518)]:
                place = np.s_[first : first + each, row : row + 512, column : column + 512]
                layout[place] = h5py.VirtualSource(module)
        file.create_virtual_dataset("data", layout, fillvalue=FILL)
    options = ["in.h5::/data", FRAMES, f"--select=::{each},510:520,510:520"]
    assert compute("sum", *options)["total"].sum() == 63 * 16
    assert_reads("in.h5::/data", np.array([1, FILL], "u2"), "--select=0,0,511:513")
