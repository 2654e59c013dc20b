"""The rows of the wide table that are more than a built-in over frames."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import h5py
import numpy as np
import shardwise as sw
import tensorstore
import xarray
import zarr
from peers import Array, save, sync
from scipy.ndimage import uniform_filter
from timing import Bench, execute
from wide_inputs import Frames, climate, open_zarr, shift
from wide_kernels import Loop, sum_numba, sum_numpy
from wide_loops import WORKERS, Peer, pool
from wide_race import Job, Race

DASK = {"scheduler": "threads", "num_workers": WORKERS}
ZARR_CODECS: dict[str, list[dict[str, Any]]] = {
    "none": [],
    "zstd": [{"name": "zstd", "configuration": {"level": 3, "checksum": False}}],
    "bitshuffle": [
        {
            "name": "blosc",
            "configuration": {"cname": "lz4", "clevel": 5, "shuffle": "bitshuffle", "typesize": 2}
            | {"blocksize": 0},
        }
    ],
}


def command(bench: Bench, *words: object) -> Job:
    return lambda output: execute(bench.shardwise, "run", *words, "-o", output)


def save_and_sync(output: Path, **results: Array) -> None:
    save(output, **results)
    sync(output)


def copy_with_tensorstore(source: Path, chunks: list[int], codec: str, output: Path) -> None:
    """It syncs each file as it writes it."""
    data = open_zarr(source)
    metadata = {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, *ZARR_CODECS[codec]],
    }
    store = {"driver": "file", "path": str(output / "results/data")}
    spec = {"driver": "zarr3", "kvstore": store, "metadata": metadata}
    copy = tensorstore.open(spec, create=True, shape=data.shape, dtype=data.dtype).result()
    step = max(64, chunks[0])
    for start in range(0, data.shape[0], step):
        rows = slice(start, min(start + step, data.shape[0]))
        copy[rows] = data[rows].read().result()


def copy_with_zarrs(source: Path, chunks: list[int], codec: str, output: Path) -> None:
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        data = zarr.open_array(source, mode="r")
        layout = {"shape": data.shape, "dtype": data.dtype, "chunks": tuple(chunks)}
        copy = zarr.create_array(output / "results/data", compressors=ZARR_CODECS[codec], **layout)
        step = max(64, chunks[0])
        for start in range(0, data.shape[0], step):
            copy[start : start + step] = data[start : start + step]
    os.sync()


def to_zarr(frames: Frames, chunks: list[int], codec: str, bench: Bench) -> Race:
    source = frames.path(bench.inputs)
    flags = ["--chunks", ",".join(map(str, chunks)), "--compression", codec]
    peers = {"tensorstore": copy_with_tensorstore, "zarrs": copy_with_zarrs}
    jobs = {name: partial(copy, source, chunks, codec) for name, copy in peers.items()}
    return Race(command(bench, "copy", source, *flags), jobs, "out.zarr")


def scaled(frames: Array) -> Array:
    return frames * np.float32(0.5) + np.float32(1)


def scale_kernel(loop: Loop, frames: Array) -> dict[str, Array]:
    return {"result": scaled(frames)}


def survey(frames: Array) -> dict[str, Any]:
    return {"total": sw.Sum(frames.sum(0, "f8")), "map": frames.sum((1, 2), "f8")}


def mapped(frames: Frames, hook: Callable[[Array], Any], kernel: Any, bench: Bench) -> Race:
    source = frames.path(bench.inputs)
    ours = partial(sw.map, hook, source, signal_axes=(1, 2), batch=True, quiet=True)
    peer = Peer(kernel, frames, source, frames.beside(bench.inputs))
    return Race(ours, {"NumPy": peer.prepared()}, is_ours_warm=True)


def own_sum(frames: Frames, bench: Bench) -> Race:
    source = frames.path(bench.inputs)
    words = [bench.build / "examples/hooks", "run", "floats", source, "--signal-axes", "1,2"]
    peers = {
        name: Peer(partial(total_alone, kernel), frames, source, source.parent).prepared()
        for name, kernel in {"NumPy": sum_numpy, "numba": sum_numba}.items()
    }
    return Race(lambda output: execute(*words, "-o", output), peers)


def total_alone(kernel: Any, loop: Loop, frames: Array) -> dict[str, Array]:
    kernel(loop, frames)
    return {}


class Smooth(sw.Process):
    def setup(self, plan: sw.Plan) -> None:
        self.block = plan.blocks((32, 256, 256), halo=(1, 1, 1), dtype="f4")
        self.smooth = plan.output_like_input("smooth", dtype="f4")

    def unit_computation(self, unit: sw.Unit) -> None:
        unit.put(self.smooth, uniform_filter(unit.get(self.block), 3)[unit.block().interior])


def halo(frames: Frames, bench: Bench) -> Race:
    source = frames.path(bench.inputs)

    def with_dask(output: Path) -> None:
        data = dask.array.from_array(np.load(source, "r"), (32, 256, 256), name=False)
        smooth = data.map_overlap(uniform_filter, 1, "reflect", size=3, dtype="f4")
        with h5py.File(output, "w") as file:
            target = file.create_dataset("results/smooth", data.shape, "f4", chunks=data.chunksize)
            smooth.store(target, **DASK)
        sync(output)

    ours = partial(Smooth().run, source, quiet=True)
    return Race(ours, {"dask": with_dask}, tolerance=1e-5, is_ours_warm=True)


def slopes(series: Array) -> Array:
    time = np.arange(series.shape[-1], dtype="f4") - (series.shape[-1] - 1) / 2
    return np.asarray(series @ (time / (time @ time)))


def years(folder: Path, chunks: dict[str, int]) -> Any:
    return xarray.open_mfdataset(sorted(folder.iterdir()), chunks=chunks)


def trend(bench: Bench) -> Race:
    folder = climate(bench.inputs, is_packed=True)

    def with_xarray(output: Path) -> None:
        with years(folder, {"time": -1}) as data:
            series = data.sst.chunk(time=-1, lat=18)
            options: Any = {"dask": "parallelized", "output_dtypes": ["f4"]}
            found = xarray.apply_ufunc(slopes, series, input_core_dims=[["time"]], **options)
            save_and_sync(output, result=found.compute(**DASK).values)

    source = f"{folder}/sst_*.nc::sst"
    ours = partial(sw.map, slopes, source, signal_axes=0, batch=True, quiet=True)
    return Race(ours, {"xarray": with_xarray}, tolerance=1e-5, is_ours_warm=True)


def climate_stats(is_packed: bool, bench: Bench) -> Race:
    folder = climate(bench.inputs, is_packed)

    def with_xarray(output: Path) -> None:
        with years(folder, {"time": 73}) as data:
            found = {it: getattr(data.sst, it)("time") for it in ["mean", "std", "min", "max"]}
            computed = xarray.Dataset(found).compute(**DASK)
            save_and_sync(output, **{name: computed[name].values for name in found})

    ours = command(bench, "stats", f"{folder}/sst_*.nc::sst", "--signal-axes", "1,2")
    return Race(ours, {"xarray": with_xarray}, tolerance=1e-3)


def sum_across(frames: Frames, bench: Bench) -> Race:
    """The loop knows that a sum along the first axis needs no whole series."""
    source = frames.path(bench.inputs)

    def loop(kernel: Any) -> Job:
        run = Peer(kernel, frames, source, source.parent).prepared()

        def renamed(output: Path) -> None:
            run(output)
            with h5py.File(output, "r+") as file:
                for old, new in [("map", "spare"), ("total", "map"), ("spare", "total")]:
                    file["results"].move(old, new)

        return renamed

    ours = command(bench, "sum", source, "--signal-axes", 0)
    return Race(ours, {"NumPy": loop(sum_numpy), "numba": loop(sum_numba)})


def sum_of_files(files: list[Path]) -> tuple[Array, list[int]]:
    total, sums = np.zeros((512, 512), "u8"), []
    for path in files:
        with h5py.File(path) as file:
            image = file["data"][()]
        total += image
        sums.append(image.sum(dtype="u8"))
    return total, sums


def sum_joined(is_virtual: bool, bench: Bench) -> Race:
    folder = shift(bench.inputs)

    def with_h5py(output: Path) -> None:
        files = sorted(folder.iterdir())
        halves = [files[: len(files) // 2], files[len(files) // 2 :]]
        (a, first), (b, second) = pool(of_processes=True).map(sum_of_files, halves)
        save_and_sync(output, total=a + b, map=np.array(first + second))

    source = [folder.with_name("all.h5")] if is_virtual else [f"{folder}/*.h5", "--join", "stack"]
    return Race(command(bench, "sum", *source, "--signal-axes", "1,2"), {"h5py": with_h5py})


def sum_each(flags: list[str], bench: Bench) -> Race:
    folder = shift(bench.inputs)

    def with_h5py(output: Path) -> None:
        output.mkdir()
        for path in sorted(folder.iterdir()):
            with h5py.File(path) as file:
                image = file["data"][()]
            save_and_sync(output / path.name, total=image.sum(0, "u8"), map=image.sum(1, "u8"))

    run = command(bench, "sum", f"{folder}/*.h5", "--each", *flags)
    return Race(lambda output: run(output / "{}.h5"), {"h5py, serial": with_h5py}, "out")


def fill_store(bench: Bench) -> Race:
    """Both end by reading their last part back, so that the answers can be compared."""
    count, values = bench.inputs.scaled(600), np.arange(4096.0).reshape(64, 64)

    def check(parts: list[Path], output: Path) -> None:
        with h5py.File(parts[-1]) as file:
            save(output, last=file["data"][()].ravel(), parts=np.array([len(parts)]))

    def ours(output: Path) -> None:
        pattern = output.with_name("part_{}.h5")
        index = sw.Store.create(pattern, dtype="f8", parts=count, part_shape=values.shape).path
        for number in range(count):
            sw.Store(index).part(number).write(values + number)
        check(sorted(output.parent.glob("part_0*.h5")), output)

    def with_h5py(output: Path) -> None:
        parts = [output.with_name(f"part_{number:010}.h5") for number in range(count)]
        for number, path in enumerate(parts):
            with h5py.File(path, "w") as file:
                file.create_dataset("data", data=values + number, compression="lzf")
                file["flags"] = ["done"]
            sync(path)
        check(parts, output)

    return Race(ours, {"h5py, serial": with_h5py})
