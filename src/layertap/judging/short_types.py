"""Floats of fewer bits than float32: rounding to them, and recognising their values."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from layertap.graph import Array
from layertap.reference import FLOAT32, PRECISIONS, Precision

#: The operands of NVIDIA's products: float16's fraction, with float32's range.
TF32 = replace(FLOAT32, name="tf32", unit=PRECISIONS["float16"].unit, sums="wide")
#: The short types, by the name of each arithmetic that computes a whole layer in one.
SHORT_TYPES = {
    "float16": PRECISIONS["float16"],
    "bfloat16": PRECISIONS["bfloat16"],
    "tf32": TF32,
    "float16 sums": replace(PRECISIONS["float16"], sums="short"),
}


def to_bits(values: Array, short: Precision, ties: Literal["even", "away", "cut"]) -> Array:
    """Float32 values with only the fraction that `short` has. "cut" truncates."""
    dropped = np.uint32(round(short.unit / FLOAT32.unit) - 1)
    bits = np.asarray(values, np.float32).view(np.uint32)
    half = dropped // 2 + 1
    if ties == "away":
        bits = bits + half
    elif ties == "even":
        bits = bits + (half - 1) + ((bits & (dropped + 1)) != 0)
    return np.where(np.isfinite(values), np.asarray(bits & ~dropped, np.uint32).view(np.float32), values)


def holds_values_of(short: Precision, values: Array, blur: Any = 0.0) -> bool:
    """Whether float32 values all belong to the type. Qualcomm's conversion back adds one unit in the last place."""
    with np.errstate(all="ignore"):
        size = np.abs(values.astype(np.float64))
        rounded = short.round(values)
        gaps = np.abs(rounded - values)
        # For a subnormal value, that is the last place of the type's smallest normal one.
        spacing = 2 * FLOAT32.unit * np.where(rounded == 0, size, np.maximum(size, short.tiny))
        finite = np.isfinite(values)
        # Values that were printed with no more digits than the type has can't show it.
        telling = np.mean((8 * blur <= short.unit * size) | (size == 0)) >= 0.5
        return bool(telling and (gaps <= spacing + blur)[finite].all())
