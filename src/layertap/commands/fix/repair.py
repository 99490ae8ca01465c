"""What `fix` asks of each kind of repair."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from layertap.commands.fix.proof import Measured
from layertap.graph import Graph
from layertap.probing.probe import Suspect
from layertap.quantization.comparison import Comparison, Sample
from layertap.quantization.pairing.pair import Pair
from layertap.quantization.trials import Trials
from layertap.results.fix import Change


@dataclass(frozen=True)
class Task:
    pair: Pair
    #: A sample by its number, and the numbers to search on.
    given: Callable[[int], Sample]
    numbers: Sequence[int]
    #: They run the edited models, one for each job. `fast` runs the float one.
    suspects: Sequence[Suspect]
    fast: Suspect
    target_db: float
    stack: contextlib.ExitStack


@dataclass
class Candidate:
    graph: Graph
    changes: list[Change]
    #: Whether it did on the samples of the search. If not, aiming higher is no use.
    reaches_aim: bool
    interface_changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Repair(Protocol):
    #: Whether the result must be nearer to the float model than the given one is.
    must_improve: ClassVar[bool]
    comparison: Comparison
    trials: Trials
    #: The samples that it searches on.
    numbers: Sequence[int]

    def needless(self, before: Measured | None) -> str | None:
        """Why there is nothing to search for, if so. `before` is the given model on the proof's samples."""

    def candidate(self, aim: float) -> Candidate | None:
        """A model with at most `aim` times the noise that the target allows, or the nearest. None for no change."""

    def obstacle(self) -> str:
        """What keeps the last candidate from the target, and what the user can do about it."""
