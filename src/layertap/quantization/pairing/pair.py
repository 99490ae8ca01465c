"""A quantized model with its twin, and the tensors that can be measured."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from layertap.dialects import constant_layers, dialect
from layertap.graph import Array, Graph, Layer, Tensor, ancestors
from layertap.inputs.arrays import convert, real
from layertap.quantization.pairing.dynamic import as_float_layers, with_scaled_lookups
from layertap.quantization.pairing.twins import Match, Twins
from layertap.quantization.pairing.units import Unit, units

Values = dict[Tensor, Array]
_NARROW_TYPES = ("float16", "bfloat16", "int8", "uint8", "int4", "uint4")


def is_narrow(graph: Graph) -> bool:
    """Whether any of it is quantized, or a short float."""
    return any(each.quantization or each.dtype in _NARROW_TYPES for each in graph.tensors())


@dataclass(frozen=True, eq=False)
class Point:
    """A tensor that is measured: a layer's output, or with no `unit`, a quantized or float16 input."""

    tensor: Tensor
    unit: Unit | None
    match: Match | None


class Pair:
    """A quantized model, its twin if there is one, and the tensors to measure."""

    def __init__(self, graph: Graph, twin: Graph | None, label: str) -> None:
        self.graph = with_scaled_lookups(dialect(graph).grouped(graph))
        self.units = as_float_layers(self.graph, units(self.graph))
        self.twins = Twins(self.graph, self.units, dialect(twin).grouped(twin), label) if twin else None
        if self.twins:
            self.units = self.twins.own
        self.with_constants = folding(self.graph)
        self.with_twins_constants = folding(self.twins.graph if self.twins else self.graph)
        #: ONNX moves integers about without their scale. Here they are with the scale that they came with.
        self.described: dict[Tensor, Tensor] = {}
        for unit in (each for each in self.units if len(each.data) == 1):
            source = self.described.get(unit.data[0], unit.data[0])
            for tensor in unit.layer.outputs:
                if source.quantization and not tensor.quantization and tensor.dtype == source.dtype:
                    self.described[tensor] = replace(tensor, quantization=source.quantization)
        matches = self.twins.matches if self.twins else {}
        self.points = [Point(tensor, None, None) for tensor in graph.inputs if self._is_rounded(tensor)] + [
            Point(tensor, unit, matches.get(unit))
            for unit in self.units
            for tensor in unit.layer.outputs
            if (tensor.is_float and "complex" not in tensor.dtype)
            or (tensor.quantization and tensor.quantization.per_tensor)
        ]

    def _is_rounded(self, given: Tensor) -> bool:
        """Whether an input holds the data less exactly than the twin's does."""
        is_narrowed = self.twins and given.dtype == "float16" and self.twins.tensors[given].dtype != "float16"
        return bool(given.quantization or is_narrowed)


def folding(graph: Graph) -> Callable[[list[Layer]], list[Layer]]:
    """A function that puts before some layers those of `graph` that compute constants for them."""
    fixed = {tensor: layer for layer in constant_layers(graph) for tensor in layer.outputs}
    order = {layer: position for position, layer in enumerate(graph.layers)}

    def with_constants(layers: list[Layer]) -> list[Layer]:
        needed = ancestors((t for layer in layers for t in layer.operands), fixed, lambda _: False)
        return [*(layer.copy() for layer in sorted(needed, key=order.__getitem__)), *layers]

    return with_constants


def comparable(point: Point) -> dict[str, list[int]]:
    """The slots of the weights and of the bias that have a twin of the same shape."""
    slots: dict[str, list[int]] = {"weights": [], "bias": []}
    if point.match and point.match.fused:
        return slots
    if point.unit and point.match and all(each.operator != "BatchNormalization" for each in point.match.chain):
        theirs = point.match.chain[0].learned
        for slot, tensor in point.unit.learned.items():
            if slot in theirs and theirs[slot].shape == tensor.shape:
                slots["bias" if slot == point.unit.bias_slot else "weights"].append(slot)
    return slots


def twin_inputs(pair: Pair, given: Mapping[str, Array]) -> dict[str, Array]:
    assert pair.twins
    names, theirs = pair.twins.inputs, pair.twins.graph.named_inputs()
    return {
        names[name]: convert(real(given[name], tensor), "The sample", theirs[names[name]])
        for name, tensor in pair.graph.named_inputs().items()
    }
