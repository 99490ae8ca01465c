"""Who runs which layer, where a runtime shares a model out between a device and its own kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Placement:
    #: The device, provider or delegate that is offered each layer first.
    first: str
    #: Whether the user chose it, so that a run without it proves nothing.
    was_asked: bool
    #: How many operators it took, as the runtime counts them. None if it took some, and doesn't say how many.
    taken: int | None
    #: Who runs each layer, by the layer's name, as far as the runtime tells.
    ran_on: Mapping[str, str] = field(default_factory=dict)
    #: Why it took no more, in the runtime's words.
    reason: str | None = None
    #: The hardware and its driver, as the runtime names them.
    device: str | None = None
    driver: str | None = None

    @property
    def is_idle(self) -> bool:
        return self.was_asked and self.taken == 0

    def idle_warning(self) -> str:
        return " ".join([f"{self.first} took no layer, so this says nothing about it.", *(self.reason or "").split()])


def joined(parts: Sequence[Placement | None]) -> Placement | None:
    """That of a graph which was loaded in parts."""
    told = [part for part in parts if part is not None]
    if not told:
        return None
    counts = [part.taken for part in told if part.first == told[0].first]
    return replace(
        told[0],
        taken=None if None in counts else sum(filter(None, counts)),
        ran_on={name: runner for part in told for name, runner in part.ran_on.items()},
        reason=next((part.reason for part in told if part.reason), None),
    )
