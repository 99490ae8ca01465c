"""Every float32 tensor and constant becomes float16. Graph inputs and outputs stay float32."""

from collections.abc import Collection

from layertap.dialects import constant_layers, dialect
from layertap.graph import Graph, Layer, Tensor
from layertap.passes.conversions import conversion, fold_float_constants, retyped


def to_fp16(graph: Graph, keep: Collection[Layer] = ()) -> bool:
    """A layer's float16 output keeps the tensor's name. Layers that need or `keep` float32 get conversions."""
    fold_float_constants(graph)
    meaning, producers, folded = dialect(graph), graph.producers(), constant_layers(graph)
    half: dict[Tensor, Tensor] = {}
    full: dict[Tensor, Tensor] = {}
    computed_in_half: set[Tensor] = set()
    layers: list[Layer] = []

    def narrow(tensor: Tensor) -> Tensor:
        if tensor not in half:
            half[tensor] = retyped(tensor, "float16")
            if maker := producers.get(tensor):
                slot = maker.outputs.index(tensor)
                layers.append(conversion(graph, tensor, half[tensor], slot, maker))
        return half[tensor]

    def widen(tensor: Tensor, slot: int, reader: Layer) -> Tensor:
        if tensor not in full:
            full[tensor] = retyped(half[tensor], "float32")
            layers.append(conversion(graph, half[tensor], full[tensor], slot, reader))
        return full[tensor]

    for layer in graph.layers:
        if layer.is_operation and layer not in folded and layer not in keep and meaning.takes_any_float(layer):
            layer.inputs = [
                narrow(operand) if operand and operand.dtype == "float32" else operand for operand in layer.inputs
            ]
            results = {
                output: retyped(output, "float16", output.name) for output in layer.outputs if output.dtype == "float32"
            }
            layer.outputs = [results.get(output, output) for output in layer.outputs]
            half |= results
            computed_in_half.update(results)
        else:
            inputs = enumerate(layer.inputs)
            layer.inputs = [
                widen(operand, slot, layer) if operand and operand in computed_in_half else operand
                for slot, operand in inputs
            ]
        layers.append(layer)
    graph.layers = layers
    return bool(half)
