"""TIFFs with several series, and OME images in any pages of any files, against tifffile."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from inputs import assert_reads, assert_refused, sample, start_copy
from launch import run
from results import compute

GREY = {"photometric": "minisblack"}
# Positions, times, rows and columns.
MOVIES = sample((2, 3, 5, 6), "u2")


def listed(name):
    arrays = run("inspect", name, "--json").json["arrays"]
    return {array["path"]: tuple(array["shape"]) for array in arrays}


def assert_series_are_tifffiles(name, count):
    with tifffile.TiffFile(name) as file:
        expected = [series.asarray() for series in file.series]
    assert len(expected) == count
    shapes = listed(name)
    for number, values in enumerate(expected):
        assert shapes[f"/{number}"] == values.shape
        assert_reads(f"{name}::/{number}", values)


@pytest.mark.parametrize("writer", ["shaped", "truncated", "plain", "ome"])
def test_unlike_series_are_chosen_by_number(writer):
    options = {"truncated": {"truncate": True}, "plain": {"metadata": None}}.get(writer, {})
    arrays = [sample((2, 5, 6), "u2"), sample((4, 5, 6), "u2", 1), sample((7, 9), "f4")]
    with tifffile.TiffWriter("in.tif", ome=writer == "ome") as file:
        for values in arrays:
            file.write(values, **GREY | options)
    count = 2 if writer == "plain" else 3
    assert_refused("in.tif", "/0", f"/{count - 1}  (7, 9) float32")
    assert_refused(f"in.tif::/{count}", "no such", "/0")
    if writer == "truncated":
        # tifffile itself overlooks series that follow a truncated one.
        for number, values in enumerate(arrays):
            assert_reads(f"in.tif::/{number}", values)
    else:
        assert_series_are_tifffiles("in.tif", count)


def test_a_wildcard_joins_series():
    frames = sample((7, 5, 6), "u2")
    for part in [frames[:5], frames[5:]]:
        tifffile.imwrite("in.tif", part, append=True, **GREY)
    assert_reads("in.tif::/*", frames)
    assert_reads("in.tif::/pages", frames)
    assert_reads("in.tif::/0[1:3]", frames[1:3])


@pytest.mark.parametrize("marks", [(0, 0), (0, 1), (1, 1)], ids=str)
def test_the_levels_of_a_pyramid_are_no_obstacle(marks):
    image = sample((64, 48), "u1")
    with tifffile.TiffWriter("in.tif") as file:
        for step in [1, 2, 4]:
            mark = marks[step > 1]
            file.write(image[::step, ::step], tile=(16, 16), subfiletype=mark, metadata=None)
    assert_reads("in.tif", tifffile.imread("in.tif"))
    assert_reads("in.tif::/2", image[::4, ::4])


def test_a_picture_below_its_thumbnail():
    image = sample((20, 30), "u2")
    with tifffile.TiffWriter("in.tif") as file:
        file.write(image[::5, ::5], subfiletype=1, subifds=1, metadata=None)
        file.write(image, metadata=None)
    assert_reads("in.tif", image)


def ome_xml(places, own):
    """`places` has, for each image, the file and page of each time."""

    def plane(time, name, page):
        file = f'<UUID FileName="{name}">urn:uuid:{name}</UUID>'
        return f'<TiffData FirstT="{time}" IFD="{page}" PlaneCount="1">{file}</TiffData>'

    sizes = 'SizeX="6" SizeY="5" SizeZ="1" SizeC="1" SizeT="3" Type="uint16"'
    images = "".join(
        f'<Image ID="Image:{number}"><Pixels DimensionOrder="XYCZT" {sizes}>'
        + "".join(plane(time, *place) for time, place in enumerate(image))
        + "</Pixels></Image>"
        for number, image in enumerate(places)
    )
    return f'<?xml version="1.0"?><OME UUID="urn:uuid:{own}">{images}</OME>'


def save_ome(places, describe=ome_xml, **options):
    files = {}
    for image, movie in zip(places, MOVIES, strict=False):
        for (name, page), frame in zip(image, movie, strict=False):
            files.setdefault(name, {})[page] = frame
    for number, (name, pages) in enumerate(files.items()):
        frames = np.stack([pages[page] for page in sorted(pages)])
        own = {"description": describe(places, name), "byteorder": "<>"[number % 2]}
        tifffile.imwrite(name, frames, metadata=None, **GREY | own | options)


def test_ome_images_whose_pages_alternate():
    save_ome([[("in.ome.tif", 2 * time + position) for time in range(3)] for position in range(2)])
    assert_series_are_tifffiles("in.ome.tif", 2)
    assert_reads("in.ome.tif", MOVIES)
    assert listed("in.ome.tif")["/"] == MOVIES.shape
    os.rename("in.ome.tif", "renamed.tif")
    assert_reads("renamed.tif", MOVIES)
    assert_reads("renamed.tif::/pages", MOVIES.swapaxes(0, 1).reshape(6, 5, 6))


SPREAD = [[("c.ome.tif", 0), ("a.ome.tif", 0), ("b.ome.tif", 0)]]


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_an_ome_image_in_several_files(compression):
    save_ome(SPREAD, compression=compression)
    np.testing.assert_array_equal(tifffile.imread("a.ome.tif"), MOVIES[0])
    for source in ["a.ome.tif", "c.ome.tif", "*.ome.tif", "*.ome.tif::/0"]:
        assert_reads(source, MOVIES[0])
    assert_reads("*.ome.tif::/pages", MOVIES[0, [1, 2, 0]])


def test_every_file_of_an_ome_image_is_in_the_fingerprint():
    save_ome(SPREAD)
    compute("sum", "a.ome.tif")
    os.utime("b.ome.tif", (0, 0))
    refused = run("run", "sum", "a.ome.tif", "-o", "out.h5", status=None)
    assert refused.status != 0 and "b.ome.tif" in refused.stderr


def test_a_pattern_of_only_some_files_of_an_ome_image_is_refused():
    save_ome([[("x_0.ome.tif", 0), ("x_1.ome.tif", 0), ("y_0.ome.tif", 0)]])
    assert_refused("x_*.ome.tif", "y_0.ome.tif", "::/pages")


def test_a_file_for_each_ome_image():
    save_ome([[(f"pos{position}.ome.tif", time) for time in range(3)] for position in range(2)])
    assert listed("pos1.ome.tif") == {"/0": (3, 5, 6), "/1": (3, 5, 6)}
    assert_reads("pos1.ome.tif::/0", MOVIES[0])
    assert_reads("pos1.ome.tif", MOVIES[1])
    assert_reads("pos*.ome.tif", MOVIES, "--join=stack")


def test_ome_xml_in_a_companion_file():
    stub = '<OME UUID="urn:uuid:{}"><BinaryOnly MetadataFile="all.companion.ome"/></OME>'
    save_ome(SPREAD, lambda _, name: stub.format(name))
    assert_refused("a.ome.tif", "all.companion.ome", "::/pages")
    Path("all.companion.ome").write_text(ome_xml(SPREAD, "all"))
    assert_reads("*.ome.tif", MOVIES[0])


@pytest.mark.parametrize("lacking", ["file", "page", "entry"])
def test_a_lacking_ome_plane_is_absent(lacking):
    places = [[("a.ome.tif", 0), ("a.ome.tif", 1), ("b.ome.tif", 0)]]
    described = {"page": [places[0][:2] + [("a.ome.tif", 2)]], "entry": [places[0][:2]]}
    save_ome(places, lambda _, name: ome_xml(described.get(lacking, places), name))
    os.remove("b.ome.tif")
    words = {"file": "b.ome.tif", "page": "past the last page", "entry": "no page is listed"}
    assert_refused("a.ome.tif", words[lacking], "--absent skip")
    mean = compute("stats", "a.ome.tif", "--signal-axes=1,2", "--absent=skip")["mean"]
    np.testing.assert_allclose(mean, MOVIES[0, :2].mean(0))
    assert_reads("a.ome.tif", tifffile.imread("a.ome.tif"), "--absent=fill")


def test_pages_beside_an_ome_image_are_not_left_out():
    description = ome_xml([[("in.tif", time) for time in range(3)]], "in.tif")
    frames = MOVIES.reshape(6, 5, 6)[:5]
    tifffile.imwrite("in.tif", frames, description=description, metadata=None, **GREY)
    assert_refused("in.tif", "/0  (3, 5, 6)", "/1  (2, 5, 6)")
    assert_reads("in.tif::/1", frames[3:])


def test_tifffiles_shape_outweighs_the_xml_of_another_image():
    projection = MOVIES[0].max(0)
    description = ome_xml([[("in.tif", time) for time in range(3)]], "in.tif")
    tifffile.imwrite("in.tif", projection, description=description)
    assert "warning" not in start_copy("in.tif").stderr
    assert_reads("in.tif", tifffile.imread("in.tif"))
