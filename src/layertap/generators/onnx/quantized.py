"""Operators with scales and zero points among their inputs: the standard's, and ONNX Runtime's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.generators.onnx.maker import Maker, case
from layertap.generators.onnx.windows import convolution, geometry, product_shapes
from layertap.graph import Array, limits

_BYTES = ("uint8", "int8")
_MS = "com.microsoft."


def covering(values: Array, dtype: str, reach: float = 1.0) -> tuple[Array, Array]:
    """The scale and zero point that a quantizer would give these values."""
    values = values[np.isfinite(values)]
    low, high = reach * float(values.min(initial=0)), reach * float(values.max(initial=0))
    lowest, highest = limits(dtype)
    # A range that is taken from a few values may be far smaller than a quantizer would ever see.
    scale = max(high - low, 0.5) / (highest - lowest)
    return np.array(scale, np.float32), np.array(lowest + round(-low / scale), dtype)


@dataclass(frozen=True)
class _Operand:
    name: str
    scale: Array
    zero: Array

    @property
    def inputs(self) -> tuple[str, Array, Array]:
        return self.name, self.scale, self.zero


def _data(m: Maker, shape: Sequence[int]) -> _Operand:
    scale, zero = covering(np.array(m.pick((-4, 4), (0, 6), (-2, 9), (-30, 30), (-0.3, 0.3))), m.dtype)
    return _Operand(m.feed(m.steps(shape, m.dtype, int(zero))), scale, zero)


def _weights(m: Maker, shape: Sequence[int], channels: int) -> _Operand:
    dtype, each = m.pick("int8", m.dtype), m.pick((), (channels,))
    zero = np.full(each, m.pick(128, 100) if dtype == "uint8" else 0, dtype)
    scale = np.asarray(m.random.uniform(0.002, 0.006, each), np.float32)
    return _Operand(m.constant(m.steps(shape, dtype, int(zero.flat[0]))), scale, zero)


def _calibrated(m: Maker, before: Sequence[Any], after: Sequence[Any] = (), **options: Any) -> Any:
    """The operator, with an output range between its other inputs that fits its results."""
    wide = m.constant(np.float32(1e3)), m.constant(np.array(sum(limits(m.dtype)) // 2 + 1, m.dtype))
    output = m.layer(*before, *wide, *after, **options)
    scale, zero = covering(m.model.unrounded(output), m.dtype, m.pick(1.0, 0.5))
    m.model.constants |= dict(zip(wide, (scale, zero), strict=True))
    return output


def _parameters(m: Maker, shape: Sequence[int], dtype: str) -> tuple[Array, Array | None, dict[str, Any]]:
    """A scale and a zero point: for the tensor, along an axis, or for blocks."""
    sizes: list[int] = []
    options = {}
    if (m.opset >= 13 or "." in m.operator) and m.flag():
        options["axis"] = m.axis(len(shape))
        sizes = [shape[options["axis"]]]
        if m.opset >= 21 and "." not in m.operator and m.flag():
            options["block_size"] = m.pick(2, 4, 16)
            sizes = list(shape)
            sizes[options["axis"]] = -(-shape[options["axis"]] // options["block_size"])
    step = m.pick(0.03, 0.5, 1e-4)
    scale = np.asarray(step * (m.random.uniform(0.5, 1.5, sizes) if sizes else 1), np.float32)
    zero = np.asarray(m.random.integers(0, 100, sizes)).astype(dtype)
    return scale, None if dtype == "int32" or (dtype == "uint8" and m.rarely(4)) else zero, options


@case(f"QuantizeLinear {_MS}QuantizeLinear", ("float32",))
def quantize(m: Maker) -> Any:
    shape, dtype = m.shape(), m.pick(*_BYTES, *("int16", "uint16") * (m.opset >= 21))
    scale, zero, options = _parameters(m, shape, dtype)
    return m.layer(m.data(shape), scale, zero, **options)


@case(f"DequantizeLinear {_MS}DequantizeLinear", (*_BYTES, "int16", "uint16", "int32"))
def dequantize(m: Maker) -> Any:
    shape = m.shape()
    scale, zero, options = _parameters(m, shape, m.dtype)
    return m.layer(m.feed(m.steps(shape, m.dtype)), scale, zero, **options)


@case("DynamicQuantizeLinear")
def dynamic_quantize(m: Maker) -> Any:
    return m.layer(m.data(m.shape()), outputs=3)


@case("QLinearConv ConvInteger")
def quantized_conv(m: Maker) -> Any:
    drawn = convolution(m)
    x, weights = _data(m, drawn.x), _weights(m, drawn.weights, drawn.weights[0])
    if m.operator == "ConvInteger":
        return m.layer(x.name, weights.name, m.pick(x.zero, None), weights.zero.flat[0], **drawn.options)
    bias = m.random.integers(-9999, 9999, drawn.weights[0], np.int32) if m.flag() else None
    return _calibrated(m, [*x.inputs, *weights.inputs], [bias], **drawn.options)


@case("QLinearMatMul MatMulInteger")
def quantized_matmul(m: Maker) -> Any:
    left, right = product_shapes(m, vectors=False)
    a, b = _data(m, left), _weights(m, right[-2:], right[-1])
    if m.operator == "MatMulInteger":
        return m.layer(a.name, b.name, m.pick(a.zero, None), b.zero)
    return _calibrated(m, [*a.inputs, *b.inputs])


@case(f"{_MS}QGemm", _BYTES)
def quantized_gemm(m: Maker) -> Any:
    depth, rows, columns = m.size(1, 9, 1025), m.size(1, 9), m.size(1, 9)
    options = m.maybe(transA=[1], transB=[1], alpha=[0.5])
    a = _data(m, (depth, rows) if "transA" in options else (rows, depth))
    b = _weights(m, (columns, depth) if "transB" in options else (depth, columns), columns)
    inputs = [*a.inputs, *b.inputs, m.random.integers(-9999, 9999, columns, np.int32) if m.flag() else None]
    return _calibrated(m, inputs, **options) if m.flag() else m.layer(*inputs, **options)


@case(f"{_MS}QLinearAdd {_MS}QLinearMul", _BYTES)
def quantized_binary(m: Maker) -> Any:
    shape = m.shape()
    a, b = _data(m, shape).inputs, _data(m, m.broadcastable(shape)).inputs
    return _calibrated(m, m.pick([*a, *b], [*b, *a]))


@case(f"{_MS}QLinearSigmoid {_MS}QLinearLeakyRelu", _BYTES)
def quantized_unary(m: Maker) -> Any:
    options = m.maybe(alpha=[0.25, 1.5]) if "Leaky" in m.operator else {}
    return _calibrated(m, _data(m, m.shape()).inputs, **options)


@case(f"{_MS}QLinearSoftmax", _BYTES)
def quantized_softmax(m: Maker) -> Any:
    shape = m.shape(2, most=9)
    output = np.float32(1 / 256), np.array(limits(m.dtype)[0], m.dtype)
    return m.layer(*_data(m, shape).inputs, *output, axis=m.axis(len(shape)), opset=m.pick(13, 11))


@case(f"{_MS}QLinearReduceMean", _BYTES)
def quantized_mean(m: Maker) -> Any:
    shape = m.shape()
    return _calibrated(m, _data(m, shape).inputs, axes=m.axes(len(shape)), keepdims=m.whole(0, 1))


@case(f"{_MS}QLinearGlobalAveragePool", _BYTES)
def quantized_global_pool(m: Maker) -> Any:
    return _calibrated(m, _data(m, m.shape(3, 5, 7)).inputs, **m.maybe(channels_last=[1]))


@case(f"{_MS}QLinearAveragePool", _BYTES)
def quantized_pool(m: Maker) -> Any:
    window, channels = geometry(m, is_pool=True, dilates=False), m.size(1, 5, 65)
    options = window.options | m.maybe(count_include_pad=[1], channels_last=[1])
    shape = (1, *window.space, channels) if "channels_last" in options else (1, channels, *window.space)
    return _calibrated(m, _data(m, shape).inputs, kernel_shape=window.kernel, **options)


@case(f"{_MS}QLinearConcat", _BYTES)
def quantized_concat(m: Maker) -> Any:
    shape = m.shape()
    parts = [each for _ in range(m.whole(2, 3)) for each in _data(m, shape).inputs]
    return _calibrated(m, [], parts, axis=m.axis(len(shape)))
