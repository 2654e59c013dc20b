"""Rewrites a job's shards, as if other runs had left them."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

BY_SLOT = ["units", "status", "ledger", "data/results/value", "data/status"]


def shards_of(output: Path) -> list[Path]:
    return sorted(Path(f"{output}.shards").glob("shard-*.h5"))


def make_pending(shard: Path, is_pending: Callable[[NDArray[Any]], NDArray[np.bool_]]) -> None:
    """Leaves a shard as if it had been killed before it committed these units, and only these."""
    with h5py.File(shard, "r+") as file:
        file["status"][...] = ~is_pending(file["units"][()])
    shard.with_name("reduced.h5").unlink(missing_ok=True)


def split_shard(whole: Path, ranks: int) -> None:
    """Replaces a finished shard of `spin` by those that so many ranks would have written."""
    with h5py.File(whole) as file:
        parts = {name: np.split(file[name][()], ranks) for name in BY_SLOT}
        attributes = dict(file.attrs)
    early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    for rank, units in enumerate(parts["units"]):
        name = whole.name.replace("-00000-", f"-{rank:05}-").replace("-000001-", "-000002-")
        with h5py.File(whole.with_name(name), "w", libver=("v108", "v108")) as file:
            file.attrs.update(attributes, units_checksum=np.uint32(zlib.crc32(units.tobytes())))
            for path, values in parts.items():
                file[path] = values[rank]
            file.create_dataset("reasons", (len(units), 1024), "u1", dcpl=early, fill_time="never")
    whole.unlink()
