"""The step that searches: for faults that vanish when every layer is tapped. It finds them with few taps."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from layertap.base.errors import RuntimeFailure
from layertap.graph import Layer
from layertap.judging.fault import Fault
from layertap.judging.judge import Judgement, Rules
from layertap.judging.measure import Measure
from layertap.judging.observation import Sample
from layertap.judging.regions import RegionJudgement
from layertap.judging.untouched import Disagreement
from layertap.probing.probe import Suspect
from layertap.probing.shrinking import chunks
from layertap.probing.sparse_taps import SparseRun, SparseTaps
from layertap.results.check import Untouched, worse_untouched

# (depth of a region, offset). Every group up to 4 layers deep ends at a tap in one of the first four, and every group
# up to 7 deep lies inside a region of the last two.
_SHORT = ((4, 0), (4, 1), (4, 2), (4, 3))
_LONG = ((12, 0), (12, 6))
#: Only the samples whose outputs move most are searched. What explains those explains the smaller moves too.
_MOST_SAMPLES = 4
#: Rounding can tip a long chain any way, so one that no tap shortens must miss by this many times what it could hide.
_LONGEST_GROUP, _GROSS = 24, 4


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
    if not judgement.disagreements:
        return SearchOutcome()
    ranked = sorted(judgement.disagreements, key=lambda found: (not found.negligible, found.share), reverse=True)
    wanted = {found.sample: found for found in ranked[:_MOST_SAMPLES] if not found.negligible}
    if not wanted:
        return SearchOutcome("rounding", regions=[_whole_model(judgement, ranked[0])])
    worst, history = SearchOutcome(), list[Sample]()
    for number, sample in enumerate(itertools.islice(samples, max(wanted) + 1)):
        history = [*history, sample] if rules.stateful else [sample]
        if number not in wanted:
            continue
        try:
            outcome = _Search(SparseTaps(suspect, judgement, history, wanted[number], rules), wanted[number]).run()
        except RuntimeFailure as failure:
            return replace(worst, failure=failure, failed_sample=number)
        if outcome.faults:
            return outcome
        if worse_untouched(worst.verdict, outcome.verdict) != worst.verdict:
            worst = outcome
    return worst


def _whole_model(judgement: Judgement, found: Disagreement) -> RegionJudgement:
    """The untouched model as one region, whose output is so near to that of a run that was judged."""
    return RegionJudgement(judgement.graph.operations, Measure(found.tensor, 0, found.gap), found.gap, True)


class _Search:
    def __init__(self, taps: SparseTaps, disagreement: Disagreement) -> None:
        self._taps, self._disagreement = taps, disagreement
        self._blamed: list[RegionJudgement] = []
        self._doubtful: list[RegionJudgement] = []

    def run(self) -> SearchOutcome:
        # A run with taps that still gives the untouched outputs, bit for bit, is that very computation.
        between_kernels = self._taps.between_kernels()
        if between_kernels is not None and self._settles(self._look(*between_kernels)):
            return self._outcome(settled=True)
        exercised, doubtful = False, []
        for depth, offset in (*_SHORT, *_LONG):
            run = self._look(self._taps.cover(depth, offset))
            if self._settles(run):
                return self._outcome(settled=True)
            exercised |= run.outputs != self._disagreement.tapped
            if (depth, offset) in _SHORT:
                doubtful += [region for region in run.regions if region.blind]
        if self._blamed:
            return self._outcome(settled=False)
        whole = self._look(set())
        if self._settles(whole) or (exercised and not doubtful):
            # The short regions ran the fused kernels and passed, which settles what the long one could hide.
            return self._outcome(settled=not self._doubtful)
        self._doubtful += doubtful if exercised else [region for region in whole.regions if not region.conclusive]
        return self._outcome(settled=False)

    def _look(self, taps: Collection[Layer], only: Collection[Layer] | None = None) -> SparseRun:
        run = self._taps.run(taps, only)
        for region in run.regions:
            if region.measure.wrong and not self._known(region):
                self._blame(self._narrow(region, set(taps)))
        return run

    def _settles(self, run: SparseRun) -> bool:
        """Whether nothing in the untouched computation is left to look at."""
        if run.outputs != self._disagreement.untouched:
            return False
        sound = [region for region in run.regions if not region.measure.wrong]
        # Only short regions can be trusted with more than the usual doubt.
        return all(region.conclusive or (not region.blind and len(region.layers) <= _LONGEST_GROUP) for region in sound)

    def _outcome(self, settled: bool) -> SearchOutcome:
        if self._blamed:
            groups = self._taps.in_order(self._blamed)
            return SearchOutcome("differs", [_fault(group, self._disagreement.sample) for group in groups], groups)
        judgement = self._taps.judgement
        if settled and not self._doubtful:
            if any(fault.kind == "overflow" for fault in judgement.faults):
                # That is what differs: without taps, a runtime may keep float32 between 16-bit layers.
                return SearchOutcome("differs")
            return SearchOutcome("rounding", regions=[_whole_model(judgement, self._disagreement)])
        return SearchOutcome("differs", regions=self._taps.in_order(self._doubtful))

    def _known(self, region: RegionJudgement) -> bool:
        return any(not set(region.layers).isdisjoint(group.layers) for group in self._blamed)

    def _blame(self, group: RegionJudgement) -> None:
        if len(group.layers) > _LONGEST_GROUP and group.measure.error <= _GROSS * group.could_hide:
            passed = replace(group.measure, wrong=0)
            self._doubtful.append(replace(group, measure=passed, could_hide=passed.error, conclusive=False))
        elif not self._known(group):
            self._blamed.append(group)

    def _narrow(self, region: RegionJudgement, taps: set[Layer]) -> RegionJudgement:
        """Add every tap that leaves the fault showing. What remains hides the fault wherever it is tapped."""
        while True:
            for more in chunks(region.layers[:-1]):
                found = self._taps.run(taps | more, only=region.layers).regions
                smaller = [part for part in found if part.measure.wrong and len(part.layers) < len(region.layers)]
                if smaller:
                    region, taps = smaller[0], taps | more
                    break
            else:
                return region


def _fault(group: RegionJudgement, sample: int) -> Fault:
    evidence = group.measure.evidence
    if len(group.layers) == 1:
        return Fault("region", group.layers, "wrong only when other layers are not tapped", sample, evidence)
    summary = "wrong together, and right with a tap between them"
    return Fault("fusion", group.layers, summary, sample, evidence, group.cause)
