"""LSTM, GRU and RNN. Each time step starts from the runtime's own previous output, where that was observed."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call, Exact, Unknown, ints
from layertap.reference.maths.bounded import Arithmetic, Bounded, Weights
from layertap.reference.maths.dynamic import effect_of_ties, through_8_bits
from layertap.reference.maths.functions import reverse_sequences, sigmoid
from layertap.reference.onnx.conventions import filled, table
from layertap.reference.onnx.quantized import real

Curve = Callable[[Array], Array]
# Each with the defaults of the parameters that it takes from `activation_alpha` and `activation_beta`.
_CURVES: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (sigmoid, ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(0, x), ()),
    "leakyrelu": (lambda x, a: np.where(x >= 0, x, a * x), (0.01,)),
    "thresholdedrelu": (lambda x, a: np.where(x > a, x, 0), (1.0,)),
    "elu": (lambda x, a: np.where(x >= 0, x, a * np.expm1(x)), (1.0,)),
    "affine": (lambda x, a, b: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda x, a, b: a * np.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
}
_DEFAULT_CURVES = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_SETTINGS = (
    "direction",
    "layout",
    "activations",
    "activation_alpha",
    "activation_beta",
    "clip",
    "input_forget",
    "linear_before_reset",
)


def _curves(options: dict[str, Any], default: tuple[str, ...]) -> Iterator[Curve]:
    supplies = [iter(options.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    for name in options.get("activations") or 2 * default:
        if name.lower() not in _CURVES:
            raise Unknown(f"the reference has no recurrent activation {name}")
        curve, defaults = _CURVES[name.lower()]
        values = [next(supply, fallback) for supply, fallback in zip(supplies, defaults, strict=False)]
        yield lambda x, curve=curve, values=values: curve(x, *values)  # type: ignore[misc]


@dataclass
class _Cell:
    """One direction's weights. Those of its gates lie one after the other."""

    kind: str
    maths: Arithmetic
    options: dict[str, Any]
    curves: list[Curve]
    w: Weights
    r: Weights
    #: Those for the input, then those for the previous output.
    biases: Array
    peepholes: list[Array] | None
    #: For a kernel that quantizes its activations: how many rows of the batch share the previous output's scale.
    rows_a_scale: int = 0

    def from_inputs(self, x: Array) -> Bounded:
        """What the inputs of all steps add to every gate."""
        projected = self._quantized(x, self.w) if self.rows_a_scale else self._plain(x, self.w)
        return self.maths.add(projected, Bounded(self.biases[0]))

    def _plain(self, x: Array, weights: Weights) -> Bounded:
        return self.maths.project(Bounded(x), weights)

    def _quantized(self, x: Array, weights: Weights) -> Bounded:
        """With one scale for all of `x`."""
        rounded = through_8_bits(x)
        ties = effect_of_ties(x, rounded, weights.values.T)
        return self._plain(rounded.value, weights).widen(0.0 if ties is None else ties)

    def _from_output(self, h: Array, observed: bool) -> Bounded:
        if not self.rows_a_scale:
            return self.maths.add(self._plain(h, self.r), Bounded(self.biases[1]))
        shares = [self._quantized(rows, self.r) for rows in np.split(h, range(0, len(h), self.rows_a_scale)[1:])]
        projected = Bounded(
            np.concatenate([share.value for share in shares]), np.concatenate([share.error for share in shares])
        )
        if not observed:
            # The kernel's own previous output differs in its last digits, or its scale, and so falls on other levels.
            projected = projected.widen(replace(self.maths, dynamic_range=True).project(Bounded(h), self.r).error)
        return self.maths.add(projected, Bounded(self.biases[1]))

    def step(self, inputs: Bounded, h: Array, c: Bounded, observed: bool) -> tuple[Bounded, Bounded]:
        """The next output and cell."""
        recurrent = self._from_output(h, observed)
        if self.kind == "LSTM":
            return self._lstm(self.maths.add(inputs, recurrent), c)
        if self.kind == "GRU":
            return self._gru(inputs, recurrent, Bounded(h)), c
        return self._activate(self.maths.add(inputs, recurrent), 0), c

    def _gate(self, number: int) -> Any:
        units = self.r.values.shape[1]
        return np.s_[..., number * units : (number + 1) * units]

    def _activate(self, summed: Bounded, curve: int) -> Bounded:
        return self.maths.activate(summed.clip(self.options.get("clip", 0.0)), self.curves[curve])

    def _gru(self, inputs: Bounded, recurrent: Bounded, h: Bounded) -> Bounded:
        maths, last = self.maths, self._gate(2)
        sums = maths.add(inputs, recurrent)
        keep, reset = (self._activate(sums[self._gate(gate)], 0) for gate in (0, 1))
        if self.options.get("linear_before_reset"):
            remembered = maths.multiply(reset, recurrent[last])
        else:
            remembered = maths.add(maths.project(maths.multiply(reset, h), self.r), Bounded(self.biases[1]))[last]
        admit = Bounded(1 - keep.value, keep.error + maths.unit)
        news = maths.multiply(admit, self._activate(maths.add(inputs[last], remembered), 1))
        return maths.accumulate(maths.multiply(keep, h), news)

    def _lstm(self, sums: Bounded, c: Bounded) -> tuple[Bounded, Bounded]:
        maths = self.maths

        def peeping(gate: int, cell: Bounded) -> Bounded:
            summed = sums[self._gate(gate)]
            if self.peepholes is not None:
                summed = maths.add(summed, maths.multiply(cell, Bounded(self.peepholes[gate])))
            return self._activate(summed, 0)

        admit = peeping(0, c)
        forget = (
            Bounded(1 - admit.value, admit.error + maths.unit) if self.options.get("input_forget") else peeping(2, c)
        )
        c = maths.accumulate(maths.multiply(forget, c), maths.multiply(admit, self._activate(sums[self._gate(3)], 1)))
        return maths.multiply(peeping(1, c), maths.activate(c, self.curves[2])), c


