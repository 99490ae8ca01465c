"""The schema's objects as bytes, with weights aligned as runtimes expect."""

import copy
import io
import struct
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from layertap.base import limits
from layertap.graph import Array
from layertap.graph.pages import release
from layertap.models.streaming import Parts

_ALIGNMENT = 16
# Where a subgraph's table and a signature's say where their outputs are.
_OUTPUTS_SLOT, _SIGNATURE_OUTPUTS_SLOT = 4 + 2 * 2, 4 + 2 * 1
# A flatbuffer ends at 2 GiB; the rest is room for its tables.
_MOST_INSIDE = 2**31 - 2**27


class _InlineBuffer:
    """Stands in for the schema's buffer, whose Python writer ignores the alignment that the schema demands."""

    def __init__(self, data: Array) -> None:
        self.data = data

    def Pack(self, builder: Any) -> int:
        builder.Prep(_ALIGNMENT, self.data.size)
        vector = builder.CreateNumpyVector(self.data)
        release(self.data)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, vector)
        return schema.BufferEnd(builder)


def pack(model: Any, identifier: bytes) -> Parts:
    """Data goes after the flatbuffer where its record says that it was there, or when it is too large for one."""
    model = copy.copy(model)
    total = sum(buffer.data.size for buffer in model.buffers if buffer.data is not None)
    outside: list[tuple[Any, str, Array]] = []
    buffers = []
    for buffer in model.buffers:
        if buffer.data is not None and buffer.data.size and (buffer.offset > 1 or total > _MOST_INSIDE):
            buffers.append(schema.BufferT(offset=1, size=buffer.data.size))
            outside.append((buffers[-1], "offset", buffer.data))
            total -= buffer.data.size if buffer.offset > 1 else 0
        else:
            buffers.append(buffer if buffer.data is None else _InlineBuffer(buffer.data))
    model.buffers = buffers
    for operator in (operator for subgraph in model.subgraphs for operator in subgraph.operators or ()):
        if operator.largeCustomOptionsOffset > 1:
            outside.append((operator, "largeCustomOptionsOffset", operator.customOptions))
            operator.largeCustomOptionsSize, operator.customOptions = operator.customOptions.size, None
    room = sum(buffer.data.size for buffer in buffers if buffer.data is not None) + 2**18
    head = _finish(model, identifier, room)
    if not outside:
        return [head]
    # Offsets have a fixed width, so filling them in leaves the flatbuffer's length as it is.
    parts: list[Any] = []
    end = len(head)
    for record, field, data in outside:
        gap = -end % _ALIGNMENT
        setattr(record, field, end + gap)
        parts += [bytes(gap), np.ascontiguousarray(data).data]
        end += gap + data.size
    return [_finish(model, identifier, room), *parts]


def _finish(model: Any, identifier: bytes, room: int) -> Any:
    builder = flatbuffers.Builder(room)
    builder.Finish(model.Pack(builder), identifier)
    return memoryview(builder.Bytes)[builder.Head() :]


def with_outputs(content: Any, outputs: list[int], signatures: Mapping[int, Any]) -> Parts | None:
    """The same bytes, but for the outputs of the first subgraph and of the `signatures`, which go by position.

    A flatbuffer's offsets point forwards, so new lists can go at the end of the file. None if it is too large for that.
    """
    root = schema.Model.GetRootAs(content, 0)
    tail = bytearray(-len(content) % 4)
    targets = [(root.Subgraphs(0)._tab, _OUTPUTS_SLOT, len(tail))]
    tail += struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs)
    for position, signature in signatures.items():
        packed = _aliases(signature.outputs)
        (start,) = struct.unpack_from("<I", packed)
        targets.append((root.SignatureDefs(position)._tab, _SIGNATURE_OUTPUTS_SLOT, len(tail) + start))
        tail += packed
    if len(content) > _MOST_INSIDE or not all(table.Offset(slot) for table, slot, _ in targets):
        return None
    parts: list[Any] = []
    whole, done = memoryview(content), 0
    for at, start in sorted((table.Pos + table.Offset(slot), start) for table, slot, start in targets):
        parts += [whole[done:at], struct.pack("<I", len(content) + start - at)]
        done = at + 4
    return [*parts, whole[done:], bytes(tail)]


def _aliases(aliases: list[Any]) -> bytes:
    """A flatbuffer of their list alone. Its first four bytes say where the list starts."""
    builder = flatbuffers.Builder()
    tables = [alias.Pack(builder) for alias in aliases]
    schema.SignatureDefStartOutputsVector(builder, len(tables))
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    builder.Finish(builder.EndVector())
    return bytes(builder.Output())


def with_attachments(content: Parts, original: Any) -> Parts:
    """Carry over the zip archive of label files that TFLite's metadata tools append to a model."""
    if b"PK\x05\x06" not in original[-(2**16 + 22) :]:
        return content
    try:
        with zipfile.ZipFile(io.BytesIO(original)) as archive:
            limits.check_expansion(archive.infolist(), "The archive at the model's end", "strip it off")
            files = [(info, archive.read(info)) for info in archive.infolist()]
    except (zipfile.BadZipFile, ValueError, RuntimeError, EOFError, zlib.error):
        return content
    stream = io.BytesIO(b"".join(content))
    stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream, "w") as archive:
        for info, data in files:
            archive.writestr(info, data)
    return [stream.getvalue()]
