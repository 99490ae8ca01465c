"""Judging a random layer by its distribution."""

import math

import numpy as np

from layertap.graph import Array, Tensor
from layertap.judging.distance import aligned
from layertap.judging.measure import Measure
from layertap.reference import FLOAT32, PRECISIONS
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
        below, up_to = _ranks(tensor, source, tensor.real(drawn).astype(np.float64))
    # Spread over its share of the probability, a value of any distribution has a uniform rank.
    ranks = np.sort(below + (up_to - below) * np.random.default_rng(_SEED).random(below.shape), axis=None)
    if impossible := int(np.count_nonzero(np.isnan(ranks))):
        complaint = f"{impossible:,} of {count:,} values can't be drawn from {source.name}"
        return Measure(tensor, count, math.inf, wrong=impossible, mismatch=complaint)
    distance = float(np.abs(ranks - (np.arange(count) + 0.5) / count).max() + 0.5 / count)
    grain = float(np.max(up_to - below)) if source.continuous else 0.0
    # By the inequality of Dvoretzky, Kiefer and Wolfowitz, and for a generator that truncates or works in a short type.
    allowance = math.sqrt(math.log(2 / _BY_CHANCE) / (2 * count)) + grain / 2
    allowance += 4 * PRECISIONS.get(tensor.dtype, FLOAT32).unit
    result = Measure(tensor, count, distance, allowance)
    if distance > allowance:
        result.mismatch = f"its values are not {source.name}: their distribution is {distance:.0%} off"
    elif source.continuous and _repeats(drawn, grain):
        result.mismatch = f"it repeats its values: only {np.unique(drawn).size:,} of {count:,} differ"
    result.wrong = count if result.mismatch else 0
    return result


def _ranks(tensor: Tensor, source: Distribution, drawn: Array) -> tuple[Array, Array]:
    """A value of a continuous distribution stands for all those that its type rounds to it."""
    below, up_to = source.ranks(drawn)
    if not source.continuous:
        return below, up_to
    reach = PRECISIONS.get(tensor.dtype, FLOAT32).unit * 2.0 ** np.floor(np.log2(np.abs(drawn)))
    ends = source.ranks(drawn - reach)[0], source.ranks(drawn + reach)[1]
    lowest = np.minimum(below, np.nan_to_num(np.minimum(*ends), nan=0.0))
    return lowest, np.maximum(up_to, np.nan_to_num(np.maximum(*ends), nan=1.0))


def _repeats(drawn: Array, grain: float) -> bool:
    """A generator has 2**23 values or more, and a short type a few hundred. `grain` is the likeliest one's chance."""
    likely = 2**16 if drawn.itemsize > 2 and (drawn.astype(np.float32).view(np.uint32) & 0x1FFF).any() else 2**6
    likely = min(likely, int(0.25 / grain)) if grain else likely
    first = drawn.flat[:likely]
    return first.size >= 4 and 2 * np.unique(first).size <= min(first.size, likely // 2)
