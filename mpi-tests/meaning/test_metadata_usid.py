"""The USID results group, against files that pyUSID writes and reads."""

import subprocess

import h5py
import numpy as np
import pytest
from launch import run
from oracles import usid, xr
from results import save

Y, X = np.array([1.0, 2.5, 7.0]), np.array([10.0, 20.0, 40.0, 80.0])
CYCLE, BIAS = np.array([0.0, 1.0]), np.array([-1.0, 0.0, 0.5])
CUBE = np.arange(3 * 4 * 2 * 3, dtype="f4").reshape(3, 4, 2, 3)


@pytest.fixture(autouse=True)
def main_dataset(in_own_folder, monkeypatch):
    # pyUSID still calls a function that NumPy 2 removed.
    monkeypatch.setattr(np, "product", np.prod, raising=False)
    with h5py.File("in.h5", "w") as file:
        usid.hdf_utils.write_main_dataset(
            file.create_group("Measurement_000/Channel_000"),
            CUBE.reshape(12, 6),
            "Raw_Data",
            "Current",
            "nA",
            [usid.Dimension("Y", "um", Y), usid.Dimension("X", "nm", X)],
            [usid.Dimension("Cycle", "a.u.", CYCLE), usid.Dimension("Bias", "V", BIAS)],
            slow_to_fast=True,
        )


def job(process, *options, **launch):
    return run("run", process, "in.h5", "-o", "out.h5", *options, **launch)


def n_dimensional(dataset, *order):
    main = usid.USIDataset(dataset)
    labels = list(main.n_dim_labels)
    return main.get_n_dim_form().transpose([labels.index(label) for label in order])


def test_results_are_main_datasets():
    job("sum")
    with h5py.File("out.h5") as file:
        group = file["Raw_Data-sum_000"]
        sums = n_dimensional(group["map"], "Y", "X", "value")
        assert np.array_equal(sums[..., 0], CUBE.sum((2, 3)))
        assert usid.USIDataset(group["map"]).pos_dim_descriptors == ["Y (um)", "X (nm)"]
        assert group["map"].attrs["units"] == "nA"
        assert group["completed_positions"][:].tolist() == [1] * 12
        assert (group.attrs["last_pixel"], group.attrs["tool"]) == (12, "sum")
        assert group.attrs["source"].endswith("in.h5::/Measurement_000/Channel_000/Raw_Data")
    for engine in ["h5netcdf", "netcdf4"]:
        sums = xr.load_dataset("out.h5", group="entry/map", engine=engine)["map"]
        assert sums.dims == ("position",) and np.array_equal(sums.X, np.tile(X, 3))
    subprocess.run(["h5dump", "out.h5"], check=True, capture_output=True, timeout=60)


def test_ancillaries_follow_select():
    job("copy", "--select", ":3:-1,3:", "--compression", "gzip", "--delete-shards")
    with h5py.File("out.h5") as file:
        data = file["Raw_Data-copy_000/data"]
        found = n_dimensional(data, "Y", "X", "Cycle", "Bias")
        assert np.array_equal(found, CUBE[:0:-1, ::-1, 1:])
        main = usid.USIDataset(data)
        assert np.array_equal(main.get_pos_values("X"), X[::-1])
        assert np.array_equal(main.get_spec_values("Bias"), BIAS)
        assert main.data_descriptor == "Current (nA)"


def test_parameters_item_axes_and_masked_positions():
    wanted = np.arange(12) % 5 > 0
    with h5py.File("side.h5", "w") as file:
        file["matrix"], file["mask"] = np.eye(6, 2), wanted
    job("xrf-fit", "--model", "side.h5::/matrix", "--no-snip", "--mask", "side.h5::/mask")
    with h5py.File("out.h5") as file:
        group = file["Raw_Data-xrf_fit_000"]
        weights = n_dimensional(group["weights"], "Y", "X", "line").reshape(12, 2)
        np.testing.assert_allclose(weights[wanted], CUBE.reshape(12, 6)[wanted, :2], rtol=1e-6)
        assert np.array_equal(group["completed_positions"], wanted)
        assert group.attrs["no_snip"] and group.attrs["model"] == "side.h5::/matrix"


