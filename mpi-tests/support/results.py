"""Saves an input, runs a process on it and reads the results back."""

import h5py
from launch import run


def save(data, name="data", **storage):
    with h5py.File(f"{name}.h5", "w") as file:
        file.create_dataset(name, data=data, **storage)
    return f"{name}.h5::/{name}"


def read_results():
    with h5py.File("out.h5") as file:
        return {name: dataset[...] for name, dataset in file["results"].items()}


def labelled_result(name, file="out.h5", engine="h5netcdf"):
    # Most tests that use this module need no xarray, which is slow to import.
    import xarray

    return xarray.load_dataset(file, group=f"entry/{name}", engine=engine)[name]


def start_job(*args, **options):
    return run("run", *args, "-o", "out.h5", "--overwrite", **options)


def compute(*args, **options):
    start_job(*args, **options)
    return read_results()


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    for name in first:
        assert first[name].tobytes() == second[name].tobytes(), name
