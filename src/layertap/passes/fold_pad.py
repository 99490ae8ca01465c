"""A pad becomes the padding of the convolution or pool that reads it."""

from layertap.dialects import dialect
from layertap.graph import Graph


def fold_pad(graph: Graph) -> bool:
    meaning, producers, users = dialect(graph), graph.producers(), graph.consumers()
    changed = False
    for position, layer in enumerate(graph.layers):
        pad = producers.get(layer.operands[0]) if layer.operands else None
        padding = pad and len(users[layer.operands[0]]) == 1 and meaning.padding(pad)
        if pad and padding and (folded := meaning.with_padding(layer, pad.operands[0], *padding)):
            graph.layers[position], changed = folded.copy(name=f"folded-{pad.name}-into-{layer.name}"), True
    return changed
