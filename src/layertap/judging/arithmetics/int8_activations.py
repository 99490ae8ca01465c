"""Products with 8-bit or 4-bit weights whose kernel first quantizes its data to 8 bits: dynamic-range layers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from layertap.dialects.quantized import data_of, rounds_data_to_8_bits
from layertap.graph import Array, Quantization
from layertap.judging.arithmetics.attempt import Attempt, Candidate, arithmetic, unrounded_steps
from layertap.judging.arithmetics.noise import FEW, Errors, too_wide
from layertap.judging.short_types import holds_values_of
from layertap.reference import PRECISIONS
from layertap.reference.allowance import DYNAMIC_RANGE
from layertap.reference.maths.dynamic import TIE

_NAME = "int8 activations"
#: The reference gives all its data one scale, and a kernel may have finer ones. A bound would let more than that pass.
_QUANTIZES_ITSELF = "com.microsoft.DynamicQuantizeMatMul"
_BLOCKS = (32, 16, 64, 128, 256)
#: Six standard deviations of an error that is spread evenly up to its bound, in multiples of that bound.
_SIX_SIGMA = 6 / math.sqrt(3)


@dataclass(frozen=True)
class _Quantized:
    values: Array
    #: One level where a tie may go the other way, and else 0.
    ties: Array


@arithmetic(rank=5)
def int8_activations(attempt: Attempt) -> Iterator[Candidate]:
    """Each known way to quantize is replayed. For any other there is only a bound, which an outlier makes useless."""
    rounds = rounds_data_to_8_bits(attempt.layer)
    must_be_replayed = attempt.layer.operator == _QUANTIZES_ITSELF
    data = data_of(attempt.layer) if rounds or must_be_replayed else None
    stored = attempt.stored(data) if data else None
    if data is None or stored is None or not stored.size:
        return
    expected, x = attempt.expected, data.real(stored)
    spread = attempt.spread(data, DYNAMIC_RANGE * np.abs(x).max() * (x != 0))
    if spread is None:
        return
    others = _of_short_scales(attempt) + _of_float16(attempt)
    bound = _SIX_SIGMA * spread + others
    asked_for = rounds == "always"
    candidate = Candidate(_NAME, expected, expected.allowance + bound, False, presumed=asked_for, asked_for=asked_for)
    for quantized in _quantizations(x, expected.exact.terms):
        replay = attempt.again({data: unrounded_steps(data, quantized.values)})
        if replay is None:
            continue
        tolerance, doubt = replay.allowance + others, None
        if not attempt.fits(replay, tolerance) and quantized.ties.any():
            # Equal values tie together, and their effects add up.
            ties = min(int(np.count_nonzero(quantized.ties)), expected.exact.terms)
            if (effect := attempt.spread(data, quantized.ties)) is not None:
                tolerance = tolerance + math.sqrt(ties) * effect
                if must_be_replayed:
                    doubt = too_wide(expected, tolerance, _NAME, Errors.of(expected, attempt.error, tolerance))
        if attempt.fits(replay, tolerance):
            allowance = attempt.covering(candidate.allowance, replay, tolerance)
            yield replace(candidate, allowance=allowance, explains=True, replayed=True, too_wide=doubt)
    if must_be_replayed:
        return
    errors = Errors.of(expected, attempt.error, candidate.allowance + attempt.blur)
    # Float16 spoils every replay, and outputs that share a few terms or a few rows share errors, without a form.
    is_few = min(expected.exact.terms, x.size // max(1, expected.exact.terms)) <= FEW
    is_formless = is_few and (attempt.expects("float16") or "float16" in attempt.shown)
    is_noise = errors.is_small() and (is_formless or (errors.is_unbiased(DYNAMIC_RANGE) and errors.is_everywhere()))
    explains = is_noise and not attempt.is_dead and attempt.fits(expected, candidate.allowance)
    yield replace(candidate, explains=explains, too_wide=too_wide(expected, bound, _NAME, errors))


def _of_short_scales(attempt: Attempt) -> Array | float:
    """XNNPACK keeps the scales of blocks of weights in bfloat16. A block's terms share that error."""
    weights, rss = attempt.layer.inputs[1], attempt.expected.exact.rss
    quantization: Quantization | None = weights.quantization if weights else None
    if not (quantization and quantization.block and rss):
        return 0.0
    return PRECISIONS["bfloat16"].unit * (_SIX_SIGMA * rss() + np.abs(attempt.expected.value))


def _of_float16(attempt: Attempt) -> Array | float:
    """In a channel that is nearly all bias, rounding that bias or the result costs more than quantizing the data."""
    if attempt.tensor.dtype != "float32":
        return 0.0
    half = PRECISIONS["float16"]
    is_known = attempt.expects(half.name) or half.name in attempt.shown
    is_half = is_known or (not attempt.is_dead and holds_values_of(half, attempt.seen, attempt.blur))
    result = attempt.again({}, half) if is_half else None
    return np.nan_to_num(result.allowance, posinf=0) if result else 0.0


def _quantizations(x: Array, terms: int) -> Iterator[_Quantized]:
    """With one range for each row, for each batch, for the whole, for each column, or for each block of a row."""
    lengths = [x.shape[-1] if x.ndim else 1, terms, x.size // (len(x) if x.ndim else 1), x.size]
    for length in dict.fromkeys(length for length in lengths if length and x.size % length == 0):
        for symmetric in (False, True):
            yield _in_groups(x, x.reshape(-1, length), -1, symmetric)
    if x.ndim > 1 and x.shape[-2] == terms:
        for symmetric in (False, True):
            yield _in_groups(x, x, -2, symmetric)
    for block in (block for block in _BLOCKS if x.ndim and block < x.shape[-1]):
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % block)])
        quantized = _in_groups(padded, padded.reshape(-1, block), -1, symmetric=True)
        yield _Quantized(quantized.values[..., : x.shape[-1]], quantized.ties[..., : x.shape[-1]])


def _in_groups(x: Array, groups: Array, axis: int, symmetric: bool) -> _Quantized:
    """`groups` is `x` in a shape in which the values that share a range lie along `axis`."""
    low, high = groups.min(axis, keepdims=True, initial=0), groups.max(axis, keepdims=True, initial=0)
    if symmetric:
        high = np.maximum(high, -low)
        low = -high
    count = 254 if symmetric else 255
    step = np.where(high > low, (high - low) / count, 1.0)

    def levels(lean: float) -> Array:
        lowest = np.rint(low / step + lean)
        return np.clip(np.rint(groups / step + lean), lowest, lowest + count)

    ties = levels(TIE) - levels(-TIE)
    return _Quantized((levels(0.0) * step).reshape(x.shape), (ties * step).reshape(x.shape))
