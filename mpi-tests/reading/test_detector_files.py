"""What the HDF5 files of detectors declare, against NumPy's masked arrays."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from launch import run
from numpy.testing import assert_array_equal
from results import compute, save
from scans import GAP, save_master

FRAMES = "--signal-axes=-2,-1"
DETECTOR = "entry/instrument/detector"


def counts(shape=(6, 4, 5), dtype="u2"):
    return np.random.default_rng(1).integers(1, 100, shape).astype(dtype)


def some(shape, seed=2):
    return (np.random.default_rng(seed).random(shape) < 0.3).astype("u4")


def without(frames, *masks):
    return np.ma.array(frames, mask=sum(np.broadcast_to(it, frames.shape) != 0 for it in masks) > 0)


def save_nxmx(frames, name="in.nxs", **fields):
    with h5py.File(name, "w") as file:
        file["entry/data/data"] = frames
        file["entry"].attrs["NX_class"] = "NXentry"
        file["entry/data"].attrs.update(NX_class="NXdata", signal="data")
        file.create_group(DETECTOR).attrs["NX_class"] = "NXdetector"
        file[DETECTOR].update(fields)
    return f"{name}::/entry/data/data"


def save_virtual(sources, shape, dtype, file, name="data"):
    layout, each = h5py.VirtualLayout(shape, dtype), shape[0] // len(sources)
    for number, source in enumerate(sources):
        part = h5py.VirtualSource(*source.split("::"), (each, *shape[1:]))
        layout[number * each : (number + 1) * each] = part
    file.create_virtual_dataset(name, layout)


def assert_sums(source, expected, *options):
    sums = compute("sum", source, FRAMES, *options)
    assert_array_equal(sums["map"], expected.filled(0).sum((-2, -1)))


def assert_means(source, expected):
    """Through a sum, a slice, a scan shape, and a copy in either format."""
    assert_sums(source, expected)
    assert_sums(f"{source}[1::2, ..., ::-1, 1:]", expected[1::2, ..., ::-1, 1:])
    scan = expected.reshape(2, -1, *expected.shape[1:])
    assert_sums(source, scan, f"--scan-shape=2,{scan.shape[1]}")
    for copy in ["copy.h5", "copy.zarr"]:
        run("run", "copy", source, "-o", copy, "--overwrite")
        assert_sums(f"{copy}::/results/data", expected)


def refusal(source):
    return run("run", "sum", source, "-o", "refused.h5", status=1).stderr


def save_channels(**second):
    """Dectris's format "hdf5 nexus v2024.2 nxmx", with names that are not in order."""
    frames, masks = counts((6, 2, 4, 5), "u4"), some((2, 4, 5))
    frames[:, :, 2] = GAP
    names = ["threshold_2", "difference"]
    for number, part in enumerate(np.split(frames, 2), 1):
        with h5py.File(f"s_data_{number:06}.h5", "w") as file:
            file["entry/data/data"] = part
    with h5py.File("s_master.h5", "w") as file:
        data = file.create_group("entry/data")
        data.attrs.update(NX_class="NXdata", signal="data", axes=["image_id", "channel", ".", "."])
        parts = [f"s_data_{number:06}.h5::/entry/data/data" for number in [1, 2]]
        save_virtual(parts, frames.shape, "u4", data)
        data["channel"], file["entry/program_name"] = names, "DECTRIS-DAQ"
        for name, mask in zip(names, masks, strict=True):
            file[f"{DETECTOR}/{name}_channel/pixel_mask"] = mask
        file[f"{DETECTOR}/difference_channel"].update(second)
    return without(frames, masks, frames == GAP)


def test_each_channel_has_its_own_mask():
    expected = save_channels()
    assert_means("s_master.h5::/entry/data/data", expected)
    assert_sums("s_master.h5::/entry/data/data[:, 1]", expected[:, 1])
    assert_sums("s_data_*.h5", expected)


def test_a_channel_with_its_own_limit_and_a_mask_for_each_frame():
    mask = some((6, 4, 5), 3)
    expected = save_channels(saturation_value=70, pixel_mask_2=mask)
    expected[:, 1] = without(expected[:, 1], mask, expected.data[:, 1] > 70)
    assert_means("s_master.h5::/entry/data/data", expected)


