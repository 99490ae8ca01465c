"""Biased rounding: errors that are each within the allowance, but all lean one way."""

import math

import numpy as np

from layertap.graph import Array, Tensor, limits
from layertap.reference import Expected
from layertap.reference.allowance import BIAS_ELEMENTS, BIAS_STEPS, DOUBLE_ROUNDING_BIAS

_ENOUGH = 4096
# Scales are float32, so a value this close to a half or a whole step is one.
_NEAR = 1e-3
FURTHEST = 0.5 + DOUBLE_ROUNDING_BIAS + _NEAR
# Truncation puts a quarter of the elements there.
_BEYOND_DOUBLE_ROUNDING = 0.05


class Roundings:
    """A bounded sample of one tensor's (exact, observed) pairs, over all samples."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._exact: list[Array] = []
        self._observed: list[Array] = []

    def add(self, expected: Expected, observed: Array) -> bool:
        """Whether these values may show a bias."""
        if sum(map(len, self._exact)) > 4 * _ENOUGH:
            return False
        low, high = limits(self._tensor.dtype)
        # A stride with no factor in common with the size visits every channel and column.
        stride = max(1, observed.size // _ENOUGH)
        while math.gcd(stride, observed.size or 1) > 1:
            stride += 1
        for step in dict.fromkeys((stride, 1)):
            exact, seen = expected.value.flat[::step], observed.flat[::step]
            live = (exact > low) & (exact < high) & (np.abs(exact % 1 - 0.5) > _NEAR)
            if np.count_nonzero(live) >= 4 * BIAS_ELEMENTS:
                break
        self._exact.append(exact[live][: 4 * _ENOUGH])
        self._observed.append(seen[live][: 4 * _ENOUGH])
        return bool((np.abs(self._observed[-1] - self._exact[-1]) > FURTHEST).any())

    def bias(self) -> str | None:
        """The bias in words, if there is one."""
        if not self._exact:
            return None
        assert self._tensor.quantization is not None
        exact, observed = np.concatenate(self._exact), np.concatenate(self._observed)
        # Truncation leaves a whole number as it is, so those would only dilute the evidence.
        fractional = np.abs(exact - np.rint(exact)) > _NEAR
        if np.count_nonzero(fractional) >= BIAS_ELEMENTS:
            exact, observed = exact[fractional], observed[fractional]
        if exact.size < BIAS_ELEMENTS:
            return None
        # Rounding twice can send a whole class of values one way, but never by more than three quarters of a step.
        if np.mean(np.abs(observed - exact) > FURTHEST) < _BEYOND_DOUBLE_ROUNDING:
            return None
        # A flat picture repeats one rounding many times; it counts once.
        distinct = np.unique(np.rint(exact / _NEAR), return_index=True)[1]
        threshold = max(BIAS_STEPS, DOUBLE_ROUNDING_BIAS + 1 / math.sqrt(distinct.size))
        error = observed - np.rint(exact)
        sides = {
            ("up", "down"): np.ones_like(exact),
            ("away from zero", "towards zero"): np.sign(exact - self._tensor.quantization.zero_point.flat[0]),
            ("away from stored 0", "towards stored 0"): np.sign(exact),
        }
        for (positive, negative), side in sides.items():
            mean = float(np.mean(error * side))
            if abs(mean) > BIAS_STEPS and abs(np.mean((error * side)[distinct])) > threshold:
                direction = positive if mean > 0 else negative
                return f"it rounds {direction}, by {abs(mean):.2f} step on average (rounding may give {BIAS_STEPS})"
        return None
