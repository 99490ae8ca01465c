"""Operators that work on each element alone."""

from typing import Any

import numpy as np

from layertap.dialects.onnx import TYPE_CODES
from layertap.generators.onnx.maker import ALL, FLOATS, INTEGERS, Maker, case


@case("Abs Neg Sign Relu Identity Not BitwiseNot")
@case("Ceil Floor Round Erf Atan Asinh Tanh Sigmoid Softplus Softsign HardSwish Mish Sin Cos", FLOATS)
def unary(m: Maker) -> Any:
    return m.layer(m.data(m.shape(0)))


@case("Exp Expm1 Sinh Cosh", FLOATS)
def growing(m: Maker) -> Any:
    reach = m.pick(4, 1e-3, 10 if m.dtype == "float16" else 87)
    return m.layer(m.data(m.shape(), -reach, reach))


@case("Log Log1p Sqrt Reciprocal Acosh", FLOATS)
def of_positive(m: Maker) -> Any:
    low, high = m.pick((0.1, 4), (1e-4, 1e-3), (0.99, 1.01), (100, 6e4))
    shift = m.operator == "Acosh"
    return m.layer(m.data(m.shape(), low + shift, high + shift))


@case("Asin Acos Atanh Tan", FLOATS)
def of_fractions(m: Maker) -> Any:
    return m.layer(m.data(m.shape(), *m.pick((-0.9, 0.9), (-1e-3, 1e-3), (0.9, 0.999))))


_PARAMETERS: dict[str, dict[str, list[Any]]] = {
    "LeakyRelu": {"alpha": [0.25, 1.5, -0.5]},
    "ThresholdedRelu": {"alpha": [0.5, -1.0, 0.0]},
    "Elu": {"alpha": [0.5, 2.0]},
    "Celu": {"alpha": [0.5, 2.0]},
    "Selu": {"alpha": [0.5, 2.0], "gamma": [0.5, 3.0]},
    "HardSigmoid": {"alpha": [1 / 6, 1.0, -0.5], "beta": [0.0, 0.75]},
    "Swish": {"alpha": [0.5, 1.702]},
    "Gelu": {"approximate": ["tanh", "none"]},
    "Shrink": {"bias": [1.0, -0.5], "lambd": [1.5, 0.0]},
    "com.microsoft.Gelu": {},
}


@case(" ".join(_PARAMETERS), FLOATS)
def activation(m: Maker) -> Any:
    return m.layer(m.data(m.shape()), **m.maybe(**_PARAMETERS[m.operator]))


@case("IsNaN IsInf")
def special_values(m: Maker) -> Any:
    shape = m.shape()
    values = m.random.choice([0.0, 1.5, np.nan, np.inf, -np.inf], shape).astype(m.dtype)
    options = m.maybe(detect_negative=[0], detect_positive=[0]) if m.operator == "IsInf" else {}
    return m.layer(m.feed(values), **options)


@case("Dropout", FLOATS)
def dropout(m: Maker) -> Any:
    if m.opset < 12:
        return m.layer(m.data(m.shape()), **m.maybe(ratio=[0.3]))
    return m.layer(m.data(m.shape()), m.pick(None, np.float32(0.3)), outputs=m.pick(1, 2))


@case("Clip")
def clip(m: Maker) -> Any:
    x = m.data(m.shape())
    low, high = m.pick((0.0, 6.0), (1.0, None), (None, 2.0), (-1.0, 1.0) if m.dtype[0] != "u" else (1.0, 1.0))
    if m.opset < 11:
        return m.layer(x, min=low, max=high)
    return m.layer(
        x, *(m.feed(np.array(each, m.dtype)) if each is not None and m.rarely(4) else each for each in (low, high))
    )


@case("PRelu")
def prelu(m: Maker) -> Any:
    shape = m.shape(2)
    m.room_for_products(m.dtype)
    return m.layer(m.data(shape), m.operand(m.broadcastable(shape), -2, 2))


def _pair(m: Maker, low: float | None = None, high: float | None = None) -> tuple[str, str]:
    """The second is between `low` and `high`. Either may be broadcast."""
    shape = m.shape(1, m.harder(4, 5))
    return m.data(m.broadcastable(shape) if m.rarely(4) else shape), m.operand(m.broadcastable(shape), low, high)


@case("Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def exact_binary(m: Maker) -> Any:
    return m.layer(*_pair(m))


@case("Add Mul")
def add_or_multiply(m: Maker) -> Any:
    m.headroom = 2
    if m.operator == "Mul":
        m.room_for_products(m.dtype)
    a, b = _pair(m)
    return m.layer(*m.pick((a, b), (b, a)))


@case("Sub")
def subtract(m: Maker) -> Any:
    m.headroom = 2
    if m.dtype[0] == "u":
        shape = m.shape()
        return m.layer(m.data(shape, 100, 200), m.operand(m.broadcastable(shape), 0, 99))
    a, b = _pair(m)
    return m.layer(*m.pick((a, b), (b, a)))


@case("Div Mod")
def divide(m: Maker) -> Any:
    a, b = _pair(m, *m.pick((0.5, 9), (0.5, 9) if m.dtype[0] == "u" else (-9, -1.5)))
    if m.operator == "Div":
        return m.layer(a, b)
    return m.layer(a, b, **({"fmod": 1} if m.is_float else m.maybe(fmod=[1])))


@case("Pow")
def power(m: Maker) -> Any:
    shape = m.shape()
    if m.flag():
        # Runtimes replace these by products and roots.
        exponent = m.pick(2, 3, 1, 0, *(0.5, -1, -0.5, -2) * m.is_float)
        dtype = m.pick(m.dtype, "int64") if exponent % 1 == 0 and m.opset >= 12 else m.dtype
        return m.layer(m.data(shape, -4 if exponent in (2, 3) else 0.2, 4), np.array(exponent, dtype))
    return m.layer(m.data(shape, 0.2, 4), m.operand(m.broadcastable(shape), -3 * m.is_float, 4))


@case("BitShift")
def bit_shift(m: Maker) -> Any:
    m.headroom = 64
    return m.layer(*_pair(m, 0, 5), direction=m.pick("LEFT", "RIGHT"))


@case("Max Min Sum Mean")
def of_several(m: Maker) -> Any:
    shape = m.shape()
    others = [m.operand(m.broadcastable(shape) if m.opset >= 8 else shape) for _ in range(m.whole(0, 3))]
    return m.layer(m.data(shape), *others)


@case("Where", slot=1)
def where(m: Maker) -> Any:
    shape = m.shape()
    condition = m.feed(m.random.random(m.broadcastable(shape)) < 0.5)
    return m.layer(condition, m.data(shape), m.operand(m.broadcastable(shape)))


@case("Cast CastLike")
def cast(m: Maker) -> Any:
    shape, target = m.shape(), m.pick(*ALL)
    # A value that the target can't hold has no defined result.
    fits = target in (m.dtype, "bool", "float64") or (target == "float32" and m.dtype != "float64")
    x = m.data(shape) if fits else m.data(shape, -100 * (target not in INTEGERS or target[0] != "u"), 100)
    return m.layer(x, to=TYPE_CODES[target]) if m.operator == "Cast" else m.layer(x, np.zeros((), target))
