"""Taps on int8 tensors that leave ONNX Runtime's integer kernels in place.

On x86 it makes a QDQ group an integer kernel only after turning each int8 QuantizeLinear, DequantizeLinear pair into
uint8, and it can't turn one whose int8 tensor is a graph output. So the tap goes behind an extra pair, which is exact.
"""

from dataclasses import replace

from layertap.dialects.onnx_qdq import QUANTIZE, ungrouped
from layertap.graph import OUTPUT, Graph, Layer, Tensor


def keep_integer_kernels(graph: Graph) -> tuple[Graph, dict[int, Tensor]]:
    """The rewritten graph, and by position the outputs that now come as real values."""
    plain = ungrouped(graph)
    users = plain.consumers()
    real: dict[Tensor, Tensor] = {}
    layers = []
    for layer in plain.layers:
        layers.append(layer)
        tensor = layer.outputs[0] if layer.operator in QUANTIZE else None
        if (
            tensor
            and tensor.dtype == "int8"
            and tensor.quantization
            and {user.is_operation for user in users[tensor]} == {True, False}
        ):
            layers += _detour(layer, tensor)
            real[tensor] = layers[-1].operands[0]
    if not real:
        return graph, {}
    for layer in layers:
        if layer.operator == OUTPUT:
            layer.rewire(real)
    positions = {position: tensor for position, tensor in enumerate(graph.outputs) if tensor in real}
    return replace(plain, layers=layers), positions


def _detour(quantize: Layer, tensor: Tensor) -> list[Layer]:
    """Dequantize, pass through, and quantize again. Reading the first directly would give the pair a second reader."""
    first = quantize.outputs[0] = replace(tensor, name=f"{tensor.name}:before tap", source=None)
    values = replace(first, name=f"{tensor.name}:real", dtype=quantize.operands[1].dtype, quantization=None)
    tap, scales = replace(values, name=f"{tensor.name}:tap"), quantize.inputs[1:]
    back = quantize.operator.replace("Quantize", "Dequantize")
    return [
        Layer(back, [first, *scales], [values], name=values.name, version=quantize.version, format="onnx"),
        Layer("Sum", [values], [tap], name=tap.name, version=0, format="onnx"),
        quantize.copy(inputs=[tap, *scales], outputs=[tensor], name=f"{tensor.name}:after tap"),
    ]
