"""Rewriting ONNX. A changed layer becomes a float operator between DequantizeLinear and QuantizeLinear nodes."""

from dataclasses import replace

import numpy as np

from layertap.dialects.onnx_qdq import DEQUANTIZE, QUANTIZE, group_of
from layertap.dialects.quantized import is_product_operator, plain
from layertap.graph import Array, Constant, Layer, Tensor, numpy_type
from layertap.quantization.anatomy import Anatomy
from layertap.quantization.constants import constants
from layertap.quantization.pairing.units import Unit
from layertap.quantization.rewriting.base import Rewriter
from layertap.quantization.scheme import Scheme
from layertap.quantization.storage import FLOAT, Storage

#: The standard's conversions take a scale for each channel, and 16 bits, from these opsets. ONNX Runtime's always do.
_PER_CHANNEL_OPSET, _16_BIT_OPSET = 13, 21
#: Options that only an integer operator has.
_INTEGER_OPTIONS = ("channels_last", "opset")


class OnnxRewriter(Rewriter):
    def __init__(self, anatomy: Anatomy, scheme: Scheme) -> None:
        super().__init__(anatomy, scheme)
        self._opset = max((layer.version for layer in self.file.operations if "." not in layer.operator), default=13)
        self._in_file = {id(tensor.constant): tensor for tensor in self.file.tensors() if tensor.constant}
        self._settings: dict[str, list[Tensor]] = {}
        self._dequantized: dict[str, Tensor] = {}

    def convert(self, source: Tensor, target: Tensor) -> None:
        if source.quantization and target.quantization:
            source = self._as_float(source)
        stored = source if source.quantization else target
        assert stored.quantization
        by_channel = not stored.quantization.per_tensor
        needs = _16_BIT_OPSET if stored.dtype.endswith("int16") else _PER_CHANNEL_OPSET if by_channel else 0
        is_standard = self._opset >= needs
        standard, runtimes_own = DEQUANTIZE if stored is source else QUANTIZE
        options = {"axis": stored.quantization.axis} if by_channel else {}
        if stored.quantization.block:
            options["block_size"] = max(stored.quantization.block)
        operands = [self._in_file.get(id(source.constant), source), *self._scale_and_zero(stored)]
        self.layers.append(
            Layer(
                standard if is_standard else runtimes_own,
                list(operands),
                [target],
                options,
                name=self.fresh(f"{target.name}_node"),
                version=self._opset if is_standard else 1,
                format="onnx",
            )
        )

    def _scale_and_zero(self, stored: Tensor) -> list[Tensor]:
        def setting(kind: str, values: Array, dtype: str) -> Tensor:
            values = np.array(values.reshape(()) if values.size == 1 else values, numpy_type(dtype))
            return Tensor(self.fresh(f"{stored.name}_{kind}"), values.shape, dtype, constant=Constant(values))

        assert stored.quantization
        if stored.name not in self._settings:
            scale, zero = stored.quantization.scale, stored.quantization.zero_point
            self._settings[stored.name] = [setting("s", scale, "float32"), setting("z", zero, stored.dtype)]
        return self._settings[stored.name]

    def _as_float(self, tensor: Tensor) -> Tensor:
        if tensor.quantization is None:
            return tensor
        if tensor.name not in self._dequantized:
            self._dequantized[tensor.name] = FLOAT.holding(tensor, self.fresh(f"{tensor.name}_f"))
            self.convert(tensor, self._dequantized[tensor.name])
        return self._dequantized[tensor.name]

    def _data(self, unit: Unit, tensor: Tensor, described: Tensor) -> Tensor:
        """`described` has the scale that the layer gave it, where the tensor has none of its own."""
        if tensor not in self.anatomy.group_of:
            now = self.now(tensor)
            return self._as_float(described) if described.quantization else now
        now = self.result(tensor)
        wanted = self.scheme.storage(self.anatomy, tensor, is_product_operator(unit.operator))
        return self._as_float(now if Storage.of(now) == wanted else self.converted(now, wanted))

    def rebuild(self, unit: Unit) -> None:
        fixed, inputs = constants(self.anatomy, self.scheme, unit), plain(unit.layer)[1]
        for slot, (tensor, described) in enumerate(zip(inputs, plain(unit.layer, copies=True)[1], strict=True)):
            if slot in fixed and (fixed[slot] is not unit.learned[slot] or fixed[slot].quantization):
                is_in_file = id(fixed[slot].constant) in self._in_file
                inputs[slot] = self._as_float(fixed[slot] if is_in_file else self.own_constant(fixed[slot]))
            elif tensor and described and slot not in fixed:
                inputs[slot] = self._data(unit, tensor, described)
        core, outputs = self._float_layer(unit), unit.layer.outputs
        storages = [self.scheme.storage(self.anatomy, tensor) for tensor in outputs]
        floats = [
            FLOAT.holding(tensor, self._float_name(unit, tensor)) if tensor in self.anatomy.group_of else tensor
            for tensor in outputs
        ]
        self.layers.append(core.copy(inputs=inputs, outputs=list(floats)))
        floats[0] = self._activated(unit, floats[0]) if outputs[0] in self.anatomy.group_of else floats[0]
        for tensor, computed, storage in zip(outputs, floats, storages, strict=True):
            if storage.quantization:
                self.convert(computed, self.result(tensor))
            else:
                self.current[tensor] = computed

    def result(self, tensor: Tensor) -> Tensor:
        return self.current[tensor] if tensor in self.current else super().result(tensor)

    def _float_layer(self, unit: Unit) -> Layer:
        layer = unit.layer
        if group := group_of(layer):
            return group.core
        if layer.operator == unit.operator:
            return layer
        options = {name: value for name, value in layer.options.items() if name not in _INTEGER_OPTIONS}
        return Layer(unit.operator, [], [], options, layer.name, layer.index, version=self._opset, format="onnx")

    def _float_name(self, unit: Unit, tensor: Tensor) -> str:
        group = group_of(unit.layer)
        return group.core.outputs[0].name if group else self.fresh(f"{tensor.name}_real")

    def _activated(self, unit: Unit, computed: Tensor) -> Tensor:
        """Quantizers leave a Relu's or Clip's work to the output's range, and another range may not do that."""
        group, output = group_of(unit.layer), unit.layer.outputs[0]
        own = list(group.tail[:-1]) if group else []
        is_as_shipped = self.scheme.storage(self.anatomy, output) == self.anatomy.shipped(output)
        folded = [] if is_as_shipped else self.anatomy.twins_layers(unit)[1:]
        for layer in own or [each for each in folded if each.operator in ("Relu", "Clip")]:
            result = replace(computed, name=self.fresh(f"{computed.name}_{layer.operator}"))
            ends = layer.inputs[1:] if own else [each and self._twins_constant(each) for each in layer.inputs[1:]]
            name = layer.name if own else self.fresh(f"{result.name}_node")
            self.layers.append(layer.copy(inputs=[computed, *ends], outputs=[result], name=name, index=None))
            computed = result
        return computed

    def _twins_constant(self, tensor: Tensor) -> Tensor:
        assert tensor.data is not None
        return FLOAT.constant(self.fresh(tensor.name), tensor.data)
