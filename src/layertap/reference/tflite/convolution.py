"""Operators with weights or windows: convolutions, matrix products, pools and resizes."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from layertap.dialects.window import Pads, Window, tflite_window
from layertap.graph import Array
from layertap.reference.allowance import BILINEAR_STEPS, for_sum
from layertap.reference.kernel import Call, Exact, ints
from layertap.reference.maths import resize
from layertap.reference.maths.functions import averaged, linear
from layertap.reference.maths.windows import average, convolve, convolve_transposed, pool
from layertap.reference.tflite.conventions import table


def _pads(padding: str, window: Window, space: Sequence[int]) -> Pads:
    return window.same(space) if padding == "SAME" else [(0, 0)] * len(space)


def _weighted(apply: Callable[[Array, Array], Array], x: Array, w: Array, bias: Array | None, terms: int) -> Exact:
    """A sum of `terms` products of data and weights, plus a bias."""

    def biased(x: Array, w: Array, *bias: Array) -> Array:
        y = apply(x, w)
        if bias:
            y += bias[0].reshape(-1)
        return y

    return linear(biased, terms, x, w, *(() if bias is None else (bias,)))


def _convolution(x: Array, w: Array, bias: Array | None, window: Window, padding: str) -> Exact:
    pads = _pads(padding, window, x.shape[1:-1])
    return _weighted(lambda x, w: convolve(x, w, window, pads), x, w, bias, w[0].size)


def _transposed(x: Array, w: Array, bias: Array | None, window: Window, padding: str, space: Sequence[int]) -> Exact:
    # The padding is that of the convolution which this one undoes.
    before = [start for start, _ in _pads(padding, window, space)]
    return _weighted(lambda x, w: convolve_transposed(x, w, window, before, space), x, w, bias, w[0].size)


@table.kernel("CONV_2D")
def conv_2d(x: Array, w: Array, bias: Array | None = None, *, padding: str, call: Call) -> Exact:
    return _convolution(x, w, bias, tflite_window(w.shape[1:3], call.layer.options), padding)


@table.kernel("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(x: Array, w: Array, bias: Array | None = None, *, padding: str, call: Call) -> Exact:
    return _convolution(x, w.transpose(3, 1, 2, 0), bias, tflite_window(w.shape[1:3], call.layer.options), padding)


@table.kernel("CONV_3D")
def conv_3d(x: Array, w: Array, bias: Array | None = None, *, padding: str, call: Call) -> Exact:
    return _convolution(x, np.moveaxis(w, 4, 0), bias, tflite_window(w.shape[:3], call.layer.options), padding)


@table.kernel("TRANSPOSE_CONV")
def transpose_conv(shape: Array, w: Array, x: Array, bias: Array | None = None, *, padding: str, call: Call) -> Exact:
    return _transposed(x, w, bias, tflite_window(w.shape[1:3], call.layer.options), padding, ints(shape)[1:3])


@table.kernel("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    shape: Array, w: Array, x: Array, bias: Array | None = None, *, padding: str, call: Call
) -> Exact:
    return _transposed(
        x, np.moveaxis(w, 3, 0), bias, tflite_window(w.shape[:3], call.layer.options), padding, ints(shape)[1:4]
    )


@table.kernel("CUSTOM:Convolution2DTransposeBias")
def mediapipe_transpose_conv(x: Array, w: Array, bias: Array, *, padding: str, call: Call) -> Exact:
    window = tflite_window(w.shape[1:3], call.layer.options)
    space = [
        size * stride if padding == "SAME" else (size - 1) * stride + extent
        for size, stride, extent in zip(x.shape[1:3], window.strides, window.extent, strict=True)
    ]
    return _transposed(x, w, bias, window, padding, space)


@table.kernel("FULLY_CONNECTED")
def fully_connected(
    x: Array, w: Array, bias: Array | None = None, *, keep_num_dims: bool, weights_format: str, call: Call
) -> Exact:
    units, depth = w.shape
    if weights_format == "SHUFFLED4x16INT8":
        tiles = np.asarray(call.stored[1]).reshape(units // 4, depth // 16, 4, 16) ^ 0x80
        w = call.input(1).real(tiles.transpose(0, 2, 1, 3).reshape(w.shape))
    shape = (*x.shape[:-1], units) if keep_num_dims else (-1, units)
    return _weighted(lambda x, w: (x.reshape(-1, depth) @ w.T).reshape(shape), x, w, bias, depth)


@table.kernel("BATCH_MATMUL")
def batch_matmul(a: Array, b: Array, *, adj_x: bool, adj_y: bool) -> Exact:
    a, b = a.swapaxes(-1, -2) if adj_x else a, b.swapaxes(-1, -2) if adj_y else b
    return _weighted(np.matmul, a, b, None, a.shape[-1])


@table.moves("MAX_POOL_2D")
@table.kernel("AVERAGE_POOL_2D", "L2_POOL_2D")
def pool_2d(x: Array, *, padding: str, filter_height: int, filter_width: int, call: Call) -> Exact:
    window = tflite_window((filter_height, filter_width), call.layer.options)
    pads, terms = _pads(padding, window, x.shape[1:3]), filter_height * filter_width
    x = x.astype(np.float64, copy=False)
    if call.layer.operator == "MAX_POOL_2D":
        return Exact(pool(x, window, pads, np.maximum, -np.inf))
    if call.layer.operator == "AVERAGE_POOL_2D":
        return averaged(lambda x: average(x, window, pads), terms, x)
    y = np.sqrt(average(x * x, window, pads))
    return Exact(y, lambda: for_sum(terms + 2, y))


def _stretch(source: int, target: int, align_corners: bool) -> Fraction:
    return Fraction(source - 1, target - 1) if align_corners and target > 1 else Fraction(source, target)


@table.kernel("RESIZE_BILINEAR")
def resize_bilinear(x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool) -> Exact:
    y, centre = x.astype(np.float64, copy=False), 0.5 * half_pixel_centers
    for axis, target in zip((1, 2), ints(size), strict=True):
        stretch = float(_stretch(x.shape[axis], target, align_corners))
        y = resize.interpolate(y, axis, (np.arange(target) + centre) * stretch - centre)
    return Exact(y, lambda: resize.interpolation_roundoff(x, (1, 2)), steps=BILINEAR_STEPS)


@table.moves("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(x: Array, size: Array, *, align_corners: bool, half_pixel_centers: bool, call: Call) -> Array:
    choices = {}
    for axis, target in zip((1, 2), ints(size), strict=True):
        stretch = _stretch(x.shape[axis], target, align_corners)
        twice = 2 * np.arange(target) + half_pixel_centers
        exact = (twice * stretch.numerator + align_corners * stretch.denominator) // (2 * stretch.denominator)
        position = (twice / 2).astype(np.float32) * np.float32(float(stretch))
        choices[axis] = exact, np.floor(position.astype(np.float64) + 0.5 * align_corners).astype(np.intp)
    return resize.nearest_in(call, x, choices)


@table.kernel("RFFT2D")
def rfft_2d(x: Array, lengths: Array) -> Exact:
    height, width = ints(lengths)
    y, rss = np.fft.rfft2(x, (height, width)), np.linalg.norm(x[..., :height, :width], axis=(-2, -1), keepdims=True)
    # Each output passes through log2(n) butterflies, and shares the last of them with others, such as a loud tone.
    loudest = np.abs(y).max((-2, -1), keepdims=True, initial=0)
    return Exact(y, lambda: for_sum(2 * math.ceil(math.log2(height * width)), rss, loudest))
