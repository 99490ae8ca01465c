"""Convolutions and pools as ONNX Runtime's optimizers rewrite them, with the channels last."""

from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call, Exact
from layertap.reference.maths.chained import moved
from layertap.reference.onnx.conventions import microsoft
from layertap.reference.onnx.convolution import WINDOW, conv, max_pool
from layertap.reference.onnx.quantized import qlinear_conv


def _first(x: Array) -> Array:
    return np.moveaxis(x, -1, 1)


def _last(x: Array) -> Array:
    return np.moveaxis(x, 1, -1)


@microsoft("NhwcConv", reads=WINDOW)
def nhwc_conv(x: Array, w: Array, bias: Array | None = None, *, call: Call) -> Exact:
    """Its weights have their input channels last too."""
    return moved(_last, conv(_first(x), _first(w), bias, call=call))


@microsoft("NhwcMaxPool", reads=WINDOW)
def nhwc_max_pool(x: Array, *, kernel_shape: tuple[int, ...], call: Call) -> Array:
    return _last(max_pool(_first(x), kernel_shape=kernel_shape, call=call)[0])


@microsoft("QLinearConv", reads=WINDOW)
def contributed_qlinear_conv(x: Array, *operands: Any, channels_last: int = 0, call: Call) -> Exact:
    if not channels_last:
        return qlinear_conv(x, *operands, call=call)
    result = qlinear_conv(_first(x), *operands, call=call)
    return Exact(_last(result.value), extra=result.extra)
