"""The flatbuffer that TFLite Micro's layer_by_layer_output_tool writes. It has no identifier."""

import math
import struct
from typing import Any

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from layertap.dumps.recording import Item

_TYPES = {0: "<f4", 1: "<f2", 2: "<i4", 3: "u1", 4: "<i8", 6: "?", 7: "<i2", 9: "i1", 10: "<f8", 15: "<u4"}


def _tables(table: Any, field: int) -> list[Any]:
    offset = table.Offset(4 + 2 * field)
    count = table.VectorLen(offset) if offset else 0
    if 4 * count > len(table.Bytes):
        raise ValueError("more tables than bytes")
    return [Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * i)) for i in range(count)]


def _item(table: Any, is_input: bool) -> Item:
    def number(field: int, kind: Any = number_types.Uint32Flags) -> int:
        return int(table.GetSlot(4 + 2 * field, 0, kind))

    def vector(field: int, kind: Any) -> Any:
        offset = table.Offset(4 + 2 * field)
        return table.GetVectorAsNumpy(kind, offset) if offset else np.zeros(0, np.uint8)

    shape, dtype = vector(2, number_types.Int32Flags).tolist(), _TYPES[number(3, number_types.Int8Flags)]
    values = vector(4, number_types.Uint8Flags).view(dtype)
    if values.size != math.prod(shape):
        raise ValueError("the data doesn't fit the shape")
    if is_input:
        return Item(f"input {number(0)}", values.reshape(shape), side="input", position=number(0))
    return Item(f"tensor {number(1)}", values.reshape(shape), tensor_index=number(1))


def read(content: bytes) -> list[Item] | None:
    """The main subgraph's tensors, or None if the bytes are no such container."""
    try:
        root = Table(content, struct.unpack_from("<I", content)[0])
        main = [each for each in _tables(root, 1) if not each.GetSlot(6, 0, number_types.Uint32Flags)]
        outputs = [_item(tensor, False) for each in main[:1] for tensor in _tables(each, 0)]
        return [*(_item(each, True) for each in _tables(root, 0)), *outputs] if outputs else None
    except (struct.error, ValueError, TypeError, KeyError, IndexError):
        return None
