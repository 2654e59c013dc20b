"""Zarr stores as zarr-python writes them."""

import gzip
import json
import os
from pathlib import Path

import numcodecs as nc
import numpy as np
import pytest
import zarr
from inputs import assert_decoded_once, assert_reads, assert_refused, overwrite_bytes, sample
from launch import run
from zarr import codecs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

SHAPE = (9, 10, 11)


def save(dtype="f4", chunks=(4, 5, 6), **options):
    """Leaves the first chunks unwritten, and returns what zarr-python reads."""
    array = zarr.create_array("in.zarr", shape=SHAPE, dtype=dtype, chunks=chunks, **options)
    array[4:] = sample(SHAPE, dtype)[4:]
    return zarr.open_array("in.zarr")[...]


def edit(name, **changes):
    path = Path("in.zarr", name)
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


VERSION_2 = {
    "complex-null-fill": {"dtype": "c8", "fill_value": None, "compressors": nc.Blosc()},
    "complex-fill": {"dtype": ">c16", "fill_value": complex(np.nan, 2), "compressors": None},
    "f-order": {"dtype": ">i2", "order": "F", "fill_value": -3, "compressors": nc.Zlib()},
    "nested-keys": {"chunk_key_encoding": {"name": "v2", "separator": "/"}, "fill_value": np.nan},
    "gzip": {"dtype": "f2", "compressors": nc.GZip(), "fill_value": -np.inf},
    "lz4-delta": {"dtype": "u2", "filters": [nc.Delta("u2")], "compressors": nc.LZ4()},
    "narrow-delta": {"dtype": "i8", "filters": [nc.Delta("i8", "i1")], "order": "F"},
    "float-delta": {"filters": [nc.Delta("f4"), nc.Shuffle(4)], "compressors": nc.BZ2()},
    "scale-offset": {
        "filters": [nc.FixedScaleOffset(3.3, 7, "f4", "u2")],
        "compressors": nc.LZMA(),
    },
    "rounding": {"dtype": "f8", "filters": [nc.BitRound(9), nc.Quantize(1, "f8", "f4")]},
    "astype": {"filters": [nc.AsType("f8", "f4")]},
    "packbits": {"dtype": "?", "filters": [nc.PackBits()], "fill_value": True},
    "checksums": {"filters": [nc.CRC32(), nc.Adler32(), nc.Fletcher32()]},
}

VERSION_3 = {
    "default": {"dtype": "u8", "fill_value": 2**64 - 1, "attributes": {"nodata": np.nan}},
    "blosc": {"dtype": "c8", "compressors": codecs.BloscCodec(shuffle="bitshuffle")},
    "transposed": {
        "filters": [codecs.TransposeCodec(order=(1, 2, 0))],
        "serializer": codecs.BytesCodec(endian="big"),
        "compressors": [codecs.GzipCodec(), codecs.Crc32cCodec()],
    },
    "dotted-keys": {"dtype": "?", "chunk_key_encoding": {"name": "default", "separator": "."}},
    "numcodecs": {
        "dtype": "i4",
        "filters": [codecs.numcodecs.Delta(dtype="i4")],
        "compressors": [codecs.numcodecs.LZ4()],
    },
    "sharded": {"shards": (8, 10, 6), "fill_value": np.nan},
    "index-first": {"shards": {"shape": (8, 5, 12), "index_location": "start"}},
    "shards-in-shards": {
        "chunks": (8, 10, 12),
        "compressors": None,
        "serializer": codecs.ShardingCodec(
            chunk_shape=(4, 10, 6), codecs=[codecs.ShardingCodec(chunk_shape=(2, 5, 3))]
        ),
    },
}


@pytest.mark.parametrize("name", VERSION_2)
def test_version_2(name):
    assert_reads("in.zarr", save(zarr_format=2, **VERSION_2[name]))


@pytest.mark.parametrize("name", VERSION_3)
def test_version_3(name):
    assert_reads("in.zarr", save(**VERSION_3[name]))


def test_only_the_stored_chunks_of_a_shard_are_decoded_and_once():
    expected = save(shards=(12, 10, 12))
    assert_decoded_once(assert_reads("in.zarr", expected), 2 * 2 * 2)
    report = assert_reads("in.zarr", expected[4:8, :5, ::2], "--select", "4:8,:5,::2")
    assert_decoded_once(report, 2)


@pytest.mark.parametrize("version", [2, 3])
def test_groups(version):
    values = sample((3, 4))
    group = zarr.open_group("in.zarr", zarr_format=version)
    group.create_array("scan/counts", data=values)
    assert_reads("in.zarr", values)
    group.create_array("dark", data=values + 1)
    assert_reads("in.zarr::scan/counts", values)
    assert_refused("in.zarr", "/dark", "/scan/counts")
    assert_refused("in.zarr::scan/count", "no such dataset", "/scan/counts")


