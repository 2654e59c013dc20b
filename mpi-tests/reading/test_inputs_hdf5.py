"""HDF5 files as h5py and hdf5plugin write them: types, layouts, filters, links and damage."""

import ctypes
import os
import zlib
from pathlib import Path

import h5py
import hdf5plugin as plugin
import numpy as np
import pytest
from inputs import (
    assert_decoded_once,
    assert_reads,
    assert_refused,
    sample,
    spoil_chunk,
    start_copy,
)

TYPES = ["?", "i1", "u1", "<f2", "<c8", ">i2", ">u4", ">i8", ">f2", ">f4", ">f8", ">c16"]


def save(values, file="in.h5", name="data", **options):
    with h5py.File(file, "a") as out:
        out.create_dataset(name, data=values, **options)
    return f"{file}::/{name}"


def create(file, name, datatype, shape, properties=None):
    space = h5py.h5s.create_simple(shape)
    return h5py.Dataset(h5py.h5d.create(file.id, name.encode(), datatype, space, properties))


@pytest.mark.parametrize("dtype", TYPES)
def test_types_in_both_byte_orders(dtype):
    values = sample((5, 7), dtype)
    assert_reads(save(values, name="flat"), values)
    assert_reads(save(values, chunks=(2, 3), compression="gzip"), values)


@pytest.mark.parametrize("storage", [{}, {"chunks": (4, 9), **plugin.Bitshuffle()}])
def test_types_that_need_conversion(storage):
    values = sample((6, 9), "f8")
    assert_reads(save(values.astype(np.longdouble), name="long", **storage), values)
    matlab = np.zeros(values.shape, [("imag", "<f8"), ("real", "<f8")])
    matlab["real"], matlab["imag"] = values, -values
    assert_reads(save(matlab, name="matlab", **storage), values - 1j * values)


def test_odd_integers_enums_and_bit_fields():
    values = sample((4, 5), "i4") - 20
    with h5py.File("in.h5", "w") as file:
        for size in [3, 16]:
            odd = h5py.h5t.STD_I32BE.copy()
            odd.set_size(size)
            odd.set_precision(8 * size)
            dataset = create(file, f"odd{size}", odd, values.shape)
            dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, values)
        huge = np.full(values.shape, 2**63, "u8")
        create(file, "huge", odd, values.shape).id.write(h5py.h5s.ALL, h5py.h5s.ALL, huge)
        bits = create(file, "bits", h5py.h5t.STD_B8LE, values.shape)
        bits.id.write(h5py.h5s.ALL, h5py.h5s.ALL, values.astype("u1"), h5py.h5t.STD_B8LE)
        colours = h5py.enum_dtype({"red": 0, "green": 1, "blue": 2}, basetype=">i2")
        file.create_dataset("enum", data=values % 3, dtype=colours)
    assert_reads("in.h5::odd3", values)
    assert_reads("in.h5::odd16", values.astype("i8"))
    assert_refused("in.h5::huge", "does not fit in int64")
    assert_reads("in.h5::bits", values.astype("u1"))
    assert_reads("in.h5::enum", (values % 3).astype("i2"))


@pytest.mark.parametrize("label", ["S5", h5py.string_dtype()])
@pytest.mark.parametrize("storage", [{}, {"chunks": (4,), "compression": "lzf"}])
def test_a_field_of_a_table(label, storage):
    fields = [("label", label), ("spectrum", ">u2", (6,)), ("at", [("x", "f4"), ("y", "f8")])]
    table = np.zeros(10, fields)
    table["label"], table["spectrum"], table["at"]["y"] = "spot", sample((10, 6)), sample(10)
    source = save(table, **storage)
    assert_reads(f"{source}/spectrum", table["spectrum"])
    assert_reads(f"{source}/at/y", table["at"]["y"])
    assert_refused(source, "label, spectrum, at", "/FIELD")
    assert_refused(f"{source}/spectra", "no field 'spectra'")


