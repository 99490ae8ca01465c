"""A quantized model as the float one that it stands for, with its weights as they were rounded."""

from dataclasses import replace

import numpy as np

from layertap.dialects.onnx_qdq import DEQUANTIZE, QUANTIZE
from layertap.dialects.quantized import quantized_constant
from layertap.graph import Constant, Graph, Tensor

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", *QUANTIZE, *DEQUANTIZE)


def dequantized(graph: Graph) -> tuple[Graph, dict[Tensor, Tensor]]:
    """With the float tensor for each that was replaced. For TFLite and ONNX's QDQ form: other operators stay."""
    floats: dict[Tensor, Tensor] = {}
    layers = []
    for layer in graph.layers:
        if layer.operator not in _CONVERSIONS:
            quantized = (each for each in (*layer.operands, *layer.outputs) if each.quantization and each not in floats)
            floats |= {tensor: _as_float(tensor) for tensor in quantized}
            outputs = [floats.get(tensor, tensor) for tensor in layer.outputs]
            layers.append(layer.copy(outputs=outputs))
            layers[-1].rewire(floats)
            if "quantized_bias_type" in layer.options:
                layers[-1].options["quantized_bias_type"] = "float32"
        elif stored := quantized_constant(layer):
            floats[layer.outputs[0]] = floats[layer.operands[0]] = _as_float(stored)
        else:
            source = layer.operands[0]
            floats[layer.outputs[0]] = floats.get(source) or (_as_float(source) if source.constant else source)
    return replace(graph, layers=layers), floats


def _as_float(tensor: Tensor) -> Tensor:
    data = tensor.data
    constant = None if data is None else Constant(tensor.real(data).astype(np.float32))
    return replace(tensor, dtype="float32", quantization=None, constant=constant, source=None)
