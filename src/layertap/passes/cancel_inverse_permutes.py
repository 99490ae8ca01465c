"""Two permutes in a row that restore the order of the axes are bypassed."""

from layertap.dialects import dialect
from layertap.graph import Graph, Tensor


def cancel_inverse_permutes(graph: Graph) -> bool:
    meaning, producers = dialect(graph), graph.producers()
    substitutes: dict[Tensor, Tensor] = {}
    for layer in graph.layers:
        layer.rewire(substitutes)
        if (second := meaning.permutation(layer)) is None or (before := producers.get(layer.operands[0])) is None:
            continue
        first = meaning.permutation(before)
        if first is not None and [first[axis] for axis in second] == sorted(second):
            substitutes[layer.outputs[0]] = before.operands[0]
    return bool(substitutes)
