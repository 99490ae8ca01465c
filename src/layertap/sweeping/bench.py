"""Running probes on the suspect, and judging each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from layertap.backends.base import Backend
from layertap.base.errors import RuntimeFailure
from layertap.base.placement import Placement
from layertap.dialects import constant_layers, dialect, is_stateful
from layertap.graph import Array, Graph, Tensor
from layertap.judging.arithmetics.approximations import FAST_APPROXIMATION
from layertap.judging.judge import Judgement, Rules, judge
from layertap.judging.observation import Observation, RunFacts, Values
from layertap.probing.smallest_case import Case, WrongResult
from layertap.reference import Expected
from layertap.sweeping.together import companies, prefix, side_by_side

Status = Literal["right", "wrong", "unchecked", "unsupported", "crashed", "hung"]
#: A shared load that is refused is tried again in so many parts.
_PARTS = 4


@dataclass(frozen=True)
class Trial:
    """What became of one probe."""

    case: Case
    status: Status
    #: Why it was not judged, in the runtime's words or ours.
    reason: str = ""
    wrong: WrongResult | None = None
    #: What a right one was judged by in place of its declared type.
    arithmetics: frozenset[str] = frozenset()
    #: For one that was judged and is not wrong: its tensors, and how far each output may be off.
    observed: Values = field(default_factory=dict)
    allowances: Mapping[Tensor, tuple[Expected, Any]] = field(default_factory=dict)


@dataclass
class Bench:
    backend: Backend
    options: Mapping[str, Any]
    rules: Rules = field(default_factory=Rules)
    #: Who ran the latest model, where there is a choice.
    placement: Placement | None = None

    def run(self, cases: Sequence[Case], shared: bool = True) -> list[Trial]:
        """Where a `shared` load fails, its parts are tried, so that each probe gets its own result."""
        trials: dict[int, Trial] = {}
        groups = companies([case.graph for case in cases]) if shared else ([each] for each in range(len(cases)))
        with np.errstate(all="ignore"):
            for positions in groups:
                trials.update(zip(positions, self._together([cases[each] for each in positions]), strict=True))
        return [trials[position] for position in range(len(cases))]

    def expect(self, habits: frozenset[str]) -> None:
        """Judge by the arithmetics that the runtime is known for. Few probes are large enough to show one's form."""
        self.rules = replace(self.rules, shown=habits | {FAST_APPROXIMATION})

    def alone(self, case: Case) -> Trial:
        return self.run([case])[0]

    def _together(self, cases: list[Case]) -> list[Trial]:
        try:
            return self._in_one_load(cases)
        except RuntimeFailure as failure:
            if len(cases) == 1:
                status: Any = "unsupported" if failure.kind == "refused" else failure.kind
                return [Trial(cases[0], status, failure.reason)]
            # Each crash costs a restart, so there is no halving for those.
            size = -(-len(cases) // _PARTS) if failure.kind == "refused" else 1
        return [trial for start in range(0, len(cases), size) for trial in self._together(cases[start : start + size])]

    def _in_one_load(self, cases: list[Case]) -> list[Trial]:
        graph = side_by_side([case.graph for case in cases]) if len(cases) > 1 else cases[0].graph
        inputs = [values for case in cases for values in case.inputs]
        # A second inference shows whether state is carried over. A command starts afresh each time.
        has_state = self.backend.name != "command" and any(map(is_stateful, graph.operations))
        with self.backend.load(graph, self.options) as program:
            runs = [iter([np.array(each) for each in program.run(inputs)]) for _ in range(1 + has_state)]
            self.placement, facts = program.placement, RunFacts(program.precision, program.placement)
        trials = []
        for position, case in enumerate(cases):
            outputs = [[next(run) for _ in case.graph.outputs] for run in runs]
            if self._was_left_to_others(case.graph, prefix(position) if len(cases) > 1 else "", graph):
                assert self.placement
                trials.append(
                    Trial(case, "unsupported", self.placement.reason or f"{self.placement.first} left it to the CPU")
                )
            else:
                trials.append(self._judged(case, outputs, facts))
        return trials

    def _was_left_to_others(self, own: Graph, start: str, loaded: Graph) -> bool:
        """A layer that the user's device handed back to the CPU says nothing about that device."""
        placement = self.placement
        if placement is None or not placement.was_asked:
            return False
        if placement.is_idle:
            return True
        folded = constant_layers(own)
        runners = [placement.ran_on.get(start + layer.name) for layer in own.operations if layer not in folded]
        if not any(runners) and start and placement.taken != len(loaded.operations):
            raise RuntimeFailure(self.backend.name, "refused", "it doesn't tell which of the probes it took")
        return any(runner not in (None, placement.first) for runner in runners)

    def _judged(self, case: Case, runs: list[list[Array]], facts: RunFacts) -> Trial:
        graph, given = dialect(case.graph).grouped(case.graph), dict(zip(case.graph.inputs, case.inputs, strict=True))
        if any(values.dtype.hasobject for values in runs[0]):
            return Trial(case, "unchecked", "the runtime doesn't hand its output over as numbers")
        seen = [Observation(given | dict(zip(graph.outputs, outputs, strict=True)), facts) for outputs in runs]
        judgement = judge(graph, seen[:1], self.rules)
        if len(seen) > 1 and not judgement.faults:
            judgement = judge(graph, seen, replace(self.rules, stateful=True))
        # That an exact result is too large for its type is the probe's doing.
        for fault in (each for each in judgement.faults if each.kind != "overflow"):
            wrong = WrongResult(judgement, judgement.records[fault.layers[-1]], fault, seen[fault.sample].values)
            return Trial(case, "wrong", wrong=wrong)
        if doubt := _doubt(judgement):
            return Trial(case, "unchecked", doubt, observed=seen[0].values, allowances=judgement.outputs)
        used = frozenset(
            each.arithmetic for each in judgement.records.values() if each.arithmetic and not each.asked_for
        )
        return Trial(case, "right", arithmetics=used, observed=seen[0].values, allowances=judgement.outputs)


def _doubt(judgement: Judgement) -> str | None:
    for record in judgement.records.values():
        if reason := record.why_unchecked or record.overflow:
            return reason
        if record.region and not record.region.conclusive:
            return "a fault could hide where its layers were judged together"
    return None