@dataclass
class _Run:
    """One direction on its inputs, as [step, batch, features] in the order in which it visits them."""

    cell: _Cell
    x: Array
    lengths: Array
    first_h: Array
    first_c: Array
    #: The runtime's outputs, in the same order.
    seen: Array | None

    def states(self, shake: Callable[[], Any] | None = None) -> Bounded:
        """[output or cell, step, batch, units]. `shake` gives the share of its error that each output passes on."""
        values, errors = np.zeros((2, 2, len(self.x), *self.first_h.shape))
        h, c = self.first_h, Bounded(self.first_c)
        steps = int(self.lengths.max(initial=0))
        inputs = self.cell.from_inputs(self.x[:steps])
        for step in range(steps):
            y, c = self.cell.step(inputs[step], h, c, self.seen is not None)
            live = step < self.lengths
            for slot, state in enumerate((y, c) if self.cell.kind == "LSTM" else (y,)):
                values[slot, step, live], errors[slot, step, live] = state.value[live], state.error[live]
            h = values[0, step] if self.seen is None else np.where(live[:, None], self.seen[step], 0)
            if shake is not None:
                h = h + errors[0, step] * shake()
        return Bounded(values, errors)

    def drift(self, exact: Array) -> Array:
        """With no observed output to start from, errors feed back. Two shaken runs show how far that carries them."""
        noise = np.random.default_rng(0)
        steady = noise.choice([-1.0, 1.0], self.first_h.shape)
        runs = self.states(lambda: steady), self.states(lambda: noise.choice([-1.0, 1.0], steady.shape))
        return np.maximum(*(np.abs(run.value - exact).max(-1, keepdims=True) for run in runs))


