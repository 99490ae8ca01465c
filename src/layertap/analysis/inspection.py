"""The check of one graph: the tapped run, the untouched run, and then the bodies of its control flow."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from layertap.analysis import fusion
from layertap.analysis.drift import Drift
from layertap.analysis.fusion import Sample
from layertap.analysis.hiding import measure_hiding
from layertap.analysis.judge import Blur, Judge, SecondOpinion, Values
from layertap.analysis.measure import Tolerance
from layertap.analysis.precision import first_judgement
from layertap.analysis.probe import Probe, Subject
from layertap.analysis.record import Record
from layertap.analysis.results import CheckResult, Failure, Finding, Observed
from layertap.analysis.second_opinion import second_opinion
from layertap.dialects import dialect, is_stateful
from layertap.errors import InputError, RuntimeFailure
from layertap.graph import Array, Graph, Layer, Tensor, cut
from layertap.reference import Precision

if TYPE_CHECKING:
    from layertap.dumps.matching import Matched

_UNTOUCHED_ORDER = (None, "identical", "rounding", "differs")


@dataclass(frozen=True)
class Evidence:
    """Where a finding was made, or with no `finding`, where the runtime failed."""

    graph: Graph
    samples: Iterable[Sample]
    sample: int
    precision: Precision
    finding: Finding | None = None
    layers: Sequence[Layer] = ()


@dataclass
class Inspection:
    """Fills in `result`. `numbers` gives each graph's subgraph index."""

    subject: Subject
    tolerance: Tolerance
    result: CheckResult
    numbers: dict[Graph, int]
    stateful: bool = False
    evidence: list[Evidence] = field(default_factory=list)

    def second_opinion(self, graph: Graph) -> SecondOpinion:
        return functools.partial(second_opinion, self.subject, graph)

    def run(self, graph: Graph, samples: Iterable[Sample]) -> None:
        self._done, self._not_run, self._live = {graph}, 0, True
        check = _GraphCheck(self, graph, self.numbers[graph], self.stateful)
        try:
            check.run(samples)
        except RuntimeFailure as failure:
            self.result.failure = Failure(failure.kind, failure.reason)
            self.evidence.append(Evidence(check.judge.graph, samples, check.current, check.judge.precision))
        self.result.samples, self.result.precision = check.count, check.judge.precision.name
        self._finish(check)
        self.evidence = [each for each in self.evidence if each.finding is None or each.finding in self.result.findings]
        if self._not_run:
            self.result.notes.append(
                f"Not checked: {self._not_run} layers in branches that these inputs don't take and can't run."
            )

    def run_recorded(self, graph: Graph, matched: "Matched", most: int | None) -> None:
        self._done, self._not_run, self._live = {graph}, 0, False
        check = _GraphCheck(self, graph, self.numbers[graph], self.stateful)
        check.read(matched, most)
        self.result.samples, self.result.precision = check.count, check.judge.precision.name
        self._finish(check)
        recording, computed = matched.recording, len(matched.tensors - set(graph.inputs))
        self.result.observed = Observed(
            recording.path,
            recording.format,
            computed,
            [*matched.unmatched],
            [*matched.assumed],
            recording.cut_off,
            check.dump_next(),
        )
        self.result.notes += recording.notes

    def _finish(self, check: "_GraphCheck") -> None:
        check.report()
        for layer, record in check.judge.records.items():
            for key, body in layer.subgraphs.items():
                if body not in self._done:
                    self._done.add(body)
                    self._lift(body, record, [each for name, each in record.visits if name == key], check.arguments)
        self._drop_explained(check)

    def _lift(
        self, body: Graph, caller: Record, visits: list[Sequence[Array]], spare: dict[Layer, list[Array]]
    ) -> None:
        """Check a body as a model of its own. One that the exact run never entered gets its caller's arguments."""
        lifted = cut(body, body.operations)
        check = _GraphCheck(self, lifted, self.numbers[body], stateful=False)
        arguments = spare.get(caller.layer, [])
        inputs = visits or [arguments[len(arguments) - len(body.inputs) :]]
        reason = None
        if not self._live:
            reason = "a dump shows nothing inside a subgraph"
        elif any(map(is_stateful, body.operations)):
            reason = "its subgraph uses the caller's state, so it can't be run alone"
        elif not all(map(dialect(body).can_tap, lifted.inputs)):
            reason = "its subgraph takes values that can't be fed to a runtime"
        elif len(inputs[0]) != len(body.inputs) or self.result.failure:
            reason = "its subgraph's inputs are not known"
        elif lifted.outputs:
            given = [dict(zip(body.inputs, each, strict=True)) for each in inputs]
            try:
                check.run(
                    [{tensor.name: _fitted(values[tensor], tensor) for tensor in lifted.inputs} for values in given]
                )
            except (RuntimeFailure, InputError) as failure:
                reason = f"its subgraph can't be run alone: {failure}"
        skipped = caller.worst and caller.judged_by == "reference" and not caller.unchecked and not visits
        if skipped and (reason or any(record.unchecked for record in check.judge.records.values())):
            # It is no part of this run, and is meant for other inputs.
            self._not_run += sum(len(each.operations) for each in (body, *body.bodies()))
            return
        # The caller was judged as a region, and so was all that ran inside it.
        covered = not caller.unchecked and (bool(visits and caller.worst) or caller.covered)
        for record in check.judge.records.values() if reason else ():
            record.covered, record.note, record.judged_by = covered, reason, caller.judged_by
        self._finish(check)

    def _drop_explained(self, check: "_GraphCheck") -> None:
        """A fault in a body explains its caller's: name it once."""
        result = self.result
        for layer in check.judge.records:
            inner = {self.numbers[body] for body in Graph([layer]).bodies()}
            if any(each.subgraph in inner for each in result.findings):
                mine = ("region", check.subgraph, [layer.index])
                result.findings = [each for each in result.findings if (each.kind, each.subgraph, each.layers) != mine]


