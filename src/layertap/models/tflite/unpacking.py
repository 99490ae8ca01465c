"""A flatbuffer as the schema's objects.

The generated reader spends most of its time on tensors and buffers. Those in their usual forms are read directly here;
everything else goes through the generated code. `benchmarks/run.py reader` shows what that saves.
"""

import struct
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from layertap.graph import Array

_OFFSET, _SIGNED = struct.Struct("<I").unpack_from, struct.Struct("<i").unpack_from
_TENSORS, _SUBGRAPHS, _BUFFERS = 0, 2, 4


class _Table:
    def __init__(self, content: Any, position: int) -> None:
        self.content, self.position = content, position
        layout = position - _SIGNED(content, position)[0]
        if layout < 0:
            raise ValueError("a table's layout lies before the file")
        count = struct.unpack_from("<H", content, layout)[0] // 2 - 2
        offsets = struct.unpack_from(f"<{count}H", content, layout + 4)
        #: The position of each field that is present, by its number in the schema.
        self.fields = {number: position + offset for number, offset in enumerate(offsets) if offset}

    def scalar(self, number: int, code: str) -> Any:
        return struct.unpack_from(code, self.content, self.fields[number])[0] if number in self.fields else 0

    def _target(self, number: int) -> int:
        return self.fields[number] + _OFFSET(self.content, self.fields[number])[0]

    def vector(self, number: int, dtype: str) -> Array | None:
        if number not in self.fields:
            return None
        start = self._target(number)
        return np.frombuffer(self.content, dtype, _OFFSET(self.content, start)[0], start + 4)

    def table(self, number: int) -> "_Table | None":
        return _Table(self.content, self._target(number)) if number in self.fields else None

    def tables(self, number: int) -> "list[_Table]":
        offsets = self.vector(number, "<u4")
        start = 0 if offsets is None else self._target(number) + 4
        return [
            _Table(self.content, start + 4 * i + offset)
            for i, offset in enumerate(() if offsets is None else offsets.tolist())
        ]


class _SubGraphWithoutTensors(schema.SubGraph):
    __slots__ = ()

    def TensorsIsNone(self) -> bool:
        return True


class _ModelWithoutTensors(schema.Model):
    __slots__ = ()

    def BuffersIsNone(self) -> bool:
        return True

    def Subgraphs(self, index: int) -> Any:
        subgraph = super().Subgraphs(index)
        subgraph.__class__ = _SubGraphWithoutTensors
        return subgraph


def unpack(content: Any) -> Any:
    root, accessor = _Table(content, _OFFSET(content, 0)[0]), _ModelWithoutTensors()
    accessor.Init(content, root.position)
    model = schema.ModelT.InitFromObj(accessor)
    model.buffers = [_buffer(record) for record in root.tables(_BUFFERS)]
    for subgraph, table in zip(model.subgraphs or (), root.tables(_SUBGRAPHS), strict=True):
        subgraph.tensors = [_tensor(record) for record in table.tables(_TENSORS)]
    return model


def _buffer(table: _Table) -> Any:
    return (
        schema.BufferT(table.vector(0, "u1"))
        if table.fields.keys() <= {0}
        else schema.BufferT.InitFromBuf(table.content, table.position)
    )


def _tensor(table: _Table) -> Any:
    scales = table.table(4)
    # Not among these: sparsity, variants, external buffers, quantization details, and whatever a later schema adds.
    if not table.fields.keys() <= {0, 1, 2, 3, 4, 5, 7, 8} or (scales and not scales.fields.keys() <= {0, 1, 2, 3, 6}):
        return schema.TensorT.InitFromBuf(table.content, table.position)
    name = table.vector(3, "u1")
    return schema.TensorT(
        shape=table.vector(0, "<i4"),
        type=table.scalar(1, "<b"),
        buffer=table.scalar(2, "<I"),
        name=None if name is None else name.tobytes(),
        quantization=scales and _quantization(scales),
        isVariable=bool(table.scalar(5, "<b")),
        shapeSignature=table.vector(7, "<i4"),
        hasRank=bool(table.scalar(8, "<b")),
    )


def _quantization(table: _Table) -> Any:
    low, high, scale = (table.vector(number, "<f4") for number in range(3))
    return schema.QuantizationParametersT(
        low, high, scale, table.vector(3, "<i8"), quantizedDimension=table.scalar(6, "<i")
    )
