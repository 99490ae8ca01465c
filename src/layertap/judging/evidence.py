"""What a layer or region was given and what it gave, kept so that it can be looked at again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from layertap.graph import Array, Layer, Tensor
from layertap.judging.replay import Replay
from layertap.reference import Expected


@dataclass
class Evidence:
    #: Ends in the layer that computes `tensor`.
    replay: Replay
    tensor: Tensor
    #: All that was observed in that inference, in the order computed, and the tensor's value in the one before.
    observed: Mapping[Tensor, Array]
    earlier: Array | None
    sample: int
    #: What the judge allowed, where that is not simply the layer's own allowance.
    allowance: Any = None

    @property
    def layer(self) -> Layer:
        return self.replay.layers[-1]

    def expected(self, values: Mapping[Tensor, Array] | None = None) -> Expected:
        """The last layer's exact result, on `values` or else on what the layers before it should give."""
        values = self.replay.run(count=len(self.replay.layers) - 1) if values is None else values
        results = self.replay.evaluator(self.layer).expect(self.layer, values, self.observed)
        return next(each for each in results if each.tensor is self.tensor)