FILTERS = {
    "gzip-shuffle-fletcher32": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "lz4": plugin.LZ4(nbytes=1000),
    "zstd": plugin.Zstd(),
    "bzip2": plugin.BZip2(),
    "blosc-lz4": plugin.Blosc(),
    "blosc-zstd-bits": plugin.Blosc("zstd", shuffle=plugin.Blosc.BITSHUFFLE),
    "blosc-snappy": plugin.Blosc("snappy"),
    "blosc2": plugin.Blosc2(),
    "blosc2-lz4-bits": plugin.Blosc2("lz4", filters=plugin.Blosc2.BITSHUFFLE),
    "blosc2-zstd-delta": plugin.Blosc2("zstd", filters=plugin.Blosc2.DELTA),
    "blosc2-zlib": plugin.Blosc2("zlib", filters=plugin.Blosc2.NOFILTER),
    "blosc2-stored": plugin.Blosc2(clevel=0),
    "bitshuffle": plugin.Bitshuffle(cname="none"),
    "bitshuffle-lz4": plugin.Bitshuffle(),
    "bitshuffle-zstd": plugin.Bitshuffle(nelems=64, cname="zstd"),
    "scale-offset": {"scaleoffset": 0, "compression": "gzip"},
    "szip": {"compression": "szip"},
}


@pytest.mark.parametrize("name", FILTERS)
def test_filters_need_no_plug_in(name):
    values = sample((7, 51, 101), "u4")
    values[3:6] = 0
    values[6] = np.random.default_rng(1).integers(0, 2**31, values.shape[1:])
    source = save(values, chunks=(3, 31, 71), **FILTERS[name])
    report = assert_reads(source, values, env={"HDF5_PLUGIN_PATH": "nowhere"})
    assert_decoded_once(report, 3 * 2 * 2)


@pytest.mark.parametrize("chunks", [(70_001,), (301, 233)])
def test_blosc2_chunks_of_several_blocks(chunks):
    values = sample([length + 9 for length in chunks], "f8")
    values.ravel()[40_000:] = 3
    source = save(values, chunks=chunks, **plugin.Blosc2(clevel=1))
    assert_reads(source, values)


def test_a_missing_filter_is_named():
    source = save(sample((8, 8)), **plugin.Zfp(reversible=True))
    assert_refused(source, "zfp", "32013", "HDF5_PLUGIN_PATH", env={"HDF5_PLUGIN_PATH": "nowhere"})


@pytest.mark.parametrize(
    ("libver", "maxshape"),
    [("earliest", None), ("earliest", (None, None))]
    + [("v110", limit) for limit in [None, (None, 9), (9, None), (None, None), (20, 30)]],
)
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_every_chunk_index_with_unwritten_chunks(libver, maxshape, compression):
    with h5py.File("in.h5", "w", libver=(libver, "v110")) as file:
        options = {"chunks": (2, 4), "maxshape": maxshape, "compression": compression}
        dataset = file.create_dataset("data", (9, 9), ">i4", fillvalue=-5, **options)
        dataset[2:7, 3:] = sample((5, 6))
        dataset[8, 0] = 1
        expected = dataset[()]
    assert_reads("in.h5", expected)


@pytest.mark.parametrize("options", [{"userblock_size": 1024}, {"libver": ("v110", "v110")}])
def test_layouts(options):
    values = sample((6, 5))
    with h5py.File("in.h5", "w", **options) as file:
        file["flat"] = values
        file.create_dataset("chunked", data=values, chunks=(4, 4))
        file.create_dataset("one-chunk", data=values, chunks=values.shape, compression="lzf")
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        create(file, "compact", h5py.h5t.IEEE_F32BE, values.shape, compact)[()] = values
        file.create_dataset("no-storage", values.shape, "f4", fillvalue=2.5)
        file.create_dataset("no-chunks", values.shape, "f4", fillvalue=2.5, compression="gzip")
    for name in ["flat", "chunked", "one-chunk", "compact"]:
        assert_reads(f"in.h5::{name}", values[::2, ::-3], "--select", "::2,::-3")
    for name in ["no-storage", "no-chunks"]:
        assert_reads(f"in.h5::{name}", np.full_like(values, 2.5))


def test_chunks_that_skipped_their_filter():
    values = sample((5, 4))
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("masked", (4, 4), "f4", chunks=(2, 4), compression="gzip")
        dataset.id.write_direct_chunk((0, 0), zlib.compress(values[:2].tobytes()))
        dataset.id.write_direct_chunk((2, 0), values[2:4].tobytes(), filter_mask=1)

        raw_edges = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        raw_edges.set_chunk((2, 4))
        raw_edges.set_deflate(4)
        set_options = ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts  # h5py does not wrap it.
        assert set_options(ctypes.c_int64(raw_edges.id), 2) == 0
        create(file, "edges", h5py.h5t.IEEE_F32LE, values.shape, raw_edges)[()] = values
    assert_reads("in.h5::masked", values[:4])
    assert_reads("in.h5::edges", values)


