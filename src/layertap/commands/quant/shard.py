"""Measuring a run of samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from layertap.commands.quant.bench import Bench
from layertap.commands.quant.extremes import careful
from layertap.commands.quant.statistics import Kernel, Totals, measure
from layertap.graph import Array
from layertap.quantization.comparison import compared, real_outputs
from layertap.quantization.outputs import Sums, merge

#: Each sample with its number.
Shard = Sequence[tuple[int, Mapping[str, Array]]]


@dataclass
class Tally:
    #: By the position of each point that could be measured.
    totals: dict[int, Totals] = field(default_factory=dict)
    #: By sample: the quantized and the float model's best class, or -1.
    answers: dict[int, tuple[int, int]] = field(default_factory=dict)
    skipped: dict[int, str] = field(default_factory=dict)
    outputs: Sums = field(default_factory=dict)

    def merge(self, other: "Tally") -> None:
        for position, totals in other.totals.items():
            if position in self.totals:
                self.totals[position].merge(totals)
            else:
                self.totals[position] = totals
        merge(self.outputs, other.outputs)
        self.answers |= other.answers
        self.skipped |= other.skipped


def _best(outputs: list[Array | None], position: int | None) -> int:
    scores = None if position is None else outputs[position]
    return int(scores.argmax()) if scores is not None and scores.size else -1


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
            channels_first = pair.graph.format == "onnx"
            totals = measure(tensor, stored[tensor], own[tensor], twin, channels_first, number, kernel)
            if not np.isfinite(totals.sums).all():
                if theirs and np.isnan(twin).any():
                    return Tally(skipped={number: f"it gives NaN in the twin's {theirs.name!r}"})
                totals = measure(tensor, stored[tensor], own[tensor], twin, channels_first, number, careful)
            result.totals[position] = totals
    exact, found = real_outputs(bench.ends, floats), real_outputs(pair.graph.outputs, stored)
    result.outputs = compared(bench.ends, exact, found, pair.graph.format)
    result.answers[number] = _best(found, bench.scores), _best(exact, bench.scores)
    return result
