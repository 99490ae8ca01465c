"""ONNX Runtime's Attention, QAttention and MultiHeadAttention, which share their masks and their growing cache."""

from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call, Exact, Unknown, scalar
from layertap.reference.maths.attention import MASKED, Attention, hiding, join_heads, rotate, split_heads, within_reach
from layertap.reference.maths.chained import added, left_open, moved, multiplied
from layertap.reference.maths.functions import product
from layertap.reference.onnx.conventions import filled, microsoft, refuse, unwritten
from layertap.reference.onnx.quantized import real

#: The attributes that `_attention` reads off a layer.
_SETTINGS = ("scale", "unidirectional", "mask_filter_value")
#: Those that `_self_attention` reads as well.
_SELF_SETTINGS = (
    *_SETTINGS,
    *("num_heads", "qkv_hidden_sizes", "do_rotary", "rotary_embedding_dim", "past_present_share_buffer"),
)
_ROTARY_BASE = 10000.0


def _visible(mask: Array, batch: int, queries: int, keys: int) -> Array:
    """Which keys a mask of any of its forms leaves, as [batch, 1, queries, keys]."""
    if mask.ndim == 1:
        if len(mask) not in (batch, 2 * batch):
            raise Unknown("the reference has no attention mask of cumulative lengths")
        ends, starts = mask[:batch], mask[batch:] if len(mask) > batch else np.zeros(batch)
        mask = (np.arange(keys) < ends[:, None]) & (np.arange(keys) >= starts[:, None])
    if mask.ndim == 4:
        # A square for the longest text, of which this step uses a part.
        return mask[:, :, keys - queries : keys, :keys] > 0
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0


def _attention(
    q: Exact, k: Exact, v: Exact, mask: Array | None, bias: Array | None, past: int, call: Call
) -> Attention:
    options, (batch, _, queries, _), keys = call.layer.options, q.value.shape, k.value.shape[2]
    biases = [] if bias is None else [bias]
    if mask is not None:
        biases.append(hiding(_visible(mask, batch, queries, keys), options.get("mask_filter_value", MASKED)))
    if options.get("unidirectional") and queries > 1:
        if past + queries != keys:
            # Kernels align the first query with the first key, or the last with the last.
            raise Unknown(f"the reference has no unidirectional {call.layer.operator} across two texts")
        biases.append(hiding(within_reach(past + np.arange(queries)[None], keys, after=0)))
    return Attention(q, k, v, biases, options.get("scale") or None)


def _after(past: Array | None, new: Exact) -> Exact:
    return new if past is None else moved(lambda *parts: np.concatenate(parts, 2), Exact(past), new)


def _in_buffer(cache: Exact, size: int) -> Exact:
    """A cache at the start of a buffer of `size` tokens, whose rest may hold anything."""
    used = cache.value.shape[-2]
    padded = moved(lambda values: np.pad(values, [*[(0, 0)] * (values.ndim - 2), (0, size - used), (0, 0)]), cache)
    return left_open(padded, np.arange(size)[:, None] >= used)


def _rotated(x: Exact, first: int, features: int) -> Exact:
    """By the angles of GPT-NeoX, which the kernel works out in floats itself."""
    positions = first + np.arange(x.value.shape[2])[None, :, None]
    angles = positions * _ROTARY_BASE ** -(np.arange(0, features, 2) / features)
    y = rotate(x, np.cos(angles), np.sin(angles), interleaved=False)
    # An angle is at most its position, and its rounding moves a pair in proportion to the pair's length.
    lengths = np.abs(x.value) + np.abs(rotate(x, np.zeros_like(angles), np.ones_like(angles), False).value)
    return added(y, Exact(np.zeros_like(y.value), lambda: 8 * (1 + positions[:, None]) * lengths))


