"""What is missing, and what the axes are, from one job to the next and to other programs."""

import h5py
import numpy as np
import pytest
import trial
import xarray
import zarr
from expected import MASKED
from job_files import read, save
from launch import run
from numpy.testing import assert_allclose, assert_array_equal
from results import compute
from scans import save_master
from stored import unpack

FRAMES = "--signal-axes=-2,-1"
# Every value of the type occurs, so no mark can be free.
BYTES = (
    np.arange(10 * 16 * 16).reshape(10, 16, 16).astype("u1")
    + np.arange(10, dtype="u1")[:, None, None]
)
HITS = np.arange(10) % 3 == 1
outputs = pytest.mark.parametrize("output", ["first.h5", "first.zarr"])


def in_xarray(output, name):
    engine = "zarr" if output.endswith(".zarr") else "netcdf4"
    with xarray.open_datatree(output, engine=engine) as tree:
        return tree["results"].to_dataset()[name].load()


def assert_stats(source, masked, *options, **launch):
    """`masked` has the job's positions on its first axis."""
    found = compute("stats", source, *options, **launch)
    assert_allclose(found["mean"], masked.mean(0).filled(np.nan))
    for name in ["min", "max"]:
        wanted = getattr(masked, name)(0)
        assert_array_equal(found[name][~np.ma.getmaskarray(wanted)], wanted.compressed())


def only(values, kept):
    kept = np.reshape(kept, np.shape(kept) + (1,) * (values.ndim - np.ndim(kept)))
    return np.ma.array(values, mask=np.broadcast_to(~kept, values.shape))


@outputs
@pytest.mark.parametrize("dtype", ["u1", "bool", "f4"])
def test_masked_positions_stay_out_of_the_next_job(output, dtype):
    values = save("in.h5", (BYTES % 2 if dtype == "bool" else BYTES).astype(dtype))
    save("hits.h5", HITS)
    run("run", "copy", "in.h5", FRAMES, "--mask=hits.h5", "-o", output)
    for source in [output, f"{output}.shards/virtual.h5"]:
        assert_stats(source, only(values, HITS), FRAMES, ranks=2)
        assert_array_equal(read()["status"] != MASKED, HITS)
    assert_stats(f"{output}[::-2]", only(values, HITS)[::-2], FRAMES, "--select=0:")
    # With the positions along the signal, they are missing values.
    across = compute("sum", output, "--signal-axes=0")["map"]
    assert_array_equal(across, values[HITS].sum(0))


@outputs
def test_other_programs_see_masked_and_failed_integers_as_missing(output):
    save("in.h5", np.ones((10, 5)))
    save("hits.h5", HITS)
    trial.run("rows", "in.h5", "--mask=hits.h5", out=output, fail=[4], status=3)
    assert_array_equal(in_xarray(output, "index"), [np.nan, 1, *[np.nan] * 5, 7, np.nan, np.nan])
    assert compute("stats", f"{output}::/results/index", "--signal-axes=none")["mean"] == 4
    trial.run("rows", "in.h5", "--overwrite", out=output)
    assert in_xarray(output, "index").dtype == "u8"


@outputs
def test_other_programs_keep_saturated_pixels_beside_masked_frames(output):
    values = save("in.h5", np.resize(np.array([0, 255, 7], "u1"), BYTES.shape))
    save("hits.h5", HITS)
    run("run", "copy", "in.h5", FRAMES, "--mask=hits.h5", "-o", output)
    assert_array_equal(in_xarray(output, "data"), only(values, HITS).astype(float).filled(np.nan))


def test_pending_positions_are_missing_in_the_virtual_file():
    save("in.h5", np.ones((10, 5)))
    trial.run("rows", "in.h5", "--unit-size=2", *trial.IN_ORDER, out="a.h5", error=[4], status=1)
    trial.tool("merge", out="a.h5", status=75)
    virtual = "a.h5.shards/virtual.h5"
    assert_array_equal(in_xarray(virtual, "index"), [0, 1, 2, 3, *[np.nan] * 6])
    assert compute("stats", f"{virtual}::/results/index", "--signal-axes=none")["mean"] == 1.5


def test_an_output_of_format_1_keeps_its_masked_positions_too():
    unpack("complete")
    stored = read()
    run("run", "stats", "out.h5::/results/index", "--signal-axes=none", "-o", "next.h5")
    assert read("next.h5")["mean"] == stored["index"][stored["status"] == 1].mean()


