"""`statistics.blocked` as one compiled loop, for an install that had no C compiler: the `fast` extra."""

import numba
import numpy as np

from layertap.graph import Array


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
def fused(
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
    single, width = np.float32, stored.shape[1]
    step, offset, bottom, top = single(scale), single(zero), single(low), single(high)
    # Peaks are kept by column: a running maximum of floats would stop the loop from being vectorised.
    own_peak, twin_peak, noise = np.zeros(width, single), np.zeros(width, single), np.zeros(width, single)
    lowest, highest = np.full(width, np.inf, single), np.full(width, -np.inf, single)
    for i in range(stored.shape[0]):
        a = b = c = d = e = f = energy = clipped = single(0)
        for j in range(width):
            real, exact, other = (single(stored[i, j]) - offset) * step, own[i, j], twin[i, j]
            gap, drift = abs(exact - real), abs(other - real)
            a += exact * exact
            b += gap * gap
            c += gap
            d += other * other
            e += drift * drift
            f += drift
            energy += real * real
            clipped += single(1) if (exact < bottom) | (exact > top) else single(0)
            noise[j] += gap * gap
            own_peak[j] = gap if gap > own_peak[j] else own_peak[j]
            twin_peak[j] = drift if drift > twin_peak[j] else twin_peak[j]
            lowest[j] = exact if exact < lowest[j] else lowest[j]
            highest[j] = exact if exact > highest[j] else highest[j]
        sums[0] += a
        sums[1] += b
        sums[2] += c
        sums[4] += d
        sums[5] += e
        sums[6] += f
        sums[8] += energy
        sums[9] += clipped
        if rows.size:
            rows[i] = b
    sums[12], sums[13], sums[14] = stored.size, -single(stored.min()), stored.max()
    sums[3], sums[7], sums[10], sums[11] = 0, 0, -np.inf, -np.inf
    for j in range(width):
        columns[j] = noise[j]
        sums[3], sums[7] = max(sums[3], own_peak[j]), max(sums[7], twin_peak[j])
        sums[10], sums[11] = max(sums[10], -lowest[j]), max(sums[11], highest[j])
