"""Operators that combine the values along axes, and normalizations."""

import math
from typing import Any

import numpy as np

from layertap.generators.onnx.maker import FLOATS, Maker, case


def _reduced(m: Maker, x: str, rank: int) -> Any:
    axes, options = m.pick(m.any_axes(rank), None, m.any_axes(rank)), m.maybe(keepdims=[0, 1])
    if m.opset < (13 if m.operator == "ReduceSum" else 18):
        return m.layer(x, axes=axes, **options)
    return m.layer(x, axes and m.setting(axes), **options, **m.maybe(noop_with_empty_axes=[0, 1]))


@case("ReduceMax ReduceMin ReduceSum ReduceL1 ReduceSumSquare")
@case("ReduceMean ReduceL2 ReduceLogSumExp", FLOATS)
def reduce(m: Maker) -> Any:
    shape = m.shape()
    if m.operator not in ("ReduceMax", "ReduceMin"):
        m.room_for_products(m.dtype, math.prod(shape), factors=1 + (m.operator == "ReduceSumSquare"))
    return _reduced(m, m.data(shape), len(shape))


@case("ReduceLogSum", FLOATS)
def log_of_sum(m: Maker) -> Any:
    shape = m.shape()
    return _reduced(m, m.data(shape, 0.1, 4), len(shape))


@case("ReduceProd")
def product(m: Maker) -> Any:
    shape = m.shape(high=2, most=3, longest=0)
    return _reduced(m, m.data(shape, -2, 2 if m.is_float else 9), len(shape))


@case("ArgMax ArgMin")
def arg_best(m: Maker) -> Any:
    shape = m.shape(most=9)
    options = m.maybe(axis=[m.any_axis(len(shape))], keepdims=[0]) | m.since(12, select_last_index=[1])
    return m.layer(m.data(shape), **options)


@case("TopK")
def top_k(m: Maker) -> Any:
    shape = m.shape(most=9)
    axis = m.any_axis(len(shape))
    x, count = m.data(shape), m.whole(1, shape[axis])
    if m.opset < 10:
        return m.layer(x, k=count, axis=axis, outputs=2)
    return m.layer(x, m.setting([count]), axis=axis, outputs=2, **m.since(11, largest=[0], sorted=[0]))


@case("CumSum")
def cumsum(m: Maker) -> Any:
    shape = m.shape()
    m.headroom = max(shape)
    return m.layer(m.data(shape), m.setting(m.axis(len(shape))), **m.maybe(exclusive=[1], reverse=[1]))


@case("Softmax LogSoftmax Hardmax")
def softmax(m: Maker) -> Any:
    shape = m.shape(2, most=9)
    return m.layer(m.data(shape), **m.maybe(axis=[m.any_axis(len(shape))]))


@case("LpNormalization")
def lp_normalization(m: Maker) -> Any:
    shape = m.shape()
    return m.layer(m.data(shape), **m.maybe(axis=[m.axis(len(shape))], p=[1, 2]))


@case("BatchNormalization")
def batch_normalization(m: Maker) -> Any:
    shape = m.shape(2, 5)
    scale, shift, mean = (m.values(shape[1:2], -2, 2) for _ in range(3))
    variance = m.values(shape[1:2], *m.pick((0.1, 2), (1e-4, 1e-3)))
    return m.layer(m.data(shape), scale, shift, mean, variance, **m.maybe(epsilon=[1e-3, 0.5]))


@case("InstanceNormalization GroupNormalization")
def group_normalization(m: Maker) -> Any:
    (batch, channels, *space), options = m.shape(3, 5), m.maybe(epsilon=[1e-3, 0.5])
    if m.operator == "GroupNormalization":
        options["num_groups"] = m.whole(1, 3)
        channels *= options["num_groups"]
    scale, shift = (m.values((channels,), -2, 2) for _ in range(2))
    return m.layer(m.data((batch, channels, *space)), scale, shift, **options)


@case("LayerNormalization")
def layer_normalization(m: Maker) -> Any:
    shape = m.shape(1, most=9)
    options = m.maybe(axis=[m.axis(len(shape))], epsilon=[1e-12, 0.5])
    kept = shape[options.get("axis", -1) :]
    outputs = m.pick(None, None, 3) if m.dtype == "float32" else None
    return m.layer(m.data(shape), m.values(kept, -2, 2), m.bias(kept), outputs=outputs, **options)


@case("MeanVarianceNormalization")
def mean_variance_normalization(m: Maker) -> Any:
    # With one value the deviation is 0, and the result is 0 / 0 but for rounding.
    shape = np.add(m.shape(4, 4), 1).tolist()
    return m.layer(m.data(shape, -4, 4), **m.maybe(axes=[sorted(axis % 4 for axis in m.axes(4))]))


@case("LRN")
def local_response_normalization(m: Maker) -> Any:
    options = m.maybe(alpha=[0.125, 1.0], beta=[0.5, 1.0], bias=[2.0])
    return m.layer(m.data(m.shape(4, 4, 7, longest=33)), size=m.whole(1, 5), **options)
