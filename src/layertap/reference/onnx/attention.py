"""The standard's Attention, and TensorScatter, which keeps its cache."""

from typing import Any

import numpy as np

from layertap.dialects.onnx import TYPES
from layertap.graph import Array
from layertap.reference.allowance import PRECISIONS
from layertap.reference.kernel import Call, Exact, Unknown
from layertap.reference.maths.attention import Attention, Stage, hiding, join_heads, split_heads, within_reach
from layertap.reference.onnx.conventions import filled, table

_STAGES: tuple[Stage, ...] = ("product", "capped", "biased", "weights")


def _mask_bias(mask: Array, keys: int) -> Array:
    """A mask that is too short hides the keys beyond it."""
    bias = np.atleast_1d(hiding(mask) if mask.dtype == bool else mask.astype(np.float64))
    return np.pad(bias, [(0, 0)] * (bias.ndim - 1) + [(0, keys - bias.shape[-1])], constant_values=-np.inf)


def _in_precision(result: Exact, code: int, call: Call) -> Exact:
    """A softmax in a narrower type than the tensors' errs by that type's roundoff."""
    own, inner = call.evaluator.precision_of(call.input(0)), result.roundoff
    ratio = PRECISIONS.get(TYPES[code], own).unit / own.unit
    return result if ratio <= 1 or inner is None else Exact(result.value, lambda: ratio * inner(), result.extra)


@table.kernel("Attention")
def attention(
    *inputs: Any,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    call: Call,
) -> list[Exact]:
    q, k, v, mask, past_k, past_v, lengths = filled(inputs, 7)
    if qk_matmul_output_mode not in range(len(_STAGES)):
        raise Unknown(f"the reference has no Attention with qk_matmul_output_mode {qk_matmul_output_mode}")
    has_heads = q.ndim == 4
    if not has_heads:
        heads = q_num_heads, kv_num_heads, kv_num_heads
        q, k, v = (split_heads(Exact(x), count).value for x, count in zip((q, k, v), heads, strict=True))
    queries = q.shape[2]
    if past_k is not None:
        k, v, first = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2), past_k.shape[2]
    else:
        first = 0 if lengths is None else lengths[:, None] - queries
    keys, positions = k.shape[2], first + np.arange(queries)[None]
    visible = within_reach(positions, keys, left_window_size, 0 if is_causal else right_window_size)
    if lengths is not None:
        visible = visible & (np.arange(keys) < lengths.reshape(-1, 1, 1, 1))
    biases = [hiding(visible)] if mask is None else [hiding(visible), _mask_bias(mask, keys)]
    layer = Attention(Exact(q), Exact(k), Exact(v), biases, scale, softcap)
    y = _in_precision(layer.output(), softmax_precision, call)
    results = [y if has_heads else join_heads(y), Exact(k), Exact(v)]
    if len(call.layer.outputs) > 3:
        results.append(_in_precision(layer.scores(_STAGES[qk_matmul_output_mode]), softmax_precision, call))
    return results


@table.moves("TensorScatter")
def tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int = -2, mode: str = "linear"
) -> Array:
    if mode not in ("linear", "circular"):
        raise Unknown(f"the reference has no TensorScatter in the mode {mode}")
    y = cache.copy()
    target, source = np.moveaxis(y, axis, 1), np.moveaxis(update, axis, 1)
    for batch in range(len(cache)):
        places = (0 if starts is None else starts[batch]) + np.arange(source.shape[1])
        target[batch, places % target.shape[1] if mode == "circular" else places] = source[batch]
    return y
