"""Faults that vanish when every layer is tapped: finding them with few taps, and narrowing them down."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from layertap.base.errors import RuntimeFailure
from layertap.dialects import constant_layers, is_stateful
from layertap.graph import Layer
from layertap.judging.fault import Fault
from layertap.judging.judge import Judgement, Rules
from layertap.judging.layer_judge import LayerJudge
from layertap.judging.measure import Tolerance
from layertap.judging.observation import Sample, Values
from layertap.judging.regions import RegionJudgement
from layertap.judging.untouched import Disagreement, fingerprint
from layertap.probing.probe import Probe, Suspect
from layertap.probing.shrinking import chunks
from layertap.results.check import Untouched, worse_untouched

# (depth of a region, offset). Every group up to 4 layers deep ends at a tap in one of the first four, and every group
# up to 7 deep lies inside a region of the last two.
_SHORT = ((4, 0), (4, 1), (4, 2), (4, 3))
_LONG = ((12, 0), (12, 6))


@dataclass(frozen=True)
class SearchOutcome:
    #: None if there was nothing to search for.
    verdict: Untouched | None = None
    faults: Sequence[Fault] = ()
    #: Those of the faults, or else those that settle the difference or leave it in doubt.
    regions: Sequence[RegionJudgement] = ()
    #: Why the search ended early, and at which sample.
    failure: RuntimeFailure | None = None
    failed_sample: int = 0


def search(suspect: Suspect, judgement: Judgement, samples: Iterable[Sample], rules: Rules) -> SearchOutcome:
    """Look for fusion faults in the samples whose outputs change when the taps are taken out."""
    wanted = {disagreement.sample: disagreement for disagreement in judgement.disagreements}
    worst, history = SearchOutcome(), list[Sample]()
    for number, sample in enumerate(itertools.islice(samples, max(wanted, default=-1) + 1)):
        history = [*history, sample] if rules.stateful else [sample]
        if number not in wanted:
            continue
        try:
            outcome = _Search(suspect, judgement, history, rules.tolerance).run(wanted[number])
        except RuntimeFailure as failure:
            return replace(worst, failure=failure, failed_sample=number)
        if outcome.faults:
            return outcome
        if worse_untouched(worst.verdict, outcome.verdict) != worst.verdict:
            worst = outcome
    return worst


class _Search:
    """`history` is the samples up to the one in question: more than one only where state is carried over."""

    def __init__(self, suspect: Suspect, judgement: Judgement, history: Sequence[Sample], tolerance: Tolerance) -> None:
        self._suspect, self._history, self._tolerance, self._precision = (
            suspect,
            history,
            tolerance,
            judgement.precision,
        )
        self._graph = graph = judgement.graph
        self._constant = constant_layers(graph)
        self._has_state = any(map(is_stateful, graph.operations))
        #: Layers that are wrong or unknown alone. They stay tapped on both sides, and are not blamed twice.
        self._apart = {
            layer for layer, record in judgement.records.items() if record.fault() or record.judged_by != "reference"
        }
        self._blamed: list[RegionJudgement] = []

    def run(self, disagreement: Disagreement) -> SearchOutcome:
        whole = [] if self._apart else self._regions(self._observe(set()))
        sound = not self._apart and not any(region.measure.wrong for region in whole)
        settled = SearchOutcome("rounding", regions=[replace(region, conclusive=True) for region in whole])
        if sound and disagreement.negligible:
            return settled
        exercised, doubtful = False, []
        for depth, offset in (*_SHORT, *_LONG):
            taps = self._cover(depth, offset)
            runs = self._observe(taps)
            exercised |= fingerprint(self._graph, runs[-1]) != disagreement.tapped
            regions = self._regions(runs)
            doubtful += [region for region in regions if not region.conclusive and (depth, offset) in _SHORT]
            self._narrow_all(regions, taps)
        if not self._blamed:
            self._narrow_all(whole, set())
        if self._blamed:
            return SearchOutcome(
                "differs", [_fault(group, disagreement.sample) for group in self._blamed], self._blamed
            )
        if sound and (all(region.conclusive for region in whole) or (exercised and not doubtful)):
            # The short regions ran the fused kernels and passed, which settles what the long one could hide.
            return settled
        return SearchOutcome("differs", regions=doubtful if exercised and sound else whole)

    def _cover(self, depth: int, offset: int) -> set[Layer]:
        """Taps between bands of layers. Counting from the outputs keeps each layer next to the one that reads it."""
        users = self._graph.consumers()
        level: dict[Layer, int] = {}
        taps = set(self._apart)
        for layer in reversed(self._graph.operations):
            readers = [each for tensor in layer.outputs for each in users[tensor] if each in level]
            level[layer] = 1 + max((level[each] for each in readers), default=-1)
            band = (level[layer] + offset) // depth
            if any((level[each] + offset) // depth != band or each in self._apart for each in readers):
                taps.add(layer)
        return taps

    def _observe(self, taps: Collection[Layer]) -> list[Values]:
        with Probe(self._suspect, self._graph, taps) as probe:
            return [probe.run(sample, fresh=False) for sample in self._history]

    def _regions(self, runs: Sequence[Values], only: Collection[Layer] | None = None) -> list[RegionJudgement]:
        chosen = None if only is None or self._has_state else {*only, *self._constant}
        judge = LayerJudge(self._graph, self._tolerance, self._precision, only=chosen)
        for observed in runs:
            judge.add(observed)
        found = (
            record.region or RegionJudgement([layer], record.worst, record.worst.allowance, True)
            for layer, record in judge.records.items()
            if record.worst and (only is None or layer in only)
        )
        return [each for each in found if self._apart.isdisjoint(each.layers)]

    def _narrow_all(self, regions: list[RegionJudgement], taps: set[Layer]) -> None:
        for region in regions:
            if region.measure.wrong and not self._known(region):
                group = self._narrow(region, taps)
                if not self._known(group):
                    self._blamed.append(group)

    def _known(self, region: RegionJudgement) -> bool:
        return any(not set(region.layers).isdisjoint(group.layers) for group in self._blamed)

    def _narrow(self, region: RegionJudgement, taps: set[Layer]) -> RegionJudgement:
        """Add every tap that leaves the fault showing. What remains hides the fault wherever it is tapped."""
        while True:
            for more in chunks(region.layers[:-1]):
                found = self._regions(self._observe(taps | more), region.layers)
                smaller = [each for each in found if each.measure.wrong and len(each.layers) < len(region.layers)]
                if smaller:
                    region, taps = smaller[0], taps | more
                    break
            else:
                return region


def _fault(group: RegionJudgement, sample: int) -> Fault:
    evidence = group.measure.evidence
    if len(group.layers) > 1:
        return Fault("fusion", group.layers, "wrong together, and right with a tap between them", sample, evidence)
    return Fault("region", group.layers, "wrong only when other layers are not tapped", sample, evidence)
