"""Neighbouring layers on one backend, as graphs that the backend can load."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from layertap.dialects import constant_layers
from layertap.graph import Graph, Layer, Tensor, ancestors, input_layer, output_layer


@dataclass
class Partition:
    backend: str
    graph: Graph
    #: The tapped tensors that it computes, in order.
    taps: list[Tensor]


def split(graph: Graph, taps: Sequence[Tensor]) -> list[Partition]:
    """`graph` has no debug layers; each of `taps` becomes an extra output of the partition that computes it."""
    producers, wanted = graph.producers(), {*taps, *graph.outputs}
    backends = {layer.backend for layer in graph.operations}
    if len(backends) == 1 and graph.origin is not None:
        # The user's own model, with only outputs added.
        whole, present = graph.copy(), {*graph.inputs, *graph.outputs}
        whole.layers += [output_layer(tensor) for tensor in taps if tensor not in present]
        return [Partition(backends.pop() or "", whole, [tensor for tensor in taps if producers[tensor].is_operation])]
    # A layer of constants is copied into each partition that reads it, where the runtime can fold it.
    folded = {layer for layer in constant_layers(graph) if wanted.isdisjoint(layer.outputs)}
    position = {layer: number for number, layer in enumerate(graph.layers)}
    users, tapped = graph.consumers(), set(taps)
    partitions = []
    for backend, group in itertools.groupby(
        (layer for layer in graph.operations if layer not in folded), lambda layer: layer.backend
    ):
        own = set(group)
        needs = [tensor for layer in own for tensor in layer.operands]
        members: list[Layer] = sorted(
            own | ancestors(needs, producers, lambda t: producers[t] not in folded), key=position.__getitem__
        )
        made = [tensor for layer in members if layer in own for tensor in layer.outputs]
        inside = set(members)
        inputs = dict.fromkeys(
            t for layer in members for t in layer.operands if t in producers and producers[t] not in inside
        )
        outputs = [tensor for tensor in made if tensor in wanted or not own.issuperset(users[tensor])]
        part = Graph(
            [*map(input_layer, inputs), *members, *map(output_layer, outputs)], graph.name, format=graph.format
        )
        partitions.append(Partition(backend or "", part, [tensor for tensor in made if tensor in tapped]))
    return partitions
