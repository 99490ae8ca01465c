"""A region under each arithmetic that there is evidence of, since none of its inner layers can show one."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.dialects.quantized import data_of, is_product
from layertap.dialects.window import small_unstrided_window
from layertap.graph import Array, Layer
from layertap.judging.distance import aligned, peak
from layertap.judging.inference import Inference
from layertap.judging.measure import measure
from layertap.judging.observation import Values
from layertap.judging.regions import RegionJudgement, judge_region, scatter_of
from layertap.judging.replay import Replay
from layertap.judging.short_types import SHORT_TYPES, holds_values_of, to_bits
from layertap.reference import Expected, Precision, Unsupported


def judge_in_any_arithmetic(
    inference: Inference, layers: list[Layer], expected: Expected, allowance: Any, blur: Any, tame: bool
) -> tuple[RegionJudgement, str | None]:
    """The region's judgement, and the arithmetic that it took. `allowance` and `blur` are of its last layer."""
    seen, known = inference.observed[expected.tensor], inference.habits.short_type()
    replay = inference.replay(layers)

    def in_type(name: str) -> RegionJudgement:
        short = replace(replay, precision=SHORT_TYPES[name])
        try:
            results = short.evaluator(layers[-1]).expect(layers[-1], inference.values, inference.observed)
        except Unsupported:
            return judge_region(replay, expected, seen, allowance, tame)
        coarse = next(result for result in results if result.tensor is expected.tensor)
        return judge_region(short, coarse, seen, np.maximum(allowance, coarse.allowance + blur), tame)

    if known and measure(expected, seen, allowance, tame).wrong:
        judgement, name = in_type(known), known
    else:
        judgement, name = judge_region(replay, expected, seen, allowance, tame), None
    shaped = aligned(seen, expected.value.shape)
    if not judgement.measure.wrong or judgement.cause or shaped is None or expected.tensor.dtype != "float32":
        return judgement, name
    if (shaped != shaped.flat[0]).any() or (shaped.size == 1 and shaped.any()):
        for other in _evident_types(replay, expected, shaped, blur):
            if other != name and not (found := in_type(other)).measure.wrong:
                return found, other
        if tiled := _as_winograd(inference, replay, expected, shaped, blur):
            return tiled
    return judgement, name


def _evident_types(replay: Replay, expected: Expected, seen: Array, blur: Any) -> Iterator[str]:
    """Those that the values belong to, and those whose rounding of the products' operands reproduces the error."""
    for name in ("bfloat16", "float16", "float16 sums"):
        if holds_values_of(SHORT_TYPES[name], seen, blur):
            yield name
    if not any(map(is_product, replay.layers)):
        return

    for name in ("tf32", "bfloat16"):
        for with_data in (True, False):
            with contextlib.suppress(Unsupported):
                rounded = functools.partial(_rounded_operands, SHORT_TYPES[name], with_data)
                result = replay.last(expected.tensor, {}, operands=rounded)
                if result.value.shape == seen.shape and scatter_of(result, seen) < scatter_of(expected, seen) / 2:
                    yield name


def _rounded_operands(short: Precision, with_data: bool, layer: Layer, values: Values) -> Values:
    if not is_product(layer):
        return {}
    operands = [layer.inputs[1], data_of(layer)] if with_data else [layer.inputs[1]]
    found = {tensor: values.get(tensor, tensor.data) for tensor in operands if tensor and tensor.dtype == "float32"}
    return {tensor: to_bits(stored, short, "even") for tensor, stored in found.items() if stored is not None}


def _as_winograd(
    inference: Inference, replay: Replay, expected: Expected, seen: Array, blur: Any
) -> tuple[RegionJudgement, str] | None:
    """Its tiles still show behind a bias, a sum or an activation."""
    from layertap.judging.arithmetics.attempt import Attempt
    from layertap.judging.arithmetics.winograd import winograd

    convolutions = [layer for layer in replay.layers if small_unstrided_window(layer)]
    if not convolutions or len(convolutions[-1].operands[1].shape) != seen.ndim:
        return None
    attempt = Attempt(
        convolutions[-1], expected, seen, inference.values, inference.observed, {}, blur, shown=inference.habits.shown
    )
    with np.errstate(all="ignore"):
        candidate = next(winograd(attempt), None)
    if not (candidate and candidate.explains) or candidate.too_noisy:
        return None
    result = attempt.measure(expected, candidate.allowance)
    return RegionJudgement(list(replay.layers), result, peak(candidate.allowance), True, replay=replay), candidate.name
