"""ONNX's dynamic and weight-only quantization, read as the float layers that it stands for.

`quantize_dynamic` writes a product as DynamicQuantizeLinear, MatMulInteger or ConvInteger, a Cast, and a Mul by the
product of both scales. ONNX Runtime's optimizer joins some of those into operators of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from layertap.dialects.onnx_qdq import DEQUANTIZE
from layertap.graph import Constant, Graph, Layer, Tensor
from layertap.quantization.pairing import low_bit
from layertap.quantization.pairing.units import Unit, real_values

#: The quantizer lets these work on the integers.
_MOVES = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_INTEGER_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


@dataclass(frozen=True)
class _Integers:
    """An operand, with the tensors that say what it means."""

    stored: Tensor
    scale: Tensor
    zero: Tensor | None
    axis: int = -1

    @property
    def is_fixed(self) -> bool:
        return bool(self.scale.constant and (self.zero is None or self.zero.constant))


@dataclass(frozen=True)
class _Reading:
    """A float operator, and its operands in that operator's order."""

    operator: str
    operands: Sequence[_Integers | Tensor | None]
    dynamic: bool = True
    #: The layers that turn an integer result into the float one, which the last of them gives.
    scaling: Sequence[Layer] = ()


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.producers, self.users = graph.producers(), graph.consumers()

    def read(self, layer: Layer) -> _Reading | None:
        """None for a layer that needs no translating, or that is written in some way that is not known."""
        inputs = [*layer.inputs, *[None] * 18]

        def integers(stored: int, scale: int, zero: int) -> _Integers | None:
            values, step = inputs[stored], inputs[scale]
            return _Integers(values, step, inputs[zero]) if values and step else None

        match layer.operator.removeprefix("com.microsoft."):
            case "MatMulInteger" | "ConvInteger":
                return self._integer_product(layer)
            case "DynamicQuantizeMatMul":
                return _Reading("MatMul", [inputs[0], integers(1, 2, 3), inputs[4]])
            case "MatMulIntegerToFloat":
                return _Reading("MatMul", [integers(0, 2, 4), integers(1, 3, 5), inputs[6]])
            case "QAttention":
                operands = [integers(0, 3, 6), integers(1, 4, 7), inputs[2], inputs[5], inputs[8]]
                return _Reading("com.microsoft.Attention", operands)
            case "QEmbedLayerNormalization":
                tables = [integers(slot, slot + 6, slot + 11) for slot in range(2, 7)]
                return _Reading("com.microsoft.EmbedLayerNormalization", [*inputs[:2], *tables, inputs[7]], False)
            case "DynamicQuantizeLSTM":
                return _recurrent(layer)
            case "MatMulNBits" if weights := low_bit.n_bit_weights(layer):
                return _Reading("MatMul", [inputs[0], weights, inputs[5]], layer.options.get("accuracy_level") == 4)
            case "GatherBlockQuantized" if table := low_bit.block_table(layer):
                return _Reading("Gather", [table, inputs[1]], False)
            case "Gather" if _looks_up_integers(layer) and layer.outputs[0].quantization:
                table = replace(layer.operands[0], quantization=layer.outputs[0].quantization)
                return _Reading("Gather", [table, inputs[1]], False)
        return None

    def _integer_product(self, product: Layer) -> _Reading | None:
        cast = self._only_reader(product, "Cast")
        rescale = cast and self._only_reader(cast, "Mul")
        if not (cast and rescale):
            return None
        factor = rescale.operands[1] if rescale.operands[0] is cast.outputs[0] else rescale.operands[0]
        both = self.producers.get(factor)
        if both is None or both.operator != "Mul":
            return None
        left, right = product.operands[:2]
        left_zero, right_zero = [*product.inputs[2:], None, None][:2]
        left_scale, right_scale = both.operands
        if right_scale in self.origin(left)[0].outputs:
            left_scale, right_scale = right_scale, left_scale
        operator = _INTEGER_PRODUCTS[product.operator]
        operands = [
            _Integers(left, left_scale, left_zero, -2),
            _Integers(right, right_scale, right_zero, 0 if operator == "Conv" else -1),
        ]
        return _Reading(operator, operands, scaling=[both, cast, rescale])

    def _only_reader(self, layer: Layer, operator: str) -> Layer | None:
        readers = self.users[layer.outputs[0]]
        return readers[0] if len(readers) == 1 and readers[0].operator == operator else None

    def origin(self, stored: Tensor) -> tuple[Layer, list[Layer]]:
        """The layer that made these integers, and those that have moved them since."""
        nowhere = Layer("", [], [])
        layer, moves = self.producers.get(stored, nowhere), []
        while layer.operator in _MOVES:
            moves.append(layer)
            layer = self.producers.get(layer.operands[0], nowhere)
        return layer, moves


