"""What random operators draw from. Each gives, for drawn values, the probabilities below and up to each of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.graph import Array, Layer, Tensor
from layertap.reference.allowance import FLOAT32, PRECISIONS
from layertap.reference.kernel import Unknown, Unsupported, ints, scalar
from layertap.reference.maths.functions import erf

_OPERANDS = {"RandomNormal": 0, "RandomUniform": 0, "MULTINOMIAL": 2}


@dataclass(frozen=True)
class Distribution:
    name: str
    shape: tuple[int, ...]
    #: For a continuous distribution, the two are the same. NaN for a value that it never gives.
    ranks: Callable[[Array], tuple[Array, Array]]
    continuous: bool = True


def distribution(layer: Layer, values: Mapping[Tensor, Array]) -> Distribution:
    options, operator = layer.options, layer.operator
    inputs = []
    for tensor in layer.operands:
        if (stored := values.get(tensor, tensor.data)) is None:
            raise Unsupported(f"its input {tensor.name!r} is not known")
        inputs.append(tensor.real(stored))
    if len(inputs) < _OPERANDS.get(operator, 1):
        raise Unsupported(f"its operands don't fit {operator}")
    if operator in ("Multinomial", "MULTINOMIAL"):
        return _classes(inputs[0], options.get("sample_size", 1) if operator == "Multinomial" else scalar(inputs[1]))
    if operator == "Bernoulli":
        return _coins(inputs[0])
    if operator == "Dropout":
        mask = values.get(layer.outputs[1]) if len(layer.outputs) > 1 else None
        ratio = float(scalar(inputs[1])) if layer.inputs[1] else 0.5
        return _dropped(inputs[0].astype(np.float64), ratio, mask, layer.outputs[0].dtype)
    if operator.startswith("RANDOM_"):
        shape = ints(inputs[0])
    elif operator.startswith("Random"):
        shape = inputs[0].shape if operator.endswith("Like") else tuple(options.get("shape", ()))
    else:
        raise Unknown(f"the reference doesn't know what {operator} draws from")
    if "uniform" in operator.lower():
        return _uniform(shape, options.get("low", 0.0), options.get("high", 1.0))
    return _normal(shape, options.get("mean", 0.0), options.get("scale", 1.0))


def _constant(shape: tuple[int, ...], value: float) -> Distribution:
    def ranks(drawn: Array) -> tuple[Array, Array]:
        below = np.where(np.isclose(drawn, value, rtol=2.0**-8, atol=0), 0.0, np.nan)
        return below, below + 1

    return Distribution(f"the constant {value:g}", shape, ranks, continuous=False)


def _uniform(shape: tuple[int, ...], low: float, high: float) -> Distribution:
    def ranks(drawn: Array) -> tuple[Array, Array]:
        # The ends themselves may have been rounded to a short type.
        slack = 2.0**-8 * max(abs(low), abs(high))
        inside = (drawn >= min(low, high) - slack) & (drawn <= max(low, high) + slack)
        share = np.where(inside, np.clip((drawn - low) / (high - low), 0, 1), np.nan)
        return share, share

    return Distribution(f"uniform from {low:g} to {high:g}", shape, ranks) if high != low else _constant(shape, low)


def _normal(shape: tuple[int, ...], mean: float, deviation: float) -> Distribution:
    def ranks(drawn: Array) -> tuple[Array, Array]:
        scores = (drawn - mean) / abs(deviation)
        # Eight deviations come once in 10**15 draws.
        share = np.where(np.abs(scores) < 8, (1 + erf(scores / np.sqrt(2))) / 2, np.nan)
        return share, share

    name = f"normal with mean {mean:g} and deviation {deviation:g}"
    return Distribution(name, shape, ranks) if deviation else _constant(shape, mean)


def _coins(chances: Array) -> Distribution:
    def ranks(drawn: Array) -> tuple[Array, Array]:
        below, up_to = np.where(drawn == 1, 1 - chances, 0), np.where(drawn == 1, 1, 1 - chances)
        return np.where(np.isin(drawn, (0, 1)) & (up_to > below), below, np.nan), up_to

    return Distribution("1 with each given probability", chances.shape, ranks, continuous=False)


def _dropped(x: Array, ratio: float, mask: Array | None, dtype: str) -> Distribution:
    if not np.isfinite(x).all() or ratio >= 1:
        raise Unsupported("its result is undefined for NaN, infinity or a ratio of 1")
    if mask is not None and mask.size != x.size:
        raise Unsupported("its mask doesn't have the size of its input")
    precision = PRECISIONS.get(dtype, FLOAT32)

    def ranks(drawn: Array) -> tuple[Array, Array]:
        # Where the input is 0, only the mask tells which it was.
        may_be_dropped = drawn == 0
        may_be_kept = np.isclose(drawn, x / (1 - ratio), rtol=8 * precision.unit, atol=precision.tiny)
        if mask is not None:
            may_be_dropped &= mask.reshape(x.shape) == 0
            may_be_kept &= mask.reshape(x.shape) != 0
        below = np.where(may_be_dropped, 0.0, np.where(may_be_kept, ratio, np.nan))
        return below, np.where(may_be_kept, 1.0, ratio)

    return Distribution(f"its input with {ratio:.0%} dropped and the rest scaled up", x.shape, ranks, continuous=False)


def _classes(logits: Array, count: Any) -> Distribution:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    chances = weights / weights.sum(-1, keepdims=True)

    def ranks(drawn: Array) -> tuple[Array, Array]:
        index = np.clip(drawn, 0, logits.shape[-1] - 1).astype(np.intp)
        own, up_to = (np.take_along_axis(values, index, -1) for values in (chances, np.cumsum(chances, -1)))
        return np.where((index == drawn) & (own > 0), up_to - own, np.nan), up_to

    return Distribution("the classes by their logits", (len(logits), int(count)), ranks, continuous=False)
