"""ONNX Runtime's fused transformer operators, written out in the standard's."""

import math
from itertools import pairwise

import numpy as np
from ml_dtypes import finfo

from layertap.dialects.onnx import TYPE_CODES
from layertap.graph import Tensor
from layertap.reference.maths.attention import MASKED
from layertap.rewrites.site import Made, Site, rewrite

_SWAP_HEADS_AND_TOKENS = (0, 2, 1, 3)


def _counting(site: Site, x: Tensor, axis: int) -> Tensor:
    """0, 1, 2 and so on along that axis, whatever its size is when the model runs."""
    size = site.add("Gather", site.add("Shape", x, dtype="int64"), axis)
    return site.add("Range", 0, size, 1)


@rewrite(54, "is written out as products with its cosines and sines", "rotary")
def rotation(site: Site) -> Made:
    if site.operator != "com.microsoft.RotaryEmbedding":
        return None
    x, positions, cos, sin = site.inputs[:4]
    is_flat, turning = len(site.shape(x)) == 3, site.options.get("rotary_embedding_dim")
    pairs = turning // 2 if turning else site.shape(cos)[-1]
    if len(site.shape(positions)) < 2:
        # It is that of the first token.
        positions = site.add("Add", site.add("Reshape", positions, [1, 1]), _counting(site, x, -2))
    positions = site.add("Reshape", positions, [0, -1, 1] if is_flat else [0, 1, -1])
    if is_flat:
        heads = site.options["num_heads"] if turning else site.shape(x)[-1] // (2 * pairs)
        x = site.add("Reshape", x, [0, 0, heads, -1])

    features = np.arange(site.shape(x)[-1])
    turns = features < 2 * pairs
    if site.options.get("interleaved"):
        angles, partners = features // 2 % pairs, features ^ 1
    else:
        angles, partners = features % pairs, (features + pairs) % (2 * pairs)
    partners = np.where(turns, partners, features)
    cos, sin = (site.add("Gather", site.add("Gather", each, positions), angles, axis=3) for each in (cos, sin))
    if not turns.all():
        cos = site.add("Where", turns, cos, site.filled((), 1, x), dtype=x.dtype)
    sin = site.add("Mul", sin, np.sign(features - partners).astype(x.dtype))
    y = site.add("Add", site.add("Mul", x, cos), site.add("Mul", site.add("Gather", x, partners, axis=3), sin))
    return site.add("Reshape", y, [0, 0, -1]) if is_flat else y


def _by_head(site: Site, x: Tensor) -> Tensor:
    heads = site.add("Reshape", x, [0, 0, site.options["num_heads"], -1])
    return site.add("Transpose", heads, perm=_SWAP_HEADS_AND_TOKENS)


def _visible(site: Site, mask: Tensor, k: Tensor) -> Tensor | None:
    """From the length of each text, or from a flag for each key."""
    shape = site.shape(mask)
    if len(shape) in (2, 3):
        flags = site.add("Reshape", mask, [0, 1, 1, -1] if len(shape) == 2 else [0, 1, -1, shape[2]])
        return site.add("Greater", flags, site.filled((), 0, mask), dtype="bool")
    if shape != site.shape(k)[:1]:
        return None
    lengths = site.add("Cast", site.add("Reshape", mask, [-1, 1, 1, 1]), dtype="int64", to=TYPE_CODES["int64"])
    return site.add("Less", _counting(site, k, 2), lengths, dtype="bool")


