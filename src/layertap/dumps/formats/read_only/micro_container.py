"""The flatbuffer that TFLite Micro's layer_by_layer_output_tool writes. It has no identifier."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from layertap.base import limits
from layertap.dumps.dump_file import DumpFile
from layertap.dumps.dump_format import DumpFormat, Evidence
from layertap.dumps.recording import Item
from layertap.graph import Array

_TYPES = {0: "<f4", 1: "<f2", 2: "<i4", 3: "u1", 4: "<i8", 6: "?", 7: "<i2", 9: "i1", 10: "<f8", 15: "<u4"}
_RESOURCE = 13
# The fields of the root, of a subgraph and of a tensor.
_INPUTS, _SUBGRAPHS = 0, 1
_OUTPUTS, _SUBGRAPH_INDEX = 0, 1
_POSITION, _TENSOR_INDEX, _SHAPE, _TYPE, _DATA = range(5)


class _NoContainer(Exception):
    """The bytes are something else."""


def _ask(method: Callable[..., Any], *arguments: Any) -> Any:
    """Call flatbuffers, which trusts the offsets that it reads."""
    try:
        return method(*arguments)
    except (struct.error, ValueError, TypeError, IndexError):
        raise _NoContainer from None


class _Table:
    """The table that the offset at `pointer` leads to."""

    def __init__(self, content: bytes, pointer: int) -> None:
        import flatbuffers

        self._content, self._flags = content, flatbuffers.number_types
        (offset,) = _ask(struct.unpack_from, "<I", content, pointer)
        self._table = _ask(flatbuffers.table.Table, content, pointer + offset)

    def _offset(self, field: int) -> int:
        return _ask(self._table.Offset, 4 + 2 * field)

    def number(self, field: int, kind: str = "Uint32") -> int:
        return int(_ask(self._table.GetSlot, 4 + 2 * field, 0, getattr(self._flags, f"{kind}Flags")))

    def vector(self, field: int, kind: str) -> Array:
        if not (offset := self._offset(field)):
            return np.zeros(0, np.uint8)
        return _ask(self._table.GetVectorAsNumpy, getattr(self._flags, f"{kind}Flags"), offset)

    def tables(self, field: int) -> list["_Table"]:
        if not (offset := self._offset(field)):
            return []
        start, count = _ask(self._table.Vector, offset), _ask(self._table.VectorLen, offset)
        if 4 * count > len(self._content):
            raise _NoContainer
        return [_Table(self._content, start + 4 * position) for position in range(count)]


def _values(tensor: _Table) -> Array:
    shape, data = tensor.vector(_SHAPE, "Int32").tolist(), tensor.vector(_DATA, "Uint8")
    dtype = _TYPES.get(tensor.number(_TYPE, "Int8"))
    if dtype is None or min(shape, default=0) < 0 or limits.too_large(shape):
        raise _NoContainer
    if data.size != math.prod(shape) * np.dtype(dtype).itemsize:
        raise _NoContainer
    return data.view(dtype).reshape(shape)


def _parse(content: bytes) -> list[Item]:
    root = _Table(content, 0)
    main = [subgraph for subgraph in root.tables(_SUBGRAPHS) if subgraph.number(_SUBGRAPH_INDEX) == 0]
    if not main or not (outputs := main[0].tables(_OUTPUTS)):
        return []
    items = [Item("", _values(tensor)).at("input", tensor.number(_POSITION)) for tensor in root.tables(_INPUTS)]
    for tensor in (tensor for tensor in outputs if tensor.number(_TYPE, "Int8") != _RESOURCE):
        index = tensor.number(_TENSOR_INDEX)
        items.append(Item(f"tensor {index}", _values(tensor), tensor_index=index))
    return items


def _items(file: DumpFile) -> list[Item]:
    """The main subgraph's tensors. Empty if the file is no such container."""
    # It starts with the offset of its root, which tells most other files apart before they are read.
    if int.from_bytes(file.head[:4], "little") >= file.path.stat().st_size or file.is_text:
        return []
    try:
        return _parse(file.path.read_bytes())
    except _NoContainer:
        return []


FORMAT = DumpFormat(
    "TFLite Micro's container",
    recognises=lambda file: bool(_items(file)),
    read=lambda file, recording: [_items(file)],
    evidence=Evidence.CONTENT,
)
