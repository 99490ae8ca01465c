"""The parts of an output that kernels give code of their own, and so mistakes of their own."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from layertap.graph import Array

_VECTORS = (64, 32, 16, 8, 4)


def axis_names(rank: int, channels: int) -> list[str]:
    names = [
        "batch",
        *{3: ["row"], 4: ["row", "column"]}.get(rank, [f"place on axis {axis}" for axis in range(1, rank - 1)]),
    ]
    names.insert(channels, "channel")
    return names[:rank] if rank > 1 else ["channel"]


def part_of(wrong: Array, channels: int) -> tuple[str, Array] | None:
    """The smallest such part that holds every wrong element, in words and as a mask that broadcasts."""
    found = []
    for axis, name in enumerate(axis_names(wrong.ndim, channels) if wrong.ndim else ()):
        hit = wrong.any(tuple(each for each in range(wrong.ndim) if each != axis))
        for words, cells in _parts(wrong.shape[axis], name):
            if not cells.all() and cells[hit].all():
                shape: Any = [-1 if each == axis else 1 for each in range(wrong.ndim)]
                found.append((cells.mean(), words, cells.reshape(shape)))
    return min(found, key=lambda each: each[0])[1:] if found else None


def _parts(size: int, name: str) -> Iterator[tuple[str, Array]]:
    places = np.arange(size)
    yield f"in its last {name}", places == size - 1
    yield f"in its first {name}", places == 0
    if name == "batch":
        yield "after its first batch", places > 0
    plural = "batches" if name == "batch" else re.sub(r"^\w+", r"\g<0>s", name)
    for width in (each for each in _VECTORS if each < size):
        start = (size - 1) // width * width
        yield f"in its last block of {width} {plural}", places >= start
