"""Float32 layers whose operands, or whose results too, are rounded to float16, bfloat16 or TF32."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.dialects import multiplies_inside
from layertap.graph import Array, Tensor
from layertap.judging.arithmetics.attempt import Attempt, Candidate, arithmetic
from layertap.judging.arithmetics.noise import Errors
from layertap.judging.short_types import TF32, holds_values_of, to_bits
from layertap.reference import FLOAT32, PRECISIONS, Expected, Precision

Rounding = Callable[[Array], Array]
#: Hardware that converts by truncating makes each operand and the result smaller, by up to 2 u each.
_GAIN = 4


@arithmetic(rank=10)
def short_floats(attempt: Attempt) -> Iterator[Candidate]:
    """Replaying the rounding proves it. Failing that, the values must be of the type, or the runtime must say so."""
    types = [PRECISIONS["float16"], PRECISIONS["bfloat16"]]
    if attempt.tensor.dtype != "float32":
        # Quantized values show no type.
        types = [short for short in types if attempt.tensor.quantization and attempt.declared == short.name]
    elif _multiplies(attempt) and not holds_values_of(types[0], attempt.seen, attempt.blur):
        # Float16 operands have the same 10 bits, and can't be told from it.
        types.insert(0, TF32)
    likeliest = sorted(types, key=lambda short: (not attempt.expects(short.name), short.name not in attempt.shown))
    by_bound = []
    for short in likeliest:
        candidate = _in_type(attempt, short)
        if candidate and candidate.replayed:
            yield candidate
        elif candidate:
            by_bound.append(candidate)
    yield from by_bound


def decided_on_short_floats(attempt: Attempt) -> Candidate | None:
    """For an index, a flag or a whole number. It shows no type, so the runtime must be known for one."""
    floats = _floats(attempt)
    for short in (PRECISIONS["float16"], PRECISIONS["bfloat16"]):
        is_known = attempt.expects(short.name) or short.name in attempt.shown
        replay = attempt.again(_rounded(attempt, short, floats, _to_nearest(short))) if floats and is_known else None
        if replay and attempt.fits(replay, replay.allowance):
            is_asked = attempt.asked == short.name
            return Candidate(short.name, replay, replay.allowance, explains=True, replayed=True, asked_for=is_asked)
    return None


def _multiplies(attempt: Attempt) -> bool:
    return multiplies_inside(attempt.layer) or (attempt.expected.exact.terms > 0 and len(_floats(attempt)) > 1)


def _floats(attempt: Attempt) -> dict[Tensor, Array]:
    found = {tensor: attempt.stored(tensor) for tensor in attempt.layer.operands if tensor.dtype == "float32"}
    return {tensor: values for tensor, values in found.items() if values is not None}


def _rounded(attempt: Attempt, short: Precision, tensors: Any, rounding: Rounding) -> dict[Tensor, Array]:
    floats = _floats(attempt)
    return {
        tensor: rounding(short.without_masks_overflowing(floats[tensor]) if tensor.constant else floats[tensor])
        for tensor in tensors
    }


def _to_nearest(short: Precision) -> Rounding:
    if short is TF32:
        return lambda values: to_bits(values, short, "even")
    return lambda values: short.round(values).astype(np.float32)


def _in_type(attempt: Attempt, short: Precision) -> Candidate | None:
    expected = attempt.again({}, short)
    all_rounded = attempt.again(_rounded(attempt, short, _floats(attempt), _to_nearest(short)))
    if expected is None or all_rounded is None:
        return None
    # A steep function, or one with a jump, makes more of its rounded input than any bound says.
    allowance = expected.allowance + attempt.gap(all_rounded)
    is_expected = attempt.expects(short.name)
    candidate = Candidate(
        short.name, expected, allowance, explains=False, presumed=is_expected, asked_for=attempt.asked == short.name
    )
    is_short = short is not TF32 and holds_values_of(short, attempt.seen, attempt.blur)
    if attempt.is_dead and not (is_expected or short.name in attempt.shown):
        is_short = False
    if not attempt.fits(expected, allowance) and not _clamps_a_mask(attempt, short):
        return replace(candidate, presumed=is_expected or (is_short and short.name in attempt.shown))
    for name, replay in _replays(attempt, short, is_short):
        tolerance = replay.allowance
        if is_short:
            # Rounding the result to the nearest costs u, and truncating it twice that.
            tolerance = tolerance + 2 * short.unit * np.abs(replay.value) + short.tiny
        if attempt.fits(replace(replay, precision=replace(FLOAT32, largest=short.largest)), tolerance):
            allowance = attempt.covering(allowance, replay, tolerance)
            return replace(candidate, name=name, allowance=allowance, explains=True, replayed=True)
    if is_expected or is_short or (multiplies_inside(attempt.layer) and _explains_most(attempt, all_rounded)):
        return replace(candidate, explains=_is_noise(attempt, expected, all_rounded, short))
    return None


def _explains_most(attempt: Attempt, all_rounded: Expected) -> bool:
    """Operands that arise inside the layer can't be rounded from outside, but its own are over half of them."""
    left = np.nan_to_num(attempt.seen - all_rounded.value, posinf=0, neginf=0)
    judged = np.broadcast_to(~all_rounded.left_open, left.shape)
    return bool(np.sum(left[judged] ** 2) <= 2 / 3 * np.sum(attempt.error[judged] ** 2))


def _clamps_a_mask(attempt: Attempt, short: Precision) -> bool:
    constants = (values for tensor, values in _floats(attempt).items() if tensor.constant)
    return any((short.without_masks_overflowing(values) != values).any() for values in constants)


def _replays(attempt: Attempt, short: Precision, is_short: bool) -> Iterator[tuple[str, Expected]]:
    """The layer in float32 on some rounded operands, the likeliest first, each with its arithmetic's name."""
    floats, is_product = list(_floats(attempt)), attempt.expected.exact.terms > 0
    weights = tuple(tensor for tensor in floats if tensor not in attempt.observed)
    if len(floats) <= 3:
        sizes = (2, 3, 1, 0) if is_product else (3, 2, 1, 0)
        choices = [choice for size in sizes for choice in itertools.combinations(floats, size)]
    else:
        choices = [tuple(floats), weights, tuple(tensor for tensor in floats if tensor not in weights), ()]
    roundings = [_to_nearest(short)]
    if is_product and short.name != "float16":
        roundings += [lambda values: to_bits(values, short, "away"), lambda values: to_bits(values, short, "cut")]
    for rounding, choice in itertools.product(roundings, choices):
        only_weights = bool(choice) and set(choice) <= set(weights) and not is_short
        if (not choice and not is_short) or (only_weights and short is TF32):
            continue
        if replay := attempt.again(_rounded(attempt, short, choice, rounding)):
            is_whole_name = attempt.expects(short.name) or not only_weights
            yield short.name if is_whole_name else f"{short.name} weights", replay


def _is_noise(attempt: Attempt, expected: Expected, all_rounded: Expected, short: Precision) -> bool:
    """An approximated function errs smoothly, so only sums and layers with weights are held to a form."""
    has_weights = any(tensor.constant and tensor.is_float for tensor in attempt.layer.operands)
    if expected.exact.approximated or not (expected.exact.terms or has_weights or multiplies_inside(attempt.layer)):
        return True
    for exact in (expected, all_rounded):
        error = np.nan_to_num(attempt.seen - exact.value, posinf=0, neginf=0)
        errors = Errors.of(exact, error, expected.allowance + attempt.blur)
        if errors.is_small() and errors.is_unbiased(_GAIN * short.unit):
            return True
    return False
