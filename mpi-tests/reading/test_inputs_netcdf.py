"""Classic netCDF, against netCDF4 and xarray, and against the same variables in netCDF-4."""

import gzip
import os
import struct
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
from damage import assert_survives_damage
from inputs import assert_reads, assert_refused, overwrite_bytes, sample, start_copy
from launch import run
from numpy.testing import assert_allclose, assert_array_equal
from results import labelled_result, start_job

VERSIONS = {1: "NETCDF3_CLASSIC", 2: "NETCDF3_64BIT_OFFSET", 5: "NETCDF3_64BIT_DATA"}
TYPES, WIDER_TYPES = ["i1", "i2", "i4", "f4", "f8"], ["u1", "u2", "u4", "i8", "u8"]


def save(path, version=1, records=(), **arrays):
    """Those named in `records` lie along the unlimited dimension."""
    with netCDF4.Dataset(path, "w", format=VERSIONS[version]) as file:
        file.history = "made for a test"
        file.createDimension("record", None)
        for name, values in arrays.items():
            dimensions = [f"n{length}" for length in values.shape]
            if name in records:
                dimensions[0] = "record"
            for dimension in set(dimensions) - set(file.dimensions):
                file.createDimension(dimension, int(dimension[1:]))
            file.createVariable(name, values.dtype, dimensions)[...] = values
    return path


