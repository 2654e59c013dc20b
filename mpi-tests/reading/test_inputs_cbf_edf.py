"""CBF and EDF, against FabIO."""

import gzip
import zlib
from pathlib import Path

import fabio
import numpy as np
import pytest
from damage import assert_survives_damage
from fabio.cbfimage import CbfImage
from fabio.edfimage import NUMPY_EDF_DTYPE, EdfImage
from inputs import assert_all_read, assert_reads, assert_refused, sample, spacings
from launch import run
from results import compute

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
PILATUS = {
    "_array_data.header_convention": "PILATUS_1.2",
    "_array_data.header_contents": "# Detector: PILATUS 300K\r\n# Pixel_size 172e-6 m x 150e-6 m",
}
FRAMES = sample((3, 6, 8), "i4")


def wild(dtype, shape=(30, 41)):
    """Calm at first, and then with steps of every size that the type has."""
    rng, limits = np.random.default_rng(1), np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values >>= rng.integers(0, limits.bits, shape, dtype)
    values[:10] = sample((10, shape[1]), dtype)
    return values


def save_cbf(name, values, header=None):
    CbfImage(values, header).write(name)


def section(values, stream=None, conversion=None, **fields):
    """One image as CBFlib lays it out. FabIO writes only one to a file, compressed."""
    dtype, stream = values.dtype, values.tobytes() if stream is None else stream
    sign, kind = "unsigned" if dtype.kind == "u" else "signed", "integer"
    usual = {
        "Size": len(stream),
        "Element-Type": f'"{sign} {8 * dtype.itemsize}-bit '
        f'{"real IEEE" if dtype.kind == "f" else kind}"',
        "Element-Byte-Order": "BIG_ENDIAN" if dtype.byteorder == ">" else "LITTLE_ENDIAN",
        "Number-of-Elements": values.size,
    }
    for name, length in zip(["Fastest", "Second", "Third"], values.shape[::-1], strict=False):
        usual[f"Size-{name}-Dimension"] = length
    lines = [";", "--CIF-BINARY-FORMAT-SECTION--", "Content-Type: application/octet-stream;"]
    lines += [f'     conversions="{conversion}"'] if conversion else []
    lines += ["Content-Transfer-Encoding: BINARY"]
    lines += [f"X-Binary-{key}: {it}" for key, it in (usual | fields).items() if it is not None]
    end = b"\r\n--CIF-BINARY-FORMAT-SECTION----\r\n;\r\n"
    return "\r\n".join([*lines, "", ""]).encode() + b"\x0c\x1a\x04\xd5" + stream + end


def save_sections(name, *sections, cif=""):
    start = f"###CBF: VERSION 1.5\ndata_image\n{cif}\nloop_\n_array_data.data\n"
    Path(name).write_bytes(start.encode() + b"".join(sections))


def block(values, stream=None, pad=512, **keys):
    """One image of an EDF file. FabIO writes only this machine's byte order, uncompressed."""
    stream = values.tobytes() if stream is None else stream
    usual = {
        "HeaderID": "EH:000001:000000:000000",
        "ByteOrder": "HighByteFirst" if values.dtype.byteorder == ">" else "LowByteFirst",
        "DataType": NUMPY_EDF_DTYPE[values.dtype.name],
        **{f"Dim_{axis}": length for axis, length in enumerate(values.shape[::-1], 1)},
        "Size": len(stream),
    }
    lines = "".join(f"{key} = {it} ;\n" for key, it in (usual | keys).items() if it is not None)
    return ("{\n" + lines).ljust(pad - 2).encode() + b"}\n" + stream


def by_fabio(name):
    with fabio.open(name) as image:
        frames = [frame.data for frame in image.frames()]
    return np.stack(frames) if len(frames) > 1 else frames[0]


def valid_sum(source):
    """The sum and the count of the values that are not missing."""
    found = compute("stats", source, "--signal-axes=0,1")["mean"]
    return np.nansum(found), np.isfinite(found).sum()


def test_cbf_of_each_type_and_form():
    expected = {}
    for dtype in INTEGERS:
        save_cbf(f"in_{dtype}.cbf", wild(dtype))
        expected[f"in_{dtype}"] = by_fabio(f"in_{dtype}.cbf")
        np.testing.assert_array_equal(expected[f"in_{dtype}"], wild(dtype), strict=True)
    for number, dtype in enumerate([*INTEGERS, ">i2", ">u4", "f4", ">f8"]):
        expected[f"in_plain{number}"] = sample((5, 7), dtype)
        save_sections(f"in_plain{number}.cbf", section(expected[f"in_plain{number}"]))
    steps = np.diff(FRAMES.ravel(), prepend=0).astype("i1").tobytes()
    save_sections("in_volume.cbf", section(FRAMES, steps, "x-CBF_BYTE_OFFSET"))
    save_sections("in_several.cbf", *map(section, FRAMES))
    no_shape = {"Size-Fastest-Dimension": None, "Size-Second-Dimension": None}
    cif = "loop_ _array_structure_list.dimension _array_structure_list.precedence 6 2 8 1"
    save_sections("in_early.cbf", section(FRAMES[0], **no_shape), cif=cif)
    expected |= {"in_volume": FRAMES, "in_several": FRAMES, "in_early": FRAMES[0]}
    assert_all_read("in_*.cbf", expected)


