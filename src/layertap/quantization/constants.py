"""A layer's weights, bias and other constants under a scheme, and the type that the layer computes in."""

from dataclasses import replace

import numpy as np

from layertap.dialects.quantized import AVERAGING, MOVING, is_product_operator, weight_axes
from layertap.graph import Array, Quantization, Tensor, limits
from layertap.quantization.anatomy import Anatomy
from layertap.quantization.pairing.pair import Point, comparable
from layertap.quantization.pairing.units import Unit, real_values
from layertap.quantization.scheme import Scheme, Weights
from layertap.quantization.storage import FLOAT, Storage, covering

#: Beside a float layer, a constant of up to this many values becomes float. A larger one would swell the file.
_SMALL = 4096
#: A bias may fill half of its type. The other half is for the products that are added to it.
_BIAS_ROOM = 0.5


def layer_bits(anatomy: Anatomy, scheme: Scheme, unit: Unit) -> int:
    """8, 16, or 32 for float: the widest of what it reads and writes."""
    is_product = is_product_operator(unit.operator)
    found = [scheme.storage(anatomy, tensor, is_product) for tensor in unit.data]
    found += [scheme.storage(anatomy, tensor) for tensor in unit.layer.outputs]
    widths = [each.bits for each in found if each.quantization or each == FLOAT]
    return max(8, *widths, scheme.weights.get(unit, Weights()).bits or 8)


def as_read(anatomy: Anatomy, scheme: Scheme, unit: Unit, tensor: Tensor) -> Storage:
    """How the layer needs one of its tensors. A TFLite kernel takes all in one type, and ONNX's take any."""
    own = scheme.storage(anatomy, tensor, is_product_operator(unit.operator) and tensor in unit.data)
    bits = layer_bits(anatomy, scheme, unit)
    if anatomy.graph.format == "onnx" or own.quantization is None or own.bits == bits:
        return own
    if bits == 32:
        return FLOAT
    group = anatomy.group_of[tensor]
    wide = scheme.wide.get(group)
    return wide if wide and wide.bits == 16 else sixteen_bits(anatomy, tensor, *own.ends)


def sixteen_bits(anatomy: Anatomy, tensor: Tensor, low: float, high: float) -> Storage:
    group = anatomy.group_of[tensor]
    if group.is_prescribed:
        return Storage("int16", Quantization(2.0**-15))
    dtype = "uint16" if anatomy.graph.format == "onnx" and tensor.dtype == "uint8" else "int16"
    return covering(low, high, dtype, anatomy.is_symmetric(dtype))


def true_values(anatomy: Anatomy, unit: Unit, slot: int) -> Array:
    """The twin's, if it has this constant, and otherwise the model's own."""
    match = anatomy.pair.twins.matches.get(unit) if anatomy.pair.twins else None
    has_twin = match and any(slot in each for each in comparable(Point(unit.layer.outputs[0], unit, match)).values())
    return np.asarray(real_values(match.chain[0].learned[slot] if match and has_twin else unit.learned[slot]))


def gain(scheme: Scheme, unit: Unit, slot: int) -> Array | None:
    found = [factors for place, factors in scheme.gains if place == (unit, slot)]
    return np.prod(np.broadcast_arrays(*found), axis=0) if found else None


def constants(anatomy: Anatomy, scheme: Scheme, unit: Unit) -> dict[int, Tensor]:
    """By slot. One that stays as it is comes as the unit's own tensor."""
    if not scheme.touches(anatomy, unit):
        return {slot: _as_computed(anatomy, unit, slot) for slot in unit.learned}
    rewritten = _Constants(anatomy, scheme, unit)
    found = {slot: rewritten.operand(slot) for slot in unit.learned if slot != unit.bias_slot}
    if unit.bias_slot in unit.learned and unit.bias_slot:
        found |= rewritten.with_bias(unit.bias_slot, found.get(1))
    return found


def _as_computed(anatomy: Anatomy, unit: Unit, slot: int) -> Tensor:
    """TFLite's kernels give a bias the scale of the products, whatever scale the file records for it."""
    tensor, weights = unit.learned[slot], unit.learned.get(1)
    if anatomy.graph.format != "tflite" or slot != unit.bias_slot or not (tensor.quantization and unit.data):
        return tensor
    step = anatomy.shipped(unit.data[-1]).step
    if not (step and weights and weights.quantization and weights.quantization.block is None):
        return tensor
    with np.errstate(over="ignore"):
        return replace(tensor, quantization=Quantization(np.nan_to_num(step * weights.quantization.scale)))


