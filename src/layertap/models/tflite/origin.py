"""What a TFLite file holds beyond the graph in hand."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from layertap.graph import OUTPUT, Graph, Tensor


@dataclass(eq=False)
class Origin:
    path: Path
    content: Any
    #: The schema's object for the whole file; its buffers are views of `content`.
    model: Any
    graphs: list[Graph] = field(default_factory=list)
    #: Each subgraph's tensors in the file's order, used or not.
    tensors: list[list[Tensor]] = field(default_factory=list)
    outlines: list[list[Any]] = field(default_factory=list)
    #: False for a model that was read out of an archive.
    on_disk: bool = True

    @property
    def identifier(self) -> bytes:
        return bytes(self.content[4:8])

    def added_outputs(self, graph: Graph) -> list[Tensor] | None:
        """The outputs that `graph` has beyond the file's. None if it or a body differs in any other way."""
        own = self.outlines[graph.index]
        added = graph.layers[len(own) :]
        bodies_agree = all(
            body.origin is self and outline(body) == self.outlines[body.index] for body in graph.bodies()
        )
        if bodies_agree and outline(graph)[: len(own)] == own and all(layer.operator == OUTPUT for layer in added):
            return [layer.operands[0] for layer in added]
        return None


def outline(graph: Graph) -> list[Any]:
    return [
        (layer.operator, layer.version, tuple(layer.inputs), tuple(layer.outputs), {**layer.options, **layer.subgraphs})
        for layer in graph.layers
    ]


@dataclass(frozen=True)
class TensorSource:
    """A tensor's record, and how we read it: a field that still reads the same is written back as it was."""

    record: Any
    name: str
    quantization: Any
    #: The tensors that hold blockwise scales and zero points, by the record's field.
    parameters: dict[str, Tensor]


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="backslashreplace")
