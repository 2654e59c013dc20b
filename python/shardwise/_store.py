"""A large array in many HDF5 files, which independent programs fill."""

import json
import operator
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._errors import HookError, InputError, UsageError, without_own_frames
from ._indexing import resolve
from ._values import (
    Array,
    Shape,
    ShapeLike,
    bytes_of,
    bytes_to_store,
    converted,
    shape_of,
    storable_type,
)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class StoreStatus:
    """How far a store's parts have got."""

    flags: dict[str, int]
    """How many parts have each flag."""
    unfinished: list[int]
    unreadable: dict[int, str]
    """With the reasons."""
    sbatch_array: str
    """The parts still to do, as `sbatch --array` takes them."""

    @property
    def is_complete(self) -> bool:
        """Whether every part is finished, and can be read."""
        return not self.unfinished and not self.unreadable


class Store:
    """Opens a store by its index, or a merged one. It is read and written as a NumPy array is."""

    path: Path
    shape: Shape
    dtype: np.dtype[Any]
    part_count: int
    is_merged: bool

    @without_own_frames
    def __init__(self, path: PathLike) -> None:
        self._stored = _native.Store(os.path.abspath(path))
        self.path, shape, dtype, self.part_count, self.is_merged = self._stored.facts()
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)

    @classmethod
    @without_own_frames
    def create(
        cls,
        pattern: PathLike,
        *,
        dtype: DTypeLike,
        shape: ShapeLike | None = None,
        rows_per_part: int | None = None,
        parts: int | None = None,
        part_shape: ShapeLike | None = None,
        axis: Literal["first", "last"] = "last",
        compression: str = "lzf",
        overwrite: bool = False,
    ) -> "Store":
        """Makes an index and empty parts. In a pattern such as "part_{}.h5", the index takes ALL.

        Give `shape` and `rows_per_part` to cut an array as skerch does, or `parts` and `part_shape`
        to stack them along a new axis.
        """
        is_cut = parts is None and part_shape is None
        lengths, count = (shape, rows_per_part) if is_cut else (part_shape, parts)
        is_mixed = not is_cut and (shape is not None or rows_per_part is not None)
        if lengths is None or count is None or is_mixed or axis not in ("first", "last"):
            raise UsageError("give shape and rows_per_part, or parts, part_shape and maybe axis")
        layout = ("rows" if is_cut else axis, shape_of(lengths), shape_of(count)[0])
        name = storable_type(dtype).name
        made = _native.Store.create(os.fspath(pattern), layout, name, compression, overwrite)
        return cls(made.facts()[0])

    @classmethod
    @without_own_frames
    def merge(
        cls,
        index: "PathLike | Store",
        output: PathLike | None = None,
        *,
        check_flag: str | None = None,
        absent: Literal["fill", "error"] = "error",
        compression: str | None = None,
        delete_parts: bool = False,
        delete_as_it_goes: bool = False,
        overwrite: bool = False,
    ) -> "Store":
        """Makes one ordinary file of the parts, by default in place of the index, and opens it.

        Parts that nobody has filled are refused, unless `absent="fill"` merges them as zeros.
        After an interruption, call it again.
        """
        if absent not in ("fill", "error"):
            raise UsageError(f'absent is "fill" or "error", not {absent!r}')
        path = os.fspath(index.path if isinstance(index, Store) else index)
        target = None if output is None else os.fspath(output)
        checks, deletion = (check_flag, absent == "fill"), (delete_parts, delete_as_it_goes)
        merged = _native.Store.merge(path, target, checks, compression, deletion, overwrite)
        return cls(merged.facts()[0])

    def part(self, number: int) -> "Part":
        """The part of this number, from 0."""
        return Part(self, shape_of(number)[0])

    def flags(self) -> list[str]:
        """One for each part if they are stacked, and otherwise one for each row."""
        return self._stored.flags()

    def status(self, check_flag: str | None = None, check_data: bool = False) -> StoreStatus:
        """A part is finished when its flag is `check_flag`, or by default once it is set."""
        flags, unfinished, unreadable, array = json.loads(
            self._stored.status(check_flag, check_data)
        )
        return StoreStatus(flags, unfinished, {int(n): why for n, why in unreadable.items()}, array)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        spans, rest = resolve(key, self.shape)
        ends = [(start, start + max((count - 1) * step + 1, 0)) for start, step, count in spans]
        values = np.empty([end - start for start, end in ends], self.dtype)
        self._stored.read(ends, bytes_of(values))
        return values[tuple(slice(None, None, step) for _, step, _ in spans)][rest]

    @without_own_frames
    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        """Each file that it touches is replaced atomically. The flags stay as they are."""
        spans, rest = resolve(key, self.shape)
        is_box = all(isinstance(it, (slice, int, np.integer)) or it is ... for it in rest)
        if not is_box or any(step != 1 for _, step, _ in spans):
            raise UsageError("a store is written in whole slices, with no steps or lists")
        box = np.empty([count for _, _, count in spans], self.dtype)
        box[rest] = self._converted(values, np.shape(values))
        self._stored.write([start for start, _, _ in spans], box.shape, bytes_to_store(box))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path,)

    def __repr__(self) -> str:
        return f"<Store {self.path.name}: {self.dtype} {self.shape}, {self.part_count} parts>"

    def _converted(self, values: ArrayLike, shape: Shape) -> Array:
        try:
            return converted(values, shape, self.dtype, "the array to write")
        except HookError as error:
            raise InputError(str(error)) from None

    def _shardwise_name(self) -> str:
        """As the input of a job."""
        return f"{self.path}::/data"


class Part:
    """One file of a store. One program at a time may write it."""

    path: Path
    shape: Shape

    def __init__(self, store: Store, number: int) -> None:
        self._store, self._number = store, operator.index(number)
        self.path, shape = store._stored.part(number)
        self.shape = tuple(shape)

    @without_own_frames
    def write(self, values: ArrayLike, flag: str = "done") -> None:
        """Sets its data and its flag. After a kill, the part is the old one or the new one."""
        array = self._store._converted(values, self.shape)
        self._store._stored.fill(self._number, bytes_to_store(array), flag)

    def set_flag(self, flag: str) -> None:
        """Sets its flag alone."""
        self._store._stored.set_flag(self._number, flag)

    def __repr__(self) -> str:
        return f"<Part {self.path.name}: {self.shape}>"
