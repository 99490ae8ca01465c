"""Scaled dot-product attention and rotary positions, on [batch, heads, tokens, features]."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import for_function, for_product, for_sum
from layertap.reference.kernel import Exact, undefined_where
from layertap.reference.maths.chained import (
    in_squares,
    inheriting,
    moved,
    multiplied,
    roundoff_of,
    scaled,
)

Stage = Literal["product", "capped", "biased", "weights"]
#: The mildest bias that models use to hide a key.
MASKED = -10000.0


def split_heads(x: Exact, heads: int) -> Exact:
    """From [batch, tokens, heads * features]."""
    return moved(lambda values: values.reshape(*values.shape[:2], heads, values.shape[2] // heads).swapaxes(1, 2), x)


def join_heads(x: Exact) -> Exact:
    """To [batch, tokens, heads * features]."""
    batch, heads, tokens, features = x.value.shape
    return moved(lambda values: values.swapaxes(1, 2).reshape(batch, tokens, heads * features), x)


def rotate(x: Exact, cos: Array, sin: Array, interleaved: bool) -> Exact:
    """Turn pairs of features by angles of [batch, tokens, pairs]. Features beyond the pairs stay as they are."""
    pairs, cos, sin = cos.shape[-1], cos[:, None], sin[:, None]
    first = np.s_[..., 0 : 2 * pairs : 2] if interleaved else np.s_[..., :pairs]
    second = np.s_[..., 1 : 2 * pairs : 2] if interleaved else np.s_[..., pairs : 2 * pairs]

    def mixed(values: Array, own: Array, to_first: Array, to_second: Array) -> Array:
        result = values.copy()
        result[first] = values[first] * own + values[second] * to_first
        result[second] = values[second] * own + values[first] * to_second
        return result

    def rss(values: Array) -> Array:
        return np.sqrt(mixed(values**2, cos**2, sin**2, sin**2))

    y = mixed(x.value, cos, -sin, sin)
    return inheriting(Exact(y, lambda: for_sum(2, rss(x.value), y)), lambda: rss(roundoff_of(x)))


def hiding(visible: Array, bias: float = -np.inf) -> Array:
    """The bias that leaves only these keys."""
    return np.where(visible, 0.0, bias)


def within_reach(positions: Array, keys: int, before: int = -1, after: int = -1) -> Array:
    """For queries at `positions` of [batch, tokens], the keys at most so far away. -1 sets no limit."""
    ahead = np.arange(keys) - positions[:, None, :, None]
    return ((ahead >= -before) | (before < 0)) & ((ahead <= after) | (after < 0))


@dataclass
class Attention:
    """softmax(cap(scale * q k') + biases) v. Neighbouring heads of q share one of k and v, if those have fewer.

    It is worked out one head at a time, since the scores of a long text are large.
    """

    q: Exact
    k: Exact
    v: Exact
    #: Each broadcasts to [batch, heads, queries, keys].
    biases: list[Array]
    #: None stands for 1 / sqrt(features).
    scale: float | None = None
    softcap: float = 0.0
    #: For each head, the score of one more key, whose value is 0.
    sinks: Array | None = None

    def output(self) -> Exact:
        result = self._by_head(self._head_output)
        result.extra = self._undefined()
        return result

    def scores(self, stage: Stage) -> Exact:
        result = self._by_head(functools.partial(self._scores, stage))
        if stage == "weights":
            result.extra = self._undefined()
        elif stage == "biased":
            # Kernels write a hidden key's score as minus infinity, as the lowest float, or as the sum.
            result.extra = undefined_where(result.value <= MASKED / 2)
        return result

    def _by_head(self, compute: Callable[[int], Exact]) -> Exact:
        heads = range(self.q.value.shape[1])
        return Exact(
            np.stack([compute(head).value for head in heads], 1),
            functools.cache(lambda: np.stack([roundoff_of(compute(head)) for head in heads], 1)),
        )

    def _undefined(self) -> Array | None:
        """A query that sees no key gets zeros from some kernels, and NaN or an average from others."""
        shape = self.q.value.shape
        best = np.stack([self._bias(head).max(-1, initial=-np.inf) for head in range(shape[1])], 1)
        # A bias may have been added to the mask.
        return undefined_where(best[..., None] <= MASKED / 2)

    def _bias(self, head: int) -> Array:
        shape = (*self.q.value.shape[:3], self.k.value.shape[2])
        return sum((np.broadcast_to(bias, shape)[:, head] for bias in self.biases), np.zeros((shape[0], *shape[2:])))

    def _of_head(self, x: Exact, head: int) -> Exact:
        own = head * x.value.shape[1] // self.q.value.shape[1]
        return moved(lambda values: values[:, own], x)

    def _scores(self, stage: Stage, head: int) -> Exact:
        keys = moved(lambda values: values.swapaxes(1, 2), self._of_head(self.k, head))
        scale = self.q.value.shape[-1] ** -0.5 if self.scale is None else self.scale
        product = scaled(multiplied(self._of_head(self.q, head), keys), scale)
        if stage == "product":
            return product
        capped = _capped(product, self.softcap) if self.softcap > 0 else product
        if stage == "capped":
            return capped
        # A hidden key stays hidden whatever it holds, as the padding of a cache may hold anything.
        bias = self._bias(head)
        total = np.where(bias == -np.inf, bias, capped.value + bias)
        biased = Exact(total, lambda: roundoff_of(capped) + 2 * np.abs(total))
        if stage == "biased":
            return biased
        weights = self._weights(biased, head)
        return inheriting(weights, lambda: weights.value * _denominator_roundoff(weights))

    def _weights(self, scores: Exact, head: int) -> Exact:
        return _softmax(scores, -np.inf if self.sinks is None else self.sinks[head])

    def _head_output(self, head: int) -> Exact:
        weights = self._weights(self._scores("biased", head), head)
        is_read = (weights.value != 0).any(1)[..., None]
        values = moved(lambda values: np.where(is_read, values, 0), self._of_head(self.v, head))
        result = multiplied(weights, values)
        # The error of the weights' denominator is the same in every term, and so does not average out.
        return inheriting(result, lambda: result.value * _denominator_roundoff(weights))


def _capped(x: Exact, cap: float) -> Exact:
    y = np.tanh(x.value / cap)
    return Exact(cap * y, lambda: in_squares(roundoff_of(x) * (1 - y * y), cap * for_function(y)))


def _denominator_roundoff(weights: Exact) -> Array:
    """Relative to the denominator."""
    rss, inherited = (np.linalg.norm(part, axis=-1, keepdims=True) for part in (weights.value, roundoff_of(weights)))
    return in_squares(for_sum(int((weights.value > 0).sum(-1).max(initial=0)), rss, 1.0), inherited)


def _softmax(scores: Exact, sink: Any) -> Exact:
    """With each weight's own error, less that of the denominator. A hidden key has none, however large its bias."""
    peak = np.maximum(scores.value.max(-1, keepdims=True, initial=-np.inf), sink)
    below = scores.value - np.where(peak == -np.inf, 0, peak)
    terms = np.exp(below)
    y = terms / (terms.sum(-1, keepdims=True) + np.where(peak == -np.inf, 1, np.exp(sink - peak)))

    def roundoff() -> Array:
        return np.where(y > 0, in_squares(y * roundoff_of(scores), 4 * y * below, for_product(y)), 0)

    return Exact(y, functools.cache(roundoff))
