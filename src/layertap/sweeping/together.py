"""Many probes as one model, so that one load serves them all."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from layertap.dialects import uses_resources
from layertap.graph import Graph

#: A load gains nothing from being shared once its tensors hold so many elements.
_MOST_ELEMENTS = 2**21


def companies(graphs: Sequence[Graph]) -> Iterator[list[int]]:
    """The positions of graphs that can be one model."""
    waiting: dict[Hashable, list[int]] = {}
    sizes = [sum(math.prod(tensor.shape) for tensor in graph.tensors()) for graph in graphs]
    for position, graph in enumerate(graphs):
        operations = graph.operations
        if any(map(uses_resources, operations)):
            # Variables go by name, so they would be shared.
            yield [position]
            continue
        # An ONNX model has one opset.
        opset = operations[0].source.origin.model.opset_import[0].version if graph.format == "onnx" else None
        company = waiting.setdefault(opset, [])
        company.append(position)
        if sum(sizes[each] for each in company) > _MOST_ELEMENTS:
            yield waiting.pop(opset)
    yield from waiting.values()


def prefix(position: int) -> str:
    return f"p{position}/"


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    """Its inputs and outputs are theirs, in their order. Names get the `prefix` of their graph."""
    layers = []
    for position, graph in enumerate(graphs):
        renamed = {tensor: replace(tensor, name=prefix(position) + tensor.name) for tensor in graph.tensors()}
        for layer in graph.layers:
            copied = layer.copy()
            copied.rewire(renamed)
            copied.name, copied.outputs = prefix(position) + layer.name, [renamed[each] for each in layer.outputs]
            layers.append(copied)
    return Graph(layers, format=graphs[0].format)
