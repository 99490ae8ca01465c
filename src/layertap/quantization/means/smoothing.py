"""Moving the scale of outlier channels into weights: the layer before divides them, and those after multiply."""

from collections.abc import Iterator

import numpy as np

from layertap.dialects.quantized import weight_axes
from layertap.graph import Array, Tensor
from layertap.quantization.anatomy import Anatomy, Group
from layertap.quantization.means.ranges import fitted
from layertap.quantization.means.weights import can_be_per_channel
from layertap.quantization.pairing.pair import Point, comparable
from layertap.quantization.pairing.units import Unit
from layertap.quantization.scheme import Edit, Scheme, Slot, Weights
from layertap.quantization.study import Study

#: A channel is an outlier if its peak is this many times the typical channel's.
_OUTLIER = 4.0
#: The powers of a channel's excess that are moved. The weights have to bear what is moved.
_SHARES = (1.0, 0.5)
#: With a positive factor on a channel of their input, they give the same factor on that channel of their output.
_PROPORTIONAL = {
    *("RELU", "LEAKY_RELU", "MAX_POOL_2D", "AVERAGE_POOL_2D", "PAD", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
    *("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"),
}
_SUMS, _FACTORS = {"ADD", "SUB", "Add", "Sub"}, {"MUL", "Mul"}


def channel_peaks(study: Study, tensor: Tensor) -> Array | None:
    """Each channel's largest magnitude, in an array that broadcasts against the tensor."""
    theirs = study.anatomy.twin_of(tensor)
    if theirs not in study.recording.channel_ends or theirs is None:
        return None
    low, high = study.recording.channel_ends[theirs]
    return np.nan_to_num(np.maximum(-low, high)) if low.size > 1 else None


def excess_of(peaks: Array) -> Array:
    """Each channel's peak over the typical one, among those that are used."""
    return peaks / np.median(peaks[peaks > 0]) if peaks.any() else peaks


class _Reach:
    """All that must change with a factor on each channel of one group. Raises `LookupError` if something can't."""

    def __init__(self, anatomy: Anatomy, group: Group, shape: tuple[int, ...]) -> None:
        self._anatomy, self._shape, self._channels = anatomy, shape, max(shape)
        self.groups = [group]
        #: For each constant: the power of the factors that it takes, and the shape that they have for it.
        self.slots: list[tuple[Slot, int, tuple[int, ...]]] = []
        self._passed = set[Unit]()
        for each in self.groups:
            if each.interface or each.is_frozen or each.is_prescribed or each.is_looked_up:
                raise LookupError
            for tensor in each.tensors:
                self._visit(anatomy.maker[tensor], -1)
                for unit in anatomy.readers[tensor]:
                    self._visit(unit, 1)

    def _visit(self, unit: Unit, power: int) -> None:
        """`power` is -1 for the layer that makes the tensor, and 1 for one that reads it."""
        weights = unit.learned.get(1)
        axes = weights and weight_axes(unit.operator, unit.layer.options, len(weights.shape))
        if weights and axes and len(unit.data) == 1:
            self._scale_weights(unit, weights, axes[0] if power < 0 else axes[1], power)
        elif unit.operator in _FACTORS and len(unit.learned) == 1:
            self._scale_vectors(unit, power)
        elif unit.operator not in _PROPORTIONAL | _SUMS:
            raise LookupError
        elif unit not in self._passed:
            self._passed.add(unit)
            self._scale_vectors(unit, -1)
            joining = [self._anatomy.group_of[tensor] for tensor in (*unit.data, *unit.layer.outputs)]
            self.groups += [each for each in dict.fromkeys(joining) if each not in self.groups]
        if power < 0 and _is_bounded(self._anatomy, unit):
            raise LookupError

    def _scale_weights(self, unit: Unit, weights: Tensor, axis: int | None, power: int) -> None:
        is_last = self._shape[-1] == self._channels
        wants_last = unit.operator not in ("Conv", "ConvTranspose")
        if axis is None or weights.shape[axis] != self._channels or is_last != wants_last:
            raise LookupError
        along = tuple(self._channels if each == axis else 1 for each in range(len(weights.shape)))
        self.slots.append(((unit, 1), power, along))
        if power < 0 and unit.bias_slot and unit.bias_slot in unit.learned:
            self.slots.append(((unit, unit.bias_slot), power, (self._channels,)))

    def _scale_vectors(self, unit: Unit, power: int) -> None:
        for slot, constant in unit.learned.items():
            if not constant.shape or constant.shape != self._shape[-len(constant.shape) :]:
                raise LookupError
            self.slots.append(((unit, slot), power, constant.shape))
            if max(constant.shape) != self._channels:
                raise LookupError


def _is_bounded(anatomy: Anatomy, unit: Unit) -> bool:
    """Whether the layer ends in something like ReLU6, which would cut a scaled channel off elsewhere."""
    layers = anatomy.twins_layers(unit)
    fused = {layer.options.get("fused_activation_function", "NONE") for layer in (unit.layer, *layers)}
    return not layers or not fused | {layer.operator for layer in layers[1:]} <= {"NONE", "RELU", "Relu"}


def smoothings(study: Study, scheme: Scheme, group: Group) -> Iterator[Edit]:
    anatomy, peaks = study.anatomy, channel_peaks(study, group.entries[0])
    if peaks is None or excess_of(peaks).max() < _OUTLIER:
        return
    try:
        reach = _Reach(anatomy, group, peaks.shape)
    except LookupError:
        return
    found = [channel_peaks(study, tensor) for each in reach.groups for tensor in each.tensors]
    is_edited = any(each in scheme.divisors or each in scheme.masked_below for each in reach.groups)
    if is_edited or any(each is None or each.shape != peaks.shape for each in found):
        return
    if not all(_has_twin(anatomy, *slot) for slot, _, _ in reach.slots):
        return
    for share in _SHARES:
        factors = np.maximum(excess_of(peaks), 1).astype(np.float32) ** share
        divided = Scheme(
            gains=tuple((slot, factors.reshape(shape) ** power) for slot, power, shape in reach.slots),
            divisors=dict.fromkeys(reach.groups, factors),
            weights={unit: Weights(per_channel=can_be_per_channel(unit)) for (unit, _), _, _ in reach.slots},
        )
        ranges = Scheme(ranges={each: fitted(study, each, divided) for each in reach.groups})
        order = f"Divide its large channels by up to {factors.max():.3g}, and multiply the weights that read them."
        yield Edit("smoothing", divided | ranges, order, group.entries)


def _has_twin(anatomy: Anatomy, unit: Unit, slot: int) -> bool:
    assert anatomy.pair.twins
    slots = comparable(Point(unit.layer.outputs[0], unit, anatomy.pair.twins.matches.get(unit)))
    return slot in slots["weights"] + slots["bias"]
