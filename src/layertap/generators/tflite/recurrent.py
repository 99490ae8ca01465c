"""Recurrent layers."""

from collections.abc import Callable
from typing import Any

from layertap.generators.tflite.maker import Maker, case
from layertap.graph import Array, Quantization, Tensor

RECURRENT = ("float32", "hybrid")


def _sequence(m: Maker, time_major: bool) -> tuple[Tensor, int]:
    batch, times, depth = m.whole(1, 3), m.whole(1, 5), m.whole(1, 6)
    return m.data((times, batch, depth) if time_major else (batch, times, depth), -1, 1), batch


def _lstm_weights(
    m: Maker,
    x: Any,
    cells: int,
    units: int,
    coupled: bool,
    peepholes: bool,
    hidden: Any = None,
    normalized: bool = False,
) -> tuple[list[Any], list[Any]]:
    def gates(make: Callable[[int], Tensor]) -> list[Any]:
        return [None if coupled else make(0), make(1), make(2), make(3)]

    def bias(size: int, scale: Callable[[], Array]) -> Tensor:
        return m.build.constant(m.floats(size), *(("int32", Quantization(scale())) if m.quantized else ()))

    inputs, recurrent = gates(lambda _: m.weights((cells, x.shape[-1]))), gates(lambda _: m.weights((cells, units)))
    peeps = gates(lambda _: m.weights((cells,), dtype="int16" if m.quantized else None))
    norms = gates(lambda _: m.weights((cells,), dtype="int16") if m.quantized else m.build.constant(m.floats(cells)))

    def bias_scale(gate: int) -> Any:
        return (
            norms[gate].quantization.scale / 1024
            if normalized
            else x.quantization.scale * inputs[gate].quantization.scale
        )

    biases = gates(lambda gate: bias(cells, lambda: bias_scale(gate)))
    projection: list[Any] = [None, None]
    if units != cells:
        projection[0] = m.weights((units, cells))
        projection[1] = bias(units, lambda: projection[0].quantization.scale * hidden.scale) if m.flag() else None
    weights = [
        *inputs,
        *recurrent,
        *([peeps[0], peeps[1], peeps[3]] if peepholes else [None] * 3),
        *biases,
        *projection,
    ]
    return weights, norms if normalized else [None] * 4


def _lstm_options(m: Maker) -> dict[str, Any]:
    options: dict[str, Any] = {"fused_activation_function": "TANH" if m.quantized else m.pick("TANH", "RELU6")}
    options |= {"cell_clip": m.pick(0.0, 10.0, 0.5), "proj_clip": m.pick(0.0, 0.25)}
    return options | {"asymmetric_quantize_inputs": m.kind == "hybrid" and m.flag()}


def _basic_lstm(m: Maker) -> Any:
    batch, depth, cells = m.shape(3, 3, longest=17)
    weights = m.floats(4 * cells, depth + cells), m.floats(4 * cells)
    x, previous, state = m.data((batch, depth)), m.data((batch, cells)), m.data((batch, cells))
    return m.layer(x, previous, *weights, state, kernel_type="BASIC", fused_activation_function="TANH")


@case("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", (*RECURRENT, "int8"))
def lstm(m: Maker) -> Any:
    options = _lstm_options(m)
    if m.operator == "LSTM":
        if m.kind == "float32" and m.whole(0, 3) == 3:
            return _basic_lstm(m)
        batch = m.whole(1, 3)
        x = m.data((batch, m.whole(1, 6)), -1, 1)
    else:
        options["time_major"] = m.flag()
        x, batch = _sequence(m, options["time_major"])
    cells = m.whole(3, 8)
    units, hidden, normalized = m.pick(cells, 2), Quantization(1 / 128), m.flag()
    weights, norms = _lstm_weights(m, x, cells, units, m.flag(), m.flag(), hidden, normalized)
    if m.operator != "LSTM" and m.kind == "float32" and units == cells and m.whole(0, 3) == 3:
        options["diagonal_recurrent_tensors"] = True
        weights[4:8] = [each and m.weights((cells,)) for each in weights[4:8]]
    if not m.quantized:
        return m.layer(
            x, *weights, m.build.variable((batch, units)), m.build.variable((batch, cells)), *norms, **options
        )
    output = hidden if units == cells else Quantization(1 / 64)
    states = (
        m.build.variable((batch, units), "int8", output),
        m.build.variable((batch, cells), "int16", Quantization(2**-12)),
    )
    inner = [Tensor(f"gate{i}", (0,), "int16", Quantization(2**-12)) for i in range(4)]
    inner.append(Tensor("hidden", (0,), "int8", hidden))
    return m.layer(x, *weights, *states, *norms, quantization=output, intermediates=inner, **options)


