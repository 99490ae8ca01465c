"""LSTMs, RNNs and SVDF. Each time step starts from the runtime's own previous output, so errors don't pile up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.graph import Array, Tensor, limits
from layertap.reference.allowance import GATE_LIMIT, GATE_STEP, STEPS
from layertap.reference.kernel import Call, Exact
from layertap.reference.maths.bounded import Arithmetic, Bounded
from layertap.reference.maths.functions import sigmoid
from layertap.reference.tflite.conventions import activation, table

Optional = Array | None
#: One time step: its index and the previous output, to the next output.
Step = Callable[[int, Bounded], Bounded]
# Integer layer normalization keeps 10 fractional bits.
_NORM_STEP = 2.0**-10


def _arithmetic(call: Call, weights: int) -> Arithmetic:
    integer = call.input(0).quantization is not None
    unit = 0.0 if integer else call.evaluator.precision.unit
    return Arithmetic(unit, not integer and call.input(weights).quantization is not None, integer)


def _recall(call: Call, slot: int, shape: tuple[int, ...]) -> Bounded:
    return call.evaluator.state.get(call.input(slot)) or Bounded(np.zeros(shape))


def _held(x: Bounded, tensor: Tensor | None, steps: float = STEPS) -> Bounded:
    """A value after a kernel has kept it in `tensor`, which saturates and rounds it if it is quantized."""
    if tensor is None or tensor.quantization is None:
        return x
    scale, zero = tensor.quantization.spread(())
    low, high = ((end - zero) * scale for end in limits(tensor.dtype))
    return x.through(lambda values: np.clip(values, low, high)).widen(steps * scale)


def _unroll(step: Step, times: Sequence[int], call: Call, slot: int, shape: tuple[int, int], seen: Optional) -> Bounded:
    """The outputs of every step as [time, batch, units]. The last one stays in the variable at `slot`."""
    output, noise = call.layer.outputs[0], call.evaluator.noise
    values, errors = np.zeros((2, len(times), *shape))
    previous = _recall(call, slot, shape)
    for time in times:
        result = step(time, previous)
        values[time], errors[time] = result.value, result.error
        carried = values[time] if noise is None else values[time] + errors[time] * noise.uniform(-1, 1, shape)
        previous = Bounded(output.real(output.stored(carried)) if seen is None else seen[time])
    call.evaluator.state[call.input(slot)] = previous
    return Bounded(values, errors)


def _by_time(x: Any, time_major: bool) -> Any:
    """To [time, batch, features] and back."""
    return x if x is None or time_major else x.swapaxes(0, 1)


def _result(parts: Sequence[Bounded], time_major: bool) -> Exact:
    value, error = (np.concatenate(each, -1) for each in zip(*((p.value, p.error) for p in parts), strict=True))
    return Exact(_by_time(value, time_major), extra=_by_time(error, time_major))


def _seen(call: Call, slot: int, x: Array, units: int, time_major: bool) -> Optional:
    """The runtime's output by time, for an input `x` that is already by time."""
    return _by_time(call.hint(slot, (*_by_time(x, time_major).shape[:2], units)), time_major)