@pytest.mark.parametrize("version", VERSIONS)
def test_every_type_in_records_and_fixed(version):
    types = TYPES + WIDER_TYPES * (version == 5)
    # A record is no multiple of 8 bytes, so the doubles of every second one are out of step.
    records = {dtype: sample((4, 3, 5), dtype) for dtype in types}
    records["narrow"] = sample((4, 5 if version == 5 else 3), "i1")
    fixed = {"odd": sample((3,), "i1"), "grid": sample((2, 7), "f8"), "one": sample((), "i2")}
    save("in.dat", version, records, **records, **fixed)
    assert sum(-(-it[0].nbytes // 4) for it in records.values()) % 2
    for name, values in (records | fixed).items():
        assert_reads(f"in.dat::{name}", values)
    assert_reads("in.dat::f8[::-1,1,::2]", records["f8"][::-1, 1, ::2])


@pytest.mark.parametrize("version", VERSIONS)
def test_one_record_variable_is_not_padded_and_streams_are_counted(version):
    values = sample((5, 3), "i2")
    for others in [{}, {"b": sample((5, 3), "i1")}]:
        save("in.nc", version, ["a", "b"], a=values, **others)
        assert_reads("in.nc::a", values)
        overwrite_bytes("in.nc", 4, 8 if version == 5 else 4)
        assert_reads("in.nc::a", values)
    os.truncate("in.nc", os.path.getsize("in.nc") - 5)
    assert_refused("in.nc::a", "in.nc", "truncated")


@pytest.mark.parametrize("is_of_records", [False, True])
def test_a_variable_whose_stated_size_overflows(is_of_records):
    """The file is sparse."""
    with netCDF4.Dataset("in.nc", "w", format=VERSIONS[2]) as file:
        file.set_fill_off()
        for name, length in {"t": None if is_of_records else 2, "y": 33_000, "x": 33_000}.items():
            file.createDimension(name, length)
        file.createVariable("small", "i2", ["t"])
        file.createVariable("large", "i4", ["t", "y", "x"])[1, -1, -3:] = [1, 2, 3]
        file["small"][:] = [4, 5]
    assert_reads("in.nc::large[1,-1,-3:]", np.int32([1, 2, 3]))
    assert_reads("in.nc::small", np.int16([4, 5]))
    os.remove("in.nc")


MEANINGS = {
    "packed": ("i2", {"scale_factor": np.float32(0.5), "add_offset": 3.0, "_FillValue": 20}),
    "listed": ("f4", {"missing_value": np.float32([20, 21])}),
    "ranged": ("i4", {"valid_range": np.int32([18, 22])}),
    "bounded": ("f8", {"valid_min": 18.0, "valid_max": 22.0}),
    "unsigned": ("i1", {"_Unsigned": "true", "_FillValue": 20}),
    "unwritten": ("f4", {}),
}


def test_values_mean_what_they_do_to_netcdf4():
    with netCDF4.Dataset("in.nc", "w", format=VERSIONS[1]) as file:
        file.createDimension("t", 6), file.createDimension("x", 9)
        for name, (dtype, attributes) in MEANINGS.items():
            rest = dict(attributes)
            fill = rest.pop("_FillValue", None)
            variable = file.createVariable(name, dtype, ["t", "x"], fill_value=fill)
            variable.setncatts(rest)
            variable.set_auto_maskandscale(False)
            variable[:5] = sample((5, 9), dtype)
            variable[0, 0] = -3
        file.createVariable("odd", "i2", ["x"]).setncattr("valid_range", [1, 2, 3])
    with netCDF4.Dataset("in.nc") as file:
        for name in MEANINGS:
            start_job("stats", f"in.nc::{name}")
            assert_array_equal(labelled_result("count"), file[name][:].count(0), name)
            assert_allclose(labelled_result("mean"), file[name][:].mean(0).filled(np.nan), 1e-6)
    refused = run("run", "sum", "in.nc::odd", "-o", "odd.h5", status=1)
    assert "valid_range is not two numbers" in refused.stderr


def climate():
    time = xr.date_range("2001-01-01", periods=24, freq="30D", calendar="360_day", use_cftime=True)
    coordinates = {"time": time, "site": ["Rome", "Oslo", "Åre"], "x": np.float32([0.1, 0.2])}
    coordinates |= {"land": ("site", ["it", "no", "no"]), "height": 2.0}
    coordinates["lat"] = (("x", "site"), sample((2, 3), "f8"))
    attributes = {"units": "K", "long_name": "warmth"}
    return xr.DataArray(sample((24, 3, 2)), coordinates, ["time", "site", "x"], "v", attributes)


def save_labelled(array, path, format="NETCDF3_64BIT"):
    encoding = {"x": {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -1}}
    array.to_netcdf(path, format=format, unlimited_dims="time", encoding=encoding)


def test_labels_are_those_of_netcdf_4():
    copies = []
    for format in ["NETCDF4", "NETCDF3_CLASSIC"]:
        save_labelled(climate(), "in.nc", format)
        assert "warning" not in start_job("copy", "in.nc::v").stderr
        copies.append(labelled_result("data"))
    xr.testing.assert_identical(*copies)
    assert_array_equal(copies[1].site, climate().site)
    assert_array_equal(copies[1].time, climate().time)
    assert_array_equal(copies[1].lat, climate().lat.T)


def test_joining_selecting_and_grouping_by_labels():
    whole = climate()
    for name, part in [("b", whole[:10]), ("a", whole[10:])]:
        save_labelled(part, f"{name}.nc")
    start_job("copy", "?.nc::v", "--select", "time=2001-09:2002-02,site=Åre")
    assert_array_equal(
        labelled_result("data"), whole.sel(time=slice("2001-09", "2002-02"), site="Åre")
    )
    start_job("sum", "?.nc::v", "--signal-axes", "site,x", "--by", "time.month")
    assert_array_equal(labelled_result("total"), whole.groupby("time.month").sum())
    for by in ["land", "::/land"]:
        start_job("sum", "b.nc::v", "--signal-axes", "time,x", "--by", by)
        assert_array_equal(labelled_result("total").land, ["it", "no"])
        assert_array_equal(labelled_result("total")[1], whole[:10, 1:].sum("site"))


def test_the_evident_variable_and_the_listing():
    dataset = climate().drop_vars("lat").to_dataset()
    dataset["edges"] = (("x", "side"), sample((2, 2)))
    dataset.x.attrs["bounds"] = "edges"
    save_labelled(dataset, "in.nc")
    listed = run("inspect", "in.nc", "--json").json
    assert listed["default"] == "/v" and listed["input"]["axes"] == ["time", "site", "x"]
    assert {it["path"]: it["dtype"] for it in listed["arrays"]}["/site"] == "char"
    assert_reads("in.nc", dataset.v.values)
    assert_refused("in.nc::w", "no such dataset", "/v")
    assert_refused("in.nc::site", "strings")
    assert_refused(save("two.nc", a=sample(3), b=sample(4)), "name one of these", "/b  (4,)")


def test_a_name_that_looks_like_a_slice_and_a_gzipped_file():
    save("in.nc", **{"a": sample(3), "a[0]": sample(4)})
    assert_reads("in.nc::a[0]", sample(4))
    save_labelled(climate(), "in.nc")
    Path("in.nc.gz").write_bytes(gzip.compress(Path("in.nc").read_bytes()))
    assert_reads("in.nc.gz::v[site=Oslo]", climate().sel(site="Oslo").values)


def test_an_update_after_more_records():
    values = sample((6, 300, 300))
    words = ["run", "sum", "in.nc::a", "--signal-axes=1,2", "-o", "out.h5", "--update", "--json"]
    for count in [4, 6]:
        save("in.nc", 2, ["a", "b"], a=values[:count], b=sample(count))
        computed = run(*words).json["computed"]
    assert computed < 6
    assert_array_equal(labelled_result("map"), values.sum((1, 2), "f8"))


def test_damage_is_refused():
    save("in.nc", 1, ["b"], a=sample((3, 4)), b=sample((3, 4)))
    whole = Path("in.nc").read_bytes()
    for content, words in [
        (whole[:-1], "truncated"),
        (whole[:50], "truncated"),
        (whole[:12] + b"\x7f" + whole[13:], "limit of 1048576 entries"),
        (whole[:16] + b"\x7f" + whole[17:], "limit of 64 MiB"),
        (whole[:11] + b"\x7f" + whole[12:], "damaged"),
    ]:
        Path("in.nc").write_bytes(content)
        assert_refused("in.nc::a", "in.nc", words)


def test_a_small_header_cannot_ask_for_much_memory():
    def words(*numbers):
        return struct.pack(f">{len(numbers)}I", *numbers)

    def variable(name, axes):
        """Of integers, at byte 8000."""
        return words(4) + name + words(axes, *[0] * axes, 0, 0, 4, 4, 8000)

    for dimension, variables, message in [
        (b"n" * 1028, [variable(b"data", 1)], "limit of 1024 bytes"),
        (b"name", [variable(b"data", 1), variable(b"name", 1025)], "limit of 1024 axes"),
        (b"name", [variable(b"%04d" % it, 1) for it in range(210)], "overlap"),
    ]:
        head = b"CDF\1" + words(0, 10, 1, len(dimension)) + dimension + words(100, 0, 0, 11)
        Path("in.nc").write_bytes((head + words(len(variables)) + b"".join(variables)).ljust(8400))
        assert_refused("in.nc::data", "in.nc", message)
    with netCDF4.Dataset(save("in.nc", a=sample((3, 2))), "a") as file:
        file["a"].coordinates = "x " * 5000
    warnings = start_copy("in.nc").stderr
    assert "limit of 1024" in warnings and warnings.count("no such array") <= 1024


def test_damage_is_an_error_or_harmless():
    save_labelled(climate().drop_vars("lat")[:2], "labelled.nc")
    save("wide.nc", 5, ["a"], a=sample((3, 2), "u2"))
    save("fixed.nc", 1, a=sample((3, 2), "f8"))
    # The first is the coordinate of the records, so the second is the evident one.
    save("records.nc", 2, ["record", "a"], record=sample((3,), "i1"), a=sample((3, 2, 2), "i2"))
    assert_survives_damage("netcdf", 500)
