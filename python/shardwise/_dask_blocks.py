"""A dask array that is read a box at a time, in a time that does not grow with its whole graph."""

from collections import Counter
from collections.abc import Container, Iterator
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np
from dask._task_spec import Alias, DataNode, Task, TaskRef, convert_legacy_graph
from dask.array.core import getter

from . import _native
from ._dask_tiles import GETTERS
from ._described import as_numpy
from ._lazy_tiles import SourceFinder
from ._values import Array, Shape, masked_class

_LITERALS = (str, bytes, int, float, slice, type(None))
_MOST_KEPT_BYTES = 64 << 20
# Each value that is kept counts as this at least, so that there are few to choose among.
_LEAST_VALUE_BYTES = 256 << 10
# The blocks that a task is taken to hold at once, with its arguments and temporaries.
_BLOCKS_AT_WORK = 4


class DaskBlocks:
    def __init__(self, array: Any) -> None:
        self.shape: Shape = tuple(map(int, array.shape))
        self.is_masked = isinstance(array._meta, masked_class())
        self.block: Shape = tuple(max(*lengths, 1) for lengths in array.chunks)
        self._block_bytes: int = int(np.prod(self.block)) * array.dtype.itemsize
        self._name, self._edges = array.name, [[0, *accumulate(it)] for it in array.chunks]
        whole = convert_legacy_graph(dict(array.__dask_graph__()))
        self._graph = {key: whole[key] for key in _in_order(whole, self._block_keys(), ())}
        self._reading_bytes = self._read_by_engine()
        self._users = Counter(key for it in self._graph.values() for key in it.dependencies)
        self.are_slices = all(self._slicing(key) for key in self._block_keys())
        """Whether each block is a slice of some other array, and so can be read in parts."""
        self.is_in_memory = all(isinstance(it, DataNode | Alias) for it in self._graph.values())
        self._kept = _Kept(max(_MOST_KEPT_BYTES, self._block_bytes))

    def _read_by_engine(self) -> int:
        """Lets the engine read the stored arrays that tasks slice. Returns what it needs."""
        finder, stand_ins = SourceFinder(), dict[int, Any]()
        # It keeps the sources, so that their ids are not used again.
        graph = dict(self._graph)
        for key, node in graph.items():
            if type(node) is not Task or node.func not in GETTERS or node.kwargs:
                continue
            source, slices, *others = node.args
            source = graph[source.key] if isinstance(source, TaskRef) else source
            if others or not isinstance(source, DataNode) or _box(slices) is None:
                continue
            if id(source.value) not in stand_ins:
                stand_ins[id(source.value)] = finder.stand_in(source.value)
            if stand_in := stand_ins[id(source.value)]:
                self._graph[key] = Task(key, getter, stand_in, slices)
        needed = _in_order(self._graph, self._block_keys(), ())
        self._graph = {key: self._graph[key] for key in needed}
        return finder.scratch_bytes

    @property
    def working_bytes(self) -> int:
        return self._reading_bytes + self._computing_bytes()

    def _computing_bytes(self) -> int:
        if self.are_slices:
            return 0
        computed = len(self._graph) * max(self._block_bytes, _LEAST_VALUE_BYTES)
        return min(self._kept.room, computed) + _BLOCKS_AT_WORK * self._block_bytes

    def _shardwise_forget(self) -> None:
        self._kept = _Kept(self._kept.room)

    def _block_keys(self) -> list[Any]:
        return [(self._name, *it) for it in np.ndindex(*(len(it) - 1 for it in self._edges))]

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        """Each slice has a start and a stop, and none is empty."""
        key = tuple(slice(it.start, it.stop, it.step or 1) for it in key)
        cuts = product(*(_cuts(edges, it) for edges, it in zip(self._edges, key, strict=True)))
        parts = []
        for cut in cuts:
            index, inside, place = zip(*cut, strict=True) if cut else ((), (), ())
            parts.append((place, self._part(index, inside)))
        if len(parts) == 1:
            return parts[0][1]
        shape = [len(range(it.start, it.stop, it.step)) for it in key]
        whole = np.empty(shape, np.result_type(*{part.dtype for _, part in parts}))
        if any(isinstance(part, masked_class()) for _, part in parts):
            whole = np.ma.MaskedArray(whole)
        for place, part in parts:
            whole[place] = part
        return whole

    def _part(self, index: Shape, inside: tuple[slice, ...]) -> Array:
        key = (self._name, *index)
        if slicing := self._slicing(key):
            task, slices = slicing
            narrowed = tuple(
                slice(outer.start + it.start, outer.start + it.stop, it.step)
                for outer, it in zip(slices, inside, strict=True)
            )
            task = Task(None, task.func, task.args[0], narrowed, *task.args[2:], **task.kwargs)
            return as_numpy(task({it: self._computed(it) for it in task.dependencies}))
        block: Any = as_numpy(self._computed(key))
        stated = tuple(
            edges[at + 1] - edges[at] for edges, at in zip(self._edges, index, strict=True)
        )
        if block.shape != stated:
            raise ValueError(f"its block {index} has the shape {block.shape}, not {stated}")
        part: Array = block[(*inside, ...)]
        return part

    def _slicing(self, key: Any) -> tuple[Any, tuple[slice, ...]] | None:
        """The task and its slices, if it does nothing but take a box of an array."""
        node = self._graph[key]
        while isinstance(node, Alias):
            node = self._graph[node.target]
        if not isinstance(node, Task) or getattr(node.func, "func", node.func) not in GETTERS:
            return None
        slices = _box(node.args[1])
        return None if slices is None or len(slices) != len(self.shape) else (node, slices)

    def _computed(self, wanted: Any) -> Any:
        """What other blocks need too is kept, as the mean is that an anomaly is taken from."""
        order = list(_in_order(self._graph, [wanted], self._kept))
        missing = [key for key in order if key not in self._kept]
        values = {key: self._kept.take(key) for key in order if key in self._kept}
        uses = Counter(it for key in missing for it in self._graph[key].dependencies)
        left, costs = uses.copy(), dict[Any, float]()
        for key in missing:
            node = self._graph[key]
            values[key] = node(values)
            costs[key] = 1 + sum(costs.get(it, 0) / uses[it] for it in node.dependencies)
            if (key == wanted or self._users[key] > uses[key]) and not isinstance(node, DataNode):
                self._kept.add(key, values[key], costs[key])
            for used in node.dependencies:
                left[used] -= 1
                if not left[used]:
                    del values[used]
        return values[wanted]

    def canonical(self) -> tuple[str, list[object]]:
        """A digest of the graph without its keys, which may be random, and the objects in it."""
        objects: dict[int, tuple[int, object]] = {}
        digests: dict[Any, str] = {}

        def text(value: Any) -> str:
            if isinstance(value, TaskRef | Alias):
                return digests[value.target if isinstance(value, Alias) else value.key]
            if isinstance(value, DataNode):
                return text(value.value)
            if isinstance(value, Task):
                return f"call{text((value.func, value.args, tuple(value.kwargs.items())))}"
            if type(value) is tuple:
                return f"({','.join(map(text, value))})"
            if type(value) in _LITERALS and not isinstance(value, str):
                return repr(value)
            # Equal strings are one object or several, as it happens.
            same = hash(value) if isinstance(value, str) else id(value)
            return f"#{objects.setdefault(same, (len(objects), value))[0]}"

        for key, node in self._graph.items():
            digests[key] = _native.digest(text(node).encode())
        blocks = repr([self._edges, *(digests[key] for key in self._block_keys())])
        return _native.digest(blocks.encode()), [value for _, value in objects.values()]


