"""Each contestant of the Python table, as a whole program: TOOL WORK INPUT OUTPUT.

Each imports only what it needs, since the imports are timed.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Work = Callable[[Array], Array]
CHANNELS = np.arange(128.0)


def gaussian(x: Array, height: float, centre: float, width: float) -> Array:
    return np.asarray(height * np.exp(-0.5 * ((x - centre) / width) ** 2))


def load_fit() -> Work:
    from scipy.optimize import curve_fit

    def fit(spectrum: Array) -> Array:
        guess = [spectrum.max(), spectrum.argmax(), 4]
        return np.asarray(curve_fit(gaussian, CHANNELS, spectrum, guess)[0])

    return fit


def load_fft() -> Work:
    from scipy.fft import rfft2

    return lambda frames: np.abs(rfft2(frames)).max(axis=(-2, -1))


def in_blocks(work: str, function: Work) -> Work:
    return (lambda block: np.apply_along_axis(function, -1, block)) if work == "fit" else function


def save(output: str, values: Array) -> None:
    import h5py

    with h5py.File(output, "w") as file:
        file["results/result"] = values
    with open(output, "rb") as written:
        os.fsync(written.fileno())


def opened(source: str) -> Any:
    import h5py
    import hdf5plugin  # noqa: F401

    return h5py.File(source)["data"]


def by_shardwise(work: str, function: Work, source: str, output: str) -> None:
    import shardwise as sw

    axes = (-2, -1) if work == "fft" else -1
    sw.map(function, f"{source}::data", output, signal_axes=axes, batch=work == "fft")


def by_mpi4py(work: str, function: Work, source: str, output: str) -> None:
    from mpi4py import MPI

    comm, data, function = MPI.COMM_WORLD, opened(source), in_blocks(work, function)
    step = data.chunks[1] if data.chunks else data.shape[1]
    rows = [
        np.concatenate(
            [function(data[row, at : at + step]) for at in range(0, data.shape[1], step)]
        )
        for row in np.array_split(range(len(data)), comm.size)[comm.rank]
    ]
    if parts := comm.gather(np.array(rows)):
        save(output, np.concatenate(parts))


def lazily(source: str) -> Any:
    """Each task opens the file itself, so that it can run in another process."""
    import dask.array

    data = opened(source)
    chunks = data.chunks or (4, *data.shape[1:])

    def read(block_info: Any) -> Array:
        return np.asarray(
            opened(source)[tuple(slice(*it) for it in block_info[None]["array-location"])]
        )

    chunks = dask.array.core.normalize_chunks(chunks, data.shape)
    return dask.array.map_blocks(read, chunks=chunks, meta=np.empty((0,) * data.ndim, data.dtype))


def scheduler(work: str) -> dict[str, Any]:
    """The quicker for each: the fit holds the interpreter, and the FFT does not."""
    return {"scheduler": "processes" if work == "fit" else "threads", "num_workers": 2}


def by_dask(work: str, function: Work, source: str, output: str) -> None:
    data = lazily(source)
    shape = {"chunks": (*data.chunks[:2], 3)} if work == "fit" else {"drop_axis": (2, 3)}
    mapped = data.map_blocks(in_blocks(work, function), meta=np.empty((0, 0)), **shape)
    save(output, mapped.compute(**scheduler(work)))


def by_hyperspy(work: str, function: Work, source: str, output: str) -> None:
    import dask
    import hyperspy.api as hs

    kind = hs.signals.Signal1D if work == "fit" else hs.signals.Signal2D
    signal = kind(opened(source)[...])
    with dask.config.set(scheduler(work)):
        save(
            output, signal.map(function, inplace=False, show_progressbar=False, num_workers=2).data
        )


def by_libertem(work: str, function: Work, source: str, output: str) -> None:
    import hdf5plugin  # noqa: F401
    from libertem.api import Context

    with Context.make_with("dask", cpus=2, gpus=0) as context:
        context.executor.run_each_worker(lambda: bool(__import__("hdf5plugin")))
        data = context.load(
            "hdf5", path=source, ds_path="/data", sig_dims=1 if work == "fit" else 2
        )
        save(output, context.map(data, function).data)


if __name__ == "__main__":
    tool, work, source, output = sys.argv[1:]
    globals()[f"by_{tool}"](work, globals()[f"load_{work}"](), source, output)