def test_data_files_are_read_as_their_master_declares():
    frames, expected = save_master(12)
    assert_means("scan_data_*.h5::/entry/data/data", expected)
    with h5py.File("linked.h5", "w") as file:
        file["frames"] = h5py.ExternalLink("scan_data_000002.h5", "/entry/data/data")
    assert_sums("linked.h5::/frames", expected[4:8])
    assert_sums("scan_data_000002.h5", expected[4:8])
    job = ["run", "sum", "scan_data_000002.h5", FRAMES, "-o"]
    os.utime("scan_master.h5", (1, 1))
    assert "scan_master.h5" in run(*job, "out.h5", status=1).stderr
    run(*job, "scan_master.h5", "--overwrite", status=1)
    assert_sums("scan_master.h5", expected)

    Path("scan_master.h5").write_text("damaged")
    assert "its master scan_master.h5" in refusal("scan_data_000001.h5")
    Path("scan_master.h5").unlink()
    assert_sums("scan_data_*.h5", np.ma.masked_equal(frames, GAP))
    Path("scan_data_000001.h5").rename("other.h5")
    assert_sums("other.h5", np.ma.array(frames[:4]))
    with h5py.File("other.h5", "a") as file:
        file["entry/data/data"].attrs.update(image_nr_low=1, image_nr_high=4)
    assert_sums("other.h5", np.ma.masked_equal(frames[:4], GAP))


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_limits_and_several_masks(dtype):
    frames, first, second = counts(dtype=dtype), some((4, 5)), some((6, 4, 5), 3)
    frames[:, 0, 0], first[0, 0], second[:, 0, 0] = [9, 10, 11, 89, 90, 91], 0, 0
    tagged = first | some((4, 5), 4) << 31
    limits = {"underload_value": 10, "saturation_value": 90}
    source = save_nxmx(frames, pixel_mask=tagged, pixel_mask_7=second, **limits)
    expected = without(frames, first, second, frames < 10, frames > 90)
    assert_means(source, expected)
    with h5py.File("copy.h5") as file:
        copy = file["results/data"]
        assert_array_equal(copy[...], expected.filled(copy.attrs["_FillValue"]))


def test_a_mask_for_each_frame_with_no_value_to_spare():
    frames, mask = counts(), some((6, 4, 5))
    assert_means(save_nxmx(frames, pixel_mask=mask), without(frames, mask))


@pytest.mark.parametrize(
    ("dtype", "bad", "fields"),
    [
        ("u4", [65535, 65535], {"bit_depth_image": 16}),
        ("i4", [-1, -2], {}),
        ("u4", [101, GAP], {"detectorSpecific/countrate_correction_count_cutoff": 100}),
    ],
)
def test_other_marks_of_a_dectris(dtype, bad, fields):
    frames = counts(dtype=dtype)
    frames[::2, 1, :2] = bad
    source = save_nxmx(frames, **{"detectorSpecific/nimages": 6}, **fields)
    assert_means(source, without(frames, np.isin(frames, bad)))


def test_limits_that_exclude_nothing_are_not_applied():
    for limit in [65535, 0]:
        source = save_nxmx(counts(), saturation_value=limit, underload_value=0)
        assert "count" not in compute("stats", source)


def test_a_detector_that_measures_negative_values():
    frames = counts(dtype="i2") - 50
    source = save_nxmx(frames, underload_value=-40, **{"detectorSpecific/nimages": 6})
    assert_sums(source, np.ma.masked_less(frames, -40))


def test_the_detector_is_the_one_that_has_the_frames():
    frames, mask = counts(), some((4, 5))
    save_nxmx(frames, pixel_mask=1 - mask)
    with h5py.File("in.nxs", "a") as file:
        for name, field in [("eiger", "data"), ("merlin", "images")]:
            detector = file.create_group(f"entry/instrument/{name}")
            detector.attrs["NX_class"] = "NXdetector"
            detector.update({field: frames, "pixel_mask": mask, "flatfield": frames[0]})
        file["entry/plot/counts"] = file["entry/instrument/merlin/images"]
        file["entry/plot"].attrs.update(NX_class="NXdata", signal="counts")
        file["entry/plot/other"] = frames
        file["shortcut"] = h5py.SoftLink("/entry/instrument/eiger/data")
        del file["entry/data/data"]
        file["entry/data/data"] = file["entry/instrument/eiger/data"]
    for name in [
        "entry/data/data",
        "entry/plot/counts",
        "entry/instrument/merlin/images",
        "shortcut",
    ]:
        assert_sums(f"in.nxs::/{name}", without(frames, mask))
    for name in ["plot/other", "instrument/merlin/flatfield"]:
        assert "count" not in compute("stats", f"in.nxs::/entry/{name}")


