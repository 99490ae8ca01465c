"""Convolutions and dense layers take their data and weights in bfloat16. Their bias and output stay float32."""

from layertap.dialects import dialect
from layertap.graph import Graph, Layer
from layertap.passes.conversions import conversion, fold_float_constants, retyped


def to_bf16(graph: Graph) -> bool:
    fold_float_constants(graph)
    layers: list[Layer] = []
    changed = False
    for layer in graph.layers:
        if dialect(graph).is_weighted(layer) and all(tensor.dtype == "float32" for tensor in layer.operands[:2]):
            for slot, tensor in enumerate(layer.operands[:2]):
                layer.inputs[slot] = narrow = retyped(tensor, "bfloat16", f"{layer.name}:bf16:{slot}")
                if tensor.constant is None:
                    layers.append(conversion(graph, tensor, narrow, slot, layer))
            changed = True
        layers.append(layer)
    graph.layers = layers
    return changed
