"""Resampling along one axis at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call


def interpolate(x: Array, axis: int, positions: Array) -> Array:
    """Linear interpolation at `positions`; beyond the first and last sample it repeats them."""
    positions = np.clip(positions, 0, x.shape[axis] - 1)
    low = np.floor(positions).astype(np.intp)
    weight = (positions - low).reshape([-1 if i == axis else 1 for i in range(x.ndim)])
    result = np.take(x, low, axis)
    result *= 1 - weight
    result += np.take(x, np.minimum(low + 1, x.shape[axis] - 1), axis) * weight
    return result


def interpolation_roundoff(x: Array, axes: Sequence[int]) -> Array:
    """A position is itself a float: it errs by 2u times the axis's length, across a step of up to twice the peak."""
    return (8 + 4 * sum(x.shape[axis] for axis in axes)) * np.abs(x).max(tuple(axes), keepdims=True, initial=0)


def nearest(
    x: Array,
    choices: dict[int, tuple[Array, Array]],
    observed: Array | None,
    shown: Callable[[Array], Array] = np.asarray,
) -> Array:
    """Pick cells by index. Each axis has the exact indices, and those that float32 positions give where they differ.

    Of those, it takes the one that would be `shown` as what was `observed`.
    """
    results = [x]
    for axis, (exact, rounded) in choices.items():
        valid = [exact] if observed is None or np.array_equal(exact, rounded) else [exact, rounded]
        results = [np.take(each, np.clip(index, 0, x.shape[axis] - 1), axis) for each in results for index in valid]
    best = results[0]
    for other in results[1:]:
        best = np.where(np.abs(shown(other) - observed) < np.abs(shown(best) - observed), other, best)
    return best


def nearest_in(call: Call, x: Array, choices: dict[int, tuple[Array, Array]]) -> Array:
    """With the choices that the runtime was seen to make, or in a noisy run with any that it might."""
    noise = call.evaluator.noise
    # Another cell is a large step, so only the runs that use all of a kernel's freedom take it.
    if noise is not None and call.evaluator.strength == 1:
        choices = {
            axis: (np.where(noise.random(len(exact)) < 0.5, exact, rounded), rounded)
            for axis, (exact, rounded) in choices.items()
        }
    shape = tuple(len(choices[axis][0]) if axis in choices else size for axis, size in enumerate(x.shape))
    return nearest(x, choices, call.hint(0, shape), call.as_observed)
