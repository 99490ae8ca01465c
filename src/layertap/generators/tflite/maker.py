"""Draws the shapes, options and values of a TFLite model around one operator."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.builder import Builder
from layertap.generators.choices import Whole
from layertap.generators.drawing import Drawing
from layertap.graph import Array, Layer, Quantization, Tensor, limits
from layertap.reference import Evaluator

#: Adds its layer to the maker's model, and returns the layer's output or outputs.
Recipe = Callable[["Maker"], Any]
#: By operator: its recipe, and the kinds of data that it is defined for. "hybrid" is float data with integer weights.
CASES: dict[str, tuple[Recipe, tuple[str, ...]]] = {}
FLOAT = ("float32",)
QUANTIZED = ("int8", "uint8", "int16")
REAL = FLOAT + QUANTIZED
INTEGERS = ("int32", "int64")
ANY = REAL + INTEGERS
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1") * 2 + ("TANH",)


def case(operators: str, types: tuple[str, ...] = FLOAT) -> Callable[[Recipe], Recipe]:
    def register(recipe: Recipe) -> Recipe:
        CASES.update(dict.fromkeys(operators.split(), (recipe, types)))
        return recipe

    return register


def covering(low: float, high: float, dtype: str) -> Quantization:
    """The quantization that a converter would give this range."""
    low, high = min(low, 0.0), max(high, 0.0)
    if dtype == "int16":
        return Quantization((max(-low, high) or 1) / 32767)
    scale = (high - low or 1) / 255
    return Quantization(scale, limits(dtype)[0] + round(-low / scale))


class _FedBuilder(Builder):
    """It works out shapes on the real inputs, so it knows the value of every tensor."""

    def fed(self, name: str, values: Array, quantization: Quantization | None) -> Tensor:
        tensor = self.input(name, values.shape, values.dtype, quantization)
        self._values[tensor] = values
        return tensor

    @property
    def last(self) -> Layer:
        return self._graph.layers[-1]

    def unrounded(self) -> Array:
        """The real values that the last layer should give."""
        return np.asarray(Evaluator().expect(self.last, self._values)[0].exact.value)

    def requantize(self, quantization: Quantization) -> Tensor:
        """Give the last layer's output another range."""
        real, layer = self.unrounded(), self.last
        tensor = layer.outputs[0] = replace(layer.outputs[0], quantization=quantization)
        self._values[tensor] = tensor.stored(np.nan_to_num(real.astype(np.float64)))
        return tensor


