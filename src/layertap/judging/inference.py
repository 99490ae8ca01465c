"""One inference while it is being judged: its values so far, and the ways to look back from a layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from layertap.graph import Array, Layer, Tensor, ancestors
from layertap.judging.observation import Blur, Values
from layertap.judging.replay import Replay
from layertap.judging.short_types import SHORT_TYPES
from layertap.reference import FLOAT32, PRECISIONS, Precision, State, Unsupported


@dataclass
class Habits:
    """What is known of how this runtime computes. It grows as layers are judged."""

    #: The short type that the user asked for, and the one that the runtime says that it uses.
    asked: str | None = None
    declared: str | None = None
    #: The arithmetics that its layers have shown.
    shown: set[str] = field(default_factory=set)
    #: For layers whose arithmetic is no short type: how large their error was.
    leeway: dict[Layer, float] = field(default_factory=dict)
    #: For each 8-bit sum that passed: whether it is further off than integer arithmetic can be.
    loose_sums: dict[Layer, bool] = field(default_factory=dict)

    def copy(self) -> "Habits":
        return replace(self, shown=set(self.shown), leeway=dict(self.leeway), loose_sums=dict(self.loose_sums))

    def evident(self) -> frozenset[str]:
        """The arithmetics that layers have shown, also those layers that were within their allowance all the same."""
        loose = sum(self.loose_sums.values())
        is_no_integer_runtime = loose >= max(2, len(self.loose_sums) / 4)
        return frozenset({*self.shown, "float16 sums"} if is_no_integer_runtime else self.shown)

    def short_type(self) -> str | None:
        """The coarsest that it is known to use."""
        known = {self.asked, self.declared, *self.shown}
        return next((name for name in ("bfloat16", "float16 sums", "float16", "tf32") if name in known), None)

    def precision(self) -> Precision:
        return SHORT_TYPES.get(self.short_type() or "", FLOAT32)


@dataclass(frozen=True)
class Inference:
    producers: Mapping[Tensor, Layer]
    order: Mapping[Layer, int]
    habits: Habits
    observed: Values
    blur: Blur
    #: Observed values, and the exact ones that follow from them where a tensor was not observed.
    values: dict[Tensor, Array]
    #: The state that each stateful layer saw.
    states: dict[Layer, State] = field(default_factory=dict)

    def behind(self, layer: Layer, stop: Callable[[Tensor], bool] | None = None) -> list[Layer]:
        """The layers between it and observed tensors, or those that satisfy `stop`, in the order that they run."""
        found = ancestors(layer.operands, self.producers, stop or self.observed.__contains__)
        return sorted(found, key=self.order.__getitem__)

    def replay(self, layers: Sequence[Layer], precision: Precision = FLOAT32) -> Replay:
        return Replay(layers, self.values, self.states, precision, self.blur, self.habits.leeway)

    def unrounded(self, tensor: Tensor) -> Array | None:
        """The tensor's exact value on what its layer was given, or None if no layer here can compute it."""
        layer = self.producers.get(tensor)
        if layer is None or not layer.is_operation:
            return None
        try:
            return self.replay([layer]).last(tensor, {}).value
        except Unsupported:
            return None

    def floats(self, layer: Layer) -> dict[Tensor, Array]:
        """The layer's float operands."""
        found = {tensor: self.values.get(tensor, tensor.data) for tensor in layer.operands if tensor.is_float}
        return {tensor: values for tensor, values in found.items() if values is not None}

    def is_tame(self, layer: Layer) -> bool:
        """False if the layer inherits NaN, infinity or a clamped overflow."""
        return all(
            (np.abs(tensor.real(values)) < PRECISIONS.get(tensor.dtype, FLOAT32).largest).all()
            for tensor, values in self.floats(layer).items()
        )
