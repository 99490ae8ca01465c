"""Mistakes of arithmetic: overflow, rounding, and positions of too few bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from layertap.causes.catalogue import family
from layertap.causes.roles import slots
from layertap.causes.trial import Mistakes, Trial, real_of_steps
from layertap.graph import Array, limits
from layertap.judging.distance import aligned
from layertap.reference import FLOAT32, Exact, Expected
from layertap.reference.maths.resize import interpolate

_POSITION_BITS = (8, 10, 11, 12)


def _wrapped(values: Array, bits: int) -> Array:
    return (values + 2.0 ** (bits - 1)) % 2.0**bits - 2.0 ** (bits - 1)


@family(rank=90)
def of_overflow(trial: Trial) -> Mistakes:
    output, exact = trial.output, np.asarray(trial.exact.value)
    if output.quantization and output.quantization.per_tensor:
        (low, high), (scale, zero) = limits(output.dtype), output.quantization.spread(())
        steps, levels = exact / scale + zero, high - low + 1
        seen = None if trial.observed is None else aligned(trial.observed, exact.shape)
        # Next to the seam, rounding decides on which end a value lands.
        around = (low + high) / 2 if seen is None else seen
        wrapped = steps - levels * np.rint((steps - around) / levels)
        inside = (wrapped > low - 2) & (wrapped < high + 2)
        wrapped = np.where(inside, wrapped, (steps - low) % levels + low)
        yield "wraps around instead of saturating", trial.giving(real_of_steps(output, wrapped))
    if (unit := _accumulator_step(trial)) is not None:
        yield "adds up in 16 bits, which wrap around", trial.before_activation(lambda y: _wrapped(y / unit, 16) * unit)
        yield (
            "adds up in 16 bits, which saturate",
            trial.before_activation(lambda y: np.clip(y / unit, -(2**15), 2**15 - 1) * unit),
        )
        bias = (slots(trial) or (0, None))[1]
        if bias is not None and (added := _by_channel(trial, np.ravel(np.asarray(trial.real[bias])))) is not None:
            late = trial.before_activation(lambda y: _wrapped((y - added) / unit, 16) * unit + added)
            yield "adds up in 16 bits, which wrap around", late
        if output.quantization and output.quantization.per_tensor:
            yield "doesn't rescale its sum to the output's scale", trial.before_activation(lambda y: y / unit * scale)


def _by_channel(trial: Trial, values: Array) -> Array | None:
    shape = np.shape(trial.exact.value)
    after = len(shape) - 2 if trial.layer.operator.startswith("Conv") else 0
    return values.reshape(-1, *[1] * after) if shape and values.size in (1, shape[-1 - after]) else None


def _accumulator_step(trial: Trial) -> Array | None:
    """The real value of 1 in an integer kernel's sum."""
    known = slots(trial)
    x, weights = (
        (each and each.quantization for each in (trial.operands[known[0]], trial.operands[1]))
        if known
        else (None, None)
    )
    if not (x and weights and x.per_tensor):
        return None
    return _by_channel(trial, float(x.scale.flat[0]) * weights.scale.astype(np.float64).ravel())


@family(rank=110)
def of_rounding(trial: Trial) -> Mistakes:
    """Where integers or floats are rounded to whole numbers. `leanings` covers quantized results."""
    if trial.output.quantization or not trial.real or (x := trial.real[0]) is None or x.dtype.kind != "f":
        return
    if trial.layer.operator.lower() in ("round", "cast") and x.shape == np.shape(trial.exact.value):
        ways = {"rounds down": np.floor(x), "truncates": np.trunc(x), "rounds to the nearest": np.rint(x)}
        ways |= {"rounds ties away from zero": np.trunc(x + np.copysign(0.5, x)), "rounds ties up": np.floor(x + 0.5)}
        yield from ((words, Exact(FLOAT32.round(values))) for words, values in ways.items())


def leanings(expected: Expected) -> Iterator[tuple[str, Any]]:
    """Each way to drop a fraction, with the direction in which it moves each element."""
    assert expected.tensor.quantization
    value, zero = expected.value, expected.tensor.quantization.spread(expected.value.shape)[1]
    yield "truncates (rounds down) instead of rounding to the nearest", -1
    yield "rounds up instead of to the nearest", 1
    yield "truncates towards zero instead of rounding to the nearest", -np.sign(value - zero)
    yield "truncates towards stored 0 instead of rounding to the nearest", -np.sign(value)


@family(rank=100)
def of_positions(trial: Trial) -> Mistakes:
    """Fixed-point kernels step from one sampling position to the next."""
    options, x = trial.layer.options, trial.real[0] if trial.real else None
    if trial.layer.operator != "RESIZE_BILINEAR" or x is None:
        return
    for bits in _POSITION_BITS:
        y, one = x.astype(np.float64), 2**bits
        for axis in (1, 2):
            target = np.shape(trial.exact.value)[axis]
            ends = bool(options["align_corners"] and target > 1)
            step = (one * (x.shape[axis] - ends) + (target - ends) // 2) // (target - ends)
            start = (step // 2 - one // 2) * options["half_pixel_centers"]
            y = interpolate(y, axis, (np.arange(target) * step + start) / one)
        yield f"keeps its step between samples to {bits} fractional bits, so the position drifts", trial.giving(y)
