"""A model's layers in the terms that float and quantized twins share."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from layertap.dialects import constant_layers, dialect
from layertap.dialects.onnx_qdq import group_of
from layertap.dialects.quantized import CONVERSIONS, DATA_AND_BIAS, plain, quantized_constant
from layertap.graph import Array, Constant, Graph, Layer, Tensor
from layertap.reference import Evaluator, Unsupported

#: How many elements of a constant are widened at a time.
_SLICE = 1 << 18


@dataclass(eq=False)
class Unit:
    layer: Layer
    operator: str
    #: What it reads that depends on the model's inputs.
    data: list[Tensor]
    #: Weights and biases by slot.
    learned: dict[int, Tensor]
    #: Other constants, such as axes and shapes.
    settings: list[Tensor]
    #: Whether it rounds its data to 8 bits as it runs, by a range that it takes from that data.
    dynamic: bool = False
    #: For ONNX's dynamic and weight-only layers: the graph's layers behind it, and the float operator's inputs.
    members: list[Layer] = field(default_factory=list)
    operands: list[Tensor | None] = field(default_factory=list)

    @property
    def converts(self) -> bool:
        if self.operator not in ("Cast", "CAST"):
            return self.operator in CONVERSIONS
        group = group_of(self.layer)
        cast = group.core if group else self.layer
        return all("float" in tensor.dtype for tensor in (cast.operands[0], cast.outputs[0]))

    @property
    def bias_slot(self) -> int | None:
        return DATA_AND_BIAS.get(self.operator, (None, None))[1]


def real_values(constant: Tensor) -> Array:
    data = constant.data
    assert data is not None
    return constant.real(data)


def real_slices(constant: Tensor) -> Iterator[Array]:
    """`real_values` some rows at a time, since an embedding table in float64 can be larger than its model."""
    data, quantization = constant.data, constant.quantization
    assert data is not None
    if data.size <= _SLICE:
        yield constant.real(data)
        return
    height = max(1, _SLICE * len(data) // data.size)
    scale, zero = quantization.spread(data.shape) if quantization else (1.0, 0.0)
    scale, zero = np.broadcast_to(scale, data.shape), np.broadcast_to(zero, data.shape)
    for start in range(0, len(data), height):
        rows = slice(start, start + height)
        yield (data[rows] - zero[rows]) * scale[rows]


def units(graph: Graph) -> list[Unit]:
    """`graph` is grouped. Layers of constants alone are folded into their readers."""
    fixed, values = constant_layers(graph), dict[Tensor, Array]()
    read_by_fixed = {tensor for layer in fixed for tensor in layer.operands}
    for layer in (each for each in graph.operations if each in fixed):
        if quantized_constant(layer) and layer.outputs[0] not in read_by_fixed:
            continue
        with contextlib.suppress(Unsupported):
            Evaluator().advance([layer], values)
    folded = {tensor: replace(tensor, constant=Constant(each)) for tensor, each in values.items()}
    folded |= {layer.outputs[0]: stored for layer in fixed if (stored := quantized_constant(layer))}
    found, computed = [], graph.producers()
    for layer in graph.operations:
        if layer in fixed or not any(map(dialect(graph).can_tap, layer.outputs)):
            continue
        operator, operands = plain(layer)
        given = {slot: folded.get(tensor, tensor) for slot, tensor in enumerate(operands) if tensor}
        constants = {slot: tensor for slot, tensor in given.items() if tensor.constant and not tensor.variable}
        learned = {slot: tensor for slot, tensor in constants.items() if tensor.is_float or tensor.quantization}
        data = [tensor for slot, tensor in given.items() if slot not in constants and tensor in computed]
        found.append(Unit(layer, operator, data, learned, [t for slot, t in constants.items() if slot not in learned]))
    return found
