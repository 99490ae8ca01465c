"""How a sweep's time is shared between probing and looking into what failed."""

from collections.abc import Callable
from dataclasses import dataclass

#: Probing takes this share of the time that is left, up to so many seconds at once. The rest is for its failures.
_PROBING_SHARE, _LONGEST_ROUND = 0.8, 90.0
#: With less than this share of the time left, there is no new round.
_TOO_LITTLE = 0.03
#: A fault is shrunk and varied for up to this share of the time, within these seconds.
_PATIENCE_SHARE, _LEAST_PATIENCE, _MOST_PATIENCE = 0.05, 2.0, 20.0
#: All faults together get this share, or the common ones would leave no time to probe for the rare.
_SHARE_FOR_FAULTS = 0.45
#: Time is kept for so many faults beyond those that are waiting.
_UNFORESEEN = 4
#: The seconds that a fault still gets when the time is up, and when nearly as much again has gone by.
HURRIED, _VERY_LATE = 1.5, 0.3


@dataclass
class Schedule:
    limit: float
    #: The seconds since the sweep began.
    clock: Callable[[], float]
    #: How many of them went into probing.
    probing: float = 0.0

    @property
    def is_over(self) -> bool:
        return self.limit - self.clock() < self.limit * _TOO_LITTLE

    def next_round(self) -> float:
        """For how many seconds to probe now."""
        seconds = min((self.limit - self.clock()) * _PROBING_SHARE, _LONGEST_ROUND)
        self.probing += seconds
        return seconds

    def patience(self, waiting: int) -> float:
        """The seconds for shrinking and varying one fault, with so many others `waiting`."""
        now = self.clock()
        if now > self.limit + max(self.limit, 10) * 0.7:
            return _VERY_LATE
        usual = min(max(self.limit * _PATIENCE_SHARE, _LEAST_PATIENCE), _MOST_PATIENCE)
        unspent = self.limit * _SHARE_FOR_FAULTS - (now - self.probing)
        return max(min(usual, (self.limit - now) / _UNFORESEEN, unspent / (waiting + _UNFORESEEN)), HURRIED)
