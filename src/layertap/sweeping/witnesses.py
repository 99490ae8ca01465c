"""The cause of a fault, from several of its probes. On a few values, a wrong mistake can fit by chance."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from layertap.causes.explanation import explain
from layertap.sweeping.sameness import agree, mistakes, without_numbers
from layertap.sweeping.symptom import Symptom

#: The probes with the most wrong values decide, and so many of them.
HEARD = 3


@dataclass(frozen=True)
class Testimony:
    wrong: int
    cause: str | None
    pattern: str | None


def wrong_values(found: Symptom) -> int:
    worst = found.trial.wrong.record.worst if found.trial.wrong else None
    return (worst.wrong or worst.size) if worst else 0


def testimony(found: Symptom, suspected: Collection[str]) -> Testimony:
    if found.trial.wrong is None:
        return Testimony(0, None, None)
    (fault,), _ = explain([found.trial.wrong.fault], set(), suspected)
    return Testimony(wrong_values(found), fault.cause, fault.pattern)


@dataclass
class Witnesses:
    heard: list[Testimony] = field(default_factory=list)

    def add(self, *more: Testimony) -> None:
        self.heard = sorted([*self.heard, *more], key=lambda each: -each.wrong)[:HEARD]

    @property
    def cause(self) -> str | None:
        """The mistakes that reproduce most of the probes: at least two, or else the most telling one."""
        named = [mistakes(each.cause) for each in self.heard]
        votes = Counter(kind for each in named for kind in set(map(without_numbers, each)))
        most = max(votes.values(), default=0)
        for each in named if most > 1 else named[:1]:
            if best := [mistake for mistake in each if votes[without_numbers(mistake)] == most]:
                return "; or ".join(best)
        return None

    @property
    def is_sure(self) -> bool:
        """Whether every probe that was heard has the cause."""
        return bool(self.heard) and all(agree(each.cause, self.cause) for each in self.heard)

    @property
    def pattern(self) -> str | None:
        """Only one that they share, as others depend on a probe's sizes."""
        patterns = {re.sub(r"\d+", "", each.pattern or "") for each in self.heard}
        return self.heard[0].pattern if len(patterns) == 1 else None
