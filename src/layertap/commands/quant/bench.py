"""The three inferences of a sample: the quantized model, its twin, and the twin's layers cut apart."""

import contextlib
from collections import ChainMap, defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from layertap.commands.quant.statistics import span
from layertap.dialects import dialect
from layertap.dialects.quantized import can_convert, conversion
from layertap.graph import Array, Graph, Layer, Tensor, input_layer, output_layer
from layertap.inputs.arrays import convert, real
from layertap.probing.probe import Suspect
from layertap.probing.quiet import quiet_probe
from layertap.quantization.classes import class_scores
from layertap.quantization.comparison import ends
from layertap.quantization.pairing.dynamic import in_float
from layertap.quantization.pairing.pair import Pair, Values, twin_inputs
from layertap.quantization.pairing.twins import Match, Twins
from layertap.quantization.pairing.units import Unit
from layertap.reference import Evaluator, Unsupported


class Bench:
    """The pair on its runtimes. What `run` returns is valid until the next `run`."""

    def __init__(self, pair: Pair, suspect: Suspect, fast: Suspect, stack: contextlib.ExitStack) -> None:
        self.pair, self._model = pair, stack.enter_context(quiet_probe(suspect, pair.graph, True))
        #: The twin's tensor for each output, and the position of the output that may hold class scores.
        self.ends, self.scores = ends(pair), class_scores(pair, has_labels=True)
        self._feeds: dict[str, tuple[Tensor, Tensor]] = {}
        #: For each point, the tensor that its float layer gives when cut apart.
        self._results: dict[Tensor, Tensor] = {}
        if twins := pair.twins:
            wanted = {twins.tensors.get(point.tensor) for point in pair.points}
            taps = [layer for layer in twins.graph.operations if wanted.intersection(layer.outputs)]
            self._twin = stack.enter_context(quiet_probe(fast, twins.graph, taps))
            self._apart = stack.enter_context(quiet_probe(fast, self._cut_apart(twins), False))

    def _cut_apart(self, twins: Twins) -> Graph:
        """Every float layer reads graph inputs. They come as integers, which the runtime converts fastest."""
        layers: list[Layer] = []
        entries: dict[tuple[Tensor, str], Tensor] = {}
        points = defaultdict[Match, list[Tensor]](list)
        for point in self.pair.points:
            if point.match and point.tensor in twins.tensors:
                points[point.match].append(point.tensor)
        for number, (match, tensors) in enumerate(points.items()):
            chain = [unit.layer.copy() for unit in match.chain]
            head = chain[0]
            if any(layer.subgraphs for layer in chain) or not all(map(dialect(head).can_tap, match.reads)):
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
            # Regions may share layers, as those of a mask. Each gets its own copy.
            copies = _renamed(chain, f"layertap/region {number}") if match.fused else {}
            for layer in chain:
                layer.rewire({theirs: entries[ours, theirs.dtype] for theirs, ours in match.reads.items()})
            layers += chain
            self._results |= {tensor: copies.get(twins.tensors[tensor], twins.tensors[tensor]) for tensor in tensors}
        inputs = [input_layer(entry) for entry, _ in self._feeds.values()]
        outputs = [output_layer(tensor) for tensor in dict.fromkeys(self._results.values())]
        return Graph([*inputs, *self.pair.with_twins_constants(layers), *outputs], format=twins.graph.format)

    def _fed(self, entry: Tensor, ours: Tensor, values: Array) -> Array:
        if entry.dtype == ours.dtype:
            return values
        meant = self.pair.described.get(ours, ours)
        return entry.stored(meant.real(values) if meant.quantization or entry.quantization else values)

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
                {name: self._fed(entry, ours, stored[ours]) for name, (entry, ours) in self._feeds.items()}
            )
        for point in (each for each in self.pair.points if each.unit and each.tensor in stored):
            theirs = self._results.get(point.tensor)
            if theirs and theirs in apart:
                own[point.tensor] = theirs.real(apart[theirs]) if theirs.quantization else apart[theirs]
            elif point.unit and point.tensor not in own:
                for tensor, values in self._without_twin(point.unit, stored).items():
                    own.setdefault(tensor, values)
        return stored, own, floats

    def _without_twin(self, unit: Unit, stored: Values) -> Values:
        """The layer's own operator and weights, computed without rounding, stand in for a twin."""
        source = unit.data[0] if unit.converts and unit.data else None
        if source and source in stored and (source.is_float or source.quantization):
            return {unit.layer.outputs[0]: source.real(stored[source]) if source.quantization else stored[source]}
        if unit.operator == "Gather" and unit.members:
            # A look-up in a quantized table rounds nothing.
            result = unit.layer.outputs[0]
            return {result: result.real(stored[result])}
        layers = in_float(unit) if unit.dynamic and unit.operands else unit.members or [unit.layer]
        evaluator, known = Evaluator(), ChainMap({}, stored)
        try:
            evaluator.advance(self.pair.with_constants(layers)[:-1], known)
            results = evaluator.expect(layers[-1], known)
        except Unsupported:
            return {}
        return {each.tensor: _activated(each.tensor, np.asarray(each.exact.value)) for each in results}


def _renamed(layers: list[Layer], prefix: str) -> dict[Tensor, Tensor]:
    """Give the layers and their outputs new names. The result has the new tensor for each old one."""
    copies: dict[Tensor, Tensor] = {}
    for layer in layers:
        layer.rewire(copies)
        for tensor in layer.outputs:
            if tensor.dtype != "omitted":
                copies[tensor] = replace(tensor, name=f"{prefix}/{tensor.name}", source=None)
        layer.name, layer.outputs = f"{prefix}/{layer.name}", [copies.get(tensor, tensor) for tensor in layer.outputs]
    return copies


def _activated(tensor: Tensor, exact: Array) -> Array:
    """Quantizers drop a ReLU or ReLU6, and leave its work to a range that starts at 0."""
    scale, _, low, high = span(tensor)
    return exact if low else np.clip(exact, 0, 6 if abs(high - 6) < scale else None)