@dataclass
class _Lstm:
    """One direction of an LSTM. `weights` is TFLite's list of 17: by gate (input, forget, cell, output), those for the
    input, those for the previous output, three peepholes and the biases; then the projection and its bias."""

    call: Call
    weights: Sequence[Any]
    state_slot: int
    norms: Sequence[Optional] = (None,) * 4
    auxiliary: Sequence[Optional] = (None,) * 4

    def run(self, x: Array, seen: Optional, backwards: bool = False, aux: Optional = None) -> Bounded:
        call, options = self.call, self.call.layer.options
        self.maths = _arithmetic(call, 2)
        self.curve = activation(options["fused_activation_function"])
        self.cell = _recall(call, self.state_slot + 1, (x.shape[1], len(self.weights[3])))
        times = range(len(x))[:: -1 if backwards else 1]

        def step(time: int, previous: Bounded) -> Bounded:
            return self._step(Bounded(x[time]), previous, None if aux is None else Bounded(aux[time]))

        result = _unroll(step, times, call, self.state_slot, (x.shape[1], self.units), seen)
        call.evaluator.state[call.input(self.state_slot + 1)] = self.cell
        return result

    @property
    def units(self) -> int:
        return len(self.weights[3] if self.weights[15] is None else self.weights[15])

    def _step(self, x: Bounded, previous: Bounded, aux: Bounded | None) -> Bounded:
        maths, options, cell_tensor = self.maths, self.call.layer.options, self.call.input(self.state_slot + 1)
        forget = maths.activate(self._gate(1, x, previous, aux), sigmoid)
        if self.weights[0] is None:
            admit = Bounded(1 - forget.value, forget.error + maths.unit)
        else:
            admit = maths.activate(self._gate(0, x, previous, aux), sigmoid)
        news = maths.activate(self._gate(2, x, previous, aux), self.curve)
        cell = maths.accumulate(maths.multiply(forget, self.cell), maths.multiply(admit, news))
        self.cell = _held(cell, cell_tensor).clip(options["cell_clip"])
        show = maths.activate(self._gate(3, x, previous, aux), sigmoid)
        y = maths.multiply(show, maths.activate(self.cell, self.curve))
        if self.weights[15] is None:
            return y
        inner = self.call.layer.intermediates
        y = maths.project(_held(y, inner[4] if len(inner) > 4 else None), self.weights[15])
        return (y if self.weights[16] is None else maths.add(y, Bounded(self.weights[16]))).clip(options["proj_clip"])

    def _gate(self, gate: int, x: Bounded, previous: Bounded, aux: Bounded | None) -> Bounded:
        maths, norm, recurrent = self.maths, self.norms[gate], self.weights[4 + gate]
        bias, extra = Bounded(self.weights[11 + gate]), self.auxiliary[gate]
        first = maths.project(x, self.weights[gate])
        terms = [
            first if norm is not None else maths.add(first, bias),
            maths.project(previous, recurrent) if recurrent.ndim == 2 else maths.multiply(previous, Bounded(recurrent)),
        ]
        if aux is not None and extra is not None:
            terms.append(maths.project(aux, extra))
        if gate != 2 and (peephole := self.weights[8 + min(gate, 2)]) is not None:
            terms.append(maths.multiply(self.cell, Bounded(peephole)))
        total = self._integer_sum(terms, gate) if maths.integer else maths.add(*terms)
        if norm is None:
            return total
        normal = maths.normalize(total).widen(2 * _NORM_STEP * maths.integer)
        return maths.add(maths.multiply(normal, Bounded(norm)), bias).widen(2 * GATE_STEP * maths.integer)

    def _integer_sum(self, terms: list[Bounded], gate: int) -> Bounded:
        """Each term is rescaled to 16 bits, and the running sum may saturate after any of them."""
        scales = self.call.layer.intermediates
        inner = scales[gate].quantization if scales and self.norms[gate] is not None else None
        step = float(inner.scale[0]) if inner else GATE_STEP
        limit = step * GATE_LIMIT / GATE_STEP
        exact = self.maths.add(*terms).clip(limit)
        running = apart = np.zeros(())
        for term in terms:
            running = np.clip(running + term.value, -limit, limit)
            apart = np.clip(apart + np.clip(term.value, -limit, limit), -limit, limit)
        # Kernels saturate in either way, so take the middle of the two.
        return Bounded((running + apart) / 2, exact.error + np.abs(running - apart) / 2 + STEPS * step * len(terms))


@table.kernel("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(
    x: Array,
    *rest: Optional,
    time_major: bool,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    diagonal_recurrent_tensors: bool,
    call: Call,
) -> Exact:
    lstm, x = _Lstm(call, rest[:17], 18, rest[19:23] or (None,) * 4), _by_time(x, time_major)
    return _result([lstm.run(x, _seen(call, 0, x, lstm.units, time_major))], time_major)


@table.kernel("LSTM")
def lstm_cell(
    x: Array,
    *rest: Any,
    kernel_type: str,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    call: Call,
) -> list[Exact]:
    if kernel_type == "BASIC":
        return _basic_lstm(x, rest[0], rest[1], rest[2], rest[3], call)
    lstm, steps = _Lstm(call, rest[:17], 18, rest[19:23] or (None,) * 4), x.reshape(-1, *x.shape[-2:])
    y, shape = lstm.run(steps, _seen(call, 0, steps, lstm.units, True)), (*x.shape[:-1], lstm.units)
    return [Exact(y.value.reshape(shape), extra=y.error.reshape(shape))]


def _basic_lstm(x: Array, previous: Array, weights: Array, bias: Array, cell: Array, call: Call) -> list[Exact]:
    maths, joined = _arithmetic(call, 2), np.concatenate([x, previous], -1)
    sums = _held(maths.add(maths.project(Bounded(joined), weights), Bounded(bias)), call.layer.outputs[3])
    admit, news, forget, show = map(Bounded, np.split(sums.value, 4, -1), np.split(sums.error, 4, -1))
    kept = maths.multiply(maths.activate(forget, sigmoid), Bounded(cell))
    state = maths.add(kept, maths.multiply(maths.activate(admit, sigmoid), maths.activate(news, np.tanh)))
    state = _held(state, call.layer.outputs[1])
    y = maths.multiply(maths.activate(show, sigmoid), maths.activate(state, np.tanh))
    return [Exact(each.value, extra=each.error) for each in (y, state, Bounded(joined), sums)]


