"""The samples that one source holds for one input."""

from collections.abc import Callable
from dataclasses import dataclass

from layertap.graph import Array


@dataclass(frozen=True)
class Feed:
    count: int
    #: Sample i, in the input's own type and shape. It is read only when asked for.
    read: Callable[[int], Array]
    source: str
    #: What was done to it, for the report.
    treatment: str
    #: Sample i before it was converted to the input's type, where that is not what `read` gives.
    given: Callable[[int], Array] | None = None
