"""The peers and the physical limits: `peers.py NAME INPUT OUTPUT` prints the seconds taken.

Each imports its library and warms up before its clock starts, and leaves its answer in OUTPUT
under the names that shardwise uses. Those that use MPI are started on two ranks.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (registers the bitshuffle filter)
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Peer = Callable[[Path, Path], None]
PEERS: dict[str, Peer] = {}

# Where a time is per spectrum, PyXRF gets this many of the map's first rows.
SUBSET_ROWS = 2
CALIBRATION = {"e_offset": 0.0, "e_linear": 0.01, "e_quadratic": 0.0, "b_width": 0.5}


def peer(function: Peer) -> Peer:
    PEERS[function.__name__] = function
    return function


@contextmanager
def clock(world: Any = None, per: int = 1) -> Iterator[None]:
    barrier = world.Barrier if world else lambda: None
    barrier()
    start = time.perf_counter()
    yield
    barrier()
    if not world or world.rank == 0:
        print((time.perf_counter() - start) / per)


def mpi_world() -> Any:
    from mpi4py import MPI

    return MPI.COMM_WORLD


def share(world: Any, count: int, rank: int | None = None) -> range:
    rank = world.rank if rank is None else rank
    return range(count * rank // world.size, count * (rank + 1) // world.size)


def opener(source: Path) -> Callable[[], Any]:
    if source.suffix == ".zarr":
        import zarr

        return lambda: zarr.open_array(source, mode="r")
    return lambda: h5py.File(source)["data"]


def wide_type(data: Any) -> Any:
    return np.complex128 if data.dtype.kind == "c" else np.uint64


def save(output: Path, **results: Array) -> None:
    with h5py.File(output, "w") as file:
        for name, values in results.items():
            file[f"results/{name}"] = values


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def compiled_snip() -> Callable[[Array], Array]:
    from pyxrf.core.map_processing import snip_method_numba

    snip_method_numba.enable_caching()  # Or every turn would wait for the compiler.

    def snip(spectra: Array) -> Array:
        wide = spectra.astype(np.float64)
        return np.apply_along_axis(snip_method_numba, -1, wide, 0.0, 0.01, 0.0, width=0.5)

    snip(np.ones((2, 64)))
    return snip


@peer
def pyxrf_kernel(source: Path, output: Path) -> None:
    snip, spectra = compiled_snip(), opener(source)()[:SUBSET_ROWS]
    with clock(per=spectra[..., 0].size):
        background = snip(spectra)
    save(output, background=background)


@peer
def pyxrf_snip(source: Path, output: Path) -> None:
    """Leaves what shardwise does: a durable file per rank, a virtual file and a monolithic one."""
    world, snip = mpi_world(), compiled_snip()
    parts = [output.with_name(f"part-{rank}.h5") for rank in range(world.size)]
    with clock(world):
        data = opener(source)()
        rows = share(world, len(data))
        with h5py.File(parts[world.rank], "w") as file:
            part = file.create_dataset("part", (len(rows), *data.shape[1:]), np.float32)
            for at, row in enumerate(rows):
                part[at] = snip(data[row]).astype(np.float32)
        sync(parts[world.rank])
        world.Barrier()
        if world.rank == 0:
            layout = h5py.VirtualLayout(data.shape, np.float32)
            for rank, path in enumerate(parts):
                rows = share(world, len(data), rank)
                shape = (len(rows), *data.shape[1:])
                layout[rows.start : rows.stop] = h5py.VirtualSource(path.name, "part", shape)
            with h5py.File(output.with_name("virtual.h5"), "w") as file:
                save(output, background=file.create_virtual_dataset("background", layout)[()])
            sync(output)


@peer
def pyxrf_fit(source: Path, output: Path) -> None:
    from pyxrf.core.map_processing import _fit_xrf_block, snip_method_numba

    snip_method_numba.enable_caching()
    world = mpi_world()
    with h5py.File(source) as file:
        spectra, model = file["data"][:SUBSET_ROWS].astype(np.float64), file["model"][()]

    def fit(block: Array) -> Any:
        return _fit_xrf_block(block, (0, len(model)), model, CALIBRATION, True)

    fit(spectra[:1, :2])
    with clock(world, per=spectra[..., 0].size):
        blocks = world.gather(fit(spectra[share(world, len(spectra))]))
    if world.rank == 0:
        save(output, weights=np.concatenate(blocks)[..., : model.shape[1]])


@peer
def mpi4py_sum(source: Path, output: Path) -> None:
    world, open_data = mpi_world(), opener(source)
    with clock(world):
        data = open_data()
        wide, step = wide_type(data), data.chunks[1]
        total, by_position = np.zeros(data.shape[2:], wide), np.zeros(data.shape[:2], wide)
        for row in share(world, data.shape[0]):
            for start in range(0, data.shape[1], step):
                chunk = data[row, start : start + step]
                total += chunk.sum(axis=0, dtype=wide)
                by_position[row, start : start + step] = chunk.sum(axis=(1, 2), dtype=wide)
        total, by_position = world.reduce(total), world.reduce(by_position)
        if world.rank == 0:
            save(output, total=total, map=by_position)


@peer
def dask_sum(source: Path, output: Path) -> None:
    import dask
    import dask.array

    open_data = opener(source)
    dask.array.ones(4, chunks=2).sum().compute()
    with clock():
        data = open_data()
        # Several storage chunks to a task, or the scheduler's own time would dominate.
        array = dask.array.from_array(data, chunks=(1, 8 * data.chunks[1], -1, -1))
        sums = [array.sum(axis=axes, dtype=wide_type(data)) for axes in [(0, 1), (2, 3)]]
        total, by_position = dask.compute(*sums, num_workers=2)
        save(output, total=total, map=by_position)


@peer
def libertem_sum(source: Path, output: Path) -> None:
    from libertem.api import Context
    from libertem.udf.sum import SumUDF
    from libertem.udf.sumsigudf import SumSigUDF

    with Context.make_with("dask", cpus=2, gpus=0) as context:

        def run() -> None:
            data = context.load("hdf5", path=str(source), ds_path="/data")
            total, by_position = context.run_udf(data, [SumUDF(), SumSigUDF()])
            save(output, total=total["intensity"].data, map=by_position["intensity"].data)

        run()  # Its workers import and compile on first use.
        with clock():
            run()


@peer
def dask_copy(source: Path, output: Path) -> None:
    import dask
    import dask.array

    dask.array.ones(4, chunks=2).sum().compute()
    with clock(), dask.config.set(num_workers=2):
        array = dask.array.from_array(opener(source)(), chunks=(4, -1, -1))
        dask.array.to_hdf5(output, "/results/data", array, chunks=None)
        sync(output)


@peer
def skerch_merge(source: Path, output: Path) -> None:
    from skerch.hdf5 import DistributedHDF5Tensor

    with clock():
        DistributedHDF5Tensor.merge(str(source), str(output), check_success_flag="done")


def square(number: int) -> int:
    return number * number


@peer
def dask_promises(count: Path, output: Path) -> None:
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        client.gather(client.map(square, range(-8, 0)))
        with clock():
            total = sum(client.gather(client.map(square, range(int(count.name)))))
    save(output, total=np.array(total))


def synced_copy(source: Path, output: Path) -> None:
    words = ["dd", f"if={source}", f"of={output}", "bs=4M", "conv=fdatasync", "status=none"]
    subprocess.run(words, check=True)


@peer
def one_write(source: Path, output: Path) -> None:
    with clock():
        synced_copy(source, output)


@peer
def two_writes(source: Path, output: Path) -> None:
    with clock():
        synced_copy(source, output.with_name("first"))
        synced_copy(source, output)


@peer
def tifffile_sum(source: Path, output: Path) -> None:
    import tifffile

    world = mpi_world()
    with clock(world):
        count = len(list(source.glob("proj_*.tif")))
        total, by_frame = np.zeros((1024, 1024), np.uint64), np.zeros(count, np.uint64)
        for number in share(world, count):
            frame = tifffile.imread(source / f"proj_{number}.tif")
            total += frame
            by_frame[number] = frame.sum(dtype=np.uint64)
        total, by_frame = world.reduce(total), world.reduce(by_frame)
        if world.rank == 0:
            save(output, total=total, map=by_frame)
            sync(output)


@peer
def concatenating(source: Path, output: Path) -> None:
    with clock(), output.open("wb") as file:
        subprocess.run(["cat", *source.parent.iterdir()], stdout=file, check=True)
        os.fsync(file.fileno())


@peer
def reading(source: Path, _: Path) -> None:
    world, buffer = mpi_world(), bytearray(1 << 19)
    with clock(world), source.open("rb") as file:
        for piece in share(world, source.stat().st_size // len(buffer)):
            os.preadv(file.fileno(), [buffer], piece * len(buffer))


@peer
def inflating(source: Path, _: Path) -> None:
    import deflate

    world, data = mpi_world(), opener(source)()
    starts = [(row, at, 0, 0) for row in share(world, len(data)) for at in range(0, 128, 16)]
    chunks = [data.id.read_direct_chunk(start)[1] for start in starts]
    size = int(np.prod(data.chunks)) * data.dtype.itemsize
    with clock(world):
        for chunk in chunks:
            deflate.zlib_decompress(chunk, size)


@peer
def decoding(source: Path, _: Path) -> None:
    import numcodecs

    world, codec = mpi_world(), numcodecs.Blosc()
    files = sorted(source.glob("[0-9]*"))[world.rank :: world.size]
    chunks = [file.read_bytes() for file in files]
    buffer = bytearray(codec.decode(chunks[0]))
    with clock(world):
        for chunk in chunks:
            codec.decode(chunk, buffer)


if __name__ == "__main__":
    PEERS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
