"""Element-wise operators and normalizations."""

from typing import Any

import numpy as np

from layertap.generators.tflite.maker import ACTIVATIONS, ANY, INTEGERS, QUANTIZED, REAL, Maker, case, covering
from layertap.graph import Quantization, Tensor


def _many(m: Maker) -> tuple[int, ...]:
    """Biased rounding shows only in a hundred values or more."""
    if m.quantized and m.hard and m.pick(False, True, True):
        return *m.shape(0, 2, 2, longest=0), m.pick(255, 256, 513)
    return m.shape(most=7)


@case("CEIL FLOOR ROUND NEG SIGN ZEROS_LIKE SIN COS SQUARE")
def float_unary(m: Maker) -> Any:
    return m.layer(m.data(m.shape()))


@case("RELU RELU6", REAL)
@case("ABS EXP", ("float32", "int8", "int16"))
@case("RELU_0_TO_1 RELU_N1_TO_1 HARD_SWISH", ("float32", "int8", "uint8"))
@case("ELU", ("float32", "int8"))
def unary(m: Maker) -> Any:
    x = m.data(_many(m))
    return m.layer(x) if m.operator == "RELU6" else m.calibrated(x)


@case("LOG SQRT RSQRT", ("float32", "int8", "int16"))
def positive_unary(m: Maker) -> Any:
    return m.calibrated(m.data(_many(m), 0.1, m.harder(m.pick(2, 30), 0.2, 1000)))


@case("GELU", REAL)
def gelu(m: Maker) -> Any:
    return m.calibrated(m.data(_many(m)), approximate=m.flag())


@case("LEAKY_RELU", REAL)
def leaky_relu(m: Maker) -> Any:
    return m.calibrated(m.data(_many(m)), alpha=m.pick(0.25, 0.01, 1.5, -0.5))


@case("PRELU", ("float32", "int8", "uint8"))
def prelu(m: Maker) -> Any:
    x = m.data(m.shape(2))
    alpha = m.floats(*m.harder(m.pick(x.shape[-1:], x.shape), m.broadcastable(x.shape) or (1,)))
    return m.calibrated(x, m.build.constant(alpha, m.dtype, covering(-2, 2, m.dtype) if m.quantized else None))


def _fixed(m: Maker, low: int) -> Quantization | None:
    """The output quantization that TFLite prescribes for results from `low` to 1."""
    if not m.quantized or m.dtype == "int16":
        return Quantization(2**-15) if m.quantized else None
    return Quantization((1 - low) / 256, (128 if low else 0) - 128 * (m.dtype == "int8"))


@case("LOGISTIC TANH", REAL)
def gate(m: Maker) -> Any:
    reach = m.harder(m.pick(1, 5, 12), 0.05, 120)
    return m.layer(m.data(m.shape(most=9), -reach, reach), quantization=_fixed(m, -1 if m.operator == "TANH" else 0))


@case("SOFTMAX", REAL)
def softmax(m: Maker) -> Any:
    return m.layer(m.data(m.shape(most=9)), beta=m.pick(1.0, 0.5, 2.0), quantization=_fixed(m, 0))


@case("LOG_SOFTMAX", ("float32", "int8", "uint8"))
def log_softmax(m: Maker) -> Any:
    quantization = Quantization(1 / 16, 127 if m.dtype == "int8" else 255) if m.quantized else None
    return m.layer(m.data(m.shape(most=9)), quantization=quantization)


@case("L2_NORMALIZATION", ("float32", "int8", "uint8"))
def l2_normalization(m: Maker) -> Any:
    return m.layer(m.data(m.shape(most=9)), quantization=_fixed(m, -1))


@case("INSTANCE_NORM RMS_NORM")
def circle_normalization(m: Maker) -> Any:
    x = m.data(m.shape(4, 4) if m.operator == "INSTANCE_NORM" else m.shape(3, 4))
    parameters = [m.floats(x.shape[-1]) for _ in range(2 if m.operator == "INSTANCE_NORM" else 1)]
    return m.layer(x, *parameters, epsilon=m.pick(1e-5, 0.1))


