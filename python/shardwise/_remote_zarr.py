"""A remote Zarr array in which a chunk reads as the fill value only if it surely is not there."""

from typing import Any

import zarr
from zarr.storage import FsspecStore, StorePath

from ._remote_files import facts_of


class DoubtingStore(FsspecStore):  # type: ignore[misc]
    # The array's file of metadata.
    description = ""

    async def get(self, key: str, *arguments: Any, **keywords: Any) -> Any:
        value = await super().get(key, *arguments, **keywords)
        if value is None:
            if await facts_of(self.fs, f"{self.path}/{key}") is not None:
                raise OSError(f"the server has {key}, but has not sent it")
            if await facts_of(self.fs, f"{self.path}/{self.description}") is None:
                raise OSError("the array itself is no longer on the server")
        return value


def doubting(file_system: Any, root: str, path: str, metadata: Any) -> Any:
    store = DoubtingStore(file_system, read_only=True, path=root)
    name = "zarr.json" if metadata.zarr_format == 3 else ".zarray"
    store.description = f"{path}/{name}".lstrip("/")
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(store, path)))
