"""What the tests of inputs share."""

import h5py
import numpy as np
from launch import run


def sample(shape, dtype="f4", seed=0):
    """Values that compress a little and differ from place to place."""
    rng = np.random.default_rng(seed)
    values = rng.poisson(20, shape).astype("f8")
    if np.dtype(dtype).kind == "b":
        return values > 20
    if np.dtype(dtype).kind in "fc":
        values += rng.integers(0, 8, shape) / 8
    if np.dtype(dtype).kind == "c":
        values = values - 1j * rng.poisson(5, shape)
    return np.asarray(values).astype(dtype)


def start_copy(source, *options, **launch):
    return run("run", "copy", source, "-o", "out.h5", "--overwrite", "--json", *options, **launch)


def assert_reads(source, expected, *options, **launch):
    """Checks values and type, and returns the run's JSON."""
    finished = start_copy(source, *options, **launch)
    with h5py.File("out.h5") as out:
        values = out["results/data"][()]
    assert values.dtype == expected.dtype.newbyteorder("="), source
    assert values.shape == expected.shape, source
    np.testing.assert_array_equal(values, expected, err_msg=source)
    return finished.json


def assert_all_read(pattern, expected):
    """As `assert_reads` for each match, in one start. `expected` goes by the files' stems."""
    run("run", "copy", pattern, "--each", "-o", "out/{}.h5")
    for stem, wanted in expected.items():
        with h5py.File(f"out/{stem}.h5") as out:
            native = wanted.astype(wanted.dtype.newbyteorder("="))
            np.testing.assert_array_equal(out["results/data"][()], native, stem, strict=True)


def spacings(result="data", output="out.h5"):
    """The step and the units of each axis of a result that has units, by its name."""
    found = {}
    with h5py.File(output) as out:
        for scale in (it[0] for it in out["results"][result].dims if len(it)):
            if units := scale.attrs.get("units"):
                np.testing.assert_allclose(scale, scale[1] * np.arange(len(scale)))
                units = units.decode() if isinstance(units, bytes) else units
                found[scale.name.strip("/")] = (scale[1], units)
    return found


def assert_decoded_once(report, chunks):
    # The fingerprint reads a little before the count starts, and that chunk may still be at hand.
    assert report["chunks_decoded"] in [chunks - 1, chunks]


def assert_refused(source, *words, **launch):
    message = start_copy(source, status=1, **launch).stderr
    for word in words:
        assert word in message, message
    assert "HDF5-DIAG" not in message and "panicked" not in message, message
    return message


def overwrite_bytes(path, offset, count=16):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * count)


def spoil_chunk(path, number, at=0.0):
    """Of the dataset `data`, starting that share of the way into the stored bytes."""
    with h5py.File(path) as file:
        chunk = file["data"].id.get_chunk_info(number)
    overwrite_bytes(path, chunk.byte_offset + int(at * chunk.size))
