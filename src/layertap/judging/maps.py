"""A tensor beside what it should be, made small enough to show: maps, histograms and the worst elements."""

import math
from typing import Any

import numpy as np

from layertap.dialects import channel_axis
from layertap.graph import Array, Layer
from layertap.judging.distance import aligned
from layertap.judging.measure import unit as unit_of
from layertap.reference import Expected
from layertap.results.drawing import View

#: The cells of all layers' maps together, and those of a faulty layer.
_ALL_CELLS, FAULT_CELLS, _LEAST_CELLS = 400_000, 40_000, 64
#: How many faulty layers get that many.
FAULT_VIEWS = 4
_CHANNELS, _BINS, _WORST = 4, 32, 6


def cells_for(layers: int) -> int:
    return min(FAULT_CELLS, max(_LEAST_CELLS, _ALL_CELLS // max(1, layers)))


def layer_view(layer: Layer, expected: Expected, seen: Array, allowance: Any, sample: int, cells: int) -> View | None:
    tensor, allowance = expected.tensor, expected.allowance if allowance is None else allowance
    axis = channel_axis(layer, expected.value.ndim)
    return view(tensor.name, unit_of(tensor), sample, expected.value, seen, allowance, axis, cells)


def view(
    name: str, unit: str, sample: int, exact: Array, seen: Array, allowance: Any, axis: int, cells: int
) -> View | None:
    """`axis` is that of the channels. None if the two can't be laid over each other."""
    other = aligned(seen, exact.shape)
    if other is None or not exact.size or exact.dtype.kind in "OSU":
        return None
    with np.errstate(all="ignore"):
        a, b = (
            np.atleast_1d(np.abs(each) if each.dtype.kind == "c" else each).astype(float) for each in (exact, other)
        )
        error = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, b - a)
        size = np.nan_to_num(np.abs(error), nan=np.inf, posinf=np.inf)
        rank = size if allowance is None else np.nan_to_num(size / np.maximum(allowance, 1e-30))
        top = np.argpartition(-rank.ravel(), min(_WORST, rank.size) - 1)[:_WORST]
        places = [np.unravel_index(each, a.shape) for each in sorted(top, key=lambda each: -rank.flat[each])]
        allowed = None if allowance is None else np.broadcast_to(allowance, a.shape)
        worst = [
            ([*map(int, at)], float(a[at]), float(b[at]), None if allowed is None else float(allowed[at]))
            for at in places
        ]
        low, high = _ends(a, b)
        peak = max(map(abs, _ends(error)))
        spans = ((a, low, high), (b, low, high), (error, -peak, peak))
        histograms = [_histogram(*each) for each in spans]
        planes = [_planes(each, axis) for each in (a, b, error, rank)]
        count, height, width = planes[0].shape
        chosen = np.argsort(-planes[3].max((1, 2)), kind="stable")[: max(_CHANNELS, cells // (height * width))]
        block = _block(height, width, max(1, cells // len(chosen)))
        maps, offsets = _shrunk([each[chosen] for each in planes], block)
        peaks = np.abs(planes[2]).max((1, 2)).astype(np.float32)[: count * (count > 1)]
    return View(
        name,
        sample,
        unit,
        chosen.tolist() * (count > 1),
        peaks,
        maps,
        block,
        offsets if block != (1, 1) else offsets[:0],
        width,
        a.size if sum(each > 1 for each in a.shape) == 1 else 0,
        [low, high],
        peak,
        histograms,
        worst,
    )


def _ends(*arrays: Array) -> tuple[float, float]:
    finite = [each if np.isfinite(each).all() else each[np.isfinite(each)] for each in arrays]
    ends = [float(end) for each in finite if each.size for end in (each.min(), each.max())] or [0.0]
    return min(ends), max(ends)


def _histogram(values: Array, low: float, high: float) -> list[int]:
    shares = (
        (values[np.isfinite(values)] / 2 - low / 2) / (high / 2 - low / 2) if high > low else np.full(values.size, 0.5)
    )
    return np.bincount(np.clip(shares * _BINS, 0, _BINS - 1).astype(np.intp), minlength=_BINS).tolist()


def _planes(values: Array, axis: int) -> Array:
    """[channel, row, column]. With fewer than three axes to show, all is one plane."""
    moved = np.moveaxis(values, axis, 0)
    rest = [size for size in moved.shape[1:] if size > 1]
    if len(rest) > 1:
        return moved.reshape(len(moved), -1, rest[-1])
    if rest and len(moved) > 1:
        return values.reshape(1, *(size for size in values.shape if size > 1))
    width = values.size if values.size <= 16 else 2 ** math.ceil(math.log2(values.size) / 2)
    return np.pad(values.ravel(), (0, -values.size % width), constant_values=0).reshape(1, -1, width)


def _block(height: int, width: int, cells: int) -> tuple[int, int]:
    """The smallest block that leaves so many cells. The longer side shrinks first."""
    down = across = 1
    while math.ceil(height / down) * math.ceil(width / across) > cells:
        tall = height / down > width / across
        down, across = (math.ceil(down * 1.1), across) if tall else (down, math.ceil(across * 1.1))
    return down, across


def _shrunk(planes: list[Array], block: tuple[int, int]) -> tuple[Array, Array]:
    """Of each block, the element that is highest in the last of `planes`, and its place. No fault is averaged away."""
    count, height, width = planes[0].shape
    padded = np.pad(np.stack(planes), ((0, 0), (0, 0), (0, -height % block[0]), (0, -width % block[1])), "edge")
    rows, columns = padded.shape[2] // block[0], padded.shape[3] // block[1]
    blocks = (
        padded.reshape(4, count, rows, block[0], columns, block[1]).swapaxes(3, 4).reshape(4, count, rows, columns, -1)
    )
    offsets = blocks[3].argmax(-1)
    worst = np.take_along_axis(blocks[:3], offsets[None, ..., None], -1)[..., 0]
    return worst.astype(np.float32), offsets.astype(np.int32)
