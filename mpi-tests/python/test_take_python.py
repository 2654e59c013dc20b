"""`take=`, against xarray's and NumPy's indexing."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from launch import ROOT
from numpy.testing import assert_array_equal
from oracles import xr

VALUES = np.random.default_rng(0).integers(0, 50, (6, 7, 3)).astype("f8")
HITS = VALUES.sum(2) > 85
ROWS, COLUMNS = np.nonzero(HITS)


@pytest.fixture
def scan():
    coordinates = {"y": np.arange(6) * 0.5, "x": np.arange(7) + 10.0}
    return xr.DataArray(VALUES, coordinates, ["y", "x", "energy"]).assign_coords(
        edge=("x", list("abcdefg"))
    )


def test_hits_of_a_result_are_taken_with_their_coordinates(scan):
    counts = sw.run("sum", scan, workers=0)["map"]
    named = scan.sum("energy") > 85
    for take in [counts[...] > 85, named.T, named[::-1], HITS.tolist()]:
        found = sw.run("copy", scan, take=take, workers=0)["data"].to_xarray()
        assert found.dims == ("position", "energy")
        assert_array_equal(found, VALUES[HITS])
    assert_array_equal([found.y_in_input, found.x_in_input], [ROWS, COLUMNS])
    assert_array_equal([found.y, found.x], [scan.y[ROWS], scan.x[COLUMNS]])
    assert_array_equal(found.edge, scan.edge[COLUMNS])
    marks = sw.map(lambda it: it.sum() > 85, scan, workers=0)["result"]
    assert sw.run("sum", scan, take=marks, workers=0)["map"].shape == ROWS.shape


def test_a_take_along_one_axis_leaves_the_others(scan):
    wanted = scan.x % 3 != 0
    found = sw.run("copy", scan, take=wanted, workers=0)["data"].to_xarray()
    expected = scan.isel(x=wanted.values)
    assert found.dims == expected.dims
    assert_array_equal(found, expected)
    assert_array_equal([found.x, found.x_in_input], [expected.x, expected.x - 10])


def test_a_lazy_input_and_arrays_beside_it_are_taken_alike(scan):
    def function(spectrum, gain, dark):
        return {"value": spectrum * gain - dark, "peaks": sw.Ragged(spectrum[spectrum > 30])}

    lazy, gains, darks = scan.chunk(y=2, x=3) + 0, np.arange(7.0), np.arange(18.0).reshape(3, 6)
    beside = {"gain": sw.aligned(gains, [1]), "dark": sw.aligned(darks, [2, 0])}
    found = sw.map(function, lazy, take=HITS, select=np.s_[1:], kwargs=beside, workers=2)
    rows, columns = ROWS[ROWS > 0], COLUMNS[ROWS > 0]
    spectra = VALUES[rows, columns]
    assert_array_equal(found["value"], spectra * gains[columns, None] - darks.T[rows])
    owners = np.nonzero(spectra > 30)[0]
    assert_array_equal(found["peaks"].row_positions, np.c_[rows, columns][owners])
    peaks = found["peaks"].to_xarray()
    assert_array_equal([peaks.peaks_position_index, peaks.peaks_y_in_input], [owners, rows[owners]])


class Places(sw.Process):
    def setup(self, plan):
        self.spectra = plan.positions()
        self.numbers = plan.output("numbers", [3], "i8")
        self.rows = self.spectra.stored_indices(0)
        self.gains = plan.side_along("gains.npy", [1])

    def unit_computation(self, unit):
        places = [unit.coordinates(row) for row in range(len(unit))]
        found = [
            [self.spectra.stored_position(at), self.rows[at[0]], self.gains[at[0]]] for at in places
        ]
        unit.put(self.numbers, found)


def test_a_process_knows_where_its_positions_are_stored(scan):
    np.save("gains.npy", np.arange(7) * 2)
    found = sw.run(Places(), scan, take=HITS, select=np.s_[::-1], workers=0)["numbers"]
    rows, columns = np.nonzero(HITS[::-1])
    assert_array_equal(found, np.c_[(5 - rows) * 7 + columns, 5 - rows, 2 * columns])


def test_a_failure_names_the_position_in_the_input(scan):
    def function(spectrum):
        assert (spectrum != VALUES[ROWS[4], COLUMNS[4]]).any()
        return 0

    found = sw.map(function, scan, take=HITS, keep_going=True, workers=0)
    (failed,) = found.failures
    assert tuple(failed.position) == (ROWS[4], COLUMNS[4])


def test_labels_and_whole_series_are_taken_alike(scan):
    labels = np.arange(7) % 2
    taken, own = VALUES[HITS], labels[COLUMNS]
    groups = [taken[own == label] for label in range(2)]
    options = {"take": HITS, "by": labels, "workers": 0}
    sums = sw.run("sum", scan, **options)["total"]
    assert_array_equal(sums, [it.sum(0) for it in groups])
    beside = {"own": sw.aligned(sums, by=labels)}
    found = sw.map(lambda _, own: own, scan, take=HITS, kwargs=beside, workers=0)["result"]
    assert_array_equal(found, sums[...][own])
    assert_array_equal(
        sw.run("quantile", scan, **options)["quantile"][:, 0], [np.median(it, 0) for it in groups]
    )


def test_labels_that_lack_an_axis_of_the_take_follow_it(scan):
    take, labels = scan.isel(x=0, drop=True) > 25, scan.isel(y=0, drop=True).astype(int) % 3
    found = sw.run("quantile", scan, signal_axes=(), take=take, by=labels, workers=0)["quantile"]
    own = [scan.where(take & (labels == it)).median() for it in range(3)]
    assert_array_equal(found[:, 0], own)


def test_blocks_have_the_taken_frames_as_neighbours():
    def ahead(block):
        return np.roll(block, -1, 0)

    wanted = np.array([1, 0, 1, 1, 0, 1], bool)
    options = {"blocks": (2, -1, -1), "halo": (1, 0, 0), "edge": "nearest", "workers": 0}
    found = sw.map(ahead, VALUES, take=wanted, **options)["result"]
    assert_array_equal(found, VALUES[[2, 3, 5, 5]])
    with pytest.raises(sw.UsageError, match="no neighbours"):
        sw.map(ahead, VALUES, take=HITS, halo=(1, 0), signal_axes=[2], workers=0)


def test_projections_have_their_angles_where_no_attribute_names_those():
    key = np.array([2, 1, 0, 0, 1, 0])
    with h5py.File("scan.nxs", "w") as file:
        data = file.create_group("entry/data")
        data.attrs.update(NX_class="NXdata", signal="data")
        data["data"] = np.array([500, 1000, 10])[key, None, None] * np.ones((2, 2), "u2")
        data["image_key"], data["rotation_angle"] = key, np.arange(6.0)
    found = sw.run("flat-field", "scan.nxs::/entry/data/data", workers=0)["data"].to_xarray()
    assert found.rotation_angle.values.tolist() == [2, 3, 5]


def recipe_with(word, page="recipes.md"):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (script,) = (it for it in blocks if word in it)
    return script


def test_the_recipe_for_hits_by_pump_state(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import make_recipe_data

    make_recipe_data.pump_probe(np.random.default_rng(0))
    exec(recipe_with("shots.h5"), names := {})
    with h5py.File("shots.h5") as file:
        frames, pump = file["frames"][...], file["pump"][...]
    is_hit = frames.sum((1, 2)) > 1000
    on, off = (frames[is_hit & (pump == state)].mean(0) for state in (b"on", b"off"))
    assert 30 < is_hit.sum() < 90
    assert_array_equal(names["difference"], on - off)


def test_the_recipe_from_an_nxtomo_to_slices(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import make_recipe_data
    import tifffile

    make_recipe_data.nxtomo(np.random.default_rng(0))
    script, first, again = recipe_with("tomo.nxs", "tomography.md"), {}, {}
    exec(script, first)
    exec(script, again)
    assert (first["volume"].computed, again["volume"].computed) == (32, 0)

    # A ball of radius 12 and density 1/24 lies 15 pixels from the axis.
    z, y, x = np.ogrid[-16:16, -32:32, -32:32]
    radius = np.sqrt(z**2 + y**2 + (x - 15) ** 2)
    assert first["volume"]["result"][...][radius < 10].mean() == pytest.approx(1 / 24, rel=0.05)
    slices = np.array([tifffile.imread(it) for it in sorted(Path().glob("slice_*.tif"))])
    assert slices.dtype == "u1" and slices[radius < 10].min() > slices[radius > 14].mean() + 100
