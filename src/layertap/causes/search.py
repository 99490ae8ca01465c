"""Trying each mistake on a faulty layer or group, and keeping those that reproduce what was observed."""

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.causes import arithmetic, operands, options, padding, quantization
from layertap.causes.leftovers import leftovers
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Array, Layer, limits
from layertap.judging.evidence import Scene
from layertap.judging.measure import aligned, measure
from layertap.reference import Exact, Expected, Unsupported
from layertap.reference.allowance import DOUBLE_ROUNDING_BIAS

#: The most specific first.
_CATALOGUE = (
    padding.of_fill,
    padding.of_window,
    operands.of_transposition,
    options.of_options,
    quantization.of_inputs,
    quantization.of_tables,
    quantization.of_output,
    operands.of_parameters,
    arithmetic.of_overflow,
    arithmetic.of_positions,
    arithmetic.of_rounding,
    operands.of_groups,
    operands.of_order,
    options.of_settings,
    operands.of_layout,
    options.of_operator,
    arithmetic.of_precision,
)
#: A few hundred mistakes are tried, so the wrong values must be far less likely than that to be hit by chance.
_LEAST_BITS = 16
_LONGEST_GROUP = 8


def _mistakes(trial: Trial) -> Mistakes:
    for family in _CATALOGUE:
        # The operands of a layer that follows a faulty one can have any shape.
        with contextlib.suppress(ValueError, IndexError, TypeError, ZeroDivisionError):
            yield from family(trial)


def causes(scene: Scene, expected: Expected, moving: list[Layer]) -> list[str]:
    """`moving` is the scene's layers that don't just compute constants."""
    test, found = _Test(scene, expected), dict.fromkeys(leftovers(scene))
    in_group: list[Expected] = []
    for layer in moving if test.telling and len(moving) <= _LONGEST_GROUP else ():
        position = scene.replay.layers.index(layer)
        values = scene.replay.run(count=position)
        for output in [scene.tensor] if layer is scene.layer else layer.outputs[:1]:
            with contextlib.suppress(Unsupported):
                trial = Trial(scene.replay, layer, output, values, scene.observed)
                for words, exact in _mistakes(trial):
                    words = f"{layer.operator} {words}" if len(moving) > 1 else words
                    guess = _at_end(scene, trial, exact, values, position) if exact and words not in found else None
                    # In a group, one mistake can be put down to each of several layers. It counts once.
                    if guess and test.fits(guess) and not any(_alike(guess, each) for each in in_group):
                        found[words] = None
                        in_group += [guess] * (len(moving) > 1)
    return list(found)


def _alike(a: Expected, b: Expected) -> bool:
    return not measure(a, b.value, 2.0**-20 * np.abs(a.value).max(initial=0)).wrong


def _at_end(scene: Scene, trial: Trial, exact: Exact, values: Any, position: int) -> Expected | None:
    """What the scene's tensor would be after this result of one of its layers."""
    replay = scene.replay
    own = Expected(trial.output, exact, replay.evaluator(scene.layer).precision_of(trial.output))
    if trial.output is scene.tensor:
        return own
    try:
        values = ChainMap({trial.output: own.stored}, replay.run() if len(trial.layer.outputs) > 1 else values)  # type: ignore[arg-type]
        rest = replace(replay, layers=replay.layers[position + 1 :], values=values)
        return replace(scene, replay=rest).expected()
    except (Unsupported, ValueError):
        return None


class _Test:
    def __init__(self, scene: Scene, expected: Expected) -> None:
        self._seen, self._floor = scene.observed[scene.tensor], scene.allowance
        self._shaped = aligned(self._seen, expected.value.shape)
        self._exact = expected.value
        self._own = np.nan_to_num(expected.allowance if scene.allowance is None else scene.allowance, posinf=np.inf)
        self._wrong = None if self._shaped is None else wrong_elements(expected, self._shaped, self._own)
        #: Whether the observed values say enough to tell one mistake from another.
        self.telling = _bits(expected, self._seen, self._wrong) >= _LEAST_BITS

    def fits(self, guess: Expected) -> bool:
        with contextlib.suppress(ValueError, TypeError, Unsupported):
            return self._fits(guess)
        return False

    def _fits(self, guess: Expected) -> bool:
        shape, value = self._seen.shape if self._shaped is None else self._exact.shape, guess.value
        seen, window = self._seen.reshape(shape), tuple(map(slice, shape))
        # A kernel that gets its geometry wrong still fills the tensor that the file declares, from the start.
        cropped = self._shaped is not None and value.ndim == len(shape) and value.shape != shape
        if (value := aligned(value[window] if cropped else value, shape)) is None:  # type: ignore[assignment]
            return False
        if self._wrong is not None and not self._is_closer(value, seen):
            return False
        allowance = np.broadcast_to(guess.allowance, guess.value.shape)
        allowance = np.nan_to_num((allowance[window] if cropped else allowance).reshape(shape), posinf=0)
        if self._wrong is not None or np.ndim(self._floor) == 0:
            allowance = np.maximum(allowance, self._own if self._wrong is not None else self._floor or 0)
        return not wrong_elements(guess, seen, allowance, value).any()

    def _is_closer(self, value: Array, seen: Array) -> bool:
        """A mistake of about one step fits any nearly right tensor, so it must also do much better than no mistake."""
        wrong = self._wrong
        if not np.isfinite(seen[wrong]).all() or not np.isfinite(value[wrong]).all():
            return True
        touched = wrong | ((value != self._exact) & np.isfinite(value) & np.isfinite(seen) & np.isfinite(self._exact))
        before, after = (np.sum(np.abs(each[touched] * 1.0 - seen[touched]) ** 2) for each in (self._exact, value))
        return bool(after <= before / 2)


def wrong_elements(expected: Expected, seen: Array, allowance: Any, value: Array | None = None) -> Array:
    """`value` stands in for the expected one."""
    tensor, value = expected.tensor, expected.value if value is None else value
    value = value if tensor.quantization or tensor.is_float else tensor.stored(value)
    same = (seen == value) | ((seen != seen) & (value != value)) | np.isinf(allowance)
    return np.asarray(~(same | (np.abs(seen * 1.0 - value) <= allowance)))


def _bits(expected: Expected, seen: Array, wrong: Array | None) -> float:
    """Roughly how hard the wrong values are to guess. Saturated ones and zeros are easy; a constant says nothing."""
    if not seen.size or ((seen == seen.flat[0]).all() and seen.size > 1):
        return 0
    tensor, values = expected.tensor, seen.ravel() if wrong is None else seen.reshape(wrong.shape)[wrong]
    if tensor.quantization:
        easy = np.isin(values, limits(tensor.dtype))
    else:
        easy = ~np.isfinite(values) | (values == 0) | (tensor.dtype == "bool")
    return float(
        np.where(
            easy, 1, 16 if tensor.is_float else 6 if tensor.quantization else 1 + np.log2(1 + np.abs(values * 1.0))
        ).sum()
    )


def rounding_causes(scene: Scene, expected: Expected) -> Iterator[str]:
    """The allowance holds every way of rounding, so each element must lie in the one step that this way can reach."""
    seen = scene.observed[scene.tensor].reshape(expected.value.shape)
    for words, direction in arithmetic.leanings(expected):
        reach = np.where(direction, 0.5, 1) + DOUBLE_ROUNDING_BIAS
        shifted = replace(expected, exact=Exact(expected.tensor.real(expected.value + direction / 2)))
        if not measure(shifted, seen, reach).wrong:
            yield words
            return
