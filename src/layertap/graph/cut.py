"""Cutting a region out of a graph."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from layertap.graph.graph import Graph, Layer, input_layer, output_layer
from layertap.graph.tensor import Tensor


def ancestors(
    tensors: Iterable[Tensor], producers: Mapping[Tensor, Layer], stop: Callable[[Tensor], bool]
) -> set[Layer]:
    """The operations needed to compute `tensors`, going back no further than tensors that satisfy `stop`."""
    found: set[Layer] = set()
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        layer = producers.get(tensor)
        if layer is not None and layer.is_operation and layer not in found and not stop(tensor):
            found.add(layer)
            pending.extend(layer.operands)
    return found


def with_ancestors(
    layers: Collection[Layer], producers: Mapping[Tensor, Layer], stop: Callable[[Tensor], bool]
) -> set[Layer]:
    """The layers, and the operations that they need, back to tensors that satisfy `stop`."""
    return {*layers, *ancestors((tensor for layer in layers for tensor in layer.operands), producers, stop)}


def cut(graph: Graph, layers: Iterable[Layer], outputs: Sequence[Tensor] | None = None) -> Graph:
    """A graph of `layers` alone.

    What they read from the rest becomes its inputs. Its outputs are `outputs`, or else whatever they compute that the
    rest reads or that nothing reads.
    """
    chosen = set(layers)
    kept = [layer for layer in graph.operations if layer in chosen]
    made = {tensor for layer in kept for tensor in layer.outputs}
    producers = graph.producers()
    needed = (tensor for layer in kept for tensor in layer.operands if tensor in producers and tensor not in made)
    if outputs is None:
        users = graph.consumers()
        outputs = [t for layer in kept for t in layer.outputs if not users[t] or not chosen.issuperset(users[t])]
    return Graph(
        [*map(input_layer, dict.fromkeys(needed)), *(layer.copy() for layer in kept), *map(output_layer, outputs)],
        name=graph.name,
        index=graph.index,
        format=graph.format,
    )
