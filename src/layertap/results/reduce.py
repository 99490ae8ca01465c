"""What `reduce` returns. The fields are the keys of `layertap.reduce/1`."""

from dataclasses import dataclass, field
from typing import Literal

from layertap.results.check import CheckResult


@dataclass
class Reproducer:
    #: A finding's kind for a wrong result; "refused", "crashed" or "hung" for a runtime that gave none.
    kind: str
    subgraph: int
    #: The layers that the finding blames, and all that the small model needs; by their index in the original.
    blamed: list[int]
    layers: list[int] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)
    #: None if there is no reproducer; `message` then says why.
    folder: str | None = None
    #: What repro.py printed.
    message: str = ""
    #: What `--scramble` could replace.
    scrambled: Literal["weights and names", "names", "nothing"] | None = None


@dataclass
class ReduceResult:
    check: CheckResult
    reproducers: list[Reproducer]
