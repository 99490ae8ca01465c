"""What an ONNX file holds beyond the graph in hand."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from layertap.graph import OUTPUT, Graph, Tensor

#: The key under which a call of a local function holds that function's body.
FUNCTION = "function"


@dataclass(eq=False)
class Origin:
    path: Path
    model: Any
    outlines: dict[int, list[Any]] = field(default_factory=dict)

    def added_outputs(self, graph: Graph) -> list[Tensor] | None:
        """The outputs that `graph` has beyond the file's. None if it or a body differs in any other way."""
        own, now = self.outlines[graph.index], outline(graph)
        bodies_agree = all(
            body.origin is self and outline(body) == self.outlines[body.index] for body in graph.bodies()
        )
        if bodies_agree and now[: len(own)] == own and all(entry[0] == OUTPUT for entry in now[len(own) :]):
            return [entry[1][0] for entry in now[len(own) :]]
        return None


def outline(graph: Graph) -> list[Any]:
    """Operations come in the file's order, which grouping may have changed."""
    operations = sorted(graph.operations, key=lambda layer: -1 if layer.index is None else layer.index)
    layers = [*operations, *(layer for layer in graph.layers if not layer.is_operation)]
    return [
        (layer.operator, tuple(layer.inputs), tuple(layer.outputs), {**layer.options, **layer.subgraphs})
        for layer in layers
    ]


@dataclass(frozen=True)
class NodeSource:
    node: Any
    origin: Origin
