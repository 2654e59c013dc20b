"""The arrays of a job's results, read lazily."""

import json
import math
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._described import Described, of_labels, with_coordinates
from ._errors import Error, InputError, RefusedError, without_own_frames
from ._flat_copy import leading_box
from ._indexing import resolve
from ._like_numpy import LikeNumpy
from ._options import axes_of, slice_text
from ._taken import Taken, spread
from ._values import Array, Shape, bytes_of, has_masked

if TYPE_CHECKING:
    import xarray

PREFIX = "results/"
_DONE = 1
# The engine knows this name, as an attribute of a Zarr array and as an array beside that.
_NOT_DONE = "shardwise_not_done"
# Up to this, `float64` has every integer.
_EXACT_IN_FLOAT64 = 2**53
# Each read from shards begins with a look at all of them, so small units are read together.
_LEAST_CHUNK_BYTES = 4 << 20
_CONTIGUOUS_CHUNK_BYTES = 128 << 20


class StoredResults(Mapping[str, "ResultArray"]):
    """What the arrays of one `Result` share."""

    path: Path
    positions: int
    done: int
    _status: dict[str, Any]
    to_xarray: Any

    @cached_property
    def _stored(self) -> _native.Results:
        if "_description" in vars(self):
            return _native.Results.described(self.path, self._description)
        stored = _native.Results(self.path)
        is_other = json.loads(stored.description())["revision"] != self._status.get("revision")
        if is_other and not self._status.get("following"):
            raise RefusedError(f"{self.path} has been overwritten or updated since it was opened")
        return stored

    @cached_property
    def _description(self) -> str:
        return self._stored.description()

    @cached_property
    def _facts(self) -> Any:
        return json.loads(self._description)

    @cached_property
    def _chunks(self) -> Any:
        return json.loads(self._stored.chunks())

    def _close(self) -> None:
        """The next read opens the files again."""
        if self._description:
            vars(self).pop("_stored", None)

    def _coordinates(self) -> dict[str, Described]:
        """Those of all results, along any number of axes."""
        dimensions, found = self._facts["dimensions"], {}
        along_one = [(it, [dim]) for dim in dimensions for it in dim["variables"]]
        along_several = [
            (it["variable"], [dimensions[index] for index in it["dimensions"]])
            for it in self._facts["spanning"]
        ]
        for variable, dims in along_one + along_several:
            name, labels = variable["name"], variable["labels"]
            if labels is None:
                array = ResultArray(self, name)
                values = Described(array.shape, array.dtype, array.__getitem__)
            else:
                values = of_labels(np.array(labels if dims else labels[0], object))
            names = tuple(dim["name"] for dim in dims)
            found[name] = replace(values, dims=names, attributes=variable["attributes"])
        return found

    def _merged_file(self) -> Path | None:
        """A file with all results that another job can read, if there is a current one."""
        self._stored.check_is_current()
        if self._status["state"] == "partial" and (number := self._status.get("pass_number")):
            raise InputError(
                f"{self.path} has no final results yet, since it is in pass {number}. "
                "Run the job again to finish it"
            )
        if self._status["monolithic_file"]:
            return self.path
        now = json.loads(_native.status(self.path))
        file = now["monolithic_file"] or now["virtual_file"]
        return Path(file) if file else None

    def _bundle(self, text: str, path: str | None) -> dict[str, str]:
        import base64
        import html

        bundle = {"text/plain": text, "text/html": f"<pre>{html.escape(text)}</pre>"}
        # Some results have no picture, such as an empty one.
        with suppress(Error):
            picture = bundle["image/png"] = base64.b64encode(self._stored.picture(path)).decode()
            bundle["text/html"] += f'<img alt="" src="data:image/png;base64,{picture}">'
        return bundle