def _recurrent(layer: Layer) -> _Reading | None:
    stored = [tensor for tensor in (*layer.inputs[1:3], *layer.inputs[8:12]) if tensor and tensor.constant]
    if len(stored) < 6:
        return None
    weights = low_bit.recurrent_weights(stored[0], stored[2], stored[3])
    recurrence = low_bit.recurrent_weights(stored[1], stored[4], stored[5])
    return _Reading("LSTM", [layer.inputs[0], weights, recurrence, *layer.inputs[3:8]])


def _looks_up_integers(layer: Layer) -> bool:
    if layer.operator != "Gather":
        return False
    table = layer.operands[0]
    return table.constant is not None and table.dtype in ("int8", "uint8") and table.dtype == layer.outputs[0].dtype


def with_scaled_lookups(graph: Graph) -> Graph:
    """The graph with a scale on what each Gather takes from an 8-bit table. The file gives it only where it is used."""
    if graph.format != "onnx" or any(tensor.quantization for tensor in graph.producers()):
        return graph
    reader, scaled = _Reader(graph), dict[Tensor, Tensor]()
    for layer in graph.operations:
        operands: Sequence[_Integers | Tensor | None] = []
        if layer.operator in DEQUANTIZE:
            operands = [_Integers(layer.operands[0], layer.operands[1], [*layer.inputs, None][2])]
        elif "Integer" in layer.operator and (reading := reader.read(layer)):
            operands = reading.operands
        for operand in operands:
            if isinstance(operand, _Integers) and operand.is_fixed and low_bit.values_of(operand.scale).size == 1:
                lookup, _ = reader.origin(operand.stored)
                if _looks_up_integers(lookup):
                    scaled[lookup.outputs[0]] = low_bit.described(lookup.outputs[0], operand.scale, operand.zero, 0)
    if not scaled:
        return graph
    graph = graph.copy()
    graph.replace_uses(scaled)
    for layer in graph.layers:
        layer.outputs = [scaled.get(tensor, tensor) for tensor in layer.outputs]
    return graph


def as_float_layers(graph: Graph, found: list[Unit]) -> list[Unit]:
    """`found`, with one unit for each quantized product, and none for the arithmetic of its scales."""
    if graph.format != "onnx":
        return found
    reader, translated, absorbed = _Reader(graph), dict[Unit, Unit](), set[Layer]()
    for unit in found:
        reading = reader.read(unit.layer) or _moved_and_restored(reader, unit.layer)
        if reading and (translation := _translated(reader, unit.layer, reading)):
            translated[unit] = translation
            absorbed.update(set(translation.members) - {unit.layer})
    return [translated.get(unit, unit) for unit in found if unit.layer not in absorbed]


def _moved_and_restored(reader: _Reader, layer: Layer) -> _Reading | None:
    """The quantizer transposes a tensor's integers, if some product has them already, and dequantizes the result."""
    if layer.operator in DEQUANTIZE and reader.origin(layer.operands[0])[0].operator == "DynamicQuantizeLinear":
        return _Reading("Identity", [_Integers(layer.operands[0], layer.operands[1], None)])
    return None


