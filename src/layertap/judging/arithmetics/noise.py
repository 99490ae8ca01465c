"""Whether an error has the form of rounding noise. A bound says only how large that noise may be."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.judging.blindness import WIDEST_NOISE
from layertap.judging.distance import peak
from layertap.reference import Expected

#: Fewer different errors than this have no form to tell.
FEW = 8
_MOST = 2**16
#: Each bound is at least six standard deviations. Noise may be half as large again as that implies.
_RMS_SHARE = 1.5 / 6
#: The squared mean of the errors' sizes over their mean square: 0.64 for normal noise, and a fault's share otherwise.
_LEAST_SPREAD = 0.25
#: The variance of rounding to whole steps.
_ROUNDING = 1 / 12
#: Of a tensor's peak. Whoever chose float32 did not ask for less than float16 gives.
LOUDEST_FLOAT32 = 1e-3


@dataclass(frozen=True)
class Errors:
    """The elements that show a kernel's noise, flat: an activation or a type's range hides it in the others."""

    error: Array
    #: The exact values, counted from real 0.
    signal: Array
    bound: Array
    in_steps: bool

    @staticmethod
    def of(expected: Expected, error: Array, bound: Any) -> "Errors":
        exact, quantization = expected.value, expected.tensor.quantization
        bound = np.broadcast_to(bound, exact.shape)
        live = live_elements(exact, error) & np.isfinite(bound) & (bound > 0)
        picked = np.flatnonzero(live)
        if picked.size > _MOST:
            picked = np.random.default_rng(0).choice(picked, _MOST, replace=False)
        signal = exact - quantization.spread(exact.shape)[1] if quantization else exact
        return Errors(error.flat[picked], signal.flat[picked], bound.flat[picked], quantization is not None)

    @property
    def count(self) -> int:
        """A flat picture repeats one error many times; it counts once."""
        return np.unique(self.error[:4096]).size

    @property
    def deviation(self) -> Array:
        """The most that each element's noise may have."""
        return np.sqrt((_RMS_SHARE * self.bound) ** 2 + _ROUNDING * self.in_steps)

    def is_small(self) -> bool:
        """Noise comes near its bound only now and then."""
        if not self.count:
            return True
        return math.sqrt(np.mean((self.error / self.deviation) ** 2)) <= 1 + 3 / math.sqrt(self.count)

    def is_unbiased(self, gain: float) -> bool:
        """Neither an offset nor a factor accounts for most of it, but for a factor within `gain` of 1."""
        if self.count < FEW:
            return True
        level = 1 / self.deviation
        error, signal = self.error * level, self.signal * level
        error = error - np.clip(signal @ error / (signal @ signal or 1.0), -gain, gain) * signal
        shapes = np.stack([shape / (np.abs(shape).max() or 1.0) for shape in (signal, level)], 1)
        systematic = shapes @ np.linalg.lstsq(shapes, error)[0]
        explained, rest = np.mean(systematic**2), np.mean((error - systematic) ** 2)
        # Two free numbers explain a part of any few values by chance.
        by_chance = max(1.0, self.count / (self.count - 2) * 1e6 ** (2 / (self.count - 2)) - 1)
        return bool(explained <= rest * by_chance)

    def is_everywhere(self) -> bool:
        """Noise touches all elements alike, where a fault leaves most of them right."""
        if self.count < FEW:
            return True
        if self.in_steps:
            deviation = math.sqrt(max(0.0, np.mean(self.error**2) - _ROUNDING))
            misrounded = np.mean(np.abs(self.error) > 0.5)
            # About this share of values is moved to another step by normal noise.
            return bool(misrounded >= deviation / (deviation + 0.9) / 2)
        shares = np.abs(self.error) / self.bound
        return bool(np.mean(shares) ** 2 >= _LEAST_SPREAD * np.mean(shares**2))


def live_elements(exact: Array, error: Array) -> Array:
    finite = np.isfinite(exact)
    low, high = exact.min(where=finite, initial=np.inf), exact.max(where=finite, initial=-np.inf)
    return finite & ((error != 0) | ((exact != low) & (exact != high)))


def too_noisy(expected: Expected, error: Array, name: str) -> str | None:
    """Why float32 noise that is explained is a finding all the same."""
    share = np.abs(error).max() / (peak(expected.value) or 1.0)
    if share <= LOUDEST_FLOAT32:
        return None
    return f"{name} explains its error, but that reaches {share:.2%} of the tensor's largest value"


def too_wide(expected: Expected, bound: Any, name: str, errors: Errors) -> str | None:
    """Why a sum that is within `bound`, in its tensor's unit, may still have weights that are 5% off."""
    exact, quantization = expected.exact, expected.tensor.quantization
    signal = np.maximum(np.abs(exact.value), exact.rss() if exact.rss else 0)
    signal = signal / quantization.spread(signal.shape)[0] if quantization else signal
    usable = np.isfinite(signal) & np.isfinite(bound)
    noise = _RMS_SHARE * np.linalg.norm(np.broadcast_to(bound, signal.shape)[usable])
    # Weights that are each off their own way add noise in step with the terms. All off one way, they add a factor.
    hides_noise = noise > WIDEST_NOISE * np.linalg.norm(signal[usable])
    shares = errors.signal / errors.deviation
    gain = shares @ (errors.error / errors.deviation) / (shares @ shares or 1.0)
    if hides_noise or abs(gain) > WIDEST_NOISE:
        return f"its error fits {name}, whose noise is too large here to tell a fault from"
    return None