def _fitted(values: Array, tensor: Tensor) -> Array:
    """A loop's counter and condition come as scalars, however its body declares them."""
    return (
        values.reshape(tensor.shape)
        if values.size == 1 == math.prod(tensor.shape) and not tensor.fits(values.shape)
        else values
    )


class _GraphCheck:
    def __init__(self, inspection: Inspection, graph: Graph, subgraph: int, stateful: bool) -> None:
        self._subject, self._tolerance, self._result = inspection.subject, inspection.tolerance, inspection.result
        graph, self._inspection = dialect(graph).grouped(graph), inspection
        self._graph, self.subgraph, self._stateful = graph, subgraph, stateful
        self.judge, self.count = Judge(graph, self._tolerance), 0
        #: What each control-flow layer was given in the first sample.
        self.arguments: dict[Layer, list[Array]] = {}
        self._delegated: set[Layer] | None = None
        self._stand_ins: set[Layer] = set()
        self.current, self._recorded = 0, False
        self._samples: Iterable[Sample] = ()
        self._outcomes: list[fusion.Outcome] = []

    def _new_judge(self, precision: Precision) -> Judge:
        return Judge(self._graph, self._tolerance, precision, self._inspection.second_opinion(self._graph))

    def run(self, samples: Iterable[Sample]) -> None:
        self._samples = samples
        drift, history = Drift(self._graph), list[Sample]()
        with contextlib.ExitStack() as stack:
            stack.callback(drift.abandon)
            tapped = untouched = None
            for number, sample in enumerate(samples):
                self.current = number
                history = [*history, sample] if self._stateful else [sample]
                if not self._stateful:
                    self.judge.reset()
                drift.start(sample, fresh=not self._stateful)
                tapped = tapped or stack.enter_context(Probe(self._subject, self._graph, True))
                self._delegated, self._stand_ins = tapped.delegated, tapped.stand_ins
                observed = tapped.run(sample, fresh=not self._stateful)
                self._add(observed, tapped.precision)
                drift.finish(observed, self.judge.records)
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
        rank = max(_UNTOUCHED_ORDER.index(each) for each in (state, self._result.untouched))
        self._result.untouched = _UNTOUCHED_ORDER[rank]  # type: ignore[assignment]

    def _blame(self, found: Finding, layers: Sequence[Layer], sample: int) -> None:
        self._result.findings.append(found)
        self._inspection.evidence.append(
            Evidence(self._graph, self._samples, sample, self.judge.precision, found, layers)
        )

    def report(self) -> None:
        result, records = self._result, self.judge.records
        findings = {layer: record.finding(self.subgraph) for layer, record in records.items()}
        for layer, found in findings.items():
            if found:
                region = records[layer].region if found.kind == "region" else None
                self._blame(found, region.layers if region else [layer], records[layer].worst_sample)
        for layer, record in records.items():
            if record.region and (len(record.region.layers) > 1 or layer.subgraphs):
                # A body is checked by itself, which settles what its caller's region could hide.
                record.region.conclusive |= bool(layer.subgraphs) and not self._recorded
                result.regions.append(record.region.region(self.subgraph))
        fused = {layer for outcome in self._outcomes for group in outcome.blamed for layer in group.layers}
        worst = max(self._outcomes, key=lambda each: (bool(each.findings), each.verdict == "differs"), default=None)
        if worst:
            for found, group in zip(worst.findings, worst.blamed, strict=True):
                self._blame(found, group.layers, worst.sample)
            result.regions += [region.region(self.subgraph) for region in worst.regions]
        for layer, record in records.items():
            if not self.count and not record.note:
                record.unchecked = "the runtime gave no result"
            elif layer in self._stand_ins:
                record.unchecked = f"{self._subject.backend} lacks it, and the reference ran it instead"
            result.layers.append(record.result(self.subgraph, bool(findings[layer]) or layer in fused))
            result.layers[-1].delegated = None if self._delegated is None else layer in self._delegated
