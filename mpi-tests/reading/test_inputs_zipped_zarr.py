"""Zarr stores in zip archives, as zarr-python and archivers write them."""

import warnings
import zipfile
from pathlib import Path
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, ZipFile

import numpy as np
import pytest
import zarr
from damage import assert_survives_damage
from inputs import assert_reads, assert_refused, overwrite_bytes, sample
from launch import run
from oracles import xr

VALUES = sample((6, 10, 12), "u2")
# Its chunks are not stored.
VALUES[2:4] = 0


def zipped(folder, prefix="", method=ZIP_STORED, name="in.zip"):
    with ZipFile(name, "w", method) as archive:
        for path in sorted(Path(folder).rglob("*")):
            archive.write(path, prefix + str(path.relative_to(folder)))
    return name


@pytest.mark.parametrize("method", [ZIP_STORED, ZIP_DEFLATED, ZIP_BZIP2])
@pytest.mark.parametrize("version", [2, 3])
def test_a_zip_store_that_was_written_twice(version, method, monkeypatch):
    # All offsets and sizes are then written as in a large archive.
    if version == 2:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    nested = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    layouts = [{}, {"compressors": None}, {"shards": (2, 10, 12)} if version == 3 else nested]
    with (
        warnings.catch_warnings(),
        zarr.storage.ZipStore("in", mode="w", compression=method) as store,
    ):
        warnings.filterwarnings("ignore", "Duplicate name")
        group = zarr.create_group(store, zarr_format=version).create_group("scan")
        for number, layout in enumerate(layouts):
            array = group.create_array(
                f"part{number}", shape=VALUES.shape, dtype="u2", chunks=(2, 5, 12), **layout
            )
            array[:2] = 7
            array[:2], array[4:] = VALUES[:2], VALUES[4:]
    assert_reads("in::/scan/part*", np.concatenate([VALUES] * 3), "--threads=2")


@pytest.mark.parametrize("version", [2, 3])
def test_a_folder_in_the_archive_with_axes_and_missing_values(version):
    labels = {"site": list("abcdef"), "y": np.arange(10) / 2}
    values = xr.DataArray(np.where(VALUES, VALUES / 2, np.nan), labels, ("site", "y", "x"))
    packing = {"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    with warnings.catch_warnings(action="ignore"):
        values.to_dataset(name="t").to_zarr("in.zarr", zarr_format=version, encoding=packing)
    zipped("in.zarr", "data/in.zarr/", ZIP_DEFLATED)
    with ZipFile("in.zip", "a") as archive:
        archive.writestr("__MACOSX/data/._in.zarr", "")
        archive.writestr("README", "")
    expected = values.sel(site=slice("b", "c"), y=slice(1, 2)).values
    assert_reads("in.zip", expected, "--select=site=b:c,y=1:2", "--values=physical")
    assert_reads("in.zip::data/in.zarr/y", labels["y"])
    plain, packed = (run("inspect", it, "--json").json for it in ["in.zarr", "in.zip"])
    assert packed | {"file": "in.zarr"} == plain
    assert_refused("in.zip::/s", "the nearest are", "/t")


def test_an_output_keeps_its_masked_positions():
    np.save("in.npy", VALUES[0])
    np.save("mask.npy", np.arange(10) % 2)
    run("run", "copy", "in.npy", "--mask=mask.npy", "-o", "own.zarr")
    assert assert_reads(zipped("own.zarr"), zarr.open("own.zarr")["results/data"][:])["masked"] == 5


def test_what_cannot_be_read_is_named():
    zarr.create_array("in.zarr", data=VALUES, compressors=None)
    assert_refused(zipped("in.zarr", method=ZIP_LZMA), "LZMA", "unpack")
    stored = Path(zipped("in.zarr")).read_bytes()
    overwrite_bytes("in.zip", stored.index(VALUES.tobytes()))
    assert_refused("in.zip", "in.zip/c/0/0/0", "checksum")
    Path("in.zip").write_bytes(stored[:-30])
    assert_refused("in.zip", "in.zip", "truncated")
    assert_refused(zipped("in.zarr/c"), "neither a Zarr store nor an .npz")


def test_random_damage_is_an_error_or_harmless():
    zarr.create_array("in.zarr", data=VALUES[:, :2, :2], chunks=(1, 2, 2), shards=(3, 2, 2))
    for method in [ZIP_STORED, ZIP_DEFLATED, ZIP_BZIP2]:
        zipped("in.zarr", "a/", method, f"{method}.zip")
    packed = {"scale_factor": 0.5, "_ARRAY_DIMENSIONS": ["y", "x"]}
    zarr.create_array("old.zarr", data=VALUES[0], chunks=(6, 12), zarr_format=2, attributes=packed)
    zipped("old.zarr", name="old.zip")
    # scripts/fuzz asks for the array of this name.
    np.savez("stored.npz", **{"1": VALUES[0, :2]})
    np.savez_compressed("deflated.npz", **{"1": VALUES[0, :2]})
    assert_survives_damage("zip", 200)
