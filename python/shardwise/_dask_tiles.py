"""The tiles of a dask array whose graph does nothing but slice, transpose and join."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from dask._task_spec import Alias, DataNode, List, Task, TaskRef, convert_legacy_task
from dask.array.chunk import getitem
from dask.array.core import concatenate_shaped, getter, getter_inline, getter_nofancy
from dask.blockwise import Blockwise, blockwise_token
from dask.layers import ArraySliceDep

from ._tiles import Tiled, UnprovenError, joined

GETTERS = (getter, getter_inline, getter_nofancy)


def tiles_of_dask(array: Any, of_source: Callable[[Any], Tiled]) -> Tiled:
    """`of_source` is asked for each array that the graph takes slices of."""
    graph = _TileGraph(array.__dask_graph__(), of_source)
    keys = product([array.name], *map(range, array.numblocks))
    return joined(map(graph.of_key, keys), array.chunks)


class _TileGraph:
    """It unfolds only the layers that are needed, since a slice may need few of them."""

    def __init__(self, graph: Any, of_source: Callable[[Any], Tiled]) -> None:
        self._graph, self._layers, self._of_source = graph, graph.layers, of_source
        layers = ((name, _slicing(layer)) for name, layer in self._layers.items())
        self._slicings = {name: it for name, it in layers if it}
        self._known: dict[Any, Tiled] = {}
        # Each is kept with its tiles, so that its id is not used again.
        self._sources: dict[int, tuple[Any, Tiled]] = {}

    def __contains__(self, key: Any) -> bool:
        name = key[0] if type(key) is tuple and key else key
        if name in self._slicings:
            return type(key) is tuple
        return key in self._layers.get(name, ())

    @cached_property
    def _whole(self) -> dict[Any, Any]:
        return dict(self._graph)

    def of_key(self, key: Any) -> Tiled:
        if type(key) is tuple and key[0] in self._slicings:
            source, slices = self._slicings[key[0]]
            return self.of_key(source).taken(slices[key[1:]])
        if key not in self._known:
            layer = self._layers.get(key[0] if type(key) is tuple else key, ())
            node = layer[key] if key in layer else self._whole[key]
            self._known[key] = self._of_node(convert_legacy_task(key, node, self))
        return self._known[key]

    def _of_node(self, node: Any) -> Tiled:
        if isinstance(node, Alias):
            return self.of_key(node.target)
        if isinstance(node, TaskRef):
            return self.of_key(node.key)
        if not isinstance(node, Task):
            source = _plain(node)
            if id(source) not in self._sources:
                self._sources[id(source)] = source, self._of_source(source)
            return self._sources[id(source)][1]
        function, arguments, keywords = node.func, node.args, node.kwargs
        # The further arguments of a getter are about locks and about arrays that are not NumPy's.
        if function in GETTERS or function is getitem:
            return self._of_node(arguments[0]).taken(_plain(arguments[1]))
        if function is np.transpose and len(arguments) == 1 and list(keywords) == ["axes"]:
            return self._of_node(arguments[0]).transposed(keywords["axes"])
        if function is concatenate_shaped and type(arguments[0]) is List:
            blocks, counts = [self._of_node(it) for it in arguments[0].args], _plain(arguments[1])
            steps = [math.prod(counts[axis + 1 :]) for axis in range(len(counts))]
            lengths = [
                [blocks[number * steps[axis]].shape[axis] for number in range(count)]
                for axis, count in enumerate(counts)
            ]
            return joined(blocks, lengths)
        raise UnprovenError


def _slicing(layer: Any) -> tuple[Any, Any] | None:
    """The source's key and the slices by block, if the layer tells them as it is."""
    if type(layer) is not Blockwise or layer.task.func not in GETTERS or len(layer.indices) != 2:
        return None
    (source, _), (name, axes) = layer.indices
    slices, arguments = layer.io_deps.get(name), layer.task.args
    is_plain = arguments == (TaskRef(blockwise_token(0)), TaskRef(blockwise_token(1)))
    if not (is_plain and isinstance(source, TaskRef) and type(slices) is ArraySliceDep):
        return None
    return (source.key, slices) if axes == layer.output_indices else None


def _plain(argument: Any) -> Any:
    return argument.value if isinstance(argument, DataNode) else argument
