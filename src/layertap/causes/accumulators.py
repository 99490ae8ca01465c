"""Mistakes of an integer kernel's sum, and of rescaling it."""

import numpy as np

from layertap.causes.catalogue import family, rare_family
from layertap.causes.roles import slots
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array

#: A multiplier under this is one that a fixed-point kernel may lose.
_TINY = 2.0**-13
_MOST_THRESHOLDS = 6


def _wrapped(values: Array, bits: int) -> Array:
    return (values + 2.0 ** (bits - 1)) % 2.0**bits - 2.0 ** (bits - 1)


def _by_channel(trial: Trial, values: Array) -> Array | None:
    shape = np.shape(trial.exact.value)
    after = len(shape) - 2 if trial.layer.operator.startswith("Conv") else 0
    return values.reshape(-1, *[1] * after) if shape and values.size in (1, shape[-1 - after]) else None


def accumulator_step(trial: Trial) -> Array | None:
    """The real value of 1 in an integer kernel's sum."""
    known = slots(trial)
    if not known:
        return None
    x, weights = (each and each.quantization for each in (trial.operands[known[0]], trial.operands[1]))
    if not (x and weights and x.per_tensor):
        return None
    return _by_channel(trial, float(x.scale.flat[0]) * weights.scale.astype(np.float64).ravel())


def _output_step(trial: Trial) -> float | None:
    quantization = trial.output.quantization
    return float(quantization.scale[0]) if quantization and quantization.per_tensor else None


@family(rank=91)
def of_short_sums(trial: Trial) -> Mistakes:
    if (unit := accumulator_step(trial)) is None:
        return
    yield "adds up in 16 bits, which wrap around", trial.before_activation(lambda y: _wrapped(y / unit, 16) * unit)
    yield (
        "adds up in 16 bits, which saturate",
        trial.before_activation(lambda y: np.clip(y / unit, -(2**15), 2**15 - 1) * unit),
    )
    bias = (slots(trial) or (0, None))[1]
    if bias is not None and (added := _by_channel(trial, np.ravel(np.asarray(trial.real[bias])))) is not None:
        late = trial.before_activation(lambda y: _wrapped((y - added) / unit, 16) * unit + added)
        yield "adds up in 16 bits, which wrap around", late
    if step := _output_step(trial):
        yield "doesn't rescale its sum to the output's scale", trial.before_activation(lambda y: y / unit * step)


@rare_family(rank=5)
def of_32_bits(trial: Trial) -> Mistakes:
    unit, exact = accumulator_step(trial), np.asarray(trial.exact.value)
    if unit is not None and np.abs(exact / unit).max(initial=0) >= 2**31:
        yield "adds up in 32 bits, which wrap around", trial.before_activation(lambda y: _wrapped(y / unit, 32) * unit)
        saturated = trial.before_activation(lambda y: np.clip(y / unit, -(2**31), 2**31 - 1) * unit)
        yield "adds up in 32 bits, which saturate", saturated


@rare_family(rank=5)
def of_late_clamps(trial: Trial) -> Mistakes:
    """A result that is far out of range may not fit the register in which it is clamped."""
    if not (step := _output_step(trial)) or (inner := trial.unactivated()) is None:
        return
    largest = np.abs(np.asarray(inner.value) / step).max(initial=0)
    for bits in (32, 16):
        if largest >= 2 ** (bits - 1) and bits > 8 * np.dtype(trial.output.dtype).itemsize:
            wrapped = trial.before_activation(lambda y, bits=bits: _wrapped(y / step, bits) * step)  # type: ignore[misc]
            yield f"lets its rescaled result wrap around at {bits} bits before it is clamped", wrapped


@rare_family(rank=6)
def of_tiny_multipliers(trial: Trial) -> Mistakes:
    """The limit is unknown, so each that sets some channels apart from the rest is tried."""
    unit, step = accumulator_step(trial), _output_step(trial)
    if unit is None or not step:
        return
    multipliers = unit / step
    tiny = np.unique(multipliers[multipliers < _TINY])
    if trial.observed is not None and trial.observed.shape == np.shape(trial.exact.value):
        # Only a channel that gives nothing but the zero point can have lost its multiplier.
        alive = np.broadcast_to(multipliers, trial.observed.shape)[trial.output.real(trial.observed) != 0]
        tiny = tiny[tiny < alive.min(initial=np.inf)][-1:]
    for limit in tiny[:_MOST_THRESHOLDS]:
        lost = trial.before_activation(lambda y, limit=limit: np.where(multipliers <= limit, 0.0, y))  # type: ignore[misc]
        yield f"lets a multiplier of {limit:.2g} or less underflow to 0, so those channels give the zero point", lost
