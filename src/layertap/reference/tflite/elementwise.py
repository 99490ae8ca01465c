"""Operators that work on each element alone, with broadcasting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layertap.graph import Array, limits, numpy_type
from layertap.reference.allowance import GATE_STEP, TABLE_SEGMENTS, for_product
from layertap.reference.kernel import Call, Exact, undefined_where
from layertap.reference.maths import functions
from layertap.reference.maths.bounded import Arithmetic, Bounded
from layertap.reference.maths.functions import divide_integers, function, gelu, product, sigmoid, total
from layertap.reference.tflite.conventions import ACTIVATIONS, table

_EXACT_UNARY: dict[str, Callable[[Array], Array]] = {
    "ABS": np.abs,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "IMAG": np.imag,
    "LOGICAL_NOT": np.logical_not,
    "NEG": np.negative,
    "REAL": np.real,
    "RELU": ACTIVATIONS["RELU"],
    "RELU6": ACTIVATIONS["RELU6"],
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": ACTIVATIONS["RELU_N1_TO_1"],
    "ROUND": np.rint,
    "SIGN": np.sign,
    "ZEROS_LIKE": np.zeros_like,
}
_EXACT_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "BITWISE_XOR": np.bitwise_xor,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "RIGHT_SHIFT": lambda a, b: a >> np.clip(b, 0, min(8 * a.itemsize - 1, np.iinfo(b.dtype).max)),
    "STABLEHLO_AND": np.bitwise_and,
    "STABLEHLO_MAXIMUM": np.maximum,
    "STABLEHLO_MINIMUM": np.minimum,
}
_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "NOT_EQUAL": np.not_equal,
}


@table.moves(*_EXACT_UNARY)
def exact_unary(x: Array, *, call: Call) -> Array:
    return _EXACT_UNARY[call.layer.operator](x)


@table.moves(*_EXACT_BINARY)
def exact_binary(a: Array, b: Array, *, call: Call) -> Array:
    return _EXACT_BINARY[call.layer.operator](a, b)


@table.moves(*_COMPARISONS)
def compare(a: Array, b: Array, *, call: Call) -> Exact:
    y = np.asarray(_COMPARISONS[call.layer.operator](a, b))
    left, right = call.input(0).quantization, call.input(1).quantization
    if left is None or right is None or left == right:
        return Exact(y)
    # On different scales both sides are rescaled with 8 extra bits, so closer values than that tie.
    return Exact(y, extra=undefined_where(np.abs(a - b) <= max(left.scale.max(), right.scale.max()) / 128))


@table.kernel("ADD", "STABLEHLO_ADD", "ADD_N")
def add(first: Array, *others: Array) -> Exact:
    return total(sum(others, first), first, *others)


@table.kernel("SUB")
def subtract(a: Array, b: Array) -> Exact:
    return total(a - b, a, b)


@table.kernel("MUL", "STABLEHLO_MULTIPLY")
def multiply(a: Array, b: Array) -> Exact:
    return product(a * b)


@table.kernel("DIV")
def divide(a: Array, b: Array, *, call: Call) -> Exact:
    result = product(a / b) if a.dtype.kind in "fc" else Exact(divide_integers(a, b))
    if not call.layer.outputs[0].is_float:
        result.extra = undefined_where(b == 0)
    return result


def _doubtful_floor(a: Array, b: Array, call: Call) -> Array:
    """Where the quotient is so near a whole number that, once rounded, it may fall on the other side."""
    quotient = a / b
    gap = np.abs(quotient - np.rint(quotient))
    return (gap > 0) & (gap <= call.evaluator.precision.unit * for_product(quotient))


@table.kernel("FLOOR_DIV")
def floor_divide(a: Array, b: Array, *, call: Call) -> Exact:
    if a.dtype.kind != "f":
        return Exact(a // b, extra=undefined_where(b == 0))
    result = product(np.floor(a / b))
    result.extra = _doubtful_floor(a, b, call) * 1.0
    return result


@table.kernel("FLOOR_MOD")
def floor_modulo(a: Array, b: Array) -> Exact:
    y = np.mod(a, b)
    return total(y, a, b) if a.dtype.kind == "f" else Exact(y, extra=undefined_where(b == 0))


@table.kernel("POW")
def power(a: Array, b: Array) -> Exact:
    return functions.power(a, b)


@table.kernel("SQUARED_DIFFERENCE")
def squared_difference(a: Array, b: Array) -> Exact:
    return product((a - b) ** 2)


@table.kernel("ATAN2")
def atan2(y: Array, x: Array) -> Exact:
    return function(np.arctan2(y, x))


@table.kernel("PRELU")
def prelu(x: Array, alpha: Array) -> Exact:
    return product(np.where(x >= 0, x, x * alpha))


@table.kernel("LEAKY_RELU")
def leaky_relu(x: Array, *, alpha: float) -> Exact:
    return product(np.where(x >= 0, x, x * alpha))


_FUNCTIONS: dict[str, Callable[[Array], Exact]] = {
    "COMPLEX_ABS": lambda x: product(np.abs(x)),
    "COS": lambda x: function(np.cos(x), x),
    "ELU": lambda x: function(np.where(x > 0, x, np.expm1(x))),
    "EXP": lambda x: function(y := np.exp(x), np.nan_to_num(x * y)),
    "HARD_SWISH": lambda x: function(x * np.clip(x + 3, 0, 6) / 6),
    "LOG": lambda x: function(np.log(x)),
    "RSQRT": lambda x: product(1 / np.sqrt(x)),
    "SIN": lambda x: function(np.sin(x), x),
    "SQRT": lambda x: product(np.sqrt(x)),
    "SQUARE": lambda x: product(x * x),
}


def _tabulated(exact: Callable[[Array], Exact], x: Array, call: Call) -> Exact:
    """An int16 kernel joins the function's values with straight lines: allow the gap between line and curve."""
    result, source, target = exact(x), call.input(0), call.layer.outputs[0]
    if source.dtype != "int16" or source.quantization is None or target.quantization is None:
        return result
    width = 2**16 // TABLE_SEGMENTS
    real = exact(source.real(np.arange(-(2**15), 2**15 + 1))).value
    # No line follows a curve from its pole, so the entry there may be anything.
    from_a_pole = np.isinf(real[:-1:width]) * 2.0**16
    real = np.nan_to_num(real, posinf=0, neginf=0)
    curve, knots = target.steps(real), np.arange(0, real.size, width)

    def gap(values: Array) -> Array:
        lines = np.interp(np.arange(values.size), knots, values[knots])
        return np.abs(values - lines)[:-1].reshape(TABLE_SEGMENTS, width).max(1)

    # Entries are fitted to the function before they are saturated.
    unsaturated = gap(real / target.quantization.scale[0]) * (np.diff(curve[knots]) != 0)
    # Where the curve runs into the end of the range, the error of that fit adds to the corner's.
    saturates = (np.abs(real) >= target.quantization.scale[0] * (2**15 - 1))[knots]
    gaps = gap(curve) + unsaturated * (saturates[:-1] | saturates[1:])
    gaps = np.pad(np.maximum(gaps, from_a_pole), 1)
    # Each entry is shifted to halve its segment's error, which spreads that error to the neighbours.
    gaps = np.maximum.reduce([gaps[:-2], gaps[1:-1], gaps[2:]])
    # The table spans 65,535 steps and is read as 65,536, which moves both its input and its output by up to a step.
    gaps += np.abs(np.diff(curve)).reshape(TABLE_SEGMENTS, width).max(1) + 1
    segment = (np.asarray(call.stored[0], np.int32) + 2**15) // width
    result.extra = (gaps[segment] + 0.5) * target.quantization.scale[0]
    return result


