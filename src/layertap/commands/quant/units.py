"""A model's layers in the terms that float and quantized twins share."""

import contextlib
from dataclasses import dataclass, replace

from layertap.dialects import constant_layers, dialect
from layertap.dialects.quantized import CONVERSIONS, DATA_AND_BIAS, plain, quantized_constant
from layertap.graph import Array, Constant, Graph, Layer, Tensor
from layertap.reference import Evaluator, Unsupported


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

    @property
    def converts(self) -> bool:
        return self.operator in CONVERSIONS

    @property
    def bias_slot(self) -> int | None:
        return DATA_AND_BIAS.get(self.operator, (None, None))[1]


def real_values(constant: Tensor) -> Array:
    data = constant.data
    assert data is not None
    return constant.real(data)


def units(graph: Graph) -> list[Unit]:
    """`graph` is grouped. Layers of constants alone are folded into their readers."""
    fixed, values = constant_layers(graph), dict[Tensor, Array]()
    for layer in (each for each in graph.operations if each in fixed):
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
