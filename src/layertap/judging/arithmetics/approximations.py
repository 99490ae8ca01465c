"""Sigmoid, tanh, erf and the like by a short polynomial or a table, as runtimes use in their fast modes."""

from collections.abc import Iterator

import numpy as np

from layertap.judging.arithmetics.attempt import Attempt, Candidate, arithmetic
from layertap.judging.arithmetics.noise import FEW, Errors

FAST_APPROXIMATION = "a fast approximation"
#: The cheapest published forms of erf and exp err by 2.5e-5. GELU by tanh, at 4.7e-4, is another function.
_LARGEST = 2.0**-14


@arithmetic(rank=70)
def fast_approximation(attempt: Attempt) -> Iterator[Candidate]:
    """It errs all along its curve, and as often one way as the other."""
    expected = attempt.expected
    if attempt.tensor.dtype != "float32" or not expected.exact.approximated or attempt.is_dead:
        return
    allowance = expected.allowance + _LARGEST * np.maximum(1, np.abs(expected.value))
    errors = Errors.of(expected, attempt.error, allowance)
    is_curve = errors.count >= FEW and errors.is_unbiased(0.0) and errors.is_everywhere()
    is_curve |= FAST_APPROXIMATION in attempt.shown
    yield Candidate(FAST_APPROXIMATION, expected, allowance, is_curve and attempt.fits(expected, allowance))
