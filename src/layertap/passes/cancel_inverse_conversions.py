"""A widening cast followed by its narrowing is bypassed. The other way round it rounds, and stays."""

from layertap.dialects import dialect
from layertap.graph import Graph, Tensor
from layertap.passes.conversions import NARROW


def cancel_inverse_conversions(graph: Graph) -> bool:
    meaning, producers = dialect(graph), graph.producers()
    substitutes: dict[Tensor, Tensor] = {}
    for layer in graph.layers:
        layer.rewire(substitutes)
        first = producers.get(layer.operands[0]) if meaning.is_cast(layer) else None
        if first and meaning.is_cast(first):
            source, middle, target = first.operands[0], first.outputs[0], layer.outputs[0]
            if source.dtype == target.dtype in NARROW and middle.dtype in ("float32", "float64"):
                substitutes[target] = source
    return bool(substitutes)
