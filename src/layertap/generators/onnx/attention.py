"""Attention in all its forms, and what goes with it."""

from typing import Any

import numpy as np

from layertap.generators.onnx.node import Node, generates, weights_type
from layertap.graph import Array


def _angles(node: Node, *shape: int) -> tuple[Array, Array]:
    angles = node.random.uniform(-np.pi, np.pi, shape)
    return np.cos(angles).astype(node.dtype), np.sin(angles).astype(node.dtype)


def _bias(node: Node, *shape: int) -> Array:
    """Scores to add, some of which may be a mask."""
    bias = node.floats(*shape)
    if node.chance():
        bias[node.random.random(shape) < 0.3] = node.pick(-10000, np.finfo(node.dtype).min, -np.inf)
    return bias


def _any_bias(node: Node, batch: int, heads: int, queries: int, keys: int) -> Array | None:
    return _bias(node, node.pick(1, batch), node.pick(1, heads), queries, keys) if node.chance(0.4) else None


def _mask(node: Node, batch: int, queries: int, keys: int, has_starts: bool = True) -> Any:
    ends = node.integers("int32", 1, keys, batch)
    return node.pick(
        None,
        ends,
        np.concatenate([ends, node.integers("int32", 0, keys // 2, batch)]) if has_starts else ends,
        node.integers("int32", 0, 3, batch, keys).clip(0, 1),
        node.integers("int32", 0, 3, batch, queries, keys).clip(0, 1),
    )


def _bert_options(node: Node, heads: int) -> None:
    node.options["num_heads"] = heads
    node.maybe(0.3, unidirectional=[1], scale=[0.1, 0.5], mask_filter_value=[-3.4e38, -2.0, -np.inf])


@generates("Attention")
def attention(node: Node) -> int:
    batch, kv_heads, queries, new = node.pick(1, 2), node.pick(1, 2), node.pick(1, 4, 7), node.pick(4, 7, 40)
    heads, features, v_features = kv_heads * node.pick(1, 3), node.pick(8, 64), node.pick(8, 10)
    node.opset, cache = node.pick(23, 24, 25), node.pick(None, "past", "lengths")
    past = node.pick(0, 5) if cache == "past" else 0
    operands = [
        node.floats(batch, heads, queries, features),
        node.floats(batch, kv_heads, new, features),
        node.floats(batch, kv_heads, new, v_features),
    ]
    if node.chance():
        operands = [x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in operands]
        node.options |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    for x in operands:
        node.feed(x, gain=True)
    shape = (*node.pick((), (heads,), (batch, 1), (1, heads), (batch, heads)), queries, past + new)
    node.feed(node.pick(None, node.random.random(shape) < 0.7, _bias(node, *shape)))
    for size in (features, v_features):
        node.feed(node.floats(batch, kv_heads, past, size) if cache == "past" else None)
    node.maybe(0.4, is_causal=[1], scale=[0.1, 0.5], softcap=[2.0, 30.0], qk_matmul_output_mode=[0, 1, 2, 3])
    node.maybe(0.2, softmax_precision=[1])
    if node.opset == 25:
        node.maybe(left_window_size=[0, 3], right_window_size=[0] if "is_causal" in node.options else [0, 2])
    if cache == "lengths":
        node.opset = max(node.opset, 24)
        node.feed(node.integers("int64", 1, new, batch))
        return 1
    return node.pick(3, 4) if cache else node.pick(1, 3, 4)


@generates("com.microsoft.Attention")
def fused_attention(node: Node) -> int:
    batch, heads, tokens, width = node.pick(1, 3), node.pick(1, 4), node.pick(1, 5, 33), node.pick(16, 200)
    features, past = node.pick(8, 32), node.pick(None, None, 0, 6)
    sizes = [heads * features] * 3
    if past is None and node.chance():
        sizes[2] = heads * 6
        node.options["qkv_hidden_sizes"] = sizes
    keys = tokens + (past or 0)
    node.feed(node.floats(batch, tokens, width))
    node.pick(node.constant, node.feed)(node.floats(width, sum(sizes), size=width**-0.5), gain=True)
    node.constant(node.floats(sum(sizes)))
    node.feed(_mask(node, batch, tokens, keys))
    node.feed(None if past is None else node.floats(2, batch, heads, past, features))
    node.feed(_any_bias(node, batch, heads, tokens, keys) if past is None else None)
    _bert_options(node, heads)
    return 1 if past is None else 2


@generates("com.microsoft.QAttention")
def quantized_attention(node: Node) -> int:
    batch, heads, tokens, width = node.pick(1, 3), node.pick(1, 4), node.pick(1, 5), node.pick(16, 64)
    columns, past = 3 * heads * 8, node.pick(None, 6)
    dtype, low, high = weights_type(node)
    shape = node.pick((), (columns,))
    node.feed(node.integers("uint8", 0, 255, batch, tokens, width))
    node.constant(node.integers(dtype, low, high, width, columns))
    node.constant(node.floats(columns))
    node.feed(node.scales())
    node.constant(node.scales(*shape, size=0.004), gain=True)
    node.feed(_mask(node, batch, tokens, tokens + (past or 0)))
    node.feed(node.integers("uint8", 100, 150))
    node.constant(node.integers(dtype, low + 124, low + 132, *shape))
    node.feed(None if past is None else node.floats(2, batch, heads, past, 8))
    _bert_options(node, heads)
    return 1 if past is None else 2


@generates("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node) -> int:
    batch, heads, queries, features = node.pick(1, 3), node.pick(1, 4), node.pick(1, 5), node.pick(8, 64)
    form = node.pick("self", "cross", "by head", "past", "buffer")
    queries = 1 if form == "buffer" else queries
    new = node.pick(3, 50) if form in ("cross", "by head") else queries
    past = node.pick(1, 6) if form in ("past", "buffer") else 0
    v_features = node.pick(features, 6) if form in ("self", "cross") else features
    node.feed(node.floats(batch, queries, heads * features))
    for size in (features, v_features):
        shape = (batch, heads, new, size) if form == "by head" else (batch, new, heads * size)
        node.feed(node.floats(*shape), gain=True)
    node.constant(node.floats(heads * (2 * features + v_features)) if node.chance() else None)
    node.feed(_mask(node, batch, queries, past + new, has_starts=False))
    node.feed(_any_bias(node, batch, heads, queries, past + new))
    for _ in range(2):
        node.feed(node.floats(batch, heads, 9 if form == "buffer" else past, features) if past else None)
    if form == "buffer":
        node.feed(np.array([past], np.int32))
        node.feed(np.zeros((batch, 1, 9), np.int32))
    _bert_options(node, heads)
    if new != queries:
        node.options.pop("unidirectional", None)
    node.typed_outputs = [3]
    return node.pick(3, 4) if past else node.pick(1, 1, 3, 4)


@generates("com.microsoft.GroupQueryAttention")
def group_query_attention(node: Node) -> int:
    kv_heads, features, step = node.pick(1, 2), node.pick(16, 64), node.pick("prompt", "token", "chunk", "padded")
    heads, batch = kv_heads * node.pick(1, 3), 1 if step == "chunk" else node.pick(1, 3)
    tokens = 1 if step == "token" else node.pick(3, 9)
    real = node.integers("int32", 1, tokens, batch) if step in ("prompt", "padded") else np.full(batch, tokens)
    before = np.zeros(batch, int) if step == "prompt" else node.integers("int32", 1, 20, batch)
    longest = int(before.max()) + tokens
    operands: list[Any] = [node.floats(batch, tokens, count * features) for count in (heads, kv_heads, kv_heads)]
    if node.chance():
        operands = [np.concatenate(operands, -1), None, None]
    for x in operands:
        node.feed(x, gain=True)
    room = node.pick(int(before.max()), 32, None if step == "prompt" else 32)
    for _ in range(2):
        cache = node.floats(batch, kv_heads, room or 0, features)
        is_padding = np.arange(room or 0)[:, None] >= before.reshape(-1, 1, 1, 1)
        node.feed(None if room is None else np.where(is_padding, node.pick(0, 7, np.nan), cache))
    node.feed((before + real - 1).astype(np.int32))
    node.feed(np.array(longest, np.int32))
    node.options |= {"num_heads": heads, "kv_num_heads": kv_heads}
    node.maybe(0.6, do_rotary=[1], rotary_interleaved=[0, 1])
    node.maybe(0.3, scale=[0.1], softcap=[2.0, 30.0], smooth_softmax=[1], local_window_size=[1, 4], qk_output=[1, 2])
    if "local_window_size" not in node.options and step != "padded":
        node.maybe(0.2, causal=[0])
    rotates = node.options.get("do_rotary")
    for table in _angles(node, 64, node.pick(8, features // 2)):
        node.constant(table if rotates else None)
    node.feed(node.integers("int64", 0, 40, batch, tokens) if rotates and node.chance(0.3) else None)
    node.feed(_any_bias(node, batch, heads, tokens, longest))
    node.constant(node.floats(heads) if node.chance(0.3) else None)
    for _ in range(4):
        node.constant(None)
    node.feed(real if step == "padded" else None)
    return 4 if "qk_output" in node.options else 3


def _rotary_input(node: Node) -> tuple[int, int, int]:
    """Feed x, and give the sizes of its batch and its text, and the number of pairs that turn."""
    batch, heads, tokens, features = node.pick(1, 2), node.pick(1, 3), node.pick(1, 6), node.pick(8, 64)
    node.maybe(interleaved=[0, 1], rotary_embedding_dim=[4, features])
    is_flat = node.chance()
    if "rotary_embedding_dim" in node.options or (is_flat and "." not in node.operator) or node.chance():
        node.options["num_heads"] = heads
    shape = (batch, tokens, heads * features) if is_flat else (batch, heads, tokens, features)
    node.feed(node.floats(*shape), gain=True)
    return batch, tokens, node.options.get("rotary_embedding_dim", features) // 2


@generates("RotaryEmbedding")
def rotary_embedding(node: Node) -> int:
    batch, tokens, pairs = _rotary_input(node)
    by_position = node.chance()
    for table in _angles(node, *((20,) if by_position else (batch, tokens)), pairs):
        node.constant(table)
    node.feed(node.integers("int64", 0, 19, batch, tokens) if by_position else None)
    return 1


@generates("com.microsoft.RotaryEmbedding")
def contributed_rotary_embedding(node: Node) -> int:
    batch, tokens, pairs = _rotary_input(node)
    node.feed(node.integers("int64", 0, 10, *node.pick((1,), (), (batch, tokens))))
    for table in _angles(node, 20, pairs):
        node.constant(table)
    return 1


@generates("TensorScatter")
def tensor_scatter(node: Node) -> int:
    node.opset = 24
    node.maybe(axis=[1, -2, 3], mode=["linear", "circular"])
    shape = [2, 8, 8, 8]
    node.feed(node.floats(*shape), gain=True)
    shape[node.options.get("axis", -2)] = 3
    node.feed(node.floats(*shape))
    last = 20 if node.options.get("mode") == "circular" else 5
    node.feed(node.integers("int64", 0, last, 2) if node.chance(0.8) else None)
    return 1