def test_a_pilatus_series_has_its_gaps_missing_and_its_pixel_size():
    frames = FRAMES.copy()
    frames[:, 2], frames[1, 0, 3], frames[2, 0, 0] = -1, -2, -3
    for number, frame in enumerate(frames):
        save_cbf(f"image_{number}.cbf", frame, PILATUS)
    found = compute("sum", "image_*.cbf", "--signal-axes=y,x", ranks=2)
    np.testing.assert_array_equal(
        found["total"], np.where(np.isin(frames, [-1, -2]), 0, frames).sum(0)
    )
    assert spacings("total") == {"y": (150e-6, "m"), "x": (172e-6, "m")}


def test_what_other_cbf_files_declare():
    values = np.array([[-1, -2], [7, 20]], "i4")
    save_cbf("plain.cbf", values)
    assert valid_sum("plain.cbf") == (24, 4)
    names = ["linearity", "scaling", "offset", "undefined_value"]
    cif = "loop_\n" + "".join(f"_array_intensities.{it}\n" for it in names)
    sizes = "\nloop_ _array_element_size.index _array_element_size.size 1 1e-4 2 2e-4"
    save_sections("scaled.cbf", section(values), cif=f"{cif}'scaling_offset' 2 1 7{sizes}")
    assert valid_sum("scaled.cbf") == (37, 3)
    assert_reads("scaled.cbf", values)
    assert spacings() == {"y": (2e-4, "m"), "x": (1e-4, "m")}
    save_sections("root.cbf", section(values), cif=f"{cif}sqrt_scaled 2 . ?")
    assert "sqrt_scaled" in run("run", "sum", "root.cbf", "-o", "no.h5", status=1).stderr


def test_cbf_that_is_damaged_or_not_read():
    frame, offsets = FRAMES[0], "x-CBF_BYTE_OFFSET"
    for stream in [bytes(49), bytes(46) + b"\x80\1", b"\x80\1\1" + bytes(46)]:
        save_sections("in.cbf", section(frame, stream, offsets))
        assert_refused("in.cbf", "in.cbf", "damaged", "exactly 48 values")
    huge = {"Size-Second-Dimension": 10**8, "Number-of-Elements": None}
    for words, content in [
        (["48 bytes cannot hold"], section(frame, bytes(48), offsets, **huge)),
        (["47 elements"], section(frame, **{"Number-of-Elements": 47})),
        (["x-cbf_packed", "pycbf"], section(frame, bytes(48), "x-CBF_PACKED")),
        (["BASE64"], section(frame).replace(b": BINARY", b": BASE64").replace(b"\xd5", b"")),
        (["truncated"], section(frame)[:-60]),
        (["block /1", "truncated"], section(frame) + section(frame)[:150]),
        (["limit of 4 MiB"], b" " * (5 << 20)),
    ]:
        save_sections("in.cbf", content)
        assert_refused("in.cbf", "in.cbf", *words)


def test_long_words_in_a_cbf_are_not_read_again_and_again():
    name_with_many_values = "_array_" + "a" * (2 << 20) + " 1" * (1 << 19)
    save_sections("in.cbf", section(FRAMES[0]), cif=name_with_many_values)
    assert_reads("in.cbf", FRAMES[0])
    save_sections("in.cbf", section(FRAMES[0]), cif="_array_intensities.linearity " + "a" * 300)
    assert "limit of 256 bytes" in run("run", "sum", "in.cbf", "-o", "no.h5", status=1).stderr


