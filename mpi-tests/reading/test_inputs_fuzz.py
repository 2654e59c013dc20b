"""TIFF, NPY, MRC and MIB with random damage. The other formats have this among their own tests."""

import mrcfile
import numpy as np
import pytest
import tifffile
from damage import assert_survives_damage
from inputs import sample
from meaning.test_values_tiff import gdal_tags

from reading.test_inputs_flat import save_mib
from reading.test_inputs_tiff import GREY, WRITTEN

VALUES = sample((2, 3, 4, 5), ">u2")


def tiff():
    for name, (shape, dtype, options) in WRITTEN.items():
        tifffile.imwrite(name, sample(np.minimum(shape, 18), dtype), **GREY | options)
    with tifffile.TiffWriter("images.tif", ome=True) as file:
        file.write(VALUES[0], **GREY)
        file.write(VALUES[1], **GREY)
    declared = gdal_tags("7", [(0.5, 3)])
    tifffile.imwrite("gdal.tif", VALUES[0, 0], tile=(16, 16), metadata=None, **declared)


def npy():
    np.save("c.npy", VALUES)
    np.save("fortran.npy", np.asfortranarray(VALUES))


def mrc():
    mrcfile.write("volumes.mrc", VALUES)
    mrcfile.write("image.mrc", VALUES[0, 0].astype("f4"))


def mib():
    save_mib(VALUES[0], "U16")


@pytest.mark.parametrize("write_samples", [tiff, npy, mrc, mib])
def test_damage_is_an_error_or_harmless(write_samples):
    write_samples()
    assert_survives_damage(write_samples.__name__, 1500)
