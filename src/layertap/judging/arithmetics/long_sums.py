"""Float32 sums that are added up one term after another, where the terms' order or sameness makes errors grow."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from layertap.judging.arithmetics.attempt import Attempt, Candidate, arithmetic
from layertap.judging.arithmetics.noise import Errors, too_noisy
from layertap.reference import FLOAT32

_NAME = "one long sum"
#: Past this many terms, each is so small beside the sum that even unequal ones round alike.
_SWAMPED = 2**16


@arithmetic(rank=30)
def one_long_sum(attempt: Attempt) -> Iterator[Candidate]:
    if attempt.tensor.dtype != "float32" or not attempt.seen.any():
        return
    alike = attempt.expected.exact.terms >= _SWAMPED or _repeats_values(attempt)
    expected = attempt.again({}, replace(FLOAT32, sums="equal terms" if alike else "in sequence"))
    if expected is None or not attempt.fits(expected, expected.allowance):
        return
    # Equal terms give a bias, and others only noise.
    errors = Errors.of(expected, attempt.error, expected.allowance + attempt.blur)
    explains = alike or (errors.is_small() and errors.is_unbiased(0.0))
    yield Candidate(_NAME, expected, expected.allowance, explains, too_noisy=too_noisy(expected, attempt.error, _NAME))


def _repeats_values(attempt: Attempt) -> bool:
    """Whether the terms can be equal: in each long operand, most values other than 0 stand several times."""
    found = [attempt.stored(tensor) for tensor in attempt.layer.operands if tensor.is_float]
    operands = [values for values in found if values is not None]
    longest = sorted(operands, key=np.size, reverse=True)[: 2 if attempt.expected.exact.terms else 1]
    samples = [values[values != 0][: 2**16] for values in longest]
    return all(2 * np.unique(sample).size <= sample.size for sample in samples)
