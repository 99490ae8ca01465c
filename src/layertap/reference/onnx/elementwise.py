"""Operators that work on each element alone, with broadcasting."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from layertap.graph import Array, limits, numpy_type
from layertap.reference.allowance import for_product
from layertap.reference.kernel import Call, Exact, Unsupported, undefined_where
from layertap.reference.maths import functions
from layertap.reference.maths.functions import divide_integers, error_function, function, product, sigmoid, total
from layertap.reference.onnx.conventions import opt, table


def _softplus(x: Array) -> Array:
    return np.logaddexp(0, x)


_EXACT: dict[str, Callable[..., Array]] = {
    **{
        name: getattr(np, name.lower())
        for name in ("Abs", "Ceil", "Floor", "Sign", "Equal", "Less", "Greater", "IsNaN")
    },
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": getattr(np, f"bitwise_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    "GreaterOrEqual": np.greater_equal,
    "Identity": lambda x: x,
    "LessOrEqual": np.less_equal,
    "Max": lambda *parts: functools.reduce(np.maximum, parts),
    "Min": lambda *parts: functools.reduce(np.minimum, parts),
    "Neg": np.negative,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Where": np.where,
}
_SMOOTH: dict[str, Callable[[Array], Exact]] = {
    **{
        f"A{name}": functools.partial(lambda f, x: function(f(x)), getattr(np, f"arc{name}"))
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "Cos": lambda x: function(np.cos(x), x),
    "Cosh": lambda x: function(y := np.cosh(x), x * y),
    "Erf": error_function,
    "Exp": lambda x: function(y := np.exp(x), np.nan_to_num(x * y)),
    "Expm1": lambda x: function(y := np.expm1(x), np.nan_to_num(x * y)),
    "HardSwish": lambda x: function(x * np.clip(x / 6 + 0.5, 0, 1)),
    "Log": lambda x: function(np.log(x)),
    "Log1p": lambda x: function(np.log1p(x)),
    "Mish": lambda x: function(x * np.tanh(_softplus(x)), x),
    "Reciprocal": lambda x: product(1 / x),
    "Sigmoid": lambda x: function(sigmoid(x)),
    "Sin": lambda x: function(np.sin(x), x),
    "Sinh": lambda x: function(y := np.sinh(x), x * y),
    "Softplus": lambda x: function(_softplus(x)),
    "Softsign": lambda x: product(x / (1 + np.abs(x))),
    "Sqrt": lambda x: product(np.sqrt(x)),
    "Tan": lambda x: function(y := np.tan(x), x * (1 + y * y)),
    "Tanh": lambda x: function(np.tanh(x)),
}


@table.moves(*_EXACT)
def exact(*operands: Array, call: Call) -> Array:
    return _EXACT[call.layer.operator](*operands)


@table.kernel(*_SMOOTH)
def smooth(x: Array, *, call: Call) -> Exact:
    return _SMOOTH[call.layer.operator](x)


@table.moves("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


@table.kernel("Add", "Sum")
def add(first: Array, *others: Array) -> Exact:
    return total(sum(others, first), first, *others)


@table.kernel("Mean")
def mean(*parts: Array) -> Exact:
    return add(*(part / len(parts) for part in parts))


@table.kernel("Sub")
def subtract(a: Array, b: Array) -> Exact:
    return total(a - b, a, b)


@table.kernel("Mul")
def multiply(a: Array, b: Array) -> Exact:
    return product(a * b)


@table.kernel("Div")
def divide(a: Array, b: Array) -> Exact:
    return product(a / b) if a.dtype.kind == "f" else Exact(divide_integers(a, b), extra=undefined_where(b == 0))


@table.kernel("Mod")
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Exact:
    y = np.fmod(a, b) if fmod else np.mod(a, b)
    return total(y, a, b) if a.dtype.kind == "f" else Exact(y, extra=undefined_where(b == 0))


@table.kernel("Pow")
def power(a: Array, b: Array) -> Exact:
    if a.dtype.kind != "f" and b.dtype.kind != "f" and (b >= 0).all():
        return Exact(a ** b.astype(a.dtype))
    return functions.power(a.astype(np.float64), b.astype(np.float64))


@table.kernel("BitShift")
def bit_shift(x: Array, bits: Array, *, direction: str) -> Array:
    return x << bits if direction == "LEFT" else x >> bits


@table.moves("Clip")
def clip(x: Array, low: Array | None = None, high: Array | None = None, *, min: Any = None, max: Any = None) -> Array:
    """The bounds were attributes before opset 11."""
    bottom, top = opt(low, min), opt(high, max)
    x = x if bottom is None else np.maximum(x, bottom)
    return x if top is None else np.minimum(x, top)


@table.kernel("PRelu")
def prelu(x: Array, slope: Array) -> Exact:
    return product(np.where(x >= 0, x, x * slope))


@table.kernel("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Exact:
    return product(np.where(x >= 0, x, x * alpha))


@table.moves("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0)


@table.kernel("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Exact:
    return function(np.where(x > 0, x, alpha * np.expm1(x)), np.array(alpha))


@table.kernel("Selu")
def selu(x: Array, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Exact:
    return function(gamma * np.where(x > 0, x, alpha * np.expm1(x)), np.array(alpha * gamma))


@table.kernel("Celu")
def celu(x: Array, *, alpha: float = 1.0) -> Exact:
    return function(np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x / alpha)), np.array(alpha))


@table.kernel("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Exact:
    return function(np.clip(alpha * x + beta, 0, 1))


@table.kernel("Swish")
def swish(x: Array, *, alpha: float = 1.0) -> Exact:
    return function(x * sigmoid(alpha * x), 2 * x)


@table.kernel("Gelu", "com.microsoft.Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Exact:
    return function(functions.gelu(x, approximate == "tanh"), x)


@table.kernel("Shrink")
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Exact:
    return total(np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)), x, np.array(bias))


@table.kernel("Cast", "CastLike")
def cast(x: Array, like: Array | None = None, *, call: Call) -> Exact:
    target = call.layer.outputs[0]
    if target.is_float:
        y = x.astype(np.float64)
        return Exact(y, lambda: for_product(y))
    if target.dtype == "bool":
        return Exact(x != 0)
    low, high = limits(target.dtype)
    undefined = undefined_where(~((x > float(low - 1)) & (x < float(high + 1)))) if x.dtype.kind == "f" else None
    if "4" not in target.dtype or "64" in target.dtype:
        return Exact(x.astype(numpy_type(target.dtype)), extra=undefined)
    wrapped = (x.astype(np.int64) - low) % 16 + low
    return Exact(wrapped if undefined is None else np.where(undefined, 0, wrapped), extra=undefined)


@table.moves("Dropout")
def dropout(x: Array, rate: Array | None = None, training: Array | None = None, *, ratio: float = 0.5) -> list[Array]:
    if opt(training, False) and opt(rate, ratio):
        raise Unsupported("in training mode its result is random")
    return [x, np.ones(x.shape, bool)]
