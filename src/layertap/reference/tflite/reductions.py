"""Operators that combine the values along axes or in segments."""

import math
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import TABLE_SEGMENTS, for_product, for_sum
from layertap.reference.kernel import Call, Exact, ints, scalar
from layertap.reference.maths import functions, selection
from layertap.reference.maths.functions import averaged, linear
from layertap.reference.tflite.conventions import table

L2_EPSILON = 1e-6
_EXP_TABLE_END = 10.0


def _axes(x: Array, axes: Array) -> tuple[int, ...]:
    """Axes may be negative, and may repeat."""
    return tuple(sorted({range(x.ndim)[axis] for axis in ints(axes)})) if x.ndim else ()


def _count(x: Array, axes: tuple[int, ...]) -> int:
    return int(np.prod([x.shape[axis] for axis in axes]))


@table.kernel("SUM")
def reduce_sum(x: Array, axes: Array, *, keep_dims: bool) -> Exact:
    along = _axes(x, axes)
    return linear(lambda x: x.sum(along, x.dtype, keepdims=keep_dims), _count(x, along), x)


@table.kernel("MEAN")
def mean(x: Array, axes: Array, *, keep_dims: bool) -> Exact:
    along = _axes(x, axes)
    if x.dtype.kind != "f":
        return Exact(functions.divide_integers(x.sum(along, np.int64, keepdims=keep_dims), np.array(_count(x, along))))
    return averaged(lambda x: x.sum(along, keepdims=keep_dims) / _count(x, along), _count(x, along), x)


@table.kernel("REDUCE_PROD")
def reduce_prod(x: Array, axes: Array, *, keep_dims: bool) -> Exact:
    return functions.reduce_product(x, _axes(x, axes), keep_dims)


_SELECTING: dict[str, Any] = {
    "REDUCE_MAX": np.maximum,
    "REDUCE_MIN": np.minimum,
    "REDUCE_ANY": np.logical_or,
    "REDUCE_ALL": np.logical_and,
}


@table.moves(*_SELECTING)
def reduce_selecting(x: Array, axes: Array, *, keep_dims: bool, call: Call) -> Array:
    return _SELECTING[call.layer.operator].reduce(x, _axes(x, axes), keepdims=keep_dims)


@table.kernel("CUMSUM")
def cumsum(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Exact:
    return functions.cumulative_sum(x, scalar(axis), exclusive, reverse)


@table.kernel("ARG_MAX", "ARG_MIN", raw=True)
def arg_best(x: Array, axis: Array, *, call: Call) -> Array:
    (along,) = _axes(x, axis)
    hint = call.hint(0, x.shape[:along] + x.shape[along + 1 :])
    return selection.arg_best(x, along, call.layer.operator == "ARG_MAX", hint)


@table.moves("TOPK_V2")
def top_k(x: Array, k: Array, *, call: Call) -> tuple[Array, Array]:
    return selection.top_k(x, scalar(k), call.hint(1, (*x.shape[:-1], scalar(k))))


@table.kernel("SOFTMAX")
def softmax(x: Array, *, beta: float, call: Call) -> Exact:
    result = functions.softmax(beta * x, -1)
    if call.layer.outputs[0].dtype == "int16":
        result.extra = _of_softmax_tables(beta * x, result.value)
    return result


def _of_softmax_tables(logits: Array, y: Array) -> Array:
    """An int16 softmax looks up each exponential, in a table that ends at -10, and the reciprocal of their sum."""
    terms = np.exp(logits - logits.max(-1, keepdims=True))
    # Of straight segments, and of an argument that has 16 bits, which the table is read one step short of.
    relative = (_EXP_TABLE_END / TABLE_SEGMENTS) ** 2 / 8 + 2 * _EXP_TABLE_END * 2.0**-16
    # An entry is rounded, and so is what lies between two.
    errors = np.maximum(math.exp(-_EXP_TABLE_END) - terms, 0) + relative * terms + 2.0**-15
    total = terms.sum(-1, keepdims=True)
    # The reciprocal's argument and result have 15 bits each, and lie between a half and 1.
    return errors / total + y * (errors.sum(-1, keepdims=True) / total + 4 * 2.0**-15)


@table.kernel("LOG_SOFTMAX")
def log_softmax(x: Array) -> Exact:
    return functions.log_softmax(x, -1)


@table.kernel("L2_NORMALIZATION")
def l2_normalization(x: Array) -> Exact:
    y = x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), L2_EPSILON)
    return Exact(y, lambda: for_sum(x.shape[-1], np.abs(y)) + for_product(y))


@table.kernel("INSTANCE_NORM")
def instance_norm(x: Array, gamma: Array, beta: Array, *, epsilon: float) -> Exact:
    """Circle's images are channels-last, but its sequences are channels-first."""
    if x.ndim == 3:
        return functions.normalize(x, (2,), epsilon, gamma.reshape(-1, 1), beta.reshape(-1, 1))
    return functions.normalize(x, tuple(range(1, x.ndim - 1)), epsilon, gamma.reshape(-1), beta.reshape(-1))


@table.kernel("RMS_NORM")
def rms_norm(x: Array, gamma: Array, *, epsilon: float) -> Exact:
    return functions.normalize(x, (-1,), epsilon, gamma, centre=False)


@table.kernel("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(x: Array, *, radius: int, bias: float, alpha: float, beta: float) -> Exact:
    return functions.local_response(x, -1, (radius, radius), bias, alpha, beta)


def _segments(x: Array, ids: Array, count: int, combine: np.ufunc, empty: Any) -> Array:
    result = np.full((count, *x.shape[ids.ndim :]), empty, x.dtype)
    combine.at(result, ids[ids >= 0], x[ids >= 0])
    return result


@table.kernel("SEGMENT_SUM", "UNSORTED_SEGMENT_SUM")
def segment_sum(x: Array, ids: Array, count: Array | None = None) -> Exact:
    size = int(ids.max(initial=-1)) + 1 if count is None else scalar(count)
    return linear(lambda x: _segments(x, ids, size, np.add, 0), ids.size, x)


@table.kernel("UNSORTED_SEGMENT_PROD")
def segment_product(x: Array, ids: Array, count: Array) -> Exact:
    return linear(lambda x: _segments(x, ids, scalar(count), np.multiply, 1), ids.size, x)


@table.moves("UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def segment_extreme(x: Array, ids: Array, count: Array, *, call: Call) -> Array:
    info: Any = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    if call.layer.operator.endswith("MAX"):
        return _segments(x, ids, scalar(count), np.maximum, info.min)
    return _segments(x, ids, scalar(count), np.minimum, info.max)
