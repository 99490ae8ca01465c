"""The geometry of a sliding window."""

from collections.abc import Sequence
from dataclasses import dataclass

Pads = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Window:
    size: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]

    @property
    def extent(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True)]

    def same(self, space: Sequence[int]) -> Pads:
        """The padding that gives ceil(size / stride) outputs. An odd cell goes at the end."""
        totals = (
            max((-(-size // stride) - 1) * stride + extent - size, 0)
            for size, stride, extent in zip(space, self.strides, self.extent, strict=True)
        )
        return [(total // 2, total - total // 2) for total in totals]
