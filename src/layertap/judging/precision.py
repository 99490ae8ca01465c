"""Recognising a run that computes float32 layers in fewer bits."""

from collections.abc import Callable, Collection

import numpy as np

from layertap.graph import Layer
from layertap.judging.layer_judge import LayerJudge
from layertap.judging.observation import Blur, Values
from layertap.reference import FLOAT32, PRECISIONS, Precision


def first_judgement(
    make: Callable[[Precision], LayerJudge],
    observed: Values,
    delegated: Collection[Layer] | None,
    asked: str,
    declared: str | None = None,
    blur: Blur | None = None,
) -> LayerJudge:
    """Judge the first sample, in the precision that was asked for, or else the finest that the run as a whole fits."""
    judge = make(PRECISIONS[asked])
    judge.add(observed, blur)
    if judge.precision is not FLOAT32:
        return judge
    computing = [
        layer
        for layer, record in judge.records.items()
        if record.rounded and record.worst and record.worst.tensor.dtype == "float32"
        if not delegated or layer in delegated
    ]
    failing = [layer for layer in computing if judge.records[layer].failed]
    if failing and declared:
        # The runtime says so itself, and may keep any share of its layers in float32.
        return first_judgement(make, observed, delegated, declared, None, blur)
    if not failing or 2 * len(failing) < len(computing):
        return judge
    results = [observed[t] for layer in failing for t in layer.outputs if t in observed and t.dtype == "float32"]
    best, most = judge, 0
    for precision in (PRECISIONS["float16"], PRECISIONS["bfloat16"]):
        other = make(precision)
        other.add(observed, blur)
        cured = sum(not other.records[layer].failed for layer in failing)
        # One layer that is slightly off is a fault, unless its values show the shorter type.
        shows = all(np.array_equal(precision.round(each), each, equal_nan=True) for each in results)
        if 2 * cured >= len(computing) and (cured > 1 or shows) and cured > most + (0 if shows or not most else 1):
            best, most = other, cured
    return best
