"""Sums that are kept in float16, as mobile GPUs keep those of float and of int8 layers."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from layertap.dialects import multiplies_inside
from layertap.graph import Array, Tensor
from layertap.judging.arithmetics.attempt import Attempt, Candidate, arithmetic
from layertap.judging.arithmetics.noise import FEW, Errors, too_wide
from layertap.judging.short_types import SHORT_TYPES, holds_values_of

_NAME = "float16 sums"
_SHORT = SHORT_TYPES[_NAME]
#: Each operand and the result may be truncated.
_GAIN = 4 * _SHORT.unit
#: Float16 has 8 values to a step at the top of an 8-bit range, so up to one element in 8 can be a tie.
_TIES = 1 / 8
#: A value this far from its step was near a tie, as far as the noise of its own layer lets that be known.
_NEAR_A_TIE = 0.3
#: In standard deviations: what chance gives once in 4,000 times.
_SIGNIFICANT = 3.5


@arithmetic(rank=50)
def float_layers(attempt: Attempt) -> Iterator[Candidate]:
    """The order of a sum is not known, so its noise is compared by size and by form."""
    dtype = attempt.tensor.dtype
    is_short = dtype == "float16" or (dtype == "float32" and holds_values_of(_SHORT, attempt.seen, attempt.blur))
    expected = attempt.again({}, _SHORT) if is_short and not attempt.is_dead else None
    if expected is None:
        return
    bound = np.asarray(expected.allowance + attempt.blur)
    errors = Errors.of(expected, attempt.error, np.where(_is_saturated(expected.value, attempt.error, bound), 0, bound))
    is_noise = errors.is_small() and errors.is_unbiased(_GAIN) and errors.is_everywhere()
    explains = is_noise and attempt.fits(expected, expected.allowance)
    is_sum = expected.exact.terms or multiplies_inside(attempt.layer)
    wide = too_wide(expected, expected.allowance, _NAME, errors) if explains and is_sum else None
    yield Candidate(_NAME, expected, expected.allowance, explains, presumed=_NAME in attempt.shown, too_wide=wide)


def _is_saturated(exact: Array, error: Array, bound: Array) -> Array:
    """Sigmoid and tanh only come near their ends, and there they leave no more than the last rounding of an error."""
    finite = np.isfinite(exact)
    low, high = exact.min(where=finite, initial=np.inf), exact.max(where=finite, initial=-np.inf)
    is_near_an_end = np.minimum(exact - low, high - exact) <= bound.min(where=bound > 0, initial=np.inf)
    return is_near_an_end & (np.abs(error) <= _SHORT.unit * max(abs(low), abs(high)))


@arithmetic(rank=51)
def quantized_layers(attempt: Attempt) -> Iterator[Candidate]:
    """The GPU dequantizes, computes in float16 and rounds to steps again. Steps show no type, so noise has to."""
    is_8_bits = attempt.tensor.quantization and attempt.tensor.dtype in ("int8", "uint8")
    expected = attempt.again({}, _SHORT) if is_8_bits and not attempt.is_dead else None
    if expected is None:
        return
    is_known, bound = _NAME in attempt.shown, expected.allowance - expected.exact.steps
    errors = Errors.of(expected, attempt.error, bound)
    is_evident = expected.exact.terms and (errors.count >= FEW or is_known) and errors.is_everywhere()
    if not (is_evident and errors.is_small() and attempt.fits(expected, expected.allowance)):
        # It rounds a tensor once for its tap and once for the next layer, and the two can break a tie differently.
        unrounded = {tensor: attempt.unrounded(tensor) for tensor in attempt.layer.operands if tensor.quantization}
        computed = {tensor: exact for tensor, exact in unrounded.items() if _is_tapped(attempt, tensor, exact)}
        is_evident = is_known or _follows_ties(attempt, computed)
        if not is_evident:
            return
        bound = bound + sum(_of_one_step(attempt, tensor) for tensor in computed)
        errors = Errors.of(expected, attempt.error, bound)
    allowance = expected.exact.steps + bound
    explains = errors.is_small() and errors.is_unbiased(_GAIN) and attempt.fits(expected, allowance)
    yield Candidate(_NAME, expected, allowance, explains, presumed=is_known)


def _is_tapped(attempt: Attempt, tensor: Tensor, exact: Array | None) -> bool:
    return exact is not None and tensor in attempt.observed and attempt.observed[tensor].shape == exact.shape


def _follows_ties(attempt: Attempt, unrounded: dict[Tensor, Any]) -> bool:
    """Whether the result is misrounded in just the direction in which the inputs' other choices would move it."""
    others = {}
    for tensor, exact in unrounded.items():
        lean = exact - attempt.observed[tensor]
        others[tensor] = attempt.observed[tensor] + np.sign(lean) * (np.abs(lean) > _NEAR_A_TIE)
    moved = attempt.again(others) if others else None
    if moved is None:
        return False
    misrounded = attempt.seen - attempt.expected.stored.astype(np.float64)
    # A flat picture repeats one rounding many times; it counts once.
    distinct = np.unique(attempt.expected.value + 1e-3 * moved.value, return_index=True)[1]
    agreement = (misrounded * (moved.value - attempt.expected.value)).flat[distinct]
    return bool(agreement.sum() > _SIGNIFICANT * np.linalg.norm(agreement))


def _of_one_step(attempt: Attempt, tensor: Tensor) -> Any:
    """How far the result moves if a few elements of this input are one step off, either way."""
    assert tensor.quantization is not None
    stored = attempt.observed[tensor].astype(np.float64)
    if attempt.expected.exact.terms:
        spread = attempt.spread(tensor, tensor.quantization.spread(stored.shape)[0] * np.ones(stored.shape))
        # Six standard deviations, when half of the ties go the other way.
        return 0.0 if spread is None else 6 * math.sqrt(_TIES / 2) * spread
    # Alike steps would cancel in a softmax or a norm.
    signs = np.random.default_rng(0).choice([-1, 1], stored.shape)
    results = (attempt.again({tensor: stored + step}) for step in (1, -1, signs, -signs))
    return functools.reduce(np.maximum, (attempt.gap(result) for result in results if result), np.zeros(()))
