"""Starts a drawn job from Python, on a lazy array. As a program, it takes a file of arguments."""

import pickle
import sys
from contextlib import ExitStack
from glob import glob
from pathlib import Path

import numpy as np
import shardwise as sw


def halved(values):
    return {"data": values / 2, "total": sw.Sum(values)}


def open_lazily(pattern, way, is_labelled, files):
    import dask.array

    names = sorted(glob(pattern))
    if is_labelled:
        import xarray
        import zarr

        def opened(name):
            store = zarr.storage.ZipStore(name) if name.endswith(".zip") else name
            engine = "netcdf4" if name.endswith(".nc") else "zarr"
            chunks = None if way == "as it is" and len(names) == 1 else {}
            return files.enter_context(xarray.open_dataset(store, engine=engine, chunks=chunks))

        parts = [opened(it)["data"] for it in names]
        array = xarray.concat(parts, "time") if len(parts) > 1 else parts[0]
        array = array.chunk(time=2, x=-1) if way == "rechunked" else array
    else:
        import h5py

        def opened(name):
            if name.endswith(".zarr"):
                return dask.array.from_zarr(name)
            if name.endswith(".npy"):
                return dask.array.from_array(np.load(name, mmap_mode="r"), (2, 3, -1, -1))
            return dask.array.from_array(files.enter_context(h5py.File(name))["data"])

        array = dask.array.concatenate([opened(it) for it in names])
        array = array.rechunk({0: 2, 3: -1}) if way == "rechunked" else array
    return array + 1 - 1 if way == "computed" else array


def load(name):
    if name.endswith(".npy"):
        return np.load(name)
    import xarray

    return xarray.load_dataarray(name.partition("::")[0])


def call(source, steps, options, loaded, workers):
    """`loaded` are the options whose arrays it passes in memory."""
    (_, first, flags), *later = [
        (link, {"halved": halved}.get(it, it), own) for link, it, own in steps
    ]
    options = options | {name: load(options[name]) for name in loaded}
    for link, process, own in later:
        options.setdefault(link, []).append(sw.Step(process, **own))
    with ExitStack() as files:
        start, array = sw.map if callable(first) else sw.run, open_lazily(*source, files)
        start(first, array, options.pop("output"), workers=workers, quiet=True, **flags, **options)


def main():
    call(*pickle.loads(Path(sys.argv[1]).read_bytes()), workers=int(sys.argv[2]))
