"""Operators that read or write by index."""

from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Exact, scalar
from layertap.reference.maths.functions import linear
from layertap.reference.onnx.conventions import table

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@table.kernel("Gather", raw=True)
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    picked = np.asarray(np.take(x, indices, axis))
    return picked.astype(np.float64) if picked.dtype.kind not in "iub" else picked


def _elements(indices: Array, axis: int) -> tuple[Array, ...]:
    cells: list[Any] = list(np.indices(indices.shape, sparse=True))
    cells[axis] = indices
    return tuple(cells)


@table.moves("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_elements(indices, axis)]


@table.moves("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return np.asarray(x[*batches, *np.moveaxis(indices, -1, 0)])


def _scatter(x: Array, where: Any, updates: Array, reduction: str) -> Exact:
    def apply(x: Array, updates: Array) -> Array:
        y = x.copy()
        if reduction == "none":
            y[where] = updates
        else:
            _REDUCTIONS[reduction].at(y, where, updates)
        return y

    if reduction == "mean":
        counts = _scatter(np.ones(x.shape), where, np.ones(updates.shape), "add").value
        if x.dtype.kind != "f":
            return Exact(_scatter(x.astype(np.int64), where, updates, "add").value // counts.astype(np.int64))
        return linear(lambda x, updates: _scatter(x, where, updates, "add").value / counts, where[0].size, x, updates)
    return linear(apply, where[0].size, x, updates) if reduction in ("add", "mul") else Exact(apply(x, updates))


@table.kernel("ScatterElements", "Scatter")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none") -> Exact:
    return _scatter(x, tuple(np.broadcast_arrays(*_elements(indices, axis))), updates, reduction)


@table.kernel("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Exact:
    return _scatter(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@table.moves("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    count, whole = int(scalar(depth)), indices.astype(np.int64)
    hot = np.where(whole < 0, whole + count, whole)[..., None] == np.arange(count)
    return np.moveaxis(np.where(hot, values[1], values[0]), -1, axis)


@table.moves("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T


@table.moves("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, axis)
