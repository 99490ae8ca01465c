"""What a TFLite file holds beyond the graph in hand."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from layertap.graph import Graph, Tensor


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

    def unchanged(self, graph: Graph) -> bool:
        """Whether `graph` and its bodies still say what the file says."""
        return all(
            each.origin is self and outline(each) == self.outlines[each.index] for each in (graph, *graph.bodies())
        )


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
