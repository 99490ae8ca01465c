"""The checksummed lines that `layertap.h` prints, among whatever else is on the console. That file defines them."""

import base64
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from layertap.base import textfiles
from layertap.dumps.dump_file import DumpFile
from layertap.dumps.dump_format import DumpFormat, Evidence
from layertap.dumps.recording import Item, Recording

_LINE_BYTES, _CHECKSUM_BYTES = 188, 4
_RECORD = re.compile(r"@T(?:([{}])|([0-9]{1,9})/([0-9]{1,9})(?:\+([0-9]{1,9}))?:([A-Za-z0-9+/]*))")
#: What is left of a line whose start is damaged.
_REMAINS = re.compile(r"@T[0-9]|[0-9]/[0-9+]+:[A-Za-z0-9+/]{6}")


@dataclass(frozen=True)
class _Line:
    index: int
    size: int
    offset: int
    data: bytes


def _verified(found: re.Match[str]) -> _Line | None:
    if found[1]:
        return None
    index, size, offset = int(found[2]), int(found[3]), int(found[4] or 0)
    length = max(0, min(size - offset, _LINE_BYTES)) + _CHECKSUM_BYTES
    digits = -(-4 * length // 3)
    if len(found[5]) < digits:
        return None
    payload = base64.b64decode(found[5][:digits] + "==")
    data, checksum = payload[:-_CHECKSUM_BYTES], int.from_bytes(payload[-_CHECKSUM_BYTES:], "little")
    is_whole = zlib.crc32(struct.pack("<3I", index, size, offset) + data) == checksum
    return _Line(index, size, offset, data) if is_whole else None


@dataclass
class _Inference:
    #: The whole lines of each tensor, by their offset.
    lines: dict[int, dict[int, _Line]] = field(default_factory=dict)
    #: For each damaged line, its number in the log and the tensor that it claims to be of.
    damaged: dict[int, int | None] = field(default_factory=dict)
    is_open: bool = False

    def is_past(self, line: _Line) -> bool:
        """Whether a line must be the next inference's, although the marks between them are lost."""
        return line.index in self.lines and (
            line.index != next(reversed(self.lines)) or line.offset <= max(self.lines[line.index])
        )

    def items(self, recording: Recording) -> list[Item]:
        items, incomplete = [], []
        for index, lines in self.lines.items():
            data = b"".join(line.data for line in lines.values())
            is_whole = all(line.size == len(data) for line in lines.values())
            items.append(_item(index, data if is_whole else b"", damaged=not is_whole))
            incomplete += [] if is_whole else [index]
        for number, claimed in self.damaged.items():
            if claimed is not None and claimed not in self.lines:
                items.append(_item(claimed, b"", damaged=True))
            elif not incomplete:
                recording.notes[f"Line {number} of the log is damaged, and was left out."] = None
                items.append(Item(f"line {number}", np.zeros(0, np.uint8), "bytes", damaged=True))
        return items


def _item(index: int, data: bytes, damaged: bool) -> Item:
    return Item(f"tensor {index}", np.frombuffer(data, np.uint8), "bytes", False, tensor_index=index, damaged=damaged)


def _read(file: DumpFile, recording: Recording) -> Iterator[list[Item]]:
    current = _Inference()
    for number, text in enumerate(textfiles.lines(file.path), 1):
        records = list(_RECORD.finditer(text))
        if not records and _REMAINS.search(text):
            current.damaged[number] = None
        for found in records:
            line = _verified(found)
            if found[1] or (line and current.is_past(line)):
                if current.lines:
                    yield current.items(recording)
                current = _Inference(is_open=found[1] == "{")
            if line:
                current.lines.setdefault(line.index, {})[line.offset] = line
            elif not found[1]:
                current.damaged[number] = int(found[2])
    if current.is_open:
        recording.was_cut("its last inference")
    if current.lines:
        yield current.items(recording)


def _recognises(file: DumpFile) -> bool:
    return file.is_text and any(
        _verified(found) for text in textfiles.lines(file.path) if "@T" in text for found in _RECORD.finditer(text)
    )


FORMAT = DumpFormat("layertap.h's log", recognises=_recognises, read=_read, evidence=Evidence.CONTENT)
