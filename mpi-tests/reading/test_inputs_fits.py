"""FITS images, plain and in compressed tiles, against astropy."""

import os
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
from astropy.io import fits
from astropy.wcs import WCS
from damage import assert_survives_damage
from inputs import assert_reads, overwrite_bytes, sample
from launch import run
from results import compute

INTEGERS = ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8"]
LOSSLESS = ["RICE_1", "GZIP_1", "GZIP_2", "NOCOMPRESS"]
NO_DITHER, DITHER_1, DITHER_2 = -1, 1, 2


def write(*hdus, name="in.fits"):
    first = [] if isinstance(hdus[0], fits.PrimaryHDU) else [fits.PrimaryHDU()]
    fits.HDUList([*first, *hdus]).writeto(name, overwrite=True, output_verify="ignore")
    return name


def with_cards(hdu, cards):
    hdu.header.update(cards)
    return hdu


def tiled(values, compression="RICE_1", **options):
    return fits.CompImageHDU(values, compression_type=compression, **options)


def edit(*changes, name="in.fits"):
    """Puts new cards in place of the last ones that start with some texts."""
    content = bytearray(Path(name).read_bytes())
    for old, new in changes:
        at = [it for it in range(0, len(content), 80) if content.startswith(old.encode(), it)][-1]
        content[at : at + 80] = new.ljust(80).encode()
    Path(name).write_bytes(content)


def copy(source, **options):
    sw.run("copy", source, "out.h5", overwrite=True, **options)
    with h5py.File("out.h5") as file:
        return file["results/data"][()]


def physical(source):
    """With NaN for what is missing."""
    found = sw.run("copy", source, values="physical")["data"][...]
    return np.ma.filled(found.astype("f8"), np.nan)


def assert_same(found, expected):
    assert found.dtype == expected.dtype.newbyteorder("=")
    np.testing.assert_array_equal(found, expected)


def assert_all_as_astropy(name="in.fits"):
    """The extensions, which are alike, as one array."""
    with fits.open(name) as hdus:
        assert_same(copy(f"{name}::*", join="stack"), np.stack([it.data for it in hdus[1:]]))


def refusal(source, **options):
    with pytest.raises(sw.Error) as caught:
        sw.run("sum", source, **options)
    assert source.partition("::")[0] in str(caught.value)
    return str(caught.value)


