"""A model's layers and tensors in plain words, so that a result can be drawn without the model."""

from collections.abc import Mapping

from layertap.dialects import dialect
from layertap.dialects.quantized import plain
from layertap.graph import OUTPUT, Graph, Tensor
from layertap.results.drawing import Block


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
            {role: numbers[body] for role, body in layer.subgraphs.items() if body in numbers},
        )
        for graph, number in numbers.items()
        for layer in dialect(graph).grouped(graph).layers
        if layer.operator != OUTPUT
    ]


def _described(tensor: Tensor) -> str:
    text = f"constant {tensor.describe()}" if tensor.constant else tensor.describe()
    return f"{text}, {tensor.quantization}" if tensor.quantization else text