@pytest.mark.parametrize("shards", [None, (4, 5, 12)])
def test_damaged_files_are_named(shards):
    save(shards=shards)
    overwrite_bytes("in.zarr/c/1/1/0", 0)
    assert_refused("in.zarr", "c/1/1/0", "[4:8, 5:10, 0:6]", "damaged")
    os.truncate("in.zarr/c/1/1/0", 0)
    assert_refused("in.zarr", "c/1/1/0")


def test_a_new_chunk_changes_the_input():
    assert_reads("in.zarr", save())
    zarr.open_array("in.zarr")[0, 9, 9] = 1
    run("run", "copy", "in.zarr", "-o", "out.h5", status=1)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"compressor": {"id": "imagecodecs_jpegxl"}}, "imagecodecs_jpegxl"),
        ({"dtype": "<U5"}, "strings"),
        ({"chunks": [2**20, 2**20, 1]}, "limit of 4.0 GiB"),
        ({"chunks": [0, 1, 1]}, "empty"),
        ({"chunks": [1, 1]}, "different numbers of axes"),
        ({"shape": [1] * 33, "chunks": [1] * 33}, "limit is 32"),
        ({"shape": [2**40] * 3}, "limit"),
        ({"shape": [-1, 2, 3]}, "shape is not valid"),
    ],
)
def test_bad_metadata(changes, words):
    save(zarr_format=2)
    edit(".zarray", **changes)
    assert_refused("in.zarr", "in.zarr", words)


@pytest.mark.parametrize("size", [0, "0", "8"])
def test_shuffle_as_netcdf_describes_it(size):
    expected = save("f8", zarr_format=2, filters=[nc.Shuffle(8)], compressors=nc.Zlib())
    edit(".zarray", filters=[{"id": "shuffle", "elementsize": size}])
    assert_reads("in.zarr", expected)


def test_chunks_in_folders_need_no_separator():
    expected = save(zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"})
    edit(".zarray", dimension_separator=None)
    assert_reads("in.zarr", expected)
    Path("in.zarr/0.0.0").write_bytes(Path("in.zarr/1/0/0").read_bytes())
    assert_refused("in.zarr", "0.0.0", "0/0/0", "dimension_separator")


@pytest.mark.parametrize(("written", "stated"), ["./", "/."])
def test_a_separator_that_disagrees_with_the_files(written, stated):
    save(zarr_format=2, chunk_key_encoding={"name": "v2", "separator": written})
    edit(".zarray", dimension_separator=stated)
    assert_refused("in.zarr", f"chunks are named like {written.join('000')},")


@pytest.mark.parametrize(("name", "separator"), [("default", "."), ("v2", "/"), ("v2", ".")])
def test_a_key_encoding_that_disagrees_with_the_files(name, separator):
    save()
    edit("zarr.json", chunk_key_encoding={"name": name, "configuration": {"separator": separator}})
    assert_refused("in.zarr", "chunks are named like c/0/0/0,")


def one_chunk(values, listed, stored):
    zarr.create_array("in.zarr", data=values, chunks=values.shape)
    edit("zarr.json", codecs=listed)
    Path("in.zarr/c/0").write_bytes(stored)


@pytest.mark.parametrize(
    ("padding", "before", "after"),
    [(None, b"", b""), ("none", b"", b""), ("first_byte", b"\5", b""), ("last_byte", b"", b"\5")],
)
def test_the_packbits_of_version_3(padding, before, after):
    values = sample(19, "?")
    codec = {"name": "packbits", "configuration": {"padding_encoding": padding} if padding else {}}
    one_chunk(values, [codec], before + np.packbits(values, bitorder="little").tobytes() + after)
    assert_reads("in.zarr", values)


def test_gzip_of_several_members():
    values = np.tile(sample(10, "u1"), 3)
    listed = [{"name": "bytes"}, {"name": "gzip", "configuration": {"level": 1}}]
    one_chunk(values, listed, gzip.compress(values[:10].tobytes()) * 3)
    assert_reads("in.zarr", values)
    Path("in.zarr/c/0").write_bytes(gzip.compress(values[:10].tobytes()) * 4)
    assert_refused("in.zarr", "damaged")


@pytest.mark.parametrize(
    ("name", "settings", "encode"),
    [
        ("delta", {"dtype": "<f4"}, lambda values: np.diff(values, prepend=0).astype(">f4")),
        ("astype", {"encode_dtype": "<f8"}, lambda values: values.astype(">f8")),
        ("bitround", {"keepbits": 20}, lambda values: values.astype(">f4")),
    ],
)
def test_big_endian_bytes_after_a_filter(name, settings, encode):
    values = sample(12)
    listed = [
        {"name": f"numcodecs.{name}", "configuration": settings},
        {"name": "bytes", "configuration": {"endian": "big"}},
    ]
    one_chunk(values, listed, encode(values).tobytes())
    assert_reads("in.zarr", values)
