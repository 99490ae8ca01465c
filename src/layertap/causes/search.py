"""Trying each mistake on a faulty layer or group, and keeping those that reproduce what was observed."""

import itertools
import re
import time
from collections import ChainMap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

import numpy as np

from layertap.causes import arithmetic, catalogue
from layertap.causes.leftovers import leftovers
from layertap.causes.parts import part_of
from layertap.causes.trial import Mistakes, Trial
from layertap.dialects import channel_axis
from layertap.graph import Array, Layer, limits
from layertap.judging.distance import aligned
from layertap.judging.evidence import Evidence
from layertap.judging.measure import measure, wrong_elements
from layertap.reference import Exact, Expected, Unsupported
from layertap.reference.allowance import DOUBLE_ROUNDING_BIAS

#: A few hundred mistakes are tried, so the wrong values must be far less likely than that to be hit by chance.
_LEAST_BITS = 16
_LONGEST_GROUP = 8
#: The first of two mistakes leaves less than this share of the squared error. The best few are followed up briefly.
_MOST_LEFT, _MOST_HALVES, _PATIENCE_FOR_PAIRS = 0.9, 3, 0.3
_NUMBER = re.compile(r"\d+\.\d+(e-?\d+)?")


def causes(evidence: Evidence, expected: Expected, moving: list[Layer], suspected: Collection[str] = ()) -> list[str]:
    """`moving` is the evidence's layers that don't just compute constants.

    Where too few values are wrong to choose among all mistakes, only the rare and the `suspected` ones are tried.
    """
    search = _Search(evidence, _Test(evidence, expected), suspected, is_group=len(moving) > 1)
    for layer in moving if len(moving) <= _LONGEST_GROUP else ():
        search.try_layer(layer)
    left = list(leftovers(evidence))
    if not (search.found or left or search.in_part):
        search.try_pairs()
    if search.test.telling and search.found:
        return [*left, *search.found]
    return [*search.found, *left] or search.in_part


@dataclass
class _Search:
    evidence: Evidence
    test: "_Test"
    suspected: Collection[str]
    is_group: bool
    found: dict[str, Expected] = field(default_factory=dict)
    #: The mistakes that fit if they are made in one part of the output alone.
    in_part: list[str] = field(default_factory=list)
    #: Those that explain most of the error but not all, each with what is left of it.
    _halves: list[tuple[float, str, Trial]] = field(default_factory=list)

    def try_layer(self, layer: Layer) -> None:
        evidence, test = self.evidence, self.test
        position = evidence.replay.layers.index(layer)
        values = evidence.replay.run(count=position)
        try:
            output = evidence.tensor if layer is evidence.layer else layer.outputs[0]
            trial = Trial(evidence.replay, layer, output, values, evidence.observed)
        except (Unsupported, IndexError):
            return
        rare = catalogue.rare_mistakes(trial)
        common = self._common(trial) if test.telling or self.suspected else iter(())
        for words, exact in itertools.chain(
            rare, (each for each in common if test.telling or each[0] in self.suspected)
        ):
            words = f"{layer.operator} {words}" if self.is_group else words
            if (
                exact is not None
                and words not in self.found
                and (guess := _at_end(evidence, trial, exact, values, position))
            ):
                self._try(words, guess, None if self.is_group else trial.after(exact))

    def _common(self, trial: Trial) -> Mistakes:
        yield from catalogue.mistakes(trial)
        if not (self.found or self.in_part):
            yield from catalogue.general_mistakes(trial)

    def _try(self, words: str, guess: Expected, onwards: Trial | None) -> None:
        if self.test.fits(guess):
            # In a group, one mistake can be put down to each of several layers. And a number may fit with more digits.
            earlier = [each for name, each in self.found.items() if self.is_group or _is_solved_again(name, words)]
            if not any(_alike(guess, each) or not self.is_group for each in earlier):
                self.found[words] = guess
        elif self.found or not self.test.telling:
            return
        elif part := self.test.fits_in_part(guess):
            words = f"{words}, only {part}"
            if not any(_is_solved_again(each, words) for each in self.in_part):
                self.in_part.append(words)
        elif onwards and (left := self.test.share_left(guess)) < _MOST_LEFT:
            self._halves = sorted([*self._halves, (left, words, onwards)], key=lambda each: each[0])[:_MOST_HALVES]

    def try_pairs(self) -> None:
        """Each of the mistakes that come nearest, with every other."""
        deadline = time.monotonic() + _PATIENCE_FOR_PAIRS
        for _, first, trial in self._halves if self.test.is_telling_for_two else ():
            for second, exact in catalogue.mistakes(trial):
                if exact and self.test.fits(guess := _at_end(self.evidence, trial, exact, {}, 0)):
                    self.found[f"{first}, and {second}"] = guess
                    return
                if time.monotonic() > deadline:
                    return


def _is_solved_again(a: str, b: str) -> bool:
    """Whether they differ only in the later digits of their numbers."""
    first, second = (_NUMBER.sub(lambda found: f"{float(found[0]):.2g}", each) for each in (a, b))
    return first == second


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
        bits = _bits(expected, self._seen, self._wrong, self._own)
        self.telling, self.is_telling_for_two = bits >= _LEAST_BITS, bits >= 4 * _LEAST_BITS
        channels = channel_axis(evidence.layer, self._exact.ndim)
        self._part = None if self._wrong is None else part_of(self._wrong, channels)

    def fits_in_part(self, guess: Expected) -> str | None:
        """Where it fits, if it is made only in the part that holds the wrong values."""
        if self._part is None or guess.value.shape != self._exact.shape:
            return None
        words, cells = self._part
        return words if self.fits(guess.giving(np.where(cells, guess.value, self._exact))) else None

    def share_left(self, guess: Expected) -> float:
        """Of the squared error, on some of the elements."""
        if self._shaped is None or guess.value.shape != self._exact.shape:
            return np.inf
        seen, exact, value = (
            each.flat[:: 1 + each.size // 4093] * 1.0 for each in (self._shaped, self._exact, guess.value)
        )
        return float(np.sum(np.abs(value - seen) ** 2) / np.sum(np.abs(exact - seen) ** 2))

    def fits(self, guess: Expected | None) -> TypeGuard[Expected]:
        shape = self._seen.shape if self._shaped is None else self._exact.shape
        seen, cells = self._seen.reshape(shape), tuple(map(slice, shape))
        if guess is None or not _storable(guess):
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


def _bits(expected: Expected, seen: Array, wrong: Array | None, allowance: Any) -> float:
    """Roughly how hard the wrong values are to guess. Saturated ones and zeros are easy; a constant says nothing."""
    if not seen.size or ((seen == seen.flat[0]).all() and seen.size > 1):
        return 0
    tensor, values = expected.tensor, seen.ravel() if wrong is None else seen.reshape(wrong.shape)[wrong]
    if tensor.quantization:
        easy = np.isin(values, limits(tensor.dtype))
    else:
        easy = ~np.isfinite(values) | (values == 0) | (tensor.dtype == "bool")
    as_counts = 1 + np.log2(1 + np.abs(values * 1.0))
    if tensor.quantization:
        # The wider the allowance, the more guesses fit.
        width = 1 + 2 * (0 if wrong is None else np.broadcast_to(allowance, wrong.shape)[wrong])
        hard = np.clip(np.log2(np.ptp(limits(tensor.dtype)) / width), 0, 6)
    else:
        hard = np.where(values == np.round(values), np.minimum(as_counts, 16), 16) if tensor.is_float else as_counts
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
