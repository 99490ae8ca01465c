"""What an error costs at the outputs, when it is the only one in the float model."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from layertap.quantization.comparison import Comparison
from layertap.quantization.injection import Errors, Injector
from layertap.quantization.outputs import Sums, Yardstick, merge
from layertap.quantization.pairing.pair import Values

#: From a held sample's number and the twin's values on it, to errors.
Source = Callable[[int, Values], Errors]
Key = TypeVar("Key", bound=Hashable)


class Harm:
    """Harm is noise over what the goal allows, so 1 just misses the goal, and the harms of separate errors add up."""

    def __init__(
        self,
        comparison: Comparison,
        injector: Injector,
        held: Mapping[int, Values],
        yardstick: Yardstick,
        goal_db: float,
    ) -> None:
        self._comparison, self._injector, self._yardstick = comparison, injector, yardstick
        self.held, self.goal_db = held, goal_db
        self._exact = {number: comparison.outputs(values) for number, values in held.items()}

    def sums(self, *sources: Source) -> Sums:
        sums: Sums = {}
        for number, values in self.held.items():
            errors: Errors = {}
            with np.errstate(all="ignore"):
                for source in sources:
                    for place, error in source(number, values).items():
                        errors[place] = errors[place] + error if place in errors else error
            exact = self._exact[number]
            is_exact = not any(error.any() for error in errors.values())
            merge(sums, self._comparison.sums(exact, exact if is_exact else self._injector.outputs(values, errors)))
        return sums

    def of(self, *sources: Source) -> float:
        return self._yardstick.excess(self.sums(*sources), self.goal_db)

    def each(self, sources: Mapping[Key, Source], floor: float) -> dict[Key, float]:
        """The harm of every source. Those of a set that together stay below `floor` share its harm evenly.

        So a few culprits among hundreds of layers take a few dozen runs.
        """
        found: dict[Key, float] = {}

        def halve(keys: Sequence[Key]) -> None:
            harm = self.of(*(sources[key] for key in keys))
            if len(keys) == 1 or harm < floor:
                found.update(dict.fromkeys(keys, harm / len(keys)))
            else:
                # Halves of a few would cost more runs than they save.
                size = 1 if len(keys) <= 4 else -(-len(keys) // 4)
                for start in range(0, len(keys), size):
                    halve(keys[start : start + size])

        if sources:
            halve(list(sources))
        return found
