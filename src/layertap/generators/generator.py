"""One source of probes."""

from collections.abc import Callable
from dataclasses import dataclass

from layertap.generators.choices import Whole
from layertap.probing.smallest_case import Case


@dataclass(frozen=True)
class Generator:
    format: str
    #: Its row in the table of what works: an operator, or those of a pattern joined by " + ".
    operator: str
    #: Its column: the type of the data, or a kind of quantization.
    type: str
    make: Callable[[Whole], Case]
    #: Whether the operator stands among others that a runtime may fuse it with.
    chained: bool = False
    #: Its share of the probes.
    weight: float = 1.0
    #: For a part of a user's model: the indices of its layers.
    layers: tuple[int, ...] = ()

    @property
    def key(self) -> tuple[object, ...]:
        return self.format, self.operator, self.type, self.chained, self.layers
