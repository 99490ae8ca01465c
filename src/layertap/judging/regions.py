"""Judging several layers at once, against the drift that legitimate rounding causes in them."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from layertap.dialects.quantized import is_explicit_quantization
from layertap.graph import Array, Layer
from layertap.judging.blindness import WIDEST_NOISE, signal_of
from layertap.judging.distance import aligned, distance, peak
from layertap.judging.measure import Measure, measure, unit
from layertap.judging.replay import Replay
from layertap.reference import Expected, Precision, Unsupported
from layertap.reference.allowance import MASK, STEPS
from layertap.reference.sizes import is_in_proportion
from layertap.results.check import Region

#: Healthy runtimes were seen at up to 1.4 times the envelope of a few noisy runs.
MARGIN = 2.0
# The share of each allowance that the noisy runs use, in turn. Most runtimes fit the first, which hides the least.
_STRENGTHS = (0.25, 0.5, *[1.0] * 10)
# So many iterations take seconds each time, and have drawn plenty of noise in one run.
_LONG_LOOP = 10_000
#: A region is called fine if it can hide no more than this many of its last layer's allowances, or this share of its
#: output's largest value.
HIDE_ALLOWANCES, _HIDE_SHARE = 8, 0.01
#: In a short type that share is this many unit roundoffs, but never more than the second figure.
_HIDE_ROUNDOFFS, _HIDE_SHARE_AT_MOST = 256, 1 / 8
#: A region that could hide more than this share of its output's largest value has hardly been tested.
_BLIND_SHARE = 1 / 4
#: A dropped rounding is looked for in regions up to this long, and takes this many elements to tell from ties.
_LONGEST_MERGE, _TELLING_ELEMENTS = 12, 8


@dataclass(frozen=True)
class RegionJudgement:
    """The verdict on the layers that end in one observed tensor."""

    layers: list[Layer]
    measure: Measure
    could_hide: float
    conclusive: bool
    #: The unit of `could_hide`, if not that of the region's end.
    unit: Literal["steps", "absolute"] | None = None
    replay: Replay | None = None
    #: Whether even a gross fault could have passed.
    blind: bool = False
    #: What is wrong, where judging it has shown that.
    cause: str | None = None
    #: Whether it passes only by the width of a short type's envelope, as far off as wrong weights would put it.
    far_off: bool = False

    def region(self, subgraph: int) -> Region:
        end = self.measure
        indices = [layer.index for layer in self.layers if layer.index is not None]
        status: Any = "fault" if end.wrong else "ok"
        shown_unit = self.unit or unit(end.tensor)
        return Region(
            indices, subgraph, end.tensor.name, status, end.error, self.could_hide, shown_unit, self.conclusive
        )


def hide_share(precision: Precision) -> float:
    """Of a float tensor's peak: a fault below it may hide in a region that is called fine."""
    return max(_HIDE_SHARE, min(_HIDE_ROUNDOFFS * precision.unit, _HIDE_SHARE_AT_MOST))


def judge_region(
    replay: Replay, expected: Expected, observed: Array, allowance: Any, finite_inputs: bool
) -> RegionJudgement:
    """`expected` is the exact run's value at the region's end. Noisy runs widen the envelope until `observed` fits."""
    result = measure(expected, observed, allowance, finite_inputs)
    if result.wrong and (wide := in_wider_types(replay, expected)):
        closer = measure(wide, observed, allowance, finite_inputs)
        if closer.wrong < result.wrong:
            expected, result = wide, closer
    if result.wrong and (cause := _dropped_quantization(replay, expected, observed, result)):
        return replace(_judgement(replay, expected, allowance, result, 0.0), cause=cause)
    noise, envelope, scatter = np.random.default_rng(0), 0.0, 0.0
    # A mask's rounding is huge, and says nothing of the values beside it.
    masks = np.abs(expected.value) >= MASK if result.wrong and expected.tensor.is_float else np.False_
    if masks.any():
        allowance = allowance + np.where(masks, len(replay.layers) * np.nan_to_num(allowance, posinf=0), 0)
        allowance = allowance + np.where(masks, 8 * expected.precision.unit * np.nan_to_num(np.abs(expected.value)), 0)
        result = measure(expected, observed, allowance, finite_inputs)
    is_costly = expected.iterations >= _LONG_LOOP or not is_in_proportion([expected.value], [observed])
    for strength in _STRENGTHS[-2:] if is_costly else _STRENGTHS:
        if not result.wrong:
            break
        try:
            noisy = aligned(np.asarray(replay.run(noise, strength)[expected.tensor]), expected.value.shape)
        except Unsupported:
            # Rounding changed an index, and there is no such run.
            continue
        if noisy is None and result.mismatch:
            # Rounding can change a size here, as a duration does in speech, and then nothing can be compared.
            unknown = Measure(expected.tensor, expected.value.size)
            return RegionJudgement(list(replay.layers), unknown, np.inf, conclusive=False, blind=True)
        if noisy is not None and not result.mismatch:
            drift = distance(expected.stored, np.where(masks, expected.stored, noisy) if masks.any() else noisy)
            scatter = max(scatter, scatter_of(expected, noisy))
            if drift and drift > envelope:
                envelope = drift
                result = measure(expected, observed, allowance + MARGIN * envelope, finite_inputs)
    judgement = _judgement(replay, expected, allowance, result, envelope)
    if envelope and not result.wrong and expected.tensor.is_float and expected.precision.is_short:
        far_off = scatter_of(expected, observed) > WIDEST_NOISE * np.linalg.norm(signal_of(expected))
        judgement = replace(judgement, far_off=bool(far_off))
    if judgement.blind and not result.wrong and _is_close_overall(expected, observed, scatter):
        return replace(judgement, blind=False)
    return judgement