@case("BIDIRECTIONAL_SEQUENCE_LSTM", RECURRENT)
def bidirectional_lstm(m: Maker) -> Any:
    time_major, cells, coupled = m.flag(), m.whole(3, 6), m.flag()
    (x, batch), units = _sequence(m, time_major), m.pick(cells, 2)
    ways = [each for _ in "fb" for each in _lstm_weights(m, x, cells, units, coupled, m.flag())[0]]
    states = [m.build.variable((batch, size)) for size in (units, cells) * 2]
    aux = m.data(x.shape, -1, 1) if m.flag() else None
    aux_weights: list[Tensor | None] = [None] * 8
    if aux and m.flag():
        aux_weights = [None if coupled and gate % 4 == 0 else m.weights((cells, x.shape[-1])) for gate in range(8)]
    return m.layer(
        x, *ways, *states, aux, *aux_weights, time_major=time_major, merge_outputs=m.flag(), **_lstm_options(m)
    )


def _rnn_weights(m: Maker, x: Tensor, batch: int, units: int) -> tuple[Any, ...]:
    return m.weights((units, x.shape[-1])), m.weights((units, units)), m.floats(units), m.build.variable((batch, units))


def _rnn_options(m: Maker) -> dict[str, Any]:
    return {"fused_activation_function": m.pick("TANH", "RELU", "NONE"), "asymmetric_quantize_inputs": m.flag()}


@case("RNN", RECURRENT)
def rnn(m: Maker) -> Any:
    x = m.data(m.shape(2, 2))
    return m.layer(x, *_rnn_weights(m, x, x.shape[0], m.whole(1, 6)), **_rnn_options(m))


@case("UNIDIRECTIONAL_SEQUENCE_RNN", RECURRENT)
def sequence_rnn(m: Maker) -> Any:
    time_major = m.flag()
    x, batch = _sequence(m, time_major)
    return m.layer(x, *_rnn_weights(m, x, batch, m.whole(1, 6)), time_major=time_major, **_rnn_options(m))


@case("BIDIRECTIONAL_SEQUENCE_RNN", RECURRENT)
def bidirectional_rnn(m: Maker) -> Any:
    time_major, units = m.flag(), m.whole(1, 6)
    x, batch = _sequence(m, time_major)
    aux = m.data(x.shape) if m.flag() else None
    aux_weights = [m.weights((units, x.shape[-1])) for _ in "fb"] if aux and m.flag() else [None, None]
    ways = *_rnn_weights(m, x, batch, units), *_rnn_weights(m, x, batch, units)
    return m.layer(x, *ways, aux, *aux_weights, time_major=time_major, merge_outputs=m.flag(), **_rnn_options(m))


@case("SVDF", (*RECURRENT, "int8"))
def svdf(m: Maker) -> Any:
    x, (rank, units, length) = m.data(m.shape(2, 2, longest=33), -1, 1), m.shape(3, 3, 4, longest=9)
    features = m.weights((rank * units, x.shape[1]))
    by_time: Any = m.weights((rank * units, length), dtype="int16" if m.quantized else None)
    shape = x.shape[0], rank * units * length
    if not m.quantized:
        activation = m.pick("NONE", "RELU")
        return m.layer(
            x,
            features,
            by_time,
            m.floats(units),
            m.build.variable(shape),
            rank=rank,
            fused_activation_function=activation,
        )
    state = m.build.variable(shape, "int16", Quantization(2**-9))
    bias = m.build.constant(m.floats(units), "int32", Quantization(by_time.quantization.scale * 2**-9))
    return m.layer(
        x,
        features,
        by_time,
        bias,
        state,
        rank=rank,
        quantization=Quantization(1 / 32, -128),
        fused_activation_function="RELU",
    )
