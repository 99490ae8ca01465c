"""How TFLite lays out a constant's bytes: plain, packed below a byte, or sparse."""

import math
from typing import Any

import numpy as np

from layertap.graph import Array, Constant, numpy_type

_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_DENSE = 0


class Buffer(Constant):
    """A constant that stays as the file's bytes until someone asks for its values."""

    def __init__(self, raw: Array, dtype: str, shape: tuple[int, ...], sparsity: Any) -> None:
        self.raw, self.dtype, self.shape, self.sparsity = raw, dtype, shape, sparsity

    def read(self) -> Array:
        if self.dtype == "string":
            return _strings(self.raw).reshape(self.shape)
        values = _unpack(self.raw, self.dtype)
        if self.sparsity is not None:
            return _densify(values, self.shape, self.sparsity)
        return values[: math.prod(self.shape)].reshape(self.shape)

    def missing_bytes(self) -> int:
        if self.sparsity is not None or self.dtype in ("string", "resource", "variant"):
            return 0
        size = 2 if self.dtype == "bfloat16" else numpy_type(self.dtype).itemsize
        return max(0, -(-math.prod(self.shape) * _BITS.get(self.dtype, 8 * size) // 8) - self.raw.size)


def pack(values: Array, dtype: str) -> Array:
    """The bytes of a dense constant."""
    raw = np.ascontiguousarray(values, numpy_type(dtype)).reshape(-1).view(np.uint8)
    if dtype not in _BITS:
        return raw
    shifts = np.arange(0, 8, _BITS[dtype], dtype=np.uint8)
    fields = np.pad(raw, (0, -raw.size % shifts.size)).reshape(-1, shifts.size) & (2 ** _BITS[dtype] - 1)
    return np.bitwise_or.reduce(fields << shifts, axis=1)


def _unpack(raw: Array, dtype: str) -> Array:
    element = numpy_type(dtype)
    if dtype not in _BITS:
        return raw[: raw.size - raw.size % element.itemsize].view(element)
    # The first value is in the low bits. Moving each to the top and back down extends its sign.
    spare = 8 - _BITS[dtype]
    return ((raw[:, None] << np.arange(spare, -1, -_BITS[dtype], dtype=np.uint8)).view(element) >> spare).reshape(-1)


def _strings(raw: Array) -> Array:
    count = int(raw[:4].view("<i4")[0])
    offsets = raw[4 : 8 + 4 * count].view("<i4")
    return np.array([raw[offsets[i] : offsets[i + 1]].tobytes() for i in range(count)], object)


def _densify(values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """Walk the stored dimensions in order, expanding each into one coordinate for every stored value."""
    order = [int(axis) for axis in sparsity.traversalOrder]
    blocked = [] if sparsity.blockMap is None else [int(axis) for axis in sparsity.blockMap]
    count = 1
    coordinates: list[Array] = []
    for level in sparsity.dimMetadata:
        if level.format == _DENSE:
            if count * level.denseSize > math.prod(shape):
                raise ValueError("its sparse layout is larger than its shape")
            children = np.full(count, level.denseSize)
            index = np.tile(np.arange(level.denseSize), count)
        else:
            children = np.diff(np.asarray(level.arraySegments.values, np.int64)[: count + 1])
            index = np.asarray(level.arrayIndices.values, np.int64)
            if children.sum() != index.size:
                raise ValueError("its sparse segments don't match its indices")
        coordinates = [*(np.repeat(outer, children) for outer in coordinates), index]
        count = index.size
    position = [coordinates[order.index(axis)] for axis in range(len(shape))]
    for block, axis in enumerate(blocked):
        inner = order.index(len(shape) + block)
        position[axis] = position[axis] * sparsity.dimMetadata[inner].denseSize + coordinates[inner]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(position)] = values[:count]
    return dense
