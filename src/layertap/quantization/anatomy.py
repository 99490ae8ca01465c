"""What can be changed in a quantized model: groups of tensors that share a scale, and layers with constants."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from layertap.dialects.onnx_qdq import OUTPUT_SCALE, group_of
from layertap.dialects.quantized import AVERAGING, FIXED_RANGE, MOVING, is_product_operator, plain
from layertap.graph import Layer, Tensor
from layertap.quantization.pairing.pair import Pair
from layertap.quantization.pairing.units import Unit
from layertap.quantization.storage import Storage

_ACTIVATION_TYPES = ("int8", "uint8", "int16", "uint16")
#: Their quantized form has options or operands that the float one lacks.
_NOT_PLAIN = ("com.microsoft.QLinearWhere",)


@dataclass(eq=False)
class Group:
    """Tensors that must keep one scale, as on both sides of a reshape. Their values are rounded together."""

    tensors: list[Tensor]
    storage: Storage
    #: Those whose values are rounded as they are made. The others are moved from one of these.
    entries: list[Tensor]
    #: The model's own inputs and outputs among them. Those keep their type.
    interface: list[Tensor]
    #: Whether a layer that can't be rewritten reads or writes one.
    is_frozen: bool
    #: Whether the operator that makes one prescribes its range.
    is_prescribed: bool
    #: Whether all values come from a quantized constant, such as a table of embeddings.
    is_looked_up: bool


class Anatomy:
    def __init__(self, pair: Pair) -> None:
        self.pair, self.graph, self.units = pair, pair.graph, pair.units
        self.maker = {tensor: unit for unit in self.units for tensor in unit.layer.outputs}
        self.readers = defaultdict[Tensor, list[Unit]](list)
        for unit in self.units:
            for tensor in dict.fromkeys(unit.data):
                self.readers[tensor].append(unit)
        self.groups = [self._group(tensors) for tensors in self._tied()]
        self.group_of = {tensor: group for group in self.groups for tensor in group.tensors}

    def shipped(self, tensor: Tensor) -> Storage:
        return Storage.of(self.pair.described.get(tensor, tensor))

    def twin_of(self, tensor: Tensor) -> Tensor | None:
        """The twin's tensor, if it holds floats."""
        theirs = self.pair.twins.tensors.get(tensor) if self.pair.twins else None
        return theirs if theirs and theirs.dtype == "float32" else None

    def twins_layers(self, unit: Unit) -> list[Layer]:
        """The float layer, and those that the quantizer folded into it."""
        match = self.pair.twins.matches.get(unit) if self.pair.twins else None
        return [each.layer for each in match.chain] if match else []

    def before_conversions(self, tensor: Tensor) -> Tensor:
        """The quantized tensor that a float one was made from, if any."""
        maker = self.maker.get(tensor)
        if tensor not in self.group_of and maker and maker.converts and maker.data:
            return self.before_conversions(maker.data[0])
        return tensor

    def product_readers(self, group: Group) -> list[tuple[Unit, Tensor]]:
        """The convolutions and matrix products that read the group, each with what it reads."""
        reads = ((unit, tensor) for tensor in group.tensors for unit in self.readers[tensor])
        return [(unit, tensor) for unit, tensor in reads if is_product_operator(unit.operator)]

    def neighbours(self, group: Group) -> list[Unit]:
        """The layers that write or read it, in order."""
        found = {unit for tensor in group.tensors for unit in (self.maker.get(tensor), *self.readers[tensor]) if unit}
        return sorted(found, key=self._order.__getitem__)

    @functools.cached_property
    def _order(self) -> dict[Unit, int]:
        return {unit: position for position, unit in enumerate(self.units)}

    @functools.cached_property
    def _is_all_symmetric(self) -> bool:
        """Toolchains such as TensorRT take no zero point."""
        found = [group.storage.quantization for group in self.groups]
        return self.graph.format == "onnx" and not any(each and each.zero_point.any() for each in found)

    def is_symmetric(self, dtype: str) -> bool:
        """Whether activations of this type must have 0 in the middle."""
        return dtype == "int16" if self.graph.format == "tflite" else self._is_all_symmetric and dtype[0] != "u"

    def can_rewrite(self, unit: Unit) -> bool:
        """Whether the layer can be written again for other scales and types."""
        layer = unit.layer
        if layer.subgraphs or layer.intermediates or any(tensor.variable for tensor in layer.operands):
            return False
        if layer.format != "onnx":
            return not layer.operator.startswith("CUSTOM")
        if layer.operator in _NOT_PLAIN or layer.options.get("channels_last"):
            return False
        if unit.converts:
            return all(each.constant for each in layer.operands[1:])
        if group_of(layer) or layer.operator in OUTPUT_SCALE:
            return True
        holds_steps = any(self.shipped(each).quantization for each in unit.data)
        moves = unit.operator in MOVING and all(self.shipped(each).quantization for each in layer.outputs)
        return moves or not holds_steps

    def is_static(self, unit: Unit) -> bool:
        """Whether it is one layer with fixed scales. Any other can only be swapped for the twin's."""
        match = self.pair.twins.matches.get(unit) if self.pair.twins else None
        return plain(unit.layer)[0] == unit.operator and not (
            (unit.members and not group_of(unit.layer)) or (match and match.fused)
        )

    def can_be_float(self, unit: Unit) -> bool:
        if self.is_static(unit):
            return self.can_rewrite(unit)
        used = [tensor for tensor in unit.layer.outputs if self.readers[tensor] or tensor in self.graph.outputs]
        return bool(self.twins_layers(unit)) and used == unit.layer.outputs[:1]

    def _is_activation(self, tensor: Tensor) -> bool:
        own = self.shipped(tensor).quantization
        return bool(own and own.per_tensor and tensor.dtype in _ACTIVATION_TYPES)

    def _tied_inputs(self, unit: Unit, output: Tensor) -> list[Tensor]:
        if unit.operator not in MOVING | AVERAGING:
            return []
        return [each for each in unit.data if self.shipped(each) == self.shipped(output)]

    def _tied(self) -> list[list[Tensor]]:
        tensors = [each for each in (*self.graph.inputs, *self.maker) if self._is_activation(each)]
        order = {tensor: position for position, tensor in enumerate(tensors)}
        sets = {tensor: {tensor} for tensor in tensors}
        for tensor in tensors:
            for other in self._tied_inputs(self.maker[tensor], tensor) if tensor in self.maker else ():
                if other in sets and sets[other] is not sets[tensor]:
                    sets[other] |= sets[tensor]
                    sets.update(dict.fromkeys(sets[tensor], sets[other]))
        distinct = {id(each): each for each in sets.values()}
        return [sorted(each, key=order.__getitem__) for each in distinct.values()]

    def _group(self, tensors: list[Tensor]) -> Group:
        makers = [self.maker[tensor] for tensor in tensors if tensor in self.maker]
        readers = [unit for tensor in tensors for unit in self.readers[tensor]]
        ends = {*self.graph.inputs, *self.graph.outputs}
        entries = [tensor for tensor in tensors if self._is_rounded(tensor)]
        return Group(
            tensors,
            self.shipped(tensors[0]),
            entries,
            interface=[tensor for tensor in tensors if tensor in ends],
            is_frozen=not all(map(self.can_rewrite, (*makers, *readers))),
            is_prescribed=self.graph.format == "tflite" and any(unit.operator in FIXED_RANGE for unit in makers),
            is_looked_up=not entries,
        )

    def _is_rounded(self, tensor: Tensor) -> bool:
        unit = self.maker.get(tensor)
        if unit is None or unit.operator not in MOVING:
            return True
        moved = [each for each in unit.data if each.is_float or self.shipped(each).quantization]
        tables = [] if moved else list(unit.learned.values())
        return any(self.shipped(each) != self.shipped(tensor) for each in (*moved, *tables))
