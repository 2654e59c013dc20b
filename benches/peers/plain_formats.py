"""The rows of formats that store plain elements: `sum` on stem, beside the same as NPY."""

import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
from peers import Array
from timing import Bench, identical, read, shown, verdict

HEADINGS = ["Work", "shardwise", "As NPY", "Times as long", "Target", "Reached"]
MOST_OF_NPY = 1.25


def write_dm4(path: Path, values: Array) -> None:
    """With only the tags that an image needs."""

    def group(name: str, count: int) -> bytes:
        return struct.pack(f">BH{len(name)}sQ2xQ", 20, len(name), name.encode(), 0, count)

    def tag(name: str, *types: int) -> bytes:
        start = struct.pack(f">BH{len(name)}sQ", 21, len(name), name.encode(), 0)
        return start + b"%%%%" + struct.pack(f">{len(types) + 1}Q", len(types), *types)

    def number(name: str, value: int) -> bytes:
        return tag(name, 5) + struct.pack("<I", value)

    with path.open("wb") as file:
        file.write(struct.pack(">IQI2xQ", 4, 0, 1, 1))
        file.write(group("ImageList", 1) + group("", 1) + group("ImageData", 3))
        file.write(tag("Data", 20, 4, values.size))
        values.tofile(file)
        file.write(number("DataType", 10) + group("Dimensions", values.ndim))
        file.write(b"".join(number("", length) for length in reversed(values.shape)))


def write_netcdf(format: str, dtype: str, has_records: bool, path: Path, values: Array) -> None:
    """Either type has a default fill value, which a job must look for."""
    names = ("y", "x", "ky", "kx")
    with netCDF4.Dataset(path, "w", format=format) as file:  # type: ignore[arg-type]
        file.set_fill_off()
        for name, length in zip(names, values.shape, strict=True):
            file.createDimension(name, None if has_records and name == "y" else length)
        rows, data = file.createVariable("y", "f4", "y"), file.createVariable("data", dtype, names)
        for number, row in enumerate(values):
            rows[number], data[number] = number, row


def beside_npy(
    title: str, file: str, write: Callable[[Path, Array], None], bench: Bench
) -> list[str]:
    npy = bench.inputs.stem_npy()
    ours = bench.inputs.cached(
        file.replace(".", "-"), file, lambda it: write(it, np.load(npy, "r"))
    )
    words = [bench.shardwise, "run", "sum", "--signal-axes=2,3"]
    sources = {"ours": ours, "npy": npy}
    times = bench.race({name: bench.ours(name, *words, it) for name, it in sources.items()})
    for result in ["results/total", "results/map"]:
        identical(result, read(bench.output("ours"), result), read(bench.output("npy"), result))
    ratio = times["ours"] / times["npy"]
    cells = [f"`sum` on stem as {title}", shown(times["ours"]), shown(times["npy"])]
    return [*cells, f"{ratio:.2f}", str(MOST_OF_NPY), verdict(ratio <= MOST_OF_NPY)]


ROWS: dict[str, Callable[[Bench], list[str]]] = {
    "plain-dm4": partial(beside_npy, "DM4", "stem.dm4", write_dm4),
    "plain-netcdf-2": partial(
        beside_npy,
        "netCDF of version 2, `int16` in records",
        "stem-2.nc",
        partial(write_netcdf, "NETCDF3_64BIT_OFFSET", "i2", True),
    ),
    "plain-netcdf-5": partial(
        beside_npy,
        "netCDF of version 5",
        "stem-5.nc",
        partial(write_netcdf, "NETCDF3_64BIT_DATA", "u2", False),
    ),
}