def _fitting_states(run: _Run) -> Bounded:
    """ONNX Runtime shares a batch out among its threads, each of which quantizes its own rows. Any share is right."""
    states, batch = run.states(), len(run.lengths)
    if not run.cell.rows_a_scale or run.seen is None:
        return states
    for rows in sorted({-(-batch // threads) for threads in range(2, batch + 1)}, reverse=True):
        if (np.abs(states.value[0] - run.seen) <= states.error[0]).all():
            break
        other = replace(run, cell=replace(run.cell, rows_a_scale=rows)).states()
        if np.abs(other.value[0] - run.seen).sum() < np.abs(states.value[0] - run.seen).sum():
            states = other
    return states


def _unrolled(kind: str, x: Array, w: Array, r: Array, optional: Any, call: Call, quantizes: bool) -> list[Exact]:
    bias, lengths, first_h, first_c, peepholes = filled(optional, 5)
    options = call.layer.options
    batch_first = options.get("layout", 0)
    x = x.swapaxes(0, 1) if batch_first else x
    (times, batch, _), ways, units = x.shape, len(w), r.shape[-1]
    lengths = np.full(batch, times) if lengths is None else lengths
    seen = call.hint(0, (batch, times, ways, units) if batch_first else (times, ways, batch, units))
    seen = seen.transpose(1, 2, 0, 3) if batch_first and seen is not None else seen
    starts = np.zeros((2, ways, batch, units))
    for slot, given in enumerate((first_h, first_c)):
        if given is not None:
            starts[slot] = given.swapaxes(0, 1) if batch_first else given
    maths, curves = Arithmetic(call.evaluator.precision_of(call.input(0)).unit), _curves(options, _DEFAULT_CURVES[kind])

    def in_order(way: int, by_time: Array) -> Array:
        """From the order of time to that of the steps, and back."""
        backwards = way or options.get("direction") == "reverse"
        return reverse_sequences(by_time, ints(lengths), 1, 0) if backwards else by_time

    runs = []
    for way in range(ways):
        cell = _Cell(
            kind,
            maths,
            options,
            [next(curves) for _ in _DEFAULT_CURVES[kind]],
            Weights(w[way]),
            Weights(r[way]),
            np.zeros((2, w.shape[1])) if bias is None else bias[way].reshape(2, -1),
            None if peepholes is None else np.split(peepholes[way], 3),
            batch if quantizes else 0,
        )
        own = None if seen is None else in_order(way, seen[:, way])
        runs.append(_Run(cell, in_order(way, x), lengths, starts[0, way], starts[1, way], own))
    states = [_fitting_states(run) for run in runs]

    def outputs(by_way: list[Array]) -> list[Array]:
        """Every output, the last output and the last cell, laid out as the operator gives them."""
        every = np.stack([in_order(way, both[0]) for way, both in enumerate(by_way)], 1)
        last = np.stack([both[:, lengths - 1, np.arange(batch)] for both in by_way], 1)
        return [np.moveaxis(part, -2, 0) if batch_first else part for part in (every, *last)]

    @functools.cache
    def drifts() -> list[Array]:
        return outputs([run.drift(state.value) for run, state in zip(runs, states, strict=True)])

    def result(slot: int, value: Array, error: Array) -> Exact:
        return Exact(value, (lambda: drifts()[slot] / maths.unit) if seen is None else None, error)

    values, errors = outputs([state.value for state in states]), outputs([state.error for state in states])
    return [result(slot, value, error) for slot, (value, error) in enumerate(zip(values, errors, strict=True))]


@table.kernel("LSTM", "GRU", "RNN", reads=_SETTINGS)
def recurrent(x: Array, w: Array, r: Array, *optional: Any, call: Call) -> list[Exact]:
    return _unrolled(call.layer.operator, x, w, r, optional, call, quantizes=False)


@table.kernel("com.microsoft.DynamicQuantizeLSTM", reads=_SETTINGS)
def dynamic_quantize_lstm(x: Array, w: Array, r: Array, *rest: Any, call: Call) -> list[Exact]:
    """Its weights are transposed. The whole input has one scale, and the previous output a new one at each step.

    A kernel may also leave the data as they are, which is what quantizing them approximates.
    """

    def weights(stored: Array, scale: Array, zero: Array) -> Array:
        return real(stored.swapaxes(1, 2), scale.reshape(len(stored), -1, 1), zero.reshape(len(stored), -1, 1))

    def distance(results: list[Exact]) -> float:
        pairs = ((each.value, call.hint(slot, each.value.shape)) for slot, each in enumerate(results))
        return sum(float(np.abs(value - seen).sum()) for value, seen in pairs if seen is not None)

    real_w, real_r = weights(w, *rest[5:7]), weights(r, *rest[7:9])
    quantized = _unrolled("LSTM", x, real_w, real_r, rest[:5], call, quantizes=True)
    if not distance(quantized):
        return quantized
    return min(quantized, _unrolled("LSTM", x, real_w, real_r, rest[:5], call, quantizes=False), key=distance)
