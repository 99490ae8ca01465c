"""The check of a whole model: its graph, and then the bodies of its control flow."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from layertap.base.errors import InputError, RuntimeFailure
from layertap.commands.check.graph_check import Evidence, GraphCheck
from layertap.dialects import dialect, is_stateful
from layertap.graph import Array, Graph, Layer, Tensor, cut
from layertap.judging.judge import SecondOpinion
from layertap.judging.layer_record import Record
from layertap.judging.maps import cells_for
from layertap.judging.measure import Tolerance
from layertap.probing.fusion import Sample
from layertap.probing.probe import Subject
from layertap.probing.second_opinion import second_opinion
from layertap.results.check import CheckResult, Failure, Observed

if TYPE_CHECKING:
    from layertap.dumps.matching import Matched


@dataclass
class Inspection:
    """Fills in `result`. `numbers` gives each graph's subgraph index."""

    subject: Subject
    tolerance: Tolerance
    result: CheckResult
    numbers: dict[Graph, int]
    stateful: bool = False
    details: bool = False
    evidence: list[Evidence] = field(default_factory=list)

    def second_opinion(self, graph: Graph) -> SecondOpinion:
        return functools.partial(second_opinion, self.subject, graph)

    def _check(self, graph: Graph, subgraph: int, stateful: bool) -> GraphCheck:
        cells = cells_for(len(self.result._outline)) * self.details
        return GraphCheck(self.subject, self.tolerance, self.result, self.evidence, graph, subgraph, stateful, cells)

    def run(self, graph: Graph, samples: Iterable[Sample]) -> None:
        self._done, self._not_run, self._live = {graph}, 0, True
        check = self._check(graph, self.numbers[graph], self.stateful)
        try:
            check.run(samples)
        except RuntimeFailure as failure:
            self.result.failure = Failure(failure.kind, failure.reason)
            self.evidence.append(Evidence(check.judge.graph, samples, check.current, check.judge.precision))
        self.result.samples, self.result.precision = check.count, check.judge.precision.name
        self._finish(check)
        kept = {id(each) for each in self.result.findings}
        self.evidence = [each for each in self.evidence if each.finding is None or id(each.finding) in kept]
        if self._not_run:
            self.result.notes.append(
                f"Not checked: {self._not_run} layers in branches that these inputs don't take and can't run."
            )

    def run_recorded(self, graph: Graph, matched: "Matched", most: int | None) -> None:
        self._done, self._not_run, self._live = {graph}, 0, False
        check = self._check(graph, self.numbers[graph], self.stateful)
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

    def _finish(self, check: GraphCheck) -> None:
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
        check = self._check(lifted, self.numbers[body], stateful=False)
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

    def _drop_explained(self, check: GraphCheck) -> None:
        """A fault in a body explains its caller's: name it once."""
        result = self.result
        for layer in (each for each in check.judge.records if each.subgraphs):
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