def scatter_of(expected: Expected, values: Array) -> float:
    """The root of the sum of the squared differences, masks aside."""
    with np.errstate(all="ignore"):
        gaps = np.abs(values.reshape(expected.value.shape) - expected.value * 1.0)
        return float(np.linalg.norm(gaps[np.isfinite(gaps) & (np.abs(expected.value) < MASK)]))


def _is_close_overall(expected: Expected, observed: Array, noisy_scatter: float) -> bool:
    """A few sensitive elements, or a tie, can make the envelope wide, while the rest still show any gross fault."""
    signal = float(np.linalg.norm(signal_of(expected)))
    return scatter_of(expected, observed) <= min(MARGIN * noisy_scatter, _BLIND_SHARE / 2 * signal)


def _judgement(replay: Replay, expected: Expected, allowance: Any, result: Measure, envelope: float) -> RegionJudgement:
    tensor = expected.tensor
    if not (tensor.is_float or tensor.quantization):
        could_hide = peak(allowance) + MARGIN * envelope
        exact = could_hide <= max(HIDE_ALLOWANCES * peak(allowance), _HIDE_SHARE * peak(expected.stored))
        return RegionJudgement(list(replay.layers), result, could_hide, exact, replay=replay)
    top, own = peak(signal_of(expected)), peak(allowance)
    if tensor.is_float and own >= MASK * expected.precision.unit:
        own = peak(np.where(np.abs(expected.value) < MASK, allowance, 0))
    could_hide = own + MARGIN * envelope
    tolerable = HIDE_ALLOWANCES * own
    if tensor.quantization:
        tolerable = max(tolerable, HIDE_ALLOWANCES * STEPS)
    else:
        if expected.precision.is_short:
            tolerable = max(own, min(tolerable, _BLIND_SHARE * top))
        # A dequantized result is as coarse as its input.
        scales = [source.quantization.scale.max() for source in replay.layers[-1].operands[:1] if source.quantization]
        coarse = HIDE_ALLOWANCES * STEPS * float(scales[0]) if scales else 0.0
        tolerable = max(tolerable, coarse, hide_share(expected.precision) * top)
    conclusive = could_hide <= tolerable
    blind = not conclusive and could_hide > _BLIND_SHARE * top
    return RegionJudgement(list(replay.layers), result, could_hide, conclusive, replay=replay, blind=blind)


def in_wider_types(replay: Replay, expected: Expected) -> Expected | None:
    """The result of a runtime that keeps float32 between 16-bit layers, and so neither rounds nor overflows there."""
    inner = [tensor for layer in replay.layers[:-1] for tensor in layer.outputs]
    short = {tensor for tensor in inner if tensor.dtype in ("float16", "bfloat16")}
    if short:
        with contextlib.suppress(Unsupported):
            result = replay.last(expected.tensor, {}, unrounded=short)
            return result if result.value.shape == expected.value.shape else None
    return None


def _dropped_quantization(replay: Replay, expected: Expected, observed: Array, result: Measure) -> str | None:
    """A pair that quantizes and dequantizes is part of the model, although leaving it out is within its rounding."""
    if (
        result.mismatch
        or len(replay.layers) > _LONGEST_MERGE
        or result.wrong < max(_TELLING_ELEMENTS, result.size / 20)
    ):
        return None
    pairs = [layer for layer in replay.layers[:-1] if is_explicit_quantization(layer)]
    own_scatter = scatter_of(expected, observed) if pairs else 0.0
    for dropped in [[pair] for pair in pairs] + ([pairs] if len(pairs) > 1 else []):
        with contextlib.suppress(Unsupported), np.errstate(all="ignore"):
            without = replay.last(expected.tensor, {}, unrounded=[layer.outputs[0] for layer in dropped])
            if without.value.shape == expected.value.shape and scatter_of(without, observed) < own_scatter / 3:
                names = " and ".join(repr(layer.outputs[0].name) for layer in dropped)
                return f"merges away the quantization to {names}, so its rounding is lost"
    return None
