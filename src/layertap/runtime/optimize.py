"""From a graph to a network that a `Runtime` can load."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from layertap.errors import InputError
from layertap.graph import Graph, Layer
from layertap.passes import add_debug
from layertap.runtime.options import OptimizerOptions


@dataclass
class Network:
    graph: Graph
    options: OptimizerOptions
    backend: str


def optimize(graph: Graph, backends: Sequence[str], options: OptimizerOptions | None = None) -> Network:
    """Prepare a copy of `graph` for the first of `backends`."""
    options = options or OptimizerOptions()
    if not backends:
        raise InputError("The list of backends is empty. Name at least one, such as 'xnnpack'.")
    graph = graph.copy()
    if options.debug:
        add_debug(graph, None if options.debug is True else _chosen(graph, options.debug))
    for guid, layer in enumerate(graph.layers):
        layer.guid, layer.backend = guid, backends[0]
    return Network(graph, options, backends[0])


def _chosen(graph: Graph, wanted: Collection[Layer | str | int]) -> set[Layer]:
    known: dict[str | int | None, Layer] = {
        layer.name: layer for layer in reversed(graph.layers) if layer.outputs or layer.is_operation
    }
    known |= {layer.index: layer for layer in graph.operations}
    keys = [
        each.name if isinstance(each, Layer) else each for each in ([wanted] if isinstance(wanted, str) else wanted)
    ]
    for key in keys:
        if key not in known:
            raise InputError(f"The graph has no layer {key!r} to debug. Give a layer's name or its index.")
    return {known[key] for key in keys}