class _Kept:
    """Values by their keys. Those go first that are old, large and cheap to compute again."""

    def __init__(self, room: int) -> None:
        self.room, self._bytes, self._age = room, 0, 0.0
        self._values: dict[Any, tuple[Any, int, float]] = {}
        self._ranks: dict[Any, float] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def take(self, key: Any) -> Any:
        value, size, cost = self._values[key]
        self._ranks[key] = self._age + cost / size
        return value

    def add(self, key: Any, value: Any, cost: float) -> None:
        size = max(_bytes_of(value), _LEAST_VALUE_BYTES)
        if size > self.room:
            return
        while self._bytes + size > self.room:
            least = min(self._ranks, key=self._ranks.__getitem__)
            self._age = self._ranks.pop(least)
            self._bytes -= self._values.pop(least)[1]
        self._values[key], self._bytes = (value, size, cost), self._bytes + size
        self.take(key)


def _box(argument: Any) -> tuple[slice, ...] | None:
    slices = argument.value if isinstance(argument, DataNode) else argument
    if not isinstance(slices, tuple):
        return None
    is_box = all(type(it) is slice and it.start is not None and not it.step for it in slices)
    return slices if is_box else None


def _bytes_of(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return sum(map(_bytes_of, value.values() if isinstance(value, dict) else value))
    return value.nbytes if isinstance(value, np.ndarray) else 0


def _cuts(edges: list[int], wanted: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each block along an axis that has some of it, with where that is in the block and in it."""
    first, step = int(np.searchsorted(edges, wanted.start, "right")) - 1, wanted.step
    for block, (start, end) in enumerate(pairwise(edges[first:]), first):
        if start >= wanted.stop:
            return
        before, until = (
            len(range(wanted.start, min(it, wanted.stop), step)) for it in (start, end)
        )
        if until > before:
            at = wanted.start + before * step - start
            yield block, slice(at, at + (until - before - 1) * step + 1, step), slice(before, until)


def _in_order(graph: dict[Any, Any], keys: list[Any], known: Container[Any]) -> Iterator[Any]:
    """These keys, each after what it needs. The order is that of the tasks' arguments."""
    seen: set[Any] = set()
    path: list[tuple[Any, Iterator[Any]]] = [(None, iter(keys))]
    while path:
        key = next((it for it in path[-1][1] if it not in seen), None)
        if key is not None:
            seen.add(key)
            path.append((key, iter(()) if key in known else _needs(graph[key])))
        elif (done := path.pop()[0]) is not None:
            yield done


def _needs(node: Any) -> Iterator[Any]:
    if isinstance(node, Alias):
        yield node.target
    elif isinstance(node, TaskRef):
        yield node.key
    elif isinstance(node, Task):
        for argument in (*node.args, *node.kwargs.values()):
            yield from _needs(argument)
