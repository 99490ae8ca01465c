"""Resize, grid sampling and non-maximum suppression."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import BILINEAR_STEPS
from layertap.reference.kernel import Call, Exact, Unknown, ints, undefined_where
from layertap.reference.maths import resize
from layertap.reference.maths.selection import suppress
from layertap.reference.onnx.conventions import filled, opt, table
from layertap.reference.sizes import require

#: What a few operations in float32 do to a position, as a share of its axis.
_POSITION_ERROR = 2.0**-22
#: In multiples of u: what an axis's cubic weights are off by together. Terms of up to 15 cancel in the outer two.
_CUBIC_ROUNDOFF = 32
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# Positions are float32: closer than this share of the axis to a boundary, they may fall on either side.
_CLOSE = 2.0**-21


def _positions(mode: str, source: int, target: int, scale: Any, crop: tuple[Any, Any], dtype: Any) -> Array:
    """Where each output cell lies in the input."""
    cells, scale, wanted = np.arange(target, dtype=dtype), dtype(scale), dtype(scale) * source
    match mode:
        case "asymmetric":
            return cells / scale
        case "align_corners":
            return cells * (source - 1) / (target - 1) if target > 1 else 0 * cells
        case "tf_crop_and_resize":
            start, end = crop
            along = cells / (target - 1) if target > 1 else cells * 0 + 0.5
            return (start + along * (end - start)) * (source - 1)
        case "tf_half_pixel_for_nn":
            return (cells + 0.5) / scale
        case "pytorch_half_pixel" if target == 1:
            return 0 * cells
    centred = source / 2 * (1 - target / wanted) if mode == "half_pixel_symmetric" else 0
    return centred + (cells + 0.5) / scale - 0.5


def _stepped(mode: str, source: int, target: int, scale: Any) -> Array | None:
    """The positions in float32, for a kernel that divides once and then multiplies each cell by that step."""
    cells = np.arange(target, dtype=np.float32)
    if mode == "align_corners":
        return cells * np.float32((source - 1) / max(target - 1, 1))
    step = 1 / np.float32(scale)
    if mode == "asymmetric":
        return cells * step
    if mode in ("half_pixel", "pytorch_half_pixel") and target > 1:
        return (cells + 0.5) * step - 0.5
    return None


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(
        distance <= 1, near, np.where(distance < 2, a * (((distance - 5) * distance + 8) * distance - 4), 0)
    )


def _filter(
    x: Array, axis: int, at: Array, cubic: float | None, widen: float, exclude_outside: int
) -> tuple[Array, Array]:
    """The result, and the share of the window's weight that is left at each position."""
    reach = int(np.ceil((1 if cubic is None else 2) * widen))
    cells = np.floor(at).astype(np.intp)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(cells - at[:, None]) / widen
    weights = np.maximum(1 - distance, 0) if cubic is None else _cubic(distance, cubic)
    if exclude_outside:
        weights = weights * ((cells >= 0) & (cells < x.shape[axis]))
    left = weights.sum(1)
    weights = weights / left[:, None]
    taps = (
        np.take(x, column, axis, mode="clip") * _along(weight, axis, x.ndim)
        for column, weight in zip(cells.T, weights.T, strict=True)
    )
    return np.asarray(sum(taps)), _along(left / widen, axis, x.ndim)


def _along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape([-1 if each == axis else 1 for each in range(rank)])


def _sizes(shape: list[int], scales: Any, sizes: Any, policy: str) -> tuple[list[int], list[float]]:
    if sizes is None or not sizes.size:
        return [int(np.float32(size) * np.float32(scale)) for size, scale in zip(shape, scales, strict=True)], list(
            scales
        )
    ratios = [target / size for size, target in zip(shape, ints(sizes), strict=True)]
    if policy == "stretch":
        return list(ints(sizes)), ratios
    common = min(ratios) if policy == "not_larger" else max(ratios)
    return [int(size * common + 0.5) for size in shape], [common] * len(shape)


def _cells(pick: Callable[[Array], Array], at: Array, slack: Array) -> tuple[Array, Array]:
    """The cell for each position, and its neighbour where rounding by `slack` would carry the position there."""
    exact, below, above = (pick(each).astype(np.intp) for each in (at, at - slack, at + slack))
    return exact, np.where(below != exact, below, above)