def test_an_item_with_several_axes_has_a_spectroscopic_dimension_for_each():
    frames = np.arange(12 * 2 * 5 * 3.0).reshape(12, 2, 5, 3)
    job("rows", "--other", save(frames), program="trial")
    with h5py.File("out.h5") as file:
        group = file["Raw_Data-rows_000"]
        axes = [scales[0].name.lstrip("/") for scales in file["results/other"].dims][1:]
        assert np.array_equal(group["other"], frames.reshape(12, 30))
        found = n_dimensional(group["other"], "Y", "X", *axes)
        assert np.array_equal(found, frames.reshape(3, 4, 2, 5, 3))
        main = usid.USIDataset(group["other"])
        values = [main.get_spec_values(axis).tolist() for axis in axes]
        assert values == [list(range(length)) for length in frames.shape[1:]]
        assert np.array_equal(n_dimensional(group["scaled"], "Y", "X", "Cycle", "Bias"), CUBE)


def test_broken_ancillaries_cost_only_the_group():
    with h5py.File("in.h5", "a") as file:
        channel = file["Measurement_000/Channel_000"]
        channel["Raw_Data"].attrs["Position_Values"] = channel["Spectroscopic_Values"].ref
    assert "ignoring its USID ancillaries" in job("sum").stderr
    with h5py.File("out.h5") as file:
        assert "Raw_Data-sum_000" not in file
        assert np.array_equal(file["results/map"], CUBE.reshape(12, 6).sum(1))


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_completed_positions_with_a_status_too_short_to_compress(compression):
    job("copy", "--select", ":3", "--unit-size", 3, "--compression", compression)
    with h5py.File("out.h5") as file:
        assert file["Raw_Data-copy_000/completed_positions"][()].tolist() == [1, 1, 1]


@pytest.mark.parametrize(("dtype", "factor"), [("u1", 1), ("f4", 1), ("i2", 0.5)])
def test_a_main_dataset_means_what_its_result_does(dtype, factor):
    stored, wanted = (CUBE.reshape(12, 6) + 184).astype(dtype), np.arange(12) % 3 > 0
    with h5py.File("in.h5", "r+") as file:
        group = file["Measurement_000/Channel_000"]
        attributes = dict(group.pop("Raw_Data").attrs)
        group.create_dataset("Raw_Data", data=stored).attrs.update(attributes)
        if factor != 1:
            group["Raw_Data"].attrs["scale_factor"] = factor
    job("copy", "--mask", save(wanted, "mask"))
    with h5py.File("out.h5") as file:
        main = file["Raw_Data-copy_000/data"]
        assert main.attrs.get("scale_factor", 1) == factor
        np.testing.assert_array_equal(main[0], np.full(6, main.attrs.get("_FillValue", np.nan)))
    # As bytes, one valid value is the same as the fill value.
    run("run", "stats", "out.h5::/Raw_Data-copy_000/data", "-o", "next.h5")
    with h5py.File("next.h5") as file:
        np.testing.assert_allclose(file["results/mean"], stored[wanted].mean(0, "f8") * factor)


def test_failed_rows_of_a_main_dataset_are_left_out():
    with h5py.File("in.h5", "r+") as file:
        file["Measurement_000/Channel_000/Raw_Data"][5, 0] = np.nan
    job("xrf-roi", "--roi=a=0:0.03", "--no-snip", status=None)
    run("run", "stats", "out.h5::/Raw_Data-xrf_roi_000/roi", "-o", "next.h5")
    with h5py.File("next.h5") as file:
        rows = np.delete(CUBE.reshape(12, 6), 5, axis=0)
        np.testing.assert_allclose(file["results/mean"], [rows[:, :3].sum(1).mean(dtype="f8")])
