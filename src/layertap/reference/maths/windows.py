"""Convolution and pooling in any number of dimensions, on [batch, *space, channels]."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from layertap.dialects.window import Pads, Window
from layertap.graph import Array
from layertap.reference.sizes import require

_PATCH_ELEMENTS = 2**21
# From this many channels on, one tap alone makes a matrix product that runs at full speed.
_WIDE = 32


def slide(x: Array, window: Window, pads: Pads, fill: float = 0) -> Array:
    """A view of every position: [batch, *positions, channels, *window]."""
    if any(map(any, pads)):
        space = x.shape[1:-1]
        grown = [size + before + after for size, (before, after) in zip(space, pads, strict=True)]
        require([x.shape[0], *grown, x.shape[-1]])
        padded = np.full((x.shape[0], *grown, x.shape[-1]), fill, x.dtype)
        padded[:, *(slice(before, before + size) for size, (before, _) in zip(space, pads, strict=True))] = x
        x = padded
    view = sliding_window_view(x, window.extent, tuple(range(1, x.ndim - 1)))
    return view[:, *(np.s_[::step] for step in window.strides), :, *(np.s_[::step] for step in window.dilations)]


def convolve(x: Array, weights: Array, window: Window, pads: Pads) -> Array:
    """`weights` is [out channels, *window, channels in a group]."""
    groups, remainder = divmod(x.shape[-1], weights.shape[-1])
    if remainder or weights.shape[0] % groups:
        raise ValueError(f"weights of shape {list(weights.shape)} on {x.shape[-1]} channels")
    rank = x.ndim - 2
    if groups > 1 and weights.shape[-1] == 1:
        multiplier = weights.shape[0] // groups
        view = slide(np.repeat(x, multiplier, -1) if multiplier > 1 else x, window, pads)
        taps = "ijklm"[:rank]
        return np.einsum(f"...c{taps},{taps}c->...c", view, np.ascontiguousarray(np.moveaxis(weights[..., 0], 0, -1)))
    if groups == 1 and list(window.strides) == [1] and _WIDE <= x.shape[2] <= x.shape[1]:
        return _convolve_by_tap(x, weights, window, pads)
    view = np.moveaxis(slide(x, window, pads), rank + 1, -1)
    parts = zip(np.split(view, groups, -1), np.split(weights, groups), strict=True)
    results = [_contract(patches, part.reshape(len(part), -1).T, rank) for patches, part in parts]
    return results[0] if groups == 1 else np.concatenate(results, -1)


def _convolve_by_tap(x: Array, weights: Array, window: Window, pads: Pads) -> Array:
    """A long signal at stride 1 needs no patches: each tap multiplies the signal itself, shifted."""
    require([x.shape[0], x.shape[1] + sum(pads[0]), x.shape[2]])
    signal, by_tap = np.pad(x.swapaxes(1, 2), [(0, 0), (0, 0), pads[0]]), np.ascontiguousarray(weights.swapaxes(0, 1))
    shifted = sliding_window_view(signal, window.extent[0], 2)[..., :: window.dilations[0]]
    result = by_tap[0] @ shifted[..., 0]
    term = np.empty_like(result)
    for tap in range(1, len(by_tap)):
        result += np.matmul(by_tap[tap], shifted[..., tap], out=term)
    return result.swapaxes(1, 2)


def _contract(patches: Array, matrix: Array, rank: int) -> Array:
    """Multiply each patch by `matrix`, some rows at a time, since laying patches out flat copies them."""
    positions = patches.shape[: rank + 1]
    result = np.empty((*positions, matrix.shape[1]), np.result_type(patches, matrix, np.float32))
    rows = max(1, _PATCH_ELEMENTS // max(1, math.prod(patches.shape[2:])))
    for image in range(positions[0]):
        for row in range(0, positions[1], rows):
            target = result[image, row : row + rows].reshape(-1, matrix.shape[1])
            np.matmul(patches[image, row : row + rows].reshape(-1, matrix.shape[0]), matrix, out=target)
    return result


def convolve_transposed(x: Array, weights: Array, window: Window, before: Sequence[int], space: Sequence[int]) -> Array:
    """Each input cell adds its weighted window to the output, whose first `before` cells are then dropped."""
    reach = [(size - 1) * stride + 1 for size, stride in zip(x.shape[1:-1], window.strides, strict=True)]
    full = [max(r + e - 1, b + s) for r, e, b, s in zip(reach, window.extent, before, space, strict=True)]
    require([x.shape[0], *full, weights.shape[0]])
    result = np.zeros((x.shape[0], *full, weights.shape[0]), np.result_type(x, weights, np.float32))
    # A strided operand makes NumPy copy it for every tap, or do without BLAS.
    x, by_tap = np.ascontiguousarray(x), np.ascontiguousarray(np.moveaxis(weights, 0, -1))
    for tap in np.ndindex(*window.size):
        cells = (
            slice(t * d, t * d + r, s) for t, d, r, s in zip(tap, window.dilations, reach, window.strides, strict=True)
        )
        result[:, *cells] += x @ by_tap[*tap]
    return result[:, *(slice(start, start + size) for start, size in zip(before, space, strict=True))]


def pool(x: Array, window: Window, pads: Pads, combine: np.ufunc, fill: float) -> Array:
    view = slide(x, window, pads, fill)
    if math.prod(window.size) > math.prod(view.shape[1 : x.ndim - 1]):
        return combine.reduce(view, tuple(range(x.ndim, view.ndim)))
    taps = np.ndindex(*window.size)
    result = view[..., *next(taps)].copy()
    for tap in taps:
        combine(result, view[..., *tap], out=result)
    return result


def average(x: Array, window: Window, pads: Pads) -> Array:
    """The mean of the cells that lie inside `x`."""
    return pool(x, window, pads, np.add, 0) / pool(np.ones((1, *x.shape[1:-1], 1)), window, pads, np.add, 0)
