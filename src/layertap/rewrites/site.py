"""A layer that is being written anew."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layertap.base.catalogue import Catalogue
from layertap.dialects import dialect
from layertap.graph import Array, Constant, Graph, Layer, Quantization, Tensor, numpy_type
from layertap.reference import Evaluator

#: Stands for "that of the first input".
SAME: Any = object()
_MOST_OPTIONAL = 8


class Site:
    """A rewrite adds layers here, and returns what stands for the layer's outputs. Shapes come from running them."""

    def __init__(self, graph: Graph, layer: Layer, values: Mapping[Tensor, Array]) -> None:
        """`values` holds an example of each of the layer's inputs and outputs."""
        self.graph, self.layer, self.options = graph, layer, layer.options
        self.operator, self.output = layer.operator, layer.outputs[0]
        #: With room for the optional ones that are left out.
        self.inputs: list[Any] = [*layer.inputs, *[None] * _MOST_OPTIONAL]
        self.layers: list[Layer] = []
        self.values = dict(values)
        self._names = {tensor.name for tensor in graph.tensors()}

    def value(self, tensor: Tensor) -> Array:
        return np.asarray(self.values.get(tensor, tensor.data))

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return self.value(tensor).shape

    def _name(self) -> str:
        number = 1
        while (name := f"{self.output.name}/{number}") in self._names:
            number += 1
        self._names.add(name)
        return name

    def constant(self, values: Any, dtype: str | None = None, quantization: Quantization | None = None) -> Tensor:
        """Stored values. Python's integers get the type of the format's shapes."""
        array = np.asarray(values)
        if not isinstance(values, np.ndarray | np.generic) and array.dtype.kind == "i":
            dtype = dtype or ("int64" if self.graph.format == "onnx" else "int32")
        dtype = dtype or array.dtype.name
        return Tensor(self._name(), array.shape, dtype, quantization, Constant(array.astype(numpy_type(dtype))))

    def filled(self, shape: Sequence[int], real: float, like: Tensor) -> Tensor:
        return self.constant(like.stored(np.full(shape, real)), like.dtype, like.quantization)

    def add(
        self, operator: str, *inputs: Any, dtype: str | None = None, quantization: Any = SAME, **options: Any
    ) -> Tensor:
        """An input is a tensor, None, or values for a constant. The output is like the first, unless said otherwise."""
        operands = [each if isinstance(each, Tensor | None) else self.constant(each) for each in inputs]
        layer = dialect(self.graph).make(operator, operands, "", **options)
        if self.graph.format == "onnx":
            layer.version = self.opset
        first = layer.operands[0]
        scale = (None if dtype else first.quantization) if quantization is SAME else quantization
        return self.added(layer, [Tensor("", (), dtype or first.dtype, scale)])[0]

    def again(self, inputs: Sequence[Tensor | None], like: Sequence[Tensor] = (), **options: Any) -> list[Tensor]:
        """The layer itself, on other inputs, with outputs `like` these. An option of None is left out."""
        given = list(inputs)
        while len(given) > len(self.layer.inputs) and given[-1] is None:
            given.pop()
        changed = {name: value for name, value in (self.options | options).items() if value is not None}
        return self.added(self.layer.copy(inputs=given, options=changed, index=None), like or self.layer.outputs)

    def added(self, layer: Layer, like: Sequence[Tensor]) -> list[Tensor]:
        """A layer that reads this site's tensors, with new outputs of the types of those that they are `like`."""
        layer.outputs = [Tensor(self._name(), (), each.dtype, each.quantization) for each in like]
        layer.name = layer.outputs[0].name
        results = [each.stored for each in Evaluator().expect(layer, self.values)]
        is_dynamic = any(each.dynamic_axes or not each.rank_known for each in layer.operands)
        for slot, (draft, values) in enumerate(zip(layer.outputs, results, strict=False)):
            axes = tuple(range(values.ndim)) if is_dynamic else ()
            layer.outputs[slot] = replace(draft, shape=values.shape, dynamic_axes=axes)
            self.values[layer.outputs[slot]] = values
        self.layers.append(layer)
        return list(layer.outputs)

    @property
    def opset(self) -> int:
        return max((each.version for each in self.graph.operations if "." not in each.operator), default=0)


Made = Tensor | Sequence[Tensor] | None


@dataclass(frozen=True)
class Rewrite:
    #: Gives what stands for the layer's outputs, or None where it doesn't apply.
    function: Callable[[Site], Made]
    #: What it does, as words that follow the layer's name.
    words: str
    #: A pattern for the causes that it answers, by which it is chosen where no runtime can be asked.
    answers: str


REWRITES = Catalogue[Rewrite]("layertap.rewrites")


def rewrite(rank: int, words: str, answers: str = "") -> Callable[[Callable[[Site], Made]], Callable[[Site], Made]]:
    """The lowest `rank` is tried first: give that to what costs least."""

    def register(function: Callable[[Site], Made]) -> Callable[[Site], Made]:
        REWRITES.add(rank)(Rewrite(function, words, answers))
        return function

    return register
