"""Trying each mistake on a faulty layer or group, and keeping those that reproduce what was observed."""

from collections import ChainMap
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from layertap.causes import arithmetic, catalogue
from layertap.causes.leftovers import leftovers
from layertap.causes.trial import Trial
from layertap.graph import Array, Layer, limits
from layertap.judging.distance import aligned
from layertap.judging.evidence import Evidence
from layertap.judging.measure import measure, wrong_elements
from layertap.reference import Exact, Expected, Unsupported
from layertap.reference.allowance import DOUBLE_ROUNDING_BIAS

#: A few hundred mistakes are tried, so the wrong values must be far less likely than that to be hit by chance.
_LEAST_BITS = 16
_LONGEST_GROUP = 8


def causes(evidence: Evidence, expected: Expected, moving: list[Layer], suspected: Collection[str] = ()) -> list[str]:
    """`moving` is the evidence's layers that don't just compute constants.

    Where too few values are wrong to choose among all mistakes, only the `suspected` ones are tried.
    """
    test, found = _Test(evidence, expected), dict.fromkeys(leftovers(evidence))
    if not (test.telling or suspected) or len(moving) > _LONGEST_GROUP:
        return list(found)
    is_group, guesses = len(moving) > 1, list[Expected]()
    for layer in moving:
        position = evidence.replay.layers.index(layer)
        values = evidence.replay.run(count=position)
        if not layer.outputs:
            continue
        output = evidence.tensor if layer is evidence.layer else layer.outputs[0]
        try:
            trial = Trial(evidence.replay, layer, output, values, evidence.observed)
        except Unsupported:
            continue
        for words, exact in catalogue.mistakes(trial):
            words = f"{layer.operator} {words}" if is_group else words
            if exact is None or words in found or not (test.telling or words in suspected):
                continue
            guess = _at_end(evidence, trial, exact, values, position)
            # In a group, one mistake can be put down to each of several layers. It counts once.
            if guess and test.fits(guess) and not any(_alike(guess, earlier) for earlier in guesses):
                found[words] = None
                if is_group:
                    guesses.append(guess)
    return list(found)


def _alike(a: Expected, b: Expected) -> bool:
    return not measure(a, b.value, 2.0**-20 * np.abs(a.value).max(initial=0)).wrong


def _at_end(evidence: Evidence, trial: Trial, exact: Exact, values: Any, position: int) -> Expected | None:
    """What the evidence's tensor would be after this result of one of its layers."""
    replay = evidence.replay
    own = Expected(trial.output, exact, replay.evaluator(evidence.layer).precision_of(trial.output))
    if trial.output is evidence.tensor:
        return own
    try:
        values = ChainMap({trial.output: own.stored}, replay.run() if len(trial.layer.outputs) > 1 else values)  # type: ignore[arg-type]
        rest = replace(replay, layers=replay.layers[position + 1 :], values=values)
        return replace(evidence, replay=rest).expected()
    except Unsupported:
        return None


class _Test:
    def __init__(self, evidence: Evidence, expected: Expected) -> None:
        self._seen, self._floor = evidence.observed[evidence.tensor], evidence.allowance
        self._shaped = aligned(self._seen, expected.value.shape)
        self._exact = expected.value
        self._own = np.nan_to_num(
            expected.allowance if evidence.allowance is None else evidence.allowance, posinf=np.inf
        )
        self._wrong = None if self._shaped is None else wrong_elements(expected, self._shaped, self._own)
        #: Whether the observed values say enough to tell one mistake from another.
        self.telling = _bits(expected, self._seen, self._wrong) >= _LEAST_BITS

    def fits(self, guess: Expected) -> bool:
        shape = self._seen.shape if self._shaped is None else self._exact.shape
        seen, cells = self._seen.reshape(shape), tuple(map(slice, shape))
        if not _storable(guess):
            return False
        # A kernel that gets its geometry wrong still fills the tensor that the file declares, from the start.
        cropped = self._shaped is not None and guess.value.ndim == len(shape) and guess.value.shape != shape
        value = aligned(guess.value[cells] if cropped else guess.value, shape)
        if value is None or (self._wrong is not None and not self._is_closer(value, seen)):
            return False
        if np.any((value != value) & (seen == seen)):
            # Any observed value passes for one that is undefined, but none is reproduced by it.
            return False
        try:
            allowance = np.broadcast_to(guess.allowance, guess.value.shape)
        except (ValueError, IndexError):
            # A bound is worked out only now, and a mistake may have given the layer options that allow none.
            return False
        allowance = np.nan_to_num((allowance[cells] if cropped else allowance).reshape(shape), posinf=0)
        if self._wrong is not None:
            allowance = np.maximum(allowance, self._own)
        elif np.ndim(self._floor) == 0:
            allowance = np.maximum(allowance, self._floor or 0)
        return not wrong_elements(guess.giving(value), seen, allowance).any()

    def _is_closer(self, value: Array, seen: Array) -> bool:
        """A mistake of about one step fits any nearly right tensor, so it must also do much better than no mistake."""
        wrong = self._wrong
        if not np.isfinite(seen[wrong]).all() or not np.isfinite(value[wrong]).all():
            return True
        touched = wrong | ((value != self._exact) & np.isfinite(value) & np.isfinite(seen) & np.isfinite(self._exact))
        before, after = (np.sum(np.abs(each[touched] * 1.0 - seen[touched]) ** 2) for each in (self._exact, value))
        return bool(after <= before / 2)


def _storable(guess: Expected) -> bool:
    """Whether the result has a shape that the tensor's scales fit: a mistake may give any."""
    quantization = guess.tensor.quantization
    return quantization is None or quantization.per_tensor or np.shape(guess.exact.value) == guess.tensor.shape


def _bits(expected: Expected, seen: Array, wrong: Array | None) -> float:
    """Roughly how hard the wrong values are to guess. Saturated ones and zeros are easy; a constant says nothing."""
    if not seen.size or ((seen == seen.flat[0]).all() and seen.size > 1):
        return 0
    tensor, values = expected.tensor, seen.ravel() if wrong is None else seen.reshape(wrong.shape)[wrong]
    if tensor.quantization:
        easy = np.isin(values, limits(tensor.dtype))
    else:
        easy = ~np.isfinite(values) | (values == 0) | (tensor.dtype == "bool")
    if tensor.is_float or tensor.quantization:
        hard = 16 if tensor.is_float else 6
    else:
        hard = 1 + np.log2(1 + np.abs(values * 1.0))
    return float(np.where(easy, 1, hard).sum())


def rounding_causes(evidence: Evidence, expected: Expected) -> Iterator[str]:
    """The allowance holds every way of rounding, so each element must lie in the one step that this way can reach."""
    seen = evidence.observed[evidence.tensor].reshape(expected.value.shape)
    for words, direction in arithmetic.leanings(expected):
        reach = np.where(direction, 0.5, 1) + DOUBLE_ROUNDING_BIAS
        shifted = replace(expected, exact=Exact(expected.tensor.real(expected.value + direction / 2)))
        if not measure(shifted, seen, reach).wrong:
            yield words
            return
