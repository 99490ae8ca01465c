"""LSTM, GRU and RNN. Each time step starts from the runtime's own previous output, where that was observed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.graph import Array
from layertap.reference.kernel import Call, Exact, Unknown
from layertap.reference.maths.bounded import Arithmetic, Bounded
from layertap.reference.maths.functions import sigmoid
from layertap.reference.onnx.conventions import filled, table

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
_SETTINGS = ("activations", "activation_alpha", "activation_beta", "clip", "input_forget", "linear_before_reset")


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
    """One direction's weights, split by gate."""

    maths: Arithmetic
    options: dict[str, Any]
    curves: list[Curve]
    w: list[Array]
    r: list[Array]
    #: Those for the input, then those for the previous output.
    biases: list[Array]
    peepholes: list[Array]

    def _recurrent(self, gate: int, h: Bounded) -> Bounded:
        return self.maths.add(self.maths.project(h, self.r[gate]), Bounded(self.biases[len(self.w) + gate]))

    def _gate(self, gate: int, curve: int, x: Bounded, *terms: Bounded) -> Bounded:
        summed = self.maths.add(self.maths.project(x, self.w[gate]), Bounded(self.biases[gate]), *terms)
        return self.maths.activate(summed.clip(self.options.get("clip", 0.0)), self.curves[curve])

    def rnn(self, x: Bounded, h: Bounded, c: Bounded) -> tuple[Bounded, Bounded]:
        return self._gate(0, 0, x, self._recurrent(0, h)), c

    def gru(self, x: Bounded, h: Bounded, c: Bounded) -> tuple[Bounded, Bounded]:
        maths = self.maths
        keep, reset = (self._gate(gate, 0, x, self._recurrent(gate, h)) for gate in (0, 1))
        if self.options.get("linear_before_reset"):
            remembered = maths.multiply(reset, self._recurrent(2, h))
        else:
            remembered = self._recurrent(2, maths.multiply(reset, h))
        news = maths.multiply(Bounded(1 - keep.value, keep.error + maths.unit), self._gate(2, 1, x, remembered))
        return maths.add(news, maths.multiply(keep, h)), c

    def lstm(self, x: Bounded, h: Bounded, c: Bounded) -> tuple[Bounded, Bounded]:
        maths = self.maths

        def peeping(gate: int, cell: Bounded) -> Bounded:
            return self._gate(gate, 0, x, self._recurrent(gate, h), maths.multiply(cell, Bounded(self.peepholes[gate])))

        admit = peeping(0, c)
        forget = (
            Bounded(1 - admit.value, admit.error + maths.unit) if self.options.get("input_forget") else peeping(2, c)
        )
        c = maths.add(maths.multiply(forget, c), maths.multiply(admit, self._gate(3, 1, x, self._recurrent(3, h))))
        return maths.multiply(peeping(1, c), maths.activate(c, self.curves[2])), c


@table.kernel("LSTM", "GRU", "RNN", reads=_SETTINGS)
def recurrent(
    x: Array, w: Array, r: Array, *optional: Any, direction: str = "forward", layout: int = 0, call: Call
) -> list[Exact]:
    bias, lengths, first_h, first_c, peepholes = filled(optional, 5)
    x = x.swapaxes(0, 1) if layout else x
    (times, batch, _), ways, units, kind = x.shape, len(w), r.shape[-1], call.layer.operator
    gates, lengths = w.shape[1] // units, np.full(batch, times) if lengths is None else lengths
    seen = call.hint(0, (batch, times, ways, units) if layout else (times, ways, batch, units))
    seen = seen.transpose(1, 2, 0, 3) if layout and seen is not None else seen
    starts = [
        np.zeros((ways, batch, units)) if each is None else each.swapaxes(0, 1) if layout else each
        for each in (first_h, first_c)
    ]
    maths, curves = (
        Arithmetic(call.evaluator.precision_of(call.input(0)).unit),
        _curves(call.layer.options, _DEFAULT_CURVES[kind]),
    )
    # Values and errors of every output, of the last output, and of the last cell.
    outputs, last = np.zeros((2, times, ways, batch, units)), np.zeros((2, 2, ways, batch, units))
    for way in range(ways):
        cell = _Cell(
            maths,
            call.layer.options,
            [next(curves) for _ in _DEFAULT_CURVES[kind]],
            np.split(w[way], gates),
            np.split(r[way], gates),
            np.split(np.zeros(2 * gates * units) if bias is None else bias[way], 2 * gates),
            np.split(np.zeros(3 * units) if peepholes is None else peepholes[way], 3),
        )
        h, c = Bounded(starts[0][way]), Bounded(starts[1][way], np.zeros((batch, units)))
        for count, time in enumerate(range(times)[:: -1 if way or direction == "reverse" else 1], 1):
            live = (time < lengths)[:, None]
            y, new_c = getattr(cell, kind.lower())(Bounded(x[time]), h, c)
            # With no output to start from, the errors of the steps so far add up.
            growth = count if seen is None else 1
            outputs[:, time, way] = np.where(live, [y.value, y.error * growth], 0)
            last[:, :, way] = np.where(
                live, np.array([outputs[:, time, way], [new_c.value, new_c.error * growth]]), last[:, :, way]
            )
            h = Bounded(np.where(live, y.value if seen is None else seen[time, way], h.value))
            c = Bounded(np.where(live, new_c.value, c.value), np.where(live, new_c.error, c.error))
    results = [np.moveaxis(each, -2, 1) if layout else each for each in (outputs, *last)]
    return [Exact(value, extra=error) for value, error in results]
