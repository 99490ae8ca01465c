"""ONNX activations as uint8 instead of int8, with the same real values.

ONNX Runtime does this itself on x86, but not to a tensor that is tapped. See `keep_integer_kernels` for the slower way
round that, which leaves the model's own types.
"""

from dataclasses import replace

import numpy as np

from layertap.dialects.onnx_qdq import DEQUANTIZE, QUANTIZE, fixed_quantization
from layertap.graph import Constant, Graph, Quantization, Tensor


def unsigned_activations(graph: Graph) -> Graph:
    graph = graph.copy()
    users = graph.consumers()
    for layer in (layer for layer in graph.operations if layer.operator in QUANTIZE):
        signed, readers = layer.outputs[0], users[layer.outputs[0]]
        alike = (reader.operator in DEQUANTIZE and fixed_quantization(reader.inputs, 1) for reader in readers)
        old = signed.quantization
        if (
            signed.dtype != "int8"
            or not old
            or "output_dtype" in layer.options
            or any(theirs != old for theirs in alike)
        ):
            continue
        new = Quantization(old.scale, old.zero_point + 128)
        zero = Tensor(f"{signed.name}/zero", (), "uint8", constant=Constant(np.array(new.zero_point[0], np.uint8)))
        layer.outputs = [replace(signed, dtype="uint8", quantization=new, source=None)]
        for member in (layer, *readers):
            member.inputs[2:] = [zero]
            member.rewire({signed: layer.outputs[0]})
    return graph
