"""What a healthy kernel may do. Every figure is derived, and docs/method.md gives the reasons in one table."""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from layertap.graph import Array, numpy_type

#: Half a step for the last rounding, and one step for the fixed-point rescaling before it.
STEPS = 1.5
#: Bilinear resize rounds once more, between its two directions.
BILINEAR_STEPS = 2.5
#: Integer kernels hand sigmoid and tanh their argument with 12 fractional bits, and so clip it to 8 either way.
GATE_STEP, GATE_LIMIT = 2.0**-12, 8.0
#: int16 functions are tables of this many straight segments.
TABLE_SEGMENTS = 512
#: A dynamic-range layer spreads 255 levels over its input's range: half a level is this share of its largest value.
DYNAMIC_RANGE = 1 / 254
#: Rounding twice, as TFLite's integer kernels do, shifts the mean error by up to a quarter step. Truncation gives 0.5.
DOUBLE_ROUNDING_BIAS, BIAS_STEPS, BIAS_ELEMENTS = 0.25, 0.35, 100
#: The published approximations of erf, tanh and the like err by up to 3e-7, and by as much again in their rounding.
APPROXIMATION = 2.0**-19
#: A constant this large is no quantity: it stands for infinity, as an attention mask does.
MASK = 1e9


@dataclass(frozen=True)
class Precision:
    name: str
    #: The unit roundoff, u.
    unit: float
    #: The smallest normal number: anything below it may be flushed to zero.
    tiny: float
    largest: float
    #: How its kernels add up: see `for_sum`.
    sums: Literal["own type", "wide", "short", "in sequence", "equal terms"] = "own type"

    @property
    def is_short(self) -> bool:
        return self.unit > FLOAT32.unit

    def round(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            if self.name == "bfloat16":
                # By hand, as importing its type takes longer than a check. Its 8 bits end at 2**-133.
                wide = np.asarray(values, np.float64)
                step = np.ldexp(1.0, np.maximum(np.frexp(wide)[1] - 8, -133))
                return np.asarray(np.rint(wide / step) * step).astype(np.float32).astype(np.float64)
            return values.astype(numpy_type(self.name)).astype(np.float64)

    def without_masks_overflowing(self, constant: Array) -> Array:
        """Converters clamp a mask to the shorter type's range, since 0 times infinity is NaN."""
        is_mask = np.isfinite(constant) & (np.abs(constant) >= MASK)
        return np.where(is_mask, np.clip(constant, -self.largest, self.largest), constant)


FLOAT32 = Precision("float32", 2.0**-24, 2.0**-126, float(np.finfo(np.float32).max))
FLOAT64 = Precision("float64", 2.0**-53, 2.0**-1022, float(np.finfo(np.float64).max))
PRECISIONS = {
    "float16": Precision("float16", 2.0**-11, 2.0**-14, 65504.0, "wide"),
    "bfloat16": Precision("bfloat16", 2.0**-8, 2.0**-126, 2.0**128 - 2.0**120, "wide"),
    "float32": FLOAT32,
    "complex64": FLOAT32,
    "float64": FLOAT64,
    "complex128": FLOAT64,
}

# A bound is put together deep inside the maths that operators share, and only this one choice in it depends on the
# runtime. So it is set once for the layer, and not handed through every function on the way.
_computing_in: ContextVar[Precision] = ContextVar("computing_in", default=FLOAT32)


@contextlib.contextmanager
def computing_in(precision: Precision) -> Iterator[None]:
    token = _computing_in.set(precision)
    try:
        yield
    finally:
        _computing_in.reset(token)


# The rest are bounds on a float result y, in multiples of u.


def for_sum(terms: int, rss: Any, y: Any = 0.0) -> Any:
    """A sum `y` of `terms` terms, whose squares add up to `rss` squared.

    Each addition errs by up to u times the sum so far, which in any usual order stays within rss + abs(y).
    """
    precision, root = _computing_in.get(), math.sqrt(terms + 1)
    random_walk = 4 * root
    of_rss = of_y = random_walk
    if precision.sums in ("wide", "short"):
        # The operands and the result are rounded to the short type, once each, and the sum is kept in float32.
        inside = random_walk * FLOAT32.unit / precision.unit
        of_rss, of_y = 6 + inside, 2 + inside
    if precision.sums == "short":
        # Six standard deviations of a sum whose every step is rounded to the short type.
        of_rss, of_y = of_rss + 1.5 * root, of_y + 1.5 * root
    elif precision.sums == "in sequence":
        # Terms of one sign may come together, and take the sum so far up to half of their magnitudes' sum.
        of_rss = max(random_walk, terms / 2)
    elif precision.sums == "equal terms":
        # They all round the same way.
        of_rss = of_y = max(random_walk, terms / 2)
    return of_rss * rss if np.ndim(y) == 0 and y == 0 else of_rss * rss + of_y * np.abs(y)


def for_product(y: Array) -> Array:
    """One multiplication, division or root, which may go through a reciprocal."""
    return 8 * np.abs(y)


def for_function(y: Array) -> Array:
    """Polynomial and rational approximations err by an absolute amount near zero, whatever the type."""
    return max(8, APPROXIMATION / max(FLOAT32.unit, _computing_in.get().unit)) * np.maximum(1, np.abs(y))


def for_erf(y: Array) -> Array:
    """Its usual formula takes from 1 a polynomial whose terms alternate, and whose sizes add up to 4.5."""
    return np.maximum(16, for_function(y))


def for_probability(y: Array) -> Array:
    """An exponential errs in proportion to its value, but for what a float32 approximation adds near zero."""
    return for_product(y) + 8 * FLOAT32.unit / max(FLOAT32.unit, _computing_in.get().unit)
