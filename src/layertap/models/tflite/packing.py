"""The schema's objects as bytes, with weights aligned as runtimes expect."""

import copy
import io
import struct
import zipfile
import zlib
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from layertap.base import limits
from layertap.graph import Array
from layertap.graph.pages import release
from layertap.models.streaming import Parts

_ALIGNMENT = 16
_OUTPUTS_SLOT = 4 + 2 * 2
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


def with_outputs(content: Any, outputs: list[int]) -> Parts | None:
    """The same bytes, but for the first subgraph's list of outputs. None if the file is too large for that.

    A flatbuffer's offsets point forwards, so a new list can go at the end of the file.
    """
    table = schema.Model.GetRootAs(content, 0).Subgraphs(0)._tab
    field, gap = table.Offset(_OUTPUTS_SLOT), -len(content) % 4
    if not field or len(content) > _MOST_INSIDE:
        return None
    at, whole = table.Pos + field, memoryview(content)
    listed = struct.pack(f"<{gap}xI{len(outputs)}i", len(outputs), *outputs)
    return [whole[:at], struct.pack("<I", len(content) + gap - at), whole[at + 4 :], listed]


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
