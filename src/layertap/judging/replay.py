"""Layers with what they started from, so that they can be run again: exactly, or as a healthy kernel might."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layertap.graph import Array, Layer, Tensor
from layertap.judging.observation import Blur, Values
from layertap.reference import Evaluator, Expected, Precision, State


@dataclass
class Replay:
    layers: Sequence[Layer]
    values: Values
    #: The state that each stateful layer saw.
    states: Mapping[Layer, State]
    precision: Precision
    blur: Blur = field(default_factory=dict)
    #: How far beyond its allowance each layer was seen to be, by an arithmetic of its own.
    leeway: Mapping[Layer, float] = field(default_factory=dict)

    def run(
        self, noise: "np.random.Generator | None" = None, strength: float = 1.0, count: int | None = None
    ) -> Values:
        """Run the layers, or the first `count` of them."""
        unblurred = {} if noise is None else self._before_printing(noise, strength)
        values: Any = ChainMap(unblurred, self.values)  # type: ignore[arg-type]
        for layer in self.layers[:count]:
            self.evaluator(layer, noise, strength).advance([layer], values)
            if noise is not None and layer in self.leeway and layer.outputs[0].is_float:
                result = values[layer.outputs[0]]
                values[layer.outputs[0]] = result + self.leeway[layer] * noise.uniform(-1, 1, result.shape) * strength
        return values

    def last(
        self,
        tensor: Tensor,
        observed: Values,
        unrounded: Collection[Tensor] = (),
        operands: Callable[[Layer, Values], Values] = lambda layer, values: {},
    ) -> Expected:
        """What the last layer should give for `tensor`, after an exact run of the others.

        The `unrounded` tensors keep all their digits. `operands` gives those that a layer is to read instead.
        """
        values: Any = ChainMap({}, self.values)  # type: ignore[arg-type]
        for layer in self.layers:
            given = ChainMap(dict(operands(layer, values)), values)
            results = self.evaluator(layer).expect(layer, given, observed if layer is self.layers[-1] else None)
            for result in results:
                values[result.tensor] = result.value if result.tensor in unrounded else result.stored
        return next(result for result in results if result.tensor is tensor)

    def evaluator(self, layer: Layer, noise: "np.random.Generator | None" = None, strength: float = 1.0) -> Evaluator:
        # A runtime that keeps its sums in float16 does so for its quantized layers too.
        quantized_too = self.precision.sums == "short"
        return Evaluator(dict(self.states.get(layer, {})), self.precision, noise, strength, quantized_too)

    def _before_printing(self, noise: "np.random.Generator", strength: float) -> dict[Tensor, Array]:
        """Values that the runtime may have had, where it printed them with few digits."""
        guesses = {}
        for tensor in (tensor for layer in self.layers for tensor in layer.operands):
            if tensor in self.blur and tensor not in guesses:
                printed = self.values[tensor] if tensor.data is None else tensor.data
                relative, absolute = self.blur[tensor]
                reach = relative * np.nan_to_num(np.abs(printed)) + absolute
                guesses[tensor] = printed + reach * noise.uniform(-strength, strength, printed.shape)
        return guesses
