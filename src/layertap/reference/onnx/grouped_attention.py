"""ONNX Runtime's GroupQueryAttention, whose cache holds another number of tokens for each text of a batch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call, Exact, Unknown, scalar
from layertap.reference.maths.attention import Attention, Stage, hiding, join_heads, rotate, split_heads, within_reach
from layertap.reference.maths.chained import left_open, moved, normalized
from layertap.reference.onnx.conventions import filled, microsoft, refuse
from layertap.reference.sizes import require

_QK_STAGES: tuple[Stage, ...] = ("biased", "biased", "weights")
_NORMS = ("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")
#: These matter only to a quantized cache, which has scales.
_QUANTIZED_CACHE = ("kv_cache_bit_width", "k_quant_type", "v_quant_type")


@dataclass
class _Lengths:
    """For each text, how many tokens its cache holds before and after this step."""

    before: Array
    after: Array
    #: How many tokens the new cache has room for.
    room: int

    def cache(self, past: Array | None, new: Exact) -> Exact:
        """The past and then the new tokens. What follows them may hold anything."""
        batch, heads, _, features = new.value.shape
        require([batch, heads, self.room, features])

        def join(old: Array, fresh: Array) -> Array:
            joined = np.zeros((batch, heads, self.room, features))
            for text, (start, end) in enumerate(zip(self.before, self.after, strict=True)):
                joined[text, :, :start] = old[text, :, :start]
                joined[text, :, start:end] = fresh[text, :, : end - start]
            return joined

        result = moved(join, Exact(new.value[:, :, :0] if past is None else past.astype(np.float64)), new)
        return left_open(result, np.arange(self.room)[:, None] >= self.after.reshape(-1, 1, 1, 1))


def _heads(query: Array, key: Any, value: Any, heads: int, kv_heads: int) -> list[Exact]:
    if key is None:
        features = query.shape[-1] // (heads + 2 * kv_heads)
        query, key, value = np.split(query, [heads * features, (heads + kv_heads) * features], -1)
    pairs = (query, heads), (key, kv_heads), (value, kv_heads)
    return [split_heads(Exact(x.astype(np.float64)), count) for x, count in pairs]


def _normalized(x: Exact, weights: Array | None, name: str, call: Call) -> Exact:
    if weights is None:
        return x
    epsilon = call.layer.options.get(name, call.layer.options.get("qk_norm_epsilon", 1e-6))
    return normalized(x, (-1,), epsilon, weights.astype(np.float64), centre=False)


def _with_keys(x: Array, count: int) -> Array:
    """Cut or padded along its last axis."""
    return np.pad(x[..., :count], [*[(0, 0)] * (x.ndim - 1), (0, max(0, count - x.shape[-1]))])


@microsoft("GroupQueryAttention", raw=True, reads=(*_NORMS, *_QUANTIZED_CACHE))
def group_query_attention(
    *inputs: Any,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    call: Call,
) -> list[Exact]:
    """It takes stored values, so that of its long tables of angles only the rows in use are widened."""
    query, key, value, past_k, past_v, last_positions, longest, cos, sin, position_ids = filled(inputs, 10)
    bias, sinks, k_scale, v_scale, q_norm, k_norm, real_tokens = filled(inputs[10:], 7)
    refuse(call, k_scale=k_scale, v_scale=v_scale, sliding_window_cache=sliding_window_cache)
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    q, k = _normalized(q, q_norm, "q_norm_epsilon", call), _normalized(k, k_norm, "k_norm_epsilon", call)
    queries, after = q.value.shape[2], last_positions.reshape(-1).astype(np.int64) + 1
    # A layer that shares another's cache brings no keys of its own.
    shares_cache = k.value.shape[2] == 0
    if not shares_cache and k.value.shape[2] != queries:
        raise Unknown("the reference has no GroupQueryAttention with other numbers of keys than of queries")
    first = after - (np.minimum(queries, after) if real_tokens is None else real_tokens.reshape(-1))
    room = max(scalar(longest), 0 if past_k is None else past_k.shape[2])
    lengths, positions = _Lengths(after if shares_cache else first, after, room), first[:, None] + np.arange(queries)
    is_padding = positions >= after[:, None]
    if do_rotary:
        turns = np.where(is_padding, np.minimum(positions, len(cos) - 1), positions)
        if position_ids is not None:
            is_prompt = queries == scalar(longest) and real_tokens is None
            turns = scalar(position_ids) + np.arange(queries)[None] if is_prompt else position_ids
        angles = cos[turns].astype(np.float64), sin[turns].astype(np.float64)
        q = rotate(q, *angles, bool(rotary_interleaved))
        k = k if shares_cache else rotate(k, *angles, bool(rotary_interleaved))
    caches = lengths.cache(past_k, k), lengths.cache(past_v, v)
    keys = int(after.max(initial=0))
    # The window counts the token itself. Padded tokens aren't judged, and follow ONNX Runtime so as not to drift.
    window, places = local_window_size - 1 if local_window_size > 0 else -1, np.minimum(positions, after[:, None] - 1)
    visible = within_reach(places, keys, window, 0 if causal else -1)
    visible = visible & (np.arange(keys) < after.reshape(-1, 1, 1, 1))
    biases = [hiding(visible)] if bias is None else [hiding(visible), _with_keys(bias.astype(np.float64), keys)]
    if sinks is None and smooth_softmax == 1:
        sinks = np.zeros(num_heads)
    k, v = (moved(lambda values: values[:, :, :keys], cache) for cache in caches)
    layer = Attention(q, k, v, biases, scale or None, softcap, None if sinks is None else sinks.astype(np.float64))
    results = [left_open(join_heads(layer.output()), is_padding[..., None]), *caches]
    if len(call.layer.outputs) > 3:
        scores = left_open(layer.scores(_QK_STAGES[qk_output]), ~visible | is_padding[:, None, :, None])
        is_beyond = (np.arange(scalar(longest)) >= keys) | (qk_output == 0)
        results.append(left_open(moved(lambda values: _with_keys(values, scalar(longest)), scores), is_beyond))
    return results
