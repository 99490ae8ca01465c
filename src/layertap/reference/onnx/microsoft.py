"""ONNX Runtime's own operators, as its quantizer and its optimizer emit them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import DYNAMIC_RANGE, for_function, for_sum
from layertap.reference.kernel import Call, Exact, Unknown
from layertap.reference.maths import functions
from layertap.reference.maths.functions import function, linear, normalize, sigmoid, total
from layertap.reference.onnx.conventions import filled, table
from layertap.reference.onnx.convolution import WINDOW, average_pool, conv, gemm, global_average_pool
from layertap.reference.onnx.quantized import real, real_product, requantized
from layertap.reference.onnx.reductions import softmax_axes

_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "": lambda x, *_: x,
    "Relu": lambda x, *_: np.maximum(x, 0),
    "Tanh": lambda x, *_: np.tanh(x),
    "Sigmoid": lambda x, *_: sigmoid(x),
    "LeakyRelu": lambda x, alpha, *_: np.where(x >= 0, x, alpha * x),
    "Clip": lambda x, low, high, *_: np.clip(x, low, high),
    "HardSigmoid": lambda x, alpha, beta, *_: np.clip(alpha * x + beta, 0, 1),
}


def _kernel(*names: str, **settings: Any) -> Any:
    return table.kernel(*(f"com.microsoft.{name}" for name in names), **settings)


@_kernel("QLinearAdd", "QLinearMul")
def qlinear_binary(*operands: Any, call: Call) -> Exact:
    a, b, (scale, zero) = real(*operands[:3]), real(*operands[3:6]), filled(operands[6:], 2)
    return requantized(a + b if call.layer.operator.endswith("Add") else a * b, scale, zero, call)


def _around(compute: Callable[[Array], Array], operands: tuple[Any, ...], call: Call, channels_last: int = 0) -> Exact:
    x, (scale, zero) = real(*operands[:3]), filled(operands[3:], 2)
    y = np.moveaxis(compute(np.moveaxis(x, -1, 1)), 1, -1) if channels_last else compute(x)
    return requantized(y, scale, zero, call)


@_kernel("QLinearSigmoid")
def qlinear_sigmoid(*operands: Any, call: Call) -> Exact:
    return _around(sigmoid, operands, call)


@_kernel("QLinearLeakyRelu")
def qlinear_leaky_relu(*operands: Any, alpha: float = 0.01, call: Call) -> Exact:
    return _around(lambda x: _ACTIVATIONS["LeakyRelu"](x, alpha), operands, call)


@_kernel("QLinearSoftmax", reads=("opset",))
def qlinear_softmax(*operands: Any, axis: int = -1, call: Call) -> Exact:
    return _around(
        lambda x: functions.softmax(x, softmax_axes(x, axis, call.layer.options["opset"])).value, operands, call
    )


@_kernel("QLinearGlobalAveragePool")
def qlinear_global_average_pool(*operands: Any, channels_last: int = 0, call: Call) -> Exact:
    return _around(lambda x: global_average_pool(x).value, operands, call, channels_last)


@_kernel("QLinearAveragePool", reads=WINDOW)
def qlinear_average_pool(
    *operands: Any, kernel_shape: tuple[int, ...], count_include_pad: int = 0, channels_last: int = 0, call: Call
) -> Exact:
    def average(x: Array) -> Array:
        return average_pool(x, kernel_shape=kernel_shape, count_include_pad=count_include_pad, call=call).value

    return _around(average, operands, call, channels_last)


@_kernel("QLinearConcat")
def qlinear_concat(scale: Array, zero: Array, *parts: Any, axis: int, call: Call) -> Exact:
    return requantized(
        np.concatenate([real(*parts[i : i + 3]) for i in range(0, len(parts), 3)], axis), scale, zero, call
    )


@_kernel("QGemm")
def qgemm(*operands: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0, call: Call) -> Exact:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = filled(operands, 9)
    left, right = real(a.T if transA else a, a_scale, a_zero), real(b.T if transB else b, b_scale, b_zero)
    y = gemm(left, right, None if bias is None else bias * a_scale * b_scale, alpha=alpha, beta=alpha)
    return y if scale is None else requantized(y.value, scale, zero, call)


@_kernel("MatMulIntegerToFloat")
def matmul_integer_to_float(*operands: Any) -> Exact:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = filled(operands, 7)
    y, added = real_product(a, a_scale, a_zero, b, b_scale, b_zero), np.zeros(()) if bias is None else bias
    return total(y + added, y, y, added)


def _dynamic_range(x: Array, weights: Array, bias: Array | None, rounds_input: bool) -> Exact:
    result = linear(lambda x, w, b: x @ w + b, x.shape[-1], x, weights, np.zeros(()) if bias is None else bias)
    if rounds_input:
        result.extra = DYNAMIC_RANGE * np.abs(x).max(initial=0) * (np.ones_like(x) @ np.abs(weights))
    return result


@_kernel("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    x: Array, b: Array, scale: Array, zero: Array | None = None, bias: Array | None = None
) -> Exact:
    return _dynamic_range(x, real(b, scale, zero), bias, True)


@_kernel("MatMulNBits")
def matmul_n_bits(
    x: Array,
    packed: Array,
    scales: Array,
    *optional: Any,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Exact:
    zeros, groups, bias = filled(optional, 3)
    if groups is not None or 8 % bits or accuracy_level in (2, 3):
        raise Unknown("the reference has no MatMulNBits with group indices, odd widths or 16-bit arithmetic")

    def unpack(values: Array) -> Array:
        return ((values.reshape(N, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)).reshape(N, -1)

    if zeros is None:
        zeros = np.array(2 ** (bits - 1))
    else:
        zeros = unpack(zeros) if zeros.dtype == np.uint8 else zeros.reshape(N, -1)
    weights = real(unpack(packed)[:, :K], scales.reshape(N, -1), zeros, 1, block_size)
    return _dynamic_range(x, weights.T, bias, accuracy_level == 4)


def _activated(result: Exact, name: str, parameters: Any) -> Exact:
    if name not in _ACTIVATIONS:
        raise Unknown(f"the reference has no fused activation {name}")
    y, inner = _ACTIVATIONS[name](result.value, *parameters), result.roundoff
    return Exact(y, lambda: (inner() if inner else 0) + for_function(y) * (name in ("Tanh", "Sigmoid", "HardSigmoid")))


@_kernel("FusedConv", reads=WINDOW)
def fused_conv(
    x: Array,
    w: Array,
    bias: Any = None,
    added: Any = 0.0,
    *,
    activation: str = "",
    activation_params: Any = (),
    call: Call,
) -> Exact:
    plain = conv(x, w, bias, call=call)
    summed = Exact(
        plain.value + added, lambda: (plain.roundoff() if plain.roundoff else 0) + for_sum(w[0].size, np.abs(added))
    )
    return _activated(summed, activation, activation_params)


@_kernel("FusedGemm", reads=("alpha", "beta", "transA", "transB"))
def fused_gemm(
    *operands: Array, activation: str = "", activation_alpha: float = 0.0, activation_beta: float = 0.0, call: Call
) -> Exact:
    options = {name: value for name, value in call.layer.options.items() if not name.startswith("activation")}
    return _activated(gemm(*operands, **options), activation, (activation_alpha, activation_beta))


@_kernel("FusedMatMul")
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


@_kernel("BiasGelu", "FastGelu")
def bias_gelu(x: Array, bias: Any = 0.0, *, call: Call) -> Exact:
    return function(functions.gelu(x + bias, call.layer.operator.endswith("FastGelu")), 2 * (np.abs(x) + np.abs(bias)))


@_kernel("QuickGelu")
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Exact:
    return function(x * sigmoid(alpha * x), 2 * x)


@_kernel("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_layer_normalization(
    x: Array, skip: Array, scale: Array, *optional: Any, epsilon: float = 1e-12, call: Call
) -> list[Exact]:
    centre = "Simplified" not in call.layer.operator
    shift, bias = (0.0 if each is None else each for each in (*([] if centre else [None]), *optional, None, None)[:2])
    summed = x + skip + bias
    # The mean and the inverse deviation exist for training, and inference kernels leave them unwritten.
    unwritten = Exact(np.zeros((*x.shape[:-1], 1)), extra=np.inf)
    return [
        normalize(summed, (-1,), epsilon, scale, shift, centre),
        unwritten,
        unwritten,
        total(summed, x, skip, np.asarray(bias)),
    ]
