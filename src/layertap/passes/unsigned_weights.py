"""ONNX weights as uint8 instead of int8, with the same real values.

An x86 CPU without VNNI adds pairs of products of uint8 and int8 in 16 bits, which saturate. Two uint8 operands don't.
"""

import numpy as np

from layertap.dialects.onnx_qdq import DEQUANTIZE, ungrouped
from layertap.graph import Array, Constant, Graph, Layer, Quantization, Tensor

#: Where each operator has its weights and their zero points.
_SLOTS = {
    **dict.fromkeys(DEQUANTIZE, (0, 2)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (3, 5)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (1, 3)),
}
#: Two products with a weight of this size fit in 16 bits.
_SAFE = 64


def unsigned_weights(graph: Graph) -> tuple[Graph, list[Layer]]:
    """The rewritten graph, and the layers whose weights changed."""
    graph, changed = ungrouped(graph).copy(), []
    made: dict[Tensor, Tensor] = {}
    for layer in (layer for layer in graph.operations if layer.operator in _SLOTS):
        at, zero_at = _SLOTS[layer.operator]
        weights, zero = layer.inputs[at], (layer.inputs[zero_at : zero_at + 1] or [None])[0]
        if weights is None or weights.dtype != "int8" or weights.data is None or (zero and zero.data is None):
            continue
        if len(weights.shape) < 2 or np.abs(weights.data.astype(np.int16)).max(initial=0) <= _SAFE:
            continue
        if zero is None:
            scale = layer.inputs[1] if layer.operator in DEQUANTIZE else None
            zeros = np.zeros(scale.shape if scale else (), np.int8)
            zero = Tensor(f"{layer.outputs[0].name}/zero", zeros.shape, "int8", constant=Constant(zeros))
        layer.inputs += [None] * (zero_at + 1 - len(layer.inputs))
        for slot, signed in ((at, weights), (zero_at, zero)):
            layer.inputs[slot] = made.get(signed) or made.setdefault(signed, _unsigned(signed))
        changed.append(layer)
    return graph, changed


def _unsigned(signed: Tensor) -> Tensor:
    assert signed.data is not None
    values: Array = np.asarray(signed.data.astype(np.int16) + 128, np.uint8)
    old = signed.quantization
    quantization = old and Quantization(old.scale, old.zero_point + 128, old.axis)
    return Tensor(f"{signed.name}/unsigned", signed.shape, "uint8", quantization, Constant(values))
