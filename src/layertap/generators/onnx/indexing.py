"""Operators that read or write by index."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layertap.generators.onnx.maker import Maker, case
from layertap.graph import Array


def _from_either_end(m: Maker, indices: Array, sizes: Any) -> Array:
    """Negative indices came with opset 11."""
    return np.asarray(
        indices - sizes * (m.random.random(indices.shape) < 0.5) if m.opset >= 11 and m.flag() else indices
    )


def _given(m: Maker, indices: Array, types: Sequence[str] = ("int64", "int32")) -> str:
    return m.pick(m.feed, m.constant)(indices.astype(m.pick(*types)))


@case("Gather")
def gather(m: Maker) -> Any:
    shape = m.shape()
    axis = m.any_axis(len(shape))
    indices = np.asarray(m.random.integers(0, shape[axis], m.shape(0, 2, 3, longest=9)))
    return m.layer(m.data(shape), _given(m, _from_either_end(m, indices, shape[axis])), axis=axis)


@case("GatherElements")
def gather_elements(m: Maker) -> Any:
    shape = m.shape()
    axis = m.any_axis(len(shape))
    indices = m.random.integers(0, shape[axis], [m.pick(size, m.whole(1, size)) for size in shape])
    return m.layer(m.data(shape), _given(m, _from_either_end(m, indices, shape[axis])), axis=axis)


@case("GatherND")
def gather_nd(m: Maker) -> Any:
    shape = m.shape()
    batches = m.whole(0, len(shape) - 1) if m.opset >= 12 else 0
    sizes = np.array(shape[batches : m.whole(batches + 1, len(shape))])
    indices = m.random.integers(0, sizes, (*shape[:batches], *m.shape(1, 2, 3, longest=0), len(sizes)))
    given = _given(m, _from_either_end(m, indices, sizes), ["int64"])
    return m.layer(m.data(shape), given, batch_dims=batches or None)


def _reduction(m: Maker) -> dict[str, Any]:
    if m.dtype == "bool":
        return {}
    return m.since(16, reduction=["add", "mul", *["max", "min"] * (m.opset >= 18)])


@case("ScatterElements Scatter")
def scatter_elements(m: Maker) -> Any:
    shape, options = m.shape(), _reduction(m)
    axis = m.any_axis(len(shape))
    kept = [m.pick(size, m.whole(1, size)) for size in shape]
    # An index may come twice only where the updates are combined.
    indices = m.random.random(shape).argsort(axis)[*map(slice, kept)] // (2 if options else 1)
    given = _given(m, _from_either_end(m, indices, shape[axis]))
    return m.layer(m.data(shape, -4, 4), given, m.data(kept, -4, 4), axis=axis, **options)


@case("ScatterND")
def scatter_nd(m: Maker) -> Any:
    shape, options = m.shape(), _reduction(m)
    sizes = shape[: m.whole(1, len(shape))]
    cells = m.random.permutation(np.prod(sizes))[: m.whole(1, 6)] // (2 if options else 1)
    indices = np.stack(np.unravel_index(cells, sizes), -1)
    given = _given(m, _from_either_end(m, indices, np.array(sizes)), ["int64"])
    return m.layer(m.data(shape, -4, 4), given, m.data((len(cells), *shape[len(sizes) :]), -4, 4), **options)


@case("OneHot", slot=2)
def one_hot(m: Maker) -> Any:
    shape, depth = m.shape(1, 3, longest=33), m.whole(1, 5)
    indices = _from_either_end(m, m.random.integers(0, depth, shape), depth)
    values = np.array(m.pick([0, 1], [2, 0]), m.dtype)
    return m.layer(m.feed(indices), np.int64(depth), values, **m.maybe(axis=[m.any_axis(len(shape) + 1)]))


@case("Compress")
def compress(m: Maker) -> Any:
    shape = m.shape()
    options = m.maybe(axis=[m.any_axis(len(shape))])
    condition = m.random.random(m.whole(1, shape[options.get("axis", 0)])) < 0.6
    condition[-1] = True
    output = m.layer(m.data(shape), m.feed(condition), **options)
    # Its first opset infers no type.
    m.model.types[output] = m.dtype
    return output
