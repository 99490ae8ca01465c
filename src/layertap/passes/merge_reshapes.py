"""A reshape whose only reader is a reshape merges with it; both go if together they change nothing."""

from layertap.dialects import dialect
from layertap.graph import Graph, Tensor


def merge_reshapes(graph: Graph) -> bool:
    meaning, producers, users = dialect(graph), graph.producers(), graph.consumers()
    substitutes: dict[Tensor, Tensor] = {}
    changed = False
    for position, second in enumerate(graph.layers):
        second.rewire(substitutes)
        if not meaning.is_reshape(second):
            continue
        middle, target = second.operands[0], second.outputs[0]
        first = producers.get(middle)
        if first is None or len(users[middle]) != 1 or not meaning.is_reshape(first):
            continue
        changed, source = True, first.operands[0]
        if source.shape == target.shape:
            substitutes[target] = source
        else:
            merged = meaning.make_reshape(source, target, f"merged-{first.name}-with-{second.name}")
            graph.layers[position] = producers[target] = merged.copy(index=second.index)
    return changed
