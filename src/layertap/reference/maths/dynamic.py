"""The quantization that ONNX's dynamic operators apply to their activations, replayed."""

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import FLOAT32, for_product
from layertap.reference.maths.bounded import Bounded

_LEVELS, _FEW_VALUES = 255, 8
#: A float32 quotient of up to 255 that is this close to a half may be rounded either way.
TIE = _LEVELS * FLOAT32.unit * float(for_product(np.ones(())))


def through_8_bits(x: Array) -> Bounded:
    """`x` on 256 levels that span it and 0. The error is one level where a tie may go the other way, and else 0."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / _LEVELS or 1.0
    steps = x / scale

    def levels(lean: float) -> Array:
        # A tie in the zero point moves the ends of the range, and nothing between them.
        start = np.rint(low / scale + lean)
        return np.clip(np.rint(steps + lean), start, start + _LEVELS)

    # Most kernels divide in float32, so that is the likeliest way for a tie to go.
    narrow = FLOAT32.round(FLOAT32.round(np.asarray(high - low)) / _LEVELS) or 1.0
    start = np.rint(FLOAT32.round(np.asarray(low / narrow)))
    chosen = np.clip(np.rint(FLOAT32.round(x / narrow)), start, start + _LEVELS)
    return Bounded(chosen * scale, np.maximum(levels(TIE) - chosen, chosen - levels(-TIE)) * scale)


def effect_of_ties(x: Array, rounded: Bounded, weights: Array) -> Array | None:
    """How far the ties in `rounded`, which was `x`, can move its product with `weights`."""
    is_tie = rounded.error > 0
    columns = np.flatnonzero(is_tie.reshape(-1, x.shape[-1]).any(0))
    if not columns.size:
        return None
    errors, rows, tied = rounded.error[..., columns], weights[..., columns, :], np.unique(x[is_tie])
    if tied.size > _FEW_VALUES:
        return errors @ np.abs(rows)
    # Equal values go the same way, and so their effects partly cancel.
    return np.asarray(sum(np.abs((errors * (x[..., columns] == value)) @ rows) for value in tied))
