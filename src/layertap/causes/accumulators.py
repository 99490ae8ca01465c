"""Mistakes of an integer kernel's sum, and of rescaling it."""

import math

import numpy as np

from layertap.causes.catalogue import family, rare_family
from layertap.causes.padding import geometry
from layertap.causes.roles import slots
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array
from layertap.reference.maths.windows import slide

#: A multiplier under this is one that a fixed-point kernel may lose.
_TINY = 2.0**-13
_MOST_THRESHOLDS = 6
#: More pairs of products than this take too long to add up one by one.
_MOST_PAIRS = 2**24


def _wrapped(values: Array, bits: int) -> Array:
    return (values + 2.0 ** (bits - 1)) % 2.0**bits - 2.0 ** (bits - 1)


def _by_channel(trial: Trial, values: Array) -> Array | None:
    shape = np.shape(trial.exact.value)
    after = len(shape) - 2 if trial.layer.operator.startswith("Conv") else 0
    return values.reshape(-1, *[1] * after) if shape and values.size in (1, shape[-1 - after]) else None


def _accumulator_step(trial: Trial) -> Array | None:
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
    if (unit := _accumulator_step(trial)) is None:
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
    unit, step, exact = _accumulator_step(trial), _output_step(trial), np.asarray(trial.exact.value)
    if unit is not None and np.abs(exact / unit).max(initial=0) >= 2**31:
        yield "adds up in 32 bits, which wrap around", trial.before_activation(lambda y: _wrapped(y / unit, 32) * unit)
        saturated = trial.before_activation(lambda y: np.clip(y / unit, -(2**31), 2**31 - 1) * unit)
        yield "adds up in 32 bits, which saturate", saturated
    if step and np.abs(exact / step).max(initial=0) >= 2**31:
        words = "lets its rescaled result wrap around at 32 bits before it is clamped"
        yield words, trial.before_activation(lambda y: _wrapped(y / step, 32) * step)


@rare_family(rank=6)
def of_tiny_multipliers(trial: Trial) -> Mistakes:
    """The limit is unknown, so each that sets some channels apart from the rest is tried."""
    unit, step = _accumulator_step(trial), _output_step(trial)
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


@family(rank=92)
def of_pairs(trial: Trial) -> Mistakes:
    """An x86 instruction multiplies unsigned bytes by signed ones, and adds each two products in 16 bits."""
    operator, (x, weights) = trial.layer.operator, [*trial.stored, None, None][:2]
    unit = 1.0 if operator in ("MatMulInteger", "ConvInteger") else _accumulator_step(trial)
    if unit is None or x is None or weights is None or weights.dtype != np.int8 or x.itemsize != 1:
        return
    matrices = _as_matrices(trial, x.astype(np.int32) + 128 * (x.dtype == np.int8), weights.astype(np.int32))
    if matrices is None or matrices[0].size * len(matrices[1]) > 2 * _MOST_PAIRS:
        return
    rows, columns = (np.pad(each, [(0, 0)] * (each.ndim - 1) + [(0, each.shape[-1] % 2)]) for each in matrices)
    lost = np.empty((*rows.shape[:-1], len(columns)))
    for channel, column in enumerate(columns):
        pairs = rows[..., ::2] * column[::2] + rows[..., 1::2] * column[1::2]
        lost[..., channel] = (np.clip(pairs, -(2**15), 2**15 - 1) - pairs).sum(-1)
    lost = np.moveaxis(lost, -1, 1) if operator.startswith("Conv") else lost
    if lost.any() and lost.size == np.size(trial.exact.value):
        words = "adds each pair of products in 16 bits, which saturate, as x86 does without VNNI"
        yield words, trial.before_activation(lambda y: y + lost.reshape(y.shape) * unit)


def _as_matrices(trial: Trial, x: Array, weights: Array) -> tuple[Array, Array] | None:
    """The data and each channel's weights, with the terms of a sum along the last axis, in the order of memory."""
    operator, options = trial.layer.operator, trial.layer.options
    if operator == "FULLY_CONNECTED":
        return x.reshape(-1, weights.shape[-1]), weights
    if operator in ("MatMul", "MatMulInteger", "Gemm") and weights.ndim == 2 and not options.get("transA"):
        return x, weights if options.get("transB") else weights.T
    found, source = geometry(trial), trial.operands[0]
    if operator not in ("CONV_2D", "Conv") or found is None or not (source and source.quantization):
        return None
    if operator == "Conv":
        x, weights = np.moveaxis(x, 1, -1), np.moveaxis(weights, 1, -1)
    products = x.size * weights[..., 0].size / math.prod(found[0].strides)
    if x.shape[-1] != weights.shape[-1] or products > 4 * _MOST_PAIRS:
        return None
    zero = int(source.quantization.zero_point[0]) + 128 * (source.dtype == "int8")
    patches = np.moveaxis(slide(x, found[0], found[1], zero), x.ndim - 1, -1)
    return patches.reshape(*patches.shape[: x.ndim - 1], -1), weights.reshape(len(weights), -1)
