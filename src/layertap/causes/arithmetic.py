"""Mistakes of arithmetic: overflow and rounding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from layertap.causes.catalogue import family
from layertap.causes.trial import Mistakes, Trial, real_of_steps
from layertap.graph import limits
from layertap.judging.distance import aligned
from layertap.reference import FLOAT32, Exact, Expected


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


@family(rank=110)
def of_rounding(trial: Trial) -> Mistakes:
    """Where integers or floats are rounded to whole numbers. `leanings` covers quantized results."""
    if trial.output.quantization or not trial.real or (x := trial.real[0]) is None or x.dtype.kind != "f":
        return
    if trial.layer.operator.lower() in ("round", "cast", "castlike") and x.shape == np.shape(trial.exact.value):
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
