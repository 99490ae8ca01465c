"""ONNX's operators, each a thin entry over the shared maths. Importing a family registers it."""

from layertap.reference.onnx import (
    control,
    convolution,
    elementwise,
    indexing,
    low_bit,
    microsoft,
    normalization,
    quantized,
    recurrent,
    reductions,
    sampling,
    shapes,
)
from layertap.reference.onnx.conventions import table

__all__ = [
    "control",
    "convolution",
    "elementwise",
    "indexing",
    "low_bit",
    "microsoft",
    "normalization",
    "quantized",
    "recurrent",
    "reductions",
    "sampling",
    "shapes",
    "table",
]
