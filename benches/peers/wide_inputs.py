"""The inputs of the wide table, and how a peer opens each."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import mrcfile
import netCDF4
import numpy as np
import tensorstore
import tifffile
import zarr
from frames import FILTERS, Stack
from inputs import Inputs, gaussians
from peers import Array

MIB_HEADER = 384
DAYS, CLIMATE_GRID = 365, (180, 360)


def write_hdf5(codec: str) -> Callable[[Path, Array], None]:
    def write(path: Path, frames: Array) -> None:
        chunks = None if codec == "none" else (1, *frames.shape[1:])
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=frames, chunks=chunks, **FILTERS[codec])

    return write


def write_netcdf(path: Path, frames: Array) -> None:
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip("tyx", frames.shape, strict=True):
            file.createDimension(name, length)
        chunks = (1, *frames.shape[1:])
        data = file.createVariable("data", frames.dtype, tuple("tyx"), "zlib", chunksizes=chunks)
        data[:] = frames


def write_zarr(path: Path, frames: Array) -> None:
    codec = zarr.codecs.BloscCodec(cname="lz4", shuffle="bitshuffle")
    zarr.create_array(path, data=frames, chunks=(1, *frames.shape[1:]), compressors=codec)


def write_mib(path: Path, frames: Array) -> None:
    _, height, width = frames.shape
    with path.open("wb") as file:
        for number, frame in enumerate(frames, 1):
            header = f"MQ1,{number:06},{MIB_HEADER:05},01,{width:04},{height:04},U16,   1x1,"
            file.write(header.encode().ljust(MIB_HEADER, b"\0") + frame.astype(">u2").tobytes())


def open_mib(path: Path) -> Array:
    with path.open("rb") as file:
        width, height = map(int, file.read(MIB_HEADER).split(b",")[4:6])
    record = [("header", "u1", MIB_HEADER), ("frame", ">u2", (height, width))]
    return np.memmap(path, record, "r")["frame"]


def open_zarr(path: Path) -> Any:
    store = {"driver": "file", "path": str(path)}
    return tensorstore.open({"driver": "zarr3", "kvstore": store}, read=True).result()


def open_hdf5(path: Path) -> Any:
    return h5py.File(path)["data"]


@dataclass(frozen=True)
class Format:
    file: str
    write: Callable[[Path, Array], object]
    open: Callable[[Path], Any]
    # h5py reads under one lock, so its loops run in two processes, and others on two threads.
    needs_processes: bool = False


FORMATS = {
    "npy": Format("frames.npy", np.save, lambda path: np.load(path, "r")),
    "hdf5": Format("frames.h5", write_hdf5("none"), open_hdf5, True),
    "bitshuffle": Format("frames.h5", write_hdf5("bitshuffle"), open_hdf5, True),
    "netcdf": Format("frames.nc", write_netcdf, open_hdf5, True),
    "zarr": Format("frames.zarr", write_zarr, open_zarr),
    "tiff": Format("frames.tif", tifffile.imwrite, lambda path: tifffile.memmap(path, mode="r")),
    "mrc": Format("frames.mrc", mrcfile.write, lambda path: mrcfile.mmap(path).data),
    "mib": Format("frames.mib", write_mib, open_mib),
}


@dataclass(frozen=True)
class Frames:
    """Counts as in a `Stack`. Floats have noise added, and with `has_gaps` 1% of them are NaN."""

    shape: tuple[int, int, int]
    dtype: str
    format: str = "npy"
    has_gaps: bool = False
    low: float = 2
    high: float = 30

    def values(self, count: int) -> Array:
        rng = np.random.default_rng(16)
        distinct = Stack(self.shape, self.dtype, low=self.low, high=self.high).frames()
        for frame in distinct:
            if frame.dtype.kind == "f":
                frame += rng.random(frame.shape, frame.dtype)
            if self.has_gaps:
                frame[rng.random(frame.shape) < 0.01] = np.nan
        return np.stack([np.roll(distinct[n % len(distinct)], 37 * n) for n in range(count)])

    def path(self, inputs: Inputs) -> Path:
        kind, count = FORMATS[self.format], inputs.scaled(self.shape[0], least=4)

        def make(path: Path) -> None:
            kind.write(path, self.values(count))

        words = [*self.shape, self.dtype, self.format, self.has_gaps, self.low, self.high]
        return inputs.cached("-".join(map(str, ["frames", *words])), kind.file, make)

    def beside(self, inputs: Inputs) -> Path:
        """A folder with a dark and a flat for such frames, and a model of their rows."""

        def make(folder: Path) -> None:
            rng, shape = np.random.default_rng(17), self.shape[1:]
            folder.mkdir()
            np.save(folder / "dark.npy", -1 - rng.random(shape, np.float32))
            np.save(folder / "flat.npy", 2000 + 100 * rng.random(shape, np.float32))
            np.save(folder / "model.npy", gaussians(np.linspace(10, 100, 8))[: shape[1]])

        return inputs.cached(f"beside-{self.shape[1]}-{self.shape[2]}", "files", make)


def climate(inputs: Inputs, is_packed: bool) -> Path:
    """A folder of yearly files. The packed ones have land, which is missing."""

    def make(folder: Path) -> None:
        rng, days = np.random.default_rng(18), inputs.scaled(DAYS)
        y, x = np.indices(CLIMATE_GRID)
        land = np.sin(y / 17) * np.cos(x / 23) > 0.4
        folder.mkdir()
        for year in range(10):
            time = year * days + np.arange(days)
            season = 5 * np.sin(2 * np.pi * time / DAYS) + time / 3650
            noise = rng.standard_normal((days, *CLIMATE_GRID), np.float32)
            values = (28 * np.sin(y * np.pi / 180) + season[:, None, None] + noise).astype("f4")
            with netCDF4.Dataset(folder / f"sst_{2010 + year}.nc", "w") as file:
                axes = {"time": time, "lat": y[:, 0] - 89.5, "lon": x[0] + 0.5}
                for name, coordinate in axes.items():
                    file.createDimension(name, len(coordinate))
                    file.createVariable(name, "f8", (name,))[:] = coordinate
                file["time"].units = "days since 2010-01-01"
                sst = file.createVariable(
                    "sst",
                    "i2" if is_packed else "f4",
                    tuple(axes),
                    compression="zlib",
                    complevel=1,
                    chunksizes=(1, *CLIMATE_GRID),
                    fill_value=-32768 if is_packed else None,
                )
                if is_packed:
                    sst.scale_factor, sst.add_offset = np.float32(0.01), np.float32(15)
                    values = np.ma.masked_array(values, np.broadcast_to(land, values.shape))
                sst[:] = values

    return inputs.cached("climate-packed" if is_packed else "climate", "years", make)


def shift(inputs: Inputs) -> Path:
    """A folder of files with one image each. `all.h5` beside it shows them as one array."""

    def make(folder: Path) -> None:
        images = Frames((256, 512, 512), "u2").values(inputs.scaled(256))
        layout = h5py.VirtualLayout(images.shape, images.dtype)
        folder.mkdir()
        for number, image in enumerate(images):
            with h5py.File(folder / f"{number:03}.h5", "w") as file:
                file["data"] = image
            name = f"{folder.name}/{number:03}.h5"
            layout[number] = h5py.VirtualSource(name, "data", image.shape)
        with h5py.File(folder.with_name("all.h5"), "w") as file:
            file.create_virtual_dataset("data", layout)

    return inputs.cached("shift", "scans", make)