def _translated(reader: _Reader, layer: Layer, reading: _Reading) -> Unit | None:
    operands: list[Tensor | None] = []
    members: list[Layer] = []
    is_moved = False
    for operand in reading.operands:
        if not isinstance(operand, _Integers):
            operands.append(operand)
            continue
        origin, moves = reader.origin(operand.stored)
        if origin.operator == "DynamicQuantizeLinear":
            operands.append(origin.operands[0])
            members += [origin, *reversed(moves)]
            is_moved = is_moved or bool(moves)
        elif not operand.is_fixed:
            return None
        elif operand.stored.constant:
            operands.append(low_bit.described(operand.stored, operand.scale, operand.zero, operand.axis))
        else:
            operands.append(operand.stored)
    given = {slot: tensor for slot, tensor in enumerate(operands) if tensor}
    constants = {slot: tensor for slot, tensor in given.items() if tensor.constant}
    learned = {slot: tensor for slot, tensor in constants.items() if tensor.is_float or tensor.quantization}
    # A product of a tensor that is quantized already has nothing to round.
    rounds_data = bool(members) or not any(isinstance(operand, _Integers) for operand in reading.operands[:1])
    return Unit(
        layer.copy(outputs=list(reading.scaling[-1].outputs)) if reading.scaling else layer,
        # With a Transpose inside, it stands for several of the twin's layers, as a fused layer does.
        f"Transposed{reading.operator}" if is_moved else reading.operator,
        [tensor for slot, tensor in given.items() if slot not in constants],
        learned,
        [tensor for slot, tensor in constants.items() if slot not in learned],
        dynamic=reading.dynamic and rounds_data,
        members=[*dict.fromkeys(members), layer, *reading.scaling],
        operands=[] if is_moved else operands,
    )


def in_float(unit: Unit) -> list[Layer]:
    """Layers that compute a dynamic unit from its own weights, without rounding its data."""
    inputs = [
        Tensor(tensor.name, tensor.shape, "float64", constant=Constant(real_values(tensor)))
        if tensor and tensor.constant and tensor.quantization
        else tensor
        for tensor in unit.operands
    ]
    while inputs[-1] is None:
        inputs.pop()
    options = {} if unit.operator == "MatMul" else unit.layer.options
    layer = unit.layer.copy(operator=unit.operator, inputs=inputs, options=options, source=None)
    if unit.operator != "MatMul" or len(inputs) == 2:
        return [layer]
    product = replace(layer.outputs[0], dtype="float64")
    with_bias = layer.copy(operator="Add", inputs=[product, inputs[2]], version=14)
    return [layer.copy(inputs=inputs[:2], outputs=[product]), with_bias]


def other_readings(unit: Unit, readers: Sequence[Unit]) -> list[Unit]:
    """What else the twin may have in a product's place.

    The quantizer splits a Gemm into a MatMul and an Add, with the weights transposed if need be, and it adds a
    convolution's bias in a layer of its own. `readers` are all that read the product's result.
    """
    weights, result = unit.learned.get(1), unit.layer.outputs[0]
    if unit.operator not in ("MatMul", "Conv") or weights is None or not result.is_float:
        return []
    biased = []
    if len(readers) == 1 and is_bias_add(readers[0]) and 2 not in unit.learned:
        biased = [_with_bias(unit, readers[0])]
    if unit.operator == "Conv":
        return biased if unit.members else []
    if len(weights.shape) != 2:
        return []
    return [
        replace(reading, operator="Gemm", learned=reading.learned | {1: matrix})
        for reading in (unit, *biased)
        for matrix in (weights, low_bit.transposed(weights))
    ]


def is_bias_add(unit: Unit) -> bool:
    return unit.operator == "Add" and len(unit.data) == len(unit.learned) == 1


def _with_bias(product: Unit, add: Unit) -> Unit:
    (bias,) = add.learned.values()
    if product.operator == "Conv":
        flat = low_bit.values_of(bias).ravel()
        bias = replace(bias, shape=flat.shape, constant=Constant(flat), dynamic_axes=(), rank_known=True, source=None)
    return replace(
        product,
        layer=product.layer.copy(outputs=list(add.layer.outputs)),
        learned=product.learned | {2: bias},
        members=[*(product.members or [product.layer]), add.layer],
        operands=[],
    )
