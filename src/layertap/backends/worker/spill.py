"""Large outputs go through a file, which the caller maps: that is faster than a pipe, and takes none of its memory."""

from __future__ import annotations

import mmap
import os
from typing import Any

_ALIGNMENT = 64


def write(path: str, arrays: list[Any]) -> list[Any]:
    """Move the arrays out of the list and into a new file. Returns the type, shape and offset of each."""
    places = []
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        arrays.reverse()
        while arrays:
            values = arrays.pop()
            file.write(bytes(-file.tell() % _ALIGNMENT))
            places.append([values.dtype.str, values.shape, file.tell()])
            file.write(values.ravel().view("u1").data)
    return places


def read(path: str, places: list[Any]) -> list[Any]:
    """Read-only views of the file. They outlive its name."""
    import numpy

    with open(path, "rb") as file:
        # Windows can't delete a file that is mapped.
        mapped = file.read() if os.name == "nt" else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return [numpy.ndarray(shape, dtype, mapped, offset) for dtype, shape, offset in places]