def test_a_result_serves_as_a_mask_and_as_an_aligned_input():
    values = save("in.h5", np.arange(1.0, 11)[:, None])
    save("hits.h5", HITS)
    run("run", "sum", "in.h5", "--mask=hits.h5", "-o", "first.h5")
    trial.run("rows", "in.h5", "--mask=hits.h5", out="rows.h5")
    for mask in ["first.h5::/results/map", "rows.h5::/results/index"]:
        assert compute("sum", "in.h5", f"--mask={mask}")["total"] == values[HITS].sum()
    trial.run("rows", "in.h5", "--other=rows.h5::/results/index", "--overwrite")
    assert_array_equal(read()["other"], np.where(HITS, np.arange(10), np.nan))


@outputs
def test_a_copy_of_a_master_keeps_its_gaps(output):
    _, masked = save_master()
    run("run", "copy", "scan_master.h5", "-o", output)
    assert_array_equal(in_xarray(output, "data"), masked.astype(float).filled(np.nan))
    assert_array_equal(compute("sum", output, FRAMES)["map"], masked.sum((1, 2)))
    for steps in [["--then=sum"], ["--then=copy", "--then=sum"], ["--also=sum"]]:
        found = compute("copy", "scan_master.h5", FRAMES, *steps)
        assert_array_equal(found.get("map", found.get("sum_map")), masked.sum((1, 2)))


@outputs
@pytest.mark.parametrize("how", ["invalid", "signal-mask", "signal flags", "flags"])
def test_a_copy_keeps_what_the_user_declares_missing(output, how):
    save("in.h5", BYTES)
    bad = BYTES == 7 if "signal" not in how else np.eye(16, dtype=bool)
    np.save("bad.npy", ~bad if how == "signal-mask" else bad)
    option = {"invalid": "--invalid=7", "signal-mask": "--signal-mask=bad.npy"}.get(
        how, "--flags=bad.npy"
    )
    masked = np.ma.array(BYTES, mask=np.broadcast_to(bad, BYTES.shape))
    run("run", "copy", "in.h5", FRAMES, option, "--select=1:,::-1", "-o", output)
    masked = masked[1:, ::-1]
    assert read(output)["data"].dtype == "u1"
    assert np.isnan(in_xarray(output, "data").values[masked.mask]).all()
    assert_stats(output, masked, FRAMES)
    run("run", "copy", output, "--select=:,2:", "-o", "second.h5")
    assert_array_equal(compute("sum", "second.h5", FRAMES)["map"], masked[:, 2:].sum((1, 2)))
    chained = compute("copy", "in.h5", FRAMES, option, "--select=1:,::-1", "--then=sum")
    assert_array_equal(chained["map"], masked.sum((1, 2)))


@outputs
@pytest.mark.parametrize("frames", [1, 10])
def test_an_extreme_of_nothing_stays_missing(output, frames):
    """The maxima of one frame take every value, and those of ten leave some free."""
    values = save("in.h5", np.tile(BYTES[:frames], 2))
    kept = np.arange(32) < 31
    np.save("kept.npy", np.broadcast_to(kept, (16, 32)))
    run("run", "stats", "in.h5", FRAMES, "--signal-mask=kept.npy", "-o", output)
    assert np.isnan(in_xarray(output, "max")[:, 31]).all()
    found = compute("sum", f"{output}::/results/max", "--signal-axes=0,1")
    assert found["map"] == values.max(0)[:, kept].sum()


@outputs
def test_masked_and_failed_parts_of_blocks_stay_missing(output):
    values = save("in.h5", np.arange(1, 25).reshape(6, 4))
    kept = save("kept.h5", np.arange(6) != 1)
    words = ["tiles", "in.h5", "--block=2,2", "--mask=kept.h5", "--keep-going"]
    trial.run(*words, out=output, error=[18], status=3)
    masked = np.ma.array(only(values, kept), copy=True)
    masked[4:, 2:] = np.ma.masked
    assert_array_equal(in_xarray(output, "core"), masked.astype(float).filled(np.nan))
    assert_stats(f"{output}::/results/core", masked)
    assert_array_equal(read()["status"] != MASKED, kept)


def test_a_mask_crosses_the_stages_of_a_chain():
    save("in.h5", BYTES)
    save("hits.h5", HITS)
    found = compute("copy", "in.h5", FRAMES, "--mask=hits.h5", "--then=sum", "--signal-axes=0")
    assert_array_equal(found["map"], BYTES[HITS].sum(0))


def test_a_nan_that_stood_for_a_missing_value_is_still_one():
    values = save("in.h5", np.array([[1, -9], [3, 4], [5, 6]], "i2"))
    trial.run("rows", "in.h5", "--invalid=-9", out="first.h5")
    assert_stats("first.h5::/results/scaled", np.ma.masked_equal(values, -9))