class ResultArray(LikeNumpy):
    """One result. Indexing reads only what it takes, and `[...]` or `numpy.asarray` reads all.

    Packed values are unpacked, and missing floats are NaN. Integers and bools that can be missing
    come as a masked array from indexing. `numpy.asarray` makes floats of them if any is missing.
    """

    shape: Shape
    dtype: np.dtype[Any]
    dims: tuple[str, ...]
    """The names of its axes."""
    attrs: dict[str, Any]
    """Such as its `units` and `long_name`."""
    _can_be_missing = False

    def __init__(self, result: StoredResults, path: str) -> None:
        self._result, self._path = result, path
        facts = result._facts["arrays"][path]
        self.shape, self.dtype = tuple(facts["shape"]), np.dtype(facts["dtype"])
        self._can_be_missing = facts["can_be_missing"]
        field = self._field()
        self.dims = tuple(
            result._facts["dimensions"][it]["name"] for it in field.get("dimensions", ())
        )
        self.attrs = dict(field.get("attributes", {}))

    def _field(self) -> Any:
        return next((it for it in self._result._facts["fields"] if it["path"] == self._path), {})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._result, self._path)

    def _exists(self) -> bool:
        return self._result._facts["has_totals"] or self._path in self._result._facts["columns"]

    def _check_exists(self) -> None:
        if not self._exists():
            raise InputError(f"/{self._path} exists only once the job has finished")

    @property
    def _is_masked(self) -> bool:
        """Whether indexing gives masked arrays."""
        return self._can_be_missing and self.dtype.kind not in "fc"

    def __getitem__(self, key: Any) -> Any:
        return self._read(key, self._is_masked)

    @property
    def _unmasked_dtype(self) -> np.dtype[Any]:
        """For libraries that have no masks, integers that can be missing become floats."""
        return np.dtype(float) if self._is_masked else self.dtype

    def _read_unmasked(self, key: Any) -> Array:
        values = self[key]
        if self._is_masked:
            values = np.ma.filled(np.ma.asarray(values, float), np.nan)
        return np.asarray(values)

    @property
    def _stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self._result._facts["arrays"][self._path]["stored_dtype"]))

    def _read_stored(self, key: Any) -> Array:
        return np.asarray(self._read(key, with_mask=False, as_stored=True))

    def _stored_attrs(self) -> dict[str, Any]:
        """Those that say how the stored numbers are packed, and which are missing."""
        field = self._field()
        attrs: dict[str, Any] = {"_Unsigned": "true"} if field["is_unsigned"] else {}
        for name, numbers in field["numbers"].items():
            dtype = np.dtype(numbers["dtype"])
            values = np.array(numbers["bits"], "u8").view(f"{dtype.kind}8").astype(dtype)
            attrs[name] = values[0] if len(values) == 1 else values
        return attrs

    def _preferred_chunk(self) -> Shape | None:
        """`None` where any part of it is as good as another, and the whole is not too large."""
        stored, facts = self._result._chunks.get(self._path), self._result._facts
        if not self.size or not stored and self.nbytes <= _CONTIGUOUS_CHUNK_BYTES:
            return None
        if not stored:
            return leading_box(self.shape, self.itemsize, _CONTIGUOUS_CHUNK_BYTES)
        if not facts["is_merged"] and self._path in facts["columns"]:
            counts = tuple(-(-n // step) for n, step in zip(self.shape, stored, strict=True))
            size = min(math.prod(stored) * self.itemsize, _LEAST_CHUNK_BYTES)
            stored = np.multiply(stored, leading_box(counts, size, _LEAST_CHUNK_BYTES))
        return tuple(np.minimum(stored, self.shape).tolist())

    def _read(self, key: Any, with_mask: bool, as_stored: bool = False) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        parts = tuple(it[...] if isinstance(it, ResultArray) else it for it in parts)
        spans, rest = resolve(parts, self.shape)
        dtype = self._stored_dtype if as_stored else self.dtype
        values = np.empty([length for _, _, length in spans], dtype)
        mask = np.empty(values.shape if with_mask else 0, bool)
        if values.size:
            self._result._stored.read(
                self._path, spans, bytes_of(values), bytes_of(mask), as_stored
            )
        if not with_mask:
            return values[rest]
        part = values[rest]
        if isinstance(part, np.ndarray):
            from ._masked_array import MaskedValues

            return MaskedValues(part, mask[rest])
        return np.ma.masked if mask[rest] else part

    @without_own_frames
    def to_xarray(self, **options: Any) -> "xarray.DataArray":
        """It with its axes and units, still read lazily. `options` are `xarray.open_dataset`'s."""
        self._check_exists()
        dataset: xarray.Dataset = self._result.to_xarray(**options)
        return dataset[self._path.removeprefix(PREFIX)]

    @without_own_frames
    def to_hyperspy(self, *, lazy: bool | None = None) -> Any:
        """It as a HyperSpy signal, whose navigation axes are the positions.

        In a result of the whole job they are the groups of `by`, and any axes that come before the
        input's signal axes, such as that of principal components or quantiles.

        What is missing is NaN. By default the signal is lazy if it has more than 256 MiB.
        """
        from ._hyperspy import signal_of

        self._check_exists()
        positions = ResultArray(self._result, "status").dims
        return signal_of(self, self._path.removeprefix(PREFIX), positions, lazy)

    @without_own_frames
    def export(
        self,
        file: str | os.PathLike[str],
        *,
        select: Any = None,
        axes: tuple[int | str, ...] | None = None,
        dtype: DTypeLike | None = None,
        rescale: str | tuple[float | str, float | str] | None = None,
        overwrite: bool = False,
    ) -> dict[str, float] | None:
        """Writes it as "x.tif", "x_{}.tif" (a file for each image) or "x.npy", in little memory.

        `rescale`, such as `(0, 2.5)` or `"0.5%:99.5%"`, stretches that range over the integers of
        `dtype`. The call then returns its `low`, `high`, `scale` and `offset`.
        """
        text = None if select is None else slice_text(select)
        name = None if dtype is None else np.dtype(dtype).name
        part = text, None if axes is None else [str(axis) for axis in axes_of(axes)]
        ends = None if rescale is None else ":".join(map(str, np.ravel(np.array(rescale, object))))
        stored = self._result._stored
        written = json.loads(stored.export(self._path, Path(file), part, (name, ends), overwrite))
        for warning in written["warnings"]:
            warnings.warn(warning, stacklevel=2)
        scale: dict[str, float] | None = written.get("rescale")
        return scale

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        values = self[...]
        if not has_masked(values):
            return np.asarray(values, dtype)
        floats = np.dtype(float if dtype is None else dtype)
        limit = _EXACT_IN_FLOAT64
        if floats.kind not in "fc":
            problem = f"{floats} cannot show"
        elif dtype is None and np.any((values.data > limit) | (values.data < -limit)):
            problem = "only floats can show, and those would round its largest values"
        else:
            return np.ma.filled(values.astype(floats), np.nan)
        raise InputError(
            f"/{self._path} has missing values, which {problem}. "
            "Index it with [...] for a masked array, or pass dtype=float for NaN"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._path.removeprefix(PREFIX)!r}: {self._summary()}>"

    def _summary(self) -> str:
        axes = ", ".join(f"{dim}: {n}" for dim, n in zip(self.dims, self.shape, strict=False))
        units = f" in {self.attrs['units']}" if "units" in self.attrs else ""
        return f"{self.dtype} ({axes}){units}" + ("" if self.shape else self._value())

    def _value(self) -> str:
        with suppress(Error):
            return f" = {self[()]}"
        return ""

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self._result._bundle(repr(self), self._path)

    def _shardwise_name(self) -> str | None:
        """As the input of another job."""
        file = self._result._merged_file()
        return None if file is None else f"{file}::/{self._stored_name()}"

    def _stored_name(self) -> str:
        return f"{self._path}[:]" if self._path in self._result._facts["ragged"] else self._path

    def _described(self) -> Described:
        """As the input of another job, if it is in no merged file."""
        read = partial(self._read, with_mask=self._can_be_missing)
        described = Described(self.shape, self.dtype, read, self.dims, self.attrs)
        described = with_coordinates(described, self._result._coordinates())
        status = ResultArray(self._result, "status")
        axes = [axis for axis, dim in enumerate(self.dims) if dim in status.dims]
        has_positions = bool(axes) and tuple(self.dims[axis] for axis in axes) == status.dims
        is_all_done = self._result.done == self._result.positions
        if is_all_done or not (has_positions and self._is_computed_in_units()):
            return described
        # The next job leaves these positions out, as it would those of a merged file.
        not_done = Described(status.shape, np.dtype(bool), lambda key: status[key] != _DONE)
        return replace(
            described,
            attributes={**described.attributes, _NOT_DONE: axes},
            coordinates={**described.coordinates, _NOT_DONE: not_done},
        )

    def _is_computed_in_units(self) -> bool:
        return self._path != "status" and self._path in self._result._facts["columns"]


class RaggedArray(ResultArray):
    """A ragged result. `[y, x]` reads the rows of that position, and `shape` is the positions'.

    A failed or masked position has no rows, and one that is pending is an error.
    """

    row_shape: Shape
    counts: ResultArray
    """The number of rows at each position."""

    def __init__(self, result: StoredResults, path: str) -> None:
        facts = result._facts["ragged"][path]
        self._number, dtype, row_shape, counts, (self._firsts_and_steps, take) = facts
        self._taken = Taken(take) if take else None
        self._result, self._path, self.counts = result, path, ResultArray(result, counts)
        self.shape, self.dims = self.counts.shape, self.counts.dims
        self.dtype, self.row_shape = np.dtype(dtype), tuple(row_shape)
        self.attrs = self.rows.attrs if self._exists() else {}

    @property
    def rows(self) -> ResultArray:
        """All rows, in the C order of their positions. They exist once the job has finished."""
        self._check_exists()
        return ResultArray(self._result, self._path)

    @property
    def row_indices(self) -> Array:
        """For each of `rows`, where its position lies in the results, along a last axis."""
        numbers = np.arange(len(self.rows))
        return np.array(self._indices_of(numbers), np.intp).reshape(self.ndim, len(numbers)).T

    @property
    def row_positions(self) -> Array:
        """For each of `rows`, its position's coordinates in the input, whatever was selected."""
        indices = self.row_indices
        positions = np.empty((len(indices), len(self._firsts_and_steps)), np.intp)
        sliced = (axis for axis, it in enumerate(self._firsts_and_steps) if it[1] is not None)
        selected = iter(spread(self._taken, sliced, list(indices.T)))
        for axis, (first, step) in enumerate(self._firsts_and_steps):
            positions[:, axis] = first if step is None else first + step * next(selected)
        return positions

    @cached_property
    def _starts(self) -> Array:
        """The number of each position's first row, in C order, and then that of all rows."""
        starts = np.concatenate([[0], np.cumsum(self.counts[...])])
        if starts[-1] != len(self.rows):
            raise RefusedError(f"/{self._path} has changed since it was opened")
        return starts

    def _indices_of(self, row_numbers: Any) -> tuple[Any, ...]:
        numbers = np.searchsorted(self._starts, row_numbers, "right") - 1
        return np.unravel_index(numbers, self.shape) if self.shape else ()

    def _lists(self, key: Any) -> Array:
        """An array of objects, with the rows of each of these positions."""
        numbers = np.arange(self.size).reshape(self.shape)[key]
        starts, ends = self._starts[numbers], self._starts[numbers + 1]
        lists = np.empty(np.shape(numbers), object)
        first = starts.min(initial=self._starts[-1])
        rows = self.rows._read_unmasked(slice(first, ends.max(initial=0)))
        for place in np.ndindex(lists.shape):
            lists[place] = rows[starts[place] - first : ends[place] - first]
        return lists

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def _stored_name(self) -> str:
        # Without a slice, the engine refuses to take the rows for positions.
        return self._path

    def _described(self) -> Described:
        raise InputError(
            f"/{self._path} is a ragged result, with any number of rows at each position. "
            "To take all of its rows as one array, pass its `rows`"
        )

    def _exists(self) -> bool:
        return self._path in self._result._facts["arrays"]

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        are_numbers = all(isinstance(it, int | np.integer) and type(it) is not bool for it in parts)
        if len(parts) != self.ndim or not are_numbers:
            raise TypeError(
                f"a ragged result is read a position at a time, with {self.ndim} integer(s); "
                "its `rows` and `counts` are ordinary arrays"
            )
        spans, _ = resolve(key, self.shape)
        stored = self._result._stored.rows_at(self._number, [start for start, _, _ in spans])
        return np.frombuffer(stored, self.dtype).reshape(-1, *self.row_shape).copy()

    def _summary(self) -> str:
        axes = ", ".join(f"{dim}: {n}" for dim, n in zip(self.dims, self.shape, strict=False))
        return f"{self.dtype} ({axes}), ragged with rows of shape {self.row_shape}"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return self._result._bundle(repr(self), self.counts._path)