def _self_attention(
    projected: Exact, mask: Array | None, past: Array | None, bias: Array | None, used: Array | None, call: Call
) -> list[Exact]:
    """`projected` holds q, k and v side by side. `used` says how much of a shared buffer is the past."""
    options = call.layer.options
    ends = np.cumsum([0, *(options.get("qkv_hidden_sizes") or [projected.value.shape[-1] // 3] * 3)])

    def part(number: int) -> Exact:
        columns = moved(lambda values: values[..., ends[number] : ends[number + 1]], projected)
        return split_heads(columns, options["num_heads"])

    q, k, v = part(0), part(1), part(2)
    buffer = past if options.get("past_present_share_buffer") else None
    if buffer is not None:
        if used is None:
            raise Unknown(f"the reference has no {call.layer.operator} with a shared buffer and no past length")
        past = buffer[..., : scalar(used), :]
    length = 0 if past is None else past.shape[3]
    if options.get("do_rotary"):
        features = options.get("rotary_embedding_dim") or q.value.shape[-1]
        q, k = _rotated(q, length, features), _rotated(k, length, features)
    if past is not None:
        k, v = _after(past[0], k), _after(past[1], v)
    results = [join_heads(_attention(q, k, v, mask, bias, length, call).output())]
    if len(call.layer.outputs) > 1 and k.value.shape == v.value.shape:
        present = moved(lambda *parts: np.stack(parts), k, v)
        results.append(present if buffer is None else _in_buffer(present, buffer.shape[3]))
    return results


def _with_bias(x: Exact, bias: Array | None) -> Exact:
    return x if bias is None else added(x, Exact(bias))


@microsoft("Attention", reads=_SELF_SETTINGS)
def attention(x: Array, weights: Array, *optional: Any, call: Call) -> list[Exact]:
    bias, mask, past, attention_bias, used = filled(optional, 5)
    return _self_attention(
        _with_bias(multiplied(Exact(x), Exact(weights)), bias), mask, past, attention_bias, used, call
    )


@microsoft("QAttention", reads=_SELF_SETTINGS)
def quantized_attention(x: Array, weights: Array, bias: Array, *rest: Any, call: Call) -> list[Exact]:
    """Only the projection is in integers, where it is exact."""
    x_scale, weights_scale, mask, x_zero, weights_zero, past = filled(rest, 6)
    # No kernel gives it a meaning.
    refuse(call, do_rotary=call.layer.options.get("do_rotary"))
    projected = product(real(x, x_scale, x_zero) @ real(weights, weights_scale, weights_zero))
    return _self_attention(_with_bias(projected, bias), mask, past, None, None, call)


def _operands(query: Array, key: Any, value: Any, bias: Array | None, heads: int) -> list[Exact]:
    """q, k and v by head, from whichever way they are packed."""
    if query.ndim == 5:
        query, key, value = (query[:, :, :, slot].reshape(*query.shape[:2], -1) for slot in range(3))
    elif key is not None and key.ndim == 5:
        key, value = (key[:, :, :, slot].reshape(*key.shape[:2], -1) for slot in range(2))
    elif key is None or value is None:
        raise Unknown("the reference has no MultiHeadAttention without keys or values")
    width = query.shape[-1]
    biases: Any = [None] * 3 if bias is None else np.split(bias, [width, 2 * width])
    # Keys and values that come by head are a cache, and have had their bias.
    return [
        Exact(x) if x.ndim == 4 else split_heads(_with_bias(Exact(x), own), heads)
        for x, own in zip((query, key, value), biases, strict=True)
    ]


@microsoft("MultiHeadAttention", reads=_SETTINGS)
def multi_head_attention(*inputs: Any, num_heads: int, call: Call) -> list[Exact]:
    query, key, value, bias, mask, attention_bias, past_k, past_v, used, beams = filled(inputs, 10)
    q, k, v = _operands(query, key, value, bias, num_heads)
    size = None if used is None or past_k is None else past_k.shape[2]
    if size is not None:
        past_k, past_v = past_k[:, :, : scalar(used)], past_v[:, :, : scalar(used)]
    refuse(call, cache_indirection=beams is not None and beams.shape[1] > 1)
    k, v = _after(past_k, k), _after(past_v, v)
    layer = _attention(q, k, v, mask, attention_bias, 0 if past_k is None else past_k.shape[2], call)
    caches = [k, v] if size is None else [_in_buffer(k, size), _in_buffer(v, size)]
    if key is not None and key.ndim == 4:
        # The caller holds this cache already, and kernels needn't write it again.
        caches = [unwritten(cache.value, slot, call) for slot, cache in enumerate(caches, 1)]
    results = [join_heads(layer.output()), *caches]
    if len(call.layer.outputs) > 3:
        scores = layer.scores("biased")
        results.append(left_open(scores, np.isinf(scores.value)))
    return results
