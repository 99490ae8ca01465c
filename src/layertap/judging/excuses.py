"""A tapped tensor may not be what the next layer read. These judge a layer again, from further back."""

import contextlib
from collections import ChainMap
from collections.abc import Collection
from typing import Any

import numpy as np

from layertap.graph import Array, Layer, Tensor
from layertap.judging.distance import peak
from layertap.judging.inference import Inference
from layertap.judging.measure import Measure, Tolerance, measure
from layertap.judging.regions import in_wider_types, judge_region
from layertap.judging.replay import Replay
from layertap.reference import Evaluator, Expected, Unsupported

# Recomputing a float32 layer from this many layers back may move it by up to this share of its peak.
_FUSED_DEPTH, _FUSED_SHARE = 5, 2.0**-14
# Float32 holds an 8-bit sum to about this share of a step. Float16 has only 8 values to a step at the top.
_TIE, _TIE_IN_16_BITS = 2.0**-10, 1 / 8


def on_exact_values(
    inference: Inference, layer: Layer, tensor: Tensor, skipped: Collection[Tensor], tolerance: Tolerance
) -> Measure | None:
    """The layer's measure if it passes with exact values in place of the `skipped` observed ones."""
    replay = _replay_past(inference, layer, skipped)
    try:
        expected = replay.last(tensor, inference.observed)
    except Unsupported:
        return None
    found = judge_region(replay, expected, inference.observed[tensor], tolerance.allowance(expected), True).measure
    return None if found.wrong else found


def as_fused(
    inference: Inference, layer: Layer, expected: Expected, blamed: Measure, tolerance: Tolerance
) -> Measure | None:
    """A runtime may write a tapped float, and still compute the next layer in one kernel with those before it."""
    tensor = expected.tensor
    is_slight = tensor.is_float and blamed.error <= _FUSED_SHARE * peak(expected.value)
    reads_16_bits = any(operand.dtype in ("float16", "bfloat16") for operand in layer.operands)
    skipped, edge = set[Tensor](), {layer}
    for _ in range(_FUSED_DEPTH if is_slight or reads_16_bits else 0):
        more = {operand for reader in edge for operand in reader.operands if _is_computed_float(inference, operand)}
        if not more:
            break
        skipped, edge = skipped | more, {inference.producers[operand] for operand in more}
        if reads_16_bits and (excuse := _unrounded(inference, layer, expected, skipped, tolerance)):
            return excuse
        if is_slight and (excuse := on_exact_values(inference, layer, tensor, skipped, tolerance)):
            return excuse
    return None


def at_ties(inference: Inference, layer: Layer, expected: Expected, blamed: Measure, allowance: Any) -> Array | None:
    """The allowance that it passes with, if its wrong elements are what the other side of a tie in its input gives.

    A GPU computes 8-bit layers in floats, and rounds a tensor once for its tap and once more for the next layer.
    """
    if blamed.mismatch or layer in inference.states:
        return None
    # A sum of many such inputs in float16 is an arithmetic of its own.
    near = _TIE_IN_16_BITS if inference.habits.short_type() and not expected.exact.terms else _TIE
    others = {}
    for tensor in (each for each in layer.operands if each.quantization and each in inference.observed):
        seen, exact = inference.observed[tensor], inference.unrounded(tensor)
        if exact is not None and exact.shape == seen.shape:
            is_tie = np.abs(np.abs(exact - seen) - 0.5) < near
            if is_tie.any():
                others[tensor] = seen + np.sign(exact - seen) * is_tie
    if not others:
        return None
    try:
        results = Evaluator().expect(layer, ChainMap(others, inference.values), inference.observed)
    except Unsupported:
        return None
    moved = next(result for result in results if result.tensor is expected.tensor).value - expected.value
    error = inference.observed[expected.tensor].reshape(moved.shape) - expected.value
    widened = allowance + np.abs(moved) * (moved * error > 0)
    return None if measure(expected, inference.observed[expected.tensor], widened).wrong else widened


def _is_computed_float(inference: Inference, tensor: Tensor) -> bool:
    return tensor.is_float and tensor in inference.producers and inference.producers[tensor].is_operation


def _replay_past(inference: Inference, layer: Layer, skipped: Collection[Tensor]) -> Replay:
    layers = inference.behind(layer, lambda tensor: tensor in inference.observed and tensor not in skipped)
    return inference.replay([*layers, layer], inference.habits.precision())


def _unrounded(
    inference: Inference, layer: Layer, expected: Expected, skipped: Collection[Tensor], tolerance: Tolerance
) -> Measure | None:
    """Only the taps were rounded to 16 bits, and the layers handed each other float32."""
    with contextlib.suppress(Unsupported):
        if wide := in_wider_types(_replay_past(inference, layer, skipped), expected):
            found = measure(wide, inference.observed[expected.tensor], tolerance.allowance(wide))
            return None if found.wrong else found
    return None
