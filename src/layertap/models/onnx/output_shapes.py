"""Shapes for the outputs that layertap adds to an ONNX model. Some runtimes, such as OpenCV, refuse one without."""

from collections.abc import Collection
from typing import Any

import numpy as np

from layertap.graph import Graph, Tensor, numpy_type
from layertap.models.onnx.library import records

#: An open height or length, for finding ranks: most networks can halve it as often as they like.
_OPEN_SIZE = 32


def give_shapes(outputs: Any, graph: Graph, own: Collection[str]) -> None:
    """`outputs` are the records of the graph's outputs. The model's `own` stay as its file has them."""
    bare = [
        (record.type.tensor_type, tensor)
        for record, tensor in zip(outputs, graph.outputs, strict=True)
        if record.name not in own and record.type.HasField("tensor_type")
        if not record.type.tensor_type.HasField("shape")
    ]
    ranks = {} if all(tensor.rank_known for _, tensor in bare) else _ranks(graph)
    for described, tensor in bare:
        if tensor.rank_known:
            sizes = [None if axis in tensor.dynamic_axes else size for axis, size in enumerate(tensor.shape)]
        elif tensor in ranks:
            sizes = [None] * ranks[tensor]
        else:
            # An empty shape would declare a scalar.
            continue
        described.shape.SetInParent()
        described.shape.dim.extend(records.TensorShapeProto.Dimension(dim_value=size) for size in sizes)


def _ranks(graph: Graph) -> dict[Tensor, int]:
    """ONNX's own inference gives up where a shape is computed, and an exact run doesn't."""
    from layertap.reference.examples import example_values

    inputs = {}
    for tensor in graph.inputs:
        if not (tensor.rank_known and tensor.is_numeric):
            return {}
        shape = [_OPEN_SIZE if axis and axis in tensor.dynamic_axes else size for axis, size in enumerate(tensor.shape)]
        inputs[tensor] = np.zeros(shape, numpy_type(tensor.dtype))
    return {tensor: np.ndim(values) for tensor, values in example_values(graph, fill=False, inputs=inputs).items()}
