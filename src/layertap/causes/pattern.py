"""Where in a tensor the wrong elements lie, and whether they are all wrong in one way."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from layertap.base.wording import ranges
from layertap.graph import Array, limits
from layertap.judging.measure import wrong_elements
from layertap.reference import Expected

#: A place is named only if wrong elements that fell at random would all land in it less than once in 2**this times.
_LEAST_BITS = 10
_WIDTHS, _WIDEST_BORDER = (64, 32, 16, 8, 4), 4
#: Each place in words, as a mask that broadcasts, and with the bits that it took to choose it.
Places = Iterator[tuple[str, Array, float]]


def pattern(expected: Expected, seen: Array, allowance: Any, channels: int, filled: Array | None) -> list[str]:
    """`channels` is that axis, and `filled` the cells that the layer pads."""
    wrong = wrong_elements(expected, seen, allowance)
    if not wrong.any() or not wrong.ndim:
        return []
    exact, clamped = expected.value, _clamped(expected)
    # A value that is clamped hides what went wrong before it, so it is no evidence that a place is sound.
    live = wrong | ~clamped

    def surprise(place: tuple[str, Array, float]) -> float:
        words, mask, cost = place
        if (wrong & ~mask).any():
            return 0
        inside = mask if mask is clamped else mask & live
        share = np.count_nonzero(inside) / np.count_nonzero(live | inside)
        # Errors that grow along an axis pass the allowance somewhere, which says little.
        widest = 0.5 if words.startswith(("row", "column")) else 0.97
        return np.count_nonzero(wrong) * -math.log2(share) - cost if share <= widest else 0

    places = [*_along_axes(wrong, channels), *_borders(wrong, channels), ("saturated values", clamped, 0.0)]
    words, mask, _ = best = max(places, key=surprise)
    if filled is not None and filled.shape == wrong.shape and not (wrong & ~filled).any():
        return ["border"]
    named = bool(surprise(best) >= _LEAST_BITS)
    area = np.broadcast_to(mask if named else True, wrong.shape) & ~clamped
    return [words] * named + [*_manner(expected, seen, allowance, area & np.isfinite(exact), wrong)]


def _clamped(expected: Expected) -> Array:
    """At an end of the type's range, or held at the same extreme by an activation."""
    exact, tensor = expected.value, expected.tensor
    if exact.dtype.kind != "f":
        return np.zeros(exact.shape, bool)
    ends = [end for end in (exact.min(), exact.max()) if np.count_nonzero(exact == end) > max(1, exact.size / 1000)]
    return np.isin(exact, [*ends, *(limits(tensor.dtype) if tensor.quantization else ())])


def _spatial(rank: int, channels: int) -> list[int]:
    return [axis for axis in range(rank > 2, rank) if axis != channels]


def _along_axes(wrong: Array, channels: int) -> Places:
    space = _spatial(wrong.ndim, channels)
    names = dict(zip(space[::-1], ("column", "row") if len(space) > 1 else ("row",), strict=False)) | {
        channels: "channel"
    }
    for axis, size in enumerate(wrong.shape):
        noun = names.get(axis, "batch" if axis == 0 else "slice")
        plural = noun + ("es" if noun == "batch" else "s")
        hit = np.asarray(wrong.any(tuple(each for each in range(wrong.ndim) if each != axis)))
        at, index = np.flatnonzero(hit), np.arange(size).reshape([-1 if i == axis else 1 for i in range(wrong.ndim)])
        if len(at) == 1 and at[0] in (0, size - 1):
            yield f"{'last' if at[0] else 'first'} {noun}", index == at[0], 1
        for width in (each for each in _WIDTHS if size % each and size > each and noun in ("channel", "column")):
            start = size - size % width
            yield f"tail past a multiple of {width} ({plural} {ranges(range(start, size))})", index >= start, 1.5
        cost = math.log2(math.comb(size, len(at))) if size <= 2**14 else size
        yield f"{plural if len(at) > 1 else noun} {ranges(at.tolist())}", hit.reshape(index.shape), cost + 2
        run = np.arange(at[0], at[-1] + 1)
        yield f"{plural} {ranges(run.tolist())}", (index >= at[0]) & (index <= at[-1]), 2 * math.log2(size) + 3
    flat = np.arange(wrong.size).reshape(wrong.shape)
    for width in (each for each in _WIDTHS if wrong.size % each and wrong.size > each):
        yield (
            f"tail past a multiple of {width} (the last {wrong.size % width} elements)",
            flat >= wrong.size - wrong.size % width,
            2,
        )


def _borders(wrong: Array, channels: int) -> Places:
    space = [axis for axis in _spatial(wrong.ndim, channels) if wrong.shape[axis] > 2] if wrong.ndim > 2 else []
    cells = np.indices(wrong.shape, sparse=True)
    for width in range(1, _WIDEST_BORDER + 1) if space else ():
        for start, end in ((width, width), (0, width), (width, 0)) if len(space) > 1 else ((width, width),):
            mask: Any = np.zeros((), bool)
            for axis in space:
                mask = mask | (cells[axis] < start) | (cells[axis] >= wrong.shape[axis] - end)
            yield "border", mask, 2


def _manner(expected: Expected, seen: Array, allowance: Any, area: Array, wrong: Array) -> Iterator[str]:
    tensor, exact = expected.tensor, expected.value
    if exact.dtype.kind not in "fi":
        return
    low, high = limits(tensor.dtype) if tensor.quantization else (-np.inf, np.inf)
    # Where an activation holds the exact values, it holds the observed ones too.
    ends = exact[_clamped(expected)]
    low, high = max([low, *ends[ends == exact.min()][:1]]), min([high, *ends[ends == exact.max()][:1]])
    x, y, allowed = exact[area] * 1.0, seen[area] * 1.0, np.broadcast_to(allowance, exact.shape)[area]
    free = (y != low) & (y != high)
    if np.unique(y[free & wrong[area]][:4096]).size < 3:
        return
    if exact.dtype.kind == "i" and np.abs(x).max() > 2**53:
        # As floats, they have lost the digits in which they differ.
        return

    def fits(guess: Array, slack: Any) -> bool:
        return any(bool((np.abs(y - each) <= slack).all()) for each in (guess, np.clip(guess, low, high)))

    zero = float(tensor.quantization.zero_point.flat[0]) if tensor.quantization else 0.0
    offset = float(np.mean((y - x)[free]))
    factor = float((y - zero)[free] @ (x - zero)[free] / np.sum((x - zero)[free] ** 2))
    rounding = 0 if tensor.quantization else 4 * expected.precision.unit * np.abs(y)
    if fits(x + offset, allowed + rounding + np.mean(allowed) * tensor.is_float):
        yield f"constant offset of {f'{offset:.0f} steps' if tensor.quantization else f'{offset:.3g}'}"
    elif fits((x - zero) * factor + zero, allowed * max(1, abs(factor)) + rounding):
        yield f"constant factor of {factor:.3g}" if abs(factor - 1) > 0.005 else f"constant factor of {factor:.7g}"
