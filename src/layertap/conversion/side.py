"""One of the two models, with the values of one run."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from layertap.dialects import constant_layers, draws_random, is_stateful
from layertap.dialects.quantized import CONVERSIONS
from layertap.graph import Array, Graph, Layer, Tensor, ancestors
from layertap.reference import FLOAT32, PRECISIONS, Evaluator, Expected, Precision, State, Unknown, Unsupported

Values = Mapping[Tensor, Array]
#: Computes a layer that the reference lacks, or raises `Unsupported`.
StandIn = Callable[[Graph, Layer, Values], list[Expected]]
#: The format of a graph that only describes a recorded run, and can't be run again.
RECORDED = "recorded"
_MEASURING = {"Shape", "Size", "SHAPE", "RANK"}
_REARRANGING = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast", "CastLike"),
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "CAST", *CONVERSIONS),
}
_FEW_BITS = ("int8", "uint8", "int4", "uint4", "int2", "uint2")
#: A constant with fewer elements than this is a setting, and no weight.
LEAST_WEIGHTS = 16


def rearranges(layer: Layer) -> bool:
    """Whether it gives its input's values again, in another order or type."""
    return layer.operator in _REARRANGING


@dataclass(eq=False)
class Model:
    """What holds for every run of a graph."""

    label: str
    graph: Graph
    stand_in: StandIn | None = None
    #: For a recorded run: what it was computed in.
    recorded_in: Precision = FLOAT32

    @property
    def is_recorded(self) -> bool:
        return self.graph.format == RECORDED

    @cached_property
    def producers(self) -> dict[Tensor, Layer]:
        return self.graph.producers()

    @cached_property
    def readers(self) -> dict[Tensor, list[Layer]]:
        return self.graph.consumers()

    @cached_property
    def order(self) -> dict[Layer, int]:
        return {layer: position for position, layer in enumerate(self.graph.layers)}

    @cached_property
    def constant(self) -> set[Layer]:
        return set() if self.is_recorded else constant_layers(self.graph)

    @cached_property
    def data(self) -> set[Tensor]:
        """The tensors that follow from the inputs' values, as against their shapes."""
        found = set(self.graph.inputs)
        for layer in self.graph.operations:
            is_source = self.is_recorded or is_stateful(layer) or draws_random(layer)
            if layer.operator not in _MEASURING and (is_source or not found.isdisjoint(layer.operands)):
                found.update(tensor for tensor in layer.outputs if tensor.is_numeric)
        return found | set(self.outputs.values())

    @cached_property
    def outputs(self) -> dict[str, Tensor]:
        """Those that can be paired: not a sequence or text, and not a constant of the file."""
        return {
            name: each for name, each in self.graph.named_outputs().items() if each.is_numeric and not each.constant
        }

    @cached_property
    def is_quantized(self) -> bool:
        if self.is_recorded:
            return False
        narrow = (tensor.dtype in _FEW_BITS and is_weight(tensor) for tensor in self.graph.tensors())
        return any(narrow) or any(tensor.quantization for tensor in self.graph.tensors())

    @cached_property
    def precision(self) -> Precision:
        """The shortest float type in it."""
        types = {tensor.dtype for tensor in self.graph.tensors()} & PRECISIONS.keys()
        return max((self.recorded_in, *(PRECISIONS[name] for name in types)), key=lambda each: each.unit)

    def behind(self, ends: Iterable[Tensor], stop: Callable[[Tensor], bool]) -> list[Layer]:
        """In order, the layers that make `ends` from data at which to `stop`. The ends' own are always among them."""
        own = set(ends)
        found = ancestors(own, self.producers, lambda each: each not in own and (each not in self.data or stop(each)))
        return sorted(found, key=self.order.__getitem__)

    def starts(self, layers: Collection[Layer]) -> list[Tensor]:
        """The data that the layers read from elsewhere."""
        made = {tensor for layer in layers for tensor in layer.outputs}
        read = (tensor for layer in layers for tensor in layer.operands)
        return list(dict.fromkeys(tensor for tensor in read if tensor in self.data and tensor not in made))


def is_weight(tensor: Tensor) -> bool:
    return tensor.constant is not None and int(np.prod(tensor.shape)) >= LEAST_WEIGHTS


@dataclass(eq=False)
class Side:
    model: Model
    #: As stored. What could not be computed is missing.
    values: dict[Tensor, Array]
    #: Why a layer could not be computed, although its inputs were there.
    failed: dict[Layer, str] = field(default_factory=dict)
    #: The layers that a runtime computed, as the reference lacks them.
    stood_in: set[Layer] = field(default_factory=set)
    #: The state that each stateful layer met.
    states: dict[Layer, State] = field(default_factory=dict)

    def real(self, tensor: Tensor) -> Array:
        return real(tensor, self.values[tensor])

    def compute(self, layer: Layer, values: Values, evaluator: Evaluator | None = None) -> dict[Tensor, Array]:
        """What the layer gives on `values`; nothing if it can't be computed. With noise, as a healthy kernel might."""
        evaluator = evaluator or Evaluator(bounds=False)
        evaluator.state = dict(self.states.get(layer, {}))
        try:
            return self._results(layer, values, evaluator)
        except Unsupported:
            return {}

    def run(self) -> None:
        """Fill in the values that follow from the inputs. A recording has them already."""
        evaluator = Evaluator(bounds=False)
        for layer in () if self.model.is_recorded else self.model.graph.operations:
            if any(tensor in self.model.producers and tensor not in self.values for tensor in layer.operands):
                continue
            if is_stateful(layer):
                self.states[layer] = dict(evaluator.state)
            try:
                self.values |= self._results(layer, self.values, evaluator)
            except Unsupported as error:
                self.failed[layer] = str(error)

    def _results(self, layer: Layer, values: Values, evaluator: Evaluator) -> dict[Tensor, Array]:
        if draws_random(layer):
            raise Unsupported("it is random")
        try:
            results = evaluator.expect(layer, values)
        except Unknown as error:
            if self.model.stand_in is None or layer in self.failed:
                raise
            try:
                results = self.model.stand_in(self.model.graph, layer, values)
            except Unsupported:
                raise error from None
            self.stood_in.add(layer)
        noise = evaluator.noise
        with np.errstate(all="ignore"):
            return {it.tensor: np.asarray(it.stored if noise is None else it.disturbed(noise)) for it in results}


def real(tensor: Tensor, stored: Array) -> Array:
    """Like `Tensor.real`, without copying what is real already."""
    return stored if tensor.quantization is None and stored.dtype.kind in "iufc" else _widened(tensor, stored)


def _widened(tensor: Tensor, stored: Array) -> Array:
    return tensor.real(stored) if tensor.quantization else stored.astype(np.float32)


def exact_run(model: Model, inputs: Values) -> Side:
    side = Side(model, dict(inputs))
    side.run()
    return side
