"""Pixel sizes in TIFF and MRC, which become coordinates and never decide how arrays meet."""

import mrcfile
import numpy as np
import tifffile
from inputs import assert_all_read, assert_reads, sample, spacings, start_copy
from launch import run
from results import compute

STACK = sample((3, 5, 2, 6, 7), "u2")
IMAGE = STACK[0, 0, 0]


def save_tiff(name, values, per_centimetre):
    options = {"resolution": per_centimetre, "resolutionunit": "centimeter"}
    tifffile.imwrite(name, values, photometric="minisblack", **options)


def save_mrc(name, values, size, is_volume=True, **header):
    with mrcfile.new(name, values) as file:
        if not is_volume:
            file.set_image_stack()
        file.voxel_size = size
        for field, value in header.items():
            file.header[field] = value


def test_what_each_writer_says():
    values, expected = {}, {}

    def case(name, array, **sizes):
        values[name], expected[name] = array, sizes
        return f"{name}.dat", array

    across = {"y": (0.25, "um"), "x": (0.5, "um")}
    stated = {"axes": "TZCYX", "unit": "micron", "spacing": 3, "finterval": 0.1}
    tifffile.imwrite(
        *case("imagej", STACK, t=(0.1, "s"), z=(3, "um"), **across),
        imagej=True,
        resolution=(2, 4),
        metadata=stated,
    )
    for unit, resolution in [("pixel", (1, 1)), ("inch", (72, 72))]:
        options = {"imagej": True, "resolution": resolution, "metadata": {"unit": unit}}
        tifffile.imwrite(*case(f"imagej_{unit}", IMAGE), **options)
    stated = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 40, "TimeIncrement": 2}
    stated |= {"axes": "ZCTYX", "PhysicalSizeZUnit": "nm"}
    ome = case("ome", STACK, z=(40, "nm"), t=(2, "s"), **across)
    tifffile.imwrite(*ome, ome=True, metadata=stated)
    colours = case("colours", sample((6, 7, 3), "u1"), **across)
    tifffile.imwrite(*colours, photometric="rgb", resolution=(50_800, 101_600), byteorder=">")
    save_tiff(*case("detector", STACK[0, :, 0], y=(200, "um"), x=(100, "um")), (100, 50))
    for usual in [1, 72, 96, 300]:
        tifffile.imwrite(*case(f"inch_{usual}", IMAGE), resolution=(usual, usual))
        save_tiff(*case(f"centimetre_{usual}", IMAGE), (usual / 2.54,) * 2)
    tifffile.imwrite(*case("jeol", IMAGE), resolution=(93, 93))
    settings = [(34682, "s", 0, "[Scan]\r\nPixelWidth=2e-009\r\nPixelHeight=3e-009\r\n")]
    fei = case("fei", IMAGE, y=(3e-9, "m"), x=(2e-9, "m"))
    tifffile.imwrite(*fei, resolution=(64, 64), extratags=settings)
    tifffile.imwrite(*case("no_unit", IMAGE), resolution=(500, 500), resolutionunit="none")

    volume, sizes = STACK[0, :, 0], (1.06, 2, 3)
    x, y, z = ((it, "angstrom") for it in sizes)
    save_mrc(*case("volume", volume, z=z, y=y, x=x), sizes)
    save_mrc(*case("images", volume, y=y, x=x), sizes, is_volume=False)
    save_mrc(*case("turned", volume, y=y, x=x, z=z), sizes, mapc=3, mapr=1, maps=2)
    save_mrc(*case("unknown", volume), 0)

    assert_all_read("*.dat", values)
    for name, sizes in expected.items():
        assert list(spacings(output=f"out/{name}.h5").items()) == list(sizes.items()), name
    run("export", "out/volume.h5", "-o", "exported.tif")
    assert_reads("exported.tif", volume)
    assert spacings() == {"y": y, "x": x}


def test_files_join_whatever_their_pixel_sizes():
    volumes = STACK[:, :, 0]
    for number, volume in enumerate(volumes):
        save_mrc(f"part_{number}.mrc", volume, (1 + number // 2, 2, 3 + number))
    assert "pixel size along x, since part_2.mrc" in start_copy("part_*.mrc").stderr
    assert spacings() == {"y": (2, "angstrom")}
    assert_reads("part_*.mrc", volumes, "--join=stack")
    save_tiff("image_1.tif", IMAGE, (500, 500))
    tifffile.imwrite("image_2.tif", IMAGE + 1)
    assert_reads("image_*.tif", np.stack([IMAGE, IMAGE + 1]))
    assert spacings() == {}


def test_a_mask_fits_pixel_by_pixel_whatever_their_size():
    frames, mask = STACK[0, :, 0], IMAGE % 2
    save_tiff("frames.tif", frames, (500, 500))
    save_tiff("same.tif", mask[::-1], (500, 500))
    save_tiff("other.tif", mask, (800, 800))
    run("run", "copy", "other.tif", "-o", "result.h5")
    for name in ["same.tif[::-1]", "other.tif", "result.h5::/results/data"]:
        found = compute("sum", "frames.tif", "--signal-axes=y,x", f"--signal-mask={name}")
        np.testing.assert_array_equal(found["total"], frames.sum(0) * mask)
