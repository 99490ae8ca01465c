"""Values as C++ streams print them: cast to float32, with 6 significant digits."""

import functools
from collections.abc import Iterator

import numpy as np

from layertap.graph import Array

_CHUNK = 2**16


def as_real(values: Array) -> Array:
    """Text has no complex numbers: their two parts become a last axis."""
    return np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values


@functools.cache
def _byte_texts(signed: bool) -> Array:
    return np.array([str(value - 256 if signed and value > 127 else value) for value in range(256)], object)


def texts(values: Array) -> list[str]:
    flat = values.reshape(-1)
    if flat.dtype.kind in "iub" and flat.itemsize == 1:
        return _byte_texts(flat.dtype.kind == "i")[flat.view(np.uint8)].tolist()
    with np.errstate(all="ignore"):
        return ("%g " * flat.size % tuple(flat.astype(np.float32).tolist())).split()


def text_chunks(values: Array) -> Iterator[tuple[int, list[str]]]:
    """The texts a part at a time, each with its first element's position, so that memory stays flat."""
    flat = values.reshape(-1)
    return ((start, texts(flat[start : start + _CHUNK])) for start in range(0, flat.size, _CHUNK))
