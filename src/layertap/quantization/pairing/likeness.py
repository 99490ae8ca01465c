"""Whether a layer has its twin's weights. Large weights are judged by a sample of their elements."""

import functools
import math

import numpy as np

from layertap.graph import Array, Tensor
from layertap.quantization.pairing.units import Unit, real_values

#: So many elements give the error of rounding to within about a percent.
_DRAWN = 1 << 14
#: Fewer constants than this are no weights worth the name.
_FEWEST = 8


@functools.lru_cache(64)
def _positions(size: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(0, size, _DRAWN))


def _sampled(constant: Tensor) -> Array:
    """Real values, from the same places in all constants of one size."""
    data, quantization = constant.data, constant.quantization
    assert data is not None
    if data.size <= _DRAWN:
        return real_values(constant).ravel()
    places = np.unravel_index(_positions(data.size), data.shape)
    values = data[places].astype(np.float64)
    if quantization is None:
        return values
    if quantization.block:
        cells = tuple(place // size for place, size in zip(places, quantization.block, strict=True))
        return (values - quantization.zero_point[cells]) * quantization.scale[cells]
    scale, zero = (np.broadcast_to(each, data.shape)[places] for each in quantization.spread(data.shape))
    return (values - zero) * scale


def _size(constant: Tensor) -> int:
    return math.prod(constant.shape)


def weights_of(unit: Unit) -> Tensor | None:
    """Its largest constant, if that is large enough to know the layer by."""
    largest = max(unit.learned.values(), key=_size, default=None)
    return largest if largest and _size(largest) >= _FEWEST else None


class Likeness:
    """Compares constants, and keeps the samples of the last ones."""

    def __init__(self) -> None:
        self._sample = functools.lru_cache(256)(_sampled)

    def cosine(self, ours: Unit, theirs: Unit) -> float:
        """That between the two layers' largest constants, or 0 if they can't be compared."""
        a, b = weights_of(ours), weights_of(theirs)
        if a is None or b is None or _size(a) != _size(b):
            return 0.0
        x, y = self._sample(a), self._sample(b)
        return float(x @ y / (np.linalg.norm(x) * np.linalg.norm(y) or np.inf))

    def distance(self, ours: Unit, theirs: Unit) -> float:
        """How far apart the constants of the same slot and shape are, however small they are."""
        pairs = [(tensor, theirs.learned[slot]) for slot, tensor in ours.learned.items() if slot in theirs.learned]
        return sum(float(np.abs(self._sample(a) - self._sample(b)).sum()) for a, b in pairs if a.shape == b.shape)

    def is_rounded_from(self, ours: Unit, chain: list[Unit]) -> bool:
        """Whether rounding explains the difference between the weights. Further training moves them by many steps."""
        cosine, weights = self.cosine(ours, chain[0]), weights_of(ours)
        if weights is None or any(unit.operator == "BatchNormalization" for unit in chain):
            return bool(cosine)
        step = np.sqrt(np.mean(weights.quantization.scale.astype(np.float64) ** 2)) if weights.quantization else 0
        rms = np.sqrt(np.mean(self._sample(weights) ** 2))
        # A sine is the error as a share of the signal, after the best common factor.
        return bool(cosine > 0 and np.sqrt(max(0, 1 - cosine**2)) * rms <= max(step, 0.01 * rms))
