"""Judging a random layer by its distribution."""

import math

import numpy as np

from layertap.graph import Array, Tensor
from layertap.judging.distance import aligned
from layertap.judging.measure import Measure
from layertap.reference import PRECISIONS
from layertap.reference.distributions import Distribution

#: How often a healthy layer may fail each test.
_BY_CHANCE = 1e-9
#: Not one that inputs or draws are likely to have come from, or the two would be correlated.
_SEED = 0x5EED_D17E
#: Fewer draws say little about their distribution.
ENOUGH_DRAWS = 16


def measure_draws(tensor: Tensor, source: Distribution, observed: Array) -> Measure:
    """The error is Kolmogorov's distance: the largest gap between the share drawn below a value, and the right one."""
    count, drawn = math.prod(source.shape), aligned(observed, source.shape)
    if drawn is None:
        shapes = f"its output has shape {list(observed.shape)}, but should have {list(source.shape)}"
        return Measure(tensor, count, math.inf, wrong=max(1, count), mismatch=shapes)
    if not count:
        return Measure(tensor, 0)
    with np.errstate(all="ignore"):
        below, up_to = source.ranks(tensor.real(drawn).astype(np.float64))
    # Spread over its share of the probability, a value of any distribution has a uniform rank.
    ranks = np.sort(below + (up_to - below) * np.random.default_rng(_SEED).random(below.shape), axis=None)
    if impossible := int(np.count_nonzero(np.isnan(ranks))):
        complaint = f"{impossible:,} of {count:,} values can't be drawn from {source.name}"
        return Measure(tensor, count, math.inf, wrong=impossible, mismatch=complaint)
    distance = float(np.abs(ranks - (np.arange(count) + 0.5) / count).max() + 0.5 / count)
    # By the inequality of Dvoretzky, Kiefer and Wolfowitz, and for what rounding to the tensor's type moves.
    allowance = math.sqrt(math.log(2 / _BY_CHANCE) / (2 * count))
    allowance += 4 * PRECISIONS[tensor.dtype].unit if tensor.dtype in PRECISIONS else 0.0
    result = Measure(tensor, count, distance, allowance)
    if distance > allowance:
        result.mismatch = f"its values are not {source.name}: their distribution is {distance:.0%} off"
    elif source.continuous and _repeats(drawn):
        result.mismatch = f"it repeats its values: only {np.unique(drawn).size:,} of {count:,} differ"
    result.wrong = count if result.mismatch else 0
    return result


def _repeats(drawn: Array) -> bool:
    """A generator has 2**23 values or more, and a short type a few hundred that are likely."""
    likely = 2**16 if drawn.itemsize > 2 and (drawn.astype(np.float32).view(np.uint32) & 0x1FFF).any() else 2**6
    first = drawn.flat[:likely]
    return first.size >= 4 and 2 * np.unique(first).size <= min(first.size, likely // 2)
