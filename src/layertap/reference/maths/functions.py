"""Scalar functions, sums and softmax, each with what float arithmetic may add to it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layertap.dialects.window import Window
from layertap.graph import Array
from layertap.reference.allowance import FLOAT32, for_erf, for_function, for_probability, for_product, for_sum
from layertap.reference.kernel import Exact, scalar
from layertap.reference.maths.windows import pool

_ERF_NODES, _ERF_END = 1024, 6
#: The product of two squares of this size, and a long sum of those, is far inside float32's range.
_FLOAT32_SQUARES = 2.0**40


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@functools.cache
def _erf_table() -> Array:
    return np.array([math.erf(node / _ERF_NODES) for node in range(_ERF_END * _ERF_NODES + 1)])


def erf(x: Array) -> Array:
    """NumPy has none. Four Taylor terms from the nearest of 1024 nodes a unit are exact to float64."""
    size = np.minimum(np.abs(x), _ERF_END)
    node = np.rint(np.nan_to_num(size) * _ERF_NODES).astype(np.intp)
    a = node / _ERF_NODES
    h = size - a
    series = h * (1 + h * (-a + h * ((2 * a * a - 1) / 3 + h * a * (3 - 2 * a * a) / 6)))
    return np.copysign(_erf_table()[node] + 2 / math.sqrt(math.pi) * np.exp(-a * a) * series, x)


def gelu(x: Array, approximate: bool) -> Array:
    gate = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else erf(x / math.sqrt(2))
    return x * (1 + gate) / 2


def product(y: Array) -> Exact:
    return Exact(y, lambda: for_product(y))


def function(y: Array, argument: Array | None = None) -> Exact:
    """With `argument`: the function scales or reduces it, and so errs in proportion to it as well."""
    return Exact(y, lambda: for_function(y) + (0 if argument is None else 4 * np.abs(argument)), approximated=True)


def error_function(x: Array) -> Exact:
    y = erf(x)
    return Exact(y, lambda: for_erf(y), approximated=True)


def total(y: Array, *terms: Array) -> Exact:
    """A sum or difference of a few terms."""
    return Exact(y, lambda: for_sum(len(terms), sum(np.abs(term) for term in terms)))


def linear(operation: Callable[..., Array], terms: int, *operands: Array) -> Exact:
    """An operation that adds up `terms` products of its operands. On their squares, it adds up the terms' squares."""
    y = operation(*operands)
    return _sum(y, terms, lambda: _rss(operation, terms, operands))


def averaged(operation: Callable[[Array], Array], terms: int, x: Array) -> Exact:
    """An operation that takes means of `terms` values."""
    return _sum(operation(x), terms, lambda: np.sqrt(operation(np.square(x, dtype=np.float64)) / max(1, terms)))


def _sum(y: Array, terms: int, rss: Callable[[], Array]) -> Exact:
    rss = functools.cache(rss)
    return Exact(y, lambda: for_sum(terms, rss(), y), terms=terms, rss=rss)


def _rss(operation: Callable[..., Array], terms: int, operands: Sequence[Array]) -> Array:
    """In float32 where the squares fit it, since a bound needs few digits and this is half of the work."""
    if len(operands) in (2, 3):
        squares = [np.square(operand, dtype=np.float32, casting="unsafe") for operand in operands]
        peaks = [float(square.max(initial=0)) for square in squares]
        if all(1 / _FLOAT32_SQUARES < peak < _FLOAT32_SQUARES for peak in peaks[:2]) and peaks[-1] < _FLOAT32_SQUARES:
            # What underflow may have lost.
            return np.sqrt(operation(*squares) + terms * FLOAT32.tiny * max(1.0, *peaks[:2]))
    return np.sqrt(operation(*(np.square(operand, dtype=np.float64) for operand in operands)))


def divide_integers(a: Array, b: Array) -> Array:
    """The quotient rounded towards zero."""
    return (a - np.fmod(a, b)) // b


