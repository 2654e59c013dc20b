"""Saving an array for the engine: as NPY, or as Zarr if it has more to say than its values."""

import json
import math
import os
import shutil
import struct
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._copy_folders import CopyFolder
from ._described import Described
from ._flat_copy import FlatCopy, leading_box
from ._values import Shape

if TYPE_CHECKING:
    from ._lazy import Surveyed
    from ._lazy_tiles import StoredTiles

LAZY_ENDING = "-lazy"
_CHUNK_BYTES = 1 << 20
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}


def save(array: Described, folder: CopyFolder | None) -> str:
    """Returns a name in `folder` that stands for the contents. Without one, nothing is written.

    The files have a fixed time, so that a rerun finds the same fingerprint.
    """
    with FlatCopy(array, folder) as copy:
        copy.write()
    if not (copy.has_missing or array.dims or array.attributes):
        name = f"array-{copy.digest}.npy"
        if folder:
            os.utime(copy.path, (0, 0))
            os.replace(copy.path, os.path.join(folder.path, name))
        return name
    if folder:
        _write_numbers(folder, _draft(folder) / ".values", array, copy)
    name = _name_with_coordinates(array, folder, copy.digest)
    return _publish(folder, name, name)


def save_lazy(array: Described, found: "Surveyed", twins: int, folder: CopyFolder | None) -> str:
    """As `save`, but without the values, which the engine asks this package for.

    The call has so many `twins` before it, which are built alike and may have other values.
    """
    lazy = found.array
    facts = {"piece": lazy.piece(), "working_bytes": lazy.working_bytes()}
    array = replace(array, dtype=lazy.dtype, chunk=lazy.chunk)
    lazy.name, path = _save_without_values(array, found, lazy.marker, facts, folder, twins)
    return path


def save_tiled(array: Described, found: "StoredTiles", folder: CopyFolder | None) -> str:
    """As `save`, but in place of the values it says in which files they are."""
    marker = math.nan if array.has_missing_nan and found.dtype.kind == "f" else None
    # The engine goes by the chunks of those files.
    array = replace(array, dtype=found.dtype, chunk=(1,) * len(array.shape))
    facts = {"piece": array.chunk, "working_bytes": found.scratch_bytes, "tiles": found.tiles}
    return _save_without_values(array, found, marker, facts, folder)[1]


def _save_without_values(
    array: Described,
    found: "Surveyed | StoredTiles",
    marker: float | None,
    facts: dict[str, Any],
    folder: CopyFolder | None,
    twins: int = 0,
) -> tuple[str, str]:
    """Returns the name of the store, and that of the array in `folder`."""
    name = _name_with_coordinates(array, folder, found.digest) + LAZY_ENDING
    # Files in different folders may have the same names.
    store_name = f"{name}-{twins}-{_native.digest(json.dumps(found.files).encode())}"
    if folder:
        attributes = _with_marker(array.attributes, marker)
        attributes["shardwise_lazy"] = {"name": store_name, **facts, "files": found.files}
        member, element = _draft(folder) / ".values", _element(array.dtype)
        _describe(folder, member, array, array.chunk or (), _LITTLE_ENDIAN, attributes, **element)
    return store_name, _publish(folder, store_name, name)


def _draft(folder: CopyFolder | None) -> Path:
    return Path(folder.path if folder else "", "draft.zarr")


def _name_with_coordinates(array: Described, folder: CopyFolder | None, digest: str) -> str:
    """Saves the coordinates. A fingerprint has the name of an array, but not that of its store."""
    facts = [digest, array.dims, array.attributes]
    for name, it in sorted(array.coordinates.items()):
        facts += [name, _save_coordinate(folder, _draft(folder) / name, it), it.dims, it.attributes]
    return f"array-{_native.digest(json.dumps(facts).encode())}"


def _publish(folder: CopyFolder | None, store_name: str, name: str) -> str:
    if folder:
        store = _draft(folder)
        (store / ".values").rename(store / name)
        _write_file(folder, store / "zarr.json", _document(node_type="group"))
        # Ranks compare the times of their nodes' stores.
        os.utime(store, (0, 0))
        if store.with_stem(store_name).exists():
            shutil.rmtree(store)
        else:
            store.rename(store.with_stem(store_name))
    return f"{store_name}.zarr::/{name}"


