"""The cause of a fault, from several of its probes. On a few values, a wrong mistake can fit by chance."""

import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from layertap.causes.explanation import explain
from layertap.sweeping.sameness import agree, mistakes, without_names
from layertap.sweeping.symptom import Symptom

#: So many probes decide. One with fewer wrong values than this may have no cause only because of that.
_HEARD, _TELLING = 3, 8
_MOST_NAMED = 4
#: After so many seconds, no more probes are heard.
_PATIENCE, _PATIENCE_WITH_A_CAUSE = 0.3, 1.5


@dataclass(frozen=True)
class Testimony:
    wrong: int
    cause: str | None
    pattern: str | None
    seconds: float = 0.0


def wrong_values(found: Symptom) -> int:
    worst = found.trial.wrong.record.worst if found.trial.wrong else None
    return (worst.wrong or worst.size) if worst else 0


def testimony(found: Symptom, suspected: Collection[str]) -> Testimony:
    if found.trial.wrong is None:
        return Testimony(0, None, None)
    began = time.monotonic()
    (fault,), _ = explain([found.trial.wrong.fault], set(), suspected, most=None)
    return Testimony(wrong_values(found), fault.cause, fault.pattern, time.monotonic() - began)


def most_telling(shown: Sequence[Symptom]) -> list[Symptom]:
    """Those with many wrong values, and unlike each other: on one kind of layer, two mistakes can agree."""
    chosen = [max(shown, key=wrong_values)]
    others = [each for each in shown if each is not chosen[0]]

    def merit(found: Symptom) -> tuple[int, int, int]:
        firm, soft = (
            min(sum(own[name] != each.features.get(name) for name in own) for each in chosen)
            for own in (found.features.firm, found.features.soft)
        )
        return min(wrong_values(found), _TELLING), firm, soft

    while others and len(chosen) < _HEARD:
        chosen.append(best := max(others, key=merit))
        others = [each for each in others if each is not best]
    return chosen


def _shared(named: Sequence[Sequence[str]]) -> list[str]:
    """The first probe's mistakes that each of the others has too, if with other numbers."""
    if not named:
        return []
    kinds = [set(map(without_names, each)) for each in named]
    alike = [each for each in named[0] if all(without_names(each) in own for own in kinds)]
    # Where one number fits every probe, the others fit only by chance.
    same = [each for each in alike if all(each in own for own in named)]
    settled = set(map(without_names, same))
    return [each for each in alike if each in same or without_names(each) not in settled]


@dataclass
class Witnesses:
    heard: list[Testimony] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def is_too_slow(self) -> bool:
        """A recurrent layer has dozens of operands, and each may be mistaken in many ways."""
        return self.seconds > (_PATIENCE_WITH_A_CAUSE if self.cause else _PATIENCE)

    def add(self, *more: Testimony) -> None:
        self.seconds += sum(each.seconds for each in more)
        self.heard = sorted([*self.heard, *more], key=lambda each: -each.wrong)[:_HEARD]

    @property
    def cause(self) -> str | None:
        """The mistakes that reproduce the probes that have enough wrong values to tell: all, or all but one.

        That one may have a second thing wrong. Where each has a cause and they differ, they are all named.
        """
        telling = [each for each in self.heard if each.wrong >= min(_TELLING, self.heard[0].wrong)]
        named = [mistakes(each.cause) for each in telling]
        if len(named) > 1 and named.count([]) == 1:
            named.remove([])
        shared = _shared(named)
        if not shared and len(named) == len(telling) and all(named):
            shared = list({without_names(each[0]): each[0] for each in named}.values())
        return "; or ".join(shared[:_MOST_NAMED]) or None

    @property
    def is_sure(self) -> bool:
        """Whether every probe that was heard has the cause."""
        return bool(self.heard) and all(agree(each.cause, self.cause) for each in self.heard)

    @property
    def pattern(self) -> str | None:
        """Only one that they share, as others depend on a probe's sizes."""
        patterns = {re.sub(r"\d+", "", each.pattern or "") for each in self.heard}
        return self.heard[0].pattern if len(patterns) == 1 else None
