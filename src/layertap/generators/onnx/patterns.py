"""Functions written out in several layers, which runtimes recognise and replace; and their near misses."""

import math
from typing import Any

import numpy as np

from layertap.dialects.onnx import TYPE_CODES
from layertap.generators.onnx.maker import Maker, case
from layertap.generators.onnx.quantized import covering

_FLOAT = ("float32",)


def _nearly(m: Maker, value: float) -> float:
    """The constant that the pattern calls for, or now and then one that it doesn't."""
    return value * m.pick(1.5, 1.01, -1.0) if m.rarely(5) else value


def _either_way(m: Maker, operator: str, a: Any, b: Any) -> Any:
    return m.add(operator, *m.pick((a, b), (b, a)))


@case("ReduceMean+Pow+Sqrt+Div", _FLOAT)
def layer_norm(m: Maker) -> Any:
    shape = [size + 1 for size in m.shape(2, 3)]
    x, axes = m.data(shape, -4, 4), m.harder([-1], [0], [-2, -1], [-2])
    if m.flag():
        x = m.add("Sub", x, m.add("ReduceMean", x, m.harder(axes, axes, [0])))
    squares = m.add("Pow", x, m.harder(2.0, 2.0, 4.0)) if m.flag() else m.add("Mul", x, x)
    deviation = m.add("Sqrt", _either_way(m, "Add", m.add("ReduceMean", squares, axes), m.pick(0.5, 1e-2)))
    scaled = _either_way(m, "Mul", m.add("Div", x, deviation), m.values(m.harder(shape[-1:], shape[-2:], ()), -2, 2))
    return m.add(m.harder("Add", "Sub"), scaled, m.values(shape[-1:], -1, 1)) if m.flag() else scaled


@case("Erf+Mul", _FLOAT)
def gelu(m: Maker) -> Any:
    shape = m.shape()
    x = m.data(shape, -4, 4)
    x = m.add("Add", x, m.values(shape[-1:], -1, 1)) if m.flag() else x
    gate = _either_way(m, "Add", m.add("Erf", m.add("Div", x, _nearly(m, math.sqrt(2)))), _nearly(m, 1.0))
    if m.flag():
        return _either_way(m, "Mul", _either_way(m, "Mul", x, _nearly(m, 0.5)), gate)
    return _either_way(m, "Mul", _either_way(m, "Mul", x, gate), _nearly(m, 0.5))


@case("Pow+Tanh+Mul", _FLOAT)
def gelu_by_tanh(m: Maker) -> Any:
    x = m.data(m.shape(), -4, 4)
    cubic = _either_way(
        m, "Add", x, _either_way(m, "Mul", m.add("Pow", x, m.harder(3.0, 3.0, 2.0)), _nearly(m, 0.044715))
    )
    gate = m.add(
        "Add", m.add("Tanh", _either_way(m, "Mul", cubic, _nearly(m, math.sqrt(2 / math.pi)))), _nearly(m, 1.0)
    )
    return _either_way(m, "Mul", _either_way(m, "Mul", x, _nearly(m, 0.5)), gate)


@case("Add+Clip+Mul", _FLOAT)
def hard_swish(m: Maker) -> Any:
    x = m.data(m.shape(), -8, 8)
    gate = m.add("Clip", _either_way(m, "Add", x, _nearly(m, 3.0)), 0.0, abs(_nearly(m, 6.0)))
    gated = _either_way(m, "Mul", x, gate) if m.flag() else gate
    return m.add("Div", gated, _nearly(m, 6.0)) if m.flag() else _either_way(m, "Mul", gated, _nearly(m, 1 / 6))


@case("Sigmoid+Mul", _FLOAT)
def swish(m: Maker) -> Any:
    shape = m.shape()
    x = m.data(shape, -4, 4)
    factor = m.pick(None, 1.702, -0.5, m.values(shape[-1:], 0.5, 2))
    gate = m.add("Sigmoid", x if factor is None else _either_way(m, "Mul", x, factor))
    return _either_way(m, "Mul", m.data(shape, -4, 4) if m.rarely(5) else x, gate)


@case("MatMul+Softmax", _FLOAT)
def attention(m: Maker) -> Any:
    batch, heads, queries, keys, features = m.whole(1, 2), m.whole(1, 3), m.whole(1, 5), m.size(2, 5, 33), m.pick(4, 16)
    q, k, v = (m.data((batch, heads, tokens, features), -1, 1) for tokens in (queries, keys, keys))
    scores = m.add("MatMul", q, m.add("Transpose", k, perm=[0, 1, 3, 2]))
    scores = m.add(m.pick("Div", "Mul"), scores, _nearly(m, math.sqrt(features)))
    if m.flag():
        scores = _either_way(m, "Add", scores, m.operand(m.broadcastable((batch, heads, queries, keys)), -4, 0))
    return m.add("MatMul", m.add("Softmax", scores, axis=m.harder(-1, -2, 1)), v)


@case("Div+Mul", _FLOAT)
def reciprocal_product(m: Maker) -> Any:
    shape = m.shape()
    inverse = m.add("Div", np.full(m.pick((), (1,), (1,) * 5), _nearly(m, 1.0), m.dtype), m.data(shape, 0.5, 4))
    return _either_way(m, "Mul", inverse, m.data(m.broadcastable(shape)))


@case("Not+Where", _FLOAT)
def negated_choice(m: Maker) -> Any:
    shape = m.shape()
    condition = m.add("Not", m.feed(m.random.random(m.broadcastable(shape)) < 0.5))
    chosen = m.add("Where", condition, m.data(shape), m.operand(m.broadcastable(shape)))
    return [chosen, condition] if m.rarely(4) else chosen


@case("Cast+Cast", _FLOAT)
def casts(m: Maker) -> Any:
    # Quarters are exact in every float type, so only a cast to an integer changes them.
    x = m.feed((m.random.integers(0, 400, m.shape()) / 4).astype(m.dtype))
    for _ in range(m.whole(1, 2)):
        x = m.add("Cast", x, to=TYPE_CODES[m.pick("int32", "int64", "uint8", "bool", "float16", "float64")])
    return m.add("Cast", x, to=TYPE_CODES[m.dtype])


@case("QuantizeLinear+DequantizeLinear", _FLOAT)
def quantized_and_back(m: Maker) -> Any:
    x, dtype = m.data(m.shape(), -4, 4), m.pick("uint8", "int8")
    for _ in range(m.whole(1, 3)):
        step = m.pick("", "", "Relu", "Clip")
        x = m.add(step, x, *[-1.0, 2.0] * (step == "Clip")) if step else x
        parameters = covering(np.array(m.pick((-4, 4), (0, 6), (-1, 1), (-30, 30), (-100, 20))), dtype)
        x = m.add("DequantizeLinear", m.add("QuantizeLinear", x, *parameters), *parameters)
    return x


@case("Shape+Reshape", _FLOAT)
def computed_shape(m: Maker) -> Any:
    shape = m.shape(2)
    x = m.data(shape)
    sizes = [m.add("Unsqueeze", m.add("Gather", m.add("Shape", x), axis), [0]) for axis in m.order(len(shape))[:-1]]
    return m.add("Reshape", x, m.add("Concat", *sizes, [-1], axis=0))
