"""What each generator's probes have given so far, and from that, which to run next."""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from layertap.generators.generator import Generator
from layertap.sweeping.bench import Status
from layertap.sweeping.screening import Lot, Screened

#: What a probe costs, against one that is right. Each crash restarts the runtime, and each hang waits for the limit.
_COSTS: dict[Status, int] = {"right": 1, "wrong": 1, "unchecked": 1, "unsupported": 2, "crashed": 50, "hung": 5000}
#: Where every probe was refused, the next one probably will be.
_HOPELESS = 4
#: A probe whose options and types were seen before costs this much more, so time goes where there is more to try.
_REPEAT, _MOST_REMEMBERED = 3, 200
#: Each account starts with this cost, so that on a slow runtime rare types wait while common ones have several lots.
_HEAD_START = 1
_FIRST_LOT, _LARGEST_LOT = 2, 24
#: Above this share of probes that give no result, a shared load would nearly always fail.
_TOO_MANY_FAILURES = 0.15
#: An arithmetic is the runtime's habit once so many generators' probes have shown it.
_HABIT = 5


@dataclass
class Account:
    generator: Generator
    counts: Counter[Status] = field(default_factory=Counter)
    #: How many probes have been handed out.
    issued: int = 0
    #: What the probes so far were made of, and how many were made like an earlier one.
    make_ups: set[int] = field(default_factory=set)
    repeats: int = 0
    #: The first reason for each status that has one.
    reasons: dict[Status, str] = field(default_factory=dict)
    #: The numbers of the latest probes that were right.
    healthy: deque[int] = field(default_factory=lambda: deque(maxlen=_LARGEST_LOT))
    #: The probes that went wrong, crashed or hung, and have not been looked into.
    pending: list[Screened] = field(default_factory=list)

    @property
    def ran(self) -> int:
        return self.counts["right"] + self.counts["wrong"] + self.counts["unchecked"]

    @property
    def spent(self) -> float:
        """For its weight. Probes that are still under way count as right."""
        cost = sum(_COSTS[status] * count for status, count in self.counts.items()) + self.issued - self.counts.total()
        cost += _REPEAT * self.repeats + _HEAD_START
        return cost * (_HOPELESS if self.counts and not self.ran else 1) / self.generator.weight

    def recount(self, old: Status, new: Status) -> None:
        self.counts[old] -= 1
        self.counts[new] += 1


class Ledger:
    def __init__(self, generators: Iterable[Generator]) -> None:
        self.accounts = {generator.key: Account(generator) for generator in generators}
        self._crashing: set[str] = set()
        self._shown_by: dict[str, set[tuple[object, ...]]] = {}
        # The weightiest go first, so that a slow runtime gets to what matters most.
        self._queue = [(0.0, -each.generator.weight, place, each) for place, each in enumerate(self.accounts.values())]
        heapq.heapify(self._queue)

    @property
    def tried(self) -> int:
        return sum(account.counts.total() for account in self.accounts.values())

    @property
    def habits(self) -> frozenset[str]:
        least = min(_HABIT, len(self.accounts))
        return frozenset(name for name, keys in self._shown_by.items() if len(keys) >= least)

    def next_lot(self, most: int) -> Lot:
        """Of the generator that has had the least for its weight."""
        while (first := self._queue[0])[0] < first[3].spent:
            heapq.heapreplace(self._queue, (first[3].spent, *first[1:]))
        account = first[3]
        failed = account.counts.total() - account.ran
        size = round(max(_FIRST_LOT * account.generator.weight, account.ran if not account.counts["crashed"] else 0))
        size = max(1, min(size, _LARGEST_LOT, most))
        is_safe = (
            failed <= _TOO_MANY_FAILURES * account.counts.total() and account.generator.operator not in self._crashing
        )
        numbers = range(account.issued, account.issued + size)
        account.issued += size
        return Lot(account.generator.key, numbers, is_safe, self.habits)

    def enter(self, lot: Lot, results: Sequence[Screened]) -> None:
        account = self.accounts[lot.key]
        for result in results:
            account.counts[result.status] += 1
            account.repeats += result.make_up in account.make_ups
            if len(account.make_ups) < _MOST_REMEMBERED:
                account.make_ups.add(result.make_up)
            account.healthy += [result.number] * (result.status == "right")
            self._crashing.update([account.generator.operator] * (result.status in ("crashed", "hung")))
            if result.reason:
                account.reasons.setdefault(result.status, result.reason)
            if result.status in ("wrong", "crashed", "hung"):
                account.pending.append(result)
            for name in result.arithmetics:
                self._shown_by.setdefault(name, set()).add(lot.key)
