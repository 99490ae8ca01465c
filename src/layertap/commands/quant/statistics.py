"""The sums that one sample adds to a tensor's figures."""

import functools
import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from layertap.graph import Array, Tensor, limits

#: Places in `Totals.sums`. Each loss has four: the float's energy, and the error's energy, sum and peak.
OWN, ACCUMULATED, ENERGY, CLIPPED, LOWEST, HIGHEST, COUNT, LOW_LEVEL, HIGH_LEVEL = 0, 4, 8, 9, 10, 11, 12, 13, 14
_PEAKS = [OWN + 3, ACCUMULATED + 3, LOWEST, HIGHEST, LOW_LEVEL, HIGH_LEVEL]
_IS_PEAK = np.isin(np.arange(15), _PEAKS)
BINS, _BLOCK, _WIDTH, _DRAWN = 32, 1 << 15, 1024, 512

Kernel = Callable[[Array, Array, Array, float, float, float, float, Array, Array, Array], None]


def blocked(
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
    """Fill in `sums`, and the own error's energy in `rows` or `columns`, in blocks that stay in the cache."""
    height = max(1, _BLOCK // stored.shape[1])
    room = np.empty((2, height, stored.shape[1]), np.float32)
    ones = np.ones(room[0].size, np.float32)
    found = []
    for start in range(0, len(stored), height):
        part = slice(start, start + height)
        real, error = room[:, : len(stored[part])]
        real[...] = stored[part]
        real -= zero
        real *= scale
        flat, gaps, figures = real.ravel(), error.ravel(), list[float]()
        for exact in (twin[part].ravel(), own[part].ravel()):
            np.abs(np.subtract(exact, flat, out=gaps), out=gaps)
            figures = [exact @ exact, gaps @ gaps, gaps @ ones[: gaps.size], gaps.max(), *figures]
        lowest, highest = exact.min(), exact.max()
        clipped = (np.count_nonzero(exact < low) if lowest < low else 0) + (
            np.count_nonzero(exact > high) if highest > high else 0
        )
        found.append([*figures, flat @ flat, clipped, -lowest, highest])
        error *= error
        if rows.size:
            rows[part] = error @ ones[: error.shape[1]]
        else:
            columns += ones[: len(error)] @ error
    table = np.array(found, np.float64)
    sums[:COUNT] = table.sum(0)
    sums[_PEAKS[:4]] = table[:, _PEAKS[:4]].max(0)
    sums[COUNT:] = stored.size, -float(stored.min()), stored.max()


@functools.cache
def fastest() -> Kernel:
    """The loop in C, or NumPy's where layertap was installed without a compiler."""
    try:
        return importlib.import_module("layertap.commands.quant._loop").compiled
    except ImportError:
        return blocked


@functools.lru_cache(4096)
def span(tensor: Tensor) -> tuple[float, float, float, float]:
    """Scale, zero point, and the lowest and highest real value that can be stored."""
    if tensor.quantization is None:
        return 1.0, 0.0, -math.inf, math.inf
    scale, zero = float(tensor.quantization.scale.flat[0]), float(tensor.quantization.zero_point.flat[0])
    low, high = limits(tensor.dtype)
    return scale, zero, (low - zero) * scale, (high - zero) * scale


@functools.cache
def _width(size: int, channels: int) -> int:
    """A long row that holds a whole number of pixels."""
    return channels * next(n for n in range(max(1, _WIDTH // channels), 0, -1) if size // channels % n == 0)


@dataclass
class Totals:
    #: Lowest values are negated, so that all peaks merge by their maximum.
    sums: Array = field(default_factory=lambda: np.where(_IS_PEAK, -np.inf, 0))
    channels: Array = field(default_factory=lambda: np.zeros(0))
    histogram: Array = field(default_factory=lambda: np.zeros(BINS, np.int64))
    #: The highest ratio of own noise to signal in one sample, and that sample, negated.
    worst: tuple[float, int] = (-1.0, 0)

    def merge(self, other: "Totals") -> None:
        self.sums = np.where(_IS_PEAK, np.maximum(self.sums, other.sums), self.sums + other.sums)
        if other.channels.size:
            same = self.channels.shape == other.channels.shape
            self.channels = self.channels + other.channels if same else other.channels
        self.histogram, self.worst = self.histogram + other.histogram, max(self.worst, other.worst)


def measure(
    tensor: Tensor, stored: Array, own: Array, twin: Array, channels_first: bool, sample: int, kernel: Kernel
) -> Totals:
    """`own` is the float layer's result on the quantized model's inputs, and `twin` the float model's."""
    scale, zero, low, high = span(tensor)
    first = channels_first and stored.ndim > 3
    channels = stored.shape[1 if first else -1] if stored.ndim else 1
    width = math.prod(stored.shape[2:]) if first else _width(stored.size, channels)
    views = [
        _table(stored, stored.dtype.char if stored.dtype.char in "bB" else "f", width),
        _table(own, "f", width),
        _table(twin, "f", width),
    ]
    sums, rows, columns = np.zeros(15), np.zeros(len(views[0]) if first else 0), np.zeros(width)
    # Less than half a step outside the range is rounding.
    kernel(views[0], views[1], views[2], scale, zero, low - scale / 2, high + scale / 2, sums, rows, columns)
    histogram = _histogram(tensor, stored, channels, sample) if tensor.quantization else np.zeros(BINS, np.int64)
    ratio = sums[OWN + 1] / sums[OWN] if sums[OWN] else 0.0
    return Totals(sums, (rows if first else columns).reshape(-1, channels).sum(0), histogram, (float(ratio), -sample))


def _table(values: Array, dtype: str, width: int) -> Array:
    table = np.ascontiguousarray(values, dtype).reshape(-1, width)
    return table if table.flags.aligned else table.copy()


def _histogram(tensor: Tensor, stored: Array, channels: int, sample: int) -> Array:
    (bottom, top), stride = limits(tensor.dtype), _stride(stored.size, channels)
    drawn = np.subtract(stored.ravel()[sample % stride :: stride], bottom, dtype=np.int64)
    drawn *= BINS
    drawn >>= (top - bottom).bit_length()
    return np.bincount(drawn, minlength=BINS)


@functools.cache
def _stride(size: int, channels: int) -> int:
    """One with no factor in common with the channels visits them all."""
    return next(n for n in range(max(1, size // _DRAWN), size + 2) if math.gcd(n, channels) == 1)
