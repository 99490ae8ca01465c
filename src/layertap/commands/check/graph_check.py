"""The check of one graph: its tapped and untouched runs, or a recording of it."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from layertap.base.errors import InputError
from layertap.dialects import dialect
from layertap.graph import Array, Graph, Layer, Tensor
from layertap.judging.could_hide import measure_hiding
from layertap.judging.drift import Drift
from layertap.judging.evidence import Scene
from layertap.judging.judge import Blur, Judge, Values
from layertap.judging.maps import FAULT_CELLS, FAULT_VIEWS, layer_view
from layertap.judging.measure import Tolerance
from layertap.judging.precision import first_judgement
from layertap.probing import fusion
from layertap.probing.fusion import Sample
from layertap.probing.probe import Probe, Subject
from layertap.probing.second_opinion import second_opinion
from layertap.reference import Precision, Unsupported
from layertap.reference.sizes import in_step_with
from layertap.results.check import CheckResult, Finding

if TYPE_CHECKING:
    from layertap.dumps.matching import Matched

UNTOUCHED_ORDER = (None, "identical", "rounding", "differs")


@dataclass(frozen=True)
class Evidence:
    """Where a finding was made, or with no `finding`, where the runtime failed."""

    graph: Graph
    samples: Iterable[Sample]
    sample: int
    precision: Precision
    finding: Finding | None = None
    layers: Sequence[Layer] = ()


class GraphCheck:
    def __init__(
        self,
        subject: Subject,
        tolerance: Tolerance,
        result: CheckResult,
        evidence: list[Evidence],
        graph: Graph,
        subgraph: int,
        stateful: bool,
        cells: int,
    ) -> None:
        """`cells` is the size of each layer's maps; with 0, only faulty layers get any."""
        self._cells = cells
        self._subject, self._tolerance, self._result = subject, tolerance, result
        graph, self._evidence = dialect(graph).grouped(graph), evidence
        self._graph, self.subgraph, self._stateful = graph, subgraph, stateful
        self.judge, self.count = Judge(graph, self._tolerance), 0
        #: What each control-flow layer was given in the first sample.
        self.arguments: dict[Layer, list[Array]] = {}
        self._delegated: set[Layer] | None = None
        self._stand_ins: set[Layer] = set()
        self.current, self._recorded = 0, False
        self._samples: Iterable[Sample] = ()
        self._outcomes: list[fusion.Outcome] = []
        self._scenes: list[tuple[Finding, Sequence[Layer], Scene]] = []

    def _new_judge(self, precision: Precision) -> Judge:
        other = functools.partial(second_opinion, self._subject, self._graph)
        return Judge(self._graph, self._tolerance, precision, other, cells=self._cells)

    def run(self, samples: Iterable[Sample]) -> None:
        self._samples = samples
        drift, history = Drift(self._graph), list[Sample]()
        with contextlib.ExitStack() as stack, contextlib.ExitStack() as taps:
            stack.callback(drift.abandon)
            tapped = untouched = None
            for number, sample in enumerate(samples):
                self.current = number
                history = [*history, sample] if self._stateful else [sample]
                if not self._stateful:
                    self.judge.reset()
                drift.start(sample, fresh=not self._stateful)
                tapped = tapped or taps.enter_context(Probe(self._subject, self._graph, True))
                self._delegated, self._stand_ins = tapped.delegated, tapped.stand_ins
                observed = tapped.run(sample, fresh=not self._stateful)
                self._add(observed, tapped.precision)
                drift.finish(observed, self.judge.records)
                if isinstance(samples, Sized) and number == len(samples) - 1:
                    # The runtime needn't hold the weights twice.
                    taps.close()
                untouched = untouched or stack.enter_context(Probe(self._subject, self._graph, False))
                if self.count == 1 and untouched.integer_kernels is not None and self.subgraph == 0:
                    counts = f"{untouched.integer_kernels} without taps, and {tapped.integer_kernels} with them"
                    self._result.notes.append(f"Integer kernels that the runtime chose: {counts}.")
                self._compare(observed, untouched.run(sample, fresh=not self._stateful), history)

    def read(self, matched: "Matched", most: int | None) -> None:
        drift, self._recorded = Drift(self._graph), True
        for observation in itertools.islice(matched, most):
            for tensor in (each for each in self._graph.inputs if each not in observation.values):
                raise InputError(
                    f"{matched.recording.path} doesn't hold the input {tensor.name!r}. Give what the "
                    f"device got with -i."
                )
            if not self._stateful:
                self.judge.reset()
            with in_step_with(observation.values.values()):
                drift.start(
                    {name: observation.values[t] for name, t in self._graph.named_inputs().items()}, not self._stateful
                )
                self._add(observation.values, matched.recording.precision, observation.blur)
                drift.finish(observation.values, self.judge.records)
        for record in self.judge.records.values():
            if record.region:
                measure_hiding(record.region)

    def dump_next(self) -> list[str]:
        """All that a short doubtful region hides, the quarters of a long one, and outputs that weren't seen."""
        wanted: list[Tensor] = []
        regions = [record.region for record in self.judge.records.values() if record.region]
        for region in [each for each in regions if each.measure.wrong] or [
            each for each in regions if not each.conclusive
        ]:
            hidden = [t for layer in region.layers[:-1] for t in layer.outputs if dialect(layer).can_tap(t)]
            wanted += hidden if len(hidden) <= 4 else [hidden[len(hidden) * quarter // 4] for quarter in (1, 2, 3)]
        judged = {record.worst.tensor for record in self.judge.records.values() if record.worst}
        unseen = [
            t
            for layer, record in self.judge.records.items()
            for t in layer.outputs
            if not record.worst and t not in judged
        ]
        return list(
            dict.fromkeys(
                tensor.name for tensor in (*wanted, *(each for each in unseen if each in self._graph.outputs))
            )
        )

    def _add(self, observed: Values, declared: str | None, blur: Blur | None = None) -> None:
        if self.count:
            self.judge.add(observed, blur)
        else:
            self.judge = first_judgement(
                self._new_judge, observed, self._delegated, self._subject.options.precision, declared, blur
            )
            for layer in (each for each in self._graph.operations if each.subgraphs):
                values = (observed.get(tensor, tensor.data) for tensor in layer.operands)
                self.arguments[layer] = [each for each in values if each is not None]
        self.count += 1

    def _compare(self, tapped: Values, untouched: Values, history: Sequence[Sample]) -> None:
        state: str
        if fusion.identical(self._graph, tapped, untouched):
            state = "identical"
        elif fusion.within_one_layer(self.judge, tapped, untouched):
            state = "rounding"
        elif any(outcome.findings for outcome in self._outcomes):
            state = "differs"
        else:
            self._outcomes.append(
                fusion.Search(self._subject, self.judge, history, self.subgraph).run(tapped, untouched)
            )
            state, self._outcomes[-1].sample = self._outcomes[-1].verdict, self.current
        rank = max(UNTOUCHED_ORDER.index(each) for each in (state, self._result.untouched))
        self._result.untouched = UNTOUCHED_ORDER[rank]  # type: ignore[assignment]

    def _explain(self) -> None:
        from layertap.causes.explanation import explain
        from layertap.probing.steadiness import unsteady

        for _, _, scene in self._scenes[:FAULT_VIEWS]:
            with contextlib.suppress(Unsupported):
                allowance, seen = scene.allowance, scene.observed[scene.tensor]
                found = layer_view(scene.layer, scene.expected(), seen, allowance, scene.sample, FAULT_CELLS)
                self.judge.records[scene.layer].view = found
        scenes = [scene for each, _, scene in self._scenes if each.kind != "rounding"]
        changing = set() if self._recorded else unsteady(self._subject, self._graph, scenes)
        if left_out := explain(self._scenes, changing):
            self._result.notes.append(f"No cause was sought for the last {left_out} findings, for lack of time.")

    def _blame(self, found: Finding, layers: Sequence[Layer], sample: int, scene: Scene | None) -> None:
        if scene:
            self._scenes.append((found, layers, scene if found.kind == "rounding" else replace(scene, sample=sample)))
        self._result.findings.append(found)
        self._evidence.append(Evidence(self._graph, self._samples, sample, self.judge.precision, found, layers))

    def report(self) -> None:
        result, records = self._result, self.judge.records
        findings = {layer: record.finding(self.subgraph) for layer, record in records.items()}
        for layer, found in findings.items():
            if found:
                record = records[layer]
                region = record.region if found.kind == "region" else None
                scene = record.leaning if found.kind == "rounding" else record.worst.scene if record.worst else None
                self._blame(found, region.layers if region else [layer], record.worst_sample, scene)
        for layer, record in records.items():
            if record.region and (len(record.region.layers) > 1 or layer.subgraphs):
                # A body is checked by itself, which settles what its caller's region could hide.
                record.region.conclusive |= bool(layer.subgraphs) and not self._recorded
                result.regions.append(record.region.region(self.subgraph))
        fused = {layer for outcome in self._outcomes for group in outcome.blamed for layer in group.layers}
        worst = max(self._outcomes, key=lambda each: (bool(each.findings), each.verdict == "differs"), default=None)
        if worst:
            for found, group in zip(worst.findings, worst.blamed, strict=True):
                self._blame(found, group.layers, worst.sample, group.measure.scene)
            result.regions += [region.region(self.subgraph) for region in worst.regions]
        if self._scenes:
            self._explain()
        for layer, record in records.items():
            if not self.count and not record.note:
                record.unchecked = "the runtime gave no result"
            elif layer in self._stand_ins:
                record.unchecked = f"{self._subject.backend} lacks it, and the reference ran it instead"
            result.layers.append(record.result(self.subgraph, bool(findings[layer]) or layer in fused))
            result.layers[-1].delegated = None if self._delegated is None else layer in self._delegated
