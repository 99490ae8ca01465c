"""Draws the shapes, options and values of a one-layer model."""

import numpy as np

import layertap as lt
from layertap.graph import limits
from layertap.reference import Evaluator

CASES = {}
FLOAT = ("float32",)
QUANTIZED = ("int8", "uint8", "int16")
REAL = FLOAT + QUANTIZED
ANY = (*REAL, "int32", "int64")
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1") * 2 + ("TANH",)


def case(operators, types=FLOAT):
    def register(function):
        CASES.update(dict.fromkeys(operators.split(), (function, types)))
        return function

    return register


def covering(low, high, dtype):
    """The quantization that a converter would give this range."""
    low, high = min(low, 0.0), max(high, 0.0)
    if dtype == "int16":
        return lt.Quantization(max(-low, high, 0.1) / 32767)
    scale = max(high - low, 0.1) / 255
    return lt.Quantization(scale, limits(dtype)[0] + round(-low / scale))


class Maker:
    """`whole(low, high)` makes every structural choice, so that Hypothesis can shrink them."""

    def __init__(self, operator, whole):
        self.operator, self.whole = operator, whole
        self.random = np.random.default_rng(whole(0, 2**16))
        self.build, self.feeds, self.trial = lt.Builder(), {}, None
        function, types = CASES[operator]
        self.kind = self.pick(*types)
        self.dtype = "float32" if self.kind.startswith("hybrid") else self.kind
        self.quantized = self.dtype in QUANTIZED
        outputs = function(self)
        for output in outputs if isinstance(outputs, tuple) else (outputs,):
            self.build.output(output)
        self.graph = self.build.graph()
        self.graph.layers = [layer for layer in self.graph.layers if self.trial not in layer.outputs]
        self.subject = self.graph.operations[-1]
        self.options, self.inputs = self.subject.options, self.subject.inputs

    def pick(self, *choices):
        return choices[self.whole(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def shape(self, low=1, high=4, most=5):
        return tuple(self.whole(1, most) for _ in range(self.whole(low, high)))

    def axis(self, rank):
        return self.whole(-rank, rank - 1)

    def broadcastable(self, shape):
        return tuple(self.pick(size, 1) for size in shape[self.whole(0, len(shape)) :])

    def feed(self, values, quantization=None):
        values = np.asarray(values)
        tensor = self.build.input(f"x{len(self.feeds)}", values.shape, values.dtype, quantization)
        self.feeds[tensor.name] = values
        return tensor

    def data(self, shape, low=None, high=None, like=None):
        """An input of the drawn type."""
        if like is None and low is None:
            low, high = self.pick((-4, 4), (-1, 1), (-2, 9))
        if self.dtype == "bool":
            return self.feed(self.random.random(shape) < 0.5)
        if self.quantized:
            quantization = like.quantization if like else covering(low, high, self.dtype)
            if like or low <= 0:
                ends = limits(self.dtype)
                return self.feed(self.random.integers(*ends, shape, endpoint=True).astype(self.dtype), quantization)
            real = self.random.uniform(low, high, shape)
            return self.feed(lt.Tensor("", shape, self.dtype, quantization).stored(real), quantization)
        values = self.random.uniform(-4 if low is None else low, 4 if high is None else high, shape)
        return self.feed(np.asarray(values if "float" in self.dtype else np.ceil(values * 5)).astype(self.dtype))

    def scalar(self, like):
        return self.build.constant(self.dtype != "bool" and 1.0, like.dtype, like.quantization)

    def floats(self, *shape, spread=0.5):
        return self.random.normal(0, spread, shape).astype(np.float32)

    def weights(self, shape, axis=None, dtype=None):
        values = self.floats(*shape)
        if self.kind == "float32":
            return self.build.constant(values)
        if self.kind == "uint8":
            return self.build.constant(values, "uint8", covering(values.min(), values.max(), "uint8"))
        dtype = dtype or "int8"
        others = None if axis is None else tuple(i for i in range(len(shape)) if i != axis)
        scale = np.abs(values).max(others) / limits(dtype)[1]
        return self.build.constant(values, dtype, lt.Quantization(scale, axis=axis or 0))

    def bias(self, size, x, w):
        if not self.quantized:
            return self.build.constant(self.floats(size))
        quantization = lt.Quantization(x.quantization.scale * w.quantization.scale)
        return self.build.constant(self.floats(size), "int64" if self.dtype == "int16" else "int32", quantization)

    def layer(self, *inputs, **options):
        """The operator, keeping its input's quantization."""
        return self.build.layer(self.operator, *inputs, **options)

    def calibrated(self, *inputs, **options):
        """The operator, with an output range that fits its results."""
        if not self.quantized:
            return self.layer(*inputs, **options)
        trial = self.layer(*inputs, **options)
        graph = self.build.graph()
        values = {tensor: self.feeds[tensor.name] for tensor in graph.inputs}
        real = Evaluator().expect(graph.operations[-1], values)[0].exact.value
        self.trial = trial
        reach = self.pick(1.0, 0.8)
        real = real[np.isfinite(real)]
        quantization = covering(
            reach * min(real.min(initial=0), -0.5 * (real.min(initial=0) < 0)),
            reach * max(real.max(initial=0), 0.5),
            trial.dtype,
        )
        return self.layer(*inputs, quantization=quantization, **options)
