"""The seeded inputs. Each is made once, and read into the page cache whenever it is asked for.

With `copies`, an input is repeated along its first axis.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray
from skerch.hdf5 import DistributedHDF5Tensor
from timing import say

CHANNELS = 4096
STEM_FILTERS: dict[str, Any] = {
    "gzip": {"compression": "gzip", "shuffle": True},
    "bitshuffle": hdf5plugin.Bitshuffle(cname="lz4"),
    "raw": {},
}
VIS_CHUNK = (1, 256, 512, 4)


def gaussians(centres: NDArray[Any]) -> NDArray[Any]:
    """Channels × lines, each line summing to one."""
    lines = np.exp(-0.5 * ((np.arange(CHANNELS)[:, None] - centres) / (6 + centres / 400)) ** 2)
    return np.asarray(lines / lines.sum(axis=0))


def rounded_normals(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.complex64]:
    parts = np.round(10 * rng.standard_normal((*shape, 2), np.float32))
    return np.asarray(parts.view(np.complex64)[..., 0])


def create_vis(path: Path, shape: tuple[int, ...]) -> Any:
    return zarr.create_array(
        path,
        shape=shape,
        chunks=VIS_CHUNK,
        dtype="complex64",
        zarr_format=2,
        compressors=numcodecs.Blosc("lz4"),
    )


class Inputs:
    def __init__(self, folder: Path, scale: float) -> None:
        self.folder, self.scale = folder, scale
        folder.mkdir(parents=True, exist_ok=True)

    def scaled(self, count: int, least: int = 2) -> int:
        return max(least, round(count * self.scale))

    def cached(self, name: str, file: str, make: Callable[[Path], None]) -> Path:
        """`file` in the folder `name`, which exists only once it is whole."""
        folder, draft = self.folder / name, self.folder / f"{name}.draft"
        if not folder.exists():
            say(f"Making {folder}")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            make(draft / file)
            draft.rename(folder)
        for path in filter(Path.is_file, folder.rglob("*")):
            with path.open("rb") as opened:
                while opened.read(1 << 24):
                    pass
        return folder / file

    def xrf(self, copies: int = 1) -> Path:
        """The spectra in /data, and in /model 32 lines, of which they hold every fourth."""

        def make(path: Path) -> None:
            rng, rows = np.random.default_rng(1), self.scaled(96)
            model = gaussians(np.linspace(250, 3350, 32))
            background = 2 + 40 * np.exp(-np.arange(CHANNELS) / 1000)
            with h5py.File(path, "w") as file:
                file["model"] = model
                data = file.create_dataset("data", (copies * rows, 128, CHANNELS), np.float32)
                for row in range(rows):
                    expected = rng.uniform(500, 20000, (128, 8)) @ model[:, ::4].T + background
                    counts = rng.poisson(expected).astype(np.float32)
                    for copy in range(copies):
                        data[copy * rows + row] = counts

        return self.cached(f"xrf-{copies}", "xrf.h5", make)

    def stem(self, storage: str, copies: int = 1) -> Path:
        def make(path: Path) -> None:
            rng, rows = np.random.default_rng(2), self.scaled(128)
            y, x = np.ogrid[-64:64, -64:64]
            expected = np.where(np.hypot(y, x) < 16, 50, 0.3)
            with h5py.File(path, "w") as file:
                shape, chunks = (copies * rows, 128, 128, 128), (1, 16, 128, 128)
                data = file.create_dataset(
                    "data", shape, np.uint16, chunks=chunks, **STEM_FILTERS[storage]
                )
                for row in range(rows):
                    data[row] = rng.poisson(expected, shape[1:]).astype(np.uint16)
                for row in range(rows, copies * rows):
                    for column in range(0, 128, 16):
                        _, chunk = data.id.read_direct_chunk((row % rows, column, 0, 0))
                        data.id.write_direct_chunk((row, column, 0, 0), chunk)

        return self.cached(f"stem-{storage}-{copies}", "stem.h5", make)

    def vis(self, copies: int = 1) -> Path:
        def make(path: Path) -> None:
            rng, rows = np.random.default_rng(3), self.scaled(16)
            array = create_vis(path, (copies * rows, 2048, 512, 4))
            for row in range(rows):
                array[row] = rounded_normals(rng, array.shape[1:])
            for row in range(rows, copies * rows):
                for chunk in range(8):
                    source = path / f"{row % rows}.{chunk}.0.0"
                    shutil.copyfile(source, path / f"{row}.{chunk}.0.0")

        return self.cached(f"vis-{copies}", "vis.zarr", make)

    def sparse_vis(self) -> Path:
        """Beside it lies expected.h5, with NumPy's sums."""

        def make(path: Path) -> None:
            rng, rows = np.random.default_rng(4), self.scaled(100, least=1)
            array = create_vis(path, (rows, 130816, 512, 4))
            total = np.zeros((512, 4), np.complex128)
            by_position = np.zeros(array.shape[:2], np.complex128)
            for chunk in rng.choice(rows * 511, 3 * rows, replace=False).tolist():
                place = chunk // 511, slice(chunk % 511 * 256, (chunk % 511 + 1) * 256)
                array[place] = values = rounded_normals(rng, VIS_CHUNK[1:])
                total += values.sum(axis=0, dtype=np.complex128)
                by_position[place] = values.sum(axis=(1, 2), dtype=np.complex128)
            with h5py.File(path.with_name("expected.h5"), "w") as file:
                file["total"], file["map"] = total, by_position

        return self.cached("sparse", "sparse.zarr", make)

    def store(self, copies: int = 1) -> Path:
        def make(path: Path) -> None:
            rng, count = np.random.default_rng(5), self.scaled(128)
            pattern, shape = str(path.with_name("part_{}.h5")), (copies * count * 16, 32768)
            _, parts, _ = DistributedHDF5Tensor.create(pattern, shape, 16, np.float32)
            for part in parts[:count]:
                with h5py.File(part, "r+") as file:
                    file["data"][...] = rng.poisson(5, (16, 32768)).astype(np.float32)
                    file["flags"][:] = "done"
            for number in range(count, copies * count):
                shutil.copyfile(parts[number % count], parts[number])

        return self.cached(f"store-{copies}", "part_ALL.h5", make)

    def stem_npy(self) -> Path:
        def make(path: Path) -> None:
            with h5py.File(self.stem("raw")) as file:
                np.save(path, file["data"][()])

        return self.cached("stem-npy", "stem.npy", make)

    def chunked_mask(self, rows: int) -> Path:
        """The data under it is never written."""

        def make(path: Path) -> None:
            shape = self.scaled(rows), 20_000
            strip = np.random.default_rng(9).random((shape[0], 100)) < 0.5
            with h5py.File(path, "w") as file:
                file.create_dataset("data", (*shape, 4), "u1")
                mask = np.tile(strip, 200)
                file.create_dataset("mask", data=mask, chunks=strip.shape, compression="gzip")

        return self.cached(f"mask-{rows}", "mask.h5", make)

    def single_bytes(self) -> Path:
        def make(path: Path) -> None:
            shape = self.scaled(10_000), 10_000
            with h5py.File(path, "w") as file:
                file["data"] = np.random.default_rng(6).integers(0, 256, shape, np.uint8)

        return self.cached("bytes", "bytes.h5", make)
