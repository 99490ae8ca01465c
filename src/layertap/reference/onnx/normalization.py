"""Normalizations that ONNX Runtime's transformer optimizer fuses with the sums and look-ups before them."""

from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call, Exact, Unknown
from layertap.reference.maths.chained import added, moved, normalized, through
from layertap.reference.maths.functions import product, sigmoid
from layertap.reference.onnx.conventions import filled, microsoft, unwritten
from layertap.reference.onnx.quantized import real


def _sum_of(*terms: Array | None) -> Exact:
    return added(*(Exact(term) for term in terms if term is not None))


@microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_layer_normalization(
    x: Array, skip: Array, scale: Array, *optional: Any, epsilon: float = 1e-12, call: Call
) -> list[Exact]:
    centre = "Simplified" not in call.layer.operator
    shift, bias = filled(optional if centre else [None, *optional], 2)
    summed = _sum_of(x, skip, bias)
    # The mean and the inverse deviation exist for training, and inference kernels leave them unwritten.
    statistics = [unwritten(np.zeros((*x.shape[:-1], 1)), slot, call) for slot in (1, 2)]
    y = normalized(summed, (-1,), epsilon, scale, 0.0 if shift is None else shift, centre)
    return [y, *statistics, summed]


def _mask_index(mask: Array | None, batch: int, call: Call) -> Exact:
    """How many tokens each sentence has."""
    if mask is None or not call.layer.options.get("mask_index_type", 1):
        return unwritten(np.zeros(batch, np.int32), 1, call)
    ones = mask == 1
    count = ones.sum(1)
    # The definition says both "the position of the first 0" and "the number of words", which a gap sets apart.
    has_gap = count != np.cumprod(ones, 1).sum(1)
    return Exact(count, extra=np.where(has_gap, np.inf, 0.0) if has_gap.any() else None)


@microsoft("EmbedLayerNormalization", raw=True, reads=("mask_index_type",))
def embed_layer_normalization(*inputs: Any, epsilon: float = 1e-12, call: Call) -> list[Exact]:
    ids, segment_ids, words, positions, segments, scale, shift, mask, position_ids = filled(inputs, 9)
    rows = [words[ids], positions[np.arange(ids.shape[1]) if position_ids is None else position_ids]]
    if segment_ids is not None and segments is not None:
        rows.append(segments[segment_ids])
    summed = _sum_of(*(row.astype(np.float64) for row in rows))
    y = normalized(summed, (-1,), epsilon, scale.astype(np.float64), shift.astype(np.float64))
    return [y, _mask_index(mask, len(ids), call), summed]


@microsoft("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(*inputs: Any, epsilon: float = 1e-12, call: Call) -> list[Exact]:
    ids, segment_ids, words, positions, segments, scale, shift, mask, *quantization = filled(inputs, 18)

    def dequantized(stored: Array, slot: int) -> Array:
        return real(stored, quantization[slot], quantization[5 + slot])

    rows = [dequantized(words[ids], 0), dequantized(positions[: ids.shape[1]], 1)]
    if segment_ids is not None:
        rows.append(dequantized(segments[segment_ids], 2))
    y = normalized(added(*map(product, rows)), (-1,), epsilon, dequantized(scale, 3), dequantized(shift, 4))
    return [y, _mask_index(mask, len(ids), call)]


@microsoft("GroupNorm", "SkipGroupNorm")
def group_norm(
    x: Array,
    scale: Array,
    shift: Array,
    skip: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> list[Exact]:
    """An `activation` of 1 is SiLU."""
    if activation not in (0, 1) or (skip is not None and not channels_last):
        raise Unknown("the reference has no GroupNorm with this activation, or with a skip and channels first")
    summed = _sum_of(x, skip[:, None, None] if skip is not None and skip.ndim == 2 else skip, bias)
    last = summed if channels_last else moved(lambda values: np.moveaxis(values, 1, -1), summed)
    grouped = moved(lambda values: values.reshape(len(x), -1, groups, scale.size // groups), last)
    y = normalized(grouped, (1, 3), epsilon, scale.reshape(groups, -1), shift.reshape(groups, -1))
    y = moved(lambda values: np.moveaxis(values.reshape(last.value.shape), -1, -1 if channels_last else 1), y)
    return [through(y, lambda values: values * sigmoid(values)) if activation else y, summed]
