"""Running one sample again with only some taps, and judging the regions between them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from layertap.dialects import constant_layers, is_stateful
from layertap.graph import Layer, Tensor, ancestors
from layertap.judging.judge import Judgement, Rules
from layertap.judging.layer_judge import LayerJudge
from layertap.judging.observation import Sample, Values
from layertap.judging.regions import RegionJudgement
from layertap.judging.untouched import Disagreement, fingerprint
from layertap.probing.pinned import pinned
from layertap.probing.probe import Probe, Suspect


@dataclass(frozen=True)
class SparseRun:
    #: The fingerprint of the model's outputs.
    outputs: int
    regions: list[RegionJudgement]


class SparseTaps:
    """`history` is the samples up to the one in question: more than one only where state is carried over."""

    def __init__(
        self, suspect: Suspect, judgement: Judgement, history: Sequence[Sample], found: Disagreement, rules: Rules
    ) -> None:
        self.judgement, self._suspect, self._rules = judgement, suspect, rules
        same_draws = pinned(judgement.graph, found.drawn)
        self._graph = graph = same_draws.graph
        self._history = [same_draws.sample(sample, found.drawn) for sample in history]
        self._producers, self._constant = graph.producers(), constant_layers(graph)
        self._order = {layer: position for position, layer in enumerate(graph.operations)}
        self._has_state = any(map(is_stateful, graph.operations))
        records = [record for layer, record in judgement.records.items() if layer in self._order]
        #: Layers that are wrong or unknown alone. They stay tapped on both sides, and are not blamed twice.
        self._apart = {
            record.layer for record in records if record.fault() or record.unchecked or record.judged_by != "reference"
        }
        self._untappable = {record.layer for record in records if record.tap_is_wrong}
        #: In a large model, a layer that stands alone between taps is not judged a second time.
        self._is_large = judgement.is_large
        self._runs = 0

    def between_kernels(self) -> tuple[set[Layer], set[Layer] | None] | None:
        """Taps that leave the runtime's fused kernels as they are, and the layers to judge. None if it can't tell."""
        unfused = self.judgement.last_untouched.unfused if self.judgement.last_untouched else None
        if unfused is None:
            return None
        taps = {layer for layer in unfused if layer in self._order}
        if not self._is_large:
            return taps, None
        visible = {tensor for layer in taps | self._apart for tensor in layer.outputs} | set(self._graph.outputs)
        fused = self._in_groups(visible | set(self._graph.inputs))
        feeding = {self._producers.get(tensor) for layer in fused for tensor in layer.operands}
        return taps & (fused | feeding), fused

    def cover(self, depth: int, offset: int) -> set[Layer]:
        """Taps between bands of layers. Counting from the outputs keeps each layer next to the one that reads it."""
        users = self._graph.consumers()
        level: dict[Layer, int] = {}
        taps = set()
        for layer in reversed(self._graph.operations):
            readers = [reader for tensor in layer.outputs for reader in users[tensor] if reader in level]
            level[layer] = 1 + max((level[reader] for reader in readers), default=-1)
            band = (level[layer] + offset) // depth
            if any((level[reader] + offset) // depth != band for reader in readers):
                taps.add(layer)
        return taps

    def run(self, taps: Collection[Layer], only: Collection[Layer] | None = None) -> SparseRun:
        """With `only`, no other layers are judged."""
        self._runs += 1
        self._rules.progress(f"Looking for faults of fusion, run {self._runs}")
        feeding = {self._producers.get(tensor) for layer in self._apart for tensor in layer.operands}
        wanted = {*taps, *self._apart, *feeding} - self._untappable
        with Probe(
            self._suspect, self._graph, [layer for layer in self._order if layer in wanted], may_cut=True
        ) as probe:
            runs = [probe.run(sample, fresh=False) for sample in self._history]
        if only is None and self._is_large:
            only = self._in_groups(runs[-1].keys())
        return SparseRun(fingerprint(self._graph, runs[-1]), self._regions(runs, only))

    def in_order(self, regions: Iterable[RegionJudgement]) -> list[RegionJudgement]:
        """Each once, and none that lies inside another."""
        kept: list[RegionJudgement] = []
        for region in sorted(regions, key=lambda region: (-len(region.layers), -region.could_hide)):
            if not any(set(region.layers) <= set(longer.layers) for longer in kept):
                kept.append(region)
        return sorted(kept, key=lambda region: [self._order[layer] for layer in region.layers])

    def _in_groups(self, visible: Collection[Tensor]) -> set[Layer]:
        """The layers that run together with others. One that stands alone runs as it did when it was judged."""
        chosen = set()
        for layer in self._order:
            if any(tensor in visible for tensor in layer.outputs):
                hidden = ancestors(layer.operands, self._producers, visible.__contains__)
                if hidden - self._constant:
                    chosen |= {layer, *hidden}
        return chosen

    def _regions(self, runs: Sequence[Values], only: Collection[Layer] | None) -> list[RegionJudgement]:
        chosen = None
        if only is not None and not self._has_state:
            needed = (tensor for layer in only for tensor in layer.operands)
            chosen = {*only, *ancestors(needed, self._producers, runs[-1].__contains__)}
        habits = self.judgement.habits.copy()
        judge = LayerJudge(self._graph, self._rules.tolerance, habits, only=chosen)
        for observed in runs:
            judge.add(observed)
        regions = [
            record.region or RegionJudgement([layer], record.worst, record.worst.allowance, True)
            for layer, record in judge.records.items()
            if record.worst and (only is None or layer in only)
        ]
        return [
            region
            for region in regions
            if self._apart.isdisjoint(region.layers) and not (region.measure.wrong and _overflowed(region, runs[-1]))
        ]


def _overflowed(region: RegionJudgement, observed: Values) -> bool:
    """Whether its inputs' taps are infinite in 16 bits, which the values that it really read need not have been."""
    inputs = (tensor for layer in region.layers for tensor in layer.operands if tensor in observed)
    return any(tensor.dtype == "float16" and not np.isfinite(observed[tensor]).all() for tensor in inputs)
