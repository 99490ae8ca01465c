"""A test that a dead layer would pass is no test."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.judging.distance import peak
from layertap.reference import Expected
from layertap.reference.allowance import MASK

#: A float result is near zero below this share of what went into it, and a quantized one below this many steps.
_NEAR_SHARE, _NEAR_STEPS = 2.0**-10, 8
#: Noise of this share of the signal can't be told from weights that are 5% off.
WIDEST_NOISE = 1 / 32


def signal_of(expected: Expected) -> Array:
    """The exact values' sizes, counted from real 0 in the tensor's unit. Masks and NaN are no signal."""
    quantization, value = expected.tensor.quantization, expected.value
    sizes = np.abs(value - quantization.spread(value.shape)[1] if quantization else value)
    return np.where(sizes < MASK, sizes, 0)


def passes_zeros(expected: Expected, allowance: Any, data: Iterable[Array]) -> bool:
    """Whether zeros would fit the allowance, although the result is far from zero. `data` is what the layer read."""
    tensor, value = expected.tensor, expected.value
    if not (tensor.is_float or tensor.quantization) or not value.size or _plainly_fails_zeros(expected, allowance):
        return False
    with np.errstate(all="ignore"):
        signal = np.where(np.isfinite(allowance), np.abs(value) if tensor.is_float else signal_of(expected), 0)
        if (signal > allowance).any():
            return False
        return peak(signal) > _near_zero(expected, data)


def passes_gross_error(expected: Expected, seen: Array, allowance: Any, data: Iterable[Array]) -> bool:
    """Whether a float result fits its allowance, although it is as far off as wrong weights would put it."""
    value = expected.value
    if not expected.tensor.is_float or not value.size:
        return False
    few = slice(None, None, max(1, value.size // 4093))
    with np.errstate(all="ignore"):
        signal = np.abs(value.flat[few])
        if expected.exact.rss:
            signal = np.maximum(signal, np.broadcast_to(expected.exact.rss(), value.shape).flat[few])
        judged = (signal < MASK) & np.isfinite(np.broadcast_to(allowance, value.shape).flat[few])
        error = np.nan_to_num(np.abs(seen.flat[few] - value.flat[few]), posinf=0)
        if np.linalg.norm(error[judged]) <= WIDEST_NOISE * np.linalg.norm(signal[judged]):
            return False
    return peak(signal[judged]) > _near_zero(expected, data)


def _plainly_fails_zeros(expected: Expected, allowance: Any) -> bool:
    """A few elements nearly always tell, which saves looking at all."""
    value, quantization = expected.value, expected.tensor.quantization
    few = slice(None, None, max(1, value.size // 61))
    zero = np.broadcast_to(quantization.spread(value.shape)[1], value.shape).flat[few] if quantization else 0.0
    return bool((np.abs(value.flat[few] - zero) > np.broadcast_to(allowance, value.shape).flat[few]).any())


def _near_zero(expected: Expected, data: Iterable[Array]) -> float:
    if expected.tensor.quantization:
        return _NEAR_STEPS
    exact = expected.exact
    # Terms that cancel leave zero, up to their own rounding.
    scale = peak(exact.rss()) if exact.rss else max(map(peak, data), default=0.0)
    return max(expected.precision.tiny, _NEAR_SHARE * (min(1.0, scale) if exact.approximated else scale))
