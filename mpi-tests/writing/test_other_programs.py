"""Our files are written without libhdf5, which must be able to copy and to change them all."""

import subprocess
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from job_files import save
from launch import run
from numpy.testing import assert_array_equal

VALUES = np.random.default_rng(0).integers(0, 100, (70, 3, 50))


def contents(path):
    found = {}

    def note(name, item):
        attributes = {key: repr(item.attrs[key]) for key in item.attrs}
        is_array = isinstance(item, h5py.Dataset)
        found[name] = (attributes, is_array and (item.dtype, np.asarray(item[()]).tolist()))

    with h5py.File(path) as file:
        note("/", file)
        file.visititems(note)
    return repr(found)


def change_and_undo(path):
    """Enough is added to make the library move links and attributes out of each header."""
    before, names = contents(path), [f"added {number}" for number in range(12)]
    with h5py.File(path, "r+") as file:
        items = [file]
        file.visititems(lambda _, item: items.append(item))
        for item in items:
            item.attrs.update({name: name * 50 for name in names} | {"large": np.arange(9000)})
            if isinstance(item, h5py.Group):
                item.update({name: [name] for name in names})
        paths = [item.name for item in items]
    with h5py.File(path, "r+") as file:
        for item in map(file.get, paths):
            assert_array_equal(item.attrs["large"], np.arange(9000))
            del item.attrs["large"]
            for name in names:
                assert item.attrs.pop(name) == name * 50
                if isinstance(item, h5py.Group):
                    assert item[name][0] == name.encode()
                    del item[name]
    assert contents(path) == before


def check_every_file():
    for path in sorted(set(Path().rglob("*.h5")) - {Path("in.h5")}):
        subprocess.run(["h5dump", "-p", path], check=True, stdout=subprocess.DEVNULL)
        subprocess.run(["h5repack", path, path.with_suffix(".copy")], check=True)
        subprocess.run(["h5diff", "-q", path, path.with_suffix(".copy")], check=True)
        change_and_undo(path)


@pytest.mark.parametrize(
    "job",
    [["stats"], ["copy", "--compression=gzip", "--unit-size=1"], ["sum", "--chunks=7"]],
)
def test_the_library_copies_and_changes_the_files_of_a_job(job):
    save("in.h5", VALUES.astype("f4"))
    run("run", job[0], "in.h5", "-o", "out.h5", *job[1:])
    with netCDF4.Dataset("out.h5") as file:
        assert file["status"].dimensions == ("dim_0", "dim_1") and file["status"][...].all()
    check_every_file()


def test_the_library_copies_and_changes_the_files_of_a_store():
    shape = ["--shape=2500,2", "--rows-per-part=1300", "--dtype=int16", "--compression=gzip"]
    run("store", "create", "part_{}.h5", *shape)
    run("store", "merge", "part_ALL.h5", "-o", "merged.h5", "--absent=fill")
    with h5py.File("merged.h5") as file:
        assert file["flags"].asstr()[...].tolist() == ["initialized"] * 2500
    check_every_file()


@pytest.mark.parametrize("dtype", "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split())
def test_each_type_is_the_one_that_the_library_writes(dtype):
    values = save("in.h5", VALUES.astype(dtype))
    run("run", "copy", "in.h5", "-o", "out.h5")
    with h5py.File("in.h5") as theirs, h5py.File("out.h5") as ours:
        assert ours["results/data"].id.get_type() == theirs["data"].id.get_type()
        assert_array_equal(ours["results/data"], values, strict=True)
