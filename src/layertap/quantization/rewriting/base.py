"""What rewriting needs in any format: the walk over the layers, names, and conversions between storages."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import replace

from layertap.dialects import dialect
from layertap.graph import INPUT, Graph, Layer, Tensor, ancestors
from layertap.quantization.anatomy import Anatomy
from layertap.quantization.pairing.units import Unit
from layertap.quantization.scheme import Scheme
from layertap.quantization.storage import FLOAT, Storage


class Rewriter(ABC):
    def __init__(self, anatomy: Anatomy, scheme: Scheme) -> None:
        self.anatomy, self.scheme = anatomy, scheme
        self.layers: list[Layer] = []
        #: For a tensor of the shipped model, the one that holds its values now.
        self.current: dict[Tensor, Tensor] = {}
        self.file = dialect(anatomy.graph).ungrouped(anatomy.graph)
        self._names = {tensor.name for part in (self.file, *self.file.bodies()) for tensor in part.tensors()}
        self._uses = Counter(tensor.name for layer in anatomy.graph.layers for tensor in layer.operands)

    @abstractmethod
    def convert(self, source: Tensor, target: Tensor) -> None:
        """Add the layers that give `target` the values of `source`. At least one of them is quantized."""

    @abstractmethod
    def rebuild(self, unit: Unit) -> None:
        """Add the layer as the scheme wants it, and note its outputs in `current`."""

    def graph(self) -> Graph:
        shipped = self.anatomy.graph
        for layer in shipped.layers:
            # A unit of several layers is written in the place of the last.
            unit = self.anatomy.maker.get(layer.outputs[0]) if layer.outputs else None
            if layer.operator == INPUT:
                self.layers.append(layer.copy(outputs=[self.result(layer.outputs[0])]))
            elif unit is None or not self.scheme.touches(self.anatomy, unit):
                self.layers.append(layer.copy())
                self.layers[-1].rewire(self.current)
            elif unit.converts:
                self._reconvert(unit.data[0], layer.outputs[0])
            elif self.anatomy.is_static(unit):
                self.rebuild(unit)
            else:
                self._swap_for_twins(unit)
        graph = replace(shipped, layers=self.layers)
        self._restore_outputs(graph)
        return without_dead_layers(graph)

    def now(self, tensor: Tensor) -> Tensor:
        return self.current.get(tensor, tensor)

    def fresh(self, name: str) -> str:
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        self._names.add(found := next(each for each in names if each not in self._names))
        return found

    def own_constant(self, tensor: Tensor) -> Tensor:
        """A changed constant takes the old one's name, unless another layer reads that too."""
        return tensor if self._uses[tensor.name] == 1 else replace(tensor, name=self.fresh(tensor.name))

    def result(self, tensor: Tensor) -> Tensor:
        """The tensor as the scheme stores it."""
        storage = self.scheme.storage(self.anatomy, tensor)
        if storage != Storage.of(tensor):
            self.current[tensor] = storage.holding(tensor)
        return self.now(tensor)

    def converted(self, source: Tensor, storage: Storage) -> Tensor:
        target = storage.holding(source, self.fresh(f"{source.name}_{storage.dtype}"))
        self.convert(source, target)
        return target

    def _reconvert(self, source: Tensor, target: Tensor) -> None:
        if Storage.of(self.now(source)) == self.scheme.storage(self.anatomy, target) == FLOAT:
            self.current[target] = self.now(source)
        else:
            self.convert(self.now(source), self.result(target))

    def _swap_for_twins(self, unit: Unit) -> None:
        assert self.anatomy.pair.twins
        match = self.anatomy.pair.twins.matches[unit]
        ours = {theirs: self.now(tensor) for theirs, tensor in match.reads.items()}
        ours |= {theirs: self.converted(now, FLOAT) for theirs, now in ours.items() if now.quantization}
        result = self.result(unit.layer.outputs[0])
        computed = FLOAT.holding(result, self.fresh(f"{result.name}_real")) if result.quantization else result
        ours[match.chain[-1].layer.outputs[0]] = computed
        for layer in self.anatomy.pair.with_twins_constants([each.layer for each in match.chain]):
            for tensor in (*layer.operands, *layer.outputs):
                if tensor not in ours:
                    ours[tensor] = replace(tensor, name=self.fresh(tensor.name), source=None)
            name = self.fresh(f"{layer.name}_float")
            self.layers.append(layer.copy(outputs=[ours[each] for each in layer.outputs], name=name, index=None))
            self.layers[-1].rewire(ours)
        if computed is not result:
            self.convert(computed, result)

    def _restore_outputs(self, graph: Graph) -> None:
        """Where the conversion that made an output is gone, what it read takes the output's name."""
        taken = set(graph.inputs)
        for shipped in self.anatomy.graph.outputs:
            now = self.now(shipped)
            if now.name != shipped.name and now not in taken:
                graph.replace_uses({now: shipped})
                for layer in graph.operations:
                    layer.outputs = [shipped if each is now else each for each in layer.outputs]
            taken.add(now)


def without_dead_layers(graph: Graph) -> Graph:
    """Without those that made constants, or did a part of the work, for a layer that is gone."""
    has_state = [layer for layer in graph.operations if dialect(graph).has_state(layer) or not layer.outputs]
    wanted = [*graph.outputs, *(tensor for layer in has_state for tensor in layer.operands)]
    alive = {*has_state, *ancestors(wanted, graph.producers(), lambda _: False)}
    return replace(graph, layers=[layer for layer in graph.layers if layer in alive or not layer.is_operation])
