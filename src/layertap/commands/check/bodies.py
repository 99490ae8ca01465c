"""The bodies of control flow, each lifted out and checked as a model of its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from layertap.base.errors import InputError
from layertap.commands.check.steps import CheckedGraph, check_live
from layertap.dialects import dialect, is_stateful
from layertap.graph import Array, Graph, Tensor, cut
from layertap.judging.fault import Fault
from layertap.judging.judge import Rules, judge
from layertap.judging.layer_record import LayerRecord
from layertap.probing.probe import Suspect


@dataclass(frozen=True)
class CheckedModel:
    #: The main graph, and then each body after its caller.
    graphs: list[CheckedGraph]
    #: How many layers are in branches that these inputs don't take, and can't run.
    not_run: int = 0


def with_bodies(
    main: CheckedGraph, suspect: Suspect | None, numbers: Mapping[Graph, int], rules: Rules
) -> CheckedModel:
    """`numbers` gives each body's subgraph index. Without a `suspect`, as for a dump, no body can be run."""
    lifter = _Lifter(suspect, numbers, replace(rules, stateful=False), main.failure is not None)
    lifter.add(main)
    return CheckedModel(_named_once(lifter.graphs, numbers), lifter.not_run)


@dataclass
class _Lifter:
    suspect: Suspect | None
    numbers: Mapping[Graph, int]
    rules: Rules
    runtime_failed: bool
    graphs: list[CheckedGraph] = field(default_factory=list)
    not_run: int = 0
    _done: set[Graph] = field(default_factory=set)

    def add(self, checked: CheckedGraph) -> None:
        self.graphs.append(checked)
        for layer, caller in checked.judgement.records.items():
            for key, body in layer.subgraphs.items():
                if body not in self._done:
                    self._done.add(body)
                    visits = [arguments for name, arguments in caller.visits if name == key]
                    self._add_body(body, caller, visits, checked.judgement.arguments.get(layer, []))

    def _add_body(
        self, body: Graph, caller: LayerRecord, visits: list[Sequence[Array]], arguments: list[Array]
    ) -> None:
        """A body that the exact run never entered gets its caller's `arguments`."""
        checked, reason = self._check(body, visits or [arguments[len(arguments) - len(body.inputs) :]])
        records = checked.judgement.records
        passed_over = caller.worst and caller.judged_by == "reference" and not caller.unchecked and not visits
        if passed_over and (reason or any(record.why_unchecked for record in records.values())):
            # It is no part of this run, and is meant for other inputs.
            self.not_run += sum(len(graph.operations) for graph in (body, *body.bodies()))
            return
        if reason:
            # The caller was judged as a region, and so was all that ran inside it.
            covered = not caller.unchecked and (bool(visits and caller.worst) or caller.covered)
            records = {
                layer: replace(record, covered=covered, note=reason, judged_by=caller.judged_by)
                for layer, record in records.items()
            }
            checked = replace(checked, judgement=replace(checked.judgement, records=records))
        self.add(checked)

    def _check(self, body: Graph, inputs: list[Sequence[Array]]) -> tuple[CheckedGraph, str | None]:
        """What is known of the body, and why it couldn't be run alone, if so."""
        lifted, subgraph = cut(body, body.operations), self.numbers[body]
        reason = self._obstacle(body, lifted, inputs[0])
        if self.suspect and not reason and lifted.outputs:
            given = [dict(zip(body.inputs, arguments, strict=True)) for arguments in inputs]
            samples = [{tensor.name: _fitted(values[tensor], tensor) for tensor in lifted.inputs} for values in given]
            try:
                checked = check_live(self.suspect, lifted, subgraph, samples, self.rules)
            except InputError as refusal:
                reason = f"its subgraph can't be run alone: {refusal}"
            else:
                return checked, f"its subgraph can't be run alone: {checked.failure}" if checked.failure else None
        return CheckedGraph(subgraph, judge(dialect(lifted).grouped(lifted), [], self.rules), []), reason

    def _obstacle(self, body: Graph, lifted: Graph, arguments: Sequence[Array]) -> str | None:
        if self.suspect is None:
            return "a dump shows nothing inside a subgraph"
        if any(map(is_stateful, body.operations)):
            return "its subgraph uses the caller's state, so it can't be run alone"
        if not all(map(dialect(body).can_tap, lifted.inputs)):
            return "its subgraph takes values that can't be fed to a runtime"
        if len(arguments) != len(body.inputs) or self.runtime_failed:
            return "its subgraph's inputs are not known"
        return None


def _fitted(values: Array, tensor: Tensor) -> Array:
    """A loop's counter and condition come as scalars, however its body declares them."""
    is_scalar = values.size == 1 == math.prod(tensor.shape)
    return values.reshape(tensor.shape) if is_scalar and not tensor.fits(values.shape) else values


def _named_once(graphs: list[CheckedGraph], numbers: Mapping[Graph, int]) -> list[CheckedGraph]:
    """A fault in a body explains its caller's, which is left out."""
    faulty = {checked.subgraph for checked in graphs if checked.faults}

    def explained(fault: Fault) -> bool:
        bodies = Graph(list(fault.layers)).bodies() if fault.kind == "region" and len(fault.layers) == 1 else []
        return any(numbers[body] in faulty for body in bodies)

    return [replace(checked, faults=[fault for fault in checked.faults if not explained(fault)]) for checked in graphs]
