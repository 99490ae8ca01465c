"""Cutting a model down to the fewest layers that still show one finding, or one failure of the runtime."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from layertap.base.errors import RuntimeFailure
from layertap.commands.check.graph_check import Evidence
from layertap.commands.check.inspection import Inspection
from layertap.dialects import constant_layers, dialect
from layertap.graph import Array, Graph, Layer, Tensor, ancestors, cut
from layertap.judging.judge import Judge, Values
from layertap.judging.layer_record import Record
from layertap.probing.probe import Probe
from layertap.probing.shrinking import neighbourhoods, shrink
from layertap.reference.examples import example_values


@dataclass
class Case:
    """A small model with its inputs, by position."""

    graph: Graph
    inputs: list[Array]

    @property
    def sample(self) -> dict[str, Array]:
        return dict(zip(self.graph.named_inputs(), self.inputs, strict=True))


@dataclass
class Shown:
    """How a case goes wrong: either `failure`, or the rest."""

    failure: RuntimeFailure | None = None
    judge: Judge | None = None
    record: Record | None = None
    observed: Values | None = None


class Reduction:
    def __init__(self, inspection: Inspection, evidence: Evidence) -> None:
        self._inspection, self._evidence, self._graph = inspection, evidence, evidence.graph
        self._producers, self._constant = self._graph.producers(), constant_layers(self._graph)
        self._all_outputs = False

    def smallest(self) -> tuple[Case, list[Layer]] | None:
        """None if it doesn't show again in one inference from a fresh state."""
        evidence, graph = self._evidence, self._graph
        sample = next(itertools.islice(evidence.samples, evidence.sample, None))
        if evidence.finding is None:
            fed = {tensor: sample[name] for name, tensor in graph.named_inputs().items()}
            self._values: Mapping[Tensor, Array] = example_values(graph, inputs=fed)
            # Some runtimes fail only once tensors are made outputs.
            self._all_outputs = self.shows(self._case(graph.operations)) is None
            starts = iter([graph.operations])
        else:
            with Probe(self._inspection.subject, graph, True) as probe:
                self._values = probe.run(sample)
            starts = neighbourhoods(graph, evidence.layers)

        def shows(layers: list[Layer]) -> Shown | None:
            return self.shows(self._case(layers))

        moving = (
            [layer for layer in layers if layer not in self._constant or layer in evidence.layers] for layers in starts
        )
        if (start := next(filter(shows, moving), None)) is None:
            return None
        layers = shrink(start, evidence.layers, shows)
        return self._case(layers), layers

    def _case(self, layers: list[Layer]) -> Case:
        meaning = dialect(self._graph)

        def can_feed(tensor: Tensor) -> bool:
            return tensor in self._values and meaning.can_tap(tensor) and self._producers[tensor] not in self._constant

        members = {
            *layers,
            *ancestors((tensor for layer in layers for tensor in layer.operands), self._producers, can_feed),
        }
        read = set() if self._all_outputs else {tensor for layer in members for tensor in layer.operands}
        ends = [
            tensor for layer in layers for tensor in layer.outputs if tensor not in read and meaning.can_tap(tensor)
        ]
        small = meaning.ungrouped(cut(self._graph, members, ends))
        inputs = [self._values[tensor] for tensor in small.inputs]
        # Kernels and fusions are chosen by shape, so the file states those that the inputs really had.
        fixed = {
            tensor: replace(tensor, shape=values.shape, dynamic_axes=(), rank_known=True, source=None)
            for tensor, values in zip(small.inputs, inputs, strict=True)
        }
        small.replace_uses(fixed)
        for layer in small.layers:
            layer.outputs = [fixed.get(tensor, tensor) for tensor in layer.outputs]
        return Case(small, inputs)

    def shows(self, case: Case) -> Shown | None:
        """Whether the untouched case goes wrong in the way of the evidence."""
        evidence, graph = self._evidence, dialect(case.graph).grouped(case.graph)
        if not graph.outputs:
            return None
        try:
            with Probe(self._inspection.subject, graph, False) as probe:
                observed = probe.run(case.sample)
        except RuntimeFailure as failure:
            original = self._inspection.result.failure
            return Shown(failure) if evidence.finding is None and original and failure.kind == original.kind else None
        if evidence.finding is None:
            return None
        judge = Judge(graph, self._inspection.tolerance, evidence.precision, self._inspection.second_opinion(graph))
        judge.add(observed)
        for record in judge.records.values():
            found = record.finding(0)
            if found and set(found.layers) & set(evidence.finding.layers):
                return Shown(None, judge, record, observed)
        return None
