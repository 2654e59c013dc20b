"""What servers say of their files, through fsspec."""

import asyncio
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._errors import InputError

_MOST_VERSIONS = 1024
_REQUESTS_AT_ONCE = 16
# Only what no copy or read changes. The names are those of HTTP and of the object stores.
_VERSION_KEYS = ("size", "ETag", "etag", "Last-Modified", "LastModified", "mtime", "updated")


def spread_chunk_keys(array: Any) -> Iterator[str]:
    stored = array.shards or array.chunks
    counts = [-(-length // max(step, 1)) for length, step in zip(array.shape, stored, strict=True)]
    total = math.prod(counts)
    for number in np.linspace(0, total - 1, min(total, _MOST_VERSIONS)).round().astype(int):
        yield array.metadata.encode_chunk_key(tuple(map(int, np.unravel_index(number, counts))))


def versions_of(file_system: Any, paths: list[str]) -> list[Any]:
    async def ask(path: str, turns: asyncio.Semaphore) -> Any:
        async with turns:
            facts = await facts_of(file_system, path)
        if facts is None:
            return None
        return [str(facts[key]) for key in _VERSION_KEYS if facts.get(key) is not None]

    async def ask_all() -> list[Any]:
        turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        return await asyncio.gather(*(ask(path, turns) for path in paths))

    # A file system's session belongs to the loop of the library that has opened it.
    if getattr(file_system, "asynchronous", False):
        return list(sys.modules["zarr.core.sync"].sync(ask_all()))
    loops = sys.modules["fsspec.asyn"]
    return list(loops.sync(loops.get_loop(), ask_all))


async def facts_of(file_system: Any, path: str) -> Any:
    """`None` for a file that is not there."""
    try:
        return await file_system._info(path) if file_system.async_impl else file_system.info(path)
    except Exception as error:
        # fsspec's HTTP says that a file is not found whatever has gone wrong.
        cause = error.__cause__ or error
        if isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404:
            return None
        raise InputError(f"cannot read {path}: {str(cause) or type(cause).__name__}") from None
