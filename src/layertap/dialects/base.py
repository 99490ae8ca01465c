"""The questions that every format must answer about its layers."""

from collections.abc import Sequence
from typing import Any, Protocol

from layertap.graph import Graph, Layer, Tensor


class Dialect(Protocol):
    def make(self, operator: str, inputs: Sequence[Tensor | None], name: str, **options: Any) -> Layer:
        """A new layer with no outputs yet, and with every option that isn't given at its default."""

    def grouped(self, graph: Graph) -> Graph:
        """The graph in the layers that users mean: an ONNX QDQ group is one. It shares the graph's tensors."""

    def ungrouped(self, graph: Graph) -> Graph:
        """The inverse of `grouped`."""

    def weights(self, layer: Layer) -> list[Tensor]:
        """The constants that were learned, as against settings such as shapes, axes and scales."""

    def has_state(self, layer: Layer) -> bool:
        """Whether the layer itself touches something that outlives an inference."""

    def is_random(self, layer: Layer) -> bool:
        """Whether the layer may give another result each time."""

    def can_tap(self, tensor: Tensor) -> bool:
        """Whether a runtime can hand this tensor over as a graph output."""

    def set_options(self, layer: Layer) -> dict[str, Any]:
        """The options worth showing: those that differ from their defaults."""

    def only_on_reference(self, layer: Layer) -> bool:
        """Whether the operator belongs to a variant of the format that most runtimes don't read."""

    def permutation(self, layer: Layer) -> tuple[int, ...] | None:
        """If the layer permutes the axes of its first input by a fixed order: that order, in NumPy's convention."""

    def make_permute(self, source: Tensor, target: Tensor, order: Sequence[int], name: str) -> Layer: ...

    def is_reshape(self, layer: Layer) -> bool:
        """Whether the layer only gives its first input another shape, and that shape is fixed."""

    def make_reshape(self, source: Tensor, target: Tensor, name: str) -> Layer: ...

    def is_elementwise(self, layer: Layer) -> bool:
        """Whether each output element depends only on the same element of each input, after broadcasting."""

    def padding(self, layer: Layer) -> tuple[list[tuple[int, int]], float] | None:
        """If the layer pads with a fixed value by fixed amounts: the amounts by axis, and the real value."""

    def with_padding(
        self, layer: Layer, source: Tensor, amounts: Sequence[tuple[int, int]], value: float
    ) -> Layer | None:
        """The layer reading `source` and doing this padding itself; None if the format can't say that."""

    def is_cast(self, layer: Layer) -> bool: ...

    def make_cast(self, source: Tensor, target: Tensor, name: str) -> Layer: ...

    def takes_any_float(self, layer: Layer) -> bool:
        """Whether the layer means the same when all its float32 tensors get another float type."""

    def is_weighted(self, layer: Layer) -> bool:
        """Whether it is a convolution or a dense layer, with its data first and its weights second."""
