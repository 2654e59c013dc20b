"""The arrays of a job's results, read lazily."""

import json
import math
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._described import Described, of_labels, with_coordinates
from ._errors import Error, InputError, without_own_frames
from ._indexing import resolve
from ._options import axes_of, slice_text
from ._values import Array, Shape, bytes_of, has_masked

PREFIX = "results/"
_DONE = 1
# The engine knows this name, as an attribute of a Zarr array and as an array beside that.
_NOT_DONE = "shardwise_not_done"
# Up to this, `float64` has every integer.
_EXACT_IN_FLOAT64 = 2**53


class StoredResults(Mapping[str, "ResultArray"]):
    """What the arrays of one `Result` share."""

    path: Path
    positions: int
    done: int
    _status: dict[str, Any]

    @cached_property
    def _stored(self) -> _native.Results:
        return _native.Results(self.path)

    @cached_property
    def _facts(self) -> Any:
        return json.loads(self._stored.description())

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
                values = of_labels(np.array(labels, object))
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


class ResultArray(np.lib.mixins.NDArrayOperatorsMixin):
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
        field: Any = next((it for it in result._facts["fields"] if it["path"] == path), {})
        self.dims = tuple(
            result._facts["dimensions"][it]["name"] for it in field.get("dimensions", ())
        )
        self.attrs = dict(field.get("attributes", {}))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("this result is one number; read it with [()]")
        return self.shape[0]

    @property
    def _is_masked(self) -> bool:
        """Whether indexing gives masked arrays."""
        return self._can_be_missing and self.dtype.kind not in "fc"

    def __getitem__(self, key: Any) -> Any:
        return self._read(key, self._is_masked)

    def _read(self, key: Any, with_mask: bool) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        parts = tuple(it[...] if isinstance(it, ResultArray) else it for it in parts)
        spans, rest = resolve(parts, self.shape)
        values = np.empty([length for _, _, length in spans], self.dtype)
        mask = np.empty(values.shape if with_mask else 0, bool)
        if values.size:
            self._result._stored.read(self._path, spans, bytes_of(values), bytes_of(mask))
        if not with_mask:
            return values[rest]
        part = values[rest]
        if isinstance(part, np.ndarray):
            from ._masked_array import MaskedValues

            return MaskedValues(part, mask[rest])
        return np.ma.masked if mask[rest] else part

    @without_own_frames
    def export(
        self,
        file: str | os.PathLike[str],
        *,
        select: Any = None,
        axes: tuple[int | str, ...] | None = None,
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
    ) -> None:
        """Writes it as "x.tif", "x_{}.tif" (a file for each image) or "x.npy", in little memory."""
        text = None if select is None else slice_text(select)
        name = None if dtype is None else np.dtype(dtype).name
        part = text, None if axes is None else [str(axis) for axis in axes_of(axes)]
        written = self._result._stored.export(self._path, Path(file), part, name, overwrite)
        for warning in json.loads(written)["warnings"]:
            warnings.warn(warning, stacklevel=2)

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

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, ResultArray) for target in options.get("out", ())):
            return NotImplemented
        # NumPy heeds a mask only where it makes a new array, element by element.
        keeps_masks = method == "__call__" and ufunc.signature is None and "out" not in options
        read = (
            (it[...] if keeps_masks else np.asarray(it)) if isinstance(it, ResultArray) else it
            for it in inputs
        )
        return getattr(ufunc, method)(*read, **options)

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self, self.dtype))

    def __bool__(self) -> bool:
        return bool(np.asarray(self, self.dtype))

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
        self._number, dtype, row_shape, counts = result._facts["ragged"][path]
        self._result, self._path, self.counts = result, path, ResultArray(result, counts)
        self.shape, self.dims = self.counts.shape, self.counts.dims
        self.dtype, self.row_shape = np.dtype(dtype), tuple(row_shape)
        self.attrs = self.rows.attrs if self._is_gathered() else {}

    @property
    def rows(self) -> ResultArray:
        """All rows, in the C order of their positions. They exist once the job has finished."""
        if not self._is_gathered():
            raise InputError(f"/{self._path} exists only once the job has finished")
        return ResultArray(self._result, self._path)

    def _stored_name(self) -> str:
        # Without a slice, the engine refuses to take the rows for positions.
        return self._path

    def _described(self) -> Described:
        raise InputError(
            f"/{self._path} is a ragged result, with any number of rows at each position. "
            "To take all of its rows as one array, pass its `rows`"
        )

    def _is_gathered(self) -> bool:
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