def test_a_mask_of_another_shape():
    frames, mask, each = counts(), some((4, 5)), some((6, 4, 5))
    for stored in [mask.T, mask[None]]:
        assert_sums(save_nxmx(frames, pixel_mask=stored), without(frames, mask))
    source = save_nxmx(frames.reshape(2, 3, 4, 5), pixel_mask=each)
    assert_sums(source, without(frames, each).reshape(2, 3, 4, 5))
    for stored in [np.zeros((3, 3)), np.zeros(0), 0]:
        assert_sums(save_nxmx(frames, pixel_mask=stored), np.ma.array(frames))
    applied = {"pixel_mask_applied": True, "detectorSpecific/pixel_mask": some((8, 8))}
    assert_sums(save_nxmx(frames, **applied), np.ma.array(frames))
    for stored, cause in [
        (some((8, 8)), "(8, 8)"),
        (h5py.ExternalLink("gone.h5", "/a"), "gone.h5"),
    ]:
        source = save_nxmx(frames, pixel_mask=stored)
        message = refusal(source)
        assert all(it in message for it in [cause, "--values stored", "--flags"])
    assert_sums(source, without(frames, mask), "--values=stored", "--flags", save(mask, "flags"))


def save_attributes(frames, name="data", **attributes):
    source = save(frames, name)
    with h5py.File(f"{name}.h5", "a") as file:
        file[name].attrs.update(attributes)
    return source


def test_several_fill_values():
    frames = counts()
    source = save_attributes(frames, _FillValue=frames[0, 0, :2], missing_value=frames[0, 0, 2])
    assert_means(source, without(frames, np.isin(frames, frames[0, 0, :3])))


def test_attributes_in_odd_forms():
    frames = counts()
    odd = {"valid_range": "[10, 90]", "missing_value": "none", "valid_min": []}
    expected = np.ma.masked_outside(frames, 10, 90)
    assert_sums(save_attributes(frames, **odd), expected)
    zarr.create_array("in.zarr", data=frames, attributes=odd)
    assert_sums("in.zarr", expected)
    source = save_attributes(frames.astype("c8"), _FillValue=np.complex64(frames[0, 0, 0]))
    assert_sums(source, np.ma.masked_equal(frames, frames[0, 0, 0]))
    for name, value in [("valid_range", [1, 2, 3]), ("valid_max", [1, 2]), ("_FillValue", "<0")]:
        assert f"its {name}" in refusal(save_attributes(frames, **{name: value}))


def virtual(sources, shape, dtype):
    with h5py.File("virtual.h5", "w") as file:
        save_virtual(sources, shape, dtype, file)
    return "virtual.h5::/data"


@pytest.mark.parametrize("dtype", ["u4", "i8"])
def test_a_virtual_dataset_of_a_detectors_frames(dtype):
    frames, expected = save_master(12)
    parts = [f"scan_data_{number:06}.h5::/entry/data/data" for number in [1, 2, 3]]
    assert_means(virtual(parts, frames.shape, dtype), expected)


def test_a_virtual_dataset_of_packed_values():
    frames = counts()
    packing = {"scale_factor": 0.5, "_FillValue": frames[0, 0, 0]}
    parts = [
        save_attributes(frames[:3], "a", **packing),
        save_attributes(frames[3:], "b", **packing),
    ]
    source = virtual(parts, frames.shape, "u2")
    assert_sums(source, np.ma.masked_equal(frames, frames[0, 0, 0]) * 0.5)
    save_attributes(frames[3:], "b", scale_factor=2)
    assert "b.h5::/b declares other packing" in refusal(source)


def test_a_virtual_dataset_of_sources_with_masks():
    frames, mask = counts(), some((4, 5))
    parts = [save_nxmx(it, f"{n}.nxs", pixel_mask=mask) for n, it in enumerate(np.split(frames, 2))]
    source = virtual(parts, frames.shape, "u2")
    assert_sums(source, without(frames, mask))
    save_nxmx(frames[3:], "1.nxs", pixel_mask=1 - mask)
    assert "differ in the pixel mask" in refusal(source)


@pytest.mark.parametrize("dtype", ["f4", "u2"])
def test_a_virtual_dataset_of_a_result_with_masked_positions(dtype):
    frames, kept = counts(dtype=dtype), np.arange(6) % 3 > 0
    run("run", "copy", save(frames), FRAMES, "--mask", save(kept, "kept"), "-o", "kept-out.h5")
    source = virtual(["kept-out.h5::/results/data"], frames.shape, dtype)
    assert_array_equal(compute("sum", source, FRAMES)["total"], frames[kept].sum(0))
