"""`compare`: two dumps side by side."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from layertap.base.errors import InputError
from layertap.base.files import PathLike
from layertap.commands.outline import outline
from layertap.dialects import channel_axis, dialect
from layertap.dumps.matching import Matched
from layertap.dumps.names import normal_name
from layertap.dumps.reader import open_dump
from layertap.dumps.recording import Item, Recording
from layertap.graph import Array, Graph, Tensor
from layertap.inputs import Samples
from layertap.judging.judge import Judge
from layertap.judging.maps import cells_for, view
from layertap.judging.measure import Tolerance, aligned
from layertap.judging.precision import first_judgement
from layertap.results.showable import HasView, Showable

#: Without a model: one step for integers, and this share of the tensor's peak for floats.
_STEPS, _SHARE = 1.0, 1e-4


@dataclass
class Row(HasView):
    name: str
    #: "same" is within the tolerance. "rounding" is beyond it, but every layer so far is right in both dumps.
    status: Literal["same", "rounding", "diverged"] = "same"
    max_difference: float = 0.0
    mean_difference: float = 0.0
    sqnr_db: float | None = None
    cosine: float | None = None
    unit: Literal["steps", "absolute"] = "absolute"
    #: Why it diverged, where that is known.
    note: str | None = None
    _sums: list[float] = field(default_factory=lambda: [0.0] * 6)

    def add(self, a: Array, b: Array, tolerance: Tolerance, blur: tuple[float, float], tensor: Tensor | None) -> None:
        other = aligned(b, a.shape)
        if other is None:
            self.status, self.max_difference, self.note = (
                "diverged",
                math.inf,
                f"shapes {list(a.shape)} and {list(b.shape)}",
            )
            return
        with np.errstate(all="ignore"):
            x, y = (np.ravel(each).astype(np.complex128 if a.dtype.kind == "c" else np.float64) for each in (a, other))
            finite = np.isfinite(x) & np.isfinite(y)
            if not (finite | (x == y) | ((x != x) & (y != y))).all():
                self.status, self.note = "diverged", "NaN or infinity in one only"
            x, y = x[finite], y[finite]
            gaps = np.abs(x - y)
            whole = (
                not tensor.is_float
                if tensor
                else "f" not in (a.dtype.kind, b.dtype.kind)
                or bool((x.real % 1 == 0).all() and (y.real % 1 == 0).all())
            )
        self.unit = "steps" if whole else "absolute"
        allowed: Any
        if whole:
            allowed = (
                (_STEPS if tensor is None or tensor.quantization else 0) if tolerance.steps is None else tolerance.steps
            )
        elif (tolerance.atol, tolerance.rtol) == (None, None):
            allowed = _SHARE * np.abs(x).max(initial=0)
        else:
            allowed = (tolerance.atol or 0) + (tolerance.rtol or 0) * np.abs(x)
        if (gaps > allowed + (0 if whole else blur[0] * np.abs(x) + blur[1])).any():
            self.status = "diverged"
        if tensor and tensor.quantization and tensor.quantization.per_tensor:
            x, y = (each - tensor.quantization.zero_point.flat[0] for each in (x, y))
        new = gaps.size, gaps.sum(), gaps @ gaps, np.vdot(x, x).real, np.vdot(y, y).real, np.vdot(x, y).real
        count, total, noise, own, theirs, shared = self._sums = [
            float(old + more) for old, more in zip(self._sums, new, strict=True)
        ]
        self.max_difference, self.mean_difference = (
            max(self.max_difference, float(gaps.max(initial=0))),
            total / (count or 1),
        )
        self.sqnr_db = math.inf if not noise else 10 * math.log10(own / noise) if own else -math.inf
        self.cosine = shared / math.sqrt(own * theirs) if own and theirs else None

    def look(self, a: Array, b: Array, sample: int, axis: int, cells: int) -> None:
        if cells and (self._view is None or self.max_difference > self._view.error_peak):
            self._view = view(self.name, self.unit, sample, a, b, None, axis, cells)


@dataclass
class CompareResult(Showable):
    a: str
    b: str
    samples: int = 0
    tensors: list[Row] = field(default_factory=list)
    #: The first tensor that diverged.
    first_divergence: str | None = None
    unmatched: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    cut_off: bool = False

    @property
    def verdict(self) -> Literal["ok", "fault", "incomplete"]:
        return "fault" if self.first_divergence is not None else "incomplete" if self.cut_off else "ok"


def compare(
    a: PathLike,
    b: PathLike,
    graph: Graph | None = None,
    given: Samples | None = None,
    mapping: Mapping[str, str | None] | None = None,
    tolerance: Tolerance | None = None,
    details: bool = False,
) -> CompareResult:
    """With `details`, each tensor gets maps of the sample in which it differs most."""
    result, rows = CompareResult(os.fspath(a), os.fspath(b)), dict[str, Row]()
    tolerance = tolerance or Tolerance()
    if graph is None:
        recordings = [open_dump(a), open_dump(b)]
        _by_name(recordings, mapping or {}, tolerance, rows, result, details)
    else:
        sides = [Matched(graph, path, mapping, given) for path in (a, b)]
        _by_model(graph, sides, tolerance, rows, result, details)
        recordings = [side.recording for side in sides]
        result.notes += [f"Assumed for {side.recording.path}: {each}." for side in sides for each in side.assumed]
    if not rows:
        raise InputError(f"{a} and {b} have no tensor in common. Give --model, or pair their names with --map FILE.")
    result.tensors, result.cut_off = list(rows.values()), any(each.cut_off for each in recordings)
    result.notes += [note for each in recordings for note in each.notes]
    result.first_divergence = next((row.name for row in result.tensors if row.status == "diverged"), None)
    return result


def _pairs(sides: list, result: CompareResult) -> Iterator[tuple]:
    for pair in itertools.zip_longest(*sides):
        if pair[0] is None or pair[1] is None:
            result.notes.append(
                f"The dumps hold different numbers of inferences; the first {result.samples} were compared."
            )
            return
        result.samples += 1
        yield pair


def _by_name(
    recordings: list[Recording],
    mapping: Mapping[str, str | None],
    tolerance: Tolerance,
    rows: dict[str, Row],
    result: CompareResult,
    details: bool,
) -> None:
    for pair in _pairs(recordings, result):
        named = [
            {
                (mapping.get(each.name) or each.name) + (f" slot {each.slot}" if each.slot else ""): each
                for each in items
            }
            for items in pair
        ]
        loose = {normal_name(name): name for name in named[1]}
        partners = {name: name if name in named[1] else loose.get(normal_name(name)) for name in named[0]}
        if len(named[0]) == len(named[1]) == 1:
            partners = dict(zip(*named, strict=True))
        for name, partner in partners.items():
            if partner is not None:
                x, y = named[0][name], named[1][partner]
                blur = x.blur[0] + y.blur[0], x.blur[1] + y.blur[1]
                row, values = rows.setdefault(name, Row(name)), (_like(x, y), _like(y, x))
                row.add(*values, tolerance, blur, None)
                row.look(*values, result.samples - 1, -1, cells_for(len(partners)) * details)
        result.unmatched = {
            "a": [name for name, partner in partners.items() if partner is None],
            "b": sorted(named[1].keys() - set(partners.values())),
        }


def _like(item: Item, other: Item) -> Array:
    """Without a model, an item that lacks a type or a shape takes its partner's."""
    values = item.values
    if item.kind in ("bytes", "hex"):
        raw = values.astype(np.uint8)
        if other.kind != "typed" or raw.size != other.values.nbytes:
            raise InputError(f"Nothing says what type and shape the bytes of {item.name!r} have. Give --model.")
        values = raw.view(other.values.dtype.newbyteorder("="))
    return (
        values.reshape(other.values.shape)
        if not item.shaped and other.shaped and values.size == other.values.size
        else values
    )


