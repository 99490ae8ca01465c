"""The three inferences of a sample: the quantized model, its twin, and the twin's layers cut apart."""

import contextlib
import os
import threading
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from layertap.commands.quant.statistics import span
from layertap.commands.quant.twins import Match, Twins
from layertap.commands.quant.units import Unit, units
from layertap.dialects import constant_layers, dialect
from layertap.dialects.quantized import can_convert, conversion
from layertap.graph import Array, Graph, Layer, Tensor, ancestors, input_layer, output_layer
from layertap.inputs.arrays import convert, real
from layertap.probing.probe import Probe, Suspect
from layertap.reference import Evaluator, Unsupported

Values = dict[Tensor, Array]
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Point:
    """A tensor that is measured: a layer's output, or with no `unit`, a quantized input."""

    tensor: Tensor
    unit: Unit | None
    match: Match | None


class Pair:
    """A quantized model, its twin if there is one, and the tensors to measure."""

    def __init__(self, graph: Graph, twin: Graph | None, label: str) -> None:
        self.graph = dialect(graph).grouped(graph)
        self.units = units(self.graph)
        self.twins = twin and Twins(self.graph, self.units, dialect(twin).grouped(twin), label)
        self.with_constants = folding(self.graph)
        self.with_twins_constants = folding(self.twins.graph if self.twins else self.graph)
        #: ONNX moves integers about without their scale. Here they are with the scale that they came with.
        self.described: dict[Tensor, Tensor] = {}
        for unit in (each for each in self.units if len(each.data) == 1):
            source = self.described.get(unit.data[0], unit.data[0])
            for tensor in unit.layer.outputs:
                if source.quantization and not tensor.quantization and tensor.dtype == source.dtype:
                    self.described[tensor] = replace(tensor, quantization=source.quantization)
        matches = self.twins.matches if self.twins else {}
        self.points = [Point(tensor, None, None) for tensor in graph.inputs if tensor.quantization] + [
            Point(tensor, unit, matches.get(unit))
            for unit in self.units
            for tensor in unit.layer.outputs
            if (tensor.is_float and "complex" not in tensor.dtype)
            or (tensor.quantization and tensor.quantization.per_tensor)
        ]


def folding(graph: Graph) -> Callable[[list[Layer]], list[Layer]]:
    """A function that puts before some layers those of `graph` that compute constants for them."""
    fixed = {tensor: layer for layer in constant_layers(graph) for tensor in layer.outputs}
    order = {layer: position for position, layer in enumerate(graph.layers)}

    def with_constants(layers: list[Layer]) -> list[Layer]:
        needed = ancestors((t for layer in layers for t in layer.operands), fixed, lambda _: False)
        return [*(layer.copy() for layer in sorted(needed, key=order.__getitem__)), *layers]

    return with_constants


def quiet_probe(suspect: Suspect, graph: Graph, taps: bool | Collection[Layer]) -> Probe:
    """A runtime in this process would greet on the standard error."""
    with _loading, open(os.devnull, "wb") as nowhere:
        saved = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            return Probe(suspect, graph, taps)
        finally:
            os.dup2(saved, 2)
            os.close(saved)