class Maker(Drawing):
    def __init__(self, operator: str, whole: Whole, kind: str | None = None, hard: bool = False) -> None:
        super().__init__(whole, hard)
        self.operator, self.build = operator, _FedBuilder()
        self.feeds: dict[str, Array] = {}
        recipe, kinds = CASES[operator]
        self.kind = kind or self.pick(*kinds)
        self.dtype = "float32" if self.kind.startswith("hybrid") else self.kind
        self.quantized = self.dtype in QUANTIZED
        made = recipe(self)
        for output in made if isinstance(made, tuple) else (self.finish(made),):
            self.build.output(output)
        self.graph = self.build.graph()
        self.subject = self.graph.operations[-1]
        self.options, self.inputs = self.subject.options, self.subject.inputs

    def finish(self, output: Tensor) -> Tensor:
        """The model's output, given the operator's."""
        return output

    def feed(self, values: Any, quantization: Quantization | None = None) -> Tensor:
        tensor = self.build.fed(f"x{len(self.feeds)}", np.asarray(values), quantization)
        self.feeds[tensor.name] = np.asarray(values)
        return tensor

    def data(
        self, shape: Sequence[int], low: float | None = None, high: float | None = None, like: Tensor | None = None
    ) -> Tensor:
        """An input of the drawn type: between `low` and `high`, or quantized `like` another, or else of any range."""
        return self.feed(*self._values(tuple(shape), low, high, like))

    def operand(
        self, shape: Sequence[int], low: float | None = None, high: float | None = None, like: Tensor | None = None
    ) -> Tensor:
        """`data`, or now and then a constant, for which runtimes have other kernels."""
        if not self.rarely(3):
            return self.data(shape, low, high, like)
        values, quantization = self._values(tuple(shape), low, high, like)
        return self.build.constant(values, self.dtype, quantization)

    def _values(
        self, shape: tuple[int, ...], low: float | None, high: float | None, like: Tensor | None
    ) -> tuple[Array, Quantization | None]:
        is_free = low is None or high is None
        if low is None or high is None:
            low, high = (-4, 4) if like else self.pick((-4, 4), (-1, 1), (-2, 9))
        if self.dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5), None
        if self.quantized:
            if is_free and not like:
                low, high = self.harder((low, high), (0, 6), (-6, 0), (-30, 30), (-0.05, 0.05))
            quantization = (like and like.quantization) or covering(low, high, self.dtype)
            if like or low <= 0:
                return self.steps(shape, self.dtype, int(quantization.zero_point[0])), quantization
            real = np.asarray(self.random.uniform(low, high, shape))
            return Tensor("", shape, self.dtype, quantization).stored(real), quantization
        if is_free and self.hard:
            is_float = "float" in self.dtype
            return (self.reals(shape) if is_float else self.plain_integers(shape, self.dtype)).astype(self.dtype), None
        values = self.random.uniform(low, high, shape)
        return np.asarray(values if "float" in self.dtype else np.ceil(values * 5)).astype(self.dtype), None

    def setting(self, values: Any) -> Any:
        """A shape, an axis or an amount: a constant, or now and then an input, as where a model computes it."""
        return self.feed(np.asarray(values, np.int32)) if self.rarely(9) else np.asarray(values, np.int32)

    def scalar(self, like: Tensor) -> Tensor:
        return self.build.constant(self.dtype != "bool" and 1.0, like.dtype, like.quantization)

    def floats(self, *shape: int, spread: float = 0.5) -> Array:
        return self.random.normal(0, spread, shape).astype(np.float32)

    def weights(self, shape: Sequence[int], axis: int | None = None, dtype: str | None = None) -> Tensor:
        """With `axis`, quantized ones have a scale for each index of it."""
        values = self.floats(*shape)
        if self.rarely(8):
            # With weights of one sign and size, a sum only grows.
            values = (1 + np.abs(values) / 8) / np.float32(np.sqrt(values.size))
        if axis is not None and self.rarely(4):
            # Training leaves some channels all but dead.
            np.moveaxis(values, axis, 0)[0] *= self.pick(1e-2, 1e-3, 1e-4)
        if self.kind == "float32":
            return self.build.constant(values)
        if self.kind == "uint8":
            return self.build.constant(values, "uint8", covering(values.min(), values.max(), "uint8"))
        dtype = dtype or "int8"
        others = None if axis is None else tuple(i for i in range(len(shape)) if i != axis)
        scale = np.abs(values).max(others) / limits(dtype)[1]
        return self.build.constant(values, dtype, Quantization(scale, axis=axis or 0))

    def bias(self, size: int, x: Tensor, w: Tensor) -> Tensor:
        values = self.floats(size)
        if not (self.quantized and x.quantization and w.quantization):
            return self.build.constant(values)
        scale = x.quantization.scale * w.quantization.scale
        # It must leave room in the accumulator for the sum.
        values = np.clip(values, -(2**29) * scale, 2**29 * scale)
        return self.build.constant(values, "int64" if self.dtype == "int16" else "int32", Quantization(scale))

    def layer(self, *inputs: Any, **options: Any) -> Any:
        """The operator, keeping its input's quantization."""
        return self.build.layer(self.operator, *inputs, **options)

    def calibrated(self, *inputs: Any, **options: Any) -> Tensor:
        """The operator, with an output range that fits its results."""
        return self.fitted(self.layer(*inputs, **options))

    def fitted(self, output: Tensor) -> Tensor:
        """The last layer's output, with a range that holds its values, or most of them."""
        if not self.quantized:
            return output
        real = self.build.unrounded()
        real = real[np.isfinite(real)]
        reach = self.harder(self.pick(1.0, 0.8), 0.3, 4.0)
        # A range that is taken from a few values may be far smaller than a converter would ever see.
        peaks = [_peak(each) for each in self.build.last.operands if each.quantization and not each.constant]
        least = min([0.5, *(peak / 2 for peak in peaks)])
        low, high = float(real.min(initial=0)), float(real.max(initial=0))
        return self.build.requantize(
            covering(reach * min(low, -least * (low < 0)), reach * max(high, least), output.dtype)
        )


def _peak(tensor: Tensor) -> float:
    return float(np.abs(tensor.real(np.array(limits(tensor.dtype)))).max())
