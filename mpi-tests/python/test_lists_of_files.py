"""A list of files is joined as a pattern's matches are, in the order given."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardwise as sw
import tifffile
import xarray
from launch import run
from numpy.testing import assert_allclose, assert_array_equal

VALUES = np.arange(3 * 4 * 5 * 6, dtype="f4").reshape(3, 4, 5, 6) % 37
HERE = {"quiet": True, "workers": 0}


def copied(source, output="out.h5", **options):
    return sw.map(lambda row: row, source, output, **HERE, **options)


def saved(names, values=VALUES):
    for name, part in zip(names, values, strict=False):
        Path(name).parent.mkdir(exist_ok=True)
        np.save(name, part)
    return names


def years():
    for number, part in enumerate(VALUES):
        times = np.datetime64(f"{2010 + number}-01-01", "ns") + np.arange(4).astype("m8[D]")
        part = np.where(part == 5, np.nan, part)
        data = xarray.Dataset({"sst": (("time", "y", "x"), part)}, {"time": times})
        data["is_good"] = "time", (np.arange(4) != number).astype("u1")
        packing = {"dtype": "i2", "scale_factor": 0.5**number, "_FillValue": -1 - number}
        data.to_netcdf(f"sst_{2010 + number}.nc", encoding={"sst": packing})
    return [f"sst_{year}.nc" for year in (2012, 2010, 2011)]


def test_the_order_is_the_one_given_with_coordinates_packing_and_masks():
    files = years()
    expected = xarray.concat([xarray.load_dataset(it) for it in files], "time")
    names = [f"{it}::/sst" for it in files]
    found = copied(names).to_xarray()
    assert_array_equal(found["result"], expected.sst)
    assert_array_equal(found["time"], expected.time)
    sums = sw.run("sum", names, "sum.h5", signal_axes=(1, 2), mask="::/is_good", **HERE)
    assert_allclose(sums["total"], expected.sst[expected.is_good == 1].sum("time"))
    assert "12" in str(sw.plan("sum", names, signal_axes=(1, 2), **HERE))


def test_a_sorted_list_gives_what_its_pattern_does():
    for number, frame in zip((1, 2, 3), VALUES[0], strict=False):
        tifffile.imwrite(f"frame_{number}.tif", frame)
    names = sorted(Path().glob("*.tif"))
    by_list, by_pattern = copied(names).to_xarray(), copied("frame_*.tif", "pattern.h5").to_xarray()
    xarray.testing.assert_equal(by_list, by_pattern)
    found = copied([names[2], names[0], names[2]], "other.h5").to_xarray()
    assert_array_equal(found["result"], VALUES[0, [2, 0, 2]])
    assert_array_equal(found["file_number"], [3, 1, 3])


def test_formats_folders_and_odd_names():
    odd = saved(["a/x*.npy", "b/x?[0].npy"])
    saved(["a/xx.npy", os.fsdecode(b"\xff.npy")], VALUES[::-1])
    with h5py.File("c.h5", "w") as file:
        file["data"], file["other"] = VALUES[2], VALUES[0]
    names = [Path(odd[0]), odd[1], "c.h5::/data", os.fsdecode(b"\xff.npy")]
    assert_array_equal(copied(names, join="stack")["result"], VALUES[[0, 1, 2, 1]])
    assert_array_equal(copied(odd[:1], "one.h5")["result"], VALUES[0])


def test_masks_and_side_and_aligned_inputs(workers):
    names, masks = saved(["c.npy", "a.npy", "b.npy"]), VALUES[..., 0, 0] % 3 != 0
    saved(other := ["x/c.npy", "x/a.npy", "x/b.npy"], VALUES * 2)
    rows = saved(["r2.npy", "r1.npy"], [VALUES[0, 0, 0, :2], VALUES[0, 0, 0, 2:]])
    kwargs = {"twice": sw.aligned(other), "row": sw.side(rows)}
    options = {"signal_axes": (1, 2), "workers": workers, "quiet": True}
    options["mask"] = saved(["m3.npy", "m1.npy", "m2.npy"], masks)
    found = sw.map(lambda x, twice, row: x + twice + row, names, "o.h5", kwargs=kwargs, **options)
    expected = (3 * VALUES + VALUES[0, 0, 0])[masks]
    assert_array_equal(found["result"][:][masks.ravel()], expected)


def test_a_plan_takes_a_list(workers):
    names, other = saved(["c.npy", "a.npy"]), saved(["y.npy", "x.npy"], VALUES[1:])

    class Add(sw.Process):
        def setup(self, plan):
            self.own, self.other = plan.positions(), plan.aligned(other)
            self.out = plan.output("sum", [6], "f4")

        def unit_computation(self, unit):
            unit.put(self.out, unit.get(self.own) + unit.get(self.other))

    found = sw.run(Add(), names, "out.h5", workers=workers, quiet=True)
    assert_array_equal(found["sum"], np.concatenate(VALUES[:2] + VALUES[1:]))


@pytest.mark.parametrize("role", ["input", "aligned", "side"])
@pytest.mark.parametrize("names", [["a.npy", "b.npy"], ["a/x.npy", "b/x.npy"]])
def test_a_job_resumes_and_notices_another_list(role, names):
    def run(listed):
        if role == "input":
            return copied(listed)
        kwargs = {"other": getattr(sw, role)(listed)}
        return sw.map(lambda x, other: other.sum(), "own.npy", "out.h5", kwargs=kwargs, **HERE)

    saved([*names, "c.npy"])
    np.save("own.npy", np.concatenate(VALUES[:2]))
    # As after they were unpacked from an archive.
    for name in names:
        os.utime(name, (1e9, 1e9))
    assert run(names).computed == 40
    assert run([Path(it).absolute() for it in names]).computed == 0
    for other in (names[::-1], [names[0], "c.npy"], [*names, "c.npy"]):
        with pytest.raises((sw.RefusedError, sw.InputError)):
            run(other)
    np.save(names[1], VALUES[2])
    with pytest.raises(sw.RefusedError):
        run(names)


def test_none_of_its_files_is_overwritten():
    for number, part in enumerate(VALUES):
        with h5py.File(f"{number}.h5", "w") as file:
            file["data"] = part
    names, before = ["2.h5", "1.h5"], Path("1.h5").read_bytes()
    for source, options in [
        (names, {}),
        (names, {"each": True}),
        (np.concatenate(VALUES[:2]), {"mask": names, "signal_axes": ()}),
    ]:
        output = "{}.h5" if "each" in options else "1.h5"
        with pytest.raises(sw.RefusedError):
            sw.run("sum", source, output, overwrite=True, **HERE, **options)
    assert Path("1.h5").read_bytes() == before


def test_each_takes_a_list():
    names = saved(["x/b.npy", "y/a*.npy"])
    for _ in range(2):
        found = copied(names, "out/{}.h5", each=True, overwrite=True)
        assert list(found) == names
    assert_array_equal(sw.open("out/a*.h5")["result"], VALUES[1])


def test_bad_lists():
    saved(["a.npy", "b.npy"], [VALUES[0], VALUES[0, :, 1:]])
    for names, error, message in [
        ([], sw.UsageError, "the list is empty"),
        (["a.npy", 3], sw.UsageError, "only their names, and not 3"),
        (["a.npy", "c.npy"], sw.InputError, "list-of-2-files.*there is no file c.npy"),
        (["*.npy"], sw.InputError, r"there is no file \*.npy.*never a pattern"),
        (["a.npy", "b.npy"], sw.InputError, "do not fit together: b.npy"),
    ]:
        with pytest.raises(error, match=message):
            copied(names)
    twice = [f"{years()[1]}::/sst"] * 2
    with pytest.raises(sw.InputError, match=r"overlap along 'time'.*\[...\] after each name"):
        copied(twice)
    assert copied([f"{it}[...]" for it in twice])["result"].shape == (8, 5, 6)


def test_status_sees_that_one_has_changed():
    for name in "ab":
        np.save(f"{name}.npy", np.ones((2, 3)))
    sw.run("sum", ["b.npy", "a.npy"], "out.h5", quiet=True)
    assert not run("status", "out.h5", "--json").json.get("input_changed")
    np.save("a.npy", np.ones((3, 3)))
    shown = run("status", "out.h5", "--json").json
    assert shown["input_changed"].endswith("/a.npy has been modified")
