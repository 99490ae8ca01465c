"""An x86 instruction multiplies unsigned bytes by signed ones, and saturates each sum of two products at 16 bits."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layertap.causes.accumulators import accumulator_step
from layertap.causes.catalogue import family, rare_family
from layertap.causes.padding import geometry
from layertap.causes.roles import slots
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array
from layertap.reference.maths.dynamic import through_8_bits
from layertap.reference.maths.windows import slide
from layertap.reference.onnx.quantized import by_row

IN_PAIRS = "adds each pair of products in 16 bits, which saturate, as x86 does without VNNI"
IN_7_BITS = "rounds its weights to 7 bits, so that pairs of products can't saturate"
#: The most cells that a convolution's windows are written out to, and the most pairs that are added up one by one.
_MOST_CELLS, _MOST_PAIRS = 2**26, 2**28


@dataclass(frozen=True)
class _Operands:
    #: As unsigned bytes, with the value that pads it.
    data: Array
    zero: int
    weights: Array
    #: The real value of 1 in the sum.
    unit: Array | float


@rare_family(rank=7)
def of_pairs(trial: Trial) -> Mistakes:
    if (operands := _operands(trial)) is None or operands.weights.dtype != np.int8:
        return
    unit, shape = operands.unit * trial.layer.options.get("alpha", 1.0), np.shape(trial.exact.value)
    is_convolution = trial.layer.operator in ("CONV_2D", "Conv", "ConvInteger")
    for lost in _lost_in_convolution(trial, operands) if is_convolution else [_lost_in_product(trial, operands)]:
        if lost is not None and lost.any() and lost.size == math.prod(shape):
            yield IN_PAIRS, trial.before_activation(functools.partial(np.add, lost.reshape(shape) * unit))


@family(rank=92)
def of_halved_weights(trial: Trial) -> Mistakes:
    """A kernel can keep its pairs from saturating, at a price."""
    weights = trial.operands[1] if slots(trial) else None
    if weights and weights.dtype == "int8" and weights.quantization:
        halved = weights.real(np.rint(np.asarray(trial.stored[1]) / 2) * 2)
        yield IN_7_BITS, trial.run({1: halved})


def _operands(trial: Trial) -> _Operands | None:
    operator, (x, weights, third, fourth) = trial.layer.operator, [*trial.stored, None, None, None, None][:4]
    if x is None or weights is None or not x.size:
        return None
    if operator == "com.microsoft.DynamicQuantizeMatMul":
        real = np.asarray(trial.real[0])
        low = real.min(initial=0)
        step = (real.max(initial=0) - low) / 255 or 1.0
        levels = np.rint(through_8_bits(real).value / step) - np.rint(low / step)
        return _Operands(levels.clip(0, 255).astype(np.uint8), 0, weights, step * np.asarray(third, np.float64))
    if x.dtype not in (np.int8, np.uint8):
        return None
    unit: Array | float | None
    if operator in ("MatMulInteger", "ConvInteger"):
        zero, unit = 0 if third is None else int(third.flat[0]), 1.0
    elif operator == "com.microsoft.MatMulIntegerToFloat":
        zero, unit = 0, np.asarray(by_row(third), np.float64) * np.asarray(fourth, np.float64)
    else:
        quantization = trial.operands[0] and trial.operands[0].quantization
        zero, unit = int(quantization.zero_point.flat[0]) if quantization else 0, accumulator_step(trial)
    shift = 128 * (x.dtype == np.int8)
    return None if unit is None else _Operands((x + np.int16(shift)).astype(np.uint8), zero + shift, weights, unit)


def _lost_in_product(trial: Trial, operands: _Operands) -> Array | None:
    operator, options, x, weights = trial.layer.operator, trial.layer.options, operands.data, operands.weights
    if operator == "FULLY_CONNECTED":
        return _lost(x.reshape(-1, weights.shape[-1]), weights)
    if operator != "Gemm" and "MATMUL" not in operator.upper():
        return None
    x, weights = np.atleast_2d(x), weights[:, None] if weights.ndim == 1 else weights
    x = x.swapaxes(-1, -2) if options.get("transA") or options.get("adj_x") else x
    weights = weights if options.get("transB") or options.get("adj_y") else weights.swapaxes(-1, -2)
    if weights.ndim == 2:
        return _lost(x.reshape(-1, x.shape[-1]), weights)
    batches = np.broadcast_shapes(x.shape[:-2], weights.shape[:-2])
    x, weights = (np.broadcast_to(each, (*batches, *each.shape[-2:])) for each in (x, weights))
    return _joined([_lost(x[at], weights[at]) for at in np.ndindex(batches)], axis=0)


def _lost_in_convolution(trial: Trial, operands: _Operands) -> Iterator[Array]:
    """With an odd number of channels, a cell's last is paired with the next cell's first, or with nothing."""
    x, weights, is_planar = operands.data, operands.weights, trial.layer.format == "onnx"
    if is_planar:
        x, weights = np.moveaxis(x, 1, -1), np.moveaxis(weights, 1, -1)
    if (found := geometry(trial)) is None:
        return
    window, pads, _ = found
    if x.size * weights[0, ..., 0].size / math.prod(window.strides) > _MOST_CELLS:
        return
    windows = np.moveaxis(slide(x, window, pads, operands.zero), x.ndim - 1, -1)
    depth, positions = weights.shape[-1], windows.shape[: x.ndim - 1]
    groups = x.shape[-1] // depth

    def as_rows(values: Array, rows: int, spare: int) -> Array:
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, spare)]).reshape(rows, -1)

    for spare in (0, 1) if depth % 2 and depth > 1 else (0,):
        parts = [
            _lost(as_rows(cells, math.prod(positions), spare), as_rows(filters, len(filters), spare))
            for cells, filters in zip(np.split(windows, groups, -1), np.split(weights, groups), strict=True)
        ]
        if (lost := _joined(parts, axis=1)) is not None:
            lost = lost.reshape(*positions, -1)
            yield np.moveaxis(lost, -1, 1) if is_planar else lost


def _joined(parts: list[Array | None], axis: int) -> Array | None:
    whole = [each for each in parts if each is not None]
    return np.concatenate(whole, axis) if len(whole) == len(parts) > 0 else None


def _lost(rows: Array, channels: Array) -> Array | None:
    """What saturation takes from each row's sum with each channel's weights. None where that would take too long."""
    end = rows.shape[1] // 2 * 2
    first, second = channels[:, 0:end:2].astype(np.int16), channels[:, 1:end:2].astype(np.int16)
    # Few pairs of weights are large enough to saturate, even on the largest data.
    at_risk = np.abs(first + second) > 2**15 // 255
    if len(rows) * np.count_nonzero(at_risk) > _MOST_PAIRS:
        return None
    lost, terms = np.zeros((len(channels), len(rows))), np.ascontiguousarray(rows.T)
    for channel in np.flatnonzero(at_risk.any(1)):
        at = np.flatnonzero(at_risk[channel])
        sums = terms[2 * at] * first[channel, at, None].astype(np.int32)
        sums += terms[2 * at + 1] * second[channel, at, None].astype(np.int32)
        lost[channel] = (np.clip(sums, -(2**15), 2**15 - 1) - sums).sum(0)
    return lost.T
