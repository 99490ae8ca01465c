"""`compare`: two dumps side by side."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.commands.check.assemble import assemble
from layertap.commands.check.bodies import CheckedModel
from layertap.commands.check.options import RECORDING
from layertap.commands.check.steps import CheckedGraph
from layertap.commands.compare.blame import blamed
from layertap.commands.compare.difference import Difference
from layertap.commands.outline import outline
from layertap.dialects import channel_axis, dialect
from layertap.dumps.matching import Matched
from layertap.dumps.names import normal_name
from layertap.dumps.reader import open_dump
from layertap.dumps.recording import Item, Recording
from layertap.graph import Array, Graph, Tensor
from layertap.inputs import Samples
from layertap.judging.judge import Judge, Rules
from layertap.judging.maps import cells_for
from layertap.judging.measure import Tolerance
from layertap.judging.observation import Observation, RunFacts
from layertap.probing.probe import Suspect
from layertap.probing.second_opinion import second_opinion
from layertap.results.check import CheckResult
from layertap.results.compare import CompareResult, Row
from layertap.runtime.options import OptimizerOptions
from layertap.runtime.runtime import Runtime

Names = Mapping[str, str | None]


class _Pairs:
    """The inferences of two dumps in step, as far as both go."""

    def __init__(self, a: Iterable[Any], b: Iterable[Any]) -> None:
        self._sides, self.count, self.uneven = (a, b), 0, False

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for first, second in itertools.zip_longest(*self._sides):
            if first is None or second is None:
                self.uneven = True
                return
            self.count += 1
            yield first, second


@dataclass(frozen=True)
class _Compared:
    rows: list[Row]
    unmatched: dict[str, list[str]]
    pairs: _Pairs
    recordings: list[Recording]
    assumed: list[str]


def compare(
    a: PathLike,
    b: PathLike,
    graph: Graph | None = None,
    given: Samples | None = None,
    mapping: Names | None = None,
    tolerance: Tolerance | None = None,
    details: bool = False,
) -> CompareResult:
    """With `details`, each tensor gets maps of the sample in which it differs most."""
    tolerance = tolerance or Tolerance()
    if graph is None:
        compared = _by_name([open_dump(a), open_dump(b)], mapping or {}, tolerance, details)
    else:
        compared = _by_model(graph, [Matched(graph, path, mapping, given) for path in (a, b)], tolerance, details)
    if not compared.rows:
        raise InputError(f"{a} and {b} have no tensor in common. Give --model, or pair their names with --map FILE.")
    samples = compared.pairs.count
    result = CompareResult(os.fspath(a), os.fspath(b), samples, compared.rows, unmatched=compared.unmatched)
    result.first_divergence = next((row.name for row in compared.rows if row.status == "diverged"), None)
    result.cut_off = any(recording.cut_off for recording in compared.recordings)
    if compared.pairs.uneven:
        result.notes.append(f"The dumps hold different numbers of inferences; the first {samples} were compared.")
    result.notes += [*compared.assumed, *(note for recording in compared.recordings for note in recording.notes)]
    if graph is not None:
        result._outline = outline({graph: graph.index})
    return result


def _by_name(recordings: list[Recording], mapping: Names, tolerance: Tolerance, details: bool) -> _Compared:
    pairs, differences, unmatched = _Pairs(*recordings), dict[str, Difference](), {}
    for first, second in pairs:
        ours, theirs = _named(first, mapping), _named(second, mapping)
        partners = _partners(ours, theirs)
        for name, partner in partners.items():
            x, y = ours[name], theirs[partner]
            difference, values = differences.setdefault(name, Difference(name, tolerance)), (_like(x, y), _like(y, x))
            difference.add(*values, (x.blur[0] + y.blur[0], x.blur[1] + y.blur[1]))
            if details:
                difference.look(*values, pairs.count - 1, -1, cells_for(len(ours)))
        unmatched = {
            "a": [name for name in ours if name not in partners],
            "b": sorted(theirs.keys() - set(partners.values())),
        }
    return _Compared([difference.row for difference in differences.values()], unmatched, pairs, recordings, [])


def _named(items: Iterable[Item], mapping: Names) -> dict[str, Item]:
    named = {}
    for item in items:
        name = mapping.get(item.name) or item.name
        named[f"{name} slot {item.slot}" if item.slot else name] = item
    return named


def _partners(ours: Mapping[str, Item], theirs: Mapping[str, Item]) -> dict[str, str]:
    if len(ours) == len(theirs) == 1:
        return dict(zip(ours, theirs, strict=True))
    loose = {normal_name(name): name for name in theirs}
    found = {name: name if name in theirs else loose.get(normal_name(name)) for name in ours}
    return {name: partner for name, partner in found.items() if partner is not None}


def _like(item: Item, other: Item) -> Array:
    """Without a model, an item that lacks a type or a shape takes its partner's."""
    values = item.values
    if item.kind in ("bytes", "hex"):
        raw = values.astype(np.uint8)
        if other.kind != "typed" or raw.size != other.values.nbytes:
            raise InputError(f"Nothing says what type and shape the bytes of {item.name!r} have. Give --model.")
        values = raw.view(other.values.dtype.newbyteorder("="))
    if not item.shaped and other.shaped and values.size == other.values.size:
        return values.reshape(other.values.shape)
    return values


