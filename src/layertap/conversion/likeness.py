"""How alike two arrays of real values are. These only rank guesses: `rounding.py` has the verdict."""

import numpy as np

from layertap.graph import Array

#: Masks differ from one format to the next, and would drown all else. They are minus 10,000, less a score, or lower.
LEAST_MASK = 9e3
_LARGEST = 1e9
#: Fewer different values than this can agree by chance.
_TELLING = 4


def tame(values: Array) -> Array:
    """In float64, without NaN or huge values."""
    real = np.asarray(np.abs(values) if values.dtype.kind == "c" else values, np.float64)
    if real.size and not -LEAST_MASK <= real.min() <= real.max() <= _LARGEST:
        return np.clip(np.nan_to_num(real), -LEAST_MASK, _LARGEST)
    return real


def fingerprint(values: Array) -> Array:
    """Figures that no order of the elements changes."""
    real = tame(values).ravel(order="K")
    return np.array([np.sqrt(real @ real / real.size), real.mean(), np.abs(real).mean(), real.max(), real.min()])


def print_distances(prints: Array, own: Array) -> Array:
    scale = np.maximum(np.abs(own), own[0]) + 1e-100
    return np.asarray((np.abs(prints - own) / scale).sum(-1))


def gaps(rows: Array, own: Array) -> Array:
    """Each row's distance from `own`, as a share of the larger of the two."""
    rows, own = tame(rows), tame(own)
    sizes = np.maximum(np.linalg.norm(rows, axis=-1), np.linalg.norm(own))
    return np.asarray(np.linalg.norm(rows - own, axis=-1) / (sizes + 1e-300))


def gap(a: Array, b: Array) -> float:
    return float(gaps(a.ravel(), b.ravel())) if a.size == b.size else np.inf


def correlations(rows: Array, own: Array) -> Array:
    """Without their sign, and 0 where chance would explain them."""
    rows, own = tame(rows), tame(own)
    rows, own = rows - rows.mean(-1, keepdims=True), own - own.mean()
    found = np.abs(rows @ own) / (np.linalg.norm(rows, axis=-1) * np.linalg.norm(own) + 1e-300)
    return np.where(found > min(0.95, 4 / np.sqrt(own.size)), found, 0.0)


def is_telling(values: Array) -> bool:
    """Whether another tensor would hardly have these values by chance."""
    if values.dtype.kind == "f" and values.size < 2 * _TELLING:
        return bool(np.any(tame(values) % 1))
    few = values.flat[:: max(1, values.size // 509)]
    return np.unique(few).size >= _TELLING
