"""The fewest of some ranked changes that reach a goal, found by running the really changed model."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Step = TypeVar("Step")
#: Where the goal is out of reach, changes that gain less than this factor of noise, half a decibel, are left out.
_WORTHWHILE = 1.12
#: After the runtime has refused this many changes, the rest are not tried.
_MOST_REFUSALS = 16
#: The search ends when it knows the number of changes to within this share.
_CLOSE_ENOUGH = 0.05
#: Up to this many changes are each left out in turn, to see whether they are needed.
_MOST_PRUNED = 12


class Ladder(Generic[Step]):
    def __init__(self, steps: Sequence[Step], measure: Callable[[Sequence[Step]], float]) -> None:
        """`measure` gives the noise with some steps taken. It is infinite if the runtime refuses them."""
        self._steps, self._measure = list(steps), measure
        self._known: dict[tuple[Step, ...], float] = {}
        #: The steps that the runtime would not run.
        self.refused: list[Step] = []

    def noise(self, steps: Sequence[Step]) -> float:
        if tuple(steps) not in self._known:
            self._known[tuple(steps)] = self._measure(steps)
        return self._known[tuple(steps)]

    def _first(self, count: int) -> float:
        return self.noise(self._steps[:count])

    def fewest(self, aim: float, guess: int = 1) -> list[Step]:
        """The first steps that bring the noise down to `aim`, or as near to it as any do."""
        counts = self._climb(aim, guess)
        best = min(map(self._first, counts))
        enough = aim if best <= aim else best * _WORTHWHILE
        high = next(count for count in counts if self._first(count) <= enough)
        low = max((count for count in counts if count < high), default=high)
        while high - low > max(1, _CLOSE_ENOUGH * high):
            middle = (low + high) // 2
            low, high = (low, middle) if self._first(middle) <= enough else (middle, high)
        return self._pruned(self._steps[:high], enough)

    def _climb(self, aim: float, guess: int) -> list[int]:
        """Ever larger numbers of steps, all of which the runtime runs, until one reaches `aim` or none is left."""
        counts = [0]
        while self._first(counts[-1]) > aim and counts[-1] < len(self._steps):
            count = min(len(self._steps), max(guess, math.ceil(1.5 * counts[-1]), counts[-1] + 1))
            if self._first(count) < math.inf or self._first(counts[-1]) == math.inf:
                counts.append(count)
                continue
            between = range(counts[-1] + 1, count + 1)
            first_refused = between[bisect.bisect_left(between, True, key=lambda each: self._first(each) == math.inf)]
            self.refused.append(self._steps.pop(first_refused - 1))
            if len(self.refused) == _MOST_REFUSALS:
                del self._steps[first_refused - 1 :]
        return counts

    def _pruned(self, steps: list[Step], enough: float) -> list[Step]:
        for step in reversed(steps[:-1]) if len(steps) <= _MOST_PRUNED else ():
            others = [each for each in steps if each is not step]
            if self.noise(others) <= enough:
                steps = others
        return steps