def _scores(site: Site, q: Tensor, k: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor | None:
    scale = site.options.get("scale") or 1 / math.sqrt(site.shape(q)[-1])
    scaled = site.add("Mul", q, site.filled((), scale, q))
    scores = site.add("MatMul", scaled, site.add("Transpose", k, perm=(0, 1, 3, 2)))
    if bias:
        scores = site.add("Add", scores, bias)
    if mask:
        if not (visible := _visible(site, mask, k)):
            return None
        low = site.filled((), site.options.get("mask_filter_value", MASKED), q)
        scores = site.add("Add", scores, site.add("Where", visible, site.filled((), 0, q), low, dtype=q.dtype))
    if site.options.get("unidirectional"):
        # Counted from the end, as the last query goes with the last key.
        queries, keys = (_counting(site, each, 2) for each in (q, k))
        queries, keys = (site.add("Sub", each, site.add("Gather", each, -1)) for each in (queries, keys))
        is_later = site.add("Greater", keys, site.add("Reshape", queries, [-1, 1]), dtype="bool")
        lowest = site.filled((), float(finfo(site.value(q).dtype).min), q)
        scores = site.add("Where", is_later, lowest, scores, dtype=q.dtype)
    return scores


def _weighted(site: Site, scores: Tensor, v: Tensor) -> Tensor:
    y = site.add("MatMul", site.add("Softmax", scores, axis=3), v)
    return site.add("Reshape", site.add("Transpose", y, perm=_SWAP_HEADS_AND_TOKENS), [0, 0, -1])


def _columns(site: Site, x: Tensor, sizes: list[int]) -> list[Tensor]:
    ends = np.cumsum([0, *sizes]).tolist()
    return [site.add("Slice", x, [start], [end], [-1]) for start, end in pairwise(ends)]


@rewrite(54, "is written out as two products and a softmax", "ignores|unwritten")
def multi_head_attention(site: Site) -> Made:
    if site.operator != "com.microsoft.MultiHeadAttention" or any(site.layer.inputs[8:]):
        return None
    q, k, v, bias, mask, score_bias, past_k, past_v = site.inputs[:8]
    if not (k and v):
        # They come packed.
        return None
    width = site.shape(q)[-1]
    biases = _columns(site, bias, [width, width, site.shape(bias)[0] - 2 * width]) if bias else [None] * 3

    def operand(x: Tensor, own_bias: Tensor | None, past: Tensor | None) -> Tensor:
        """Keys and values that come by head have had their bias."""
        if len(site.shape(x)) == 4:
            return site.add("Identity", x)
        x = _by_head(site, site.add("Add", x, own_bias) if own_bias else x)
        return site.add("Concat", past, x, axis=2) if past else x

    q, k, v = map(operand, (q, k, v), biases, (None, past_k, past_v))
    scores = _scores(site, q, k, mask, score_bias)
    return scores and [_weighted(site, scores, v), k, v, scores][: len(site.layer.outputs)]


@rewrite(54, "is written out as its projection, two products and a softmax", "ignores")
def self_attention(site: Site) -> Made:
    if site.operator != "com.microsoft.Attention" or any(
        map(site.options.get, ("do_rotary", "past_present_share_buffer"))
    ):
        return None
    x, weights, bias, mask, past, score_bias = site.inputs[:6]
    projected = site.add("MatMul", x, weights)
    projected = site.add("Add", projected, bias) if bias else projected
    sizes = site.options.get("qkv_hidden_sizes") or [site.shape(weights)[1] // 3] * 3
    q, k, v = (_by_head(site, each) for each in _columns(site, projected, list(sizes)))
    if past:
        k, v = (site.add("Concat", site.add("Gather", past, slot), new, axis=2) for slot, new in enumerate((k, v)))
    if not (scores := _scores(site, q, k, mask, score_bias)):
        return None
    y = _weighted(site, scores, v)
    if len(site.layer.outputs) == 1:
        return y
    both = site.add("Concat", k, v, axis=0)
    return [y, site.add("Reshape", both, site.add("Concat", [2], site.add("Shape", k, dtype="int64"), axis=0))]


@rewrite(21, "gets its attention bias once for each text", "input 5")
def bias_for_each_text(site: Site) -> Made:
    if site.operator != "com.microsoft.MultiHeadAttention" or not any(site.layer.inputs[5:6]):
        return None
    batch = site.add("Gather", site.add("Shape", site.inputs[0], dtype="int64"), [0])
    shape = site.add("Concat", batch, [site.options["num_heads"], 1, 1], axis=0)
    return site.again([*site.inputs[:5], site.add("Expand", site.inputs[5], shape), *site.inputs[6:]])