def _by_model(graph: Graph, sides: list[Matched], tolerance: Tolerance, details: bool) -> _Compared:
    grouped, producers = dialect(graph).grouped(graph), graph.producers()
    pairs, differences = _Pairs(*sides), dict[Tensor, Difference]()
    with Runtime() as runtime:
        others = functools.partial(second_opinion, Suspect(runtime, RECORDING, OptimizerOptions()), grouped)
        judges = {"A": Judge(grouped, Rules(), others), "B": Judge(grouped, Rules(), others)}
        for first, second in pairs:
            a, b = _observation(sides[0], first, second), _observation(sides[1], second, first)
            judges["A"].add(a)
            judges["B"].add(b)
            for tensor, layer in producers.items():
                if tensor in a.values and tensor in b.values:
                    difference = differences.setdefault(tensor, Difference(tensor.name, tolerance, tensor))
                    values = a.values[tensor], b.values[tensor]
                    relative, absolute = np.add(a.blur.get(tensor, (0, 0)), b.blur.get(tensor, (0, 0)))
                    difference.add(*values, (relative, absolute))
                    if details:
                        axis = channel_axis(layer, values[0].ndim)
                        difference.look(*values, pairs.count - 1, axis, cells_for(len(a.values)))
    checks = {side: _as_check(graph, judge) for side, judge in judges.items()}
    rows = blamed(grouped, [difference.row for difference in differences.values()], checks)
    unmatched = {
        label: [*side.unmatched, *sorted(tensor.name for tensor in side.tensors if tensor not in differences)]
        for label, side in zip("ab", sides, strict=True)
    }
    assumed = [f"Assumed for {side.recording.path}: {assumption}." for side in sides for assumption in side.assumed]
    return _Compared(rows, unmatched, pairs, [side.recording for side in sides], assumed)


def _observation(side: Matched, own: Any, other: Any) -> Observation:
    """Inputs that only the other dump holds were this one's too."""
    borrowed = [tensor for tensor in side.graph.inputs if tensor in other.values and tensor not in own.values]
    values = own.values | {tensor: other.values[tensor] for tensor in borrowed}
    blur = own.blur | {tensor: other.blur[tensor] for tensor in borrowed if tensor in other.blur}
    return Observation(values, RunFacts(side.recording.precision, recorded=True), blur)


def _as_check(graph: Graph, judge: Judge) -> CheckResult:
    judgement = judge.judgement()
    return assemble(graph.name, RECORDING, CheckedModel([CheckedGraph(graph.index, judgement, judgement.faults)]))
