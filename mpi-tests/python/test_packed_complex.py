"""A copy of packed complex numbers is read unpacked."""

import h5py
import numpy as np
import pytest
import shardwise as sw
from launch import run
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_packed_complex_numbers_are_unpacked(dtype):
    stored = (np.arange(3000) + 1j * np.arange(3000)[::-1]).reshape(3, 1000).astype(dtype)
    stored[1, 700] = -9
    with h5py.File("in.h5", "w") as file:
        data = file.create_dataset("data", data=stored)
        data.attrs.update(scale_factor=0.5, add_offset=3.0, _FillValue=-9.0)
    expected = np.where(stored == -9, np.nan, stored * 0.5 + 3)
    result = sw.run("copy", "in.h5", "out.h5")
    assert_array_equal(result["data"][...], expected)
    assert_array_equal(result["data"][1:, ::7], expected[1:, ::7])
    run("export", "out.h5", "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), expected)
