"""Blocks with halos: their shapes, and what `map` keeps of a function's results on one."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from ._errors import HookError, InputError, UsageError
from ._handles import Block
from ._missing import split
from ._values import Array, Shape, is_masked_constant, sum_type

Lengths = SupportsIndex | Iterable[SupportsIndex | None] | Mapping[Any, SupportsIndex | None]

# The elements of a block that is chosen here, and the blocks that a small array is cut into.
_FEWEST_ELEMENTS, _MOST_ELEMENTS, _FEWEST_BLOCKS = 1 << 16, 1 << 21, 8
# A block that is so many halos long spends a fifth of its work on them, along that axis.
_HALOS_IN_A_BLOCK = 8
# To decode a chunk for two blocks is taken to cost as much as this share of further halo.
_COST_OF_CUT_CHUNK = 0.25


class InputAxis(NamedTuple):
    name: str
    length: int
    chunk: int | None


def block_shape(given: Lengths, axes: Sequence[InputAxis]) -> Shape:
    """An axis is whole if it is left out, or has `None` or -1."""
    lengths = zip(_by_axis(given, axes, "the block shape", -1), axes, strict=True)
    return tuple(max(axis.length, 1) if it in (None, -1) else it for it, axis in lengths)


def halo_widths(given: Lengths, axes: Sequence[InputAxis]) -> Shape:
    return tuple(it or 0 for it in _by_axis(given, axes, "the halo", 0))


def _by_axis(given: Any, axes: Sequence[InputAxis], what: str, least: int) -> list[Any]:
    names, each = [axis.name for axis in axes], list[Any]()
    if isinstance(given, Mapping):
        each = [None] * len(axes)
        for key, length in given.items():
            if key not in names and key not in range(-len(axes), len(axes)):
                raise UsageError(f"{what} names {key!r}, but the axes are {', '.join(names)}")
            each[names.index(key) if key in names else int(key)] = length
    else:
        each = list(given) if np.iterable(given) else [given] * len(axes)
    if not all(it is None or isinstance(it, int | np.integer) and it >= least for it in each):
        raise UsageError(
            f"{what} is a whole number that is not negative, one for each axis, or a dict of them "
            f"by axis name; not {given!r}"
        )
    if len(each) != len(axes):
        raise InputError(
            f"{what} {tuple(each)} needs one length for each axis of the input, whose shape is "
            f"{tuple(axis.length for axis in axes)}"
        )
    return [None if it is None else operator.index(it) for it in each]


def shape_for_halo(halo: Shape, axes: Sequence[InputAxis]) -> Shape:
    """Halves the array where that adds the least work. The machine has no say in it, since the
    results may depend on the blocks."""
    block = [max(axis.length, 1) for axis in axes]
    worth_its_halo = math.prod(max(_HALOS_IN_A_BLOCK * width, 1) for width in halo)
    most = max(math.prod(block) // _FEWEST_BLOCKS, worth_its_halo, _FEWEST_ELEMENTS)

    def half(axis: int) -> int:
        length, chunk = -(-block[axis] // 2), axes[axis].chunk or 1
        return length if length < chunk else (length + chunk // 2) // chunk * chunk

    def cost(axis: int) -> float:
        cuts_chunk = half(axis) < (axes[axis].chunk or 1)
        return 2 * halo[axis] / half(axis) + (_COST_OF_CUT_CHUNK if cuts_chunk else 0)

    while math.prod(block) > min(most, _MOST_ELEMENTS):
        free = [axis for axis, width in enumerate(halo) if 2 * width <= half(axis) < block[axis]]
        if not free:
            break
        axis = min(free, key=cost)
        block[axis] = half(axis)
    return tuple(block)


def block_around(element: Sequence[int], shape: Shape, halo: Shape, whole: Shape) -> Block:
    index = tuple(at // step for at, step in zip(element, shape, strict=True))
    offset = tuple(at * step for at, step in zip(index, shape, strict=True))
    lengths = zip(offset, shape, whole, strict=True)
    return Block(index, offset, tuple(min(n, end - at) for at, n, end in lengths), halo, whole)


def box_within_array(block: Block) -> tuple[list[int], list[int], list[tuple[int, int]]]:
    """The start and shape of what the array has of a block and its halo, and what it lacks."""
    start, shape, lacking = [], [], []
    for at, length, width, end in zip(
        block.offset, block.shape, block.halo, block.array_shape, strict=True
    ):
        start.append(max(at - width, 0))
        shape.append(min(at + length + width, end) - start[-1])
        lacking.append((max(width - at, 0), max(at + length + width - end, 0)))
    return start, shape, lacking


def padded(values: Array, widths: Sequence[tuple[int, int]], edge: str | float) -> Array:
    """As the engine fills a halo beyond the array."""
    if not widths:
        return values
    if edge in ("reflect", "nearest"):
        return np.pad(values, widths, "symmetric" if edge == "reflect" else "edge")
    return np.pad(values, widths, constant_values=values.dtype.type(float(edge)))


def shape_with_halo(block: Block) -> Shape:
    return tuple(length + 2 * width for length, width in zip(block.shape, block.halo, strict=True))


def without_halo(value: Any, block: Block, what: str) -> Any:
    if is_masked_constant(value):
        return value
    values, mask = split(value, what)
    if values.shape != shape_with_halo(block):
        raise HookError(
            f"{what} must have the shape of the block that the function gets, "
            f"{shape_with_halo(block)}, not {values.shape}"
        )
    inner = values[block.interior]
    return inner if mask is None else np.ma.MaskedArray(inner, mask[block.interior])


def reduced(operation: str, value: Any, wanted: Array | None, skips_nan: bool, what: str) -> Any:
    """The sum, minimum or maximum of the elements that count, or `None` if none does."""
    if is_masked_constant(value):
        return None
    values, mask = split(value, what)
    counts: Any = True if wanted is None else wanted
    if mask is not None:
        counts = counts & ~mask
    if skips_nan and values.dtype.kind in "fc":
        counts = counts & ~np.isnan(values)
    if not np.all(counts):
        values = values[np.broadcast_to(counts, values.shape)]
    if not values.size:
        return None
    if operation != "sum":
        return getattr(values, operation)()
    total = values.sum(dtype=sum_type(values.dtype))
    is_wide = values.dtype.kind in "iu" and values.dtype.itemsize == 8
    if is_wide and abs(values.sum(dtype=float) - float(total)) > 2**63:
        raise OverflowError(f"{what} does not fit in {total.dtype}")
    return total