def test_external_raw_files():
    values = sample((6, 10), ">u2")
    Path("scan").mkdir()
    Path("scan/a.raw").write_bytes(b"header" + values.tobytes()[:50])
    Path("scan/b.raw").write_bytes(values.tobytes()[50:])
    with h5py.File("scan/in.h5", "w") as file:
        parts = [("a.raw", 6, 50), ("b.raw", 0, h5py.h5f.UNLIMITED)]
        file.create_dataset("data", values.shape, values.dtype, external=parts)
    assert_reads("scan/in.h5", values)
    os.truncate("scan/b.raw", 69)
    assert_refused("scan/in.h5", "b.raw", "truncated")


def test_links_are_followed_and_broken_ones_named():
    values = sample((3, 4))
    Path("scan/frames").mkdir(parents=True)
    save(values, "scan/frames/a.h5", "entry/data")
    save(values + 1, "gone.h5", "entry/data")
    with h5py.File("scan/master.nxs", "w") as file:
        file["raw/entry"] = h5py.ExternalLink("frames/a.h5", "/entry")
        file["raw/alias"] = h5py.SoftLink("entry/data")
        file["data"] = h5py.SoftLink("/raw/alias")
        file["gone"] = h5py.ExternalLink("gone.h5", "/entry/data")
        file["wrong"] = h5py.ExternalLink("frames/a.h5", "/other")
        file["loop"] = h5py.SoftLink("/loop")
    assert_reads("scan/master.nxs::data", values)
    assert_refused("scan/master.nxs::gone", "gone.h5::/entry/data", "missing")
    assert_refused("scan/master.nxs::wrong", "frames/a.h5::/other", "does not exist")
    assert_refused("scan/master.nxs::loop", "form a loop")
    assert_reads("scan/master.nxs::gone", values + 1, env={"HDF5_EXT_PREFIX": os.getcwd()})


@pytest.mark.parametrize("name", ["gzip-shuffle-fletcher32", "zstd", "blosc2", "bitshuffle-lz4"])
def test_a_corrupt_chunk_is_named(name):
    source = save(sample((8, 500), "u4"), chunks=(2, 500), **FILTERS[name])
    spoil_chunk("in.h5", 2)
    assert_refused(source, "in.h5::/data", "[4:6, 0:500]", "damaged")
    assert not Path("out.h5").exists()


def test_bad_inputs_leave_nothing_behind():
    Path("notes.txt").write_text("not HDF5")
    Path("folder").mkdir()
    save(["a", "b"], name="words")
    save(h5py.Empty("f4"), name="null")
    save(sample((50, 50)), "short.h5")
    os.truncate("short.h5", 5000)
    with h5py.File("in.h5", "a") as file:
        file.create_dataset("vast", (2**40, 2**40), "f4", chunks=(1, 1))
    before = sorted(os.listdir())
    assert_refused("missing.h5::data", "missing.h5", "No such file")
    assert_refused("notes.txt", "notes.txt", "not an HDF5 file")
    assert_refused("folder", "not a Zarr store")
    assert_refused("short.h5", "short.h5", "incomplete")
    assert_refused("in.h5::words", "in.h5::/words", "strings, not numbers")
    assert_refused("in.h5::null", "no values")
    assert_refused("in.h5::vast", "limit")
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize("axes", ["1,2", "0", "2"])
def test_each_chunk_is_decoded_about_once(axes):
    values = sample((40, 64, 64), "u2")
    source = save(values, chunks=(4, 16, 64), compression="gzip")
    assert_decoded_once(assert_reads(source, values, "--signal-axes", axes), 40)
    assert 38 <= start_copy(source, "--signal-axes", axes, ranks=2).json["chunks_decoded"] <= 50


@pytest.mark.parametrize("chunks", [(1, 9, 70), (40, 4, 16), (40, 2, 1), (7, 9, 33)], ids=str)
def test_threads_fill_one_batch_side_by_side(chunks):
    with h5py.File("in.h5", "w") as file:
        options = {"chunks": chunks, "compression": "lzf", "fillvalue": 258}
        data = file.create_dataset("data", (40, 9, 70), "u2", **options)
        data[:35, :, :48] = sample((35, 9, 48), "u2")
        values = data[()]
    for axes in ["0", "1,2"]:
        assert_reads("in.h5", values, "--signal-axes", axes, "--threads=4")
        options = ["--signal-axes", axes, "--threads=4", "--select=1::2,::-1,3:"]
        assert_reads("in.h5", values[1::2, ::-1, 3:], *options)
