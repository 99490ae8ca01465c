"""The version 1 binary dump of ONE's nnpackage_run. It is written as a 64-bit device writes it."""

import math
import struct
from typing import BinaryIO

import numpy as np

from layertap.base import limits
from layertap.base.errors import InputError
from layertap.dumps.dump_file import DumpFile
from layertap.dumps.dump_format import DumpFormat, Evidence, file_for_each_sample
from layertap.dumps.recording import Item
from layertap.dumps.snapshot import Entry, Snapshot

_PLAIN = {"float32": 0, "int32": 1, "bool": 3, "uint8": 4, "int64": 5, "int8": 6, "int16": 7}
_QUANTIZED_UINT8, _MOST_AXES = 2, 6
_TYPES = {code: np.dtype(name) for name, code in _PLAIN.items()} | {_QUANTIZED_UINT8: np.dtype("uint8")}
_VERSION = struct.pack("<i", 1)


def _items(file: DumpFile) -> list[Item]:
    """Empty if the file is no such dump. Nothing says how wide a length is: it is the width that ends the file."""
    if not file.head.startswith(_VERSION):
        return []
    content = file.path.read_bytes()
    for length_type in "QI":
        try:
            if items := _parse(content, length_type):
                return items
        except (struct.error, OverflowError):
            # Read with this width, a header lies beyond the end.
            continue
    return []


def _parse(content: bytes, length_type: str) -> list[Item]:
    _, count = struct.unpack_from("<2i", content)
    at, items = 8, []
    for position in range(count):
        code, rank = struct.unpack_from("<2i", content, at)
        if code not in _TYPES or not 0 <= rank <= _MOST_AXES:
            return []
        header = struct.Struct(f"<2i{rank}i{length_type}")
        _, _, *shape, length = header.unpack_from(content, at)
        at += header.size
        data, size = content[at : at + length], math.prod(shape)
        if min(shape, default=0) < 0 or limits.too_large(shape) or size * _TYPES[code].itemsize > len(data):
            return []
        items.append(Item("", np.frombuffer(data, _TYPES[code], size).reshape(shape)).at("output", position))
        at += length
    return items if at == len(content) else []


def _type_code(entry: Entry) -> int:
    tensor = entry.tensor
    if tensor.dtype not in _PLAIN or entry.values.ndim > _MOST_AXES:
        raise InputError(
            f"ONE's binary dump can't hold {entry.name!r}, which is {tensor.describe()}. Dump a capture instead."
        )
    return _QUANTIZED_UINT8 if tensor.dtype == "uint8" and tensor.quantization else _PLAIN[tensor.dtype]


def write(stream: BinaryIO, snapshot: Snapshot) -> None:
    entries = snapshot.results()
    stream.write(struct.pack("<2i", 1, len(entries)))
    for entry in entries:
        values = entry.values
        # The tool kept every output in a float buffer, so a narrower type is followed by padding.
        data = values.astype(values.dtype.newbyteorder("<")).tobytes().ljust(4 * values.size, b"\0")
        stream.write(struct.pack(f"<{2 + values.ndim}iQ", _type_code(entry), values.ndim, *values.shape, len(data)))
        stream.write(data)


FORMAT = DumpFormat(
    "ONE's binary",
    recognises=lambda file: bool(_items(file)),
    read=lambda file, recording: [_items(file)],
    writing=file_for_each_sample(write, ".bin"),
    evidence=Evidence.LAYOUT,
)
