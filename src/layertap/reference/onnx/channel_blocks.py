"""The operators that ONNX Runtime's highest optimization level writes into a saved model.

Their tensors have the shape [batch, channels, *space], but hold [batch, blocks, *space, channels of a block].
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call, Exact
from layertap.reference.maths.chained import moved
from layertap.reference.onnx.conventions import microsoft
from layertap.reference.onnx.convolution import WINDOW, average_pool, global_average_pool, global_max_pool, max_pool
from layertap.reference.onnx.microsoft import fused_conv
from layertap.reference.onnx.sampling import resize_


@functools.cache
def _block_sizes() -> tuple[int, int]:
    """The file doesn't say its block size, which is the processor's. This machine's comes first."""
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return (8, 16) if features.get("SSE2") and not features.get("AVX512F") else (16, 8)


def _in_fitting_blocks(compute: Callable[[int], Exact], call: Call, blocked: int = 0, plain: int = 0) -> Exact:
    """With the block size that the runtime's output shows.

    `blocked` channels are whole blocks. So are `plain` ones, unless they are less than one.
    """
    sizes = [size for size in _block_sizes() if blocked % size == 0 and (plain < size or plain % size == 0)]
    results = map(compute, sizes)
    best = next(results)
    seen = call.observed[0] if call.observed else None
    if seen is None:
        return best

    def distance(result: Exact) -> float:
        return float(np.nansum(np.abs(result.value - seen))) if result.value.shape == seen.shape else np.inf

    return min([best, *results], key=distance)


def _plain(x: Array, size: int) -> Array:
    return np.moveaxis(x.reshape(len(x), -1, *x.shape[2:], size), -1, 2).reshape(x.shape)


def _blocked(x: Array, size: int) -> Array:
    return np.moveaxis(x.reshape(len(x), -1, size, *x.shape[2:]), 2, -1).reshape(x.shape)


def _on_plain(compute: Callable[[Array], Exact], x: Array, call: Call) -> Exact:
    def with_size(size: int) -> Exact:
        return moved(lambda y: _blocked(y, size), compute(_plain(x, size)))

    return _in_fitting_blocks(with_size, call, x.shape[1])


def _unobserved(call: Call) -> Call:
    """For a plain kernel, which would misread a blocked output."""
    return Call(call.layer, call.stored, call.evaluator)


@microsoft("nchwc.ReorderInput")
def reorder_input(x: Array, *, channels_last: int = 0, call: Call) -> Exact:
    x = np.moveaxis(x, -1, 1) if channels_last else x

    def with_size(size: int) -> Exact:
        return Exact(_blocked(np.pad(x, [(0, 0), (0, -x.shape[1] % size), *[(0, 0)] * (x.ndim - 2)]), size))

    return _in_fitting_blocks(with_size, call)


@microsoft("nchwc.ReorderOutput")
def reorder_output(x: Array, *, channels: int, channels_last: int = 0, call: Call) -> Exact:
    def with_size(size: int) -> Exact:
        return Exact(np.moveaxis(_plain(x, size)[:, :channels], 1, -1 if channels_last else 1))

    return _in_fitting_blocks(with_size, call, x.shape[1])


@microsoft("nchwc.Conv", reads=WINDOW)
def blocked_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    activation: str = "",
    activation_params: Any = (),
    call: Call,
) -> Exact:
    """An input of fewer channels than a block is plain. The weights lie in blocks of outputs, and of inputs."""
    outputs, inputs, *window = w.shape

    def with_size(size: int) -> Exact:
        inner = size if inputs >= size else 1
        weights = w.reshape(outputs // size, inputs // inner, *window, inner, size)
        weights = np.moveaxis(weights, (-1, -2), (1, 3)).reshape(w.shape)
        y = fused_conv(
            _plain(x, size) if x.shape[1] >= size else x,
            weights,
            bias,
            0.0 if residual is None else _plain(residual, size),
            activation=activation,
            activation_params=activation_params,
            call=call,
        )
        return moved(lambda values: _blocked(values, size), y)

    return _in_fitting_blocks(with_size, call, outputs, plain=inputs)


@microsoft("nchwc.MaxPool", reads=WINDOW)
def blocked_max_pool(x: Array, *, kernel_shape: tuple[int, ...], storage_order: int = 0, call: Call) -> Exact:
    return _on_plain(lambda x: Exact(max_pool(x, kernel_shape=kernel_shape, call=_unobserved(call))[0]), x, call)


@microsoft("nchwc.AveragePool", reads=WINDOW)
def blocked_average_pool(x: Array, *, kernel_shape: tuple[int, ...], count_include_pad: int = 0, call: Call) -> Exact:
    options: Any = {"kernel_shape": kernel_shape, "count_include_pad": count_include_pad, "call": _unobserved(call)}
    return _on_plain(lambda x: average_pool(x, **options), x, call)


@microsoft("nchwc.GlobalAveragePool")
def blocked_global_average_pool(x: Array, *, call: Call) -> Exact:
    return _on_plain(global_average_pool, x, call)


@microsoft("nchwc.GlobalMaxPool")
def blocked_global_max_pool(x: Array, *, call: Call) -> Exact:
    return _on_plain(lambda x: Exact(global_max_pool(x)), x, call)


@microsoft("nchwc.Upsample")
def blocked_upsample(
    x: Array,
    *,
    scales: tuple[int, ...],
    mode: str = "nearest",
    coordinate_transformation_mode: str = "asymmetric",
    call: Call,
) -> Exact:
    options: Any = {"mode": mode, "coordinate_transformation_mode": coordinate_transformation_mode}
    options |= {"nearest_mode": "floor", "opset": 13, "call": _unobserved(call)}
    return _on_plain(lambda x: resize_(x, None, np.array(scales), **options), x, call)
