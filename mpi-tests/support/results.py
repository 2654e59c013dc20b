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


def compute(*args, **options):
    run("run", *args, "-o", "out.h5", "--overwrite", **options)
    return read_results()


def assert_same_bits(first, second):
    assert first.keys() == second.keys()
    for name in first:
        assert first[name].tobytes() == second[name].tobytes(), name
