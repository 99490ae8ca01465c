"""The steps of a check, for one graph: observe, judge, search, explain, and seek workarounds."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from layertap.base.errors import RuntimeFailure
from layertap.commands.check.vendor import as_quantized_by_a_vendor
from layertap.dialects import dialect
from layertap.graph import Graph, Tensor
from layertap.judging.fault import Fault
from layertap.judging.judge import Judgement, Rules, judge
from layertap.judging.observation import Sample
from layertap.probing.fusion import SearchOutcome, search
from layertap.probing.observe import observe, observe_dump
from layertap.probing.probe import Suspect
from layertap.probing.second_opinion import second_opinion
from layertap.probing.steadiness import unsteady

if TYPE_CHECKING:
    from layertap.dumps.matching import Matched


@dataclass(frozen=True)
class CheckedGraph:
    """All that the steps found out about one graph."""

    subgraph: int
    judgement: Judgement
    #: Those of the judgement and of the search.
    faults: Sequence[Fault]
    fusion: SearchOutcome = field(default_factory=SearchOutcome)
    #: What it was run on; nothing for a dump.
    samples: Iterable[Sample] = ()
    #: For how many faults there was no time to seek a cause.
    unexplained: int = 0

    @property
    def failure(self) -> RuntimeFailure | None:
        return self.judgement.failure or self.fusion.failure

    @property
    def failed_sample(self) -> int:
        return self.judgement.failed_sample if self.judgement.failure else self.fusion.failed_sample


def check_live(suspect: Suspect, graph: Graph, subgraph: int, samples: Iterable[Sample], rules: Rules) -> CheckedGraph:
    """`samples` is read again if there is something to search for."""
    graph = dialect(graph).grouped(graph)
    with contextlib.closing(observe(suspect, graph, samples, rules)) as observations:
        judgement = judge(graph, observations, rules, functools.partial(second_opinion, suspect, graph))
    fusion = search(suspect, judgement, samples, rules)
    found = [*judgement.faults, *fusion.faults]
    if not (found and rules.seeks_causes):
        return CheckedGraph(subgraph, judgement, found, fusion, samples)
    from layertap.probing.company import with_company

    faults, unexplained = _explain(found, unsteady(suspect, graph, found))
    faults = with_company(suspect, graph, faults, rules)
    if rules.seeks_workarounds:
        from layertap.probing.cure import with_workarounds

        faults = with_workarounds(suspect, judgement, faults, samples, rules)
    return CheckedGraph(subgraph, judgement, faults, fusion, samples, unexplained)


def check_dump(
    suspect: Suspect, graph: Graph, subgraph: int, matched: "Matched", most: int | None, rules: Rules
) -> CheckedGraph:
    """Nothing can be run again, so there is no search. `suspect` only lends its runtime for second opinions."""
    graph = dialect(graph).grouped(graph)
    read = functools.partial(observe_dump, graph, matched, most, rules.stateful)
    plain = judge(graph, read(), rules, functools.partial(second_opinion, suspect, graph))
    judgement = as_quantized_by_a_vendor(plain, read, rules) or plain
    if judgement.samples < plain.samples:
        matched.doubts[
            f"Only the first {judgement.samples} of {plain.samples} inferences were judged, as a vendor's "
            "quantization needs them all in memory. Check the rest as a dump of their own"
        ] = None
    faults, unexplained = _explain(judgement.faults, set())
    return CheckedGraph(subgraph, judgement, faults, unexplained=unexplained)


def _explain(faults: Sequence[Fault], changing: set[Tensor]) -> tuple[Sequence[Fault], int]:
    if not faults:
        return [], 0
    # A healthy run never pays for importing the causes.
    from layertap.causes.explanation import explain

    return explain(faults, changing)
