"""Operators that combine the values along axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from layertap.generators.tflite.maker import ANY, INTEGERS, REAL, Maker, case
from layertap.graph import Tensor


def _reduction(m: Maker, x: Tensor, make: Callable[..., Tensor]) -> Tensor:
    axes = [m.axis(len(x.shape)) for _ in range(m.whole(1, 3))]
    return make(x, m.setting(axes), keep_dims=m.flag())


@case("SUM MEAN", (*REAL, "int32"))
def summing(m: Maker) -> Any:
    shape = m.shape()
    m.headroom = math.prod(shape)
    return _reduction(m, m.data(shape), m.calibrated)


@case("REDUCE_PROD", ("float32", "int8", "int32"))
def product(m: Maker) -> Any:
    # More factors would overflow.
    shape = m.shape(high=2, most=3, longest=0) if m.dtype == "int32" else m.shape(most=3, longest=0)
    return _reduction(m, m.data(shape, -2, 2), m.calibrated)


@case("REDUCE_MAX REDUCE_MIN", ANY)
def selecting(m: Maker) -> Any:
    return _reduction(m, m.data(m.shape()), m.layer)


@case("REDUCE_ANY REDUCE_ALL", ("bool",))
def truth(m: Maker) -> Any:
    return _reduction(m, m.data(m.shape(most=3)), m.layer)


@case("CUMSUM", ("float32", *INTEGERS))
def cumsum(m: Maker) -> Any:
    shape = m.shape()
    m.headroom = max(shape)
    x = m.data(shape)
    return m.layer(x, m.axis(len(x.shape)), exclusive=m.flag(), reverse=m.flag())


@case("ARG_MAX ARG_MIN", ("float32", "int8", "uint8", "int32"))
def arg_best(m: Maker) -> Any:
    x = m.data(m.shape(most=9))
    return m.layer(x, [m.axis(len(x.shape))], output_type=m.pick(*INTEGERS))


@case("TOPK_V2", ANY)
def top_k(m: Maker) -> Any:
    x = m.data(m.shape(most=9))
    return m.layer(x, m.whole(1, x.shape[-1]))


@case("SEGMENT_SUM", ("float32", "int32"))
def segment_sum(m: Maker) -> Any:
    shape = m.shape(longest=17)
    m.headroom = shape[0]
    x = m.data(shape)
    return m.layer(x, np.cumsum([0] + [m.whole(0, 1) for _ in range(x.shape[0] - 1)]).astype(np.int32))


@case("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN", ("float32", "int32"))
def unsorted_segments(m: Maker) -> Any:
    x = m.data(m.shape(high=2 if m.dtype == "int32" else 4, most=3, longest=0), -1, 1)
    return m.layer(x, m.random.integers(-1, 3, x.shape[: m.whole(1, len(x.shape))]).astype(np.int32), [4])
