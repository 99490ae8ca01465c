"""Asking a real runtime what it supports, by having it try."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from layertap.backends.base import Backend
from layertap.base.errors import RuntimeFailure
from layertap.dialects import constant_layers, dialect
from layertap.graph import Array, Graph, Layer, Tensor, ancestors, input_layer, output_layer
from layertap.reference.examples import example_values, placeholder


class Trials:
    """Tries a graph, or some of its layers. Each answer is None, or the runtime's reason for refusing."""

    def __init__(self, graph: Graph, model_options: Mapping[str, Mapping[str, Any]]) -> None:
        self._graph, self._options = graph, model_options
        self._producers = graph.producers()
        self._position = {layer: position for position, layer in enumerate(graph.layers)}
        # A made-up height or length of 1 would fail for no fault of the runtime's.
        self._has_sizes = all(tensor.rank_known and set(tensor.dynamic_axes) <= {0} for tensor in graph.inputs)
        self.constant = constant_layers(graph)

    @functools.cached_property
    def _values(self) -> dict[Tensor, Array]:
        # A layer that reads a shape or an index needs a value that makes sense there.
        return example_values(self._graph, varied=True)

    def whole(self, backend: Backend) -> str | None:
        return self._try(backend, self._graph, [placeholder(tensor, varied=True) for tensor in self._graph.inputs])

    def part(self, backend: Backend, layers: Sequence[Layer]) -> str | None:
        """The layers alone, with whatever constant layers feed them. They needn't be in the graph."""
        meaning, made = dialect(self._graph), {tensor for layer in layers for tensor in layer.outputs}
        needed = list(dict.fromkeys(tensor for layer in layers for tensor in layer.operands if tensor not in made))
        folded = ancestors(needed, self._producers, lambda tensor: self._producers[tensor] not in self.constant)
        inputs = [
            t for t in needed if not (t.constant or t.variable or self._producers.get(t) in folded) and all(t.shape)
        ]
        outputs = [tensor for layer in layers for tensor in layer.outputs if meaning.can_tap(tensor)]
        if backend.name != "reference":
            read = {tensor for layer in layers for tensor in layer.operands}
            for tensor in (*inputs, *(made - read)):
                if not meaning.can_tap(tensor):
                    return f"{tensor.dtype} values can't be passed to or from it"
        body = [*sorted(folded, key=self._position.__getitem__), *layers]
        alone = Graph([*map(input_layer, inputs), *body, *map(output_layer, outputs)], format=self._graph.format)
        known = {} if backend.name == "reference" else self._values
        return self._try(
            backend, alone, [known[tensor] if tensor in known else placeholder(tensor, True) for tensor in inputs]
        )

    def _try(self, backend: Backend, graph: Graph, inputs: list[Array]) -> str | None:
        try:
            with backend.load(graph, self._options.get(backend.name, {})) as program:
                # Many kernels refuse only when they run. A loop, though, may never end on made-up values.
                loops = any(layer.subgraphs and layer.outputs for layer in graph.layers)
                can_be_fed = all(tensor.is_numeric for tensor in graph.inputs)
                if backend.name != "reference" and self._has_sizes and not loops and can_be_fed:
                    program.run(inputs)
        except RuntimeFailure as failure:
            reason = " ".join(failure.reason.split())
            return reason if failure.kind == "refused" else f"it {failure.kind}: {reason}"
        return None
