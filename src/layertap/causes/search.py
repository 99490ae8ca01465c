"""Trying each mistake on a faulty layer or group, and keeping those that reproduce what was observed."""

import itertools
import re
import time
from collections import ChainMap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from layertap.causes import arithmetic, catalogue
from layertap.causes.fit import Test
from layertap.causes.leftovers import leftovers, wrong_extent
from layertap.causes.trial import Mistakes, Trial
from layertap.graph import Layer
from layertap.judging.evidence import Evidence
from layertap.judging.measure import measure
from layertap.reference import Exact, Expected, Unsupported, sizes
from layertap.reference.allowance import DOUBLE_ROUNDING_BIAS

_LONGEST_GROUP = 12
#: The first of two mistakes leaves less than this share of the squared error. The best few are followed up briefly.
_MOST_LEFT, _MOST_HALVES, _PATIENCE_FOR_PAIRS = 0.9, 3, 0.3
#: If more mistakes fit, the values tell only that something is lost.
_MOST_THAT_FIT = 10
#: On a tensor of this size each try is costly, and a second mistake that fits is the first in other words.
_LARGE = 2**17
_NUMBER = re.compile(r"\d+\.\d+(e-?\d+)?")


def causes(evidence: Evidence, expected: Expected, moving: list[Layer], suspected: Collection[str] = ()) -> list[str]:
    """`moving` is the evidence's layers that don't just compute constants.

    Where too few values are wrong to choose among all mistakes, only the rare and the `suspected` ones are tried.
    """
    search = _Search(evidence, Test(evidence, expected), suspected, is_group=len(moving) > 1)
    for layer in moving if len(moving) <= _LONGEST_GROUP and _is_in_proportion(evidence, expected) else ():
        search.try_layer(layer)
    left = list(leftovers(evidence))
    if len(search.found) > _MOST_THAT_FIT:
        return left
    if not search.found:
        left += wrong_extent(evidence, expected, search.test)
    if not (search.found or left or search.in_part):
        search.try_pairs()
    if search.test.telling and search.found:
        return [*left, *search.found]
    return [*search.found, *left] or search.in_part


def _is_in_proportion(evidence: Evidence, expected: Expected) -> bool:
    """Every mistake would compute these tensors again."""
    inner = evidence.replay.layers[:-1]
    values = evidence.replay.run(count=len(inner))
    computed = [expected.value, *(values[tensor] for layer in inner for tensor in layer.outputs if tensor in values)]
    return sizes.is_in_proportion(computed, evidence.observed.values())


@dataclass
class _Search:
    evidence: Evidence
    test: Test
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
        if not np.size(trial.exact.value):
            return
        is_large = np.size(trial.exact.value) >= _LARGE
        if is_large and output is evidence.tensor:
            trial.preview = test.preview(trial.layer)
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
                if self.found and test.telling and is_large:
                    return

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
        elif self.test.fits_at_the_start(guess):
            self.in_part.append(f"{words}, and fills only the start of its output")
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


def rounding_causes(evidence: Evidence, expected: Expected) -> Iterator[str]:
    """The allowance holds every way of rounding, so each element must lie in the one step that this way can reach."""
    seen = evidence.observed[evidence.tensor].reshape(expected.value.shape)
    for words, direction in arithmetic.leanings(expected):
        reach = np.where(direction, 0.5, 1) + DOUBLE_ROUNDING_BIAS
        shifted = replace(expected, exact=Exact(expected.tensor.real(expected.value + direction / 2)))
        if not measure(shifted, seen, reach).wrong:
            yield words
            return
