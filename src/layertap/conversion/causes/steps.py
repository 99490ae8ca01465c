"""A step that one side has and the other lacks."""

from collections.abc import Callable, Iterator

import numpy as np

from layertap.conversion.causes.half import LEAST_FITTED, Cause, Half, shown
from layertap.conversion.side import rearranges
from layertap.graph import Array

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "a ReLU": lambda x: np.maximum(x, 0),
    "a ReLU6": lambda x: np.clip(x, 0, 6),
    "a sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "a tanh": np.tanh,
}


def of_skipping(half: Half, other: Half) -> Iterator[Cause]:
    for layer in half.runnable:
        has_data = not half.side.model.data.isdisjoint(layer.operands)
        if has_data and len(layer.outputs) == 1 and not rearranges(layer) and half.reproduces(half.run({layer: None})):
            if half.is_source:
                yield Cause(f"the source's {layer.operator} is missing")
            else:
                yield Cause(f"{layer.operator} is a step that the source doesn't have", layer)


def of_activations(half: Half, other: Half) -> Iterator[Cause]:
    for name, function in _ACTIVATIONS.items() if half.own.dtype.kind == "f" else ():
        if half.reproduces(function(half.own.astype(np.float64))):
            yield Cause(f"the conversion adds {name}" if half.is_source else f"{name} is missing after it")


def of_scale_and_offset(half: Half, other: Half) -> Iterator[Cause]:
    """One factor and one term for the whole tensor, or for each channel, before any activation that clamps."""
    if half.is_source or half.own.shape != half.target.shape or half.own.dtype.kind != "f":
        return
    ours, theirs = half.own.astype(np.float64), half.target.astype(np.float64)
    free = ~_clamped(ours) & ~_clamped(theirs) & np.isfinite(ours) & np.isfinite(theirs)
    telling = np.count_nonzero(free & (np.abs(ours - theirs) > half.allowance))
    for axis in (None, *(axis for axis, size in enumerate(ours.shape) if size > 1)):
        over = tuple(each for each in range(ours.ndim) if each != axis)
        if telling < LEAST_FITTED * (1 if axis is None else ours.shape[axis]):
            continue
        for factor, term, kind in _fits(ours, theirs, free, over):
            result = np.clip(factor * ours + term, theirs.min(), theirs.max())
            # Where ours is clamped, what it was before is lost.
            if half.reproduces(np.where(_clamped(ours), theirs, result)):
                yield Cause(_in_words(factor, term, kind, axis))
                return


def _clamped(values: Array) -> Array:
    return np.isin(values, [end for end in (values.min(), values.max()) if np.count_nonzero(values == end) > 1])


def _fits(ours: Array, theirs: Array, free: Array, over: tuple[int, ...]) -> Iterator[tuple[Array, Array, str]]:
    def mean(values: Array) -> Array:
        return np.asarray(
            np.sum(values, over, where=free, keepdims=True) / np.maximum(1, free.sum(over, keepdims=True))
        )

    yield np.nan_to_num(mean(ours * theirs) / mean(ours * ours)), np.zeros(1), "factor"
    yield np.ones(1), mean(theirs - ours), "offset"
    centred = ours - mean(ours)
    factor = np.nan_to_num(mean(centred * theirs) / mean(centred * centred))
    yield factor, mean(theirs - factor * ours), "factor and offset"


def _in_words(factor: Array, term: Array, kind: str, axis: int | None) -> str:
    if axis is not None:
        usual = {"offset": "another bias", "factor": "other scales"}.get(kind, "other statistics in a normalization")
        return f"each index of axis {axis} is off by its own {kind}, as with {usual}"
    scaled = f"times {shown(float(f'{factor.item():.5g}'))}" if "factor" in kind else ""
    moved = f"plus {shown(float(f'{term.item():.5g}'))}" if "offset" in kind else ""
    return f"the source's values are the converted ones {' '.join(filter(None, (scaled, moved)))}"
