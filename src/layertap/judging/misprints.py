"""A log without checksums can lose or change a digit. The layers around a value tell whether that is what happened."""

import contextlib
import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np

from layertap.graph import Array, Layer, Tensor, limits
from layertap.judging.inference import Inference
from layertap.judging.measure import measure
from layertap.judging.outputs import Outcome
from layertap.reference import Expected, Unsupported

#: A burst of noise spoils this many values at most, and never more than this share of a tensor.
_MOST_VALUES, _MOST_SHARE = 4, 1 / 8
#: How many output elements the search for a misprinted input may compute.
_BUDGET = 2**24


def in_output(
    inference: Inference, outcome: Outcome, readers: Sequence[Layer], open_ended: bool
) -> tuple[Literal["misprint", "unknown"], Array] | None:
    """For a wrong tensor: whether the log is to blame or may be, and the mended values. None if the kernel is."""
    result, expected = outcome.measure, outcome.expected
    if result.mismatch or outcome.region or result.wrong > _MOST_VALUES:
        return None
    seen = inference.observed[expected.tensor]
    with np.errstate(all="ignore"):
        is_wrong = ~(np.abs(seen.reshape(expected.value.shape) - expected.value) <= outcome.allowance)
    is_cut = open_ended and result.wrong == 1 and is_wrong.flat[-1]
    mended = np.where(is_wrong, expected.stored, seen.reshape(is_wrong.shape)).astype(seen.dtype).reshape(seen.shape)
    as_logged, as_mended = (_misfit(inference, readers, {expected.tensor: values}) for values in (seen, mended))
    if as_mended < as_logged - 1:
        return "misprint", mended
    is_slight = result.wrong == 1 and result.size * _MOST_SHARE >= 1
    return ("unknown", mended) if (is_cut or is_slight) and as_logged >= as_mended - 1 else None


def _misfit(inference: Inference, readers: Sequence[Layer], changed: dict[Tensor, Array]) -> float:
    """The readers' squared errors, each in thirds of its allowance, which is about what rounding gives."""
    total = 0.0
    for reader in readers:
        for expected in _expect(inference, reader, changed):
            seen = inference.observed.get(expected.tensor)
            if seen is not None and seen.size == expected.value.size:
                relative, absolute = inference.blur.get(expected.tensor, (0.0, 0.0))
                with np.errstate(all="ignore"):
                    unit = (expected.allowance + relative * np.abs(expected.value) + absolute) / 3
                    shares = (seen.reshape(expected.value.shape) - expected.value * 1.0) / unit
                # One wild element must not outvote the rest, nor a slight change of many.
                total += float(np.minimum(np.nan_to_num(shares) ** 2, 1e4).sum())
    return total


def _expect(inference: Inference, layer: Layer, changed: dict[Tensor, Array]) -> list[Expected]:
    with contextlib.suppress(Unsupported):
        values = ChainMap(changed, inference.values)
        return inference.replay([layer]).evaluator(layer).expect(layer, values, inference.observed)
    return []


def in_input(inference: Inference, layer: Layer, outcome: Outcome, tensor: Tensor) -> Array | None:
    """The model's input with one value mended, if that alone makes the layer that reads it right."""
    expected, logged = outcome.expected, inference.observed[tensor]
    if outcome.measure.mismatch or outcome.hidden or not logged.size or logged.dtype.kind not in "iuf":
        return None
    seen = inference.observed[expected.tensor].reshape(expected.value.shape)
    left = [_BUDGET // max(seen.size, 2**12)]

    def result(values: Array) -> Expected:
        left[0] -= 1
        found = [each for each in _expect(inference, layer, {tensor: values}) if each.tensor is expected.tensor]
        return found[0] if found and found[0].value.shape == seen.shape else expected

    is_wrong = np.abs(seen - expected.value) > outcome.allowance
    reach = float(np.nanmedian(np.abs(logged - np.nanmedian(logged)))) or 1.0
    reaches = functools.partial(_reaches_all, logged, reach, lambda values: result(values).value != expected.value)
    for position in _candidates(range(logged.size), lambda part: left[0] > 0 and reaches(part, is_wrong)):
        mended = _solved(logged, position, reach, seen, result)
        if not tensor.is_float:
            mended = np.clip(np.rint(mended), *limits(tensor.dtype))
        again = result(mended)
        if not measure(again, seen, outcome.allowance + again.allowance * tensor.is_float).wrong:
            return mended.astype(logged.dtype)
    return None


def _reaches_all(logged: Array, reach: float, changes: Callable[[Array], Array], part: range, is_wrong: Array) -> bool:
    """Whether these elements bear on most wrong outputs. An activation hides a change in one direction."""
    moved = np.zeros(is_wrong.shape, bool)
    for sign in (1, -1):
        values = logged.astype(np.float64)
        values.flat[part.start : part.stop] += sign * 8 * reach * np.random.default_rng(0).uniform(0.5, 1, len(part))
        moved |= changes(values)
    return bool(moved[is_wrong].mean() >= 0.75)


def _candidates(part: range, bears: Callable[[range], bool]) -> Iterator[int]:
    if not bears(part):
        return
    if len(part) == 1:
        yield part.start
        return
    for half in (part[: len(part) // 2], part[len(part) // 2 :]):
        yield from _candidates(half, bears)


def _solved(logged: Array, position: int, reach: float, seen: Array, result: Callable[[Array], Expected]) -> Array:
    """By a few steps of Newton's method, as the layer is linear between the bends of its activation."""
    values = logged.astype(np.float64)
    for _ in range(3):
        here = result(values).value
        values.flat[position] += reach
        slope = (result(values).value - here) / reach
        values.flat[position] += np.sum((seen - here) * slope) / (np.sum(slope**2) or 1.0) - reach
    return values
