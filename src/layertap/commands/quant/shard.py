"""Measuring a run of samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from layertap.commands.quant.bench import Bench, Pair
from layertap.commands.quant.statistics import Kernel, Totals, measure
from layertap.graph import Array, Tensor

#: Each sample with its number.
Shard = Sequence[tuple[int, Mapping[str, Array]]]


@dataclass
class Tally:
    #: By the position of each point that could be measured.
    totals: dict[int, Totals] = field(default_factory=dict)
    #: By sample: the quantized and the float model's best class, or -1.
    answers: dict[int, tuple[int, int]] = field(default_factory=dict)
    skipped: dict[int, str] = field(default_factory=dict)

    def merge(self, other: "Tally") -> None:
        for position, totals in other.totals.items():
            if position in self.totals:
                self.totals[position].merge(totals)
            else:
                self.totals[position] = totals
        self.answers |= other.answers
        self.skipped |= other.skipped


def scores(pair: Pair) -> Tensor | None:
    """The first output that is one score for each class."""
    outputs = (each for each in pair.graph.outputs if each.is_float or each.quantization)
    return next((each for each in outputs if sum(size > 1 for size in each.shape) == 1), None)


def tally(bench: Bench, shard: Shard, kernel: Kernel) -> Tally:
    total = Tally()
    for number, given in shard:
        with np.errstate(all="ignore"):
            total.merge(_sample(bench, number, given, kernel))
    return total


def _sample(bench: Bench, number: int, given: Mapping[str, Array], kernel: Kernel) -> Tally:
    if not all(np.isfinite(values).all() for values in given.values()):
        return Tally(skipped={number: "it holds NaN or infinity"})
    pair, result = bench.pair, Tally()
    stored, own, floats = bench.run(given)
    twin_of = pair.twins.tensors if pair.twins else {}
    for position, point in enumerate(pair.points):
        tensor, theirs = point.tensor, twin_of.get(point.tensor)
        if tensor not in own or not 0 < own[tensor].size == stored[tensor].size:
            continue
        twin = own[tensor] if theirs is None else theirs.real(floats[theirs]) if theirs.quantization else floats[theirs]
        if twin.size == own[tensor].size:
            totals = measure(tensor, stored[tensor], own[tensor], twin, pair.graph.format == "onnx", number, kernel)
            if np.isfinite(totals.sums).all():
                result.totals[position] = totals
            elif np.isnan(twin).any() or np.isnan(own[tensor]).any():
                return Tally(skipped={number: f"it gives NaN in {tensor.name!r}"})
    output = scores(pair)
    ours = int(stored[output].argmax()) if output else -1
    result.answers[number] = ours, int(floats[twin_of[output]].argmax()) if output in twin_of and output else -1
    return result
