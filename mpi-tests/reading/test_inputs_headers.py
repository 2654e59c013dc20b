"""Odd names, formats that are refused with a remedy, and headers that claim absurd sizes."""

import json
import os
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from h5py import h5d, h5p, h5s, h5t
from inputs import assert_reads, assert_refused, sample, start_copy
from launch import TIMEOUT, run
from oracles import xr

VALUES = sample((5, 3))
# Any attempt to hold what a header claims fails, instead of exhausting the machine.
BOUNDED = {"prefix": ["prlimit", f"--as={3 << 30}"], "timeout": 60}


def listed(file):
    return [array["path"] for array in run("inspect", file, "--json").json["arrays"]]


def test_a_latin_1_name_is_listed_and_read():
    with h5py.File("in.h5", "w") as file:
        file[b"map_5\xb5m"], file["map_5µm"], file[r"plain\xb5"] = VALUES, VALUES + 1, VALUES + 2
    assert listed("in.h5") == [r"/map_5\xb5m", "/map_5µm", r"/plain\xb5"]
    assert_refused("in.h5", "evident", r"/map_5\xb5m")
    for number, path in enumerate(listed("in.h5")):
        assert_reads(f"in.h5::{path}", VALUES + number)


def test_latin_1_in_groups_links_fields_and_virtual_sources():
    far = os.fsdecode(b"f\xe4r.h5")
    with h5py.File(far, "w") as file:
        file.create_group(b"gr\xfcn")[b"\xb5"] = VALUES
    with h5py.File("in.h5", "w") as file:
        file.id.links.create_external(b"\xe4u\xdfen", b"f\xe4r.h5", b"/gr\xfcn")
        file.id.links.create_soft(b"soft", b"/\xe4u\xdfen/\xb5")
        space, layout = h5s.create_simple(VALUES.shape), h5p.create(h5p.DATASET_CREATE)
        layout.set_virtual(space, b"f\xe4r.h5", b"/gr\xfcn/\xb5", space)
        h5d.create(file.id, b"virtual", h5t.IEEE_F32LE, space, layout)
        record = h5t.create(h5t.COMPOUND, 4)
        record.insert(b"\xb5m", 0, h5t.IEEE_F32LE)
        h5d.create(file.id, b"table", record, space).write(space, space, VALUES, record)
    assert r"/\xe4u\xdfen/\xb5" in listed("in.h5")
    for path in [r"\xe4u\xdfen/\xb5", "soft", "virtual", r"table/\xb5m"]:
        assert_reads(f"in.h5::{path}", VALUES)


def test_latin_1_in_nexus_attributes():
    with h5py.File("in.h5", "w") as file:
        file.attrs.update(NX_class="NXdata", signal=np.bytes_(b"z\xe4hler"))
        file.attrs["axes"], file.attrs[b"\xb0C_indices"] = np.array([b".", b"\xb5m"]), 0
        file.update({b"z\xe4hler": VALUES, b"\xb5m": [2, 4, 8], b"\xb0C": np.arange(5) + 20})
    assert_reads("in.h5", VALUES)
    copy = xr.load_dataset("out.h5", group="entry/data", engine="h5netcdf")
    assert (copy[r"\xb5m"][-1], copy[r"\xb0C"][-1]) == (8, 24)


def test_a_latin_1_folder_in_a_zarr_store():
    group = zarr.open_group("in.zarr")
    group.create_array("dark", data=VALUES + 1)
    group.create_array("map", data=VALUES)
    os.rename(b"in.zarr/map", b"in.zarr/5\xb5m")
    assert listed("in.zarr") == [r"/5\xb5m", "/dark"]
    assert_reads(r"in.zarr::5\xb5m", VALUES)


def test_the_newest_format_is_read_or_its_remedy_is_named():
    with h5py.File("in.h5", "w", libver="latest") as file:
        file.create_dataset("data", data=VALUES, chunks=(2, 3), compression="gzip")
    if "HDF5 1." in run("--version").stdout and h5py.version.hdf5_version_tuple >= (2,):
        for source in ["in.h5", "in.h5::data"]:
            assert_refused(source, "newer HDF5", "bundled-hdf5")
    else:
        assert_reads("in.h5", VALUES)


@pytest.mark.parametrize("libver", ["earliest", "v110"])
@pytest.mark.parametrize("member_bytes", [4096, 2**20])
def test_the_advice_for_a_family_of_files_works(libver, member_bytes):
    values, options = sample((50, 50)), {"memb_size": member_bytes, "libver": (libver, "v110")}
    with h5py.File("in%d.h5", "w", driver="family", **options) as file:
        file["data"] = values
    message = assert_refused("in0.h5", "family driver")
    command = re.search("`(.*)`", message)[1].replace("NAME", "in")
    subprocess.run(command, shell=True, check=True, timeout=TIMEOUT)
    assert_reads("JOINED.h5", values)