def test_a_process_that_says_nothing_gets_physical_values():
    with h5py.File("in.h5", "w") as file:
        file["data"] = np.array([[2, -1], [4, 6]], "i2")
        file["data"].attrs.update(scale_factor=0.5, _FillValue=np.int16(-1))
    assert "warning" not in trial.run("rows", "in.h5").stderr
    assert_array_equal(read()["scaled"], [[1, np.nan], [2, 3]])
    assert_array_equal(read()["high"], [2, 3])


def test_a_ragged_result_is_no_array_of_positions():
    save("in.h5", np.array([[800, 0], [900, 950], [0, 0]]))
    trial.run("lists", "in.h5", out="first.h5")
    refused = run("run", "sum", "first.h5::/results/found", "-o", "out.h5", status=1)
    assert "ragged" in refused.stderr and "[:]" in refused.stderr
    assert compute("sum", "first.h5::/results/found[:]")["total"][2] == 2650


def test_our_own_zarr_with_a_lost_chunk_is_no_input():
    save("in.h5", BYTES)
    run("run", "copy", "in.h5", "-o", "first.zarr", "--chunks=1,16,16", "--delete-shards")
    zarr.open_array("first.zarr/results/data").store.root.joinpath("c.3.0.0").unlink()
    for options in [[], ["--absent=fill"]]:
        refused = run("run", "sum", "first.zarr", "-o", "out.h5", *options, status=1)
        assert "lost a chunk" in refused.stderr


@outputs
def test_complex_results_with_gaps_open_in_xarray(output):
    np.save("in.npy", np.ones((2, 4, 4), "c8"))
    np.save("kept.npy", 1 - np.eye(4)[::-1] * np.eye(4)[0][:, None])
    run("run", "bin", "in.npy", "--factor=2", "--signal-mask=kept.npy", "-o", output)
    if output.endswith(".zarr"):
        assert_array_equal(np.isnan(in_xarray(output, "data")[0]), [[0, 1], [0, 0]])
    assert_array_equal(compute("sum", output, FRAMES)["map"], [12, 12])


def test_the_zeros_of_ome_zarr_are_values():
    group = zarr.open_group("in.zarr", mode="w", zarr_format=2)
    image = {"version": "0.3", "axes": list("zyx"), "datasets": [{"path": "0"}]}
    group.attrs["multiscales"] = [image]
    level = group.create_array("0", shape=(4, 2, 2), dtype="u2", fill_value=0)
    level[3], level.attrs["_ARRAY_DIMENSIONS"] = 8, list("zyx")
    assert_array_equal(compute("stats", "in.zarr", FRAMES)["mean"], np.full((2, 2), 2))


def curved_grid():
    rng = np.random.default_rng(1)
    coordinates = {
        "t": ("t", np.arange(6.0), {"units": "s"}),
        "run": ("t", list("aabbcc")),
        "lat": (("y", "x"), rng.random((4, 6)), {"units": "degrees_north"}),
        "lon": (("x", "y"), rng.random((6, 4))),
        "height": 2.0,
    }
    return xarray.DataArray(rng.random((6, 4, 6)), coordinates, ("t", "y", "x"), name="v")


@outputs
@pytest.mark.parametrize("source", ["in.nc", "in.zarr"])
def test_coordinates_along_several_axes_pass_through_two_jobs(source, output):
    grid = curved_grid()
    grid["run"] = grid["run"].astype(object)
    grid.to_netcdf(source) if source == "in.nc" else grid.to_zarr(source, consolidated=False)
    first = run("run", "copy", f"{source}::/v", "--select=1:,::-1", "-o", output)
    second = run("run", "bin", output, "--factor=2", "-o", "out.h5")
    assert "warning" not in first.stderr + second.stderr
    wanted = grid[1:, ::-1].drop_vars("height").assign_coords(lon=grid["lon"].T[::-1].variable)
    with xarray.open_dataset("out.h5", group="entry/data") as found:
        xarray.testing.assert_allclose(found["data"], wanted.coarsen(y=2, x=2).sum())
        assert found["lat"].units == "degrees_north"


def test_a_result_in_the_shape_of_the_signal_gets_its_axes():
    curved_grid().to_netcdf("in.nc")
    trial.run("rows", "in.nc::/v", FRAMES)
    with xarray.open_dataset("out.h5", group="entry/total") as found:
        assert found["total"].dims == ("y", "x") and "lat" in found["total"].coords
