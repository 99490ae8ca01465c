"""Recurrent layers, control flow and variables."""

import numpy as np
from flatbuffers import flexbuffers

import layertap as lt

from generated.maker import case

RECURRENT = ("float32", "hybrid")


def _sequence(m, time_major):
    batch, times, depth = m.whole(1, 3), m.whole(1, 5), m.whole(1, 6)
    return m.data((times, batch, depth) if time_major else (batch, times, depth), -1, 1), batch


def _lstm_weights(m, x, cells, units, coupled, peepholes, hidden=None, normalized=False):
    def gates(make):
        return [None if coupled else make(0), make(1), make(2), make(3)]

    def bias(size, scale):
        return m.build.constant(m.floats(size), *(("int32", lt.Quantization(scale())) if m.quantized else ()))

    inputs, recurrent = gates(lambda _: m.weights((cells, x.shape[-1]))), gates(lambda _: m.weights((cells, units)))
    peeps = gates(lambda _: m.weights((cells,), dtype="int16" if m.quantized else None))
    norms = gates(lambda _: m.weights((cells,), dtype="int16") if m.quantized else m.build.constant(m.floats(cells)))

    def bias_scale(gate):
        return (
            norms[gate].quantization.scale / 1024
            if normalized
            else x.quantization.scale * inputs[gate].quantization.scale
        )

    biases = gates(lambda gate: bias(cells, lambda: bias_scale(gate)))
    projection = [None, None]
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


def _lstm_options(m):
    options = {"fused_activation_function": "TANH" if m.quantized else m.pick("TANH", "RELU6")}
    options |= {"cell_clip": m.pick(0.0, 10.0, 0.5), "proj_clip": m.pick(0.0, 0.25)}
    return options | {"asymmetric_quantize_inputs": m.kind == "hybrid" and m.flag()}


def _basic_lstm(m):
    batch, depth, cells = m.shape(3, 3)
    weights = m.floats(4 * cells, depth + cells), m.floats(4 * cells)
    x, previous, state = m.data((batch, depth)), m.data((batch, cells)), m.data((batch, cells))
    return m.layer(x, previous, *weights, state, kernel_type="BASIC", fused_activation_function="TANH")


@case("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", (*RECURRENT, "int8"))
def lstm(m):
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
    units, hidden, normalized = m.pick(cells, 2), lt.Quantization(1 / 128), m.flag()
    weights, norms = _lstm_weights(m, x, cells, units, m.flag(), m.flag(), hidden, normalized)
    if m.operator != "LSTM" and m.kind == "float32" and units == cells and m.whole(0, 3) == 3:
        options["diagonal_recurrent_tensors"] = True
        weights[4:8] = [each and m.weights((cells,)) for each in weights[4:8]]
    if not m.quantized:
        return m.layer(
            x, *weights, m.build.variable((batch, units)), m.build.variable((batch, cells)), *norms, **options
        )
    output = hidden if units == cells else lt.Quantization(1 / 64)
    states = (
        m.build.variable((batch, units), "int8", output),
        m.build.variable((batch, cells), "int16", lt.Quantization(2**-12)),
    )
    inner = [lt.Tensor(f"gate{i}", (0,), "int16", lt.Quantization(2**-12)) for i in range(4)]
    inner.append(lt.Tensor("hidden", (0,), "int8", hidden))
    return m.layer(x, *weights, *states, *norms, quantization=output, intermediates=inner, **options)


@case("BIDIRECTIONAL_SEQUENCE_LSTM", RECURRENT)
def bidirectional_lstm(m):
    time_major, cells, coupled = m.flag(), m.whole(3, 6), m.flag()
    (x, batch), units = _sequence(m, time_major), m.pick(cells, 2)
    ways = [each for _ in "fb" for each in _lstm_weights(m, x, cells, units, coupled, m.flag())[0]]
    states = [m.build.variable((batch, size)) for size in (units, cells) * 2]
    aux, aux_weights = m.data(x.shape, -1, 1) if m.flag() else None, [None] * 8
    if aux and m.flag():
        aux_weights = [None if coupled and gate % 4 == 0 else m.weights((cells, x.shape[-1])) for gate in range(8)]
    return m.layer(
        x, *ways, *states, aux, *aux_weights, time_major=time_major, merge_outputs=m.flag(), **_lstm_options(m)
    )


def _rnn_weights(m, x, batch, units):
    return m.weights((units, x.shape[-1])), m.weights((units, units)), m.floats(units), m.build.variable((batch, units))


