"""The ratio of signal to quantization noise."""

import math


def decibels(signal: float, noise: float) -> float:
    if noise == math.inf:
        return -math.inf
    return math.inf if not noise else 10 * math.log10(signal / noise) if signal else -math.inf