@table.kernel(*_FUNCTIONS)
def smooth(x: Array, *, call: Call) -> Exact:
    return _tabulated(_FUNCTIONS[call.layer.operator], x, call)


@table.kernel("GELU")
def tflite_gelu(x: Array, *, approximate: bool, call: Call) -> Exact:
    return _tabulated(lambda values: function(gelu(values, approximate), values), x, call)


@table.kernel("LOGISTIC", "TANH")
def gate(x: Array, *, call: Call) -> Exact:
    curve: Any = np.tanh if call.layer.operator == "TANH" else sigmoid
    if call.input(0).dtype != "int16":
        return function(curve(x))
    # The input is first rescaled by a 15-bit multiplier.
    y = Arithmetic(0.0, integer=True).activate(Bounded(x, np.abs(x) * GATE_STEP / 4), curve)
    return Exact(y.value, extra=y.error)


@table.kernel("QUANTIZE", "DENSIFY", moves=True)
def identity(x: Array) -> Array:
    return x


@table.kernel("DEQUANTIZE")
def dequantize(x: Array, *, call: Call) -> Exact:
    source = call.input(0).quantization
    if source is None:
        return Exact(x)
    scale, zero = source.spread(x.shape)
    return total(x, x, scale * zero)


@table.kernel("CAST", raw=True, gives_stored=True)
def cast(x: Array, *, call: Call) -> Exact:
    """A cast converts the stored numbers, whatever their quantization."""
    target = call.layer.outputs[0]
    if x.dtype.kind == "c" and "complex" not in target.dtype:
        x = x.real
    if target.is_float:
        return product(x.astype(np.complex128 if "complex" in target.dtype else np.float64))
    y = x.astype(numpy_type(target.dtype))
    if target.dtype == "bool" or not call.input(0).is_float:
        return Exact(y)
    low, high = limits(target.dtype)
    return Exact(y, extra=undefined_where(~((x > float(low - 1)) & (x < float(high + 1)))))


@table.kernel("BITCAST", raw=True, gives_stored=True)
def bitcast(x: Array, *, call: Call) -> Array:
    target = numpy_type(call.layer.outputs[0].dtype)
    shape = x.shape[:-1] if target.itemsize > x.itemsize else x.shape
    y = np.ascontiguousarray(x).reshape(-1).view(target)
    return y.reshape(*shape, -1) if target.itemsize < x.itemsize else y.reshape(shape)


@table.kernel("FAKE_QUANT")
def fake_quant(x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool, call: Call) -> Exact:
    low, high = int(narrow_range), 2**num_bits - 1
    scale = (max - min) / (high - low)
    # The range is nudged so that 0 is one of its levels; a tie there goes by float32, as the definition does.
    ideal = np.float32(low) - np.float32(min) / ((np.float32(max) - np.float32(min)) / np.float32(high - low))
    zero = float(np.clip(np.floor(ideal + 0.5), low, high))
    level = np.clip(x / scale + zero, low, high)
    y = (np.floor(level + 0.5) - zero) * scale
    ties = np.abs(level % 1 - 0.5) <= call.evaluator.precision.unit * for_product(np.array(high))
    return Exact(y, lambda: for_product(np.array(max - min)), ties * scale)


@table.moves("SELECT_V2")
def select_broadcast(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@table.moves("SELECT")
def select(condition: Array, a: Array, b: Array) -> Array:
    rows = condition.ndim == 1 and a.ndim > 1
    return np.where(condition.reshape(-1, *[1] * (a.ndim - 1)) if rows else condition, a, b)


@table.kernel("BUCKETIZE")
def bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    return np.searchsorted(np.array(boundaries, np.float32), x, side="right")
