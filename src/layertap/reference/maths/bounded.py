"""Values that carry a bound on their error, for recurrent layers, which round many times inside."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import DYNAMIC_RANGE, GATE_LIMIT, GATE_STEP, for_function, for_sum
from layertap.reference.maths.chained import in_squares

# Sigmoid and tanh give 15 fractional bits, from a table or polynomial that is good to 12 of those steps.
_GATE_OUTPUT_ERROR = 12 * 2.0**-15
_NORM_EPSILON = 1e-8
# Six standard deviations of an error that is spread evenly up to its bound, in multiples of that bound.
_SIX_SIGMA = 6 / math.sqrt(3)


@dataclass(frozen=True)
class Bounded:
    value: Array
    error: Any = 0.0

    def __getitem__(self, index: Any) -> "Bounded":
        return Bounded(self.value[index], self.error[index] if np.ndim(self.error) else self.error)

    def widen(self, more: Any) -> "Bounded":
        return Bounded(self.value, self.error + more)

    def through(self, monotonic: Callable[[Array], Array]) -> "Bounded":
        y = monotonic(self.value)
        ends = (np.abs(monotonic(self.value + shift) - y) for shift in (self.error, -self.error))
        return Bounded(y, np.maximum(*ends))

    def clip(self, limit: float) -> "Bounded":
        """A limit of 0 means none."""
        return self.through(lambda x: np.clip(x, -limit, limit)) if limit > 0 else self


@dataclass
class Weights:
    """A matrix of [outputs, inputs] that is used at every time step, and so is squared only once."""

    values: Array

    @cached_property
    def squares(self) -> Array:
        return self.values**2


@dataclass(frozen=True)
class Arithmetic:
    """How a recurrent kernel computes: in floats of unit roundoff `unit`, with 8-bit weights, or in integers."""

    unit: float
    dynamic_range: bool = False
    integer: bool = False

    def _together(self, *errors: Any) -> Any:
        """Independent errors add in squares. Those of integer tables are no noise, and can all be at their worst."""
        return sum(errors) if self.integer else in_squares(*errors)

    def add(self, *terms: Bounded) -> Bounded:
        y = np.asarray(sum(term.value for term in terms))
        rounding = self.unit * for_sum(len(terms), in_squares(*(term.value for term in terms)), y)
        return Bounded(y, self._together(rounding, *(term.error for term in terms)))

    def accumulate(self, kept: Bounded, news: Bounded) -> Bounded:
        """A cell's update. A steady input makes the same error at every step, so here errors add as they are."""
        return self.add(Bounded(kept.value), news).widen(kept.error)

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        y = a.value * b.value
        inherited = np.abs(a.value) * b.error + (np.abs(b.value) + b.error) * a.error
        return Bounded(y, inherited + 2 * self.unit * np.abs(y))

    def project(self, x: Bounded, matrix: Array | Weights) -> Bounded:
        """x times the transpose of `matrix`."""
        weights = matrix if isinstance(matrix, Weights) else Weights(matrix)
        terms, y = x.value.shape[-1], x.value @ weights.values.T
        rounding = self.unit * for_sum(terms, np.sqrt(x.value**2 @ weights.squares.T), y)
        error = x.error
        if self.dynamic_range:
            # Each row has its own range, in which 0 is exact.
            error = error + DYNAMIC_RANGE * np.abs(x.value).max(-1, keepdims=True, initial=0) * (x.value != 0)
        if not np.count_nonzero(error):
            return Bounded(y, rounding)
        if np.shape(error) != x.value.shape:
            error = np.broadcast_to(error, x.value.shape)
        # No sum of a few terms reaches six standard deviations, and integer errors are added at their worst anyway.
        reach = min(_SIX_SIGMA, math.sqrt(terms)) if self.integer else _SIX_SIGMA
        scattered = reach * np.sqrt(error**2 @ weights.squares.T)
        # Equal inputs all err the same way.
        return Bounded(y, rounding + np.maximum(scattered, np.abs(error @ weights.values.T)))

    def activate(self, x: Bounded, function: Callable[[Array], Array]) -> Bounded:
        y = x.through(function)
        if not self.integer:
            return y.widen(self.unit * for_function(y.value))
        clipped = np.abs(function(np.clip(x.value, -GATE_LIMIT, GATE_LIMIT)) - y.value)
        return x.widen(GATE_STEP).through(function).widen(clipped + _GATE_OUTPUT_ERROR)

    def normalize(self, x: Bounded) -> Bounded:
        count, centred = x.value.shape[-1], x.value - x.value.mean(-1, keepdims=True)
        spread = np.sqrt(np.mean(centred**2, -1, keepdims=True) + _NORM_EPSILON)
        error = x.error + self.unit * for_sum(count, np.abs(x.value), 0.0)
        # The mean and the spread each move by an average of the errors, which is at most their root mean square.
        shared = np.sqrt(np.mean(error**2, -1, keepdims=True)) * min(1.0, _SIX_SIGMA / math.sqrt(count))
        y = centred / spread
        return Bounded(y, (error + shared * (1 + np.abs(y))) / np.maximum(spread - shared, spread * 1e-3))
