"""Picking the best of several. Where values tie, any valid choice is right, so each follows a runtime's `hint`."""

from collections.abc import Callable

import numpy as np

from layertap.graph import Array

#: Scores and overlaps are computed in float32: closer than this, they tie.
_CLOSE = 1e-5


def arg_best(x: Array, axis: int, largest: bool, hint: Array | None) -> Array:
    index = np.asarray(np.argmax(x, axis) if largest else np.argmin(x, axis))
    if hint is None:
        return index
    claimed = np.clip(hint, 0, x.shape[axis] - 1).astype(index.dtype)
    best, chosen = (np.take_along_axis(x, np.expand_dims(i, axis), axis).squeeze(axis) for i in (index, claimed))
    return np.where((chosen == best) | (best != best), claimed, index)


def top_k(x: Array, k: int, hint: Array | None, largest: bool = True) -> tuple[Array, Array]:
    """The k best along the last axis, best first, and their indices."""
    if largest:
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1][..., :k]
    else:
        order = np.argsort(x, -1, kind="stable")[..., :k]
    values = np.take_along_axis(x, order, -1)
    if hint is not None:
        claimed = np.clip(hint, 0, x.shape[-1] - 1).astype(order.dtype)
        distinct = np.diff(np.sort(claimed, -1), axis=-1).all(-1, keepdims=True)
        order = np.where(distinct & (np.take_along_axis(x, claimed, -1) == values), claimed, order)
    return values, order


def overlaps(box: Array, boxes: Array) -> Array:
    """Intersection over union, for boxes given by two opposite corners."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    own_low, own_high = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
    shared = np.prod(np.maximum(np.minimum(high, own_high) - np.maximum(low, own_low), 0), -1)
    union = np.prod(high - low, -1) + np.prod(own_high - own_low) - shared
    return np.where(shared > 0, shared / union, 0)


def suppress(
    boxes: Array,
    scores: Array,
    eligible: Callable[[Array], Array],
    most_overlap: float,
    count: int,
    *,
    per_class: int | None = None,
    sigma: float = 0.0,
    distance: Callable[[int, Array, Array], Array] | None = None,
) -> list[tuple[int, int, float]]:
    """Greedy non-maximum suppression over `scores` [box, class]: (box, class, score) of each pick, best first.

    `distance(position, boxes, classes)` says how far each valid candidate is from what the runtime picked there.
    """
    scores = scores.astype(np.float64)
    # A box whose overlap ties with the threshold is possible, but no longer certain.
    certain = eligible(scores)
    possible = certain.copy()
    picks: list[tuple[int, int, float]] = []
    while len(picks) < count and possible.any():
        best = scores[certain].max(initial=-np.inf)
        pool = possible & (scores >= best - (_CLOSE * abs(best) if sigma else 0))
        rows, columns = np.nonzero(pool if distance else certain & (scores == best))
        away = distance(len(picks), rows, columns) if distance else np.zeros(len(rows))
        if not certain.any() and not np.isfinite(away).any():
            break
        choice = np.argmin(away)
        row, column = int(rows[choice]), int(columns[choice])
        picks.append((row, column, float(scores[row, column])))
        overlap = overlaps(boxes[row], boxes)
        if sigma:
            scores[:, column] *= np.exp(-0.5 / sigma * overlap**2)
        alive = eligible(scores[:, column]) & (np.arange(len(boxes)) != row)
        alive &= sum(pick[1] == column for pick in picks) != per_class
        certain[:, column] &= alive & ((overlap < most_overlap - _CLOSE) | ((overlap <= most_overlap) & (not distance)))
        possible[:, column] &= alive & (overlap <= most_overlap + _CLOSE)
    return picks
