"""Values that carry a bound on their error, for layers that round many times inside."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import DYNAMIC_RANGE, GATE_LIMIT, GATE_STEP, for_function, for_sum

# Sigmoid and tanh give 15 fractional bits, from a table or polynomial that is good to 12 of those steps.
_GATE_OUTPUT_ERROR = 12 * 2.0**-15
_NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class Bounded:
    value: Array
    error: Any = 0.0

    def widen(self, more: Any) -> "Bounded":
        return Bounded(self.value, self.error + more)

    def through(self, monotonic: Callable[[Array], Array]) -> "Bounded":
        y = monotonic(self.value)
        ends = (np.abs(monotonic(self.value + shift) - y) for shift in (self.error, -self.error))
        return Bounded(y, np.maximum(*ends))

    def clip(self, limit: float) -> "Bounded":
        """A limit of 0 means none."""
        return self.through(lambda x: np.clip(x, -limit, limit)) if limit > 0 else self


@dataclass(frozen=True)
class Arithmetic:
    """How a recurrent kernel computes: in floats of unit roundoff `unit`, with 8-bit weights, or in integers."""

    unit: float
    dynamic_range: bool = False
    integer: bool = False

    def add(self, *terms: Bounded) -> Bounded:
        rounding = self.unit * for_sum(len(terms), sum(np.abs(term.value) for term in terms))
        return Bounded(np.asarray(sum(term.value for term in terms)), sum(term.error for term in terms) + rounding)

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        y = a.value * b.value
        return Bounded(y, np.abs(a.value) * b.error + (np.abs(b.value) + b.error) * a.error + 2 * self.unit * np.abs(y))

    def project(self, x: Bounded, weights: Array) -> Bounded:
        """x times the transpose of `weights`."""
        error = x.error + self.unit * for_sum(weights.shape[1], np.abs(x.value))
        if self.dynamic_range:
            error = error + DYNAMIC_RANGE * np.abs(x.value).max(initial=0)
        return Bounded(x.value @ weights.T, error @ np.abs(weights).T)

    def activate(self, x: Bounded, function: Callable[[Array], Array]) -> Bounded:
        y = x.through(function)
        if not self.integer:
            return y.widen(self.unit * for_function(y.value))
        clipped = np.abs(function(np.clip(x.value, -GATE_LIMIT, GATE_LIMIT)) - y.value)
        return x.widen(GATE_STEP).through(function).widen(clipped + _GATE_OUTPUT_ERROR)

    def normalize(self, x: Bounded) -> Bounded:
        centred = x.value - x.value.mean(-1, keepdims=True)
        spread = np.sqrt(np.mean(centred**2, -1, keepdims=True) + _NORM_EPSILON)
        error = x.error + self.unit * for_sum(x.value.shape[-1], np.abs(x.value))
        # The mean and the spread each move by no more than the errors' root mean square.
        typical = np.sqrt(np.mean(error**2, -1, keepdims=True))
        y = centred / spread
        return Bounded(y, (error + typical * (1 + np.abs(y))) / np.maximum(spread - typical, spread * 1e-3))
