"""One layer, ready to be computed again with something changed."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.causes.preview import Preview
from layertap.dialects.onnx_qdq import DEQUANTIZE, group_of
from layertap.dialects.quantized import plain
from layertap.graph import Array, Layer, Tensor, ancestors
from layertap.judging.regions import Replay
from layertap.reference import Exact, Expected, Unsupported, sizes
from layertap.reference.tables import table

#: Each mistake in words that follow the layer's name, with the result that it gives; None if it can't be made here.
Mistakes = Iterator[tuple[str, Exact | None]]
ACTIVATION = "fused_activation_function"


class Trial:
    """`operands` and `real` are in the order of the float operator, also for ONNX's quantized operators."""

    def __init__(
        self, replay: Replay, layer: Layer, output: Tensor, values: Mapping[Tensor, Array], seen: Mapping[Tensor, Array]
    ) -> None:
        self._replay, self._values, self._seen = replay, values, seen
        self.output, self.observed = output, seen.get(output)
        self.layer, self.operands = _as_float(layer)
        self.stored = [values.get(tensor, tensor.data) if tensor else None for tensor in self.layer.inputs]
        self.real = replay.evaluator(layer).operands(self.layer, values)
        if self.layer is not layer:
            pairs = zip(self.operands, self.stored, strict=True)
            self.real = [None if tensor is None or each is None else tensor.real(each) for tensor, each in pairs]
        producers = {tensor: each for each in replay.layers for tensor in each.outputs}
        self._fixed = {
            tensor
            for tensor, own in zip(self.operands, self.layer.inputs, strict=True)
            if own and (own.constant or (own in producers and _folds(own, producers)))
        }
        if (expected := self._expected(self.layer, self.real, seen)) is None:
            raise Unsupported("it can't be computed again")
        self.exact = expected.exact
        self._latest = self.exact, self.layer, self.real
        self._inner: Exact | None = None
        #: With one, `run` gives None for a mistake that it rules out.
        self.preview: Preview | None = None

    def run(self, real: Mapping[int, Array | None] | None = None, **changes: Any) -> Exact | None:
        """A mistake's result, with other operands in the slots of `real` and these fields of the layer changed."""
        layer, operands = self.layer.copy(**changes), self._operands(real or {})
        if self.preview and self.preview.rules_out(layer, operands, self._expected):
            return None
        return self.compute(real, **changes)

    def compute(self, real: Mapping[int, Array | None] | None = None, **changes: Any) -> Exact | None:
        """As `run`, for a result that is only a step on the way to a mistake's."""
        layer, operands = self.layer.copy(**changes), self._operands(real or {})
        # Under another option, a resize may ask for any size.
        with sizes.in_step_with(each for each in (*self.real, self.exact.value) if isinstance(each, np.ndarray)):
            expected = self._expected(layer, operands, self._seen)
        if expected is None:
            return None
        self._latest = expected.exact, layer, operands
        return expected.exact

    def _expected(
        self, layer: Layer, operands: list[Array | None], seen: Mapping[Tensor, Array] | None = None
    ) -> Expected | None:
        try:
            results = self._replay.evaluator(self.layer).expect(layer, self._values, seen, operands)
        except Unsupported:
            return None
        return next((each for each in results if each.tensor is self.output), None)

    def _operands(self, others: Mapping[int, Array | None]) -> list[Array | None]:
        own = self.real + [None] * (max(others, default=0) + 1 - len(self.real)) if others else self.real
        return [others.get(slot, each) for slot, each in enumerate(own)]

    def after(self, exact: Exact) -> "Trial | None":
        """The layer with the mistake in it that just gave `exact`, ready for a second. None if that can't be had."""
        latest, layer, operands = self._latest
        if latest is not exact or len(operands) != len(self.real):
            return None
        other = copy.copy(self)
        other.layer, other.real, other.exact, other._inner = layer, operands, exact, None
        return other

    def with_options(self, **options: Any) -> Exact | None:
        return self.run(options=self.layer.options | options)

    def changed(self, change: Callable[[Array], Array]) -> Exact:
        """The exact result, changed afterwards."""
        return self.giving(change(np.asarray(self.exact.value)))

    def giving(self, real: Array) -> Exact:
        same = real.shape == np.shape(self.exact.value)
        return replace(self.exact, value=real) if same else Exact(real)

    def unactivated(self) -> Exact | None:
        """The exact result without the fused activation."""
        if self.layer.options.get(ACTIVATION, "NONE") == "NONE":
            return self.exact
        self._inner = self._inner or self.compute(options=self.layer.options | {ACTIVATION: "NONE"})
        return self._inner

    def before_activation(self, change: Callable[[Array], Array]) -> Exact | None:
        """The result changed, and then put through the fused activation."""
        name = self.layer.options.get(ACTIVATION, "NONE")
        if name == "NONE":
            return self.changed(change)
        from layertap.reference.tflite.conventions import activation

        inner = self.unactivated()
        return inner and replace(inner, value=activation(name)(change(inner.value)))

    def numbers(self) -> Iterator[tuple[int, Tensor, Array]]:
        """The operands that hold real values, as against settings such as axes."""
        for slot, (tensor, real) in enumerate(zip(self.operands, self.real, strict=True)):
            if tensor and real is not None and real.size and (real.dtype.kind == "f" or not self.is_fixed(tensor)):
                yield slot, tensor, real

    def is_fixed(self, tensor: Tensor) -> bool:
        return tensor in self._fixed


def _folds(tensor: Tensor, producers: Mapping[Tensor, Layer]) -> bool:
    layers = ancestors([tensor], producers, lambda _: False)
    return all(each.constant or each in producers for layer in layers for each in layer.operands)


def _as_float(layer: Layer) -> tuple[Layer, list[Tensor | None]]:
    (operator, operands), inputs = plain(layer, copies=True), plain(layer)[1]
    if group_of(layer):
        return layer, operands
    known = all(each.quantization for each in operands if each)
    if layer.operator in DEQUANTIZE and known:
        return layer.copy(operator="Identity", inputs=inputs, options={}), operands
    if operator != layer.operator and known and layer.outputs[0].quantization:
        dropped = ("channels_last", "opset")
        options = {key: each for key, each in layer.options.items() if key not in dropped}
        other = layer.copy(operator=operator, inputs=inputs, options=options, version=layer.options.get("opset", 13))
        if table(layer.format).find(other) and not layer.options.get("channels_last"):
            return other, operands
    return layer, list(layer.inputs)


def real_of_steps(tensor: Tensor, steps: Any) -> Array:
    """The real values that a tensor would store as `steps`."""
    return np.asarray(tensor.real(np.asarray(steps, np.float64)))