def _rnn_options(m):
    return {"fused_activation_function": m.pick("TANH", "RELU", "NONE"), "asymmetric_quantize_inputs": m.flag()}


@case("RNN", RECURRENT)
def rnn(m):
    x = m.data(m.shape(2, 2))
    return m.layer(x, *_rnn_weights(m, x, x.shape[0], m.whole(1, 6)), **_rnn_options(m))


@case("UNIDIRECTIONAL_SEQUENCE_RNN", RECURRENT)
def sequence_rnn(m):
    time_major = m.flag()
    x, batch = _sequence(m, time_major)
    return m.layer(x, *_rnn_weights(m, x, batch, m.whole(1, 6)), time_major=time_major, **_rnn_options(m))


@case("BIDIRECTIONAL_SEQUENCE_RNN", RECURRENT)
def bidirectional_rnn(m):
    time_major, units = m.flag(), m.whole(1, 6)
    x, batch = _sequence(m, time_major)
    aux = m.data(x.shape) if m.flag() else None
    aux_weights = [m.weights((units, x.shape[-1])) for _ in "fb"] if aux and m.flag() else [None, None]
    ways = *_rnn_weights(m, x, batch, units), *_rnn_weights(m, x, batch, units)
    return m.layer(x, *ways, aux, *aux_weights, time_major=time_major, merge_outputs=m.flag(), **_rnn_options(m))


@case("SVDF", (*RECURRENT, "int8"))
def svdf(m):
    x, (rank, units, length) = m.data(m.shape(2, 2), -1, 1), m.shape(3, 3, 4)
    features = m.weights((rank * units, x.shape[1]))
    by_time = m.weights((rank * units, length), dtype="int16" if m.quantized else None)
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
    state = m.build.variable(shape, "int16", lt.Quantization(2**-9))
    bias = m.build.constant(m.floats(units), "int32", lt.Quantization(by_time.quantization.scale * 2**-9))
    return m.layer(
        x,
        features,
        by_time,
        bias,
        state,
        rank=rank,
        quantization=lt.Quantization(1 / 32, -128),
        fused_activation_function="RELU",
    )


def body(shapes, compute):
    """A subgraph from a function of its inputs, each given as (shape, type)."""
    build = lt.Builder("body")
    results = compute(build, *(build.input(f"a{i}", shape, dtype) for i, (shape, dtype) in enumerate(shapes)))
    for result in results:
        build.output(result)
    return build.graph()


def _one_layer(m, shape):
    operator = m.pick("TANH", "SQUARE", "LOGISTIC")
    return body([(shape, "float32")], lambda build, x: [build.layer(operator, x)])


@case("IF")
def if_(m):
    x = m.data(m.shape())
    branches = {"then_subgraph_index": _one_layer(m, x.shape), "else_subgraph_index": _one_layer(m, x.shape)}
    return m.layer(m.feed(np.array([m.flag()])), x, **branches)


@case("STABLEHLO_COMPOSITE")
def composite(m):
    x = m.data(m.shape())
    return m.layer(
        x, decomposition_subgraph_index=_one_layer(m, x.shape), composite_attributes=bytes(flexbuffers.Dumps({}))
    )


@case("STABLEHLO_CASE")
def case_(m):
    x = m.data(m.shape())
    return m.layer(
        m.feed(np.int32(m.whole(-1, 3))), x, branch_subgraph_indices=[_one_layer(m, x.shape) for _ in range(3)]
    )


@case("WHILE")
def while_(m):
    x, count = m.data(m.shape()), m.whole(0, 6)
    carried = [((), "int32"), (x.shape, "float32")]
    go_on = body(carried, lambda build, i, _: [build.layer("LESS", i, count)])
    step = body(
        carried, lambda build, i, x: [build.layer("ADD", i, 1), build.layer("TANH", build.layer("MUL", x, 1.5))]
    )
    return m.layer(m.feed(np.int32(0)), x, cond_subgraph_index=go_on, body_subgraph_index=step)


@case("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE")
def running_sum(m):
    x = m.data(m.shape())

    def initialize(build):
        build.layer("ASSIGN_VARIABLE", build.layer("VAR_HANDLE", shared_name="sum"), m.floats(*x.shape))
        return []

    m.build.layer("CALL_ONCE", init_subgraph_index=body([], initialize))
    handle = m.build.layer("VAR_HANDLE", shared_name="sum")
    total = m.build.layer("ADD", m.build.layer("READ_VARIABLE", handle), x)
    m.build.layer("ASSIGN_VARIABLE", handle, total)
    return total
