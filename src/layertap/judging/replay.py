"""Layers with what they started from, so that they can be run again: exactly, or as a healthy kernel might."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from layertap.graph import Array, Layer, Tensor
from layertap.judging.observation import Blur, Values
from layertap.reference import Evaluator, Precision, State


@dataclass
class Replay:
    layers: Sequence[Layer]
    values: Values
    #: The state that each stateful layer saw.
    states: Mapping[Layer, State]
    precision: Precision
    blur: Blur = field(default_factory=dict)

    def run(
        self, noise: "np.random.Generator | None" = None, strength: float = 1.0, count: int | None = None
    ) -> Values:
        """Run the layers, or the first `count` of them."""
        unblurred = {} if noise is None else self._before_printing(noise, strength)
        values: Any = ChainMap(unblurred, self.values)  # type: ignore[arg-type]
        for layer in self.layers[:count]:
            self.evaluator(layer, noise, strength).advance([layer], values)
        return values

    def evaluator(self, layer: Layer, noise: "np.random.Generator | None" = None, strength: float = 1.0) -> Evaluator:
        return Evaluator(dict(self.states.get(layer, {})), self.precision, noise, strength)

    def _before_printing(self, noise: "np.random.Generator", strength: float) -> dict[Tensor, Array]:
        """Values that the runtime may have had, where it printed them with few digits."""
        guesses = {}
        for tensor in (tensor for layer in self.layers for tensor in layer.operands):
            if tensor in self.blur and tensor not in guesses:
                printed, (relative, absolute) = self.values[tensor], self.blur[tensor]
                reach = relative * np.nan_to_num(np.abs(printed)) + absolute
                guesses[tensor] = printed + reach * noise.uniform(-strength, strength, printed.shape)
        return guesses
