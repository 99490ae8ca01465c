"""Dividing outlier channels just before a product rounds them, and multiplying its weights. ONNX only.

This works where `smoothing` can't, as beside a residual connection, but the tensor must be float up to there.
"""

from collections.abc import Iterator

import numpy as np

from layertap.dialects.quantized import weight_axes
from layertap.graph import Array
from layertap.quantization.anatomy import Group
from layertap.quantization.constants import true_values
from layertap.quantization.means.ranges import fitted
from layertap.quantization.means.smoothing import OUTLIER, channel_peaks, excess_of, has_twin
from layertap.quantization.means.weights import can_be_per_channel
from layertap.quantization.scheme import Edit, Scheme, Weights
from layertap.quantization.storage import FLOAT
from layertap.quantization.study import Study

#: A channel's factor is its data's peak to this power, over its weights' peak to the rest. At 0.5 they end up alike.
_SHARES = (0.3, 0.5, 0.75)
#: A channel that is nearly unused on this data counts as this share of the typical one.
_LEAST = 0.25


def only_for_products(group: Group) -> Scheme:
    """The group in float, and rounded only where a product reads it."""
    return Scheme(wide={group: FLOAT}, narrow_for_products={group: True})


def _row_peaks(weights: Array, shape: list[int]) -> Array:
    return np.asarray(np.abs(weights).max(tuple(axis for axis, size in enumerate(shape) if size == 1)))


def balancings(study: Study, scheme: Scheme, group: Group) -> Iterator[Edit]:
    anatomy, readers = study.anatomy, study.anatomy.product_readers(group)
    if anatomy.graph.format != "onnx" or group.is_frozen or group.interface or group.is_looked_up:
        return
    if len({tensor for _, tensor in readers}) != 1 or group in scheme.divisors or group in scheme.masked_below:
        return
    read = readers[0][1]
    peaks = channel_peaks(study, read)
    if peaks is None or excess_of(peaks).max() < OUTLIER:
        return
    shapes = {}
    for unit, _ in readers:
        weights = unit.learned.get(1)
        axes = weights and weight_axes(unit.operator, unit.layer.options, len(weights.shape))
        if not (weights and axes and axes[1] is not None and has_twin(anatomy, unit, 1)):
            return
        if weights.shape[axes[1]] != peaks.size or (peaks.shape[-1] == peaks.size) == unit.operator.startswith("Conv"):
            return
        shapes[unit] = [peaks.size if axis == axes[1] else 1 for axis in range(len(weights.shape))]
    rows = np.max([_row_peaks(true_values(anatomy, unit, 1), shape) for unit, shape in shapes.items()], axis=0)
    for share in _SHARES:
        data, weights_peaks = (np.maximum(excess_of(each), _LEAST) for each in (peaks, rows.reshape(peaks.shape)))
        factors = (data**share / weights_peaks ** (1 - share)).astype(np.float32)
        moved = Scheme(
            ranges={group: fitted(study, group, Scheme(divisors={group: factors}), tensors=[read])},
            weights={unit: Weights(per_channel=can_be_per_channel(unit)) for unit in shapes},
            gains=tuple(((unit, 1), factors.reshape(shape)) for unit, shape in shapes.items()),
            product_divisors={group: factors},
        )
        order = (
            f"Keep its output in float, and move a factor of up to {factors.max():.3g} into the weights that read it."
        )
        yield Edit("smoothing", only_for_products(group) | moved, order, group.entries)