def _by_model(
    graph: Graph, sides: list[Matched], tolerance: Tolerance, rows: dict[str, Row], result: CompareResult, details: bool
) -> None:
    grouped, judges = dialect(graph).grouped(graph), list[Judge]()
    producers, result._outline = graph.producers(), outline({graph: graph.index})
    tensors = {tensor.name: tensor for tensor in producers}
    for first, second in _pairs(sides, result):
        # Inputs that only one dump holds were the other's too.
        for tensor in graph.inputs:
            for own, other in ((first, second), (second, first)):
                if tensor in other.values and tensor not in own.values:
                    own.values[tensor] = other.values[tensor]
                    own.blur |= {tensor: other.blur[tensor]} if tensor in other.blur else {}
        for position, (side, each) in enumerate(zip(sides, (first, second), strict=True)):
            if position == len(judges):
                judges.append(
                    first_judgement(
                        lambda p: Judge(grouped, Tolerance(), p),
                        each.values,
                        None,
                        "float32",
                        side.recording.precision,
                        each.blur,
                    )
                )
            else:
                judges[position].reset()
                judges[position].add(each.values, each.blur)
        for name, tensor in tensors.items():
            if tensor in first.values and tensor in second.values:
                relative, absolute = np.add(first.blur.get(tensor, (0, 0)), second.blur.get(tensor, (0, 0)))
                row, values = rows.setdefault(name, Row(name)), (first.values[tensor], second.values[tensor])
                row.add(*values, tolerance, (relative, absolute), tensor)
                axis = channel_axis(producers[tensor], values[0].ndim)
                row.look(*values, result.samples - 1, axis, cells_for(len(first.values)) * details)
    result.unmatched = {
        label: [*side.unmatched, *sorted(t.name for t in side.tensors if t.name not in rows)]
        for label, side in zip("ab", sides, strict=True)
    }
    _explain(grouped, judges, rows)


def _explain(graph: Graph, judges: list[Judge], rows: dict[str, Row]) -> None:
    """A difference is rounding unless something before it is wrong, different or unjudged."""
    trouble = {
        each: "the inputs differ" for each in graph.inputs if each.name in rows and rows[each.name].status != "same"
    }
    for layer in graph.operations:
        reason = next((trouble[tensor] for tensor in layer.operands if tensor in trouble), None)
        for label, judge in zip("AB", judges, strict=True):
            record = judge.records[layer]
            if record.finding(0) or record.unchecked:
                state = (
                    "could not be judged"
                    if not record.finding(0)
                    else "is wrong"
                    if not record.region
                    else "ends a wrong region"
                )
                reason = reason or f"layer {layer.index} ({layer.operator}) {state} in {label}"
        trouble |= dict.fromkeys(layer.outputs, reason) if reason else {}
    reasons = {tensor.name: reason for tensor, reason in trouble.items()}
    for row in rows.values():
        if row.status == "diverged" and row.note is None:
            row.note = reasons.get(row.name)
            row.status = "diverged" if row.note else "rounding"
