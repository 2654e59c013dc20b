"""The example with several passes, against Lloyd's iteration in NumPy."""

import h5py
import numpy as np
from clusters import lloyd, spectra
from job_files import assert_same, read, read_with_nan, save
from launch import run
from numpy.testing import assert_allclose, assert_array_equal

STRIPS = np.arange(60) // 20


def k_means(*words, out="out.h5", **options):
    job = ["run", "in.h5::/data", "-o", out, "--clusters=3", "--unit-size=7", "--json"]
    return run(*job, *words, program="k_means", **options).json


def test_it_finds_numpys_clusters_with_the_same_bits_on_any_ranks():
    labels, centres, passes = lloyd(save("in.h5", spectra()), STRIPS)
    assert k_means()["pass_number"] == passes > 3
    found = read()
    assert sorted(found) == ["centres", "labels", "status"]
    assert_array_equal(found["labels"], labels)
    assert_allclose(found["centres"], centres, rtol=1e-13)
    assert k_means(out="three.h5", ranks=3)["pass_number"] == passes
    assert_same(read("three.h5"), found)


def test_masked_positions_and_missing_values_count_in_no_pass():
    values, valid = spectra(), np.arange(60) % 13 > 0
    values[::5, 1] = values[8] = np.nan
    save("mask.h5", valid)
    save("in.h5", np.where(valid[:, None], np.nan_to_num(values, nan=-999), 1e9))
    with h5py.File("in.h5", "r+") as file:
        file["data"].attrs["_FillValue"] = -999.0
    report = k_means("--mask=mask.h5", status=3)
    assert (report["masked"], report["failed"], report["failed_earlier"]) == (5, 1, 0)
    valid[8] = False
    labels, centres, _ = lloyd(values, STRIPS, valid)
    assert_array_equal(read()["labels"][valid], labels)
    assert_array_equal(np.isnan(read_with_nan()["labels"]), ~valid)
    assert_allclose(read()["centres"], centres, rtol=1e-13)


def test_the_passes_have_a_limit():
    values = save("in.h5", spectra())
    assert k_means("--max-passes=1")["pass_number"] == 1
    assert_array_equal(read()["labels"], STRIPS)
    assert_allclose(read()["centres"], values.reshape(3, 20, 4).mean(1))