def noise_of_every_width(dtype, columns=75):
    """Rows from flat to random in all bits, with outliers, for every case of Rice's code."""
    rng, bits = np.random.default_rng(1), 8 * np.dtype(dtype).itemsize
    rows = [rng.integers(0, 1 << width, columns, "u8") for width in range(bits + 1)]
    values = np.array(rows + rows)
    values[: bits + 1, 40] += np.minimum(values[: bits + 1].max(axis=1), 1 << 20) * 200 + 90
    return values.astype(f"u{bits // 8}").view(dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_plain_and_in_tiles(dtype):
    values = noise_of_every_width(dtype)
    compressions = LOSSLESS[1:] if values.itemsize == 8 else LOSSLESS
    write(fits.ImageHDU(values.copy()), *[tiled(values.copy(), it) for it in compressions])
    assert_same(copy("in.fits::*"), np.stack([values] * (1 + len(compressions))))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_have_astropys_bits(dtype):
    values = np.random.default_rng(2).normal(5, 3, (6, 2600)).astype(dtype)
    # A flat row cannot be quantised, and lies in a column of its own.
    values[1, ::7], values[2, ::5], values[3], values[4] = np.nan, 0, 1.25, np.nan
    hdus = [fits.ImageHDU(values.copy())]
    hdus += [tiled(values.copy(), it, quantize_level=0) for it in LOSSLESS[1:]]
    for method in [NO_DITHER, DITHER_1, DITHER_2]:
        options = {"quantize_method": method, "dither_seed": 9998}
        hdus += [tiled(values.copy(), it, **options) for it in LOSSLESS]
        # This one outlasts the standard's random numbers.
        hdus += [tiled(values.copy(), tile_shape=values.shape, **options)]
    write(*hdus)
    assert_all_as_astropy()
    last = fits.getdata("in.fits", len(hdus))
    assert not np.array_equal(last, values, equal_nan=True)
    found = compute("stats", f"in.fits::{len(hdus)}", "--signal-axes=1")
    assert found["count"].tolist() == np.isfinite(values).sum(axis=0).tolist()


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_hcompress(dtype):
    values = 100 + sample((37, 45), dtype)
    lossy = {"hcomp_scale": 2.5, "quantize_method": DITHER_1}
    kinds = [{}, {"tile_shape": (11, 20)}, lossy, lossy | {"hcomp_smooth": 1}]
    write(*[tiled(values.copy(), "HCOMPRESS_1", **it) for it in kinds])
    assert_all_as_astropy()
    assert not np.array_equal(fits.getdata("in.fits", 3), fits.getdata("in.fits", 4))


def test_lossy_values_stay_in_their_types_range():
    values = (sample((16, 20), "i2") * 40 - 680).clip(0, 255)
    write(*[tiled(values.astype(it), "HCOMPRESS_1", hcomp_scale=37) for it in ["u1", "i2"]])
    wide = fits.getdata("in.fits", 2)
    assert wide.max() > 255
    assert_same(copy("in.fits::1"), wide.clip(0, 255).astype("u1"))


def test_tiles_of_any_shape():
    values = sample((5, 7, 37), "u2")
    shapes = [(1, 3, 37), (2, 7, 37), (1, 1, 10), (2, 3, 8), (5, 1, 1), (5, 7, 37), (9, 9, 99)]
    write(*[tiled(values, tile_shape=it) for it in shapes])
    assert_same(copy("in.fits::*", join="stack"), np.stack([values] * len(shapes)))
    assert_same(copy("in.fits::4[1:,::-2,5:30:3]"), values[1:, ::-2, 5:30:3])
    assert_same(copy(write(tiled(values.ravel(), tile_shape=(100,)))), values.ravel())


@pytest.mark.parametrize("tile", [(1, 1, 300), (1, 7, 300), (1, 64, 64)])
def test_many_chunks_of_dithered_tiles_on_threads_and_ranks(tile):
    write(tiled(sample((2, 250, 300)), tile_shape=tile, quantize_method=DITHER_1, dither_seed=7))
    assert_reads(
        "in.fits", fits.getdata("in.fits"), "--threads=2", ranks=2 if tile[1] == 7 else None
    )


def table_of_tiles(columns, shape, cards):
    """As other writers than astropy make it, with a tile for each row."""
    lengths = {f"ZNAXIS{number}": length for number, length in enumerate(shape[::-1], 1)}
    table = fits.BinTableHDU.from_columns([fits.Column(*it[:2], array=it[2]) for it in columns])
    return with_cards(table, {"ZIMAGE": True, "ZNAXIS": len(shape), **lengths, **cards})


def as_bytes(rows, dtype):
    return [np.frombuffer(np.array(row, dtype).tobytes(), "u1") for row in rows]


def test_the_columns_and_keywords_of_other_writers():
    levels, rows = (
        [[1, 2, -7], [], [-9, 4, -7]],
        {"ZTILE1": 3, "ZTILE2": 1, "ZCMPTYPE": "NOCOMPRESS"},
    )
    stored = ("COMPRESSED_DATA", "1QB", as_bytes(levels, ">i4"))
    plain = ("UNCOMPRESSED_DATA", "1PE", [np.array(it, "f4") for it in [[], [0.1, 0.2, 0.3], []]])
    scales = [("ZSCALE", "D", [0.5, 0, 2]), ("ZZERO", "E", [10, 0, 20])]
    blanks = ("ZBLANK", "J", [-7, 0, -9])
    write(table_of_tiles([*scales, stored, plain, blanks], (3, 3), rows | {"ZBITPIX": -32}))
    expected = np.array([[10.5, 11, np.nan], [0.1, 0.2, 0.3], [np.nan, 28, 6]], "f4")
    assert_same(fits.getdata("in.fits"), expected)
    assert_same(copy("in.fits"), expected)

    # The standard also allows one scale for all tiles, which astropy overlooks.
    cards = {"ZBITPIX": -32, "ZSCALE": 0.5, "ZZERO": 10.0, "ZBLANK": -7}
    expected[2] = 5.5, 12, np.nan
    assert_same(copy(write(table_of_tiles([stored, plain], (3, 3), rows | cards))), expected)

    levels[1] = [0, 5, 6]
    stored = ("COMPRESSED_DATA", "1PB", as_bytes(levels, ">i4"))
    write(table_of_tiles([stored, blanks], (3, 3), rows | {"ZBITPIX": 16, "BLANK": 99}))
    np.testing.assert_array_equal(physical("in.fits"), fits.getdata("in.fits"))
    assert np.isnan(physical("in.fits")).sum() == 3

    # Old writers gave Rice's code four bytes for each value, whatever its type.
    values = sample((3, 40), "i2") - 20
    write(tiled(values.astype("i4")))
    edit(("ZBITPIX", "ZBITPIX = 16"), ("ZNAME2", ""), ("ZTILE1", ""), ("ZTILE2", ""))
    assert_same(copy("in.fits"), values)


@pytest.mark.parametrize("hdu", [fits.ImageHDU, tiled])
def test_scaling_and_blanks(hdu):
    values, spare = sample((4, 6), "i2"), {"SPARE1": 0, "SPARE2": 0}
    values[1, 2] = values[3, 3] = -99
    write(with_cards(hdu(values), {"BLANK": -99, "BUNIT": "Jy/beam"} | spare))
    blanked = np.where(values == -99, np.nan, values)
    np.testing.assert_array_equal(physical("in.fits"), blanked)
    assert sw.run("copy", "in.fits").to_xarray()["data"].attrs["units"] == "Jy/beam"
    edit(("SPARE1", "BZERO   = 3.2768D4 / unsigned"))
    np.testing.assert_array_equal(physical("in.fits"), fits.getdata("in.fits"))
    assert copy("in.fits").dtype == "u2"
    edit(("SPARE2", "BSCALE  = 0.1"))
    np.testing.assert_array_equal(physical("in.fits"), blanked * 0.1 + 32768)
    np.testing.assert_allclose(physical("in.fits"), fits.getdata("in.fits"), 1e-7)
    assert_same(copy("in.fits"), values)
    edit(("BSCALE", "BSCALE  = 'much'"))
    assert "BSCALE" in refusal("in.fits")


def test_which_hdu_a_name_means():
    images = sample((4, 3, 5), "i2")
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1, 2])], name="STARS")
    first, errors = fits.ImageHDU(images[0], name="SCI"), tiled(images[1], name="ERR")
    assert_same(copy(write(table, fits.ImageHDU(), errors)), images[1])
    assert_same(copy(write(errors, first)), images[0])
    assert_same(copy(write(fits.PrimaryHDU(images[3]), first)), images[3])
    assert_same(copy("in.fits::PRIMARY"), images[3])
    write(
        first, errors, table, fits.ImageHDU(images[2], name="SCI", ver=2), fits.ImageHDU(images[3])
    )
    for name, index in {"1": 0, "err": 1, "/SCI,2": 2, "5": 3, "SCI*": [0, 2]}.items():
        assert_same(copy(f"in.fits::{name}"), images[index])
    for name in ["in.fits", "in.fits::SCI"]:
        assert re.search(r"/1 or /SCI,1  \(3, 5\) int16\n.*/4 or /SCI,2", refusal(name), re.DOTALL)
    assert "/ERR" in refusal("in.fits::EER")
    assert "0 to 5" in refusal("in.fits::6")
    assert "no data" in refusal("in.fits::0")
    listing = run("inspect", "in.fits", "--json").json
    listed = {it["path"]: it["dtype"] for it in listing["arrays"]}
    assert listed == dict.fromkeys(["/SCI,1", "/ERR", "/SCI,2", "/5"], "int16") | {
        "/STARS": "table"
    }
    assert listing["default"] is None


