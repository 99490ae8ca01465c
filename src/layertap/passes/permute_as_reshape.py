"""A permute that moves only axes of size 1 moves no data."""

from layertap.dialects import dialect
from layertap.graph import Graph


def permute_as_reshape(graph: Graph) -> bool:
    meaning, changed = dialect(graph), False
    for position, layer in enumerate(graph.layers):
        order = meaning.permutation(layer)
        if order is None or (source := layer.operands[0]).dynamic_axes or len(source.shape) != len(order):
            continue
        long_axes = [axis for axis in order if source.shape[axis] != 1]
        if long_axes == sorted(long_axes) and all(source.shape):
            reshape = meaning.make_reshape(source, layer.outputs[0], f"as_reshape-{layer.name}")
            graph.layers[position], changed = reshape.copy(index=layer.index), True
    return changed
