"""RotaryEmbedding. The standard's and ONNX Runtime's differ in the order of their inputs, and in how they count."""

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call, Exact
from layertap.reference.maths.attention import join_heads, rotate, split_heads
from layertap.reference.onnx.conventions import microsoft, refuse, table


def _rotated(x: Array, cos: Array, sin: Array, heads: int, features: int, interleaved: int) -> Exact:
    """Only the first `features` of each head turn, or with 0, as many as there are angles for."""
    pairs = features // 2 or cos.shape[-1]
    by_head = Exact(x) if x.ndim == 4 else split_heads(Exact(x), heads)
    y = rotate(by_head, cos[..., :pairs], sin[..., :pairs], bool(interleaved))
    return y if x.ndim == 4 else join_heads(y)


@table.kernel("RotaryEmbedding", raw=True)
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    interleaved: int = 0,
) -> Exact:
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    x, cos, sin = (values.astype(np.float64) for values in (x, cos, sin))
    return _rotated(x, cos, sin, num_heads, rotary_embedding_dim, interleaved)


@microsoft("RotaryEmbedding", raw=True)
def contributed_rotary_embedding(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
    call: Call,
) -> Exact:
    """A single position is that of the first token. `is_packed_batching` only lifts a limit on the length."""
    # The definition doesn't say what `scale` scales.
    refuse(call, scale=scale != 1)
    if positions.ndim < 2:
        positions = positions.reshape(1, 1) + np.arange(x.shape[-2])
    heads = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[-1])
    x, cos, sin = (values.astype(np.float64) for values in (x, cos[positions], sin[positions]))
    return _rotated(x, cos, sin, heads, rotary_embedding_dim, interleaved)