def test_many_hdus_and_a_file_that_is_written_anew():
    for count in [70, 80]:
        values = sample((count, 2, 3), "i4", seed=count)
        write(*[fits.ImageHDU(it) for it in values])
        assert_same(copy("in.fits::*"), values)


def test_patterns_flags_and_updates():
    frames, flags = sample((3, 6, 8), "u2"), sample((3, 6, 8), "b1", seed=1)
    job = ["run", "sum", "night_*.fits", "--flags=::DQ", "--signal-axes=1,2", "-o", "out.h5"]
    for number, kind in enumerate([fits.ImageHDU, tiled, tiled]):
        hdus = [kind(frames[number], name="SCI"), kind(flags[number].astype("u1"), name="DQ")]
        write(*(hdus if number else hdus[::-1]), name=f"night_{number}.fits")
        if number:
            run(*job, "--update")
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["results/total"], np.where(flags, 0, frames).sum(axis=0))


def axes_of(cards):
    write(with_cards(fits.PrimaryHDU(sample((5, 4, 3))), cards))
    found = sw.run("copy", "in.fits").to_xarray()["data"]
    return found.dims, {name: it for name, it in found.coords.items()}


def axis_cards(number, kind, value=1.5e9, step=-2e6):
    cards = {"CTYPE": kind, "CRVAL": value, "CDELT": step, "CRPIX": 2.5}
    return {f"{key}{number}": it for key, it in cards.items() if it is not None}


