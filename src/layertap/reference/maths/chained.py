"""The steps of a fused operator, each passing on the errors of those before it. Independent errors add in squares.

As everywhere, a `roundoff` is in multiples of u, and is worked out only when it is asked for.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import for_function
from layertap.reference.kernel import Exact
from layertap.reference.maths.functions import linear, normalize, total

_CHORD = 2.0**-6


def in_squares(*errors: Any) -> Array:
    return np.sqrt(sum(np.square(error) for error in errors))


def roundoff_of(x: Exact) -> Array:
    """For each element. A value that was only copied may still have been rounded to the kernel's own type."""
    return np.abs(x.value) if x.roundoff is None else np.broadcast_to(x.roundoff(), x.value.shape)


def inheriting(result: Exact, inherited: Callable[[], Any]) -> Exact:
    """`result`, with what its operands' errors do to it on top of its own."""
    return Exact(result.value, functools.cache(lambda: in_squares(roundoff_of(result), inherited())))


def moved(move: Callable[..., Array], *parts: Exact) -> Exact:
    """Reshape, cut or join values, and their errors with them."""
    result = Exact(move(*(part.value for part in parts)))
    if any(part.roundoff is not None for part in parts):
        result.roundoff = functools.cache(lambda: move(*map(roundoff_of, parts)))
    if any(part.extra is not None for part in parts):
        result.extra = move(
            *(np.broadcast_to(0.0 if part.extra is None else part.extra, part.value.shape) for part in parts)
        )
    return result


def left_open(x: Exact, where: Array) -> Exact:
    """`x`, with these elements unjudged as well."""
    if not where.any():
        return x
    # An infinite value would be judged all the same.
    value = np.where(where & np.isinf(x.value), 0, x.value)
    return Exact(value, x.roundoff, np.where(where, np.inf, 0.0 if x.extra is None else x.extra))


def added(*terms: Exact) -> Exact:
    values = [term.value for term in terms]
    return inheriting(total(sum(values[1:], values[0]), *values), lambda: in_squares(*map(roundoff_of, terms)))


def scaled(x: Exact, factor: Any) -> Exact:
    y = x.value * factor
    return Exact(y, lambda: in_squares(roundoff_of(x) * factor, 2 * y))


def through(x: Exact, curve: Callable[[Array], Array]) -> Exact:
    """A continuous function, which the kernel approximates."""
    y = curve(x.value)

    def inherited() -> Array:
        # The slope may be 0 at a turning point or next to a bend, so take the steeper of two chords.
        slopes = (np.abs(curve(x.value + shift) - y) / _CHORD for shift in (_CHORD, -_CHORD))
        return roundoff_of(x) * np.maximum(*slopes)

    return inheriting(Exact(y, lambda: for_function(y) + 4 * np.abs(x.value)), inherited)


def multiplied(a: Exact, b: Exact) -> Exact:
    """The matrix product."""

    def inherited() -> Array:
        squares = np.zeros(())
        if a.roundoff is not None:
            squares = squares + roundoff_of(a) ** 2 @ b.value**2
        if b.roundoff is not None:
            squares = squares + a.value**2 @ roundoff_of(b) ** 2
        return np.sqrt(squares)

    return inheriting(linear(np.matmul, a.value.shape[-1], a.value, b.value), inherited)


def normalized(
    x: Exact, axes: tuple[int, ...], epsilon: float, scale: Any, shift: Any = 0.0, centre: bool = True
) -> Exact:
    def inherited() -> Array:
        centred = x.value - x.value.mean(axes, keepdims=True) if centre else x.value
        deviation = np.sqrt(np.mean(centred**2, axes, keepdims=True) + epsilon)
        error = roundoff_of(x)
        # The mean and the deviation each move by a sum of all the errors, divided by their number.
        count = error.size // max(1, deviation.size)
        shared = np.sqrt(np.mean(error**2, axes, keepdims=True) / count) * (1 + np.abs(centred) / deviation)
        return (error + shared) / deviation * np.abs(scale)

    return inheriting(normalize(x.value, axes, epsilon, scale, shift, centre), inherited)
