"""How far apart two arrays of stored values are."""

import math

import numpy as np

from layertap.graph import Array, without_ones


def aligned(observed: Array, shape: tuple[int, ...]) -> Array | None:
    """`observed` in that shape. Runtimes differ in whether they keep axes of size 1, which moves no value."""
    same = without_ones(observed.shape) == without_ones(shape)
    return observed.reshape(shape) if same or observed.size == math.prod(shape) == 0 else None


def widened(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def distance(a: Array, b: Array) -> float | None:
    """The largest finite difference between stored values, or None if the shapes differ."""
    other = aligned(b, a.shape)
    if other is None:
        return None
    if a.dtype.kind in "iu" and a.itemsize == 1 and a.dtype == b.dtype:
        return float(np.abs(np.subtract(a, other, dtype=np.int16)).max(initial=0))
    with np.errstate(all="ignore"):
        # Close float32 values subtract exactly, and others to more digits than a distance needs.
        gaps = np.abs(a - other if a.dtype == b.dtype == np.float32 else widened(a) - widened(other))
    largest = gaps.max(initial=0)
    return float(largest if np.isfinite(largest) else gaps[np.isfinite(gaps)].max(initial=0))


def peak(values: Array) -> float:
    """The largest finite size among the values."""
    with np.errstate(all="ignore"):
        sizes = np.abs(widened(np.asarray(values)))
    largest = sizes.max(initial=0)
    return float(largest if np.isfinite(largest) else sizes.max(where=np.isfinite(sizes), initial=0))
