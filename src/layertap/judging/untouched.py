"""Whether the model gives the same outputs without taps as with them."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.graph import Array, Graph, Tensor
from layertap.judging.distance import aligned, distance, peak
from layertap.judging.observation import Values
from layertap.reference import Expected

#: A float result that moves by less than this share of its peak leaves nothing to search for.
_NEGLIGIBLE = 2.0**-14


@dataclass(frozen=True)
class Disagreement:
    """A sample on which the two runs are further apart than their last layers' rounding explains."""

    sample: int
    #: The `fingerprint` of each run's outputs.
    tapped: int
    untouched: int
    #: The output that moves most for its peak; by how much; and that as a share of the peak.
    tensor: Tensor
    gap: float
    share: float
    #: What the random layers drew in the tapped run.
    drawn: Values

    @property
    def negligible(self) -> bool:
        return self.tensor.is_float and self.share <= _NEGLIGIBLE


def _compared(graph: Graph, *runs: Values) -> list[Tensor]:
    """An output that is a map or a sequence has no values."""
    return [tensor for tensor in graph.outputs if all(tensor in run for run in runs)]


def identical(graph: Graph, a: Values, b: Values) -> bool:
    return all(a[t].shape == b[t].shape and a[t].tobytes() == b[t].tobytes() for t in _compared(graph, a, b))


def fingerprint(graph: Graph, values: Values) -> int:
    """Tells one run's outputs from another's, without keeping them."""
    return hash(tuple((values[t].shape, zlib.crc32(values[t].tobytes())) for t in _compared(graph, values)))


def within_one_layer(
    graph: Graph, allowances: Mapping[Tensor, tuple[Expected, Any]], tapped: Values, untouched: Values
) -> bool:
    """Whether the two runs' outputs are no further apart than their last layers may be from exact."""
    for tensor in _compared(graph, tapped, untouched):
        a, b = tapped[tensor], aligned(untouched[tensor], tapped[tensor].shape)
        expected, allowance = allowances.get(tensor, (None, 0.0))
        if b is None:
            return False
        if expected is None or expected.value.shape != a.shape:
            allowance = 0.0
        with np.errstate(invalid="ignore"):
            close = (a == b) | ((a != a) & (b != b)) | ((np.abs(a * 1.0 - b) <= allowance) | np.isinf(allowance))
        if not close.all():
            return False
    return True


def disagreement(graph: Graph, sample: int, tapped: Values, untouched: Values, drawn: Values) -> Disagreement:
    gaps = {tensor: _gap(tapped[tensor], untouched[tensor]) for tensor in _compared(graph, tapped, untouched)}
    shares = {tensor: gap / (peak(tapped[tensor]) or math.ulp(0)) for tensor, gap in gaps.items() if gap}
    # Integers that differ at all are never negligible, so they go first.
    worst = max(shares or gaps, key=lambda tensor: (not tensor.is_float, shares.get(tensor, 0.0)))
    marks = fingerprint(graph, tapped), fingerprint(graph, untouched)
    return Disagreement(sample, *marks, worst, gaps[worst], shares.get(worst, 0.0), drawn)


def is_negligible(graph: Graph, tapped: Values, untouched: Values) -> bool:
    return identical(graph, tapped, untouched) or disagreement(graph, 0, tapped, untouched, {}).negligible


def _gap(a: Array, b: Array) -> float:
    """Infinite if the shapes differ, or NaN or infinity stands in only one."""
    gap, other = distance(a, b), aligned(b, a.shape)
    if gap is None or other is None:
        return math.inf
    alike = (np.isfinite(a) & np.isfinite(other)) | (a == other) | (np.isnan(a) & np.isnan(other))
    return gap if alike.all() else math.inf
