"""NumPy's indexing, for an array that is read slice by slice."""

import operator
from typing import Any

import numpy as np

from ._values import Shape, has_masked

# A start, a step above 0, and a length.
Span = tuple[int, int, int]


def resolve(key: Any, shape: Shape) -> tuple[list[Span], tuple[Any, ...]]:
    """The slice to read, and the index that takes what `key` means from it."""
    parts = [_plain(part) for part in (key if isinstance(key, tuple) else (key,))]
    taken = sum(_axes_taken(part) for part in parts)
    if taken > len(shape):
        raise IndexError(f"too many indices: the array has {len(shape)} axes, not {taken}")
    spans: list[Span] = []
    rest: list[Any] = []
    for part in parts:
        if part is ... and not any(earlier is ... for earlier in rest):
            spans += [(0, 1, length) for length in shape[len(spans) :][: len(shape) - taken]]
        elif isinstance(part, slice):
            indices = range(shape[len(spans)])[part]
            rising = indices if indices.step > 0 else indices[::-1]
            spans.append((rising.start if rising else 0, rising.step, len(rising)))
            part = slice(None, None, 1 if indices.step > 0 else -1)
        elif _is_mask(part):
            spans += [(0, 1, length) for length in shape[len(spans) :][: part.ndim]]
        elif part is not None and part is not ...:
            length = shape[len(spans)]
            if np.any((part < -length) | (part >= length)):
                raise IndexError(f"an index is outside axis {len(spans)}, of length {length}")
            part = part % max(length, 1)
            low, high = (np.min(part), np.max(part) + 1) if np.size(part) else (0, 0)
            spans.append((int(low), 1, int(high - low)))
            part = part - low
        rest.append(part)
    return spans + [(0, 1, length) for length in shape[len(spans) :]], tuple(rest)


def _plain(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, (int, np.integer)) and not isinstance(part, bool):
        return operator.index(part)
    if has_masked(part):
        if part.dtype.kind != "b":
            raise IndexError("an index must have no missing values")
        part = part.filled(False)
    array = np.asarray(part)
    if array.dtype.kind not in "biu" and array.size:
        raise IndexError("an index is made of integers, slices, and arrays of integers or bools")
    return array if array.dtype.kind == "b" else array.astype(np.intp)


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype.kind == "b"


def _axes_taken(part: Any) -> int:
    return int(part.ndim) if _is_mask(part) else int(part is not None and part is not ...)
