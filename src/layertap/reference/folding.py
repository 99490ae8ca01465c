"""Large weights behind a conversion, such as float16 ones: computed when a layer reads them, and not kept."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from layertap.graph import Array, Graph, Layer, Tensor
from layertap.reference.evaluator import Evaluator
from layertap.reference.tables import knows

_LARGE = 2**18


def large_folds(graph: Graph, constant: Iterable[Layer]) -> dict[Tensor, Layer]:
    """`constant` is the graph's layers that depend on no input."""
    outputs = set(graph.outputs)
    return {
        layer.outputs[0]: layer
        for layer in constant
        if len(layer.outputs) == 1 and math.prod(layer.outputs[0].shape) > _LARGE
        if knows(layer) and all(tensor.constant for tensor in layer.operands) and layer.outputs[0] not in outputs
    }


class Folded(dict[Tensor, Array]):
    """Values by tensor, which seem to include those of `folds`."""

    def __init__(self, folds: Mapping[Tensor, Layer], values: Mapping[Tensor, Array] | Iterable[Any]) -> None:
        super().__init__(values)
        self._folds = folds

    def __contains__(self, tensor: object) -> bool:
        return super().__contains__(tensor) or tensor in self._folds

    def __missing__(self, tensor: Tensor) -> Array:
        return Evaluator().expect(self._folds[tensor], {})[0].stored

    def get(self, tensor: Tensor, default: Any = None) -> Any:
        return self[tensor] if tensor in self else default  # noqa: SIM401