def test_edf_of_each_type_and_form():
    for dtype in [*INTEGERS, "f4", "f8"]:
        frames = sample((3, 5, 7), dtype)
        image = EdfImage(frames[0])
        for frame in frames[1:]:
            image.append_frame(data=frame)
        image.write(f"in_little_{dtype}.edf")
        Path(f"in_big_{dtype}.edf").write_bytes(block(frames[1].astype(f">{dtype}")))
    big = FRAMES.astype(">i4")
    general = b"{\r\nEDF_DataFormatVersion = 2.40 ;\r\nDataType = SignedInteger ;\r\n}\r\n"
    for name, blocks in {
        "uneven": [block(it, pad=300 + 77 * at) for at, it in enumerate(big)],
        "odd": [block(it, pad=301) for it in big],
        "padded": [block(it, it.tobytes() + bytes(64)) for it in big],
        "volumes": [block(big), block(big[::-1])],
        "lines": [block(it) for it in big[0]],
        "general": [general, *(block(it, DataType=None, Size=None) for it in FRAMES)],
        "gzip": [block(it, gzip.compress(it.tobytes()), Compression="Gzip") for it in big],
        "zlib": [block(FRAMES, zlib.compress(FRAMES.tobytes()), Compression="Z")],
    }.items():
        Path(f"in_{name}.edf").write_bytes(b"\n" + b"".join(blocks))
    assert_all_read("in_*.edf", {it.stem: by_fabio(it) for it in Path().glob("*.edf")})
    assert_reads("in_uneven.edf[::-2,1:,3]", FRAMES[::-2, 1:, 3])


@pytest.mark.parametrize(
    ("dtype", "keys", "missing"),
    [
        ("i4", {"Dummy": -1}, [-1]),
        ("i2", {"Dummy": -1.5, "DDummy": 0.6}, [-1, -2]),
        ("f4", {"Dummy": -2, "DDummy": 0.25}, [-2, -2.25]),
        ("f8", {"Dummy": 0, "DDummy": 0.1}, []),
    ],
)
def test_edfs_dummy(dtype, keys, missing):
    values = np.array([[-3, -2.25, -2], [-1, 0, 5]]).astype(dtype)
    EdfImage(values, keys | {"PSize_1": 1e-4, "PSize_2": "2e-4 m"}).write("in.edf")
    valid = values[~np.isin(values, missing)]
    assert valid_sum("in.edf") == (valid.sum(), valid.size)
    run("run", "copy", "in.edf", "-o", "copy.h5")
    assert valid_sum("copy.h5::/results/data") == (valid.sum(), valid.size)
    assert spacings(output="copy.h5") == {"y": (2e-4, "m"), "x": (1e-4, "m")}


def test_the_blocks_of_an_edf_that_are_no_frames():
    image, variances = (
        block(FRAMES[0], EDF_DataBlockID=f"1.Image.{it}") for it in ["Psd", "Error"]
    )
    Path("in.edf").write_bytes(image + variances)
    assert_reads("in.edf", FRAMES[0])
    assert len(run("inspect", "in.edf", "--json").json["arrays"]) == 2
    Path("in.edf").write_bytes(block(FRAMES[0]) + block(FRAMES[1, :2], DataValueOffset=10))
    assert_refused("in.edf", "/0  (6, 8) int32", "/1  (2, 8) int32")
    assert_reads("in.edf::/1", FRAMES[1, :2] + 10.0, "--values=physical")
    Path("in.edf").write_bytes(block(FRAMES[0], Dummy=-1) + block(FRAMES[1], Dummy=-2))
    assert "differ" in run("run", "sum", "in.edf", "-o", "no.h5", status=1).stderr


def test_edf_that_is_damaged_or_not_read():
    whole = block(FRAMES[0])
    for words, content in [
        (["truncated"], whole[:-1]),
        (["block /1", "truncated"], whole + whole[:100]),
        (["none begins at byte 704"], whole + b"more"),
        (["cannot hold"], block(FRAMES[0], Dim_2=7)),
        (["ByteOrder"], block(FRAMES[0], ByteOrder=None)),
        (["QuadrupleValue", "fabio.open"], block(FRAMES[0], DataType="QuadrupleValue")),
        (["another file", "fabio.open"], block(FRAMES[0], b"", EDF_BinaryFileName="a.raw")),
    ]:
        Path("in.edf").write_bytes(content)
        assert_refused("in.edf", "in.edf", *words)


def test_random_damage_to_cbf_is_an_error_or_harmless():
    save_cbf("pilatus.cbf", wild("i4", (12, 20)), PILATUS)
    save_sections("several.cbf", *map(section, FRAMES), cif="_array_intensities.undefined_value 0")
    no_shape = {"Size-Fastest-Dimension": None, "Size-Second-Dimension": None}
    cif = "loop_ _array_structure_list.dimension _array_structure_list.precedence 6 2 8 1"
    save_sections("early.cbf", section(FRAMES[0], **no_shape), cif=cif)
    assert_survives_damage("cbf", 500)


def test_random_damage_to_edf_is_an_error_or_harmless():
    blocks = [block(it, pad=150 + 9 * at, Dummy=-1, DDummy=0.5) for at, it in enumerate(FRAMES)]
    Path("frames.edf").write_bytes(b"".join(blocks))
    packed = block(FRAMES, zlib.compress(FRAMES.tobytes()), pad=0, Compression="Z", PSize_1=1e-4)
    Path("zlib.edf").write_bytes(packed)
    assert_survives_damage("edf", 500)
