"""Rewriting TFLite, where a kernel takes all its tensors in one type, and scales belong to tensors."""

from typing import Any

from layertap.dialects import dialect
from layertap.dialects.quantized import is_product_operator
from layertap.graph import Layer, Tensor
from layertap.quantization.anatomy import Anatomy
from layertap.quantization.constants import as_read, constants, layer_bits
from layertap.quantization.pairing.units import Unit
from layertap.quantization.rewriting.base import Rewriter
from layertap.quantization.scheme import Scheme
from layertap.quantization.storage import FLOAT, Storage

_ACTIVATION = "fused_activation_function"
_FUSABLE = {"RELU": "RELU", "RELU6": "RELU6", "RELU_N1_TO_1": "RELU_N1_TO_1"}
#: The versions from which a dense layer takes a scale for each channel, and DEQUANTIZE does.
_PER_CHANNEL_VERSIONS = {"FULLY_CONNECTED": 12, "DEQUANTIZE": 5}


class TFLiteRewriter(Rewriter):
    def __init__(self, anatomy: Anatomy, scheme: Scheme) -> None:
        super().__init__(anatomy, scheme)
        self._converted: dict[tuple[Tensor, str], Tensor] = {}

    def convert(self, source: Tensor, target: Tensor) -> None:
        operator = "QUANTIZE" if target.quantization else "DEQUANTIZE"
        layer = dialect(self.file).make(operator, [source], self.fresh(f"{operator}:{target.name}"))
        is_short = source.dtype == "int16" and not target.quantization
        self._add(layer.copy(outputs=[target], version=3 if is_short else 2))

    def _add(self, layer: Layer) -> None:
        scaled = (each.quantization for each in layer.operands[:2] if each.constant)
        if any(each and not each.per_tensor for each in scaled):
            layer.version = max(layer.version, _PER_CHANNEL_VERSIONS.get(layer.operator, 1))
        self.layers.append(layer)

    def _as(self, tensor: Tensor, storage: Storage) -> Tensor:
        if Storage.of(tensor) == storage:
            return tensor
        if (tensor, storage.dtype) not in self._converted:
            self._converted[tensor, storage.dtype] = self.converted(tensor, storage)
        return self._converted[tensor, storage.dtype]

    def rebuild(self, unit: Unit) -> None:
        anatomy, scheme, layer = self.anatomy, self.scheme, unit.layer.copy()
        fixed = constants(anatomy, scheme, unit)
        for slot, tensor in enumerate(unit.layer.inputs):
            if slot in fixed:
                layer.inputs[slot] = self._constant(unit, slot, fixed[slot])
            elif tensor and tensor in unit.data:
                layer.inputs[slot] = self._as(self.now(tensor), as_read(anatomy, scheme, unit, tensor))
        layer.options |= self._options(unit)
        conversions = []
        for slot, tensor in enumerate(unit.layer.outputs):
            layer.outputs[slot] = kept = self.result(tensor)
            if (computed := as_read(anatomy, scheme, unit, tensor)) != Storage.of(kept):
                layer.outputs[slot] = computed.holding(kept, self.fresh(f"{kept.name}_{computed.dtype}"))
                conversions.append((layer.outputs[slot], kept))
        self._add(layer)
        for source, target in conversions:
            self.convert(source, target)

    def _constant(self, unit: Unit, slot: int, tensor: Tensor) -> Tensor | None:
        read, is_unchanged = unit.layer.inputs[slot], tensor is unit.learned[slot]
        assert read
        if is_unchanged and read.is_float:
            return read
        stored = read if is_unchanged else self.own_constant(tensor)
        # A product of float data with quantized weights is a dynamic-range kernel, and stays one.
        is_dynamic = is_product_operator(unit.operator) and not read.is_float and unit.layer.outputs[0].is_float
        is_float = layer_bits(self.anatomy, self.scheme, unit) == 32
        return self._as(stored, FLOAT) if is_float and not is_dynamic else stored

    def _options(self, unit: Unit) -> dict[str, Any]:
        """Old converters leave an activation's work to the output's range, and another range won't do that."""
        own, changes = unit.layer.options, dict[str, Any]()
        if own.get(_ACTIVATION) == "NONE":
            for layer in self.anatomy.twins_layers(unit):
                if (function := _FUSABLE.get(layer.operator, layer.options.get(_ACTIVATION, "NONE"))) != "NONE":
                    changes[_ACTIVATION] = function
        if layer_bits(self.anatomy, self.scheme, unit) > self.anatomy.shipped(unit.layer.outputs[0]).bits:
            unset = {"pot_scale_int16": False, "quantized_bias_type": "float32"}
            changes |= {name: value for name, value in unset.items() if name in own}
        return changes
