"""Convolutions, matrix products and pools. ONNX's images are channels-first, and the shared maths channels-last."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from layertap.dialects.window import Pads, Window, onnx_crops, onnx_geometry
from layertap.graph import Array
from layertap.reference.allowance import for_sum
from layertap.reference.kernel import Call, Exact
from layertap.reference.maths.functions import averaged, linear
from layertap.reference.maths.windows import convolve, convolve_transposed, pool, slide
from layertap.reference.onnx.conventions import table

#: The attributes that `onnx_geometry` reads off a layer.
WINDOW = ("auto_pad", "pads", "strides", "dilations", "group", "ceil_mode")


def _last(x: Array) -> Array:
    return np.moveaxis(x, 1, -1)


def _first(x: Array) -> Array:
    return np.moveaxis(x, -1, 1)


def _with_bias(apply: Any, x: Array, w: Array, bias: Array | None) -> Exact:
    def biased(x: Array, w: Array, *bias: Array) -> Array:
        y = apply(_last(x), w)
        if bias:
            y += bias[0]
        return _first(y)

    return linear(biased, w[0].size, x, w, *(() if bias is None else (bias,)))


@table.kernel("Conv", reads=WINDOW)
def conv(x: Array, w: Array, bias: Array | None = None, *, call: Call) -> Exact:
    if x.shape[1] != w.shape[1] * call.layer.options.get("group", 1):
        raise ValueError(f"weights of shape {list(w.shape)} on {x.shape[1]} channels")
    window, pads = onnx_geometry(w.shape[2:], x.shape[2:], call.layer.options)
    return _with_bias(lambda x, w: convolve(x, w, window, pads), x, _last(w), bias)


@table.kernel("ConvTranspose", reads=WINDOW)
def conv_transpose(
    x: Array, w: Array, bias: Array | None = None, *, output_padding: Any = 0, output_shape: Any = None, call: Call
) -> Exact:
    options = call.layer.options
    mode, groups = options.get("auto_pad", "NOTSET"), options.get("group", 1)
    window, pads = onnx_geometry(w.shape[2:], x.shape[2:], options)
    if output_shape or mode.startswith("SAME"):
        wanted = output_shape[-len(pads) :] if output_shape else np.multiply(x.shape[2:], window.strides).tolist()
        pads = onnx_crops(window, x.shape[2:], wanted, options)
    full = (np.array(x.shape[2:]) - 1) * window.strides + window.extent + output_padding
    before, space = np.array(pads)[:, 0], full - np.sum(pads, 1)

    def apply(x: Array, w: Array) -> Array:
        parts = zip(np.split(x, groups, -1), np.split(w, groups, -1), strict=True)
        return np.concatenate(
            [convolve_transposed(a, b, window, before.tolist(), space.tolist()) for a, b in parts], -1
        )

    return _with_bias(apply, x, np.moveaxis(w, 0, -1), bias)


@table.kernel("MatMul")
def matmul(a: Array, b: Array) -> Exact:
    return linear(np.matmul, a.shape[-1], a, b)


@table.kernel("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Exact:
    a, b = a.swapaxes(-1, -2) if transA else a, b.swapaxes(-1, -2) if transB else b
    # Whole factors keep integers whole.
    alpha, beta = (int(each) if a.dtype.kind != "f" and each == int(each) else each for each in (alpha, beta))
    added = np.zeros((), a.dtype) if c is None or beta == 0 else c * beta
    return linear(lambda a, b, c: a @ b + c, a.shape[-1] + 2, a * alpha, b, added)


@table.kernel("Einsum")
def einsum(*operands: Array, equation: str) -> Exact:
    def contract(*parts: Array) -> Array:
        return np.asarray(np.einsum(equation.replace(" ", ""), *parts, optimize=True))

    terms = contract(*(np.ones(each.shape) for each in operands)).max(initial=1)
    return linear(contract, int(terms) + len(operands), *operands)


def _pool_geometry(x: Array, size: Sequence[int], options: dict[str, Any]) -> tuple[Window, Pads, Pads]:
    """The window, the padding as declared, and the padding with what `ceil_mode` adds at the end."""
    window, pads = onnx_geometry(size, x.shape[2:], options)
    grown = list(pads)
    if options.get("ceil_mode") and options.get("auto_pad", "NOTSET") == "NOTSET":
        for axis, (length, (before, after)) in enumerate(zip(x.shape[2:], pads, strict=True)):
            stride, extent = window.strides[axis], window.extent[axis]
            last = -(-(length + before + after - extent) // stride) * stride
            # A window that would start in the padding is dropped.
            last -= stride * (last >= length + before)
            grown[axis] = before, max(0, last + extent - length - before)
    return window, pads, grown


@table.kernel("MaxPool", reads=WINDOW)
def max_pool(x: Array, *, kernel_shape: tuple[int, ...], storage_order: int = 0, call: Call) -> list[Array]:
    window, _, pads = _pool_geometry(x, kernel_shape, call.layer.options)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    y = _first(pool(_last(x), window, pads, np.maximum, lowest))
    if len(call.layer.outputs) == 1:
        return [y]
    space = math.prod(x.shape[2:])
    inside = np.arange(space).reshape(x.shape[2:], order="F" if storage_order else "C")
    numbers = inside + np.arange(0, x.size, space).reshape(*x.shape[:2], *[1] * inside.ndim)
    values, places = (
        _first_of_windows(slide(_last(each), window, pads, fill), x.ndim) for each, fill in ((x, lowest), (numbers, -1))
    )
    best = (values == y[..., None]) & (places >= 0)
    index = np.take_along_axis(places, best.argmax(-1)[..., None], -1)[..., 0]
    hint = call.hint(1, y.shape)
    return [y, index if hint is None else np.where((best & (places == hint[..., None])).any(-1), hint, index)]


def _first_of_windows(view: Array, rank: int) -> Array:
    """[batch, channels, *positions, cells of the window]."""
    return np.moveaxis(view.reshape(*view.shape[:rank], -1), rank - 1, 1)


@table.kernel("AveragePool", reads=WINDOW)
def average_pool(x: Array, *, kernel_shape: tuple[int, ...], count_include_pad: int = 0, call: Call) -> Exact:
    window, declared, pads = _pool_geometry(x, kernel_shape, call.layer.options)
    counted = np.pad(np.ones(x.shape[2:]), declared, constant_values=count_include_pad)
    beyond = [(0, max(0, grown[1] - own[1])) for grown, own in zip(pads, declared, strict=True)]
    counts = pool(counted[None, ..., None], window, beyond, np.add, 0)

    def average(counts: Array, x: Array) -> Array:
        sums = pool(_last(x), window, pads, np.add, 0)
        return _first(sums / counts[:, *map(slice, sums.shape[1:-1])])

    # The standard doesn't say whether what `ceil_mode` adds counts as padding. Its tests count it for dilated windows
    # alone, and runtimes differ, so either is right.
    readings = [counts]
    if count_include_pad and any(map(any, beyond)):
        readings.insert(0 if max(window.dilations) > 1 else 1, np.full_like(counts, math.prod(kernel_shape)))
    results = [averaged(functools.partial(average, each), math.prod(kernel_shape), x) for each in readings]
    hint = call.hint(0, results[0].value.shape)
    return results[0] if hint is None else min(results, key=lambda each: np.abs(each.value - hint).sum())


@table.kernel("LpPool", reads=WINDOW)
def lp_pool(x: Array, *, kernel_shape: tuple[int, ...], p: int = 2, call: Call) -> Exact:
    window, _, pads = _pool_geometry(x, kernel_shape, call.layer.options)
    y = _first(pool(_last(np.abs(x) ** p), window, pads, np.add, 0)) ** (1 / p)
    return Exact(y, lambda: for_sum(math.prod(kernel_shape) + 8, y))


@table.kernel("GlobalAveragePool")
def global_average_pool(x: Array) -> Exact:
    return averaged(lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True), math.prod(x.shape[2:]), x)


@table.moves("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


@table.kernel("GlobalLpPool")
def global_lp_pool(x: Array, *, p: int = 2) -> Exact:
    y = (np.abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)
    return Exact(y, lambda: for_sum(math.prod(x.shape[2:]) + 8, y))
