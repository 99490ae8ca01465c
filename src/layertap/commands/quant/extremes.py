"""A sample's sums for a tensor that the float32 loop can't add up: one with huge values, infinity or NaN."""

import numpy as np

from layertap.commands.quant import statistics as at
from layertap.graph import Array


def careful(
    stored: Array,
    own: Array,
    twin: Array,
    scale: float,
    zero: float,
    low: float,
    high: float,
    sums: Array,
    rows: Array,
    columns: Array,
) -> None:
    """A `statistics.Kernel` in float64.

    An element counts for a loss only where the float value is finite: otherwise it is a mask, or was ruined before this
    layer. A stored value that is not finite where the float one is makes that loss infinite.
    """
    real = (stored.astype(np.float64) - zero) * scale
    for first, floats in ((at.ACCUMULATED, twin), (at.OWN, own)):
        counts = np.isfinite(floats)
        exact = np.where(counts, floats, 0).astype(np.float64)
        error = np.where(counts, np.where(np.isfinite(real), np.abs(exact - real), np.inf), 0)
        sums[first : first + 4] = np.sum(exact**2), np.sum(error**2), error.sum(), error.max()
    seen, levels = own[np.isfinite(own)], stored[np.isfinite(stored)].astype(np.float64)
    sums[at.ENERGY] = np.sum(real[np.isfinite(real)] ** 2)
    sums[at.CLIPPED] = np.count_nonzero((exact < low) & counts) + np.count_nonzero((exact > high) & counts)
    sums[at.LOWEST], sums[at.HIGHEST] = -seen.min(initial=np.inf), seen.max(initial=-np.inf)
    sums[at.COUNT :] = stored.size, -levels.min(initial=np.inf), levels.max(initial=-np.inf)
    if rows.size:
        rows[:] = np.sum(error**2, 1)
    else:
        columns[:] = np.sum(error**2, 0)
