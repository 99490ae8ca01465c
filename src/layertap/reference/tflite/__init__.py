"""TFLite's operators, each a thin entry over the shared maths. Importing a family registers it."""

from layertap.reference.tflite import (
    control,
    convolution,
    detection,
    elementwise,
    indexing,
    recurrent,
    reductions,
    shapes,
)
from layertap.reference.tflite.conventions import table

__all__ = [
    "control",
    "convolution",
    "detection",
    "elementwise",
    "indexing",
    "recurrent",
    "reductions",
    "shapes",
    "table",
]
