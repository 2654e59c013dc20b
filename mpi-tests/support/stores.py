"""What the tests of the stand-alone store share."""

import h5py
import numpy as np
from launch import run

INDEX = "s_ALL.h5"


def part(number):
    return f"s_{number:010}.h5"


def create(*options, dtype="float32", **how):
    return run("store", "create", "s_{}.h5", "--dtype", dtype, *options, **how)


def merge(*options, **how):
    return run("store", "merge", INDEX, *options, **how)


def survey(*options):
    return run("store", "status", INDEX, "--json", *options).json


def noise(shape, dtype="float32"):
    counts = np.random.default_rng(6).poisson(1, (2, *shape))
    return (counts[0] + 1j * counts[1] if "complex" in dtype else counts[0]).astype(dtype)


def fill(path, values, flag="done"):
    with h5py.File(path, "r+") as file:
        file["data"][...] = values
        file["flags"][:] = flag


def filled_stack(*options):
    values = noise((20, 30, 4))
    create("--parts=4", "--part-shape=20,30", *options)
    for number in range(4):
        fill(part(number), values[..., number])
    return values


def assert_holds(path, values, flags, *, virtual):
    with h5py.File(path) as file:
        assert sorted(file) == ["data", "flags"]
        assert file["data"].is_virtual == file["flags"].is_virtual == virtual
        np.testing.assert_array_equal(file["data"][...], values, strict=True)
        assert h5py.check_string_dtype(file["flags"].dtype) == ("utf-8", None)
        assert list(file["flags"].asstr()) == flags


def replace_part(number, data, flags=("done",), **storage):
    with h5py.File(part(number), "w") as file:
        file.create_dataset("data", data=data, **storage)
        file["flags"] = flags
