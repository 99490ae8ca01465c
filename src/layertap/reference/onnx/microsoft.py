"""ONNX Runtime's own operators, as its quantizer and its optimizer emit them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import for_product, for_sum
from layertap.reference.kernel import Call, Exact, Unknown
from layertap.reference.maths import functions
from layertap.reference.maths.chained import added, left_open, moved, multiplied, roundoff_of, scaled, through
from layertap.reference.maths.functions import function, linear, sigmoid, total
from layertap.reference.onnx.conventions import filled, microsoft
from layertap.reference.onnx.convolution import WINDOW, average_pool, conv, gemm, global_average_pool
from layertap.reference.onnx.low_bit import dense
from layertap.reference.onnx.quantized import by_row, real, requantized
from layertap.reference.onnx.reductions import softmax_axes

_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "": lambda x, *_: x,
    "Relu": lambda x, *_: np.maximum(x, 0),
    "Tanh": lambda x, *_: np.tanh(x),
    "Sigmoid": lambda x, *_: sigmoid(x),
    "LeakyRelu": lambda x, alpha, *_: np.where(x >= 0, x, alpha * x),
    "Clip": lambda x, low, high, *_: np.clip(x, low, high),
    "HardSigmoid": lambda x, alpha, beta, *_: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x, *_: x * np.clip(x / 6 + 0.5, 0, 1),
    "Elu": lambda x, alpha, *_: np.where(x > 0, x, alpha * np.expm1(x)),
    "Selu": lambda x, alpha, beta, gamma, *_: gamma * np.where(x > 0, x, alpha * np.expm1(x)),
    "Softplus": lambda x, *_: np.logaddexp(0, x),
    "Softsign": lambda x, *_: x / (1 + np.abs(x)),
    "ScaledTanh": lambda x, alpha, beta, *_: alpha * np.tanh(beta * x),
    "ParametricSoftplus": lambda x, alpha, beta, *_: alpha * np.logaddexp(0, beta * x),
}
_PIECEWISE_LINEAR = ("", "Relu", "LeakyRelu", "Clip")


@microsoft("QLinearAdd", "QLinearMul")
def qlinear_binary(*operands: Any, call: Call) -> Exact:
    a, b, (scale, zero) = real(*operands[:3]), real(*operands[3:6]), filled(operands[6:], 2)
    return requantized(a + b if call.layer.operator.endswith("Add") else a * b, scale, zero, call)


def _around(compute: Callable[[Array], Array], operands: tuple[Any, ...], call: Call, channels_last: int = 0) -> Exact:
    x, (scale, zero) = real(*operands[:3]), filled(operands[3:], 2)
    y = np.moveaxis(compute(np.moveaxis(x, -1, 1)), 1, -1) if channels_last else compute(x)
    return requantized(y, scale, zero, call)


@microsoft("QLinearSigmoid")
def qlinear_sigmoid(*operands: Any, call: Call) -> Exact:
    return _around(sigmoid, operands, call)


@microsoft("QLinearLeakyRelu")
def qlinear_leaky_relu(*operands: Any, alpha: float = 0.01, call: Call) -> Exact:
    return _around(lambda x: _ACTIVATIONS["LeakyRelu"](x, alpha), operands, call)


@microsoft("QLinearSoftmax", reads=("opset",))
def qlinear_softmax(*operands: Any, axis: int = -1, call: Call) -> Exact:
    return _around(
        lambda x: functions.softmax(x, softmax_axes(x, axis, call.layer.options["opset"])).value, operands, call
    )


@microsoft("QLinearGlobalAveragePool")
def qlinear_global_average_pool(*operands: Any, channels_last: int = 0, call: Call) -> Exact:
    return _around(lambda x: global_average_pool(x).value, operands, call, channels_last)


@microsoft("QLinearAveragePool", reads=WINDOW)
def qlinear_average_pool(
    *operands: Any, kernel_shape: tuple[int, ...], count_include_pad: int = 0, channels_last: int = 0, call: Call
) -> Exact:
    def average(x: Array) -> Array:
        return average_pool(x, kernel_shape=kernel_shape, count_include_pad=count_include_pad, call=call).value

    return _around(average, operands, call, channels_last)


@microsoft("QLinearConcat")
def qlinear_concat(scale: Array, zero: Array, *parts: Any, axis: int, call: Call) -> Exact:
    return requantized(
        np.concatenate([real(*parts[i : i + 3]) for i in range(0, len(parts), 3)], axis), scale, zero, call
    )


@microsoft("QLinearWhere")
def qlinear_where(condition: Array, *operands: Any, call: Call) -> Exact:
    return requantized(np.where(condition, real(*operands[:3]), real(*operands[3:6])), operands[6], operands[7], call)


@microsoft("QLinearReduceMean")
def qlinear_reduce_mean(*operands: Any, axes: tuple[int, ...] = (), keepdims: int = 1, call: Call) -> Exact:
    return _around(lambda x: np.asarray(x.mean(tuple(axes) or None, keepdims=bool(keepdims))), operands, call)


@microsoft("QGemm")
def qgemm(*operands: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0, call: Call) -> Exact:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = filled(operands, 9)
    left, right = real(a.T if transA else a, a_scale, a_zero), real(b.T if transB else b, b_scale, b_zero)
    y = gemm(left, right, None if bias is None else bias * a_scale * b_scale, alpha=alpha, beta=alpha)
    return y if scale is None else requantized(y.value, scale, zero, call)


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(*operands: Any) -> Exact:
    """A kernel may dequantize first and add up in float, so it has the allowance of any product."""
    a, b, a_scale, b_scale, a_zero, b_zero, bias = filled(operands, 7)
    return dense(real(a, by_row(a_scale), by_row(a_zero)), real(b, b_scale, b_zero), bias)


def _activated(result: Exact, name: str, parameters: Any) -> Exact:
    if name not in _ACTIVATIONS:
        raise Unknown(f"the reference has no fused activation {name}")
    if name in _PIECEWISE_LINEAR:
        return Exact(_ACTIVATIONS[name](result.value, *parameters), result.roundoff)
    return through(result, lambda x: _ACTIVATIONS[name](x, *parameters))


def _thresholded(x: Exact, threshold: float, call: Call) -> Exact:
    """A sum that rounding could put on either side of the threshold is left open."""
    is_close = np.abs(x.value - threshold) <= call.evaluator.precision_of(call.input(0)).unit * roundoff_of(x)
    return left_open(Exact(np.where(x.value > threshold, x.value, 0), x.roundoff), is_close)


@microsoft("FusedConv", reads=WINDOW)
def fused_conv(
    x: Array,
    w: Array,
    bias: Any = None,
    residual: Any = 0.0,
    *,
    activation: str = "",
    activation_params: Any = (),
    call: Call,
) -> Exact:
    plain = conv(x, w, bias, call=call)
    summed = Exact(
        plain.value + residual,
        lambda: (plain.roundoff() if plain.roundoff else 0) + for_sum(w[0].size, np.abs(residual)),
    )
    return _activated(summed, activation, activation_params)


@microsoft("FusedGemm", reads=("alpha", "beta", "transA", "transB"))
def fused_gemm(
    *operands: Array,
    activation: str = "",
    activation_alpha: float = 0.0,
    activation_beta: float = 0.0,
    activation_gamma: float = 0.0,
    call: Call,
) -> Exact:
    options = {name: value for name, value in call.layer.options.items() if not name.startswith("activation")}
    if activation == "ThresholdedRelu":
        return _thresholded(gemm(*operands, **options), activation_alpha, call)
    return _activated(gemm(*operands, **options), activation, (activation_alpha, activation_beta, activation_gamma))


@microsoft("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Exact:
    def arranged(x: Array, transposed: int, batch_moved: int) -> Array:
        x = np.moveaxis(x, 0, -2) if batch_moved else x
        return x.swapaxes(-1, -2) if transposed and x.ndim > 1 else x

    a, b = arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)
    return linear(np.matmul, a.shape[-1] + 1, a * alpha, b)


@microsoft("BiasGelu", "FastGelu")
def bias_gelu(x: Array, bias: Any = 0.0, *, call: Call) -> Exact:
    return function(functions.gelu(x + bias, call.layer.operator.endswith("FastGelu")), 2 * (np.abs(x) + np.abs(bias)))


@microsoft("QuickGelu")
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Exact:
    return function(x * sigmoid(alpha * x), 2 * x)


@microsoft("GemmFastGelu")
def gemm_fast_gelu(x: Array, w: Array, bias: Any = 0.0) -> Exact:
    summed = added(multiplied(Exact(x), Exact(w)), Exact(np.asarray(bias)))
    return through(summed, lambda values: functions.gelu(values, True))


@microsoft("BiasSplitGelu")
def bias_split_gelu(x: Array, bias: Array) -> Exact:
    left, right = np.split(x + bias, 2, -1)
    gated = scaled(function(functions.gelu(right, False), 2 * right), left)
    return Exact(gated.value, lambda: roundoff_of(gated) + for_product(gated.value))


@microsoft("BiasAdd")
def bias_add(x: Array, bias: Array, skip: Array) -> Exact:
    return total(x + bias + skip, x, bias, skip)


@microsoft("BiasSoftmax")
def bias_softmax(x: Array, bias: Array, *, is_inner_broadcast: int, axis: int = 1) -> Exact:
    """Each row of the bias serves a run of neighbouring rows of x, or else its rows are used in turn."""
    size = math.prod(x.shape[axis:])
    rows, biases = x.reshape(-1, size), bias.reshape(-1, size)
    numbers = np.arange(len(rows))
    chosen = numbers // (len(rows) // len(biases)) if is_inner_broadcast else numbers % len(biases)
    return moved(lambda values: values.reshape(x.shape), functions.softmax(rows + biases[chosen], -1))
