"""Ruling a mistake out on the first rows of a large convolution, which cost a tenth of the whole."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from layertap.dialects.window import Window, onnx_geometry, tflite_window
from layertap.graph import Array, Layer
from layertap.reference import Expected

#: The axis of the rows, by operator.
_ROW_AXES = {"CONV_2D": 1, "DEPTHWISE_CONV_2D": 1, "Conv": 2}
#: So many rows of the output are looked at, and they must hold so many wrong values.
_ROWS, _LEAST_WRONG = 4, 256
#: A mistake that fits, or is the larger of two, leaves far less than this share of their squared error.
_MOST_LEFT = 0.75

Operands = list[Array | None]


@dataclass(frozen=True)
class Preview:
    """The first rows of what was observed, and of what is right."""

    axis: int
    seen: Array
    wrong: Array
    squared_error: float

    @classmethod
    def of(cls, layer: Layer, seen: Array, exact: Array, wrong: Array) -> "Preview | None":
        """None for other layers, and where the fault lies in later rows."""
        axis = _ROW_AXES.get(layer.operator)
        if axis is None or exact.ndim < 3:
            return None
        seen, exact, wrong = (_first(each, axis, _ROWS) for each in (seen, exact, wrong))
        if wrong.sum() < _LEAST_WRONG:
            return None
        return cls(axis, seen, wrong, _squared_error(exact, seen, wrong))

    def rules_out(
        self, layer: Layer, operands: Operands, compute: Callable[[Layer, Operands], Expected | None]
    ) -> bool:
        """Whether the layer is far from what was observed on those rows. If that can't be told, it is not."""
        band = self._band(layer, operands)
        guess = None if band is None else compute(layer, [band, *operands[1:]])
        if guess is None or (value := _first(guess.value, self.axis, _ROWS)).shape != self.seen.shape:
            return False
        return _squared_error(value, self.seen, self.wrong) > _MOST_LEFT * self.squared_error

    def _band(self, layer: Layer, operands: Operands) -> Array | None:
        """The rows of the input that the first windows cover."""
        x, weights = operands[:2]
        if x is None or weights is None or not x.ndim == weights.ndim == self.seen.ndim:
            return None
        try:
            window = _window(layer, x.shape, weights.shape)
            stride = window.strides[0]
            needed = (_ROWS - 1) * stride + window.extent[0]
            # SAME padding depends on the height only by what the stride leaves over.
            rows = stride * math.ceil(needed / stride) + x.shape[self.axis] % stride
        except (ValueError, KeyError, ZeroDivisionError):
            # A mistake may give the layer options that make no window.
            return None
        return _first(x, self.axis, rows) if 0 < 2 * rows <= x.shape[self.axis] else None


def _window(layer: Layer, data: Sequence[int], weights: Sequence[int]) -> Window:
    if layer.format == "onnx":
        return onnx_geometry(weights[2:], data[2:], layer.options)[0]
    return tflite_window(weights[1:3], layer.options)


def _first(values: Array, axis: int, count: int) -> Array:
    return values[(*[slice(None)] * axis, slice(count))]


def _squared_error(value: Array, seen: Array, wrong: Array) -> float:
    return float(np.sum((value[wrong].astype(np.float64) - seen[wrong]) ** 2))
