"""Solving for one number: an epsilon, a slope, a factor or a limit."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from layertap.conversion.causes.half import LEAST_FITTED, Cause, Half, shown
from layertap.graph import Array, Layer, Tensor

_MOST_NUMBERS, _ROUNDS = 8, 8
Run = Callable[[float], Array | None]


def of_numbers(half: Half, other: Half) -> Iterator[Cause]:
    if not half.runnable or half.wrong < LEAST_FITTED or half.own.shape != half.target.shape:
        return
    offered = [value for _, _, value, _ in _numbers(other)]
    for layer, label, present, run in itertools.islice(_numbers(half), _MOST_NUMBERS):
        needed = next((value for value in offered if value != present and half.reproduces(run(value))), None)
        needed = _solved(half, run, present) if needed is None else needed
        if needed is not None:
            yield half.has(layer, label + shown(present), shown(needed))


def _numbers(half: Half) -> Iterator[tuple[Layer, str, float, Run]]:
    """Each with its layer, its label, and a function that runs the half with another."""

    def with_option(layer: Layer, name: str) -> Run:
        return lambda value: half.run({layer: layer.copy(options=layer.options | {name: value})})

    def with_constant(tensor: Tensor, shape: tuple[int, ...]) -> Run:
        return lambda value: half.run(constants={tensor: np.full(shape, value)})

    for layer in half.layers:
        for name, value in half.options(layer).items():
            if isinstance(value, float):
                yield layer, f"{name}=", value, with_option(layer, name)
    for layer, tensor, values in half.constants():
        if tensor.is_float and values.dtype.kind != "c" and (values == values.flat[0]).all():
            yield layer, "the constant ", float(values.flat[0]), with_constant(tensor, values.shape)


def _solved(half: Half, run: Run, present: float) -> float | None:
    """The best of some powers of ten, improved by Newton's method, in the fewest digits that still reproduce."""
    scale = present if present and np.isfinite(present) else 1.0
    starts = [present, -present, 0.0, *(scale * 10.0**power for power in (-6, -3, -2, -1, -0.5, 0.5, 1, 2, 3, 6))]
    value = min(starts, key=lambda each: half.distance(run(each)))
    for _ in range(_ROUNDS):
        step = 1e-2 * abs(value or scale)
        here, there = run(value), run(value + step)
        if here is None or there is None or not here.shape == there.shape == half.target.shape:
            return None
        slope = (there - here * np.float64(1)).ravel() / step
        change = float(slope @ (half.target - here * np.float64(1)).ravel() / (slope @ slope))
        if not np.isfinite(change) or half.distance(run(value + change)) >= 0.99 * half.distance(here):
            break
        value += change
    if not half.reproduces(run(value)):
        return None
    rounded = (float(f"{value:.{digits}g}") for digits in range(1, 7))
    return next((each for each in rounded if half.reproduces(run(each))), value)
