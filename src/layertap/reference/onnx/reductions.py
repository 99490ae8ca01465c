"""Operators that combine the values along axes, and normalizations."""

import math
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.allowance import for_function, for_product, for_sum
from layertap.reference.kernel import Call, Exact, ints, scalar
from layertap.reference.maths import functions, selection
from layertap.reference.maths.functions import averaged, linear, normalize
from layertap.reference.onnx.conventions import table, unwritten


def _extreme(x: Array, largest: bool) -> Any:
    """What the largest or smallest of nothing is."""
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).min if largest else np.iinfo(x.dtype).max
    return not largest if x.dtype.kind == "b" else -np.inf if largest else np.inf


def _reduce(kind: str, x: Array, axes: tuple[int, ...], keep: bool) -> Exact | Array:
    count = math.prod(x.shape[axis] for axis in axes)

    def add(values: Array) -> Array:
        return np.asarray(values.sum(axes, values.dtype, keepdims=keep))

    match kind:
        case "Max" | "Min":
            best: Any = np.max if kind == "Max" else np.min
            return np.asarray(best(x, axes, keepdims=keep, initial=_extreme(x, kind == "Max")))
        case "Prod":
            return functions.reduce_product(x, axes, keep)
        case "Sum" | "L1" | "SumSquare":
            return linear(add, count, {"Sum": x, "L1": np.abs(x), "SumSquare": x * x}[kind])
        case "Mean":
            return averaged(lambda x: add(x) / count, count, x)
        case "L2":
            y = np.sqrt(add(x * x))
            return Exact(y, lambda: for_sum(count + 4, y))
        case "LogSum":
            y = np.log(add(x))
            return Exact(y, lambda: for_function(y) + for_sum(count, add(np.abs(x)) / np.abs(add(x))))
    peak = np.nan_to_num(x.max(axes, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    y = np.log(add(np.exp(x - peak))) + (peak if keep else peak.squeeze(axes))
    return Exact(y, lambda: for_function(y) + for_sum(count, 1 + np.abs(peak).reshape(y.shape)))


_KINDS = ("Max", "Min", "Prod", "Sum", "L1", "SumSquare", "Mean", "L2", "LogSum", "LogSumExp")


@table.kernel(*(f"Reduce{kind}" for kind in _KINDS))
def reduce(
    x: Array,
    given: Array | None = None,
    *,
    axes: Any = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    call: Call,
) -> Exact | Array:
    """The axes were an attribute before opset 18, and for ReduceSum before 13."""
    chosen = ints(axes if given is None else given) or (() if noop_with_empty_axes else range(x.ndim))
    along = tuple({range(x.ndim)[axis] for axis in chosen})
    return _reduce(call.layer.operator.removeprefix("Reduce"), x, along, bool(keepdims))


@table.moves("ArgMax", "ArgMin")
def arg_best(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, call: Call) -> Array:
    """Unlike TFLite, the standard says which of several equal values is meant."""
    index = selection.arg_best(
        np.flip(x, axis) if select_last_index else x, axis, call.layer.operator == "ArgMax", None
    )
    index = x.shape[axis] - 1 - index if select_last_index else index
    return np.expand_dims(index, axis) if keepdims else np.asarray(index)


@table.moves("TopK")
def top_k(
    x: Array, count: Array | None = None, *, k: int = 0, axis: int = -1, largest: int = 1, sorted: int = 1, call: Call
) -> list[Array]:
    k, rows = k if count is None else scalar(count), np.moveaxis(x, axis, -1)
    hint = call.hint(1, np.moveaxis(rows[..., :k], -1, axis).shape)
    claimed = None if hint is None else np.clip(np.moveaxis(hint, axis, -1), 0, rows.shape[-1] - 1)
    if claimed is not None and not sorted:
        # Any order is right: rank the runtime's picks, judge those, and put them back.
        order = selection.top_k(np.take_along_axis(rows, claimed, -1), k, None, bool(largest))[1]
        ranked = selection.top_k(rows, k, np.take_along_axis(claimed, order, -1), bool(largest))
        return [np.moveaxis(np.take_along_axis(each, np.argsort(order, -1), -1), -1, axis) for each in ranked]
    return [np.moveaxis(each, -1, axis) for each in selection.top_k(rows, k, claimed, bool(largest))]


@table.kernel("CumSum")
def cumsum(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Exact:
    return functions.cumulative_sum(x, scalar(axis), bool(exclusive), bool(reverse))


def softmax_axes(x: Array, axis: int | None, opset: int) -> tuple[int, ...]:
    """Before opset 13, everything from `axis` on counts as one axis."""
    if opset >= 13:
        return (range(x.ndim)[-1 if axis is None else axis],)
    return tuple(range(x.ndim)[1 if axis is None else axis :])


@table.kernel("Softmax")
def softmax(x: Array, *, axis: int | None = None, opset: int) -> Exact:
    return functions.softmax(x, softmax_axes(x, axis, opset))


@table.kernel("LogSoftmax")
def log_softmax(x: Array, *, axis: int | None = None, opset: int) -> Exact:
    return functions.log_softmax(x, softmax_axes(x, axis, opset))


@table.moves("Hardmax")
def hardmax(x: Array, *, axis: int | None = None, opset: int) -> Array:
    axes = softmax_axes(x, axis, opset)
    rows = x.reshape(math.prod(x.shape[: axes[0]]), math.prod(x.shape[each] for each in axes), -1)
    return (np.arange(rows.shape[1])[:, None] == rows.argmax(1, keepdims=True)).astype(x.dtype).reshape(x.shape)


@table.kernel("LpNormalization")
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Exact:
    norm = (np.abs(x) ** p).sum(axis, keepdims=True) ** (1 / p)
    y = np.where(norm == 0, 0, x / norm)
    return Exact(y, lambda: for_sum(x.shape[axis], np.abs(y)) + for_product(y))


def _by_channel(values: Array, x: Array) -> Array:
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


@table.kernel("BatchNormalization")
def batch_normalization(
    x: Array, *parameters: Array, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0, spatial: int = 1
) -> list[Exact]:
    scale, shift, mean, variance = (_by_channel(each, x) for each in parameters)
    if not training_mode:
        gain = scale / np.sqrt(variance + epsilon)
        return [
            Exact(
                (x - mean) * gain + shift, lambda: for_sum(8, (np.abs(x) + np.abs(mean)) * np.abs(gain) + np.abs(shift))
            )
        ]
    axes = (0, *range(2, x.ndim))

    def running(old: Array, new: Array) -> Exact:
        size = np.abs(old) + (np.abs(x) + x * x).mean(axes)
        return Exact(old * momentum + new * (1 - momentum), lambda: for_sum(x.size // old.size, size))

    return [
        normalize(x, axes, epsilon, scale, shift),
        running(parameters[2], x.mean(axes)),
        running(parameters[3], x.var(axes)),
    ]


@table.kernel("InstanceNormalization")
def instance_normalization(x: Array, scale: Array, shift: Array, *, epsilon: float = 1e-5) -> Exact:
    return normalize(x, tuple(range(2, x.ndim)), epsilon, _by_channel(scale, x), _by_channel(shift, x))


@table.kernel("GroupNormalization")
def group_normalization(x: Array, scale: Array, shift: Array, *, num_groups: int, epsilon: float = 1e-5) -> Exact:
    """Opset 18 has a scale for each group, and later ones for each channel."""
    groups = x.reshape(len(x), num_groups, x.shape[1] // num_groups, -1)
    y = normalize(groups, (2, 3), epsilon, scale.reshape(num_groups, -1, 1), shift.reshape(num_groups, -1, 1))
    return Exact(y.value.reshape(x.shape), lambda: np.reshape(y.roundoff() if y.roundoff else 0, x.shape))


@table.kernel("LayerNormalization")
def layer_normalization(
    x: Array, scale: Array, shift: Any = 0.0, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Exact]:
    axes = tuple(range(x.ndim)[axis:])
    count, variance = math.prod(x.shape[axis:]), x.var(axes, keepdims=True) + epsilon
    inverse = variance**-0.5
    return [
        normalize(x, axes, epsilon, scale, shift),
        averaged(lambda x: x.mean(axes, keepdims=True), count, x),
        Exact(inverse, lambda: inverse * (8 + for_sum(count, 2 * (x * x).mean(axes, keepdims=True) / variance))),
    ]


@table.kernel("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, call: Call) -> list[Exact]:
    axes = tuple(range(x.ndim)[axis:])
    # The inverse deviation exists for training.
    inverse = unwritten((np.mean(x * x, axes, keepdims=True) + epsilon) ** -0.5, 1, call)
    return [normalize(x, axes, epsilon, scale, centre=False), inverse]


@table.kernel("MeanVarianceNormalization")
def mean_variance_normalization(x: Array, *, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9) -> Exact:
    """Here epsilon is added to the deviation, not to the variance."""
    deviation = x.std(axes, keepdims=True)
    result = normalize(x, axes, 0.0, deviation / (deviation + epsilon))
    result.value = (x - x.mean(axes, keepdims=True)) / (deviation + epsilon)
    return result


@table.kernel("LRN")
def lrn(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Exact:
    return functions.local_response(x, 1, ((size - 1) // 2, size // 2), bias, alpha / size, beta)
