"""A dump as it was read, before it meets a model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from layertap.graph import Array

#: C++ streams and %g print 6 significant digits.
SIX_DIGITS = 5e-6


@dataclass
class Item:
    """One tensor of a dump, with whatever the format says about it."""

    name: str
    values: Array
    #: "typed" values have their own type. Text gives "numbers" or "hex" bit patterns, and raw files "bytes".
    kind: Literal["typed", "numbers", "hex", "bytes"] = "typed"
    #: False if `values` is flat because the format has no shapes.
    shaped: bool = True
    #: For formats that go by position.
    side: Literal["input", "inner", "output"] | None = None
    position: int | None = None
    #: The tensor's index in its file, or the output slot of the layer that `name` names.
    tensor_index: int | None = None
    slot: int | None = None
    #: How far printing may have moved a float: relative and absolute.
    blur: tuple[float, float] = (0.0, 0.0)
    #: The last record of a log, which may have been cut off.
    last: bool = False
    #: Which network it belongs to, in a driver's dump folder.
    network: int | None = None
    #: Its record is known to be damaged, so its values mean nothing.
    damaged: bool = False
    #: It is from a log without checksums; and that log ends in its last digit.
    unverified: bool = False
    open_ended: bool = False
    #: The file of a folder that it came from.
    file: Path | None = None
    #: Other items of the same inference that stand for the same tensor.
    rivals: tuple["Item", ...] = ()
    #: What else a capture says of it, such as the operator that made it. Any of it may be of any JSON type.
    facts: Mapping[str, Any] = field(default_factory=dict)

    def called(self, name: str) -> "Item":
        return replace(self, name=name)

    def at(self, side: Literal["input", "output"], position: int) -> "Item":
        """The same values, known by their position."""
        return replace(self, name=f"{side} {position}", side=side, position=position)


@dataclass
class Recording:
    path: str
    format: str
    #: Reads the inferences afresh, one at a time, and notes here what it meets.
    read: Callable[["Recording"], Iterable[list[Item]]]
    notes: dict[str, None] = field(default_factory=dict)
    cut_off: bool = False
    #: What float32 layers were computed in, if the dump shows it.
    precision: str | None = None

    def __iter__(self) -> Iterator[list[Item]]:
        return iter(self.read(self))

    def was_cut(self, where: str) -> None:
        self.cut_off = True
        self.notes[f"The dump is cut off in {where}; only its whole records were used."] = None


def by_inference(items: Iterable[Item]) -> Iterator[list[Item]]:
    """A log has no separator: the next inference starts where a name comes again."""
    current: list[Item] = []
    seen: set[object] = set()
    for item in items:
        if (item.name, item.slot) in seen and not item.name.startswith("Reshape_for:"):
            yield current
            current, seen = [], set()
        current.append(item)
        seen.add((item.name, item.slot))
    if current:
        yield current
