"""The choices that make a model, kept so that it can be made again with some of them changed."""

import random
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from types import FrameType

#: Gives a whole number from the first argument to the second. The lower it is, the simpler the model.
Whole = Callable[[int, int], int]
_FEW = 3


@dataclass(frozen=True)
class Choice:
    value: int
    low: int
    high: int


def seeded(seed: object) -> Whole:
    """Of `random`'s methods, only `random` itself is promised to give the same numbers in every Python."""
    source = random.Random(repr(seed))
    return lambda low, high: low + int(source.random() * (high - low + 1))


def leaning(seed: object) -> Whole:
    """As `seeded`, but some seeds mostly take the first of a few options. Small runtimes have only the plain layers."""
    whole = seeded(seed)
    tenths = (0, 0, 0, 3, 6, 8)[whole(0, 5)]
    return lambda low, high: low if low == 0 and high <= _FEW and whole(0, 9) < tenths else whole(low, high)


def simplest(low: int, high: int) -> int:
    return low


class Choices:
    """Each choice is known by the place in the generator that asks for it, so changing one leaves the others."""

    def __init__(self, source: Whole, given: Mapping[Hashable, int] | None = None) -> None:
        """`source` makes the choices that are not `given`."""
        self._source, self._given = source, given or {}
        self._visits: dict[Hashable, int] = {}
        self.made: dict[Hashable, Choice] = {}

    def whole(self, low: int, high: int) -> int:
        place = _place(sys._getframe(1))
        self._visits[place] = self._visits.get(place, 0) + 1
        key = place, self._visits[place]
        value = min(max(self._given[key], low), high) if key in self._given else self._source(low, high)
        self.made[key] = Choice(value, low, high)
        return value


def _place(frame: FrameType | None) -> Hashable:
    calls = []
    while frame and frame.f_globals["__name__"].startswith(__package__):
        calls.append((frame.f_code.co_name, frame.f_lasti))
        frame = frame.f_back
    return tuple(calls)