SKY = axis_cards(1, "RA---TAN", 80, -0.1) | axis_cards(2, "DEC--TAN", 60, 0.1)
CUBE = SKY | axis_cards(3, "FREQ") | {"CUNIT3": "Hz"}
PLANE = axis_cards(1, "X") | axis_cards(2, "Y")


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize(
    ("cards", "linear"),
    [
        (CUBE, {"FREQ": 3}),
        (CUBE | {"PC3_3": 2.0, "PC1_2": 0.3}, {"FREQ": 3}),
        (CUBE | {"CD1_1": -0.1, "CD2_2": 0.1, "CD3_3": 5.0}, {"FREQ": 3}),
        (CUBE | {"CD1_1": -0.1, "CD2_2": 0.1}, {}),
        (CUBE | {"PC003001": 0.1}, {}),
        (CUBE | {"CTYPE3": "FREQ-LOG"}, {}),
        (CUBE | {"CTYPE3": "FELO-HEL"}, {}),
        (PLANE | {"PC2_1": 0.5}, {"X": 1}),
        (PLANE | {"CROTA2": 30.0} | axis_cards(3, "LINEAR"), {"axis3": 3}),
        (PLANE | {"DC-FLAG": 1}, {"Y": 2}),
        (PLANE | {"CTYPE1": "RA", "CTYPE2": "DEC"}, {}),
        (PLANE | {"CTYPE2": "X"}, {"axis1": 1, "axis2": 2}),
    ],
)
def test_only_linear_and_separable_axes_have_values(cards, linear):
    dims, coordinates = axes_of(cards)
    assert coordinates.keys() == linear.keys()
    for name, number in linear.items():
        pixels = np.ones((coordinates[name].size, 3))
        pixels[:, number - 1] = np.arange(len(pixels))
        world = WCS(fits.getheader("in.fits")).all_pix2world(pixels, 0)[:, number - 1]
        np.testing.assert_allclose(coordinates[name], world, 1e-14)
        assert dims[3 - number] == name


def test_axes_go_by_name():
    dims, coordinates = axes_of(CUBE)
    assert dims == ("FREQ", "DEC_pixel", "RA_pixel")
    assert coordinates["FREQ"].attrs["units"] == "Hz"
    assert_same(copy("in.fits[FREQ=1.498e9:1.502e9]"), fits.getdata("in.fits")[1:3])


def test_what_is_not_read_is_refused_with_a_line_that_works():
    values = sample((6, 6), "i2")
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "6I", array=values)])
    groups = fits.GroupData(values, parnames=["u"], pardata=[np.arange(6)], bitpix=16)
    kinds = {"PLIO_1": tiled(values, "PLIO_1"), "a table": table}
    for words, hdu in (kinds | {"random groups": fits.GroupsHDU(groups)}).items():
        message = refusal(write(hdu))
        assert words in message
        names = {"fits": fits, "FILE": "in.fits", "COLUMN": "flux"}
        assert_same(copy(eval(message.partition(", pass ")[2], names)), values)


def test_truncation_and_damage():
    values = sample((30, 40), "i2")
    for hdu in [fits.PrimaryHDU(values), fits.ImageHDU(values), tiled(values)]:
        size = os.path.getsize(write(hdu))
        for kept in [size - 2800, size - 2 * 2880 + 20]:
            os.truncate("in.fits", kept)
            assert "truncated" in refusal("in.fits")
    # The last block need not be padded.
    os.truncate(write(fits.PrimaryHDU(values)), 2880 + values.nbytes)
    assert_same(copy("in.fits"), values)
    heap = 2 * 2880 + 30 * 8
    for compression, offset in [("RICE_1", heap + 5), ("GZIP_2", heap + 20), ("RICE_1", 2 * 2880)]:
        overwrite_bytes(write(tiled(values, compression)), offset)
        assert "its tile 1: it is damaged" in refusal("in.fits")
    cards = ["ZNAXIS1 = 99999999999", "ZNAXIS2 = 31", "ZTILE1  = 0", "ZBITPIX = 12", "ZVAL1   = 0"]
    for card in [*cards, "NAXIS1  = -8", "TFORM1  = '1E'", "ZNAXIS  = 999999999999"]:
        write(tiled(values))
        edit((card[:8], card))
        assert "header is damaged" in refusal("in.fits"), card
    Path("in.fits").write_bytes(b"SIMPLE  = T".ljust(17 << 20))
    assert "limit of 16 MiB" in refusal("in.fits")


def test_random_damage_is_an_error_or_harmless():
    values = sample((12, 150), "f4")
    write(with_cards(fits.PrimaryHDU(values.astype("u2")), PLANE), name="plain")
    for compression in [*LOSSLESS, "HCOMPRESS_1"]:
        hdu = tiled(
            values, compression, tile_shape=(8, 60), quantize_method=DITHER_2, dither_seed=1
        )
        write(hdu, name=f"floats-{compression}")
        write(tiled(values.astype("u2"), compression), name=compression)
        # The program changes the first bytes of a file most, so the table becomes its first HDU.
        content = Path(compression).read_bytes()[2880:]
        Path(f"first-{compression}").write_bytes(
            b"SIMPLE  = T".ljust(80) + content[:2800] + content[2880:]
        )
    lossy = tiled(values.astype("i2"), "HCOMPRESS_1", hcomp_scale=4, hcomp_smooth=1)
    write(fits.PrimaryHDU(values[:2, :3]), with_cards(lossy, PLANE), name="smoothed")
    assert_survives_damage("fits", 1500)