class Bench:
    """The pair on its runtimes. What `run` returns is valid until the next `run`."""

    def __init__(self, pair: Pair, suspect: Suspect, fast: Suspect, stack: contextlib.ExitStack) -> None:
        self.pair, self._model = pair, stack.enter_context(quiet_probe(suspect, pair.graph, True))
        self._feeds: dict[str, tuple[Tensor, Tensor]] = {}
        if twins := pair.twins:
            taps = [match.chain[-1].layer for match in twins.matches.values()]
            self._twin = stack.enter_context(quiet_probe(fast, twins.graph, taps))
            self._apart = stack.enter_context(quiet_probe(fast, self._cut_apart(twins), False))

    def _cut_apart(self, twins: Twins) -> Graph:
        """Every float layer reads graph inputs. They come as integers, which the runtime converts fastest."""
        layers: list[Layer] = []
        entries: dict[tuple[Tensor, str], Tensor] = {}
        outputs: list[Tensor] = []
        for match in dict.fromkeys(point.match for point in self.pair.points if point.match):
            head = match.chain[0].layer.copy()
            if head.subgraphs or not all(map(dialect(head).can_tap, match.reads)):
                continue
            for theirs, ours in match.reads.items():
                if (ours, theirs.dtype) not in entries:
                    entry = entries[ours, theirs.dtype] = replace(theirs, name=f"layertap/{len(entries)}", source=None)
                    meant = self.pair.described.get(ours, ours)
                    if theirs.dtype == "float32" and can_convert(head, meant):
                        stored = replace(
                            entry, name=f"{entry.name}/stored", dtype=ours.dtype, quantization=meant.quantization
                        )
                        layers.append(conversion(head, stored, entry))
                        entry = stored
                    self._feeds[entry.name] = entry, ours
            head.rewire({theirs: entries[ours, theirs.dtype] for theirs, ours in match.reads.items()})
            layers += [head, *(unit.layer.copy() for unit in match.chain[1:])]
            outputs += layers[-1].outputs
        inputs = [input_layer(entry) for entry, _ in self._feeds.values()]
        return Graph(
            [*inputs, *self.pair.with_twins_constants(layers), *map(output_layer, outputs)], format=twins.graph.format
        )

    def run(self, given: Mapping[str, Array]) -> tuple[Values, Values, Values]:
        """The quantized model's stored values, what each layer should have given, and the twin's own values."""
        inputs, twins = self.pair.graph.named_inputs(), self.pair.twins
        stored = self._model.run({name: convert(given[name], "The sample", t) for name, t in inputs.items()})
        own = {tensor: real(given[name], tensor) for name, tensor in inputs.items()}
        floats: Values = {}
        apart: Values = {}
        if twins:
            floats = self._twin.run(twin_inputs(self.pair, given))
            apart = self._apart.run(
                {
                    name: stored[ours]
                    if entry.dtype == ours.dtype
                    else entry.stored(self.pair.described.get(ours, ours).real(stored[ours]))
                    for name, (entry, ours) in self._feeds.items()
                }
            )
        for point in (each for each in self.pair.points if each.unit and each.tensor in stored):
            theirs = twins.tensors.get(point.tensor) if twins and point.match else None
            if theirs and theirs in apart:
                own[point.tensor] = theirs.real(apart[theirs]) if theirs.quantization else apart[theirs]
            elif point.unit and point.tensor not in own:
                own |= self._without_twin(point.unit, stored)
        return stored, own, floats

    def _without_twin(self, unit: Unit, stored: Values) -> Values:
        """The layer's own operator and weights, computed without rounding, stand in for a twin."""
        source = unit.data[0] if unit.converts and unit.data else None
        if source and source in stored and (source.is_float or source.quantization):
            return {unit.layer.outputs[0]: source.real(stored[source]) if source.quantization else stored[source]}
        evaluator, known = Evaluator(), ChainMap({}, stored)
        try:
            evaluator.advance(self.pair.with_constants([unit.layer])[:-1], known)
            results = evaluator.expect(unit.layer, known)
        except Unsupported:
            return {}
        return {each.tensor: _activated(each.tensor, np.asarray(each.exact.value)) for each in results}


def _activated(tensor: Tensor, exact: Array) -> Array:
    """Quantizers drop a ReLU or ReLU6, and leave its work to a range that starts at 0."""
    scale, _, low, high = span(tensor)
    return exact if low else np.clip(exact, 0, 6 if abs(high - 6) < scale else None)


def twin_inputs(pair: Pair, given: Mapping[str, Array]) -> dict[str, Array]:
    assert pair.twins
    names, theirs = pair.twins.inputs, pair.twins.graph.named_inputs()
    return {
        names[name]: convert(real(given[name], tensor), "The sample", theirs[names[name]])
        for name, tensor in pair.graph.named_inputs().items()
    }