@case("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(m: Maker) -> Any:
    options = {"radius": m.whole(0, 3), "bias": m.pick(1.0, 2.0), "alpha": m.pick(0.125, 1.0)}
    return m.layer(m.data(m.shape(4, 4, 7)), beta=m.pick(0.5, 0.75, 1.0), **options)


def _pair(m: Maker, low: float | None = None, high: float | None = None, same: bool = False) -> tuple[Tensor, Tensor]:
    shape = m.shape(1, m.harder(4, 5))
    a = m.data(m.broadcastable(shape) if m.rarely(4) else shape)
    return a, m.operand(m.broadcastable(shape), low, high, like=a if same and m.quantized else None)


def _activation(m: Maker) -> str:
    """The format doesn't say what the hyperbolic tangent of an integer is."""
    name: str = m.pick(*ACTIVATIONS)
    return "NONE" if name == "TANH" and m.kind in INTEGERS else name


@case("ADD SUB MUL", ANY)
def arithmetic(m: Maker) -> Any:
    m.headroom = 2
    if m.operator == "MUL":
        m.room_for_products(m.dtype)
    a, b = _pair(m)
    extra = {} if m.operator == "MUL" else {"pot_scale_int16": False}
    return m.calibrated(*m.pick((a, b), (b, a)), fused_activation_function=_activation(m), **extra)


@case("DIV", ("float32", "int32", "uint8"))
def divide(m: Maker) -> Any:
    return m.calibrated(*_pair(m, 0.5, 3), fused_activation_function=_activation(m))


@case("FLOOR_DIV FLOOR_MOD", ("float32", "int32"))
def floor_division(m: Maker) -> Any:
    return m.layer(*_pair(m, *m.pick((0.5, 3), (-3, -0.5))))


@case("POW", ("float32", "int32"))
def power(m: Maker) -> Any:
    a = m.data(m.shape(), 0.2, 2)
    return m.layer(a, m.data(m.broadcastable(a.shape), 0.1, 1 if m.dtype == "int32" else 4))


@case("SQUARED_DIFFERENCE", ("float32", "int8", "int32"))
def squared_difference(m: Maker) -> Any:
    m.room_for_products(m.dtype, terms=4)
    return m.calibrated(*_pair(m))


@case("MAXIMUM MINIMUM", ANY)
def extremes(m: Maker) -> Any:
    return m.layer(*_pair(m, same=True))


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", ("float32", "int8", "uint8", *INTEGERS))
def comparison(m: Maker) -> Any:
    return m.layer(*_pair(m, same=m.flag()))


@case("LOGICAL_AND LOGICAL_OR", ("bool",))
def logical(m: Maker) -> Any:
    return m.layer(*_pair(m))


@case("LOGICAL_NOT", ("bool",))
def logical_not(m: Maker) -> Any:
    return m.layer(m.data(m.shape()))


@case("BITWISE_XOR", ("int32",))
def bitwise(m: Maker) -> Any:
    return m.layer(*_pair(m, 0, 8))


@case("RIGHT_SHIFT", ("int32",))
def right_shift(m: Maker) -> Any:
    """A shift by the type's width or more is not defined."""
    x = m.data(m.shape())
    amounts = m.random.integers(0, 32, m.broadcastable(x.shape)).astype(np.int32)
    return m.layer(x, m.build.constant(amounts) if m.rarely(3) else m.feed(amounts))


@case("ATAN2")
def atan2(m: Maker) -> Any:
    """The origin has no angle."""
    y = m.data(m.shape())
    x = m.floats(*y.shape)
    return m.layer(y, m.feed(np.where(np.abs(x) < 0.01, np.float32(1), x)))


@case("ADD_N STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM")
def equal_shapes(m: Maker) -> Any:
    shape = m.shape()
    return m.layer(*(m.data(shape) for _ in range(m.whole(2, 5) if m.operator == "ADD_N" else 2)))


@case("STABLEHLO_AND", ("int32", "bool"))
def stablehlo_and(m: Maker) -> Any:
    shape = m.shape()
    return m.layer(m.data(shape), m.data(shape))


@case("SELECT SELECT_V2", ("float32", "int8", "int32"))
def select(m: Maker) -> Any:
    a = m.data(m.shape())
    shape = m.pick(a.shape, a.shape[:1]) if m.operator == "SELECT" else m.broadcastable(a.shape)
    return m.layer(m.feed(np.asarray(m.random.random(shape) < 0.5)), a, m.data(a.shape, like=a))


@case("QUANTIZE", REAL)
def quantize(m: Maker) -> Any:
    dtype = m.pick(*QUANTIZED)
    return m.layer(m.data(_many(m)), dtype=dtype, quantization=covering(*m.pick((-4, 4), (-1, 7)), dtype))


@case("DEQUANTIZE", (*QUANTIZED, "float16"))
def dequantize(m: Maker) -> Any:
    return m.layer(m.data(m.shape()))


@case("CAST", ("float32", "bool", "uint8", *INTEGERS))
def cast(m: Maker) -> Any:
    """A number that the target can't hold has no defined result."""
    target = m.pick("float32", "int32", "int64", "bool", "int16", "float16", "complex64")
    is_narrow = target in ("int16", "int32") and m.dtype in ("float32", "int32", "int64")
    return m.layer(m.data(m.shape(), -4, 4) if is_narrow else m.data(m.shape()), dtype=target)


@case("BITCAST", ("float32", "int32"))
def bitcast(m: Maker) -> Any:
    return m.layer(m.data(m.shape()), dtype=m.pick("uint32", "int16", "uint8"))


@case("FAKE_QUANT")
def fake_quant(m: Maker) -> Any:
    return m.layer(m.data(m.shape()), min=m.pick(-3.0, -0.25, 0.0), max=m.pick(1.0, 6.0), num_bits=m.pick(8, 4, 16))


@case("BUCKETIZE", ("float32", "int32"))
def bucketize(m: Maker) -> Any:
    return m.layer(m.data(m.shape()), boundaries=(-2.0, 0.0, 0.5, 3.0)[: m.whole(1, 4)])


@case("REAL IMAG COMPLEX_ABS")
def complex_parts(m: Maker) -> Any:
    shape = m.shape()
    return m.layer(m.feed((m.floats(*shape) + 1j * m.floats(*shape)).astype(np.complex64)))