def test_a_split_file_is_not_called_incomplete():
    with h5py.File("in", "w", driver="split") as file:
        file["data"] = VALUES
    assert_refused("in-m.h5", "split or multi driver")


def numbered_sources(pattern):
    space, layout = h5s.create_simple((0, 3), (h5s.UNLIMITED, 3)), h5p.create(h5p.DATASET_CREATE)
    space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), (5, 1), (5, 3))
    layout.set_virtual(space, pattern.encode(), b"data", h5s.create_simple((5, 3)))
    with h5py.File("in.h5", "w") as file:
        h5d.create(file.id, b"data", h5t.IEEE_F32LE, space, layout)


@pytest.mark.parametrize("target", ["unmounted", "run1"])
def test_a_numbered_source_that_is_out_of_reach_does_not_end_the_array(target):
    numbered_sources("run%b/frames.h5")
    Path("run0").mkdir()
    with h5py.File("run0/frames.h5", "w") as file:
        file["data"] = VALUES
    assert_reads("in.h5", VALUES)
    Path("run1").symlink_to(target)
    assert_refused("in.h5", "run1/frames.h5", "out of reach")


@pytest.mark.parametrize("kind", ["boxes", "unlimited", "ends-in-a-block"])
def test_a_vast_virtual_selection_is_never_listed(kind):
    length, limit = 2**31 - (2 if kind == "unlimited" else 1), (h5s.UNLIMITED,)
    layout = h5p.create(h5p.DATASET_CREATE)
    source, space = h5s.create_simple((length,), limit), h5s.create_simple((2 * length,), limit)
    if kind == "boxes":
        space.select_hyperslab((0,), (1,), block=(2,))
        space.select_hyperslab((3,), (1,), block=(length - 2,), op=h5s.SELECT_OR)
    else:
        source.select_hyperslab((0,), (1,), block=limit)
        space.select_hyperslab((0,), limit, (3,), (2,))
    layout.set_virtual(space, b".", b"source", source)
    with h5py.File("in.h5", "w", libver=("v110", "v110")) as file:
        file.create_dataset("source", (length,), "u1", chunks=(4,), maxshape=(None,))[:4] = 7
        h5d.create(file.id, b"data", h5t.STD_U8LE, space, layout)
    if kind == "ends-in-a-block":
        assert_refused("in.h5::data", "ends inside a block", "limit", **BOUNDED)
        assert "ends inside a block" in run("inspect", "in.h5", **BOUNDED).stdout
    else:
        expected = np.array([7, 7, 0, 7, 7], "u1")
        assert_reads("in.h5::data", expected, "--select", ":5", "--threads", 1, **BOUNDED)


def test_a_vast_element_is_not_allocated():
    with h5py.File("in.h5", "w") as file:
        element = h5t.array_create(h5t.STD_U8LE, (60_000, 60_000))
        h5d.create(file.id, b"data", element, h5s.create_simple((2,)))
    assert_reads("in.h5", np.zeros(3, "u1"), "--select", "0,0,:3", "--threads", 1, **BOUNDED)


def test_vast_axes():
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data=VALUES).attrs["signal"] = 1
        file.create_dataset("x", (2**40, 2**40), "f4", chunks=(1, 1)).attrs["axis"] = 1
        group = file.create_group("empty")
        group.attrs.update(signal="data", axes=[".", "x", "."])
        group.create_dataset("data", (0, 2**24 + 1, 3), "f4")
        group.create_dataset("x", (2**24 + 1,), "f4", chunks=(1024,))
    assert_reads("in.h5::data", VALUES, "--threads", 1, **BOUNDED)
    assert "and yet has an axis" in start_copy("in.h5::empty/data", **BOUNDED).stderr


@pytest.mark.parametrize("nested", [False, True])
def test_a_vast_shard_index(nested):
    zarr.create_array("in.zarr", data=VALUES.astype("u1"), chunks=(1, 1), shards=(5, 3))
    path = Path("in.zarr/zarr.json")
    document = json.loads(path.read_text())
    document["chunk_grid"]["configuration"]["chunk_shape"] = [2**14, 2**14]
    if nested:
        document["codecs"].insert(0, {"name": "transpose", "configuration": {"order": [0, 1]}})
    path.write_text(json.dumps(document))
    assert_refused("in.zarr", "damaged" if nested else "limit", **BOUNDED)


@pytest.mark.parametrize(
    ("data", "flags", "words"),
    [
        ((2**40,), (2**40,), "more than the file can hold"),
        ((2,), (2**40, 2**40), "more than the file can hold"),
        ((1, 2**40), (1,), "limit of 4 GiB"),
    ],
)
def test_a_vast_store(data, flags, words):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("data", data, "u1", chunks=(1,) * len(data))
        file.create_dataset("flags", flags, h5py.string_dtype(), chunks=(1,) * len(flags))
    done = run("store", "status", "in.h5", "--check-data", status=None, **BOUNDED)
    assert done.status in [0, 1] and words in done.stdout + done.stderr
