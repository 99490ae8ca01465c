"""Faults that vanish when every layer is tapped: finding them with few taps, and narrowing them down."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from layertap.dialects import constant_layers, is_stateful
from layertap.graph import Array, Graph, Layer
from layertap.judging.judge import Judge, Values
from layertap.judging.layer_record import finding
from layertap.judging.measure import aligned, distance
from layertap.judging.regions import Judgement
from layertap.probing.probe import Probe, Subject
from layertap.probing.shrinking import chunks
from layertap.results.check import Finding

Sample = Mapping[str, Array]
# (depth of a region, offset). Every group up to 4 layers deep ends at a tap in one of the first four, and every group
# up to 7 deep lies inside a region of the last two.
_SHORT = ((4, 0), (4, 1), (4, 2), (4, 3))
_LONG = ((12, 0), (12, 6))
#: A float result that moves by less than this share of its peak leaves nothing to search for.
_NEGLIGIBLE = 2.0**-14


def identical(graph: Graph, a: Values, b: Values) -> bool:
    return all(a[t].shape == b[t].shape and a[t].tobytes() == b[t].tobytes() for t in graph.outputs)


def within_one_layer(judge: Judge, tapped: Values, untouched: Values) -> bool:
    """Whether the two runs' outputs are no further apart than their last layers may be from exact."""
    for tensor in judge.graph.outputs:
        a, b = tapped[tensor], aligned(untouched[tensor], tapped[tensor].shape)
        expected, allowance = judge.output_allowances.get(tensor, (None, 0.0))
        if b is None:
            return False
        if expected is None or expected.value.shape != a.shape:
            allowance = 0.0
        with np.errstate(invalid="ignore"):
            close = (a == b) | ((a != a) & (b != b)) | ((np.abs(a * 1.0 - b) <= allowance) | np.isinf(allowance))
        if not close.all():
            return False
    return True


@dataclass
class Outcome:
    verdict: Literal["rounding", "differs"] = "differs"
    findings: list[Finding] = field(default_factory=list)
    regions: list[Judgement] = field(default_factory=list)
    sample: int = 0
    #: The layers of each finding, with the measure that blames them.
    blamed: list[Judgement] = field(default_factory=list)


class Search:
    """`history` is the samples up to the one in question: more than one only where state is carried over."""

    def __init__(self, subject: Subject, judge: Judge, history: Sequence[Sample], subgraph: int) -> None:
        self._subject, self._judge, self._history, self._subgraph = subject, judge, history, subgraph
        self._graph = graph = judge.graph
        self._constant = constant_layers(graph)
        self._has_state = any(map(is_stateful, graph.operations))
        #: Layers that are wrong or unknown alone. They stay tapped on both sides, and are not blamed twice.
        self._apart = {
            layer for layer, record in judge.records.items() if record.finding(0) or record.judged_by != "reference"
        }

    def run(self, tapped: Values, untouched: Values) -> Outcome:
        outcome = Outcome()
        whole = [] if self._apart else self._regions(self._observe(set()))
        sound = not self._apart and not any(each.measure.wrong for each in whole)
        if sound and self._negligible(tapped, untouched):
            return Outcome("rounding", regions=[_settled(each) for each in whole])
        exercised, doubtful = False, []
        for depth, offset in (*_SHORT, *_LONG):
            taps = self._cover(depth, offset)
            runs = self._observe(taps)
            exercised |= not identical(self._graph, runs[-1], tapped)
            regions = self._regions(runs)
            doubtful += [each for each in regions if not each.conclusive and (depth, offset) in _SHORT]
            self._narrow_all(regions, taps, outcome)
        if not outcome.findings:
            self._narrow_all(whole, set(), outcome)
        if outcome.findings:
            outcome.regions = outcome.blamed
        elif sound and (all(each.conclusive for each in whole) or (exercised and not doubtful)):
            # The short regions ran the fused kernels and passed, which settles what the long one could hide.
            outcome.verdict, outcome.regions = "rounding", [_settled(each) for each in whole]
        else:
            outcome.regions = doubtful if exercised and sound else whole
        return outcome

    def _negligible(self, tapped: Values, untouched: Values) -> bool:
        for tensor in self._graph.outputs:
            gap, peak = distance(tapped[tensor], untouched[tensor]), distance(tapped[tensor], 0 * tapped[tensor])
            if gap is None or gap > _NEGLIGIBLE * (peak or 0) * tensor.is_float:
                return False
        return True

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
        with Probe(self._subject, self._graph, taps) as probe:
            return [probe.run(sample, fresh=False) for sample in self._history]

    def _regions(self, runs: Sequence[Values], only: Collection[Layer] | None = None) -> list[Judgement]:
        chosen = None if only is None or self._has_state else {*only, *self._constant}
        judge = Judge(self._graph, self._judge.tolerance, self._judge.precision, only=chosen)
        for observed in runs:
            judge.add(observed)
        found = (
            record.region or Judgement([layer], record.worst, record.worst.allowance, True)
            for layer, record in judge.records.items()
            if record.worst and (only is None or layer in only)
        )
        return [each for each in found if self._apart.isdisjoint(each.layers)]

    def _narrow_all(self, regions: list[Judgement], taps: set[Layer], outcome: Outcome) -> None:
        for region in regions:
            if not region.measure.wrong or self._known(region, outcome):
                continue
            group = self._narrow(region, taps)
            if self._known(group, outcome):
                continue
            if len(group.layers) > 1:
                found = finding(
                    "fusion", group.layers, self._subgraph, "wrong together, and right with a tap between them"
                )
            else:
                found = finding("region", group.layers, self._subgraph, "wrong only when other layers are not tapped")
            outcome.findings.append(found)
            outcome.blamed.append(group)

    @staticmethod
    def _known(region: Judgement, outcome: Outcome) -> bool:
        return any(not set(region.layers).isdisjoint(each.layers) for each in outcome.blamed)

    def _narrow(self, region: Judgement, taps: set[Layer]) -> Judgement:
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


def _settled(region: Judgement) -> Judgement:
    region.conclusive = True
    return region
