"""Replacing what is private in a model: its weights and its names."""

import itertools
from dataclasses import replace

import numpy as np

from layertap.dialects import dialect
from layertap.graph import Array, Constant, Graph, Tensor, limits, numpy_type


def scrambled(graph: Graph, seed: int | None) -> Graph:
    """A copy with neutral names and, unless `seed` is None, random weights of the same mean and spread.

    Shapes, options, scales and single numbers stay, since faults usually depend on them.
    """
    random, numbers = None if seed is None else np.random.default_rng(seed), itertools.count()
    tensors: dict[Tensor, Tensor] = {}

    def copy(graph: Graph) -> Graph:
        graph = dialect(graph).ungrouped(graph).copy()
        weights = {tensor for layer in graph.operations for tensor in dialect(graph).weights(layer)}
        for tensor in (tensor for tensor in graph.tensors() if tensor not in tensors):
            tensors[tensor] = replace(tensor, name=f"t{next(numbers)}", source=None)
            if tensor.data is not None:
                values = _like(tensor, tensor.data, random) if random and tensor in weights else tensor.data
                tensors[tensor] = replace(tensors[tensor], constant=Constant(values))
        for layer in graph.layers:
            layer.rewire(tensors)
            layer.outputs, layer.intermediates = (
                [tensors[t] for t in layer.outputs],
                tuple(map(tensors.__getitem__, layer.intermediates)),
            )
            layer.subgraphs = {key: copy(body) for key, body in layer.subgraphs.items()}
            layer.name = f"n{next(numbers)}" if layer.is_operation else (*layer.outputs, *layer.operands)[0].name
            # A custom operator's options may be bytes that only its record holds.
            layer.source = layer.source if layer.operator.startswith("CUSTOM:") else None
        return Graph(graph.layers, "model", format=graph.format)

    return copy(graph)


def _like(tensor: Tensor, stored: Array, random: "np.random.Generator") -> Array:
    values = stored.astype(np.float64)
    if values.size < 2 or not np.isfinite(values).all():
        return stored
    drawn = random.normal(values.mean(), values.std(), values.shape)
    # A variance must stay positive.
    drawn = np.abs(drawn) if values.min() >= 0 else drawn
    return (drawn if tensor.is_float else np.clip(np.rint(drawn), *limits(tensor.dtype))).astype(
        numpy_type(tensor.dtype)
    )
