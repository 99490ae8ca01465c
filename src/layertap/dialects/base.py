"""The questions that every format must answer about its layers."""

from collections.abc import Sequence
from typing import Any, Protocol

from layertap.graph import Layer, Tensor


class Dialect(Protocol):
    def make(self, operator: str, inputs: Sequence[Tensor | None], name: str, **options: Any) -> Layer:
        """A new layer with no outputs yet, and with every option that isn't given at its default."""

    def has_state(self, layer: Layer) -> bool:
        """Whether the layer itself touches something that outlives an inference."""

    def is_random(self, layer: Layer) -> bool:
        """Whether the layer may give another result each time."""

    def can_tap(self, tensor: Tensor) -> bool:
        """Whether a runtime can hand this tensor over as a graph output."""

    def set_options(self, layer: Layer) -> dict[str, Any]:
        """The options worth showing: those that differ from their defaults."""
