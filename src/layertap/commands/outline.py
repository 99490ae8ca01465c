"""A model's layers and tensors in plain words, so that a result can be drawn without the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from layertap.dialects import dialect
from layertap.dialects.quantized import plain
from layertap.graph import OUTPUT, Graph, Tensor


@dataclass
class Block:
    subgraph: int
    #: None for an input.
    index: int | None
    operator: str
    name: str
    options: dict[str, Any]
    #: Tensors by name, each with its type, shape and quantization.
    inputs: dict[str, str]
    outputs: dict[str, str]


def subgraph_numbers(graph: Graph) -> dict[Graph, int]:
    return {each: each.index if each.origin else i for i, each in enumerate((graph, *graph.bodies()))}


def outline(numbers: Mapping[Graph, int]) -> list[Block]:
    return [
        Block(
            number,
            layer.index if layer.is_operation else None,
            layer.operator,
            layer.name,
            dialect(graph).set_options(layer) if layer.is_operation else {},
            {each.name: _described(each) for each in (*layer.inputs, *plain(layer)[1]) if each},
            {each.name: _described(each) for each in layer.outputs},
        )
        for graph, number in numbers.items()
        for layer in dialect(graph).grouped(graph).layers
        if layer.operator != OUTPUT
    ]


def _described(tensor: Tensor) -> str:
    text = "constant " * bool(tensor.constant) + tensor.describe()
    return f"{text}, {tensor.quantization}" if tensor.quantization else text
