"""The step that judges: from a graph and its observations to a judgement of each layer."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from layertap.base.errors import RuntimeFailure
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.judging.could_hide import with_hiding_measured
from layertap.judging.fault import Fault
from layertap.judging.layer_judge import LayerJudge, SecondOpinion
from layertap.judging.layer_record import LayerRecord
from layertap.judging.measure import Tolerance, distance
from layertap.judging.observation import Observation, RunFacts, Values
from layertap.judging.precision import first_judgement
from layertap.judging.untouched import Disagreement, fingerprint, identical, negligible, within_one_layer
from layertap.reference import Expected, Precision
from layertap.reference.sizes import in_step_with
from layertap.results.check import Untouched, worse_untouched


@dataclass(frozen=True)
class Rules:
    """What the user asked of the judge."""

    tolerance: Tolerance = field(default_factory=Tolerance)
    #: What the runtime was told to compute float32 layers in.
    precision: str = "float32"
    #: Whether state is carried from each sample to the next.
    stateful: bool = False
    #: The size of each layer's maps. With 0, only faulty layers get any.
    cells: int = 0


@dataclass(frozen=True)
class Judgement:
    graph: Graph
    records: Mapping[Layer, LayerRecord]
    faults: Sequence[Fault]
    samples: int
    precision: Precision
    facts: RunFacts
    #: What each control-flow layer was given in the first sample.
    arguments: Mapping[Layer, list[Array]]
    #: For the last sample: what each of the graph's outputs should be, and its allowance.
    outputs: Mapping[Tensor, tuple[Expected, Any]]
    #: How the run without taps compares, apart from the `disagreements`, which call for a search.
    untouched: Untouched | None
    disagreements: Sequence[Disagreement]
    #: Why the observations ended early, and at which sample.
    failure: RuntimeFailure | None = None
    failed_sample: int = 0


def judge(
    graph: Graph, observations: Iterable[Observation], rules: Rules, second_opinion: SecondOpinion | None = None
) -> Judgement:
    """If the runtime fails on the way, the judgement covers what it gave before."""
    running = Judge(graph, rules, second_opinion)
    complete = 0
    try:
        for observation in observations:
            running.add(observation)
            complete += observation.untouched is not None
    except RuntimeFailure as failure:
        return replace(running.judgement(), failure=failure, failed_sample=complete)
    return running.judgement()


class Judge:
    """`judge`, for a caller that has its observations one at a time."""

    def __init__(self, graph: Graph, rules: Rules, second_opinion: SecondOpinion | None = None) -> None:
        self._graph, self._rules, self._second_opinion = graph, rules, second_opinion
        self._layers = LayerJudge(graph, rules.tolerance)
        self._samples, self._facts = 0, RunFacts()
        self._arguments: dict[Layer, list[Array]] = {}
        self._untouched: Untouched | None = None
        self._disagreements: list[Disagreement] = []

    def add(self, observation: Observation) -> None:
        with in_step_with(observation.values.values()) if observation.facts.recorded else contextlib.nullcontext():
            self._add(observation)

    def _add(self, observation: Observation) -> None:
        if self._samples == 0:
            self._add_first(observation)
        else:
            if not self._rules.stateful:
                self._layers.reset()
            self._layers.add(observation.values, observation.blur)
        if observation.exact_run:
            self._add_drift(observation.values, observation.exact_run.finish(observation.values))
        if observation.untouched is not None:
            self._add_untouched(observation.values, observation.untouched)
        self._samples += 1

    def judgement(self) -> Judgement:
        records = self._layers.records
        if self._facts.recorded:
            # A dump's missing tensors can't be asked for, so what could hide in them is measured.
            records = {
                layer: replace(record, region=with_hiding_measured(record.region)) if record.region else record
                for layer, record in records.items()
            }
        faults = [fault for record in records.values() if (fault := record.fault())]
        return Judgement(
            self._graph,
            records,
            faults,
            self._samples,
            self._layers.precision,
            self._facts,
            self._arguments,
            self._layers.output_allowances,
            self._untouched,
            self._disagreements,
        )

    def _add_first(self, observation: Observation) -> None:
        def layer_judge(precision: Precision) -> LayerJudge:
            rules = self._rules
            return LayerJudge(self._graph, rules.tolerance, precision, self._second_opinion, cells=rules.cells)

        values, facts = observation.values, observation.facts
        self._facts = facts
        self._layers = first_judgement(
            layer_judge, values, facts.delegated, self._rules.precision, facts.precision, observation.blur
        )
        for layer in self._graph.operations:
            if layer.subgraphs:
                arguments = (values.get(tensor, tensor.data) for tensor in layer.operands)
                self._arguments[layer] = [argument for argument in arguments if argument is not None]

    def _add_drift(self, observed: Values, exact: Values) -> None:
        for layer, record in self._layers.records.items():
            for tensor in layer.outputs:
                gap = distance(exact[tensor], observed[tensor]) if tensor in observed and tensor in exact else None
                if gap is not None:
                    record.drift = max(gap, record.drift or 0.0)

    def _add_untouched(self, tapped: Values, plain: Values) -> None:
        graph = self._graph
        if identical(graph, tapped, plain):
            self._untouched = worse_untouched(self._untouched, "identical")
        elif within_one_layer(graph, self._layers.output_allowances, tapped, plain):
            self._untouched = "rounding"
        else:
            self._disagreements.append(
                Disagreement(self._samples, fingerprint(graph, tapped), negligible(graph, tapped, plain))
            )
