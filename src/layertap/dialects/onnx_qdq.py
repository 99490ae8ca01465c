"""Quantization in ONNX. A DequantizeLinear, operator, QuantizeLinear group is the one layer that users mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layertap.graph import Graph, Layer, Quantization, Tensor

QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
#: The input that holds the scale of an operator's quantized output. Its zero point comes next.
OUTPUT_SCALE = {
    **dict.fromkeys(QUANTIZE, 1),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"), 6),
    **{
        f"com.microsoft.QLinear{name}": 3
        for name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    },
    "com.microsoft.QLinearConcat": 0,
    "com.microsoft.QGemm": 7,
    "com.microsoft.QLinearConv": 6,
    "com.microsoft.QLinearReduceMean": 3,
    "com.microsoft.QLinearWhere": 7,
}


def fixed_quantization(inputs: Sequence[Tensor | None], slot: int) -> Quantization | None:
    """The scale at `slot` with its zero point, if both are single constants."""
    scale, zero = [*inputs[slot : slot + 2], None, None][:2]
    values = [None if each is None else each.data for each in (scale, zero)]
    if values[0] is None or values[0].size != 1 or not values[0].all() or (zero and values[1] is None):
        return None
    return Quantization(values[0].astype(np.float32).reshape(-1), 0 if values[1] is None else values[1].reshape(-1))


@dataclass(frozen=True)
class Group:
    """The file's own layers behind a grouped layer."""

    core: Layer
    #: For each input, the DequantizeLinear that it comes through.
    dequantizers: tuple[Layer | None, ...]
    #: What follows the operator: perhaps a Relu or Clip, and the QuantizeLinear. Empty if only weights are quantized.
    tail: tuple[Layer, ...]


def group_of(layer: Layer) -> Group | None:
    return layer.source if isinstance(layer.source, Group) else None


def grouped(graph: Graph, stays_alone: Callable[[Layer], bool]) -> Graph:
    producers, users = graph.producers(), graph.consumers()
    replacements: dict[Layer, Layer] = {}
    absorbed: set[Layer] = set()
    for layer in graph.operations:
        if (
            layer in absorbed
            or layer.operator in (*QUANTIZE, *DEQUANTIZE)
            or layer.subgraphs
            or stays_alone(layer)
            or len(layer.outputs) != 1
        ):
            continue
        feeding = tuple(_dequantizer(producers.get(tensor) if tensor else None) for tensor in layer.inputs)
        floats = [each for each, via in zip(layer.inputs, feeding, strict=True) if each and not via and each.is_float]
        tail = _tail(layer, users) if any(feeding) and all(each.constant for each in floats) else ()
        if not tail:
            # Runtimes give a matrix product with quantized weights a dynamic-range kernel.
            weights = feeding[1] if layer.operator in ("MatMul", "Gemm") else None
            if not (weights and weights.operands[0].constant):
                continue
            feeding = tuple(each if slot == 1 else None for slot, each in enumerate(feeding))
        inputs = [via.inputs[0] if via else tensor for tensor, via in zip(layer.inputs, feeding, strict=True)]
        outputs = list((tail[-1] if tail else layer).outputs)
        replacements[layer] = layer.copy(inputs=inputs, outputs=outputs, source=Group(layer, feeding, tail))
        absorbed.update(tail)
    layers = [replacements.get(layer) or layer.copy() for layer in graph.layers if layer not in absorbed]
    read = {tensor for layer in layers for tensor in layer.operands}
    kept = [
        each
        for each in layers
        if each.operator not in DEQUANTIZE or each.outputs[0] in read or not users[each.outputs[0]]
    ]
    return replace(graph, layers=kept)


def _dequantizer(layer: Layer | None) -> Layer | None:
    fixed = layer and layer.operator in DEQUANTIZE and all(each.constant for each in layer.operands[1:])
    return layer if fixed else None


def _tail(layer: Layer, users: dict[Tensor, list[Layer]]) -> tuple[Layer, ...]:
    tail: list[Layer] = []
    while len(tail) < 2 and len(readers := users[(tail[-1] if tail else layer).outputs[0]]) == 1:
        reader = readers[0]
        if not reader.is_operation or not all(each.constant for each in reader.operands[1:]):
            break
        tail.append(reader)
        if reader.operator in QUANTIZE and reader.outputs[0].quantization:
            return tuple(tail)
        if reader.operator not in ("Relu", "Clip"):
            break
    return ()


def ungrouped(graph: Graph) -> Graph:
    layers: list[Layer] = []
    made: set[str] = set()
    for layer in graph.layers:
        if (group := group_of(layer)) is None:
            if not (layer.operator in DEQUANTIZE and layer.outputs[0].name in made):
                layers.append(layer.copy())
                made.update(tensor.name for tensor in layer.outputs)
            continue
        inputs = []
        for tensor, via in zip(layer.inputs, group.dequantizers, strict=True):
            inputs.append(via.outputs[0] if via else tensor)
            if via and via.outputs[0].name not in made:
                layers.append(via.copy(inputs=[tensor, *via.inputs[1:]]))
                made.add(via.outputs[0].name)
        members = [
            layer.copy(inputs=inputs, outputs=list(group.core.outputs), source=group.core.source),
            *(each.copy() for each in group.tail),
        ]
        members[-1].outputs = list(layer.outputs)
        layers += members
    return replace(graph, layers=layers)
