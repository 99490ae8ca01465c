"""An ONNX model while it is being drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from layertap.graph import Array, Graph
from layertap.models.onnx import read
from layertap.probing.smallest_case import Case
from layertap.reference import Evaluator

_IR_VERSION = 10


def node_of(operator: str, inputs: Sequence[str], outputs: Sequence[str], **options: Any) -> Any:
    """`operator` has its domain in front, if it has one."""
    domain, _, name = operator.rpartition(".")
    last = max((slot for slot, given in enumerate(inputs) if given), default=-1)
    return helper.make_node(name, inputs[: last + 1], outputs, domain=domain, **options)


def typed(name: str, dtype: Any, shape: Sequence[int] | None) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


@dataclass
class Model:
    opset: int
    feeds: dict[str, Array] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    nodes: list[Any] = field(default_factory=list)
    #: The types of outputs that a runtime can't infer. The others have none, like inner tensors.
    types: dict[str, Any] = field(default_factory=dict)

    def proto(self, outputs: Sequence[str]) -> Any:
        graph = helper.make_graph(
            self.nodes,
            "main",
            [typed(name, values.dtype, values.shape) for name, values in self.feeds.items()],
            [
                typed(name, self.types[name], None) if name in self.types else helper.make_empty_tensor_value_info(name)
                for name in outputs
            ],
            [numpy_helper.from_array(values, name) for name, values in self.constants.items()],
        )
        others = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in others)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def graph(self, outputs: Sequence[str]) -> Graph:
        """As from a user's file, so with its types inferred; but with no file behind it."""
        graph = read(self.proto(outputs).SerializeToString(), Path("probe.onnx"))
        bare = {tensor: replace(tensor, source=None) for tensor in graph.outputs}
        for layer in graph.layers:
            layer.rewire(bare)
            layer.outputs = [bare.get(tensor, tensor) for tensor in layer.outputs]
        return replace(graph, origin=None)

    def case(self, outputs: Sequence[str]) -> Case:
        return Case(self.graph(outputs), list(self.feeds.values()))

    def value(self, name: str) -> Array:
        """What an exact run gives for a tensor."""
        if name in self.feeds | self.constants:
            return (self.feeds | self.constants)[name]
        return Evaluator().run(self.graph([name]), list(self.feeds.values()))[0]

    def unrounded(self, name: str) -> Array:
        """The real values of the last layer's output, before it is quantized. That layer reads no other."""
        graph = self.graph([name])
        values = dict(zip(graph.inputs, self.feeds.values(), strict=True))
        return np.asarray(Evaluator().expect(graph.operations[-1], values)[0].exact.value)
