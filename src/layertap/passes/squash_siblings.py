"""Equal permutes, or equal reshapes, of one tensor become one."""

from layertap.dialects import dialect
from layertap.graph import Graph, Tensor


def squash_siblings(graph: Graph) -> bool:
    meaning = dialect(graph)
    first: dict[object, Tensor] = {}
    substitutes: dict[Tensor, Tensor] = {}
    for layer in graph.layers:
        layer.rewire(substitutes)
        order = meaning.permutation(layer)
        if order is not None or meaning.is_reshape(layer):
            result = layer.outputs[0]
            survivor = first.setdefault((layer.operands[0], order, result.shape), result)
            if survivor is not result:
                substitutes[result] = survivor
    return bool(substitutes)
