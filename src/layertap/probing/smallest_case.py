"""Cutting a model down to the fewest layers that still show one finding, or one failure of the runtime."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from layertap.base.errors import RuntimeFailure
from layertap.dialects import constant_layers, dialect, feedable
from layertap.graph import Array, Graph, Layer, Tensor, cut, with_ancestors
from layertap.judging.fault import Fault
from layertap.judging.judge import Judgement, Rules, judge
from layertap.judging.layer_record import LayerRecord
from layertap.judging.observation import Observation, RunFacts, Sample, Values
from layertap.probing.probe import Probe, Suspect
from layertap.probing.second_opinion import second_opinion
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


@dataclass(frozen=True)
class WrongResult:
    """How a case comes out wrong."""

    judgement: Judgement
    record: LayerRecord
    fault: Fault
    observed: Values


def working_layers(case: Case) -> list[Layer]:
    """As users mean them, and without those that only compute constants."""
    graph = dialect(case.graph).grouped(case.graph)
    folded = constant_layers(graph)
    return [layer for layer in graph.operations if layer not in folded] or graph.operations


def cut_case(graph: Graph, layers: list[Layer], values: Values, all_outputs: bool = False) -> Case:
    """The layers with what they need, back to the tensors that `values` can feed."""
    meaning = dialect(graph)
    members = with_ancestors(layers, graph.producers(), (feedable(graph) & values.keys()).__contains__)
    read = set() if all_outputs else {tensor for layer in members for tensor in layer.operands}
    ends = [tensor for layer in layers for tensor in layer.outputs if tensor not in read and meaning.can_tap(tensor)]
    small = meaning.ungrouped(cut(graph, members, ends))
    # A faulty layer may have left other bytes than 0 and 1 in a flag.
    inputs = [np.where(values[each], True, False) if each.dtype == "bool" else values[each] for each in small.inputs]
    # Kernels and fusions are chosen by shape, so the file states those that the inputs really had.
    fixed = {
        tensor: replace(tensor, shape=array.shape, dynamic_axes=(), rank_known=True, source=None)
        for tensor, array in zip(small.inputs, inputs, strict=True)
    }
    small.replace_uses(fixed)
    for layer in small.layers:
        layer.outputs = [fixed.get(tensor, tensor) for tensor in layer.outputs]
    return Case(small, inputs)


class Reduction:
    def __init__(
        self, suspect: Suspect, rules: Rules, graph: Graph, sample: Sample, trouble: Fault | RuntimeFailure
    ) -> None:
        """`trouble` showed when `graph` ran on `sample`."""
        self._suspect, self._rules, self._graph, self._sample, self._trouble = suspect, rules, graph, sample, trouble
        self._values: Mapping[Tensor, Array] = {}
        self._all_outputs = False

    def smallest(self) -> tuple[Case, list[Layer]] | None:
        """None if it doesn't show again in one inference from a fresh state."""
        graph = self._graph
        if isinstance(self._trouble, Fault):
            with Probe(self._suspect, graph, True) as probe:
                self._values = probe.run(self._sample)
            blamed = self._trouble.layers
            starts = neighbourhoods(graph, blamed)
        else:
            fed = {tensor: self._sample[name] for name, tensor in graph.named_inputs().items()}
            self._values = example_values(graph, inputs=fed)
            # Some runtimes fail only once tensors are made outputs.
            self._all_outputs = self.shows(self._case(graph.operations)) is None
            blamed, starts = [], iter([graph.operations])

        def shows(layers: list[Layer]) -> bool:
            return self.shows(self._case(layers)) is not None

        folded = constant_layers(graph).difference(blamed)
        for start in starts:
            moving = [layer for layer in start if layer not in folded]
            if shows(moving):
                layers = shrink(moving, blamed, shows)
                return self._case(layers), layers
        return None

    def _case(self, layers: list[Layer]) -> Case:
        return cut_case(self._graph, layers, self._values, self._all_outputs)

    def shows(self, case: Case) -> WrongResult | RuntimeFailure | None:
        """How the untouched case goes wrong, if it does so in the way of the original."""
        trouble, graph = self._trouble, dialect(case.graph).grouped(case.graph)
        if not graph.outputs:
            return None
        try:
            with Probe(self._suspect, graph, False) as probe:
                observed = probe.run(case.sample)
        except RuntimeFailure as failure:
            return failure if isinstance(trouble, RuntimeFailure) and failure.kind == trouble.kind else None
        if isinstance(trouble, RuntimeFailure):
            return None
        observation = Observation(observed, RunFacts(probe.precision, probe.placement))
        judgement = judge(graph, [observation], self._rules, functools.partial(second_opinion, self._suspect, graph))
        for fault in judgement.faults:
            if not set(fault.indices).isdisjoint(trouble.indices):
                return WrongResult(judgement, judgement.records[fault.layers[-1]], fault, observed)
        return None
