"""The quantization that ONNX's dynamic operators apply to their activations, replayed."""

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import FLOAT32, for_product
from layertap.reference.maths.bounded import Bounded

_LEVELS = 255
#: A float32 quotient of up to 255 that is this close to a half may be rounded either way.
TIE = _LEVELS * FLOAT32.unit * float(for_product(np.ones(())))


def through_8_bits(x: Array) -> Bounded:
    """`x` on 256 levels that span it and 0. The error is one level where a tie may go the other way, and else 0."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / _LEVELS or 1.0
    steps = x / scale

    def levels(lean: float) -> Array:
        # A tie in the zero point moves the ends of the range, and nothing between them.
        lowest = np.rint(low / scale + lean)
        return np.clip(np.rint(steps + lean), lowest, lowest + _LEVELS)

    chosen = levels(0.0)
    return Bounded(chosen * scale, np.maximum(levels(TIE) - chosen, chosen - levels(-TIE)) * scale)


def effect_of_ties(x: Bounded, weights: Array) -> Array | None:
    """How far the ties in `x` can move `x @ weights`. Equal values tie together, so their effects add up."""
    tied = np.flatnonzero(x.error.reshape(-1, x.value.shape[-1]).any(0))
    return x.error[..., tied] @ np.abs(weights[..., tied, :]) if tied.size else None
