"""Layers of realistic size, each with a kernel in plain NumPy for one arithmetic, to be judged as a device's dump."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import layertap as lt

F16, BF16, F32 = np.float16, ml_dtypes.bfloat16, np.float32


def through(kind, values):
    return np.asarray(values, F32).astype(kind).astype(F32)


def tf32(values):
    """As NVIDIA converts: ties away from zero."""
    return ((np.asarray(values, F32).view(np.uint32) + 0x1000) & 0xFFFFE000).view(F32)


def summed_in_float16(rows, weights, bias):
    rows, weights, total = rows.astype(F16), weights.astype(F16), np.zeros((len(rows), len(weights)), F16)
    for term in range(rows.shape[1]):
        total = (total + np.outer(rows[:, term].astype(F32), weights[:, term].astype(F32))).astype(F16)
    return (total + bias.astype(F16)).astype(F32)


def with_8_bit_rows(rows, weights, bias):
    step = np.abs(rows).max(1, keepdims=True) / 127
    return np.rint(rows / step) * step @ weights.T + bias


#: Each multiplies rows by the transposed weights, and adds the bias.
PRODUCTS = {
    "float32": lambda x, w, b: x @ w.T + b,
    "tf32": lambda x, w, b: tf32(x) @ tf32(w).T + b,
    "float16 weights": lambda x, w, b: x @ through(F16, w).T + b,
    "float16": lambda x, w, b: through(F16, through(F16, x) @ through(F16, w).T + through(F16, b)),
    "bfloat16": lambda x, w, b: through(BF16, through(BF16, x) @ through(BF16, w).T + b),
    "float16 sums": summed_in_float16,
}


@dataclass
class Layer:
    graph: lt.Graph
    x: np.ndarray
    #: From a factor on the weights, or an array of factors, to the output as it is stored.
    kernel: Callable
    weights_shape: tuple = ()
    #: What `check` should call it.
    arithmetic: str | None = None

    def check(self, y, folder, **options):
        np.savez(folder / "dump.npz", x=self.x, y=y)
        return lt.check(self.graph, observed=folder / "dump.npz", **options)


def _graph(operator, x, operands, quantization=None, output=None, **options):
    build = lt.Builder()
    tensors = [operand(build) if callable(operand) else operand for operand in operands]
    source = build.input("x", x.shape, x.dtype, quantization)
    extra = {"quantization": output} if output else {}
    build.output(build.layer(operator, source, *tensors, name="y", **extra, **options))
    return build.graph()


def _patches(x):
    windows = np.lib.stride_tricks.sliding_window_view(x[0], (3, 3), (0, 1))
    return np.moveaxis(windows, 2, -1).reshape(-1, 9 * x.shape[-1])


def _operands(family, random):
    """Data after a ReLU, weights and a bias."""
    x_shape, w_shape = ((4, 1024), (64, 1024)) if family == "dense" else ((1, 26, 26, 32), (16, 3, 3, 32))
    x = np.maximum(random.normal(0.3, 1, x_shape), 0).astype(F32)
    weights = random.normal(0, np.prod(w_shape[1:]) ** -0.5, w_shape).astype(F32)
    return x, weights, random.normal(0, 0.1, len(weights)).astype(F32)


def _applied(product, x, weights, bias):
    if x.ndim == 2:
        return product(x, weights, bias)
    return product(_patches(x), weights.reshape(len(weights), -1), bias).reshape(1, 24, 24, -1)


def _options(family):
    return ("FULLY_CONNECTED", {}) if family == "dense" else ("CONV_2D", {"padding": "VALID"})


def float_product(family, arithmetic, random):
    (x, weights, bias), (operator, options) = _operands(family, random), _options(family)
    return Layer(
        _graph(operator, x, [weights, bias], **options),
        x,
        lambda factor: _applied(PRODUCTS[arithmetic], x, F32(weights * factor), bias),
        weights.shape,
        None if arithmetic == "float32" else arithmetic,
    )


def _int8(weights):
    scales = lt.Quantization(np.abs(weights.reshape(len(weights), -1)).max(1) / 127, axis=0)
    tensor = lt.Tensor("w", weights.shape, "int8", scales)
    return scales, tensor.real(tensor.stored(weights)).astype(F32)


def int8_product(family, arithmetic, random):
    (x, weights, bias), (operator, options) = _operands(family, random), _options(family)
    (scales, weights), step, output = _int8(weights), float(x.max() / 255), lt.Quantization(3 / 127)
    x = np.rint(x / step)
    sums = lt.Quantization(scales.scale * F32(step))
    bias = np.rint(bias / sums.scale) * sums.scale
    constants = [lambda b: b.constant(weights, "int8", scales), lambda b: b.constant(bias, "int32", sums)]
    stored = (x - 128).astype(np.int8)

    def kernel(factor):
        real = _applied(PRODUCTS[arithmetic], F32(x * step), F32(weights * factor), F32(bias))
        return np.clip(np.rint(real / output.scale), -128, 127).astype(np.int8)

    graph = _graph(operator, stored, constants, lt.Quantization(step, -128), output, **options)
    return Layer(graph, stored, kernel, weights.shape)


def dynamic_range(outlier, random):
    x, weights, bias = _operands("dense", random)
    x[:, 7] = outlier
    scales, weights = _int8(weights)
    graph = _graph("FULLY_CONNECTED", x, [lambda build: build.constant(weights, "int8", scales), bias])
    return Layer(graph, x, lambda factor: F32(with_8_bit_rows(x, weights * factor, bias)), weights.shape)


def winograd(random):
    """F(6, 3) from its points of interpolation, in float32."""
    x, weights, bias = _operands("convolution", random)
    points = np.array([0, 1, -1, 2, -2, 3, -3], float)

    def values_at(count):
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    after, on_weights, before = F32(values_at(6).T), values_at(3), F32(np.linalg.inv(values_at(8)).T)

    def kernel(factor):
        spread = F32(np.einsum("ai,oijc,bj->aboc", on_weights, weights * factor, on_weights))
        y = np.empty((1, 24, 24, len(weights)), F32)
        for row, column in np.ndindex(4, 4):
            tile = x[0, 6 * row : 6 * row + 8, 6 * column : 6 * column + 8]
            products = np.einsum("abc,aboc->abo", np.einsum("ai,ijc,bj->abc", before, tile, before), spread)
            y[0, 6 * row : 6 * row + 6, 6 * column : 6 * column + 6] = np.einsum(
                "ia,abo,jb->ijo", after, products, after
            )
        return y + bias

    return Layer(_graph("CONV_2D", x, [weights, bias], padding="VALID"), x, kernel, weights.shape, "Winograd")


def long_mean(random):
    x = np.broadcast_to(random.uniform(0.1, 1, 32), (1, 112, 112, 32)).astype(F32)

    def kernel(factor):
        return np.cumsum(F32(x * factor).reshape(-1, 32), 0, F32)[-1:] / F32(112 * 112)

    return Layer(_graph("MEAN", x, [[1, 2]]), x, kernel, (32,), "one long sum")


def _softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _tanh_by_table(x):
    nodes = np.linspace(-8, 8, 1025)
    return np.interp(x, nodes, np.tanh(nodes))


def without_weights(operator, arithmetic, random):
    """The factor goes on the result."""
    x, other = random.normal(0, 2, (2, 8, 256)).astype(F32)
    formulas = {
        "MUL": ([other], lambda x, rounded: x * rounded(other)),
        "LOGISTIC": ([], lambda x, rounded: 1 / (1 + np.exp(-x))),
        "SOFTMAX": ([], lambda x, rounded: _softmax(x)),
        "TANH": ([], lambda x, rounded: _tanh_by_table(x)),
    }
    (operands, formula), kind = formulas[operator], {"float16": F16, "bfloat16": BF16}.get(arithmetic, F32)

    def kernel(factor):
        return through(kind, formula(through(kind, x), lambda values: through(kind, values)) * factor)

    options = {"beta": 1.0} if operator == "SOFTMAX" else {}
    name = None if arithmetic == "float32" else arithmetic
    return Layer(_graph(operator, x, operands, **options), x, kernel, x.shape, name)


def _makers():
    for family in ("dense", "convolution"):
        for name in PRODUCTS:
            yield f"{family}, {name}", lambda random, family=family, name=name: float_product(family, name, random)
        yield f"int8 {family}", lambda random, family=family: int8_product(family, "float32", random)
        yield f"int8 {family}, float16 sums", lambda random, family=family: int8_product(family, "float16 sums", random)
    yield "dynamic-range dense", lambda random: dynamic_range(1.0, random)
    yield "dynamic-range dense, with an outlier", lambda random: dynamic_range(100.0, random)
    yield "convolution, Winograd", winograd
    yield "mean, one long sum", long_mean
    for operator in ("MUL", "LOGISTIC", "SOFTMAX"):
        for name in ("float32", "float16", "bfloat16"):
            yield f"{operator}, {name}", lambda random, op=operator, name=name: without_weights(op, name, random)
    yield "TANH, a fast approximation", lambda random: without_weights("TANH", "a fast approximation", random)


#: By name, a function from a NumPy generator to a Layer.
LAYERS = dict(_makers())
