"""A value for every tensor of a graph, without real inputs: for finding shapes, and for trying layers out."""

import contextlib
from collections.abc import Mapping

import numpy as np

from layertap.graph import Array, Graph, Tensor, numpy_type
from layertap.reference.evaluator import Evaluator
from layertap.reference.kernel import Unsupported


def placeholder(tensor: Tensor, varied: bool = False) -> Array:
    """Zeros, or zeros and ones in turn."""
    values = np.zeros(tensor.shape, numpy_type(tensor.dtype))
    if varied:
        values.flat[::2] = 1
    return values


def example_values(
    graph: Graph, varied: bool = False, fill: bool = True, inputs: Mapping[Tensor, Array] | None = None
) -> dict[Tensor, Array]:
    """An exact run on `inputs`, or on placeholders.

    A layer that can't run, or that might loop forever, gives placeholders too; without `fill`, nothing.
    """
    values = dict(inputs or {tensor: placeholder(tensor, varied) for tensor in graph.inputs})
    evaluator = Evaluator()
    for layer in graph.operations:
        if not (layer.subgraphs and layer.outputs):
            with contextlib.suppress(Unsupported):
                evaluator.advance([layer], values)
        values.update(
            (tensor, placeholder(tensor, varied)) for tensor in layer.outputs if fill and tensor not in values
        )
    return values