class _Constants:
    """Those of one layer that the scheme touches."""

    def __init__(self, anatomy: Anatomy, scheme: Scheme, unit: Unit) -> None:
        self._anatomy, self._scheme, self._unit = anatomy, scheme, unit
        self._bits, self._asked = layer_bits(anatomy, scheme, unit), scheme.weights.get(unit)
        self._is_tflite = anatomy.graph.format == "tflite"

    def _values(self, slot: int) -> Array:
        values = true_values(self._anatomy, self._unit, slot)
        if (limit := self._scheme.limits.get((self._unit, slot))) is not None:
            values = np.asarray(np.clip(values, -limit, limit))
        factors = gain(self._scheme, self._unit, slot)
        return values if factors is None else values * factors

    def _is_edited(self, slot: int) -> bool:
        place = self._unit, slot
        return bool(self._asked) or place in self._scheme.limits or gain(self._scheme, *place) is not None

    def operand(self, slot: int) -> Tensor:
        own = self._unit.learned[slot]
        storage = self._storage(slot, own)
        if storage == Storage.of(own) and not self._is_edited(slot):
            return own
        return storage.constant(own.name, self._values(slot))

    def _storage(self, slot: int, own: Tensor) -> Storage:
        unit, asked_bits = self._unit, self._asked and self._asked.bits
        if own.quantization is None or asked_bits == 32:
            return FLOAT if own.quantization or self._is_edited(slot) else Storage.of(own)
        if is_product_operator(unit.operator):
            return self._weights_storage(slot, own) if self._is_edited(slot) else Storage.of(own)
        if self._bits == 32 and np.prod(own.shape) <= _SMALL:
            return FLOAT
        output = unit.layer.outputs[0]
        if unit.operator in MOVING | AVERAGING and Storage.of(own) == self._anatomy.shipped(output) and self._bits < 32:
            return as_read(self._anatomy, self._scheme, unit, output)
        dtype = "int16" if self._bits == 16 and Storage.of(own).bits < 16 else own.dtype
        if dtype == own.dtype and not self._is_edited(slot):
            return Storage.of(own)
        values = self._values(slot)
        return covering(float(values.min()), float(values.max()), dtype, self._anatomy.is_symmetric(dtype))

    def _weights_storage(self, slot: int, own: Tensor, least_scale: Array | float = 0.0) -> Storage:
        assert own.quantization
        values, axes = self._values(slot), weight_axes(self._unit.operator, self._unit.layer.options, len(own.shape))
        dtype = f"int{self._asked.bits}" if self._asked and self._asked.bits else own.dtype
        by_channel = not own.quantization.per_tensor or bool(self._asked and self._asked.per_channel)
        axis = axes[0] if axes and slot == 1 and by_channel else None
        others = tuple(each for each in range(values.ndim) if each != axis)
        low, high = np.minimum(values.min(others), 0), np.maximum(values.max(others), 0)
        bottom, top = limits(dtype)
        is_signed = bottom < 0
        scale = np.maximum(-low, high) / top if is_signed else (high - low) / top
        scale = np.maximum(scale, least_scale if axis is not None else np.max(least_scale))
        # A channel of zeros takes any scale. The largest leaves its bias the most room.
        scale = np.where(scale > 0, scale, scale.max() or 1.0)
        return Storage(dtype, Quantization(scale, 0 if is_signed else np.rint(-low / scale), axis or 0))

    def with_bias(self, slot: int, weights: Tensor | None) -> dict[int, Tensor]:
        """The bias at the scale of the products, and coarser weights in the channels where it would overflow."""
        own, values = self._unit.learned[slot], self._values(slot)
        data = self._anatomy.before_conversions(self._unit.data[-1]) if self._unit.data else None
        if data is None or own.quantization is None or not (weights and weights.quantization):
            return {slot: FLOAT.constant(own.name, values)}
        step = as_read(self._anatomy, self._scheme, self._unit, data).step
        step = step if self._is_tflite else self._scheme.storage(self._anatomy, data, for_product=True).step
        if not step or (self._is_tflite and self._bits == 32) or weights.quantization.block:
            return {slot: FLOAT.constant(own.name, values)}
        is_widened = self._is_tflite and self._bits == 16 and self._anatomy.shipped(data).bits < 16
        dtype = "int64" if is_widened else own.dtype
        # Kernels for 16-bit activations keep their sums in 48 bits.
        least_scale = np.abs(values).ravel() / (step * _BIAS_ROOM * min(limits(dtype)[1], 2**47))
        found = {}
        if (least_scale > weights.quantization.scale).any():
            storage = self._weights_storage(1, weights, least_scale)
            found[1] = weights = storage.constant(weights.name, self._values(1))
        assert weights.quantization
        scales = Quantization(np.float32(step) * weights.quantization.scale, axis=max(0, values.ndim - 1))
        return found | {slot: Storage(dtype, scales).constant(own.name, values)}
