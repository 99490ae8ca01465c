"""What a dump holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from layertap.graph import Array, Layer, Tensor


@dataclass(frozen=True)
class Entry:
    name: str
    values: Array
    tensor: Tensor
    role: Literal["input", "inner", "output"]
    #: The layer that gave it, and at which slot.
    layer: Layer | None = None
    slot: int = 0


@dataclass(frozen=True)
class Snapshot:
    """The tensors of one inference, in the order that they were computed."""

    entries: list[Entry]
    model: str = ""
    backend: str = ""
    seconds: float = 0.0

    def inputs(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.role == "input"]

    def results(self) -> list[Entry]:
        """For formats that go by position: the model's outputs keep theirs, and inner tensors follow."""
        return [entry for role in ("output", "inner") for entry in self.entries if entry.role == role]

    def named(self) -> Iterator[Entry]:
        """Each name once."""
        return iter({entry.name: entry for entry in self.entries}.values())
