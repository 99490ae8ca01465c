"""The standard's quantized operators. Each dequantizes its operands, and applies the float definition."""

from typing import Any

import numpy as np

from layertap.dialects.onnx_qdq import DEQUANTIZE, QUANTIZE
from layertap.graph import Array, limits
from layertap.reference.allowance import FLOAT32
from layertap.reference.kernel import Call, Exact
from layertap.reference.maths.dynamic import TIE
from layertap.reference.maths.functions import product, total
from layertap.reference.onnx.conventions import table
from layertap.reference.onnx.convolution import WINDOW, conv


def _spread(values: Array | None, shape: tuple[int, ...], axis: int | None, block: int = 0) -> Any:
    """A scale or zero point, for each index of `axis` or each block along it. With no axis, it broadcasts."""
    if values is None or values.size == 1:
        return 0.0 if values is None else float(values.reshape(-1)[0])
    values = values.astype(np.float64)
    if axis is None:
        return values
    if block:
        return np.take(values, np.arange(shape[axis]) // block, axis)
    return values.reshape([-1 if each == axis % len(shape) else 1 for each in range(len(shape))])


def real(x: Array, scale: Array | None, zero: Array | None, axis: int | None = None, block: int = 0) -> Array:
    centred = x.astype(np.float64) - _spread(zero, x.shape, axis, block)
    return centred if scale is None else centred * _spread(scale, x.shape, axis, block)


def _quotient(values: Array, scale: Any) -> Array:
    """The standard divides in float32, which decides the ties."""
    return FLOAT32.round(np.asarray(values / FLOAT32.round(np.asarray(scale))))


def requantized(
    y: Array, scale: Array, zero: Array | None, call: Call, axis: int | None = None, block: int = 0
) -> Exact:
    """The evaluator rounds a tensor whose scale is known from the file. One with another scale is rounded here."""
    output = call.layer.outputs[0]
    if output.quantization:
        return Exact(y)
    steps = np.rint(_quotient(y, _spread(scale, y.shape, axis, block))) + _spread(zero, y.shape, axis, block)
    return Exact(np.clip(steps, *limits(output.dtype)), extra=1.0)


@table.kernel(*QUANTIZE)
def quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    precision: int = 0,
    call: Call,
) -> Exact:
    return requantized(x, scale, zero, call, axis, block_size)


@table.kernel(*DEQUANTIZE)
def dequantize(x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, block_size: int = 0) -> Exact:
    y = real(x, scale, zero, axis, block_size)
    return total(y, y, _spread(scale, x.shape, axis, block_size) * _spread(zero, x.shape, axis, block_size))


@table.kernel("DynamicQuantizeLinear")
def dynamic_quantize(x: Array, *, call: Call) -> list[Exact]:
    low, high = min(0.0, x.min(initial=0)), max(0.0, x.max(initial=0))
    scale = np.array((high - low) / 255 or 1.0)
    ideal, hint = -low / scale, call.hint(2, ())
    zero = hint if hint is not None and abs(hint - ideal) <= 0.5 + TIE else np.rint(ideal)
    steps = _quotient(x, scale)
    y = Exact(np.clip(np.rint(steps) + zero, 0, 255), extra=1.0 * (np.abs(steps % 1 - 0.5) <= TIE))
    # For an input of zeros the standard's scale is 0 / 255, which no runtime can use.
    return [y, product(scale) if high > low else Exact(scale, extra=np.inf), Exact(np.asarray(zero))]


@table.kernel("QLinearConv", reads=WINDOW)
def qlinear_conv(x: Array, *operands: Any, call: Call) -> Exact:
    x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    real_bias = bias[0] * (x_scale * w_scale).reshape(-1) if bias else None
    y = conv(real(x, x_scale, x_zero), real(w, w_scale, w_zero, 0), real_bias, call=call).value
    return requantized(y, y_scale, y_zero, call)


def by_row(values: Array | None) -> Array | None:
    """A vector of scales or zero points for the left matrix has one for each row."""
    return values[:, None] if values is not None and values.ndim == 1 else values


def _real_product(a: Array, a_scale: Any, a_zero: Any, b: Array, b_scale: Any, b_zero: Any) -> Array:
    return real(a, by_row(a_scale), by_row(a_zero)) @ real(b, b_scale, b_zero)


@table.kernel("QLinearMatMul")
def qlinear_matmul(*operands: Any, call: Call) -> Exact:
    return requantized(_real_product(*operands[:6]), operands[6], operands[7], call)


@table.kernel("ConvInteger", reads=WINDOW)
def conv_integer(x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, *, call: Call) -> Array:
    return conv(real(x, None, x_zero), real(w, None, w_zero, 0), call=call).value.astype(np.int64)


@table.kernel("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    return _real_product(a, None, a_zero, b, None, b_zero).astype(np.int64)
