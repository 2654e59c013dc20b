"""The memory bound before the work starts: in `setup`, and while the job is planned.

Chunks that were never written make arrays of any size in files of a few kilobytes.
"""

import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import run
from results import read_results, save

pytestmark = pytest.mark.measures_memory

MIB = 1 << 20
LIMIT = 200 * MIB
PEAK = ["/usr/bin/time", "--quiet", "--append", "--output=peaks", "--format=%M"]
PROCESSES = {
    "copy": [],
    "sum": [],
    "stats": [],
    "snip": [],
    "xrf-roi": ["--roi", "Fe=1:2"],
    "xrf-fit": ["--model", "model.h5"],
}


def unwritten(name, shape, dtype="f4", **storage):
    with h5py.File(f"{name}.h5", "w") as file:
        file.create_dataset(name, shape, dtype, fillvalue=np.ones((), dtype), **storage)
    return f"{name}.h5"


def in_one_chunk(name, shape):
    path = unwritten(name, shape, "u1", chunks=shape, compression="gzip")
    with h5py.File(path, "r+") as file:
        file[name].id.write_direct_chunk((0,) * len(shape), zlib.compress(np.ones(shape, "u1"), 1))
    return path


def measured(*args, limit=LIMIT, **options):
    """The command's standard error, and the sum of its ranks' peaks."""
    Path("peaks").unlink(missing_ok=True)
    bound = ["--max-memory", limit] if limit else []
    done = run(*args, *bound, prefix=PEAK, timeout=60, **options)
    return done.stderr, sum(int(line) << 10 for line in Path("peaks").read_text().split())


def assert_refused(*args, words="not enough memory", **options):
    stderr, peak = measured(*args, status=1, **options)
    assert words in stderr and "panicked" not in stderr, stderr
    assert peak <= LIMIT
    assert not list(Path().glob("out.h5*"))


@pytest.mark.parametrize("process", PROCESSES)
@pytest.mark.parametrize(("channels", "limit"), [(2**28, LIMIT), (2**40, None)])
def test_a_signal_that_cannot_fit(process, channels, limit):
    args = [process, unwritten("data", (4, channels), chunks=(1, 1024)), *PROCESSES[process]]
    words = "limit of 4 GiB" if (process, limit) == ("copy", None) else "not enough memory"
    assert_refused("run", *args, "-o", "out.h5", limit=limit, words=words)


def test_stats_with_everything_masked():
    data = unwritten("data", (4, 2**40), chunks=(1, 1024))
    assert_refused("plan", "stats", data, "--mask", save(np.zeros(4, bool), "mask"))


def test_an_input_or_a_mask_in_one_huge_chunk():
    huge = in_one_chunk("huge", (2**14, 2**14))
    assert_refused("plan", "stats", huge, words="smaller chunks")
    data = unwritten("data", (2**14, 2**14, 2), chunks=(1, 2**14, 2))
    assert_refused("plan", "stats", data, "--mask", huge, words="decoding the mask")
    assert_refused("plan", "sum", data, "--mask", huge)


def test_an_absurdly_large_mask():
    data = unwritten("data", (2**20, 2**20, 1), chunks=(1, 2**20, 1))
    mask = unwritten("mask", (2**20, 2**20), "u1", chunks=(1, 2**20))
    assert_refused("plan", "sum", data, "--mask", mask, words="the limit is 1000000000000")


@pytest.mark.parametrize(
    ("shape", "chunks", "select", "words"),
    [
        ((2**50, 4), (1, 4), ":", "the limit is 50000000"),
        ((45 * 10**6 * 2**16, 4), (2**16, 4), ":", "not enough memory"),
        ((45 * 10**6 * 2**16, 4), (2**17, 4), "::3", "uneven parts"),
    ],
)
def test_absurdly_many_positions(shape, chunks, select, words):
    data = unwritten("data", shape, chunks=chunks)
    assert_refused("plan", "sum", data, "--select", select, "--absent=fill", words=words)


def flat_field(darks, flats):
    frames = save(np.ones((2, 256, 256), "f4"), "frames")
    return ["run", frames, "--darks", darks, "--flats", flats, "--absent=fill", "-o", "out.h5"]


def stack(name, mebibytes, dtype="f4"):
    """Frames that take this much once they are read as float32."""
    return unwritten(name, (4 * mebibytes, 256, 256), dtype, chunks=(1, 256, 256))


def test_side_inputs_count_together():
    args = flat_field(stack("darks", 90), stack("flats", 90))
    assert_refused(*args, program="flat_field", words="flats.h5: not enough memory")


def test_side_inputs_count_on_each_rank_of_a_node():
    args = flat_field(stack("darks", 90), stack("flats", 1))
    assert_refused(*args, program="flat_field", ranks=2, words="darks.h5: not enough memory")


def test_a_side_input_counts_with_its_decoded_chunk():
    darks = unwritten("darks", (1, 256, 256), chunks=(1024, 256, 256), maxshape=(None, 256, 256),
                      compression="gzip")  # fmt: skip
    args = flat_field(darks, stack("flats", 1))
    assert_refused(*args, program="flat_field", words="smaller chunks")


def test_a_cut_side_input_counts_with_its_copy():
    args = flat_field(stack("darks", 100), stack("flats", 1))
    assert_refused(*args, "--select", ":,1:", program="flat_field")


def test_a_model_counts_with_its_factors():
    model = unwritten("model", (4096, 2048), "f8", chunks=(64, 2048))
    assert_refused("plan", "xrf-fit", save(np.ones((2, 4096))), "--model", model, "--absent=fill")


def test_a_side_input_of_half_the_memory_is_read_within_it():
    flats = save(np.full((1, 256, 256), 3, "u2"), "flats")
    _, peak = measured(
        *flat_field(stack("darks", 100), flats), "--absent=fill", program="flat_field"
    )
    assert 100 * MIB < peak <= LIMIT
    assert (read_results()["transmission"] == 0).all()


def test_a_tied_input_counts_with_the_axes_that_it_keeps_whole():
    data = unwritten("data", (2, 2, 4, 1), "c8", chunks=(2, 2, 4, 1))
    uvw = unwritten("uvw", (2, 2, 2**24), "f8", chunks=(1, 1, 1024))
    flags = ["--uvw", uvw, "--frequencies", save(np.ones(4), "frequencies"), "--max-baseline", 1]
    assert_refused("plan", data, *flags, program="radio_image")
