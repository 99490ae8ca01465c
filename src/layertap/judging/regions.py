"""Judging several layers at once, against the drift that legitimate rounding causes in them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from layertap.graph import Array, Layer
from layertap.judging.measure import Measure, distance, measure, unit
from layertap.judging.replay import Replay
from layertap.reference import Expected, Unsupported
from layertap.reference.allowance import STEPS
from layertap.results.check import Region

#: Healthy runtimes were seen at up to 1.4 times the envelope of a few noisy runs.
MARGIN = 2.0
# The share of each allowance that the noisy runs use, in turn. Most runtimes fit the first, which hides the least.
_STRENGTHS = (0.25, 0.5, *[1.0] * 10)
# So many iterations take seconds each time, and have drawn plenty of noise in one run.
_LONG_LOOP = 10_000
#: A region is called fine if it can hide no more than this many of its last layer's allowances, or this share of its
#: output's largest value.
HIDE_ALLOWANCES, HIDE_SHARE = 8, 0.01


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

    def region(self, subgraph: int) -> Region:
        end = self.measure
        indices = [layer.index for layer in self.layers if layer.index is not None]
        status: Any = "fault" if end.wrong else "ok"
        return Region(
            indices,
            subgraph,
            end.tensor.name,
            status,
            end.error,
            self.could_hide,
            self.unit or unit(end.tensor),
            self.conclusive,
        )


def judge_region(
    replay: Replay, expected: Expected, observed: Array, allowance: Any, finite_inputs: bool
) -> RegionJudgement:
    """`expected` is the exact run's value at the region's end. Noisy runs widen the envelope until `observed` fits."""
    noise = np.random.default_rng(0)
    envelope = 0.0
    result = measure(expected, observed, allowance, finite_inputs)
    for strength in _STRENGTHS if expected.iterations < _LONG_LOOP else _STRENGTHS[-2:]:
        if not result.wrong or result.mismatch:
            break
        try:
            drift = distance(expected.stored, replay.run(noise, strength)[expected.tensor])
        except Unsupported:
            # Rounding changed an index or a shape, and there is no such run.
            continue
        if drift is not None and drift > envelope:
            envelope = drift
            result = measure(expected, observed, allowance + MARGIN * envelope, finite_inputs)
    own = float(np.max(allowance, where=np.isfinite(allowance), initial=0))
    peak = 0.0 if expected.tensor.quantization else distance(expected.stored, np.zeros_like(expected.stored)) or 0.0
    could_hide = own + MARGIN * envelope
    # A dequantized result is as coarse as its input.
    scales = [each.quantization.scale.max() for each in replay.layers[-1].operands[:1] if each.quantization]
    own = max(own, STEPS * float(scales[0])) if scales and expected.tensor.is_float else own
    return RegionJudgement(
        list(replay.layers),
        result,
        could_hide,
        could_hide <= max(HIDE_ALLOWANCES * own, HIDE_SHARE * peak),
        replay=replay,
    )