def _both_ways(
    run: Callable[[bool, Array, Optional, Optional], Bounded],
    x: Array,
    aux: Optional,
    aux_has_weights: bool,
    units: Sequence[int],
    call: Call,
) -> list[Exact]:
    time_major = call.layer.options["time_major"]
    x, aux = _by_time(x, time_major), _by_time(aux if aux is not None and aux.size else None, time_major)
    seen = [_seen(call, slot, x, size, time_major) for slot, size in enumerate(units)]
    merged = call.layer.options["merge_outputs"]
    if merged:
        both = _seen(call, 0, x, sum(units), time_major)
        seen = [None, None] if both is None else list(np.split(both, [units[0]], -1))
    # In a stack of layers, an auxiliary input with no weights of its own is the backward direction's input.
    backward_input = x if aux is None or aux_has_weights else aux
    aux = aux if aux_has_weights else None
    parts = [run(False, x, seen[0], aux), run(True, backward_input, seen[1], aux)]
    return [_result(parts, time_major)] if merged else [_result([part], time_major) for part in parts]


@table.kernel("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    x: Array,
    *rest: Optional,
    time_major: bool,
    merge_outputs: bool,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    call: Call,
) -> list[Exact]:
    ways = _Lstm(call, rest[:17], 35, auxiliary=rest[39:43]), _Lstm(call, rest[17:34], 37, auxiliary=rest[43:47])

    def run(backwards: bool, x: Array, seen: Optional, aux: Optional) -> Bounded:
        return ways[backwards].run(x, seen, backwards, aux)

    return _both_ways(run, x, rest[38], rest[40] is not None, [way.units for way in ways], call)


def _rnn(
    x: Array, weights: Sequence[Any], call: Call, slot: int, seen: Optional, backwards: bool = False, aux: Any = None
) -> Bounded:
    """`weights` are those for the input and the previous output, the bias, and those for `aux`."""
    maths, curve = _arithmetic(call, 1), activation(call.layer.options["fused_activation_function"])

    def step(time: int, previous: Bounded) -> Bounded:
        terms = [maths.project(Bounded(x[time]), weights[0]), maths.project(previous, weights[1]), Bounded(weights[2])]
        if aux is not None:
            terms.append(maths.project(Bounded(aux[time]), weights[3]))
        return maths.activate(maths.add(*terms), curve)

    return _unroll(step, range(len(x))[:: -1 if backwards else 1], call, slot, (x.shape[1], len(weights[0])), seen)


@table.kernel("RNN")
def rnn_cell(x: Array, *weights: Any, fused_activation_function: str, call: Call) -> Exact:
    y = _rnn(x[None], weights, call, 4, _seen(call, 0, x[None], len(weights[0]), True))
    return Exact(y.value[0], extra=y.error[0])


@table.kernel("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(x: Array, *weights: Any, time_major: bool, fused_activation_function: str, call: Call) -> Exact:
    x = _by_time(x, time_major)
    return _result([_rnn(x, weights, call, 4, _seen(call, 0, x, len(weights[0]), time_major))], time_major)


@table.kernel("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    x: Array, *rest: Any, time_major: bool, merge_outputs: bool, fused_activation_function: str, call: Call
) -> list[Exact]:
    def run(backwards: bool, x: Array, seen: Optional, aux: Optional) -> Bounded:
        first = 4 * backwards
        return _rnn(x, (*rest[first : first + 3], rest[9 + backwards]), call, first + 4, seen, backwards, aux)

    return _both_ways(run, x, rest[8], rest[9] is not None, [len(rest[0]), len(rest[4])], call)


@table.kernel("SVDF")
def svdf(x: Array, features: Array, by_time: Array, bias: Optional, _: None, *, rank: int, call: Call) -> Exact:
    """Each filter weighs a sliding memory of one feature; `rank` filters add up to a unit."""
    maths, (filters, length) = _arithmetic(call, 1), by_time.shape
    newest = _held(maths.project(Bounded(x), features), call.input(4))
    old = _recall(call, 4, (len(x), filters, length))
    shifted = (
        np.concatenate([np.broadcast_to(past, old.value.shape)[..., 1:], now[..., None]], -1)
        for past, now in ((old.value, newest.value), (old.error, newest.error))
    )
    memory = call.evaluator.state[call.input(4)] = Bounded(*shifted)
    weighed = maths.multiply(memory, Bounded(by_time))
    flat = Bounded(*(each.reshape(len(x), -1, rank * length) for each in (weighed.value, weighed.error)))
    y = Arithmetic(maths.unit).project(flat, np.ones((1, rank * length)))
    y = maths.add(Bounded(y.value[..., 0], y.error[..., 0]), Bounded(np.zeros(()) if bias is None else bias))
    return Exact(y.value, extra=y.error)