@table.kernel("Resize", "Upsample")
def resize_(
    x: Array,
    *given: Any,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: tuple[int, ...] = (),
    keep_aspect_ratio_policy: str = "stretch",
    scales: Any = None,
    opset: int,
    call: Call,
) -> Exact:
    """Before opset 11 it took only scales, and sampled asymmetrically."""
    old = opset < 11 or call.layer.operator == "Upsample"
    roi, scales, sizes = (None, given[0] if given else scales, None) if old else filled(given, 3)
    placing = "asymmetric" if old else coordinate_transformation_mode
    along = [axis % x.ndim for axis in axes or range(x.ndim)]
    targets, factors = _sizes([x.shape[axis] for axis in along], scales, sizes, keep_aspect_ratio_policy)
    require(max(size, dict(zip(along, targets, strict=True)).get(axis, 0)) for axis, size in enumerate(x.shape))
    crops = np.reshape(np.asarray(roi), (2, -1)).T if placing == "tf_crop_and_resize" else [(0, 1)] * len(along)
    y, choices, outside, changed = x, {}, np.zeros((), bool), []
    of_weights = np.zeros(())
    for axis, target, scale, crop in zip(along, targets, factors, crops, strict=True):
        source = x.shape[axis]
        if (source, 1, (0, 1)) == (target, scale, tuple(crop)):
            continue
        changed.append(axis)
        at, rounded = (_positions(placing, source, target, scale, crop, each) for each in (np.float64, np.float32))
        if placing == "tf_crop_and_resize":
            outside = outside | _along((rounded < 0) | (rounded > source - 1), axis, x.ndim)
        if mode == "nearest":
            pick = _ROUNDINGS[("floor" if scale >= 1 else "ceil") if old else nearest_mode]
            is_whole = target == float(np.float32(scale)) * source
            is_rounded = (at != rounded) | (placing == "half_pixel_symmetric" and not is_whole)
            if (stepped := _stepped(placing, source, target, scale)) is not None:
                is_rounded |= at != stepped
            choices[axis] = _cells(pick, at, is_rounded * _POSITION_ERROR * source)
        else:
            widen = max(1, 1 / scale) if antialias else 1
            y, left = _filter(y, axis, at, cubic_coeff_a if mode == "cubic" else None, widen, exclude_outside)
            if mode == "cubic":
                of_weights = of_weights + _CUBIC_ROUNDOFF / np.abs(left)
    if mode == "nearest":
        picked = resize.nearest_in(call, x, choices)
        return Exact(np.where(outside, np.array(extrapolation_value).astype(x.dtype), picked))
    y = np.where(outside, extrapolation_value, y)
    if x.dtype.kind != "f":
        # The standard doesn't say how integers are rounded.
        return Exact(np.clip(np.rint(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max), extra=1.0)

    def roundoff() -> Array:
        peak = np.abs(x).max(tuple(changed), keepdims=True, initial=0)
        return np.asarray(2 * resize.interpolation_roundoff(x, changed) + np.where(outside, 0, of_weights) * peak)

    return Exact(y, roundoff, steps=BILINEAR_STEPS)


def _reflect(at: Array, low: float, high: float) -> Array:
    span = high - low
    return low + span - np.abs((at - low) % (2 * span) - span) if span else np.full_like(at, low)


@table.kernel("GridSample")
def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Exact:
    if x.dtype.kind != "f":
        raise Unknown("the reference has no GridSample for integers")
    taps, ties = [], np.zeros(grid.shape[:-1], bool)
    for size, coordinate in zip(x.shape[2:], np.moveaxis(grid, -1, 0)[::-1], strict=True):
        ends = (0, size - 1) if align_corners else (-0.5, size - 0.5)
        at = ends[0] + (coordinate + 1) / 2 * (ends[1] - ends[0])
        if "cubic" not in mode and padding_mode != "zeros":
            at = np.clip(_reflect(at, *ends) if padding_mode == "reflection" else at, 0, size - 1)
        if mode == "nearest":
            ties |= (gap := np.abs(at % 1 - 0.5)) * (gap < _CLOSE * size) > 0
            pairs = [(np.rint(at), np.ones_like(at))]
        else:
            cells = [np.floor(at) + step for step in (range(-1, 3) if "cubic" in mode else range(2))]
            pairs = [(c, _cubic(np.abs(at - c), -0.75) if "cubic" in mode else 1 - np.abs(at - c)) for c in cells]
        if padding_mode == "reflection":
            pairs = [(np.rint(_reflect(cell, *ends)), weight) for cell, weight in pairs]
        elif padding_mode == "zeros":
            pairs = [(cell, weight * ((cell >= 0) & (cell < size))) for cell, weight in pairs]
        taps.append([(np.clip(np.nan_to_num(cell), 0, size - 1).astype(np.intp), weight) for cell, weight in pairs])
    batch, last = _along(np.arange(len(x)), 0, grid.ndim - 1), np.moveaxis(x, 1, -1)
    corners = (zip(*corner, strict=True) for corner in itertools.product(*taps))
    y: Any = sum(last[batch, *cells] * np.prod(weights, 0)[..., None] for cells, weights in corners)
    spread = max(1.0, float(np.abs(grid).max(initial=0)))
    return Exact(
        np.moveaxis(y, -1, 1),
        lambda: 2 * spread * resize.interpolation_roundoff(x, range(2, x.ndim)),
        undefined_where(ties[:, None]),
    )


@table.kernel("NonMaxSuppression")
def non_max_suppression(
    boxes: Array, scores: Array, *limits: Array | None, center_point_box: int = 0, call: Call
) -> Array:
    most, overlap, lowest = (
        opt(each, default) for each, default in zip((*limits, None, None, None), (0, 0.0, -np.inf), strict=False)
    )
    if center_point_box:
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    seen = (
        call.observed[0]
        if call.observed and call.observed[0] is not None and call.observed[0].shape[1:] == (3,)
        else None
    )
    found = []
    for batch, kind in np.ndindex(scores.shape[:2]):
        chosen = None if seen is None else seen[(seen[:, :2] == (batch, kind)).all(1), 2]

        def distance(position: int, rows: Array, _: Array, chosen: Any = chosen) -> Array:
            return np.where(np.isin(rows, chosen[position : position + 1]), 0, np.inf)

        hinted = None if chosen is None else distance
        picks = suppress(
            boxes[batch], scores[batch, kind, :, None], lambda each: each > lowest, overlap, most, distance=hinted
        )
        found += [(batch, kind, row) for row, _, _ in picks]
    return np.array(found, np.int64).reshape(-1, 3)