def _save_coordinate(folder: CopyFolder | None, member: Path, array: Described) -> str:
    if array.dtype.kind == "O":
        texts = [it.encode(errors="replace") for it in np.ravel(array.read(...))]
        parts = (struct.pack("<I", len(it)) + it for it in texts)
        chunk = struct.pack("<I", len(texts)) + b"".join(parts)
        if folder:
            codec = {"name": "vlen-utf8", "configuration": {}}
            _describe(folder, member, array, array.shape, codec, data_type="string", fill_value="")
            _write_file(folder, _first_chunk(member, array.shape), chunk)
        return _native.digest(chunk)
    with FlatCopy(array, folder) as copy:
        copy.write()
    if folder:
        _write_numbers(folder, member, array, copy)
    return copy.digest


def _write_numbers(folder: CopyFolder, member: Path, array: Described, copy: FlatCopy) -> None:
    """Makes the flat file the one chunk or shard of a Zarr array."""
    dtype, shape, file = copy.dtype, array.shape, Path(copy.path)
    stored = chunk = leading_box(shape, dtype.itemsize, _CHUNK_BYTES)
    codec: dict[str, Any] = {
        "name": "bytes",
        "configuration": {"endian": "big" if dtype.str[0] == ">" else "little"},
    }
    if chunk == shape:
        file.write_bytes(file.read_bytes()[copy.offset :])
    else:
        stored = _append_index(file, copy, shape, chunk)
        layout = {"chunk_shape": chunk, "codecs": [codec], "index_codecs": [_LITTLE_ENDIAN]}
        codec = {"name": "sharding_indexed", "configuration": layout}
    attributes = _with_marker(array.attributes, copy.marker)
    _describe(folder, member, array, stored, codec, attributes, **_element(dtype))
    os.utime(file, (0, 0))
    file.rename(_first_chunk(member, shape))


def _with_marker(stated: Mapping[str, Any], marker: float | None) -> dict[str, Any]:
    attributes = dict(stated)
    if marker is not None and "_FillValue" in attributes:
        others = attributes.get("missing_value", [])
        attributes["missing_value"] = [*(others if isinstance(others, list) else [others]), marker]
    elif marker is not None:
        attributes["_FillValue"] = marker
    return attributes


def _element(dtype: np.dtype[Any]) -> dict[str, Any]:
    return {"data_type": dtype.name, "fill_value": {"b": False, "c": [0, 0]}.get(dtype.kind, 0)}


def _append_index(file: Path, copy: FlatCopy, shape: Shape, chunk: Shape) -> Shape:
    """Returns the shard's shape. The unused end of a chunk at an edge is whatever follows it."""
    counts = [-(-length // step) for length, step in zip(shape, chunk, strict=True)]
    starts = np.indices(counts).reshape(len(counts), -1) * np.array(chunk)[:, None]
    size = copy.dtype.itemsize
    index = np.full((math.prod(counts), 2), size * math.prod(chunk), "<u8")
    index[:, 0] = copy.offset + size * np.ravel_multi_index(tuple(starts), shape)
    with file.open("ab") as shard:
        shard.write(bytes(int(index[-1].sum()) - shard.tell()))
        shard.write(index.tobytes())
    return tuple(count * step for count, step in zip(counts, chunk, strict=True))


def _describe(
    folder: CopyFolder,
    member: Path,
    array: Described,
    chunk: Shape,
    codec: dict[str, Any],
    attributes: dict[str, Any] | None = None,
    **element: Any,
) -> None:
    grid = {"chunk_shape": [max(length, 1) for length in chunk]}
    stated = array.attributes if attributes is None else attributes
    document = _document(
        node_type="array",
        shape=array.shape,
        chunk_grid={"name": "regular", "configuration": grid},
        chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
        codecs=[codec],
        attributes={name: _for_json(name, value) for name, value in stated.items()},
        **({"dimension_names": array.dims} if array.dims else {}),
        **element,
    )
    member.mkdir(parents=True)
    _write_file(folder, member / "zarr.json", document)


def _for_json(name: str, value: Any) -> Any:
    """JSON has no NaN, and its reader may miss the last bit of a float that values must equal."""
    if isinstance(value, list):
        return [_for_json(name, it) for it in value]
    if not isinstance(value, float):
        return value
    is_packing = name in ("scale_factor", "add_offset") and math.isfinite(value)
    return value if is_packing else repr(value)


def _document(**members: Any) -> bytes:
    return json.dumps({"zarr_format": 3, **members}).encode()


def _first_chunk(member: Path, shape: Shape) -> Path:
    return member / ("c" + ".0" * len(shape))


def _write_file(folder: CopyFolder, path: Path, contents: bytes) -> None:
    with folder.create(path) as file:
        file.write(contents)
    os.utime(path, (0, 0))
