"""Whether the model gives the same outputs without taps as with them."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from layertap.graph import Graph, Tensor
from layertap.judging.measure import aligned, distance
from layertap.judging.observation import Values
from layertap.reference import Expected

#: A float result that moves by less than this share of its peak leaves nothing to search for.
_NEGLIGIBLE = 2.0**-14


@dataclass(frozen=True)
class Disagreement:
    """A sample on which the two runs are further apart than their last layers' rounding explains."""

    sample: int
    #: The `fingerprint` of the tapped run's outputs.
    tapped: int
    negligible: bool


def identical(graph: Graph, a: Values, b: Values) -> bool:
    return all(a[t].shape == b[t].shape and a[t].tobytes() == b[t].tobytes() for t in graph.outputs)


def fingerprint(graph: Graph, values: Values) -> int:
    """Tells one run's outputs from another's, without keeping them."""
    return hash(tuple((values[tensor].shape, zlib.crc32(values[tensor].tobytes())) for tensor in graph.outputs))


def within_one_layer(
    graph: Graph, allowances: Mapping[Tensor, tuple[Expected, Any]], tapped: Values, untouched: Values
) -> bool:
    """Whether the two runs' outputs are no further apart than their last layers may be from exact."""
    for tensor in graph.outputs:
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


def negligible(graph: Graph, tapped: Values, untouched: Values) -> bool:
    for tensor in graph.outputs:
        gap, peak = distance(tapped[tensor], untouched[tensor]), distance(tapped[tensor], 0 * tapped[tensor])
        if gap is None or gap > _NEGLIGIBLE * (peak or 0) * tensor.is_float:
            return False
    return True
