"""Operators that read or write by index."""

from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call, Exact, Unsupported, ints, scalar
from layertap.reference.maths.functions import linear, product
from layertap.reference.tflite.conventions import table


@table.moves("SLICE")
def slice_(x: Array, begin: Array, size: Array) -> Array:
    return x[*(slice(b, None if s < 0 else b + s) for b, s in zip(ints(begin), ints(size), strict=True)), ...]


@table.moves("STRIDED_SLICE")
def strided_slice(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    offset: bool,
) -> Array:
    index: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(ints(begin), ints(end), ints(strides), strict=True)):
        bit = 1 << position
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_axis_mask & bit:
            index.append(0 if begin_mask & bit else start)
        else:
            first = None if begin_mask & bit else start
            if offset:
                # `end` counts from the start; a slice that runs up to the end of the axis mustn't wrap to 0.
                stop += first or 0
            open_ended = end_mask & bit or (offset and (first or 0) < 0 <= stop)
            index.append(slice(first, None if open_ended else stop, step))
    return np.asarray(x[tuple(index)])


def _in_range(indices: Array, sizes: Any) -> Array:
    if ((indices < 0) | (indices >= sizes)).any():
        raise Unsupported("an index is out of range, so its result is undefined")
    return indices


def _picked(pick: Any, x: Array, call: Call, slot: int) -> Exact:
    """Widen only the rows that were picked: a table may be large."""
    source = call.input(slot)
    if source.quantization is None:
        return Exact(pick(x))
    scale, zero = (pick(np.broadcast_to(part, x.shape)) for part in source.quantization.spread(x.shape))
    return product((pick(x) - zero) * scale)


@table.kernel("GATHER", raw=True)
def gather(x: Array, indices: Array, *, axis: int, batch_dims: int, call: Call) -> Exact:
    axis, batches = axis % x.ndim, batch_dims + (indices.ndim if batch_dims < 0 else 0)
    _in_range(indices, x.shape[axis])

    def pick(values: Array) -> Array:
        before: Any = (slice(None),) * (axis - batches)
        rows = [values[at][*before, indices[at]] for at in np.ndindex(x.shape[:batches])]
        return np.reshape(rows, (*x.shape[:axis], *indices.shape[batches:], *x.shape[axis + 1 :]))

    return _picked(pick, x, call, 0)


@table.kernel("EMBEDDING_LOOKUP", raw=True)
def embedding_lookup(ids: Array, rows: Array, *, call: Call) -> Exact:
    return _picked(lambda values: values[_in_range(ids, len(rows))], rows, call, 1)


def _coordinates(indices: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(np.moveaxis(_in_range(indices, shape[: indices.shape[-1]]), -1, 0))


@table.kernel("GATHER_ND", raw=True)
def gather_nd(x: Array, indices: Array, *, call: Call) -> Exact:
    return _picked(lambda values: np.asarray(values[_coordinates(indices, x.shape)]), x, call, 0)


@table.kernel("SCATTER_ND")
def scatter_nd(indices: Array, updates: Array, shape: Array) -> Exact:
    def scatter(values: Array) -> Array:
        y = np.zeros(ints(shape), values.dtype)
        np.add.at(y, _coordinates(indices, y.shape), values)
        return y

    return linear(scatter, indices[..., 0].size, updates)


@table.moves("SPARSE_TO_DENSE")
def sparse_to_dense(indices: Array, shape: Array, values: Array, default: Array) -> Array:
    y = np.full(ints(shape), default.reshape(()))
    y[_coordinates(indices.reshape(-1, y.ndim), y.shape)] = values
    return y


@table.moves("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Array, update: Array, starts: Array) -> Array:
    y = x.copy()
    corner = np.clip(ints(starts), 0, np.subtract(x.shape, update.shape))
    y[*(slice(start, start + size) for start, size in zip(corner, update.shape, strict=True))] = update
    return y


@table.moves("ONE_HOT")
def one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int) -> Array:
    return np.moveaxis(
        np.where(indices[..., None] == np.arange(scalar(depth)), on.reshape(()), off.reshape(())), -1, axis
    )


@table.moves("WHERE")
def where(condition: Array) -> Array:
    return np.argwhere(condition)


@table.moves("UNIQUE")
def unique(x: Array) -> tuple[Array, Array]:
    """The distinct values in order of first appearance, and where each element is among them."""
    _, first, inverse = np.unique(x, return_index=True, return_inverse=True)
    return x[np.sort(first)], np.argsort(np.argsort(first))[inverse]


@table.moves("MATRIX_SET_DIAG")
def matrix_set_diag(x: Array, diagonal: Array) -> Array:
    y, cells = x.copy(), np.arange(diagonal.shape[-1])
    y[..., cells, cells] = diagonal
    return y


@table.moves("MATRIX_DIAG")
def matrix_diag(diagonal: Array) -> Array:
    return matrix_set_diag(np.zeros((*diagonal.shape, diagonal.shape[-1]), diagonal.dtype), diagonal)
