"""How large a fault inside a region would go unseen at its end, measured by planting some in the exact run."""

import bisect
import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layertap.graph import Array, Layer, Tensor, limits
from layertap.judging.distance import distance, peak
from layertap.judging.measure import unit
from layertap.judging.regions import HIDE_ALLOWANCES, RegionJudgement, hide_share
from layertap.judging.replay import Replay
from layertap.reference import Unsupported
from layertap.reference.allowance import STEPS

#: The share of a tensor that a planted fault touches: about one row or one channel.
_TOUCHED = 0.02
_MOST_LAYERS = 4


def with_hiding_measured(judgement: RegionJudgement) -> RegionJudgement:
    """Raise `could_hide` from what could hide at the region's end to what could hide in its unobserved layers."""
    replay = judgement.replay
    hidden = [layer for layer in judgement.layers[:-1] if layer.outputs[0].is_float or layer.outputs[0].quantization]
    if replay is None or judgement.measure.wrong or not hidden:
        return judgement
    if judgement.far_off:
        judgement = replace(judgement, conclusive=False)
    try:
        exact, end, threshold = replay.run(), judgement.measure.tensor, judgement.could_hide
    except Unsupported:
        return replace(judgement, conclusive=False)
    worst = 0.0
    for layer in _spread(hidden):
        tensor = layer.outputs[0]
        sizes, limit = _ladder(tensor, exact[tensor], hide_share(replay.precision))

        def seen(size: float, tensor: Tensor = tensor) -> bool:
            with contextlib.suppress(Unsupported):
                gap = distance(exact[end], _with_fault(replay, tensor, _damaged(tensor, exact[tensor], size))[end])
                return gap is None or gap > threshold
            return True

        size = sizes[min(bisect.bisect_left(sizes, True, key=seen), len(sizes) - 1)]
        if size > limit:
            judgement = replace(judgement, conclusive=False)
        if size / limit > worst:
            worst = size / limit
            could_hide = max(size, threshold) if unit(tensor) == unit(end) else size
            judgement = replace(judgement, could_hide=could_hide, unit=unit(tensor))
    return judgement


def _spread(layers: Sequence[Layer]) -> list[Layer]:
    return [layers[i] for i in sorted(set(np.linspace(0, len(layers) - 1, _MOST_LAYERS).round().astype(int).tolist()))]


def _ladder(tensor: Tensor, values: Array, share: float) -> tuple[list[float], float]:
    """The sizes of fault to try, up to the tensor's whole range, and the size up to which hiding is accepted."""
    if tensor.quantization:
        low, high = limits(tensor.dtype)
        return [
            *(3.0 * 2**power for power in range((high - low).bit_length() - 1)),
            float(high - low),
        ], HIDE_ALLOWANCES * STEPS
    top = peak(values) or 1.0
    return [top * 2.0**power for power in range(-21, 2)], top * share


def _damaged(tensor: Tensor, values: Array, size: float) -> Array:
    random = np.random.default_rng(0)
    touched = random.permutation(values.size).reshape(values.shape) < max(1, _TOUCHED * values.size)
    # Towards the middle of the range, so that saturation doesn't shrink the fault.
    middle = sum(limits(tensor.dtype)) / 2 if tensor.quantization else 0.0
    moved = values + touched * np.where(values > middle, -size, size)
    return np.asarray(np.clip(moved, *limits(tensor.dtype)) if tensor.quantization else moved).astype(values.dtype)


def _with_fault(replay: Replay, tensor: Tensor, values: Array) -> dict[Tensor, Array]:
    later = [layer for layer in replay.layers if tensor not in layer.outputs]
    return dict(Replay(later, {**replay.values, tensor: values}, replay.states, replay.precision).run())