def softmax(x: Array, axis: Any) -> Exact:
    peak = x.max(axis, keepdims=True)
    weights = np.exp(x - peak)
    y = weights / weights.sum(axis, keepdims=True)

    def roundoff() -> Array:
        # A masked logit is infinite and its weight is 0: it adds no error.
        exponent = 4 * np.where(y > 0, np.abs(x) + np.abs(peak), 0) * y
        denominator = for_sum(x.size // max(1, peak.size), np.sqrt(np.sum(y * y, axis, keepdims=True)), 1.0)
        return for_probability(y) + exponent + y * (denominator + exponent.sum(axis, keepdims=True))

    return Exact(y, roundoff, approximated=True)


def log_softmax(x: Array, axis: Any) -> Exact:
    peak = x.max(axis, keepdims=True)
    others = np.where(x == peak, 0, np.exp(x - peak)).sum(axis, keepdims=True)
    y = x - peak - np.log1p(others + ((x == peak).sum(axis, keepdims=True) - 1))
    return Exact(
        y, lambda: for_function(y) + for_sum(x.size // max(1, peak.size), 1) + for_sum(2, np.abs(x) + np.abs(peak))
    )


def reduce_product(x: Array, axes: tuple[int, ...], keep: bool) -> Exact:
    y = np.prod(x, axes, keepdims=keep, dtype=x.dtype)
    return Exact(y, lambda: for_sum(x.size // max(1, y.size), np.abs(y)))


def cumulative_sum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Exact:
    def running(values: Array) -> Array:
        values = np.moveaxis(np.flip(values, axis) if reverse else values, axis, 0)
        sums = np.cumsum(values, 0, dtype=values.dtype)
        if exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        sums = np.moveaxis(sums, 0, axis)
        return np.flip(sums, axis) if reverse else sums

    return linear(running, x.shape[axis], x)


def normalize(
    x: Array, axes: tuple[int, ...], epsilon: float, scale: Any, shift: Any = 0.0, centre: bool = True
) -> Exact:
    """(x - mean) / sqrt(variance + epsilon) * scale + shift. Without `centre`, the mean is taken as 0."""
    mean = x.mean(axes, keepdims=True) if centre else np.zeros(())
    variance = np.mean((x - mean) ** 2, axes, keepdims=True) + epsilon
    scaled = (x - mean) / np.sqrt(variance) * scale

    def roundoff() -> Array:
        terms = x.size // max(1, variance.size)
        # The variance may be taken as the mean square less the squared mean, which cancels.
        square = np.mean(x * x, axes, keepdims=True)
        of_squares = np.sqrt(np.mean(np.square(x * x), axes, keepdims=True) / max(1, terms))
        of_mean = for_sum(terms, np.sqrt(square / max(1, terms)), mean) if centre else 0.0
        of_variance = (for_sum(terms, of_squares, square) + 2 * np.abs(mean) * of_mean) / variance
        # The root halves the variance's relative error. The mean may be multiplied out before it is subtracted.
        offset = (of_mean + 4 * (np.abs(x) + np.abs(mean))) / np.sqrt(variance) * np.abs(scale)
        return np.abs(scaled) * of_variance / 2 + for_product(scaled) + offset + 4 * np.abs(shift)

    return Exact(scaled + shift, roundoff)


def power(a: Array, b: Array) -> Exact:
    if np.size(b) == 1 and np.ndim(b) <= np.ndim(a) and a.dtype.kind == "f" and scalar(b) == 2:
        # Every norm squares, and NumPy's general power is slow.
        y = a * a
    else:
        y = np.power(a, b)
    # It is computed as exp(b log a), so the result inherits the rounding of its own logarithm.
    return Exact(y, lambda: for_function(y) + 4 * np.abs(np.nan_to_num(y * np.log(np.abs(y)))), approximated=True)


def arange(start: Array, limit: Array, delta: Array) -> Exact:
    first, end, step = scalar(start), scalar(limit), scalar(delta)
    if start.dtype.kind != "f":
        return Exact(np.arange(first, end, step))
    # The length is defined by float32 arithmetic, and kernels add the step again and again.
    count = np.arange(math.ceil((np.float32(end) - np.float32(first)) / np.float32(step)))
    return Exact(first + count * step, lambda: (count + for_sum(1, 1)) * (abs(first) + count * abs(step)))


def reverse_sequences(x: Array, lengths: Sequence[int], batch_axis: int, time_axis: int) -> Array:
    y = x.copy()
    source, target = (np.moveaxis(each, (batch_axis, time_axis), (0, 1)) for each in (x, y))
    for batch, length in enumerate(lengths):
        target[batch, :length] = source[batch, :length][::-1]
    return y


def local_response(x: Array, axis: int, reach: tuple[int, int], bias: float, alpha: float, beta: float) -> Exact:
    """x / (bias + alpha * the sum of squares from `reach` channels before to after) ** beta."""
    rows = np.moveaxis(x * x, axis, -1)
    sums = pool(rows.reshape(-1, x.shape[axis], 1), Window([sum(reach) + 1], [1], [1]), [reach], np.add, 0)
    base = bias + alpha * np.moveaxis(sums.reshape(rows.shape), -1, axis)
    y = x * base**-beta
    # A running sum over the channels carries the rounding of every square that passed through it.
    carried = for_sum(2 * x.shape[axis], alpha * (x * x).sum(axis, keepdims=True)) / base
    return Exact(y, lambda: 2 * for_product(y) + np.abs(beta * y) * carried)
