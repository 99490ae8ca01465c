"""The step that judges: from a graph and its observations to a judgement of each layer."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from layertap.base.errors import RuntimeFailure
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.judging.could_hide import with_hiding_measured
from layertap.judging.fault import Fault
from layertap.judging.inference import Habits
from layertap.judging.layer_judge import LayerJudge, SecondOpinion
from layertap.judging.layer_record import LayerRecord
from layertap.judging.measure import Tolerance
from layertap.judging.observation import Observation, RunFacts, UntouchedRun, Values, is_large
from layertap.judging.short_types import SHORT_TYPES
from layertap.judging.untouched import Disagreement, disagreement, identical, within_one_layer
from layertap.reference import FLOAT32, Expected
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
    #: Whether an arithmetic that nobody asked for is a finding.
    strict: bool = False
    #: Whether a fault is looked into, or only found.
    seeks_causes: bool = True
    seeks_workarounds: bool = True
    #: The arithmetics that the runtime has shown on other models.
    shown: frozenset[str] = frozenset()
    #: Is told, now and then, what is being done.
    progress: Callable[[str], object] = lambda doing: None


@dataclass(frozen=True)
class Judgement:
    graph: Graph
    records: Mapping[Layer, LayerRecord]
    faults: Sequence[Fault]
    samples: int
    #: What most float32 layers were computed in.
    precision: str
    habits: Habits
    facts: RunFacts
    #: What each control-flow layer was given in the first sample.
    arguments: Mapping[Layer, list[Array]]
    #: For the last sample: what each of the graph's outputs should be, and its allowance.
    outputs: Mapping[Tensor, tuple[Expected, Any]]
    #: How the run without taps compares, apart from the `disagreements`, which call for a search.
    untouched: Untouched | None
    disagreements: Sequence[Disagreement]
    is_large: bool
    last_untouched: UntouchedRun | None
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
            complete += 1
    except RuntimeFailure as failure:
        return replace(running.judgement(), failure=failure, failed_sample=complete)
    return running.judgement()


class Judge:
    """`judge`, for a caller that has its observations one at a time."""

    def __init__(self, graph: Graph, rules: Rules, second_opinion: SecondOpinion | None = None) -> None:
        self._graph, self._rules = graph, rules
        habits = Habits(asked=None if rules.precision == "float32" else rules.precision, shown=set(rules.shown))
        self._layers = LayerJudge(graph, rules.tolerance, habits, second_opinion, cells=rules.cells)
        self._samples, self._is_large, self._facts = 0, False, RunFacts()
        self._arguments: dict[Layer, list[Array]] = {}
        self._untouched: Untouched | None = None
        self._last_untouched: UntouchedRun | None = None
        self._disagreements: list[Disagreement] = []

    def add(self, observation: Observation) -> None:
        with in_step_with(observation.values.values()) if observation.facts.recorded else contextlib.nullcontext():
            self._add(observation)

    def _add(self, observation: Observation) -> None:
        if self._samples == 0:
            self._begin(observation)
        elif not self._rules.stateful if observation.fresh is None else observation.fresh:
            self._layers.reset()
        self._facts, self._is_large = observation.facts, is_large(observation.values)
        self._layers.add(observation.values, observation.blur, self._tell_progress, observation.unverified)
        if observation.exact_run:
            self._add_drift(observation.exact_run.drifts())
        self._samples += 1
        if observation.untouched:
            self._add_untouched(observation.values, observation.untouched.result())

    def _tell_progress(self, layers: int) -> None:
        self._rules.progress(f"Judging sample {self._samples + 1}, layer {layers} of {len(self._layers.records)}")

    def judgement(self) -> Judgement:
        records = self._layers.records
        if self._facts.recorded:
            # A dump's missing tensors can't be asked for, so what could hide in them is measured.
            records = {
                layer: replace(record, region=with_hiding_measured(record.region)) if record.region else record
                for layer, record in records.items()
            }
        faults = [fault for record in records.values() if (fault := record.fault(self._rules.strict))]
        return Judgement(
            self._graph,
            records,
            faults,
            self._samples,
            self._rules.precision if self._layers.habits.asked else _most_used(records.values()),
            self._layers.habits,
            self._facts,
            self._arguments,
            self._layers.output_allowances,
            self._untouched,
            self._disagreements,
            self._is_large,
            self._last_untouched,
        )

    def _begin(self, observation: Observation) -> None:
        self._layers.habits.declared = observation.facts.precision
        for layer in self._graph.operations:
            if layer.subgraphs:
                arguments = (observation.values.get(tensor, tensor.data) for tensor in layer.operands)
                self._arguments[layer] = [argument for argument in arguments if argument is not None]

    def _add_drift(self, drifts: Mapping[Tensor, float]) -> None:
        for layer, record in self._layers.records.items():
            for tensor in layer.outputs:
                if tensor in drifts:
                    record.drift = max(drifts[tensor], record.drift or 0.0)

    def _add_untouched(self, tapped: Values, run: UntouchedRun) -> None:
        graph, plain, self._last_untouched = self._graph, run.outputs, run
        if identical(graph, tapped, plain):
            self._untouched = worse_untouched(self._untouched, "identical")
        elif within_one_layer(graph, self._layers.output_allowances, tapped, plain):
            self._untouched = "rounding"
        else:
            self._disagreements.append(disagreement(graph, self._samples - 1, tapped, plain, run.drawn))


def _most_used(records: Iterable[LayerRecord]) -> str:
    """The type that at least half of the float32 layers that round anything were computed in."""
    counts = Counter(
        SHORT_TYPES.get(record.arithmetic or "", FLOAT32).name
        for record in records
        if record.rounded and record.worst and record.worst.tensor.dtype == "float32"
    )
    short = [name for name, count in counts.items() if name != "float32" and 2 * count >= counts.total()]
    return short[0] if short else "float32"
